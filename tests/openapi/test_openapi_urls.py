"""Request URLs: servers, path keys and path values."""

import pytest
from support.calls import call_tool
from support.mock_api import capture_request, make_mock_client, make_parameter_spec, make_spec

from toolkit.openapi import openapi_tools


def test_operation_servers_override_the_base_url():
    def make_server_spec(url):
        return make_spec(servers=[{"url": url}]) | {"servers": [{"url": "https://api.example.com/v1"}]}

    for url in ("/v2", "https://api.example.com/v2"):
        assert capture_request(make_server_spec(url), {}).url == "http://127.0.0.1:1/v2/x"
    assert not any(
        len(openapi_tools(make_server_spec(url), make_mock_client()[0]))
        for url in ("uploads:8080/up", "{host}/up")
    )
    assert (
        "files.example.com"
        in openapi_tools(make_server_spec("https://files.example.com"), make_mock_client()[0]).skipped["op"]
    )


def test_base_url_without_the_path_prefix_logs_a_warning(caplog):
    openapi_tools(make_spec() | {"servers": [{"url": "https://example.com/v1/"}]}, make_mock_client()[0])
    assert not caplog.text
    openapi_tools(make_spec() | {"servers": [{"url": "/api/v3"}]}, make_mock_client()[0])
    assert "/api/v3" in caplog.text


@pytest.mark.parametrize(
    "path, target", [("/x#b", "/x"), ("/x?acl", "/x?acl"), ("/x?a=1&b={p}", "/x?a=1&b=c%26d"), ("x", "/x")]
)
def test_path_key_with_query_or_fragment_is_parsed(path, target):
    assert (
        capture_request(make_spec(path), {"p": "c&d"} if "{" in path else {}).url.raw_path.decode()
        == "/v1" + target
    )


@pytest.mark.parametrize("text", ["..", ".", "", "a/b", "a\\b", "%2F", "%2e%2e", "..;", "//other"])
def test_path_traversal_value_is_rejected(text):
    assert "Nothing was sent" in capture_request(make_parameter_spec("path"), {"p": text})


def test_slash_in_allows_a_slash_but_rejects_traversal():
    assert (
        capture_request(make_parameter_spec("path"), {"p": "a/b"}, slash_in=["p"]).url.raw_path
        == b"/v1/x/a%2Fb"
    )
    assert "Nothing was sent" in capture_request(make_parameter_spec("path"), {"p": "a/../b"}, slash_in=["p"])


def test_credentials_in_the_base_url_are_sent():
    client, requests = make_mock_client()
    tool = openapi_tools(make_spec(), client)["op"]
    client.base_url = "http://ada:hunter2@127.0.0.1:1/v1"
    call_tool(tool, {})
    assert requests[0].headers["authorization"] == "Basic YWRhOmh1bnRlcjI="


def test_server_variables_are_replaced_by_their_defaults():
    spec = make_spec(servers=[{"url": "/{version}", "variables": {"version": {"default": "v2"}}}])
    assert capture_request(spec | {"basePath": "/v1"}, {}).url.path == "/v2/x"


def test_operation_server_keeps_the_credentials_in_the_base_url():
    client, requests = make_mock_client()
    client.base_url = "http://ada:hunter2@127.0.0.1:1"
    call_tool(openapi_tools(make_spec(servers=[{"url": "/v2"}]), client)["op"], {})
    assert requests[0].url == "http://ada:hunter2@127.0.0.1:1/v2/x"


def test_exploded_object_may_have_the_name_of_a_header_as_a_key():
    parameters = [
        {"name": "filter", "in": "query", "schema": {"type": "object"}},
        {"name": "Version", "in": "header"},
    ]
    request = capture_request(make_spec(parameters=parameters), {"filter": {"version": "2"}})
    assert request.url.query == b"version=2"


@pytest.mark.parametrize("value", ["\ud83d", {"\ud83d": "a"}])
def test_lone_surrogate_is_invalid_input(value):
    assert "contains a lone surrogate" in capture_request(make_parameter_spec("query"), {"p": value})
