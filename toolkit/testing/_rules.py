"""The API's validation of a request, as docs/testing.md lists it.

Each check yields error messages. Only the first is read, so the code after a `yield` may assume valid input.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, takewhile

from toolkit._model_limits import get_model
from toolkit._types import JSONObject
from toolkit.testing._request import SIGNATURE_PREFIX, Block, Request, find_blocks, get_blocks, group_turns

type Reasons = Iterator[str]

OPTIONALS = "optional parameters"
UNIONS = "parameters with union types"
_MAX_IMAGES = 100
_MAX_BREAKPOINTS = 4
_MODELS_WITHOUT_SEARCH = r"claude-(3|[a-z]+-4(-[01])?(?!-\d\b)\b)"
_RESULT_BLOCK_TYPES = {"browser_state", "document", "image", "search_result", "text", "tool_reference"}
_FORMATS = {"date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid"}
_ANNOTATIONS = {"$defs", "$schema", "default", "definitions", "description", "title"}
_CONSTRAINTS = {
    "$ref", "additionalProperties", "allOf", "const", "enum", "format", "items", "minItems", "pattern",
    "properties", "required", "type",
}  # fmt: skip


def check_tools(request: Request) -> Reasons:
    names = [tool["name"] for tool in request.tools if "name" in tool]
    if len(names) != len(set(names)):
        yield "tools: Tool names must be unique."
    for index, tool in enumerate(request.tools):
        if tool.get("type", "custom") == "custom":
            for reason in _check_definition(tool):
                yield f"tools.{index}.custom: {reason}"
    is_forced = (request.body.get("tool_choice") or {}).get("type") in ("any", "tool")
    if is_forced and not get_model(request.model).supports_forced_choice:
        yield 'tool_choice: type "tool" and "any" are not supported for this model.'
    if "advisor" not in names and find_blocks(request.messages, "advisor_tool_result"):
        yield "`advisor_tool_result` blocks need the advisor tool in `tools`"


def _check_definition(tool: Block) -> Reasons:
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool.get("name", "")):
        yield "name: String should match pattern '^[a-zA-Z0-9_-]{1,128}$'"
    schema = tool.get("input_schema")
    if not isinstance(schema, dict) or schema.get("type") != "object":
        yield "input_schema.type: Input should be 'object'"
    elif schema.keys() & {"allOf", "anyOf", "oneOf"}:
        yield "input_schema does not support oneOf, allOf, or anyOf at the top level"
    elif not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in schema.get("properties", ())):
        yield "Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'"


def check_tool_search(request: Request) -> Reasons:
    if request.tools and all(tool.get("defer_loading") for tool in request.tools):
        yield "At least one tool must have defer_loading=false. All tools cannot be deferred."
    for tool in request.search_tools:
        if re.search(_MODELS_WITHOUT_SEARCH, request.model):
            yield f"This model does not support tool types: {tool['type']}."
        if "bm25" in tool["type"] and "bedrock" in request.body.get("anthropic_version", ""):
            yield "BM25 tool search is not supported on Bedrock. Use tool_search_tool_regex instead."


def check_strict_schemas(request: Request) -> Reasons:
    limits = get_model(request.model).limits
    schemas = [tool["input_schema"] for tool in request.tools if tool.get("strict")]
    if len(schemas) > limits.tools:
        yield (
            f"Too many strict tools ({len(schemas)}). "
            f"The maximum number of strict tools supported is {limits.tools}."
        )
    if output_format := request.body.get("output_config", {}).get("format"):
        schemas.append(output_format["schema"])
    counts: Counter[str] = Counter()
    for schema in schemas:
        yield from check_schema(schema, schema, counts)
    for kind, limit in ((OPTIONALS, limits.optionals), (UNIONS, limits.unions)):
        if counts[kind] > limit:
            yield f"Schemas contains too many {kind} ({counts[kind]}) (limit: {limit})."


def check_schema(node: object, root: JSONObject, counts: Counter[str], *open_references: str) -> Reasons:
    """Also add the optional and union parameters of `node` to `counts`."""
    if not isinstance(node, dict) or node.keys() <= _ANNOTATIONS:
        yield "Empty schema ({}) that accepts any JSON value is not supported."
        return
    yield from _check_keywords(node)
    properties = node.get("properties", {})
    counts[OPTIONALS] += len(properties.keys() - node.get("required", ()))
    counts[UNIONS] += "anyOf" in node or isinstance(node.get("type"), list)
    children = [*properties.values(), *node.get("anyOf", ()), *node.get("allOf", ())]
    if "items" in node:
        children.append(node["items"])
    for child in children:
        yield from check_schema(child, root, counts, *open_references)
    if reference := node.get("$ref"):
        section, _, name = reference.removeprefix("#/").partition("/")
        if reference in open_references or name not in root.get(section, ()):
            yield f"Invalid schema: Circular or unresolved reference: {reference}"
        else:
            yield from check_schema(root[section][name], root, counts, reference, *open_references)


def _check_keywords(node: JSONObject) -> Reasons:
    declared_type = node.get("type", "")
    unsupported = node.keys() - _ANNOTATIONS - ({"anyOf"} if "anyOf" in node else _CONSTRAINTS)
    if node.get("minItems", 0) > 1:
        unsupported.add("minItems")
    if node.get("format", "date") not in _FORMATS:
        unsupported.add("format")
    if unsupported:
        yield f"For '{declared_type}' type, property '{min(unsupported)}' is not supported"
    if "object" in declared_type and node.get("additionalProperties") is not False:
        yield "For 'object' type, 'additionalProperties' must be explicitly set to false"
    values = [*node.get("enum", ()), node.get("const")]
    has_compound_value = any(isinstance(value, dict | list) for value in values)
    if has_compound_value or ("enum" in node and isinstance(declared_type, list)):
        yield f"Invalid schema: Enum value does not match declared type '{declared_type}'"
    if re.search(r"\(\?(<?[=!])|\\[bB1-9]", node.get("pattern", "")):
        yield f"Unsupported regex feature in pattern field: {node['pattern']}"


def check_messages(request: Request) -> Reasons:
    if not request.messages:
        yield "messages: at least one message is required"
    for index, message in enumerate(request.messages):
        if not get_blocks(message):
            yield f"messages.{index}: all messages must have non-empty content"
        for block in get_blocks(message):
            for reason in _check_block(block):
                yield f"messages.{index}: {reason}"
            signature = block.get("signature") or ""  # a compaction block's may be None
            if signature.startswith(SIGNATURE_PREFIX) and signature != request.sign_thinking(
                block["thinking"], index
            ):
                yield (
                    f"messages.{index}: Invalid `signature` in `thinking` block. "
                    "The block is bound to a different conversation."
                )


def _check_block(block: object) -> Reasons:
    match block:
        case {"type": "text", "text": str(text)}:
            if not text.strip():
                yield "text content blocks must be non-empty and contain non-whitespace text"
        case {"type": "text"}:
            yield "text: Input should be a valid string"
        case {"type": "tool_result", "content": [_, *_] as items}:
            for item in items:
                yield from _check_block(item)
                if item["type"] not in _RESULT_BLOCK_TYPES:
                    yield "tool_result.content: Input tag does not match any of the expected tags"
        case {"type": "tool_result", "content": content} if not isinstance(content, str):
            yield "tool_result.content: Input should be a string or a list of blocks"
        case {"type": str()}:
            pass
        case _:
            yield "content: Input should be a block with a `type`"


def check_pairing(request: Request) -> Reasons:
    previous_ids: list[str] = []  # the calls of the previous turn
    open_ids: set[str] = set()  # calls with no final result
    for _, blocks in [*group_turns(request.messages), ("user", [])]:
        open_ids.update(previous_ids)
        for result in filter(is_result, blocks):
            call_id = result["tool_use_id"]
            if call_id not in open_ids and call_id in previous_ids:
                yield "each tool_use must have a single result."
            elif call_id not in open_ids:
                yield f"unexpected `tool_use_id` found in `tool_result` blocks: {call_id}."
            if result.get("status") != "running":
                open_ids.discard(call_id)
        answered_ids = {result["tool_use_id"] for result in takewhile(is_result, blocks)}
        if missing_ids := ", ".join(call_id for call_id in previous_ids if call_id not in answered_ids):
            yield f"`tool_use` ids were found without `tool_result` blocks immediately after: {missing_ids}."
        previous_ids = [block["id"] for block in blocks if block["type"] == "tool_use"]


def is_result(block: Block) -> bool:
    return block.get("type") == "tool_result"


def check_media(request: Request) -> Reasons:
    counts: Counter[str] = Counter()
    for block in request.blocks.values():
        counts[block["type"]] += 1
        if block["type"] == "text":
            for citation in block.get("citations") or ():
                if citation.get("document_index", -1) >= counts["document"]:
                    yield f"citations: Invalid document index {citation['document_index']}"
    if counts["image"] > _MAX_IMAGES:
        yield f"Too much media: 0 document pages + {counts['image']} images > {_MAX_IMAGES}"


def check_breakpoints(request: Request) -> Reasons:
    blocks = [*request.tools, *get_blocks(request.body, "system"), *request.blocks.values(), request.body]
    breakpoints = [block for block in blocks if block.get("cache_control")]
    if (count := len(breakpoints)) > _MAX_BREAKPOINTS:
        yield f"A maximum of {_MAX_BREAKPOINTS} blocks with cache_control may be provided. Found {count}."
    if ("5m", "1h") in pairwise(block["cache_control"].get("ttl", "5m") for block in breakpoints):
        yield (
            "cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' cache_control "
            "block. Note that blocks are processed in the following order: `tools`, `system`, `messages`."
        )
    if any(block.get("defer_loading") for block in breakpoints):
        yield "Tools with defer_loading cannot use prompt caching"


CHECKS = (
    check_tools,
    check_strict_schemas,
    check_tool_search,
    check_messages,
    check_pairing,
    check_media,
    check_breakpoints,
)
