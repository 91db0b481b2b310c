"""Decorators that are stacked above `@tool` always run."""

import functools

import pytest
from support.calls import dispatch_sync, get_return_value, make_tool_use
from support.decorated import GUARDED

from toolkit import (
    DefinitionError,
    Dispatcher,
    Registry,
    default_registry,
    tool,
)


@pytest.mark.parametrize("wraps", ["@functools.wraps(function)", ""])
def test_guard_above_tool_decorator_runs(load_module, wraps):
    module = load_module(GUARDED.format(wraps=wraps))
    for tools in (default_registry, module.registry):
        assert (
            dispatch_sync(Dispatcher(tools), make_tool_use("wipe", {"table": "t"}))[0]["content"]
            == "admins only"
        )


@pytest.mark.parametrize(
    "stacking", ["direct", "via function", "via guarding function", "bare wrapper below"]
)
def test_guard_in_factory_function_runs(stacking):
    registry = Registry()

    def register(function):
        return registry.tool(function, name="wipe")

    def identity(function):
        return function

    top, middle, bottom = {
        "direct": (guard_without_wraps, registry.tool, identity),
        "via function": (guard_without_wraps, register, identity),
        "via guarding function": (
            lambda function: guard_without_wraps(register(function)),
            identity,
            identity,
        ),
        "bare wrapper below": (guard_without_wraps, register, lambda function: lambda: function()),
    }[stacking]

    def define_tool():
        @top
        @middle
        @bottom
        def wipe():
            return "wiped"

    define_tool()
    assert get_return_value(registry["wipe"], {}) == ["guarded", "wiped"]


def test_unreachable_guard_raises_definition_error():
    @(lambda function: functools.wraps(function)(lambda: "guarded"))
    @tool(tags="x")
    def wipe():
        return "wiped"

    guarded, wipe = wipe, None
    with pytest.raises(DefinitionError, match="stacked above"):
        Dispatcher(default_registry)
    assert get_return_value(Registry([guarded])["wipe"], {}) == "guarded"


def test_functions_defined_in_loop_are_distinct_tools():
    registry = Registry()
    for n in range(3):

        @registry.tool(name=f"direct{n}")
        def call_directly(n=n):
            return n

        @(lambda function, n=n: registry.tool(function, name=f"indirect{n}"))
        def call_indirectly(n=n):
            return n

    assert [get_return_value(registered_tool, {}) for registered_tool in registry] == [0, 0, 1, 1, 2, 2]


def test_stacked_registry_decorators_register_local_function_in_both():
    first, second = Registry(), Registry()

    @first.tool
    @second.tool()
    def ping():
        return "pong"

    assert get_return_value(first["ping"], {}) == get_return_value(second["ping"], {}) == "pong"


def test_sync_wrapper_around_async_function_is_awaited(dispatch):
    async def inner(n: int):
        return n

    wrapper = functools.wraps(inner)(lambda **kwargs: inner(**kwargs))
    assert dispatch(Dispatcher([wrapper]), make_tool_use("inner", {"n": 1}))[0]["content"] == "1"


def guard_without_wraps(function):
    def guard(*args, **kwargs):
        return ["guarded", function(*args, **kwargs)]

    return guard


def test_guard_between_two_tool_decorators_runs():
    @tool
    @(lambda function: functools.wraps(function)(lambda: "guarded"))
    @tool(read_only=True)
    def ping():
        pass

    assert get_return_value(default_registry["ping"], {}) == "guarded"
    assert default_registry["ping"].read_only
