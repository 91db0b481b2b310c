"""A tool's `allow` and `preview`. They receive entities, so they run where the tool does, after its loaders.

Both fail closed: only `True` allows, and an exception or a missing parameter denies the call.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from copy import copy
from functools import partial
from operator import attrgetter

from toolkit._dispatch.context import CallContext, call_function, enter_value, load_arguments
from toolkit._dispatch.hooks import copy_value
from toolkit._dispatch.outcomes import ARGUMENTS_CHANGED, NOT_PERMITTED, create_denied_outcome
from toolkit._dispatch.state import CallState, log
from toolkit._exceptions import CallDenied, DryRunExit, EntityNotFound, ToolError, flatten_exception
from toolkit._extensions import get_framework
from toolkit._functions.binding import Callback
from toolkit._runtime.interrupts import raise_if_interrupt
from toolkit._runtime.runtimes import Runtime, isolate_in_savepoints, run_sync
from toolkit._text import replace_surrogates
from toolkit._tools.compiled import CompiledTool


class PermissionCheck:
    """Loads the entities of one attempt of a call, and evaluates its `allow` and `preview`."""

    def __init__(self, call_state: CallState, injected: Mapping[str, object], runtime: Runtime) -> None:
        self._call_state = call_state
        self._tool = call_state.tool
        self._injected = injected
        self._runtime = runtime
        self._arguments = call_state.arguments
        self._loaded_names: set[str] = set()

    async def authorize(self) -> dict[str, object]:
        """Return the arguments with their entities. A denial is recorded in the state, and then raised."""
        call_state = self._call_state
        call_state.denial = None
        call_state.passed_checks = False
        try:
            # Those that need only the context come first, so that no loader reveals which entities exist.
            for allow in sorted(self._tool.guards.allow, key=attrgetter("requires_input")):
                if await self._evaluate(allow, NOT_PERMITTED) is not True:
                    raise self._create_denial(NOT_PERMITTED)
            if self._tool.guards.preview and (call_state.is_dry_run or call_state.call.preview is not None):
                await self._check_preview(self._tool.guards.preview)
            call_state.passed_checks = True
            if call_state.is_dry_run:
                raise DryRunExit
            if not call_state.user_answer:
                await self._load(self._tool.inputs.names)
            if not call_state.invocation_count and has_changed_arguments(call_state):
                raise self._create_denial(ARGUMENTS_CHANGED)
        except (CallDenied, EntityNotFound) as denial:
            call_state.denial = denial
            raise
        return self._arguments

    async def _check_preview(self, callback: Callback) -> None:
        """Deny the call if the preview of the arguments that the approver saw has changed."""
        call_state = self._call_state
        preview = unedited_preview = await self._render_preview(callback)
        if call_state.state_before_edit:
            unedited_check = PermissionCheck(call_state.state_before_edit, self._injected, self._runtime)
            unedited_preview = await unedited_check._render_preview(callback)
        if call_state.call.preview not in (None, unedited_preview):
            raise self._create_denial("what this call would do has changed since it was put up for approval.")
        call_state.current_preview = preview

    async def _render_preview(self, callback: Callback) -> str:
        return replace_surrogates(
            str(await self._evaluate(callback, "the application's preview of it failed."))
        )

    async def _evaluate(self, callback: Callback, failure_reason: str) -> object:
        """Call `allow` or `preview`. It shares entities with the function, and gets copies of the input."""
        await self._load(callback.parameters)
        input_names = self._call_state.call.arguments.keys() - self._tool.inputs.loads.keys()
        copies = {
            name: copy_value(value)
            for name, value in self._arguments.items()
            if name in input_names and name in callback.parameters
        }
        try:
            return await call_function(callback.bind(self._injected, self._arguments | copies), self._runtime)
        except Exception as error:
            if not isinstance(error, ToolError):
                log.exception(
                    "The allow or preview of %s failed (call %s)", self._tool.name, self._call_state.id
                )
            raise self._create_denial(failure_reason, error) from error

    async def _load(self, names: Iterable[str]) -> None:
        if self._tool.inputs.requires_loading:
            missing_names = set(names) - self._loaded_names
            effective = self._call_state.call.arguments
            self._arguments = await load_arguments(
                self._tool.inputs, self._arguments, self._injected, self._runtime, missing_names, effective
            )
            self._loaded_names |= missing_names

    def _create_denial(self, reason: str, error: Exception | None = None) -> CallDenied:
        return CallDenied(
            create_denied_outcome(reason, error, self._tool.show_errors, self._tool.reveal).content
        )


def has_changed_arguments(call_state: CallState) -> bool:
    """Whether the call was displayed for approval with other arguments."""
    displayed = call_state.displayed_snapshot
    return displayed is not None and displayed != call_state.call._take_snapshot()


async def check_permissions(
    invoke: Callable[[CallState, Runtime], Awaitable[object]], call_state: CallState, runtime: Runtime
) -> None:
    """Raise unless the checks have passed, or pass in a dry run, in which `invoke` skips the function."""
    guards = call_state.tool.guards
    if call_state.passed_checks or not guards.all:
        return
    dry_run = copy(call_state)
    dry_run.is_dry_run = True
    dry_run.user_answer = None
    dry_run.injected = {
        key: value for key, value in call_state.injected.items() if key in guards.context_keys
    }
    errors = []
    try:
        await invoke(dry_run, runtime)
    except BaseException as error:
        if not dry_run.passed_checks:
            call_state.denial = dry_run.denial
            raise
        errors = flatten_exception(error)
    for cleanup_error in errors:
        if not isinstance(cleanup_error, DryRunExit):
            raise_if_interrupt(cleanup_error)
            log.error("Cleanup after the dry run of call %s failed", call_state.id, exc_info=cleanup_error)
    call_state.passed_checks = True
    call_state.current_preview = dry_run.current_preview


async def find_hidden_tools(tools: list[CompiledTool], context: CallContext, runtime: Runtime) -> set[str]:
    """Return the names of the `tools` whose `allow` denies `context`, whatever the input."""
    if not tools:
        return set()
    framework = get_framework()
    if framework and runtime.on_loop:  # one thread switch for all tools
        find = partial(run_sync, find_hidden_tools(tools, context, runtime.to_sync()))
        return await framework.run_as_request(framework.run_on_request_thread(find))
    async with AsyncExitStack() as stack:
        return await isolate_in_savepoints(_check_visibility(tools, context.raw_values, runtime, stack))


async def _check_visibility(
    tools: list[CompiledTool], context: Mapping[str, object], runtime: Runtime, stack: AsyncExitStack
) -> set[str]:
    """Many tools share an `allow`, which may query, so its result is cached for each set of arguments."""
    entered: dict[str, object] = {}
    cache: dict[object, tuple[bool, object]] = {}  # a value keeps the objects in its key alive

    async def is_allowed(tool: CompiledTool, allow: Callback) -> bool:
        for name in allow.context_keys:
            if name in context and name not in entered:
                entered[name] = await enter_value(context[name], stack, runtime)
        arguments: dict[str, object] = {}
        if tool.inputs.requires_loading:
            arguments = await load_arguments(tool.inputs, {}, entered, runtime, allow.parameters)
        bound = allow.bind(entered, arguments)
        key = (*map(id, (bound.func, *bound.args, *bound.keywords.values())), *bound.keywords)
        if key not in cache:
            cache[key] = False, bound  # remains if it raises
            cache[key] = await call_function(bound, runtime) is True, bound
        return cache[key][0]

    async def is_visible(tool: CompiledTool) -> bool:
        try:
            for allow in tool.guards.context_only_checks:
                if not await is_allowed(tool, allow):
                    return False
        except Exception as error:
            if not isinstance(error, ToolError):
                log.exception("The allow of %s failed, so the tool is not offered", tool.name)
            return False
        return True

    return {tool.name for tool in tools if not await is_visible(tool)}
