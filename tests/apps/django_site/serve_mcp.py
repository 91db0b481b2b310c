"""Serves tools over MCP, on the port given. No Django request ever begins or ends here."""

import sys

import django

from toolkit import Tool
from toolkit.mcp import mcp_server

django.setup()

from .models import Note  # noqa: E402


def count_plain():
    return Note.objects.count()


async def count_async():
    return await Note.objects.acount()


tools = [
    count_plain,
    count_async,
    Tool(count_async, name="count_timed", timeout=30),
    Tool(count_async, name="count_parallel", parallel=True),
]
mcp_server(tools).serve(int(sys.argv[1]))
