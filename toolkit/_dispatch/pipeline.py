"""The pipeline that takes each `tool_use` block of a response to its `tool_result`."""

from collections.abc import Mapping, Sequence
from typing import Any
lazy from difflib import get_close_matches

lazy from anthropic.types import ContentBlock, Message
lazy from anthropic.types.beta import BetaContentBlock, BetaMessage

from toolkit._dispatch.call import ApprovalRequired, Outcome
from toolkit._dispatch.context import CallContext, PerCall
from toolkit._dispatch.invocation import Route
from toolkit._dispatch.outcomes import (
    NOT_PERMITTED,
    create_denied_outcome,
    create_not_run_outcome,
    create_unexecuted_outcome,
)
from toolkit._dispatch.permissions import find_hidden_tools
from toolkit._dispatch.results import create_error_outcome
from toolkit._dispatch.scheduler import Scheduler
from toolkit._dispatch.state import CallState, Settings, Turn, log
from toolkit._exceptions import ContextError
from toolkit._results.blocks import count_chars
from toolkit._results.sources import MAX_READ_CHARS
from toolkit._results.truncation import compute_fair_share
from toolkit._runtime.interrupts import count_cancel_requests, record_signal_handlers
from toolkit._runtime.runtimes import Runtime
from toolkit._schema.inputs import CALL_METADATA_KEY, CallMetadata, InvalidInputError
from toolkit._schema.nodes import format_value
from toolkit._tools.compiled import CompiledTool
lazy from toolkit._dispatch.approvals import approve_calls

type Block = ContentBlock | Mapping[str, object]
type Response = Message | Block | Sequence[Block]
type BetaResponse = BetaMessage | BetaContentBlock | Sequence[BetaContentBlock]

DEFAULT_MAX_TURN_CHARS = 400_000
ANY_CALLER = {"type": "direct"}  # marks a call that isn't from Claude's API


class Pipeline:
    """A dispatcher's settings and a snapshot of its registry's tools."""

    def __init__(self, compiled: list[CompiledTool], settings: Settings) -> None:
        self.compiled = compiled
        self.settings = settings
        self.tools = {tool.name: _apply_settings(tool, settings) for tool in compiled}
        self.routes = {name: Route(tool, settings) for name, tool in self.tools.items()}
        self._restricted_tools = [tool for tool in compiled if tool.guards.context_only_checks]
        self._tool_names_by_parameter = {
            name: tool.name
            for tool in compiled
            if CALL_METADATA_KEY not in tool.inputs.injected
            for name in (*tool.inputs.get_settable_names(), *tool.guards.from_claude)
        }
        self._may_suspend_or_replay = settings.journal is not None or any(tool.approval for tool in compiled)
        self.context = CallContext(settings.context)
        self.merge_context(settings.context)  # validates the keys

    async def process_calls(self, call_states: list[CallState], turn: Turn, scheduler: Scheduler) -> None:
        """Complete every call, even if interrupted, unless it raises `ApprovalRequired` or `ContextError`.

        A step that sets `early_outcome` makes its call skip the later steps. All calls pass validation and
        approval before any runs, so those two exceptions are raised before any side effect.
        """
        record_signal_handlers()
        cancel_count = count_cancel_requests() if turn.runtime.on_loop else 0
        try:
            for call_state in call_states:
                try:
                    error = resolve_tool(call_state, self.routes)
                    error = call_state.early_outcome or error or _validate_call(call_state)
                except ContextError:
                    # A user to whom the tool is not offered need not have its injected values.
                    if call_state.call.name not in await self.find_hidden_tools(turn.context, turn.runtime):
                        raise
                    error = create_denied_outcome(NOT_PERMITTED)
                if error:
                    call_state.early_outcome = await self._mask_hidden_tool_error(call_state, error)
            checks_all_calls = turn.untrusted or turn.pending_approvals or turn.decisions is not None
            if checks_all_calls or self._may_suspend_or_replay:
                await approve_calls(call_states, bool(checks_all_calls))
            if turn.before_running:
                await turn.before_running()
            await scheduler.run_calls(call_states, turn, cancel_count)
        except ApprovalRequired, ContextError:
            raise
        except BaseException as interrupt:
            await scheduler.interrupt(call_states, may_suspend=not isinstance(interrupt, GeneratorExit))
            raise
        if len(call_states) > 1:
            enforce_turn_limit(call_states, self.settings.max_turn_chars)

    async def _mask_hidden_tool_error(self, call_state: CallState, error: Outcome) -> Outcome | None:
        """An error must reveal neither the name nor the parameters of a hidden tool."""
        if error.status in ("not_run", "unknown"):
            return error
        hidden = await self.find_hidden_tools(call_state.turn.context, call_state.turn.runtime)
        if call_state.call.name in hidden:
            return create_denied_outcome(NOT_PERMITTED)
        if hidden and call_state.call.tool is None:
            return resolve_tool(
                call_state, {name: self.routes[name] for name in self.routes if name not in hidden}
            )
        return error

    async def find_hidden_tools(self, context: CallContext, runtime: Runtime) -> set[str]:
        """Return the names of the tools that are not offered to `context`."""
        return await find_hidden_tools(self._restricted_tools, context, runtime)

    def merge_context(self, context: Mapping[str, object] | None) -> CallContext:
        """Raises `ContextError` for a key that Claude can also set, which indicates a missing `inject`."""
        if not context:
            return self.context
        for name in context:
            if tool_name := self._tool_names_by_parameter.get(name):
                raise ContextError(
                    f"context has {name!r}, but Claude can set that parameter of {tool_name}. "
                    f"Add inject=[{name!r}] to the tool or its registry, or rename the key."
                )
        return CallContext({**self.context.raw_values, **context})


def _apply_settings(tool: CompiledTool, settings: Settings) -> CompiledTool:
    tool = tool.with_defaults(settings.tool_defaults)
    if settings.max_turn_chars:
        return tool.with_result_limit(settings.max_turn_chars)
    return tool


def parse_calls(response: Response | BetaResponse, turn: Turn) -> list[CallState]:
    """Return a state for each distinct `tool_use` id. Calls that must not run are already skipped."""
    content, stop_reason = _get_content(response)
    call_states: dict[str, CallState] = {}
    for item in content:
        block = _get_fields(item)
        if block["type"] == "tool_use" and block["id"] not in call_states:
            call_states[block["id"]] = CallState(block, turn)
        elif block["type"] == "fallback":
            _skip_calls(call_states, "the model that made this call then declined the request.")
    if stop_reason != "tool_use":
        reason = f"the response's stop_reason was {stop_reason}, not tool_use, so it may be incomplete."
        _skip_calls(call_states, reason)
    return [*call_states.values()]


def _skip_calls(call_states: dict[str, CallState], reason: str) -> None:
    for call_state in call_states.values():
        call_state.skip(create_not_run_outcome(reason))


def _get_content(response: object) -> tuple[Any, str]:
    """Return the blocks and the stop reason, which is `tool_use` for bare blocks."""
    if type(response) is list or type(response) is tuple:
        return response, "tool_use"
    fields = _get_fields(response)
    if "stop_reason" in fields or fields.get("type") == "message":
        return fields["content"], fields.get("stop_reason") or "null"
    if "role" in fields:
        return () if isinstance(fields["content"], str) else fields["content"], "tool_use"
    return [fields], "tool_use"


def _get_fields(value: object) -> Mapping[str, Any]:
    """An SDK object's fields are read in place, since dumping it would cost more than the call."""
    if type(value) is dict:
        return value
    fields: Mapping[str, Any] = getattr(value, "__dict__", {})
    if "type" in fields:
        return fields
    if isinstance(value, Mapping):
        return value
    raise TypeError(f"Expected a message, a content block or a list of blocks, not {type(value).__name__}.")


def enforce_turn_limit(call_states: list[CallState], max_turn_chars: int | None) -> None:
    """Truncate the longest results to one length, so that their total is at most `max_turn_chars`.

    Results for code execution callers are exempt, because they never enter the context window.
    """
    char_counts = {
        call_state: count_chars(call_state.outcome.content)
        for call_state in call_states
        if call_state.is_completed and not call_state.is_from_code
    }
    share = compute_fair_share([*char_counts.values()], max_turn_chars or DEFAULT_MAX_TURN_CHARS)
    for call_state, char_count in char_counts.items():
        if char_count > share:
            call_state.truncate_result(share)


def resolve_tool(call_state: CallState, routes: Mapping[str, Route]) -> Outcome | None:
    """Return an outcome if the tool is unknown, or does not accept the caller."""
    name = call_state.call.name
    offered = call_state.turn.offered_tool_names
    if toolset := call_state.block.get("toolset_name"):
        text = f"Unknown tool {format_value(name)}: nothing here runs {format_value(toolset)}."
        return create_unexecuted_outcome("invalid", text)
    if name not in routes or (offered is not None and name not in offered):
        hint = _suggest_names(name, [key for key in routes if offered is None or key in offered])
        return create_unexecuted_outcome("invalid", f"Unknown tool {format_value(name)}. {hint}")
    route = call_state.route = routes[name]
    tool = call_state.tool = route.tool
    call_state.call.tool = tool.source
    return _check_caller(call_state) if tool.allowed_callers else None


def _suggest_names(name: str, offered_names: list[str]) -> str:
    if close_matches := get_close_matches(str(name)[:200], offered_names, cutoff=0.5):
        return f"Did you mean: {', '.join(close_matches)}?"
    return f"The tools include: {', '.join(offered_names[:20]) or 'none'}."


def _check_caller(call_state: CallState) -> Outcome | None:
    """The API does not enforce `allowed_callers`."""
    if call_state.is_from_code:
        if not call_state.tool.has_code_caller:
            return create_denied_outcome("this tool can't be called from code. Call it directly.")
    elif "direct" not in call_state.tool.allowed_callers and call_state.block.get("caller") is not ANY_CALLER:
        return create_denied_outcome("this tool can only be called from code execution.")
    return None


def _validate_call(call_state: CallState) -> Outcome | None:
    """Return an outcome if the input is invalid. Raises `ContextError` if the context is."""
    call, tool = call_state.call, call_state.tool
    if call_state.route.keys.requested:
        call_state.injected = _get_injected_values(call_state)
        if CALL_METADATA_KEY in call_state.injected and (conflict := _check_context_conflict(call_state)):
            return conflict
    call._is_plain = call_state.turn.plain_schemas or tool.strict is False
    try:
        if framework := call_state.turn.framework:
            arguments = framework.call_in_savepoints(call_state.parse_input, call.input, call._is_plain)
        else:
            arguments = call_state.parse_input(call.input, call._is_plain)
        call_state.arguments, call.arguments = arguments
        call._compiled = tool
        return None
    except InvalidInputError as error:
        return create_unexecuted_outcome(
            "invalid", f"Invalid input for {tool.name}; it was not run.\n{error}", error
        )
    except BaseException as error:
        validator_error = error
    return create_error_outcome(call_state, validator_error, "was not run, because checking its input failed")


def _get_injected_values(call_state: CallState) -> dict[str, object]:
    tool, route, turn = call_state.tool, call_state.route, call_state.turn
    context = turn.context.raw_values
    if CALL_METADATA_KEY in tool.inputs.injected:
        max_chars = MAX_READ_CHARS if turn.settings.pages or tool.result else tool.max_result_chars
        context = {**context, CALL_METADATA_KEY: CallMetadata(turn.context, max_chars)}
    if missing := [repr(key) for key in route.keys.required if key not in context]:
        raise ContextError(f"{tool.name} needs {', '.join(missing)} in context=. Nothing was run.")
    if route.is_remote and any(type(context[key]) is PerCall for key in tool.inputs.injected):
        raise ContextError(
            f"{tool.name} runs on the executor, where a PerCall can't be opened. Open it inside the tool."
        )
    return {key: context[key] for key in route.keys.requested if key in context}


def _check_context_conflict(call_state: CallState) -> Outcome | None:
    """An imported tool's parameter names are external, so a conflict denies only its own calls."""
    conflicts = call_state.tool.inputs.get_settable_names().intersection(call_state.turn.context.raw_values)
    if not conflicts:
        return None
    name = min(conflicts)
    message = (
        f"context has {name!r}, which is also a parameter of {call_state.tool.name} that Claude can set."
        f" If it is something else, such as a credential for headers=, rename the key. If it is that"
        f" parameter's value, add inject=[{name!r}]."
    )
    log.error("Call %s was denied: %s", call_state.id, message)
    return create_denied_outcome(f"the application has a mistake. Its {message}", ContextError(message))
