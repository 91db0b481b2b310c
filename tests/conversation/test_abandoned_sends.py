"""`KeyboardInterrupt`, and streams that their consumer abandons."""

import asyncio
import itertools
import json
import os
import sys
import threading

import pytest
from support.conversations import ConversationHarness, collect_events

from toolkit import Tool
from toolkit.testing import call


def make_interrupting_tracer(line):
    """Return a trace function that raises `KeyboardInterrupt` at the executed line with index `line`."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if (
            f"toolkit{os.sep}_conversation" not in frame.f_code.co_filename
            and not frame.f_code.co_filename.endswith(("scheduler.py", "pipeline.py"))
        ):
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    return trace


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.slow
def test_keyboard_interrupt_at_any_line_leaves_conversation_valid():
    harness = ConversationHarness("send")
    for line in itertools.count():
        harness.fake.script.clear()
        harness.start([call("fetch"), call("lookup")], "Read.")
        tracer = sys.gettrace()  # coverage has one
        sys.settrace(make_interrupting_tracer(line))
        try:
            harness.chat.send("Go")
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        harness.fake.script.clear()
        assert harness.can_continue(), line
        saved = json.loads(harness.chat.to_json())
        assert all(message["content"] for message in saved["messages"])
        assert saved["untrusted"] or "a page" not in json.dumps(saved), line
    assert line > 100


def test_superseded_stream_raises_without_closing_the_active_one():
    chat = ConversationHarness("stream").start("One.", "Two.").chat
    stale, live = chat.stream("A"), chat.stream("B")
    next(stale), next(live)
    with pytest.raises(RuntimeError, match="ended by a later"):
        next(stale)
    assert list(live)[-1].text == "Two."


def test_calls_of_abandoned_stream_are_audited():
    harness, observed = ConversationHarness("astream"), []
    tools = harness.tools(on_result=lambda call, outcome: observed.append(outcome.status))
    chat = harness.start([call("lookup")] * 2, call("lookup"), "Done.", tools=tools).chat

    async def main():
        stream = chat.astream("Go")
        await anext(stream)
        await collect_events(chat.astream("Again"))

    asyncio.run(main())
    assert sorted(observed) == ["not_run", "not_run", "ok"]


@pytest.mark.timeout(120)
@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.slow
def test_keyboard_interrupt_during_collection_keeps_background_result():
    harness = ConversationHarness("send")
    for line in itertools.count(step=3):
        release = threading.Event()
        harness.fake.script.clear()
        job = Tool(
            lambda release=release: release.wait(30) and "built",
            name="job",
            hide=["release"],
            background_after=0,
        )
        harness.start(call("job"), "Started.", *["Done."] * 4, tools=[job]).send(wait=False)
        release.set()
        tracer = sys.gettrace()  # coverage has one
        sys.settrace(make_interrupting_tracer(line))
        try:
            harness.resume()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        assert harness.send().status == "done", line
        assert harness.fake.results[-1]["content"].endswith("built"), line
    assert line > 100
