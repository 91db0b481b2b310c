"""From a `tool_use` message to its results. Each peer is entered where it does the least work."""

import asyncio
import inspect
import json
import time

import agents
import anthropic
import fastmcp.tools
import httpx2
import langchain_core.tools
import pydantic_ai
from agents.tool_context import ToolContext
from anthropic.types.beta import BetaMessage
from fastapi import FastAPI
from pydantic import BaseModel, TypeAdapter
from pydantic_ai.messages import ToolCallPart, ToolReturnPart
from pydantic_ai.models.test import TestModel
from pydantic_ai.tool_manager import ToolManager
from timing import LOOP, compare_timings, run_work

from toolkit import Dispatcher, Tool
from toolkit.openapi import openapi_tools
from toolkit.testing import FakeClaude, call


class Location(BaseModel):
    city: str
    floor: int


class Row(BaseModel):
    id: int
    name: str
    price: float
    tags: list[str]
    location: Location


class NotedRow(Row):
    note: str | None = None


def make_rows(count):
    return [
        {
            "id": n,
            "name": f"row {n}",
            "price": n / 4,
            "tags": ["a", "b"],
            "location": {"city": "Lyon", "floor": n},
        }
        for n in range(count)
    ]


def make_toolkit_runner(function, input, count, on_loop=False, **options):
    blocks = [
        {"type": "tool_use", "id": f"t{n}", "name": function.__name__, "input": input} for n in range(count)
    ]
    message = BetaMessage.construct(type="message", role="assistant", stop_reason="tool_use", content=blocks)
    dispatcher = Dispatcher([function], **options)
    assert "is_error" not in dispatcher.dispatch(message)["content"][0]

    async def run_async():
        return await dispatcher.adispatch(message)

    return (
        run_async
        if on_loop or inspect.iscoroutinefunction(function)
        else lambda: dispatcher.dispatch(message)
    )


def make_sdk_runner(function, input, count):
    is_async, fake = (
        inspect.iscoroutinefunction(function),
        FakeClaude([call(function.__name__, input)] * count),
    )
    tool = (anthropic.beta_async_tool if is_async else anthropic.beta_tool)(function)
    runner = (fake.async_client if is_async else fake.client).beta.messages.tool_runner(
        model="m", max_tokens=9, messages=[{"role": "user", "content": "Go"}], tools=[tool], thread=False
    )
    run_work(lambda: anext(runner) if is_async else next(runner))

    def run_sync():
        runner._cached_tool_call_response = None
        return runner.generate_tool_call_response()

    async def run_async():
        runner._cached_tool_call_response = None
        return await runner.generate_tool_call_response()

    assert "is_error" not in run_work(run_async if is_async else run_sync)["content"][0]
    return run_async if is_async else run_sync


def make_peer_runners(function, input, count):
    name, text = function.__name__, json.dumps(input)
    context = pydantic_ai.RunContext(deps=None, model=TestModel(), usage=pydantic_ai.RunUsage())
    manager = LOOP.run_until_complete(
        ToolManager(pydantic_ai.FunctionToolset([function])).for_run_step(context)
    )
    openai, langchain = agents.function_tool(function), langchain_core.tools.tool(function)
    mcp = fastmcp.tools.Tool.from_function(function)

    async def call_pydantic_ai():
        return ToolReturnPart(
            name, await manager.handle_call(ToolCallPart(name, input, "t")), "t"
        ).model_response_str()

    async def call_openai():
        return str(
            await openai.on_invoke_tool(
                ToolContext(None, tool_name=name, tool_call_id="t", tool_arguments=text), text
            )
        )

    async def call_langchain():
        return await langchain.ainvoke({"type": "tool_call", "name": name, "args": input, "id": "t"})

    async def call_fastmcp():
        return await mcp.run(input)

    def make_concurrent(run_call):
        async def run_concurrently():
            return await asyncio.gather(*(run_call() for _ in range(count)))

        return run_call if count == 1 else run_concurrently

    runners = {
        "pydantic-ai": call_pydantic_ai,
        "openai-agents": call_openai,
        "langchain-core": call_langchain,
    }
    return {
        name: make_concurrent(peer_runner)
        for name, peer_runner in (runners | {"fastmcp": call_fastmcp}).items()
    }


def make_all_runners(function, input, count=1, **options):
    peers = {
        "anthropic": make_sdk_runner(function, input, count),
        **make_peer_runners(function, input, count),
    }
    return {"toolkit": make_toolkit_runner(function, input, count, **options), **peers}


def make_imported_tool_runners(function, input):
    """The OpenAPI tool also writes its request, and sends it to a mock transport."""
    app, schema = FastAPI(), Tool(function, strict=False).definition["input_schema"]
    app.post("/rows", operation_id="store")(function)
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json="stored"))
    client = httpx2.Client(base_url="http://127.0.0.1:1", transport=transport)
    by_schema = Tool.from_schema(
        name="store", description="Store.", input_schema=schema, handler=lambda _: "stored"
    )

    def make_runner(tool, input):
        dispatcher, block = (
            Dispatcher([tool]),
            {"type": "tool_use", "id": "t", "name": "store", "input": input},
        )
        assert "is_error" not in dispatcher.dispatch(block)["content"][0]
        return lambda: dispatcher.dispatch(block)

    return {
        "toolkit": make_toolkit_runner(function, input, 1),
        "from a JSON Schema": make_runner(by_schema, input),
        "from OpenAPI": make_runner(
            openapi_tools(app.openapi(), client, include=["store"]), {"body": input["rows"]}
        ),
    }


def main():
    def check_stock(reference: str, quantity: int = 1) -> str:
        """Count the units."""
        return "12 units"

    async def acheck_stock(reference: str, quantity: int = 1) -> str:
        """Count the units."""
        return "12 units"

    async def store(rows: list[Row]) -> str:
        """Store the rows."""
        return "stored"

    def wait() -> str:
        """Block."""
        time.sleep(0.1)
        return "done"

    simple = {"reference": "REF-042", "quantity": 2}
    compare_timings("A simple call, sync", make_all_runners(check_stock, simple), number=500, rounds=15)
    compare_timings("A simple call, async", make_all_runners(acheck_stock, simple), number=500, rounds=15)
    # The SDK's async runner takes no blocking function.
    threaded = {
        "toolkit": make_toolkit_runner(check_stock, simple, 1, on_loop=True),
        **make_peer_runners(check_stock, simple, 1),
    }
    compare_timings("A blocking tool, from an event loop", threaded, number=300, rounds=15)
    incoming, adapter = make_rows(1000), TypeAdapter(list[Row])
    bare = {"bare pydantic": lambda: adapter.validate_python(incoming)}
    compare_timings(
        "1,000 nested rows in", make_all_runners(store, {"rows": incoming}) | bare, number=10, rounds=15
    )
    compare_timings(
        "The same, into an imported tool",
        make_imported_tool_runners(store, {"rows": incoming}),
        number=10,
        rounds=15,
    )
    compare_timings(
        "Eight parallel calls that block 100 ms", make_all_runners(wait, {}, 8, parallel=True), rounds=3
    )
