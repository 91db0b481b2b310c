"""Constraints that strict mode does not support are stated in descriptions."""

import pytest
from raw_schemas import INTEGER, STRING, make_schema_tool, wrap_in_object
from support.calls import get_input_schema, get_validation_error

PATTERNS = {"patternProperties": {"^x-": INTEGER | {"minimum": 1}, "^y-": STRING}}
EXPECTED_DESCRIPTION = (
    "A key that matches ^x- takes integer. At least 1. A key that matches ^y- takes string."
)


@pytest.mark.parametrize(
    "member, invalid, expected",
    [
        ({"minimum": 1}, 0, "At least 1."),
        ({"maxLength": 1}, "ab", "At most 1 character."),
        ({"required": ["a"]}, {}, "Must have a."),
        ({"anyOf": [{"minimum": 5}, {"maximum": 1}]}, 3, '{"anyOf": [{"minimum": 5}, {"maximum": 1}]}'),
        ({"type": "array", "items": {"minimum": 1}}, [0], "[any (At least 1.)]"),
        ({"additionalProperties": {"minimum": 1}}, {"a": 0}, "Any other key takes any value. At least 1."),
        ({"type": "object", "propertyNames": {"maxLength": 1}}, {"ab": 0}, "At most 1 character."),
        ({"type": "object", "required": ["a"]}, {}, "Must have a."),
        (PATTERNS, {"x-a": 0}, EXPECTED_DESCRIPTION),
        (PATTERNS | {"additionalProperties": False}, {"x-a": "a"}, EXPECTED_DESCRIPTION),
        (PATTERNS | {"properties": {"a": STRING}}, {"y-a": 1}, EXPECTED_DESCRIPTION),
    ],
    ids=str,
)
def test_unsupported_constraint_is_described_and_enforced(member, invalid, expected):
    tool = make_schema_tool(wrap_in_object(member))
    assert expected in str(get_input_schema(tool))
    assert get_validation_error(tool, {"x": invalid})


def test_open_root_describes_its_keys():
    assert get_input_schema(make_schema_tool(PATTERNS))["description"] == EXPECTED_DESCRIPTION
    assert (
        get_input_schema(make_schema_tool({"additionalProperties": INTEGER}))["description"]
        == "Any other key takes integer."
    )
