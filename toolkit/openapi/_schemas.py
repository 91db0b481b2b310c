"""Converting OpenAPI's schema dialects to JSON Schema 2020-12.

    {"type": "string", "nullable": true}        {"anyOf": [{"type": "string"}, {"type": "null"}]}
    {"example": "dev"}                          {"description": "Example: \\"dev\\"."}
    {"readOnly": true}                          false, since a request must not contain it
    {"$ref": "#/components/schemas/Pet"}        {"$ref": "#/$defs/Pet"}

Conversion has a *mode*: in "multipart" a binary string is a file, and in "merge" any field may be null.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from toolkit._functions.prose import remove_link_targets
from toolkit._options import as_tuple
from toolkit._schema.descriptions import join_sentences
from toolkit._schema.keywords import (
    UNIONS,
    InvalidSchemaError,
    OneOfMembers,
    Schema,
    collect_parts,
    omit_keys,
    pick_keys,
    resolve_reference,
    transform_schema,
)
from toolkit._schema.normalize import normalize_schema
from toolkit._text import make_unique_name, to_ascii_name
from toolkit._tools.schema_validator import Validator
from toolkit.openapi._discriminators import (
    NO_EXPANSION,
    DiscriminatorResolver,
    collect_properties,
    get_discriminator_name,
)
from toolkit.openapi._operations import Node, coerce_booleans, require_type

FILE_SCHEMA: Schema = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "The file's name."},
        "text": {"type": "string", "description": "Its content, if that is text."},
        "base64": {"type": "string", "description": "Otherwise, its content in base64."},
    },
    "required": ["name"],
    "additionalProperties": False,
}
_DROPPED_KEYWORDS = {
    "$anchor", "$id", "$schema", "collectionFormat", "discriminator", "example", "examples", "externalDocs",
    "nullable", "title", "xml",
}  # fmt: skip
_SAMPLE_KEYWORDS = {"default", "example", "examples", "x-example"}
_TYPES = ("array", "boolean", "file", "integer", "null", "number", "object", "string")
_KEYWORD_TYPES: dict[str, type] = {
    "allOf": list, "anyOf": list, "oneOf": list, "enum": list, "prefixItems": list,
    "properties": dict, "patternProperties": dict, "$ref": str, "format": str,
}  # fmt: skip


class SchemaConverter:
    """Converts each referenced schema once, and only if an operation's input uses it."""

    def __init__(self, document: Node) -> None:
        self._document = document
        self._discriminators = DiscriminatorResolver(document)
        self._targets: dict[str, tuple[str, bool, str]] = {}  # the arguments of `_create_name`, by name
        self._get_name = cache(self._create_name)
        self._get_definition = cache(self._convert_definition)

    def convert(self, schemas: list[Schema], body_format: str) -> tuple[list[Schema], Schema]:
        """Return the converted `schemas`, and the `$defs` that they reference."""
        mode = body_format if body_format in ("multipart", "merge") else ""
        pending_names: list[str] = []
        converted = [self._convert_schema(schema, mode, pending_names) for schema in schemas]
        definitions = {}
        for name in pending_names:
            if name not in definitions:
                definitions[name], dependencies = self._get_definition(*self._targets[name])
                pending_names += dependencies
        return converted, definitions

    def _create_name(self, reference: str, is_unexpanded: bool, mode: str) -> str:
        # Of `io.k8s.api.core.v1.Pod`, only the last component is informative.
        name = make_unique_name(to_ascii_name(re.split("[/.]", reference)[-1]), self._targets)
        self._targets[name] = reference, is_unexpanded, mode
        return name

    def _convert_definition(self, reference: str, is_unexpanded: bool, mode: str) -> tuple[object, list[str]]:
        """Return the converted target of `reference`, and the names of its dependencies."""
        target = resolve_reference(self._document, reference)
        names: list[str] = []
        try:
            if not isinstance(target, bool):
                target = require_type(target, dict, "the schema")
                target = self._discriminators.expand_schema(reference, target, is_unexpanded)
            converted = self._convert_schema(target, mode, names)
            # Validate it now, because a tool with a large schema is compiled only at its first call.
            Validator({"allOf": [converted], "$defs": dict.fromkeys(names, True)}, is_imported=True)
        except InvalidSchemaError as error:
            raise InvalidSchemaError(f"in {reference}, {error}") from None
        return converted, names

    def _convert_schema(self, schema: Schema, mode: str, referenced_names: list[str]) -> Any:
        """Append the names of the definitions that `schema` references to `referenced_names`."""

        def preprocess(node: Schema) -> Schema:
            node = self._resolve_dependent_keywords(node)
            if mode == "merge" and "items" in node:
                # A merge patch replaces a whole array, so its items are converted in the default mode.
                node["x-whole-items"] = node.pop("items")
            return node

        def postprocess(node: Schema) -> Any:
            if "x-whole-items" in node:
                node["items"] = self._convert_schema(node["x-whole-items"], "", referenced_names)
            if reference := node.get("$ref"):
                is_unexpanded = NO_EXPANSION in node and self._discriminators.is_polymorphic(reference)
                name = self._get_name(reference, is_unexpanded, mode)
                referenced_names.append(name)
                node["$ref"] = f"#/$defs/{name}"
            if mode == "multipart" and is_binary(node):
                node = FILE_SCHEMA | {"description": node.get("description") or "A file."}
            if mode == "merge":
                _convert_to_merge_patch(node)
            return _to_json_schema(node)

        return transform_schema(schema, postprocess, preprocess)

    def _resolve_dependent_keywords(self, node: Schema) -> Schema:
        """Apply the conversions that depend on the unconverted schemas that `node` references."""
        node = _normalize_node(node, self._document)
        if tag := get_discriminator_name(node):
            for key in pick_keys(node, *UNIONS):
                node[key] = self._discriminators.tag_members(node, key, tag)
            if tag in node.get("properties", ()) and tag not in node.setdefault("required", []):
                node["required"].append(tag)
        if "$ref" in node and "default" not in node:
            match resolve_reference(self._document, node["$ref"]):
                case {"default": default}:
                    node["default"] = default
        if "properties" in node or "allOf" in node:
            return self._remove_read_only(node, set())
        return node

    def _remove_read_only(self, node: Schema, inherited: set[str]) -> Schema:
        """The server sets read-only properties, so a request neither requires nor accepts them."""
        fields = collect_properties(node, self._document)
        declared = {name for name in fields if coerce_booleans(fields[name]).get("readOnly")}
        read_only = inherited | declared
        if not read_only:
            return node
        if "$ref" in node and read_only != declared:
            # The properties are read-only only in this context, so the target is inlined.
            target = resolve_reference(self._document, node["$ref"])
            required = (as_tuple(part.get("required")) for part in collect_parts(target, self._document))
            if any(map(read_only.intersection, required)):
                node = self._discriminators.mark_parents(target, "")
        node = _normalize_node(node, self._document)
        if "properties" in node:
            node["properties"] |= dict.fromkeys(read_only.intersection(node["properties"]), False)
        if "required" in node:
            node["required"] = [name for name in node["required"] if name not in read_only]
        if "allOf" in node:
            parts = (part for part in node["allOf"] if isinstance(part, dict))
            node["allOf"] = [self._remove_read_only(part, read_only) for part in parts]
        return node


def _normalize_node(node: Schema, document: Schema) -> Schema:
    """Return a copy with unambiguous authoring errors corrected. Raise for other errors."""
    node = {key: value for key, value in coerce_booleans(node).items() if value is not None or key == "const"}
    if isinstance(node.get("type"), list):  # YAML parses an unquoted `null` as None
        node["type"] = [name or "null" for name in node["type"]]
    for key in node.keys() & _KEYWORD_TYPES.keys():
        if not require_type(node[key], _KEYWORD_TYPES[key], key):
            del node[key]
    if node.get("type") not in _TYPES and not all(name in _TYPES for name in as_tuple(node.get("type"))):
        raise InvalidSchemaError(f"{node['type']!r} is not a type")
    if isinstance(node.get("required"), list):
        node["required"] = list(dict.fromkeys(map(str, node["required"])))
    elif "required" in node:
        node["required"] = []
    if "properties" in node:
        members = node["properties"].items()
        node["properties"] = {
            str(name): coerce_booleans(member or {}) if isinstance(member, dict | None) else member
            for name, member in members
        }
    if isinstance(node.get("items"), list):  # OpenAPI has no tuples, so this is a union
        node["items"] = {"anyOf": node["items"]}
    if node.get("type") == "file":
        node |= {"type": "string", "format": "binary"}
    return normalize_schema(document, node)


def is_binary(node: Schema) -> bool:
    has_bytes = "contentMediaType" in node and "contentEncoding" not in node
    return node.get("format") == "binary" or node.get("type") == "file" or has_bytes


def get_schema(node: Schema) -> Schema:
    """Return the schema of a parameter object or a media type object."""
    schema = node.get("schema")
    return {} if schema is True else require_type(schema, dict, "schema")


def get_example(node: Schema) -> Schema:
    """Return the example of a parameter or media type object, as a schema keyword."""
    example = node.get("example")
    examples = node.get("examples")
    first = isinstance(examples, dict) and next(iter(examples.values()), None)
    if isinstance(first, dict):
        example = first.get("value", first.get("dataValue"))
    return {} if example is None else {"example": example}


def _convert_to_merge_patch(node: Schema) -> None:
    """In a merge patch, an omitted field is unchanged, and a null field is removed."""
    if "additionalProperties" in node:
        node["additionalProperties"] = _make_nullable(node["additionalProperties"])
    if "properties" in node:
        node["properties"] = {name: _make_nullable(member) for name, member in node["properties"].items()}
    if "required" in node:
        node["required"] = []


def _to_json_schema(node: Schema) -> object:
    schema = {
        key: value for key, value in node.items() if key not in _DROPPED_KEYWORDS and not key.startswith("x-")
    }
    if "oneOf" in schema and "anyOf" not in schema:
        # Members of a real API's oneOf often overlap, and only the server distinguishes them.
        schema["anyOf"] = OneOfMembers(schema.pop("oneOf"))
    elif "anyOf" in schema and get_discriminator_name(node):
        schema["anyOf"] = OneOfMembers(schema["anyOf"])
    if "pattern" in schema:
        schema["pattern"] = str(schema["pattern"])
    description = remove_link_targets(str(node.get("description", "")))
    if not _SAMPLE_KEYWORDS.isdisjoint(node):
        description = join_sentences(description, *_describe_samples(node))
    if description:
        schema["description"] = description
    if True in (node.get("nullable"), node.get("x-nullable")):
        return _make_nullable(schema)
    return schema


def _describe_samples(node: Schema) -> Iterator[str]:
    """Describe a short example, and a default that a strict schema can't represent."""
    samples = {"Example": node.get("x-example")}
    match node:
        case {"example": example} | {"examples": [example, *_]}:
            samples["Example"] = example
    if isinstance(node.get("default"), list | dict):
        samples["Default"] = node["default"]
    for label, value in samples.items():
        if value not in (None, [], {}):
            text = json.dumps(value, ensure_ascii=False, default=str)
            if len(text) <= 300:
                yield f"{label}: {text}."


def _make_nullable(schema: object) -> object:
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "object" and not pick_keys(schema, "$ref", "allOf", "anyOf", "enum", "const"):
        return schema | {"type": ["object", "null"]}  # so that `allOf` can merge its properties
    annotations = pick_keys(schema, "description", "default")
    return {"anyOf": [omit_keys(schema, *annotations), {"type": "null"}], **annotations}
