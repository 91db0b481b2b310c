"""Streams, and their events."""

import asyncio
import json

import anthropic
import pytest
from pydantic import SecretStr
from support.conversations import ConversationHarness, collect_events

from toolkit import (
    CallFinished,
    CallStarted,
    Injected,
    Tool,
)
from toolkit.testing import call, error, thinking, turn


def test_events_serialize_to_json_without_secrets():
    def sign_in(password: SecretStr, token: Injected[str]):
        raise RuntimeError(token + password.get_secret_value())

    harness, context = ConversationHarness("stream"), {"token": "token-secret"}
    harness.start(
        [thinking("Hm"), call("sign_in", password="pw-secret")],
        "Sorry.",
        tools=[Tool(sign_in, approval=True)],
    )
    pending = harness.send(context=context).pending[0]
    events = [
        item.to_dict()
        for item in (*harness.events, *harness.chat.stream_resume({pending.id: True}, context=context))
    ]
    kinds = {"thinking_delta", "reply", "call_started", "call_finished", "text_delta"}
    assert {event["type"] for event in events} == kinds
    assert "-secret" not in json.dumps(events)


def test_stream_emits_events_in_order(streaming_harness):
    streaming_harness.start([thinking("Hm"), "Looking.", call("lookup"), call("what")], "Found.").send()
    kinds = [
        "ThinkingDelta",
        "TextDelta",
        "CallStarted",
        "CallFinished",
        "CallFinished",
        "TextDelta",
        "Reply",
    ]
    assert [type(event).__name__ for event in streaming_harness.events] == kinds
    assert streaming_harness.events[3].outcome.value == "found"


@pytest.mark.parametrize("events", range(6))
def test_truncated_stream_fails_without_running_calls(streaming_harness, events):
    assert (
        streaming_harness.start(turn(call("refund", amount=12345678), cut_after=events)).send().status
        == "failed"
    )
    assert not streaming_harness.log
    assert streaming_harness.can_continue()


def test_error_event_raises_without_running_calls(streaming_harness):
    with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
        streaming_harness.start(turn(call("refund", amount=1), then=error()), "Again.").send()
    assert streaming_harness.resume().text == "Again."
    assert not streaming_harness.log


@pytest.mark.parametrize("text", ['{"amount": 12', '{"amount": 12}}', "[12]"])
def test_call_with_invalid_json_does_not_run(streaming_harness, text):
    streaming_harness.start([call("refund", text), call("lookup")], "Sorry.").send()
    assert json.loads(streaming_harness.fake.results[0]["content"]) == {"INVALID_JSON": text}
    assert streaming_harness.log == ["lookup"]


@pytest.mark.parametrize(("kind", "ran"), [(object, []), (CallStarted, []), (CallFinished, [1])])
def test_abandoned_stream_runs_no_further_calls(streaming_harness, kind, ran):
    streaming_harness.start(["Sure.", call("refund", amount=1), call("refund", amount=2)], "Next.")

    async def abandon_and_send():
        async for event in streaming_harness.chat.astream("Go"):
            if isinstance(event, kind):
                break
        return await streaming_harness.chat.asend("Never mind.")

    if streaming_harness.is_async:
        reply = asyncio.run(abandon_and_send())
    else:
        still_open = streaming_harness.chat.stream("Go")
        next(event for event in still_open if isinstance(event, kind))
        reply = streaming_harness.chat.send("Never mind.")
    assert reply.text == "Next."
    assert streaming_harness.log == ran


def test_large_max_tokens_uses_streaming_request(harness):
    assert harness.start(call("lookup"), "Long.", max_tokens=64_000).send().text == "Long."
    assert harness.fake.requests[0]["stream"] is True


def test_async_stream_resume_emits_the_approved_call():
    harness = ConversationHarness("astream")
    [pending] = harness.start(call("refund", amount=1), "Done.", tools=harness.tools(True)).send().pending
    events = asyncio.run(collect_events(harness.chat.astream_resume({pending.id: True})))
    assert [event.to_dict()["type"] for event in events[:2]] == ["call_started", "call_finished"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [({"password": "hunter2"}, {"password": "[hidden]"}), ("[1]", "[1]"), (7, 7)],
)
def test_reply_dict_has_the_final_value_as_claude_received_it(harness, value, expected):
    tool = Tool(lambda: value, name="finish", final=True)
    assert harness.start(call("finish"), tools=[tool]).send().to_dict()["value"] == expected
