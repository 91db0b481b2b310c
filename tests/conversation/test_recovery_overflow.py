"""Recovery from requests that exceed a size limit."""

import json

import anthropic
import pytest
from support.conversations import ConversationHarness
from support.recovery import dump_last_messages

from toolkit import Image, Tool
from toolkit.testing import call, error, thinking


def rows(count: int):
    return [{"id": n, "text": "word " * 10} for n in range(count)]


def start_with_small_window(harness, *script, **options):
    harness.fake.context_window = 8000
    return harness.start(*script, tools=[Tool(rows, untrusted=True, read_only=True)], **options)


@pytest.mark.parametrize("calls", [[1000], [40] * 50])
def test_oversized_results_are_truncated_once(harness, calls):
    reply = start_with_small_window(
        harness, [call("rows", count=count) for count in calls], "Done.", "Next."
    ).send()
    assert reply.text == "Done."
    assert "too long" in reply.notes[0]
    assert len(harness.fake.results) == len(calls)
    assert f"of {calls[0]:,} items" in dump_last_messages(harness)
    assert json.dumps(harness.chat.messages).count("word") == sum(calls) * 10
    rejection_count = len(harness.fake.refusals)
    assert harness.send().notes == []
    assert len(harness.fake.refusals) == rejection_count
    assert json.loads(harness.chat.to_json())["untrusted"]


def test_growing_conversation_omits_oldest_messages_with_few_retries():
    harness = start_with_small_window(ConversationHarness("send"), *[[thinking("Hm"), "Yes. " * 100]] * 200)
    assert all(harness.send(f"Question {n}. " * 20).status == "done" for n in range(200))
    assert len(harness.fake.refusals) < 20
    assert len(harness.chat.messages) == 400
    assert "Question 199" in dump_last_messages(harness)
    assert "Earlier messages were left out" in dump_last_messages(harness)


def test_old_results_are_omitted_before_old_messages():
    harness = start_with_small_window(ConversationHarness("send"), *[call("rows", count=100), "Done."] * 6)
    for n in range(6):
        harness.send(f"Question {n}")
    assert "Question 0" in dump_last_messages(harness)
    assert "left out to make room. The call did run" in dump_last_messages(harness)


def test_message_larger_than_context_window_raises_and_is_omitted(harness):
    start_with_small_window(harness, "Hello.", "Next.").send("Remember this")
    with pytest.raises(anthropic.BadRequestError, match="too long"):
        harness.send("long " * 9000)
    assert harness.send("Short").text == "Next."
    assert "Remember this" in dump_last_messages(harness)


def test_oversized_call_input_is_omitted(harness):
    harness.fake.context_window = 8000
    tools = [Tool(lambda path, text: "Written.", name="write", types={"path": str, "text": str})]
    reply = harness.start(call("write", path="a.txt", text="x" * 40_000), "Done.", tools=tools).send()
    assert reply.text == "Done."
    assert "long inputs" in reply.notes[0]
    assert "a.txt" in dump_last_messages(harness)


def test_json_value_limit_omits_oldest_messages(harness):
    too_many = error(400, "Too many.", error_code="request_json_values_limit_exceeded")
    harness.start(
        *["Yes."] * 10, call("page"), too_many, "Done.", tools=[Tool(lambda: "x" * 9000, name="page")]
    )
    assert [harness.send(f"Question {n}") for n in range(11)][-1].text == "Done."
    assert "Question 0" not in dump_last_messages(harness)
    assert "Question 9" in dump_last_messages(harness)
    assert "x" * 9000 in dump_last_messages(harness)


def test_image_result_rejected_with_413_is_sent_as_text(harness):
    tools = [Tool(lambda: Image(b"\x89PNG"), name="shoot")]
    assert harness.start(call("shoot"), error(413, "Too large"), "Done.", tools=tools).send().text == "Done."
    harness.load(tools)
    assert harness.can_continue()
    assert "image left out" in harness.fake.results[0]["content"]
    assert harness.chat.messages[2]["content"][0]["content"][0]["type"] == "image"
