"""`x: int | MISSING = MISSING` is an optional integer, as a parameter or a field."""

import typing
from dataclasses import InitVar, dataclass, field
from datetime import date
from typing import Annotated, NamedTuple

import pytest
import typing_extensions
from pydantic import Field
from support.calls import (
    decode_argument,
    get_input_schema,
    get_return_value,
    get_validation_error,
    make_echo_function,
)

pytestmark = pytest.mark.filterwarnings("error")

MISSING = sentinel("MISSING")
type Maybe[T] = T | MISSING
DAY = date(2027, 1, 2)


@pytest.mark.parametrize(
    "annotation", [int | MISSING, MISSING | int, "int | MISSING", Annotated[int | MISSING, "N."], Maybe[int]]
)
def test_parameter_with_sentinel_default_is_optional(annotation):
    def run_tool(x=MISSING):
        return [x is MISSING or x]

    run_tool.__annotations__ = {"x": annotation}
    assert (
        get_input_schema(run_tool)["properties"]["x"]["type"] == "integer"
        and get_input_schema(run_tool)["required"] == []
    )
    assert (get_return_value(run_tool, {}), get_return_value(run_tool, {"x": 5})) == ([True], [5])
    assert "expected an integer" in get_validation_error(run_tool, {"x": "five"})


def test_null_differs_from_omitted_value():
    def run_tool(x: Annotated[int, Field(ge=1)] | MISSING | None = MISSING):
        return [x is MISSING, x is None]

    assert (get_return_value(run_tool, {}), get_return_value(run_tool, {"x": None})) == (
        [True, False],
        [False, True],
    )
    assert "greater than" in get_validation_error(run_tool, {"x": 0})


@dataclass
class Patch:
    day: date | MISSING = MISSING
    tags: list[str] = field(default_factory=list)
    size: int = Field(1, ge=1)
    scale: InitVar[int] = 1

    def __post_init__(self, scale):
        self.size *= scale


@dataclass
class Outer:
    patch: "Patch"


class Pair(NamedTuple):
    day: "date | MISSING" = MISSING


class Keys(typing.TypedDict):
    day: date | MISSING


class LaterKeys(typing_extensions.TypedDict):
    day: typing.NotRequired[date | MISSING]


@pytest.mark.parametrize("record", [Patch, Pair, Keys, LaterKeys])
def test_field_with_sentinel_default_is_optional(record):
    assert (
        get_input_schema(make_echo_function(record))["properties"]["x"]["properties"]["day"]["format"]
        == "date"
    )
    actual = decode_argument(record, {"day": "2027-01-02"})
    assert (actual["day"] if isinstance(actual, dict) else actual.day) == DAY
    assert "x.day" in get_validation_error(make_echo_function(record), {"x": {"day": 5}})


def test_sentinel_field_does_not_affect_other_fields():
    assert decode_argument(Outer, {"patch": {"size": 2, "scale": 3}}) == Outer(Patch(MISSING, [], 6))
    assert decode_argument(Patch, {}).size == 1
    assert "x.size" in get_validation_error(make_echo_function(Patch), {"x": {"size": 0}})


def test_entity_or_keyword_with_sentinel_is_optional():
    class Order:
        pass

    def run_tool(order: Order | MISSING = MISSING, **rest):
        return [order is MISSING or order, rest]

    options = {"loaders": {Order: lambda number: number}, "types": {"note": str | MISSING}}
    assert get_return_value(run_tool, {}, **options) == [True, {}]
    assert get_return_value(run_tool, {"order": 7, "note": "a"}, **options) == [7, {"note": "a"}]
