"""Unquoted YAML scalars, and boolean keywords written as strings."""

import pytest
from descriptions import STRING, make_body_spec, make_object_schema, make_tool
from support.calls import get_input_schema
from support.mock_api import capture_request, make_parameter_spec

from toolkit import DefinitionError

BOOLEAN_SPELLINGS = [
    ("yes", True),
    ("On", True),
    ("'true'", True),
    ("no", False),
    ("OFF", False),
    ("'false'", False),
]


@pytest.fixture
def write_operation(tmp_path):
    def write(operation):
        path = tmp_path / "api.yaml"
        path.write_text(f"openapi: 3.1.0\npaths:\n  /x:\n    post: {{operationId: op, {operation}}}")
        return path

    return write


@pytest.fixture
def write_parameter(write_operation):
    return lambda keywords: write_operation(f"parameters: [{{name: p, in: query, {keywords}}}]")


@pytest.fixture
def write_property(write_operation):
    def write(keywords):
        schema = f"{{properties: {{other: {{type: string}}, p: {{{keywords}}}}}}}"
        return write_operation(
            f"requestBody: {{required: true, content: {{application/json: {{schema: {schema}}}}}}}"
        )

    return write


def load_schema(path):
    return get_input_schema(make_tool(path))


@pytest.mark.parametrize(("spelling", "expected"), BOOLEAN_SPELLINGS)
def test_required_parameter_accepts_each_boolean_spelling(write_parameter, spelling, expected):
    schema = load_schema(write_parameter(f"required: {spelling}"))
    assert ("p" in schema.get("required", ())) == expected


@pytest.mark.parametrize(("spelling", "expected"), BOOLEAN_SPELLINGS)
def test_required_property_accepts_each_boolean_spelling(write_property, spelling, expected):
    schema = load_schema(write_property(f"type: string, required: {spelling}"))
    assert ("p" in schema.get("required", ())) == expected


@pytest.mark.parametrize(("spelling", "expected"), BOOLEAN_SPELLINGS)
def test_read_only_accepts_each_boolean_spelling(write_property, spelling, expected):
    schema = load_schema(write_property(f"type: string, readOnly: {spelling}"))
    assert ("p" not in schema["properties"]) == expected


@pytest.mark.parametrize(("spelling", "expected"), [("yes", b"p=a&p=b"), ("no", b"p=a,b")])
def test_explode_accepts_yes_and_no(write_parameter, spelling, expected):
    path = write_parameter(f"explode: {spelling}, schema: {{type: array, items: {{type: string}}}}")
    assert capture_request(path, {"p": ["a", "b"]}).url.query == expected


def test_nullable_yes_accepts_null(write_property):
    path = write_property("type: string, nullable: yes, required: yes")
    assert capture_request(path, {"p": None}).content == b'{"p":null}'


def test_deprecated_no_adds_no_notice(write_operation):
    assert (
        make_tool(write_operation("summary: Create., deprecated: no")).definition["description"] == "Create."
    )


def test_deprecation_notice_marks_the_operation_as_deprecated(write_operation):
    assert "Deprecated." in make_tool(write_operation("deprecated: use v2")).definition["description"]


def test_boolean_keyword_as_a_json_string_is_coerced():
    spec = make_body_spec(make_object_schema(p=STRING | {"readOnly": "false"}))
    assert list(load_schema(spec)["properties"]) == ["p"]


def test_unknown_boolean_spelling_raises_with_the_key():
    with pytest.raises(DefinitionError, match="required can't be the string 'maybe'"):
        make_tool(make_parameter_spec("query", required="maybe"))


@pytest.mark.parametrize(
    "keywords",
    [
        "type: string, nullable: true, enum: [1.10, null]",
        "type: [string, 'null'], enum: [1.10, null]",
        "type: [string, null], enum: [1.10, null]",
        "anyOf: [{type: string}, {type: 'null'}], enum: [1.10, null]",
        "type: string, const: 1.10",
    ],
)
def test_unquoted_number_in_a_string_schema_keeps_its_text(write_property, keywords):
    assert capture_request(write_property(keywords), {"p": "1.10"}).content == b'{"p":"1.10"}'


def test_unquoted_default_and_example_of_a_string_keep_their_text(write_parameter):
    schema = load_schema(write_parameter("example: 1.20, schema: {type: string, default: 1.10}"))
    assert schema["properties"]["p"] == {
        "type": "string",
        "default": "1.10",
        "description": 'Example: "1.20".',
    }


def test_default_no_in_a_boolean_schema_is_false(write_parameter):
    schema = load_schema(write_parameter("schema: {type: boolean, default: no}"))
    assert schema["properties"]["p"]["default"] is False


def test_enum_of_a_number_schema_stays_numeric(write_property):
    assert capture_request(write_property("type: number, enum: [1.10]"), {"p": 1.1}).content == b'{"p":1.1}'
