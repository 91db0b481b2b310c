"""The known rejections, each with a recovery that omits less than the fallback of `recovery.py` does.

A rejection is an SDK error that a change to the request's content may resolve.
"""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, get_args

from toolkit._conversation.history import History
from toolkit._conversation.messages import (
    MEDIA,
    Block,
    find_async_calls,
    find_media,
    find_nested_blocks,
    make_text_block,
    map_nested_blocks,
)
from toolkit._conversation.overflow import (
    Shrinker,
    count_json_chars,
    count_json_values,
    estimate_context_size,
)
from toolkit._conversation.toolset import Toolset
from toolkit._exceptions import DefinitionError

# Patterns for an error's code, or for its message if it has none.
_MEDIA_CODES = "image_dimensions_too_large|media_(download|processing)_failed|document_text_limit_exceeded"
_URL_CODES = "organization_(media_urls|url_fetch)_disabled"
_SIZE_CODES = "(document_text|request_json_values)_limit_exceeded|request_body_too_large_after_decoding"
# The SDK's other codes concern the account, its keys or a request parameter.
_CONTENT_CODES = (
    f"{_MEDIA_CODES}|{_URL_CODES}|{_SIZE_CODES}|file_expired|compaction_(?!unavailable).*"
    "|available_tools_limit_exceeded|tool_name_conflict|tool_reference_unresolved"
)
_INVALID_MEDIA = rf"{_MEDIA_CODES}|\b(images?|documents?|pdf)\b|unable to download"
_TOO_LARGE = f"{_SIZE_CODES}|(prompt|input) is too long|^413|too many messages"
_STRICT_UNSUPPORTED = r"not support strict|disallowed feature structured_outputs|strict: Extra inputs"
_STRICT_LIMIT = r"grammar is too large|too complex|too many (strict|optional param|parameters with union)"
_TOOL_SEARCH_UNSUPPORTED = (
    r"tag \W*tool_search|defer_loading: Extra inputs|tool.search[^.]*not supported"
    r"|(not support|disallowed feature)[^.]*(tool.search|defer_loading)"
)
# Some account errors have status 400 and no code.
_ACCOUNT_ERROR = (
    r"(?i)\b(credits?|billing(_error)?|api.key)\b|(usage|spend).limit"
    r"|organization.*(disabled|on.hold|billing)"
)
_QUOTED_NAME = r"""['"`][\w.-]+['"`]"""
_STATUS_BY_ERROR_TYPE = {
    "invalid_request_error": 400,
    "validationException": 400,  # Bedrock
    "not_found_error": 404,
    "request_too_large": 413,
}
_TOO_MANY_MEDIA_NOTE = "There were too many images and documents, so the oldest are left out."
_KEPT_MEDIA_FRACTION = 0.6  # leaves headroom for later requests


class RequestRejection(NamedTuple):
    text: str  # starts with the status
    code: str  # empty unless the SDK recognizes the `error_code`
    status: int
    paths: list[list[int]]  # `messages.2.content.0` is [2, 0]

    def matches(self, pattern: str) -> bool:
        """The code takes precedence, because the wording of a message can change."""
        return bool(re.search(pattern, self.code or self.text, re.IGNORECASE))

    @property
    def may_be_caused_by_message(self) -> bool:
        return self.matches(f"{_INVALID_MEDIA}|{_TOO_LARGE}") and "tools." not in self.text

    def find_message_index(self, history: History) -> int | None:
        """Return the history index of the first message in `paths`."""
        sent = history.render_view()
        return next((sent[path[0]][0] for path in self.paths if path and path[0] < len(sent)), None)


def parse_rejection(error: Exception) -> RequestRejection | None:
    """The `error_code` takes precedence over the status and the message."""
    status = getattr(error, "status_code", 0)
    text = str(error)
    if status == 200:  # an error event in a stream
        status = _STATUS_BY_ERROR_TYPE.get(getattr(error, "type", ""), 0)
        text = f"{status} {text}"
    details = getattr(error, "details", None)
    paths = getattr(details, "paths", None) or re.findall(r"\bmessages\.\d[\w.]*", text)[:1]
    if code := _get_known_code(error):
        is_rejection = bool(re.fullmatch(_CONTENT_CODES, code))
    else:
        is_account_error = not paths and re.search(_ACCOUNT_ERROR, re.sub(_QUOTED_NAME, "", text))
        is_rejection = status in _STATUS_BY_ERROR_TYPE.values() and not is_account_error
    indexes = [[int(step) for step in path.split(".") if step.isdigit()] for path in paths]
    return RequestRejection(text, code, status, indexes) if is_rejection else None


def _get_known_code(error: Any) -> str:
    """The SDK specifies that an unrecognized code is to be ignored."""
    try:
        declared_codes = get_args(type(error.details).model_fields["error_code"].annotation)
    except AttributeError:
        return ""
    return error.error_code if error.error_code in declared_codes else ""


@dataclass
class RecoveryRules:
    """A rule edits `history` and returns a note for the user, or None if there is nothing to change."""

    rejection: RequestRejection
    history: History
    toolset: Toolset
    may_wait: bool  # for background calls

    def apply(self) -> str | None:
        """Apply the first matching rule that changes the request."""
        self._sent = self.history.render_messages()
        rules = {
            _TOOL_SEARCH_UNSUPPORTED: self._disable_tool_search,
            f"{_STRICT_UNSUPPORTED}|{_STRICT_LIMIT}": self._reduce_strict_tools,
            r"tool_choice.*not supported|thinking.*tool_choice": self._request_call_by_prompt,
            r"signature`? in `?thinking|thinking.*cannot be modified": self._omit_thinking,
            r"container.*(not found|expired|can only be provided)": self._drop_container,
            r"wait_20|wait tool|`status|status: |(running|late) result": self._disable_background_calls,
            r"ids must be unique|unexpected `tool_use_id`|tool_use\.id": self._repair_pairs,
            r"without a corresponding": self._omit_open_server_calls,
            r"file_expired|\bfile\b.*(not found|expired|deleted)": self._omit_missing_file,
            _URL_CODES: self._omit_urls,
            r"too (much media|many images)": self._omit_oldest_media,
            _INVALID_MEDIA: self._omit_invalid_media,
            _TOO_LARGE: self._reduce_request_size,
        }
        matching = [rule for pattern, rule in rules.items() if self.rejection.matches(pattern)]
        notes = (rule() for rule in matching or [self._disable_late_results])
        return next(filter(None, notes), None)

    def _disable_tool_search(self) -> str | None:
        if self.history.deferral_mode == "disabled":
            return None
        self.history.deferral_mode = "disabled"
        return "The API rejected tool search, so all tools are sent."

    def _reduce_strict_tools(self) -> str | None:
        old_count = len(self.toolset.get_definitions(self.history).strict_names)
        max_count = 0 if self.rejection.matches(_STRICT_UNSUPPORTED) else old_count // 2
        if limit := re.search(r"strict tools supported is (\d+)", self.rejection.text):
            max_count = min(int(limit[1]), old_count - 1)
        self.history.max_strict_tools = max(max_count, 0)
        new_count = len(self.toolset.get_definitions(self.history).strict_names)
        if new_count == old_count:
            return None
        return f"{new_count} tools are strict, in place of {old_count}. Every call is still validated."

    def _request_call_by_prompt(self) -> str | None:
        if self.history.choice_enforcement != "forced":
            return None
        self.toolset.transport.supports_forced_choice = False
        self.history.request_call_by_prompt()
        return "The API rejected a forced tool_choice."

    def _omit_thinking(self) -> str | None:
        return "The API rejected Claude's earlier thinking." if self.history.omit_thinking() else None

    def _repair_pairs(self) -> str | None:
        return "Unpaired calls and results were repaired." if self.history.repair_pairs() else None

    def _omit_open_server_calls(self) -> str | None:
        return "A server tool's call had no result." if self.history.omit_open_server_calls() else None

    def _drop_container(self) -> str | None:
        if self.history.drop_container():
            return "The code execution container can't be used any more, and its files are gone."
        if self.rejection.matches("can only be provided") and self.history.drop_skills():
            return "No tool runs code, so the container's skills are left out."
        return None

    def _disable_background_calls(self) -> str | None:
        """The next attempt has no wait tool, so it inlines the late results."""
        if not self.history.wait_tool:
            return None
        self.history.is_background_disabled = True
        return "The API rejected background calls, so slow calls block from now on."

    def _disable_late_results(self) -> str | None:
        """The API's rules for late results are only partly documented, so they may cause any unknown 400."""
        if self.rejection.status == 400 and self.may_wait and find_async_calls(self._sent):
            return self._disable_background_calls()
        return None

    def _reduce_request_size(self) -> str | None:
        counts = re.search(r"(\d+) tokens > (\d+)", self.rejection.text)
        limit_ratio = min(int(counts[2]) / int(counts[1]), 1) if counts else 0.8
        history = self.history
        tools = self.toolset.get_definitions(history)
        if self.rejection.code == "request_json_values_limit_exceeded":
            return Shrinker(history, count_json_values).shrink_history(tools.definitions, limit_ratio)
        if self.rejection.status == 413:
            return Shrinker(history, count_json_chars).shrink_history(tools.definitions, limit_ratio)
        if note := Shrinker(history).shrink_history(tools.loaded, limit_ratio):
            return note
        tools_size = count_json_chars(tools.loaded)
        other_size = estimate_context_size([history.parameters.get("system"), self._sent])
        if counts and tools_size > (tools_size + other_size) * limit_ratio:
            raise DefinitionError(
                f"The definitions of the {len(tools.loaded)} loaded tools take {tools_size // 1000:,} kB, "
                "which exceeds the model's context window. "
                "Pass fewer tools, or set defer_loading=True on most of them."
            )
        return None

    def _omit_invalid_media(self) -> str | None:
        """Omit the media at `paths`. Without paths, omit the newest media that may be the cause."""
        if self.rejection.paths:
            return self._omit_media(
                find_media([_resolve_path(self._sent, path) for path in self.rejection.paths])
            )
        for message in reversed(self._sent):
            if blocks := list(filter(self._is_possible_cause, find_media(message))):
                return self._omit_media(blocks)
        return None

    def _is_possible_cause(self, block: Block) -> bool:
        if self.rejection.matches("download"):
            return _has_url(block)
        return block["type"] == "document" or self.rejection.code != "document_text_limit_exceeded"

    def _omit_urls(self) -> str | None:
        return self._omit_media(list(filter(_has_url, find_media(self._sent))))

    def _omit_missing_file(self) -> str | None:
        """Omit the file that the error names, or else the oldest, which has most likely expired."""
        blocks_by_file: dict[str, list[Block]] = {}
        for block in find_nested_blocks(self._sent, (*MEDIA, "container_upload")):
            if file_id := block.get("source", block).get("file_id"):
                blocks_by_file.setdefault(file_id, []).append(block)
        file_ids = [*re.findall(r"[\w-]+", self.rejection.text), *blocks_by_file]
        return self._omit_media(next(filter(None, map(blocks_by_file.get, file_ids)), []))

    def _omit_oldest_media(self) -> str | None:
        blocks = find_media(self._sent)
        counts = re.search(r"(\d+) document pages .* > (\d+)", self.rejection.text)
        if counts and int(counts[1]) > int(counts[2]):  # the pages alone exceed the limit
            blocks = [block for block in blocks if block["type"] == "document"]
        oldest = blocks[: len(blocks) - int(len(blocks) * _KEPT_MEDIA_FRACTION)]
        return self._omit_media(oldest) and _TOO_MANY_MEDIA_NOTE

    def _omit_media(self, blocks: list[Block]) -> str | None:
        identities = set(map(id, blocks))

        def replace_media(block: Block) -> Block:
            if id(block) in identities:
                return make_text_block(f"[{block['type']} left out: the API could not take it]")
            return block

        if blocks and self.history.rewrite_messages(partial(map_nested_blocks, transform=replace_media)):
            return "An image or document that the API rejected is left out."
        return None


def _has_url(block: Block) -> bool:
    """A document's source may itself contain images."""
    source = block.get("source", {})
    return source.get("type") == "url" or any(map(_has_url, find_media(source)))


def _resolve_path(sent: list[Block], path: list[int]) -> object:
    node: Block = {"content": sent}
    for index in path:
        children = node.get("content")
        if not isinstance(children, list) or index >= len(children):
            break
        node = children[index]
    return node
