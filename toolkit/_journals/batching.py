"""Group commit and deadlines for the built-in journals.

Callers enqueue requests, and one writer thread for each store commits them in batches. Callers do no I/O,
so they time out even if the driver blocks.
"""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Literal

from toolkit._journals import protocol

PRUNE_CHUNK_SIZE = 10_000
_MIN_PRUNE_SECONDS = 2 * 86_400
_MAX_ID_BYTES = 1000
_MAX_BATCH_SIZE = 300  # an older SQLite accepts 999 parameters, and a row has three
_GRACE_SECONDS = 0.25  # lets a driver that times out report its own error

_queues: dict[Hashable, list[Request]] = {}  # a store has a queue only while its writer thread runs
_queues_lock = threading.Lock()


def create_deadline() -> float:
    return monotonic() + protocol.TIMEOUT_SECONDS


@dataclass(slots=True, eq=False)
class Request:
    operation: Literal["get", "claim", "complete"]
    call_id: str
    entry: str = ""
    deadline: float = field(default_factory=create_deadline)
    future: Future[str | None] = field(default_factory=Future)


class BatchingJournal(ABC):
    _store_key: Hashable  # journals with equal keys share a queue

    def get(self, call_id: str) -> str | None:
        """Return the entry for `call_id`, or None."""
        return self._execute(Request("get", call_id))

    def claim(self, call_id: str, entry: str) -> str | None:
        """Store `entry` and return None, or return the existing entry, which after a retry may be `entry`."""
        return self._execute(Request("claim", call_id, entry))

    def complete(self, call_id: str, entry: str) -> None:
        """Replace the existing entry for `call_id`."""
        self._execute(Request("complete", call_id, entry))

    def prune(self, older_than: float) -> int:
        """Delete old entries, and return their count. A call whose entry is deleted can run again.

        Args:
            older_than: Seconds since the call was claimed. At least two days.
        """
        if not older_than >= _MIN_PRUNE_SECONDS:
            raise ValueError(
                f"older_than must be at least {_MIN_PRUNE_SECONDS} seconds (two days), got {older_than}. "
                "A more recent call with no entry is reported as not run."
            )
        delete_chunk = partial(next, self._delete_in_chunks(older_than), None)
        deleted_count = 0
        while (row_count := call_with_timeout(delete_chunk)) is not None:
            deleted_count += row_count
        return deleted_count

    def _execute(self, request: Request) -> str | None:
        # Validated here, so that one invalid id can't fail a batch.
        if "\0" in request.call_id or len(request.call_id.encode()) > _MAX_ID_BYTES:
            raise ValueError(f"call_id must have at most {_MAX_ID_BYTES} bytes, and no NUL.")
        with _queues_lock:
            if self._store_key not in _queues:
                _start_thread(self._drain_queue)
            _queues.setdefault(self._store_key, []).append(request)
        return _wait_for_result(request.future)

    def _drain_queue(self) -> None:
        while requests := _dequeue_batch(self._store_key):
            if requests := [request for request in requests if request.future.set_running_or_notify_cancel()]:
                self._resolve_batch(requests)

    def _resolve_batch(self, requests: list[Request]) -> None:
        try:
            entries = self._commit_batch(requests, max(request.deadline for request in requests))
        except BaseException as error:
            for request in requests:
                request.future.set_exception(error)
        else:
            for request, entry in zip(requests, entries, strict=True):
                request.future.set_result(entry)

    @abstractmethod
    def _commit_batch(self, requests: list[Request], deadline: float) -> list[str | None]:
        """Apply `requests` durably, and return the existing entry for each."""

    @abstractmethod
    def _delete_in_chunks(self, older_than: float) -> Iterator[int]:
        """Yield the number of entries that each chunk deleted."""


def call_with_timeout[T](function: Callable[[], T]) -> T:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    _start_thread(resolve_future)
    return _wait_for_result(future)


def _start_thread(target: Callable[[], None]) -> None:
    threading.Thread(target=target, name="toolkit-journal", daemon=True).start()


def _wait_for_result[T](future: Future[T]) -> T:
    try:
        return future.result(protocol.TIMEOUT_SECONDS + _GRACE_SECONDS)
    except TimeoutError as error:
        raise TimeoutError(f"The journal did not respond in {protocol.TIMEOUT_SECONDS:g} seconds.") from error
    finally:
        future.cancel()  # a request that is still queued is never sent


def _dequeue_batch(store_key: Hashable) -> list[Request]:
    with _queues_lock:
        requests = _queues.pop(store_key, [])
        if requests:
            _queues[store_key] = requests[_MAX_BATCH_SIZE:]
        return requests[:_MAX_BATCH_SIZE]


def _reset_after_fork() -> None:
    global _queues_lock
    _queues_lock = threading.Lock()
    _queues.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
