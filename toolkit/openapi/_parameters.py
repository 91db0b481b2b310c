"""Serializing a value for a URL, a header, a cookie or a form. For `p = ["a", "b"]`:

    form, exploded   p=a&p=b        simple   a,b
    form             p=a,b          label    .a,b
    pipeDelimited    p=a|b          matrix   ;p=a,b

In every style, a value is escaped or rejected so that it can't add a parameter or change the path.
"""

import re
from collections.abc import Container, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from pydantic_core import to_json, to_jsonable_python

from toolkit._credentials import is_sign_in_name
from toolkit._exceptions import ToolError
from toolkit._schema.keywords import InvalidSchemaError, Schema
from toolkit.openapi._operations import INNER_STYLES

DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
# By location. The first style is the default.
_STYLES = {
    "path": ("simple", "label", "matrix", *DELIMITERS),
    "query": ("form", "deepObject", *DELIMITERS),
    "querystring": ("form",),
    "header": ("simple", *DELIMITERS),
    "cookie": ("form", "cookie"),
}
_COOKIE_SAFE_CHARS = "!#$%&'()*+/:<=>?@[]^`{|}"  # servers don't percent-decode cookies
_RESERVED_SAFE_CHARS = "%:/@!$'()*,;"  # excludes those that would end or alter the value, such as & and +


class RejectedArgumentError(ToolError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}. Nothing was sent.")


class Parameter(NamedTuple):
    """The location and serialization of one input property in the request."""

    location: str  # a key of `_STYLES`, `body` for a field of the body, or `requestBody` for all of it
    name: str
    node: Schema  # its parameter object, or the encoding object of its field
    style: str = "form"
    charset: str = "utf-8"

    def serialize(self, value: object, reserved_names: Container[str]) -> str:
        """The keys of an object may become names, which must not be in the lowercase `reserved_names`."""
        value = self.flatten_value(value)
        pairs = self._iter_pairs(self.name, value, reserved_names)
        match self.location, self.style:
            case "header", _:
                return self._validate_header(self._join_items(value))
            case "cookie", _:
                return "; ".join(map(_validate_cookie, pairs))
            case "path", "matrix":
                return "".join(f";{pair}" for pair in pairs)
            case "path", "label":
                return "." + self._join_items(value)
            case "path", _:
                return self._join_items(value)
            case "querystring", _ if not isinstance(value, dict):
                return self._escape(value)
        return "&".join(pairs)

    def flatten_value(self, value: object) -> Any:
        """Convert to text what no style can represent: JSON content and nested arrays."""
        if any("json" in media_type for media_type in self.node.get("content") or ()):
            return to_json_text(value)
        return _join_inner_arrays(value, self.node.get(INNER_STYLES))

    @property
    def _is_exploded(self) -> bool:
        return bool(self.node.get("explode", self.style in ("form", "cookie")))

    def _iter_pairs(self, name: str, value: object, reserved_names: Container[str]) -> Iterator[str]:
        """Yield each escaped `name=value`."""
        is_deep = self.style == "deepObject"
        if is_deep and isinstance(value, list):
            value = dict(enumerate(value))
        if isinstance(value, dict) and (is_deep or self._is_exploded):
            for key, item in value.items():
                if is_deep and re.search(r"[\[\]]", str(key)):
                    raise RejectedArgumentError(f"A key in {name} can't contain [ or ]")
                if item is None:
                    continue
                item_name = f"{name}[{key}]" if is_deep else key
                is_reserved = item_name.lower() in reserved_names or is_sign_in_name(item_name)
                if "=" in item_name or (is_reserved and item_name != name):
                    raise RejectedArgumentError(f"{self.name} can't have the key {item_name!r}")
                yield from self._iter_pairs(item_name, item if is_deep else to_text(item), reserved_names)
        else:
            for text in self._escape_items(value) if self._is_exploded else [self._join_items(value)]:
                yield f"{self._escape(name)}={text}"

    def _join_items(self, value: object) -> str:
        delimiter = self._escape(DELIMITERS.get(self.style, "")) or ","
        if self.style == "label" and self._is_exploded:
            delimiter = "."
        if not isinstance(value, dict):
            return delimiter.join(self._escape_items(value))
        separator = "=" if self._is_exploded else delimiter
        entries = (self._escape_items([key, item]) for key, item in value.items() if item is not None)
        return delimiter.join(map(separator.join, entries))

    def _escape_items(self, value: object) -> list[str]:
        return list(map(self._escape, value if isinstance(value, list) else [value]))

    def _escape(self, value: object) -> str:
        text = to_text(value)
        safe_chars = ""
        if self.location == "header" or self.style == "cookie":
            return text  # these have no escaping, and are validated after serialization
        if self.location == "cookie":
            safe_chars = _COOKIE_SAFE_CHARS
        elif self.node.get("allowReserved"):
            text = re.sub("%(?![0-9a-fA-F]{2})", "%25", text)
            safe_chars = _RESERVED_SAFE_CHARS
            if self.location != "path":
                safe_chars += "?"
        return quote(text, safe_chars, self.charset)

    def _validate_header(self, text: str) -> str:
        if not re.fullmatch("[ -~]*", text):
            raise RejectedArgumentError(f"The header {self.name} accepts only printable ASCII")
        return text.strip()


def create_parameter(node: Schema) -> Parameter:
    location = node["in"]
    name = node["name"]
    if location not in _STYLES:
        raise InvalidSchemaError(f"{name} is in {location!r}, which is not a parameter location")
    style = node.get("style") or "form"
    if style not in _STYLES[location]:
        if style not in ("form", "simple", "cookie"):  # authors confuse the locations' default styles
            raise InvalidSchemaError(f"the {location} parameter {name} can't have the style {style!r}")
        style = _STYLES[location][0]
    return Parameter(location, name, node, style)


def to_json_text(value: object) -> str:
    return to_json(value).decode()


def to_text(value: object) -> str:
    value = to_jsonable_python(value)  # a UUID or a date becomes a string
    return value if isinstance(value, str) else to_json_text(value)


def _join_inner_arrays(value: object, styles: list[str] | None) -> Any:
    """In Swagger 2, each level of a nested array has its own style: `1,2|3,4`."""
    if not styles or not isinstance(value, list):
        return value
    delimiter = DELIMITERS.get(styles[0], ",")
    return [
        delimiter.join(map(to_text, _join_inner_arrays(item, styles[1:]))) if isinstance(item, list) else item
        for item in value
    ]


def _validate_cookie(pair: str) -> str:
    # Some servers also end a cookie at a space or a comma.
    if re.search(r"[^ -~]|;|[ ,][^ ,]*=", pair):
        raise RejectedArgumentError("A cookie accepts only printable ASCII, with no ; and no second name=")
    return pair
