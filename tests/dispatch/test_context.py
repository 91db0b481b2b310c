"""Context values and context variables of a call."""

import contextvars
import threading
from contextlib import asynccontextmanager, contextmanager

import anyio
import pytest
from support.calls import make_tool_use

from toolkit import Dispatcher, Injected, PerCall, Tool, ToolError


def ping():
    return "pong"


def get_contents(results):
    return [result["content"] for result in results]


@pytest.mark.parametrize("options", [{}, {"parallel": True}, {"timeout": 5}])
def test_context_variables_propagate_to_tool(dispatch, options):
    request = contextvars.ContextVar("request")
    request.set("r1")

    async def aread():
        return request.get()

    tools = [Tool(lambda: request.get(), name="read"), aread]
    assert get_contents(
        dispatch(Dispatcher(tools, **options), make_tool_use("read"), make_tool_use("aread"))
    ) == ["r1", "r1"]


def get_user(user: Injected[str]):
    return user


def test_context_values_are_injected_and_validated(dispatch):
    ran = []
    dispatcher = Dispatcher([get_user], context={"user": "nobody"})
    assert get_contents(dispatch(dispatcher, make_tool_use("get_user"), context={"user": "ada"})) == ["ada"]
    assert get_contents(dispatch(dispatcher, make_tool_use("get_user"))) == ["nobody"]
    with pytest.raises(ValueError, match="get_user needs 'user'"):
        dispatch(
            Dispatcher([get_user, Tool(lambda: ran.append(1), name="first")]),
            make_tool_use("first"),
            make_tool_use("get_user"),
        )
    assert not ran
    with pytest.raises(ValueError, match="Claude can set"):
        dispatch(
            Dispatcher([ping, Tool(lambda user: user, name="open")]),
            make_tool_use("ping"),
            context={"user": "ada"},
        )


def test_per_call_is_entered_and_exited_for_each_call(dispatch):
    log = []

    @contextmanager
    def open_session():
        try:
            yield threading.get_ident()
            log.append("commit")
        except ToolError:
            log.append("rollback")

    @asynccontextmanager
    async def acquire_lease():
        yield "lease"
        log.append("returned")

    def work(db: Injected[int], lease: Injected[str], fail: bool):
        if fail:
            raise ToolError("failed")
        yield db == threading.get_ident(), lease

    dispatcher = Dispatcher(
        [work], context={"db": PerCall(open_session), "lease": PerCall(acquire_lease)}, timeout=5
    )
    assert get_contents(
        dispatch(dispatcher, make_tool_use("work", {"fail": False}), make_tool_use("work", {"fail": True}))
    ) == [
        '[[true,"lease"]]',
        "failed",
    ]
    assert log == ["returned", "commit", "rollback"]


def test_async_per_call_enters_and_exits_in_one_task(dispatch):
    @asynccontextmanager
    async def open_task_group():
        async with anyio.create_task_group():
            yield "ada"

    assert get_contents(
        dispatch(
            Dispatcher([get_user]), make_tool_use("get_user"), context={"user": PerCall(open_task_group)}
        )
    ) == ["ada"]
