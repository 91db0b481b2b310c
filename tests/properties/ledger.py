"""The actual executions of each call, and the outcomes reported to Claude.

The tools record the executions, and the outcomes are parsed from requests. Neither uses toolkit's own records.
"""

import enum
import re
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from stores import MemoryJournal

PROPOSED = 1990  # the amount that Claude requests, in cents
FIRST_EDIT = 7000  # each edit has a distinct amount, starting at this one
PAID, DECLINED = "The money was paid.", "The bank declined."
USER_ANSWER = "I have seen to it myself."
TIMEOUT_SECONDS = 10  # only a deadlock reaches it


class ReportedStatus(enum.Enum):
    RAN = enum.auto()
    NOT_RUN = enum.auto()
    ANSWERED = enum.auto()  # by the user, so it did not run
    RUNNING = enum.auto()
    UNKNOWN = enum.auto()
    OMITTED = enum.auto()  # a placeholder that doesn't say whether it ran


PHRASES = {
    ReportedStatus.RAN: [PAID, DECLINED, "The call did run"],
    ReportedStatus.NOT_RUN: [
        "Not run",
        "Refused",
        "Unknown tool",
        "Invalid input",
        "Interrupted: this call was not run",
    ],
    ReportedStatus.ANSWERED: [USER_ANSWER, "It was answered."],
    ReportedStatus.UNKNOWN: ["Outcome unknown", "Timed out", "Interrupted: this call was started"],
    ReportedStatus.RUNNING: ["Its result will come later"],
    ReportedStatus.OMITTED: ["It was an error. The call may or may not", "No result of this call was kept"],
}


def parse_result(text):
    """Return the status and the edits that a result reports. Only this depends on the result texts."""
    text = text.replace("Not run here", "Outcome unknown")  # that result also reports an unknown outcome
    statuses = [status for status, phrases in PHRASES.items() if any(phrase in text for phrase in phrases)]
    assert len(statuses) == 1, f"Expected one status in the result, got {statuses}: {text}"
    return statuses[0], frozenset(map(int, re.findall(r"changed.*?\b(7\d{3})\b", text)))


class Version(NamedTuple):
    """One instantiation of the tools. Each has functions of its own, even if the definitions are equal."""

    number: int
    description_version: int
    missing_tool: str | None = None


class Action(NamedTuple):
    """The tool version and amount that were approved or executed."""

    version: int
    description_version: int
    cents: int


@dataclass
class Run:
    action: Action
    approved: Action | None  # in the replica of the conversation that ran it
    was_allowed: bool = True
    is_finished: bool = False
    has_result: bool = False
    was_submitted: bool = False  # the journal received the result
    is_journalled: bool = False  # the write succeeded


@dataclass
class Record:
    """One call that Claude made."""

    id: str
    needs_approval: bool
    behaviour: str
    runs: list[Run] = field(default_factory=list)
    was_answered: bool = False
    was_saved_midway: bool = False
    release: Future = field(default_factory=Future, repr=False)  # a slow call waits for it


class Answer(NamedTuple):
    """One `tool_result` in one request."""

    id: str
    text: str
    status: ReportedStatus
    reported_edits: frozenset
    edits_made: frozenset  # in the replica that sent it
    is_overdue: bool  # it is the final result of a call whose result the journal had before this `send`


class Ledger:
    def __init__(self):
        self.calls: dict[str, Record] = {}
        self.answers: dict[Answer, None] = {}  # in order, and each once
        self.journal = ObservedJournal(self)
        self.calls_may_queue = False
        self.changed = threading.Condition()

    def add_call(self, needs_approval, behaviour):
        record = Record(f"toolu_{len(self.calls)}", needs_approval, behaviour)
        self.calls[record.id] = record
        return record

    def add_request(self, request, edits_made, journalled):
        """Once the history is sent as plain text, its results are no longer read here."""
        blocks = [b for m in request["messages"] if isinstance(m["content"], list) for b in m["content"]]
        results = [block for block in blocks if block["type"] == "tool_result"]
        last = {result["tool_use_id"]: result for result in results}
        for result in results:
            id, text = result["tool_use_id"], _get_text(result["content"])
            is_overdue = id in journalled and result is last[id]
            self.answers[Answer(id, text[:300], *parse_result(text), edits_made, is_overdue)] = None

    def get_journalled_calls(self):
        """Return the calls whose result the journal would replay now."""
        if self.journal.failing:
            return set()
        return {id for id, call in self.calls.items() if any(run.is_journalled for run in call.runs)}

    def release_calls(self):
        """Release the claimed calls. A pending call still blocks once it is approved."""
        for id, call in self.calls.items():
            if id in self.journal.entries and not call.release.done():
                call.release.set_result(None)

    def wait_until_idle(self):
        with self.changed:
            assert self.changed.wait_for(self.is_idle, TIMEOUT_SECONDS), f"A call is deadlocked: {self.calls}"

    def is_idle(self):
        """Whether each call is finished or blocked, so that the next step is deterministic."""
        reported_running = {answer.id for answer in self.answers if answer.status is ReportedStatus.RUNNING}
        running = [call for call in self.calls.values() for run in call.runs if not run.is_finished]
        if any(call.release.done() for call in running):
            return False
        for call in self.calls.values():
            if call.id in reported_running and not call.runs and not (self.calls_may_queue and running):
                return False
            if any(run.has_result and not run.was_submitted for run in call.runs):
                return False
        return True


class ObservedJournal(MemoryJournal):
    def __init__(self, ledger):
        super().__init__()
        self._ledger = ledger

    def complete(self, call_id, entry):
        with self._ledger.changed:
            self._ledger.changed.notify_all()
            for run in self._ledger.calls[call_id].runs:
                run.was_submitted |= run.has_result
                run.is_journalled |= run.has_result and "complete" not in self.failing
            super().complete(call_id, entry)


def _get_text(content):
    return content if isinstance(content, str) else "\n".join(block["text"] for block in content)
