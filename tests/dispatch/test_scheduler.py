"""The order, concurrency and execution mode of the calls in a turn."""

import asyncio
import itertools
import sys
import threading
import time

import pytest
from support.calls import dispatch_async, dispatch_sync, make_tool_use
from support.processes import run_python

from toolkit import Dispatcher, Tool


def ping():
    return "pong"


def get_contents(results):
    return [result["content"] for result in results]


def test_tool_options_select_execution_thread():
    def is_main_thread():
        return threading.current_thread() is threading.main_thread()

    def runs_on_caller(run, **options):
        return (
            get_contents(
                run(
                    Dispatcher([Tool(is_main_thread, **options)]),
                    make_tool_use("is_main_thread"),
                    make_tool_use("is_main_thread"),
                )
            )
            == ["true"] * 2
        )

    assert runs_on_caller(dispatch_sync) and runs_on_caller(dispatch_async, inline=True)
    assert not (
        runs_on_caller(dispatch_async)
        or runs_on_caller(dispatch_sync, timeout=5)
        or runs_on_caller(dispatch_sync, parallel=True)
    )


def test_adjacent_parallel_calls_overlap_and_others_run_in_order(dispatch):
    log, barrier = [], threading.Barrier(8, timeout=20)

    def wait_for_barrier(n: int):
        barrier.wait()
        time.sleep((8 - n) / 1000)
        log.append("wait_for_barrier")
        return n

    async def record_step():
        log.append("record_step")

    calls = [
        make_tool_use("record_step"),
        *(make_tool_use("wait_for_barrier", {"n": n}) for n in range(8)),
        make_tool_use("record_step"),
    ]
    assert get_contents(dispatch(Dispatcher([Tool(wait_for_barrier, parallel=True), record_step]), *calls))[
        1:9
    ] == list("01234567")
    assert log == ["record_step", *["wait_for_barrier"] * 8, "record_step"]


def test_max_parallel_limits_concurrent_calls(dispatch):
    running, peak = set(), []

    async def work(n: int):
        running.add(n)
        peak.append(len(running))
        await asyncio.sleep(0.05)
        running.remove(n)

    dispatch(
        Dispatcher([work], parallel=True, max_parallel=3),
        *(make_tool_use("work", {"n": n}) for n in range(9)),
    )
    assert max(peak) == 3 and len(peak) == 9


def test_async_tools_share_background_loop_inside_running_loop():
    async def get_loop_id():
        return id(asyncio.get_running_loop())

    async def dispatch_inside_loop():
        return dispatch_sync(dispatcher, make_tool_use("get_loop_id"))

    dispatcher = Dispatcher([get_loop_id])
    assert get_contents(dispatch_sync(dispatcher, make_tool_use("get_loop_id"))) == get_contents(
        asyncio.run(dispatch_inside_loop())
    )


@pytest.mark.parametrize("tool_name", ["block_thread", "sleep_async"])
def test_timeout_completes_call_while_function_continues(dispatch, tool_name):
    release = threading.Event()

    def block_thread():
        release.wait(60)

    async def sleep_async():
        await asyncio.sleep(60)

    tools = [block_thread, sleep_async, ping, Tool(ping, name="concurrent", parallel=True, timeout=30)]
    timed_out, sequential, concurrent = dispatch(
        Dispatcher(tools, timeout=0.1),
        make_tool_use(tool_name),
        make_tool_use("ping"),
        make_tool_use("concurrent"),
    )
    release.set()
    assert "may still take effect" in timed_out["content"] and "Not run" in sequential["content"]
    assert concurrent["content"] == "pong"


def test_timed_out_thread_does_not_block_exit():
    code = """if True:
        import time, toolkit
        blocking_tool = toolkit.Tool(lambda: time.sleep(600), name="f", timeout=0.1)
        print(toolkit.Dispatcher([blocking_tool]).dispatch({"type": "tool_use", "id": "t", "name": "f", "input": {}}))
    """
    assert "Timed out" in run_python("-c", code).stdout


def test_turn_cost_is_linear_in_call_count():
    def count_executed_lines(count):
        lines, blocks = itertools.count(), [make_tool_use("ping") for _ in range(count)]

        def trace(frame, event, argument):
            next(lines)
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            dispatch_sync(dispatcher, *blocks)
        finally:
            sys.settrace(before)
        return next(lines)

    dispatcher = Dispatcher([ping])
    assert count_executed_lines(600) < 11 * count_executed_lines(60)
