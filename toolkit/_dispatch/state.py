"""The state that the pipeline's steps share: `Settings` for a dispatcher, `Turn` for a response, and
`CallState` for one call.
"""

import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Container, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from toolkit._dispatch import outcomes
from toolkit._dispatch.call import Answer, Call, Decision, Listener, Outcome, ResultContent, ResultSource
from toolkit._dispatch.context import CallContext
from toolkit._exceptions import ToolError
from toolkit._extensions import Framework, get_framework
from toolkit._journals.protocol import Journal
from toolkit._options import OptionValues
from toolkit._results.blocks import EncodedResult, add_untrusted_label, as_text
from toolkit._results.truncation import PageStore
from toolkit._runtime.runtimes import Runtime
from toolkit._text import compute_digest
from toolkit._tools.compiled import CompiledTool
from toolkit._types import JSONObject, MaybeAwaitable

if TYPE_CHECKING:
    from toolkit._dispatch.invocation import Route
    from toolkit._dispatch.pending import PendingApproval

MAX_ENTRY_COUNT = 1000
EVICTED = ""  # the entry of a key that a `MemoryStore` has evicted

type Policy = Callable[[Call], MaybeAwaitable[bool]]
type Approver = Callable[[Call], MaybeAwaitable[Decision]]
type ResultHook = Callable[[Call, Outcome], object]
type ProgressHook = Callable[[Call, str], object]
# The validated arguments, and the effective ones, which include defaults.
type Arguments = tuple[dict[str, object], Mapping[str, object]]

log = logging.getLogger("toolkit")


class MemoryStore:
    """The latest entries, and the hash of every key, so that an evicted key is never mistaken for a new one.

    A hash collision makes a new key look evicted, which prevents a call from running. Hashes depend on the
    process, so they are never saved. It implements `Journal`, to replace one within a process.
    """

    def __init__(self) -> None:
        self._entries: dict[str, object] = {}
        self._key_hashes: set[int] = set()
        self._lock = threading.RLock()

    def get(self, key: str) -> Any:
        """Return the entry, `EVICTED`, or None for a new key."""
        with self._lock:
            return self._entries.get(key, EVICTED) if hash(key) in self._key_hashes else None

    def claim(self, key: str, entry: object) -> object:
        with self._lock:
            existing = self.get(key)
            if existing is None:
                self.complete(key, entry)
            return existing

    def complete(self, key: str, entry: object) -> None:
        with self._lock:
            self._key_hashes.add(hash(key))
            self._entries.pop(key, None)
            self._entries[key] = entry
            if len(self._entries) > MAX_ENTRY_COUNT:
                del self._entries[next(iter(self._entries))]


@dataclass(frozen=True, slots=True)
class Settings:
    """The options of a `Dispatcher`, and its in-memory records."""

    policies: tuple[Policy, ...]
    approve: Approver | None
    on_result: ResultHook | None
    on_progress: ProgressHook | None
    journal: Journal | None
    context: Mapping[str, object]
    max_parallel: int
    executor: Executor | None
    max_turn_chars: int | None
    pages: PageStore | None
    tool_defaults: OptionValues
    in_memory_journal: MemoryStore = field(default_factory=MemoryStore)  # used if `journal` is None
    # By call id, `{fingerprint: PendingApproval}`. A conversation saves its own.
    displayed_calls: MemoryStore = field(default_factory=MemoryStore)


@dataclass(slots=True)
class Turn:
    """The inputs of one dispatch."""

    settings: Settings
    runtime: Runtime
    context: CallContext
    decisions: Mapping[str, Decision] | None = None  # by call id. None unless the response is resumed
    untrusted: bool = False  # the conversation contains untrusted content
    listener: Listener | None = None
    pending_approvals: Mapping[str, PendingApproval] | None = None  # by call id, if the caller stores them
    offered_tool_names: Container[str] | None = None  # None means all
    background_tools: Container[str] = ()  # their calls may continue in the background
    plain_schemas: bool = False  # the caller received plain schemas instead of strict ones
    before_running: Callable[[], Awaitable[None]] | None = None  # awaited after the approval step
    framework: Framework | None = field(default_factory=get_framework)


class CallState:
    """Each step of the pipeline records here what it did."""

    # Lookup and validation
    route: Route
    tool: CompiledTool
    arguments: dict[str, object]  # without the defaults, which `call.arguments` includes

    # Approval
    pending_approval: PendingApproval | None = None  # while there is no decision
    displayed_snapshot: str | None = None  # of the arguments, if the call needs approval
    was_decided = False
    edit: JSONObject | None = None
    state_before_edit: CallState | None = None
    user_answer: Answer | None = None  # replaces the function's result
    is_dry_run = False  # only the loaders, `allow` and `preview` run

    # Journal
    is_claimed = False
    journal_failed = False
    is_replay_denied = False  # `allow` denied the caller a stored outcome

    # Execution
    in_background = False
    passed_checks = False  # `allow` and `preview` passed
    current_preview: str | None = None  # `call.preview` is the one that the approver saw
    denial: ToolError | None = None  # `allow`, `preview` or a missing entity stopped the latest attempt
    accepts_invocations = True  # false once `wrap` has exited
    has_unknown_effect = False  # an invocation sent a request and got no response
    has_returned = False  # a later failure may precede or follow a commit

    # Observation
    span: Any = None  # OpenTelemetry's
    progress_texts: deque[str] | None = None
    async_progress_hook: ProgressHook | None = None  # `on_progress`, once it has returned a coroutine
    has_progress_hook_failed = False
    was_audited = False

    # Completion
    outcome: Outcome
    result: JSONObject

    def __init__(self, block: Mapping[str, Any], turn: Turn) -> None:
        self.block = block
        self.turn = turn
        self.id: str = block["id"]
        self.call = Call(
            self.id, block["name"], None, frozendict(), turn.context, None, False, block.get("input")
        )
        self.injected: dict[str, object] = {}
        # Set by a step that prevents execution. It becomes the outcome unless the journal has an entry.
        self.early_outcome: Outcome | None = None
        self.started_at = 0.0
        self.invocation_count = 0  # a `wrap` decorator may invoke the function any number of times
        self.is_completed = False  # `outcome` and `result` are set
        self._completions: list[tuple[Outcome, JSONObject]] = []

    @property
    def fingerprint(self) -> str:
        """A digest of the name and input, which detects an id that is reused for another call."""
        return compute_digest([self.block["name"], self.block["input"]])

    @property
    def is_from_code(self) -> bool:
        caller = self.block.get("caller")
        return caller is not None and dict(caller)["type"] != "direct"

    @property
    def is_read_only(self) -> bool:
        return self.call.tool is not None and self.tool.read_only

    @property
    def may_be_duplicate(self) -> bool:
        """Whether its response was suspended for approval, so that another worker may dispatch it too."""
        decisions = self.turn.decisions
        if decisions is None:
            return False
        return self.id in decisions or self.id in (self.turn.pending_approvals or ()) or not self.is_read_only

    @property
    def can_run_in_background(self) -> bool:
        """A `final` call must end the reply, and the API requires a result for each call from code."""
        if self.call.name not in self.turn.background_tools or self.call.tool is None or self.user_answer:
            return False
        return self.tool.background_after is not None and not (self.tool.final or self.is_from_code)

    @property
    def has_untrusted_result(self) -> bool:
        return self.is_completed and self.outcome.untrusted

    @property
    def logged_name(self) -> str:
        """An unknown tool's name is model output, which would make the set of span names unbounded."""
        return self.call.name if self.call.tool else "unknown"

    def log_event(self, event: str) -> None:
        """Log `event` at DEBUG, with the steps so far. It must have no argument, result or error text."""
        if not log.isEnabledFor(logging.DEBUG):
            return
        steps = {
            "looked up": self.call.tool,
            "validated": self.call._compiled,
            "decided": self.was_decided,
            "edited": self.edit,
            "claimed": self.is_claimed,
        }
        completed_steps = ", ".join(filter(steps.get, steps)) or "received"
        log.debug("Call %r of %s was %s; %s", self.id, self.logged_name, completed_steps, event)

    def parse_input(self, input: object, is_plain: bool) -> Arguments:
        inputs = self.tool.inputs
        validated = inputs.parse(input, is_plain, self.turn.context)
        return validated, frozendict(inputs.get_effective_arguments(validated))

    def skip(self, early_outcome: Outcome | None) -> None:
        """Prevent execution, unless `early_outcome` is None. The first one takes precedence."""
        self.early_outcome = self.early_outcome or early_outcome

    def complete(self, outcome: Outcome) -> Outcome:
        """Return `outcome` annotated. If a timeout races with a result, the first completion is kept."""
        if self.was_decided or self.edit or (self.call.tool and self.tool.untrusted):
            outcome = self.annotate_outcome(outcome)
        self._completions.append((outcome, self.build_result(outcome)))  # atomic, so it needs no lock
        self.outcome, self.result = self._completions[0]
        self.is_completed = True
        while self.call._rollbacks and (outcome.ran is False or outcome.replayed):
            self.call._rollbacks.pop()()
        return outcome

    def interrupt(self) -> None:
        """Complete the call according to the step that it reached."""
        if self.is_completed:
            return
        if self.started_at:
            self.complete(outcomes.create_interrupted_outcome())
        elif self.early_outcome and self.early_outcome.replayed:
            self.complete(self.early_outcome)
        elif self.may_be_duplicate and self.turn.settings.journal is not None:
            self.complete(outcomes.create_unverified_outcome("this turn was interrupted."))
        else:
            self.complete(outcomes.create_unstarted_outcome())

    def annotate_outcome(self, outcome: Outcome) -> Outcome:
        """Add the untrusted flag and the approver's edit or answer. A replayed outcome has its own edit."""
        has_tool_content = outcome.ran or outcome.from_user or outcome.status == "ok"
        if has_tool_content and self.call.tool and self.tool.untrusted:
            outcome = replace(outcome, untrusted=True)
        if outcome.replayed or not (self.edit or self.user_answer):
            return outcome
        return self._add_notes(replace(outcome, source=_get_source(outcome), edit=self.edit), outcome.content)

    def truncate_result(self, max_chars: int) -> None:
        content = _get_source(self.outcome).render(max_chars)
        self.result = self.build_result(self._add_notes(self.outcome, content))

    def _add_notes(self, outcome: Outcome, content: ResultContent) -> Outcome:
        if self.is_from_code:
            return outcome  # a note would break the caller's parser
        return replace(outcome, content=outcomes.add_notes(content, outcome.edit, outcome.from_user))

    def build_result(self, outcome: Outcome) -> JSONObject:
        """Return the `tool_result` block for `outcome`."""
        content = outcome.content
        if (outcome.untrusted or type(content) is not str) and self.is_from_code:
            content = as_text(content)  # a label would break the caller's parser
        elif outcome.untrusted:
            content = add_untrusted_label(content)
        result: JSONObject = {"type": "tool_result", "tool_use_id": self.id, "content": content}
        if outcome.status != "ok":
            result["is_error"] = True
            if toolset_name := self.block.get("toolset_name"):
                result["toolset_name"] = toolset_name
        return result


def _get_source(outcome: Outcome) -> ResultSource:
    """Return the object that renders the content of `outcome` at a smaller limit."""
    if outcome.source:
        return outcome.source
    if type(outcome.value) is str and outcome.value == outcome.content:
        return EncodedResult([outcome.value])  # text, even if it parses as JSON
    return EncodedResult.parse(outcomes.remove_notes(outcome.content, outcome.edit, outcome.from_user))
