"""Shrinking a conversation that exceeds a size limit: first its results, then its oldest exchanges.

Sizes are estimates, and are compared only with each other. The target is well below the limit, so that later
requests fit too and share a cached prefix.
"""

import json
from collections.abc import Callable
from functools import partial

from toolkit._conversation.history import History
from toolkit._conversation.messages import (
    Block,
    BlockTransform,
    Message,
    find_media,
    find_open_server_calls,
    get_blocks,
    get_messages,
    is_error,
    is_prompt,
    make_user_message,
    map_blocks,
)
from toolkit._conversation.results import make_placeholder_result
from toolkit._dispatch import outcomes
from toolkit._results.blocks import EncodedResult, add_untrusted_label, as_text, remove_untrusted_label
from toolkit._results.truncation import compute_fair_share

_TARGET_FRACTION = 0.6  # of the limit
_MAX_SMALL_SIZE = 500  # results and inputs up to this size are never omitted
_MIN_RESULT_CHARS = 200  # enough for the truncation note
_IMAGE_CHARS = 6000  # text of this length takes as many tokens as an image
_PLACEHOLDER = make_user_message("[Earlier messages were left out to make room.]")


def count_json_chars(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False))


def estimate_context_size(value: object) -> int:
    """Return a size in characters, with media weighted by its tokens rather than by its base64 length."""
    size = count_json_chars(value)
    for block in find_media(value):
        char_count = count_json_chars(block)
        size -= char_count
        size += _IMAGE_CHARS if block["type"] == "image" else max(char_count // 4, _IMAGE_CHARS)
    return size


def count_json_values(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return 1 + sum(map(count_json_values, value))
    return 1


class Shrinker:
    """Each step reduces the view by up to `_excess`."""

    def __init__(self, history: History, measure: Callable[[object], int] = estimate_context_size) -> None:
        self._history = history
        self._measure = measure
        self._latest = range(history.unanswered_start, len(history.messages))
        view = history.get_editable_view()
        # The API ignores everything before the last compaction block.
        self._view = view[
            max((i for i, (_, message) in enumerate(view) if _is_summary(message)), default=0) :
        ]

    def shrink_history(self, tools: object, limit_ratio: float) -> str | None:
        """Return a note for the user, or None if nothing changed. `limit_ratio` is limit / current size."""
        fixed_size = self._measure([tools, self._history.parameters.get("system")])
        limit = (fixed_size + self._measure(get_messages(self._view))) * limit_ratio
        self._target = int((limit - fixed_size) * _TARGET_FRACTION)
        steps: dict[str, Callable[[], None]] = {
            "the latest results were shortened": self._truncate_latest_results,
            "earlier results were left out": partial(self._map_blocks, self._omit_old_result, "tool_result"),
            "the oldest messages were left out": self._omit_oldest_messages,
            "long inputs of calls were left out": partial(self._map_blocks, _omit_long_input, "tool_use"),
        }
        applied = []
        for description, step in steps.items():
            previous = self._view
            self._excess = self._measure(get_messages(previous)) - self._target
            if self._excess > 0:
                step()
            if self._view != previous:
                applied.append(description)
        if not self._history.replace_messages(self._view):
            return None
        changes = " and ".join(applied) or "what was summarised was left out"
        return f"The conversation was too long, so {changes}."

    def _map_blocks(self, transform: BlockTransform, block_type: str, is_latest: bool = False) -> None:
        """Transform the blocks of either the latest messages or the earlier ones."""
        self._view = [
            (i, map_blocks(message, transform, block_type) if (i in self._latest) == is_latest else message)
            for i, message in self._view
        ]

    def _truncate_latest_results(self) -> None:
        """They get half of the target, or all that the other messages leave if that is more."""
        results = get_blocks((message for i, message in self._view if i in self._latest), "tool_result")
        sizes = list(map(self._measure, results))
        max_size = compute_fair_share(sizes, max(self._target // 2, sum(sizes) - self._excess))
        self._map_blocks(partial(self._truncate_result, max_size), "tool_result", is_latest=True)

    def _truncate_result(self, max_size: int, result: Block) -> Block:
        if self._measure(result) <= max_size or not result.get("content"):
            return result
        text = as_text(self._find_original(result)["content"])
        max_chars = max(max_size * len(text) // count_json_chars(text), _MIN_RESULT_CHARS)
        record = self._history.get_call_record(result["tool_use_id"])
        unlabelled = remove_untrusted_label(text)
        body = EncodedResult.parse(outcomes.remove_notes(unlabelled, record.edit, record.from_user))
        truncated = outcomes.add_notes(body.render(max_chars), record.edit, record.from_user)
        return result | {"content": truncated if unlabelled == text else add_untrusted_label(truncated)}

    def _find_original(self, result: Block) -> Block:
        """A second truncation must report the original size. An error may have been corrected since."""
        for original in get_blocks(self._history.messages[self._latest.start :], "tool_result"):
            if original["tool_use_id"] == result["tool_use_id"] and not is_error(original):
                return original
        return result

    def _omit_old_result(self, result: Block) -> Block:
        if self._excess <= 0 or self._measure(result) <= _MAX_SMALL_SIZE:
            return result
        placeholder = make_placeholder_result(self._history, "to make room", result)
        self._excess -= self._measure(result) - self._measure(placeholder)
        return placeholder

    def _omit_oldest_messages(self) -> None:
        """Omit whole exchanges, then the first turns of the last exchange. Its prompt is always kept."""
        sent = get_messages(self._view)
        boundaries = _find_boundaries(sent)
        prompt = max(filter(self._is_user_prompt, boundaries), default=0)
        start = 0
        if sent and _is_summary(sent[0]):  # it represents all earlier messages, so it is never omitted
            start = min(filter(None, boundaries), default=len(sent))
        stop = start
        for boundary in boundaries:
            is_cut_allowed = boundary > prompt or sent[boundary]["role"] == "user"
            if is_cut_allowed and self._excess > 0 and boundary > stop:
                self._excess -= self._measure(sent[stop:boundary])
                stop = boundary
        if start <= prompt < stop:
            self._collapse_range(prompt + 1, stop)
            stop = prompt
        self._collapse_range(start, stop)

    def _is_user_prompt(self, position: int) -> bool:
        index, message = self._view[position]
        return is_prompt(message) and message != _PLACEHOLDER and index not in self._history.internal_indexes

    def _collapse_range(self, start: int, stop: int) -> None:
        """Replace `view[start:stop]` with one placeholder."""
        view = self._view
        if start < stop:
            self._view = [*view[:start], (view[start][0], _PLACEHOLDER), *view[stop:]]


def _omit_long_input(call: Block) -> Block:
    """Replace long arguments, such as the text of a file that Claude wrote in the current exchange."""
    long_keys = [key for key, value in call["input"].items() if count_json_chars(value) > _MAX_SMALL_SIZE]
    return call | {"input": call["input"] | dict.fromkeys(long_keys, "[Left out to make room.]")}


def _is_summary(message: Message) -> bool:
    return any(block.get("content") for block in get_blocks([message], "compaction"))


def _find_boundaries(sent: list[Message]) -> list[int]:
    """Return the indexes at which no call is waiting for its result."""
    boundaries = []
    start = 0  # of the messages since an open server call
    for index, message in enumerate(sent):
        if not find_open_server_calls(sent[start:index]):
            start = index
            if message["role"] == "assistant" or is_prompt(message):
                boundaries.append(index)
    return boundaries
