"""Merging `allOf`, `$ref`, unions and conditionals."""

import json

import pytest
from jsonschema import Draft202012Validator
from raw_schemas import INTEGER, STRING, make_imported_tool, make_object, make_schema_tool, wrap_in_object
from support.calls import get_input_schema, get_return_value, get_validation_error
from support.paths import load_schema_checker

EMAIL_OR_PHONE = [make_object(email=STRING), make_object(phone=STRING)]
BOTH = {"email": "e", "phone": "p"}
CARD = {"type": "object", "properties": {"card": STRING}}


def make_conditional(card, **then):
    return {"if": make_object(card={"const": card}), "then": make_object(**then)}


CASES = [
    ({"anyOf": EMAIL_OR_PHONE}, BOTH, {}),
    (CARD | {"anyOf": EMAIL_OR_PHONE, "unevaluatedProperties": False}, BOTH | {"card": "c"}, {"card": "c"}),
    (CARD | {"anyOf": [{"required": ["email"]}, {"required": ["phone"]}]}, BOTH, {"card": "c"}),
    (CARD | {"dependencies": {"card": make_object(zip=INTEGER)}}, {"card": "c", "zip": 1}, {"card": "c"}),
    (CARD | {"dependencies": {"card": ["zip"]}}, {"card": "c", "zip": 1}, {"card": "c"}),
    (CARD | {"dependentRequired": {"card": ["zip"]}}, {"card": "c", "zip": 1}, {"card": "c"}),
    (
        CARD | {"allOf": [make_conditional("a", zip=INTEGER), make_conditional("b", pin=INTEGER)]},
        {"card": "b", "pin": 1},
        {"card": "b"},
    ),
    (
        CARD | make_conditional("a", zip=INTEGER) | {"else": make_conditional("b", zip=STRING)},
        {"card": "b", "zip": "z"},
        {"card": "b"},
    ),
]


@pytest.mark.parametrize("make_tool", [make_schema_tool, make_imported_tool])
@pytest.mark.parametrize("member, valid, invalid", CASES, ids=str)
def test_conditional_property_is_in_strict_schema_and_validated(make_tool, member, valid, invalid):
    for tool, valid_input, invalid_input in (
        (make_tool(member), valid, invalid),
        (make_tool(wrap_in_object(member)), {"x": valid}, {"x": invalid}),
    ):
        assert load_schema_checker()([tool.definition]) == []
        assert Draft202012Validator(get_input_schema(tool)).is_valid(valid_input)
        assert get_return_value(tool, valid_input) == valid_input
        assert get_validation_error(tool, invalid_input)
    assert "unknown name" in get_validation_error(tool, {"x": valid | {"typo": 1}})


def test_large_any_of_members_are_combined_as_json_text():
    halves = [{f"{side}{n}": n for n in range(5)} for side in "ab"]
    tool = make_schema_tool(
        wrap_in_object({"anyOf": [make_object(**dict.fromkeys(half, INTEGER)) for half in halves]})
    )
    both = halves[0] | halves[1]
    assert get_input_schema(tool)["properties"]["x"]["anyOf"][2]["type"] == "string"
    assert (
        get_return_value(tool, {"x": json.dumps(both)}) == get_return_value(tool, {"x": both}) == {"x": both}
    )


@pytest.mark.parametrize(
    "union",
    [
        {"oneOf": EMAIL_OR_PHONE},
        {"anyOf": [member | {"additionalProperties": False} for member in EMAIL_OR_PHONE]},
        {"anyOf": [make_object(by={"const": name}, **{name: STRING}) for name in BOTH]},
    ],
)
def test_exclusive_members_are_not_combined(union):
    tool = make_schema_tool(wrap_in_object(union))
    assert len(get_input_schema(tool)["properties"]["x"]["anyOf"]) == 2
    assert get_validation_error(tool, {"x": BOTH})


def test_unevaluated_properties_are_accepted_and_validated():
    member, valid, invalid = CARD | {"unevaluatedProperties": INTEGER}, {"card": "c", "n": 1}, {"n": "one"}
    assert get_return_value(make_schema_tool(member), valid) == valid
    assert get_validation_error(make_schema_tool(member), invalid)
    nested = make_schema_tool(wrap_in_object(member))
    assert get_return_value(nested, {"x": {"card": "c", "other_properties": [{"key": "n", "value": 1}]}}) == {
        "x": valid
    }
    assert get_return_value(nested, {"x": valid}) == {"x": valid}
    assert get_validation_error(nested, {"x": invalid})


def test_property_under_a_condition_can_be_injected():
    tool = make_schema_tool(
        CARD | {"allOf": [make_conditional("a", zip=INTEGER), make_conditional("b", tenant=STRING)]},
        inject=["tenant"],
    )
    assert list(get_input_schema(tool)["properties"]) == ["card", "zip"]
    assert get_return_value(tool, {"card": "b"}, context={"tenant": "t"}) == {"card": "b", "tenant": "t"}
    assert "zip" in get_validation_error(tool, {"card": "a"}, context={"tenant": "t"})


ARRAY = {"type": "array", "items": INTEGER}
LIMITS = [
    (INTEGER, {"minimum": 1}, {"minimum": 10}, "At least 10.", 10, 9),
    (INTEGER, {"maximum": 10}, {"maximum": 5}, "At most 5.", 5, 6),
    (INTEGER, {"exclusiveMinimum": 1}, {"exclusiveMinimum": 5}, "Greater than 5.", 6, 5),
    (INTEGER, {"minimum": 5}, {"exclusiveMinimum": 5}, "Greater than 5.", 6, 5),
    (INTEGER, {"maximum": 4}, {"exclusiveMaximum": 9}, "At most 4.", 4, 5),
    (INTEGER, {"multipleOf": 4}, {"multipleOf": 6}, "A multiple of 12.", 12, 6),
    ({"type": "number"}, {"multipleOf": 0.1}, {"multipleOf": 0.25}, "A multiple of 0.5.", 1.5, 0.25),
    (STRING, {"minLength": 1}, {"minLength": 3}, "At least 3 characters.", "abc", "ab"),
    (STRING, {"maxLength": 9}, {"maxLength": 2}, "At most 2 characters.", "ab", "abc"),
    (ARRAY, {"minItems": 1}, {"minItems": 2}, "At least 2 items.", [1, 2], [1]),
    (ARRAY, {"maxItems": 3}, {"maxItems": 1}, "At most 1 item.", [1], [1, 2]),
    (ARRAY, {"uniqueItems": False}, {"uniqueItems": True}, "No duplicates.", [1, 2], [1, 1]),
]


@pytest.mark.parametrize("base, first, second, expected, valid, invalid", LIMITS, ids=str)
def test_merged_limits_describe_the_enforced_limit(base, first, second, expected, valid, invalid):
    for a, b in ((first, second), (second, first)):
        for member in ({"allOf": [base | a, b]}, {"$ref": "#/$defs/base"} | b):
            tool = make_schema_tool(wrap_in_object(member) | {"$defs": {"base": base | a}})
            assert get_input_schema(tool)["properties"]["x"]["description"] == expected
            assert get_return_value(tool, {"x": valid}) == {"x": valid}
            assert get_validation_error(tool, {"x": invalid})


@pytest.mark.parametrize("second", [{"enum": ["b", "c"]}, {"const": "b"}], ids=str)
def test_merged_enums_have_only_common_values(second):
    tool = make_schema_tool(wrap_in_object({"allOf": [{"enum": ["a", "b"]}, second]}))
    assert get_input_schema(tool)["properties"]["x"] == STRING | {"const": "b"}


def test_merged_patterns_are_both_stated():
    tool = make_schema_tool(wrap_in_object({"allOf": [STRING | {"pattern": "^a"}, {"pattern": "z$"}]}))
    schema = get_input_schema(tool)["properties"]["x"]
    assert schema["pattern"] == "^a"
    assert '"pattern": "z$"' in schema["description"]


def test_root_limits_are_enforced_with_an_injected_property():
    root = {"properties": {"tenant": STRING, "a": STRING, "b": STRING}, "maxProperties": 9}
    tool = make_schema_tool({"allOf": [root, {"maxProperties": 2}]}, inject=["tenant"])
    assert get_validation_error(tool, {"a": "a", "b": "b"}, context={"tenant": "t"})


def test_union_members_that_differ_as_numbers_and_booleans_are_both_kept():
    tool = make_schema_tool(wrap_in_object({"anyOf": [{"enum": [0, 1]}, {"enum": [False, True]}]}))
    members = get_input_schema(tool)["properties"]["x"]["anyOf"]
    assert [member["type"] for member in members] == ["integer", "boolean"]
    assert get_return_value(tool, {"x": True})["x"] is True


@pytest.mark.parametrize("member", [{"$ref": "#/$defs/Note"}, {"allOf": [{"$ref": "#/$defs/Note"}]}])
def test_reference_to_an_unconstrained_schema_is_typed_and_keeps_its_description(member):
    tool = make_schema_tool(wrap_in_object(member) | {"$defs": {"Note": {"description": "A note."}}})
    schema = get_input_schema(tool)["properties"]["x"]
    assert schema["description"] == "A note."
    assert len(schema["anyOf"]) == 5
    assert get_return_value(tool, {"x": {"json": "[1]"}}) == {"x": [1]}
