"""Reports a call's progress and outcome to the application's hooks, a stream's listener and the tracer.

Spans follow OpenTelemetry's GenAI conventions. They contain no arguments, results or error text.
"""

import logging
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from types import CoroutineType
from typing import Any

from toolkit._dispatch.call import CallProgress, Listener
from toolkit._dispatch.hooks import call_hook
from toolkit._dispatch.invocation import Execute, execute_call
from toolkit._dispatch.state import CallState, log
from toolkit._runtime.runtimes import Runtime, run_sync
from toolkit._runtime.threads import start_thread
from toolkit._text import replace_surrogates

MAX_TEXT_CHARS = 1000
MAX_BUFFERED_TEXTS = 100

_reporter: ContextVar[Callable[[str], None] | None] = ContextVar("progress_reporter", default=None)


def progress(text: str) -> None:
    """Report the progress of the current call. Outside a call, it does nothing.

    `on_progress`, a stream's reader and an MCP client receive `text`. Claude never does.

        progress(f"{done} of {total} files")
    """
    if report := _reporter.get():
        report(text)


def find_trace_module() -> Any:
    """Return `opentelemetry.trace`, or None unless a tracer provider is configured."""
    trace = sys.modules.get("opentelemetry.trace")
    # `get_tracer_provider` reads the environment, which would add a third to the time of a call.
    if trace is None or getattr(trace, "_TRACER_PROVIDER", True) is None:
        return None
    return trace if hasattr(trace, "get_tracer") else None  # another thread may still be importing it


def is_traced() -> bool:
    return find_trace_module() is not None or log.isEnabledFor(logging.DEBUG)


def observe_call(call_state: CallState, location: str, wake_scheduler: Callable[[], None]) -> Execute:
    """Start the span, and return an `execute_call` that activates it and the progress reporter."""
    call_state.log_event(f"it starts on {location}")
    span = call_state.span = _create_span(call_state)
    reporter = _reporter.get()  # by default, a nested call reports to the outer one
    if call_state.turn.listener or call_state.turn.settings.on_progress or call_state.can_run_in_background:
        texts = call_state.progress_texts = deque(maxlen=MAX_BUFFERED_TEXTS)
        reporter = partial(_report_progress, call_state, texts, wake_scheduler)

    async def execute(call_state: CallState, runtime: Runtime) -> None:
        with _reporter.set(reporter), _activate_span(span):
            await execute_call(call_state, runtime)

    return execute


def _report_progress(call_state: CallState, texts: deque[str], wake: Callable[[], None], text: str) -> None:
    """Call a sync `on_progress` immediately, and buffer `text` for `forward_progress`."""
    if call_state.is_completed:
        return
    text = replace_surrogates(str(text)[:MAX_TEXT_CHARS])
    hook = call_state.turn.settings.on_progress
    if hook and not (call_state.async_progress_hook or call_state.has_progress_hook_failed):
        try:
            returned = hook(call_state.call, text)
            if isinstance(returned, CoroutineType):
                returned.close()
                call_state.async_progress_hook = hook
        except Exception:
            log.exception("on_progress failed, and is disabled for call %s", call_state.id)
            call_state.has_progress_hook_failed = True
    texts.append(text)
    wake()


async def forward_progress(call_state: CallState, listener: Listener | None) -> None:
    """Pass the buffered texts to an async `on_progress` and to `listener`."""
    texts = call_state.progress_texts
    if not texts:
        return
    for text in [texts.popleft() for _ in range(len(texts))]:
        if call_state.async_progress_hook:
            await call_hook(call_state.async_progress_hook, call_state.turn.runtime, call_state.call, text)
        if listener:
            await listener(CallProgress(call_state.call, text))


async def audit_calls(call_states: list[CallState], runtime: Runtime) -> None:
    """End the span and call `on_result`, once for each completed call."""
    for call_state in call_states:
        if call_state.is_completed and not call_state.was_audited:
            call_state.was_audited = True
            if is_traced():
                _end_span(call_state)
            if on_result := call_state.turn.settings.on_result:
                await call_hook(on_result, runtime, call_state.call, call_state.outcome)


def audit_when_done(call_state: CallState, future: Future[Any]) -> None:
    runtime = call_state.turn.runtime.to_sync()

    def start_audit(_: object) -> None:
        if not call_state.was_audited and (call_state.span or call_state.turn.settings.on_result):
            start_thread(lambda: run_sync(audit_calls([call_state], runtime)))

    if future.done():  # a finished task runs a new callback only if its loop runs again
        start_audit(future)
    else:
        future.add_done_callback(start_audit)


def _create_span(call_state: CallState) -> Any:
    """Return None unless a tracer provider is configured."""
    trace = find_trace_module()
    if trace is None:
        return None
    name = call_state.logged_name
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_state.id,
        "gen_ai.tool.type": "function",
    }
    return trace.get_tracer("toolkit").start_span(f"execute_tool {name}", attributes=attributes)


def _activate_span(span: object) -> Any:
    if span is None:
        return nullcontext()
    return find_trace_module().use_span(span, record_exception=False, set_status_on_exception=False)


def _end_span(call_state: CallState) -> None:
    outcome = call_state.outcome
    source = "the journal" if outcome.replayed else f"{outcome.duration:.3f} s"
    call_state.log_event(f"it ends as {outcome.status} (ran: {outcome.ran}; {source})")
    span = call_state.span or _create_span(call_state)
    if span is None:
        return
    if outcome.status != "ok":
        has_exception = outcome.status == "error" and outcome.exception is not None
        span.set_attribute(
            "error.type", type(outcome.exception).__name__ if has_exception else outcome.status
        )
        span.set_status(find_trace_module().StatusCode.ERROR)
    span.end()
