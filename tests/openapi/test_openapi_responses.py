"""Converting responses to results."""

import asyncio
import itertools
import json

import httpx2
import pytest
from descriptions import call_with_response
from support.calls import call_tool, make_tool_use
from support.mock_api import capture_request, make_mock_client, make_spec

from toolkit import Dispatcher
from toolkit.openapi import openapi_tools


@pytest.mark.parametrize("client_class", [httpx2.Client, httpx2.AsyncClient])
def test_endless_response_is_read_only_to_the_limit(client_class):
    chunks = itertools.count()

    class EndlessStream(httpx2.SyncByteStream, httpx2.AsyncByteStream):
        def __iter__(self):
            return (b"a" * 1000 for _ in chunks)

        async def __aiter__(self):
            for chunk in self:
                yield chunk

    client, _ = make_mock_client(lambda request: httpx2.Response(200, stream=EndlessStream()), client_class)
    result = asyncio.run(
        Dispatcher(openapi_tools(make_spec(), client), max_result_chars=5000).adispatch(make_tool_use("op"))
    )
    assert result["content"][0]["content"].startswith("a" * 4900 + "\n[Short") and next(chunks) < 25


def test_binary_body_is_not_returned_as_text():
    headers = {"content-type": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}
    client, _ = make_mock_client(lambda request: httpx2.Response(200, content=b"PK", headers=headers))
    assert "can't be shown" in call_tool(openapi_tools(make_spec(), client)["op"], {}).content


def test_empty_body_bypasses_the_result_function():
    assert (
        call_with_response(httpx2.Response(204), result=lambda body: body["a"]).content
        == "HTTP 204, with no body."
    )


def test_json_body_is_truncated_as_data_and_keeps_precision():
    page = {"items": [{"n": n} for n in range(50_000)], "next": "abc"}
    actual = json.loads(call_with_response(httpx2.Response(200, json=page)).content)
    assert actual["next"] == "abc" and "of 50,000" in str(actual)
    long = httpx2.Response(
        200, content="[0.12345678901234567890, 1.10]", headers={"content-type": "application/json"}
    )
    assert call_with_response(long).content == '["0.12345678901234567890",1.1]'


@pytest.mark.parametrize("media_type", ["application/x-amz-json-1.1", "application/octet-stream"])
def test_text_with_a_non_text_media_type_is_returned(media_type):
    assert (
        call_with_response(
            httpx2.Response(200, content=b"hello", headers={"content-type": media_type})
        ).content
        == "hello"
    )
    assert (
        "can't be shown"
        in call_with_response(
            httpx2.Response(200, content=b"\0\xff", headers={"content-type": media_type})
        ).content
    )


def make_response_spec(*media_types):
    return make_spec(
        responses={
            "404": {"content": {"text/html": {}}},
            "200": {"content": {media_type: {} for media_type in media_types}},
        }
    )


@pytest.mark.parametrize(
    "description, accept",
    [
        (make_response_spec("application/xml", "application/json"), "application/json"),
        (make_response_spec("text/plain", "text/json", "application/json"), "application/json"),
        (make_response_spec("application/vnd.api+json"), "application/vnd.api+json"),
        (
            make_spec(responses={"200": {"schema": {}}})
            | {"produces": ["application/xml", "application/json"]},
            "application/json",
        ),
        (make_response_spec("application/json"), "*/*"),
        (make_response_spec("application/pdf", "application/*+json"), "*/*"),
    ],
)
def test_accept_header_prefers_json(description, accept):
    assert capture_request(description, {}).headers["accept"] == accept


def test_application_accept_header_takes_precedence():
    description, headers = make_response_spec("text/csv", "application/json"), {"Accept": "text/csv"}
    assert capture_request(description, {}, {"headers": headers}).headers["accept"] == "text/csv"
    assert capture_request(description, {}, headers=lambda context: headers).headers["accept"] == "text/csv"


@pytest.mark.parametrize("count", [1, 20_000])
@pytest.mark.parametrize("headers", [{}, {"X-Total-Count": "1"}])
def test_credential_fields_are_redacted_unless_revealed(count, headers):
    apps = [{"_id": 1, "oauth": {"clientSecret": "s3cret"}, "next_token": "abc"}] * count
    response = httpx2.Response(200, json=apps, headers=headers)
    text = call_with_response(response).content
    assert '{"_id":1,"oauth":{"clientSecret":"[hidden]"},"next_token":"abc"}' in text and "s3cret" not in text
    assert '"clientSecret":"s3cret"' in call_with_response(response, reveal=["clientSecret"]).content
    assert (
        '"clientSecret":"s3cret"'
        in call_with_response(response, overrides={"op": {"reveal": ["clientSecret"]}}).content
    )


def test_json_over_the_limit_is_not_returned_as_text():
    response = httpx2.Response(200, json={"password": "s3cret", "log": "a" * 20_000_000})
    assert call_with_response(response).content.startswith(
        "HTTP 200. The body (application/json) is too large"
    )


@pytest.mark.parametrize(
    "responses", [None, {"200": {"description": "ok"}}, {"404": {"schema": {"type": "object"}}}]
)
@pytest.mark.parametrize("is_inherited", [True, False])
def test_swagger_produces_selects_json_without_a_response_schema(responses, is_inherited):
    produces = {"produces": ["application/xml", "application/json"]}
    spec = (
        make_spec(responses=responses) | produces
        if is_inherited
        else make_spec(responses=responses, **produces)
    )
    assert capture_request(spec, {}).headers["accept"] == "application/json"
