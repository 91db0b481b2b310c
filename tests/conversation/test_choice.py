"""Final tools and forced `tool_choice`."""

import time

import pytest
from support.calls import EARLIER_MODEL, MODEL, make_echo_function

from toolkit import (
    Tool,
)
from toolkit.testing import call, error


def test_successful_final_call_ends_reply_with_its_value(harness):
    reply = harness.start(
        call("echo", x="bad"), call("echo", x=3), tools=[Tool(make_echo_function(int), final=True)]
    ).send()
    assert (reply.status, reply.value) == ("done", [3])
    assert harness.can_continue()


def test_forced_choice_applies_to_first_request_only(harness):
    forced = {"type": "tool", "name": "lookup", "disable_parallel_tool_use": True}
    harness.start(call("lookup"), "Done.", "No.", model=EARLIER_MODEL).send(tool_choice=forced)
    harness.send(tool_choice="none")
    choices = [request.get("tool_choice") for request in harness.fake.requests]
    assert choices == [forced, {"type": "auto", "disable_parallel_tool_use": True}, {"type": "none"}]
    with pytest.raises(ValueError, match="lokup"):
        harness.send(tool_choice="lokup")


@pytest.mark.parametrize("model", [MODEL, "claude-next"])
def test_model_without_forced_choice_gets_prompt(harness, model):
    rejections = (
        []
        if model == MODEL
        else [error(400, 'tool_choice: type "tool" and "any" are not supported for this model.')]
    )
    harness.start(*rejections, "Hm.", call("lookup"), "Done.", "No.", "No.", "No.", model=model)
    assert harness.send(tool_choice="lookup").text == "Done."
    assert "call the lookup tool" in harness.chat.messages[1]["content"]
    assert harness.send(tool_choice="any").status == "failed"
    assert sum("tool_choice" in request for request in harness.fake.requests) == len(rejections)
    assert harness.can_continue()


def test_failed_call_in_turn_with_final_call_continues_reply(harness):
    tools = [Tool(harness.refund, final=True), Tool(lambda: 1 / 0, name="divide")]
    script = [call("divide"), call("refund", amount=1)], call("refund", amount=2)
    reply = harness.start(*script, tools=tools).send()
    assert (reply.status, reply.value, harness.log) == ("done", "refunded", [1, 2])
    assert "ZeroDivisionError" in harness.fake.results[0]["content"]


def test_failed_background_call_in_turn_with_final_call_continues_reply(harness):
    tools = [
        Tool(harness.refund, final=True),
        Tool(lambda: time.sleep(0.05) / 0, name="slow", background_after=0),
    ]
    reply = harness.start([call("slow"), call("refund", amount=1)], "It failed.", tools=tools).send()
    assert (reply.status, reply.text, reply.value) == ("done", "It failed.", None)
