"""Reading generators, cursors, files and streamed bodies, up to a budget.

A million rows therefore cost no more than a result that just fits.
"""

import codecs
import io
from binascii import b2a_base64
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

from toolkit._results.data import Data, PartialList, PartialText, dump_json
from toolkit._results.intermediates import BATCH_SIZE, Deferred, HttpResponse, Rows, Table

MAX_READ_CHARS = 10_000_000  # of one result, for paging or for parsing
_MAX_BYTES_PER_CHAR = 4
_SEEK_ERRORS = (OSError, AttributeError, ValueError)  # raised by pipes and sockets

# While a result is serialized on a thread: blocks until the call's event loop has awaited its argument.
WAIT_ON_LOOP: ContextVar[Callable[[Awaitable[Any]], Any]] = ContextVar("wait_on_loop")
# The queries that failed while a result was serialized. Pydantic, for one, would swallow their exceptions.
QUERY_FAILURES: ContextVar[list[BaseException]] = ContextVar("query_failures")


class SourceError(Exception):
    """Wraps what a generator or a query raised, which is the tool's failure and not the serializer's."""


def fetch_items(source: Iterator[object], count: int) -> list[Any]:
    token = QUERY_FAILURES.set([])  # a generator is the tool's own code, and may handle its failed queries
    try:
        return list(islice(source, count))
    except Exception as error:
        raise SourceError(error) from None
    finally:
        QUERY_FAILURES.reset(token)


def iter_and_close(rows: Any) -> Iterator[object]:
    """Yield from `rows`, and close it even if some are left unread."""
    try:
        yield from rows
    finally:
        rows.close()


def adapt_cursor(cursor: Any) -> Table | dict[str, int]:
    """Adapt a DB-API cursor."""
    if cursor.description is None:
        return {"rowcount": cursor.rowcount}

    def iter_rows() -> Iterator[list[Any]]:
        while batch := cursor.fetchmany(BATCH_SIZE):
            for row in batch:
                yield list(row.values() if isinstance(row, Mapping) else row)

    return Table([column[0] for column in cursor.description], Rows(iter_rows()), table="")


def decode_bytes(data: bytes | bytearray, total: int | None, end: bytes = b"") -> str | PartialText:
    """Return UTF-8 as text, and other bytes as labelled base64. `data` is the start of `total` bytes."""
    is_complete = total == len(data)
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(data, final=is_complete)
    except UnicodeDecodeError:
        text = (
            f"[{total or 'Many'} bytes of binary data, in base64] {b2a_base64(data, newline=False).decode()}"
        )
        total, end = None, b""
    if is_complete:
        return text
    return PartialText(text, total, end.decode(errors="ignore"))


def adapt_file(file: IO[Any]) -> Deferred:
    return Deferred(lambda max_chars, _: _read_file(file, max_chars))


def adapt_bytes(data: bytes | bytearray | memoryview) -> Deferred:
    return adapt_file(io.BytesIO(data))


def adapt_streamed_response(status: int, headers: Mapping[str, str], chunks: Iterator[bytes]) -> Deferred:
    """Adapt a response whose body arrives in chunks. A JSON body is read further, to be parsed."""

    def read_response(max_chars: int, _: bool) -> HttpResponse:
        max_bytes = max_chars * _MAX_BYTES_PER_CHAR
        is_json = "/json" in headers.get("content-type", "")
        body = bytearray()
        while len(body) <= (MAX_READ_CHARS if is_json else max_bytes):
            fetched = fetch_items(chunks, 1)
            if not fetched:
                return HttpResponse(status, headers, body)
            body += fetched[0]
        return HttpResponse(status, headers, decode_bytes(body[:max_bytes], None))

    return Deferred(read_response)


def _read_file(file: IO[Any], max_chars: int) -> str | PartialText:
    with suppress(*_SEEK_ERRORS):
        if file.writable():
            file.seek(0)  # a file that was just written is positioned at its end
    remaining = (max_chars + 1) * _MAX_BYTES_PER_CHAR
    chunks = [file.read(0)]  # an empty `str` or `bytes`, depending on the mode
    while remaining > 0 and (chunk := file.read(min(remaining, 1 << 20))):
        chunks.append(chunk)
        remaining -= len(chunk)
    data = chunks[0].join(chunks)
    if remaining > 0:
        return data if isinstance(data, str) else decode_bytes(data, len(data))
    total, end = _read_end(getattr(file, "buffer", file), max_chars)
    if not isinstance(data, str):
        return decode_bytes(data, total, end)
    if not isinstance(end, str):
        end = end.decode(getattr(file, "encoding", None) or "utf-8", "ignore")
    return PartialText(data, total, end)


def _read_end(file: IO[Any], count: int) -> tuple[int | None, Any]:
    """Return the size of `file` and its last `count` characters or bytes, if it can seek."""
    with suppress(*_SEEK_ERRORS):
        size = file.seek(0, io.SEEK_END)
        file.seek(max(size - count, 0))
        return size or None, file.read(count)
    return None, b""


@dataclass(slots=True)
class Budget:
    """The limits of one result."""

    max_chars: int  # how much of it is sent
    max_read_chars: int  # how much of one list or mapping is read, which is more with paging
    is_tabular: bool
    remaining_items: int  # bounds the whole traversal, also where many paths lead to the same objects
    is_eager: bool = False  # each list and dict is read in full, within `remaining_items`
    stop_count: int = 0  # sources that were stopped
    is_complete: bool = True  # the data has no `Partial...` part

    def create_eager(self) -> Budget:
        item_count = self.max_read_chars + MAX_READ_CHARS // 10
        return Budget(self.max_chars, self.read_chars, False, item_count, is_eager=True)

    @property
    def read_chars(self) -> int:
        """The read limit of the next list or mapping, which decreases with each source that is stopped."""
        return self.max_read_chars // (1 + self.stop_count)

    def record_stop(self) -> None:
        self.stop_count += 1
        self.is_complete = False

    def measure(self, items: list[Data]) -> int:
        """Return the number of characters that `items` add to a list."""
        if self.is_tabular:
            return (
                len(dump_json([[*item.values()] if isinstance(item, dict) else item for item in items])) - 1
            )
        return len(dump_json(items)) - 1


class ListBuilder:
    """Collects serialized items until they exceed the budget."""

    def __init__(self, budget: Budget, expected_count: int | None = None) -> None:
        self._budget = budget
        self._expected_count = expected_count
        self._needs_measuring = True
        self._items = PartialList()
        self._overflow: list[Data] = []
        self._count = 0
        self._char_count = 1

    @property
    def has_capacity(self) -> bool:
        return self._char_count <= self._budget.read_chars and self._budget.remaining_items >= 0

    @property
    def is_overflowing(self) -> bool:
        """Whether further items are read only for paging."""
        return self._char_count > self._budget.max_chars

    def get_batch_size(self) -> int:
        """Estimate how many more items are needed, from the size of those so far."""
        needed = (self._budget.read_chars - self._char_count) * self._count // self._char_count
        return min(needed, 16 * self._count, BATCH_SIZE - 1) + 1

    def extend(self, items: list[Data]) -> None:
        (self._overflow if self.is_overflowing else self._items).extend(items)
        if len(self._overflow) >= BATCH_SIZE:
            self._flush_overflow()
        self._count += len(items)
        if self._needs_measuring:
            self._char_count += self._budget.measure(items)
            self._needs_measuring = not self._is_projected_to_fit()

    def _is_projected_to_fit(self) -> bool:
        """If the projection is wrong, more is read than necessary, up to `remaining_items`."""
        if self._expected_count is None or self._count < 16:
            return False
        return 2 * self._char_count * self._expected_count < self._budget.max_chars * self._count

    def finish(self) -> list[object]:
        """Return the list, whose source is exhausted."""
        return self.stop(self._count)

    def stop(self, total: int | None) -> list[object]:
        """Return the list, whose source has `total` items."""
        if total == len(self._items):
            return list(self._items)
        self._flush_overflow()
        self._items.total = total
        self._items.has_complete_items = self._budget.is_complete
        self._budget.is_complete = False
        if total != self._count:
            self._budget.record_stop()
        return self._items

    def _flush_overflow(self) -> None:
        if self._overflow:
            self._items.add_overflow(self._overflow)
            self._overflow = []
