"""Description text for what a strict schema can't express.

{"minimum": 1}                  At least 1.
{"not": {"const": "root"}}      Must also satisfy: {"not": {"const": "root"}}
the summary of a type           {field: string, any_of?: [Filter]}
"""

import json
import re
from collections.abc import Callable

from toolkit._schema.keywords import (
    CONDITIONALS,
    KEYS,
    Schema,
    Subschema,
    flatten,
    get_additional_schema,
    has_structure,
    pick_keys,
    resolve_reference,
)
from toolkit._text import abbreviate

_SUPPORTED_FORMATS = {
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "time",
    "uri",
    "uuid",
}
_OMITTED_FORMATS = {"binary", "decimal", "double", "float", "int32", "int64", "naive-date-time", "password"}
_TEMPLATES = {
    "minimum": "At least {}.",
    "exclusiveMinimum": "Greater than {}.",
    "maximum": "At most {}.",
    "exclusiveMaximum": "Less than {}.",
    "multipleOf": "A multiple of {}.",
    "maxDigits": "At most {} digits.",
    "decimalPlaces": "At most {} decimal places.",
    "formatMinimum": "Not before {}.",
    "formatExclusiveMinimum": "After {}.",
    "formatMaximum": "Not after {}.",
    "formatExclusiveMaximum": "Before {}.",
    "minLength": "At least {} characters.",
    "maxLength": "At most {} characters.",
    "pattern": "Must match the regular expression {}",
    "format": "Format: {}.",
    "contentEncoding": "Encoded as {}.",
    "contentMediaType": "Holds {}.",
    "minItems": "At least {} items.",
    "maxItems": "At most {} items.",
    "uniqueItems": "No duplicates.",
    "minProperties": "At least {} entries.",
    "maxProperties": "At most {} entries.",
    "deprecated": "Deprecated.",
}
_CONSTRAINTS = {*_TEMPLATES, *CONDITIONALS}
# Regex syntax that the API does not document: other escapes, group flags, lazy or large quantifiers.
_UNSUPPORTED_REGEX = re.compile(
    r"\\(?![dws])[\w\\]|\(\?(?!:)|[*+?}][?+]|\{\d*,?\d{3,}|\{,|\[\[|&&|^/\^|\[[^]]*\\[dws]-[^]]"
)


def pick_supported_keywords(schema: Schema) -> Schema:
    """Return the string constraints that strict mode supports."""
    supported: Schema = {}
    if schema.get("format") in _SUPPORTED_FORMATS:
        supported["format"] = schema["format"]
    if "pattern" in schema and not _UNSUPPORTED_REGEX.search(schema["pattern"]):
        supported["pattern"] = schema["pattern"]
    return supported


def describe_constraints(schema: Schema, *supported: str) -> str:
    """Describe each constraint, except the `supported` keywords."""
    if _CONSTRAINTS.isdisjoint(schema):
        return ""
    sentences = [
        template.format(schema[key]).replace(" 1 characters", " 1 character").replace(" 1 items", " 1 item")
        for key, template in _TEMPLATES.items()
        if key in schema and key not in supported and _is_informative(key, schema[key])
    ]
    rules = pick_keys(schema, *CONDITIONALS)
    if rules:
        sentences.append(describe_condition(rules))
    return " ".join(sentences)


def describe_named_keys(schema: Schema, document: Schema) -> str:
    """Describe `patternProperties`, and `required` if there are no `properties`."""
    patterns = schema.get("patternProperties", {})
    sentences = [
        f"A key that matches {pattern} takes {_describe_value(patterns[pattern], document)}"
        for pattern in patterns
    ]
    if schema.get("required") and not schema.get("properties"):
        sentences.append(f"Must have {', '.join(schema['required'])}.")
    return join_sentences(*sentences)


def describe_additional_keys(schema: Schema, document: Schema) -> str:
    """Describe `additionalProperties` and `propertyNames`."""
    sentences = []
    members = {
        "Any other key takes": get_additional_schema(schema, None),
        "Each key is": schema.get("propertyNames"),
    }
    for prefix, member in members.items():
        flat = flatten(member, document)
        if has_structure(flat) or describe_constraints(flat):
            sentences.append(f"{prefix} {_describe_value(member, document)}")
    return join_sentences(*sentences)


def _describe_value(schema: Subschema, document: Schema) -> str:
    if schema is False:
        return "nothing."
    flat = flatten(schema, document)
    summary = summarize_type(schema, document) if has_structure(flat) else "any value"
    return join_sentences(f"{summary}.", describe_constraints(flat))


def _is_informative(key: str, value: object) -> bool:
    if key == "format":
        return value not in _OMITTED_FORMATS
    if type(value) is int and abs(value) in (2**63, 2**63 - 1):  # the range of int64, not a real constraint
        return False
    if key in ("minItems", "minLength", "minProperties"):
        return bool(value)
    return value is not False


def describe_condition(schema: Schema) -> str:
    return f"Must also satisfy: {abbreviate(json.dumps(schema, ensure_ascii=False, default=str), 1000)}"


def join_sentences(*parts: str | None) -> str:
    """Join `parts`, adding missing periods between them."""
    text = ""
    for part in parts:
        if not part or part == text:
            continue
        if text[-1:].isalnum():
            text += "."
        if text:
            text += " "
        text += part
    return text


def summarize_type(schema: Subschema, document: Schema, name: str | None = None) -> str:
    """Summarize the plain form. A recursive reference is written as `name`."""
    seen = {id(schema): name} if name else {}
    return abbreviate(_summarize(schema, document, seen, 6), 1500)


def summarize_to_length(schema: Subschema, document: Schema, limit: int) -> str:
    """Return the deepest summary of at most `limit` characters."""
    summary = _summarize(schema, document, {}, 2)
    if len(summary) >= limit:
        return abbreviate(summary, limit)
    for max_depth in range(3, 9):
        deeper_summary = _summarize(schema, document, {}, max_depth)
        if len(deeper_summary) > limit:
            break
        summary = deeper_summary
    return summary


def _summarize(schema: Subschema, document: Schema, seen: dict[int, str], max_depth: int) -> str:
    """`seen` has the names of the definitions that are already expanded."""

    def summarize_child(child: Subschema) -> str:
        return _summarize(child, document, seen, max_depth - 1)

    if not isinstance(schema, dict) or max_depth < 0:
        return "any"
    if "$ref" in schema:
        target = resolve_reference(document, schema["$ref"])
        name = schema["$ref"].rpartition("/")[2]
        if id(target) in seen or max_depth < 2:
            return seen.get(id(target), name)
        seen[id(target)] = name
        return f"{name} {summarize_child(target)}"
    values = schema.get("enum") or pick_keys(schema, "const").values()
    if values:
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in values)
    for key, separator in (("anyOf", " | "), ("oneOf", " | "), ("allOf", " & ")):
        if key in schema:
            return separator.join(_summarize(member, document, seen, max_depth) for member in schema[key])
    return _summarize_by_type(schema, summarize_child)


def _summarize_by_type(schema: Schema, summarize_child: Callable[[Subschema], str]) -> str:
    if schema.get("properties"):
        fields = []
        for name, member in schema["properties"].items():
            suffix = "" if name in schema.get("required", ()) else "?"
            fields.append(f"{name}{suffix}: {summarize_child(member)}")
        return "{" + ", ".join(fields) + "}"
    if schema.get("type") == "object":
        keys = summarize_child(schema.get(KEYS, {"type": "string"}))
        return f"{{<{keys}>: {summarize_child(schema.get('additionalProperties'))}}}"
    if schema.get("type") == "array":
        items = schema.get("prefixItems") or [schema.get("items")]
        return "[" + ", ".join(map(summarize_child, items)) + "]"
    type_name = schema.get("format") or schema.get("type", "any")
    if not isinstance(type_name, str):
        return " | ".join(type_name)
    if type_name == "any" and describe_constraints(schema):
        return f"any ({describe_constraints(schema)})"
    return type_name
