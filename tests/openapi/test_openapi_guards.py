"""`allow` and `preview` on imported tools, and credentials in output schemas."""

import pytest
from descriptions import INTEGER, STRING, make_object_schema, make_ref, make_tool
from support.calls import call_tool, dispatch_sync, make_tool_use
from support.mock_api import make_mock_client, make_spec

from toolkit import ApprovalRequired, Dispatcher, Tool
from toolkit._tools.registry import Registry, get_compiled_tools
from toolkit.openapi import openapi_tools

REFUND = make_spec(
    "/{tenant}/orders/{order-id}",
    "post",
    parameters=[{"name": "force", "in": "query", "schema": {"type": "boolean", "default": True}}],
    requestBody={
        "content": {"application/json": {"schema": make_object_schema(cents=INTEGER, force=STRING)}}
    },
)


def test_allow_receives_parameters_of_every_location():
    client, requests = make_mock_client()
    received_arguments = []

    def allow(tenant, order_id, cents, force, body_force, user):
        received_arguments.append([tenant, order_id, cents, force, body_force, user])
        return cents < 100

    tool = openapi_tools(REFUND, client, include=["op"], inject=["tenant"], allow=allow)["op"]
    context = {"tenant": "acme", "user": "ada"}
    assert call_tool(tool, {"order-id": "7", "cents": 500}, context).status == "refused" and not requests
    assert call_tool(tool, {"order-id": "7", "cents": 5}, context).status == "ok" and len(requests) == 1
    assert received_arguments[-1] == ["acme", "7", 5, True, None, "ada"]


def test_context_only_allow_filters_definitions():
    dispatcher = Dispatcher([make_tool(REFUND, inject=["tenant"], allow=lambda tenant: tenant == "acme")])
    assert [len(dispatcher.definitions(context={"tenant": item})) for item in ("acme", "other")] == [1, 0]


def test_preview_receives_operation_parameters():
    options = {"approval": True, "preview": lambda order_id, cents: f"Refund {cents} on {order_id}"}
    with pytest.raises(ApprovalRequired) as raised:
        dispatch_sync(
            Dispatcher([make_tool(REFUND, overrides={"op": options})]),
            make_tool_use("op", {"tenant": "t", "order-id": "7", "cents": 5}),
        )
    assert [call.preview for call in raised.value.calls] == ["Refund 5 on 7"]


def get_inputs(tool):
    return get_compiled_tools(Registry([tool]))[0].inputs


def make_tool_with_response(schema, **definitions):
    responses = {
        "201": {"content": {"application/json": {"schema": schema}}},
        "401": {"content": {"application/json": {"schema": make_object_schema(password=STRING)}}},
    }
    return make_tool(make_spec(method="post", responses=responses, components={"schemas": definitions}))


def test_output_credentials_come_from_success_responses():
    app = make_object_schema(
        client_secret={"anyOf": [STRING, {"type": "null"}]},
        parent=make_ref("App"),
        has_password={"type": "boolean"},
    )
    page = make_object_schema(
        apps={"type": "array", "items": {"allOf": [make_ref("App")]}},
        sha1=STRING | {"x-go-name": "Token"},
        next_token=STRING,
        cost_per_token=INTEGER,
        password=STRING | {"writeOnly": True},
        broken=make_ref("Missing"),
    )
    assert get_inputs(make_tool_with_response(page, App=app)).output_credentials == (
        "sha1",
        "apps.client_secret",
    )
    assert get_inputs(make_tool_with_response(STRING)).output_credentials == ()


def test_write_only_no_does_not_suppress_an_output_credential():
    schema = make_object_schema(password=STRING | {"writeOnly": "no"})
    assert get_inputs(make_tool_with_response(schema)).output_credentials == ("password",)


def test_is_imported_is_true_only_for_imported_tools():
    schema_tool = Tool.from_schema(
        name="own", description="d", input_schema=make_object_schema(), handler=print
    )
    assert get_inputs(make_tool_with_response(STRING)).is_imported
    assert (get_inputs(schema_tool).is_imported, get_inputs(schema_tool).output_credentials) == (False, ())


def count_requests(name, other_path, other_method="post"):
    spec = make_spec("/users/{name}", "post")
    spec["paths"][other_path] = {other_method: {"operationId": "other"}}
    client, requests = make_mock_client()
    call_tool(openapi_tools(spec, client, include=["op"], slash_in=["name"])["op"], {"name": name})
    return len(requests)


@pytest.mark.parametrize(
    ("name", "other_path"),
    [
        ("purge", "/users/purge"),
        ("PURGE", "/users/purge/"),
        ("purge", "/{kind}/purge"),
        ("ann:purge", "/users/{id}:purge"),
        ("team/ann/purge", "/users/{name}/purge"),
    ],
)
def test_path_argument_that_selects_another_operation_is_rejected(name, other_path):
    assert count_requests(name, other_path) == 0


@pytest.mark.parametrize(
    ("name", "other_path", "other_method"),
    [
        ("purged", "/users/purge", "post"),
        ("purge", "/users/purge", "get"),
        ("ann", "/users/{id}", "post"),
        ("ann", "/{kind}/{id}", "post"),
    ],
)
def test_path_argument_that_selects_no_other_operation_is_sent(name, other_path, other_method):
    assert count_requests(name, other_path, other_method) == 1
