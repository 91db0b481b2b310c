"""OpenAPI's dialects of JSON Schema."""

import json

import pytest
from descriptions import INTEGER, PETS, STRING, make_body_spec, make_object_schema, make_ref, make_tool
from support.calls import get_input_schema
from support.mock_api import capture_request, make_parameter_spec, make_spec


def test_discriminator_expands_all_of_subtypes():
    description = make_body_spec(make_object_schema(pet=make_ref("Pet")), schemas=PETS)
    for pet in ({"kind": "Dog", "bark": "loud"}, {"kind": "Cat", "friend": {"kind": "Dog", "bark": "b"}}):
        assert json.loads(capture_request(description, {"pet": pet}).content) == {"pet": pet}
    for pet in ({"lives": 9}, {"kind": "Dog", "lives": 9}):
        assert "Invalid input" in capture_request(description, {"pet": pet})


def test_discriminator_mapping_sets_the_tags():
    discriminator = {"propertyName": "kind", "mapping": {"cat": "Cat", "dog": make_ref("Dog")["$ref"]}}
    pets = PETS | {
        "Pet": PETS["Pet"] | {"oneOf": [make_ref("Cat"), make_ref("Dog")], "discriminator": discriminator}
    }
    description = make_body_spec(make_ref("Pet"), schemas=pets)
    assert (
        capture_request(description, {"body": {"kind": "cat", "lives": 9}}).content
        == b'{"kind":"cat","lives":9}'
    )
    assert "kind" in capture_request(description, {"body": {"lives": 9}})


@pytest.mark.parametrize(
    "base",
    [
        make_object_schema(a=STRING) | {"nullable": True},
        {"anyOf": [make_object_schema(a=STRING), {"type": "null"}]},
    ],
)
def test_all_of_merges_a_nullable_object(base):
    description = make_body_spec(
        make_object_schema(x={"allOf": [make_ref("Base"), make_object_schema(b=STRING)]}),
        schemas={"Base": base},
    )
    assert get_input_schema(make_tool(description))["properties"]["x"]["properties"].keys() == {"a", "b"}
    assert capture_request(description, {"x": {"a": "1", "b": "2"}}).content == b'{"x":{"a":"1","b":"2"}}'


@pytest.mark.parametrize(
    "body",
    [
        make_object_schema(["id"], id={"allOf": [make_ref("Id")]}, a=STRING),
        {"allOf": [make_ref("Middle")], "required": ["id"]},
        {"allOf": [make_ref("Needs"), make_object_schema(id=make_ref("Id"))]},
    ],
)
def test_read_only_is_inherited_through_all_of(body):
    definitions = {
        "Id": INTEGER | {"readOnly": True},
        "Base": make_object_schema(id=make_ref("Id"), a=STRING),
    }
    definitions |= {
        "Middle": {"allOf": [make_ref("Base")]},
        "Needs": make_object_schema(["id"], id=INTEGER, a=STRING),
    }
    assert [*get_input_schema(make_tool(make_body_spec(body, schemas=definitions)))["properties"]] == ["a"]
    assert capture_request(make_body_spec(body, schemas=definitions), {"a": "x"}).content == b'{"a":"x"}'


@pytest.mark.parametrize("pattern", [r"^[\w-.]+$", r"^\p{Alnum}+$", r"^(?=.*\p{L})\w+$", "(?<"])
def test_pattern_of_another_dialect_is_enforced_if_parsable(pattern):
    description = make_parameter_spec("query", schema=STRING | {"pattern": pattern})
    assert capture_request(description, {"p": "a1"}).url.query == b"p=a1"
    assert isinstance(capture_request(description, {"p": "!"}), str) == (pattern != "(?<")


@pytest.mark.timeout(20)
def test_large_unique_array_and_backtracking_pattern_are_validated():
    rows = {"type": "array", "uniqueItems": True, "items": make_object_schema(n=INTEGER)}
    keyed = {"type": "object", "patternProperties": {r"^(\w+\s?)*$": INTEGER}, "additionalProperties": False}
    description = make_body_spec(make_object_schema(rows=rows, keyed=keyed))
    assert (
        len(
            json.loads(capture_request(description, {"rows": [{"n": n} for n in range(5000)]}).content)[
                "rows"
            ]
        )
        == 5000
    )
    assert "keyed" in capture_request(description, {"keyed": {"a" * 40 + "!": 1}})


@pytest.mark.timeout(20)
def test_error_deep_in_a_recursive_union_is_reported():
    members = [
        make_object_schema(["op"], of=make_ref("Node"), op={"enum": [op]}, n=INTEGER | {"minimum": 1})
        for op in "abc"
    ]
    node = {"op": "a", "n": 0}
    for _ in range(30):
        node = {"op": "c", "of": node}
    assert "minimum of 1" in capture_request(
        make_body_spec(make_ref("Node"), schemas={"Node": {"oneOf": members}}), {"body": node}
    )


def test_openapi_3_0_keywords_are_converted():
    base = {
        "properties": {
            "id": {"type": "integer", "readOnly": True},
            "note": {"type": "string", "nullable": True},
        }
    }
    size = {"type": "integer", "minimum": 0, "exclusiveMinimum": True}
    pet = {
        "allOf": [
            {"$ref": "#/components/schemas/Base"},
            {"properties": {"size": size}, "required": ["id", "size"]},
        ]
    }
    body = {"required": True, "content": {"application/json": {"schema": pet}}}
    description = make_spec(method="post", components={"schemas": {"Base": base}}, requestBody=body)
    assert json.loads(capture_request(description, {"size": 1, "note": None}).content) == {
        "size": 1,
        "note": None,
    }
    assert "- size" in capture_request(description, {"size": 0}) and "id: unknown" in capture_request(
        description, {"size": 1, "id": 1}
    )


def test_any_of_accepts_combined_members_and_one_of_rejects_them():
    members, both = (
        [make_object_schema(["email"], email=STRING), make_object_schema(["phone"], phone=STRING)],
        {"email": "e", "phone": "p"},
    )
    assert json.loads(capture_request(make_body_spec({"anyOf": members}), {"body": both}).content) == both
    assert "unknown name" in capture_request(make_body_spec({"oneOf": members}), {"body": both})


@pytest.mark.parametrize("type_name", ["object", "integer"])
def test_conflicting_type_beside_an_enum_reference_is_ignored(type_name):
    body = make_object_schema(size={"type": type_name, "allOf": [make_ref("Size")]})
    assert (
        capture_request(
            make_body_spec(body, schemas={"Size": STRING | {"enum": ["S", "M"]}}), {"size": "S"}
        ).content
        == b'{"size":"S"}'
    )


@pytest.mark.parametrize("keyword", ["x-discriminator-value", "x-ms-discriminator-value"])
def test_discriminator_extension_sets_the_tag(keyword):
    description = make_body_spec(make_ref("Pet"), schemas=PETS | {"Dog": PETS["Dog"] | {keyword: "canine"}})
    request = capture_request(description, {"body": {"kind": "canine", "bark": "loud"}})
    assert request.content == b'{"kind":"canine","bark":"loud"}'
