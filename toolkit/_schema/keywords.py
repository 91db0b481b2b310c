"""JSON Schema keywords, and functions to traverse a schema."""

import re
from collections.abc import Callable, Iterator
from functools import reduce
from types import NoneType
from typing import Any
lazy from fractions import Fraction
lazy from urllib.parse import unquote

Schema = dict[str, Any]
Subschema = Schema | bool | None  # None if the keyword is absent
Transform = Callable[[Schema], Schema]
TypeSet = frozenset[type]  # the Python types of a set of JSON values

PYTHON_TYPES: dict[str, TypeSet] = {
    "string": frozenset({str}),
    "integer": frozenset({int}),
    "number": frozenset({int, float}),
    "boolean": frozenset({bool}),
    "null": frozenset({NoneType}),
    "array": frozenset({list}),
    "object": frozenset({dict}),
}

# Private keywords carry Python type information. They are never sent to the API.
PRIVATE_PREFIX = "toolkit:"
BUILD = PRIVATE_PREFIX + "build"  # constructs the Python value of a union member or map key
DECIMAL = PRIVATE_PREFIX + "decimal"  # marks a string that may also be sent as a number
EXACT = PRIVATE_PREFIX + "exact"  # marks a pydantic strict type
TUPLE = PRIVATE_PREFIX + "tuple"  # marks a named tuple
KEY_VALIDATOR = PRIVATE_PREFIX + "key_validator"  # returns a map key as validation normalizes it
KEYS = PRIVATE_PREFIX + "keys"  # the schema of map keys, which need not be strings
ENUM_LOOKUP = PRIVATE_PREFIX + "enum_lookup"  # returns the Python object for an enum value
TAG = PRIVATE_PREFIX + "tag"  # marks a constant field that has a default

BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}

UNIONS = ("anyOf", "oneOf")
DEPENDENCIES = ("dependentRequired", "dependentSchemas", "dependencies")
# Keywords that no node represents.
CONDITIONALS = ("not", "if", "then", "else", "contains", "minContains", "maxContains", *DEPENDENCIES)
# Raised when a keyword has a value of the wrong type.
MALFORMED_SCHEMA_ERRORS = (TypeError, AttributeError, LookupError)

# Keywords whose value is a schema, a list of schemas, or a map of schemas.
_SCHEMA_KEYWORDS = {
    "additionalProperties", "contains", "contentSchema", "else", "if", "items", "not",
    "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
}  # fmt: skip
_LIST_KEYWORDS = {"allOf", "anyOf", "items", "oneOf", "prefixItems"}
_MAP_KEYWORDS = {
    "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties",
}  # fmt: skip


class InvalidSchemaError(Exception):
    """The schema can't be used as an `input_schema`."""


class OneOfMembers(list[Any]):
    """The members of an `anyOf` that was converted from `oneOf`. They are mutually exclusive."""


def omit_keys(schema: Schema, *keys: str) -> Schema:
    return {key: value for key, value in schema.items() if key not in keys}


def pick_keys(schema: Schema, *keys: str) -> Schema:
    return {key: schema[key] for key in keys if key in schema}


def get_additional_schema(schema: Schema, default: bool | None) -> Subschema:
    """Return the schema of properties that `properties` omits."""
    return schema.get("additionalProperties", schema.get("unevaluatedProperties", default))


def transform_schema(schema: Subschema, transform: Transform, preprocess: Transform | None = None) -> Any:
    """Copy `schema`, applying `transform` to each subschema in post-order.

    `preprocess` is applied in pre-order, and must not modify its argument.
    """
    if not isinstance(schema, dict):
        return schema
    if preprocess:
        schema = preprocess(schema)
    copy = dict(schema)
    for key, value in schema.items():
        if key in _LIST_KEYWORDS and isinstance(value, list):
            copy[key] = [transform_schema(member, transform, preprocess) for member in value]
        elif key in _SCHEMA_KEYWORDS:
            copy[key] = transform_schema(value, transform, preprocess)
        elif key in _MAP_KEYWORDS and isinstance(value, dict):
            copy[key] = {
                name: transform_schema(member, transform, preprocess) for name, member in value.items()
            }
    return transform(copy)


def resolve_reference(document: Any, reference: str) -> Any:
    if not re.match(r"#(/|$)", reference):
        raise InvalidSchemaError(
            f"$ref {reference!r} is not a pointer into this document; nothing is fetched"
        )
    if "%" in reference:
        reference = unquote(reference)
    try:
        for segment in reference.split("/")[1:]:
            key = segment.replace("~1", "/").replace("~0", "~")
            document = document[int(key) if isinstance(document, list) else key]
    except LookupError, TypeError, ValueError:
        raise InvalidSchemaError(f"$ref {reference!r} points to nothing") from None
    return document


# Merging the *parts* of a schema: itself, its `$ref` target and its `allOf` members, recursively.
#
# {"allOf": [{"minimum": 1}, {"minimum": 10}]}     flattens to     {"minimum": 10}

_OBJECT_KEYWORDS = {"additionalProperties", "patternProperties", "properties", "unevaluatedProperties"}
_UNMERGEABLE = ("pattern", "prefixItems")  # a second value is kept as a conditional
_BRANCH_KEYWORDS = {*CONDITIONALS, *UNIONS}
_STRUCTURAL_KEYWORDS = _OBJECT_KEYWORDS | _LIST_KEYWORDS | {"$ref", "const", "enum", "type"}


def has_structure(schema: Subschema) -> bool:
    return isinstance(schema, dict) and not _STRUCTURAL_KEYWORDS.isdisjoint(schema)


def get_types(schema: Schema) -> list[str]:
    """Return the declared types, or the type that other keywords imply."""
    declared = schema.get("type")
    if isinstance(declared, str):
        return [declared]
    if declared is not None:
        return list(declared)
    if not _OBJECT_KEYWORDS.isdisjoint(schema):
        return ["object"]
    if "items" in schema or "prefixItems" in schema:
        return ["array"]
    return []


def collect_parts(schema: Subschema, document: Schema) -> list[Schema]:
    parts: dict[int, Schema] = {}

    def add_part(part: Subschema, *ancestor_ids: int) -> None:
        if id(part) in ancestor_ids:
            raise InvalidSchemaError("a schema is defined as itself through $ref or allOf")
        if not isinstance(part, dict) or id(part) in parts:
            return
        parts[id(part)] = part
        if "$ref" in part:
            add_part(resolve_reference(document, part["$ref"]), id(part), *ancestor_ids)
        for member in part.get("allOf") or ():
            add_part(member, id(part), *ancestor_ids)

    add_part(schema)
    return list(parts.values())


def iter_subschemas(schema: Schema, document: Schema) -> Iterator[Subschema]:
    """Yield the direct subschemas, except properties."""
    if "$ref" in schema:
        yield resolve_reference(document, schema["$ref"])
    yield schema.get("items")
    yield schema.get("additionalProperties")
    for key in ("allOf", *UNIONS):
        yield from schema.get(key, ())


def iter_variants(schema: Subschema, document: Schema, seen: set[int]) -> Iterator[Schema]:
    """Yield `schema` and, recursively, its subschemas other than properties. Adds their ids to `seen`."""
    if isinstance(schema, dict) and id(schema) not in seen:
        seen.add(id(schema))
        yield schema
        for subschema in iter_subschemas(schema, document):
            yield from iter_variants(subschema, document, seen)


def flatten(schema: Subschema, document: Schema) -> Schema:
    """Merge the parts of `schema`, so that it has no top-level `$ref` or `allOf`."""
    parts = [omit_keys(part, "$ref", "allOf") for part in collect_parts(schema, document)]
    return reduce(_merge, parts or [{}])


def _merge(a: Schema, b: Schema) -> Schema:
    """For annotations such as `description`, `a` takes precedence."""
    conditionals = [pick_keys(a, *CONDITIONALS), pick_keys(b, *CONDITIONALS)]
    if all(conditionals):
        # A schema can have only one `if`. This form nests any number without a top-level `allOf`.
        merged = _merge(omit_keys(a, *CONDITIONALS), omit_keys(b, *CONDITIONALS))
        return merged | {"if": True, "then": {"allOf": conditionals}}
    conflicts = {key: b[key] for key in _UNMERGEABLE if key in a and key in b and a[key] != b[key]}
    if conflicts:
        return _merge(_merge(a, omit_keys(b, *conflicts)), {"if": True, "then": conflicts})
    merged = b | a
    for key in a.keys() & b.keys():
        if key == "type":
            merged[key] = _intersect_types(get_types(a), get_types(b))
        elif key in UNIONS:
            merged[key] = [{"allOf": [member, {key: b[key]}]} for member in a[key]]
        elif key in _COMBINERS:
            merged[key] = _COMBINERS[key](a[key], b[key])
    return omit_keys(merged, *_find_redundant_keywords(merged))


def _find_redundant_keywords(schema: Schema) -> Iterator[str]:
    if "const" in schema:
        yield "enum"
    if "minimum" in schema and "exclusiveMinimum" in schema:
        yield "exclusiveMinimum" if schema["minimum"] > schema["exclusiveMinimum"] else "minimum"
    if "maximum" in schema and "exclusiveMaximum" in schema:
        yield "exclusiveMaximum" if schema["maximum"] < schema["exclusiveMaximum"] else "maximum"


def has_redundant_limits(schema: Schema, document: Schema) -> bool:
    """Whether `schema` has a limit of its own, and merging its parts would remove a limit."""
    if _LIMITS.keys().isdisjoint(schema):
        return False
    limit_count = sum(len(_LIMITS.keys() & part.keys()) for part in collect_parts(schema, document))
    return limit_count > len(_LIMITS.keys() & flatten(schema, document).keys())


def _intersect_schemas(a: Subschema, b: Subschema) -> Subschema:
    if a is False or b is False:
        return False
    return {"allOf": [a, b]}


def _merge_properties(a: Schema, b: Schema) -> Schema:
    return a | b | {name: _intersect_schemas(a[name], b[name]) for name in a.keys() & b.keys()}


def _intersect_types(a: list[str], b: list[str]) -> list[str]:
    common = [name for name in a if name in b]
    if {"integer", "number"} <= {*a, *b} and "integer" not in common:
        common.append("integer")
    return common


def _compute_lcm(a: float, b: float) -> float:
    x, y = Fraction(str(a)), Fraction(str(b))
    multiple = x * (y / x).numerator
    return int(multiple) if multiple.is_integer() else float(multiple)


_LIMITS: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"), max),
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"), min),
    "multipleOf": _compute_lcm,
    "uniqueItems": max,
}
# For each keyword, the function that returns a value equivalent to both of its arguments.
_COMBINERS = _LIMITS | {
    "properties": _merge_properties,
    "patternProperties": _merge_properties,
    "required": lambda a, b: list(dict.fromkeys([*a, *b])),
    "enum": lambda a, b: [value for value in a if value in b],
    "items": _intersect_schemas,
    "propertyNames": _intersect_schemas,
    "additionalProperties": lambda a, b: a if a == b else _intersect_schemas(a, b),
}


def flatten_root(schema: Schema) -> Schema:
    """The API rejects root combinators, so the properties of their branches become optional properties."""
    root = flatten(schema, schema)
    if properties := collect_properties(root, schema):
        root["properties"] = properties
    return omit_keys(root, *UNIONS)


def collect_properties(schema: Schema, document: Schema) -> Schema:
    """Return `properties`, followed by those that only a branch or a conditional declares."""
    properties = dict(schema.get("properties", {}))
    if _BRANCH_KEYWORDS.isdisjoint(schema):
        return properties
    members_by_name: dict[str, list[Subschema]] = {}
    seen = set()
    queue = _get_branches(schema)
    for branch in queue:
        for part in collect_parts(branch, document):
            if id(part) not in seen:
                seen.add(id(part))
                queue += _get_branches(part)
                for name, member in part.get("properties", {}).items():
                    members_by_name.setdefault(name, []).append(member)
                for name in part.get("required", ()):
                    members_by_name.setdefault(name, [])
    for name, members in members_by_name.items():
        members = members or [schema.get("additionalProperties", True)]
        properties.setdefault(name, {"anyOf": members} if len(members) > 1 else members[0])
    return properties


def _get_branches(schema: Schema) -> list[Any]:
    """Return the subschemas that may apply to the same object. Bare names are returned as `required`."""
    branches = [
        *pick_keys(schema, "then", "else").values(),
        *schema.get("anyOf", ()),
        *schema.get("oneOf", ()),
    ]
    condition = schema.get("if")
    if isinstance(condition, dict):
        branches.append({"required": [*condition.get("properties", ()), *condition.get("required", ())]})
    for key in DEPENDENCIES:
        for name, dependency in schema.get(key, {}).items():
            if isinstance(dependency, list):
                dependency = {"required": dependency}
            branches += [{"required": [name]}, dependency]
    return branches
