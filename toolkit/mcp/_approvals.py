"""Approvals on a server: which callers need them, and requesting one from the client's user by elicitation.

A call is dispatched twice: once up to its approval, and again with the decision. No lock is held in between.

Before protocol 2026-07-28, the server elicits within the client's request. Since then, it returns the form,
and the client repeats its request with the response and the server's `request_state`. The SDK binds that
state to the caller and the arguments, but allows a replay. So the state is a call id, which is valid once.
"""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.server.request_state import authenticated_principal
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolkit._dispatch.call import Call
from toolkit._dispatch.pending import PendingApproval
from toolkit._dispatch.state import CallState
from toolkit.mcp._conversion import convert_result

log = logging.getLogger("toolkit")
CallDispatcher = Callable[..., Awaitable[CallState]]
TIMEOUT_SECONDS = 600
MAX_RECORDS_PER_CALLER = 100
MAX_RECORDS = 10_000
MAX_CALLERS = 100_000
_REQUEST_KEY = "approval"
_APPROVAL_FIELD = "approve"
# The field is required and has no default, so a client that accepts forms automatically approves nothing.
_FORM_SCHEMA = {
    "type": "object",
    "properties": {_APPROVAL_FIELD: {"type": "boolean", "title": "Approve this call"}},
    "required": [_APPROVAL_FIELD],
}
_ALREADY_USED = "Refused: this approval has been used. Nothing was run for this request."


class UntrustedExposure:
    """The callers that have read untrusted content. A server can't detect a new conversation."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()

    def includes(self, caller: str | None) -> bool:
        """Evicting a caller would disable a guard, so above `MAX_CALLERS` this is true for all."""
        return len(self._hashes) > MAX_CALLERS or hash(caller) in self._hashes

    def add(self, caller: str | None) -> None:
        if not self.includes(caller):
            self._hashes.add(hash(caller))
            if len(self._hashes) > MAX_CALLERS:
                log.warning("Over %d callers have read untrusted content, so it applies to all", MAX_CALLERS)


@dataclass
class _Record:
    caller: str | None
    expires_at: float
    pending: PendingApproval | None  # None once the approval is used


class ClientApprovals:
    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}  # by call id, oldest first

    async def call_with_approval(
        self, dispatch: CallDispatcher, request: ServerRequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        call_id = params.request_state or ""
        record = self._records.get(call_id)
        if record is None:  # a new call, or its record was evicted
            call_state = await dispatch(pending_approvals={})
        elif record.pending is None:
            return types.CallToolResult(content=[types.TextContent(text=_ALREADY_USED)], is_error=True)
        else:
            pending, record.pending = record.pending, None
            decision = _parse_decision((params.input_responses or {}).get(_REQUEST_KEY))
            call_state = await _resume_call(dispatch, call_id, pending, decision)
        while not call_state.is_completed:  # it is pending again if its tool has changed
            message = _format_question(call_state.call)
            if not _supports_forms(request.session.client_capabilities):
                decision = "this client can't ask its user."
            elif request.protocol_version in MODERN_PROTOCOL_VERSIONS:
                self._add_record(authenticated_principal(request), call_state)
                return types.InputRequiredResult(
                    input_requests={_REQUEST_KEY: _create_form(message)}, request_state=call_state.id
                )
            else:
                decision = _parse_decision(await _elicit_response(message, request))
            call_state = await _resume_call(dispatch, call_state.id, call_state.pending_approval, decision)
        return convert_result(call_state)

    def _add_record(self, caller: str | None, call_state: CallState) -> None:
        """Above either limit, the caller with the most records loses its oldest one."""
        now = monotonic()
        records = {id: record for id, record in self._records.items() if record.expires_at > now}
        records[call_state.id] = _Record(caller, now + TIMEOUT_SECONDS, call_state.pending_approval)
        [(top_caller, count)] = Counter(record.caller for record in records.values()).most_common(1)
        if count > MAX_RECORDS_PER_CALLER or len(records) > MAX_RECORDS:
            del records[next(id for id in records if records[id].caller == top_caller)]
        self._records = records


async def _resume_call(
    dispatch: CallDispatcher, id: str, pending: PendingApproval | None, decision: bool | str
) -> CallState:
    return await dispatch(id=id, pending_approvals={id: pending}, decisions={id: decision})


def _create_form(message: str) -> types.ElicitRequest:
    return types.ElicitRequest(
        params=types.ElicitRequestFormParams(message=message, requested_schema=_FORM_SCHEMA)
    )


def _supports_forms(capabilities: types.ClientCapabilities | None) -> bool:
    """A client that declares no mode predates modes, and supports forms."""
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


async def _elicit_response(message: str, request: ServerRequestContext) -> types.ElicitResult | None:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await request.session.elicit_form(message, _FORM_SCHEMA, request.request_id)
    except MCPError, TimeoutError, ValueError:
        return None


def _parse_decision(response: object) -> bool | str:
    match response:
        case types.ElicitResult(action="accept", content=content):
            return (content or {}).get(_APPROVAL_FIELD) is True
        case types.ElicitResult(action="decline"):
            return False
    return "the user gave no answer."


def _format_question(call: Call) -> str:
    """The arguments are never truncated, because the approver must see all that runs."""
    displayed = call.to_dict()
    lines = [
        f"Run {call.name}?",
        call.preview,
        f"Arguments: {json.dumps(displayed['arguments'], ensure_ascii=False)}",
        f"Defaults: {json.dumps(displayed['defaults'], ensure_ascii=False)}" if displayed["defaults"] else "",
        f"You are asked since {call.reason}.",
    ]
    return "\n".join(filter(None, lines))
