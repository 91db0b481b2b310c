"""Builders of raw schemas, and of tools from them."""

from toolkit import Tool
from toolkit._tools.imported import import_tools
from toolkit._tools.schema_tools import SchemaSource

STRING = {"type": "string"}
INTEGER = {"type": "integer"}


def make_schema_tool(schema, **options):
    return Tool.from_schema(name="raw", description="d", input_schema=schema, handler=lambda a: a, **options)


def make_imported_tool(schema):
    spec = SchemaSource(schema, import_location=("a server", 0)), lambda a: a, {"description": "d"}
    return import_tools([("raw", schema)], {0: True}, lambda entry, options: spec, {})["raw"]


def wrap_in_object(member):
    return {"type": "object", "properties": {"x": member}, "required": ["x"]}


def make_object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}
