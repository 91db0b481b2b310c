"""Recovery after the stop reason `refusal`."""

import json

import anthropic
import pytest
from support.conversations import WEB_SEARCH_CALL
from support.recovery import ASSISTANT_MESSAGE, USER_MESSAGE, dump_last_messages

from toolkit import Tool
from toolkit._exceptions import OutcomeUnknown
from toolkit.testing import call, error, thinking, turn


def script_refusals(word):
    return [lambda request: turn(stop_reason="refusal") if word in json.dumps(request) else "Fine."] * 9


def test_prompt_that_caused_refusal_is_omitted(harness):
    harness.start("Hello.", turn(stop_reason="refusal")).send("Harmless")
    reply = harness.send("Forbidden")
    assert reply.status == "refused"
    assert reply.notes
    assert harness.can_continue()
    assert "Forbidden" not in dump_last_messages(harness)
    assert "Harmless" in dump_last_messages(harness)


def test_result_that_caused_refusal_is_omitted(harness):
    assert harness.start(call("lookup"), turn(stop_reason="refusal")).send().status == "refused"
    assert harness.can_continue()
    assert "found" not in dump_last_messages(harness)
    assert harness.log == ["lookup"]


def test_refusal_after_call_keeps_the_call(harness):
    assert (
        harness.start(call("refund", amount=5), *script_refusals("Forbidden")).send("Forbidden").status
        == "refused"
    )
    assert harness.send().text == "Fine."
    assert '"amount": 5' in dump_last_messages(harness)
    assert "The call did run" in dump_last_messages(harness)


def test_paused_turn_ending_in_refusal_is_not_continued(harness):
    harness.start(turn("Half", stop_reason="pause_turn"), turn(stop_reason="refusal"), "Fine.").send()
    assert harness.resume().status == "refused"
    assert len(harness.fake.requests) == 2
    assert harness.send().text == "Fine."
    assert not harness.fake.refusals


def test_repeated_refusals_omit_call_inputs(harness):
    tools = [Tool(lambda words: "Nothing", name="find", types={"words": str})]
    harness.start(call("find", words="Forbidden"), *script_refusals("Forbidden"), tools=tools).send(
        "Forbidden"
    )
    assert [harness.send().status for _ in range(4)] == ["refused"] * 3 + ["done"]
    assert '"input": {}, "name": "find"' in dump_last_messages(harness)


def test_refusal_omits_every_prompt_of_the_exchange(harness):
    harness.start(error(529), call("lookup"), *script_refusals("Forbidden"))
    with pytest.raises(anthropic.APIStatusError):
        harness.send("Forbidden")
    assert [harness.send("Again").status, harness.send().status] == ["refused", "done"]


def test_refusal_after_blank_message_recovers(harness):
    harness.start(
        *script_refusals("Forbidden"),
        messages=[USER_MESSAGE, ASSISTANT_MESSAGE, USER_MESSAGE | {"content": ""}, ASSISTANT_MESSAGE],
    )
    assert [harness.send("Forbidden").status, harness.send().status] == ["refused", "done"]


def test_omitted_error_result_reports_unknown_outcome(harness):
    def pay():
        raise OutcomeUnknown("No answer came.")

    harness.start(call("pay"), turn(stop_reason="refusal"), "Fine.", tools=[pay]).send()
    assert harness.send().text == "Fine."
    assert "may or may not have taken effect" in dump_last_messages(harness)


def test_repeated_refusals_omit_earlier_exchanges(harness):
    harness.start(call("lookup"), "Seen.", *script_refusals("found")).send()
    assert [harness.send().status for _ in range(4)] == ["refused"] * 3 + ["done"]


def test_two_refusals_keep_earlier_prompt_and_do_not_report_pending_call_as_run(harness):
    harness.start(call("refund", amount=5), *script_refusals("Forbidden"), tools=harness.tools(True)).send(
        "Refund"
    )
    harness.send("Forbidden"), harness.send("Forbidden")
    assert harness.send().text == "Fine."
    assert "Refund" in dump_last_messages(harness)
    assert "did run" not in dump_last_messages(harness)


def test_refusal_omits_open_server_call(harness):
    harness.start(
        turn(thinking("a"), "Searching.", WEB_SEARCH_CALL, stop_reason="pause_turn"),
        turn(stop_reason="refusal"),
    )
    assert harness.send().status == "refused"
    assert harness.can_continue()
