"""Placeholders for the values that are not sent: unsupported values, and private fields in an export.

An export such as `asdict` or `to_dict` flattens nested objects, and may rename or move their fields.
"""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from toolkit._credentials import PLACEHOLDER, NameKind, classify_name, is_credential
from toolkit._extensions import DATABASE_ERRORS, find_orm
from toolkit._fields import get_fields
from toolkit._results.adapters import list_attribute_names
from toolkit._results.data import JSON_SCALARS, Data, update_children
from toolkit._results.intermediates import Rows, UnselectedRelation
from toolkit._results.sources import SourceError
from toolkit._text import get_error_message

log = logging.getLogger("toolkit")
_MAX_LOG_MESSAGES = 20


class Placeholders:
    """For one result. Each distinct message is logged once."""

    def __init__(self) -> None:
        self._logged: set[object] = set()

    def describe_value(self, value: object, cause: Exception | None) -> str:
        if DATABASE_ERRORS.find(type(cause)):
            raise SourceError(cause)
        if type(value) is Rows:
            value = value.items
        name = value.__class__.__name__
        if cause is not None:
            advice = f"{type(cause).__name__}: {get_error_message(cause)}"
            self._log_once(advice, f"A {name} can't be shown to Claude. {advice}", cause)
        elif name not in self._logged:
            encoders = f"encoders={{{name}: {list_attribute_names(value) or 'function'}}}"
            self._log_once(name, f"A {name} can't be shown to Claude. To send it, add {encoders}")
        return f"[{name}: this kind of value can't be shown]"

    def describe_relation(self, relation: UnselectedRelation) -> str:
        name = relation.entity.__class__.__name__
        encoders = f"encoders={{{name}: [..., {relation.name!r}]}}"
        self._log_once(encoders, f"{name}.{relation.name} is not shown to Claude. To send it, add {encoders}")
        unit = "row" if relation.row_count == 1 else "rows"
        return f"[{relation.row_count:,} {relation.related_class.__name__} {unit}, not shown]"

    def _log_once(self, key: str, message: str, cause: Exception | None = None) -> None:
        if key not in self._logged and len(self._logged) < _MAX_LOG_MESSAGES:
            self._logged.add(key)
            log.warning("%s", message, exc_info=cause)


_ARRAY_TYPES = (list, tuple, set, frozenset, deque)


class PrivateFields:
    """The private fields and the credentials at any depth of `source`, by name and by value."""

    def __init__(self, source: object, should_hide: Callable[[str], bool]) -> None:
        self._should_hide = should_hide
        self._names: set[str] = set()
        self._names_by_text: dict[object, str] = {}
        self._public_entries: set[tuple[object, object]] = set()
        self._collect(source, getattr(source, "__dict__", {}), set())
        for _, item in self._public_entries:
            self._names_by_text.pop(item, None)

    def _collect(self, value: Any, attributes: dict[str, object], visited: set[int]) -> None:
        visited.add(id(value))
        declared = get_fields(value.__class__) or {}
        entries: dict[Any, Any] = attributes | {name: getattr(value, name, None) for name in declared}
        if isinstance(value, dict):
            entries = value
        elif isinstance(value, _ARRAY_TYPES):
            entries = dict(enumerate(value))
        for key, item in entries.items():
            if key in declared and declared[key].is_hidden:
                self._names |= {_normalize_name(key), _normalize_name(declared[key].key)}
                # The value of `_name` under another key is a deliberate export.
                if isinstance(item, str) and item and key[0] != "_":
                    self._names_by_text[item] = key
            elif key in attributes and key.startswith("_"):
                self._names.add(_normalize_name(key))
            elif key in declared and _is_credential_text(key, item, value.__class__):
                self._names_by_text[item] = key  # an alias may conceal the name from redaction
            elif type(item) in JSON_SCALARS:
                self._public_entries.add((key, item))
            if type(item) not in JSON_SCALARS and id(item) not in visited:
                self._collect(item, {}, visited)

    def redact(self, data: Data) -> Data:
        """Replace the private fields in `data`, in place."""
        if not (self._names or self._names_by_text):
            return data
        if isinstance(data, str) and data in self._names_by_text:
            return PLACEHOLDER if self._should_hide(self._names_by_text[data]) else data
        if not isinstance(data, dict):
            return update_children(data, self.redact) if isinstance(data, list) else data
        for key, item in data.items():
            is_private = _normalize_name(key) in self._names and not self._is_public(key, item)
            data[key] = PLACEHOLDER if is_private and self._should_hide(key) else self.redact(item)
        return data

    def _is_public(self, key: str, item: Data) -> bool:
        return type(item) in JSON_SCALARS and (key, item) in self._public_entries


def _is_credential_text(name: str, value: object, owner: type) -> bool:
    """Outside a database row, an ambiguous name such as `token` may be exported as a page's cursor."""
    kind, in_database = classify_name(name), bool(find_orm(owner))
    is_certain = in_database or kind is NameKind.CREDENTIAL
    return is_certain and type(value) is str and is_credential(name, kind, value, in_database)


def _normalize_name(name: str) -> str:
    """Return the same text for `api_key`, `apiKey` and `api-key`, but not for `_api_key`."""
    return (name[:1] + name[1:].replace("_", "").replace("-", "")).lower()
