"""Limiting the size of definitions."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from descriptions import INTEGER, STRING, make_body_spec, make_object_schema, make_ref, make_tool
from support.calls import call_tool, get_input_schema
from support.mock_api import capture_request, make_mock_client, make_parameter_spec, make_spec

from toolkit.openapi import openapi_tools


def test_large_schema_uses_json_text_and_is_still_validated():
    def make_level(n):
        wide = {
            f"field_{index}": INTEGER | {"description": "Words. " * 20, "minimum": 1} for index in range(40)
        }
        return make_object_schema(**wide, **{"next": make_ref(f"L{n + 1}")} if n < 9 else {})

    description, deep = (
        make_body_spec(make_ref("L0"), schemas={f"L{n}": make_level(n) for n in range(10)}),
        {"field_1": 1},
    )
    tools = openapi_tools(description, make_mock_client()[0], include=["op"])
    assert (
        10_000 < len(json.dumps(get_input_schema(tools["op"]))) < 22_000
        and "JSON text" in tools.plan()["op"].notes[0]
    )

    def nest_value(inner):
        return {"next": {"next": json.dumps({"next": {"next": inner}})}}

    assert json.loads(capture_request(description, nest_value(deep)).content) == {
        "next": {"next": {"next": {"next": deep}}}
    }
    assert "minimum of 1" in capture_request(description, nest_value({"field_1": 0}))
    assert "has the shape" in call_tool(tools["op"], nest_value({"nope": 0})).content


def test_repeated_parameter_description_is_abbreviated():
    operation = make_parameter_spec("query", description="The gist. " + "More " * 100)["paths"]["/x"]
    description = make_spec() | {
        "paths": {f"/{n}": {"get": operation["get"] | {"operationId": f"a{n}"}} for n in range(30)}
    }
    single, all = (
        openapi_tools(description, make_mock_client()[0], include=include)["a0"] for include in (["a0"], None)
    )
    assert (
        "More" in str(get_input_schema(single))
        and get_input_schema(all)["properties"]["p"]["description"] == "The gist. [...]"
    )


@pytest.mark.timeout(30)
def test_large_schema_with_a_duplicate_property_is_callable_from_threads():
    wide = make_object_schema(
        **{
            f"f{n}": make_object_schema(a=STRING | {"description": "Words. " * 50, "minLength": -1})
            for n in range(200)
        }
    )
    body = {
        "allOf": [
            make_object_schema(spec=make_ref("Wide")),
            make_object_schema(spec={"description": "Again."}),
        ]
    }
    tool = make_tool(make_body_spec(body, schemas={"Wide": wide}))
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: call_tool(tool, {"spec": {"f1": {"a": ""}}}).status, range(16))) == {
            "ok"
        }


@pytest.mark.parametrize("quote", ["", '"'])
def test_descriptions_omit_link_targets(quote):
    text = f"See {quote}[the guide](https://example.com/guide){quote}."
    body = {"description": text, "content": {"application/json": {"schema": {"type": "array"}}}}
    parameter = {"name": "filter", "in": "query", "description": text}
    parameter["schema"] = make_object_schema(name=STRING | {"description": text})
    operation = {"operationId": "op", "description": text, "parameters": [parameter], "requestBody": body}
    spec = make_spec() | {"paths": {"/x": {"post": operation}}}
    definition = json.dumps(openapi_tools(spec, make_mock_client()[0], include=["op"])["op"].definition)
    assert definition.count("the guide") == 4
    assert "example.com" not in definition
