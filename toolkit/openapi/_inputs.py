"""Combining an operation's parameters and body into one input schema.

PUT /parts/{name}?dry_run=   with the body {"name": ..., "size": ...}

property    is                          options name it
name        the path's `name`           `name` or `path:name`
dry_run     the query's `dry_run`       `dry_run` or `query:dry_run`
body_name   the body's field `name`     `name` or `body:name`
size        the body's field `size`     `size` or `body:size`
"""

from collections.abc import Iterator
from typing import Any

from toolkit._functions.prose import remove_link_targets
from toolkit._options import get_named_parameters
from toolkit._schema.keywords import InvalidSchemaError, Schema, flatten, get_types, omit_keys
from toolkit._text import make_unique_name
from toolkit.openapi._bodies import Body
from toolkit.openapi._operations import Node, Operation, parse_body, parse_parameters
from toolkit.openapi._parameters import Parameter, create_parameter
from toolkit.openapi._schemas import FILE_SCHEMA, get_example, get_schema
from toolkit.openapi._service import Service
from toolkit.openapi._urls import PATH_VARIABLE, create_template

_PLAIN_OBJECT_KEYWORDS = {
    "type", "properties", "required", "description", "additionalProperties", "default", "deprecated",
}  # fmt: skip


class Inputs:
    """The input schema of an operation, and the part of the request that each property sets."""

    def __init__(self, operation: Operation, service: Service, options: dict[str, Any]) -> None:
        self._service = service
        self._named = get_named_parameters(options)
        self._hidden = options.get("hide", ())
        self.injected = options.get("inject", ())
        self.schema: Schema = {
            "type": "object",
            "properties": {},
            "required": [],
            "additionalProperties": False,
        }
        self.parameters: dict[str, Parameter] = {}  # by property name
        self.option_names: dict[str, str] = {}  # by property name
        self.notes: tuple[str, ...] = ()
        nodes = parse_parameters(operation.spec)
        self.body_node = parse_body(operation.spec, nodes)
        self.body = Body(self.body_node, options["media_type"]) if self.body_node.get("content") else None
        self.template = create_template(
            operation.path, {node["name"] for node in nodes if node["in"] == "query"}
        )
        self._add_properties(list(self._iter_exposed_nodes(nodes)))

    def _iter_exposed_nodes(self, nodes: list[Node]) -> Iterator[Node]:
        # The template determines the path parameters, whether or not they are declared.
        declared = {node["name"]: node for node in nodes if node["in"] == "path"}
        for name in dict.fromkeys(PATH_VARIABLE.findall(self.template)):
            yield Node(
                self._service.root, {**declared.get(name, {}), "in": "path", "name": name, "required": True}
            )
        for node in nodes:
            if node["in"] in ("path", "body", "formData"):
                continue
            option_name = self._get_option_name(node["in"], node["name"])
            is_supplied = self._service.is_supplied(node)
            has_callback = node["in"] == "header" and self._service.get_headers
            if has_callback and option_name in self._hidden:
                node["required"] = False
            if option_name in self.injected or not (is_supplied or self._service.is_credential(node)):
                yield node
            elif node.get("required") and not (is_supplied or has_callback):
                self.notes += (f"nothing supplies the required parameter {node['name']}",)

    def _get_option_name(self, location: str, name: str) -> str:
        """A name with its location takes precedence. A header's name is case-insensitive."""
        normalize = str.lower if location == "header" else str
        spellings = {normalize(spelling): spelling for spelling in self._named}
        return spellings.get(normalize(f"{location}:{name}")) or spellings.get(normalize(name), name)

    def _add_properties(self, nodes: list[Node]) -> None:
        body_source, body_format = (self.body.schema, self.body.format) if self.body else ({}, "")
        sources = [body_source, *map(self._get_parameter_schema, nodes)]
        (body_schema, *schemas), definitions = self._service.converter.convert(sources, body_format)
        if definitions:
            self.schema["$defs"] = definitions
        members = [
            (create_parameter(node), _remove_null(schema))
            for node, schema in zip(nodes, schemas, strict=True)
        ]
        if self.body:
            members += self._iter_body_members(self.body, body_schema)
        names = {parameter.name for parameter, _ in members}
        for parameter, schema in members:
            key = parameter.name
            if key in self.parameters:
                key = make_unique_name(f"{parameter.location}_{key}", {*names, *self.parameters})
            self._add_property(key, parameter, schema)

    def _add_property(self, key: str, parameter: Parameter, schema: Schema) -> None:
        self.option_names[key] = self._get_option_name(parameter.location, parameter.name)
        self.parameters[key] = parameter
        self.schema["properties"][key] = schema
        if parameter.node.get("required"):
            self.schema["required"].append(key)

    def _get_parameter_schema(self, node: Node) -> Schema:
        content = node.get_object("content")
        schema = get_schema(next(map(content.get_object, content), node)) or {"type": "string"}
        annotations = {key: node[key] for key in ("description", "deprecated") if node.get(key)}
        if abbreviation := self._service.abbreviations.get(str(node.get("description"))):
            annotations["description"] = abbreviation
        return schema | annotations | get_example(node)

    def _iter_body_members(self, body: Body, schema: Schema) -> Iterator[tuple[Parameter, Schema]]:
        """Each field of a plain object becomes a property. Any other body is the single property `body`."""
        if body.format == "multipart":
            body.file_fields = {
                name for name, member in self._iter_fields(schema) if self._contains_file(member)
            }
        protected = [
            name
            for name, _ in self._iter_fields(schema)
            if self._get_option_name("body", name) in (*self.injected, *self._hidden)
        ]
        flat = flatten(_remove_null(flatten(schema, self.schema)), self.schema)
        required = flat.get("required", ())
        # Separate properties can't express an optional body with required fields.
        if _is_plain_object(flat) and (self.body_node.get("required") or protected or not required):
            for name, member in flat["properties"].items():
                if member is not False:
                    yield Parameter("body", name, {"required": name in required}), member
            return
        if protected:
            raise InvalidSchemaError(
                f"{protected[0]} can't be injected or hidden, because the body is not a plain object"
            )
        if description := remove_link_targets(str(self.body_node.get("description") or "")):
            schema = {"allOf": [schema], "description": description}
        yield Parameter("requestBody", "body", self.body_node), schema

    def _iter_fields(self, schema: Schema) -> Iterator[tuple[str, Schema]]:
        for variant in self._iter_variants(schema):
            yield from variant.get("properties", {}).items()

    def _contains_file(self, schema: Schema) -> bool:
        return any(
            node.get("properties") == FILE_SCHEMA["properties"] for node in self._iter_variants(schema)
        )

    def _iter_variants(self, schema: Schema, max_depth: int = 3) -> Iterator[Schema]:
        """Yield `schema`, its `items` and its union members, recursively."""
        flat = flatten(schema, self.schema)
        yield flat
        for subschema in (flat.get("items"), *flat.get("anyOf", ())):
            if subschema and max_depth:
                yield from self._iter_variants(subschema, max_depth - 1)


def _is_plain_object(flat: Schema) -> bool:
    fields = flat.get("properties")
    if not fields or "object" not in get_types(flat) or flat.get("additionalProperties"):
        return False
    return flat.keys() <= _PLAIN_OBJECT_KEYWORDS and set(flat.get("required", ())) <= fields.keys()


def _remove_null(schema: Schema) -> Schema:
    """A URL or header has no null. Omitting the parameter is equivalent, and needs no union."""
    union = schema.get("anyOf", [])
    members: list[Schema] = type(union)(member for member in union if member != {"type": "null"})
    if len(members) == 1:
        return members[0] | omit_keys(schema, "anyOf")
    if isinstance(schema.get("type"), list):
        types = [name for name in schema["type"] if name != "null"] or ["null"]
        return schema | {"type": types if len(types) > 1 else types[0]}
    if members:
        return schema | {"anyOf": members}
    return schema
