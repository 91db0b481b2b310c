"""Parameters that the application or its client supplies."""

import pytest
from descriptions import make_tool
from support.calls import call_tool, get_input_schema
from support.mock_api import capture_request, make_mock_client, make_parameter_spec, make_spec

from toolkit import DefinitionError
from toolkit.openapi import openapi_tools


def test_credential_parameters_are_omitted():
    names = [("header", "Authorization"), ("header", "X-Door"), ("query", "api_key"), ("query", "page_token")]
    schemes = {"securitySchemes": {"door": {"type": "apiKey", "in": "header", "name": "x-door"}}}
    description = make_spec(
        components=schemes, parameters=[{"in": location, "name": name} for location, name in names]
    )
    assert list(get_input_schema(openapi_tools(description, make_mock_client()[0])["op"])["properties"]) == [
        "page_token"
    ]


def test_object_key_cannot_override_a_client_parameter():
    assert "Nothing was sent" in capture_request(make_parameter_spec("query"), {"p": {"api_key": "x"}})
    body = {"content": {"application/json": {"schema": {"type": "object"}}}}
    description = make_spec(
        method="post", parameters=[{"name": "tenant", "in": "query", "required": True}], requestBody=body
    )
    client, requests = make_mock_client()
    tool = openapi_tools(description, client, include=["op"], inject=["tenant"])["op"]
    for input, tenant in (({"body": {"tenant": "other"}}, "acme"), ({}, None)):
        assert "Nothing was sent" in call_tool(tool, input, context={"tenant": tenant}).content
    assert not requests


def test_injected_header_name_is_case_insensitive():
    client, requests = make_mock_client()
    description = make_spec(parameters=[{"name": "X-Tenant-Id", "in": "header"}])
    tool = openapi_tools(description, client, inject=["X-Tenant-ID"])["op"]
    call_tool(tool, {}, context={"X-Tenant-ID": "acme"})
    assert get_input_schema(tool)["properties"] == {} and requests[0].headers["x-tenant-id"] == "acme"


def test_missing_required_key_logs_a_warning(caplog):
    description = make_spec(parameters=[{"name": "api_key", "in": "query", "required": True}])
    openapi_tools(description, make_mock_client(params={"api_key": "k"})[0])
    client, requests = make_mock_client()
    call_tool(openapi_tools(description, client, inject=["api_key"])["op"], {}, {"api_key": "mine"})
    assert not caplog.text and requests[0].url.query == b"api_key=mine"
    assert "api_key" in openapi_tools(description, client).plan()["op"].notes[0] and "api_key" in caplog.text


def test_input_cannot_duplicate_another_parameter_or_cookie():
    deep = {"name": "filter", "in": "query", "style": "deepObject", "schema": {"type": "object"}}
    description = make_spec(
        parameters=[deep, {"name": "filter[tenant]", "in": "query"}, {"name": "session", "in": "cookie"}]
    )
    for input in ({"filter": {"tenant": "other"}}, {"session": "other"}):
        assert "Nothing was sent" in capture_request(
            description, input, headers=lambda context: {"Cookie": "session=me"}
        )


@pytest.mark.parametrize(
    "make_body_schema",
    [lambda user: user | {"additionalProperties": True}, lambda user: {"type": "array", "items": user}],
)
def test_hiding_a_field_of_a_non_plain_body_raises(make_body_schema):
    user = {"type": "object", "properties": {"name": {"type": "string"}, "is_admin": {"type": "boolean"}}}
    description = make_spec(
        method="put", requestBody={"content": {"application/json": {"schema": make_body_schema(user)}}}
    )
    with pytest.raises(DefinitionError, match="is_admin can't be injected or hidden"):
        openapi_tools(description, make_mock_client()[0], include=["op"], hide=["is_admin"])


def test_vendor_credential_names_are_omitted():
    names = [("header", "X-RapidAPI-Key"), ("cookie", "shop_access_token"), ("query", "newPassword")]
    description = make_spec(parameters=[{"in": location, "name": name} for location, name in names])
    assert list(get_input_schema(make_tool(description))["properties"]) == ["newPassword"]
