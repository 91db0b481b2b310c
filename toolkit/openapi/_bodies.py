"""A request body: selecting its media type, and serializing it.

    JSON, a form, multipart     Claude gets the body's schema
    XML and other text          a string, whose description summarizes that schema
    anything else               text, or a file

A file is passed inline, as `{"name": "a.txt", "text": "..."}` or with `base64`. No local path is read.
"""

import re
from base64 import b64decode
from collections.abc import Container, Iterator
from typing import Any
from uuid import uuid4

from toolkit._schema.descriptions import summarize_to_length
from toolkit._schema.keywords import Schema
from toolkit.openapi._operations import Node, strip_type_parameters
from toolkit.openapi._parameters import DELIMITERS, Parameter, RejectedArgumentError, to_json_text, to_text
from toolkit.openapi._schemas import FILE_SCHEMA, get_example, get_schema, is_binary

_JSON_PATCH_SCHEMA = {
    "type": "array",
    "description": 'A JSON Patch, such as [{"op": "replace", "path": "/a/b", "value": 1}].',
    "items": {"type": "object"},
}
_RAW_SCHEMA = {
    "anyOf": [{"type": "string"}, FILE_SCHEMA | {"required": []}],
    "description": "Text, or a file.",
}
# Media type patterns in order of preference, each with its serialization format.
_FORMATS = {
    r"application/merge-patch\+json": "merge",
    r"application/json": "json",
    r"(?!.*json-patch).*[/+]json|.*x-amz-json.*|(\*|application)/\*": "json",
    r"application/json-patch\+json": "json",
    r"application/x-www-form-urlencoded": "form",
    r"multipart/(form-data|\*)": "multipart",
    r"text/.*|.*(xml|yaml|json.*|sql|graphql)": "text",
    r"(?s).*": "bytes",
}
_WILDCARD_DEFAULTS = {"json": "application/json", "text": "text/plain", "multipart": "multipart/form-data"}


class Body:
    def __init__(self, node: Node, requested_type: str | None) -> None:
        """`node` is a request body object that has `content`."""
        content = node.get_object("content")
        preferred_type = min(content, key=lambda name: (_match_format(name), len(name)))
        self._media_type = requested_type or preferred_type
        _, self.format = _match_format(self._media_type)
        media = content.get_object(self._media_type if self._media_type in content else preferred_type)
        encodings = media.get_object("encoding")
        self._encodings = {name: encodings.get_object(name) for name in encodings}
        self.schema = self._select_schema(media, requested_type)
        if "*" in self._media_type:
            self._media_type = _WILDCARD_DEFAULTS.get(self.format, "application/octet-stream")
        charset = re.search(r'(?i)charset="?([\w-]+)', self._media_type)
        self._charset = charset[1] if charset else "utf-8"
        self.file_fields: set[str] = set()  # `Inputs` finds them in the converted schema

    def _select_schema(self, media: Node, requested_type: str | None) -> Schema:
        schema = get_schema(media)
        resolved = Node(media.document, schema, "schema")
        if self.format == "bytes" or (is_binary(resolved) and self.format != "text"):
            if self.format == "multipart":
                self._media_type = "*/*"
            self.format = "bytes"
            return _RAW_SCHEMA
        if self.format == "text":
            description = f"The body, as {self._media_type}."
            if resolved.get("type", "string") != "string":
                description += f" It holds {summarize_to_length(schema, media.document, 1500)}"
            schema = {"type": "string", "description": description}
        elif "json-patch" in self._media_type and resolved.get("type") != "array":
            # Some descriptions share one object schema among all patch types. It applies to a sole type.
            if requested_type or not resolved.get("properties"):
                schema = _JSON_PATCH_SCHEMA
        elif self.format in ("form", "multipart"):
            schema = schema or {"type": "object"}
        return schema | get_example(media)

    def serialize(self, value: object, reserved_names: Container[str]) -> tuple[str, dict[str, Any]]:
        """Return the `Content-Type`, and the client's `content` or `files` argument."""
        try:
            match self.format, value:
                case "json" | "merge", _:
                    text = to_json_text(value)
                case "bytes", dict(file):
                    return self._media_type, {"content": _decode_file_content(file)}
                case "multipart", dict(fields):
                    parts = [(name, part) for name in fields for part in self._iter_parts(name, fields[name])]
                    return f"{self._media_type}; boundary={uuid4().hex}", {"files": parts}
                case "form", dict(fields):
                    text = "&".join(filter(None, self._iter_form_fields(fields, reserved_names)))
                case _:
                    text = to_text(value)
            return self._media_type, {"content": text.encode(self._charset)}
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise RejectedArgumentError(
                f"The body's charset {self._charset} can't encode {character!r}"
            ) from None

    def _create_field(self, name: str) -> Parameter:
        encoding: Schema = self._encodings.get(name, {})
        return Parameter("body", name, encoding, encoding.get("style") or "form", self._charset)

    def _iter_form_fields(self, fields: dict[str, object], reserved_names: Container[str]) -> Iterator[str]:
        for name, value in fields.items():
            field = self._create_field(name)
            # An object is sent as JSON, unless its encoding has a style.
            has_style = "style" in field.node or "explode" in field.node
            is_json = isinstance(value, dict) or "json" in str(field.node.get("contentType"))
            if value is not None:
                yield field.serialize(
                    to_json_text(value) if is_json and not has_style else value, reserved_names
                )

    def _iter_parts(self, name: str, value: object) -> Iterator[object]:
        """Yield the file name, content and media type of each part of the field `name`."""
        field = self._create_field(name)
        declared_type = str(field.node.get("contentType"))
        media_type = declared_type if re.fullmatch(r"[\w.+-]+/[\w.+-]+", declared_type) else None
        is_file = name in self.file_fields
        is_json = "json" in declared_type and not is_file
        serialize = to_json_text if is_json else to_text
        items = field.flatten_value(value)
        if is_json or not isinstance(items, list):
            items = [items]
        elif field.node.get("explode") is False:
            items = [DELIMITERS.get(field.style, ",").join(map(to_text, items))]
        for item in items:
            if is_file and isinstance(item, dict):
                yield _validate_file_name(item["name"]), _decode_file_content(item), media_type
            elif item is not None:
                default_type = "application/json" if isinstance(item, dict | list) else None
                yield None, serialize(item).encode(), media_type or default_type


def _match_format(media_type: str) -> tuple[int, str]:
    """Return the index and the value of the first matching entry of `_FORMATS`."""
    essence = strip_type_parameters(media_type)
    return next((index, _FORMATS[key]) for index, key in enumerate(_FORMATS) if re.fullmatch(key, essence))


def _validate_file_name(name: str) -> str:
    if re.search(r"[/\\\x00-\x1f]|^\.{0,2}$", name):
        raise RejectedArgumentError("A file's name must be a base name, with no directory")
    return name


def _decode_file_content(file: dict[str, str]) -> bytes:
    text = file.get("text", "")
    encoded = file.get("base64", "")
    # If both keys are present, an empty value counts as omitted.
    if ("text" in file) == ("base64" in file) and bool(text) == bool(encoded):
        raise RejectedArgumentError("A file needs exactly one of text and base64")
    try:
        return text.encode() or b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise RejectedArgumentError("The file's base64 is not valid") from None
