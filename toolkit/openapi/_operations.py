"""Parsing the operations of a description. Swagger 2 parameters and bodies are converted to OpenAPI 3.

    Swagger 2    {"name": "ids", "in": "query", "type": "array", "collectionFormat": "pipes"}
    OpenAPI 3    {"name": "ids", "in": "query", "schema": {"type": "array"}, "style": "pipeDelimited"}

Each node is validated when it is read, so an invalid node affects only the operations that use it.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from toolkit._options import as_tuple
from toolkit._schema.keywords import InvalidSchemaError, Schema, omit_keys, pick_keys, resolve_reference

SAFE_METHODS = ("GET", "HEAD", "QUERY")
INNER_STYLES = "x-inner-styles"  # the styles of a parameter's nested arrays, outermost first
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
JSON_TYPE = re.compile(r".*[/+]json|.*x-amz-json.*")
_METHODS = ("get", "head", "query", "post", "put", "patch", "delete", "options", "trace")
_TYPE_NAMES: dict[type, str] = {dict: "an object", list: "an array", str: "a string"}
_SWAGGER_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_PARAMETER_KEYS = ("name", "in", "required", "description", "collectionFormat", "allowEmptyValue")
_BOOLEAN_KEY = re.compile(
    "required|readOnly|(x-)?nullable|deprecated|explode|allowReserved|uniqueItems|additionalProperties"
)


def require_type[T](value: object, expected: type[T], label: str) -> T:
    """Return `value`, or an empty `expected` for `None`. `label` names the value in the error."""
    if value is None:
        return expected()
    if not isinstance(value, expected):
        raise InvalidSchemaError(f"{label} must be {_TYPE_NAMES[expected]}, not {str(value)[:40]!r}")
    return value


def coerce_booleans(node: Schema) -> Schema:
    """Return a copy of `node` in which boolean keywords written as strings, such as `no`, are booleans."""
    coerced = dict(node)
    for key, value in node.items():
        if isinstance(value, str) and _BOOLEAN_KEY.fullmatch(str(key)):
            if value.lower() in BOOLEANS:
                coerced[key] = BOOLEANS[value.lower()]
            elif key != "deprecated":  # it often has a deprecation notice
                raise InvalidSchemaError(f"{key} can't be the string {value[:40]!r}")
    return coerced


def strip_type_parameters(media_type: str) -> str:
    return str(media_type).partition(";")[0].strip().lower()


class Node(Schema):
    """A copy of an object in `document`, with its `$ref` resolved. `label` names it in errors."""

    def __init__(self, document: Schema, value: object = None, label: str = "") -> None:
        self.document = document
        self.update(require_type(value, dict, label))
        for _ in range(32):
            if "$ref" not in self:
                return self.update(coerce_booleans(self))
            target = resolve_reference(document, str(self.pop("$ref")))
            self.update(require_type(target, dict, label) | self)
        raise InvalidSchemaError(f"the $ref of {label} is circular")

    def get_object(self, key: str) -> Node:
        """Return the object under `key`, which is empty if `key` is absent."""
        return Node(self.document, self.get(key), key)

    def get_array(self, key: str) -> list[object]:
        return require_type(self.get(key), list, key)


@dataclass(frozen=True)
class Operation:
    """One operation of an API. An `include` predicate receives each, and returns whether it becomes a tool.

        openapi_tools(spec, client, include=lambda operation: "orders" in operation.tags)

    Attributes:
        id: Its `operationId`, or one generated from the method and path: `get_orders_number`.
        method: In upper case: `"GET"`.
        path: The path template: `"/orders/{number}"`.
        tags: Its tags in the description. They become the tool's tags.
        spec: The operation object, with its path's parameters and servers added. It may contain `$ref`s.
        error: The reason that it can't become a tool, if one is already known.
    """

    id: str
    method: str
    path: str
    tags: tuple[str, ...]
    spec: Node = field(repr=False)
    error: str = ""


def iter_operations(root: Node) -> Iterator[Operation]:
    paths = root.get_object("paths")
    for path in paths:
        if str(path).startswith("x-"):
            continue
        try:
            item = paths.get_object(path)
            additional = item.get_object("additionalOperations")
        except InvalidSchemaError as error:
            yield _create_operation("get", path, Node(root), str(error))
            continue
        standard = [key for method in _METHODS for key in item if str(key).lower() == method]
        item.update(additional)
        for method in (*standard, *additional):
            yield _parse_operation(method, path, item)


def _parse_operation(method: str, path: str, item: Node) -> Operation:
    spec = Node(item.document)
    try:
        spec = item.get_object(method)
        spec.setdefault("servers", item.get("servers"))
        spec["parameters"] = item.get_array("parameters") + spec.get_array("parameters")
    except InvalidSchemaError as error:
        return _create_operation(method, path, spec, str(error))
    return _create_operation(method, path, spec)


def _create_operation(method: str, path: object, spec: Node, error: str = "") -> Operation:
    id = spec.get("operationId") or re.sub(r"\W+", "_", f"{method.lower()} {path}").strip("_")
    tags = tuple(map(str, as_tuple(spec.get("tags"))))
    return Operation(str(id), method.upper(), str(path), tags, spec, error)


def parse_parameters(spec: Node) -> list[Node]:
    """Return the parameters of an operation object. They include Swagger 2's body and form fields."""
    by_key = {}  # an operation's parameter overrides its path's
    for number, value in enumerate(spec.get_array("parameters"), 1):
        node = Node(spec.document, value, f"parameter {number}")
        if not isinstance(node.get("in"), str) or not isinstance(node.get("name"), str | int):
            raise InvalidSchemaError(f'parameter {number} needs both "name" and "in"')
        name = node["name"] = str(node["name"])
        if not pick_keys(node, "schema", "content") and ("swagger" in spec.document or "type" in node):
            node = Node(spec.document, _convert_swagger_parameter(node))
        by_key[node["in"], name.lower() if node["in"] == "header" else name] = node
    return list(by_key.values())


def parse_body(spec: Node, parameters: list[Node]) -> Node:
    """Return the request body object, which is empty if the operation has no body."""
    return spec.get_object("requestBody") or Node(spec.document, _convert_swagger_body(spec, parameters))


def _get_swagger_media_types(spec: Node, key: str) -> list[str]:
    """`key` is `consumes` or `produces`."""
    return list(map(str, as_tuple(spec.get(key) or spec.document.get(key) or "*/*")))


def _convert_swagger_parameter(parameter: Schema) -> Schema:
    style, *inner_styles = _iter_swagger_styles(parameter)
    return pick_keys(parameter, *_PARAMETER_KEYS) | {
        "schema": {"type": "string"} | omit_keys(parameter, *_PARAMETER_KEYS),
        "style": style,
        "explode": parameter.get("collectionFormat") == "multi",
        INNER_STYLES: inner_styles,
    }


def _iter_swagger_styles(array: object) -> Iterator[str | None]:
    while isinstance(array, dict):
        yield _SWAGGER_STYLES.get(str(array.get("collectionFormat")))
        array = array.get("items")


def _convert_swagger_body(spec: Node, parameters: list[Node]) -> Schema:
    """Swagger 2 declares the body, or each form field, as a parameter."""
    consumes = _get_swagger_media_types(spec, "consumes")
    for node in parameters:
        if node["in"] == "body":
            return node | {"content": dict.fromkeys(consumes, pick_keys(node, "schema"))}
    fields = {node["name"]: node for node in parameters if node["in"] == "formData"}
    if not fields:
        return {}
    properties = {
        name: node.get_object("schema") | pick_keys(node, "description") for name, node in fields.items()
    }
    required = [name for name in fields if fields[name].get("required")]
    media_type = "application/x-www-form-urlencoded"
    has_files = any(schema.get("type") == "file" for schema in properties.values())
    if has_files or all("multipart" in consumed for consumed in consumes):
        media_type = "multipart/form-data"
    schema = {"type": "object", "properties": properties, "required": required}
    return {"required": bool(required), "content": {media_type: {"schema": schema, "encoding": fields}}}


class Responses:
    """What an operation object declares about its responses. An invalid response is ignored."""

    def __init__(self, spec: Node) -> None:
        self.header_names: set[str] = set()  # in lower case
        self.success_schemas: list[object] = []
        self._media_types: list[str] = []
        with suppress(InvalidSchemaError):
            responses = spec.get_object("responses")
            for status in responses:
                with suppress(InvalidSchemaError):
                    self._add_response(str(status), responses.get_object(status))
        self.accept = _select_accept_type(self._media_types or _get_swagger_media_types(spec, "produces"))

    def _add_response(self, status: str, response: Node) -> None:
        headers = require_type(response.get("headers"), dict, "headers")
        self.header_names |= {str(name).lower() for name in headers} - {"content-type"}
        if status.startswith("2") or (status == "default" and not self.success_schemas):
            content = response.get_object("content")
            self._media_types = self._media_types or list(content)
            parents = (response, *map(content.get_object, content))
            schemas = [parent["schema"] for parent in parents if "schema" in parent]
            # go-swagger declares a body's fields as headers if the source doesn't mark them as a body.
            self.success_schemas += schemas or [{"properties": headers}]


def _select_accept_type(offered: list[str]) -> str | None:
    """Return the JSON type to request. With no `Accept` header, a server may respond with XML."""
    # Generators declare only plain JSON for any response, even a file. Requesting it could cause a 406.
    if offered == ["application/json"]:
        return None
    json_types = [
        name for name in offered if JSON_TYPE.fullmatch(strip_type_parameters(name)) and "*" not in name
    ]
    return min(json_types, key=lambda name: strip_type_parameters(name) != "application/json", default=None)
