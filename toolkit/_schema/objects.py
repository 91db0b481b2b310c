"""Objects with named properties.

A property has a *name* in the plain form and a *key* in the strict form. They differ if the API would
reject the name: `filter[status]` has the key `filter_status`. Input may use either.
"""

import json
import re
from dataclasses import dataclass, field
from itertools import tee
from operator import itemgetter
from types import NoneType
from typing import Any

from toolkit._schema.containers import ANY_VALUE, AnyJson
from toolkit._schema.descriptions import join_sentences
from toolkit._schema.keywords import PYTHON_TYPES, Schema
from toolkit._schema.nodes import (
    DecodeState,
    Definitions,
    Location,
    Locations,
    Node,
    get_set_fields,
    prepend_description,
    unwrap_root_model,
)
from toolkit._schema.scalars import EnumNode
from toolkit._text import make_unique_name, to_ascii_name

_VALID_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")

Row = dict[str, Any]


@dataclass(slots=True)
class Property:
    name: str
    node: Node
    required: bool
    description: str = ""
    default: object = None  # omitted from the schema if None
    tag: bool = False  # a constant with a default. The schema requires it, since a union may select by it
    is_optional_in_schema: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_optional_in_schema = not (self.required or self.tag)
        if type(self.node) is AnyJson:
            self.node = ANY_VALUE.replace(**vars(self.node))

    @property
    def is_omitted_if_null(self) -> bool:
        return not (self.required or self.node.exact or NoneType in self.node.plain_types)

    def render(self, key: str, definitions: Definitions) -> Schema:
        schema = self.node.render(definitions)
        description = self.description
        if key != self.name:
            description = join_sentences(description, f"Stands for {self.name}.")
        if self.default is not None and self.node.unions:
            # The API is not known to accept `default` beside `anyOf`.
            default = json.dumps(self.default, ensure_ascii=False)
            description = join_sentences(description, f"Default: {default}.")
        elif self.default is not None:
            schema["default"] = self.default
        return prepend_description(schema, description)


class Object(Node):
    """`additional` is the map of unlisted keys, if the schema allows them.

    A strict object is closed, so that map is rendered as the property `additional_key`, unless `is_open`.
    """

    strict_types = plain_types = PYTHON_TYPES["object"]
    expected = "an object"
    label = "object"
    additional_key = ""

    def __init__(
        self, properties: list[Property], additional: Node | None = None, is_open: bool = False
    ) -> None:
        self.additional = additional
        self.is_open = is_open
        self.by_name = {prop.name: prop for prop in properties}
        self.required = {prop.name for prop in properties if prop.required}
        # Earlier models may skip an optional property that is listed before a required one.
        self.by_key: dict[str, Property] = {}
        for prop in sorted(properties, key=lambda prop: prop.is_optional_in_schema):
            self.by_key[self._create_key(prop.name)] = prop
            self.optionals += prop.is_optional_in_schema
        self.by_name_or_key = self.by_name | self.by_key
        self.is_transformed = len(self.by_name_or_key) > len(properties)
        self._add_child_counts(*[prop.node for prop in properties])
        if additional and not is_open:
            self.additional_key = make_unique_name("other_properties", self.by_name_or_key)
            self._add_child_counts(additional)
            self.optionals += 1

    def _create_key(self, name: str) -> str:
        if _VALID_KEY.fullmatch(name):
            return name
        return make_unique_name(to_ascii_name(name, "parameter"), self.by_name | self.by_key)

    def _render(self, definitions: Definitions) -> Schema:
        properties = {key: prop.render(key, definitions) for key, prop in self.by_key.items()}
        if self.additional and not self.is_open:
            additional = self.additional.render(definitions)
            properties[self.additional_key] = prepend_description(additional, "Any further properties.")
        return {
            "type": "object",
            "properties": properties,
            "required": [key for key, prop in self.by_key.items() if not prop.is_optional_in_schema],
            "additionalProperties": self.is_open,
        }

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        if type(value) is not dict:
            return self.coerce(value, location, state)
        decoded = {}
        unlisted = {}
        for key, item in value.items():
            prop = self.by_name_or_key.get(key)
            if prop is None:
                unlisted[key] = item
            elif item is None and prop.is_omitted_if_null and not state.exact:
                continue
            elif prop.name in decoded:
                state.report((location, key), "is given under two names")
            else:
                decoded[prop.name] = prop.node.decode(item, (location, key), state)
                if key != prop.name:
                    state.redirects[location, prop.name] = location, key
        if unlisted:
            decoded |= self._decode_unlisted(unlisted, location, state)
        if not decoded.keys() >= self.required:
            for key, prop in self.by_key.items():
                if prop.required and prop.name not in decoded:
                    state.report((location, key), f"is required; expected {prop.node.expected}")
        return decoded

    def _decode_unlisted(self, unlisted: Row, location: Location, state: DecodeState) -> Row:
        """Unlisted keys may be beside the listed keys, or nested under `additional_key`."""
        if self.additional is None:
            names = f"valid names: {', '.join(self.by_key)}" if self.by_key else "no properties are allowed"
            for key in unlisted:
                state.report((location, key), f"unknown name; {names}")
            return {}
        nested = None if state.is_plain or self.is_open else unlisted.pop(self.additional_key, None)
        decoded: Row = self.additional.decode(unlisted, location, state)
        if nested is None:
            return decoded
        nested_location = (location, self.additional_key)
        nested = self.additional.decode(nested, nested_location, state)
        for key in nested if type(nested) is dict else ():
            if key in self.by_name_or_key or key in decoded:
                state.report((nested_location, key), "is a property of the object itself")
            else:
                decoded[key] = nested[key]
                state.redirects[location, key] = nested_location, key
        return decoded

    def decode_batch(self, values: list[Any], locations: Locations, state: DecodeState) -> list[Any]:
        columns = self.has_strict_types(values) and self._extract_columns(values)
        if not columns:
            return super().decode_batch(values, locations, state)
        rows = list(map(dict.copy, values))
        for name, column in columns.items():
            locations, row_locations = tee(locations)
            column_locations = (
                (location, name) for location, row in zip(row_locations, rows, strict=True) if name in row
            )
            decoded = self.by_name[name].node.decode_batch(column, column_locations, state)
            if decoded is not column:
                for row, item in zip(self._select_rows(rows, name), decoded, strict=True):
                    row[name] = item
        return rows

    def _select_rows(self, rows: list[Row], name: str) -> list[Row]:
        return rows if name in self.required else [row for row in rows if name in row]

    def _extract_columns(self, rows: list[Row]) -> Row | None:
        """Return the values by name, or None if `decode` would rename, omit or report a key of some row."""
        columns = {}
        try:
            for name in sorted(self.required.union(*rows)):
                prop = self.by_name[name]
                columns[name] = list(map(itemgetter(name), self._select_rows(rows, name)))
                if prop.is_omitted_if_null and None in columns[name]:
                    return None
        except KeyError:  # `name` is unlisted, or is required and missing
            return None
        return columns

    def matches(self, value: Any) -> bool:
        """Check for unknown keys, missing keys and conflicting tags."""
        if self.additional is None and not value.keys() <= self.by_name_or_key.keys():
            return False
        for key, prop in self.by_key.items():
            if prop.required and key not in value and prop.name not in value:
                return False
        return self.matches_tags(value)

    def matches_tags(self, value: Row) -> bool:
        for key, prop in self.by_key.items():
            node, tag = prop.node, value.get(key)
            if isinstance(node, EnumNode) and type(tag) is str and not node.find_case_insensitive(tag):
                return False
        return True

    def encode(self, value: object) -> object:
        value = unwrap_root_model(value)
        set_fields = get_set_fields(value)
        if set_fields is None:
            raise TypeError(f"expected an object, got {type(value).__name__}")
        provided = dict(set_fields)
        encoded = {}
        for key, prop in self.by_key.items():
            if prop.tag:
                provided.setdefault(prop.name, getattr(value, prop.name, prop.default))
            if prop.name in provided:
                item = provided.pop(prop.name)
                if item is not None or NoneType in prop.node.plain_types:
                    encoded[key] = prop.node.encode(item)
        if provided and self.additional and not self.is_open:
            provided = {self.additional_key: self.additional.encode(provided)}
        return encoded | provided


class NamedTuple(Object):
    """Rendered as an object. Also accepts an array, which is its plain form."""

    plain_types = frozenset({dict, list})

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        if type(value) is list and len(value) > len(self.by_name):
            state.report(location, f"expected at most {len(self.by_name)} items, got {len(value)}")
        return super().decode(self._to_dict(value), location, state)

    def matches(self, value: Any) -> bool:
        return len(value) <= len(self.by_name) and super().matches(self._to_dict(value))

    def encode(self, value: object) -> object:
        return super().encode(self._to_dict(value))

    def _to_dict(self, value: object) -> object:
        if isinstance(value, list | tuple):
            return dict(zip(self.by_name, value, strict=False))
        return value
