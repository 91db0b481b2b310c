"""The events of a stream, and the driver that runs one coroutine as `send`, `stream` or their async forms.

An exchange is a coroutine that awaits `emit` for each event. It stays suspended there until the consumer
requests the next one. Its return value, the `Reply`, is the last event.
"""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from dataclasses import dataclass, field
from types import coroutine
from typing import Any, Literal, TypedDict, cast

lazy from anthropic.types import Message, Usage
lazy from anthropic.types.beta import BetaMessage

from toolkit._dispatch.call import Call, CallDict, CallFinished, CallProgress, CallStarted, Outcome
from toolkit._runtime.runtimes import run_sync
from toolkit._types import JSONObject

# `dataclass` evaluates annotations, which would import the SDK. An alias is evaluated lazily.
type SDKMessage = Message | BetaMessage
type SDKUsage = Usage
ReplyStatus = Literal[
    "done", "awaiting_approval", "max_turns", "truncated", "refused", "failed", "over_budget", "running"
]


class DeltaDict(TypedDict):
    type: Literal["text_delta", "thinking_delta"]
    text: str


class ReplyDict(TypedDict):
    type: Literal["reply"]
    status: ReplyStatus
    text: str
    value: Any
    notes: list[str]
    pending: list[CallDict]
    running: list[CallDict]
    usage: JSONObject


@dataclass(frozen=True, slots=True)
class TextDelta:
    """The next chunk of Claude's `text`."""

    text: str

    def to_dict(self) -> DeltaDict:
        """Return JSON-compatible data."""
        return {"type": "text_delta", "text": self.text}


@dataclass(frozen=True, slots=True)
class ThinkingDelta:
    """The next chunk of the `text` of Claude's thinking."""

    text: str

    def to_dict(self) -> DeltaDict:
        """Return JSON-compatible data."""
        return {"type": "thinking_delta", "text": self.text}


@dataclass(frozen=True, slots=True)
class Reply:
    """The result of a `send` or a `resume`. It is also the last event of a stream.

    Attributes:
        status: `done`, `awaiting_approval`, `running`, `max_turns`, `over_budget`, `truncated`, `refused`
            or `failed`.
        text: The text of Claude's last response.
        value: The return value of a `final` tool.
        pending: The calls that await approval.
        message: The SDK's last `Message`, or None if no request was answered.
        usage: The SDK's `Usage`, summed over the requests of this reply.
        notes: What was omitted or relaxed so that the API would accept a request.
        running: The calls that are running in the background.
        final: The outcome of the `final` call.
    """

    status: ReplyStatus
    text: str
    value: Any
    pending: list[Call]
    message: SDKMessage | None = field(repr=False)
    usage: SDKUsage = field(repr=False)
    notes: list[str] = field(default_factory=list)
    running: list[Call] = field(default_factory=list)
    final: Outcome | None = field(default=None, repr=False)

    def to_dict(self) -> ReplyDict:
        """Return JSON-compatible data. Its `value` is the redacted result that Claude received."""
        return {
            "type": "reply",
            "status": self.status,
            "text": self.text,
            "value": self.final and _parse_content(self.final),
            "notes": self.notes,
            "pending": [call.to_dict() for call in self.pending],
            "running": [call.to_dict() for call in self.running],
            "usage": self.usage.to_dict(warnings=False),
        }


def _parse_content(outcome: Outcome) -> object:
    if isinstance(outcome.value, str) or not isinstance(outcome.content, str):
        return outcome.content
    try:
        return json.loads(outcome.content)
    except ValueError:
        return outcome.content


Event = TextDelta | ThinkingDelta | CallStarted | CallProgress | CallFinished | Reply


Exchange = Coroutine[Any, Any, Reply]


@coroutine
def emit(event: Event) -> Generator[Event]:
    yield event


class EventDriver:
    """Runs one exchange at a time. A new exchange closes one that is suspended at an event."""

    def __init__(self) -> None:
        self._steps: set[Any] = set()  # unfinished `step` generators; Ctrl-C could leave a lock held
        self._suspended: Exchange | None = None

    async def run(self, exchange: Exchange) -> Reply:
        """Run an exchange that emits no events."""
        return cast(Reply, await self._get_next_event(exchange))

    def iter_events(self, start: Callable[[], Exchange]) -> Generator[Event]:
        exchange = start()
        event = None
        try:
            while not isinstance(event, Reply):
                event = run_sync(self._get_next_event(exchange))
                yield event
        finally:
            self._close(exchange)

    async def aiter_events(self, start: Callable[[], Exchange]) -> AsyncGenerator[Event]:
        exchange = start()
        event = None
        try:
            while not isinstance(event, Reply):
                event = await self._get_next_event(exchange)
                yield event
        finally:
            self._close(exchange)

    async def _get_next_event(self, exchange: Exchange) -> Event:
        @coroutine
        def step() -> Generator[Any, Any, Event]:
            self._acquire(this_step, exchange)
            error: BaseException | None = None
            while True:
                try:
                    signal = exchange.throw(error) if error else exchange.send(None)
                except StopIteration as stop:
                    return cast(Reply, stop.value)
                if isinstance(signal, Event):
                    self._suspended = exchange
                    return signal
                try:
                    error = None
                    yield signal  # to the event loop
                except BaseException as thrown:
                    error = thrown

        this_step = step()
        return await this_step

    def _acquire(self, step: Awaitable[object], exchange: Exchange) -> None:
        self._steps.add(step)
        self._steps -= {other for other in self._steps.copy() if other.gi_frame is None}
        if len(self._steps) > 1:
            exchange.close()
            raise RuntimeError("This conversation is busy with another send or resume.")
        if getattr(exchange, "cr_frame", None) is None:
            raise RuntimeError("This stream was ended by a later send or resume.")
        suspended, self._suspended = self._suspended, None
        if suspended is not None and suspended is not exchange:
            suspended.close()

    def _close(self, exchange: Exchange) -> None:
        if self._suspended is exchange:
            self._suspended = None
            exchange.close()
