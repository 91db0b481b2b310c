"""Adapting tools to the anthropic SDK's `tool_runner`."""

import asyncio
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from anthropic.lib.tools import (
    BetaAsyncBuiltinFunctionTool,
    BetaBuiltinFunctionTool,
    BetaFunctionToolResultType,
    ToolError,
)
from anthropic.types.beta import BetaToolUnionParam

from toolkit._dispatch.dispatcher import Dispatcher, as_dispatcher, call_once, get_pipeline
from toolkit._exceptions import DefinitionError
from toolkit._runtime.runtimes import ASYNC, SYNC, Runtime, run_sync
from toolkit._tools.registry import Registry

__all__ = ["runner_tools"]


def runner_tools(
    tools: Dispatcher | Registry | Iterable[object],
    *,
    model: str | None = None,
    context: Mapping[str, Any] | None = None,
) -> list[RunnerTool]:
    """Return the `tools` for a sync or an async runner. Calls still pass through validation and policy."""
    dispatcher = as_dispatcher(tools)
    _reject_call_id_features(dispatcher)
    return [
        RunnerTool(dispatcher, definition, context)
        for definition in dispatcher.definitions(model, context=context)
    ]


def _reject_call_id_features(dispatcher: Dispatcher) -> None:
    pipeline = get_pipeline(dispatcher)
    has_untrusted = any(tool.untrusted for tool in pipeline.tools.values())
    reasons = []
    for name, tool in pipeline.tools.items():
        if tool.approval:
            reasons.append(f"{name} needs approval")
        elif has_untrusted and tool.requires_approval_if_untrusted:
            reasons.append(f"{name} needs approval after an untrusted result")
    if pipeline.settings.journal is not None:
        reasons.append("The dispatcher has a journal")
    if reasons:
        raise DefinitionError(
            *(f"{reason}, but the SDK's runner passes no call id. Use Conversation." for reason in reasons)
        )


@dataclass(eq=False, repr=False)
class RunnerTool(BetaBuiltinFunctionTool, BetaAsyncBuiltinFunctionTool):
    """Both runners accept it, so `call` returns either the content or an awaitable."""

    _dispatcher: Dispatcher
    _definition: BetaToolUnionParam
    _context: Mapping[str, Any] | None

    def to_dict(self) -> BetaToolUnionParam:
        return self._definition

    def call(self, input: object) -> Any:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return run_sync(self._run_call(input, SYNC))
        # A running loop doesn't prove that the runner is async: notebooks have one too.
        return _DeferredCall(self, input)

    async def _run_call(self, input: object, runtime: Runtime) -> BetaFunctionToolResultType:
        result = (await call_once(self._dispatcher, self.name, input, runtime, self._context)).result
        content: BetaFunctionToolResultType = result["content"]
        if result.get("is_error"):
            raise ToolError(content)
        return content


@dataclass(eq=False)  # hashable, for `asyncio.gather`
class _DeferredCall:
    """Runs when an async runner awaits it, or when a sync runner iterates it."""

    tool: RunnerTool
    input: object

    def __await__(self) -> Generator[Any, None, BetaFunctionToolResultType]:
        return self.tool._run_call(self.input, ASYNC).__await__()

    def __iter__(self) -> Iterator[object]:
        content = run_sync(self.tool._run_call(self.input, SYNC))
        return iter([{"type": "text", "text": content}] if isinstance(content, str) else content)
