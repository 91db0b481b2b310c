"""Injected values of a secret type."""

import json
from dataclasses import dataclass
from datetime import date

import httpx2
import pytest
from descriptions import make_body_spec, make_object_schema
from pydantic import BaseModel, Field, Secret, SecretBytes, SecretStr
from support.calls import call_tool
from support.mock_api import make_mock_client, make_parameter_spec

from toolkit.openapi import openapi_tools

PASSWORD = "opensesame"


class Login(BaseModel):
    phrase: SecretStr = Field(serialization_alias="passPhrase")
    expires: date = date(2030, 1, 2)


@dataclass
class Account:
    phrases: list[SecretStr]


def call_with_injected_value(spec, value, respond=lambda request: httpx2.Response(204)):
    client, requests = make_mock_client(respond)
    tool = openapi_tools(spec, client, include=["op"], inject=["p"])["op"]
    outcome = call_tool(tool, {}, context={"p": value})
    return requests[0], outcome


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (SecretStr(PASSWORD), PASSWORD),
        (SecretBytes(PASSWORD.encode()), PASSWORD),
        (Secret[int](1234), 1234),
        ([SecretStr(PASSWORD)], [PASSWORD]),
        ({"a": {SecretStr(PASSWORD)}}, {"a": [PASSWORD]}),
        ({"a": [{"b": SecretStr(PASSWORD)}]}, {"a": [{"b": PASSWORD}]}),
        (Login(phrase=PASSWORD), {"passPhrase": PASSWORD, "expires": "2030-01-02"}),
        (Account([SecretStr(PASSWORD)]), {"phrases": [PASSWORD]}),
    ],
)
def test_json_body_has_the_value_of_an_injected_secret(value, expected):
    request, _ = call_with_injected_value(make_body_spec(make_object_schema(p={})), value)
    assert json.loads(request.content) == {"p": expected}


@pytest.mark.parametrize("media_type", ["application/x-www-form-urlencoded", "multipart/form-data"])
def test_form_body_has_the_value_of_an_injected_secret(media_type):
    request, _ = call_with_injected_value(
        make_body_spec(make_object_schema(p={}), media_type), SecretStr(PASSWORD)
    )
    assert PASSWORD.encode() in request.read()


@pytest.mark.parametrize("location", ["path", "query", "header", "cookie"])
def test_parameter_has_the_value_of_an_injected_secret(location):
    spec = make_parameter_spec(location)
    request, _ = call_with_injected_value(spec, SecretStr(PASSWORD))
    expected, _ = call_with_injected_value(spec, PASSWORD)
    assert (request.url, request.headers) == (expected.url, expected.headers)


@pytest.mark.parametrize("status", [200, 422])
@pytest.mark.parametrize("value", [SecretStr(PASSWORD), [{"a": SecretStr(PASSWORD)}]])
def test_injected_secret_is_redacted_when_the_response_echoes_it(status, value):
    def echo(request):
        return httpx2.Response(status, json={"received": json.loads(request.content)})

    _, outcome = call_with_injected_value(make_body_spec(make_object_schema(p={})), value, echo)
    assert "[hidden]" in outcome.content
    assert PASSWORD not in outcome.content
