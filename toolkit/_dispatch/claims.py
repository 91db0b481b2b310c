"""The pipeline's journal steps, which make execution at-most-once across workers and crashes.

Only the worker that holds a call's claim may write its outcome. Other workers replay that outcome, or report
"outcome unknown" until it is written. So a claim that commits after its timeout can only prevent execution.

Entries are JSON:

    {"version": 1, "call": "9f2c...", "result": null, "by": "51d0..."}
    {"version": 1, "call": "9f2c...", "result": {"status": "ok", "content": "Refunded."}, "by": "a7e3..."}

The first is a claim, and the second replaces it. Every release reads `version`, `call` and `result`.
Other keys are optional.
"""

import json
import os
from functools import partial
from typing import Any

from toolkit._dispatch import outcomes
from toolkit._dispatch.call import CallStatus, Outcome
from toolkit._dispatch.permissions import find_hidden_tools
from toolkit._dispatch.state import EVICTED, CallState, log
from toolkit._journals import protocol
from toolkit._runtime.runtimes import Runtime, run_sync
from toolkit._runtime.threads import start_thread
lazy from toolkit._journals.batching import BatchingJournal

VERSION = 1
_NO_JOURNAL = "the journal that keeps calls from running twice can't be reached."


def is_journalled(call_state: CallState) -> bool:
    if call_state.may_be_duplicate:
        return True
    if call_state.turn.settings.journal is None:
        return False
    return not call_state.is_read_only or bool(call_state.tool.approval) or call_state.can_run_in_background


async def read_outcome(call_state: CallState) -> Outcome | None:
    return await _query_journal(call_state, "get")


async def acquire_claim(call_state: CallState) -> None:
    """Acquire the right to run the call, or else skip it with the outcome to report."""
    call_state.skip(await _query_journal(call_state, "claim", _encode_entry(call_state)))
    call_state.is_claimed = call_state.early_outcome is None


async def reconcile_outcome(call_state: CallState, early_outcome: Outcome) -> Outcome:
    """Return the stored outcome if there is one, and otherwise `early_outcome`."""
    if early_outcome.replayed or call_state.journal_failed or not is_journalled(call_state):
        return early_outcome
    if early_outcome.ran is False and (call_state.may_be_duplicate or call_state.was_decided):
        return await claim_as_not_run(call_state, early_outcome)
    stored_outcome = await read_outcome(call_state)
    return early_outcome if stored_outcome is None or call_state.journal_failed else stored_outcome


async def claim_as_not_run(call_state: CallState, early_outcome: Outcome) -> Outcome:
    """Store `early_outcome`, so that no other worker runs the call afterwards."""
    entry = _encode_entry(call_state, call_state.annotate_outcome(early_outcome))
    return await _query_journal(call_state, "claim", entry) or early_outcome


async def record_outcome(call_state: CallState, outcome: Outcome, runtime: Runtime) -> None:
    """Replace the claim with `outcome`. If that fails, a duplicate call gets "outcome unknown"."""
    if outcome.ran is None or not call_state.is_claimed:
        return
    entry = _encode_entry(call_state, outcome)

    async def write_entry(runtime: Runtime) -> None:
        try:
            await _call_journal(call_state, runtime, "complete", entry)
        except Exception:
            log.exception("The result of call %s could not be written to the journal", call_state.id)

    if framework := call_state.turn.framework:
        # If the caller's transaction rolls back, a duplicate call must not replay a success.
        sync_runtime = runtime.to_sync()
        if await framework.defer_until_commit(lambda: run_sync(write_entry(sync_runtime)), runtime.on_loop):
            return
    await write_entry(runtime)


async def _query_journal(call_state: CallState, method_name: str, *own_entry: str) -> Outcome | None:
    """Return the outcome for another worker's entry, or for a journal failure. Every replay passes here."""
    try:
        entry = await _call_journal(call_state, call_state.turn.runtime, method_name, *own_entry)
        if entry is None or entry in own_entry:
            return None
        return await _authorize_replay(call_state, _decode_entry(entry, call_state))
    except Exception as error:
        log.error("The journal failed for call %s, which was not run here", call_state.id, exc_info=error)
        call_state.journal_failed = True
        if call_state.may_be_duplicate:
            return outcomes.create_unverified_outcome(_NO_JOURNAL, error)
        return outcomes.create_not_run_outcome(_NO_JOURNAL, error)


async def _authorize_replay(call_state: CallState, stored: Outcome) -> Outcome:
    """Withhold `stored` from a caller who fails an `allow` check that needs only the context."""
    turn = call_state.turn
    has_checks = call_state.call.tool and call_state.tool.guards.context_only_checks
    if not (has_checks and await find_hidden_tools([call_state.tool], turn.context, turn.runtime)):
        return stored
    call_state.is_replay_denied = True
    note = (
        "" if stored.ran is False else " An earlier call with this id may have run. Its result is not shown."
    )
    status: CallStatus = "unknown" if stored.ran is None else "refused"
    return Outcome(status, f"Refused: {outcomes.NOT_PERMITTED}{note}", replayed=True, ran=stored.ran)


async def _call_journal(call_state: CallState, runtime: Runtime, method_name: str, *entry: str) -> Any:
    """On timeout, an async operation is cancelled, and a blocking one is abandoned on its thread."""
    settings = call_state.turn.settings
    if settings.journal is None:
        return getattr(settings.in_memory_journal, method_name)(
            call_state.id + call_state.fingerprint, *entry
        )
    operation = partial(getattr(settings.journal, method_name), call_state.id, *entry)
    if isinstance(settings.journal, BatchingJournal):  # it enforces the deadline itself
        return await runtime.resolve(await runtime.offload(operation))
    waiter = runtime.to_sync()
    future = start_thread(lambda: run_sync(waiter.resolve(operation())), timeout=protocol.TIMEOUT_SECONDS)

    def wait_for_result() -> object:
        try:
            return future.result(protocol.TIMEOUT_SECONDS)
        finally:
            waiter.cancel()

    return await runtime.offload(wait_for_result)


def _encode_entry(call_state: CallState, outcome: Outcome | None = None) -> str:
    """`by` is a nonce, by which a worker recognizes its own claim after the client retries it."""
    fields = {"version": VERSION, "call": call_state.fingerprint, "result": None, "by": os.urandom(8).hex()}
    if outcome:
        fields["result"] = {"status": outcome.status, "content": outcome.content}
        fields |= {"ran": outcome.ran, "untrusted": outcome.untrusted, "from_user": outcome.from_user}
    if call_state.edit:
        fields["edit"] = call_state.edit
    return json.dumps(fields)


def _decode_entry(entry: str, call_state: CallState) -> Outcome:
    """Return the outcome to replay instead of running the call."""
    if entry == EVICTED:
        text = "Outcome unknown: this call was already decided, and its result is gone. It was not run again."
        return Outcome("unknown", text, replayed=True, ran=None)
    fields = json.loads(entry)
    if fields["version"] != VERSION:
        raise ValueError(f"The journal entry has format {fields['version']}. Upgrade claude-toolkit.")
    if fields["call"] != call_state.fingerprint:
        return outcomes.create_denied_outcome("this call id was already used with other arguments.")
    result, edit = fields["result"], fields.get("edit")
    if result is None:
        content = outcomes.add_notes(outcomes.create_claimed_outcome().content, edit)
        return Outcome("unknown", content, replayed=True, ran=None, edit=edit)
    ran = fields.get("ran", result["status"] in ("ok", "error"))
    return Outcome(
        result["status"],
        result["content"],
        replayed=True,
        # Older entries lack this key. If the tool is no longer registered, assume untrusted content.
        untrusted=fields.get("untrusted", ran and call_state.call.tool is None),
        ran=ran,
        edit=edit,
        from_user=fields.get("from_user", False),
    )
