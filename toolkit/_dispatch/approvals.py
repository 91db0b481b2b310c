"""The approval step: whether a call needs a decision, and applying that decision.

A decision comes from the turn's `decisions`, or else from the dispatcher's `approve` hook. With neither, the
call is suspended, and no call of its response runs. A decision applies only to the call as it was displayed.
"""

import json
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from decimal import Decimal
from functools import partial

from toolkit._credentials import PLACEHOLDER
from toolkit._dispatch.call import Answer, ApprovalRequired, Approve, Outcome, is_approval
from toolkit._dispatch.claims import is_journalled, read_outcome
from toolkit._dispatch.hooks import apply_policy, call_hook, copy_call
from toolkit._dispatch.invocation import invoke_tool
from toolkit._dispatch.outcomes import ARGUMENTS_CHANGED, create_denied_outcome, create_not_run_outcome
from toolkit._dispatch.permissions import check_permissions, has_changed_arguments
from toolkit._dispatch.results import create_error_outcome
from toolkit._dispatch.scheduler import run_with_timeout
from toolkit._dispatch.state import CallState
from toolkit._extensions import call_in_savepoints
from toolkit._runtime.interrupts import capture_error
from toolkit._schema.inputs import InvalidInputError
from toolkit._schema.nodes import ErrorDetail, to_jsonable
from toolkit._types import JSONObject
lazy from toolkit._dispatch.arguments import iter_strings
lazy from toolkit._dispatch.pending import PendingApproval

_NEEDS_APPROVAL = "this tool needs approval"
_NOT_APPROVED = "the call was not approved."


async def approve_calls(call_states: list[CallState], checks_all_calls: bool) -> None:
    """Replay each call that the journal has, or else get its approval. Raises `ApprovalRequired`.

    Unless `checks_all_calls` is true, only a tool with `approval=` needs one.
    """
    for call_state in call_states:
        if call_state.early_outcome:
            continue
        may_need_approval = checks_all_calls or call_state.tool.approval
        # No approver, policy or listener may receive a replayed call.
        has_receiver = may_need_approval or call_state.turn.settings.policies or call_state.turn.listener
        if has_receiver and is_journalled(call_state):
            call_state.skip(await read_outcome(call_state))
        if may_need_approval and not call_state.early_outcome:
            call_state.skip(await _seek_approval(call_state))
    if pending_calls := [call_state.call for call_state in call_states if call_state.pending_approval]:
        raise ApprovalRequired(pending_calls)


async def _seek_approval(call_state: CallState) -> Outcome | None:
    """Return an outcome if the call must not run. Without a decision, set `call_state.pending_approval`."""
    call, decisions = call_state.call, call_state.turn.decisions or {}
    call.reason = await _get_approval_reason(call_state)
    if not call.reason and call.id not in decisions:
        return None
    pending, is_stale = _find_pending_approval(call_state)
    decision = decisions.get(call.id, True)
    if not (is_approval(decision) or isinstance(decision, Answer)):
        call.preview = pending.preview if pending else None
        return _apply_decision(call_state, decision)
    if is_stale:
        call.reason = call.reason or _NEEDS_APPROVAL
        pending = None
    if pending and not call_in_savepoints(pending.restore_call, call_state):
        return create_denied_outcome(ARGUMENTS_CHANGED)
    call_state.displayed_snapshot = call._take_snapshot()
    if call.id in decisions and not is_stale:
        return _apply_decision(call_state, decision)
    return await _run_preflight(call_state) or await _request_decision(call_state, pending)


async def _get_approval_reason(call_state: CallState) -> str | None:
    turn, approval = call_state.turn, call_state.tool.approval
    if pending := (turn.pending_approvals or {}).get(call_state.id):
        return pending.reason  # even if its tool no longer needs approval
    if turn.untrusted and call_state.tool.requires_approval_if_untrusted:
        return "the conversation holds untrusted outside content, and this tool is not read_only"
    if callable(approval):
        value, _ = await call_hook(approval, turn.runtime, copy_call(call_state.call))
        approval = value is not False  # an exception or a missing return value requires approval
    return _NEEDS_APPROVAL if approval else None


def _find_pending_approval(call_state: CallState) -> tuple[PendingApproval | None, bool]:
    """Return the record of what was displayed, and whether the call must be displayed again.

    It must if its tool has changed, or if the record is gone. If this dispatcher never displayed the id,
    another worker or the application did, so its decision applies. That excludes a tool with a preview, which
    must be compared with the displayed one.
    """
    turn = call_state.turn
    if turn.pending_approvals is None:
        records = turn.settings.displayed_calls.get(call_state.id)
        pending = records.get(call_state.fingerprint) if records else None
        needs_record = records is not None or bool(call_state.tool.guards.preview)
    else:
        pending, needs_record = turn.pending_approvals.get(call_state.id), False
    return pending, not pending.matches_definition(call_state) if pending else needs_record


async def _run_preflight(call_state: CallState) -> Outcome | None:
    """Run the policies, `allow` and `preview`, so that no approver is asked about a denied call."""
    call_state.call.awaiting_approval = True
    denial = await apply_policy(call_state)
    if denial is None and call_state.tool.guards.all:
        denial = await _run_dry_run(call_state)
    call_state.call.awaiting_approval = False
    return denial or _verify_arguments(call_state)


async def _run_dry_run(call_state: CallState) -> Outcome | None:
    """Evaluate `allow` and `preview` where the call would run, inside its `wrap`, and set `call.preview`."""
    checked = copy(call_state)  # after a timeout, the dry run may still write to it
    _, error = await capture_error(run_with_timeout(partial(check_permissions, invoke_tool), checked))
    if error is not None:
        return create_error_outcome(checked, error, "was not run, because checking it failed")
    if not checked.passed_checks:
        return create_not_run_outcome("checking the call took too long.")
    call_state.call.preview = checked.current_preview
    return None


def _verify_arguments(call_state: CallState) -> Outcome | None:
    return create_denied_outcome(ARGUMENTS_CHANGED) if has_changed_arguments(call_state) else None


async def _request_decision(call_state: CallState, pending: PendingApproval | None) -> Outcome | None:
    turn = call_state.turn
    if approve := turn.settings.approve:
        hook = partial(turn.runtime.offload, approve) if turn.runtime.on_loop else approve  # it may block
        decision, error = await call_hook(hook, turn.runtime, call_state.call)
        return _apply_decision(call_state, decision, error)
    pending = call_state.pending_approval = pending or call_in_savepoints(
        PendingApproval.from_call, call_state
    )
    call_state.log_event(f"it awaits approval, since {call_state.call.reason}")
    if turn.pending_approvals is None:
        turn.settings.displayed_calls.complete(call_state.id, {call_state.fingerprint: pending})
    return None


def _apply_decision(
    call_state: CallState, decision: object, error: BaseException | None = None
) -> Outcome | None:
    """`error` is the exception of an approver that returned no decision."""
    call_state.was_decided = True
    if isinstance(decision, Answer):
        call_state.user_answer = decision
    elif isinstance(decision, str) and decision.strip():
        return create_denied_outcome(f"{_NOT_APPROVED} Reason: {decision}")
    elif not is_approval(decision):
        return create_denied_outcome(_NOT_APPROVED, error)
    elif isinstance(decision, Approve) and decision.input:
        return _verify_arguments(call_state) or call_in_savepoints(_apply_edit, call_state, decision.input)
    return None


def _apply_edit(call_state: CallState, edit: Mapping[str, object]) -> Outcome | None:
    """Replace each parameter that `edit` changes. The others keep their displayed values."""
    call, inputs = call_state.call, call_state.tool.inputs
    try:
        changes = _find_changes(call_state, to_jsonable(edit, secrets=True))
        if not changes:
            return None
        input = call._decode_input() | changes
        validated, effective = call_state.parse_input(input, is_plain=True)  # the approver saw the plain form
    except Exception as error:
        # A validation error quotes the value, so it is omitted if the schema has a secret (`writeOnly`).
        is_shown = isinstance(error, InvalidInputError) and "'writeOnly'" not in repr(
            inputs.build_plain_schema()
        )
        reason = "the user approved the call with a change to its input, which is not valid."
        return create_denied_outcome(f"{reason}\n{error if is_shown else type(error).__name__}")
    unchanged = call.arguments.keys() - map(inputs.get_parameter_name, changes)
    call_state.state_before_edit = copy(call_state)
    call_state.arguments = validated | {
        name: value for name, value in call_state.arguments.items() if name in unchanged
    }
    arguments = frozendict(effective, **{name: call.arguments[name] for name in unchanged})
    # A new `Call`, so that the one which the approver received is unchanged.
    call = call_state.call = replace(call, arguments=arguments, input=input, _is_plain=True)
    call_state.displayed_snapshot = call._take_snapshot()
    redacted = call.to_dict()["arguments"]
    call_state.edit = {key: redacted.get(key) for key in changes}
    return None


def _find_changes(call_state: CallState, edit: JSONObject) -> JSONObject:
    """`edit` may repeat all of the displayed arguments, including their placeholders."""
    displayed = call_state.call.to_dict()["arguments"]
    properties = call_state.tool.inputs.root.by_name_or_key
    changes = {}
    for key, value in edit.items():
        name = properties[key].name if key in properties else key
        if name in displayed and _tag_numbers(value) == _tag_numbers(displayed[name]):
            continue
        if PLACEHOLDER in iter_strings(value):
            message = f"contains {PLACEHOLDER}, but a changed parameter needs its complete value"
            raise InvalidInputError([ErrorDetail((key,), message)])
        changes[name] = value
    return changes


def _tag_numbers(data: object) -> object:
    """Return a copy of JSON `data` in which `1` equals `1.0`, but not `True`."""

    def tag_number(text: str) -> object:
        return "number", Decimal(text)

    return json.loads(json.dumps(data), parse_int=tag_number, parse_float=tag_number)
