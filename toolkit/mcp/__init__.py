"""Serve tools over the Model Context Protocol, and import another server's."""

from toolkit._exceptions import require_extra

with require_extra("mcp"):
    from toolkit.mcp._connection import connect
    from toolkit.mcp._server import mcp_server
    from toolkit.mcp._tools import mcp_tools

__all__ = ["connect", "mcp_server", "mcp_tools"]
