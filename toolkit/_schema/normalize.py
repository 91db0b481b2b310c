"""Normalizing older drafts and unambiguous authoring errors to JSON Schema 2020-12.

{"type": "integer", "enum": ["1", "2"]}              {"type": "integer", "enum": [1, 2]}
{"properties": {"a": {"required": true}}}            {"properties": {"a": {}}, "required": ["a"]}
{"minimum": 0, "exclusiveMinimum": true}             {"exclusiveMinimum": 0}
"""

import json
from contextlib import suppress

from toolkit._schema.keywords import (
    BOUNDS,
    PYTHON_TYPES,
    InvalidSchemaError,
    Schema,
    collect_parts,
    get_types,
)

_COUNT_KEYWORDS = {"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"}
_NUMERIC_KEYWORDS = {*BOUNDS.values(), *_COUNT_KEYWORDS, "multipleOf"}


def normalize_schema(document: Schema, schema: Schema) -> Schema:
    """Return a normalized shallow copy of `schema`."""
    schema = {key: value for key, value in schema.items() if value is not None or key in ("const", "default")}
    if not _NUMERIC_KEYWORDS.isdisjoint(schema):
        _normalize_numbers(schema)
    _normalize_required(schema)
    if "type" in schema:
        _normalize_enum(schema)
        if _references_other_type(schema, document):
            del schema["type"]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.pop("additionalItems", True)
    if "$recursiveRef" in schema:
        schema["$ref"] = schema.pop("$recursiveRef")
    return schema


def _normalize_numbers(schema: Schema) -> None:
    for key in sorted(_NUMERIC_KEYWORDS.intersection(schema)):
        number = _parse_scalar(schema[key])
        schema[key] = number
        if not isinstance(number, int | float):
            raise InvalidSchemaError(f"{key} must be a number, not {number!r}")
        # Generators write these for "no limit".
        if (key in _COUNT_KEYWORDS and number < 0) or (key == "multipleOf" and number <= 0):
            del schema[key]
    for bound, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _normalize_required(schema: Schema) -> None:
    """Draft 3 declares `required` inside each property."""
    if schema.get("required") in (True, False, "true", "false"):
        del schema["required"]
    for name, member in schema.get("properties", {}).items():
        if isinstance(member, dict) and member.get("required") in (True, "true"):
            schema["required"] = list(dict.fromkeys([*schema.get("required", ()), name]))


def _normalize_enum(schema: Schema) -> None:
    """Resolve conflicts between `type` and `const` or `enum`, which no input could satisfy."""
    if "const" in schema:
        schema["const"] = _coerce_to_type(schema["const"], schema)
        if not _is_of_type(schema["const"], schema):
            del schema["type"]
    elif schema.get("enum") and not _get_python_types(schema).issuperset(map(type, schema["enum"])):
        values = [_coerce_to_type(value, schema) for value in schema["enum"]]
        if any(_is_of_type(value, schema) for value in values):
            schema["enum"] = [value for value in values if value is None or _is_of_type(value, schema)]
        elif schema["type"] == "array":  # the values apply to the items
            schema["items"] = {"enum": schema.pop("enum")} | schema.get("items", {})
        else:
            del schema["type"]


def _references_other_type(schema: Schema, document: Schema) -> bool:
    """Generators write `"type": "object"` beside any reference, even to an enum."""
    if "type" not in schema or schema.keys().isdisjoint(("$ref", "allOf")):
        return False
    for part in collect_parts(schema, document)[1:]:
        if part.get("enum") and not any(_is_of_type(value, schema) for value in part["enum"]):
            return True
    return False


def _is_of_type(value: object, schema: Schema) -> bool:
    if type(value) is float and value.is_integer():
        value = int(value)
    return type(value) in _get_python_types(schema)


def _get_python_types(schema: Schema) -> set[type]:
    return {python_type for name in get_types(schema) for python_type in PYTHON_TYPES.get(name, ())}


def _coerce_to_type(value: object, schema: Schema) -> object:
    if _is_of_type(value, schema):
        return value
    if isinstance(value, int | float) and "string" in get_types(schema):
        return json.dumps(value)
    if _is_of_type(_parse_scalar(value), schema):
        return _parse_scalar(value)
    return value


def _parse_scalar(value: object) -> object:
    """Parse a string as a number or boolean. Return any other value unchanged."""
    if isinstance(value, str):
        for parse in (int, json.loads):
            with suppress(ValueError):
                return parse(value.lower())
    return value
