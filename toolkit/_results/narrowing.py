"""Applies a record's declared models before the application's code reads the record.

An export such as `to_dict`, or an encoder, may move a field to a key for which nothing is declared. So it
receives a copy of the record, in which each model has only the fields that its position declares.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from copy import copy
from functools import partial
from typing import Any

from toolkit._extensions import find_orm
from toolkit._fields import get_fields, is_model
from toolkit._results.intermediates import Scope, Scoped, find_base
from toolkit._results.selection import ReturnFilter, ReturnModelError, is_return_model, load_query


class Narrower:
    """For one record, and the values inside it."""

    def __init__(self, preload: Callable[[object, Scope], None]) -> None:
        self._preload = preload
        # Ends a cycle. Holding each original keeps its id unique.
        self._copies: dict[tuple[int, Scope], tuple[object, object]] = {}

    def narrow_record(self, record: Any, scope: Scope) -> object:
        """Return a copy of `record`, or `record` itself if it is not a record."""
        values = _read_fields(record)
        names = scope.fields.keys() & values.keys()
        if not names:
            return record
        if (id(record), scope) in self._copies:
            return self._copies[id(record), scope][1]
        narrowed = ((name, self._narrow_value(values[name], scope.fields[name])) for name in names)
        if isinstance(record, tuple):
            return record._replace(**dict(narrowed))  # type: ignore[attr-defined]
        result = copy(record)  # `copy.replace` would run `__post_init__` again
        self._copies[id(record), scope] = record, result
        if isinstance(result, dict):
            result.update(narrowed)
        else:
            for name, value in narrowed:
                object.__setattr__(result, name, value)  # the class may be frozen
        return result

    def _narrow_value(self, value: Any, scope: Scope) -> object:
        if type(value) is Scoped:
            return self._narrow_value(*value)
        base = find_base(value.__class__, scope.declared_types)
        if is_return_model(base):
            return _cast_model(value, base)
        if isinstance(scope, ReturnFilter):
            value = load_query(value)
            if (filtered := scope.apply(value, self._preload)) is not value:
                return self._narrow_value(filtered, scope)
        if scope.fields and (narrowed := self.narrow_record(value, scope)) is not value:
            return narrowed
        return self._narrow_items(value, scope)

    def _narrow_items(self, items: object, scope: Scope) -> object:
        narrow = partial(self._narrow_value, scope=scope.items)
        if isinstance(items, list) and items and type(items[0]) is Scoped:  # a tuple of fixed length
            return tuple(map(narrow, items))
        if isinstance(items, str | bytes | int | float | None) or _is_empty(scope.items):
            return items
        if isinstance(items, Mapping):
            return {key: narrow(item) for key, item in items.items()}
        if isinstance(items, Iterator):
            return map(narrow, items)
        if isinstance(items, Sequence | Set):
            return list(map(narrow, items))
        if isinstance(scope, ReturnFilter) and not scope.allows_any:
            raise ReturnModelError(f"A {items.__class__.__name__} does not match the return annotation.")
        return items


def _is_empty(scope: Scope) -> bool:
    return scope.items is scope and not (scope.declared_types or scope.fields)


def _read_fields(record: Any) -> dict[Any, object]:
    cls = record.__class__
    if isinstance(record, dict):
        return record
    if is_model(cls) or find_orm(cls):
        return {}
    names = getattr(cls, "_fields", ()) if isinstance(record, tuple) else get_fields(cls) or ()
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def _cast_model(value: Any, model: Any) -> object:
    """Return an instance of `model`, which is the class of `value` or a base of it."""
    if type(value) is model:
        return value
    values = {name: getattr(value, name) for name in model.model_fields}
    result = model.model_construct(**(getattr(value, "__pydantic_extra__", None) or {}) | values)
    object.__setattr__(result, "__pydantic_private__", getattr(value, "__pydantic_private__", None))
    return result
