"""Converts a scripted turn to a message, and a message to a JSON or server-sent events response."""

import json
import re
from collections.abc import Iterator
from uuid import uuid4

from httpx2 import Response

from toolkit._types import JSONObject
from toolkit.testing._request import Block, Request
from toolkit.testing._script import Turn

_OUTPUT_TOKENS = 5
_CHUNK = re.compile(r"(?s).{1,16}")
_DEFAULT_COMPACTION_TRIGGER = 150_000
_SUMMARY = {"type": "compaction", "content": "<summary>What was said so far.</summary>"}


def build_message(turn: Turn, request: Request) -> JSONObject:
    content = [*_build_blocks(block, request) for block in turn.blocks]
    usage: JSONObject = {"input_tokens": request.token_count, "output_tokens": _OUTPUT_TOKENS}
    if _should_compact(request):
        content.insert(0, _SUMMARY)
        # As in the API, the top-level counts exclude the compaction iteration.
        final = usage | {"input_tokens": request.count_tokens([{"role": "assistant", "content": [_SUMMARY]}])}
        usage = final | {"iterations": [{"type": "compaction", **usage}, {"type": "message", **final}]}
    has_calls = any(block["type"] == "tool_use" for block in content)
    return {
        "id": _create_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": turn.stop_reason or ("tool_use" if has_calls else "end_turn"),
        "stop_sequence": None,
        "usage": usage,
        **turn.fields,
    }


def _create_id(prefix: str) -> str:
    """Unique across processes, because journals are keyed by call id."""
    return f"{prefix}_{uuid4().hex:.24}"


def _should_compact(request: Request) -> bool:
    return any(
        request.token_count > (edit.get("trigger") or {}).get("value", _DEFAULT_COMPACTION_TRIGGER)
        for edit in (request.body.get("context_management") or {}).get("edits", ())
        if edit["type"] == "compact_20260112"
    )


def _build_blocks(block: str | Block, request: Request) -> Iterator[Block]:
    match block:
        case str():
            yield {"type": "text", "text": block}
        case {"type": "tool_search", "names": names}:
            # With no search tool, the step is skipped, so a script runs whether or not tools are deferred.
            if request.search_tools:
                yield from _build_search_blocks(names, request)
        case {"type": "thinking", "thinking": text}:
            yield {"signature": request.sign_thinking(text)} | block
        case {"type": "tool_use"}:
            yield {"id": _create_id("toolu")} | block
        case _:
            yield block


def _build_search_blocks(names: tuple[str, ...], request: Request) -> Iterator[Block]:
    """Yield a search call and its result. Only deferred tools can be found."""
    call_id = _create_id("srvtoolu")
    tool_name = request.search_tools[0]["name"]
    query = {"pattern": "|".join(names)} if "regex" in tool_name else {"query": " ".join(names)}
    yield {"type": "server_tool_use", "id": call_id, "name": tool_name, "input": query}
    deferred = {tool.get("name") for tool in request.tools if tool.get("defer_loading")}
    references = [{"type": "tool_reference", "tool_name": name} for name in names if name in deferred]
    result = {"type": "tool_search_tool_search_result", "tool_references": references}
    yield {"type": "tool_search_tool_result", "tool_use_id": call_id, "content": result}


def build_json_response(message: JSONObject, turn: Turn) -> Response:
    if turn.then:
        return Response(turn.then.status, json=turn.then.body)
    # Only a stream can contain the invalid JSON of a string input.
    content = [
        block | {"input": {}} if isinstance(block.get("input"), str) else block
        for block in message["content"]
    ]
    body = message | {"content": content}
    if turn.cut_after is not None:
        body["stop_reason"] = None
    # Not `json=`, which can't encode a lone surrogate or NaN.
    return Response(200, content=json.dumps(body), headers={"content-type": "application/json"})


def build_stream_response(message: JSONObject, turn: Turn) -> Response:
    events = list(_iter_events(message))
    if turn.cut_after is not None or turn.then:
        events = events[:-2][: turn.cut_after]  # never `message_delta` or `message_stop`
    if turn.then:
        events.append(turn.then.body)
    content = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Response(200, content=content, headers={"content-type": "text/event-stream"})


def _iter_events(message: JSONObject) -> Iterator[JSONObject]:
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        initial_fields, deltas = _split_block(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | initial_fields}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    delta = {key: message.get(key) for key in ("stop_reason", "stop_sequence", "stop_details", "container")}
    yield {"type": "message_delta", "delta": delta, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _split_block(block: Block) -> tuple[Block, list[Block]]:
    """Return the initial values of the streamed fields of `block`, and the deltas that fill them."""
    match block:
        case {"type": "text", "text": text}:
            return {"text": ""}, _build_deltas("text_delta", "text", text)
        case {"thinking": text, "signature": signature}:
            deltas = _build_deltas("thinking_delta", "thinking", text)
            deltas.append({"type": "signature_delta", "signature": signature})
            return {"thinking": "", "signature": ""}, deltas
        case {"input": input}:
            text = input if isinstance(input, str) else json.dumps(input)
            return {"input": {}}, _build_deltas("input_json_delta", "partial_json", text)
    return {}, []


def _build_deltas(delta_type: str, key: str, text: str) -> list[Block]:
    return [{"type": delta_type, key: chunk} for chunk in _CHUNK.findall(text)]
