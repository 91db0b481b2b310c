"""Distinguishes interrupts from failures of the user's code.

A failure becomes an error result, and the next call runs. An interrupt propagates to the caller, and no
further call runs. The interrupts are Ctrl-C, a signal handler's exit, and cancellation.
"""

import signal
import sys
from _signal import getsignal  # type: ignore[import-not-found]  # `signal.getsignal` without its slow enum
from collections.abc import Awaitable, Iterable
from functools import partial
from typing import Any
lazy import asyncio
lazy from traceback import walk_tb

from toolkit._extensions import get_if_imported

type Captured = tuple[Any, BaseException | None]  # a value or an error

_SIGNAL_NAMES = "SIGALRM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"
_SHUTDOWN_SIGNALS = [number for number in signal.Signals if number.name in _SIGNAL_NAMES]
_handler_codes: set[object] = set()  # never cleared, since another thread may start a turn during a handler


async def capture_error(awaitable: Awaitable[object]) -> Captured:
    """Return `(value, error)`. `SystemExit` and `KeyboardInterrupt` stop the loop if they escape a task."""
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error


def unwrap_captured(captured: Captured) -> Any:
    """Return the captured value, or raise the captured error."""
    value, error = captured
    if error is not None:
        raise error
    return value


def record_signal_handlers(numbers: Iterable[int] = _SHUTDOWN_SIGNALS) -> None:
    """Call before user code runs, because a shutdown handler may uninstall itself before it exits.

    The traceback alone can't identify a handler, which may have deleted or rebound its arguments.
    """
    for number in numbers:
        if callable(handler := getsignal(number)):
            _handler_codes.add(_get_code(handler))


def raise_if_interrupt(error: BaseException) -> None:
    """Call after the `except` block, so that `sys.exception()` is the application's own exception."""
    # A `CancelledError` from another task and a timeout that the tool has handled are only failures.
    if is_cancelled_error(error) and count_cancel_requests():
        raise error
    if isinstance(error, get_if_imported("gevent", "Timeout", ())):
        raise error
    chained: BaseException | None = error
    while chained is not None and chained is not sys.exception():
        if _is_shutdown_request(chained):  # even if a `finally` block has raised another exception
            raise chained
        chained = chained.__context__


def count_cancel_requests() -> int:
    """Return the current task's count of pending cancellations, or 0 outside a task."""
    try:
        return asyncio.current_task().cancelling()  # type: ignore[union-attr]
    except AttributeError, RuntimeError:
        return 0


async def raise_cancellation() -> None:
    """Raise a suppressed cancellation again."""
    await asyncio.sleep(0)  # an anyio scope cancels again here, with the message that it recognizes
    raise asyncio.CancelledError


def is_cancelled_error(error: BaseException) -> bool:
    return isinstance(error, get_if_imported("asyncio", "CancelledError", ()))


def _is_shutdown_request(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_shutdown_request, error.exceptions))
    if isinstance(error, SystemExit):  # a tool's own `sys.exit`, as in argparse, is a failure
        record_signal_handlers(signal.valid_signals())
        return any(frame.f_code in _handler_codes for frame, _ in walk_tb(error.__traceback__))
    return isinstance(error, (KeyboardInterrupt, get_if_imported("greenlet", "GreenletExit", ())))


def _get_code(handler: Any) -> object:
    if isinstance(handler, partial):
        return _get_code(handler.func)
    return getattr(handler, "__code__", None) or getattr(handler.__call__, "__code__", None)
