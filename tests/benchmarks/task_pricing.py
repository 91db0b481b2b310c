"""A model of the API's prompt cache. Costs are in units of one uncached input token."""

import hashlib
import itertools
import json
from dataclasses import dataclass, replace

BYTES_PER_TOKEN = 2.5
READ_PRICE = 0.1
WRITE_PRICES = {"5m": 1.25, "1h": 2.0}
LOOKBACK_POSITIONS = 20
MIN_CACHEABLE_TOKENS = 512

# The API adds these prompts. Their sizes are estimated from the usage in recorded responses.
TOOL_USE_PROMPT_TOKENS = 500
SEARCH_TOOL_TOKENS = 200


@dataclass(frozen=True)
class Block:
    """One block of a prompt. `ttl` is set if the block has a cache breakpoint."""

    role: str
    type: str
    text: str
    ttl: str | None = None
    extra_tokens: int = 0

    @property
    def token_count(self):
        return len(self.text.encode()) / BYTES_PER_TOKEN + self.extra_tokens


@dataclass(frozen=True)
class Prefix:
    """A prompt up to and including one block."""

    digest: bytes
    token_count: float
    position: int
    ttl: str | None


class PromptCache:
    """Prices requests in the order in which they were sent. No entry expires."""

    def __init__(self):
        self._digests = set()

    def price_exchange(self, request, response_content=()):
        """Return the input cost of `request`, with one more pass for each search in `response_content`."""
        definitions = {tool["name"]: tool for tool in request.get("tools", ())}
        blocks = render_prompt(request, definitions)
        search_ttl = "5m" if any(block.ttl for block in blocks) else None
        cost = self._price_pass(blocks)
        for content in response_content:
            blocks.append(render_block("assistant", content, definitions))
            if content["type"] == "tool_search_tool_result":
                blocks[-1] = replace(blocks[-1], ttl=search_ttl)
                cost += self._price_pass(blocks)
        return cost

    def _price_pass(self, blocks):
        prefixes = list(iterate_prefixes(blocks))
        cacheable = [prefix for prefix in prefixes if prefix.token_count >= MIN_CACHEABLE_TOKENS]
        breakpoints = [prefix for prefix in cacheable if prefix.ttl]
        cached_tokens = self._count_read_tokens(cacheable, breakpoints)
        cost = cached_tokens * READ_PRICE
        for prefix in breakpoints:
            written_tokens = max(prefix.token_count - cached_tokens, 0)
            cost += written_tokens * WRITE_PRICES[prefix.ttl]
            cached_tokens += written_tokens
            self._digests.add(prefix.digest)
        return cost + prefixes[-1].token_count - cached_tokens

    def _count_read_tokens(self, prefixes, breakpoints):
        hits = [
            prefix.token_count
            for prefix, end in itertools.product(prefixes, breakpoints)
            if prefix.digest in self._digests and is_within_lookback(prefix, end)
        ]
        return max(hits, default=0)


def is_within_lookback(prefix, end):
    return prefix.token_count <= end.token_count and end.position - prefix.position < LOOKBACK_POSITIONS


def iterate_prefixes(blocks):
    """Consecutive tool calls, or consecutive tool results, share one position."""
    hasher = hashlib.sha256()
    token_count = position = 0
    previous_type = None
    for block in blocks:
        hasher.update(repr((block.role, block.type, block.text)).encode())
        token_count += block.token_count
        if block.type != previous_type or block.type not in ("tool_use", "tool_result"):
            position += 1
        previous_type = block.type
        yield Prefix(hasher.digest(), token_count, position, block.ttl)


def render_prompt(request, definitions):
    """Return the blocks in cache order: tools that are not deferred, system prompt, messages."""
    blocks = [render_tool(tool) for tool in definitions.values() if not tool.get("defer_loading")]
    if blocks:
        blocks.insert(0, Block("tools", "prompt", "", extra_tokens=TOOL_USE_PROMPT_TOKENS))
    system = {"role": "system", "content": request.get("system", [])}
    for message in [system, *request["messages"]]:
        for content in normalize_content(message["content"]):
            blocks.append(render_block(message["role"], content, definitions))
    blocks[-1] = replace(blocks[-1], ttl=blocks[-1].ttl or get_ttl(request))
    return blocks


def render_tool(tool):
    if tool.get("type", "").startswith("tool_search_tool"):
        return Block("tools", "tool", tool["name"], get_ttl(tool), SEARCH_TOOL_TOKENS)
    return Block("tools", "tool", render_definition(tool), get_ttl(tool))


def render_definition(tool):
    return tool["name"] + tool.get("description", "") + dump_json(tool["input_schema"])


def render_block(role, content, definitions):
    return Block(role, content["type"], render_text(content, definitions), get_ttl(content))


def render_text(content, definitions):
    """Return the text that the model reads. A tool reference expands to the tool's definition."""
    match content["type"]:
        case "text":
            return content["text"]
        case "tool_use" | "server_tool_use":
            return content["name"] + dump_json(content["input"])
        case "tool_reference":
            return render_definition(definitions[content["tool_name"]])
        case "tool_result":
            children = normalize_content(content["content"])
        case "tool_search_tool_result":
            children = content["content"]["tool_references"]
        case block_type:
            raise ValueError(f"Cannot price a block of type {block_type!r}.")
    return "".join(render_text(child, definitions) for child in children)


def normalize_content(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def get_ttl(block):
    cache_control = block.get("cache_control")
    return cache_control.get("ttl", "5m") if cache_control else None


def dump_json(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
