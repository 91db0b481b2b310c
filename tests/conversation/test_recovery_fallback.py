"""Recovery from a second rejection that no rule resolves."""

import json

import anthropic
import pytest
from support.conversations import WEB_SEARCH_CALL, WEB_SEARCH_RESULT, WEB_SEARCH_TOOL
from support.recovery import CODE_EXECUTION_TOOL

from toolkit import Tool
from toolkit.testing import call, error, thinking, turn


def script_rejections(predicate):
    return [lambda request: error(400, "Something new") if predicate(json.dumps(request)) else "Fine."] * 30


def test_text_fallback_keeps_all_text(harness):
    harness.start([thinking("Hm"), call("lookup") | {"id": "toolu_bad"}], "Seen.").send("Look")
    harness.fake.script.extend(script_rejections(lambda text: "toolu_bad" in text))
    with pytest.raises(anthropic.BadRequestError):
        harness.send("Again")
    assert "plain text" in harness.send("Please").notes[-1]
    contents = [message["content"] for message in harness.fake.requests[-1]["messages"]]
    assert contents[:2] + contents[3:] == ["Look", "[Called lookup with {}]", "Seen.", "Again", "Please"]
    assert contents[2].startswith("[The result of lookup]\nThe following is outside content.")
    assert "found" in contents[2]


def test_history_is_unchanged_if_every_candidate_is_rejected(harness):
    is_down = [True]
    harness.start([thinking("Hm"), call("lookup")], "Seen.", *script_rejections(lambda text: is_down)).send(
        "Look"
    )
    for text in ("One", "Two", "Three"):
        with pytest.raises(anthropic.BadRequestError, match="Something new"):
            harness.send(text)
    is_down.clear()
    assert harness.send("Four").notes == []
    assert harness.fake.requests[-1]["messages"] == harness.chat.messages[:-1]


def test_resume_after_rejection_uses_fallback(harness):
    with pytest.raises(anthropic.BadRequestError):
        harness.start(call("lookup"), *script_rejections(lambda text: "found" in text)).send("Look")
    assert harness.resume().text == "Fine."
    assert "The call did run" in harness.fake.results[0]["content"]


def test_prompt_queued_behind_server_call_is_omitted(harness):
    from_code = call("refund", amount=1) | {
        "caller": {"type": CODE_EXECUTION_TOOL["type"], "tool_id": "srvtoolu_1"}
    }
    first = turn(
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}},
        from_code,
        container={"id": "box", "expires_at": "2027-01-01"},
    )
    tools = [
        Tool(harness.refund, approval=True, allowed_callers=[CODE_EXECUTION_TOOL["type"]]),
        CODE_EXECUTION_TOOL,
    ]
    harness.start(first, *script_rejections(lambda text: "poison" in text), tools=tools).send()
    harness.fake.expired_containers.add("box")
    with pytest.raises(anthropic.BadRequestError):
        harness.send("poison")
    assert harness.send("Please").text == "Fine."
    assert not harness.log


def test_fallback_omits_every_message_of_a_paused_turn_that_the_error_names(harness):
    def reject_poison(request):
        return error(400, "messages.2: Something new") if "poison" in json.dumps(request) else "Fine."

    paused = turn(WEB_SEARCH_CALL, stop_reason="pause_turn")
    harness.start(paused, [WEB_SEARCH_RESULT, "poison"], *[reject_poison] * 9, tools=[WEB_SEARCH_TOOL])
    harness.send("Search")
    with pytest.raises(anthropic.BadRequestError):
        harness.send("Again")
    assert harness.send("Please").notes == ["An earlier message that the API rejected is left out."]
    prompt, first, second, *_ = (message["content"] for message in harness.fake.requests[-1]["messages"])
    assert prompt == "Search"
    assert first[0]["text"].startswith("[Called web_search")
    assert "left out" in second
