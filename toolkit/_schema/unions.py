"""Unions. Ambiguous members are wrapped, so that each value belongs to exactly one member.

In `date | str`, "2027-01-02" matches both, so the date is rendered as `{"date": ...}`.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from types import NoneType
from typing import Any

from toolkit._schema.containers import AnyJson, JsonText
from toolkit._schema.descriptions import join_sentences
from toolkit._schema.keywords import Schema
from toolkit._schema.nodes import DecodeState, Definitions, ErrorDetail, Location, Locations, Node, WrapperKey
from toolkit._schema.objects import Object, Property
from toolkit._schema.scalars import NULL, STRING, EnumNode, Integer, Number, String, is_constant
from toolkit._text import make_unique_name

_MAX_INLINE_SIZE = 6  # a larger combined object is sent as JSON text


def create_union(nodes: list[Node]) -> Node:
    """Return the simplest node that accepts every value of `nodes`."""
    members: list[Node] = []
    is_nullable = False
    for member in dict.fromkeys(member for node in nodes for member in get_members(node)):
        if isinstance(member, AnyJson):
            return member
        if member.plain_types == NULL.plain_types:
            is_nullable = True
        elif not any(_subsumes(other, member) for other in members):
            members = [other for other in members if not _subsumes(member, other)] + [member]
    if not members:
        return NULL
    node = Union(members) if len(members) > 1 else members[0]
    return Nullable(node) if is_nullable else node


def _subsumes(wide: Node, narrow: Node) -> bool:
    """`int | float` is `float`, and `str | Path` is `str`."""
    if wide.description or wide.definition or _needs_conversion(narrow):
        return False
    if type(wide) is Number:
        return type(narrow) in (Integer, Number)
    return type(wide) is type(narrow) is String and wide.keywords == STRING.keywords and not wide.build


def _needs_conversion(node: Node) -> bool:
    """Whether decoded values differ from the raw JSON. Only such a node may need a wrapper."""
    return node.is_transformed or node.build is not None


def create_combined_members(objects: list[Object]) -> list[Node]:
    """Return an extra member with the properties of all `objects`, if two of them can be combined.

    `anyOf` of `{email}` and `{phone}` allows both properties at once, but strict objects are closed.
    """
    if not any(_can_combine(a.by_name, b.by_name) for a, b in combinations(objects, 2)):
        return []
    nodes: dict[str, list[Node]] = {}
    for member in objects:
        for name, prop in member.by_name.items():
            nodes.setdefault(name, []).append(prop.node)
    combined = Object([Property(name, create_union(nodes[name]), required=False) for name in nodes])
    if combined.size <= _MAX_INLINE_SIZE and not combined.unions:
        return [combined]
    description = "The properties of several of these at once: a JSON object, written as a string."
    return [JsonText(lambda: combined, Object.plain_types, description)]


def _can_combine(a: dict[str, Property], b: dict[str, Property]) -> bool:
    shared = a.keys() & b.keys()
    if len(shared) in (len(a), len(b)):
        return False  # one has all the properties of both
    return not any(_are_disjoint_enums(a[name].node, b[name].node) for name in shared)


def remove_null(node: Node) -> Node:
    if not isinstance(node, Nullable):
        return node
    return node.inner.replace(description=join_sentences(node.description, node.inner.description))


def get_members(node: Node) -> list[Node]:
    if isinstance(node, Nullable):
        return [*get_members(node.inner), NULL]
    if isinstance(node, Union):
        return node.members
    return [node]


def _overlaps(a: Node, b: Node) -> bool:
    if isinstance(a, Object) and isinstance(b, Object):
        return not (_excludes(a, b) or _excludes(b, a))
    return not (a.strict_types.isdisjoint(b.strict_types) or _are_disjoint_enums(a, b))


def _excludes(a: Object, b: Object) -> bool:
    """Whether `a` requires a property or tag that `b` rejects."""
    return any(
        key not in b.by_key or _are_disjoint_enums(prop.node, b.by_key[key].node)
        for key, prop in a.by_key.items()
        if not prop.is_optional_in_schema and key != b.additional_key
    )


def _are_disjoint_enums(a: Node, b: Node) -> bool:
    return isinstance(a, EnumNode) and isinstance(b, EnumNode) and not any(map(a.matches, b.values))


class Nullable(Node):
    def __init__(self, inner: Node) -> None:
        self.inner = inner
        self.strict_types = inner.strict_types | {NoneType}
        self.plain_types = inner.plain_types | {NoneType}
        self._add_child_counts(inner)
        self.unions += not isinstance(inner, Union)

    @property
    def expected(self) -> str:  # type: ignore[override]
        return f"{self.inner.expected} or null"

    def _render(self, definitions: Definitions) -> Schema:
        members = self.inner.variants if isinstance(self.inner, Union) else [self.inner]
        return {"anyOf": [member.render(definitions) for member in (*members, NULL)]}

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        return None if value is None else self.inner.decode(value, location, state)

    def decode_batch(self, values: list[Any], locations: Locations, state: DecodeState) -> list[Any]:
        inner_values = [value for value in values if value is not None]
        inner_locations = (
            location for location, value in zip(locations, values, strict=True) if value is not None
        )
        decoded = iter(self.inner.decode_batch(inner_values, inner_locations, state))
        return [None if value is None else next(decoded) for value in values]

    def encode(self, value: object) -> object:
        return None if value is None else self.inner.encode(value)


class Wrapped(Object):
    """A union member inside a single-key object."""

    def __init__(self, key: str, member: Node) -> None:
        super().__init__([Property(key, member, required=True)])
        self.key = key
        self.member = member
        self.is_transformed = True

    def matches(self, value: Any) -> bool:
        return len(value) == 1 and self.key in value

    def construct(self, value: Any, location: Location, state: DecodeState) -> object:
        member_location = state.redirects[location] = (location, self.key)
        decoded = self.member.construct(value[self.key], member_location, state)
        return decoded if state.runs_validators else {WrapperKey(self.key): decoded}

    def encode(self, value: object) -> object:
        return {self.key: self.member.encode(value)}


class Union(Node):
    """`variants` has each member as it is rendered, which may be `Wrapped`."""

    def __init__(self, members: list[Node]) -> None:
        self.members = members
        # In the order in which they are tried.
        self._plain_forms = sorted(members, key=_needs_conversion)
        self.variants = self._wrap_ambiguous()
        self._strict_forms = sorted(self.variants, key=_needs_conversion)
        self.strict_types = frozenset().union(*(variant.strict_types for variant in self.variants))
        self.plain_types = frozenset().union(*(member.plain_types for member in members))
        self.expected = " or ".join(dict.fromkeys(map(_describe_expected, self.variants)))
        self._add_child_counts(*self.variants)
        self.unions += 1

    def _wrap_ambiguous(self) -> list[Node]:
        keys = {key for member in self.members if isinstance(member, Object) for key in member.by_name_or_key}
        variants: dict[Node, Node] = {}
        for member in self._plain_forms:
            if _needs_conversion(member) and any(_overlaps(member, variant) for variant in variants.values()):
                key = make_unique_name(member.label, keys)
                keys.add(key)
                variants[member] = Wrapped(key, member)
            else:
                variants[member] = member
        return [variants[member] for member in self.members]

    def _render(self, definitions: Definitions) -> Schema:
        return {"anyOf": [variant.render(definitions) for variant in self.variants]}

    def matches(self, value: object) -> bool:
        return bool(self._find_candidates(value, is_plain=True))

    def _find_candidates(self, value: object, is_plain: bool) -> list[Node]:
        """Return the members that match `value`, starting with the form that the caller received."""
        strict = [node for node in self._strict_forms if type(value) in node.strict_types]
        plain = [node for node in self._plain_forms if type(value) in node.plain_types]
        ordered = dict.fromkeys(plain + strict if is_plain else strict + plain)
        candidates = [node for node in ordered if node.matches(value)]
        if len(candidates) == 1 or is_plain:
            return candidates
        return [node for node in candidates if isinstance(node, Wrapped)] or candidates

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        state.count_values(1)
        candidates = self._find_candidates(value, state.is_plain)
        if len(candidates) > 1 and not state.exact:
            # Try every candidate without coercion first, so that valid input is never changed.
            decoded, errors = _decode_first(candidates, value, location, state, exact=True)
            if not errors:
                return decoded
        closest = candidates or self._find_closest(value)
        if closest:
            decoded, errors = _decode_first(closest, value, location, state, state.exact)
            if not errors:
                return decoded
            if candidates or type(value) is dict:
                state.add_errors(errors)
                return None
        return self.coerce(value, location, state)

    def _find_closest(self, value: object) -> list[Node]:
        """For a value that matches no member: those that may coerce it, or explain an object's errors."""
        if type(value) is not dict:
            return self._plain_forms
        return [node for node in self.members if isinstance(node, Object) and node.matches_tags(value)]

    def encode(self, value: object) -> object:
        """Prefer the variant that round-trips to `value`, then the first that decodes."""
        encodings: dict[tuple[bool, bool], object] = {}  # keyed by how the round trip differs
        for variant in self.variants:
            with suppress(TypeError, ValueError, AttributeError, ArithmeticError):
                encoded = variant.encode(value)
                decoded, errors = DecodeState().try_decode(variant.construct, encoded, (), exact=True)
                if type(encoded) in variant.strict_types and not errors:
                    encodings.setdefault((decoded != value, type(decoded) is not type(value)), encoded)
        if not encodings:
            raise TypeError(f"expected {self.expected}, got {type(value).__name__}")
        return encodings[min(encodings)]


def _decode_first(
    members: Sequence[Node], value: object, location: Location, state: DecodeState, exact: bool
) -> tuple[object, list[ErrorDetail]]:
    """Return the result of the first member that has no errors, or else the shortest list of errors."""
    failures = []
    for member in members:
        decoded, errors = state.try_decode(member.construct, value, location, exact)
        if not errors:
            return decoded, errors
        failures.append(errors)
    return None, min(failures, key=len)


def _describe_expected(variant: Node) -> str:
    """Identify an object by its first keys and its tags: `an object {kind: "cat", lives}`."""
    if not isinstance(variant, Object):
        return variant.expected
    keys = [
        f"{key}: {prop.node.expected}" if is_constant(prop.node) else key
        for key, prop in list(variant.by_key.items())[:8]
    ]
    return f"an object {{{', '.join(keys)}}}"
