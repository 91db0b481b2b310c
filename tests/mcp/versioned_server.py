"""A server whose parameter is named by a file: `versioned_server.py FILE PORT`."""

import sys
from pathlib import Path

from toolkit import Registry, Tool
from toolkit.mcp import mcp_server


def create_tools(parameter):
    """`parameter` is the name of the required parameter of `read`, and of a second tool."""
    schema = {
        "type": "object",
        "properties": {parameter: {"type": "integer"}, "tenant": {"type": "string"}},
        "required": [parameter],
        "additionalProperties": False,
    }
    read = Tool.from_schema(
        name="read", description=f"Read by {parameter}.", input_schema=schema, handler=dict
    )
    return Registry([read, Tool(lambda: "pong", name=parameter)])


if __name__ == "__main__":
    mcp_server(create_tools(Path(sys.argv[1]).read_text())).serve(int(sys.argv[2]))
