"""Recording the results of calls in a history, and reconciling unknown outcomes with the journal.

An outcome is unknown if the call timed out, its worker was killed, or another worker has claimed it.
"""

import time
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from toolkit._conversation.history import History
from toolkit._conversation.messages import (
    Block,
    get_blocks,
    is_error,
    is_running,
    make_result_block,
    make_user_message,
    map_blocks,
    omit_key,
)
from toolkit._conversation.saved_format import CallRecord
from toolkit._dispatch import claims, outcomes
from toolkit._dispatch.call import Outcome
from toolkit._dispatch.pipeline import Pipeline, resolve_tool
from toolkit._dispatch.state import CallState, Turn
from toolkit._results.blocks import UNTRUSTED_LABEL
from toolkit._types import JSONObject


class CallResult(NamedTuple):
    block: Block
    record: CallRecord = CallRecord()
    is_untrusted: bool = False


def record_results(history: History, results: list[CallResult], **fields: object) -> None:
    """Record `results`, and set `fields` in the same update.

    Results for the last turn are appended. One for a running call becomes a late result. Any other replaces
    the call's earlier result.
    """
    if not results:
        return
    history.untrusted |= any(result.is_untrusted for result in results)
    blocks = {result.block["tool_use_id"]: result.block for result in results}
    records = history.call_records | {result.block["tool_use_id"]: result.record for result in results}
    if blocks.keys() == {call["id"] for call in history.unanswered_calls}:
        messages = [*history.messages, make_user_message(list(blocks.values()))]
        fields |= {"messages": messages, "invalid_inputs": {}}
        fields |= {"pending": {}, "decisions": {}, "context_keys": []}
    else:
        fields["late_results"] = _update_earlier_calls(history, blocks, records)
    default = CallRecord()  # most calls run with Claude's input
    history.update(call_records={id: record for id, record in records.items() if record != default}, **fields)


def _update_earlier_calls(
    history: History, blocks: dict[str, Block], records: dict[str, CallRecord]
) -> list[Block]:
    """Replace the results that were sent, and return the new `late_results`."""

    def replace_result(old: Block) -> Block:
        new = blocks.get(old["tool_use_id"])
        if new is None or is_running(old):
            return old
        return _to_late_result(new) if "status" in old else new

    async_calls = history.async_calls
    late_results = {block["tool_use_id"]: block for block in history.late_results}
    for call, is_open in async_calls:
        id = call["id"]
        if id in blocks and len(async_calls) > 1:  # a late result must then identify its call
            content = outcomes.add_job_label(format_call_label(call, records[id].edit), blocks[id]["content"])
            blocks[id] = blocks[id] | {"content": content}
        if id in blocks and (is_open or id in late_results):
            late_results[id] = _to_late_result(blocks.pop(id))
    if blocks:
        history.rewrite_messages(lambda message: map_blocks(message, replace_result, "tool_result"))
    return list(late_results.values())


def _to_late_result(result: Block) -> Block:
    """Convert the result of a call that was reported as running. The API rejects `status` with `is_error`."""
    return omit_key(result, "is_error") | {"status": "failed" if is_error(result) else "completed"}


def format_call_label(call: Mapping[str, Any], edit: JSONObject | None = None) -> str:
    return outcomes.format_job(call["name"], call["input"] | (edit or {}))


def make_placeholder_result(history: History, reason: str, result: Block) -> Block:
    """Replace a result that can't be sent. The text still says whether the call ran, and with which edit."""
    record = history.get_call_record(result["tool_use_id"])
    if is_running(result):
        text = outcomes.format_still_running("This call")
    else:
        text = outcomes.format_omitted_result(reason, record.ran, record.from_user, is_error(result))
    return result | {"content": outcomes.add_notes(text, record.edit, record.from_user)}


def has_untrusted_content(blocks: list[Block], untrusted_tools: Container[str] = ()) -> bool:
    for block in blocks:
        match block["type"]:
            case "web_search_tool_result" | "web_fetch_tool_result" | "mcp_tool_result":
                return True
            case "tool_use" if block["name"] in untrusted_tools:
                return True
            case "tool_result" if UNTRUSTED_LABEL in str(block.get("content"))[:200]:
                return True
    return False


def get_first_result(state: CallState) -> CallResult:
    """Return the result that directly follows the call. That of a background call says that it is running."""
    result = get_current_result(state)
    if not state.in_background:
        return result
    text = outcomes.format_still_running(format_call_label(state.block, state.edit))
    return result._replace(
        block=make_result_block(state.id, outcomes.add_notes(text, state.edit), status="running")
    )


def get_current_result(state: CallState) -> CallResult:
    """An unfinished call is reported as unknown, since this process may still run it."""
    if state.is_completed:
        return CallResult(state.result, _create_record(state, state.outcome), state.has_untrusted_result)
    # A journal's entry could override the early outcome.
    early_outcome = state.early_outcome if state.turn.settings.journal is None else None
    outcome = state.annotate_outcome(early_outcome or outcomes.create_claimed_outcome())
    return CallResult(state.build_result(outcome), _create_record(state, outcome))


def _create_record(state: CallState, outcome: Outcome) -> CallRecord:
    if outcome.ran is not None or state.turn.settings.journal is None or not claims.is_journalled(state):
        return CallRecord(outcome.ran, outcome.edit, outcome.from_user)
    # A call from `messages=` may have run without a claim. Any other needs one.
    needs_claim = not state.is_completed or state.may_be_duplicate
    if needs_claim and not (state.is_claimed or outcome.replayed):
        return CallRecord(None, outcome.edit, journal_query="claim", day=_get_day())
    return CallRecord(None, outcome.edit, journal_query="recall")


async def reconcile_calls(history: History, pipeline: Pipeline, turn: Turn, start: int) -> None:
    """Correct the unknown results from index `start` on, and queue a notice for each that Claude has seen."""
    if pipeline.settings.journal is None:
        return
    results, notices = [], []
    unanswered_start = history.unanswered_start
    for call, index in _find_unknown_calls(history, start):
        state = CallState(call, turn)
        resolve_tool(state, pipeline.routes)
        record = history.call_records[state.id]
        outcome = await _query_journal(state, record)
        if outcome is None:
            continue
        # An unknown outcome now has a claim, so a missing entry later would only mean that it was pruned.
        updated = CallRecord(
            outcome.ran, outcome.edit, outcome.from_user, "recall" if outcome.ran is None else None
        )
        if outcome.ran is not None or outcome.edit != record.edit:
            is_untrusted = state.complete(outcome).untrusted
            results.append(CallResult(state.result, updated, is_untrusted))
        elif updated != record:
            history.call_records = history.call_records | {state.id: updated}
        if outcome.ran is not None and index < unanswered_start:
            notices.append(outcomes.format_resolved_note(state.id, outcome.ran))
    record_results(history, results)
    for notice in notices:
        history.queue_internal_message(notice)


def _find_unknown_calls(history: History, start: int) -> list[tuple[Block, int]]:
    """Return each call to reconcile, with the index of the message that has its final result."""
    ids = {id for id, record in history.call_records.items() if record.journal_query}
    if not ids:
        return []
    messages = [*history.messages, {"content": history.late_results}]
    indexes = {
        result["tool_use_id"]: index
        for index in range(start, len(messages))
        for result in get_blocks([messages[index]], "tool_result")
        if result["tool_use_id"] in ids and not is_running(result)
    }
    return [(call, indexes[call["id"]]) for call in get_blocks(messages, "tool_use") if call["id"] in indexes]


async def _query_journal(state: CallState, record: CallRecord) -> Outcome | None:
    outcome: Outcome | None
    if (
        record.journal_query == "claim" and _get_day() - record.day <= 1
    ):  # an older entry may have been pruned
        state.edit = record.edit or None
        outcome = await claims.claim_as_not_run(state, outcomes.create_unstarted_outcome())
    else:
        outcome = await claims.read_outcome(state)
    return None if state.journal_failed or state.is_replay_denied else outcome


def _get_day() -> int:
    return int(time.time() // 86_400)
