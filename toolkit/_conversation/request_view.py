"""Pure functions that turn a view of the messages into one that the API accepts.

The API requires that each call is directly followed by one result. It merges adjacent messages of one role
into a turn, so the rule applies to turns. A call that was reported as `running` may get one more result in
any later turn.

Plain text is the form that the API is least likely to reject. A result that is converted to it is text in a
user message, so it is labelled as untrusted content.

A citation refers to its source by an index that counts through the whole request. When a source is omitted,
its citations are removed, and those of later sources are renumbered.
"""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby

from toolkit._conversation.messages import (
    THINKING,
    Block,
    Message,
    View,
    find_nested_blocks,
    get_blocks,
    get_messages,
    is_error,
    is_running,
    make_result_block,
    make_text_block,
    make_user_message,
    map_blocks,
    normalize_content,
    omit_key,
)
from toolkit._dispatch.outcomes import NO_RESULT
from toolkit._results.blocks import UNTRUSTED_LABEL, add_untrusted_label, as_text
from toolkit._text import make_unique_name

_MOVED_RESULT_NOTE = "[A call that was running has ended. Its result is shown above, with the call.]"
_CITATION_KEYS = {"document": "document_index", "search_result": "search_result_index"}


def _split_turns(view: View) -> list[View]:
    return [list(turn) for _, turn in groupby(view, lambda entry: entry[1]["role"])]


def _join_turn(turn: View) -> Message:
    blocks = [block for _, message in turn for block in normalize_content(message["content"])]
    return turn[0][1] | {"content": blocks}


def order_system_messages(view: View) -> View:
    """The API requires a system message to be last or to precede an assistant turn."""
    if "system" not in [message["role"] for _, message in view]:
        return view
    ordered = []
    for _, group in groupby(view, lambda entry: entry[1]["role"] == "assistant"):
        ordered += sorted(group, key=lambda entry: entry[1]["role"] == "system")
    return ordered


def merge_late_result_turns(view: View) -> View:
    """Merge each turn that contains a late result into one message."""
    merged = []
    for turn in _split_turns(view):
        if len(turn) > 1 and any(
            "status" in block for block in get_blocks(get_messages(turn), "tool_result")
        ):
            turn = [(turn[0][0], _join_turn(turn))]
        merged += turn
    return merged


def repair_view(view: View) -> View:
    """Pair each call with a result, except in the last message. Valid messages are unchanged."""
    turns = _split_turns(list(_normalize_messages(view)))
    if turns and turns[-1][0][1]["role"] != "user":  # no result can follow a call before its last message
        turns[-1:] = [[entry] for entry in turns[-1]]
    repaired = []
    calls: list[Block] = []  # of the previous turn
    running_ids: set[str] = set()
    for turn in turns:
        message = _join_turn(turn)
        is_user_turn = message["role"] == "user"
        provided = get_blocks([message], "tool_result") if is_user_turn else []
        results = _match_results(calls, provided, running_ids)
        if results != provided or results != message["content"][: len(results)]:
            turn = [(turn[0][0], make_user_message(results)), *_remove_results(turn, results)]
        repaired += [entry for entry in turn if entry[1]["content"]]
        calls = [] if is_user_turn else get_blocks([message], "tool_use")
    return repaired


def _match_results(calls: list[Block], provided: list[Block], running_ids: set[str]) -> list[Block]:
    """Return a result for each of `calls`, followed by the late results. Updates `running_ids`."""
    expected = dict.fromkeys(call["id"] for call in calls)
    provided_ids = {result["tool_use_id"] for result in provided}
    missing = [make_result_block(id, NO_RESULT, is_error=True) for id in expected if id not in provided_ids]
    running_ids.update(expected)
    results = {}
    for result in provided + missing:
        id = result["tool_use_id"]
        if id in running_ids:
            results[id] = result
            if not is_running(result):
                running_ids.remove(id)
    return sorted(results.values(), key=lambda result: result["tool_use_id"] not in expected)


def _remove_results(turn: View, matched: list[Block]) -> View:
    """A result without a call becomes text. Blocks stay in their message, which may be omitted later."""
    matched_ids = {result["tool_use_id"] for result in matched}

    def convert_result(result: Block) -> Block | None:
        return None if result["tool_use_id"] in matched_ids else make_text_block(format_block(result, {}))

    return [(index, map_blocks(message, convert_result, "tool_result")) for index, message in turn]


def _normalize_messages(view: View) -> Iterator[tuple[int, Message]]:
    """Remove blank text, and replace each call id that is a duplicate or has an invalid format."""
    seen: set[str] = set()
    renamed: dict[str, str] = {}

    def normalize_id(block: Block) -> Block:
        if block["type"] == "tool_use":
            valid_id = re.sub(r"^srv(?=toolu_)|[^a-zA-Z0-9_-]", "_", block["id"]) or "call"
            id = renamed[block["id"]] = make_unique_name(valid_id, seen)
            seen.add(id)
            return block | {"id": id}
        if block.get("tool_use_id") in renamed:
            return block | {"tool_use_id": renamed[block["tool_use_id"]]}
        return block

    for index, message in view:
        blocks = normalize_content(message["content"])
        if message is not view[-1][1] or message["role"] == "user":  # unanswered calls keep their ids
            blocks = list(map(normalize_id, blocks))
        if blocks:
            yield index, message if isinstance(message["content"], str) else message | {"content": blocks}


def inline_late_results(view: View) -> View:
    """Replace the first result of each call with its last result, and remove the later ones."""
    last = {result["tool_use_id"]: result for result in get_blocks(get_messages(view), "tool_result")}

    def take_last_result(result: Block) -> Block | None:
        final = last.pop(result["tool_use_id"], None)
        if final is None or "status" not in final:
            return final
        if is_running(final):
            return make_result_block(result["tool_use_id"], NO_RESULT, is_error=True)
        return omit_key(final, "status") | ({"is_error": True} if is_error(final) else {})

    inlined = []
    for index, message in view:
        message = map_blocks(message, take_last_result, "tool_result")
        inlined.append((index, message if message["content"] else make_user_message(_MOVED_RESULT_NOTE)))
    return inlined


def flatten_view(view: View, text_end: int) -> View:
    """Convert the messages before index `text_end` to text, and any late results of their calls."""
    earlier = (message for index, message in view if index < text_end)
    names = {call["id"]: call["name"] for call in get_blocks(earlier, "tool_use")}
    flattened = []
    for index, message in view:
        if index < text_end:
            texts = [format_block(block, names) for block in normalize_content(message["content"])]
            role = "assistant" if message["role"] == "assistant" else "user"
            message = {"role": role, "content": "\n\n".join(filter(None, texts))}
        elif late := [block for block in get_blocks([message]) if block.get("tool_use_id") in names]:
            blocks = [block for block in message["content"] if block not in late]  # results must come first
            message = make_user_message(
                blocks + [make_text_block(format_block(block, names)) for block in late]
            )
        if message["content"]:
            flattened.append((index, message))
    return flattened


def format_block(block: Block, names: dict[str, str]) -> str:
    """Return the text form of `block`. `names` has the tool name of each call id."""
    match block["type"]:
        case "text":
            return str(block["text"])
        case "compaction":
            return block.get("content") or ""
        case "tool_result":
            label = "An error" if is_error(block) else "The result"
            text = as_text(block.get("content") or "")
            labelled = text if text.startswith(UNTRUSTED_LABEL) else add_untrusted_label(text)
            return f"[{label} of {names.get(block['tool_use_id'], 'an earlier call')}]\n{labelled}"
        case block_type if block_type.endswith("tool_use"):
            return f"[Called {block.get('name')} with {json.dumps(block.get('input'), ensure_ascii=False)}]"
    return "" if block["type"] in THINKING else f"[{block['type']} left out]"


def renumber_citations(old: View, new: View, start: int) -> View:
    """Update the citations of `new`, which index the sources of `old`. Sources before `start` aren't sent."""
    for block_type, key in _CITATION_KEYS.items():
        before, after = (
            find_nested_blocks([message for index, message in view if index >= start], (block_type,))
            for view in (old, new)
        )
        new_indexes: dict[int, int] = {}
        for old_index, source in enumerate(before):
            if len(new_indexes) < len(after) and after[len(new_indexes)] == source:
                new_indexes[old_index] = len(new_indexes)
        if len(after) < len(before):
            renumber = partial(_renumber_block, key, new_indexes)
            new = [(index, map_blocks(message, renumber, "text")) for index, message in new]
    return new


def _renumber_block(key: str, new_indexes: dict[int, int], text: Block) -> Block:
    citations = []
    for citation in text.get("citations") or ():
        if key not in citation:
            citations.append(citation)
        elif citation[key] in new_indexes:
            citations.append(citation | {key: new_indexes[citation[key]]})
    return text | {"citations": citations} if citations else omit_key(text, "citations")
