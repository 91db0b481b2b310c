"""Running calls inside Django's requests and transactions.

Django keeps a request's language, time zone and script prefix in asgiref's `Local`s, and applications keep
their tenant there. Only `async_to_sync` and `sync_to_async` propagate those, so all thread switches use them.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from traceback import walk_stack
from typing import Any

import asgiref
from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.db import DatabaseError, connections, transaction
from django.db.backends.signals import connection_created

from toolkit._exceptions import INTERRUPTED_MESSAGE, OutcomeUnknown
from toolkit._runtime.runtimes import run_sync
from toolkit._runtime.threads import expect_native_wakeup, get_background_loop

# Older versions share a `Local` between concurrent calls, or block the event loop on cancellation.
if [int(number) for number in asgiref.__version__.split(".")[:2]] < [3, 12]:
    raise ImportError(f"asgiref {asgiref.__version__} is not supported. Run: pip install 'asgiref>=3.12'")

_LOOP_CHECK_INTERVAL_SECONDS = 1.0
# The connections that a call outside a request has opened.
_OPENED: ContextVar[list[Any]] = ContextVar("opened_connections")


def is_configured() -> bool:
    return bool(settings.configured)


def wait_on_loop[T](function: Callable[[], Awaitable[T]], loop: object) -> T:
    # In a copy, since asgiref would pass the function's context variables back to this thread.
    return copy_context().run(_call_with_loop, _WatchedAsyncToSync(function, loop), loop)  # type: ignore[no-any-return]


def run_on_request_thread[T](function: Callable[[], T]) -> Awaitable[T]:
    # If a sync view has called `asyncio.run`, the request's thread is this one, and can't be waited for.
    is_blocked = any(frame.f_code is SyncToAsync.thread_handler.__code__ for frame, _ in walk_stack(None))
    if is_blocked:
        function = partial(run_on_worker_thread, function)
    return sync_to_async(function, thread_sensitive=not is_blocked)()  # type: ignore[no-any-return]


async def run_as_request[T](work: Awaitable[T]) -> T:
    async with ThreadSensitiveContext() as context:
        if context.token is None:  # already inside a request
            return await work
        opened: list[object] = []
        token = _OPENED.set(opened)
        try:
            return await work
        finally:
            _OPENED.reset(token)
            if opened:
                await sync_to_async(_close_connections)(opened)


def run_on_worker_thread[T](function: Callable[[], T]) -> T:
    # A round trip makes this thread the owner of the `Local`s that it was given. It goes to a loop
    # on which no tool runs, and which is therefore never blocked.
    with expect_native_wakeup():
        _call_with_loop(AsyncToSync(_do_nothing), get_background_loop("handover"))
    with _bypass_pools():
        try:
            return function()
        finally:
            connections.close_all()  # the end of a request closes only those of its own thread


async def await_in_savepoints[T](work: Coroutine[object, None, T], on_loop: bool) -> T:
    if not on_loop:
        return call_in_savepoints(lambda: run_sync(work))
    with closing(work):  # if it is cancelled while it waits for the thread, it never starts
        if not await _check_on_request_thread(lambda: any(_iter_open_transactions())):
            return await work
        # Savepoints nest, and can't overlap. So `work` occupies the transaction's thread, and
        # neither another call nor the view runs there until its savepoints are released.
        wait = _WatchedAsyncToSync(_await_work, asyncio.get_running_loop())
        return await run_on_request_thread(partial(call_in_savepoints, wait, work))  # type: ignore[no-any-return]


async def defer_until_commit(function: Callable[[], object], on_loop: bool) -> bool:
    if on_loop:
        return await _check_on_request_thread(partial(_defer_on_this_thread, function))
    return _defer_on_this_thread(function)


async def _check_on_request_thread(predicate: Callable[[], bool]) -> bool:
    return await run_as_request(run_on_request_thread(predicate))


async def _await_work[T](work: Awaitable[T]) -> T:
    return await work


async def _do_nothing() -> None:
    pass


class _WatchedAsyncToSync(AsyncToSync):  # type: ignore[misc]
    """Raises `OutcomeUnknown` if `loop` closes before the task ends. asgiref alone would block forever."""

    def __init__(self, function: Callable[..., Awaitable[object]], loop: Any) -> None:
        super().__init__(function)
        self._loop = loop

    def main_wrap(self, result: Future[object], *arguments: object) -> object:
        """asgiref calls this on the waiting thread, which then blocks until `result` is done."""
        if not (self._loop.is_closed() or self._loop is get_background_loop()):  # that one never closes
            asyncio.run_coroutine_threadsafe(self._fail_if_closed(result), get_background_loop("handover"))
        return super().main_wrap(result, *arguments)

    async def _fail_if_closed(self, result: Future[object]) -> None:
        while not result.done():
            await asyncio.sleep(_LOOP_CHECK_INTERVAL_SECONDS)
            if self._loop.is_closed() and not result.done():
                result.set_exception(OutcomeUnknown(INTERRUPTED_MESSAGE))


def _call_with_loop[T](function: Callable[[], T], loop: object) -> T:
    """By default, `AsyncToSync` creates a new loop each time, on which a tool's client would stop working.

    It has no public way to choose the loop, so this is the one write to its internals.
    """
    thread_state = vars(SyncToAsync.threadlocal)
    before = dict(thread_state)
    thread_state.update(main_event_loop=loop, main_event_loop_pid=os.getpid(), task_context=None)
    try:
        return function()
    finally:
        thread_state.clear()
        thread_state.update(before)


def _record_connection(connection: object, **_: object) -> None:
    _OPENED.get([]).append(connection)


connection_created.connect(_record_connection)


def _close_connections(opened: list[object]) -> None:
    for connection in connections.all(initialized_only=True):
        if connection in opened:
            connection.close()


@contextmanager
def _bypass_pools() -> Iterator[None]:
    """A request holds its pooled connection while it waits for a call, so the pool may be exhausted."""
    pooled = [alias for alias in connections if connections.settings[alias]["OPTIONS"].get("pool")]
    before = {alias: connections[alias] for alias in pooled}
    for alias in pooled:
        direct = connections[alias].copy()
        del direct.settings_dict["OPTIONS"]["pool"]
        connections[alias] = direct
    try:
        yield
    finally:
        for alias, connection in before.items():
            connections[alias] = connection


# Transactions, on the thread that has them open


def _iter_open_transactions() -> Iterator[Any]:
    """Yield this thread's connections that are in a transaction. A `TestCase`'s does not count."""
    for connection in connections.all(initialized_only=True):
        blocks = connection.atomic_blocks
        if blocks and not getattr(blocks[-1], "_from_testcase", False):
            yield connection


def _defer_on_this_thread(function: Callable[[], object]) -> bool:
    """Call `function` once all open transactions have committed. Return False if none is open."""
    waiting = set(_iter_open_transactions())

    def on_commit(connection: object) -> None:
        waiting.remove(connection)
        if not waiting:
            function()

    for connection in waiting:
        connection.on_commit(partial(on_commit, connection))
    return bool(waiting)


def call_in_savepoints[T](function: Callable[..., T], *arguments: object) -> T:
    with ExitStack() as stack:
        for connection in _iter_open_transactions():
            if not connection.get_rollback():
                stack.enter_context(_open_savepoint(connection))
        return function(*arguments)


@contextmanager
def _open_savepoint(connection: Any) -> Iterator[None]:
    """Roll back if a query has failed, or after `set_rollback(True)`. Other errors keep the writes."""
    failure = None
    try:
        with transaction.atomic(connection.alias), _track_set_rollback(connection) as requests:
            try:
                yield
            except Exception as error:
                failure = error
            if connection.get_rollback() and not requests.get(len(connection.atomic_blocks)):
                raise transaction.TransactionManagementError("A query failed, so the call was rolled back.")
    except DatabaseError as error:
        failure = failure or error
    if failure:
        raise failure


@contextmanager
def _track_set_rollback(connection: Any) -> Iterator[dict[int, bool]]:
    """Yield the last argument of `set_rollback` for each depth of `atomic` blocks.

    A dry run calls it deliberately. Any error inside `save()` sets the same flag without it, even one that
    precedes the query, which `execute_wrapper` would miss.
    """
    requests: dict[int, bool] = {}
    set_rollback = connection.set_rollback

    def record_rollback(rollback: bool) -> None:
        set_rollback(rollback)
        requests[len(connection.atomic_blocks)] = rollback

    connection.set_rollback = record_rollback
    try:
        yield requests
    finally:
        connection.set_rollback = set_rollback
