"""Helpers that describe one operation and capture the request that it sends."""

import httpx2

from support.calls import call_tool
from toolkit.openapi import openapi_tools


def make_mock_client(answer=lambda request: httpx2.Response(204), kind=httpx2.Client, **options):
    requests = []
    transport = httpx2.MockTransport(lambda request: requests.append(request) or answer(request))
    return kind(base_url="http://127.0.0.1:1/v1", transport=transport, **options), requests


def make_spec(path="/x", method="get", components=None, **operation):
    paths = {path: {method: {"operationId": "op", **operation}}}
    return {"openapi": "3.0.3", "paths": paths, "components": components or {}}


def capture_request(description, input, client_options=None, **options):
    """Return the request that is sent for an input, or the error."""
    client, requests = make_mock_client(**client_options or {})
    result = call_tool(openapi_tools(description, client, include=["op"], **options)["op"], input)
    return requests[0] if requests else result.content


def make_parameter_spec(location, **fields):
    parameter = {"name": "p", "in": location, "schema": {"type": ["string", "array", "object"]}, **fields}
    return make_spec("/x/{p}" if location == "path" else "/x", parameters=[parameter])
