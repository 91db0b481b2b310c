"""Answering the calls of a conversation's last turn.

Every call gets a result, unless the turn is suspended for approval. If an interrupt occurs before the results
are recorded, the next exchange records them.

A background call outlasts its turn. Claude first gets a result with the status "running", then a late result.
A call that was running when the conversation was saved is reported as unknown after loading, until the
journal has its result. It never runs again.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf

from toolkit._conversation.context_keys import KeyRecorder, require_keys
from toolkit._conversation.events import ReplyStatus
from toolkit._conversation.history import History
from toolkit._conversation.messages import (
    Block,
    find_async_calls,
    get_blocks,
    make_result_block,
    to_json_value,
)
from toolkit._conversation.request_view import inline_late_results
from toolkit._conversation.results import (
    CallResult,
    format_call_label,
    get_current_result,
    get_first_result,
    record_results,
)
from toolkit._conversation.saved_format import CallRecord
from toolkit._dispatch import outcomes
from toolkit._dispatch.call import ApprovalRequired, Call, Decision, Outcome, is_approval
from toolkit._dispatch.context import CallContext
from toolkit._dispatch.pending import parse_decision, serialize_decisions
from toolkit._dispatch.pipeline import Pipeline, enforce_turn_limit, parse_calls
from toolkit._dispatch.scheduler import Scheduler
from toolkit._dispatch.state import CallState, Turn
from toolkit._exceptions import ContextError
from toolkit._runtime.runtimes import Runtime

_WAIT_INTERRUPTED = "The wait was cut short."
_JOURNAL_REQUIRED_MESSAGE = (
    "Approving a call in a loaded conversation needs a journal, or the same saved state could run it twice. "
    'Pass Dispatcher(tools, journal=SQLiteJournal("calls.db")) as the tools.'
)


class Calls:
    """A method that answers a turn returns the status that ends the reply, or None to continue."""

    final: Outcome | None = None  # of the call that ended the reply
    _states: list[CallState] | None = None  # the calls whose results are not yet in the history
    _wait_result = _WAIT_INTERRUPTED  # the result of that turn's `wait`

    def __init__(self, history: History, runtime: Runtime) -> None:
        self._history = history
        self._scheduler = Scheduler(runtime)
        self._tool_changes = _collect_tool_changes(get_blocks(history.messages))
        self._was_loaded = bool(history.pending)  # so another process may have the same turn
        self._decisions = {id: parse_decision(saved) for id, saved in history.decisions.items()}
        self.background = Background(history, self._scheduler)

    def begin(self, pipeline: Pipeline, turn: Turn) -> None:
        """Start an exchange. `turn` has the fields that all its turns share."""
        self._finish_turn()
        self._pipeline = pipeline
        self._turn = turn
        self._scheduler.listener = turn.listener
        self.background.record_orphaned_calls()
        self.pending_calls: list[Call] = []

    async def answer_new_turn(self, stop_reason: str | None) -> ReplyStatus | None:
        states = self._parse_calls(self._create_turn(), stop_reason)
        is_superseded = len(self._history.queued) > len(self._history.queued_internal_indexes)
        if is_superseded:
            for state in states:
                state.skip(outcomes.create_not_run_outcome(outcomes.SUPERSEDED))
        return await self._answer(states, may_wait=stop_reason == "tool_use" and not is_superseded)

    async def answer_suspended_turn(self, provided: Mapping[str, Decision]) -> ReplyStatus | None:
        """An error in the context or configuration raises, and the turn stays suspended."""
        require_keys(self._turn.context, self._history.context_keys)
        pending, settings = self._history.pending, self._pipeline.settings
        # A call that is not pending can be declined, but not approved, since nobody has seen it.
        decisions = self._decisions | {
            id: decision for id, decision in provided.items() if id in pending or not is_approval(decision)
        }
        states = self._parse_calls(self._create_turn(decisions))
        if self._was_loaded and settings.journal is None:
            if any(is_approval(decisions.get(id, settings.approve is not None)) for id in pending):
                raise ValueError(_JOURNAL_REQUIRED_MESSAGE)
            for state in states:
                tool = self._pipeline.tools.get(state.call.name)
                if state.id not in pending and tool and not tool.read_only:
                    state.skip(outcomes.create_not_run_outcome(outcomes.UNJOURNALLED))
        return await self._answer(states)

    async def close_unanswered(self) -> None:
        """Decline the pending calls. Unanswered calls from `messages=` have an unknown outcome."""
        pending = self._history.pending
        if not self._history.unanswered_calls:
            return
        turn = replace(
            self._create_turn({} if pending else None), offered_tool_names=None, before_running=None
        )
        states = self._parse_calls(turn)
        for state in states:
            if state.id in pending:
                state.skip(outcomes.create_denied_outcome(outcomes.SUPERSEDED))
            state.skip(
                outcomes.create_not_run_outcome(outcomes.SUPERSEDED)
                if pending
                else outcomes.create_interrupted_outcome()
            )
        await self._answer(states, may_wait=False)
        self._history.repair_pairs()  # their ids may be another provider's

    def _create_turn(self, decisions: Mapping[str, Decision] | None = None) -> Turn:
        history = self._history
        self._key_recorder = KeyRecorder(self._turn.context.raw_values)
        # Claude can still ask for a tool that was removed.
        available = history.tools | self._tool_changes
        return replace(
            self._turn,
            context=CallContext(self._key_recorder),
            decisions=decisions,
            untrusted=history.untrusted,
            pending_approvals=history.pending,
            offered_tool_names=set(filter(available.get, available)),
            background_tools=history.background_tool_names,
        )

    def _parse_calls(self, turn: Turn, stop_reason: str | None = "tool_use") -> list[CallState]:
        history = self._history
        waits = _get_wait_calls(history)
        blocks = [block for block in history.unanswered_calls if block not in waits]
        states = parse_calls({"content": blocks, "stop_reason": stop_reason}, turn)
        for state in states:
            if state.id in history.invalid_inputs:
                state.skip(outcomes.create_invalid_json_outcome(history.invalid_inputs[state.id]))
        return states

    async def _answer(self, states: list[CallState], may_wait: bool = True) -> ReplyStatus | None:
        self._states = states
        try:
            if states:
                await self._pipeline.process_calls(states, states[0].turn, self._scheduler)
            self.background.track_calls(states)
            waits = _get_wait_calls(self._history)
            if waits and may_wait and not _find_final_outcome(states):
                self._wait_result = await self.background.run_wait_tool(waits)
        except ApprovalRequired as required:
            self._suspend_turn(states)
            self.pending_calls = required.calls
            return "awaiting_approval"
        except ContextError:
            if self._history.pending:
                self._states = None
            raise
        finally:
            self._finish_turn()
        return self._history.status

    def _suspend_turn(self, states: list[CallState]) -> None:
        # A call that is pending again loses its decision, which was about what was displayed before.
        pending = {state.id: state.pending_approval for state in states if state.pending_approval}
        decisions = states[0].turn.decisions or {}
        self._decisions = {id: decision for id, decision in decisions.items() if id not in pending}
        saved_decisions = to_json_value(serialize_decisions(states, self._decisions))
        self._history.update(
            pending=self._history.pending | pending,
            decisions=saved_decisions,
            context_keys=sorted(self._key_recorder.read_keys.union(self._history.context_keys)),
        )
        self._states = None

    def _finish_turn(self) -> None:
        states = self._states
        if states is None:
            return
        self.background.track_calls(states)
        for state in states:
            if not state.in_background:
                state.interrupt()
        self._record_turn(self._history, states)
        self.final = _find_final_outcome(states) or self.final
        self._wait_result = _WAIT_INTERRUPTED
        self._was_loaded = False
        self._decisions = {}
        self._states = None

    def _record_turn(self, history: History, states: list[CallState]) -> None:
        results = list(map(get_first_result, states))
        for call in _get_wait_calls(history):
            results.append(CallResult(make_result_block(call["id"], self._wait_result)))
        if {result.block["tool_use_id"] for result in results} != {
            call["id"] for call in history.unanswered_calls
        }:
            return  # they are already recorded
        for state, (_, record, _) in zip(states, results, strict=False):
            # Code execution gets a bare result, so a message tells Claude of an edit or of the user's answer.
            if state.is_from_code and (record.edit or record.from_user):
                note = outcomes.format_code_call_note(
                    format_call_label(state.block), record.edit, record.from_user
                )
                history.queue_internal_message(note)
        record_results(history, results, status="done" if _find_final_outcome(states) else None)

    def create_snapshot(self) -> History:
        """Return a copy for saving. Thread-safe, also while calls run."""
        states = self._states
        history = self._history.model_copy()
        if states is not None:
            self._record_turn(history, states)
        self.background.record_completed_calls(history)
        self._scheduler.audit_background_calls()
        return history


def _collect_tool_changes(blocks: Iterable[Block]) -> dict[str, bool]:
    """Map the name of each tool that was added or removed mid-conversation to whether it is available."""
    changes: dict[str, bool] = {}
    for block in blocks:
        if block["type"] == "compaction":
            changes |= _collect_tool_changes(block.get("tool_changes") or ())
        elif block["type"] in ("tool_addition", "tool_removal"):
            tool = block["tool"]
            changes[tool.get("definition", tool).get("name", "")] = block["type"] == "tool_addition"
    return changes


def _get_wait_calls(history: History) -> list[Block]:
    """Calls of the wait tool run no function, so they bypass the pipeline."""
    return [call for call in history.unanswered_calls if call["name"] == "wait" and history.wait_tool]


def _find_final_outcome(states: list[CallState]) -> Outcome | None:
    """A `final` call ends the reply only if no call failed, since Claude must be told of a failure."""
    answered = [state for state in states if state.is_completed or not state.in_background]
    if not all(state.is_completed and state.outcome.status == "ok" for state in answered):
        return None
    return next((state.outcome for state in answered if state.call.tool and state.tool.final), None)


class Background:
    """Tracks the calls that outlast their turn."""

    def __init__(self, history: History, scheduler: Scheduler) -> None:
        self._history = history
        self._scheduler = scheduler
        self.running: dict[str, CallState] = {}  # replaced, never mutated, since other threads read it
        self._tool_names = {call["name"] for call, _ in history.async_calls}  # of all background calls so far

    def track_calls(self, states: list[CallState]) -> None:
        for state in states:
            if state.in_background:
                self._tool_names.add(state.call.name)
                self.running = self.running | {state.id: state}

    def record_orphaned_calls(self) -> None:
        """Report the calls that were running in the process that saved the conversation."""
        results = []
        for id in self._get_open_ids(self._history):
            if id not in self.running:
                edit = self._history.get_call_record(id).edit
                block = make_result_block(
                    id, outcomes.add_notes(outcomes.create_claimed_outcome().content, edit), is_error=True
                )
                results.append(CallResult(block, CallRecord(None, edit, journal_query="recall")))
        record_results(self._history, results)

    def record_completed_calls(self, snapshot: History) -> None:
        ids = self._get_open_ids(snapshot)
        completed = [state for id, state in self.running.items() if state.is_completed and id in ids]
        record_results(snapshot, _build_results(completed))

    def _get_open_ids(self, history: History) -> list[str]:
        if not self._tool_names:
            return []
        return [call["id"] for call, is_open in history.async_calls if is_open]

    def _get_finished(self) -> list[CallState]:
        return [
            state
            for state in self.running.values()
            if state.is_completed and not self._scheduler.is_running(state)
        ]

    async def wait_for_result(self, timeout: float) -> bool:
        """Return whether there is a result that Claude has not received. Waits only if a call is running."""

        def has_result() -> bool:
            return bool(self._history.late_results or self._get_finished())

        if self.running and not self._history.late_results:
            await self._scheduler.wait_until(has_result, timeout)
        return has_result()

    async def run_wait_tool(self, calls: list[Block]) -> str:
        limits = [call["input"].get("timeout_seconds") for call in calls]
        limits.append(self._history.wait_tool.get("max_wait_seconds"))
        timeout = min((limit for limit in limits if isinstance(limit, int | float)), default=inf)
        if await self.wait_for_result(timeout):
            return "A call has finished."
        if self.running:
            return f"No call finished within {timeout:g} seconds."
        return "No call is running."

    async def collect_results(self, timeout: float) -> list[CallResult]:
        """Wait up to `timeout` for all calls. Record and return the results of those that have finished."""
        if not self.running:
            return []
        await self._scheduler.wait_until(lambda: len(self._get_finished()) == len(self.running), timeout)
        finished = self._get_finished()
        results = _build_results(finished)
        record_results(self._history, results)
        self.running = {id: state for id, state in self.running.items() if state not in finished}
        return results

    async def inline_if_unsupported(self, candidate: History) -> None:
        """Wait for the background calls and send them as ordinary calls, if the API would now reject them."""
        unsupported = self._tool_names - candidate.background_tool_names
        if unsupported and unsupported & {
            call["name"] for call, _ in find_async_calls(candidate.render_messages())
        }:
            record_results(candidate, await self.collect_results(inf))
            candidate.omit_open_server_calls()
            candidate.flush_queue()
            candidate.replace_messages(inline_late_results(candidate.get_editable_view()))
            candidate.add_note("Calls in the background were waited for, and are now sent as ordinary calls.")


def _build_results(states: list[CallState]) -> list[CallResult]:
    if states:
        enforce_turn_limit(states, states[0].turn.settings.max_turn_chars)
    return list(map(get_current_result, states))
