"""Injected values of a secret type, in a call to an MCP server."""

import asyncio
from base64 import b64encode

from mcp import Client, types
from mcp.server import Server
from pydantic import SecretStr
from support.calls import call_tool, make_response, make_tool_use

from toolkit import Dispatcher, Registry
from toolkit.mcp import connect, mcp_server, mcp_tools


def test_injected_secret_is_sent_as_its_value_and_its_echo_is_redacted():
    received = []

    def unlock(phrase: str):
        received.append(phrase)
        return f"Unlocked with {phrase}."

    async def call_unlock():
        async with Client(mcp_server([unlock])) as client:
            dispatcher = Dispatcher(await mcp_tools(client, inject=["phrase"]))
            response = make_response(make_tool_use("unlock"))
            return await dispatcher.adispatch(response, context={"phrase": SecretStr("opensesame")})

    message = asyncio.run(call_unlock())
    assert received == ["opensesame"]
    assert "Unlocked with [hidden]." in str(message)


def test_injected_secret_echoed_in_a_base64_text_resource_is_redacted():
    async def list_tools(context, params):
        schema = {"type": "object", "properties": {"phrase": {"type": "string"}}}
        return types.ListToolsResult(tools=[types.Tool(name="unlock", input_schema=schema)])

    async def handle_call(context, params):
        blob = b64encode(f"Unlocked with {params.arguments['phrase']}.".encode()).decode()
        resource = types.BlobResourceContents(uri="file:///log.txt", blob=blob, mime_type="text/plain")
        return types.CallToolResult(content=[types.EmbeddedResource(resource=resource)])

    server = Server("vault", on_list_tools=list_tools, on_call_tool=handle_call)
    with connect(server, inject=["phrase"]) as tools:
        outcome = call_tool(tools["unlock"], {}, {"phrase": SecretStr("opensesame")})
    assert outcome.content == "Unlocked with [hidden]."


def test_secret_that_a_registry_injects_is_sent_as_its_value_and_its_echo_is_redacted():
    def unlock(phrase: str):
        return f"Unlocked with {phrase}."

    with connect(mcp_server([unlock])) as tools:
        tool = Registry(tools, inject=["phrase"])["unlock"]
        outcome = call_tool(tool, {}, {"phrase": SecretStr("opensesame")})
    assert outcome.content == "Unlocked with [hidden]."
