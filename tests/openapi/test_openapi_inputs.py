"""Parameters that have one name in different locations."""

import json

import httpx2
import pytest
from descriptions import STRING, make_object_schema, make_tool
from support.calls import call_tool, get_input_schema
from support.mock_api import make_mock_client, make_spec

from toolkit.openapi import openapi_tools


def make_project_spec(**fields):
    body = {"content": {"application/json": {"schema": make_object_schema(name=STRING, **fields)}}}
    return make_spec("/users/{name}/projects", "post", requestBody=body)


def send_request(input, **options):
    client, requests = make_mock_client()
    tool = openapi_tools(make_project_spec(), client, include=["op"], **options)["op"]
    call_tool(tool, input, {"user": "ada"})
    return requests[0].url.path, json.loads(requests[0].content)


@pytest.mark.parametrize(
    ("inject", "input", "expected_user", "expected_name"),
    [
        (["name"], {}, "ada", "ada"),
        (["path:name"], {"body_name": "atlas"}, "ada", "atlas"),
        (["body:name"], {"name": "bob"}, "bob", "ada"),
        (["path:name", "body:name"], {}, "ada", "ada"),
        (["name", "body:name"], {}, "ada", "ada"),
    ],
)
def test_inject_supplies_each_parameter_that_it_names(inject, input, expected_user, expected_name):
    path, body = send_request(input, inject=dict.fromkeys(inject, "user"))
    assert path == f"/v1/users/{expected_user}/projects"
    assert body == {"name": expected_name}


def test_hide_with_a_location_in_overrides_removes_only_that_parameter():
    tool = make_tool(make_project_spec(), overrides={"op": {"hide": ["body:name"]}})
    assert list(get_input_schema(tool)["properties"]) == ["name"]


def test_generated_property_name_does_not_replace_a_declared_name():
    tool = make_tool(make_project_spec(body_name=STRING), allow=lambda body_name: body_name == "allowed")
    outcome = call_tool(tool, {"name": "ada", "body_name_2": "allowed", "body_name": "denied"})
    assert outcome.status == "refused"


def test_client_header_is_redacted_when_a_query_parameter_has_its_name():
    key = "k3j9x0q2m7v1z8w4"
    client, _ = make_mock_client(
        lambda request: httpx2.Response(200, text=f"Got {key}"), headers={"shop": key}
    )
    tool = openapi_tools(make_spec(parameters=[{"name": "shop", "in": "query"}]), client)["op"]
    assert call_tool(tool, {}).content == "Got [hidden]"
