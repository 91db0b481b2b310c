"""Converting an MCP server's tool definitions to a registry."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Unpack

from mcp import Client, ClientSession, types

from toolkit._exceptions import DefinitionError
from toolkit._options import SharedOptions, as_tuple
from toolkit._request_credentials import RequestCredentials, serialize_with_secrets
from toolkit._schema.inputs import CallMetadata
from toolkit._tools.imported import ImportedRegistry, ToolSpec, import_tools, select_entries
from toolkit._tools.schema_tools import SchemaSource
from toolkit.mcp._attempts import Attempt
from toolkit.mcp._results import convert_result

Include = Iterable[str] | Callable[[types.Tool], bool] | None
# Accepts the tool, the arguments, the context, and the `RequestCredentials` to which it adds its headers.
CallSender = Callable[..., Awaitable[types.CallToolResult]]
MAX_PAGES = 10_000


async def mcp_tools(
    session: Client | ClientSession, *, include: Include = None, **options: Unpack[SharedOptions]
) -> ImportedRegistry:
    """Import the tools of an open session. They run only on its event loop; otherwise use `connect`.

    Args:
        session: An open `Client` or `ClientSession` of the MCP SDK.
        include: The names of the tools to import, or a predicate on the SDK's `Tool`. By default, all.
        options: For every tool. Results are `untrusted` by default, and the server's hints grant nothing.
    """
    loop = asyncio.get_running_loop()

    async def send_call(tool: types.Tool, arguments: dict[str, object], *_: object) -> types.CallToolResult:
        if asyncio.get_running_loop() is not loop:
            raise RuntimeError("This tool runs only on its session's event loop. Use connect() instead.")
        return await Attempt().call_tool(session, tool.name, arguments)

    return create_registry(await list_tools(session), send_call, include, options)


def create_registry(
    tools: list[types.Tool], send_call: CallSender, include: Include, options: SharedOptions
) -> ImportedRegistry:
    entries = [(tool.name, tool) for tool in tools]
    selected = select_entries(entries, bool if include is None else include)
    return import_tools(entries, selected, partial(_create_tool_spec, send_call), options)


def _create_tool_spec(send_call: CallSender, tool: types.Tool, options: dict[str, Any]) -> ToolSpec:
    async def handle_call(arguments: dict[str, object], metadata: CallMetadata) -> object:
        credentials = RequestCredentials()
        injected = {
            name: serialize_with_secrets(name, arguments[name], credentials.add_secret)
            for name in metadata.injected_keys
        }
        result = await send_call(tool, arguments | injected, metadata.context, credentials)
        return convert_result(result, credentials, metadata.max_chars)

    source = SchemaSource(
        tool.input_schema,
        import_location=(f"MCP tool {tool.name}", 0),
        accepts_call_metadata=True,
        output_schema=lambda: tool.output_schema,
    )
    return source, handle_call, {"description": tool.description or tool.title or "", "untrusted": True}


async def list_tools(client: Client | ClientSession) -> list[types.Tool]:
    """Return the tools on all pages, except those that the server reserves for its own UI."""
    session = client.session if isinstance(client, Client) else client
    tools: list[types.Tool] = []
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors and len(cursors) < MAX_PAGES:
        cursors.add(cursor)
        page = await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
        tools += filter(_is_visible_to_model, page.tools)
        cursor = page.next_cursor
        if not cursor:
            return tools
    raise DefinitionError(f"The MCP server's tool list repeats a cursor or exceeds {MAX_PAGES:,} pages.")


def _is_visible_to_model(tool: types.Tool) -> bool:
    match tool.meta:
        case {"ui": {"visibility": visibility}} if visibility is not None:
            return "model" in as_tuple(visibility)
    return True
