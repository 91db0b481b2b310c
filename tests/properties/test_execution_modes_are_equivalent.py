"""Invariant: a call has the same context and outcome in every execution mode.

Each example runs one call twice: as sync code under `dispatch` with no options, and then in another
execution mode, with any of its parts async. The observed state and the outcome must be equal.
"""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal

import pytest
from call_scenarios import (
    ASYNC_ENTRIES,
    WRAPPED,
    CallHarness,
    Scenario,
    as_async,
    decorate_sync,
    run_with_timeout,
    scenarios,
)
from hypothesis import example, given
from hypothesis import strategies as st
from support.properties import make_settings

from toolkit import CallProgress, Injected, PerCall, ToolError, progress

TENANT = ContextVar("tenant", default="unset")
SCOPE = ContextVar("scope", default="unset")


@dataclass
class Order:
    number: int
    customer: str


@dataclass(frozen=True)
class Job:
    """The input, result and failure mode of a call."""

    tenant: str = "acme"
    is_generator: bool = False
    value: object = "Done."
    raises: type | None = None
    raises_in: str = "function"
    reports: tuple = ()
    order_exists: bool = True


@dataclass(frozen=True)
class AsyncParts:
    """Which parts of the application are async."""

    function: bool = False
    loader: bool = False
    session: bool = False
    hooks: bool = False


ERRORS = [ToolError, ValueError, KeyError, TimeoutError, SystemExit, asyncio.CancelledError]
VALUES = ["Done.", "", "é", None, 0, {"total": Decimal("9.90")}, [Order(7, "ada")], "long " * 200]
JOBS = st.builds(
    Job,
    tenant=st.sampled_from(["acme", "globex", "initech"]),
    is_generator=st.booleans(),
    value=st.sampled_from(VALUES),
    raises=st.none() | st.sampled_from(ERRORS),
    raises_in=st.sampled_from(["function", "function", "loader", "opening", "closing"]),
    reports=st.lists(st.sampled_from(["1 of 2", "2 of 2"]), max_size=3).map(tuple),
    order_exists=st.sampled_from([True, True, True, True, False]),
)
ASYNC_PARTS = st.builds(AsyncParts, st.booleans(), st.booleans(), st.booleans(), st.booleans())


class Application:
    """A tool, a loader, a session and hooks, which all record the context that they observe."""

    def __init__(self, job, parts, scenario):
        self.job, self.parts, self.harness = job, parts, CallHarness(scenario)
        self.observed_steps, self.reports, self.outcomes = [], [], []
        self.in_function = {}  # the variables that the code around the function has set

    def record_step(self, step, *values):
        self.observed_steps.append((step, TENANT.get(), *values))
        if self.job.raises and self.job.raises_in == step:
            raise self.job.raises("Out of stock.")

    @contextmanager
    def open_session(self):
        self.record_step("opening")
        SCOPE.set("session")
        try:
            yield "the session"
        except BaseException:
            self.record_step("rolling back")
            raise
        self.record_step("closing")

    @asynccontextmanager
    async def open_async_session(self):
        await asyncio.sleep(0)
        with self.open_session() as session:
            yield session

    def load(self, number: int, user: Injected[str], db: Injected[str]):
        self.record_step("loader", number, user, db)
        return Order(number, user) if self.job.order_exists else None

    def run_body(self, *arguments):
        for text in self.job.reports:
            progress(text)
        self.in_function = {"wrapped": WRAPPED.get(), "scope": SCOPE.get()}
        self.record_step("function", *arguments)
        return self.job.value

    def create_function(self):
        def run_sync(order: Order, user: Injected[str], db: Injected[str]):
            self.harness.wait()
            return self.run_body(order, user, db)

        async def run_async(order: Order, user: Injected[str], db: Injected[str]):
            await self.harness.wait_async()
            return self.run_body(order, user, db)

        def iterate_sync(order: Order, user: Injected[str], db: Injected[str]):
            yield "first"
            self.harness.wait()
            yield self.run_body(order, user, db)

        async def iterate_async(order: Order, user: Injected[str], db: Injected[str]):
            yield "first"
            await self.harness.wait_async()
            yield self.run_body(order, user, db)

        if self.job.is_generator:
            return iterate_async if self.parts.function else iterate_sync
        return run_async if self.parts.function else run_sync

    def on_progress(self, call, text):
        self.reports.append(text)

    def on_result(self, call, outcome):
        if call.name == "work":
            error = type(outcome.exception).__name__
            self.outcomes.append((call.arguments, outcome.status, outcome.value, error))

    def run(self):
        return run_with_timeout(self._run)

    def _run(self):
        TENANT.set(self.job.tenant)
        hooks = {"on_progress": self.on_progress, "on_result": self.on_result}
        if self.parts.hooks:
            hooks = {name: as_async(hook) for name, hook in hooks.items()}
        loader = as_async(self.load) if self.parts.loader else self.load
        options = {"loaders": {Order: loader}, "show_errors": [ValueError], "max_result_chars": 500}
        self.harness.prepare(self.create_function(), {"order": 7}, options, **hooks)
        context = {
            "user": "ada",
            "db": PerCall(self.open_async_session if self.parts.session else self.open_session),
        }
        if self.harness.scenario.entry in ASYNC_ENTRIES:
            asyncio.run(self.harness.arun(context))
        else:
            self.harness.run(context)
        return self


@pytest.mark.slow
@make_settings(200)
@given(JOBS, ASYNC_PARTS, scenarios())
@example(Job(), AsyncParts(function=True), Scenario("adispatch", inline=True, wrap=decorate_sync))
def test_call_has_the_same_context_and_outcome_in_every_execution_mode(job, parts, scenario):
    baseline = Application(job, AsyncParts(), Scenario()).run()
    actual = Application(job, parts, scenario).run()

    assert baseline.observed_steps[0] == ("opening", job.tenant)
    assert actual.observed_steps == baseline.observed_steps
    assert actual.harness.final_result == baseline.harness.final_result
    assert actual.outcomes == baseline.outcomes
    assert actual.reports == baseline.reports
    if scenario.entry.endswith("stream"):
        streamed = [event.text for event in actual.harness.events if isinstance(event, CallProgress)]
        assert streamed == baseline.reports
    if actual.in_function:
        assert actual.in_function["wrapped"] == bool(scenario.wrap)


@make_settings(40)
@given(st.booleans(), ASYNC_PARTS, scenarios())
def test_function_reads_the_context_variable_that_its_session_set(is_generator, parts, scenario):
    application = Application(Job(is_generator=is_generator), parts, scenario).run()
    assert application.in_function["scope"] == "session"
