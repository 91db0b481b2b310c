"""One server, over real HTTP, for users who each have a token."""

import asyncio
import json
import threading
import time
from contextlib import asynccontextmanager
from uuid import uuid4

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from processes import PROTOCOL_MODES, TICKET_SERVER_COMMAND, create_auth_headers, create_ticket_server
from ticket_server import AUTH

from toolkit import Dispatcher, Tool
from toolkit.mcp import _approvals, mcp_server

parametrize_modes = pytest.mark.parametrize("mode", PROTOCOL_MODES)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with create_ticket_server(tmp_path_factory.mktemp("tickets")) as server:
        yield server


@pytest.fixture
def user():
    return uuid4().hex


@asynccontextmanager
async def open_client(server, user, mode="auto", **options):
    async with (
        httpx2.AsyncClient(
            headers=create_auth_headers({"user": user}), trust_env=False, timeout=30, verify=False
        ) as http,
        Client(streamable_http_client(server.url, http_client=http), mode=mode, **options) as client,
    ):
        yield client


async def call_tool_async(server, user, mode, name, arguments=None, **options):
    async with open_client(server, user, mode, **options) as client:
        return (await client.call_tool(name, arguments)).content[0].text


def call_tool_sync(*arguments, **options):
    return asyncio.run(call_tool_async(*arguments, **options))


def get_writes(server, user):
    return [line.partition(" ")[2] for line in server.read_writes() if line.startswith(user)]


@parametrize_modes
def test_each_caller_has_its_own_context_and_tool_list(server, mode):
    async def list_tool_names(user):
        async with open_client(server, user, mode) as client:
            return [tool.name for tool in (await client.list_tools()).tools]

    assert "wipe" in asyncio.run(list_tool_names("root")) and "wipe" not in asyncio.run(
        list_tool_names("ada")
    )
    assert call_tool_sync(server, "root", mode, "wipe") == "Written for root."
    assert call_tool_sync(server, "ada", mode, "wipe").startswith("Refused")
    assert "wipe" not in call_tool_sync(server, "ada", mode, "wip")
    assert "policy" in call_tool_sync(server, "blocked", mode, "who")


@parametrize_modes
def test_request_is_denied_when_context_raises(server, mode):
    async def main():
        async with open_client(server, "mallory", mode) as client:
            for request in (client.list_tools(), client.call_tool("write")):
                with pytest.raises(MCPError, match=r"^Refused: the caller could not be identified\.$"):
                    await request

    asyncio.run(main())
    assert get_writes(server, "mallory") == []


@parametrize_modes
def test_untrusted_content_restricts_only_its_reader(server, mode, user):
    call_tool_sync(server, user, mode, "read_ticket")
    assert call_tool_sync(server, user, mode, "write").startswith("Refused")
    assert call_tool_sync(server, "bob", mode, "write") == "Written for bob."


@pytest.mark.slow
def test_writes_are_serialized_for_each_caller(server, user):
    async def main():
        slow = asyncio.create_task(
            call_tool_async(server, user, "auto", "write", {"note": "slow", "seconds": 2})
        )
        while not get_writes(server, user):
            await asyncio.sleep(0.01)
        started = time.monotonic()
        assert await call_tool_async(server, "bob", "auto", "write") and not slow.done()
        await call_tool_async(server, user, "auto", "write", {"note": "next"})
        assert time.monotonic() - started > 1.5

    asyncio.run(main())


def test_untrusted_content_restricts_all_callers_above_the_limit(monkeypatch):
    monkeypatch.setattr(_approvals, "MAX_CALLERS", 2)
    exposure = _approvals.UntrustedExposure()
    for name in "aab":
        exposure.add(name)
    assert [exposure.includes(name) for name in "abz"] == [True, True, False]
    exposure.add("c")
    assert exposure.includes("z")


def test_ineffective_security_settings_raise_value_error():
    with pytest.raises(ValueError, match="Use one"):
        mcp_server(Dispatcher([], approve=lambda call: True), ask_client=True)
    with pytest.raises(ValueError, match="token_verifier"):
        mcp_server([]).serve(1, auth=AUTH)
    with pytest.raises(ValueError, match="Pass a port"):
        mcp_server([]).serve(auth=AUTH)


# Approval by the client's user


APPROVED = {"approve": True}


def create_elicitation_options(action, questions, content=APPROVED):
    async def respond(context, params):
        questions.append(params.message)
        if action == "error":
            return types.ErrorData(code=types.INTERNAL_ERROR, message="No window")
        return types.ElicitResult(action=action, content=content)

    return {"elicitation_callback": respond}


@parametrize_modes
@pytest.mark.parametrize("action", ["accept", "decline", "cancel"])
def test_form_shows_the_preview_and_the_arguments(server, mode, user, action):
    questions = []
    text = call_tool_sync(
        server, user, mode, "refund", {"note": "order 7"}, **create_elicitation_options(action, questions)
    )
    [question] = questions
    assert f"Refund order 7 to {user}" in question and json.dumps({"note": "order 7"}) in question
    assert text.startswith("Written" if action == "accept" else "Refused")
    assert get_writes(server, user) == ["order 7"] * (action == "accept")


@parametrize_modes
@pytest.mark.parametrize("content", [None, {}, {"approve": False}, {"approve": "true"}, {"approve": 1}])
def test_accepted_form_declines_the_call_unless_approve_is_true(server, mode, user, content):
    text = call_tool_sync(server, user, mode, "refund", **create_elicitation_options("accept", [], content))
    assert text.startswith("Refused")
    assert get_writes(server, user) == []


@parametrize_modes
def test_approval_form_has_a_required_boolean_without_a_default(server, mode, user):
    schemas = []

    async def record_schema(context, params):
        schemas.append(params.requested_schema)
        return types.ElicitResult(action="decline")

    call_tool_sync(server, user, mode, "refund", elicitation_callback=record_schema)
    [schema] = schemas
    assert schema["required"] == ["approve"]
    assert schema["properties"]["approve"] == {"type": "boolean", "title": "Approve this call"}


@parametrize_modes
def test_call_is_declined_without_elicitation_support(server, mode, user):
    assert "can't ask" in call_tool_sync(server, user, mode, "refund") and get_writes(server, user) == []


def test_call_is_declined_when_elicitation_fails(server, user):
    assert "no answer" in call_tool_sync(
        server, user, "legacy", "refund", **create_elicitation_options("error", [])
    )


@parametrize_modes
@pytest.mark.slow
def test_approval_works_over_stdio(tmp_path, mode):
    async def main():
        command = StdioServerParameters(
            command=TICKET_SERVER_COMMAND[0], args=[TICKET_SERVER_COMMAND[1], str(tmp_path)]
        )
        async with Client(command, mode=mode, **create_elicitation_options("accept", [])) as client:
            return (await client.call_tool("refund")).content[0].text

    assert asyncio.run(main()) == "Written for local."


def test_pending_approval_holds_no_lock(server, user):
    async def respond(context, params):
        await call_tool_async(server, user, "legacy", "write", {"note": "meanwhile"})
        return types.ElicitResult(action="accept", content=APPROVED)

    call_tool_sync(server, user, "legacy", "refund", {"note": "approved"}, elicitation_callback=respond)
    assert get_writes(server, user) == ["meanwhile", "approved"]


def test_approval_is_valid_once_for_its_caller_and_arguments(server, user):
    async def send(user, note, form=None, action="accept"):
        response = action and types.ElicitResult(action=action, content=APPROVED)
        replies = form and response and dict.fromkeys(form.input_requests, response)
        async with open_client(server, user, **create_elicitation_options("accept", [])) as client:
            try:
                return await client.session.call_tool(
                    "refund",
                    {"note": note},
                    input_responses=replies,
                    request_state=form and form.request_state,
                    allow_input_required=True,
                )
            except MCPError as error:
                return error

    async def main():
        form = await send(user, "5")
        assert isinstance(await send(user, "5000", form), MCPError)
        assert isinstance(await send("eve", "5", form), MCPError)
        replays = await asyncio.gather(*(send(user, "5", form) for _ in range(4)))
        assert sorted(item.is_error for item in replays) == [False, True, True, True]
        for first in ("decline", None):
            form = await send(user, "6")
            assert (await send(user, "6", form, first)).is_error and (await send(user, "6", form)).is_error

    asyncio.run(main())
    assert get_writes(server, user) == ["5"] and get_writes(server, "eve") == []


def test_blocking_context_function_does_not_block_other_callers():
    barrier = threading.Barrier(2, timeout=10)
    server = mcp_server([Tool(lambda: "pong", name="ping")], context=lambda request: {"n": barrier.wait()})

    async def call_twice():
        async with Client(server, validate_tool_results=False) as client:
            return await asyncio.gather(client.call_tool("ping", {}), client.call_tool("ping", {}))

    assert [item.content[0].text for item in asyncio.run(call_twice())] == ["pong", "pong"]
