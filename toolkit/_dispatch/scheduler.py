"""Decides when and on which thread or task each call starts, and waits for it.

Calls start in order, and only adjacent `parallel` calls overlap. After a call with an unknown outcome, which
may still be running, only `parallel` calls start. A conversation keeps one scheduler for its lifetime,
because a background call is collected by a later `wait_until`.
"""

from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from math import inf
from time import perf_counter
from typing import Any

from toolkit._dispatch import claims, observation
from toolkit._dispatch.call import CallFinished, CallStarted, Listener, Outcome
from toolkit._dispatch.hooks import apply_policy
from toolkit._dispatch.invocation import Execute, execute_call
from toolkit._dispatch.outcomes import create_not_run_outcome, create_unknown_outcome
from toolkit._dispatch.results import create_error_outcome
from toolkit._dispatch.state import CallState, Turn
from toolkit._functions.callables import is_async
from toolkit._runtime.interrupts import (
    capture_error,
    count_cancel_requests,
    is_cancelled_error,
    raise_cancellation,
)
from toolkit._runtime.runtimes import Runtime, SyncRuntime, run_sync
from toolkit._runtime.threads import start_thread
lazy from toolkit._runtime.tasks import ExitShieldedLoop, start_task

# The execution modes, as the DEBUG log names them.
CALLER = "the caller's thread"
TASK = "a new task"
REQUEST_THREAD = "the request's thread"
WORKER_THREAD = "a worker thread"


def select_execution_mode(call_state: CallState, has_siblings: bool = False) -> str:
    """Return where the call runs, as specified by the tables in docs/dispatching.md and docs/django.md."""
    route, tool, turn = call_state.route, call_state.tool, call_state.turn
    is_background = tool.background_after is not None and call_state.can_run_in_background
    may_be_abandoned = tool.timeout or is_background
    is_concurrent = may_be_abandoned or (tool.parallel and has_siblings)
    if route.executor or (is_concurrent and not turn.runtime.on_loop):
        return WORKER_THREAD
    if not route.is_async:
        if not turn.runtime.on_loop or (tool.inline and not may_be_abandoned):
            return CALLER
        return REQUEST_THREAD if not is_concurrent and turn.framework else WORKER_THREAD
    # To forward progress, the caller must stay free while the call runs.
    forwards_progress = turn.listener or (turn.settings.on_progress and is_async(turn.settings.on_progress))
    if not (is_concurrent or forwards_progress):
        return CALLER
    if not turn.runtime.on_loop:
        return CALLER if turn.framework else WORKER_THREAD
    # The request's thread ends with the request, and a sync function in an async `wrap` would block it.
    if (is_background or (is_concurrent and not tool.is_async)) and turn.framework:
        return WORKER_THREAD
    return TASK


class Job:
    """A call on another thread or task. If the constructor raises, `execute` never runs."""

    future: Any  # a `Future` or `Task` whose result is `(None, error or None)`

    def __init__(self, execute: Execute, call_state: CallState, mode: str) -> None:
        caller, route, tool = call_state.turn.runtime, call_state.route, call_state.tool
        outlives_caller = caller.on_loop and call_state.can_run_in_background
        keeps_loop_alive = outlives_caller and (tool.is_async or route.is_async)
        runtime = SyncRuntime(ExitShieldedLoop()) if keeps_loop_alive else caller.to_sync()  # type: ignore[arg-type]
        self._thread_runtime = runtime

        def execute_on_thread() -> object:
            return run_sync(capture_error(execute(call_state, runtime)))

        if mode is TASK:
            self.future = start_task(capture_error(execute(call_state, caller)), outlives_caller)
        elif mode is REQUEST_THREAD and (framework := call_state.turn.framework):
            self.future = start_task(
                framework.run_as_request(framework.run_on_request_thread(execute_on_thread))
            )
        else:
            self.future = start_thread(
                execute_on_thread, None if route.is_remote else route.executor, tool.timeout
            )
            if keeps_loop_alive:  # delay the loop's exit even while the thread has no task on it
                start_task(caller.wait_for_future(self.future, tool.timeout), finishes_at_exit=True)

    def cancel(self) -> None:
        """Cancel queued and async work. A running thread can't be stopped."""
        self.future.cancel()
        self._thread_runtime.cancel()

    def get_error(self) -> BaseException | None:
        """Return the exception that ended the job, if any."""
        if self.future.cancelled() or not self.future.done():
            return None
        return self.future.exception() or self.future.result()[1]  # type: ignore[no-any-return]


async def run_with_timeout(execute: Execute, call_state: CallState) -> None:
    """Run a dry run where the call would run. Return when it ends or the tool's timeout expires."""
    runtime, mode = call_state.turn.runtime, select_execution_mode(call_state)
    if mode is CALLER:
        return await execute(call_state, runtime)
    job = Job(execute, call_state, mode)
    try:
        await runtime.wait_for_future(job.future, call_state.tool.timeout)
        if error := job.get_error():
            raise error
    finally:
        job.cancel()


class Scheduler:
    _wakeup: Future[None] | None = None

    def __init__(self, runtime: Runtime, listener: Listener | None = None) -> None:
        self._runtime = runtime
        self.listener = listener
        self._is_observed = False  # it stays true, for the background calls of earlier turns
        self._jobs: dict[CallState, Job] = {}

    async def run_calls(self, call_states: list[CallState], turn: Turn, initial_cancel_count: int) -> None:
        """Return when each call is completed or in the background.

        Tools and hooks run in the caller's task. If its count of cancellations rises above
        `initial_cancel_count`, one of them has suppressed a `CancelledError`.
        """
        runtime, settings = self._runtime, turn.settings
        self._has_unknown_outcome = False  # a call of this turn may still be running
        self._is_claimed_elsewhere = False  # another worker has claimed it, and may run the later calls too
        if turn.listener or turn.background_tools or settings.on_progress or observation.is_traced():
            self._is_observed = True
        needs_admission = (
            settings.policies or settings.journal is not None or turn.listener or turn.decisions is not None
        )
        for call_state in call_states:
            if (self._jobs or self._has_unknown_outcome) and not call_state.early_outcome:
                call_state.skip(await self._wait_for_slot(call_state))
            if needs_admission and not call_state.early_outcome:
                await _admit_call(call_state)
            if call_state.early_outcome:
                call_state.complete(await claims.reconcile_outcome(call_state, call_state.early_outcome))
                await self._report(call_state)
                continue
            if runtime.on_loop and count_cancel_requests() > initial_cancel_count:
                await raise_cancellation()
            call_state.started_at = perf_counter()
            route = call_state.route
            if self._is_observed or route.may_be_concurrent or route.is_async != runtime.on_loop:
                await self._start_call(call_state, has_siblings=len(call_states) > 1)
                continue
            await execute_call(call_state, runtime)  # fast path: the mode is `CALLER`
            if settings.on_result or call_state.outcome.ran is None:
                await self._report(call_state)
        if self._jobs:
            await self.wait_until(self._is_foreground_idle)
        if runtime.on_loop and count_cancel_requests() > initial_cancel_count:
            await raise_cancellation()

    async def _wait_for_slot(self, call_state: CallState) -> Outcome | None:
        """Wait until the call may start. Return its outcome if it must not."""
        if call_state.tool.parallel:
            max_parallel = call_state.turn.settings.max_parallel
            if len(self._jobs) >= max_parallel:
                await self.wait_until(lambda: len(self._jobs) < max_parallel)
            return None
        await self.wait_until(self._is_foreground_idle)
        if self._is_claimed_elsewhere:
            return create_unknown_outcome(
                "Not run here: another worker began this turn, and may run it. Its outcome is unknown."
            )
        if self._has_unknown_outcome:
            return create_not_run_outcome("an earlier call may still be running, or its outcome is unknown.")
        return None

    async def _start_call(self, call_state: CallState, has_siblings: bool) -> None:
        """Return when the next call may start."""
        mode = select_execution_mode(call_state, has_siblings)
        execute = (
            observation.observe_call(call_state, mode, self._wake) if self._is_observed else execute_call
        )
        if mode is CALLER:
            await execute(call_state, self._runtime)
            return await self._report(call_state)
        try:
            job = self._jobs[call_state] = Job(execute, call_state, mode)
        except Exception as error:
            outcome = call_state.complete(create_error_outcome(call_state, error, "could not be started"))
            await claims.record_outcome(call_state, outcome, self._runtime)
            return await self._report(call_state)
        if self._is_observed or call_state.route.may_be_concurrent:
            job.future.add_done_callback(self._wake)
            if not call_state.tool.parallel:
                await self.wait_until(self._is_foreground_idle)
        else:  # fast path: there is no progress, timeout or other job to poll
            await self._runtime.wait_for_future(job.future, None)
            await self._poll_job(call_state, job)

    async def _report(self, call_state: CallState) -> None:
        """Run the hooks and emit the events of a completed call."""
        if call_state.outcome.ran is None and not call_state.in_background:
            self._has_unknown_outcome = True
            self._is_claimed_elsewhere |= call_state.outcome.replayed
        if self._is_observed or call_state.turn.settings.on_result:
            await observation.forward_progress(call_state, self.listener)
            await observation.audit_calls([call_state], self._runtime)
        self._jobs.pop(call_state, None)
        if self.listener:
            await self.listener(CallFinished(call_state.call, call_state.outcome))

    async def interrupt(self, call_states: list[CallState], may_suspend: bool) -> None:
        """Complete and audit the foreground calls."""
        foreground = [call_state for call_state in call_states if not call_state.in_background]
        for call_state in foreground:
            call_state.interrupt()
            if job := self._jobs.pop(call_state, None):
                job.cancel()
        auditing = self._runtime.clean_up(observation.audit_calls(foreground, self._runtime))
        if auditing and may_suspend:
            await auditing

    def is_running(self, call_state: CallState) -> bool:
        return call_state in self._jobs

    def audit_background_calls(self) -> None:
        """Audit each background call when it ends, in case `wait_until` is never called again."""
        for call_state, job in self._jobs.copy().items():
            if call_state.in_background:
                observation.audit_when_done(call_state, job.future)

    async def wait_until(self, predicate: Callable[[], bool], timeout: float = inf) -> None:
        """Report the progress, results and timeouts of jobs until `predicate` holds or `timeout` expires."""
        deadline = perf_counter() + timeout
        while True:
            self._wakeup = Future()  # before polling, so that no wakeup is lost
            next_poll = deadline
            for call_state, job in list(self._jobs.items()):
                next_poll = min(next_poll, await self._poll_job(call_state, job))
            now = perf_counter()
            if predicate() or now >= deadline:
                return
            await self._runtime.wait_for_future(self._wakeup, None if next_poll == inf else next_poll - now)

    def _wake(self, _: object = None) -> None:
        """Thread-safe and non-blocking."""
        if self._wakeup and not self._wakeup.done():
            with suppress(InvalidStateError):
                self._wakeup.set_result(None)

    def _is_foreground_idle(self) -> bool:
        return all(call_state.in_background for call_state in self._jobs)

    async def _poll_job(self, call_state: CallState, job: Job) -> float:
        """Return the time at which the job must be polled again."""
        deadline = call_state.started_at + (call_state.tool.timeout or inf)
        if job.future.done():
            call_state.interrupt()  # no effect if the job has completed the call
            interrupt = job.get_error()
            if interrupt and not is_cancelled_error(interrupt):
                del self._jobs[call_state]
                raise interrupt
        elif perf_counter() >= deadline:
            _expire_job(call_state, job)
        else:
            await observation.forward_progress(call_state, self.listener)
            return min(deadline, self._move_to_background(call_state, job, deadline))
        await self._report(call_state)
        return inf

    def _move_to_background(self, call_state: CallState, job: Job, deadline: float) -> float:
        """If `background_after` has not elapsed, only return the time at which it will."""
        if call_state.in_background or call_state.is_completed or not call_state.can_run_in_background:
            return inf
        due_at = call_state.started_at + (call_state.tool.background_after or 0)
        if perf_counter() < due_at:
            return due_at
        call_state.in_background = True
        if deadline < inf:  # the timeout applies even while nothing polls
            cancel_timer = self._runtime.call_later(
                deadline - perf_counter(), partial(_expire_job, call_state, job)
            )
            job.future.add_done_callback(lambda _: cancel_timer())
        return inf


async def _admit_call(call_state: CallState) -> None:
    """Apply the policies, announce the call and claim it. Either check may skip it."""
    call_state.skip(await apply_policy(call_state))
    if call_state.early_outcome:
        return
    if listener := call_state.turn.listener:
        await listener(CallStarted(call_state.call))
    if claims.is_journalled(call_state):
        await claims.acquire_claim(call_state)


def _expire_job(call_state: CallState, job: Job) -> None:
    seconds = call_state.tool.timeout or 0
    text = f"Timed out after {seconds:g} seconds. The work may still take effect."
    call_state.complete(Outcome("timeout", text, duration=seconds, ran=None))
    job.cancel()
