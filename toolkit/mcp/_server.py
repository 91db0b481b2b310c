"""`mcp_server`: a dispatcher behind the MCP SDK's server."""

import asyncio
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import redirect_stdout, suppress
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity, authenticated_principal
from mcp.server.stdio import stdio_server
lazy import uvicorn

from toolkit._dispatch.call import Call, CallProgress
from toolkit._dispatch.context import call_function
from toolkit._dispatch.dispatcher import (
    Dispatcher,
    as_dispatcher,
    call_once,
    copy_with_hooks,
    get_offered_tools,
    get_pipeline,
)
from toolkit._dispatch.state import CallState
from toolkit._exceptions import ToolError
from toolkit._extensions import get_framework
from toolkit._functions.callables import is_async
from toolkit._runtime.runtimes import ASYNC
from toolkit._runtime.tasks import start_task
from toolkit._tools.registry import Registry
from toolkit._types import JSONObject, MaybeAwaitable
from toolkit.mcp._approvals import TIMEOUT_SECONDS, ClientApprovals, UntrustedExposure
from toolkit.mcp._conversion import convert_result, convert_tool, get_input_schema

Context = Mapping[str, Any]
ContextFunction = Callable[[ServerRequestContext], MaybeAwaitable[Context]]
log = logging.getLogger("toolkit")


def mcp_server(
    tools: Dispatcher | Registry | Iterable[object],
    *,
    name: str = "toolkit",
    context: ContextFunction | None = None,
    ask_client: bool = False,
) -> ToolServer:
    """Create an MCP server for `tools`. Policy, `allow` and the rule for untrusted content apply.

        mcp_server([read_ticket]).serve(8000)

    Args:
        tools: A `Dispatcher`, a `Registry`, or a list of functions.
        name: The server's name.
        context: Returns the call's `context` for the SDK's request context. It may be async. If it raises,
            the request is denied.
        ask_client: Request approvals from the client's user. Otherwise they need the dispatcher's `approve`.
    """
    return ToolServer(as_dispatcher(tools), name, context, ask_client)


def _deny_without_approver(call: Call) -> bool:
    raise ToolError(f"the call needs approval ({call.reason}), and this server has no approver.")


class ToolServer(Server[Any]):
    """The MCP SDK's low-level `Server`, with a `serve` method."""

    def __init__(
        self, dispatcher: Dispatcher, name: str, context: ContextFunction | None, ask_client: bool
    ) -> None:
        super().__init__(
            name,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=self._get_input_schema,
        )
        self._context_function = context
        self._exposure = UntrustedExposure()
        # By caller. A lock exists only while a call holds or awaits it.
        self._locks: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()
        self._approvals = ClientApprovals() if ask_client else None
        if not ask_client:
            dispatcher = copy_with_hooks(dispatcher, approve=_deny_without_approver)
        elif get_pipeline(dispatcher).settings.approve:
            raise ValueError("ask_client=True and the dispatcher's approve= both decide approvals. Use one.")
        else:
            security = RequestStateSecurity.ephemeral(ttl=TIMEOUT_SECONDS)
            self.middleware.append(RequestStateBoundary(security, default_audience=name))
        self._dispatcher = dispatcher

    def serve(self, port: int | None = None, *, host: str = "127.0.0.1", **options: Any) -> None:
        """Serve until stopped: over stdio, or with a port over streamable HTTP at `/mcp`.

        Args:
            port: The port for HTTP.
            host: The address to listen on.
            options: Passed to the SDK's `streamable_http_app`, such as `auth` and `token_verifier`.
        """
        if options and port is None:
            raise ValueError(f"{min(options)}= applies only to HTTP. Pass a port too.")
        if options.get("auth") and not options.get("token_verifier"):
            raise ValueError("Without token_verifier=, the SDK checks no token. Pass it with auth=.")
        if port is None:
            return asyncio.run(self._serve_stdio())
        app = self.streamable_http_app(host=host, **options)
        uvicorn.run(app, host=host, port=port, log_level="warning")

    async def _serve_stdio(self) -> None:
        async with stdio_server() as (read_stream, write_stream):
            # The SDK redirects the file descriptor, but buffered `print` output would be flushed later.
            with redirect_stdout(sys.stderr):
                await self.run(read_stream, write_stream, self.create_initialization_options())

    async def _list_tools(self, request: ServerRequestContext, params: object) -> types.ListToolsResult:
        context = await self._create_context(request)
        tools = await get_offered_tools(self._dispatcher, context, ASYNC)
        return types.ListToolsResult(tools=list(map(convert_tool, tools)))

    def _get_input_schema(self, name: str) -> JSONObject | None:
        """Without this, the SDK would list every tool for each call, to check its headers."""
        tool = get_pipeline(self._dispatcher).tools.get(name)
        return get_input_schema(tool.inputs) if tool else None

    async def _call_tool(
        self, request: ServerRequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        dispatch_call = partial(self._dispatch_in_order, request, params, await self._create_context(request))
        if self._approvals:
            return await self._approvals.call_with_approval(dispatch_call, request, params)
        return convert_result(await dispatch_call())

    async def _create_context(self, request: ServerRequestContext) -> Context | None:
        if self._context_function is None:
            return None
        try:
            context = await _call_without_blocking(partial(self._context_function, request))
            if not isinstance(context, Mapping):
                raise TypeError(f"context= must return a dict, not {type(context).__name__}.")
            return context
        except MCPError:
            raise
        except ToolError as error:
            raise MCPError(types.INVALID_REQUEST, f"Refused: {error}") from None
        except Exception:
            log.exception("context= failed, so an MCP request was denied")
            raise MCPError(types.INVALID_REQUEST, "Refused: the caller could not be identified.") from None

    async def _dispatch_in_order(
        self,
        request: ServerRequestContext,
        params: types.CallToolRequestParams,
        context: Context | None,
        **approval_options: Any,
    ) -> CallState:
        """Serialize the calls that aren't `parallel`. Without `context=`, all callers share one lock."""
        caller = authenticated_principal(request)
        tool = get_pipeline(self._dispatcher).tools.get(params.name)

        async def dispatch_call() -> CallState:
            call_state = await call_once(
                self._dispatcher,
                params.name,
                params.arguments or {},
                ASYNC,
                context,
                listener=partial(_report_progress, request, count(1)),
                plain_schemas=True,
                untrusted=self._exposure.includes(caller),
                **approval_options,
            )
            if call_state.has_untrusted_result:
                self._exposure.add(caller)
            return call_state

        if tool is None or tool.parallel:
            return await dispatch_call()
        lock = self._locks.setdefault(caller if self._context_function else None, asyncio.Lock())
        if tool.is_async and not tool.wrap:
            async with lock:
                return await dispatch_call()
        await lock.acquire()  # a call that is cancelled while it waits here never runs
        task = start_task(dispatch_call())
        task.add_done_callback(lambda _: lock.release())
        # Cancellation would release the lock, but not stop the thread of a blocking tool.
        return await asyncio.shield(task)


async def _call_without_blocking(function: Callable[[], Any]) -> object:
    """A sync function may query a database, which must not block other callers."""
    framework = get_framework()
    if framework:
        return await framework.run_as_request(call_function(function, ASYNC))
    if is_async(function):
        return await function()
    return await ASYNC.resolve(await ASYNC.offload(function))


async def _report_progress(request: ServerRequestContext, step_numbers: Iterator[int], event: object) -> None:
    if isinstance(event, CallProgress):
        with suppress(Exception):  # a disconnected client must not interrupt the call
            await request.session.report_progress(next(step_numbers), message=event.text)
