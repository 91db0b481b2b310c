"""One call to a route of a FastAPI application, in process."""

from fastapi import FastAPI
from fastmcp import Client, FastMCP
from pydantic import BaseModel
from timing import LOOP, compare_timings

from toolkit import Dispatcher
from toolkit.openapi import openapi_tools


class Order(BaseModel):
    number: int
    status: str


app = FastAPI()


@app.get("/orders", operation_id="list_orders")
async def list_orders(count: int) -> list[Order]:
    return [Order(number=number, status="shipped") for number in range(count)]


def compare_calls(dispatcher, server, client, row_count):
    input = {"count": row_count}
    block = {"type": "tool_use", "id": "toolu_1", "name": "list_orders", "input": input}

    async def call_toolkit():
        assert "is_error" not in (await dispatcher.adispatch(block))["content"][0]

    async def call_fastmcp_server():
        await server.call_tool("list_orders", input)

    async def call_fastmcp_client():
        await client.call_tool("list_orders", input)

    contestants = {
        "toolkit": call_toolkit,
        "toolkit, dispatch": lambda: dispatcher.dispatch(block),
        "fastmcp, no client": call_fastmcp_server,
        "fastmcp": call_fastmcp_client,
    }
    compare_timings(f"FastAPI: a call that returns {row_count} row(s)", contestants, number=30)


def main():
    dispatcher = Dispatcher(openapi_tools(app))
    server = FastMCP.from_fastapi(app)
    client = LOOP.run_until_complete(Client(server).__aenter__())
    for row_count in (1, 500):
        compare_calls(dispatcher, server, client, row_count)
    LOOP.run_until_complete(client.close())
