"""What an adapter may return, besides any Python value that is closer to JSON than its argument."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from toolkit._text import make_unique_name

BATCH_SIZE = 200  # rows that are fetched together, and whose relations are preloaded together
# A list with one of these attributes is a page.
PAGE_ATTRIBUTES = frozenset({
    "cursor", "has_more", "has_next", "hasMore", "is_last", "isLast", "maxResults", "next_cursor",
    "next_page", "next_page_token", "next_token", "nextCursor", "nextPage", "nextPageToken", "nextToken",
    "startAt", "token", "total", "total_count", "total_items", "total_pages", "total_results", "totalCount",
})  # fmt: skip


class Scope:
    """What an annotation declares about one position in a result, and about the positions inside it."""

    is_filter = False  # True only for a `ReturnFilter`
    models: tuple[Any, ...] = ()  # its return models

    def __init__(
        self,
        declared_types: tuple[type, ...] = (),
        json_options: Mapping[str, Any] = frozendict(),
        fields: dict[Any, Scope] | None = None,
        items: Scope | None = None,
    ) -> None:
        self.declared_types = declared_types  # an instance of a subclass of one is serialized as that type
        self.json_options = json_options  # a model's `ser_json_*` config, for `to_jsonable_python`
        self.fields = fields or {}
        self.items = items or self  # for the items of a list, and for each key that is not in `fields`


DEFAULT_SCOPE = Scope()


class Scoped(NamedTuple):
    """A value with a scope that replaces the surrounding one."""

    value: object
    scope: Scope


@dataclass(slots=True)
class Record:
    """The fields of an object."""

    fields: dict[Any, Any]
    hidden: Collection[str] = ()  # names that the class declares as private
    table: str | None = None  # for a database row: its table, or "" if that is unknown
    is_scalar: bool = False  # only the value of the single field is sent
    names_by_alias: Mapping[str, str] = frozendict()  # the credential names that aliases conceal
    is_plain_object: bool = False  # files and iterators in it are not read


class Export(NamedTuple):
    """What a class's own code, such as `to_dict`, returned. It may include fields that `source` hides."""

    data: Any
    source: object


class Dumped(NamedTuple):
    """Plain data that pydantic has produced, which needs no further serialization."""

    data: Any


class Rows(NamedTuple):
    """An array whose items are fetched on demand, in batches."""

    items: Iterable[Any]
    get_count: Callable[[], int | None] = lambda: None  # called only if items are left unread


class Table(NamedTuple):
    """A frame or a cursor, which is sent as `columns` and `rows`."""

    columns: list[Any]
    rows: Rows
    table: str | None = None  # as for `Record`


class Envelope(NamedTuple):
    """A body with metadata, such as a page's total. A return model applies to the body alone."""

    body: Any
    metadata: dict[str, Any]
    key: str = "body"
    is_notice: bool = False  # `body` only explains why there is none, so `result=` does not apply


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: Any


class Deferred(NamedTuple):
    """A value whose source must know in advance how it will be read.

    `load` receives the number of characters to read, and whether an encoder or a return model may select
    relations of its items.
    """

    load: Callable[[int, bool], object]


class Unsupported(NamedTuple):
    """A value that is sent as a placeholder. If `cause` is None, its class has no adapter."""

    value: object
    cause: Exception | None = None


class UnselectedRelation(NamedTuple):
    """A to-many relation of `entity` that is loaded, but that no encoder or return model selects."""

    entity: object
    name: str
    related_class: type
    row_count: int


def find_base(cls: type, candidates: Collection[type]) -> type | None:
    """Return the nearest of `candidates` among `cls` and its bases."""
    return next((base for base in cls.__mro__ if base in candidates), None)


def create_page(items: object, /, **metadata: object) -> Envelope:
    return Envelope(items, metadata, "items")


def slice_rows(row_count: int, column_count: int, read_slice: Callable[[int, int], Iterable[object]]) -> Rows:
    """Return the rows of a frame or an array, which is read a few thousand cells at a time."""
    step = max(4000 // max(column_count, 1), 1)

    def iter_rows() -> Iterator[object]:
        for start in range(0, row_count, step):
            yield from read_slice(start, start + step)

    return Rows(iter_rows(), lambda: row_count)


def to_unique_dict(pairs: Iterable[tuple[object, object]]) -> dict[Any, Any]:
    """Build a dict in which a repeated name, as in a join, gets a numeric suffix."""
    result: dict[Any, Any] = {}
    for name, value in pairs:
        if name in result:
            name = make_unique_name(str(name), result)
        result[name] = value
    return result


def parse_exact_number(number: str) -> float | Decimal:
    """Parse a JSON number, as a `Decimal` if a float would round it."""
    nearest = float(number)
    if repr(nearest) == number or Decimal(repr(nearest)) == Decimal(number):
        return nearest
    return Decimal(number)
