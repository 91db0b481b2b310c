"""Fetches the relations that an encoder or a return model selects, so that there is no query for each row.

It runs ahead of the serializer, a level at a time. With `{Order: ["lines"], Line: ["product"]}` and 200 hits
that each hold an order, it finds the orders, fetches all their lines, and then all the products of those.
It only saves queries: the serializer reads each attribute as the application would.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

from toolkit._extensions import ROW_ADAPTERS, find_orm
from toolkit._fields import is_model
from toolkit._results.adapters import adapt_own_object, adapt_record, find_adapter
from toolkit._results.data import JSON_SCALARS
from toolkit._results.intermediates import BATCH_SIZE, DEFAULT_SCOPE, Scope
from toolkit._results.selection import Encoders, get_field_filters

# A value, its scope, and how many items of a list in it are preloaded. None means all.
type Entry = tuple[object, Scope, int | None]

_MAX_DEPTH = 10


class Preloader:
    """For one result."""

    def __init__(self, encoders: Encoders, package: str) -> None:
        self._encoders = encoders
        self._package = package
        self._seen: dict[object, object] = {}  # holding the values keeps their ids unique
        self._undo = ExitStack()

    def close(self) -> None:
        """Remove what was cached on the application's entities, since it would become stale."""
        self._seen.clear()
        self._undo.close()

    def has_loaded(self, value: object, scope: Scope) -> bool:
        return _get_key(value, scope) in self._seen

    def load(self, root: object, root_scope: Scope) -> None:
        level: Iterable[Entry] = [(root, root_scope, BATCH_SIZE)]
        for _ in range(_MAX_DEPTH):
            groups = defaultdict(list)
            for value, scope, max_count in level:
                if type(value) not in JSON_SCALARS and (key := _get_key(value, scope)) not in self._seen:
                    self._seen[key] = value
                    groups[type(value), scope, max_count].append(value)
            if not groups:
                return
            level = [entry for group, values in groups.items() for entry in self._load_group(values, *group)]

    def _load_group(
        self, values: list[object], cls: type, scope: Scope, max_count: int | None
    ) -> Iterator[Entry]:
        """Preload for `values`, which are instances of `cls`, and yield the values inside them."""
        orm, encoder = find_orm(cls), self._encoders.find(cls)
        if isinstance(encoder, Scope) and not scope.is_filter:
            scope = encoder
        selected = dict.fromkeys(encoder if isinstance(encoder, list) else (), DEFAULT_SCOPE)
        if scope.models:
            selected = get_field_filters(scope.models[0])
            max_count = None  # a model is validated in full, wherever the result is truncated
        if orm:
            for name, related in orm.preload(values, selected, self._undo).items():
                yield from ((item, selected[name], max_count) for item in related)
        elif not (scope.is_filter and is_model(cls)):  # a model is already validated
            for value in values:
                for key, item in islice(self._iter_entries(value), max_count):
                    if not scope.models:
                        yield item, scope.fields.get(key, scope.items), max_count
                    elif key in selected and selected[key].is_filter:
                        yield item, selected[key], max_count

    def _iter_entries(self, value: Any) -> Iterable[tuple[Any, object]]:
        """Read the stored entries of `value`, without running its code."""
        if isinstance(value, dict):
            return value.items()
        if isinstance(value, list | tuple | set | frozenset):
            return enumerate(value)
        adapter: Any = find_adapter(value.__class__, self._package)
        if adapter and adapter in (adapt_record, ROW_ADAPTERS.find(value.__class__)):
            return adapter(value).fields.items()  # type: ignore[no-any-return]
        return getattr(value, "__dict__", {}).items() if adapter is adapt_own_object else ()


def _get_key(value: object, scope: Scope) -> object:
    return id(value), scope.is_filter and scope
