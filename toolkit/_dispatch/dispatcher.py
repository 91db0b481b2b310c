"""`Dispatcher`, the public entry point of the pipeline."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, overload
lazy from concurrent.futures import Executor

lazy from anthropic.types import ToolParam, UserMessageParam
lazy from anthropic.types.beta import BetaUserMessageParam

from toolkit._dispatch.call import ApprovalRequired, Call, Decision, validate_decisions
from toolkit._dispatch.pipeline import ANY_CALLER, BetaResponse, Pipeline, Response, parse_calls
from toolkit._dispatch.scheduler import Scheduler
from toolkit._dispatch.state import (
    Approver,
    CallState,
    Policy,
    ProgressHook,
    ResultHook,
    Settings,
    Turn,
)
from toolkit._model_limits import get_model
from toolkit._options import COUNT, ExceptionClass, Function, as_tuple, validate_options, validate_value
from toolkit._results.truncation import PageStore
from toolkit._runtime.runtimes import ASYNC, SYNC, Runtime, run_sync
from toolkit._runtime.threads import require_running_loop
from toolkit._tools.compiled import CompiledTool
from toolkit._tools.registry import Registry, get_compiled_tools
from toolkit._tools.strict_plan import build_definitions
from toolkit._types import JSONObject
lazy from toolkit._journals.protocol import Journal

Context = Mapping[str, Any] | None
Decisions = Mapping[str, Decision] | None
type Wrapper = Callable[[Callable[[Call], Any]], Callable[[Call], object]]  # `run` is sync or async


class Dispatcher:
    """Runs the calls in a response. Threads and tasks can share it: pass per-user data in `context`.

        results = Dispatcher([check_stock]).dispatch(response, context={"user": user})

    Args:
        tools: A `Registry`, or a list of functions, tools, instances and modules.
        policy: One or more functions of the `Call`. Only `True` allows it.
        approve: Returns the decision on a call needing approval. Without it, `ApprovalRequired` is raised.
        on_result: Receives each `Call` and its `Outcome`, including refused and invalid calls.
        on_progress: Receives the `Call`, and each text that it passes to `progress`.
        journal: Stores claims and results, so that a call runs at most once.
        context: Values for injected parameters. The `context` of `dispatch` overrides them.
        show_errors: The exception types whose text Claude may see, or a dict from each to its message.
        parallel: Whether tools may run concurrently, unless a tool sets its own.
        max_parallel: How many calls of a turn may run at once.
        executor: Where `parallel` tools run, such as a process pool.
        timeout: Seconds after which a call times out. Its work may continue.
        max_result_chars: A longer result is truncated.
        max_turn_chars: The limit on a turn's total result length. With several calls, defaults to 400,000.
        encoders: By class, a function that returns the value to send, or a list of the attributes to send.
        paging: Adds the tool `read_result`, with which Claude reads the rest of a truncated result.
        tabular: Send each list of records with the same keys as `{"columns", "rows"}`.
        wrap: Decorators that wrap each call, such as a transaction.
    """

    def __init__(
        self,
        tools: Registry | Iterable[object],
        *,
        policy: Policy | Iterable[Policy] = (),
        approve: Approver | None = None,
        on_result: ResultHook | None = None,
        on_progress: ProgressHook | None = None,
        journal: Journal | None = None,
        context: Context = None,
        show_errors: Iterable[ExceptionClass] | Mapping[ExceptionClass, str | Function | None] = (),
        parallel: bool = False,
        max_parallel: int = 16,
        executor: Executor | None = None,
        timeout: float | None = None,
        max_result_chars: int = 100_000,
        max_turn_chars: int | None = None,
        encoders: Mapping[type, Function | Sequence[str]] | None = None,
        paging: bool = False,
        tabular: bool = False,
        wrap: Iterable[Wrapper] = (),
    ) -> None:
        pages = PageStore() if paging else None
        self.registry = _create_registry(tools, pages)
        tool_defaults = {
            "encoders": encoders or {},
            "max_result_chars": max_result_chars,
            "parallel": parallel,
            "show_errors": show_errors,
            "tabular": tabular,
            "timeout": timeout,
            "wrap": wrap,
        }
        validate_value("max_parallel", max_parallel, COUNT, ValueError)
        validate_value("max_turn_chars", max_turn_chars or 1, COUNT, ValueError)
        settings = Settings(
            policies=as_tuple(policy),
            approve=approve,
            on_result=on_result,
            on_progress=on_progress,
            journal=journal,
            context=dict(context or {}),
            max_parallel=max_parallel,
            executor=executor,
            max_turn_chars=max_turn_chars,
            pages=pages,
            tool_defaults=validate_options(tool_defaults, ValueError),
        )
        self._pipeline = Pipeline(get_compiled_tools(self.registry), settings)

    def definitions(self, model: str | None = None, *, context: Context = None) -> list[ToolParam]:
        """Return a request's `tools`: those that `allow` permits for `context`, within `model`'s limits."""
        return build_definitions(run_sync(get_offered_tools(self, context, SYNC)), get_model(model).limits)

    async def adefinitions(self, model: str | None = None, *, context: Context = None) -> list[ToolParam]:
        """`definitions`, for async code."""
        return build_definitions(await get_offered_tools(self, context, ASYNC), get_model(model).limits)

    @overload
    def dispatch(
        self,
        response: BetaResponse,
        *,
        context: Context = None,
        decisions: Decisions = None,
        untrusted: bool = False,
    ) -> BetaUserMessageParam | None: ...
    @overload
    def dispatch(
        self,
        response: Response,
        *,
        context: Context = None,
        decisions: Decisions = None,
        untrusted: bool = False,
    ) -> UserMessageParam | None: ...
    def dispatch(
        self,
        response: Response | BetaResponse,
        *,
        context: Context = None,
        decisions: Decisions = None,
        untrusted: bool = False,
    ) -> Mapping[str, object] | None:
        """Return the user message with a result for each call in `response`, or None if it has no call.

        Args:
            response: The SDK's message or its dict. Bare blocks work too, but have no stop reason to check.
            context: Values for injected parameters, such as the user.
            decisions: By call id, the decisions on the calls of an `ApprovalRequired`.
            untrusted: The conversation has untrusted content, so tools that aren't `read_only` need approval.
        """
        return run_sync(_dispatch_response(self, response, SYNC, context, decisions, untrusted))

    @overload
    async def adispatch(
        self,
        response: BetaResponse,
        *,
        context: Context = None,
        decisions: Decisions = None,
        untrusted: bool = False,
    ) -> BetaUserMessageParam | None: ...
    @overload
    async def adispatch(
        self,
        response: Response,
        *,
        context: Context = None,
        decisions: Decisions = None,
        untrusted: bool = False,
    ) -> UserMessageParam | None: ...
    async def adispatch(
        self,
        response: Response | BetaResponse,
        *,
        context: Context = None,
        decisions: Decisions = None,
        untrusted: bool = False,
    ) -> Mapping[str, object] | None:
        """`dispatch`, without blocking the event loop."""
        require_running_loop()
        return await _dispatch_response(self, response, ASYNC, context, decisions, untrusted)


async def get_offered_tools(dispatcher: Dispatcher, context: Context, runtime: Runtime) -> list[CompiledTool]:
    pipeline = get_pipeline(dispatcher)
    hidden = await pipeline.find_hidden_tools(pipeline.merge_context(context), runtime)
    return [tool for tool in pipeline.tools.values() if tool.name not in hidden]


async def _dispatch_response(
    dispatcher: Dispatcher,
    response: Response | BetaResponse,
    runtime: Runtime,
    context: Context,
    decisions: Decisions,
    untrusted: bool,
) -> JSONObject | None:
    pipeline = get_pipeline(dispatcher)
    validated_decisions = validate_decisions(decisions) if decisions else None
    turn = Turn(pipeline.settings, runtime, pipeline.merge_context(context), validated_decisions, untrusted)
    call_states = parse_calls(response, turn)
    if not call_states:
        return None
    await pipeline.process_calls(call_states, turn, Scheduler(runtime))
    return {"role": "user", "content": [call_state.result for call_state in call_states]}


async def call_once(
    dispatcher: Dispatcher,
    name: str,
    input: object,
    runtime: Runtime,
    context: Context = None,
    id: str | None = None,
    **turn_options: Any,
) -> CallState:
    """Dispatch one call from the CLI, an MCP client or the SDK's runner.

    The returned state is completed or pending approval. To apply a decision, pass the same `id`.
    """
    pipeline = get_pipeline(dispatcher)
    turn = Turn(pipeline.settings, runtime, pipeline.merge_context(context), **turn_options)
    block = {"id": id or f"call_{os.urandom(12).hex()}", "name": name, "input": input, "caller": ANY_CALLER}
    call_state = CallState(block, turn)
    with suppress(ApprovalRequired):
        await pipeline.process_calls([call_state], turn, Scheduler(runtime, turn.listener))
    return call_state


def get_pipeline(dispatcher: Dispatcher) -> Pipeline:
    """Return the pipeline, rebuilt if the registry has changed."""
    tools = get_compiled_tools(dispatcher.registry)
    if dispatcher._pipeline.compiled is not tools:
        dispatcher._pipeline = Pipeline(tools, dispatcher._pipeline.settings)
    return dispatcher._pipeline


def copy_with_hooks(dispatcher: Dispatcher, **hooks: Callable[..., object]) -> Dispatcher:
    """Return a copy that uses each of `hooks` that `dispatcher` does not set."""
    settings = dispatcher._pipeline.settings
    missing: Any = {name: hook for name, hook in hooks.items() if getattr(settings, name) is None}
    new_dispatcher = copy(dispatcher)
    new_dispatcher._pipeline = Pipeline(get_compiled_tools(dispatcher.registry), replace(settings, **missing))
    return new_dispatcher


def as_dispatcher(
    tools: Dispatcher | Registry | Iterable[object], like: Dispatcher | None = None
) -> Dispatcher:
    """Return `tools` as a dispatcher. A new one gets the policies and settings of `like`."""
    if isinstance(tools, list | tuple) and len(tools) == 1 and isinstance(tools[0], Dispatcher | Registry):
        tools = tools[0]
    if isinstance(tools, Dispatcher):
        return tools
    if like is None:
        return Dispatcher(tools)
    new_dispatcher = copy(like)
    new_dispatcher.registry = _create_registry(tools, like._pipeline.settings.pages)
    return new_dispatcher


def _create_registry(tools: Registry | Iterable[object], pages: PageStore | None) -> Registry:
    registry = tools if isinstance(tools, Registry) else Registry(tools)
    if pages is None or any(tool.function == pages.read_result for tool in get_compiled_tools(registry)):
        return registry
    return registry.select().add(
        pages.read_result, read_only=True, inline=True, timeout=None, parallel=False, wrap=[]
    )
