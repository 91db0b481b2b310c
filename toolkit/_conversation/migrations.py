"""The conversion of each saved format to the next. Corrupt fields may raise any built-in error."""

import json
import re
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from toolkit._conversation.messages import (
    Message,
    get_blocks,
    is_error,
    make_text_block,
    replace_thinking,
)
from toolkit._conversation.tool_definitions import ToolDefinitions, index_by_name
from toolkit._credentials import PLACEHOLDER
from toolkit._dispatch.arguments import iter_strings, remove_tags
from toolkit._results.blocks import as_text
from toolkit._types import JSONObject

VERSION = 5

_EDIT_NOTE = r"\[The user changed the input before approving it: (\{.*\})\](\n|$)"
_INTERNAL_MESSAGE = (
    r"\[Go on\.\]$|You must call .* now\. Do not answer in text alone\.$|\[About your code's call "
)
_UNKNOWN_OUTCOME = r"(?m)^(Outcome unknown|Timed out after|Interrupted: this call was started)"
_RENAMED_IN_5 = {
    "sent_as": "replacements",
    "text_until": "text_end",
    "broken": "invalid_inputs",
    "fates": "call_records",
    "late": "late_results",
    "call_owed": "choice_enforcement",
    "most_strict": "max_strict_tools",
    "blocking": "is_background_disabled",
    "refused_until": "rejected_until",
}


def migrate_fields(saved: JSONObject, adapter: TypeAdapter[Message]) -> JSONObject:
    """Return the fields of the current format. Modifies `saved`. `adapter` validates a message."""
    version = saved.pop("version")
    if version > VERSION:
        raise ValueError(
            f"The conversation was saved in a newer format (version {version}). Upgrade claude-toolkit."
        )
    if version <= 3:
        _convert_invalid_blocks(saved, adapter)
    for older_version in range(version, VERSION):
        saved |= _MIGRATIONS[older_version](saved)
    return saved


def _migrate_from_1(saved: JSONObject) -> JSONObject:
    return {
        "sent_as": {index: [message] if message else [] for index, message in saved.pop("amended").items()},
        "thinking_from": saved.pop("unbound"),
        "usage": {},
        "context_tokens": 0,
        "max_total_tokens": None,
        "notes": [],
        "refused_until": 0,
        "late": [],
        "blocking": False,
    }


def _migrate_from_2(saved: JSONObject) -> JSONObject:
    """Format 2 has the tools' definitions. If they are still the same, earlier thinking can stay."""
    saved.pop("schemas", None)
    tools = ToolDefinitions()
    for name, definition in index_by_name(saved["tools"]).items():
        tools.add(name, definition)
    return {
        "decisions": _extract_decisions(saved["pending"]),
        "fates": _parse_call_records([*saved["messages"], {"content": saved["late"]}]),
        "text_until": 0,
        "most_strict": None,
        "tools": tools.short_digests,
        "server_tools": tools.server_tools,
        "tools_digest": tools.digest,
    }


def _extract_decisions(pending: JSONObject) -> JSONObject:
    """Format 2 guessed the value of a placeholder in an edit. Such a call is pending again."""
    decisions: JSONObject = {}
    for id, approval in pending.items():
        approval.setdefault("defaults", None)
        approval["arguments"] = _add_tags(approval["arguments"])
        displayed = remove_tags(approval["arguments"])
        match approval.pop("decision", None):
            case bool() | str() as decision:
                decisions[id] = decision
            case dict(edit):
                changed = [value for key, value in edit.items() if value != displayed.get(key)]
                if PLACEHOLDER not in iter_strings(changed):
                    decisions[id] = {"edit": edit}
    return decisions


def _add_tags(value: object) -> object:
    """Format 2 wrote digests and binary data as text."""
    match value:
        case dict():
            return {"fields": {key: _add_tags(item) for key, item in value.items()}}
        case list():
            return list(map(_add_tags, value))
        case str() if re.fullmatch("[0-9a-f]{64}", value):
            return {"untagged": value}
        case str() if re.match(r"\[\d+ bytes of binary data, in base64\] ", value):
            return {"binary": value}
    return value


def _parse_call_records(messages: list[Message]) -> JSONObject:
    """Format 2 has them only in the text of results."""
    records = {}
    for result in get_blocks(messages, "tool_result"):
        opening = "\n".join(as_text(result.get("content", "")).splitlines()[:4])
        record = {}
        if match := re.match(_EDIT_NOTE, opening):  # inside the label for untrusted content, it may be forged
            with suppress(ValueError):  # it was truncated
                record["edit"] = json.loads(match[1])
        if is_error(result) and re.search(_UNKNOWN_OUTCOME, opening):
            record |= {"ran": None, "to_settle": "recall"}
        if record:
            records[result["tool_use_id"]] = record
    return records


def _convert_invalid_blocks(saved: JSONObject, adapter: TypeAdapter[Message]) -> None:
    """Up to format 3, a user's attachment was not validated. An invalid one is kept as text."""
    for message in saved["messages"] + saved["queued"]:
        for index, block in enumerate(get_blocks([message])):
            if message["role"] == "user" and block["type"] not in ("text", "tool_result"):
                try:
                    adapter.validate_python(message | {"content": [block]})
                except ValidationError:
                    message["content"][index] = make_text_block(json.dumps(block, ensure_ascii=False))


def _migrate_from_3(saved: JSONObject) -> JSONObject:
    return {
        "internal_indexes": _find_internal_messages(saved["messages"]),
        "queued_internal_indexes": _find_internal_messages(saved["queued"]),
        "deferral_mode": "explicit",
        "forced_tools": [],
    }


def _find_internal_messages(messages: list[Message]) -> list[int]:
    """Format 3 identifies them only by their text."""
    return [i for i, message in enumerate(messages) if re.match(_INTERNAL_MESSAGE, str(message["content"]))]


def _migrate_from_4(saved: JSONObject) -> JSONObject:
    """Format 4 omits thinking with an index instead of replacements."""
    saved["sent_as"] = replace_thinking(saved["messages"][: saved.pop("thinking_from")], saved["sent_as"])
    if name := (saved["choice"] or {}).get("name"):  # format 4 added it only after the first response
        saved["forced_tools"] = sorted({*saved["forced_tools"], name})
    for record in saved["fates"].values():
        record["journal_query"] = record.pop("to_settle", None)
    return {new: saved.pop(old) for old, new in _RENAMED_IN_5.items()} | {"context_keys": []}


_MIGRATIONS = {1: _migrate_from_1, 2: _migrate_from_2, 3: _migrate_from_3, 4: _migrate_from_4}
