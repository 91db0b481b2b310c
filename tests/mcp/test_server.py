"""Serving tools to one client."""

import asyncio
import subprocess
import sys
import textwrap
import threading

import pytest
from mcp import Client, StdioServerParameters
from support.processes import find_free_port, wait_for_port

from toolkit import Document, Image
from toolkit.mcp import mcp_server

SERVER_SOURCE = """
    from typing import Annotated
    from pydantic import Field
    from toolkit import Dispatcher, Image, Injected, Tool
    print("importing")

    def total(counts: dict[str, Annotated[int, Field(ge=0)]], user: Injected[str]):
        print("not a message", end="")
        return f"{user}: {sum(counts.values())}"

    def logo():
        return Image(b"\\x89PNG")

    tools = Dispatcher(
        [Tool(total, read_only=True), logo, Tool(logo, name="wipe", approval=True), Tool(logo, name="secret")],
        context={"user": "ada"},
        policy=lambda call: call.name != "secret",
    )
"""


def write_script(tmp_path, source):
    (tmp_path / "app.py").write_text(textwrap.dedent(source))
    return str(tmp_path / "app.py")


async def assert_server_behavior(server):
    async with Client(server) as client:
        total, logo, *_ = (await client.list_tools()).tools
        assert total.input_schema["properties"] == {
            "counts": {"type": "object", "additionalProperties": {"type": "integer", "minimum": 0}}
        }
        assert (total.annotations.read_only_hint, logo.annotations.read_only_hint) == (True, False)
        assert (await client.call_tool("total", {"counts": {"a": 1, "b": 2}})).content[0].text == "ada: 3"
        assert (await client.call_tool("logo")).content[0].mime_type == "image/png"
        for name, expected_text in (
            ("total", "counts: is required"),
            ("wipe", "no approver"),
            ("secret", "policy"),
            ("x", "Unknown"),
        ):
            result = await client.call_tool(name, {})
            assert result.is_error and expected_text in result.content[0].text


@pytest.mark.slow
def test_serve_command_serves_tools_over_stdio(tmp_path, caplog):
    arguments = ["-m", "toolkit", "serve", write_script(tmp_path, SERVER_SOURCE)]
    asyncio.run(assert_server_behavior(StdioServerParameters(command=sys.executable, args=arguments)))
    assert not caplog.records


@pytest.mark.slow
def test_serve_command_serves_tools_over_http(tmp_path):
    port = find_free_port()
    with subprocess.Popen(
        [sys.executable, "-m", "toolkit", "serve", write_script(tmp_path, SERVER_SOURCE), "--http", str(port)]
    ) as server:
        try:
            wait_for_port(port)
            asyncio.run(assert_server_behavior(f"http://127.0.0.1:{port}/mcp"))
        finally:
            server.kill()


def test_call_cancelled_while_queued_never_runs():
    executed, started, released = [], threading.Event(), threading.Event()

    def work(n: int):
        executed.append(n)
        started.set()
        released.wait(30)

    async def main():
        async with Client(mcp_server([work])) as client:
            first = asyncio.create_task(client.call_tool("work", {"n": 1}))
            await asyncio.to_thread(started.wait)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.call_tool("work", {"n": 2}), 0.1)
            await client.list_tools()
            released.set()
            await first
            await client.call_tool("work", {"n": 3})

    asyncio.run(main())
    assert executed == [1, 3]


def test_document_and_url_image_become_resources():
    def get_attachments():
        return [Document(b"%PDF-1.4"), Image(url="https://example.com/logo.png")]

    async def call_tool():
        async with Client(mcp_server([get_attachments])) as client:
            return (await client.call_tool("get_attachments")).content

    document, image = asyncio.run(call_tool())
    assert document.resource.mime_type == "application/pdf"
    assert image.uri == "https://example.com/logo.png"
