"""`connect` reconnects, never sends a call twice, and isolates users."""

import asyncio
import json
import multiprocessing
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.oauth import AuthorizationRequiredError, BearerAuth
from processes import PROTOCOL_MODES, TICKET_SERVER_COMMAND, create_auth_headers, create_ticket_server
from starlette.responses import PlainTextResponse
from support.calls import call_tool, make_response, make_tool_use
from support.processes import find_free_port, wait_for_port, wait_until
from ticket_server import AUTH, TokenVerifier, create_server

from toolkit import DefinitionError, Dispatcher
from toolkit.mcp import _connection, _sessions, connect

ADA = {"user": "ada"}
parametrize_modes = pytest.mark.parametrize("mode", PROTOCOL_MODES)


def connect_with_headers(url, mode="auto", **options):
    return connect(Client(url, mode=mode), headers=create_auth_headers, context=ADA, **options)


def call_write(tools, note, seconds=0, context=ADA):
    return call_tool(tools["write"], {"note": note, "seconds": seconds}, context)


def call_who(tools, context=ADA):
    return json.loads(call_tool(tools["who"], {}, context).content)


@parametrize_modes
@pytest.mark.slow
def test_http_client_reconnects_and_never_repeats_a_call(tmp_path, mode, caplog):
    with (
        create_ticket_server(tmp_path) as server,
        connect_with_headers(server.url, mode) as tools,
        ThreadPoolExecutor() as pool,
    ):
        server.kill(), server.start()
        assert call_write(tools, "after a restart").status == "ok"

        future = pool.submit(call_write, tools, "interrupted", 30)
        wait_until(lambda: len(server.read_writes()) == 2)
        server.kill()
        assert future.result(20).content.startswith("Outcome unknown")

        for _ in range(2):
            outcome = call_write(tools, "while down")
            assert (outcome.status, outcome.ran, outcome.untrusted) == ("not_run", False, False)
        server.start()
        assert call_write(tools, "after an outage").status == "ok"

        server.kill()
        assert call_write(tools, "just after a kill").status == "not_run"
    assert server.read_writes() == ["ada after a restart", "ada interrupted", "ada after an outage"]
    assert "can't be reached" in caplog.text and "token-of" not in caplog.text


@parametrize_modes
@pytest.mark.slow
def test_stdio_client_restarts_the_server_and_never_repeats_a_call(tmp_path, mode):
    command = StdioServerParameters(
        command=TICKET_SERVER_COMMAND[0], args=[TICKET_SERVER_COMMAND[1], str(tmp_path)]
    )
    write_log = tmp_path / "writes.log"
    with connect(Client(command, mode=mode), untrusted=False) as tools, ThreadPoolExecutor() as pool:
        os.kill(call_who(tools)["pid"], signal.SIGKILL)
        time.sleep(0.3)
        assert call_write(tools, "after a kill").status == "ok"

        pid = call_who(tools)["pid"]
        future = pool.submit(call_write, tools, "interrupted", 30)
        wait_until(lambda: "interrupted" in write_log.read_text())
        os.kill(pid, signal.SIGKILL)
        assert future.result(20).status == "unknown"
        pid = call_who(tools)["pid"]
    assert write_log.read_text().splitlines() == ["local after a kill", "local interrupted"]
    assert call_write(tools, "after leaving").status == "not_run"
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


class Gateway:
    """An ASGI proxy that responds to the next tool call with `status`, if that is set."""

    def __init__(self, app):
        self.app, self.status, self.forwards_request, self.closed_session_count = app, None, False, 0

    async def __call__(self, scope, receive, send):
        self.closed_session_count += scope.get("method") == "DELETE"
        is_call = scope.get("method") == "POST" and (b"mcp-method", b"tools/list") not in scope["headers"]
        if self.status is None or not is_call:
            return await self.app(scope, receive, send)
        status, self.status = self.status, None
        if self.forwards_request:
            await self.app(scope, receive, lambda message: asyncio.sleep(0))
        await PlainTextResponse("From the gateway", status)(scope, receive, send)


@contextmanager
def serve_behind_gateway(directory, **options):
    gateway = Gateway(
        create_server(directory).streamable_http_app(auth=AUTH, token_verifier=TokenVerifier(), **options)
    )
    port = find_free_port()
    server = uvicorn.Server(uvicorn.Config(gateway, port=port, log_level="critical", interface="asgi3"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_for_port(port)
        yield gateway, f"http://127.0.0.1:{port}/mcp"
    finally:
        server.should_exit = True
        thread.join()


@parametrize_modes
def test_gateway_status_determines_the_outcome(tmp_path, mode):
    with serve_behind_gateway(tmp_path) as (gateway, url), connect_with_headers(url, mode) as tools:
        for status, expected_status in [
            (502, "unknown"),
            (504, "unknown"),
            (401, "not_run"),
            (429, "not_run"),
        ]:
            gateway.status, gateway.forwards_request = status, expected_status == "unknown"
            assert call_write(tools, str(status)).status == expected_status
            assert call_write(tools, "next").status == "ok"
    notes = (tmp_path / "writes.log").read_text().split()[1::2]
    assert notes == ["502", "next", "504", "next", "next", "next"]


@parametrize_modes
@pytest.mark.parametrize("status", [401, 403, 429])
def test_rejected_call_with_client_auth_is_not_run(tmp_path, mode, status):
    with (
        serve_behind_gateway(tmp_path) as (gateway, url),
        connect(Client(url, mode=mode, auth=BearerAuth("token-of-ada"))) as tools,
    ):
        gateway.status = status
        outcome = call_write(tools, "rejected")
        assert call_write(tools, "next").status == "ok"
    assert outcome.content.startswith("Not run")
    assert outcome.ran is False
    assert (tmp_path / "writes.log").read_text() == "ada next\n"


class RetryingAuth(httpx2.Auth):
    """Sends the request again after HTTP 401, to `retry_url`."""

    retry_url = None
    error = None

    def auth_flow(self, request):
        if self.error:
            raise self.error
        request.headers["Authorization"] = "Bearer token-of-ada"
        response = yield request
        if response.status_code == 401:
            request.url = httpx2.URL(self.retry_url)
            yield request


def test_authorization_error_before_the_request_is_not_run(tmp_path):
    auth = RetryingAuth()
    with serve_behind_gateway(tmp_path) as (_, url), connect(Client(url, auth=auth)) as tools:
        auth.error = AuthorizationRequiredError()
        outcome = call_write(tools, "never")
    assert outcome.status == "not_run"
    assert outcome.exception.__cause__ is auth.error


def test_unanswered_retry_after_401_reports_unknown_outcome(tmp_path):
    auth = RetryingAuth()
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        serve_behind_gateway(tmp_path) as (gateway, url),
        connect(Client(url, auth=auth, read_timeout_seconds=0.8)) as tools,
    ):
        auth.retry_url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        gateway.status = 401
        assert call_write(tools, "retried").status == "unknown"


@pytest.mark.parametrize(
    "mode, is_stateless, listing_count", [("auto", False, 3), ("legacy", True, 3), ("legacy", False, 1)]
)
def test_tools_are_listed_before_each_call_only_without_a_session_id(
    tmp_path, monkeypatch, mode, is_stateless, listing_count
):
    listings = []
    list_tools = _connection.list_tools
    monkeypatch.setattr(
        _connection, "list_tools", lambda client: listings.append(client) or list_tools(client)
    )
    with (
        serve_behind_gateway(tmp_path, stateless_http=is_stateless) as (_, url),
        connect_with_headers(url, mode) as tools,
    ):
        call_write(tools, "first")
        call_write(tools, "second")
    assert len(listings) == listing_count


def test_expired_session_is_replaced(tmp_path):
    with (
        serve_behind_gateway(tmp_path, session_idle_timeout=0.2) as (gateway, url),
        connect_with_headers(url, "legacy", untrusted=False) as tools,
    ):
        first = call_who(tools)["session"]
        gateway.status = 404
        assert call_who(tools)["session"] != first


@parametrize_modes
def test_each_user_has_a_session_and_idle_ones_are_evicted(tmp_path, mode, monkeypatch):
    monkeypatch.setattr(_sessions, "MAX_IDLE_SESSIONS", 3)

    async def call_as_each_user(tools):
        calls = [
            tools.adispatch(make_response(make_tool_use("who")), context={"user": f"u{n % 10}"})
            for n in range(30)
        ]
        return [json.loads(item["content"][0]["content"]) for item in await asyncio.gather(*calls)]

    with (
        serve_behind_gateway(tmp_path) as (gateway, url),
        connect_with_headers(url, mode, untrusted=False) as tools,
    ):
        identities = asyncio.run(call_as_each_user(Dispatcher(tools)))
        assert [item["user"] for item in identities] == [f"u{n % 10}" for n in range(30)]
        if mode == "legacy":
            assert len({(item["user"], item["session"]) for item in identities}) == 10
            assert len({item["session"] for item in identities}) == 10
            wait_until(lambda: gateway.closed_session_count == 8)


def test_headers_are_validated_and_redacted(tmp_path, caplog):
    with serve_behind_gateway(tmp_path) as (_, url):
        with (
            pytest.raises(DefinitionError, match=r"context=.*KeyError..user"),
            connect(url, headers=create_auth_headers),
        ):
            pass
        with connect_with_headers(url) as tools:
            assert "wipe" not in tools
            assert call_tool(tools["echo_token"], {}, ADA).content == "Bad token: [hidden]"
            for context in ({}, {"user": "ada\r\nX-Admin: hunter2"}):
                assert call_write(tools, "never", context=context).status == "not_run"
    assert not (tmp_path / "writes.log").exists() and "hunter2" not in caplog.text
    with pytest.raises(ValueError, match="needs the URL"):
        connect(TICKET_SERVER_COMMAND, headers=create_auth_headers)


@parametrize_modes
def test_redirected_call_runs_once(tmp_path, mode):
    with serve_behind_gateway(tmp_path) as (_, url), connect_with_headers(f"{url}/", mode) as tools:
        assert call_write(tools, "once").status == "ok"
    assert (tmp_path / "writes.log").read_text() == "ada once\n"


@parametrize_modes
@pytest.mark.parametrize("status, expected_status", [(200, "unknown"), (202, "unknown"), (400, "error")])
def test_delivered_call_is_not_retried(tmp_path, mode, status, expected_status):
    with serve_behind_gateway(tmp_path) as (gateway, url), connect_with_headers(url, mode) as tools:
        gateway.status, gateway.forwards_request = status, True
        assert call_write(tools, "once").status == expected_status
    assert (tmp_path / "writes.log").read_text() == "ada once\n"


@pytest.mark.slow
def test_forked_worker_opens_its_own_session(tmp_path):
    with create_ticket_server(tmp_path) as server, connect_with_headers(server.url, "legacy") as tools:
        child = multiprocessing.get_context("fork").Process(
            target=call_write, args=(tools, "child"), daemon=True
        )
        child.start()
        child.join(20)
        assert call_write(tools, "parent").status == "ok"
    assert server.read_writes() == ["ada child", "ada parent"]


def test_blocked_event_loop_does_not_block_the_calls_of_other_threads(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(_connection, "TIMEOUT_SECONDS", 3)
    has_headers = threading.Event()

    async def get_headers(context):
        if context["user"] == "bob":
            has_headers.set()
        return create_auth_headers(context)

    async def call_while_blocking(tools):
        response = make_response(make_tool_use("who"))
        task = asyncio.create_task(Dispatcher(tools).adispatch(response, context={"user": "bob"}))
        while not has_headers.is_set():
            await asyncio.sleep(0)
        time.sleep(0.3)  # the refresh of that call now waits for this loop
        call_who(tools)
        await task

    with (
        serve_behind_gateway(tmp_path) as (_, url),
        connect(url, headers=get_headers, context=ADA, untrusted=False) as tools,
    ):
        asyncio.run(call_while_blocking(tools))
    assert "could not be listed again" not in caplog.text


def test_lone_surrogate_is_rejected_before_it_can_close_the_session(tmp_path):
    with (
        serve_behind_gateway(tmp_path) as (_, url),
        connect_with_headers(url, "legacy", untrusted=False) as tools,
    ):
        session_id = call_who(tools)["session"]
        outcome = call_write(tools, "\ud83d")
        assert call_who(tools)["session"] == session_id
    assert outcome.status == "invalid"
    assert "lone surrogate" in outcome.content
