"""Generates the entry points and options that select an execution mode, and runs a call with them."""

import asyncio
import inspect
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from dataclasses import dataclass

from hypothesis import strategies as st
from support.calls import MODEL, make_response, make_tool_use
from support.fake_api import ExtendedFakeClaude

from toolkit import Conversation, Dispatcher, Tool

BLOCKING_ENTRIES = ["dispatch", "send", "stream"]
ASYNC_ENTRIES = ["adispatch", "asend", "astream"]
LONG_TIMEOUT_SECONDS = 60
DEADLOCK_TIMEOUT_SECONDS = 10
WRAPPED = ContextVar("wrapped", default=False)


def decorate_sync(run):
    def wrapped(call):
        token = WRAPPED.set(True)
        try:
            return run(call)
        finally:
            WRAPPED.reset(token)

    return wrapped


def decorate_async(run):
    async def wrapped(call):
        token = WRAPPED.set(True)
        try:
            return await run(call)
        finally:
            WRAPPED.reset(token)

    return wrapped


@dataclass(frozen=True)
class Scenario:
    entry: str = "dispatch"
    timeout: float | None = None
    parallel: bool = False
    has_siblings: bool = False
    inline: bool = False
    wrap: object = None
    background_after: float | None = None
    uses_executor: bool = False

    @property
    def options(self):
        options = {
            "timeout": self.timeout,
            "parallel": self.parallel or None,
            "inline": self.inline or None,
            "wrap": self.wrap and [self.wrap],
            "background_after": self.background_after,
        }
        return {name: value for name, value in options.items() if value is not None}

    @property
    def runs_in_background(self):
        return self.background_after == 0 and not self.entry.endswith("dispatch")


def scenarios(entries=(*BLOCKING_ENTRIES, *ASYNC_ENTRIES)):
    # Some options override others, so each is disabled in most examples.
    return st.builds(
        Scenario,
        entry=st.sampled_from(entries),
        timeout=st.sampled_from([None, None, None, LONG_TIMEOUT_SECONDS]),
        parallel=st.booleans(),
        has_siblings=st.booleans(),
        inline=st.sampled_from([False, False, True]),
        wrap=st.sampled_from([None, None, decorate_sync, decorate_async]),
        background_after=st.sampled_from([None, None, None, None, 0, 0, LONG_TIMEOUT_SECONDS]),
        uses_executor=st.sampled_from([False, False, True]),
    )


class CallHarness:
    """Runs one call in one scenario.

    For a background call, `wait` blocks the function until Claude has received the `running` result.
    """

    def __init__(self, scenario):
        self.scenario, self.events, self.results = scenario, [], []
        self._may_proceed = threading.Event()
        if not scenario.runs_in_background:
            self._may_proceed.set()

    def wait(self):
        assert self._may_proceed.wait(LONG_TIMEOUT_SECONDS)

    async def wait_async(self):
        await asyncio.to_thread(self.wait)

    def prepare(self, function, input, tool_options, **dispatcher_options):
        scenario = self.scenario
        tool = Tool(function, name="work", **tool_options, **scenario.options)
        other = Tool(lambda: "Fine.", name="other", parallel=True)
        self._pool = ThreadPoolExecutor(2)
        self._tools = Dispatcher(
            [tool, other], executor=self._pool if scenario.uses_executor else None, **dispatcher_options
        )
        self._blocks = [make_tool_use("work", input, id="toolu_work")]
        if scenario.has_siblings:
            self._blocks = [make_tool_use("other"), *self._blocks, make_tool_use("other")]

    def run(self, context=None):
        """Use a sync entry point."""
        with self._pool:
            started = self._start(context)
            if self.scenario.entry == "stream":
                self.events = list(started)
            elif self.scenario.entry == "dispatch":
                self.results = started["content"]

    async def arun(self, context=None):
        """Use an async entry point."""
        try:
            started = self._start(context)
            if self.scenario.entry == "astream":
                self.events = [event async for event in started]
            elif self.scenario.entry == "adispatch":
                self.results = (await started)["content"]
            else:
                await started
        finally:
            self._pool.shutdown(wait=False)

    def _start(self, context):
        entry = self.scenario.entry
        if entry.endswith("dispatch"):
            return getattr(self._tools, entry)(make_response(*self._blocks), context=context)
        self._fake = ExtendedFakeClaude(self._blocks, self._end_turn, self._end_turn)
        client = self._fake.async_client if entry in ASYNC_ENTRIES else self._fake.client
        return getattr(Conversation(client, self._tools, model=MODEL), entry)("Go", context=context)

    def _end_turn(self, request):
        self.results = self._fake.results
        self._may_proceed.set()
        return "Done."

    @property
    def final_result(self):
        """The content of the call's last `tool_result`, and whether it is an error."""
        last = [result for result in self.results if result["tool_use_id"] == "toolu_work"][-1]
        return last["content"], bool(last.get("is_error")) or last.get("status") == "failed"


def as_async(function):
    """Wrap `function` in an `async def` that first yields to the event loop."""

    async def run_async(*positional, **keywords):
        await asyncio.sleep(0)
        return function(*positional, **keywords)

    run_async.__signature__ = inspect.signature(function)
    return run_async


def run_with_timeout(function):
    """Call `function` on a new thread with an empty context, so that a deadlock fails only one example."""
    future = Future()

    def run():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    assert wait([future], DEADLOCK_TIMEOUT_SECONDS).done, "The call timed out."
    return future.result()
