"""The only difference between the sync and async entry points: how to start work and wait for it.

All other logic is written once, as `async def` functions that await only a `Runtime`. `SyncRuntime` never
suspends, so `run_sync` runs such a function to completion without an event loop.
"""

import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from types import CoroutineType
from typing import Any
lazy import asyncio

from toolkit._extensions import NON_AWAITABLES, get_framework
from toolkit._runtime.interrupts import Captured, capture_error, unwrap_captured
from toolkit._runtime.threads import (
    expect_native_wakeup,
    find_running_loop,
    get_background_loop,
    start_thread,
    wait_until_done,
)
lazy from toolkit._runtime.tasks import await_on_loop, start_task

type Work[T] = Coroutine[Any, Any, T]


def run_sync[T](work: Work[T]) -> T:
    try:
        work.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise RuntimeError("The coroutine passed to run_sync() suspended.")


def capture_call(function: Callable[..., object], *arguments: object) -> Captured:
    """For a thread that a task awaits: a `GeneratorExit` raised through a future would close that task."""
    return run_sync(capture_error(SYNC.offload(function, *arguments)))


def isolate_in_savepoints[T](work: Work[T]) -> Work[T]:
    """Wrap blocking `work` so that a failed query does not abort the request's transaction."""
    framework = get_framework()
    if framework is None or find_running_loop():
        return work
    return framework.await_in_savepoints(work, on_loop=False)


def is_awaitable(value: object) -> bool:
    if type(value) is CoroutineType:
        return True
    # A proxy type defines every method, so the proxied class is checked too.
    if not (hasattr(type(value), "__await__") and hasattr(value.__class__, "__await__")):
        return False
    return not NON_AWAITABLES.find(value.__class__)


class Runtime:
    """For code that runs on an event loop. `SyncRuntime` overrides each method that would suspend."""

    on_loop = True

    async def resolve(self, value: Any) -> Any:
        """Return the result of a function that may be async."""
        while is_awaitable(value):
            awaited, value = value, await self.wait(value)
            if value is awaited:  # some ORM entities return themselves
                break
        return value

    async def wait[T](self, awaitable: Awaitable[T]) -> T:
        """Await a value from the user's code."""
        return await awaitable

    async def offload[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Call a blocking function. Cancellation does not stop it."""
        future = start_thread(lambda: capture_call(function, *arguments))
        return unwrap_captured(await asyncio.wrap_future(future))  # type: ignore[no-any-return]

    async def wait_for_future(self, future: Future[Any], timeout: float | None) -> None:
        """Return when `future`, which must not raise, is done, or after `timeout` seconds."""
        if timeout is None and not asyncio.isfuture(future):  # awaiting a task would forward a cancellation
            await asyncio.wrap_future(future)  # faster than `asyncio.wait`
        else:
            await asyncio.wait([asyncio.wrap_future(future)], timeout=timeout)

    def call_later(self, seconds: float, function: Callable[[], object]) -> Callable[[], None]:
        """Schedule `function`, and return the function that cancels it."""
        return asyncio.get_running_loop().call_later(seconds, function).cancel

    def to_sync(self) -> SyncRuntime:
        """Return a new runtime for work that moves to a thread."""
        return SyncRuntime(find_running_loop())

    def clean_up(self, work: Work[object]) -> Awaitable[object] | None:
        """Run `work` even if the caller is closed or cancelled. Return what remains to be awaited."""
        if find_running_loop():
            return asyncio.shield(start_task(work))
        work.close()  # the loop has closed
        return None


class SyncRuntime(Runtime):
    """For code that may block. It runs awaitables on `loop`, or by default on the background loop."""

    on_loop = False

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = loop
        self._cancellations: set[Future[None]] = set()

    async def wait[T](self, awaitable: Awaitable[T]) -> T:
        cancellation: Future[None] = Future()
        self._cancellations.add(cancellation)
        try:
            with expect_native_wakeup():
                return await_on_loop(awaitable, self._loop or get_background_loop(), cancellation)  # type: ignore[no-any-return]
        except BaseException:
            cancellation.cancel()  # after Ctrl-C, the task is still running
            raise
        finally:
            self._cancellations.discard(cancellation)

    def cancel(self) -> None:
        """Cancel the tasks that `wait` is blocked on. Thread-safe."""
        for cancellation in self._cancellations.copy():
            cancellation.cancel()

    async def offload[T](self, function: Callable[..., T], *arguments: object) -> T:
        return function(*arguments)

    async def wait_for_future(self, future: Future[Any], timeout: float | None) -> None:
        wait_until_done(future, timeout)

    def call_later(self, seconds: float, function: Callable[[], object]) -> Callable[[], None]:
        timer = threading.Timer(seconds, function)
        timer.daemon = True
        timer.start()
        return timer.cancel

    def to_sync(self) -> SyncRuntime:
        return SyncRuntime(self._loop)

    def clean_up(self, work: Work[object]) -> None:
        run_sync(work)


SYNC = SyncRuntime()
ASYNC = Runtime()
