"""Fits plain data into a number of characters. No other module truncates a result.

    {"orders":[{"id":0},{"id":1}],"orders (shortened)":"[Shortened: 2 of 900 items.]","next":"abc"}

What fits is unchanged. Anything else is truncated by its structure: the JSON stays valid, an array loses
whole items from its end, the keys around a long value survive, and each truncated part has a note.

With paging, a truncated part is stored for `read_result`. It is found only by the random id in its note, so
one user can't read another's. The least recently used parts are evicted first.
"""

import os
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched, chain, islice
from math import inf
from typing import Any, NamedTuple

from toolkit._exceptions import ToolError
from toolkit._results.data import (
    JSON_SCALARS,
    Data,
    PartialDict,
    PartialList,
    PartialText,
    dump_json,
    iter_items,
)
from toolkit._results.sources import MAX_READ_CHARS
from toolkit._text import replace_surrogates

type Container = list[Any] | dict[str, Any]
type Store = Callable[[PartialText | Container], str]  # keeps a truncated part for paging, and returns its id

MAX_ERROR_CHARS = 20_000
_MAX_SHARING_PARTS = 20  # a container with up to this many long parts shows some of each
_MIN_PART_CHARS = 20  # besides its note, for a part to be worth showing
_PARTIAL_TYPES = frozenset[type]({PartialDict, PartialList, PartialText})


def truncate_text(text: str, max_chars: int) -> str:
    """Keep the start and the end of plain text."""
    return Truncator().truncate_text(text, max_chars)


def compute_fair_share(sizes: Sequence[float], total: int) -> int:
    """Return the largest limit for each of `sizes` at which they sum to at most `total`."""
    for index, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - index)
        if size > share:
            return share
        total -= int(size)
    return int(max(sizes, default=0))


def measure_json(data: Data) -> float:
    """Return the length of the complete JSON, which is infinite if a part was not read in full."""
    return inf if has_partial(data) else len(dump_json(data))


def get_total(part: PartialText | Container) -> int | None:
    """Return the length of the part's source, or None if that was stopped."""
    return part.total if isinstance(part, PartialText | PartialList | PartialDict) else len(part)


def count_available(part: PartialText | Container) -> int:
    """Return how many characters, items or keys were read."""
    if isinstance(part, PartialText):
        return len(part.text)
    return len(part) + getattr(part, "overflow_count", 0)


def iter_slices(container: Container, start: int, size: int) -> Iterator[Container]:
    """Yield containers of `size` consecutive entries, from index `start`."""
    if isinstance(container, dict):
        return map(dict, batched(islice(container.items(), start, None), size, strict=False))
    return map(list, batched(islice(iter_items(container), start, None), size, strict=False))


class Truncator:
    def __init__(self, store: Store | None = None) -> None:
        self._store = store
        self.note_chars = 170 if store else 100  # reserved for each note

    def create_note(self, part: PartialText | Container, shown_count: int, start: int = 0) -> str:
        unit = "keys" if isinstance(part, dict) else "items" if isinstance(part, list) else "characters"
        total = get_total(part)
        if total:
            text = f"{shown_count:,} of {total:,} {unit}."
        else:
            text = f"{shown_count:,} {unit}. Their source was stopped unfinished."
        if self._store and start + shown_count < count_available(part):
            text += f" Go on with read_result({self._store(part)}, {start + shown_count})."
        return f"[Shortened: {text}]"

    def truncate_text(
        self, text: str | PartialText, max_chars: int, encode: Callable[[str], str] = replace_surrogates
    ) -> str:
        if isinstance(text, str):
            if len(text) <= max_chars and len(encoded := encode(text)) <= max_chars:
                return encoded
            text = PartialText(text, len(text))
        head, tail = _split_head_and_tail(text, max_chars - self.note_chars, encode)
        note = self.create_note(PartialText("", text.total), len(head) + len(tail))
        if self._store:
            # If `text` is complete, paging stops where `tail` starts.
            stored = PartialText(text.text, text.total, "" if text.end else tail)
            note = f"{note[:-1]} What is missing: read_result({self._store(stored)}, {len(head)}).]"
        return _enforce_limit(encode(f"{head}\n{note}\n{tail}"), max_chars, encode)

    def truncate_json(self, data: Data, max_chars: int) -> str:
        return append_note(*self._fit(data, max_chars), max_chars)

    def _fit(self, data: Data, max_chars: int) -> tuple[str, str]:
        """Return the JSON, and for a truncated array the note that the caller must add."""
        if isinstance(data, str | PartialText):
            return self.truncate_text(data, max_chars, dump_json), ""
        if not has_partial(data) and len(text := dump_json(data)) <= max_chars:
            return text, ""
        if not isinstance(data, list | dict):
            return self.truncate_text(dump_json(data), max_chars, dump_json), ""
        shared = self._truncate_evenly(data, max_chars)
        if shared:
            return shared, ""
        return self.take_leading(_move_short_entries_first(data, max_chars), max_chars)

    def _truncate_evenly(self, data: Container, max_chars: int) -> str | None:
        """Keep every entry, and truncate the long ones. Return None if fewer whole entries are better."""
        is_array = isinstance(data, list)
        max_count = min(max_chars // 4, _MAX_SHARING_PARTS if is_array else inf)
        if len(data) != get_total(data) or len(data) > max_count:
            return None
        entries = [(prefix, item, measure_json(item)) for prefix, item in _iter_entries(data)]
        punctuation_chars = 1 + sum(len(prefix) + 1 for prefix, _, _ in entries)
        share = compute_fair_share([size for _, _, size in entries], max_chars - punctuation_chars)
        long_entries = [(prefix, size) for prefix, _, size in entries if size > share]
        has_whole_entry = any(size <= max_chars for _, size in long_entries)
        if has_whole_entry and (is_array or len(long_entries) > _MAX_SHARING_PARTS):
            return None
        if any(share < self.note_chars + len(prefix) + _MIN_PART_CHARS for prefix, _ in long_entries):
            return None
        return _join(data, [self._fit_entry(prefix, item, share, size) for prefix, item, size in entries])

    def take_leading(self, data: Container, max_chars: int, start: int = 0) -> tuple[str, str]:
        """Keep as many whole entries as fit, from index `start`. If none does, truncate the first."""
        remaining = max_chars - 2 - self.note_chars
        texts: list[str] = []
        count = 0
        is_complete = getattr(data, "has_complete_items", False)
        for slice_size in (64, 8, 1):
            for entries in iter_slices(data, start + count, slice_size):
                if not is_complete and has_partial(entries):
                    break
                text = dump_json(entries)[1:-1]
                if len(text) >= remaining:
                    break
                texts.append(text)
                remaining -= len(text) + 1
                count += len(entries)
        if not count:
            texts = self._fit_first_entry(data, start, remaining)
            count = len(texts)
        note = "" if start + count == get_total(data) else self.create_note(data, count, start)
        if note and isinstance(data, dict):
            return _join(data, [*texts, f'"(shortened)":{dump_json(note)}']), ""
        return _join(data, texts), note

    def _fit_first_entry(self, data: Container, start: int, max_chars: int) -> list[str]:
        for prefix, item in _iter_entries(next(iter_slices(data, start, 1), [])):
            if max_chars >= self.note_chars + 2 * len(prefix) + _MIN_PART_CHARS:
                return [self._fit_entry(prefix, item, max_chars - len(prefix) - 1)]
        return []

    def _fit_entry(self, prefix: str, item: Data, max_chars: int, size: float = inf) -> str:
        """In an object, an array's note gets its own key, so that the array has only its items."""
        if not prefix or size <= max_chars:
            return prefix + self.truncate_json(item, max_chars)
        note_prefix = f',{prefix[:-2]} (shortened)":'
        text, note = self._fit(item, max_chars - len(note_prefix))
        if note:
            text += note_prefix + dump_json(note)
        return prefix + text


def append_note(array: str, note: str, max_chars: int) -> str:
    if note:
        comma = "" if array == "[]" else ","
        array = f"{array[:-1]}{comma}{dump_json(note)}]"
    return _enforce_limit(array, max_chars, dump_json)


def has_partial(data: Data) -> bool:
    level: list[Any] = [data]
    while level:
        if not _PARTIAL_TYPES.isdisjoint(map(type, level)):
            return True
        containers = [item.values() if isinstance(item, dict) else item for item in level]
        level = [
            child
            for container in containers
            if type(container) not in JSON_SCALARS
            for child in container
            if type(child) not in JSON_SCALARS
        ]
    return False


def _iter_entries(data: Container) -> Iterator[tuple[str, Data]]:
    """Yield each item with its prefix, which is `"key":` in an object."""
    if isinstance(data, dict):
        return ((f"{dump_json(key)}:", item) for key, item in data.items())
    return (("", item) for item in data)


def _join(container: Container, texts: list[str]) -> str:
    return ",".join(texts).join("{}" if isinstance(container, dict) else "[]")


def _split_head_and_tail(text: PartialText, max_chars: int, encode: Callable[[str], str]) -> tuple[str, str]:
    """Take two thirds from the start, and one third from the end if that was read."""
    end = text.end or (text.text if text.total == len(text.text) else "")
    count = min(max_chars, len(text.text) - 1)
    while count > 0:
        tail = end[max(len(end) - count // 3, 0) :]
        head = text.text[: count - len(tail)]
        size = len(encode(head + tail))
        if size <= max_chars:
            return head, tail
        count = count * max_chars // size - 1  # escapes have made it longer
    return "", ""


def _move_short_entries_first(data: Container, max_chars: int) -> Container:
    """An object loses its last entries, so those far shorter than the mean, such as a cursor, go first."""
    if isinstance(data, list) or not 0 < len(data) <= max_chars // 4:
        return data
    sizes = {key: measure_json(item) for key, item in data.items()}
    mean = sum(min(size, max_chars) for size in sizes.values()) / len(data)
    short_entries = {key: item for key, item in data.items() if sizes[key] * 4 < mean}
    if len(dump_json(short_entries)) > max_chars // 2:
        return data
    reordered = PartialDict(short_entries | data)
    reordered.total = get_total(data)
    return reordered


def _enforce_limit(text: str, max_chars: int, encode: Callable[[str], str]) -> str:
    """Return a short marker if `max_chars` is too small for the truncation note."""
    if len(text) <= max_chars:
        return text
    return encode("[Shortened]" if max_chars >= len('"[Shortened]"') else "…")


MAX_STORED_CHARS = 50_000_000  # of all results together
_MAX_MATCH_CHARS = 200_000  # a search stops after this many characters of matches
_CONTEXT_CHARS = 100  # on each side of a match in text


class Page(NamedTuple):
    part: PartialText | Container
    start: int
    is_untrusted: bool
    store: Store

    def render(self, max_chars: int) -> str:
        truncator = Truncator(self.store)
        if not isinstance(self.part, PartialText):
            return append_note(*truncator.take_leading(self.part, max_chars, self.start), max_chars)
        stop = self.part.total
        if stop and self.start < stop - len(self.part.end):
            stop -= len(self.part.end)  # Claude has already seen the end
        end = self.start + max(max_chars - truncator.note_chars, 1)
        text = self.part.text[self.start : min(end, stop or end)]
        if self.start + len(text) != stop:
            text += "\n" + truncator.create_note(self.part, len(text), self.start)
        return replace_surrogates(text)


class _StoredPart(NamedTuple):
    part: PartialText | Container
    is_untrusted: bool
    size: int


class PageStore:
    def __init__(self) -> None:
        self._parts: OrderedDict[str, _StoredPart] = OrderedDict()
        self._result_ids: dict[int, str] = {}  # by the `id` of each stored part
        self._size = 0
        self._lock = threading.Lock()

    def create_store(self, is_untrusted: bool) -> Store:
        return partial(self._add, is_untrusted)

    def _add(self, is_untrusted: bool, part: PartialText | Container) -> str:
        if isinstance(part, PartialText):
            part.text = part.text[:MAX_READ_CHARS]
        with self._lock:
            if id(part) not in self._result_ids:
                result_id = self._result_ids[id(part)] = "r" + os.urandom(12).hex()
                self._parts[result_id] = _StoredPart(part, is_untrusted, _estimate_size(part))
                self._size += self._parts[result_id].size
            while self._size > MAX_STORED_CHARS and len(self._parts) > 1:
                _, oldest = self._parts.popitem(last=False)
                self._size -= oldest.size
                del self._result_ids[id(oldest.part)]
            return self._result_ids.get(id(part), "gone")

    def read_result(self, result_id: str, start_at: int = 0, search_for: str = "") -> Page:
        """Read on in a tool result that was shortened, or search all of it for a word.

        Args:
            result_id: The id in the result's note, which reads `read_result(id, position)`.
            start_at: The position in that note: how many items, keys or characters to skip.
            search_for: Give only what holds this text, in any case, with its position.
        """
        with self._lock:
            if result_id not in self._parts:
                raise ToolError("That result is no longer kept. Call the tool that gave it again.")
            self._parts.move_to_end(result_id)
            part, is_untrusted, _ = self._parts[result_id]
        if not 0 <= start_at <= count_available(part):
            raise ToolError(f"start_at must be from 0 to {count_available(part)}.")
        if search_for:
            part, start_at = _search(part, start_at, search_for), 0
        return Page(part, start_at, is_untrusted, self.create_store(is_untrusted))


def _estimate_size(part: PartialText | Container) -> int:
    """Return its characters, plus an allowance for the memory of its objects."""
    if isinstance(part, PartialText):
        return len(part.text) + 1000
    return len(dump_json(part)) + 100 * len(part) + sum(map(len, getattr(part, "overflow", ()))) + 1000


def _search(part: PartialText | Container, start: int, word: str) -> PartialDict:
    """Return the matches by position. The total is None if the search or the part's source was stopped."""
    matches, char_count = PartialDict(), 0
    found = (
        _search_text(part.text, start, word)
        if isinstance(part, PartialText)
        else _search_entries(part, start, word)
    )
    for position, match in found:
        if char_count > _MAX_MATCH_CHARS:
            return matches
        matches[position] = match
        char_count += len(position) + len(dump_json(match))
    if count_available(part) == get_total(part):
        matches.total = len(matches)
    return matches


def _search_text(text: str, start: int, word: str) -> Iterator[tuple[str, Data]]:
    pattern = re.compile(f"{re.escape(word)}.{{0,{_CONTEXT_CHARS}}}", re.IGNORECASE)
    for match in pattern.finditer(text, start):
        yield str(match.start()), text[max(match.start() - _CONTEXT_CHARS, 0) : match.end()]


def _search_entries(container: Container, start: int, word: str) -> Iterator[tuple[str, Data]]:
    pattern = re.compile(re.escape(dump_json(word)[1:-1]), re.IGNORECASE)
    has_complete_items = getattr(container, "has_complete_items", False)
    for index, entry in enumerate(iter_slices(container, start, 1), start):
        parts = [entry] if has_complete_items else chain([entry], _iter_nested_overflow(entry))
        if any(pattern.search(dump_json(part)[1:-1]) for part in parts):
            yield entry.popitem() if isinstance(entry, dict) else (str(index), entry[0])


def _iter_nested_overflow(data: object) -> Iterator[Container]:
    """Yield the items that `dump_json(data)` omits, at any depth, each in a list of its own."""
    if isinstance(data, dict | list):
        for child in data.values() if isinstance(data, dict) else data:
            yield from _iter_nested_overflow(child)
    if isinstance(data, PartialList):
        for item in data.iter_overflow():
            yield [item]
            yield from _iter_nested_overflow(item)
