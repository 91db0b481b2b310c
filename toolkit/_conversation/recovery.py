"""Recovery from a rejected request or a refusal, by modifying what is sent.

Each attempt sends a candidate, which is an edited copy of the history. The history adopts a candidate only if
the API accepts it. Recovery never runs a call, and never clears the flag for untrusted content.

A rejection that matches one of `recovery_rules.py` is retried at once. Any other is raised, because its cause
may be transient. If the next request is rejected too, the fallback steps are tried in order. Each omits more
than the previous one, and returns a note for the user, or None if it doesn't apply.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from toolkit._conversation.history import History
from toolkit._conversation.messages import (
    SERVER_CALLS,
    Message,
    get_blocks,
    is_prompt,
    make_text_block,
    omit_key,
)
from toolkit._conversation.recovery_rules import RecoveryRules, RequestRejection, parse_rejection
from toolkit._conversation.request_view import format_block
from toolkit._conversation.results import make_placeholder_result
from toolkit._conversation.toolset import Toolset
from toolkit._conversation.transport import Response

log = logging.getLogger("toolkit")

_REASON = "after a refusal or an API error"
_OMITTED_NOTE = "An earlier message that the API rejected is left out."
_TEXT_NOTE = "The earlier messages are sent as plain text, with no container, media or server tools' results."


@dataclass
class Recovery:
    send: Callable[[History], Awaitable[Response]]
    history: History
    toolset: Toolset
    may_wait: bool  # for background calls

    async def get_response(self) -> Response:
        history = self.history
        try:
            return await self._send_candidate(history.model_copy())
        except Exception as error:
            rejection = parse_rejection(error)
            if not rejection:
                raise
            is_repeated = history.rejected_until >= max(history.unanswered_start, 1)
            if is_repeated and (response := await self._try_fallback_steps(rejection)):
                return response
            _record_rejection(rejection, history)
            raise

    async def _send_candidate(self, candidate: History) -> Response:
        """Apply rules to `candidate` until the API accepts it. Raise if no rule changes it."""
        while True:
            try:
                response = await self.send(candidate)
                break
            except Exception as error:
                rejection = parse_rejection(error)
                note = rejection and RecoveryRules(rejection, candidate, self.toolset, self.may_wait).apply()
                if not note:
                    raise
                _report_retry(note, error, candidate)
        if candidate.max_strict_tools != self.history.max_strict_tools:
            self.toolset.cache_strict_limit(candidate.max_strict_tools or 0)
        self.history.adopt(candidate)
        return response

    async def _try_fallback_steps(self, rejection: RequestRejection) -> Response | None:
        steps: list[Callable[[History], str | None]] = [
            _omit_unanswered,
            _convert_to_text,
            _drop_skills,
            partial(_omit_named_turn, rejection),
            partial(_omit_earlier_exchanges, keep_inputs=True),
            partial(_omit_earlier_exchanges, keep_inputs=False),
        ]
        for step in steps:
            candidate = self.history.model_copy()
            if candidate.queued:  # the cause may be a message that is queued behind a server call
                candidate.omit_open_server_calls()
                candidate.flush_queue()
            if note := step(candidate):
                _report_retry(note, rejection.text, candidate)
                try:
                    return await self._send_candidate(candidate)
                except Exception as error:
                    if not parse_rejection(error):
                        raise
        return None


def _report_retry(note: str, error: object, candidate: History) -> None:
    log.warning("The API rejected a request; retrying. %s Error: %s", note, error)
    candidate.add_note(note)


def _record_rejection(rejection: RequestRejection, history: History) -> None:
    """If the new message caused the rejection, omit it so that later requests can succeed."""
    history.rejected_until = len(history.messages)
    start = history.unanswered_start
    index = rejection.find_message_index(history)
    is_new = index is None or index >= start
    if is_new and rejection.may_be_caused_by_message and _omit_messages(history, start, keep_results=True):
        history.add_note("A message that the API rejected is left out.")
        history.status = "failed"


def _omit_unanswered(history: History) -> str | None:
    """Omit the messages that were new at the first rejection."""
    return (
        _OMITTED_NOTE
        if _omit_messages(history, history.unanswered_start, _get_editable_end(history))
        else None
    )


def _convert_to_text(history: History) -> str:
    history.drop_container()
    history.omit_thinking()
    history.update(text_end=_get_editable_end(history), paused=False)
    return _TEXT_NOTE


def _drop_skills(history: History) -> str | None:
    _convert_to_text(history)
    return f"{_TEXT_NOTE} The container's skills are left out." if history.drop_skills() else None


def _omit_named_turn(rejection: RequestRejection, history: History) -> str | None:
    """A paused turn spans several messages, and a server call in one has its result in the next."""
    index = rejection.find_message_index(history)
    if index is None or index >= _get_editable_end(history):
        return None
    start, stop = index, index + 1
    is_assistant = [message["role"] == "assistant" for message in history.messages] + [False]
    while is_assistant[index] and is_assistant[start - 1]:
        start -= 1
    while is_assistant[index] and is_assistant[stop]:
        stop += 1
    return _OMITTED_NOTE if _omit_messages(history, start, stop) else None


def _omit_earlier_exchanges(history: History, keep_inputs: bool) -> str:
    """The latest prompt is kept, so that Claude has something to answer."""
    latest = _find_latest_prompt(history)
    _omit_messages(history, 0, latest, keep_inputs=keep_inputs)
    _omit_messages(history, latest + 1, _get_editable_end(history), keep_inputs=keep_inputs)
    _convert_to_text(history)
    return "The earlier messages are left out, apart from a list of the calls that Claude made."


def _find_prompts(history: History) -> list[int]:
    return [index for index, message in enumerate(history.messages) if is_prompt(message)]


def _find_latest_prompt(history: History) -> int:
    """Return the index of the last message that the user wrote."""
    return max(set(_find_prompts(history)) - set(history.internal_indexes), default=0)


def _get_editable_end(history: History) -> int:
    """The user's latest prompt is sent unchanged while it has no reply."""
    latest = _find_latest_prompt(history)
    return latest if latest >= history.unanswered_start else len(history.messages)


def _omit_messages(
    history: History,
    start: int,
    stop: int | None = None,
    keep_results: bool = False,
    keep_inputs: bool = True,
) -> bool:
    """Reduce the messages from `start` to `stop` to their calls and results. Return whether any changed.

    Calls are kept so that Claude doesn't repeat them. An emptied message with a reply gets a placeholder.
    """
    placeholder = f"[This message was left out {_REASON}.]" if start < history.unanswered_start else ""

    def reduce_message(message: Message) -> Message:
        blocks = []
        for block in get_blocks([message], "tool_result", "tool_use", *SERVER_CALLS):
            call = block if keep_inputs else block | {"input": {}}
            if block["type"] == "tool_result":
                blocks.append(block if keep_results else make_placeholder_result(history, _REASON, block))
            elif block["type"] == "tool_use":
                blocks.append(omit_key(call, "caller"))
            else:
                blocks.insert(0, make_text_block(format_block(call, {})))
        return message | {"content": blocks or placeholder}

    return history.rewrite_messages(reduce_message, start, stop)


def omit_after_refusal(history: History) -> None:
    """Claude refuses for as long as the cause is in the request, and the API doesn't identify the cause.

    The latest exchange is omitted first. From the third consecutive refusal, the range doubles each time.
    """
    start = history.unanswered_start
    prompts = _find_prompts(history)
    refusal_count = 1 + sum(str(index) in history.replacements for index in prompts[:-1] if index >= start)
    has_new_prompt = any(
        is_prompt(message) for index, message in history.get_editable_view() if index >= start
    )
    _omit_messages(history, start, keep_results=has_new_prompt and refusal_count == 1)
    if refusal_count >= 3 or not has_new_prompt:
        # Adjacent prompts are one exchange.
        starts = [index for index in prompts if index < start and index - 1 not in prompts]
        exchange_count = 2 ** max(refusal_count - 3, 0)
        first = starts[-exchange_count] if exchange_count < len(starts) else 0
        _omit_messages(history, first, start, keep_inputs=refusal_count < 3)
    history.paused = False  # the replacement of a paused turn can't be continued
    history.add_note("What may have led Claude to refuse is left out of later requests.")
