"""Normalizing older drafts and unambiguous authoring errors."""

import pytest
from jsonschema import Draft202012Validator
from raw_schemas import INTEGER, STRING, make_imported_tool, make_schema_tool, wrap_in_object
from support.calls import get_input_schema, get_return_value, get_validation_error
from support.paths import load_schema_checker

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
for_each_source = pytest.mark.parametrize("make_tool", [make_schema_tool, make_imported_tool])


@for_each_source
def test_draft_3_required_flag_makes_property_required(make_tool):
    inner = {"properties": {"c": STRING | {"required": True}}, "required": False}
    tool = make_tool({"properties": {"a": STRING | {"required": True}, "b": inner}})
    assert get_input_schema(tool)["required"] == ["a"]
    assert get_input_schema(tool)["properties"]["b"]["required"] == ["c"]
    assert get_return_value(tool, {"a": "x"}) == {"a": "x"}
    assert "a: is required" in get_validation_error(tool, {})


NONSTANDARD_SCHEMAS = [
    (INTEGER | {"enum": ["1", "2"]}, 2, 3),
    (INTEGER | {"const": "1"}, 1, 2),
    ({"type": ["number", "null"], "enum": ["1.5", None]}, 1.5, 2),
    ({"type": "boolean", "enum": ["True"]}, True, False),
    (STRING | {"enum": [1, True]}, "true", "2"),
    (INTEGER | {"enum": ["low", "high"]}, "low", 1),
    (INTEGER | {"enum": [1, "many"]}, 1, "many"),
    ({"type": "array", "items": STRING, "enum": ["a", "b"]}, ["a"], ["c"]),
    (INTEGER | {"minimum": 0, "exclusiveMinimum": True}, 1, 0),
    (INTEGER | {"maximum": "5", "minLength": -1}, 5, 6),
    ({"type": "array", "items": [INTEGER | {"minimum": 1}], "additionalItems": False}, [1], [0]),
    ({"type": "object", "properties": {"a": STRING}, "required": None}, {}, {"a": 1}),
]


@for_each_source
@pytest.mark.parametrize("draft", [{}, DRAFT_4])
@pytest.mark.parametrize("member, valid, invalid", NONSTANDARD_SCHEMAS, ids=str)
def test_nonstandard_schema_is_normalized_and_enforced(make_tool, draft, member, valid, invalid):
    tool = make_tool(wrap_in_object(member) | draft)
    assert load_schema_checker()([tool.definition]) == []
    assert Draft202012Validator(get_input_schema(tool)).is_valid({"x": valid})
    assert get_return_value(tool, {"x": valid}) == {"x": valid}
    assert get_validation_error(tool, {"x": invalid})


@pytest.mark.parametrize("member", [member for member, _, _ in NONSTANDARD_SCHEMAS], ids=str)
def test_normalized_plain_schema_matches_metaschema(member):
    plain = get_input_schema(make_schema_tool(wrap_in_object(member), strict=False))
    assert Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(plain)


def test_valid_schema_is_unchanged():
    schema = wrap_in_object({"type": ["string", "null"], "enum": ["a", None], "default": None}) | {
        "$defs": {}
    }
    assert get_input_schema(make_schema_tool(schema, strict=False)) == schema
