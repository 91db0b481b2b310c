"""Serving an in-process request, as an ASGI server would.

Unlike `httpx2.ASGITransport`, this streams, passes lifespan state, and runs on the application's event loop.
"""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any

import httpx2
from starlette.applications import Starlette
from starlette.types import Message, Scope

from toolkit._exceptions import NotRun
from toolkit._runtime.tasks import start_task

log = logging.getLogger("toolkit")
BLOCKED_LOOP_TIMEOUT_SECONDS = 5.0
READ_TIMEOUT_SECONDS = 60.0  # between the chunks of a body
CLEANUP_TIMEOUT_SECONDS = 0.25  # lets a dependency commit before the next call
_NO_LIFESPAN = (
    " The lifespan is not running. If the route needs it, call the tool inside `with TestClient(app):`."
    " With `async with app.router.lifespan_context(app):`, call openapi_tools before entering it."
)


class Lifespan:
    """Wraps an application's lifespan context, to record its event loop and state while it runs."""

    loop: asyncio.AbstractEventLoop | None = None
    state: Mapping[str, object] = frozendict()
    requests: set[asyncio.Task[None]] | None = None  # awaited at shutdown

    def __init__(self, app: Starlette) -> None:
        self._app = app
        self._context = app.router.lifespan_context
        if app.middleware_stack:
            self._attach_after_startup()

    @asynccontextmanager
    async def __call__(self, app: Starlette) -> AsyncIterator[Any]:
        async with self._context(app) as state:
            self.loop = asyncio.get_running_loop()
            self.state = state or {}
            self.requests = set()
            try:
                yield state
            finally:
                await asyncio.gather(*self.requests, return_exceptions=True)
                self._detach()

    def _attach_after_startup(self) -> None:
        """It is too late to wrap the context, and ASGI gives its scope only to the task that runs it."""
        for task in [candidate for candidate in gc.get_objects() if type(candidate) is asyncio.Task]:
            graph = asyncio.capture_call_graph(task)
            for entry in graph.call_stack if graph else ():
                match entry.frame and entry.frame.f_locals.get("scope"):
                    case {"type": "lifespan", "app": self._app, "state": dict(state)}:
                        self.loop = task.get_loop()
                        self.state = state
                        self.loop.call_soon_threadsafe(task.add_done_callback, self._detach)

    def _detach(self, _: object = None) -> None:
        self.loop = self.requests = None
        self.state = {}

    async def run(self, function: Callable[[], Coroutine[object, None, None]]) -> None:
        """Await `function` on the application's event loop. If that loop is blocked, it is never called."""
        loop = self.loop
        if loop is None or loop is asyncio.get_running_loop():
            return await function()
        try:
            probe = asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop)
            await asyncio.wait_for(asyncio.wrap_future(probe), BLOCKED_LOOP_TIMEOUT_SECONDS)
        except TimeoutError:
            log.error("The application's event loop is blocked. In an async route, await adispatch().")
            raise NotRun("The application did not accept the request.") from None
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(function(), loop))


class Connection(httpx2.AsyncByteStream):
    """One request. It is also the body of the response."""

    def __init__(self, app: Starlette, lifespan: Lifespan, scope: Scope, body: bytes) -> None:
        self._app = app  # applications may share `lifespan`
        self._lifespan = lifespan
        self._is_head = scope["method"] == "HEAD"
        self._incoming = [{"type": "http.request", "body": body}]
        self._outgoing: asyncio.Queue[Message] = asyncio.Queue(64)
        self._disconnected = asyncio.Event()
        # An empty context, because the caller's context variables may hold another identity.
        self._task = Context().run(start_task, self._serve(scope), finishes_at_exit=True)
        if lifespan.requests is not None:
            lifespan.requests.add(self._task)
            self._task.add_done_callback(lifespan.requests.discard)

    async def read_message(self, timeout: float | None = None) -> Message:
        try:
            if not self._outgoing.empty():  # a timer is slow to create
                return self._outgoing.get_nowait()
            return await asyncio.wait_for(self._outgoing.get(), timeout)
        except TimeoutError:
            raise httpx2.ReadTimeout(f"The response's body sent no data for {timeout} seconds.") from None
        except asyncio.QueueShutDown:
            raise httpx2.RemoteProtocolError("The application did not complete its response.") from None
        except asyncio.CancelledError:
            self._task.cancel()
            raise

    async def __aiter__(self) -> AsyncIterator[bytes]:
        has_more = True
        while has_more:
            message = await self.read_message(READ_TIMEOUT_SECONDS)
            has_more = message.get("more_body", False)
            if not self._is_head:
                yield message.get("body", b"")

    async def aclose(self) -> None:
        """Wait for background tasks, unless the lifespan will at shutdown."""
        self._outgoing.shutdown(immediate=True)
        self._disconnected.set()
        if not self._task.done():
            timeout = None if self._lifespan.requests is None else CLEANUP_TIMEOUT_SECONDS
            await asyncio.wait([self._task], timeout=timeout)

    async def _serve(self, scope: Scope) -> None:
        """Like a server, this only logs an exception, so `show_errors` never matches it."""
        try:
            await self._app(scope, self._receive, self._send)
        except Exception:
            hint = "" if self._lifespan.loop else _NO_LIFESPAN
            log.exception("The application raised an exception.%s", hint)
        finally:
            self._outgoing.shutdown()

    async def _receive(self) -> Message:
        if self._incoming:
            return self._incoming.pop()
        await self._disconnected.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        with suppress(asyncio.QueueShutDown):
            return await self._outgoing.put(message)
        await asyncio.sleep(0)  # lets a streaming response see the disconnect
