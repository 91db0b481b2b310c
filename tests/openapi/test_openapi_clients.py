"""Each client class, against FastAPI on a loopback port."""

import json
import threading

import httpx
import httpx2
import pytest
import uvicorn
from descriptions import app
from support.calls import dispatch_async, dispatch_sync, get_input_schema, make_tool_use
from support.processes import find_free_port, wait_for_port

from toolkit import Dispatcher
from toolkit.openapi import openapi_tools


@pytest.fixture(scope="module")
def base_url():
    port = find_free_port()
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_level="error"))
    threading.Thread(target=server.run, daemon=True).start()
    wait_for_port(port)
    yield f"http://127.0.0.1:{port}"
    server.should_exit = True


@pytest.mark.parametrize("run", [dispatch_sync, dispatch_async])
@pytest.mark.parametrize("client_class", [httpx2.Client, httpx2.AsyncClient, httpx.Client, httpx.AsyncClient])
def test_each_client_class_calls_a_running_service(base_url, client_class, run):
    client = client_class(base_url=base_url, headers={"x-api-key": "k"}, trust_env=False)
    tools = openapi_tools(app.openapi(), client, include=lambda operation: True, inject=["tenant"])
    assert "tenant" not in get_input_schema(tools["store"])["properties"] and "key" not in json.dumps(
        get_input_schema(tools["find"])
    )
    assert all(definition["strict"] for definition in tools.definitions())
    child = {"name": "c", "tenant": "t"}
    found, stored, noted, missing, failed, image = run(
        Dispatcher(tools, context={"tenant": "acme"}),
        make_tool_use("find", {"name": "é ?#%", "tags": ["a&b=c", "d"], "theme": "dark"}),
        make_tool_use(
            "store", {"name": "a", "body_name": "b", "labels": [{"key": "x", "value": 1}], "parts": [child]}
        ),
        make_tool_use("note", {"text": "a&b=é +"}),
        make_tool_use("find", {"name": "missing"}),
        make_tool_use("broken"),
        make_tool_use("logo"),
    )
    assert json.loads(found["content"]) == ["é ?#%", ["a&b=c", "d"], "dark", "k"]
    part = {"name": "b", "tenant": "acme", "labels": {"x": 1}, "parts": [child | {"labels": {}, "parts": []}]}
    assert json.loads(stored["content"]) == ["acme", "a", part]
    assert json.loads(noted["content"]) == "a&b=é +"
    assert missing["is_error"] and missing["content"] == 'HTTP 404: {"detail":"No such part."}'
    assert failed["content"] == "The service answered HTTP 500."
    assert image["content"][0]["source"]["media_type"] == "image/png"
