"""A candidate is adopted only if the API accepts it."""

import json

import anthropic
import pytest
from support.calls import MODEL
from support.conversations import WEB_SEARCH_CALL, WEB_SEARCH_RESULT, WEB_SEARCH_TOOL
from support.recovery import CONTAINER, count_strict_tools, dump_last_messages

from toolkit import (
    Registry,
)
from toolkit.testing import call, error, thinking, turn


def test_message_with_unknown_rejection_is_omitted_on_second_send(harness):
    def reject_poison(request):
        return error(400, "Something new") if "poison" in json.dumps(request) else "Fine."

    with pytest.raises(anthropic.BadRequestError):
        harness.start(*[reject_poison] * 3, model=MODEL).send("poison")
    reply = harness.send("Good")
    assert reply.text == "Fine."
    assert "earlier message" in reply.notes[0]


def test_discarded_candidate_keeps_open_server_call(harness):
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    paused = turn("Searching.", WEB_SEARCH_CALL, stop_reason="pause_turn", container=CONTAINER)
    script = [paused, error(), error(404, "Container not found"), error(), [found, "Found."], "Next."]
    harness.start(*script, tools=[WEB_SEARCH_TOOL])
    for text in ("First", "Second"):
        with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
            harness.send(text)
    assert harness.resume().text == "Next."
    assert not harness.fake.refusals
    assert dump_last_messages(harness).count("Second") == 1
    assert "web_search_tool_result" in dump_last_messages(harness)


def test_rejected_prompt_is_omitted_from_later_requests(harness):
    with pytest.raises(anthropic.BadRequestError):
        harness.start(error(400, "Could not process image")).send("poison")
    assert harness.can_continue()
    assert "poison" not in json.dumps(harness.fake.requests[-1])
    with pytest.raises(ValueError, match="empty"):
        harness.send(" ")


def test_resume_after_rejected_prompt_reports_failure(harness):
    harness.start("First.", *[error(400, "prompt is too long")] * 2).send()
    with pytest.raises(anthropic.BadRequestError):
        harness.send()
    assert (harness.resume().status, harness.resume().text) == ("failed", "")


def test_failed_recovery_does_not_cache_strict_limit(harness):
    tools = Registry([harness.lookup])
    with pytest.raises(anthropic.BadRequestError):
        harness.start(*[error(400, "Schema is too complex")] * 2, tools=tools).send()
    harness.start("Hi.", tools=tools).send()
    assert list(map(count_strict_tools, harness.fake.requests)) == [1, 0, 1]


def complete_open_search(request):
    messages = json.dumps(request["messages"])
    is_open = "server_tool_use" in messages and "web_search_tool_result" not in messages
    return [WEB_SEARCH_RESULT, "Done."] if is_open else "Done."


@pytest.mark.parametrize("message", ["Container not found", "found without a corresponding", "Unknown"])
@pytest.mark.parametrize("is_paused", [False, True])
def test_request_after_recovery_interrupted_by_529_is_valid(harness, message, is_paused):
    blocks = [thinking("Hm"), WEB_SEARCH_CALL] + ([] if is_paused else [call("lookup")])
    first_turn = turn(*blocks, stop_reason="pause_turn" if is_paused else None, container=CONTAINER)
    first_error = error(400, "Unknown")
    script = [first_turn, first_error, error(400, message), error(529), *[complete_open_search] * 3]
    harness.start(*script, tools=[harness.lookup, WEB_SEARCH_TOOL])
    with pytest.raises(anthropic.BadRequestError):
        harness.send("First")
    with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
        harness.send("Second")
    request_count = len(harness.fake.requests)
    reply = harness.send("Third")
    assert harness.fake.requests[request_count] == harness.fake.requests[1]
    assert harness.fake.refusals == []
    assert reply.notes == []
    assert [dump_last_messages(harness).count(text) for text in ("First", "Second", "Third")] == [1, 1, 1]


def test_token_limit_set_during_a_request_is_kept(harness):
    def set_limit(request):
        harness.chat.max_total_tokens = 1
        return call("lookup")

    assert harness.start(set_limit, "Done.").send().status == "over_budget"
