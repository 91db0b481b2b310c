"""Converting an MCP result to the return value of a tool."""

import json
from binascii import a2b_base64
from contextlib import suppress
from typing import Any

import httpx2
from mcp import types

from toolkit._exceptions import ToolError
from toolkit._request_credentials import RequestCredentials
from toolkit._results.content import Content, Document, Image
from toolkit._results.intermediates import parse_exact_number
from toolkit._results.redaction import Redactor


def convert_result(result: types.CallToolResult, credentials: RequestCredentials, max_chars: float) -> object:
    """Most servers return the same value as text and as structured content. It is included once.

    The request's `credentials` are redacted, since the server may echo them.
    """
    parts = [_convert_block(block, credentials, len(result.content) > 1) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    parsed_texts = list(map(_parse_json_or_text, texts))
    data = credentials.redact(result.structured_content)
    is_wrapped = any(data == {"result": value} for value in (*texts, *parsed_texts, parsed_texts, texts))
    is_redundant = data is None or [data] == parsed_texts or is_wrapped
    if result.is_error:
        if not is_redundant:
            texts.append(json.dumps(data, ensure_ascii=False))
        raise ToolError("\n".join(texts))
    values = [_parse_if_needed(part, max_chars) for part in parts]
    if len(texts) < len(parts):
        return values if is_redundant else [*values, data]
    if is_wrapped and isinstance(data["result"], list | dict):
        return data["result"]
    if not texts or [data] == parsed_texts:
        return data
    content: object = values
    if len(values) == 1:
        content = values[0]
    elif values == texts and not any(map(_has_credential, texts)):
        content = "\n".join(texts)
    return content if is_redundant else {"text": content, "data": data}


def _parse_if_needed(part: object, max_chars: float) -> object:
    """JSON text keeps its formatting, unless it must be truncated or redacted."""
    if not isinstance(part, str) or not isinstance(_parse_json_or_text(part), list | dict):
        return part
    if len(part) > max_chars or _has_credential(part):
        return json.loads(part, parse_float=parse_exact_number)
    return part


def _has_credential(text: str) -> bool:
    """Such a text is never concatenated with another, because redaction depends on its format."""
    return Redactor(None).redact_text(text) is not text


def _parse_json_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def _convert_block(block: types.ContentBlock, credentials: RequestCredentials, includes_uri: bool) -> object:
    """With `includes_uri`, a text resource is labelled, to distinguish it from the other blocks."""
    if isinstance(block, types.ResourceLink):
        return credentials.redact(f"[A link to the resource {block.name}: {block.uri}]")
    source: Any = getattr(block, "resource", block)
    part = source.text if hasattr(source, "text") else _decode_binary(source, source.mime_type or block.type)
    if not isinstance(part, str):
        return part
    text = credentials.redact(part)
    if source is block or not includes_uri:
        return text
    uri = credentials.redact(source.uri)
    return {"uri": uri, "text": text} if _has_credential(text) else f"[{uri}]\n{text}"


def _decode_binary(source: Any, media_type: str) -> str | Content:
    with suppress(ValueError, AttributeError):
        data = a2b_base64(getattr(source, "blob", None) or source.data)
        if media_type == "application/pdf":
            return Document(data)
        if media_type.startswith("image") and "svg" not in media_type:
            return Image(data)
        text = httpx2.Response(200, headers={"content-type": media_type}, content=data).text
        if "\0" not in text and (media_type.startswith("text/") or "\N{REPLACEMENT CHARACTER}" not in text):
            return text
    return f"[Content of type {media_type} was omitted: Claude doesn't support it.]"
