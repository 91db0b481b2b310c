"""`call.to_dict()`, and edits that are based on it."""

import enum
import json
import sys
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, model_validator
from support.calls import make_echo_function, make_tool_use

from toolkit import ApprovalRequired, Approve, Dispatcher, Tool


class ApprovalHarness:
    """Dispatches one call that needs approval. `displayed` is its `to_dict()`."""

    def __init__(self, function, input, **options):
        self.outcomes = []
        tool = Tool(function, name="run", approval=True)
        self.dispatcher = Dispatcher(
            [tool], on_result=lambda _, outcome: self.outcomes.append(outcome), **options
        )
        self.response = {"content": [make_tool_use("run", input, id="a")], "stop_reason": "tool_use"}
        with pytest.raises(ApprovalRequired) as caught:
            self.dispatcher.dispatch(self.response)
        self.displayed = json.loads(json.dumps(caught.value.calls[0].to_dict()))

    def decide(self, decision):
        self.dispatcher.dispatch(self.response, decisions={"a": decision})
        return self.outcomes[-1]


def request_echo(annotation, value):
    return ApprovalHarness(make_echo_function(annotation), {"x": value})


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    priority: int = 3


@dataclass
class Account:
    owner: str
    region: str = "north"
    labels: list[str] = field(default_factory=lambda: ["internal"])


class Login(NamedTuple):
    user: str
    pin: SecretStr


class Card(BaseModel, frozen=True):
    pin: SecretStr = Field(alias="PIN")


class Speed(enum.Enum):
    FAST = "fast"
    SLOW = "slow"


def test_edit_of_a_patch_model_leaves_the_other_fields_unset():
    harness = request_echo(Patch, {"name": "Ada"})
    arguments = harness.displayed["arguments"]
    assert arguments == {"x": {"name": "Ada"}}
    assert harness.displayed["defaults"] == {"x.priority": 3}
    arguments["x"]["name"] = "Grace"
    [patch] = harness.decide(Approve(arguments)).value
    assert patch.model_dump(exclude_unset=True) == {"name": "Grace"}


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (ZoneInfo, "Asia/Tokyo", "Asia/Tokyo"),
        (list[Account | int], [{"owner": "ada"}, 1], [{"owner": "ada"}, 1]),
        (dict[int, Patch], [{"key": 1, "value": {"email": None}}], {"1": {"email": None}}),
        (dict[str, Any], '{"a": "[1]"}', {"a": "[1]"}),
        (Annotated[str, AfterValidator(str.upper)], "ada", "ada"),
        (Login, {"user": "ada", "pin": "1234"}, {"user": "ada", "pin": "[hidden]"}),
        (Card, {"PIN": "1234"}, {"PIN": "[hidden]"}),
        (set[Card], [{"PIN": "1234"}], "[hidden]"),
    ],
    ids=["zone", "union", "map", "any", "validator", "named tuple", "alias", "set"],
)
def test_displayed_arguments_are_what_claude_sent_and_are_no_edit(annotation, sent, expected):
    harness = request_echo(annotation, sent)
    assert harness.displayed["arguments"] == {"x": expected}
    outcome = harness.decide(Approve(harness.displayed["arguments"]))
    assert outcome.ran
    assert outcome.edit is None


@pytest.mark.parametrize(("sent", "edited"), [(1, True), (False, 0), (1, "1")])
def test_edit_that_changes_only_the_json_type_is_applied(sent, edited):
    outcome = request_echo(Any, sent).decide(Approve({"x": edited}))
    assert repr(outcome.value) == repr([edited])


def test_edit_keeps_the_decoded_value_of_another_parameter():
    def store(value: dict[str, Any], count: int):
        return value, count

    harness = ApprovalHarness(store, {"value": '{"a": "[1]"}', "count": 1})
    assert harness.decide(Approve({"count": 2})).value == ({"a": "[1]"}, 2)


def test_defaults_show_choices_and_redact_other_strings():
    def ship(
        mode: Literal["air", "sea"] = "sea",
        speed: Speed = Speed.FAST,
        zone: ZoneInfo = ZoneInfo("Asia/Tokyo"),
        day: date = date(2027, 1, 4),
        carrier: str = "internal",
        signature: bytes = b"internal",
        count: int = 0,
        note: str | None = None,
    ):
        pass

    assert ApprovalHarness(ship, {}).displayed["defaults"] == {
        "mode": "sea",
        "speed": "fast",
        "zone": "Asia/Tokyo",
        "day": "2027-01-04",
        "carrier": "[hidden]",
        "signature": "[hidden]",
        "count": 0,
    }


def test_string_default_is_redacted_even_if_claude_sent_the_same_text_elsewhere():
    displayed = request_echo(list[Account], [{"owner": "north"}]).displayed
    assert displayed["defaults"] == {"x.0.region": "[hidden]", "x.0.labels": ["[hidden]"]}


def test_field_that_a_validator_sets_is_not_displayed():
    class Request(BaseModel):
        signature: str = ""

        @model_validator(mode="after")
        def sign(self):
            self.signature = "hunter2"
            return self

    assert "hunter2" not in str(request_echo(Request, {}).displayed)


def count_function_calls(row_count):
    call_count = 0

    def count_call(frame, event, argument):
        nonlocal call_count
        call_count += 1

    rows = [{"owner": f"user {index}"} for index in range(row_count)]
    sys.setprofile(count_call)
    try:
        assert request_echo(list[Account], rows).decide(True).ran
    finally:
        sys.setprofile(None)
    return call_count


@pytest.mark.slow
def test_approval_work_is_linear_in_the_row_count():
    count_function_calls(1)  # imports
    assert count_function_calls(15_000) < 11 * count_function_calls(1_500)


class Permission(enum.Flag):
    READ = 1
    WRITE = 2


class Size(enum.Enum):
    SMALL = (1, 2)


class Charge(BaseModel):
    cents: int
    attempt: int = 1


class Refund(Charge):
    pass


NAMED_CHOICES = [
    (Permission, ["READ", "WRITE"], Permission.READ | Permission.WRITE),
    (Size, "SMALL", Size.SMALL),
    (date | str, {"date": "2027-01-02"}, date(2027, 1, 2)),
    (Charge | Refund, {"Refund": {"cents": 5}}, Refund(cents=5)),
]


@pytest.mark.parametrize(("annotation", "sent"), [case[:2] for case in NAMED_CHOICES])
def test_approver_sees_the_member_names_that_claude_sent(annotation, sent):
    assert request_echo(annotation, sent).displayed["arguments"] == {"x": sent}


@pytest.mark.parametrize(("annotation", "sent", "expected"), NAMED_CHOICES)
def test_edit_of_another_parameter_keeps_a_named_member(annotation, sent, expected):
    def run(x: annotation, count: int = 0):
        return [x, count]

    harness = ApprovalHarness(run, {"x": sent})
    assert harness.decide(Approve({"count": 1})).value == [expected, 1]


def test_edit_of_another_parameter_keeps_a_dict_with_tuple_keys():
    def run(cells: dict[tuple[int, int], str], count: int = 0):
        return cells

    harness = ApprovalHarness(run, {"cells": [{"key": [1, 2], "value": "a"}]})
    assert harness.decide(Approve({"count": 1})).value == {(1, 2): "a"}


def test_edit_inside_an_ambiguous_union_member_keeps_its_class():
    harness = request_echo(Charge | Refund, {"Refund": {"cents": 5}})
    edit = harness.displayed["arguments"]
    next(iter(edit["x"].values()))["cents"] = 4
    assert harness.decide(Approve(edit)).value == [Refund(cents=4)]


def test_default_inside_an_ambiguous_union_member_has_the_wrapper_in_its_path():
    harness = request_echo(Charge | Refund, {"Refund": {"cents": 5}})
    assert harness.displayed["defaults"] == {"x.Refund.attempt": 1}


def test_flag_default_is_displayed_by_name():
    harness = ApprovalHarness(make_echo_function(Permission, Permission.WRITE), {})
    assert harness.displayed["defaults"] == {"x": ["WRITE"]}


def test_ambiguous_union_key_is_displayed_as_text():
    harness = request_echo(dict[date | str, int], [{"key": {"date": "2027-01-02"}, "value": 1}])
    assert harness.displayed["arguments"] == {"x": {"2027-01-02": 1}}
