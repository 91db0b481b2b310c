"""The validation that runs before pydantic's own, and the conversion of its errors."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

lazy from pydantic_core import SchemaValidator, ValidationError

from toolkit._schema.nodes import DecodeError, ErrorDetail

# Converts pydantic's validation errors to `ErrorDetail` records.

# The decoder has checked these, so from pydantic they are about a union member that was not selected.
_MEMBER_MISMATCH_TYPES = ("_type", "is_instance_of", "is_subclass_of", "literal_error", "enum", "missing")


def get_error_details(error: ValueError, path: tuple[str, ...], is_decoded: bool = True) -> list[ErrorDetail]:
    """`is_decoded` is false if the decoder has already reported errors, which explain the mismatches."""
    if not isinstance(error, ValidationError):
        raise error
    details = error.errors(include_url=False, include_context=False, include_input=False)
    relevant = [detail for detail in details if not detail["type"].endswith(_MEMBER_MISMATCH_TYPES)]
    if is_decoded and not relevant:
        relevant = details
    return [ErrorDetail((*path, *detail["loc"]), detail["msg"]) for detail in relevant]


# Building a union member's or a map key's Python value ahead of validation.
#
# Given only JSON, pydantic would guess which member of `Cat | Dog` is meant. Given a `Dog`, it knows. The
# value is then validated a second time, so the first validation must skip the user's validators.

_CLASSES = {"dataclass", "enum", "model"}  # an instance is validated only once
# Core types whose Python value the JSON alone does not determine.
_AMBIGUOUS_TYPES = _CLASSES | {
    "complex", "date", "datetime", "decimal", "deque", "fraction", "frozenset", "named-tuple", "set", "time",
    "timedelta", "tuple", "uuid",
}  # fmt: skip
_STRING_TYPES = {"bytes", "lax-or-strict"}  # the latter represents paths, IP addresses and secrets
RAW_INPUT_VALIDATORS = ("function-before", "function-plain", "function-wrap")
_NOT_SCHEMAS = ("default", "expected", "metadata", "serialization")

Definitions = dict[str, Any]
Builder = Callable[[Any, Any], Any]  # takes the decoded value and the call's context


def create_builder(core: object, definitions: Definitions, is_text: bool) -> Builder | None:
    """Return None if `core` is unambiguous, or if a builder would run a user's validator twice."""
    string_types = _STRING_TYPES if is_text else set()
    parts = collect_core_schemas(core, definitions, opaque=_CLASSES | string_types)
    is_ambiguous = any(part["type"] in _AMBIGUOUS_TYPES | string_types for part in parts)
    if not is_ambiguous or any(map(_would_run_twice, parts)):
        return None
    validate = _create_lazy_validator(partial(_remove_after_validators, definitions, (), core), definitions)

    def build(value: object, context: object) -> object:
        try:
            return validate(value, context)
        except ValueError as error:
            raise DecodeError(get_error_details(error, ())) from None

    return build


def create_key_validator(core: object, definitions: Definitions) -> Builder:
    """Detects two keys that validation would merge, such as the paths `a/b` and `a//b`."""
    validate = _create_lazy_validator(lambda: core, definitions)

    def validate_key(key: object, context: object) -> object:
        try:
            return validate(key, context)
        except ValueError:
            return object()  # validation reports the error later

    return validate_key


def _create_lazy_validator(get_core: Callable[[], object], definitions: Definitions) -> Builder:
    @cache
    def get_validator() -> SchemaValidator:
        return SchemaValidator(
            {"type": "definitions", "schema": get_core(), "definitions": [*definitions.values()]}
        )

    return lambda value, context: get_validator().validate_python(value, strict=False, context=context)


def _would_run_twice(part: Any) -> bool:
    if part["type"] in RAW_INPUT_VALIDATORS:
        return True
    return "always" in (part.get("revalidate_instances"), part.get("config", {}).get("revalidate_instances"))


def collect_core_schemas(core: object, definitions: Definitions, opaque: set[str] = _CLASSES) -> list[Any]:
    """A core schema and its descendants, except those inside the `opaque` types."""
    found: dict[int, Any] = {}

    def visit(part: Any) -> None:
        if not part or id(part) in found:
            return
        found[id(part)] = part
        if part["type"] == "definition-ref":
            visit(definitions.get(part["schema_ref"]))
        elif part["type"] not in opaque:
            _map_children(part, visit)

    visit(core)
    return list(found.values())


def _remove_after_validators(
    definitions: Definitions, active_references: tuple[str, ...], core: Any
) -> object:
    """`active_references` are the definitions that are being expanded."""
    kind = core["type"]
    if kind == "function-after":
        return _remove_after_validators(definitions, active_references, core["schema"])
    if kind == "definition-ref" and core["schema_ref"] not in active_references:
        target = definitions[core["schema_ref"]]
        if any(part["type"] == "function-after" for part in collect_core_schemas(target, definitions)):
            return _remove_after_validators(definitions, (*active_references, core["schema_ref"]), target)
    if kind in _CLASSES or (kind == "lax-or-strict" and "items_schema" not in str(core)):
        return core
    return _map_children(core, partial(_remove_after_validators, definitions, active_references))


def _map_children(core: Any, convert: Callable[[Any], object]) -> object:
    """A copy of a core schema, in which each schema directly inside it is replaced by `convert`."""

    def convert_value(value: object) -> object:
        if isinstance(value, list | tuple):
            return type(value)(map(convert_value, value))
        if not isinstance(value, dict):
            return value
        if isinstance(value.get("type"), str):
            return convert(value)
        return {key: convert_value(item) for key, item in value.items()}

    return core | {key: convert_value(value) for key, value in core.items() if key not in _NOT_SCHEMAS}
