"""Helpers that the ORM plugins share."""

from collections.abc import Collection
from enum import Enum
from functools import lru_cache
from typing import Any

from toolkit._results.data import JSON_SCALARS, STRING_SCALARS
from toolkit._results.intermediates import Record

_PLAIN_TYPES = JSON_SCALARS | STRING_SCALARS | {dict, list, tuple, set, frozenset}


def create_record(entity: object, fields: dict[str, object], hidden: Collection[str] = ()) -> Record:
    return Record(fields, (*hidden, *_select_private(tuple(fields))), entity.__class__.__name__)


@lru_cache(maxsize=1024)
def _select_private(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.startswith("_")]


def get_enum_labels(entity: object, columns: dict[str, object]) -> dict[str, str]:
    enums = {name: value for name, value in columns.items() if isinstance(value, Enum)}
    return {f"{name}_label": member.name for name, member in enums.items() if type(member.value) is int}


def get_choice_labels(choices: dict[str, dict[int, object]], columns: dict[str, object]) -> dict[str, str]:
    """`choices` maps the name of a column to the label of each value."""
    labels = {}
    for name, by_value in choices.items():
        value = columns.get(name)
        if isinstance(value, int) and value in by_value and (label_name := f"{name}_label") not in columns:
            labels[label_name] = str(by_value[value])
    return labels


def get_query_annotations(entity: Any) -> dict[str, object]:
    """Return a query's annotations and aliases, which an entity stores as undeclared attributes."""
    attributes = entity.__dict__
    names = _select_undeclared(entity.__class__, tuple(attributes))
    return {name: attributes[name] for name in names if type(attributes[name]) in _PLAIN_TYPES}


@lru_cache(maxsize=1024)
def _select_undeclared(cls: type, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name[0] != "_" and not any(name in vars(base) for base in cls.__mro__)]
