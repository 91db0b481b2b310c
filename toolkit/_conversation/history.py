"""A conversation's state, and the operations on it.

- `messages` is append-only. `replacements` is the only way to omit or replace what is sent. They are
  stored, so that later requests have the same prefix and hit the prompt cache.
- Fields are replaced, never mutated. So `model_copy()` is a cheap, consistent copy, from any thread.
- `KeyboardInterrupt` can occur between any two statements. So related fields change in one `update`.
- An edit returns whether it changed anything.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Self

from toolkit._conversation import request_view
from toolkit._conversation.messages import (
    THINKING,
    Block,
    Message,
    View,
    find_async_calls,
    find_open_server_calls,
    get_blocks,
    get_messages,
    make_user_message,
    omit_key,
    omit_server_calls,
    replace_thinking,
)
from toolkit._conversation.saved_format import CallRecord, SavedState
from toolkit._conversation.tool_definitions import has_type
from toolkit._types import JSONObject

_THINKING_NOTE = "Claude's earlier thinking is left out, since what came before it has changed."


class History(SavedState):
    def update(self, **fields: object) -> None:
        """Set `fields` atomically, without validation."""
        vars(self).update(fields)

    def adopt(self, candidate: Self) -> None:
        """Take the state of a copy that the API accepted. Usage and its limit change only on the original."""
        kept = {name: getattr(self, name) for name in ("usage", "context_tokens", "max_total_tokens")}
        self.update(**vars(candidate) | kept)

    def add_note(self, text: str | None) -> None:
        if text and text not in self.notes:
            self.notes = [*self.notes, text]

    # Tools and calls

    @property
    def sent_tool_names(self) -> list[str]:
        return [name for name, digest in self.tools.items() if digest]

    @property
    def wait_tool(self) -> JSONObject:
        """The wait tool's definition, or {} if it is not sent."""
        tool = self.server_tools.get("wait", {})
        return tool if self.tools.get("wait") and has_type(tool, "wait_") else {}

    @property
    def background_tool_names(self) -> set[str]:
        """The API allows background calls only of custom tools, and only if the wait tool is sent."""
        return self.sent_tool_names - self.server_tools.keys() if self.wait_tool else set()

    @property
    def async_calls(self) -> list[tuple[Block, bool]]:
        """Each call that was reported as running, and whether it still is."""
        return find_async_calls([*self.messages, {"content": self.late_results}])

    def get_call_record(self, call_id: str) -> CallRecord:
        return self.call_records.get(call_id) or CallRecord()

    # The request

    def get_editable_view(self) -> View:
        if not self.replacements:
            return list(enumerate(self.messages))
        return [
            (index, message)
            for index, original in enumerate(self.messages)
            for message in self.replacements.get(str(index), [original])
        ]

    def render_view(self) -> View:
        view = self.get_editable_view()
        if self.text_end:
            view = request_view.flatten_view(view, self.text_end)
        if self.wait_tool:
            view = request_view.merge_late_result_turns(view)
        return request_view.order_system_messages(view)

    def render_messages(self) -> list[Message]:
        return get_messages(self.render_view())

    @property
    def is_server_call_open(self) -> bool:
        """While a server call of the last assistant message is open, the API accepts only tool results."""
        turns = [message for message in self.render_messages() if message["role"] == "assistant"]
        return bool(find_open_server_calls(turns[-1:]))

    @property
    def is_sendable(self) -> bool:
        """The API rejects a request that ends with a finished assistant turn, as a prefill."""
        sent = self.render_messages()
        return bool(sent) and (sent[-1]["role"] != "assistant" or self.paused or self.is_server_call_open)

    @property
    def unanswered_start(self) -> int:
        """The index after the last assistant message."""
        return max(
            (i for i, message in enumerate(self.messages, 1) if message["role"] == "assistant"), default=0
        )

    # New messages

    def queue_user_message(self, message: Message, choice: JSONObject | None) -> None:
        if choice and "name" in choice:
            self.forced_tools = sorted({*self.forced_tools, choice["name"]})
        enforcement = "forced" if choice and choice["type"] in ("any", "tool") else "no"
        self.update(choice=choice, choice_enforcement=enforcement, queued=[*self.queued, message])

    def queue_internal_message(self, text: str) -> None:
        """Queue a message that the library wrote. It has the user role too."""
        self.update(
            queued=[*self.queued, make_user_message(text)],
            queued_internal_indexes=[*self.queued_internal_indexes, len(self.queued)],
        )

    def request_call_by_prompt(self) -> None:
        name = (self.choice or {}).get("name")
        target = f"the {name} tool" if name else "one of the tools"
        self.add_note("The model can't be forced to call a tool, so it was asked to in words.")
        self.choice_enforcement = "asked"
        self.queue_internal_message(f"You must call {target} now. Do not answer in text alone.")

    def flush_queue(self) -> None:
        """Move the late results, then the queued messages, to `messages`."""
        late = [make_user_message(self.late_results)] if self.late_results else []
        offset = len(self.messages) + len(late)
        self.update(
            messages=self.messages + late + self.queued,
            internal_indexes=self.internal_indexes + [offset + i for i in self.queued_internal_indexes],
            late_results=[],
            queued=[],
            queued_internal_indexes=[],
        )
        if late:  # they must precede any text, and their calls may have been omitted
            self.repair_pairs()

    def flush_queue_if_ready(self) -> None:
        if (self.queued or (self.late_results and not self.paused)) and not self.is_server_call_open:
            self.flush_queue()

    def add_turn(self, blocks: list[Block], paused: bool) -> None:
        if not self.queued and (self.choice_enforcement == "forced" or self._satisfies_choice(blocks)):
            self.choice_enforcement = "no"
        if blocks:
            self.update(paused=paused, messages=[*self.messages, {"role": "assistant", "content": blocks}])

    def _satisfies_choice(self, blocks: list[Block]) -> bool:
        names = [block["name"] for block in blocks if block["type"].endswith("tool_use")]
        if self.choice and "name" in self.choice:
            return self.choice["name"] in names
        return any(not name.startswith("tool_search_tool") for name in names)

    # Edits

    def replace_messages(self, view: View) -> bool:
        """Send `view` from now on, with its calls and results paired and its citations renumbered."""
        before = self.get_editable_view()
        after = request_view.renumber_citations(before, request_view.repair_view(view), self.text_end)
        old, new = _group_by_index(before), _group_by_index(after)
        changed = sorted(index for index in old | new if old[index] != new[index])
        if not changed:
            return False
        replacements = self.replacements | {str(index): new[index] for index in changed}
        if get_blocks((message for index, message in before if index >= changed[0]), *THINKING):
            self.add_note(_THINKING_NOTE)
            replacements = replace_thinking(self.messages, replacements)
        self.replacements = replacements
        return True

    def rewrite_messages(
        self, transform: Callable[[Message], Message], start: int = 0, stop: int | None = None
    ) -> bool:
        """Apply `transform` to each message from `start` to `stop`. A message without content is omitted."""
        indexes = range(len(self.messages))[start:stop]
        view = self.get_editable_view()
        return self.replace_messages(
            [(i, transform(message) if i in indexes else message) for i, message in view]
        )

    def repair_pairs(self) -> bool:
        return self.replace_messages(self.get_editable_view())

    def omit_thinking(self) -> bool:
        """A thinking block's signature covers its prefix, so a change to the prefix invalidates the block."""
        replacements = replace_thinking(self.messages, self.replacements)
        if replacements == self.replacements:
            return False
        self.add_note(_THINKING_NOTE)
        self.replacements = replacements
        return True

    def omit_open_server_calls(self) -> bool:
        """The API accepts no new message while a server tool call has no result."""
        open_ids = find_open_server_calls(self.render_messages())
        if not (open_ids and self.rewrite_messages(partial(omit_server_calls, ids=open_ids))):
            return False
        self.add_note("A server tool's call that can't finish is left out.")
        self.paused = False
        return True

    def drop_container(self) -> bool:
        """Drop the container's id. Its skills are kept for the next container."""
        container = self.parameters.get("container") or {}
        if isinstance(container, str):
            container = {"id": container}
        if not self.container and "id" not in container:
            return False
        self.update(
            parameters=self.parameters | {"container": omit_key(container, "id") or None}, container=None
        )
        self.omit_open_server_calls()
        return True

    def drop_skills(self) -> bool:
        has_skills = bool(self.parameters.get("container"))
        self.parameters = omit_key(self.parameters, "container")
        return has_skills


def _group_by_index(view: View) -> dict[int, list[Message]]:
    grouped = defaultdict(list)
    for index, message in view:
        grouped[index].append(message)
    return grouped
