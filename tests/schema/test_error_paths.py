"""Each error has its path in Claude's input, and a value that failed to decode is reported once."""

from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, PositiveInt
from raw_schemas import INTEGER, make_object, make_schema_tool, wrap_in_object
from support.calls import dispatch_sync, get_validation_error, make_echo_function, make_tool_use

from toolkit import Dispatcher, Tool


class Stock(BaseModel):
    counts: dict[str, PositiveInt] = {}
    limit: PositiveInt | list[int] = 1


class Extensible(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, PositiveInt]
    name: str = ""


def get_error_paths(tool, sent):
    lines = get_validation_error(tool, {"x": sent}).splitlines()[1:]
    return [line.removeprefix("- ").partition(":")[0] for line in lines]


def make_entries(*pairs):
    return [{"key": key, "value": value} for key, value in pairs]


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (dict[str, PositiveInt], make_entries(("a", 1), ("b", 0)), "x[1].value"),
        (dict[str, PositiveInt], {"a": 1, "b": 0}, "x.b"),
        (dict[date, PositiveInt], make_entries(("2027-01-02", 0)), "x[0].value"),
        (dict[Annotated[str, Field(min_length=2)], int], make_entries(("a", 1)), "x[0].key"),
        (dict[str, int], make_entries(({}, 1)), "x[0].key"),
        (Stock | str, {"counts": make_entries(("a", 0))}, "x.counts[0].value"),
        (Stock | str, {"limit": 0}, "x.limit"),
        (Extensible, {"other_properties": make_entries(("a", 0))}, "x.other_properties[0].value"),
        (list[Stock], [{}] * 30 + [{"counts": make_entries(("a", 0))}], "x[30].counts[0].value"),
        (list[list[int | None]], [[None, 1]] * 30 + [[None, "a"]], "x[30][1]"),
    ],
)
def test_error_has_its_path_in_the_raw_input(annotation, sent, expected):
    assert get_error_paths(make_echo_function(annotation), sent) == [expected]


def test_union_member_that_fails_to_decode_is_reported_once():
    tool = make_schema_tool(wrap_in_object({"oneOf": [make_object(a=INTEGER), make_object(b=INTEGER)]}))
    assert get_error_paths(tool, {"a": "text"}) == ["x.a"]


def test_handler_that_mutates_nested_values_of_a_long_array_leaves_the_block_unchanged():
    row = make_object(ids={"type": "array", "items": INTEGER}, owner=make_object(id=INTEGER))

    def clear_first_row(input):
        for value in input["x"][0].values():
            value.clear()

    schema = wrap_in_object({"type": "array", "items": row})
    tool = Tool.from_schema(name="clear", description="d", input_schema=schema, handler=clear_first_row)
    block = make_tool_use("clear", {"x": [{"ids": [1], "owner": {"id": 1}} for _ in range(30)]})
    (result,) = dispatch_sync(Dispatcher([tool]), block)
    assert "is_error" not in result
    assert block["input"]["x"][0] == {"ids": [1], "owner": {"id": 1}}


def test_errors_of_a_long_array_are_in_input_order():
    rows = [{"limit": True, "counts": True}] * 200
    paths = get_error_paths(Tool(make_echo_function(list[Stock])), rows)
    assert paths[:4] == ["x[0].limit", "x[0].counts", "x[1].limit", "x[1].counts"]
