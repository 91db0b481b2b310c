"""The steps of a script."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from toolkit._types import JSONObject
from toolkit.testing._request import Block

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass
class Error:
    status: int
    body: JSONObject


@dataclass
class Turn:
    blocks: Sequence[str | Block]
    stop_reason: str | None
    cut_after: int | None
    then: Error | None
    fields: JSONObject


type Step = str | Block | Sequence[str | Block] | Turn | Error | Callable[[JSONObject], Step]


def call(name: str, input: JSONObject | str | None = None, /, **arguments: object) -> Block:
    """A step in which Claude calls a tool: `call("refund", order=7)`.

    Args:
        name: The tool's name.
        input: Its input, as an alternative to keywords. A string is streamed verbatim, even invalid JSON.
    """
    if not isinstance(input, str):
        input = (input or {}) | arguments
    return {"type": "tool_use", "name": name, "input": input}


def search(*names: str) -> Block:
    """A tool search that finds the deferred tools `names`: `[search("refund"), call("refund", order=7)]`."""
    return {"type": "tool_search", "names": names}


def thinking(text: str = "") -> Block:
    """A `thinking` block. Its signature binds it to the request that it answers."""
    return {"type": "thinking", "thinking": text}


def error(status: int = 529, message: str = "Overloaded", **details: object) -> Error:
    """An HTTP error response. `details` are fields such as `error_code` and `paths`."""
    body: JSONObject = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    if details:
        body["details"] = details
    return Error(status, {"type": "error", "error": body})


def turn(
    *blocks: str | Block,
    stop_reason: str | None = None,
    cut_after: int | None = None,
    then: Error | None = None,
    **fields: object,
) -> Turn:
    """A complete reply. `stop_reason` defaults to `tool_use` if it has a call, and otherwise to `end_turn`.

    `cut_after` ends a stream after that many events, and `then` sends an error event there.
    `fields` are added to the message, such as `container` or `usage`.
    """
    return Turn(blocks, stop_reason, cut_after, then, fields)
