"""`FakeClaude` with the API rules that only the library's own tests need."""

import re
from collections import Counter
from itertools import pairwise

from toolkit._model_limits import STANDARD_LIMITS, get_model
from toolkit._text import compute_digest
from toolkit.testing import FakeClaude
from toolkit.testing._request import SIGNATURE_PREFIX, find_blocks, get_blocks, group_turns
from toolkit.testing._rules import OPTIONALS, UNIONS, check_schema, is_result

DIRECT_CALLERS = ["direct"]
MIN_COMPACTION_TRIGGER = 50_000


class ExtendedFakeClaude(FakeClaude):
    def __init__(self, *steps, **options):
        super().__init__(*steps, **options)
        self._separated_signatures = set()  # pairs of thinking blocks that had other blocks between them

    def _check_body(self, request):
        yield from check_thinking_text(request)  # `FakeClaude` reports this as a changed prefix
        yield from super()._check_body(request)
        for check in CHECKS:
            yield from check(request)
        for message in request.messages:
            signatures = [block.get("signature", "") for block in get_blocks(message)]
            if self._separated_signatures.intersection(pairwise(signatures)):
                yield "`thinking` blocks in the latest assistant message cannot be modified."

    def _record_message(self, message, request):
        super()._record_message(message, request)
        blocks = [
            (index, block) for index, block in enumerate(message["content"]) if block["type"] == "thinking"
        ]
        for (index, first), (next_index, second) in pairwise(blocks):
            if next_index > index + 1:
                self._separated_signatures.add((first["signature"], second["signature"]))


def check_thinking_text(request):
    """A signature ends with a digest of the block's text."""
    for index, message in enumerate(request.messages):
        for block in find_blocks([message], "thinking"):
            signature = block.get("signature", "")
            digest = compute_digest(block["thinking"])[:8]
            if signature.startswith(SIGNATURE_PREFIX) and not signature.endswith(digest):
                yield f"messages.{index}: `thinking` blocks cannot be modified."


def check_parameters(request):
    for key in ("temperature", "top_p", "top_k"):
        if key in request.body:
            yield f"{key}: is not supported"
    for edit in (request.body.get("context_management") or {}).get("edits", ()):
        trigger = (edit.get("trigger") or {}).get("value", MIN_COMPACTION_TRIGGER)
        if edit["type"] == "compact_20260112" and trigger < MIN_COMPACTION_TRIGGER:
            yield f"context_management.edits.trigger.value: must be at least {MIN_COMPACTION_TRIGGER}"


def check_custom_tools(request):
    for index, tool in enumerate(request.tools):
        if tool.get("type", "custom") == "custom":
            yield from (f"tools.{index}.custom: {reason}" for reason in check_definition(tool))


def check_definition(tool):
    if tool.get("strict") and tool.get("allowed_callers", DIRECT_CALLERS) != DIRECT_CALLERS:
        yield "strict is not supported with a code execution caller"


def check_tool_choice(request):
    choice = request.body.get("tool_choice") or {}
    callers = {tool.get("name"): tool.get("allowed_callers", DIRECT_CALLERS) for tool in request.tools}
    if choice.get("type") in ("any", "tool") and request.body.get("thinking", {}).get("type") == "enabled":
        yield "Thinking may not be enabled when tool_choice forces tool use."
    if choice.get("type") == "tool" and "direct" not in callers.get(choice["name"], ()):
        yield f"tool_choice: Tool '{choice['name']}' not found in the tools that can be called directly"
    has_code_caller = any(allowed != DIRECT_CALLERS for allowed in callers.values())
    if choice.get("disable_parallel_tool_use") and has_code_caller:
        yield "disable_parallel_tool_use is not supported with programmatic tool calling"


def check_tool_uses(request):
    seen_ids = set()
    for index, message in enumerate(request.messages):
        for block in find_blocks([message], "tool_use"):
            if not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):
                yield f"messages.{index}: tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
            if not isinstance(block["input"], dict):
                yield f"messages.{index}: tool_use.input: Input should be a valid dictionary"
            if block["id"] in seen_ids:
                yield "`tool_use` ids must be unique"
            seen_ids.add(block["id"])


def check_null_tools(request):
    if request.body.get("tools", []) is None:
        yield "tools: Input should be a valid list"


def check_schema_complexity(request):
    """One schema may not use a whole request limit."""
    limits = get_model(request.model).limits
    schemas = [tool["input_schema"] for tool in request.tools if tool.get("strict")]
    if output_format := request.body.get("output_config", {}).get("format"):
        schemas.append(output_format["schema"])
    for schema in schemas:
        counts = Counter()
        yield from check_schema(schema, schema, counts)
        is_at_limit = counts[OPTIONALS] >= limits.optionals or counts[UNIONS] >= limits.unions
        if is_at_limit and limits is STANDARD_LIMITS:
            yield "Schema is too complex for compilation."


def check_system_breakpoints(request):
    if any(block.get("cache_control") and not block["text"] for block in get_blocks(request.body, "system")):
        yield "system: cache_control cannot be set for empty text blocks"


def check_blocks(request):
    for index, message in enumerate(request.messages):
        for block in get_blocks(message):
            if block["type"] == "thinking" and not block.get("signature"):
                yield f"messages.{index}: thinking.signature: Field required"
            if block["type"] == "tool_use" and block["id"].startswith("srvtoolu_"):
                yield f"`tool_use` ids were found without `tool_result` blocks immediately after: {block['id']}."
            if is_result(block):
                yield from (f"messages.{index}: {reason}" for reason in check_result(block))


def check_result(result):
    content = result.get("content", "")
    blocks = content if isinstance(content, list) else []
    block_types = {block["type"] for block in blocks}
    if "status" in result and "is_error" in result:
        yield "tool_result: `status` and `is_error` cannot be sent together"
    if result.get("is_error") and not content:
        yield "tool_result: content cannot be empty if `is_error` is true"
    if result.get("is_error") and block_types - {"text"}:
        yield "tool_result: all content must be type `text` if `is_error` is true"
    if len(block_types) > 1 and block_types & {"search_result", "tool_reference"}:
        yield "Tool definitions/code execution functions cannot be mixed with other content"
    if any("cache_control" in block for block in blocks):
        yield "cache_control may not be specified within `tool_result.content`"


def is_from_code(block):
    return block["type"] == "tool_use" and "tool_id" in (block.get("caller") or ())


def check_running_results(request):
    blocks = [block for message in request.messages for block in get_blocks(message)]
    tool_types = {tool.get("name"): tool.get("type", "custom") for tool in request.tools}
    running_ids = {block.get("tool_use_id") for block in blocks if block.get("status") == "running"}
    has_wait_tool = "wait_20261101" in tool_types.values()
    if has_wait_tool and re.search(r"claude-(3|[a-z]+-4-[0-7]\b)", request.model):
        yield "This model does not support the wait tool."
    if running_ids and not has_wait_tool:
        yield "a request with a running or late result needs an entry for the wait tool"
    for call in blocks:
        if call.get("id", "") in running_ids and (
            tool_types.get(call["name"]) != "custom" or is_from_code(call)
        ):
            yield (
                'a `tool_result` can set `status: "running"`, or follow an earlier result of the same call, '
                "only when the call's tool is a custom tool that the request defines"
            )


def check_server_calls(request):
    open_calls = {}
    is_code_waiting = False
    for role, blocks in group_turns(request.messages):
        if role == "assistant":
            open_calls |= {
                block["id"]: block["name"] for block in blocks if block["type"] == "server_tool_use"
            }
            for block in blocks:
                open_calls.pop(block.get("tool_use_id", ""), None)
            is_code_waiting = any(map(is_from_code, blocks))
        elif not all(map(is_result, blocks)):
            for call_id, name in open_calls.items():
                yield f"`{name}` tool use `{call_id}` was found without a corresponding `{name}_tool_result` block"
    if is_code_waiting and open_calls and not request.body.get("container"):
        yield "container_id is required when there are pending tool uses generated by code execution."


def check_tool_references(request):
    declared_names = {tool.get("name") for tool in request.tools}
    for block in find_blocks(request.messages, "tool_reference"):
        if block["tool_name"] not in declared_names:
            yield f"Tool reference '{block['tool_name']}' not found in available tools"


def check_container_prefill(request):
    """Sonnet 4.6 can't continue a paused turn if `container` is an object."""
    has_prefill = request.messages[-1]["role"] == "assistant"
    if has_prefill and "sonnet-4-6" in request.model and isinstance(request.body.get("container"), dict):
        yield "This model does not support assistant message prefill."


CHECKS = (
    check_parameters,
    check_custom_tools,
    check_tool_choice,
    check_tool_uses,
    check_null_tools,
    check_schema_complexity,
    check_system_breakpoints,
    check_blocks,
    check_running_results,
    check_server_calls,
    check_tool_references,
    check_container_prefill,
)
