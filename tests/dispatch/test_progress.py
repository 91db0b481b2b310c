import asyncio
import threading
import time
import tracemalloc

import pytest
from support.calls import dispatch_async, make_tool_use
from support.conversations import ConversationHarness

from toolkit import CallProgress, Dispatcher, Tool, progress
from toolkit.testing import call


def count(to: int):
    for n in range(to):
        progress(f"{n + 1} of {to}")
    return "counted"


async def acount(to: int):
    return count(to)


@pytest.mark.parametrize("options", [{}, {"timeout": 30}, {"parallel": True}])
@pytest.mark.parametrize("function", [count, acount])
def test_hook_receives_call_and_text(dispatch, function, options):
    received = []
    tools = [Tool(function, name="count", **options)]
    dispatcher = Dispatcher(tools, on_progress=lambda call, text: received.append((call.id, text)))
    dispatch(dispatcher, make_tool_use("count", {"to": 2}, id="a"), make_tool_use("count", {"to": 1}, id="b"))
    progress("outside a call")
    assert sorted(received) == [("a", "1 of 2"), ("a", "2 of 2"), ("b", "1 of 1")]


def test_sync_hook_runs_before_progress_returns(dispatch):
    received = []
    tool = Tool(lambda: progress("Half") or received[:], name="report_half")
    assert (
        dispatch(
            Dispatcher([tool], on_progress=lambda _, text: received.append(text)),
            make_tool_use("report_half"),
        )[0]["content"]
        == '["Half"]'
    )


def test_async_hook_is_awaited_while_tool_runs():
    hook_called = asyncio.Event()

    async def on_progress(call, text):
        hook_called.set()

    async def report_half():
        progress("Half")
        return await asyncio.wait_for(hook_called.wait(), 30)

    assert (
        dispatch_async(Dispatcher([report_half], on_progress=on_progress), make_tool_use("report_half"))[0][
            "content"
        ]
        == "true"
    )


def test_failing_hook_is_logged_once_and_result_is_unchanged(dispatch, caplog):
    result = dispatch(
        Dispatcher([count], on_progress=lambda call, text: 1 / 0), make_tool_use("count", {"to": 50})
    )
    assert result[0]["content"] == "counted" and len(caplog.records) == 1


@pytest.mark.parametrize("function", [count, acount])
def test_progress_events_are_between_started_and_finished(streaming_harness, function):
    streaming_harness.start(call("count", to=2), "Done.", tools=[Tool(function, name="count")]).send()
    events = [event.to_dict() for event in streaming_harness.events[:4]]
    assert [event.get("text") or event["type"] for event in events] == [
        "call_started",
        "1 of 2",
        "2 of 2",
        "call_finished",
    ]


def test_slow_stream_reader_does_not_block_tool():
    finished = threading.Event()
    tool = Tool(lambda: (count(10_000), finished.set())[0], name="count", timeout=60)
    texts = []
    for event in ConversationHarness("stream").start(call("count"), "Done.", tools=[tool]).chat.stream("Go"):
        if isinstance(event, CallProgress):
            assert finished.wait(30)
            texts.append(event.text)
    assert len(texts) <= 200 and texts[-1] == "10000 of 10000"


@pytest.mark.parametrize("calls", [20_000, pytest.param(1_000_000, marks=pytest.mark.heavy)])
def test_memory_is_bounded_for_many_reports(calls):
    def measure_peak_memory():
        tracemalloc.start()
        count(calls)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    harness = ConversationHarness("stream").start(
        call("measure_peak_memory"), "Done.", tools=[measure_peak_memory]
    )
    harness.send()
    assert int(harness.fake.results[0]["content"]) < 200_000


def test_progress_after_timeout_is_dropped(dispatch):
    received, finished = [], threading.Event()
    tool = Tool(lambda: (time.sleep(0.2), progress("Late"), finished.set()), name="report_half", timeout=0.01)
    dispatch(
        Dispatcher([tool], on_progress=lambda call, text: received.append(text)), make_tool_use("report_half")
    )
    assert finished.wait(30) and received == []


def test_lambda_returning_coroutine_is_awaited(dispatch):
    received = []

    async def send(text):
        received.append(text)

    dispatch(
        Dispatcher([count], on_progress=lambda call, text: send(text)), make_tool_use("count", {"to": 2})
    )
    assert received == ["1 of 2", "2 of 2"]
