"""Converting tools and results to MCP's types."""

import json
from functools import lru_cache
from operator import methodcaller
from typing import Any

from mcp import types

from toolkit._dispatch.state import CallState
from toolkit._tools.compiled import CompiledTool

get_input_schema = lru_cache(10_000)(methodcaller("build_plain_schema"))  # accepts a tool's `Inputs`


def convert_tool(tool: CompiledTool) -> types.Tool:
    annotations = types.ToolAnnotations(read_only_hint=tool.read_only)
    schema = get_input_schema(tool.inputs)
    return types.Tool(
        name=tool.name, description=tool.description, input_schema=schema, annotations=annotations
    )


def convert_result(call_state: CallState) -> types.CallToolResult:
    content = call_state.result["content"]
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    return types.CallToolResult(
        content=list(map(_convert_block, content)), is_error="is_error" in call_state.result
    )


def _convert_block(block: dict[str, Any]) -> types.ContentBlock:
    match block:
        case {"source": {"type": "url", "url": url}}:
            return types.ResourceLink(name=block.get("title", block["type"]), uri=url)
        case {"type": "image", "source": {"data": data, "media_type": mime_type}}:
            return types.ImageContent(data=data, mime_type=mime_type)
        case {"source": {"type": "base64", "data": data, "media_type": mime_type}}:
            document = types.BlobResourceContents(uri="toolkit://document", blob=data, mime_type=mime_type)
            return types.EmbeddedResource(resource=document)
        case {"text": text} | {"source": {"data": text}}:
            return types.TextContent(text=text)
    return types.TextContent(text=json.dumps(block, ensure_ascii=False))
