"""The arguments of `messages.create`: validation of the application's, and those of one request.

The API allows four cache breakpoints in a request, and a one-hour one must not follow a five-minute one.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from toolkit._conversation.history import History
from toolkit._conversation.messages import (
    Block,
    Message,
    make_text_block,
    make_user_message,
    normalize_content,
    to_json_value,
)
from toolkit._conversation.saved_format import MESSAGE_ADAPTER, Parameters, convert_validation_error
from toolkit._conversation.tool_definitions import ToolDefinitions
from toolkit._types import JSONObject

_MAX_BREAKPOINTS = 4
# With tools declared, the API's own prompt sometimes gets a call in place of a summary.
_COMPACTION_PROMPT = (
    "Summarise the conversation so far inside <summary> tags, so that the work can go on from the summary "
    "alone: the user's aims, what was done and found, and what is left. Do not call any tool."
)
_UNSUPPORTED_PARAMETERS = {
    "stream": "Call stream() instead of send().",
    "thread": "The history is stored on the client.",
    "compaction": "Every request would compact again. Use context_management.",
}


def split_parameters(provided: JSONObject, compact: bool | int) -> tuple[JSONObject, JSONObject]:
    """Return a copy of the parameters that are saved, and all parameters."""
    for name, advice in _UNSUPPORTED_PARAMETERS.items():
        if name in provided:
            raise TypeError(f"A Conversation doesn't take {name}=. {advice}")
    parameters = {
        name: value
        for name, value in provided.items()
        if type(value).__name__ not in ("NoneType", "Omit", "NotGiven")
    }
    if compact:
        _enable_compaction(parameters, 150_000 if compact is True else compact)
    saved = to_json_value(
        {name: parameters[name] for name in Parameters.__annotations__ if name in parameters}
    )
    return saved, parameters | saved


def _enable_compaction(parameters: JSONObject, tokens: int) -> None:
    if type(tokens) is not int or tokens < 50_000:
        raise ValueError("compact must be True, or a number of tokens from 50,000 up.")
    management = parameters.get("context_management", {})
    edits = [edit for edit in management.get("edits", ()) if not edit["type"].startswith("compact_")]
    trigger = {"type": "input_tokens", "value": tokens}
    edits.append({"type": "compact_20260112", "trigger": trigger, "instructions": _COMPACTION_PROMPT})
    parameters["context_management"] = management | {"edits": edits}
    parameters["betas"] = list(dict.fromkeys([*parameters.get("betas", ()), "compact-2026-01-12"]))


def parse_user_message(value: object) -> Message:
    content = to_json_value(value)
    if isinstance(content, dict):
        content = [content]
    if not isinstance(content, str | list):
        raise TypeError("content must be a string or a list of content blocks.")
    with convert_validation_error():
        message = MESSAGE_ADAPTER.validate_python(make_user_message(content))
    blocks = normalize_content(content)
    if not blocks or (isinstance(content, list) and blocks != content):
        raise ValueError("content is empty or has a blank text block, which the API rejects.")
    return message


def parse_tool_choice(value: str | Mapping[str, Any] | None, tools: ToolDefinitions) -> JSONObject | None:
    """Accepts the API's dict, one of its types as a string, or a tool's name."""
    callers = {name: tool.get("allowed_callers", ["direct"]) for name, tool in tools.by_name.items()}
    match value:
        case None:
            return None
        case "none" | {"type": "none"}:
            return {"type": "none"}  # the API accepts no other key with it
        case "auto" | "any":
            choice: JSONObject = {"type": value}
        case str():
            choice = {"type": "tool", "name": value}
        case {"type": "auto" | "any" | "tool"}:
            choice = dict(value)
        case _:
            raise ValueError(f"tool_choice must have the type auto, any, tool or none; got {value!r}.")
    if (choice["type"] == "tool" or "name" in choice) and "direct" not in callers.get(
        choice.get("name", ""), ()
    ):
        raise ValueError(
            f"tool_choice names {choice.get('name')!r}, which is not a tool that Claude can call directly."
        )
    if choice["type"] == "any" and not callers:
        raise ValueError("tool_choice asks for a call, but the conversation has no tools.")
    if choice.get("disable_parallel_tool_use") and any(allowed != ["direct"] for allowed in callers.values()):
        raise ValueError("The API rejects disable_parallel_tool_use with tools that code execution can call.")
    return choice


def build_request(parameters: JSONObject, history: History, tools: ToolDefinitions) -> JSONObject:
    sent = history.render_messages()
    overrides = {
        "messages": sent,
        "tools": tools.definitions,
        "tool_choice": tools.by_name and _get_tool_choice(history),
        "container": _get_container(history, is_continuation=sent[-1]["role"] == "assistant"),
    }
    if tools.search_prompt:
        overrides["system"] = [
            *normalize_content(parameters.get("system", "")),
            make_text_block(tools.search_prompt),
        ]
    return {name: value for name, value in (parameters | overrides).items() if value or name not in overrides}


def _get_tool_choice(history: History) -> JSONObject | None:
    """A forced choice applies to one request."""
    choice = history.choice
    is_forcing = history.choice_enforcement == "forced" and not history.queued
    if not choice or choice["type"] in ("auto", "none") or is_forcing:
        return choice
    if choice.get("disable_parallel_tool_use"):
        return {"type": "auto", "disable_parallel_tool_use": True}
    return None


def _get_container(history: History, is_continuation: bool) -> object:
    container = history.parameters.get("container")
    if not isinstance(container, dict):
        return history.container or container
    container_id = history.container or container.get("id")
    if not container_id:
        return container
    # To continue a paused turn, some models accept only the id.
    if container.keys() <= {"id"} or is_continuation:
        return container_id
    return container | {"id": container_id}


def add_breakpoints(request: JSONObject, supports_top_level: bool) -> None:
    """Mark the end of the messages, the system prompt and the tools, in that priority, up to the limit."""
    body = request | (request.get("extra_body") or {})
    system = normalize_content(request.get("system", ""))
    ttls = _find_ttls([{"cache_control": body.get("cache_control")}, *request["messages"]])
    system_ttls = _find_ttls([{"content": body.get("system")}])
    available = _MAX_BREAKPOINTS - len(ttls + system_ttls + _find_ttls(body.get("tools") or ()))

    def mark_block(blocks: list[Block], index: int, later_ttls: list[str]) -> bool:
        nonlocal available
        if available <= 0 or not blocks or blocks[index].get("cache_control"):
            return False
        available -= 1
        ttl = {"ttl": "1h"} if "1h" in later_ttls else {}
        blocks[index] = blocks[index] | {"cache_control": {"type": "ephemeral", **ttl}}
        return True

    *earlier, last = request["messages"]
    content = normalize_content(last["content"])
    if "cache_control" not in body and mark_block(content, -1, []):
        if supports_top_level:
            request["cache_control"] = content[-1]["cache_control"]
        else:
            request["messages"] = [*earlier, last | {"content": content}]
    if mark_block(system, -1, ttls):
        request["system"] = system
    # The API rejects a breakpoint on a deferred tool. A toolset has no name, and may defer its members.
    tools = request.get("tools", [])
    if indexes := [i for i, tool in enumerate(tools) if "name" in tool and not tool.get("defer_loading")]:
        mark_block(tools, indexes[-1], ttls + system_ttls + _find_ttls(tools[indexes[-1] :]))


def _find_ttls(blocks: Iterable[Block]) -> list[str]:
    """Return the TTL of each breakpoint in `blocks` and their content."""
    ttls = []
    for block in blocks:
        if isinstance(block.get("content"), list):
            ttls += _find_ttls(block["content"])
        if isinstance(block.get("source"), dict):  # a document's source may have content blocks
            ttls += _find_ttls([block["source"]])
        if block.get("cache_control"):
            ttls.append(block["cache_control"].get("ttl", "5m"))
    return ttls
