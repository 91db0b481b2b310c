"""Credentials are isolated by user and host, and redacted from results."""

import json

import httpx2
import pytest
from descriptions import STRING, call_with_response, make_body_spec, make_object_schema
from support.calls import call_tool, dispatch_async, get_input_schema, make_tool_use
from support.mock_api import make_mock_client, make_spec

from toolkit import Dispatcher
from toolkit.openapi import openapi_tools


@pytest.mark.parametrize("client_class", [httpx2.Client, httpx2.AsyncClient])
def test_response_cookie_is_not_sent_by_other_calls(client_class):
    client, requests = make_mock_client(
        lambda request: httpx2.Response(200, headers={"set-cookie": "session=ada"}),
        client_class,
        cookies={"app": "1"},
    )
    dispatch_async(
        Dispatcher(openapi_tools(make_spec(), client, parallel=False)),
        make_tool_use("op"),
        make_tool_use("op"),
    )
    assert [request.headers["cookie"] for request in requests] == ["app=1"] * 2
    assert dict(client.cookies) == {"app": "1"}


@pytest.mark.parametrize("client_class", [httpx2.Client, httpx2.AsyncClient])
def test_each_call_sends_its_users_credentials(client_class):
    client, requests = make_mock_client(
        lambda request: httpx2.Response(204), client_class, auth=("service", "account")
    )
    description = make_spec(parameters=[{"name": "X-Tenant", "in": "header", "required": True}])

    def headers(context):
        return {"authorization": context["token"], "x-tenant": "acme"}

    tool = openapi_tools(description, client, headers=headers, hide=["X-TENANT"])["op"]
    statuses = [
        call_tool(tool, {}, context).status
        for context in ({"token": "a"}, {"token": "b"}, {"token": None}, {})
    ]
    assert statuses == ["ok", "ok", "not_run", "not_run"] and get_input_schema(tool)["properties"] == {}
    assert [(r.headers["authorization"], r.headers["x-tenant"]) for r in requests] == [
        ("a", "acme"),
        ("b", "acme"),
    ]


def test_result_has_relevant_headers_without_credentials():
    link = '<http://u:pw@h/x?page=2&door=k&accessToken=t>; rel="next"'
    headers = {
        "Location": "/jobs/1",
        "Link": link,
        "X-Job": "1",
        "X-Auth-Token": "t",
        "Set-Cookie": "a=b",
        "Server": "s",
    }
    description = make_spec(
        responses={"202": {"headers": {name: {} for name in ("X-Job", "X-Auth-Token", "Set-Cookie")}}}
    )
    result = call_with_response(
        httpx2.Response(202, headers=headers), "get", {"params": {"door": "k"}}, description
    )
    clean = '<http://h/x?page=2&door=[hidden]&accessToken=[hidden]>; rel="next"'
    assert json.loads(result.content)["headers"] == {"location": "/jobs/1", "link": clean, "x-job": "1"}
    assert (
        '"content-length":"7"'
        in call_with_response(httpx2.Response(200, headers={"content-length": "7"}), "head").content
    )
    assert (
        '"retry-after": "3"' in call_with_response(httpx2.Response(429, headers={"Retry-After": "3"})).content
    )


KEY = "0123456789abcdef"


@pytest.mark.parametrize("client_class", [httpx2.Client, httpx2.AsyncClient])
def test_call_headers_override_client_auth_and_are_not_sent_to_other_hosts(client_class):
    received_headers, hops = [], {"/v1/x": "/next", "/next": "http://127.0.0.1:2/away"}

    def handle_request(request):
        received_headers.append([request.headers.get(name) for name in ("x-api-key", "cookie")])
        return (
            httpx2.Response(307, headers={"location": to})
            if (to := hops.get(request.url.path))
            else httpx2.Response(204)
        )

    def add_service_key(request):
        request.headers["x-api-key"] = "service"
        return request

    client, _ = make_mock_client(
        handle_request,
        client_class,
        auth=add_service_key,
        cookies={"session": "service"},
        follow_redirects=True,
    )
    call_tool(
        openapi_tools(make_spec(), client, headers=lambda _: {"X-Api-Key": KEY, "Cookie": "session=me"})[
            "op"
        ],
        {},
    )
    assert received_headers == [[KEY, "session=me"]] * 2 + [[None, None]]


@pytest.mark.parametrize("status", [200, 401])
def test_echoed_credential_is_redacted(status):
    response = httpx2.Response(status, json={"next": f"/x?k={KEY}", "tenant": "a-long-name-of-a-tenant"})
    call_headers = {"Authorization": f"Bearer {KEY}", "X-Tenant": "a-long-name-of-a-tenant"}
    text = call_with_response(response, headers=lambda context: call_headers).content
    assert KEY not in text and "a-long-name-of-a-tenant" in text


def add_bearer_token(request):
    request.headers["authorization"] = f"Bearer {KEY}/1+2"
    return request


@pytest.mark.parametrize(
    "client_options, call_headers",
    [
        ({"auth": add_bearer_token}, {}),
        ({"event_hooks": {"request": [add_bearer_token]}}, {}),
        ({"cookies": {"who": f"{KEY}/1+2"}}, {}),
        ({"params": {"door": f"{KEY}/1+2"}}, {}),
        ({"headers": {"Authorization": f"key={KEY}/1+2"}}, {}),
        ({}, {"X-Auth-Id": f"{KEY}/1+2"}),
        ({}, {"X-User-Ticket": f"{KEY}/1+2"}),
    ],
)
def test_credential_is_redacted_for_every_source_and_encoding(client_options, call_headers):
    response = httpx2.Response(401, text=rf"{KEY}/1+2 {KEY}\/1+2 {KEY}/1\u002B2 {KEY}%2F1%2B2")
    text = call_with_response(response, "get", client_options, headers=lambda context: call_headers).content
    assert text == "HTTP 401: [hidden] [hidden] [hidden] [hidden]"


def test_non_credential_values_are_not_redacted():
    input = {"author_email": "someone.else@example.com", "session_id": KEY, "start_key": "reports/2026/a.pdf"}
    settings = ["2024-02-15-preview", "America/Los_Angeles", "3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c"]
    link = '<http://h/x?author_id=7&start_key=b>; rel="next"'
    client, _ = make_mock_client(
        lambda request: httpx2.Response(200, json=[input, settings], headers={"link": link}),
        params={"api-version": settings[0]},
        cookies={"tz": settings[1]},
    )
    description = make_spec(parameters=[{"name": name, "in": "query"} for name in input])
    tool = openapi_tools(
        description, client, headers=lambda context: {"X-Shop": settings[2], "X-Auth-UserId": KEY}
    )["op"]
    actual = json.loads(call_tool(tool, input).content)
    assert actual == {"status": 200, "headers": {"link": link}, "body": [input, settings]}


def test_client_auth_can_fetch_a_token_from_another_host():
    class OAuth(httpx2.Auth):
        def auth_flow(self, request):
            yield httpx2.Request("POST", "http://127.0.0.1:2/token", headers={"Authorization": "Basic eA=="})
            yield add_bearer_token(request)

    client, requests = make_mock_client(auth=OAuth())
    call_tool(openapi_tools(make_spec(), client)["op"], {})
    assert [r.headers["authorization"] for r in requests] == ["Basic eA==", f"Bearer {KEY}/1+2"]


@pytest.mark.parametrize("name", ["index", "sort_key", "X-Index"])
@pytest.mark.parametrize(
    "word",
    ["customertransactions", "CustomerTransactions2024", "logs-customertransactions-v2", "1700000000000000"],
)
@pytest.mark.parametrize("status", [200, 404])
def test_long_word_from_the_client_is_not_redacted(name, word, status):
    if name == "sort_key" and not word.isalpha():
        name = "sort"
    options = {"headers" if name == "X-Index" else "params": {name: word}}
    assert (
        f'{{"index":"{word}"}}'
        in call_with_response(httpx2.Response(status, json={"index": word}), "get", options).content
    )


def test_long_word_in_a_link_is_not_redacted():
    link = "</x?index=customertransactions&page=2>"
    response = httpx2.Response(200, headers={"link": link})
    assert link in call_with_response(response, "get", {"params": {"index": "customertransactions"}}).content


@pytest.mark.parametrize(
    "name, key",
    [
        ("appid", "Zq8x2LmP0vRt5YbN7cKd"),
        ("appid", "k3j9x0q2m7v1z8w4p6n5"),
        ("code", "xKfPqZwRtYmNbVcXsLdGhJ"),
        ("key", "3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c"),
        ("subscription-key", "3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c"),
        ("apiKey", "correcthorsebatterystaple"),
        ("api_key", "hunter2024"),
    ],
)
def test_key_is_detected_by_name_or_randomness(name, key):
    result = call_with_response(
        httpx2.Response(200, json=[f"You sent {key}"]), "get", {"params": {name: key}}
    )
    assert result.value == ["You sent [hidden]"]


def test_short_key_is_redacted_only_after_its_name():
    body = {"next": "/x?token=demo&page=2", "args": {"token": "demo"}, "title": "A demo"}
    actual = call_with_response(httpx2.Response(200, json=body), "get", {"params": {"token": "demo"}}).value
    assert actual == {"next": "/x?token=[hidden]&page=2", "args": {"token": "[hidden]"}, "title": "A demo"}


@pytest.mark.parametrize("password", ["hunter2", "correct horse battery", 'é"k3j9x0q2m7v1'])
def test_injected_field_is_redacted_in_a_422_response(password):
    def reject(request):
        body = json.loads(request.content)
        return httpx2.Response(422, json={"input": body["password"], "body": body})

    description = make_body_spec(make_object_schema(email=STRING, password=STRING))
    tool = openapi_tools(description, make_mock_client(reject)[0], include=["op"], inject=["password"])["op"]
    content = call_tool(tool, {"email": "ada"}, {"password": password}).content
    assert content == 'HTTP 422: {"input":"[hidden]","body":{"email":"ada","password":"[hidden]"}}'


@pytest.mark.parametrize("status", [200, 401, 409])
def test_numeric_key_is_redacted_in_valid_json(status):
    response = httpx2.Response(status, json={"key": 4821390712345678, "client_secret": "s3"})
    content = call_with_response(response, "get", {"params": {"api_key": "4821390712345678"}}).content
    assert json.loads(content.removeprefix(f"HTTP {status}: ")) == {
        "key": "[hidden]",
        "client_secret": "[hidden]",
    }


def test_logged_body_of_a_server_error_is_redacted(caplog):
    response = httpx2.Response(500, json={"password": "hunter2", "received": KEY})
    call_with_response(response, "get", {"params": {"api_key": KEY}})
    assert '{"password":"[hidden]","received":"[hidden]"}' in caplog.text


def test_redirect_location_is_redacted():
    location = f"/login?next=1#access_token={KEY}"
    content = call_with_response(httpx2.Response(302, headers={"location": location})).content
    assert "/login?next=1#access_token=[hidden]" in content


def test_long_link_header_without_credentials_is_unchanged():
    link = "</x" + "?" * 20_000 + ">"
    assert link in call_with_response(httpx2.Response(200, headers={"link": link})).content


def test_credential_that_spans_the_limit_of_an_error_body_is_redacted():
    chunks = [b"." * 19_990 + b"k3j9x0q2m7v1", b"z8w4" + b"." * 100]
    response = httpx2.Response(400, content=iter(chunks))
    outcome = call_with_response(response, client_options={"params": {"appid": "k3j9x0q2m7v1z8w4"}})
    assert outcome.content.endswith("[hidden].. [truncated]")


@pytest.mark.parametrize(
    ("auth", "expected"),
    [
        (("ada", "hunter2024"), "Got ada and [hidden]"),
        (("k3j9x0q2m7v1z8w4", ""), "Got [hidden] and "),
        (("k3j9x0q2m7v1z8w4", "api_token"), "Got [hidden] and api_token"),
        (("administrator", "administrator"), "Got administrator and administrator"),
    ],
)
def test_decoded_basic_secret_is_redacted_in_the_response(auth, expected):
    client, _ = make_mock_client(
        lambda request: httpx2.Response(200, text="Got {} and {}".format(*auth)), auth=auth
    )
    assert call_tool(openapi_tools(make_spec(), client)["op"], {}).content == expected


def test_credential_in_the_media_type_is_redacted():
    key = "k3j9x0q2m7v1z8w4"
    response = httpx2.Response(200, content=b"\0\1", headers={"content-type": f"x/{key}"})
    client, _ = make_mock_client(lambda request: response, params={"appid": key})
    assert "(x/[hidden])" in call_tool(openapi_tools(make_spec(), client)["op"], {}).content
