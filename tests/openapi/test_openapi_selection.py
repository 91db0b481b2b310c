"""Selecting operations, and their options."""

import json

import httpx2
import pytest
from descriptions import app
from support.calls import call_tool, get_input_schema
from support.mock_api import make_mock_client, make_spec

from toolkit import DefinitionError
from toolkit.openapi import openapi_tools


def test_only_read_only_operations_are_included_by_default():
    tools = openapi_tools(app.openapi(), make_mock_client()[0])
    assert [(tool.name, tool.read_only) for tool in tools] == [
        ("find", True),
        ("broken", True),
        ("logo", True),
    ]
    assert not openapi_tools(app.openapi(), make_mock_client()[0], include=["note"])["note"].read_only
    for options in ({"include": ["nope"]}, {"inject": ["nope"]}):
        with pytest.raises(DefinitionError, match="nope"):
            openapi_tools(app.openapi(), make_mock_client()[0], **options)


def test_unsupported_operation_is_skipped_or_raises_if_named():
    description = make_spec(method="trace")
    remote = {"parameters": [{"$ref": "other.yaml#/p"}]}
    description["paths"] |= {
        "/a": {"get": remote},
        "/b/{id}": {"get": {}},
        "/c": {"get": {"operationId": "get/b id"}},
    }
    tools = openapi_tools(description, make_mock_client()[0], include=lambda operation: True)
    assert [tool.name for tool in tools] == ["get_b_id", "get_b_id_2"]
    assert "TRACE" in tools.skipped["op"] and "nothing is fetched" in tools.skipped["get_a"]
    with pytest.raises(DefinitionError, match="TRACE"):
        openapi_tools(description, make_mock_client()[0], include=["op"])
    with pytest.raises(DefinitionError, match="not an OpenAPI description"):
        openapi_tools({"asyncapi": "2.0"}, make_mock_client()[0])


def test_include_matches_exact_operation_ids():
    def get_included_tools(name, **ids):
        paths = {"/x": {method: {"operationId": id} for method, id in ids.items()}}
        tools = openapi_tools(make_spec() | {"paths": paths}, make_mock_client()[0], include=[name])
        return [(tool.name, tool.read_only) for tool in tools]

    with pytest.raises(DefinitionError, match="2 entries"):
        get_included_tools("orders", get="orders", delete="orders")
    assert get_included_tools("orders_all", get="orders_all", delete="orders.all") == [("orders_all", True)]
    assert get_included_tools("orders_all", get="orders.all", delete="orders_all") == [("orders_all", False)]
    assert get_included_tools("orders.all", get="orders.all", delete="orders_all") == [("orders_all_2", True)]


def test_overrides_apply_to_one_operation_and_are_validated():
    description = make_spec(parameters=[{"name": "debug", "in": "query"}])
    client, _ = make_mock_client(
        lambda request: httpx2.Response(200, json={"a": 1, "b": 2}, headers={"X-Total-Count": "9"})
    )
    override = {"name": "get_a", "hide": ["debug"], "result": lambda body: body["a"]}
    tool = openapi_tools(description, client, overrides={"op": override})["get_a"]
    assert get_input_schema(tool)["properties"] == {}
    assert json.loads(call_tool(tool, {}).content) == {
        "status": 200,
        "headers": {"x-total-count": "9"},
        "body": 1,
    }
    for invalid in ({"nope": {}}, {"op": {"hide": ["nope"]}}, {"op": {"nope": 1}}):
        with pytest.raises(DefinitionError, match="nope"):
            openapi_tools(description, client, overrides=invalid)
