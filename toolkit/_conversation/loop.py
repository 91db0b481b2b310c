"""The tool loop. An exchange is one `send` or `resume`, from its first request to its `Reply`."""

from collections.abc import Awaitable, Callable
from math import inf
from typing import Any, NamedTuple

from toolkit._conversation import usage
from toolkit._conversation.calls import Calls
from toolkit._conversation.events import Event, Reply, ReplyStatus, SDKMessage, emit
from toolkit._conversation.history import History
from toolkit._conversation.messages import is_error, join_text, select_replayable_blocks
from toolkit._conversation.overflow import Shrinker
from toolkit._conversation.recovery import Recovery, omit_after_refusal
from toolkit._conversation.request import parse_tool_choice, parse_user_message
from toolkit._conversation.results import has_untrusted_content, reconcile_calls
from toolkit._conversation.saved_format import MessageEncoder
from toolkit._conversation.tool_definitions import ToolDefinitions
from toolkit._conversation.toolset import Toolset, record_sent_tools
from toolkit._conversation.transport import Response
from toolkit._dispatch.call import CallFinished, validate_decisions
from toolkit._dispatch.dispatcher import Context, Decisions
from toolkit._dispatch.state import Turn
from toolkit._functions.callables import is_async
from toolkit._types import JSONObject
lazy from toolkit._runtime.tasks import await_uncancellable

SaveHook = Callable[[str], object]

_MAX_REMINDERS = 2  # of a call that was requested by prompt


class StopRule(NamedTuple):
    status: ReplyStatus  # of the reply, after `max_continuations`
    max_continuations: int = 0  # consecutive requests after this stop reason
    is_recorded: bool = True  # whether the turn is added to the history


STOP_RULES: dict[str | None, StopRule] = {
    "tool_use": StopRule("done"),  # the only one under which calls run
    "end_turn": StopRule("done"),
    "stop_sequence": StopRule("done"),
    "pause_turn": StopRule("max_turns", max_continuations=10),
    "compaction": StopRule("max_turns", max_continuations=10),
    "max_tokens": StopRule("truncated"),
    "model_context_window_exceeded": StopRule("truncated"),
    "server_timeout": StopRule("truncated"),
    "refusal": StopRule("refused", is_recorded=False),
    "schema_enforcement_failed": StopRule("failed", max_continuations=2, is_recorded=False),
    None: StopRule("failed", is_recorded=False),  # the stream ended early
}


class ToolLoop:
    """Runs the exchanges of one conversation, one at a time."""

    next_toolset: Toolset | None = None  # from `set_tools`, until the next `send`
    _saved_text: str | None = None
    _save_error: Exception | None = None

    def __init__(self, history: History, toolset: Toolset, save: SaveHook | None) -> None:
        if not (save is None or callable(save)):
            raise TypeError(f"save must be a function that accepts the saved text; got {save!r}.")
        self.history = history
        self.toolset = toolset
        self._transport = toolset.transport
        self.runtime = toolset.transport.runtime
        self._calls = Calls(history, self.runtime)
        self._background = self._calls.background
        self._save_hook = save
        self._message_encoder = MessageEncoder()

    async def send(
        self, content: object, tool_choice: Any, context: Context, wait: bool, is_streaming: bool = False
    ) -> Reply:
        return await self._run_exchange(
            self._send(parse_user_message(content), tool_choice), context, wait, is_streaming
        )

    async def resume(
        self, decisions: Decisions, context: Context, wait: bool, is_streaming: bool = False
    ) -> Reply:
        return await self._run_exchange(
            self._resume(validate_decisions(decisions or {})), context, wait, is_streaming
        )

    async def _run_exchange(
        self, turns: Awaitable[ReplyStatus], context: Context, wait: bool, is_streaming: bool
    ) -> Reply:
        self._context = context or {}
        self._listener = self._emit if is_streaming else None
        self._background_timeout = inf if wait else 0  # after Claude has ended its turn
        self._has_emitted = False
        self._message: SDKMessage | None = None
        self._usage: JSONObject = {}
        self._text = ""
        self._paused_texts: list[str] = []  # of the consecutive turns that Claude continues
        self._reminder_count = 0
        self._span = usage.ReplySpan(*self._transport.destination)
        try:
            reply = await self._build_reply(await turns)
        except BaseException as error:
            self._span.end(self._usage, error)
            # An abandoned stream may be closed after another worker has saved a newer text.
            if not (isinstance(error, GeneratorExit) or error is self._save_error):
                await self._save()
            raise
        finally:
            self._span.deactivate()
        self._span.end(self._usage, reply)
        return reply

    async def _send(self, message: JSONObject, tool_choice: Any) -> ReplyStatus:
        history = self.history
        toolset = self.next_toolset or self.toolset
        tools = await self._get_visible_definitions(toolset)
        choice = parse_tool_choice(tool_choice or history.parameters.get("tool_choice"), tools)
        turn = self._begin_calls()
        await self._calls.close_unanswered()
        await reconcile_calls(history, self.toolset.pipeline, turn, 0)
        if toolset is not self.toolset:
            toolset.record_names(history)
            self.toolset = toolset
            self._begin_calls()
        if toolset is self.next_toolset:
            self.next_toolset = None
        record_sent_tools(history, tools)  # they stay the same until the next `send`
        history.queue_user_message(message, choice)
        if history.choice_enforcement == "forced" and not self._transport.supports_forced_choice:
            history.request_call_by_prompt()
        return await self._run_turns()

    async def _resume(self, decisions: Decisions) -> ReplyStatus:
        history = self.history
        await reconcile_calls(history, self.toolset.pipeline, self._begin_calls(), history.unanswered_start)
        if history.pending:
            self._text = join_text(history.messages[-1]["content"])
            status = await self._confirm_final_status(
                await self._calls.answer_suspended_turn(decisions or {})
            )
            return status or await self._run_turns()
        await self._calls.close_unanswered()
        if not history.messages and not history.queued:
            raise ValueError("There is nothing to resume. Call send first.")
        if history.tools_digest is None:
            record_sent_tools(history, await self._get_visible_definitions(self.toolset))
        needs_response = history.status not in ("done", "running") and history.is_sendable
        if history.queued or needs_response or await self._wait_for_late_result():
            return await self._run_turns()
        sent = history.render_messages()
        if sent and sent[-1]["role"] == "assistant" and history.status not in ("failed", "refused"):
            self._text = join_text(sent[-1]["content"])
        return history.status or "done"

    def _begin_calls(self) -> Turn:
        pipeline = self.toolset.pipeline
        context = pipeline.merge_context(self._context)
        turn = Turn(
            pipeline.settings, self.runtime, context, listener=self._listener, before_running=self._save
        )
        self._calls.begin(pipeline, turn)
        return turn

    async def _get_visible_definitions(self, toolset: Toolset) -> ToolDefinitions:
        pipeline = toolset.pipeline
        hidden = await pipeline.find_hidden_tools(pipeline.merge_context(self._context), self.runtime)
        return toolset.get_definitions(self.history, [name for name in toolset.names if name not in hidden])

    async def _run_turns(self) -> ReplyStatus:
        history = self.history
        history.status = None
        self._calls.final = None
        for _ in range(history.max_turns):
            if usage.count_tokens(history.usage) >= (history.max_total_tokens or inf):
                return "over_budget"
            if status := await self._run_turn():
                return status
            await self._save()
        return "failed" if history.choice_enforcement == "asked" else "max_turns"

    async def _run_turn(self) -> ReplyStatus | None:
        """Return the status that ends the reply, or None to continue."""
        await self._background.collect_results(0)
        self.history.flush_queue_if_ready()
        may_wait = bool(self._background_timeout) or not self._background.running
        response = await Recovery(self._send_request, self.history, self.toolset, may_wait).get_response()
        self._message = response.message
        reason = response.fields.get("stop_reason")
        rule = STOP_RULES.get(reason, StopRule("failed"))
        self._record_turn(response, rule, reason)
        text = join_text(response.content) if rule.is_recorded else ""
        self._text = "".join([*self._paused_texts, text])
        if self.history.unanswered_calls:
            status = await self._confirm_final_status(await self._calls.answer_new_turn(reason))
            if status or reason == "tool_use":
                self._paused_texts = []
                return status
        if len(self._paused_texts) < rule.max_continuations:
            self._paused_texts.append(text)
            return None
        return await self._handle_end_turn() if rule.status == "done" else rule.status

    async def _confirm_final_status(self, status: ReplyStatus | None) -> ReplyStatus | None:
        """A `final` call doesn't end the reply while a background call's error is unreported."""
        if status == "done":
            await self._background.collect_results(self._background_timeout)
            if any(map(is_error, self.history.late_results)):
                self.history.status = None
                self._calls.final = None
                return None
        return status

    async def _handle_end_turn(self) -> ReplyStatus | None:
        history = self.history
        if history.queued:
            return None
        if history.choice_enforcement == "asked":
            if self._reminder_count == _MAX_REMINDERS:
                return "failed"
            self._reminder_count += 1
            history.request_call_by_prompt()
            return None
        if self._background_timeout and await self._wait_for_late_result():
            self._paused_texts = []
            return None
        return "done"

    async def _wait_for_late_result(self) -> bool:
        return self.history.status != "done" and await self._background.wait_for_result(
            self._background_timeout
        )

    async def _send_request(self, candidate: History) -> Response:
        """A recovery may have changed the tools, or omitted the server call that blocked the queue."""
        tools = self.toolset.get_definitions(candidate)
        record_sent_tools(candidate, tools)
        await self._background.inline_if_unsupported(candidate)
        candidate.flush_queue_if_ready()
        if candidate.messages[-1]["role"] == "assistant" and not candidate.is_sendable:
            candidate.queue_internal_message("[Go on.]")  # the turn that Claude was to continue has ended
            candidate.flush_queue()
        return await self._transport.send(candidate, tools, self._listener, self._add_usage)

    def _add_usage(self, counts: JSONObject) -> None:
        history = self.history
        history.context_tokens = usage.get_context_size(counts) or history.context_tokens
        history.usage = usage.add_usage(history.usage, counts)
        self._usage = usage.add_usage(self._usage, counts)

    def _record_turn(self, response: Response, rule: StopRule, reason: str | None) -> None:
        history = self.history
        if rule.is_recorded:
            paused = rule.max_continuations > 0
            blocks = select_replayable_blocks(response.content, is_continued=paused or reason == "tool_use")
            history.update(
                untrusted=history.untrusted
                or has_untrusted_content(blocks)
                or _has_web_usage(response.usage),
                invalid_inputs=response.invalid_inputs,
                container=(response.fields.get("container") or {}).get("id") or history.container,
            )
            history.add_turn(blocks, paused)
        if rule.status in ("refused", "truncated"):
            history.omit_open_server_calls()
        if reason == "refusal":
            omit_after_refusal(history)
        if reason == "model_context_window_exceeded":
            history.add_note(
                Shrinker(history).shrink_history(self.toolset.get_definitions(history).loaded, 1)
            )

    async def _emit(self, event: Event) -> None:
        # The consumer may never request another event, so save the user's message and each result first.
        if not self._has_emitted or isinstance(event, CallFinished):
            await self._save()
        self._has_emitted = True
        self._span.deactivate()
        try:
            await emit(event)
        finally:
            self._span.activate()

    async def _build_reply(self, status: ReplyStatus) -> Reply:
        if status == "done" and self._background_timeout:
            await self._background.collect_results(inf)  # for the next request
        running = [state.call for state in self._background.running.values()]
        if status == "done" and running:
            status = "running"
        notes, final = self.history.notes, self._calls.final
        self.history.update(status=status, notes=[])
        await self._save()
        return Reply(
            status=status,
            text=self._text,
            value=final and final.value,
            pending=self._calls.pending_calls,
            message=self._message,
            usage=usage.to_sdk_usage(self._usage),
            notes=notes,
            running=running,
            final=final,
        )

    def to_json(self) -> str:
        history = self._calls.create_snapshot()
        if toolset := self.next_toolset:
            toolset.record_names(history)
        return history.to_json(self._message_encoder)

    async def _save(self) -> None:
        """It has no timeout, because an abandoned thread could overwrite a later text."""
        if self._save_hook is None or (text := self.to_json()) == self._saved_text:
            return
        write = self._write_text(self._save_hook, text)
        await (await_uncancellable(write) if self.runtime.on_loop else write)

    async def _write_text(self, hook: SaveHook, text: str) -> None:
        self._saved_text = None
        try:
            await self.runtime.resolve(
                hook(text) if is_async(hook) else await self.runtime.offload(hook, text)
            )
        except Exception as error:
            self._save_error = error
            raise
        self._saved_text = text


def _has_web_usage(response_usage: JSONObject) -> bool:
    """The API may omit web results that code execution has consumed."""
    counts = response_usage.get("server_tool_use") or {}
    return bool(counts.get("web_search_requests") or counts.get("web_fetch_requests"))
