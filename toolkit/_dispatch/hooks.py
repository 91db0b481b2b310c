"""Calling the application's policies and hooks, which fail closed and can't modify a call."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from operator import attrgetter
from typing import Any

from toolkit._dispatch.call import Call, Outcome
from toolkit._dispatch.outcomes import create_denied_outcome
from toolkit._dispatch.state import CallState, log
from toolkit._exceptions import ToolError
from toolkit._results.data import JSON_SCALARS
from toolkit._runtime.interrupts import Captured, raise_if_interrupt
from toolkit._runtime.runtimes import Runtime, isolate_in_savepoints

_get_field_values = attrgetter(*Call.__match_args__)


async def call_hook(
    hook: Callable[..., object], runtime: Runtime, call: Call, *arguments: object
) -> Captured:
    """Return the hook's value and exception. Only an interrupt propagates."""

    async def invoke() -> object:
        return await runtime.resolve(hook(call, *arguments))

    try:
        return await isolate_in_savepoints(invoke()), None
    except BaseException as error:
        hook_error = error
    raise_if_interrupt(hook_error)
    if not isinstance(hook_error, ToolError):
        log.error("A hook failed for %s (call %s)", call.name, call.id, exc_info=hook_error)
    return None, hook_error


async def apply_policy(call_state: CallState) -> Outcome | None:
    """Return a denial unless every policy returns `True`."""
    for policy in call_state.turn.settings.policies:
        value, error = await call_hook(policy, call_state.turn.runtime, copy_call(call_state.call))
        if value is not True:
            call_state.log_event("a policy denied it")
            reason = "the application's policy does not allow this call."
            return create_denied_outcome(reason, error, reveal=call_state.tool.reveal)
    return None


def copy_call(call: Call) -> Call:
    """Return a copy through which a hook can't mutate what the approver or the function receives."""
    copied = Call(*_get_field_values(call))  # five times as fast as `replace`
    copied.arguments = frozendict(copy_value({**call.arguments}))
    copied.input = copy_value(call.input)
    return copied


def copy_value(value: Any) -> Any:
    """Return a deep copy. A sentinel keeps its identity, as does an object that can't be copied."""
    cls: Any = type(value)
    if cls in JSON_SCALARS:
        return value
    if cls is dict:
        return {key: copy_value(item) for key, item in value.items()}
    if cls is list:
        return [copy_value(item) for item in value]
    is_sentinel = cls.__eq__ is object.__eq__ and not getattr(value, "__dict__", None)
    if not is_sentinel:
        with suppress(Exception):
            return deepcopy(value)
    return value
