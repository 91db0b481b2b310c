"""`wrap=`: decorators around a call."""

import threading
from contextlib import contextmanager

import pytest
from support.calls import make_tool_use

from toolkit import (
    Dispatcher,
    Tool,
    ToolError,
)


class Order:
    def __init__(self, number, db):
        self.number, self.db = number, db


@pytest.mark.parametrize("tool_is_async", [False, True])
@pytest.mark.parametrize("wrapper_is_async", [False, True])
def test_wrap_surrounds_loading_calling_and_encoding(dispatch, tool_is_async, wrapper_is_async):
    log = []

    @contextmanager
    def log_scope(name):
        log.append(f"{name} in")
        try:
            yield
        except KeyError as error:
            raise ToolError("Try another.") from error
        log.append(f"{name} out")

    def create_decorator(name):
        def wrap_async(run):
            async def run_wrapped(call):
                with log_scope(name):
                    return await run(call)

            return run_wrapped

        return wrap_async if wrapper_is_async else log_scope(name)

    def find(order: Order):
        yield log.append("encoded") or {1: "found"}[order]

    async def afind(order: Order):
        return find(order)

    loaders = {Order: lambda number: log.append("loaded") or number}
    tool = Tool(afind if tool_is_async else find, name="f", loaders=loaders, wrap=[create_decorator("tool")])
    found, missing = dispatch(
        Dispatcher([tool], wrap=[create_decorator("all")]),
        make_tool_use("f", {"order": 1}),
        make_tool_use("f", {"order": 2}),
    )
    assert (found["content"], missing["content"]) == ('["found"]', "Try another.")
    assert log[:6] == ["all in", "tool in", "loaded", "encoded", "tool out", "all out"]


def test_wrap_can_retry_or_return_its_own_value(dispatch):
    threads = []

    def fail_to_connect():
        threads.append(threading.get_ident())
        raise ConnectionError

    def retry_twice(run):
        def run_wrapped(call):
            for _ in range(2):
                try:
                    return run(call)
                except ConnectionError:
                    threads.append(threading.get_ident())
            return {"gave up on": call.name}

        return run_wrapped

    assert (
        dispatch(
            Dispatcher([fail_to_connect], wrap=[retry_twice], timeout=30), make_tool_use("fail_to_connect")
        )[0]["content"]
        == '{"gave up on":"fail_to_connect"}'
    )
    assert len(threads) == 4 and len(set(threads)) == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_wrap_failure_after_return_reports_possible_effect(dispatch, is_async):
    @contextmanager
    def fail_after_commit():
        yield
        raise ConnectionError

    async def write_later():
        return "Written."

    write = write_later if is_async else lambda: "Written."
    [result] = dispatch(
        Dispatcher([Tool(write, name="write", wrap=[fail_after_commit()])]), make_tool_use("write")
    )
    assert "after its function had returned, and may have taken effect: ConnectionError" in result["content"]
