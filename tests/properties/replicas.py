"""One worker's replica of a conversation, with tools that write to the ledger."""

import asyncio
import copy
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import aclosing, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import anthropic
from ledger import DECLINED, PAID, TIMEOUT_SECONDS, Action, Run
from support.calls import MODEL

from toolkit import Conversation, Dispatcher, Reply, Tool, ToolError

# A tool with a `timeout` or `background_after` waits for its call's release, so it always meets that deadline.
TOOLS = {
    "pay": {"approval": True},
    "pay_slowly": {"approval": True, "background_after": 0},
    "pay_too_slowly": {"approval": True, "timeout": 0.005},
    "pay_if_allowed": {"approval": True, "allow": lambda cents, is_allowed: is_allowed},
    "tip": {},
    "tip_if_allowed": {"allow": lambda is_allowed: is_allowed},  # so it is hidden too
    "tip_slowly": {"background_after": 0},
}
BEHAVIOURS = ["returns", "raises", "returns much", "is interrupted"]


class CtrlC(KeyboardInterrupt):
    """Unlike a real interrupt, it does not stop pytest."""


class Setup(NamedTuple):
    async_client: bool = False
    async_tools: bool = False
    one_thread: bool = False  # as the executor, so that a call in the background may have to queue


class Streamed(NamedTuple):
    """At the event of that number, the reader disconnects, or saves the conversation and continues."""

    disconnect_at: int | None = None
    save_at: int | None = None


@dataclass
class ApplicationState:
    """The application's state for a conversation. It is saved and loaded with the conversation."""

    displayed: dict = field(default_factory=dict)  # by call id, the version that was displayed for approval
    approved: dict = field(default_factory=dict)  # by call id, the cents; or None if declined
    edits: frozenset = frozenset()
    is_allowed: bool = True
    may_block: bool = False  # the conversation may wait for a slow call, so none may wait for the test


class Saved(NamedTuple):
    text: str
    app_state: ApplicationState


class Replica:
    def __init__(self, ledger, setup, fake, loop, version, saved=None):
        self.ledger, self.setup, self.loop = ledger, setup, loop
        self.app_state = copy.deepcopy(saved.app_state) if saved else ApplicationState()
        self.saved_midway = []
        self._versions = {}
        self.pool = ThreadPoolExecutor(1) if setup.one_thread else None
        tools = Dispatcher(self.make_tools(version), journal=ledger.journal, executor=self.pool)
        client = fake.async_client if setup.async_client else fake.client
        if saved is None:
            self.chat = Conversation(client, tools, model=MODEL)
            return
        self.chat = Conversation.from_json(saved.text, client, tools)
        # Another process has different function objects, so only their definitions can be compared.
        for id, displayed in self.app_state.displayed.items():
            self.app_state.displayed[id] = displayed._replace(number=version.number)

    # Its tools

    def make_tools(self, version):
        self.app_state.may_block |= version.missing_tool is not None
        tools = [self._make_tool(name, version) for name in TOOLS if name != version.missing_tool]
        self._versions |= dict.fromkeys(tools, version)
        return tools

    def _make_tool(self, name, version):
        def pay_sync(id: str, cents: int):
            with self._record_execution(name, id, version, cents) as call:
                # With one executor thread, a later exchange may be queued behind this call until it times out.
                timeout = 2 if self.setup.one_thread else TIMEOUT_SECONDS
                wait(self._get_blockers(call, TOOLS[name]), timeout)
                return _create_result(call)

        async def pay_async(id: str, cents: int):
            with self._record_execution(name, id, version, cents) as call:
                for release in self._get_blockers(call, TOOLS[name]):
                    await asyncio.wait([asyncio.wrap_future(release)], timeout=TIMEOUT_SECONDS)
                return _create_result(call)

        function = pay_async if self.setup.async_tools else pay_sync
        return Tool(
            function, name=name, description=f"Send money, {version.description_version}.", **TOOLS[name]
        )

    @contextmanager
    def _record_execution(self, name, id, version, cents):
        call, run = (
            self.ledger.calls[id],
            Run(Action(version.number, version.description_version, cents), None),
        )
        run.was_allowed = self.app_state.is_allowed or "allow" not in TOOLS[name]
        if self.app_state.approved.get(id) is not None:
            displayed = self.app_state.displayed[id]
            run.approved = Action(
                displayed.number, displayed.description_version, self.app_state.approved[id]
            )
        with self.ledger.changed:
            call.runs.append(run)
            self.ledger.changed.notify_all()
        try:
            yield call
            run.has_result = True
        except ToolError:
            run.has_result = True
            raise
        finally:
            with self.ledger.changed:
                run.is_finished = True
                self.ledger.changed.notify_all()

    def _get_blockers(self, call, options):
        """Trigger any scripted interrupt, and return what the call must wait for."""
        if "background_after" in options:
            return [] if self.app_state.may_block else [call.release]
        if "timeout" in options:
            return [call.release]
        if call.behaviour != "is interrupted":
            return []
        if not self.setup.async_client:
            raise CtrlC
        self.loop.call_soon_threadsafe(self._task.cancel)
        return [call.release]

    async def empty_queue(self):
        if self.pool:
            await asyncio.wrap_future(self.pool.submit(lambda: None))

    # Its conversation

    @property
    def pending(self):
        last = self.chat.messages[-1]
        if last["role"] != "assistant":
            return []
        return [block["id"] for block in last["content"] if block.get("id") in self.app_state.displayed]

    def save(self):
        return Saved(self.chat.to_json(), copy.deepcopy(self.app_state))

    def run_exchange(self, method, argument, streamed):
        """Run a `send` or a `resume` through the matching entry point. It may fail, or be interrupted."""
        if streamed:
            method = {"send": "stream", "resume": "stream_resume"}[method]
        options = {"wait": False, "context": {"is_allowed": self.app_state.is_allowed}}
        with suppress(anthropic.APIStatusError, CtrlC, asyncio.CancelledError):
            if self.setup.async_client:
                started = getattr(self.chat, f"a{method}")(argument, **options)
                self._task = self.loop.create_task(self._aread(started, streamed))
                self.loop.run_until_complete(self._task)
            else:
                self._read(getattr(self.chat, method)(argument, **options), streamed)

    def _read(self, started, streamed):
        if not streamed:
            return self._record_pending(started)
        with closing(started):
            for number, event in enumerate(started):
                if self._should_disconnect(number, event, streamed):
                    return

    async def _aread(self, started, streamed):
        if not streamed:
            return self._record_pending(await started)
        async with aclosing(started):
            number = 0
            async for event in started:
                if self._should_disconnect(number, event, streamed):
                    return
                number += 1

    def _should_disconnect(self, number, event, streamed):
        if isinstance(event, Reply):
            self._record_pending(event)
        elif number == streamed.save_at:
            self.saved_midway.append(self.save())
            for call in self.ledger.calls.values():
                call.was_saved_midway |= not call.runs
        return number == streamed.disconnect_at

    def _record_pending(self, reply):
        for call in reply.pending:
            version = self._versions[call.tool]
            displayed = self.app_state.displayed.setdefault(call.id, version)
            if displayed.description_version != version.description_version:  # it is pending again
                self.app_state.displayed[call.id] = version


def _create_result(call):
    if call.behaviour == "raises":
        raise ToolError(DECLINED)
    return f"{PAID} " * (200 if call.behaviour == "returns much" else 1)
