"""Validated arguments as JSON: a snapshot for comparison, and a display for the approver. No user code runs.

Every object in a snapshot is tagged, so that a value can't be mistaken for a digest:

    Payment(cents=5, pin=SecretStr("12"), currency="EUR")
    {"fields": {"cents": 5, "pin": {"secret": "6b51..."}, "currency": "EUR"}}
"""

import json
import re
from collections.abc import Iterator, Mapping, Set
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum, Flag
from functools import cached_property
from typing import Any
lazy from uuid import UUID

lazy from pydantic_core import to_json

from toolkit._credentials import PLACEHOLDER
from toolkit._fields import get_fields
from toolkit._results.redaction import Redactor
from toolkit._results.sources import decode_bytes
from toolkit._schema.nodes import is_wrapped, unwrap_root_model
from toolkit._text import compute_digest, replace_surrogates
from toolkit._tools.compiled import CompiledTool

type Snapshot = Any


class PublicText(str):
    """The JSON form of a type that holds no credential, such as a date or an enum member."""


class SetItems(list[Snapshot]):
    """The items of a set. Release 0.3.0 saved them in another order."""


def create_snapshot(value: Any) -> Snapshot:
    if value is None or type(value) in (int, bool):
        return value
    if type(value) is str:
        return replace_surrogates(value)
    if is_secret(value):
        return {"secret": compute_digest(_to_json_data(value.get_secret_value()))}
    if isinstance(value, list | tuple):
        return [create_snapshot(item) for item in value]
    if isinstance(value, Set):
        return SetItems(sorted(map(create_snapshot, value), key=repr))
    members = get_members(value)
    if members is None:
        return _serialize_scalar(value)
    return {"fields": {key: create_snapshot(item) for key, item in members.items()}}


def is_secret(value: object) -> bool:
    return hasattr(value, "get_secret_value")


def get_members(value: Any) -> dict[str, object] | None:
    """Return the entries of a mapping or the fields of a record, by JSON key. Otherwise return None."""
    if isinstance(value, Mapping):
        return {_to_json_key(key): item for key, item in value.items()}
    declared = get_fields(value.__class__)
    if declared is None:
        return None
    members = {field.keyword: getattr(value, name, None) for name, field in declared.items()}
    return members | (getattr(value, "__pydantic_extra__", None) or {})


def iter_values(value: object) -> Iterator[object]:
    """Yield `value` and every value nested in it."""
    yield value
    items = value if isinstance(value, list | tuple | Set) else (get_members(value) or {}).values()
    for item in items:
        yield from iter_values(item)


def _serialize_scalar(value: object) -> Snapshot:
    if isinstance(value, Flag):
        return SetItems(PublicText(member.name) for member in value)
    if isinstance(value, Iterator):
        return "iterator"  # reading it would consume it
    if isinstance(value, bytes | bytearray):
        text = str(decode_bytes(value, len(value)))
        return text if text.encode() == value else {"binary": text}
    data = json.loads(to_json(value, inf_nan_mode="strings", fallback=_name_object))
    if isinstance(data, str) and isinstance(value, Enum | date | time | timedelta | tzinfo | Decimal | UUID):
        return PublicText(data)
    return create_snapshot(data) if isinstance(data, list | dict) else data


def _name_object(value: object) -> str:
    return str(value) if isinstance(value, tzinfo) else type(value).__name__


def get_snapshot_fields(snapshot: Snapshot) -> dict[str, Snapshot] | None:
    return snapshot.get("fields") if isinstance(snapshot, dict) else None


def remove_tags(snapshot: Snapshot) -> Any:
    """Return plain JSON, with the placeholder for each digest."""
    if isinstance(snapshot, list):
        return [remove_tags(item) for item in snapshot]
    if not isinstance(snapshot, dict):
        return snapshot
    if "fields" in snapshot:
        return {key: remove_tags(item) for key, item in snapshot["fields"].items()}
    return snapshot.get("binary", PLACEHOLDER)


def iter_strings(data: object) -> Iterator[str]:
    """Yield the string values in JSON data."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from iter_strings(item)


class _ArgumentRedactor(Redactor):
    """Leaves a command or a query unchanged, since redacting `password="$(...)"` would conceal code."""

    def _scan(self, text: str) -> str:
        return text if re.search(r"""[\s;|`$('"<>]""", text) else super()._scan(text)


class CallDisplay:
    """`arguments` is the `decoded` input, redacted. `defaults` has the `effective` values that it omits."""

    def __init__(
        self, tool: CompiledTool, decoded: dict[str, object], effective: Mapping[str, object]
    ) -> None:
        self._inputs = tool.inputs
        self._redactor = _ArgumentRedactor(None, tool.reveal)
        self.defaults: dict[str, Any] = {}
        keys = {self._inputs.get_parameter_name(key): key for key in self._inputs.root.by_name}
        values = {keys.get(name, name): value for name, value in effective.items()}
        self.arguments: dict[str, object] = self._visit(decoded, values, ())
        self._redactor.redact(self.arguments)

    def _visit(self, sent: Any, value: Any, path: tuple[str, ...]) -> Any:
        """Return `sent` without the parts that are secrets in the validated `value`, and record defaults."""
        value = unwrap_root_model(value)
        if is_secret(value):
            return PLACEHOLDER
        if is_wrapped(sent):
            return {str(key): self._visit(item, value, (*path, key)) for key, item in sent.items()}
        if isinstance(sent, list | tuple) and isinstance(value, list | tuple) and len(sent) == len(value):
            return [self._visit(item, value[index], (*path, str(index))) for index, item in enumerate(sent)]
        members = value._asdict() if hasattr(value, "_asdict") else get_members(value)
        if isinstance(sent, dict) and members is not None:
            return self._visit_object(get_members(sent) or {}, members, path)
        return _redact_if_secret(sent, value)

    def _visit_object(self, sent: dict[str, Any], members: dict[str, Any], path: tuple[str, ...]) -> object:
        unsent = {key: value for key, value in members.items() if key not in sent}
        if sent.keys() <= members.keys():  # otherwise validation renamed a key, which is not a default
            for key, value in unsent.items():
                self._add_default((*path, key), _to_json_data(unwrap_root_model(value)))
        return {
            key: self._visit(item, members[key], (*path, key))
            if key in members
            else _redact_if_secret(item, unsent)
            for key, item in sent.items()
        }

    def _add_default(self, path: tuple[str, ...], data: object) -> None:
        if isinstance(data, dict) and data:
            for key, item in data.items():
                self._add_default((*path, key), item)
        elif data is not None:
            entry = {path[-1]: self._redact_strings(data)}
            self._redactor.redact(entry)
            self.defaults[".".join(path)] = entry[path[-1]]

    def _redact_strings(self, data: object) -> object:
        if isinstance(data, list):
            return [self._redact_strings(item) for item in data]
        if isinstance(data, dict):
            return {key: self._redact_strings(item) for key, item in data.items()}
        if isinstance(data, str):
            return str(data) if isinstance(data, PublicText) or data in self._choices else PLACEHOLDER
        return data

    @cached_property
    def _choices(self) -> set[str]:
        """The enum and `Literal` strings of the schema. Claude receives them, so they are not secret."""
        nodes = [node for node in iter_values(self._inputs.build_plain_schema()) if isinstance(node, dict)]
        choices = [choice for node in nodes for choice in node.get("enum") or [node.get("const")]]
        return {choice for choice in choices if isinstance(choice, str)}


def _to_json_data(value: object) -> object:
    return remove_tags(create_snapshot(value))


def _to_json_key(key: object) -> str:
    return replace_surrogates(key) if type(key) is str else str(_to_json_data(key))


def _redact_if_secret(sent: object, value: object) -> object:
    """For a scalar, or where validation changed the structure so that a secret's path is unknown."""
    return PLACEHOLDER if any(map(is_secret, iter_values(value))) else _to_json_data(sent)
