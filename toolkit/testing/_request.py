"""A parsed request body. It shares no logic with the conversation loop that the fake tests."""

import json
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from toolkit._text import compute_digest
from toolkit._types import JSONObject

type Block = JSONObject

SIGNATURE_PREFIX = "fake-"
_IMAGE_TOKENS = 1500
_CHARS_PER_TOKEN = 4


class Request:
    def __init__(self, body: JSONObject) -> None:
        self.body = body
        self.model: str = body["model"]
        self.messages: list[JSONObject] = body["messages"]
        self.blocks = dict(walk_blocks(self.messages))  # by path
        self.tools: list[Block] = body.get("tools") or []
        self.search_tools = [tool for tool in self.tools if "tool_search_tool" in str(tool.get("type"))]
        self.token_count = self.count_tokens(self.messages)

    def count_tokens(self, messages: list[JSONObject]) -> int:
        """Exclude the messages before the last compaction, and deferred tools that no search has found."""
        start = 0
        for index, message in enumerate(messages):
            if any(block.get("content") for block in find_blocks([message], "compaction")):
                start = index
        messages = messages[start:]
        found = {block["tool_name"] for block in find_blocks(messages, "tool_reference")}
        tools = [tool for tool in self.tools if not tool.get("defer_loading") or tool.get("name") in found]
        images = find_blocks(messages, "image")
        char_count = len(json.dumps([self.body.get("system"), tools, messages])) - len(json.dumps(images))
        return char_count // _CHARS_PER_TOKEN + _IMAGE_TOKENS * len(images)

    def sign_thinking(self, text: str, message_count: int | None = None) -> str:
        """Bind `text` to `system`, `tools` and the first `message_count` messages."""
        system = _select_signed(get_blocks(self.body, "system"))
        turns = [
            [role, _select_signed(blocks)] for role, blocks in group_turns(self.messages[:message_count])
        ]
        prefix_digest = compute_digest([system, _select_signed(self.tools), turns])
        return f"{SIGNATURE_PREFIX}{prefix_digest:.24}-{compute_digest(text):.8}"


def _select_signed(blocks: list[Block]) -> list[Block]:
    """Exclude thinking blocks, deferred tools and cache breakpoints, which may change."""
    signed = [block for block in blocks if block.get("type") != "thinking" and not block.get("defer_loading")]
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in signed]


def get_blocks(message: JSONObject, key: str = "content") -> list[Block]:
    """Return `message[key]` as blocks. A string is one text block."""
    content = message.get(key, [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def group_turns(messages: list[JSONObject]) -> Iterator[tuple[str, list[Block]]]:
    """Merge consecutive messages of one role, as the API does."""
    for role, group in groupby(messages, itemgetter("role")):
        yield role, [*get_blocks(message) for message in group]


def walk_blocks(content: object, path: str = "messages") -> Iterator[tuple[str, Block]]:
    """Yield the path and value of each block, at any depth."""
    if isinstance(content, dict):
        content = content.get("tool_references")
    if isinstance(content, list):
        for index, item in enumerate(content):
            if not isinstance(item, dict):
                continue  # `check_messages` rejects it
            if "type" in item:
                yield f"{path}.{index}", item
            yield from walk_blocks(item.get("content"), f"{path}.{index}.content")


def find_blocks(messages: list[JSONObject], block_type: str) -> list[Block]:
    return [block for _, block in walk_blocks(messages) if block["type"] == block_type]
