import json

import pytest
from support.calls import (
    MODEL,
    call_tool,
    dispatch_sync,
    get_input_schema,
    get_return_value,
    get_validation_error,
    make_tool_use,
)
from support.paths import SHARED, load_schema_checker

from toolkit import ApprovalRequired, DefinitionError, Dispatcher, Registry, Tool


def make_schema_tool(input_schema, **options):
    return Tool.from_schema(
        name="raw", description="d", input_schema=input_schema, handler=lambda a: a, **options
    )


def make_property_tool(member, **rest):
    return make_schema_tool({"type": "object", "properties": {"x": member}, "required": ["x"], **rest})


NODE = {
    "type": "object",
    "properties": {"next": {"allOf": [{"$ref": "#/definitions/n"}, {"description": "d"}]}},
}
BASE = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
CASES = [
    ({"type": ["string", "null"], "enum": ["a", None]}, None, None),
    ({"type": "object", "additionalProperties": {"type": "integer"}}, [{"key": "a", "value": 1}], {"a": 1}),
    ({"type": "object", "patternProperties": {"^x-": {"type": "integer"}}}, {"x-a": 1}, {"x-a": 1}),
    ({"type": "object"}, '{"a": 1}', {"a": 1}),
    ({"allOf": [BASE, {"properties": {"b": {"type": "string"}}}]}, {"a": "1", "b": "c"}, {"a": 1, "b": "c"}),
    (
        {**BASE, "oneOf": [{"properties": {"b": {"const": n}}, "required": ["b"]} for n in (1, 2)]},
        {"a": 1, "b": 2},
        ...,
    ),
    ({"enum": [[1], {"a": 1}]}, "[1]", [1]),
    ({"type": "array", "prefixItems": [{"type": "integer"}], "items": {"type": "string"}}, [1, "a"], ...),
    ({"$ref": "#/definitions/n"}, {"next": '{"next": {}}'}, {"next": {"next": {}}}),
    ({"type": "object", "properties": {"a b": {"type": "integer"}}}, {"a_b": 1}, {"a b": 1}),
]


@pytest.mark.parametrize(("member", "sent", "expected"), CASES, ids=str)
def test_raw_schema_is_compiled_to_a_strict_schema(member, sent, expected):
    tool = make_property_tool(member, definitions={"n": NODE})
    assert get_return_value(tool, {"x": sent}) == {"x": sent if expected is ... else expected}
    assert tool.definition["strict"]
    assert load_schema_checker()([tool.definition]) == []


@pytest.mark.parametrize(
    ("member", "sent"),
    [
        ({"type": "integer", "minimum": 1}, 0),
        ({"type": "string", "format": "date-time"}, "soon"),
        ({"type": "string", "not": {"const": "root"}}, "root"),
        (BASE, {"a": 1, "b": 2}),
    ],
)
def test_input_is_validated_against_the_original_schema(member, sent):
    assert "- x" in get_validation_error(make_property_tool(member), {"x": sent})


def test_open_root_schema_accepts_additional_properties():
    tool = make_schema_tool(BASE | {"additionalProperties": True})
    assert "strict" not in tool.definition
    assert get_input_schema(tool)["additionalProperties"] is True
    assert get_return_value(tool, {"a": 1, "b": 2}) == {"a": 1, "b": 2}


def test_root_combinator_is_flattened_and_enforced():
    tool = make_schema_tool({"oneOf": [BASE, {"properties": {"b": {"type": "string"}}, "required": ["b"]}]})
    assert list(get_input_schema(tool)["properties"]) == ["a", "b"]
    assert "oneOf" not in get_input_schema(tool)
    assert get_return_value(tool, {"b": "x"}) == {"b": "x"}
    assert get_validation_error(tool, {})


def test_injected_property_is_hidden_and_cannot_be_set():
    tool = make_schema_tool(BASE | {"additionalProperties": True}, inject=["a"])
    assert get_input_schema(tool)["properties"] == {}
    assert get_return_value(tool, {}, context={"a": 7}) == {"a": 7}
    assert "can't be set" in get_validation_error(tool, {"a": 1}, context={"a": 7})


@pytest.mark.parametrize(
    "invalid",
    [
        True,
        {"type": "string"},
        {"$ref": "#"},
        {"properties": {"a": {"type": "text"}}},
        {"properties": {"a": {"$ref": "#/nothing"}}},
        {"properties": {"a": {"$ref": "other.json"}}},
    ],
)
def test_invalid_schema_raises_definition_error(invalid):
    with pytest.raises(DefinitionError, match="input_schema"):
        get_input_schema(make_schema_tool(invalid))


def test_every_schema_that_the_api_accepted_stays_strict():
    check_definitions = load_schema_checker()
    lines = map(
        json.loads, (SHARED / "recorded" / "strict-accepted.jsonl").read_text(encoding="utf-8").splitlines()
    )
    for line in [line for line in lines if line["kind"] == "tool"]:
        definitions = Registry([make_schema_tool(line["definition"]["input_schema"])]).definitions(MODEL)
        assert definitions[0]["strict"]
        assert check_definitions(definitions, MODEL) == []


@pytest.mark.parametrize(
    ("member", "valid", "invalid"),
    [
        ({"type": "number", "multipleOf": 0.01}, 19.99, 19.999),
        ({"type": "string", "pattern": r"^\p{L}+$"}, "é", "1"),
        ({"type": "string", "pattern": "^(?!x)"}, "a", "x"),
        (
            BASE | {"dependentSchemas": {"a": {"properties": {"b": {"const": 1}}, "required": ["b"]}}},
            {"a": 1, "b": 1},
            {"a": 1},
        ),
    ],
)
def test_valid_input_is_accepted_and_invalid_input_is_rejected(member, valid, invalid):
    assert get_return_value(make_property_tool(member), {"x": valid}) == {"x": valid}
    assert get_validation_error(make_property_tool(member), {"x": invalid})


def test_recursive_union_is_validated_in_linear_time():
    node = {"$ref": "#/$defs/node"}
    members = [
        {"type": "object", "properties": {"of": node, "op": {"const": op}}, "required": ["op"]}
        for op in "abc"
    ]
    sent = {"op": "a"}
    for level in range(30):
        sent = {"of": sent, "op": "abc"[level % 3]}
    assert get_return_value(
        make_property_tool(node, **{"$defs": {"node": {"oneOf": members}}}), {"x": sent}
    ) == {"x": sent}


@pytest.mark.parametrize("strict", [None, False])
def test_injected_property_is_absent_from_definition(strict):
    root = {
        "properties": {"tenant": {"type": "string"}, "n": {"type": "integer"}},
        "oneOf": [{"required": ["tenant", "n"]}],
    }
    tool = make_schema_tool(
        {"$ref": "#/$defs/root", "$defs": {"root": root}}, inject=["tenant"], strict=strict
    )
    assert "tenant" not in json.dumps(tool.definition)
    assert get_return_value(tool, {"n": 1}, context={"tenant": "t"}) == {"n": 1, "tenant": "t"}


def test_allow_and_preview_receive_properties_by_name():
    amount = {"properties": {"cents": {"type": "integer"}, "pay-to": {"type": "string", "default": "ada"}}}
    tool = make_schema_tool(amount, allow=lambda cents, limit: cents <= limit)
    assert [call_tool(tool, {"cents": cents}, {"limit": 9}).status for cents in (9, 10)] == ["ok", "refused"]
    tool = make_schema_tool(amount, approval=True, preview=lambda cents, pay_to: f"{cents} to {pay_to}")
    with pytest.raises(ApprovalRequired) as raised:
        dispatch_sync(Dispatcher([tool]), make_tool_use("raw", {"cents": 5}))
    assert raised.value.calls[0].preview == "5 to ada"


def test_handler_that_mutates_its_input_leaves_the_block_unchanged():
    schema = {"type": "object", "properties": {"rows": {"type": "array", "items": BASE}}}
    tool = Tool.from_schema(
        name="clear", description="d", input_schema=schema, handler=lambda input: input["rows"][0].clear()
    )
    block = make_tool_use("clear", {"rows": [{"a": index} for index in range(20)]})
    dispatch_sync(Dispatcher([tool]), block)
    assert block["input"]["rows"][0] == {"a": 0}
