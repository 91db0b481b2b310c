"""Validation against a JSON Schema, by jsonschema-rs. It never fetches a `$ref`."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache

lazy import jsonschema_rs
lazy from pydantic_core import PydanticSerializationError, SchemaValidator, to_json

from toolkit._exceptions import require_extra
from toolkit._schema.keywords import UNIONS, InvalidSchemaError, Schema, Subschema, flatten, transform_schema
from toolkit._schema.nodes import ErrorDetail
from toolkit._text import abbreviate

# Annotations, and identifiers that are obsolete once the schema is normalized.
_IGNORED_KEYWORDS = {
    "$comment", "$id", "$recursiveAnchor", "$schema", "default", "deprecated", "description", "examples",
    "readOnly", "title", "writeOnly",
}  # fmt: skip
# These formats are parsed as they are for a function's parameter.
_PYDANTIC_FORMATS = {"date-time": "datetime", "time": "time", "duration": "timedelta"}
_FORMATS = {"date", "email", "ipv4", "ipv6", "uuid", *_PYDANTIC_FORMATS}


class Validator:
    """With `is_imported`, the service validates again, so unsupported patterns are skipped."""

    def __init__(self, schema: Schema, is_imported: bool = False, may_recurse: bool = False) -> None:
        self._is_imported = is_imported
        self._may_recurse = may_recurse
        self._schema = transform_schema(schema, self._prepare_schema)
        self._validator = _compile_validator(self._schema)

    def _prepare_schema(self, node: Schema) -> Schema:
        for key in _IGNORED_KEYWORDS & node.keys():
            del node[key]
        if node.get("format", "date") not in _FORMATS:
            del node["format"]
        if "pattern" in node:
            node["pattern"] = self._prepare_pattern(node["pattern"])
        if "patternProperties" in node:
            patterns = {
                self._prepare_pattern(key): member for key, member in node["patternProperties"].items()
            }
            if "" in patterns:
                patterns[""] = True  # an unsupported pattern matches every key
            node["patternProperties"] = patterns
        return node

    def _prepare_pattern(self, pattern: str) -> str:
        if not self._is_imported:
            return _translate_pattern(pattern) or pattern
        if re.search(r"\[:[a-z]+:\]|^/\^.*/[a-z]*$", pattern):
            return ""  # POSIX classes and JavaScript delimiters would be misinterpreted
        return _translate_pattern(pattern) or ""

    def iter_errors(self, value: object) -> Iterator[ErrorDetail]:
        try:
            if self._is_imported:
                to_json(value)  # the MCP SDK closes a session in which it fails to serialize a request
            if not self._validator.is_valid(value):
                yield from map(_to_error_detail, self._error_validator.iter_errors(value))
        except UnicodeEncodeError, PydanticSerializationError:
            yield ErrorDetail((), "contains a lone surrogate, which is not valid Unicode")

    @cached_property
    def _error_validator(self) -> jsonschema_rs.Validator:
        """Reporting errors for every branch of a recursive union would take exponential time."""
        if self._may_recurse:
            return _compile_validator(transform_schema(self._schema, self._dispatch_by_tag))
        return self._validator

    def _dispatch_by_tag(self, node: Schema) -> Schema:
        """Rewrite unions so that only the branch with the matching tag reports errors."""
        for key in UNIONS:
            branches = node.get(key, [])
            if len(branches) - branches.count({"type": "null"}) < 2:
                continue
            tags = [_get_tag_schema(branch, self._schema) for branch in branches]
            by_tag = [
                {"if": tag, "then": branch}
                for tag, branch in zip(tags, branches, strict=True)
                if tag and tags.count(tag) == 1
            ]
            conditional = {"if": {key: node.pop(key)}, "else": {"allOf": [*by_tag, False]}}
            node["allOf"] = [*node.get("allOf", ()), conditional]
        return node


def _get_tag_schema(branch: Subschema, document: Schema) -> Schema | None:
    for name, member in flatten(branch, document).get("properties", {}).items():
        flat = flatten(member, document)
        if "const" in flat or len(flat.get("enum", ())) == 1:
            return {"type": "object", "properties": {name: member}, "required": [name]}
    return None


def _compile_validator(schema: Schema) -> jsonschema_rs.Validator:
    with require_extra("jsonschema"):
        create_validator = jsonschema_rs.validator_for  # triggers the lazy import
    try:
        return create_validator(schema, formats=_get_format_checkers(), validate_formats=True, offline=True)
    except jsonschema_rs.ValidationError as error:
        location = "/".join(map(str, error.instance_path)) or "the root"
        raise InvalidSchemaError(f"at {location}, {abbreviate(error.message, 200)}") from None
    except ValueError as error:
        raise InvalidSchemaError(f"it is not JSON ({error})") from None


@cache
def _get_format_checkers() -> dict[str, Callable[[str], bool]]:
    return {
        name: SchemaValidator({"type": kind}).isinstance_python for name, kind in _PYDANTIC_FORMATS.items()
    }


@lru_cache(maxsize=4096)
def _translate_pattern(pattern: str) -> str | None:
    """Return `pattern` in a supported dialect, or None. Translates `[\\w-.]`, `\\Z` and `\\_`."""
    translated = re.sub(r"(\\[dswDSW])-", r"\1\\-", pattern).replace(r"\Z", "$").replace(r"\_", "_")
    for candidate in (pattern, translated):
        with suppress(InvalidSchemaError):
            _compile_validator({"pattern": candidate})
            return candidate
    return None


def _to_error_detail(error: jsonschema_rs.ValidationError) -> ErrorDetail:
    branches = [errors for errors in getattr(error.kind, "context", ()) if errors]
    if branches:
        # Report the branch that matches most closely.
        closest = max(branches, key=lambda errors: (errors[0].kind.name != "type", -len(errors)))
        return _to_error_detail(closest[0])
    message = error.message
    if error.kind.name == "falseSchema":
        message = "matches no schema that is allowed here"
    elif len(message) >= 500:
        message = f"{message[:80]}...{message[-300:]}"
    return ErrorDetail(tuple(error.instance_path), message)
