"""A FastAPI service as tools, with the tenant injected from `context`. Accepts --live.

Requires the `openapi` extra, and fastapi.
"""

import asyncio
import sys
from typing import Annotated

import httpx2
from anthropic import AsyncAnthropic
from fastapi import FastAPI, Header, HTTPException

from toolkit import Conversation, Dispatcher
from toolkit.openapi import openapi_tools
from toolkit.testing import FakeClaude, call

app = FastAPI()
ORDERS = {("acme", 7): {"id": 7, "status": "shipped"}, ("globex", 8): {"id": 8, "status": "paid"}}


@app.get("/orders/{order_id}", operation_id="get_order")
def get_order(order_id: int, tenant: Annotated[str, Header()]) -> dict:
    """Return the status of one order."""
    if (tenant, order_id) not in ORDERS:
        raise HTTPException(404, "No such order.")
    return ORDERS[tenant, order_id]


@app.delete("/orders/{order_id}", operation_id="delete_order")
def delete_order(order_id: int, tenant: Annotated[str, Header()]) -> None:
    """Delete an order. This is not a tool, because a write operation must be listed in `include`."""
    ORDERS.pop((tenant, order_id), None)


def make_client() -> AsyncAnthropic:
    if "--live" in sys.argv:
        return AsyncAnthropic()
    print("Offline: FakeClaude plays scripted replies. Pass --live to use Claude.")
    calls = [call("get_order", order_id=7), call("get_order", order_id=8)]
    return FakeClaude(calls, "Order 7 has shipped. I can't find an order 8.").async_client


async def main() -> None:
    # For a remote service, omit `transport`, and pass its base URL and credentials.
    transport = httpx2.ASGITransport(app)
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http_client:
        tools = openapi_tools(app.openapi(), http_client, inject=["tenant"])
        dispatcher = Dispatcher(
            tools, on_result=lambda call, outcome: print(" ", dict(call.arguments), outcome.content)
        )
        chat = Conversation(make_client(), dispatcher, model="claude-opus-5-6")
        reply = await chat.asend("Where are orders 7 and 8?", context={"tenant": "acme"})
    print("Claude:", reply.text)


asyncio.run(main())
