"""The tool loop's handling of stop reasons, errors and cancellation."""

import asyncio
import json
from typing import get_args

import anthropic
import pytest
from anthropic.types import StopReason
from anthropic.types.beta import BetaStopReason
from support.calls import MODEL
from support.conversations import WEB_SEARCH_CALL, WEB_SEARCH_RESULT, ConversationHarness
from support.fake_api import ExtendedFakeClaude

from toolkit import (
    Conversation,
    Dispatcher,
    Registry,
    Tool,
)
from toolkit._conversation.loop import STOP_RULES
from toolkit.testing import call, error, thinking, turn


def test_stop_rules_cover_every_sdk_stop_reason():
    assert STOP_RULES.keys() == {*get_args(StopReason), *get_args(BetaStopReason), None}


def test_send_runs_calls_and_returns_final_text(harness):
    reply = harness.start([thinking("Hm"), "Looking.", call("lookup")], "Found.", system="Be brief.").send()
    assert (reply.status, reply.text, reply.usage.output_tokens) == ("done", "Found.", 10)
    assert reply.message.content[0].text == "Found."
    messages = harness.chat.messages
    assert [block["type"] for block in messages[1]["content"]] == ["thinking", "text", "tool_use"]
    assert json.loads(json.dumps(messages))[:3] == harness.fake.requests[1]["messages"]
    assert harness.fake.requests[1]["cache_control"] == {"type": "ephemeral"}
    assert harness.can_continue()


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        ("max_tokens", "truncated"),
        ("model_context_window_exceeded", "truncated"),
        ("server_timeout", "truncated"),
        ("refusal", "refused"),
        ("end_turn", "done"),
        ("stop_sequence", "done"),
        ("something_new", "failed"),
    ],
)
def test_calls_do_not_run_unless_stop_reason_is_tool_use(harness, reason, status):
    blocks = [thinking(), " ", WEB_SEARCH_CALL, call("refund", amount=1), call("refund", '{"amount": 12')]
    assert harness.start(turn(*blocks, stop_reason=reason)).send().status == status
    assert not harness.log
    assert harness.can_continue()


@pytest.mark.parametrize(
    "step", [turn(), turn(thinking("a"), stop_reason="max_tokens"), turn("a", stop_reason="tool_use")]
)
def test_turn_without_replayable_blocks_or_calls_leaves_history_valid(harness, step):
    harness.start(call("lookup"), step).send()
    assert harness.can_continue()


def test_schema_failure_is_discarded_and_retried(harness):
    failure = turn(call("refund", amount=1), stop_reason="schema_enforcement_failed")
    assert harness.start(failure, "Fine.", failure, failure, failure).send().text == "Fine."
    assert harness.fake.requests[0] == harness.fake.requests[1]
    assert harness.send().status == "failed"
    assert not harness.log
    assert harness.can_continue()


def test_pause_turn_continues_up_to_a_limit(harness):
    pause = turn("a", stop_reason="pause_turn")
    assert (
        harness.start(turn("One ", WEB_SEARCH_CALL, stop_reason="pause_turn"), [WEB_SEARCH_RESULT, "two."])
        .send()
        .text
        == "One two."
    )
    harness.fake.script.extend([pause] * 11 + ["End."])
    assert (harness.send().status, harness.resume().text) == ("max_turns", "End.")


def test_max_turns_ends_reply_and_resume_continues(harness):
    assert harness.start(call("lookup"), call("lookup"), "Done.", max_turns=2).send().status == "max_turns"
    assert len(harness.log) == len(harness.fake.requests) == 2
    assert harness.resume().text == harness.resume().text == "Done."
    assert len(harness.log) == 2


def test_resume_after_api_error_does_not_repeat_calls(harness):
    with pytest.raises(anthropic.OverloadedError):
        harness.start(call("refund", amount=1), error(529), "Done.").send()
    assert harness.resume().text == "Done."
    assert harness.log == [1]


def test_keyboard_interrupt_keeps_completed_results(harness):
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        harness.start([call("lookup"), call("stop"), call("lookup")], tools=[harness.lookup, stop]).send()
    kept, interrupted, skipped = (result["content"] for result in harness.chat.messages[-1]["content"])
    assert kept == "found"
    assert "may have taken effect" in interrupted
    assert "not run" in skipped
    assert harness.can_continue()
    assert harness.log == ["lookup"]


@pytest.mark.parametrize("parallel", [False, True])
def test_cancellation_keeps_completed_results(parallel):
    async def main():
        async def first():
            return "first"

        async def hang():
            asyncio.get_running_loop().call_later(0.02, task.cancel)
            await asyncio.sleep(60)

        fake = ExtendedFakeClaude([call("first"), call("hang")], "Done.")
        chat = Conversation(fake.async_client, Dispatcher([first, hang], parallel=parallel), model=MODEL)
        task = asyncio.create_task(chat.asend("Go"))
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await chat.aresume()).text == "Done."
        assert [result["content"][:11] for result in fake.results] == ["first", "Interrupted"]

    asyncio.run(main())


def test_reentrant_send_and_wrong_client_type_raise():
    harness = ConversationHarness("send")
    again = Tool(lambda: harness.chat.send("Hi"), name="again", show_errors=[RuntimeError])
    harness.start(call("again"), "Done.", tools=[again]).send()
    assert "busy" in harness.fake.results[0]["content"]
    with pytest.raises(TypeError, match="sync client"):
        asyncio.run(harness.chat.asend("Hi"))


def test_blocks_before_fallback_are_omitted(harness):
    fallback = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    harness.start(
        [thinking("a"), call("refund", amount=1), fallback, call("lookup")], "Done.", betas=["b"]
    ).send()
    assert harness.log == ["lookup"]
    assert harness.chat.messages[1]["content"][0] == fallback


def test_removed_and_later_registered_tools_do_not_run(harness):
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "lookup"}}
    earlier = [
        {"role": "user", "content": "Hi"},
        {"role": "system", "content": [removal]},
        {"role": "assistant", "content": "Hi"},
    ]
    registry = Registry([harness.lookup])
    harness.start([call("lookup"), call("refund", amount=1)], "Hm.", tools=registry, messages=earlier)
    registry.add(harness.refund)
    harness.send()
    assert not harness.log
    assert len(harness.fake.requests[-1]["tools"]) == 1


def test_blank_text_is_in_reply_but_not_in_history(harness):
    assert harness.start(["One.", " ", "Two."]).send().text == "One. Two."
    assert harness.can_continue()
