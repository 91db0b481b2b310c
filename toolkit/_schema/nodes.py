"""The base class of schema nodes, and the state, errors and plain values that every node uses."""

import json
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

lazy from pydantic_core import to_jsonable_python

from toolkit._credentials import PLACEHOLDER
from toolkit._fields import get_fields, is_model
from toolkit._schema.descriptions import join_sentences
from toolkit._schema.keywords import Schema, TypeSet
from toolkit._text import abbreviate, make_unique_name

# The state, limits and errors of decoding one input.

MAX_VALUES = 1_000_000
MAX_DEPTH = 64
MAX_STRING = 10_000_000
MAX_ERRORS = 100
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"

Path = tuple[Any, ...]
# A path in the raw input as a linked list, which is cheaper to extend: `()`, or `(parent, segment)`.
Location = tuple[Any, ...]
Locations = Iterable[Location]


class ErrorDetail(NamedTuple):
    path: Path
    message: str

    def __str__(self) -> str:
        location = "".join(map(_format_segment, self.path)).removeprefix(".")
        return f"{location or 'input'}: {self.message}"


def _format_segment(segment: object) -> str:
    if isinstance(segment, int):
        return f"[{segment}]"
    return f".{abbreviate(str(segment), 80)}"


@dataclass(eq=False)
class DecodeError(Exception):
    """A validator rejected a decoded value. The paths are relative to that value."""

    details: list[ErrorDetail]


class InputLimitError(Exception):
    """Aborts decoding of the whole input."""


class _TooManyErrors(Exception):
    """Aborts the innermost `DecodeState.try_decode`."""


@dataclass(slots=True)
class DecodeState:
    is_plain: bool = False  # the caller received the plain schema
    context: object = None  # passed to the user's validators
    runs_validators: bool = True
    exact: bool = False  # disables coercion
    has_placeholder: bool = False  # some string contains the redaction placeholder
    allows_batches: bool = True
    has_batch: bool = False  # some array was decoded by column
    depth: int = 0
    value_count: int = 0
    errors: list[ErrorDetail] = field(default_factory=list)
    # Where the forms differ, maps a location whose last segment is plain to that in the raw input.
    redirects: dict[Location, Location] = field(default_factory=dict)

    def try_decode(
        self, decode: Callable[..., object], value: object, location: Location, exact: bool = False
    ) -> tuple[Any, list[ErrorDetail]]:
        """Return the result of `decode` and its errors, which are not added to `self.errors`."""
        outer = self.errors, self.exact, self.depth
        errors = self.errors = []
        self.exact = exact
        try:
            decoded = decode(value, location, self)
        except _TooManyErrors:
            decoded = None
        self.errors, self.exact, self.depth = outer
        return decoded, errors

    def report(self, location: Location, message: str) -> None:
        self.add_errors([ErrorDetail(_to_path(location), message)])

    def add_errors(self, errors: list[ErrorDetail]) -> None:
        self.errors += errors
        if len(self.errors) > MAX_ERRORS:
            raise _TooManyErrors

    def count_values(self, count: int) -> None:
        self.value_count += count
        if self.value_count > MAX_VALUES:
            raise InputLimitError(f"contains more than {MAX_VALUES:,} values")

    def enter_level(self, value_count: int) -> None:
        self.count_values(value_count)
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise InputLimitError(TOO_DEEP)

    def check_string(self, text: str) -> str:
        if len(text) > MAX_STRING:
            raise InputLimitError(f"contains a string of more than {MAX_STRING:,} characters")
        if PLACEHOLDER in text:
            self.has_placeholder = True
        return text

    def parse_json(self, text: str) -> object:
        return json.loads(self.check_string(text), object_pairs_hook=_create_unique_dict)

    def locate_errors(self, error: DecodeError, decoded: object, start: Location = ()) -> list[ErrorDetail]:
        """Translate the paths of `error` to the raw input, in which `decoded` is at `start`."""
        located = [
            ErrorDetail(_to_path(self._locate(path, decoded, start)), message)
            for path, message in error.details[: MAX_ERRORS + 1]
        ]
        return list(dict.fromkeys(located))

    def _locate(self, path: Path, value: object, location: Location) -> Location:
        """Skips each segment that is not in `value`, such as pydantic's label for a union member."""
        for segment in path:
            if segment == "[key]" and location[1:] == ("value",):
                return location[0], "key"
            if isinstance(value, list | tuple) and type(segment) is int:
                value = value[segment] if segment < len(value) else None
            elif isinstance(value, dict) and (keys := _find_keys(value, segment)):
                segment = keys[0]
                value = value[segment]
            else:
                continue
            location = location, segment
            while self.redirects.get(location, location) != location:
                location = self.redirects[location]
        return location


def _to_path(location: Location) -> Path:
    return location and (*_to_path(location[0]), location[1])


def _find_keys(mapping: dict[object, object], segment: object) -> list[object]:
    """Pydantic gives a key by its `repr`, unless it is a string or an integer."""
    if segment in mapping:
        return [segment]
    return [key for key in mapping if repr(key) == segment]


def _create_unique_dict(pairs: list[tuple[str, object]]) -> dict[str, object]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError("a key is repeated")
    return result


def format_value(value: object) -> str:
    """Format `value` for an error message."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list):
        return "an array"
    return abbreviate(json.dumps(value, ensure_ascii=False, default=str), 80)


# A node of a compiled schema renders its strict schema, and decodes input to the plain form.
#
#     plain form     {"bolts": 3}                        matches the original schema
#     strict form    [{"key": "bolts", "value": 3}]      matches the strict schema, which has no maps
#
# Nodes form an immutable acyclic graph, so tools and threads can share them.


class Node:
    strict_types: TypeSet  # the Python types of values in the strict form
    plain_types: TypeSet  # the same for the plain form
    expected: str  # for error messages: "an integer"
    keywords: Mapping[str, object] = frozendict()  # the strict schema of a node without children
    label = "value"  # the wrapper key in an ambiguous union
    description = ""
    has_description = False  # `description` includes the author's text
    is_transformed = False  # the two forms differ, here or in a descendant
    build: Callable[[Any, Any], object] | None = None  # called with the decoded value and the call's context
    exact = False  # disables coercion
    definition: Node | None = None  # the target of a `$ref`

    # Counts toward the API limits. A shared node counts at each use.
    optionals = 0
    unions = 0
    size = 1

    def decode(self, value: Any, location: Location, state: DecodeState) -> Any:
        """Convert `value`, in either form, to a copy in the plain form.

        Errors are reported to `state`. The result is then partial, so that validation can find more of them.
        """
        if type(value) in self.plain_types:
            return value
        return self.coerce(value, location, state)

    def decode_batch(self, values: list[Any], locations: Locations, state: DecodeState) -> list[Any]:
        """Decode each of `values`. Containers override this to pass each child a column of a long array.

        `locations` is lazy, so a column that `is_unchanged` costs no Python code for each value.
        """
        if self.is_unchanged(values):
            return values
        return [
            self.decode(value, location, state) for value, location in zip(values, locations, strict=True)
        ]

    def is_unchanged(self, values: list[Any]) -> bool:
        """Whether `decode` is known to return each of `values` itself, with no effect on its state."""
        return False

    def has_strict_types(self, values: list[Any]) -> bool:
        return self.strict_types.issuperset(map(type, values))

    def construct(self, value: object, location: Location, state: DecodeState) -> object:
        """Decode `value`, then apply `build`."""
        decoded = self.decode(value, location, state)
        if self.build and state.runs_validators and not state.errors:
            try:
                return self.build(decoded, state.context)
            except DecodeError as error:
                state.add_errors(state.locate_errors(error, decoded, location))
        return decoded

    def coerce(self, value: object, location: Location, state: DecodeState) -> object:
        """Decode a string as JSON where no string is allowed. Reject any other type mismatch."""
        if type(value) is str and not (state.exact or self.exact):
            try:
                parsed = state.parse_json(value)
            except ValueError:
                parsed = value
            if type(parsed) is not str:
                return self.decode(parsed, location, state)
        state.report(location, self.describe_mismatch(value))
        return value

    def describe_mismatch(self, value: object) -> str:
        return f"expected {self.expected}, got {format_value(value)}"

    def matches(self, value: Any) -> bool:
        """Check the top level of `value`, so that a union can select candidates."""
        return True

    def encode(self, value: Any) -> Any:
        """Convert a Python value to the strict form."""
        return to_jsonable(value)

    def build_schema(self) -> Schema:
        definitions = Definitions()
        return definitions.resolve(self.render(definitions))

    def render(self, definitions: Definitions) -> Schema:
        if self.definition:
            schema = definitions.create_placeholder(self.definition)
        else:
            schema = self._render(definitions)
        return prepend_description(schema, self.description)

    def _render(self, definitions: Definitions) -> Schema:
        return dict(self.keywords)

    def replace(self, **changes: object) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, **changes)
        return copy

    def add_description(self, *sentences: str) -> Self:
        if not any(sentences):
            return self
        return self.replace(description=join_sentences(self.description, *sentences))

    def _add_child_counts(self, *children: Node) -> None:
        for child in children:
            self.optionals += child.optionals
            self.unions += child.unions
            self.size += child.size
            self.is_transformed |= child.is_transformed


def prepend_description(schema: Schema, description: str) -> Schema:
    if description:
        schema["description"] = join_sentences(description, schema.get("description"))
    return schema


class Definitions(dict[Node, tuple[Schema, list[Schema]]]):
    """The schema and the uses of each referenced node. One use is inlined, and several share `$defs`."""

    def create_placeholder(self, node: Node) -> Schema:
        """Return an empty schema that `resolve` fills in."""
        if node not in self:
            self[node] = node.render(self), []
        placeholder: Schema = {}
        self[node][1].append(placeholder)
        return placeholder

    def resolve(self, root: Schema) -> Schema:
        for node, (body, placeholders) in self.items():
            if len(placeholders) > 1 and node.size > 1:
                shared = root.setdefault("$defs", {})
                name = make_unique_name(node.label, shared)
                shared[name] = body
                body = {"$ref": f"#/$defs/{name}"}
            for placeholder in placeholders:
                _fill_placeholder(placeholder, body)
        return root


def _fill_placeholder(placeholder: Schema, body: Schema) -> None:
    """Keep the default and description that were added to `placeholder`."""
    filled = body | placeholder
    if "description" in placeholder:
        filled["description"] = join_sentences(placeholder["description"], body.get("description"))
    placeholder.clear()
    placeholder.update(filled)


# Converting Python values to plain data. Unset defaults are omitted, since they may be secrets.


class WrapperKey(str):
    """The key that selects an ambiguous member of a union, as in `{"Dog": {...}}`."""


def is_wrapped(value: object) -> bool:
    return type(value) is dict and type(next(iter(value), None)) is WrapperKey


def remove_wrapper(value: Any) -> object:
    return next(iter(value.values())) if is_wrapped(value) else value


def unwrap_root_model(value: Any) -> Any:
    while is_model(type(value)) and value.__pydantic_root_model__:
        value = value.root
    return value


def get_set_fields(value: Any) -> Mapping[str, object] | None:
    """Return the explicitly set fields of a mapping or record, keyed by validation alias."""
    if isinstance(value, Mapping):
        return value
    declared = get_fields(value.__class__)
    if declared is None:
        return None
    provided = {}
    for name, member in declared.items():
        if is_model(type(value)):
            was_set = name in value.model_fields_set
        else:
            was_set = member.is_given and getattr(value, name) is not member.default
        if was_set:
            provided[member.keyword] = getattr(value, name)
    return provided | (getattr(value, "__pydantic_extra__", None) or {})


def to_jsonable(value: object, secrets: bool = False) -> Any:
    """Convert `value` to the plain form. A `SecretStr` is masked unless `secrets` is true."""
    if type(value) in (str, int, bool):  # without importing pydantic_core
        return value
    return to_jsonable_python(_to_builtins(value, secrets))


def _to_builtins(value: object, secrets: bool) -> object:
    """Convert to dicts and lists, in an order that is the same in every process."""
    value = unwrap_root_model(remove_wrapper(value))
    if secrets and hasattr(value, "get_secret_value"):
        return _to_builtins(value.get_secret_value(), secrets)
    provided = get_set_fields(value)
    if provided is not None:
        return {key: _to_builtins(item, secrets) for key, item in provided.items()}
    if not isinstance(value, list | tuple | Set):
        return value
    items = [_to_builtins(item, secrets) for item in value]
    return sorted(items, key=repr) if isinstance(value, Set) else items
