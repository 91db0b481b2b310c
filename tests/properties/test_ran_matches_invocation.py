"""Invariant: `outcome.ran` is true exactly when the function was invoked, whatever `wrap` and `PerCall` do."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress

from hypothesis import given
from hypothesis import strategies as st
from support.calls import dispatch_async, dispatch_sync, make_tool_use
from support.properties import make_settings

from toolkit import Dispatcher, PerCall, Tool, ToolError


def retry(run):
    def wrapper(call):
        with suppress(Exception):
            run(call)
        return run(call)

    return wrapper


def return_cached(run):
    return lambda call: "cached"


def change_thread(run):
    def wrapper(call):
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(run, call).result()

    return wrapper


def catch(run):
    def wrapper(call):
        with suppress(BaseException):
            return run(call)
        return "fallback"

    return wrapper


def replace_exception(run):
    def wrapper(call):
        try:
            return run(call)
        except BaseException as error:
            raise ToolError("replaced") from error

    return wrapper


def retry_in_task_group(run):
    async def wrapper(call):
        async with asyncio.TaskGroup() as group:
            await group.create_task(run(call))
            task = group.create_task(run(call))
        return task.result()

    return wrapper


def catch_async(run):
    async def wrapper(call):
        with suppress(Exception):
            return await run(call)
        return "fallback"

    return wrapper


@contextmanager
def suppress_errors():
    with suppress(BaseException):
        yield


@asynccontextmanager
async def hold_task_group():
    async with asyncio.TaskGroup():
        yield


@contextmanager
def fail_on_enter():
    raise OSError
    yield


@contextmanager
def fail_on_exit():
    try:
        yield
    finally:
        raise OSError


SYNC_DECORATORS = st.sampled_from([retry, return_cached, change_thread, catch, replace_exception])
ASYNC_DECORATORS = st.sampled_from([retry_in_task_group, catch_async])
FACTORIES = st.sampled_from([suppress_errors, hold_task_group, fail_on_enter, fail_on_exit])


@make_settings(200)
@given(
    wrap=st.lists(SYNC_DECORATORS, max_size=3) | st.lists(ASYNC_DECORATORS, max_size=2),
    resource=st.none() | FACTORIES.map(PerCall),
    allow_results=st.none() | st.lists(st.booleans(), max_size=3),
    needs_approval=st.booleans(),
    raises=st.booleans(),
    is_async_tool=st.booleans(),
    dispatch=st.sampled_from([dispatch_sync, dispatch_async]),
)
def test_ran_is_true_exactly_when_function_was_invoked(
    wrap, resource, allow_results, needs_approval, raises, is_async_tool, dispatch
):
    invocations, outcomes = [], []
    remaining_results = iter(allow_results or ())

    def pay(amount: int, resource):
        invocations.append(amount)
        if raises:
            raise ToolError("declined by the bank")
        return "paid"

    async def pay_async(amount: int, resource):
        return pay(amount, resource)

    def allow(amount):
        return next(remaining_results, True)

    options = {} if allow_results is None else {"allow": allow}
    function = pay_async if is_async_tool else pay
    tool = Tool(function, name="pay", inject=["resource"], wrap=wrap, approval=needs_approval, **options)
    dispatcher = Dispatcher(
        [tool],
        context={"resource": resource},
        approve=lambda call: True,
        on_result=lambda call, outcome: outcomes.append(outcome),
    )

    dispatch(dispatcher, make_tool_use("pay", {"amount": 5}))

    assert [outcome.ran for outcome in outcomes] == [bool(invocations)]
