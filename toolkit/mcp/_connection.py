"""`connect`: an MCP server's tools for sync and async programs, kept current across restarts."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, Unpack

from mcp import Client, StdioServerParameters, types
from mcp.client import Transport
from mcp.server import MCPServer, Server

from toolkit._dispatch.context import get_headers
from toolkit._exceptions import DefinitionError, NotRun, ToolError
from toolkit._options import SharedOptions
from toolkit._request_credentials import RequestCredentials
from toolkit._runtime.runtimes import ASYNC, SYNC, run_sync
from toolkit._runtime.threads import get_background_loop
from toolkit._tools.imported import ImportedRegistry, update_tools
from toolkit._types import MaybeAwaitable
from toolkit.mcp._attempts import Attempt
from toolkit.mcp._sessions import TIMEOUT_SECONDS, Headers, Session, SessionPool
from toolkit.mcp._tools import Include, create_registry, list_tools

log = logging.getLogger("toolkit")
Context = Mapping[str, Any]
HeadersCallback = Callable[[Context], MaybeAwaitable[Mapping[str, str]]]
type Command = list[Any] | tuple[object, ...]  # each item is converted with `str`
type ServerSource = str | Command | Client | StdioServerParameters | Transport | Server[Any] | MCPServer
MAX_LISTING_AGE_SECONDS = 30  # a server may change its tools within a session


def connect(
    server: ServerSource,
    *,
    include: Include = None,
    headers: HeadersCallback | None = None,
    context: Context | None = None,
    **options: Unpack[SharedOptions],
) -> Connection:
    """Import a server's tools, under `with` or `async with`. After a disconnection, the next call reconnects.

        with connect("https://tickets.internal/mcp", include=["read_ticket"], read_only=True) as tools:
            Conversation(client, tools, model="claude-opus-5-6").send("What is ticket 7 about?")

    Args:
        server: A URL, a command as a list, a `Client`, or anything else that `Client` accepts.
        include: The names of the tools to import, or a predicate on the SDK's `Tool`. By default, all.
        headers: Returns the HTTP headers for a call's `context`. Each set of headers has its own session.
        context: Passed to `headers` for listing the tools.
        options: For every tool. Results are `untrusted` by default, and the server's hints grant nothing.
    """
    if isinstance(server, list | tuple):
        server = StdioServerParameters(command=str(server[0]), args=list(map(str, server[1:])))
    if not isinstance(server, Client):
        server = Client(server, validate_tool_results=False)
    if headers is not None and not callable(headers):
        raise TypeError('headers= must be a function, such as lambda context: {"Authorization": ...}.')
    if headers and (server.auth or not isinstance(server.server, str)):
        raise ValueError("headers= needs the URL of a server, and a Client without auth=.")
    return Connection(SessionPool(server), headers, context or {}, include, options)


@dataclass(repr=False, eq=False)
class Connection:
    """Its sessions run on the background loop, so that a blocking caller can't stall them."""

    _pool: SessionPool
    _headers_function: HeadersCallback | None
    _context: Context
    _include: Include
    _options: SharedOptions
    _was_entered = False

    def __enter__(self) -> ImportedRegistry:
        return run_sync(SYNC.wait(self.__aenter__()))

    def __exit__(self, *_: object) -> None:
        run_sync(SYNC.wait(self.__aexit__()))

    async def __aenter__(self) -> ImportedRegistry:
        if self._was_entered:
            raise RuntimeError("A connection can be entered only once. Call connect() again.")
        self._was_entered = True
        try:
            headers = await self._get_headers(self._context)
        except NotRun as error:
            raise DefinitionError(
                f"To list the tools, headers= needs its context=. It raised {error.__cause__!r}."
            ) from error.__cause__
        try:
            tools = await _run_on_loop(self._list_initial_tools(headers))
            self._registry = create_registry(tools, self._call_tool, self._include, self._options)
            self._apply_listing(tools)
        except BaseException:
            await self.__aexit__()
            raise
        return self._registry

    async def __aexit__(self, *_: object) -> None:
        await _run_on_loop(self._pool.close())

    async def _list_initial_tools(self, headers: Headers) -> list[types.Tool]:
        """Connection errors propagate unchanged, and no timeout applies, since `uvx` may be installing."""
        with self._pool.acquire(headers) as session:
            await session.wait_until_open()
            self._listed_at = monotonic()
            return await list_tools(session.client)

    async def _call_tool(
        self,
        tool: types.Tool,
        arguments: dict[str, object],
        context: Context,
        credentials: RequestCredentials,
    ) -> types.CallToolResult:
        headers = await self._get_headers(context)
        credentials.add_request(headers)
        refresh_tools = partial(self._refresh_tools, asyncio.get_running_loop())

        async def send_call(session: Session) -> types.CallToolResult:
            # A stateless server gives no sign of a restart, so only a new listing is known to be current.
            max_age = 0 if session.is_stateless else MAX_LISTING_AGE_SECONDS
            await refresh_tools(max(session.created_at, monotonic() - max_age))
            if (tool.name, tool.input_schema) not in self._listed_schemas:
                raise NotRun(
                    "Not run: the MCP server has changed or removed this tool. Check its definition."
                )
            result = await Attempt().call_tool(session.client, tool.name, arguments)
            if result.is_error:  # a changed schema may be the cause
                await refresh_tools(monotonic())
            return result

        try:
            return await _run_on_loop(self._pool.send(headers, send_call))
        except ToolError as error:
            log.warning("A call of %r to an MCP server failed. %s", tool.name, error)
            raise

    async def _refresh_tools(self, caller_loop: asyncio.AbstractEventLoop, min_listed_at: float) -> None:
        """List with `connect`'s own context, so that one user's view never changes another's tools."""
        if self._listed_at > min_listed_at:
            return
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                # Outside the lock, so that a blocked `caller_loop` doesn't block the other callers.
                headers = await _run_on_loop(self._get_headers(self._context), caller_loop)
                await self._list_tools_if_stale(headers, min_listed_at)
        except Exception as error:
            log.warning("The tools of an MCP server could not be listed again: %s", type(error).__name__)
            self._listed_at = monotonic()  # the calls that are waiting don't repeat the failure

    async def _list_tools_if_stale(self, headers: Headers, min_listed_at: float) -> None:
        """Concurrent calls share a listing that started after them."""

        async def send_listing(session: Session) -> None:
            started_at = monotonic()
            self._apply_listing(await Attempt("tools/list").send(list_tools(session.client)))
            self._listed_at = started_at

        async with self._pool.listing_locks[os.getpid()]:
            if self._listed_at <= min_listed_at:
                await self._pool.send(headers, send_listing)

    def _apply_listing(self, tools: list[types.Tool]) -> None:
        if callable(self._include):
            tools = list(filter(self._include, tools))
        self._listed_schemas = [(tool.name, tool.input_schema) for tool in tools]
        update_tools(self._registry, {tool.name: tool for tool in tools})

    async def _get_headers(self, context: Context) -> Headers:
        headers = await get_headers(self._headers_function, context, ASYNC)
        return frozenset(headers.items())


async def _run_on_loop[T](
    coroutine: Coroutine[object, None, T], loop: asyncio.AbstractEventLoop | None = None
) -> T:
    """`loop` is the background loop by default."""
    loop = loop or get_background_loop()
    if asyncio.get_running_loop() is loop:
        return await coroutine
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))
