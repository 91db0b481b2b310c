"""Invoking a tool's function and encoding its value, on the thread or task that the scheduler chose.

From the outside in: the request's savepoint, `wrap`, the `PerCall` values, then the loaders, `allow`, the
function and the encoder.
"""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from functools import cached_property, partial
from time import perf_counter
from types import CoroutineType
from typing import Any

from toolkit._dispatch.call import Call, Outcome
from toolkit._dispatch.claims import record_outcome
from toolkit._dispatch.context import PerCall, enter_value
from toolkit._dispatch.hooks import copy_call, copy_value
from toolkit._dispatch.permissions import PermissionCheck, check_permissions
from toolkit._dispatch.results import OutcomeEncoder, create_error_outcome, is_tabular
from toolkit._dispatch.state import CallState, Settings
from toolkit._exceptions import DefinitionError, DryRunExit, NotRun, OutcomeUnknown
from toolkit._extensions import WRITE_GUARDS, get_framework, is_framework_imported
from toolkit._functions.callables import call_method, is_async
from toolkit._results.redaction import Redactor
from toolkit._runtime.interrupts import unwrap_captured
from toolkit._runtime.runtimes import (
    ASYNC,
    SYNC,
    Runtime,
    Work,
    capture_call,
    isolate_in_savepoints,
    run_sync,
)
from toolkit._tools.compiled import CompiledTool
lazy from toolkit._dispatch.executors import call_remotely, is_remote

type Execute = Callable[[CallState, Runtime], Work[None]]
type Run = Callable[[Call], Any]  # sync or async

_FAILED_AFTER_RETURN = "failed after its function had returned, and may have taken effect"


async def execute_call(call_state: CallState, runtime: Runtime) -> None:
    """Run and complete a call. On its own thread or task, it also journals a result after the timeout."""
    call_error = None
    try:
        outcome = await invoke_tool(call_state, runtime)
        outcome.ran = call_state.invocation_count > 0
        outcome.from_user = call_state.user_answer is not None
    except BaseException as error:
        call_error = error
    if call_error is not None:
        summary = _FAILED_AFTER_RETURN if call_state.has_returned else "failed"
        outcome = create_error_outcome(call_state, call_error, summary)
    if call_state.current_preview is not None:
        call_state.call.preview = call_state.current_preview
    outcome.duration = perf_counter() - call_state.started_at
    outcome = call_state.complete(outcome)
    if call_state.is_claimed:
        await record_outcome(call_state, outcome, runtime)


def invoke_tool(call_state: CallState, runtime: Runtime) -> Work[Outcome]:
    """Awaiting the result raises what the function, `wrap` or a `PerCall` raises."""
    route = call_state.route
    work = route.wrap.invoke(call_state, runtime) if route.wrap else route.start_attempt(call_state, runtime)
    framework = call_state.turn.framework
    if framework is None or (runtime.on_loop and not route.is_async):  # an `inline` tool can't query
        return work
    work = framework.await_in_savepoints(work, runtime.on_loop)
    return framework.run_as_request(work) if runtime.on_loop else work


class Route:
    """An entry of a dispatcher's routing table: a tool, and how to invoke it."""

    def __init__(self, tool: CompiledTool, settings: Settings) -> None:
        self.tool = tool
        self.keys = tool.get_context_keys()
        self.executor = settings.executor if tool.parallel else None
        # `background_after` implies `parallel`.
        self.may_be_concurrent = tool.parallel or tool.timeout is not None
        self.is_remote = self.executor is not None and is_remote(self.executor)
        self.is_async_tool = tool.is_async and not self.is_remote  # waiting for a worker process blocks
        self.wrap = _WrapChain(self) if tool.wrap else None
        self.is_async = self.wrap.is_async if self.wrap else self.is_async_tool  # it requires an event loop
        self._function = partial(call_method, tool.function) if tool.inputs.takes_instance else tool.function
        self._is_paged = settings.pages is not None
        self._redactor = Redactor(tool.name, tool.reveal)
        self._has_checks = tool.inputs.requires_loading or bool(tool.guards.all)
        self._has_default_encoding = not (tool.result or tool.encoders)

    @cached_property
    def encoder(self) -> OutcomeEncoder:
        return OutcomeEncoder(self.tool, self._redactor, self._is_paged)

    def start_attempt(self, call_state: CallState, runtime: Runtime) -> Work[Outcome]:
        """Return the work inside `wrap`. It moves to an event loop if it needs one."""
        if self.is_async_tool and not runtime.on_loop:
            return runtime.wait(self.start_attempt(call_state, ASYNC))
        if call_state.injected and PerCall in map(type, call_state.injected.values()):
            return self._run_in_contexts(call_state, runtime)
        return self._run(call_state, runtime, call_state.injected)

    async def _run_in_contexts(self, call_state: CallState, runtime: Runtime) -> Outcome:
        """Enter each `PerCall`, and then the guards against discarded writes."""
        injected = call_state.injected
        with ExitStack() as after_close:
            async with AsyncExitStack() as stack:
                try:
                    values = {
                        key: await enter_value(value, stack, runtime) for key, value in injected.items()
                    }
                    for key, value in values.items():
                        if value is not injected[key] and (guard := WRITE_GUARDS.find(type(value))):
                            stack.enter_context(guard(value, after_close))
                    return await self._run(call_state, runtime, values)
                except BaseException as error:
                    suppressed_error = error
                    raise
            raise suppressed_error  # the call failed, even if a context manager suppressed that

    async def _run(self, call_state: CallState, runtime: Runtime, injected: dict[str, object]) -> Outcome:
        arguments = call_state.arguments
        if self._has_checks or call_state.displayed_snapshot:
            arguments = await PermissionCheck(call_state, injected, runtime).authorize()
        if call_state.user_answer:
            return await self.encoder.create_outcome(
                call_state.user_answer.value, call_state, injected, runtime
            )
        if self.wrap:  # a retry must not see what an earlier attempt mutated
            arguments = _copy_inputs(arguments, call_state.arguments)
        positional, keywords = self.tool.inputs.bind(arguments, injected)
        if not call_state.accepts_invocations:
            raise RuntimeError(f"run() was called for call {call_state.id} after its wrap= had returned.")
        call_state.invocation_count += 1
        try:
            if self.is_remote:
                value = self._call_remotely(
                    partial(self._function, *positional, **keywords), call_state, injected
                )
            else:
                value = self._function(*positional, **keywords)
            if runtime.on_loop and type(value) is CoroutineType:  # the usual case of `resolve`, but faster
                value = await value
            if type(value) is not str:
                value = await runtime.resolve(value)
        except NotRun:
            call_state.invocation_count -= 1  # an imported tool did not send its request
            raise
        except OutcomeUnknown:
            call_state.has_unknown_effect = True
            raise
        # Fast path: short text needs only redaction.
        if type(value) is str and self._has_default_encoding and value.isascii() and value.strip():
            text = self._redactor.redact_text(value)
            if len(text) <= self.tool.max_result_chars:
                return Outcome("ok", text, value)
        return await self.encoder.create_outcome(value, call_state, injected, runtime)

    def _call_remotely(
        self, function: Callable[[], object], call_state: CallState, injected: Mapping[str, object]
    ) -> object:
        context = {key: injected[key] for key in self.keys.for_results if key in injected}
        encode = partial(self.encoder.encode, is_tabular(call_state), context)
        assert self.executor
        return call_remotely(self.executor, self.tool, function, encode)


def _copy_inputs(arguments: dict[str, object], inputs: dict[str, object]) -> dict[str, object]:
    """Copy the arguments that are validated `inputs`, but not the entities that were loaded from them."""
    return {
        name: copy_value(value) if value is inputs.get(name) else value for name, value in arguments.items()
    }


class _WrapChain:
    """Applies a tool's `wrap` decorators to `run(call)` once, so that they keep their state between calls.

    Each `call` carries a closure over its own `CallState`, so `run` works on any thread.
    """

    def __init__(self, route: Route) -> None:
        """Try the sync and the async `run`, and keep the one whose kind the decorators preserve."""
        self._route = route

        def run(call: Call) -> object:
            # Without a savepoint, a failed query that the tool caught would silently abort the transaction.
            return run_sync(isolate_in_savepoints(call._run_attempt(False)))

        async def arun(call: Call) -> object:
            if route.is_async_tool:
                return await call._run_attempt(True)
            if framework := get_framework():
                return unwrap_captured(
                    await framework.run_on_request_thread(partial(capture_call, run, call))
                )
            return await ASYNC.offload(run, call)

        # A decorator that accepts both kinds may open a transaction, which a framework rejects on a loop.
        prefers_async = route.is_async_tool and not is_framework_imported()
        for undecorated in (arun, run) if prefers_async else (run, arun):
            self._undecorated: Run = undecorated
            self._decorated: Any = undecorated
            for decorator in reversed(route.tool.wrap):
                self._decorated = decorator(self._decorated)
            self.is_async = is_async(self._decorated)
            if self.is_async == is_async(undecorated):
                return
        cause = "its wrap= mixes plain and async decorators."
        raise DefinitionError(route.tool.create_problem(cause, "Use one kind."))

    async def invoke(self, call_state: CallState, runtime: Runtime) -> Outcome:
        if self.is_async and not runtime.on_loop:
            return await runtime.wait(self.invoke(call_state, ASYNC))
        if call_state.user_answer:  # no decorator may cache or replace it
            await check_permissions(self.invoke, call_state, runtime)
            value = call_state.user_answer.value
        else:
            value = await self._call(self._decorated, call_state, runtime)
            if not call_state.invocation_count:
                if call_state.denial:  # a decorator caught it
                    raise call_state.denial
                # `allow` also applies to a cached value.
                await check_permissions(partial(self._call, self._undecorated), call_state, runtime)
            if call_state.is_dry_run:
                raise DryRunExit
            if type(value) is Outcome:
                return replace(value)  # a cache may share it between calls
        return await self._route.encoder.create_outcome(value, call_state, call_state.turn.context, runtime)

    async def _call(self, run: Run, call_state: CallState, runtime: Runtime) -> object:
        sync_runtime = runtime
        if runtime.on_loop:  # an `inline` tool blocks the caller's loop, so it can't wait for that loop
            sync_runtime = runtime.to_sync() if self.is_async else SYNC

        async def run_attempt(on_loop: bool) -> Outcome:
            outcome = await self._route.start_attempt(call_state, ASYNC if on_loop else sync_runtime)
            call_state.has_returned = True
            return outcome

        call = copy_call(call_state.call)
        call._run_attempt = run_attempt
        try:
            return await runtime.resolve(run(call))
        finally:
            call_state.accepts_invocations = False
