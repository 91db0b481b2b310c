"""gevent, whose patches turn each thread into a greenlet.

An event loop in a greenlet would seem to be running in all the others, and Django then rejects their queries.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from gevent import get_hub
from gevent.monkey import get_original, is_module_patched
from gevent.threadpool import ThreadPool

from toolkit._runtime.threads import run_unless_cancelled

has_patched_threads = partial(is_module_patched, "threading")


def start_native_thread(function: Callable[[], object]) -> None:
    """Start an operating system thread that does not delay exit."""
    get_original("_thread", "start_new_thread")(function, ())


class LoopExecutor(ThreadPoolExecutor):
    """For `asyncio.to_thread` and the like. Create it on the loop's thread.

    The default executor's workers would be greenlets there, which Python joins at exit but can't wake.
    """

    def __init__(self) -> None:
        super().__init__()
        self._native_threads = ThreadPool(10_000, idle_task_timeout=60)  # a full pool would block the loop

    def submit(
        self, function: Callable[..., object], /, *arguments: object, **keywords: object
    ) -> Future[Any]:
        future: Future[Any] = Future()
        self._native_threads.spawn(run_unless_cancelled, future, partial(function, *arguments, **keywords))
        return future


create_loop_executor = LoopExecutor


def expect_native_wakeup() -> AbstractContextManager[Any]:
    """A hub without watchers reports every wait as a deadlock, because it can't see other threads."""
    watcher = get_hub().loop.async_()
    watcher.start(lambda: None)
    return watcher  # type: ignore[no-any-return]
