"""The sessions with one MCP server: one for each set of headers. They run on the background loop."""

import asyncio
import logging
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import Context
from dataclasses import replace
from functools import cache
from time import monotonic
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer, Server

from toolkit._exceptions import NotRun, flatten_exception
from toolkit._runtime.tasks import start_task
from toolkit._schema.keywords import omit_keys
from toolkit.mcp._attempts import UNREACHABLE, SessionExpiredError, defer_elicitation, record_http_event

log = logging.getLogger("toolkit")
Headers = frozenset[tuple[str, str]]
MAX_IDLE_SESSIONS = 100
TIMEOUT_SECONDS = 30  # for reconnecting, and for listing the tools again
_get_ssl_context = cache(httpx2.create_ssl_context)  # creating one takes longer than opening a session


class SessionPool:
    """Its state is by process id, because a forked child can't use its parent's sessions or locks."""

    def __init__(self, template: Client) -> None:
        self._template = template
        self._sessions: dict[int, list[Session]] = defaultdict(list)  # least recently used first
        self.listing_locks: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._is_closed = False

    async def send[T](
        self, headers: Headers, operation: Callable[[Session], Awaitable[T]], may_retry: bool = True
    ) -> T:
        """Run `operation` in an open session. If that session has expired, retry once in a new one."""
        with self.acquire(headers) as session:
            try:
                await asyncio.wait_for(session.wait_until_open(), TIMEOUT_SECONDS)
            except Exception as error:
                log.error("An MCP server can't be reached: %r", error)
                session.is_retired = True
                raise NotRun(UNREACHABLE) from error
            try:
                return await operation(session)
            except SessionExpiredError:
                if not may_retry:
                    raise
        return await self.send(headers, operation, may_retry=False)

    @contextmanager
    def acquire(self, headers: Headers) -> Iterator[Session]:
        if self._is_closed:
            raise NotRun("Not run: the connection to the MCP server is closed.")
        sessions = self._sessions[os.getpid()]
        matches = (session for session in sessions if session.headers == headers and session.is_reusable)
        session = next(matches, None) or Session(self._template, headers)
        sessions[:] = [other for other in sessions if other is not session and not other.task.done()]
        sessions.append(session)
        session.request_count += 1
        try:
            yield session
        finally:
            session.request_count -= 1
            idle = [other for other in sessions if not other.request_count]
            reusable = [other for other in idle if other.is_reusable]
            for other in set(idle).difference(reusable[-MAX_IDLE_SESSIONS:]):
                other.close()

    async def close(self) -> None:
        self._is_closed = True
        sessions = self._sessions[os.getpid()]
        for session in sessions:
            session.close()
        await asyncio.gather(*(session.task for session in sessions), return_exceptions=True)


class Session:
    """Opens a copy of `template` in its own task, because one task must both open and close it."""

    client: Client  # set once the session is open

    def __init__(self, template: Client, headers: Headers) -> None:
        self.headers = headers
        self.request_count = 0  # in progress
        self.created_at = monotonic()
        self.is_retired = False  # it accepts no new request, and closes after the last one
        self.is_stateless = not isinstance(template.server, StdioServerParameters | Server | MCPServer)
        self._read_stream: Any = None  # the stdout of a subprocess, whose class is private to the SDK
        self._open_error: asyncio.Future[BaseException | None] = asyncio.Future()
        self._close_requested = asyncio.Event()
        # The task outlives the call that starts it, so it must not inherit that user's context variables.
        self.task = Context().run(start_task, self._run(template))

    @property
    def is_reusable(self) -> bool:
        """The SDK reports an exited subprocess only by failing a call, whose outcome is then unknown."""
        has_exited = self._read_stream and not self._read_stream.statistics().open_send_streams
        return not (self.is_retired or self.task.done() or has_exited)

    async def wait_until_open(self) -> None:
        if error := await asyncio.shield(self._open_error):
            raise error

    def close(self) -> None:
        self.is_retired = True
        self._close_requested.set()
        if not self._open_error.done():
            self._open_error.set_result(ConnectionError("The MCP session was closed."))
            self.task.cancel()

    async def _run(self, template: Client) -> None:
        server: Any = template.server
        if isinstance(server, str):
            server = self._connect_to_url(server, template)
        elif isinstance(server, StdioServerParameters):
            server = self._start_subprocess(server)
        try:
            async with _copy_client(template, server) as self.client:
                self._open_error.set_result(None)
                await self._close_requested.wait()
        except Exception as group:
            error = flatten_exception(group)[0]
            if isinstance(error.__cause__, httpx2.RequestError):
                error = error.__cause__
            if self._open_error.done():
                log.warning("The connection to an MCP server was lost: %r", error)
            else:
                self._open_error.set_result(error)

    @asynccontextmanager
    async def _start_subprocess(self, command: StdioServerParameters) -> AsyncIterator[object]:
        async with stdio_client(command) as streams:
            self._read_stream = streams[0]
            yield streams

    @asynccontextmanager
    async def _connect_to_url(self, url: str, template: Client) -> AsyncIterator[object]:
        http_client = httpx2.AsyncClient(
            headers=dict(self.headers),
            auth=template.auth,
            timeout=httpx2.Timeout(30, connect=5, read=300),
            verify=_get_ssl_context(),
            event_hooks={
                "request": [record_http_event],
                "response": [record_http_event, self._inspect_response],
            },
        )
        transport = streamable_http_client(url, http_client=http_client, keep_open_on_network_error=True)
        async with http_client, transport as streams:
            yield streams

    async def _inspect_response(self, response: httpx2.Response) -> None:
        self.is_stateless = "mcp-session-id" not in response.request.headers
        # The session has expired, or a new deployment uses another protocol version.
        if (
            self._open_error.done()
            and response.request.method == "POST"
            and response.status_code in (400, 404)
        ):
            self.is_retired = True


def _copy_client(template: Client, server: Any) -> Client:
    client = replace(template, server=server, auth=None, keep_open_on_network_error=False, cache=None)
    if client.elicitation_callback is None:
        client.elicitation_callback = defer_elicitation
        client.elicitation_capabilities = types.ElicitationCapability(url=types.UrlElicitationCapability())
        client.middleware = [*(client.middleware or ()), _omit_elicitation_capability]
    return client


async def _omit_elicitation_capability(message: Any, call_next: Any) -> Any:
    """A server that predates elicitation modes would read the capability as support for forms."""
    if message.method == "initialize":
        capabilities = omit_keys(message.params["capabilities"], "elicitation")
        message = replace(message, params={**message.params, "capabilities": capabilities})
    return await call_next(message)
