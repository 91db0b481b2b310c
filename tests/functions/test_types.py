import json
import re
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Optional

import pytest
from annotated_types import Ge, Gt, Lt, MaxLen, MinLen
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    NaiveDatetime,
    SecretStr,
    StrictBool,
    StrictInt,
    TypeAdapter,
    create_model,
)
from pydantic_core import SchemaValidator
from support.calls import (
    decode_argument,
    get_input_schema,
    get_return_value,
    get_validation_error,
    make_echo_function,
)
from support.input_types import (
    DAY,
    Address,
    Bank,
    Batch,
    Card,
    Cat,
    Color,
    Dog,
    Exact,
    Filter,
    Moment,
    Open,
    Pair,
    Payment,
    Sheet,
    ShownAsOutput,
    Size,
)

from toolkit import Tool
from toolkit._functions.types import compile_simple

NESTED_FILTER = {
    "field": "a",
    "any_of": [{"field": "b", "any_of": [{"field": "c", "any_of": [{"field": "d"}]}]}],
}

VALID_CASES = [
    (dict[str, int], [{"key": "a", "value": 1}], {"a": 1}),
    (dict[str, int], {"a": 1}, {"a": 1}),
    (dict[int, str], {"1": "a"}, {1: "a"}),
    (dict[tuple[int, int], str], [{"key": [1, 2], "value": "a"}], {(1, 2): "a"}),
    (dict[Color, int], [{"key": "red", "value": 1}], {Color.RED: 1}),
    (dict[str, Any], '{"a": [1]}', {"a": [1]}),
    (dict, {"a": "[1]"}, {"a": "[1]"}),
    (list[Any], '[1, "a"]', [1, "a"]),
    (tuple[float, str], [1, "x"], (1.0, "x")),
    (tuple[()], [], ()),
    (Pair, [1], Pair(1)),
    (Pair, {"left": 1, "right": "x"}, Pair(1, "x")),
    (Pair | str, [1], Pair(1)),
    (int | Path, "007", Path("007")),
    (bool | Path, "no", Path("no")),
    (float | bytes, "1.5", b"1.5"),
    (list[int] | list[Path], {"items": ["007"]}, [Path("007")]),
    (int | SecretStr, "007", SecretStr("007")),
    (NaiveDatetime, "2027-01-02T03:04:05", datetime(2027, 1, 2, 3, 4, 5)),
    (ShownAsOutput, {"in": 1}, ShownAsOutput(**{"in": 1})),
    (set[int], [1, 2], {1, 2}),
    (Filter, NESTED_FILTER, Filter(**NESTED_FILTER)),
    (Filter, {"field": "a", "any_of": [json.dumps(NESTED_FILTER["any_of"][0])]}, Filter(**NESTED_FILTER)),
    (Payment, {"kind": "bank", "iban": "1"}, Bank(iban="1")),
    (Payment, {"kind": "BANK", "iban": "1"}, Bank(iban="1")),
    (Decimal, "10.10", Decimal("10.10")),
    (Decimal, 10.1, Decimal("10.1")),
    (float | Decimal, "10.10", Decimal("10.10")),
    (Literal["New York", "Paris"], "new york", "New York"),
    (Literal["a", "A"], "A", "A"),
    (Literal[1, "1", None], "1", "1"),
    (Literal[Color.RED], "red", Color.RED),
    (Size, "SMALL", Size.SMALL),
    (Address, '{"city": "Lyon"}', Address(city="Lyon")),
    (list[int], "[1, 2]", [1, 2]),
    (int, "5", 5),
    (int, 5.0, 5),
    (bool, "true", True),
    (str, '{"a": 1}', '{"a": 1}'),
    (int | str, "5", "5"),
    (Literal["auto"] | int, "5", 5),
    (str | dict[str, Any], '{"a": 1}', '{"a": 1}'),
    (str | dict[str, Any], {"json": '{"a": 1}'}, {"a": 1}),
    (str | dict[str, Any], {"a": 1}, {"a": 1}),
    (list[str] | dict[str, int], [], []),
    (list[str] | dict[str, int], {"entries": []}, {}),
    (Cat | Dog, {"Dog": {"name": "Rex"}}, Dog(name="Rex")),
    (dict[str, str] | Cat, {"name": "Tom"}, Cat(name="Tom")),
    (date | str, {"date": "2027-01-02"}, DAY),
    (Path | str, "a", "a"),
    (int | Annotated[date, AfterValidator(lambda day: day.replace(day=day.day + 1))], "2027-01-01", DAY),
    (Sheet, {"row": {"day": "2027-01-02", "below": []}}, Sheet({"day": DAY, "below": []})),
    (Open, {"a": 1, "b": 2}, Open(a=1, b=2)),
    (Open, {"a": 1, "other_properties": '{"b": 2}'}, Open(a=1, b=2)),
    (Exact, {"day": "2027-01-02"}, Exact(day=DAY)),
    (Moment, "2027-01-02T03:04:05", Moment(2027, 1, 2, 3, 4, 5)),
]


@pytest.mark.parametrize(("annotation", "sent", "expected"), VALID_CASES)
def test_valid_input_is_decoded_and_schema_is_strict(annotation, sent, expected):
    actual = decode_argument(annotation, sent)
    assert (actual, type(actual)) == (expected, type(expected))
    definition = Tool(make_echo_function(annotation)).definition
    assert definition["strict"] is True
    plain = json.dumps(Tool(make_echo_function(annotation), strict=False).definition)
    assert "toolkit:" not in plain and "hunter2" not in plain
    assert not any(
        word in json.dumps(definition) for word in ("oneOf", "discriminator", '"title"', "(?", "hunter2")
    )


INVALID_CASES = [
    (tuple[float, str], [1], "x[1]"),
    (tuple[float, str], [1, "x", 2], "at most 2"),
    (set[int], [1, 1], "x[1]: repeats"),
    (dict[str, int], [{"key": "a", "value": 1}, {"key": "a", "value": 2}], "x[1].key: the key"),
    (
        dict[str, Annotated[int, Field(ge=1)]],
        [{"key": "a", "value": 0}],
        "x[0].value: Input should be greater",
    ),
    (dict[str, Any], "{broken", "expected a string of JSON"),
    (dict[str, Any], '{"a": NaN}', "x.a"),
    (str | dict[str, Any], {"json": "{broken"}, "x.json"),
    (int, True, "expected an integer, got true"),
    (StrictInt, "5", "expected an integer"),
    (StrictInt, 5.0, "expected an integer"),
    (StrictBool | None, "true", "true or false"),
    (create_model("Firm", __config__={"strict": True}, n=(int, ...)), {"n": "5"}, "x.n"),
    (dict[Path, str], {"a/b": "1", "a//b": "2"}, "is repeated"),
    (dict[Annotated[str, AfterValidator(str.lower)], Any], '{"a": 1, "A": 2}', "is repeated"),
    (Decimal, "1e999999999", "1,000 digits"),
    (list[Decimal], ["1E+1_000_000"] * 9, "1,000 digits"),
    (Fraction, "1e999999999", "1,000 digits"),
    (Batch, {"ids": [1, 0]}, "greater than or equal to 1"),
    (int, 1.5, "expected an integer"),
    (float, "nan", "finite"),
    (float, "1e999", "finite"),
    (float, float("inf"), "finite"),
    (Decimal, "NaN", "finite"),
    (bool, 1, "true or false"),
    (Literal[1, 2], True, "one of 1, 2"),
    (Literal["ab", "AB"], "Ab", "one of"),
    (date, 1700000000, "ISO 8601"),
    (datetime, "20270102", "ISO 8601"),
    (list[date], ["0"] * 9, "ISO 8601"),
    (Annotated[str, Field(pattern="^(?!x)")], "x", "should match pattern"),
    (str, None, "got null"),
    (list[Address], [{"city": "a", "zip": 1}], "x[0].zip: unknown name; valid names: city, floor, token"),
    (Payment, {"kind": "card", "last4": "1"}, "x.last4: String should have at least 4"),
    (Payment, {"kind": "cash"}, 'kind: "card"'),
    (Annotated[int, Field(ge=1)], 0, "greater than or equal to 1"),
]


@pytest.mark.parametrize(("annotation", "sent", "message"), INVALID_CASES)
def test_invalid_input_is_rejected(annotation, sent, message):
    assert message in get_validation_error(make_echo_function(annotation), {"x": sent})


def test_validation_error_lists_every_invalid_value():
    def run_tool(
        a: int,
        b: Annotated[int, Field(le=1)],
        c: Card,
        limit: int,
        d: str | list[Annotated[int, Field(ge=1)]],
    ):
        pass

    lines = get_validation_error(
        run_tool, {"a": "x", "b": 2, "c": {"last4": "", "cvv": 1}, "limt": 5, "d": [0]}
    ).splitlines()[1:]
    assert sorted(line.split(":")[0][2:] for line in lines) == [
        "a",
        "b",
        "c.cvv",
        "c.last4",
        "d[0]",
        "limit",
        "limt",
    ]


def test_unsupported_constraints_are_in_description():
    def run_tool(
        qty: Annotated[int, Field(ge=1)],
        code: Annotated[str, Field(pattern=r"^[A-Z]{3}$", max_length=3)],
        word: Annotated[str, Field(pattern=r"\bx")],
        tags: Annotated[list[str], Field(min_length=2)],
    ):
        pass

    assert get_input_schema(run_tool)["properties"] == {
        "qty": {"type": "integer", "description": "At least 1."},
        "code": {"type": "string", "pattern": "^[A-Z]{3}$", "description": "At most 3 characters."},
        "word": {"type": "string", "description": r"Must match the regular expression \bx"},
        "tags": {"type": "array", "items": {"type": "string"}, "description": "At least 2 items."},
    }
    assert get_input_schema(run_tool, strict=False)["properties"]["qty"] == {"type": "integer", "minimum": 1}


def test_null_is_accepted_only_where_type_or_default_allows():
    assert get_input_schema(make_echo_function(int | None, None))["properties"]["x"] == {"type": "integer"}
    assert {"type": "null"} in get_input_schema(make_echo_function(Address))["properties"]["x"]["properties"][
        "floor"
    ]["anyOf"]
    assert get_return_value(make_echo_function(bool, False), {"x": None}) == [False]
    assert get_return_value(make_echo_function(int | None, 5), {"x": None}) == [None]
    assert decode_argument(Address, {"city": "a", "floor": None}).model_fields_set == {"city", "floor"}


def test_plain_input_is_never_unwrapped_for_a_plain_schema():
    assert get_return_value(
        make_echo_function(str | dict[str, Any]), {"x": {"json": "{}"}}, strict=False
    ) == [{"json": "{}"}]


def test_classes_with_same_name_have_separate_schemas():
    first, second = create_model("Item", a=(int, ...)), create_model("Item", b=(str, ...))

    def run_tool(w: first, x: list[first], y: second, z: list[second]):
        pass

    assert [list(get_input_schema(run_tool)["properties"][name]["properties"]) for name in "wy"] == [
        ["a"],
        ["b"],
    ]
    plain = get_input_schema(run_tool, strict=False)
    targets = [plain["$defs"][plain["properties"][name]["$ref"].rpartition("/")[2]] for name in "wy"]
    assert [list(target["properties"]) for target in targets] == [["a"], ["b"]]


def test_annotations_that_compare_equal_are_cached_separately():
    assert [
        get_input_schema(make_echo_function(t))["properties"]["x"]["type"]
        for t in (Literal[1], Literal[True])
    ] == [
        "integer",
        "boolean",
    ]
    first_types = [
        get_input_schema(make_echo_function(t))["properties"]["x"]["anyOf"][0]["type"]
        for t in (int | str, str | int)
    ]
    assert first_types == ["integer", "string"]


@pytest.mark.parametrize(
    "annotation",
    [
        *(str, int, float, bool, Literal["a", "b"], Optional[list[int]]),
        *(
            Annotated[int, Ge(1), Lt(5)],
            Annotated[float, Gt(1)],
            Annotated[list[Annotated[str, MinLen(1)]], MaxLen(2)],
        ),
    ],
)
def test_simple_schemas_equal_pydantic_schemas(annotation):
    adapter = TypeAdapter(annotation)
    assert compile_simple(annotation).schema == adapter.json_schema()
    simple_core, pydantic_core = (
        repr(SchemaValidator(core)) for core in (compile_simple(annotation).core, adapter.core_schema)
    )
    assert sorted(re.sub("0x\\w+", "", simple_core).split()) == sorted(
        re.sub("0x\\w+", "", pydantic_core).split()
    )


def test_union_member_with_non_json_field_is_dropped():
    class Handle(BaseModel, arbitrary_types_allowed=True):
        view: memoryview

    @dataclass
    class Job:
        first: Handle | int
        second: Handle | str
        view: memoryview | None = None

    assert decode_argument(Job, {"first": 1, "second": "a"}) == Job(1, "a")
    assert list(get_input_schema(make_echo_function(Job))["properties"]["x"]["properties"]) == [
        "first",
        "second",
    ]
