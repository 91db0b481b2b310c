"""The operations of an HTTP API as ordinary tools."""

from toolkit._exceptions import require_extra

with require_extra("openapi"):
    import jsonschema_rs as _  # noqa: F401

    from toolkit.openapi._operations import Operation
    from toolkit.openapi._tools import openapi_tools

__all__ = ["Operation", "openapi_tools"]
