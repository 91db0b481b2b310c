"""Decoding input that is ambiguous or malformed."""

from decimal import Decimal
from typing import Any, NamedTuple

import pytest
from raw_schemas import INTEGER, make_object, make_schema_tool, wrap_in_object
from support.calls import get_return_value, get_validation_error, make_echo_function


class Point(NamedTuple):
    row: int
    column: int


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (Any, {"json": "[1"}, "x.json: expected a string of JSON"),
        (dict[str, Any], '{"a": 1, "a": 2}', "a key is repeated"),
        (dict[str, Any], '{"a": {"b": NaN}}', "x.a.b: expected a JSON value, got NaN"),
        (dict[str, Any], {"a": {"postgres://app:[hidden]@db": 1}}, "the placeholder for a redacted value"),
        (dict[str, int], 5, 'x: expected an array of {"key", "value"} objects, got 5'),
        (dict[str, int], [{"key": "a"}], 'x[0]: expected an object with exactly "key" and "value"'),
        (dict[Point, int], [{"key": {"row": 1, "column": "a"}, "value": 1}], "x[0].key.column: expected"),
        (tuple[int, str], [1, "a", 2], "x: expected at most 2 items, got 3"),
        (Point, [1, 2, 3], "x: expected at most 2 items, got 3"),
        (list[str], ["a"] * 30 + ["[hidden]"], "x[30]: is [hidden]"),
    ],
    ids=str,
)
def test_malformed_input_is_rejected_with_its_cause(annotation, sent, expected):
    assert expected in get_validation_error(make_echo_function(annotation), {"x": sent})


def test_property_that_is_sent_under_its_name_and_its_key_is_rejected():
    tool = make_schema_tool(make_object(**{"a b": INTEGER}))
    assert "is given under two names" in get_validation_error(tool, {"a b": 1, "a_b": 2})


def test_listed_property_under_other_properties_is_rejected():
    tool = make_schema_tool(wrap_in_object(make_object(a=INTEGER) | {"additionalProperties": INTEGER}))
    sent = {"a": 1, "other_properties": [{"key": "a", "value": 2}]}
    assert "is a property of the object itself" in get_validation_error(tool, {"x": sent})


def test_long_array_keeps_the_order_of_keys():
    tool = make_schema_tool(wrap_in_object({"type": "array", "items": make_object(a=INTEGER, b=INTEGER)}))
    rows = get_return_value(tool, {"x": [{"b": 1, "a": 2}] * 30})["x"]
    assert {tuple(row) for row in rows} == {("b", "a")}


def test_decimal_sent_as_an_integer_has_the_digit_limit():
    assert "up to 1,000 digits" in get_validation_error(make_echo_function(Decimal), {"x": 10**1000})


def test_key_of_a_free_form_object_has_the_string_limit():
    sent = {"a" * 10_000_001: 1}
    assert "more than 10,000,000 characters" in get_validation_error(make_echo_function(Any), {"x": sent})
