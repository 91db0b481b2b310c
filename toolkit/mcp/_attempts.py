"""Sending one request, and classifying its failure.

    No connection, or no authorization        Not run
    The server doesn't know the session       Not run, so it is safe to retry
    HTTP 4xx other than 400                   Not run
    A JSON-RPC error                          That error
    HTTP 5xx, no response, or a partial one   Outcome unknown

The SDK reports most HTTP statuses as the same error, so event hooks record each response.
"""

import logging
import re
from collections.abc import Awaitable
from contextvars import ContextVar, copy_context
from typing import Any

import httpx2
import mcp
from mcp import types
from mcp.client.oauth import OAuthError

from toolkit._dispatch.observation import progress as report_progress
from toolkit._exceptions import NotRun, OutcomeUnknown, ToolError

log = logging.getLogger("toolkit")
_CURRENT_ATTEMPT: ContextVar[Attempt] = ContextVar("attempt")
_CONNECT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
# The SDK's messages for a missing response. They are the only evidence on a transport without our hooks.
_TRANSPORT_MESSAGES = ("Server returned an error response", "Failed to parse", "SSE stream")
UNREACHABLE = "Not run: the MCP server can't be reached."


class SessionExpiredError(NotRun):
    """The server rejected the request because it doesn't know the session id."""


class ServerError(ToolError):
    """The server responded with a JSON-RPC error."""


class SignInRequiredError(NotRun, mcp.UrlElicitationRequiredError):
    """`elicitations` has the URLs for the application. The message, which Claude reads, omits them."""

    def __str__(self) -> str:
        return "Not run: the MCP server requires the user to open a URL first. The application has the URL."


class Attempt:
    """One request, which sends the JSON-RPC `method`."""

    def __init__(self, method: str = "tools/call") -> None:
        self.method = method
        self.response: httpx2.Response | None = None
        self._elicitations: list[types.ElicitRequestURLParams] = []
        self._context = copy_context()

    async def send[T](self, request: Awaitable[T]) -> T:
        """Await `request`. A failure is raised as a `ToolError`."""
        with _CURRENT_ATTEMPT.set(self):
            try:
                return await request
            except OAuthError as error:  # raised before the request, or after HTTP 401 or 403
                raise NotRun("Not run: authorization for the MCP server failed.") from error
            except mcp.MCPError as error:
                raise self._classify_error(error) from error

    async def call_tool(
        self, session: mcp.Client | mcp.ClientSession, name: str, arguments: dict[str, object]
    ) -> types.CallToolResult:
        """A JSON-RPC error is returned as an error result, so that both are redacted alike."""
        request = session.call_tool(name, arguments, progress_callback=self._report_progress)
        try:
            return await self.send(request)
        except ServerError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        except (RuntimeError, ValueError) as error:
            if re.search("structured content|, but its|Invalid schema|validation error", str(error)):
                raise OutcomeUnknown("The call ran, but the MCP client rejected its result.") from error
            raise

    def record_elicitation(self, params: types.ElicitRequestURLParams) -> None:
        log.warning("An MCP server asks the user to open %r: %r", params.url, params.message)
        self._elicitations.append(params)

    async def _report_progress(self, progress: float, total: float | None, message: str | None) -> None:
        count = f"{progress:g} of {total:g}" if total else f"{progress:g}"
        self._context.run(report_progress, message or count)

    def _classify_error(self, error: mcp.MCPError) -> ToolError:
        if error.code == types.URL_ELICITATION_REQUIRED:
            for params in mcp.UrlElicitationRequiredError.from_error(error.error).elicitations:
                self.record_elicitation(params)
        if self._elicitations:
            return SignInRequiredError(self._elicitations)
        response = self.response
        if isinstance(error, mcp.SessionNotFoundError) or (response and _reports_unknown_session(response)):
            return SessionExpiredError(UNREACHABLE)
        if response and response.is_client_error:
            if response.status_code != 400:
                return NotRun(
                    f"Not run: the MCP server rejected the request with HTTP {response.status_code}."
                )
        elif not response and isinstance(error.__cause__, _CONNECT_ERRORS):
            return NotRun(UNREACHABLE)
        elif _is_transport_error(error) or (response and not _has_message_body(response)):
            return OutcomeUnknown(
                "Outcome unknown: the MCP server sent no response. The call may have taken effect."
            )
        return ServerError(f"The MCP server returned an error: {error}")


def _reports_unknown_session(response: httpx2.Response) -> bool:
    """Many servers respond with HTTP 400 where the specification requires 404."""
    return (
        response.status_code == 400
        and "mcp-session-id" in response.request.headers
        and bool(re.search("(?i)session.id|not initialized", response.text))
    )


def _is_transport_error(error: mcp.MCPError) -> bool:
    is_interrupted = isinstance(error, mcp.ConnectionClosedError | mcp.RequestTimeoutError)
    return is_interrupted or error.message.startswith(_TRANSPORT_MESSAGES)


def _has_message_body(response: httpx2.Response) -> bool:
    media_type = response.headers.get("content-type", "")
    return response.status_code == 200 and ("json" in media_type or "event-stream" in media_type)


async def record_http_event(event: httpx2.Request | httpx2.Response) -> None:
    """The request and response hook. A request clears the response, since `auth` may retry after HTTP 401."""
    attempt = _CURRENT_ATTEMPT.get(None)
    response = event if isinstance(event, httpx2.Response) else None
    request = getattr(event, "request", event)
    # The SDK also sends other requests, such as one to resume a stream.
    if attempt and f'"{attempt.method}"'.encode() in await request.aread():
        attempt.response = None if response and response.is_redirect else response
        if response and response.status_code == 400:
            await response.aread()  # the SDK discards the body of an error without a request id


async def defer_elicitation(context: object, params: Any) -> types.ErrorData:
    """No user is available during a call, so the call ends and the application receives the URL."""
    _CURRENT_ATTEMPT.get(Attempt()).record_elicitation(params)
    return types.ErrorData(code=types.INVALID_REQUEST, message="The user will be shown the URL later.")
