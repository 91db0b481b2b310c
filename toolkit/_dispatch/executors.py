"""Calls a function in another process or interpreter, through the application's executor.

The workers of an `InterpreterPoolExecutor` import this module. They can't import pydantic, so they can't
encode a value, and they can't start the background loop.
"""

import os
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any
lazy import asyncio

from toolkit._exceptions import OutcomeUnknown, ToolError
from toolkit._extensions import START_EVENT_FACTORIES, get_if_imported
from toolkit._runtime.interrupts import Captured, unwrap_captured
from toolkit._runtime.runtimes import ASYNC, SYNC, Work, capture_call, is_awaitable, run_sync
from toolkit._runtime.threads import wait_until_done
from toolkit._tools.compiled import CompiledTool

LATE_RESULT_TIMEOUT_SECONDS = 600
MAX_ITEM_COUNT = 100_000
_LOST_IN_WORKER = "The tool failed in its worker, and may have taken effect."

type Encode = Callable[[object], Work[object]]


@dataclass(eq=False, repr=False)
class _RemoteCall:
    """The payload. It is submitted as the callable, because an executor may traverse lists and dicts."""

    function: Callable[[], object]
    start_event: Any  # shared by all workers, if the executor retries a task whose worker died

    def __call__(self, _: str) -> Captured:
        if self.start_event:
            if self.start_event.is_set():
                return None, OutcomeUnknown(_LOST_IN_WORKER)
            self.start_event.set()
        return capture_call(self.function)


def is_remote(executor: Executor) -> bool:
    return _is_interpreter_pool(executor) or not isinstance(executor, ThreadPoolExecutor)


def _is_interpreter_pool(executor: Executor) -> bool:
    pool_class = get_if_imported("concurrent.futures.interpreter", "InterpreterPoolExecutor", ())
    return isinstance(executor, pool_class)


def call_remotely(
    executor: Executor, tool: CompiledTool, function: Callable[[], object], encode: Encode
) -> object:
    """Block until the worker returns. After the timeout, keep waiting for a late result, for the journal."""
    key = f"toolkit-{os.urandom(16).hex()}"  # an executor may run equal submissions only once
    create_event = START_EVENT_FACTORIES.find(type(executor))
    start_event = create_event(executor, key) if create_event and not tool.read_only else None
    if _is_interpreter_pool(executor):
        function = partial(_call_in_subinterpreter, function)
    else:
        function = partial(_call_in_process, function, encode)
    future = executor.submit(_RemoteCall(function, start_event), key)
    wait_until_done(future, tool.timeout)
    future.cancel()  # if the timeout expired while it was queued
    try:
        captured = future.result(LATE_RESULT_TIMEOUT_SECONDS)
    except Exception as error:
        raise OutcomeUnknown(_LOST_IN_WORKER) from error
    if start_event:
        start_event.clear()
    return unwrap_captured(captured)


def _call_in_process(function: Callable[[], object], encode: Encode) -> object:
    """A generator can't be pickled, so it is encoded here."""
    value = run_sync(SYNC.resolve(function()))
    return run_sync(encode(value)) if isinstance(value, Iterator | AsyncIterator) else value


def _call_in_subinterpreter(function: Callable[[], object]) -> object:
    """A generator is replaced with an iterator over its items, which can be pickled."""
    value = function()
    if is_awaitable(value) or isinstance(value, AsyncIterator):
        value = asyncio.run(_resolve_async(value))
    if not isinstance(value, Iterator):
        return value
    items = list(islice(value, MAX_ITEM_COUNT + 1))
    if len(items) > MAX_ITEM_COUNT:
        raise ToolError(f"The tool ran, but yielded more than {MAX_ITEM_COUNT:,} items in a subinterpreter.")
    return iter(items)


async def _resolve_async(value: object) -> object:
    value = await ASYNC.resolve(value)
    if not isinstance(value, AsyncIterator):
        return value
    items = []
    async for item in value:
        items.append(item)
        if len(items) > MAX_ITEM_COUNT:
            break
    return iter(items)
