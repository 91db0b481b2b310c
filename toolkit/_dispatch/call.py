"""The records that the application sees: a call, the decision on it, its outcome and its stream events."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypedDict

from toolkit._tools.compiled import CompiledTool
from toolkit._tools.tool import Tool
from toolkit._types import JSONObject
lazy from toolkit._dispatch.arguments import CallDisplay, create_snapshot

MAX_DECISION_DEPTH = 200

CallStatus = Literal["ok", "error", "invalid", "refused", "timeout", "not_run", "unknown"]
ResultContent = str | list[dict[str, Any]]

Listener = Callable[[Any], Awaitable[None]]


class ResultSource(Protocol):
    def render(self, max_chars: int) -> ResultContent: ...


class CallDict(TypedDict):
    type: Literal["call"]
    id: str
    name: str
    arguments: JSONObject
    defaults: JSONObject
    reason: str | None
    preview: str | None


@dataclass(slots=True)
class Call:
    """One call that Claude made, as passed to policies, approvers and hooks.

    Treat it as read-only. To change its input, approve it with `Approve({...})`, which notifies Claude.

    Attributes:
        id: The id of its `tool_use` block.
        name: The tool name in that block.
        tool: The tool. It is None only in `on_result`, if `name` is unknown.
        arguments: The effective value of each parameter that Claude can set, defaults included. It is
            read-only. For an entity, it has the loader's key. It is empty if the input was invalid.
        context: The dispatcher's context, overridden by the call's.
        reason: Why the call needs approval.
        awaiting_approval: True during the policy check before approval. Policies run again before execution.
        preview: The text that the tool's `preview` returned, for the approver.
        input: The input that Claude sent, before validation.
    """

    id: str
    name: str
    tool: Tool | None
    arguments: Mapping[str, Any]
    context: Mapping[str, Any] = field(repr=False)
    reason: str | None = None
    awaiting_approval: bool = False
    input: Any = field(default=None, repr=False, compare=False)
    preview: str | None = None
    _compiled: CompiledTool | None = field(default=None, repr=False, compare=False)  # set if `input` is valid
    _is_plain: bool = field(default=False, repr=False, compare=False)  # `input` follows the plain schema
    _run_attempt: Any = field(default=None, repr=False, compare=False)  # the closure that `wrap` runs
    # Each undoes a policy's side effect, if the function is not invoked. Copies share the list.
    _rollbacks: list[Callable[[], None]] = field(default_factory=list, repr=False, compare=False)

    def to_dict(self) -> CallDict:
        """Return the call as JSON data, with no context and with secrets redacted.

        `"arguments"` is what Claude sent. `"defaults"` has the defaults that apply, by dotted path.
        """
        display = self._compiled and CallDisplay(self._compiled, self._decode_input(), self.arguments)
        return {
            "type": "call",
            "id": self.id,
            "name": self.name,
            "arguments": display.arguments if display else {},
            "defaults": display.defaults if display else {},
            "reason": self.reason,
            "preview": self.preview,
        }

    def _decode_input(self) -> dict[str, object]:
        assert self._compiled is not None
        return self._compiled.inputs.decode(self.input, self._is_plain)

    def _take_snapshot(self) -> str:
        """Return the input and the arguments as text, in which `True` differs from `1`."""
        return repr(create_snapshot([self.input, self.arguments]))


@dataclass(frozen=True, slots=True)
class Approve:
    """A decision that approves a call, optionally with an edit, which is reported to Claude.

        chat.resume({call.id: Approve({"cents": 500})})

    Args:
        input: The parameters to change, each with its complete value. They are validated like Claude's input.
    """

    input: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.input, Mapping | None):
            raise TypeError('Approve takes the parameters to change, such as Approve({"cents": 500}).')


@dataclass(frozen=True, slots=True)
class Answer:
    """A decision that gives a call its result, in place of running its function.

    It is for a tool that asks the user a question, or that a browser runs. Claude is told where it came from.

        chat.resume({call.id: Answer("The blue one.")})

    Args:
        value: Anything that the function could have returned.
    """

    value: object


Decision = Approve | Answer | bool | str | None


class ApprovalRequired(Exception):
    """Nothing in the response has run. Dispatch it again, with `decisions={call.id: True}` for each call.

    Attributes:
        calls: The calls that need a decision.
    """

    def __init__(self, calls: list[Call]) -> None:
        super().__init__(calls)
        self.calls = calls

    def __str__(self) -> str:
        names = ", ".join(f"{call.name} ({call.id})" for call in self.calls)
        return f"Approval is needed for {names}. Pass decisions=, or give the Dispatcher approve=."


def is_approval(decision: object) -> bool:
    """Fails closed: `1` and `"yes"` are not approvals."""
    return decision is True or isinstance(decision, Approve)


def validate_decisions(decisions: object) -> Mapping[str, Decision]:
    if not isinstance(decisions, Mapping):
        raise TypeError("decisions must be a dict, such as {call.id: True}.")
    for decision in decisions.values():
        if not isinstance(decision, Decision):
            raise TypeError(
                f"A decision can't be a {type(decision).__name__}. Pass True, False, a reason to decline, "
                "Approve({...}) to change the input, or Answer(value) to provide the result."
            )
        if isinstance(decision, Approve | Answer):
            validate_depth(decision.value if isinstance(decision, Answer) else decision.input)
    return decisions


def validate_depth(value: object) -> None:
    level = [value]
    for _ in range(MAX_DECISION_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not containers:
            return
        level = []
        for container in containers.values():
            level += container.values() if isinstance(container, dict) else container
    raise ValueError(
        f"The value of an Answer or Approve is nested more than {MAX_DECISION_DEPTH} levels deep."
    )


@dataclass(slots=True)
class Outcome:
    """The result of a call.

    Attributes:
        status: `ok`, `error`, `invalid`, `refused`, `timeout`, `not_run` or `unknown`.
        content: The content of the `tool_result` block.
        value: The function's return value.
        exception: The exception that the call raised, or None.
        duration: The execution time, in seconds.
        replayed: The outcome was read from the journal, and the function was not invoked again.
        untrusted: `content` comes from an untrusted source.
        ran: True if the function ran, whether or not it failed. False if it didn't. None if unknown.
        edit: The parameters that the approver changed, with their new values.
        from_user: The result is the user's `Answer`, and the function did not run.
    """

    status: CallStatus
    content: ResultContent
    value: Any = None
    exception: BaseException | None = None
    duration: float = 0.0
    replayed: bool = False
    untrusted: bool = False
    source: ResultSource | None = field(default=None, repr=False, compare=False)  # for truncation
    ran: bool | None = True
    edit: JSONObject | None = None
    from_user: bool = False


class CallStartedDict(TypedDict):
    type: Literal["call_started"]
    call: CallDict


class CallProgressDict(TypedDict):
    type: Literal["call_progress"]
    call: CallDict
    text: str


class CallFinishedDict(TypedDict):
    type: Literal["call_finished"]
    call: CallDict
    outcome: JSONObject


@dataclass(frozen=True, slots=True)
class CallStarted:
    """`call` passed policy and approval. It runs when the next event is read, unless it is in the journal."""

    call: Call

    def to_dict(self) -> CallStartedDict:
        """Return JSON-compatible data, without the context or secrets."""
        return {"type": "call_started", "call": self.call.to_dict()}


@dataclass(frozen=True, slots=True)
class CallProgress:
    """The `text` that a running `call` passed to `progress`."""

    call: Call
    text: str

    def to_dict(self) -> CallProgressDict:
        """Return JSON-compatible data, without the context or secrets."""
        return {"type": "call_progress", "call": self.call.to_dict(), "text": self.text}


@dataclass(frozen=True, slots=True)
class CallFinished:
    """The `outcome` of a `call`. It is emitted for every call, including those that never started."""

    call: Call
    outcome: Outcome

    def to_dict(self) -> CallFinishedDict:
        """Return JSON-compatible data, without the context, the exception or secrets."""
        names = ("status", "content", "duration", "replayed", "ran", "from_user")
        outcome = {name: getattr(self.outcome, name) for name in names}
        return {"type": "call_finished", "call": self.call.to_dict(), "outcome": outcome}
