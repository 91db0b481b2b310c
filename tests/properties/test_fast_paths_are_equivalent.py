"""A fast path is equivalent to the general path. Each test sends the same calls through both."""

import copy
import json
import math
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Optional
from unittest import mock

import pytest
from annotated_types import Ge, Gt, Le, Lt, MaxLen, MinLen
from call_scenarios import as_async, decorate_async, decorate_sync
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, PositiveInt, create_model
from stores import MemoryJournal
from support.calls import dispatch_async, dispatch_sync, make_echo_function, make_tool_use
from support.properties import make_settings

from toolkit import Dispatcher, Injected, Tool, ToolError
from toolkit._functions.types import compile_simple
from toolkit._schema import containers

DISPATCH_FUNCTIONS = st.sampled_from([dispatch_sync, dispatch_async])


class TypeCase(NamedTuple):
    """An annotation, and a strategy for valid JSON values."""

    annotation: object
    values: st.SearchStrategy

    def __repr__(self):
        return repr(self.annotation)


# Replacements for a valid value. Some are coerced, and some are rejected.
MISMATCHES = [
    *(None, True, 0, 1, 1.0, 2.5, 2.0**53, 10**400, math.inf, math.nan),
    *("", "1", "true", "null", "A", "[1]", "20270102", "1e9999", "\ud83d"),
    *([], [None], {}, {"a": None}, {"a": 1, "z": 1}),
]
SCALARS = [
    TypeCase(int, st.integers(-3, 3)),
    TypeCase(float, st.sampled_from([-1.5, 0.0, 1, 2.0, 1e308])),
    TypeCase(str, st.sampled_from(["", "a", "é😀", "abc", "1"])),
    TypeCase(bool, st.booleans()),
    TypeCase(Literal["a", "b"], st.sampled_from("ab")),
    TypeCase(Literal["b", "a", "A"], st.sampled_from("abA")),
]


def make_list_case(item):
    return TypeCase(list[item.annotation], st.lists(item.values, max_size=3))


def make_optional_case(inner):
    return TypeCase(Optional[inner.annotation], st.none() | inner.values)


def iter_locations(value):
    """Yield each container in `value`, with each of its keys."""
    keys = range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    for key in keys:
        yield value, key
        yield from iter_locations(value[key])


@st.composite
def generate_inputs(draw, values):
    """An input for `x`: with up to two values replaced by mismatches."""
    input = json.loads(json.dumps({"x": draw(values)}))
    for _ in range(draw(st.sampled_from([0, 1, 1, 2]))):
        locations = list(iter_locations(input))
        container, key = locations[-1 - draw(st.integers(0, len(locations) - 1))]
        container[key] = copy.deepcopy(draw(st.sampled_from(MISMATCHES)))
    return input


def observe_call(tool, input):
    """Return the result, the `repr` of the arguments, and the `repr` of the input after the call."""
    arguments, block = [], make_tool_use(tool.name, copy.deepcopy(input), id="toolu_1")
    dispatcher = Dispatcher([tool], policy=lambda call: arguments.append(repr(call.arguments)) or True)
    return dispatch_sync(dispatcher, block), arguments, repr(block["input"])


# Simple annotations


@st.composite
def generate_bounded_cases(draw, types):
    case = draw(types)
    if case.annotation in (int, float):
        kinds = [Ge, Gt, Le, Lt]
    elif case.annotation is str or getattr(case.annotation, "__origin__", None) is list:
        kinds = [MinLen, MaxLen]
    else:
        return case
    bounds = draw(
        st.lists(st.builds(lambda kind, n: kind(n), st.sampled_from(kinds), st.integers(0, 2)), max_size=3)
    )
    return TypeCase(Annotated[(case.annotation, *bounds)], case.values) if bounds else case


SIMPLE = st.recursive(
    generate_bounded_cases(st.sampled_from(SCALARS)),
    lambda inner: generate_bounded_cases(inner.map(make_list_case)) | inner.map(make_optional_case),
    max_leaves=3,
)


@pytest.mark.slow
@make_settings(150)
@given(SIMPLE, st.sampled_from([(), (None,)]), st.data())
def test_simple_annotation_matches_pydantic(case, default, data):
    # Only pydantic can run a validator, even one that does nothing.
    for_pydantic = Annotated[case.annotation, AfterValidator(lambda value: value)]
    assert compile_simple(case.annotation)
    assert not compile_simple(for_pydantic)
    fast, general = (
        make_echo_function(annotation, *default) for annotation in (case.annotation, for_pydantic)
    )

    for strict in (None, False):
        assert Tool(fast, strict=strict).definition == Tool(general, strict=strict).definition
    for input in data.draw(st.lists(generate_inputs(case.values), min_size=3, max_size=3)):
        assert observe_call(Tool(fast), input) == observe_call(Tool(general), input)


BARE = st.sampled_from([case for case in SCALARS if case.annotation in (str, int, bool)])


@make_settings(150)
@given(BARE, BARE, st.data())
def test_unconstrained_scalars_match_full_validation(first, second, data):
    def make_tool(wrap_annotation):
        def echo_pair(x, y=None):
            return [x, y]

        echo_pair.__annotations__ = {
            "x": wrap_annotation(first.annotation),
            "y": wrap_annotation(second.annotation),
        }
        return Tool(echo_pair)

    fast, general = (
        make_tool(lambda bare: bare),
        make_tool(lambda bare: Annotated[bare, AfterValidator(lambda x: x)]),
    )
    mismatches = st.sampled_from([*MISMATCHES, "[hidden]"])
    strategies = {"x": first.values | mismatches, "y": second.values | mismatches, "z": first.values}
    input = data.draw(st.fixed_dictionaries({}, optional=strategies))
    assert observe_call(fast, input) == observe_call(general, input)


# Long arrays, which are decoded by column


def make_record_case(first, second):
    """The field `b` is optional, so a null or a missing key is valid there."""
    record = create_model("Record", a=(first.annotation, ...), b=(second.annotation, None))
    return TypeCase(record, st.fixed_dictionaries({"a": first.values}, optional={"b": second.values}))


CONVERTED = [
    TypeCase(date, st.just("2027-01-02")),
    TypeCase(Decimal, st.sampled_from(["1.50", 2])),
    TypeCase(date | str, st.sampled_from(["a", "[hidden]", {"date": "2027-01-02"}])),
    TypeCase(dict[str, PositiveInt], st.sampled_from([{"a": 1}, [{"key": "a", "value": 0}]])),
    TypeCase(str, st.sampled_from(["a", "[hid", "den]", "[hidden]"])),
    TypeCase(Any, st.sampled_from([1, {"a": [1]}, {"json": '["[hidden]"]'}])),
    TypeCase(set[int], st.sampled_from([[1, 2], [1, 1]])),
    TypeCase(tuple[int, str], st.just([1, "a"])),
]
NESTED = st.recursive(
    st.sampled_from(SCALARS + CONVERTED),
    lambda inner: (
        st.builds(make_record_case, inner, inner) | inner.map(make_list_case) | inner.map(make_optional_case)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@make_settings(200)
@given(NESTED, st.data())
def test_decoding_by_column_matches_decoding_by_item(case, data):
    tool = Tool(make_echo_function(list[case.annotation]))
    input = data.draw(generate_inputs(st.lists(case.values, min_size=1, max_size=4)))

    def observe_with_threshold(min_batch_length):
        with mock.patch.object(containers, "_MIN_BATCH_LENGTH", min_batch_length):
            return observe_call(tool, input)

    assert observe_with_threshold(0) == observe_with_threshold(math.inf)


# Short text


class Receipt(BaseModel):
    total: int


class Unused:
    pass


MAX_CHARS = 300
TEXTS = st.one_of(
    st.text(st.characters(max_codepoint=127), max_size=5),
    st.text(" \t\n\x00\x1c\x7f\xa0aé\ud83d", max_size=3),
    st.sampled_from(['{"total": 1.10}', "[1, 2]", "null", '"a"', "postgres://app:pw@db", "[hidden]"]),
    st.builds(
        lambda fragment, length: (fragment * length)[:length],
        st.sampled_from(["a", "a line\n", '"', "1"]),
        st.sampled_from([MAX_CHARS - 1, MAX_CHARS, MAX_CHARS + 1]),
    ),
    st.integers(40, 60).map(lambda count: json.dumps([1.5] * count)),
)
RETURNS = st.sampled_from([None, str, int, Receipt, Receipt | str, list[Receipt]])


@make_settings(150)
@given(
    st.lists(TEXTS, min_size=1, max_size=3),
    RETURNS,
    st.booleans(),
    st.sampled_from([None, MAX_CHARS]),
    DISPATCH_FUNCTIONS,
)
@example([json.dumps([1.5] * 50)] * 2, None, False, MAX_CHARS, dispatch_sync)
def test_short_text_matches_encoder_output(texts, returns, untrusted, max_turn_chars, dispatch):
    def get_text(number: int):
        return texts[number]

    if returns:
        get_text.__annotations__["return"] = returns

    def collect_results(encoders):
        outcomes = []
        dispatcher = Dispatcher(
            [Tool(get_text, untrusted=untrusted, max_result_chars=MAX_CHARS)],
            encoders=encoders,
            max_turn_chars=max_turn_chars,
            on_result=lambda call, outcome: outcomes.append((outcome.status, outcome.content, outcome.value)),
        )
        blocks = [make_tool_use("get_text", {"number": n}, id=f"toolu_{n}") for n in range(len(texts))]
        return dispatch(dispatcher, *blocks), outcomes

    assert collect_results(None) == collect_results({Unused: repr})


# No guards


def allow(call):
    return True


GUARDS = {
    "a policy": lambda: {"policy": allow},
    "an async policy": lambda: {"policy": as_async(allow)},
    "a journal": lambda: {"journal": MemoryJournal()},
    "a result hook": lambda: {"on_result": lambda call, outcome: None},
    "a progress hook": lambda: {"on_progress": lambda call, text: None},
    "a wrapper that adds nothing": lambda: {"wrap": [lambda run: run]},
    "a plain wrapper": lambda: {"wrap": [decorate_sync]},
    "an async wrapper": lambda: {"wrap": [decorate_async]},
    "an approver": lambda: {"approve": allow},
}
BEHAVIORS = {
    "text": lambda: "Done.",
    "blank": lambda: " ",
    "nothing": lambda: None,
    "record": lambda: Receipt(total=5),
    "generator": lambda: (n for n in range(3)),
    "long": lambda: list(range(MAX_CHARS)),
    "unknown object": object,
    "tool error": mock.Mock(side_effect=ToolError("Out of stock.")),
    "crash": lambda: 1 / 0,
    "exit": mock.Mock(side_effect=SystemExit(2)),
}
CALLS = st.tuples(
    st.sampled_from(
        [
            "run_behavior",
            "run_behavior",
            "async_run_behavior",
            "async_run_behavior",
            "read",
            "fetch",
            "unknown_tool",
        ]
    ),
    st.fixed_dictionaries(
        {"behavior": st.sampled_from([*BEHAVIORS, 5])}, optional={"times": st.sampled_from([2, "2"])}
    ),
)


@make_settings(120)
@given(
    st.lists(CALLS, min_size=1, max_size=4),
    st.lists(st.sampled_from(list(GUARDS)), min_size=1, max_size=4, unique=True),
    st.sampled_from([None, MAX_CHARS]),
    DISPATCH_FUNCTIONS,
)
def test_guards_that_allow_everything_change_nothing(calls, guards, max_turn_chars, dispatch):
    blocks = [make_tool_use(name, input, id=f"toolu_{n}") for n, (name, input) in enumerate(calls)]

    def observe_turn(**options):
        invocations = []

        def run_behavior(behavior: str, user: Injected[str], times: int = 1):
            invocations.append((behavior, user, times))
            return BEHAVIORS[behavior]()

        tools = [
            Tool(run_behavior, approval="approve" in options or None),
            Tool(as_async(run_behavior), name="async_run_behavior"),
            Tool(run_behavior, name="read", read_only=True),
            Tool(run_behavior, name="fetch", untrusted=True),
        ]
        dispatcher = Dispatcher(tools, max_turn_chars=max_turn_chars, **options)
        return dispatch(dispatcher, *blocks, context={"user": "ada"}), invocations

    options = {key: value for name in guards for key, value in GUARDS[name]().items()}
    assert observe_turn(**options) == observe_turn()
