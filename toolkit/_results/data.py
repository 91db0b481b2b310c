"""Plain data: what the serializer returns, and what redaction and truncation work on.

It consists of `dict` with `str` keys, `list`, JSON scalars, and the subclasses below, which record a fact
that a later stage needs.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any
from uuid import UUID
lazy import pickle

lazy from pydantic_core import PydanticSerializationError, to_json

from toolkit._results.intermediates import parse_exact_number
from toolkit._text import replace_surrogates

type Data = dict[str, Any] | list[Any] | PartialText | str | int | float | bool | None

JSON_SCALARS = frozenset[type]({str, int, float, bool, NoneType})
STRING_SCALARS = frozenset[type]({date, datetime, time, timedelta, Decimal, UUID})  # JSON has them as strings


class JsonString(str):
    """A string that is sent as JSON, in quotes, even when it is the whole result."""


class DatabaseRow(dict[str, Any]):
    """The columns of a database row, or the `columns` and `rows` of a cursor."""

    __slots__ = ("table",)
    table: str  # empty if unknown


class SelectedFields(dict[str, Any]):
    """Fields that an encoder's list of names selects, or a page's attributes. Their text is not redacted."""

    __slots__ = ()


@dataclass(slots=True)
class PartialText:
    """The start and the end of a text that was too long to read in full."""

    text: str
    total: int | None  # None if the source was stopped
    end: str = ""


class PartialDict(dict[str, Any]):
    """The entries that were read of a mapping that has `total` entries."""

    total: int | None = None


class PartialList(list[Any]):
    """The leading items of a source that has `total` items, or an unknown number if `total` is None.

    Items that are read only for paging are in `overflow`, as pickled batches, which take a tenth of the
    memory of the objects.
    """

    def __init__(self) -> None:
        self.total: int | None = None
        self.overflow: list[bytes] = []
        self.overflow_count = 0
        self.has_complete_items = False  # none of them has a partial part

    def add_overflow(self, batch: list[Any]) -> None:
        self.overflow.append(pickle.dumps(batch))
        self.overflow_count += len(batch)

    def update_overflow(self, update: Callable[[list[Any]], list[Any]]) -> None:
        """Replace each batch with `update(batch)`, which must keep its length."""
        for index, batch in enumerate(self.overflow):
            self.overflow[index] = pickle.dumps(update(pickle.loads(batch)))

    def iter_overflow(self) -> Iterator[object]:
        return chain.from_iterable(map(pickle.loads, self.overflow))


def iter_items(items: list[Any]) -> Iterator[object]:
    """Iterate over `items` and their overflow."""
    return chain(items, items.iter_overflow() if isinstance(items, PartialList) else ())


def create_dict(table: str | None) -> dict[str, Any]:
    """Return an empty `DatabaseRow` of `table`, or a plain dict if `table` is None."""
    if table is None:
        return {}
    row = DatabaseRow()
    row.table = table
    return row


def update_items(items: list[Any], update: Callable[[list[Any]], list[Any]]) -> None:
    """Replace `items`, and each batch of its overflow, with the result of `update`."""
    items[:] = update(items)
    if isinstance(items, PartialList):
        items.update_overflow(update)


def update_children(data: Data, update: Callable[[Any], Data]) -> Data:
    """Replace each item or value of a container with the result of `update`, in place."""
    if isinstance(data, dict):
        data.update(zip(data, map(update, data.values()), strict=True))
    elif isinstance(data, list):
        update_items(data, lambda items: list(map(update, items)))
    return data


def dump_json(data: Data) -> str:
    """Return compact JSON. NaN and infinities become strings, and lone surrogates become U+FFFD."""
    try:
        return to_json(data, inf_nan_mode="strings").decode()
    except PydanticSerializationError:
        return to_json(_replace_surrogates(data), inf_nan_mode="strings").decode()


def _replace_surrogates(data: Data) -> Data:
    match data:
        case str():
            return replace_surrogates(data)
        case PartialText():
            return replace_surrogates(data.text)
        case list():
            return list(map(_replace_surrogates, data))
        case dict():
            return {replace_surrogates(key): _replace_surrogates(item) for key, item in data.items()}
    return data


# An object, an array, or a string that encodes one.
JSON_START = re.compile(r'\{\s*+"|\[\s*+[\[{"]|"(?:\\++"){0,3}[{\[](?:[\s\[{]|\\++[nrt])*+\\++"')


def starts_as_json(text: str) -> bool:
    return '"' in text and bool(JSON_START.match(text.lstrip("\ufeff \t\r\n")))


def update_json_text(text: str, update: Callable[[Any], Any]) -> str | None:
    """Apply `update` to the data in `text`. Unchanged data keeps its text. Return None if it is not JSON."""
    if not starts_as_json(text):
        return None
    try:
        data = json.loads(text.removeprefix("\ufeff"), parse_float=parse_exact_number)
        original = dump_json(data)
        updated = dump_json(update(data))
    except ValueError, RecursionError:
        return None
    return text if updated == original else updated
