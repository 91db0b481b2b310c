"""toolkit's daemon threads: workers for blocking functions, and background loops for async ones.

`ThreadPoolExecutor` is unsuitable: it delays exit past a call's timeout, never ends an idle thread, and may
run a function whose `submit` has raised. Idle threads are reused, which saves a third of a call's latency.
"""

import importlib
import inspect
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from functools import partial
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Any
lazy import asyncio
lazy from traceback import walk_stack

from toolkit._extensions import GREEN_THREADS, get_framework

type Function = Callable[[], object]
type WorkQueue = SimpleQueue[tuple[Future[Any], Function]]

IDLE_TIMEOUT_SECONDS = 60
IMPORT_TIMEOUT_SECONDS = 5
_idle_queues: list[WorkQueue] = []
_exit_deadlines: dict[Future[Any], float] = {}
_loops: dict[str, Future[asyncio.AbstractEventLoop]] = {}


def start_thread[T](
    function: Callable[[], T], pool: Executor | None = None, timeout: float | None = None
) -> Future[T]:
    """If this raises, `function` never runs. At exit, the process waits for it until `timeout` expires."""
    future: Future[T] = Future()
    if framework := get_framework():
        function = partial(framework.run_on_worker_thread, function)
    function = partial(copy_context().run, function)
    if pool:
        _submit_to_pool(pool, future, function)
        return future
    queue = _acquire_worker()
    future.set_running_or_notify_cancel()
    _exit_deadlines[future] = inf if timeout is None else monotonic() + timeout
    queue.put((future, function))
    return future


def wait_until_done(future: Future[Any], timeout: float | None) -> None:
    """Block until `future` is finished or cancelled, or for `timeout` seconds.

    `concurrent.futures.wait` never returns for a future that a pool cancels at shutdown. The `TimeoutError`
    of `Future.result` can't be distinguished from one that the application's signal handler raises.
    """
    lock = threading.Lock()
    lock.acquire()
    future.add_done_callback(lambda _: lock.release())
    lock.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX))


def run_unless_cancelled(future: Future[Any], function: Function) -> None:
    if future.set_running_or_notify_cancel():
        _run_function(future, function)()


def _run_function(future: Future[Any], function: Function) -> Function:
    """Return the callback that completes `future`."""
    try:
        return partial(future.set_result, function())
    except BaseException as error:
        return partial(future.set_exception, error)


def _submit_to_pool(pool: Executor, future: Future[Any], function: Function) -> None:
    try:
        queued = pool.submit(run_unless_cancelled, future, function)
        queued.add_done_callback(lambda _: future.cancel())  # the pool may drop it at shutdown
    except RuntimeError:
        if future.cancel():  # otherwise another thread of the pool has started it
            raise


def _acquire_worker() -> WorkQueue:
    try:
        return _idle_queues.pop()
    except IndexError:
        queue: WorkQueue = SimpleQueue()
    threading.Thread(target=_run_worker, args=[queue], name="toolkit", daemon=True).start()
    return queue


def _run_worker(queue: WorkQueue) -> None:
    while True:
        try:
            _run_item(queue, *queue.get(timeout=IDLE_TIMEOUT_SECONDS))
        except Empty:
            with suppress(ValueError):  # a caller has just acquired this worker
                return _idle_queues.remove(queue)


def _run_item(queue: WorkQueue, future: Future[Any], function: Function) -> None:
    complete_future = _run_function(future, function)
    _idle_queues.append(queue)  # first, so that the caller's next call reuses this thread
    complete_future()
    _exit_deadlines.pop(future, None)


def get_background_loop(purpose: str = "tools") -> asyncio.AbstractEventLoop:
    """Return the one loop for `purpose`, so that a client which an async tool holds keeps working."""
    future: Future[Any] = Future()
    started = _loops.setdefault(purpose, future)
    if started is future:
        try:
            if green_threads := GREEN_THREADS.find():
                green_threads.start_native_thread(partial(_run_loop, future))
            else:
                threading.Thread(
                    target=_run_loop, args=[future], name=f"toolkit-{purpose}", daemon=True
                ).start()
        except BaseException as error:
            future.set_exception(error)
        if future.exception():  # such as too many open files. The next call tries again
            del _loops[purpose]
    return started.result()


def _run_loop(started: Future[Any]) -> None:
    run_unless_cancelled(started, _create_loop)
    while not started.exception():
        # These stop the loop when they escape a task. The task still raises them in its awaiter.
        with suppress(SystemExit, KeyboardInterrupt):
            started.result().run_forever()


def _create_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    if green_threads := GREEN_THREADS.find():
        loop.set_default_executor(green_threads.create_loop_executor())  # type: ignore[arg-type]
    return loop


def expect_native_wakeup() -> AbstractContextManager[object]:
    """Return a context in which this thread, which may be a greenlet, can wait for a background loop."""
    green_threads = GREEN_THREADS.find()
    return green_threads.expect_native_wakeup() if green_threads else nullcontext()


def find_running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return sys.modules["asyncio"].get_running_loop()  # type: ignore[no-any-return]
    except KeyError, AttributeError, RuntimeError:
        return None


def require_running_loop() -> None:
    if find_running_loop() is None:
        raise RuntimeError(
            "toolkit's async methods need a running asyncio loop. Under trio, call the sync ones in a thread."
        )


def _wait_at_exit() -> None:
    with suppress(KeyError):  # no thread is left
        while True:
            future, deadline = _exit_deadlines.popitem()
            wait_until_done(future, deadline - monotonic())


def _wait_for_imports() -> None:
    """Delay `fork` while another thread imports a module, as a first call does for asyncio or a plugin.

    The child would inherit the module's lock and a partial module, and its own call would deadlock or fail.
    """
    deadline = monotonic() + IMPORT_TIMEOUT_SECONDS
    while _is_other_thread_importing() and monotonic() < deadline:
        sleep(0.005)


def _is_other_thread_importing() -> bool:
    """A thread is importing if its stack has a frame of the module that implements `import`."""
    stacks = {*sys._current_frames().values()} - {inspect.currentframe()}
    namespace = importlib.__import__.__globals__
    return any(frame.f_globals is namespace for stack in stacks for frame, _ in walk_stack(stack))


def _reset_after_fork() -> None:
    _idle_queues.clear()
    _exit_deadlines.clear()
    _loops.clear()


# By the time of `atexit`, executors reject new work and `asyncio.to_thread` fails. These hooks run in reverse
# order, so the executors' hook is registered first, by an import that `-X lazy_imports=all` can't defer.
with suppress(RuntimeError):  # the process is already exiting
    importlib.import_module("concurrent.futures.thread")
    threading._register_atexit(_wait_at_exit)  # type: ignore[attr-defined]

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_imports, after_in_child=_reset_after_fork)
