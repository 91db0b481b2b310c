"""Ordinary usage that mypy and pyright must accept. Each ignore marks a mistake that mypy must catch."""

from collections.abc import Callable
from typing import assert_type

import httpx
import httpx2
import redis
from anthropic import Anthropic
from anthropic.types import Message, ToolParam, UserMessageParam
from anthropic.types.beta import BetaMessage, BetaUserMessageParam
from fastapi import FastAPI

from toolkit import (
    Answer,
    Approve,
    Call,
    Conversation,
    Dispatcher,
    Injected,
    Outcome,
    RateLimit,
    RedisJournal,
    Registry,
    Reply,
    SQLiteJournal,
    tool,
)
from toolkit.mcp import connect, mcp_server
from toolkit.openapi import openapi_tools
from toolkit.sdk import runner_tools
from toolkit.testing import FakeClaude, call

registry = Registry()


@tool
def bare(a: int, *, b: str = "") -> float:
    return 1.0


@registry.tool(read_only=True, tags=["a"])
async def with_options(db: Injected[bytes]) -> int:
    assert_type(db, bytes)
    return 1


class Service:
    @tool(approval=lambda call: call.arguments["n"] > 1)
    def method(self, n: int) -> str:
        return ""


async def use(client: Anthropic) -> None:
    assert_type(bare(1, b="x"), float)
    assert_type(await with_options(b""), int)
    assert_type(Service().method(1), str)
    assert_type(Conversation(client, Dispatcher([bare]), model="m").send("Hi"), Reply)
    client.messages.create(model="m", max_tokens=1, messages=[], tools=registry.definitions("m"))
    assert_type(registry.definitions(), list[ToolParam])
    assert_type(registry["with_options"].definition, ToolParam)
    assert_type(registry.plan()["with_options"].strict, bool)
    bare("1")  # type: ignore[arg-type]
    Service().method()  # type: ignore[call-arg]
    tool(read_only="yes")  # type: ignore[call-overload]


async def check_dispatch(dispatcher: Dispatcher, message: Message, beta_message: BetaMessage) -> None:
    assert_type(dispatcher.definitions(), list[ToolParam])
    assert_type(await dispatcher.adefinitions(), list[ToolParam])
    assert_type(dispatcher.dispatch(message), UserMessageParam | None)
    assert_type(dispatcher.dispatch(message.content), UserMessageParam | None)
    assert_type(dispatcher.dispatch(message.to_dict()), UserMessageParam | None)
    assert_type(dispatcher.dispatch([{"type": "tool_use"}]), UserMessageParam | None)
    assert_type(await dispatcher.adispatch(message), UserMessageParam | None)
    assert_type(dispatcher.dispatch(beta_message), BetaUserMessageParam | None)
    assert_type(await dispatcher.adispatch(beta_message), BetaUserMessageParam | None)
    dispatcher.dispatch(message, decisions={"a": True, "b": "No.", "c": Approve({"n": 1}), "d": Answer(1)})
    dispatcher.dispatch(42)  # type: ignore[call-overload]


class AsyncJournal:
    async def get(self, key: str) -> str | None: ...
    async def claim(self, key: str, entry: str) -> str | None: ...
    async def complete(self, key: str, entry: str) -> None: ...


async def is_allowed(call: Call) -> bool:
    return call.name == "bare"


async def record_result(call: Call, outcome: Outcome) -> None:
    assert_type(call.to_dict()["name"], str)
    assert_type(outcome.ran, bool | None)


def wrap_call(run: Callable[[Call], Outcome]) -> Callable[[Call], Outcome]:
    return run


def check_hooks() -> None:
    Dispatcher([bare], policy=is_allowed, approve=is_allowed, on_result=record_result, wrap=[wrap_call])
    Dispatcher([bare], policy=[is_allowed, RateLimit(1, per=60)], approve=lambda call: Approve())
    Dispatcher([bare], journal=AsyncJournal())
    Dispatcher([bare], journal=SQLiteJournal("journal.db"))
    Dispatcher([bare], journal=RedisJournal(redis.Redis()))
    tool(allow=[is_allowed, lambda: True])
    Dispatcher([bare], policy=wrap_call)  # type: ignore[arg-type]
    Dispatcher([bare], approve=record_result)  # type: ignore[arg-type]
    Dispatcher([bare], journal="journal.db")  # type: ignore[arg-type]


def check_adapters(reply: Reply) -> None:
    assert_type(reply.to_dict()["pending"][0]["id"], str)
    client = FakeClaude(call("bare", a=1), "Done.").client
    client.beta.messages.tool_runner(model="m", max_tokens=1, messages=[], tools=runner_tools([bare]))
    openapi_tools("openapi.json", httpx2.Client(), headers=lambda context: {"Authorization": "token"})
    openapi_tools("openapi.json", httpx.AsyncClient())
    openapi_tools(FastAPI())
    connect(["python", "server.py"])
    connect(mcp_server([bare]))
    openapi_tools("openapi.json", "https://example.com")  # type: ignore[arg-type]
    connect(8000)  # type: ignore[arg-type]
