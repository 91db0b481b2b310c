"""`save=`: the application's store is never behind a call that has started."""

import asyncio
import json
import threading
import time
from contextlib import aclosing, closing

import anthropic
import anyio
import pytest
from support.conversations import ConversationHarness, collect_events
from support.fake_api import ExtendedFakeClaude

from toolkit import CallFinished, Conversation, Dispatcher, SQLiteJournal, Tool
from toolkit.testing import call, error, turn

REFUND = call("refund", amount=1)


def make_save_hook(texts, kind):
    async def save_async(text):
        await asyncio.sleep(0)
        texts.append(text)

    return texts.append if kind == "sync" else save_async


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_save_runs_before_calls_and_after_each_turn(harness, kind):
    harness.start(REFUND, "Done.", save=make_save_hook(harness.log, kind)).send()
    before, ran, after, last = harness.log
    assert ran == 1
    assert "Outcome unknown" in before
    assert "refunded" in after
    assert last == harness.chat.to_json()
    assert json.loads(last)["status"] == "done"


def test_suspended_turn_is_saved_again_before_it_runs(harness, tmp_path):
    tools = harness.tools(True, journal=SQLiteJournal(tmp_path / "calls.db"))
    [pending] = harness.start(REFUND, "Done.", tools=tools, save=harness.log.append).send().pending
    [suspended] = harness.log
    harness.load(tools, suspended, save=harness.log.append)
    harness.resume({pending.id: True})
    assert harness.log[2] == 1
    assert not json.loads(harness.log[1])["pending"]


def test_save_error_prevents_calls_and_requests(harness):
    def fail(text):
        harness.log.append("save")
        raise OSError("The disk is full.")

    with pytest.raises(OSError, match="disk"):
        harness.start(REFUND, save=fail).send()
    assert harness.log == ["save"]
    assert len(harness.fake.requests) == 1
    harness.load(harness.tools())
    assert harness.can_continue()
    assert "was not run" in harness.fake.results[0]["content"]


def test_rejected_request_is_saved_so_that_next_send_recovers(harness):
    def reject_poison(request):
        return error(400, "Something new") if "poison" in json.dumps(request) else "Fine."

    texts = []
    with pytest.raises(anthropic.BadRequestError):
        harness.start(*[reject_poison] * 3, save=texts.append).send("poison")
    harness.load(harness.tools(), texts[-1])
    assert harness.send().text == "Fine."


def test_paused_turn_is_saved(harness):
    texts = []
    harness.start(turn("Half", stop_reason="pause_turn"), "Done.", save=texts.append).send()
    expected_counts = [1, 2, 3] if "stream" in harness.entry else [2, 3]  # a stream saves the user's message
    assert [len(json.loads(text)["messages"]) for text in texts] == expected_counts


def test_closing_a_stream_does_not_save():
    harness, texts = ConversationHarness("stream"), []
    events = harness.start(REFUND, "Done.", save=texts.append).chat.stream("Go")
    next(events)
    events.close()
    assert len(texts) == 1


@pytest.mark.parametrize("ran", [False, True])
def test_text_saved_before_call_is_reconciled_from_journal(harness, tmp_path, ran):
    texts = []

    def save(text):
        texts.append(text)
        if not ran:
            raise SystemExit  # simulates a killed worker

    tools = Dispatcher([Tool(harness.refund, untrusted=True)], journal=SQLiteJournal(tmp_path / "calls.db"))
    with pytest.raises((SystemExit, anthropic.APIStatusError)):
        harness.start(REFUND, *[error()] * ran, tools=tools, save=save).send()
    harness.load(tools, texts[0])
    assert harness.can_continue()
    assert harness.log == [1] * ran
    result_text = harness.fake.results[0]["content"]
    assert (
        ("outside content" in result_text and "refunded" in result_text)
        if ran
        else "was not run" in result_text
    )
    assert json.loads(harness.chat.to_json())["untrusted"] == ran


def test_non_callable_save_raises_type_error(harness):
    with pytest.raises(TypeError, match="save must be a function"):
        harness.start(save="chat.json")


def test_pruned_call_in_old_text_reports_unknown_outcome(harness, tmp_path, monkeypatch):
    texts, journal = [], SQLiteJournal(tmp_path / "calls.db")
    tools = Dispatcher([harness.refund], journal=journal)
    harness.start(REFUND, "Done.", tools=tools, save=texts.append).send()
    next_month = time.time() + 30 * 86_400
    monkeypatch.setattr(time, "time", lambda: next_month)
    assert journal.prune(7 * 86_400) == 1
    harness.load(tools, texts[0])
    assert harness.can_continue()
    assert harness.fake.results[0]["content"].startswith("Outcome unknown")


def test_api_error_after_failed_save_is_saved(harness):
    texts = []

    def save(text):
        texts.append(text)
        if len(texts) == 1:
            raise OSError

    with pytest.raises(OSError):
        harness.start("Hi.", error(), save=save).send()
    with pytest.raises(anthropic.APIStatusError):
        harness.send("Still there?")
    assert "Still there?" in texts[-1]


def close_after_first_call(harness):
    async def read_async():
        async with aclosing(harness.chat.astream("Go")) as events:
            async for event in events:
                if isinstance(event, CallFinished):
                    return

    if harness.is_async:
        asyncio.run(read_async())
    else:
        with closing(harness.chat.stream("Go")) as events:
            next(event for event in events if isinstance(event, CallFinished))


@pytest.mark.parametrize("call_count", [1, 2])
def test_stream_closed_after_call_finished_has_saved_the_result(streaming_harness, call_count):
    harness, texts = streaming_harness, []
    harness.start([call("refund", amount=amount) for amount in range(call_count)], save=texts.append)
    close_after_first_call(harness)
    harness.load(harness.tools(), texts[-1])
    assert harness.can_continue()
    assert "refunded" in harness.fake.results[0]["content"]
    assert harness.log == [0]


def test_save_error_before_call_finished_stops_later_calls(streaming_harness):
    def save(text):
        if streaming_harness.log:
            raise OSError("The disk is full.")

    with pytest.raises(OSError, match="disk"):
        streaming_harness.start([REFUND, call("refund", amount=2)], save=save).send()
    assert streaming_harness.log == [1]


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("canceller", ["asyncio", "anyio"])
def test_cancelled_stream_waits_for_running_save(kind, canceller):
    harness, started_texts, written_texts = ConversationHarness("astream"), [], []

    def write(text):
        started_texts.append(text)
        time.sleep(0.05)
        written_texts.append(text)

    async def write_on_thread(text):
        await asyncio.to_thread(write, text)

    async def read_stream(scope):
        with scope:
            await collect_events(harness.chat.astream("Go"))

    async def disconnect_during_save():
        scope = anyio.CancelScope()  # Starlette cancels a response with one
        task = asyncio.create_task(read_stream(scope))
        while not started_texts:
            await asyncio.sleep(0.001)
        (scope if canceller == "anyio" else task).cancel()
        await asyncio.wait([task])
        assert task.cancelled() or scope.cancelled_caught
        assert written_texts == started_texts

    harness.start(REFUND, "Done.", save=write if kind == "sync" else write_on_thread)
    asyncio.run(disconnect_during_save())
    assert written_texts[-1] == harness.chat.to_json()
    assert harness.log == []


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_cancelled_send_waits_for_a_save_that_blocks_for_hours(kind, monkeypatch):
    harness, texts = ConversationHarness("asend"), []
    started, release = threading.Event(), threading.Event()

    def write(text):
        started.set()
        release.wait(30)
        texts.append(text)

    async def write_on_thread(text):
        await asyncio.to_thread(write, text)

    async def cancel_during_save():
        task = asyncio.create_task(harness.chat.asend("Go"))
        await asyncio.to_thread(started.wait, 30)
        task.cancel()
        await asyncio.sleep(0)
        monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 36_000)
        await asyncio.wait([task], timeout=0.05)
        was_running = not task.done()
        release.set()
        await asyncio.wait([task])
        return was_running

    harness.start(REFUND, save=write if kind == "sync" else write_on_thread)
    assert asyncio.run(cancel_during_save())
    assert harness.log == []
    assert texts[-1] == harness.chat.to_json()


def test_timeout_inside_save_raises_and_prevents_calls():
    async def save(text):
        async with asyncio.timeout(0.01):
            await asyncio.Event().wait()

    harness = ConversationHarness("asend").start(REFUND, save=save)
    with pytest.raises(TimeoutError):
        harness.send()
    assert harness.log == []


def test_final_result_saved_before_its_sibling_runs_does_not_end_the_reply(streaming_harness):
    harness, texts = streaming_harness, []
    tools = [Tool(harness.lookup, final=True), harness.refund]
    harness.start([call("lookup"), REFUND], "Please check the refund.", tools=tools, save=texts.append)
    close_after_first_call(harness)
    harness.load(tools, texts[-1])
    assert harness.resume().text == "Please check the refund."


def test_stream_closed_at_first_event_has_saved_user_message():
    fake = ExtendedFakeClaude("First answer.", "Abandoned answer.", "Second answer.")
    texts = []
    chat = Conversation(fake.client, [], model="claude-opus-5-6", save=texts.append)
    chat.send("First question")
    with closing(chat.stream("Second question")) as events:
        next(events)
    assert Conversation.from_json(texts[-1], fake.client, []).resume().text == "Second answer."
    assert fake.requests[-1] == {key: value for key, value in fake.requests[-2].items() if key != "stream"}
