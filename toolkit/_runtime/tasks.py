"""Runs an awaitable as a task. This module imports asyncio, so sync-only programs never import it."""

import asyncio
import sys
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any

from toolkit._exceptions import INTERRUPTED_MESSAGE, OutcomeUnknown
from toolkit._extensions import get_framework
from toolkit._runtime.interrupts import Captured, capture_error, unwrap_captured
from toolkit._runtime.threads import find_running_loop, start_thread, wait_until_done

LOOP_CHECK_INTERVAL_SECONDS = 1.0
_tasks: set[asyncio.Task[Any]] = set()  # a loop has only weak references to its tasks


def start_task[T](coroutine: Coroutine[object, None, T], finishes_at_exit: bool = False) -> asyncio.Task[T]:
    task = _ExitShieldedTask(coroutine) if finishes_at_exit else asyncio.create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


async def await_uncancellable(awaitable: Awaitable[object]) -> None:
    """Await `awaitable` in a new task, and defer the caller's cancellation until it ends."""
    task = start_task(capture_error(awaitable))
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as cancelled:  # anyio repeats it on every iteration of the loop
            cancellation = cancelled
    if error := task.result()[1] or cancellation:
        raise error


class _ExitShieldedTask[T](asyncio.Task[T]):
    """Ignores the cancellation by `asyncio.run` after a normal return, so `asyncio.run` waits for it."""

    def cancel(self, msg: object = None) -> bool:
        is_normal_exit = not self.get_loop().is_running() and sys.exception() is None
        return not is_normal_exit and super().cancel(msg)


class ExitShieldedLoop:
    """A proxy of the running loop, so that the tasks which asyncio and asgiref create are shielded too."""

    create_task = staticmethod(partial(start_task, finishes_at_exit=True))

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)


def await_on_loop(
    awaitable: Awaitable[object], loop: asyncio.AbstractEventLoop, cancellation: Future[None]
) -> Any:
    """Block this thread while `loop` awaits `awaitable`. Cancelling `cancellation` cancels the task."""
    running_loop = find_running_loop()
    if loop is running_loop:
        raise RuntimeError("An async tool can't wait for async tools with dispatch(). Await adispatch().")
    function = partial(_await_cancellable, awaitable, cancellation)
    framework = get_framework()
    if framework is None:
        captured = _wait_while_open(loop, asyncio.run_coroutine_threadsafe(function(), loop))
    elif running_loop:  # a thread with a running loop can't run the task's queries
        captured = start_thread(partial(framework.wait_on_loop, function, loop)).result()
    else:
        captured = framework.wait_on_loop(function, loop)
    return unwrap_captured(captured)


def _wait_while_open(loop: asyncio.AbstractEventLoop, future: Future[Captured]) -> Captured:
    while not (future.done() or loop.is_closed()):
        wait_until_done(future, LOOP_CHECK_INTERVAL_SECONDS)
    if future.done() and not future.cancelled():
        return future.result()
    return None, OutcomeUnknown(INTERRUPTED_MESSAGE)


async def _await_cancellable(awaitable: Awaitable[object], cancellation: Future[None]) -> Captured:
    task: Any = asyncio.current_task()

    def cancel_task(_: object) -> None:
        task.cancel()

    request = asyncio.wrap_future(cancellation)
    request.add_done_callback(cancel_task)
    value, error = await capture_error(awaitable)
    request.remove_done_callback(cancel_task)
    if isinstance(error, asyncio.CancelledError) and task.cancelling():
        return None, OutcomeUnknown(INTERRUPTED_MESSAGE)
    return value, error
