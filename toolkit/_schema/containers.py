"""Arrays, maps and free-form JSON. Strict mode has neither positional items nor arbitrary keys.

tuple[int, str]     an array of either type, decoded by position
dict[date, int]     [{"key": "2027-01-02", "value": 3}], so a key can have any type
"""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from itertools import accumulate, chain, count, pairwise, repeat
from math import isfinite
from typing import Any

from toolkit._schema.keywords import PYTHON_TYPES, Schema, TypeSet
from toolkit._schema.nodes import (
    DecodeState,
    Definitions,
    Location,
    Locations,
    Node,
    format_value,
    remove_wrapper,
    to_jsonable,
    unwrap_root_model,
)
from toolkit._schema.scalars import String, get_identity

_MIN_BATCH_LENGTH = 16  # a shorter array is faster to decode item by item
_ENTRY_KEYS = {"key", "value"}


class Array(Node):
    """`prefix` has the nodes of `prefixItems`, and `rest` is the node of any further items."""

    strict_types = plain_types = PYTHON_TYPES["array"]
    expected = "an array"
    label = "items"

    def __init__(self, prefix: list[Node], rest: Node | None, supported: Schema, unique: bool | None) -> None:
        self.prefix = prefix
        self.rest = rest
        self.keywords = supported  # the constraints that strict mode supports
        self.unique = unique
        self._batch_node = None if unique or prefix else rest
        if unique:
            self.label = "set"
        elif prefix:
            self.label = "tuple"
        self.members = list(dict.fromkeys(filter(None, [*prefix, rest])))
        self._add_child_counts(*self.members)
        self.unions += len(self.members) > 1

    def _render(self, definitions: Definitions) -> Schema:
        members = [member.render(definitions) for member in self.members] or [{"type": "null"}]
        items = {"anyOf": members} if len(members) > 1 else members[0]
        return {"type": "array", "items": items, **self.keywords}

    def _iter_item_nodes(self) -> Iterable[Node]:
        if self.rest:
            return chain(self.prefix, repeat(self.rest))
        return self.prefix

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        if type(value) is not list:
            return self.coerce(value, location, state)
        if len(value) >= _MIN_BATCH_LENGTH and self._batch_node and state.allows_batches:
            state.has_batch = True
            return self.decode_batch([value], [location], state)[0]
        if self.rest is None and len(value) > len(self.prefix):
            state.report(location, f"expected at most {len(self.prefix)} items, got {len(value)}")
            return None
        state.count_values(len(value))
        error_count = len(state.errors)
        entries = zip(count(), self._iter_item_nodes(), value)
        decoded = [node.decode(item, (location, index), state) for index, node, item in entries]
        if self.unique and len(state.errors) == error_count:
            _report_duplicates(decoded, location, state)
        return decoded

    def decode_batch(self, values: list[Any], locations: Locations, state: DecodeState) -> list[Any]:
        if not (self._batch_node and self.has_strict_types(values)):
            return super().decode_batch(values, locations, state)
        lengths = list(map(len, values))
        state.count_values(sum(lengths))
        items = list(chain.from_iterable(values))
        item_locations = (
            (location, index)
            for location, length in zip(locations, lengths, strict=True)
            for index in range(length)
        )
        decoded = self._batch_node.decode_batch(items, item_locations, state)
        if decoded is items:
            return list(map(list.copy, values))
        return [decoded[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]

    def encode(self, value: Any) -> object:
        value = unwrap_root_model(value)
        if isinstance(value, str | bytes | dict) or (self.rest is None and len(value) > len(self.prefix)):
            raise TypeError(self.describe_mismatch(value))
        items = [node.encode(item) for node, item in zip(self._iter_item_nodes(), value, strict=False)]
        if isinstance(value, Set):
            items.sort(key=repr)  # the order of a set differs between processes
        return items


def _report_duplicates(items: list[object], location: Location, state: DecodeState) -> None:
    first_indexes: dict[Hashable, int] = {}
    for index, item in enumerate(items):
        first_index = first_indexes.setdefault(_to_hashable(item), index)
        if first_index != index:
            state.report((location, index), f"repeats item {first_index}; items must be unique")


def _to_hashable(value: object) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _to_hashable(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_to_hashable, value))
    return get_identity(value if isinstance(value, Hashable) else repr(value))


def create_closed_object(**properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


class Map(Node):
    """`validate_key` returns a key as validation normalizes it: the paths `a/b` and `a//b` are one key."""

    strict_types = PYTHON_TYPES["array"]
    plain_types = PYTHON_TYPES["object"]
    expected = 'an array of {"key", "value"} objects'
    label = "entries"
    is_transformed = True

    def __init__(self, keys: Node, values: Node, validate_key: Callable[..., object] | None) -> None:
        self.keys = keys
        self.values = values
        self.validate_key = validate_key
        self._add_child_counts(keys, values)

    def _render(self, definitions: Definitions) -> Schema:
        entry = create_closed_object(key=self.keys.render(definitions), value=self.values.render(definitions))
        return {"type": "array", "items": entry}

    def decode(self, value: Any, location: Location, state: DecodeState) -> object:
        if type(value) is not dict and type(value) not in self.strict_types:
            return self.coerce(value, location, state)
        state.count_values(len(value))
        decoded = {}
        validated_keys = set()
        entries = list(_iter_entries(value, location, state))
        has_unchanged_keys = not self.keys.build and self.keys.is_unchanged([entry[0] for entry in entries])
        for key, item, key_location, item_location in entries:
            if not has_unchanged_keys:
                error_count = len(state.errors)
                key = self._decode_key(key, key_location, state)
                if len(state.errors) > error_count:
                    continue
                key = _make_key_hashable(key, key_location, state)
            validated_key = key
            if self.validate_key and state.runs_validators:
                validated_key = self.validate_key(key, state.context)
            if key in decoded or validated_key in validated_keys:
                state.report(key_location, f"the key {format_value(key)} is repeated")
            validated_keys.add(validated_key)
            decoded[key] = self.values.decode(item, item_location, state)
            state.redirects[location, key] = item_location
        return decoded

    def _decode_key(self, key: object, location: Location, state: DecodeState) -> object:
        # Keys are strings in the plain form, so "1" is always coerced to 1.
        was_exact, state.exact = state.exact, False
        key = self.keys.construct(_convert_tuples_to_lists(key), location, state)
        state.exact = was_exact
        return key

    def encode(self, value: object) -> Any:
        entries = unwrap_root_model(value).items()
        return [{"key": self.keys.encode(key), "value": self.values.encode(item)} for key, item in entries]


class PlainMap(Map):
    """A map inside JSON text, where it is an ordinary object."""

    strict_types = Map.plain_types
    expected = "a JSON object"

    def encode(self, value: object) -> object:
        return {_format_key(entry["key"]): entry["value"] for entry in super().encode(value)}


def _format_key(key: object) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def _iter_entries(
    value: Any, location: Location, state: DecodeState
) -> Iterator[tuple[object, object, Location, Location]]:
    """Yield the key and the value of each entry, in either form, and then their locations."""
    if type(value) is dict:
        for key, item in value.items():
            yield key, item, (location, key), (location, key)
        return
    for index, entry in enumerate(value):
        if type(entry) is dict and entry.keys() == _ENTRY_KEYS:
            yield entry["key"], entry["value"], ((location, index), "key"), ((location, index), "value")
        else:
            state.report((location, index), 'expected an object with exactly "key" and "value"')


def _convert_tuples_to_lists(key: object) -> object:
    """Decoded input is decoded again after an approver's edit."""
    return list(map(_convert_tuples_to_lists, key)) if type(key) is tuple else key


def _make_key_hashable(key: object, location: Location, state: DecodeState) -> object:
    key = remove_wrapper(key)
    if type(key) is dict:
        state.report(location, "an object can't be a key")
        return None
    if type(key) is list:
        return tuple(_make_key_hashable(item, location, state) for item in key)
    return key


# Values that a strict schema can't describe, which are sent as JSON text.
#
# dict[str, Any]      '{"a": [1]}'                       `JsonText`
# Any                 7, or {"json": '{"a": [1]}'}       `AnyValue`


class AnyJson(Node):
    """An unconstrained value inside JSON text."""

    strict_types = plain_types = frozenset().union(*PYTHON_TYPES.values())
    expected = "a JSON value"

    def decode(self, value: Any, location: Location, state: DecodeState) -> object:
        value_type = type(value)
        if value_type is str:
            return state.check_string(value)
        if value_type is dict or value_type is list:
            return self._copy(value, location, state)
        if value_type in self.plain_types and (value_type is not float or isfinite(value)):
            return value
        state.report(location, self.describe_mismatch(value))
        return None  # `value` must not reach a validator

    def _copy(self, value: Any, location: Location, state: DecodeState) -> object:
        """A tool that mutates its argument must not change the conversation."""
        state.enter_level(len(value))
        copy = value.copy()
        for key, item in value.items() if type(value) is dict else enumerate(value):
            if type(key) is str:
                state.check_string(key)
            copy[key] = self.decode(item, (location, key), state)
        state.depth -= 1
        return copy


class AnyValue(AnyJson):
    """An unconstrained value in a strict schema: a scalar, or JSON text in a wrapper object."""

    strict_types = AnyJson.plain_types - {list}
    label = "Any"
    is_transformed = True
    unions = 1
    size = 7

    def _render(self, definitions: Definitions) -> Schema:
        text = {"type": "string", "description": "An array or an object, written as JSON."}
        scalars = [{"type": name} for name in ("string", "number", "boolean", "null")]
        return {"anyOf": [*scalars, create_closed_object(json=text)]}

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        if type(value) is dict and len(value) == 1 and type(value.get("json")) is str and not state.is_plain:
            try:
                value = state.parse_json(value["json"])
            except ValueError as error:
                state.report((location, "json"), f"expected a string of JSON: {error}")
        return ANY_JSON.decode(value, location, state)

    def encode(self, value: object) -> object:
        value = to_jsonable(value)
        if isinstance(value, list | dict):
            return {"json": _dump_compact(value)}
        return value


ANY_JSON = AnyJson()
ANY_VALUE = AnyValue().replace(definition=AnyValue())  # all uses share one definition


def _dump_compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class JsonText(Node):
    """`get_content` is lazy, because the back edge of a recursive type is compiled before its target."""

    strict_types = String.strict_types
    keywords = String.keywords
    expected = "a string of JSON"
    label = "json"
    is_transformed = True

    def __init__(self, get_content: Callable[[], Node], plain_types: TypeSet, description: str) -> None:
        self.get_content = get_content
        self.plain_types = plain_types
        self.description = description

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        allows_string = str in self.plain_types
        if type(value) is str and not (state.is_plain and allows_string):
            try:
                value = state.parse_json(value)
            except ValueError as error:
                if not allows_string:
                    state.report(location, f"expected {self.expected}: {error}")
                    return None
        state.enter_level(1)
        decoded = self.get_content().decode(value, location, state)
        state.depth -= 1
        return decoded

    def matches(self, value: object) -> bool:
        if type(value) is str:
            return True
        content = self.get_content()
        return type(value) not in content.plain_types or content.matches(value)

    def encode(self, value: object) -> str:
        return _dump_compact(self.get_content().encode(value))
