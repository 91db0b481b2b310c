"""Inspection has no side effects: `to_dict`, `to_json` and `check` run no factory, validator or tool again.

Each example makes a tool whose factories count up, as invoice numbers do. All of its code writes to one
log. A conversation then calls it, and is inspected wherever an application could inspect it.
"""

import dataclasses
import itertools
from collections import Counter
from inspect import Parameter, Signature
from typing import Annotated, Literal, NamedTuple

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, Field, create_model, model_validator
from stores import MemoryJournal
from support.calls import MODEL
from support.fake_api import ExtendedFakeClaude
from support.properties import make_settings

from toolkit import Approve, Conversation, Dispatcher, Tool, progress
from toolkit.testing import call, check


class CounterField(NamedTuple):
    """A field with a default factory. Claude may still send a value."""

    type: type
    is_sent: bool


class Record(NamedTuple):
    kind: str
    fields: list
    container: str


def generate_records(fields):
    return st.builds(
        Record,
        st.sampled_from(["model", "dataclass", "pydantic dataclass"]),
        st.lists(fields, min_size=1, max_size=3),
        st.sampled_from(["itself", "list", "union", "optional", "dict"]),
    )


COUNTER_FIELDS = st.builds(CounterField, st.sampled_from([int, str]), st.sampled_from([False, False, True]))
PARAMETERS = st.lists(
    COUNTER_FIELDS | generate_records(COUNTER_FIELDS | generate_records(COUNTER_FIELDS)),
    min_size=1,
    max_size=3,
)
DECISIONS = st.sampled_from([True, False, Approve({"cents": 500})])


class Application:
    def __init__(self, parameters):
        self.log = []  # each piece of the application's code that has run
        self.received = []
        self._names, self._invoices = itertools.count(), itertools.count(1)
        fields = [self.create_field(field_spec) for field_spec in parameters]
        self.input = {"cents": 1990} | _build_input(fields)
        declared = [Parameter("cents", Parameter.KEYWORD_ONLY, annotation=self.add_validator(int))]
        for field in fields:
            default = Field(default_factory=field.factory) if field.factory else Parameter.empty
            declared.append(
                Parameter(field.name, Parameter.KEYWORD_ONLY, annotation=field.annotation, default=default)
            )

        def invoice(**arguments):
            self.log.append("tool")
            self.received.append(repr(arguments))
            progress("Writing")
            return arguments

        invoice.__signature__ = Signature(declared)
        self.function = invoice

    def add_validator(self, annotation):
        def log_value(value):
            self.log.append("validator")
            return value

        return Annotated[annotation, AfterValidator(log_value)]

    def create_field(self, spec):
        name = f"field_{next(self._names)}"
        if isinstance(spec, Record):
            annotation, sent = self.wrap_in_container(*self.create_record(spec), spec.container)
            return DeclaredField(name, annotation, None, sent)

        def generate_default():
            self.log.append(f"{spec.type.__name__} factory")
            return spec.type(next(self._invoices))

        return DeclaredField(
            name, self.add_validator(spec.type), generate_default, spec.type(0) if spec.is_sent else None
        )

    def create_record(self, spec):
        """Return a class, and the input that Claude sends for it."""
        name, fields = (
            f"Record{next(self._names)}",
            [self.create_field(field_spec) for field_spec in spec.fields],
        )

        def log_instance(instance):
            self.log.append("class validator")
            return instance

        if spec.kind == "model":
            declared = {f.name: (f.annotation, Field(default_factory=f.factory)) for f in fields}
            validators = {"log_instance": model_validator(mode="after")(log_instance)}
            return create_model(name, __validators__=validators, **declared), _build_input(fields)
        declared = [
            (f.name, f.annotation, dataclasses.field(default_factory=f.factory or dataclasses.MISSING))
            for f in fields
        ]
        cls = dataclasses.make_dataclass(
            name, declared, namespace={"__post_init__": log_instance}, kw_only=True
        )
        if spec.kind == "pydantic dataclass":
            cls = pydantic.dataclasses.dataclass(cls, kw_only=True)
        return cls, _build_input(fields)

    def wrap_in_container(self, cls, sent, container):
        other = create_model(f"Other{next(self._names)}", other=(Literal["other"], ...))
        return {
            "itself": (cls, sent),
            "list": (list[cls], [sent, sent]),
            "union": (cls | other | int, sent),
            "optional": (cls | None, sent),
            "dict": (dict[str, cls], [{"key": "a", "value": sent}]),
        }[container]


class DeclaredField(NamedTuple):
    name: str
    annotation: object
    factory: object
    sent: object


def _build_input(fields):
    return {field.name: field.sent for field in fields if field.sent is not None}


class Inspector:
    """Run a conversation with two calls. With `is_inspecting`, inspect it after every step."""

    def __init__(self, application, is_inspecting):
        self.application, self.is_inspecting = application, is_inspecting
        self.ran_while_inspecting = Counter()

    def inspect(self, method, *arguments):
        # Nothing is asserted here, since a hook's failure is only logged.
        if self.is_inspecting:
            log = self.application.log
            before = len(log)
            method(*arguments)
            self.ran_while_inspecting.update((method.__qualname__, ran) for ran in log[before:])

    def inspect_call(self, call, *_):
        self.inspect(call.to_dict)
        return True

    def consume_events(self, chat, events):
        for event in events:
            self.inspect(event.to_dict)
            self.inspect(chat.to_json)
        return event

    def run_conversation(self, decision, should_reload):
        application = self.application
        tool = Tool(application.function, approval=decision is not None)
        hooks = dict.fromkeys(["policy", "on_progress", "on_result"], self.inspect_call)
        tools = Dispatcher([tool], journal=MemoryJournal(), **hooks)
        fake = ExtendedFakeClaude(*[call("invoice", application.input)] * 2, "Done.")
        chat = Conversation(fake.client, tools, model=MODEL)
        self.inspect(check, tools)
        reply = self.consume_events(chat, chat.stream("Write two invoices"))
        while reply.pending:
            if should_reload:
                chat = Conversation.from_json(chat.to_json(), fake.client, tools)
                self.inspect(chat.to_json)
            reply = self.consume_events(chat, chat.stream_resume({reply.pending[0].id: decision}))
        self.inspect(check, tools)
        assert reply.text == "Done."
        return [result["content"] for result in fake.results]


@pytest.mark.slow
@make_settings(40)
@given(PARAMETERS, st.none() | DECISIONS, st.booleans())
def test_inspection_runs_no_user_code_and_changes_no_later_call(parameters, decision, should_reload):
    inspected, uninspected = Application(parameters), Application(parameters)
    inspector = Inspector(inspected, is_inspecting=True)

    results = inspector.run_conversation(decision, should_reload)

    assert not inspector.ran_while_inspecting
    assert results == Inspector(uninspected, is_inspecting=False).run_conversation(decision, should_reload)
    assert (inspected.log, inspected.received) == (uninspected.log, uninspected.received)
    assert len(inspected.received) == (0 if decision is False else 2), results


@make_settings(30)
@given(PARAMETERS)
def test_checking_a_tool_that_was_never_called_runs_nothing(parameters):
    application = Application(parameters)
    findings = check([application.function])
    assert "definition-error" not in [finding.code for finding in findings]
    assert application.log == []
