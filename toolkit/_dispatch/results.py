"""From a tool's return value or exception to its outcome, by the rules in docs/results.md."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from toolkit._dispatch.call import Outcome
from toolkit._dispatch.state import CallState, log
from toolkit._exceptions import ToolError, flatten_exception
from toolkit._extensions import ADAPTERS, DATABASE_ERRORS, get_error_notes, run_where_queries_work
from toolkit._functions.callables import is_async
from toolkit._functions.commands import COMMAND_FINISHED
from toolkit._results.data import JSON_SCALARS
from toolkit._results.encoder import Encoded, ResultEncoder
from toolkit._results.intermediates import Envelope
from toolkit._results.redaction import Redactor, format_error
from toolkit._results.serializer import UnsupportedResultError
from toolkit._results.sources import QUERY_FAILURES, WAIT_ON_LOOP, SourceError
from toolkit._results.truncation import Page, truncate_text
from toolkit._runtime.interrupts import raise_if_interrupt
from toolkit._runtime.runtimes import ASYNC, SYNC, Runtime, run_sync
from toolkit._tools.compiled import CompiledTool

_RETRY_STOPPED = "The tool ran and may have taken effect. A repeated attempt was then stopped."


class OutcomeEncoder:
    """Encodes the values of one tool. It is picklable."""

    def __init__(self, tool: CompiledTool, redactor: Redactor, is_paged: bool) -> None:
        self._result_function = tool.create_result_callback()
        self._is_command = tool.inputs.is_command
        self._encoder = ResultEncoder(tool, redactor, is_paged)

    async def create_outcome(
        self, value: object, call_state: CallState, context: Mapping[str, object], runtime: Runtime
    ) -> Outcome:
        if type(value) is Page:
            content = value.render(call_state.tool.max_result_chars)
            return Outcome("ok", content, untrusted=value.is_untrusted, source=value)
        try:
            if type(value) is Encoded:  # by a worker process
                return _to_outcome(value.generated_items, value, call_state)
            encoded = await self.encode(is_tabular(call_state), context, value, runtime)
            if encoded.generated_items is None or self._result_function:
                return _to_outcome(value, encoded, call_state)
            return _to_outcome(encoded.generated_items, encoded, call_state)
        except SourceError as failure:
            cause = failure.args[0]
        except ToolError:
            raise
        except Exception as error:
            if not DATABASE_ERRORS.find(type(error)):
                return _create_unencoded_outcome(value, error, call_state)
            cause = error
        if cause is not value and DATABASE_ERRORS.find(type(cause)):
            call_state.has_returned = True  # the function may have committed already
        raise cause

    async def encode(
        self, is_tabular: bool, context: Mapping[str, Any], value: Any, runtime: Runtime = SYNC
    ) -> Encoded:
        if self._result_function:
            value = await self._apply_result_function(value, context, runtime)
        elif value is None and self._is_command:
            value = COMMAND_FINISHED
        elif isinstance(value, BaseException):
            raise SourceError(value)
        if _is_async_iterator(value):
            run_queries = partial(_run_queries, ASYNC)
            return await runtime.wait(self._encoder.encode_stream(value, context, is_tabular, run_queries))
        encode = partial(self._encoder.encode, value, context, is_tabular)
        if type(value) in JSON_SCALARS:
            return encode()
        return await _run_queries(runtime, encode)

    async def _apply_result_function(
        self, value: object, context: Mapping[str, object], runtime: Runtime
    ) -> object:
        if type(value) is Envelope:
            if value.is_notice:
                return value
            return value._replace(body=await self._apply_result_function(value.body, context, runtime))
        assert self._result_function
        function = self._result_function.bind(context, {}, value)
        if is_async(self._result_function.function):
            return await runtime.resolve(function())
        return await _run_queries(runtime, function)


def is_tabular(call_state: CallState) -> bool:
    """False for code execution callers and MCP clients, which parse the result."""
    return call_state.tool.tabular and not (call_state.turn.plain_schemas or call_state.is_from_code)


def _to_outcome(value: object, encoded: Encoded, call_state: CallState) -> Outcome:
    result, pages = encoded.result, call_state.turn.settings.pages
    if pages:
        result = result._replace(store=pages.create_store(call_state.tool.untrusted))
    content = result.render(call_state.tool.max_result_chars)
    return Outcome("error" if encoded.is_error else "ok", content, _get_body(value), source=result)


def _create_unencoded_outcome(value: object, error: Exception, call_state: CallState) -> Outcome:
    if isinstance(error, UnsupportedResultError):
        description = str(error)
    else:
        log.exception("The result of %s (call %s) can't be encoded", call_state.tool.name, call_state.id)
        description = type(_get_body(value)).__name__
    subject = "It" if call_state.user_answer else "The tool did run, but what it returned"
    return Outcome("error", f"{subject} could not be encoded: {description}", value, error)


def _get_body(value: object) -> object:
    return value.body if type(value) is Envelope else value


async def _run_queries[T](runtime: Runtime, function: Callable[[], T]) -> T:
    """Call a function that may query. If a query fails, the call's writes may be lost too, so it fails."""
    waiter = runtime.to_sync() if runtime.on_loop else runtime
    failures: list[BaseException] = []
    with WAIT_ON_LOOP.set(lambda awaitable: run_sync(waiter.wait(awaitable))), QUERY_FAILURES.set(failures):
        try:
            if runtime.on_loop:
                return await run_where_queries_work(function)
            return function()
        finally:
            if failures:
                raise SourceError(failures[0])


def _is_async_iterator(value: object) -> bool:
    """A proxy has every method, and a class with an adapter may iterate only to fetch further pages."""
    if not (hasattr(type(value), "__anext__") and hasattr(value.__class__, "__anext__")):
        return False
    return not ADAPTERS.find(value.__class__)


def create_error_outcome(call_state: CallState, error: BaseException, summary: str) -> Outcome:
    """Return the outcome of a call that raised `error`. Call it outside the `except` block.

    The state decides whether the call was denied and whether it ran, since `wrap` and `PerCall` can replace
    an exception. An interrupt propagates.
    """
    raise_if_interrupt(error)
    if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
        error = error.__cause__  # PEP 479 replaced it when it left a coroutine
    error = call_state.denial or error
    members = flatten_exception(error)
    text = "\n".join(dict.fromkeys(_describe_error(call_state, member, summary) for member in members))
    ran: bool | None = call_state.invocation_count > 0
    status: Any = members[0].outcome_status if isinstance(members[0], ToolError) else "error"
    if call_state.has_unknown_effect:
        status, ran = "unknown", None
    elif ran and (call_state.denial or status != "error"):
        status, text = "error", f"{_RETRY_STOPPED} {text}"
    return Outcome(status, truncate_text(text, call_state.tool.max_result_chars), exception=error, ran=ran)


def _describe_error(call_state: CallState, error: BaseException, summary: str) -> str:
    """Return the redacted text that Claude reads. An error that is not in `show_errors` is masked."""
    tool = call_state.tool
    text = format_error(error, tool.show_errors, Redactor(None, tool.reveal))
    if text is None:
        log.error("Tool %s failed (call %s)", tool.name, call_state.id, exc_info=error)
        text = (  # the message may contain a password or another user's data
            f"The tool {summary}: {type(error).__name__}. "
            f"The details are in the application's log, under call {call_state.id}."
        )
    elif not isinstance(error, ToolError):
        log.info("Tool %s refused (call %s)", tool.name, call_state.id, exc_info=error)
    elif call_state.has_unknown_effect and error.__cause__:
        log.error("Tool %s gave no answer (call %s)", tool.name, call_state.id, exc_info=error)
    return " ".join([text, *get_error_notes(error)])
