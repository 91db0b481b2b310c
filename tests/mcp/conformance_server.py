"""The tools that the conformance scenarios ask for: `conformance_server.py PORT`."""

import sys
import time

from toolkit import Document, Image, Registry, Tool, ToolError, progress
from toolkit.mcp import mcp_server

IMAGE = Image(b"\x89PNG\r\n\x1a\n")
DOCUMENT = Document(b"%PDF-1.4\n")
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"street": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


def fail():
    raise ToolError("It always fails.")


def count_with_progress():
    for percentage in (0, 50, 100):
        progress(f"{percentage} of 100")
        time.sleep(0.05)
    return "Counted."


def greet(message: str):
    return message


tools = Registry(
    [Tool.from_schema(name="json_schema_2020_12_tool", description="Take.", input_schema=SCHEMA, handler=str)]
)
tools.add(lambda: "Some text.", name="test_simple_text")
tools.add(lambda: IMAGE, name="test_image_content")
tools.add(lambda: DOCUMENT, name="test_embedded_resource")
tools.add(lambda: ["Some text.", IMAGE, DOCUMENT], name="test_multiple_content_types")
tools.add(fail, name="test_error_handling")
tools.add(count_with_progress, name="test_tool_with_progress")
tools.add(greet, name="test_elicitation", approval=True)
mcp_server(tools, ask_client=True).serve(int(sys.argv[1]))
