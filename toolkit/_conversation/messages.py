"""Pure functions that inspect and transform messages and their content blocks."""

import json
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from toolkit._text import replace_surrogates

Block = dict[str, Any]
Message = dict[str, Any]
View = list[tuple[int, Message]]  # messages to send, each with the history index that it derives from
Replacements = dict[str, list[Message]]  # by history index, the messages that are sent instead
BlockTransform = Callable[[Block], Block | None]  # None removes the block

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
MEDIA = ("image", "document")


def to_json_value(value: object) -> Any:
    """Return a deep copy as plain JSON data, with SDK objects converted and lone surrogates replaced."""
    text = json.dumps(value, ensure_ascii=False, default=_encode_value)
    return json.loads(replace_surrogates(text), parse_constant=str)


def _encode_value(value: object) -> object:
    if hasattr(value, "to_dict"):
        return value.to_dict(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise TypeError(f"A conversation holds only JSON, not {type(value).__name__}.")


def make_user_message(content: object) -> Message:
    return {"role": "user", "content": content}


def make_text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def make_result_block(call_id: str, content: object, **fields: object) -> Block:
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def omit_key(block: Block, key: str) -> Block:
    return {name: value for name, value in block.items() if name != key}


def get_messages(view: View) -> list[Message]:
    return [message for _, message in view]


def get_blocks(messages: Iterable[Message], *types: str) -> list[Block]:
    """Return the top-level blocks of `types`, or of any type. String content has none."""
    return [
        block
        for message in messages
        if not isinstance(message["content"], str)
        for block in message["content"]
        if not types or block["type"] in types
    ]


def normalize_content(content: str | list[Block]) -> list[Block]:
    """Return a list of blocks without blank text blocks, which the API rejects."""
    if isinstance(content, str):
        content = [make_text_block(content)]
    return [block for block in content if block["type"] != "text" or block["text"].strip()]


def join_text(content: str | list[Block]) -> str:
    if isinstance(content, str):
        return content
    return "".join(block["text"] for block in content if block["type"] == "text")


def map_blocks(message: Message, transform: BlockTransform, *types: str) -> Message:
    """Apply `transform` to the top-level blocks of `types`, or of any type."""
    if isinstance(message["content"], str):
        return message
    blocks = (
        transform(block) if not types or block["type"] in types else block for block in message["content"]
    )
    return message | {"content": list(filter(None, blocks))}


def find_nested_blocks(value: object, types: tuple[str, ...]) -> list[Block]:
    """Return the blocks of `types` in a message, a block or a list of either."""
    if isinstance(value, list):
        return [block for item in value for block in find_nested_blocks(item, types)]
    if not isinstance(value, dict):
        return []
    return [value] if value.get("type") in types else find_nested_blocks(value.get("content"), types)


def find_media(value: object) -> list[Block]:
    return find_nested_blocks(value, MEDIA)


def map_nested_blocks(value: object, transform: BlockTransform) -> Any:
    """Apply `transform` to each block at any depth."""
    if isinstance(value, list):
        items = (transform(item) if isinstance(item, dict) else item for item in value)
        return [map_nested_blocks(item, transform) for item in items if item is not None]
    if not isinstance(value, dict):
        return value
    keys = value.keys() & {"content", "tool_references"}
    return value | {key: map_nested_blocks(value[key], transform) for key in keys}


def omit_thinking(message: Message) -> Message:
    return map_blocks(message, lambda _: None, *THINKING)


def replace_thinking(messages: list[Message], replacements: Replacements) -> Replacements:
    """Return `replacements`, extended so that they omit all thinking blocks of `messages`."""
    extended = replacements.copy()
    for index, original in enumerate(messages):
        sent = replacements.get(str(index), [original])
        if get_blocks(sent, *THINKING):
            extended[str(index)] = [message for message in map(omit_thinking, sent) if message["content"]]
    return extended


def is_prompt(message: Message) -> bool:
    """Return whether this is a user message with input of its own and no result for the previous turn."""
    blocks = normalize_content(message["content"])
    if message["role"] != "user" or not blocks or blocks[-1]["type"] == "tool_result":
        return False
    return all("status" in result for result in get_blocks([message], "tool_result"))


def is_error(result: Block) -> bool:
    return bool(result.get("is_error") or result.get("status") == "failed")


def is_running(result: Block) -> bool:
    return result.get("status") == "running"


def find_async_calls(messages: list[Message]) -> list[tuple[Block, bool]]:
    """Return each call that was reported as running, and whether it still is."""
    results = get_blocks(messages, "tool_result")
    async_ids = {result["tool_use_id"] for result in filter(is_running, results)}
    running = {result["tool_use_id"]: is_running(result) for result in results}
    return [
        (call, running[call["id"]]) for call in get_blocks(messages, "tool_use") if call["id"] in async_ids
    ]


def _get_caller_id(block: Block) -> str | None:
    """Return the id of the code execution call that made this call, if any."""
    return (block.get("caller") or {}).get("tool_id")


def find_open_server_calls(messages: list[Message]) -> set[str]:
    call_ids = {call["id"] for call in get_blocks(messages, *SERVER_CALLS)}
    call_ids.update(filter(None, map(_get_caller_id, get_blocks(messages, "tool_use"))))
    return call_ids - {block.get("tool_use_id") for block in get_blocks(messages)}


def omit_server_calls(message: Message, ids: Container[object]) -> Message:
    """Omit the server calls in `ids` and their results. Client calls that they made become direct calls."""

    def convert_block(block: Block) -> Block | None:
        if block.get("id", block.get("tool_use_id")) in ids:
            return None
        return omit_key(block, "caller") if _get_caller_id(block) in ids else block

    message = map_blocks(message, convert_block)
    remainder = omit_thinking(message)
    return message if remainder["content"] else remainder  # the API rejects thinking alone


def select_replayable_blocks(blocks: list[Block], is_continued: bool) -> list[Block]:
    """Return the blocks of a response that the API accepts in a later request.

    `is_continued` is true if the turn continues, so that its open server calls may still complete. Blocks
    before a `fallback` block come from a model whose response ended in a refusal.
    """
    fallback_index = max((i for i, block in enumerate(blocks) if block["type"] == "fallback"), default=0)
    open_ids = find_open_server_calls([{"content": blocks}])
    kept: dict[object, Block] = {}  # by id, so that a duplicate is detected
    has_gap = False  # the API rejects a thinking block if a block since the previous one is missing
    for index, block in enumerate(blocks):
        key = block.get("id") or index
        is_superseded = index < fallback_index and block["type"] in (*THINKING, "tool_use")
        is_orphaned = (index < fallback_index or not is_continued) and open_ids & {key, _get_caller_id(block)}
        if is_superseded or is_orphaned or _is_incomplete(block) or key in kept:
            has_gap = any(other["type"] in THINKING for other in kept.values())
        elif not (has_gap and block["type"] in THINKING):
            kept[key] = block
    return _strip_trailing_thinking(list(kept.values()), is_continued)


def _is_incomplete(block: Block) -> bool:
    return not normalize_content([block]) or (block["type"] == "thinking" and not block.get("signature"))


def _strip_trailing_thinking(blocks: list[Block], is_continued: bool) -> list[Block]:
    if all(block["type"] != "tool_use" for block in blocks):
        while blocks and blocks[-1]["type"] in THINKING and (not is_continued or len(blocks) == 1):
            blocks.pop()
    return blocks
