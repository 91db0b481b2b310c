"""Serving over MCP, beside fastmcp. The MCP SDK's own client calls both.

Run as a script, it is the server: `bench_mcp.py NAME [PORT]`.
"""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack, contextmanager

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

NAMES = ("toolkit", "fastmcp", "the SDK alone")


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def write(seconds: float) -> str:
    """Store something, slowly."""
    time.sleep(seconds)
    return "Stored."


def create_toolkit_server():
    from toolkit.mcp import mcp_server

    async def get_context(request):
        return {"user": getattr(get_access_token(), "subject", "")}

    return mcp_server([add, write], context=get_context)


def create_baseline_server():
    """Create the lower bound: a server that validates nothing and calls no tool."""

    async def handle_call(request, params):
        await asyncio.sleep(params.arguments.get("seconds", 0))
        return types.CallToolResult(content=[types.TextContent(text="3")])

    server = create_toolkit_server()
    server.add_request_handler("tools/call", types.CallToolRequestParams, handle_call)
    return server


def create_fastmcp_server(**options):
    from fastmcp import FastMCP

    return FastMCP("peer", tools=[add, write], **options)


def serve(name, port=None):
    create_server = {"toolkit": create_toolkit_server, "the SDK alone": create_baseline_server}.get(name)
    if port is None:
        return (
            create_server().serve()
            if create_server
            else create_fastmcp_server().run(show_banner=False, log_level="error")
        )
    if create_server:

        class TokenVerifier:
            async def verify_token(self, token):
                return AccessToken(token=token, client_id=token, subject=token, scopes=[])

        auth = AuthSettings(issuer_url="http://127.0.0.1:1", resource_server_url=None)
        return create_server().serve(int(port), auth=auth, token_verifier=TokenVerifier())
    from fastmcp.server.auth.providers.jwt import StaticTokenVerifier

    tokens = StaticTokenVerifier({f"user-{index}": {"client_id": f"user-{index}"} for index in range(100)})
    create_fastmcp_server(auth=tokens).run("http", show_banner=False, port=int(port), log_level="error")


@contextmanager
def serve_over_http(name):
    from support.processes import find_free_port, wait_for_port

    port = find_free_port()
    with subprocess.Popen([sys.executable, __file__, name, str(port)]) as server:
        try:
            wait_for_port(port)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


async def connect_users(url, count, stack):
    clients = []
    for index in range(count):
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer user-{index}"}, timeout=60, verify=False)
        transport = streamable_http_client(url, http_client=await stack.enter_async_context(http))
        clients.append(await stack.enter_async_context(Client(transport, validate_tool_results=False)))
    return clients


async def compare_timings(title, clients, name, arguments, number=1, rounds=7):
    from timing import report

    async def call(client):
        assert not (await client.call_tool(name, arguments)).is_error

    min_seconds = dict.fromkeys(clients, float("inf"))
    for _ in range(rounds):
        for server, users in clients.items():
            start = time.perf_counter()
            for _ in range(number):
                await (asyncio.gather(*map(call, users)) if len(users) > 1 else call(users[0]))
            min_seconds[server] = min(min_seconds[server], (time.perf_counter() - start) / number)
    report(title, min_seconds)


async def compare_servers():
    add_arguments = {"a": 1, "b": 2}
    async with AsyncExitStack() as stack:

        async def connect_client(server):
            return [await stack.enter_async_context(Client(server, validate_tool_results=False))]

        servers = zip(
            NAMES,
            (create_toolkit_server(), create_fastmcp_server()._mcp_server, create_baseline_server()),
            strict=True,
        )
        in_memory = {name: await connect_client(server) for name, server in servers}
        await compare_timings("A call over MCP, in memory", in_memory, "add", add_arguments, number=200)

        def make_stdio_parameters(name):
            return StdioServerParameters(command=sys.executable, args=[__file__, name], env=dict(os.environ))

        stdio = {name: await connect_client(make_stdio_parameters(name)) for name in NAMES}
        await compare_timings("A call over MCP, on stdio", stdio, "add", add_arguments, number=100)

        http = {
            name: await connect_users(stack.enter_context(serve_over_http(name)), 100, stack)
            for name in NAMES
        }
        await compare_timings(
            "A call over MCP, on HTTP",
            {name: http[name][:1] for name in NAMES},
            "add",
            add_arguments,
            number=50,
        )
        await compare_timings("100 users at once, on HTTP", http, "add", add_arguments)
        for count in (10, 100):
            selected_clients = {name: http[name][:count] for name in NAMES}
            await compare_timings(
                f"{count} users' half-second writes", selected_clients, "write", {"seconds": 0.5}, rounds=3
            )


def main():
    asyncio.run(compare_servers())


if __name__ == "__main__":
    serve(*sys.argv[1:])
