"""A registry's `inject=`, which applies after the import, has the effect of the import's own."""

import httpx2
import pytest
from descriptions import make_body_spec, make_object_schema
from pydantic import SecretStr
from support.calls import call_tool
from support.mock_api import make_mock_client, make_parameter_spec, make_spec

from toolkit import Registry
from toolkit.openapi import openapi_tools


def echo_request(request):
    return httpx2.Response(200, json={"url": str(request.url), "body": request.read().decode()})


def call_with_registry_injection(spec, value, input=None):
    client, requests = make_mock_client(echo_request)
    registry = Registry(openapi_tools(spec, client, include=["op"]), inject=["p"])
    return requests, call_tool(registry["op"], input or {}, context={"p": value})


def test_injected_tuple_is_serialized_as_an_array():
    (request,), _ = call_with_registry_injection(make_parameter_spec("query"), (1, 2))
    assert request.url.query == b"p=1&p=2"


def test_injected_secret_is_sent_as_its_value():
    spec = make_body_spec(make_object_schema(p={}))
    (request,), _ = call_with_registry_injection(spec, SecretStr("opensesame"))
    assert request.content == b'{"p":"opensesame"}'


@pytest.mark.parametrize("value", [SecretStr("opensesame"), "k3j9x0q2m7v1z8w4"])
def test_echo_of_an_injected_credential_is_redacted(value):
    _, outcome = call_with_registry_injection(make_parameter_spec("query"), value)
    assert "?p=[hidden]" in outcome.content


def test_free_form_body_cannot_override_an_injected_parameter():
    spec = make_spec(
        method="post",
        parameters=[{"name": "p", "in": "query"}],
        requestBody={"content": {"application/json": {"schema": {"type": "object"}}}},
    )
    requests, outcome = call_with_registry_injection(spec, "acme", {"body": {"p": "other"}})
    assert not requests
    assert outcome.content == "body can't have the key 'p'. Nothing was sent."
