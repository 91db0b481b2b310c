"""Strings, numbers, booleans and enums.

Unambiguous type mismatches are coerced: `"5"` or `5.0` to 5, and `"Red"` to `"red"`. `true` is never 1.
"""

import re
from collections.abc import Callable, Mapping
from math import inf
from types import NoneType
from typing import Any
lazy from decimal import Decimal

from toolkit._credentials import PLACEHOLDER
from toolkit._schema.keywords import PYTHON_TYPES, Schema
from toolkit._schema.nodes import (
    MAX_STRING,
    DecodeState,
    Definitions,
    Location,
    Node,
    format_value,
    to_jsonable,
)

TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


class Scalar(Node):
    def __init__(self, type_name: str, expected: str) -> None:
        self.strict_types = self.plain_types = PYTHON_TYPES[type_name]
        self.keywords = {"type": type_name}
        self.expected = expected

    is_unchanged = Node.has_strict_types


class Integer(Scalar):
    def coerce(self, value: object, location: Location, state: DecodeState) -> object:
        # From 2**53, a float no longer identifies one integer.
        if type(value) is float and value % 1 == 0 and abs(value) < 2**53 and not (state.exact or self.exact):
            return int(value)
        return super().coerce(value, location, state)


class Number(Scalar):
    def decode(self, value: Any, location: Location, state: DecodeState) -> object:
        if type(value) in self.plain_types and abs(value) < inf:
            return value
        return self.coerce(value, location, state)

    def is_unchanged(self, values: list[Any]) -> bool:
        return self.has_strict_types(values) and all(map(inf.__gt__, map(abs, values)))


class String(Node):
    strict_types = plain_types = PYTHON_TYPES["string"]
    keywords: Mapping[str, object] = frozendict(type="string")
    expected = "a string"
    label = "text"

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        if type(value) is str:
            return state.check_string(value)
        return self.coerce(value, location, state)

    def is_unchanged(self, values: list[Any]) -> bool:
        if not self.has_strict_types(values):
            return False
        text = "".join(values)
        return len(text) <= MAX_STRING and PLACEHOLDER not in text


class GuardedString(String):
    """Rejects a string that pydantic would accept, unless it matches `guard`."""

    guard: re.Pattern[str]
    requirement: str

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        if type(value) is not str or self.guard.match(value):
            return super().decode(value, location, state)
        state.report(location, f"expected {self.requirement}, got {format_value(value)}")
        return None

    def is_unchanged(self, values: list[Any]) -> bool:
        return super().is_unchanged(values) and all(map(self.guard.match, values))


class DateString(GuardedString):
    """Rejects "20270102", which pydantic would parse as a Unix timestamp."""

    guard = re.compile(r"\d{4}-")
    expected = requirement = 'ISO 8601, such as "2027-01-02" or "2027-01-02T09:30:00Z"'


class NumberString(GuardedString):
    """Rejects numbers such as 1e999999999, whose arithmetic exhausts time and memory."""

    guard = re.compile(r"(?s)(?!.{1001})(?!.*[eE][-+]?[0_]*[^\D0](_?\d){3})")
    requirement = "a number of up to 1,000 digits"


class DecimalString(NumberString):
    plain_types = frozenset({str, int, float})
    keywords = frozendict(type="string", pattern=r"^-?\d+(\.\d+)?$")
    expected = 'a decimal number in a string, such as "10.50"'
    label = "decimal"
    description = "A decimal number."
    is_transformed = True

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        if type(value) in (int, float):
            value = repr(value)
        return super().decode(value, location, state)

    def encode(self, value: object) -> str:
        return format(Decimal(str(value)), "f")


STRING = String()
NULL = Scalar("null", "null")
# By format.
STRING_CLASSES = {
    "date": DateString,
    "date-time": DateString,
    "naive-date-time": DateString,
    "fraction": NumberString,
}
# By type. They are shared, so that `tuple[int, int]` and `int | int` need no union.
SCALAR_NODES = {
    "boolean": Scalar("boolean", "true or false"),
    "integer": Integer("integer", "an integer"),
    "number": Number("number", "a finite number"),
    "null": NULL,
}


class EnumNode(Node):
    """`enum` or `const`. `lookup` returns the Python object for one of `values`."""

    def __init__(self, values: list[Any], lookup: Callable[[Any], object] | None = None) -> None:
        self.values = values
        self.lookup = lookup
        self.by_identity = {get_identity(value): value for value in values}
        types = frozenset(map(type, values))
        if len(types) == 1:
            self.keywords = {"type": TYPE_NAMES[type(values[0])]}
        if float in types:
            types |= {int}
        self.strict_types = self.plain_types = types
        if len(values) > 1:
            self.size += 3 * len(values)

    @property
    def expected(self) -> str:  # type: ignore[override]
        listed = ", ".join(map(format_value, self.values[:100]))
        if len(self.values) > 100:
            listed += ", ..."
        return listed if is_constant(self) else f"one of {listed}"

    def _render(self, definitions: Definitions) -> Schema:
        if is_constant(self):
            return dict(self.keywords, const=self.values[0])
        return dict(self.keywords, enum=self.values.copy())

    def matches(self, value: object) -> bool:
        return type(value) in TYPE_NAMES and get_identity(value) in self.by_identity

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        choices = []
        if self.matches(value):
            choices = [self.by_identity[get_identity(value)]]
        elif type(value) is str and not state.exact:
            choices = self.find_case_insensitive(value)
        if len(choices) != 1:
            return self.coerce(value, location, state)
        if self.lookup and state.runs_validators:
            return self.lookup(choices[0])
        return choices[0]

    def is_unchanged(self, values: list[Any]) -> bool:
        return not self.lookup and STRING.has_strict_types(values) and set(values) <= set(self.values)

    def find_case_insensitive(self, text: str) -> list[str]:
        normalized = text.casefold()
        return [value for value in self.values if type(value) is str and value.casefold() == normalized]

    def encode(self, value: object) -> object:
        for choice in self.values:
            if self.lookup and self.lookup(choice) is value:
                return choice
        return to_jsonable(value)


def is_constant(node: Node) -> bool:
    return isinstance(node, EnumNode) and len(node.values) == 1


def get_identity(value: object) -> tuple[bool, object]:
    """Return a key that distinguishes `True` from 1, as JSON does."""
    return type(value) is bool, value
