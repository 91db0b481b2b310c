"""Which blocks of a response are sent in later requests."""

import pytest
from support.conversations import WEB_SEARCH_CALL, WEB_SEARCH_RESULT, WEB_SEARCH_TOOL
from support.recovery import dump_last_messages

from toolkit.testing import call, thinking, turn


@pytest.mark.parametrize("reason", ["max_tokens", "end_turn"])
def test_open_server_call_between_thinking_blocks_is_not_replayed(harness, reason):
    harness.start(
        turn(thinking("A"), WEB_SEARCH_CALL, thinking("B"), "Text", stop_reason=reason),
        tools=[WEB_SEARCH_TOOL],
    ).send()
    assert harness.can_continue()


def test_streamed_call_without_initial_input_is_replayable(streaming_harness, monkeypatch):
    from toolkit.testing import _responses

    def iter_without_input(message, iter_events=_responses._iter_events):
        for event in iter_events(message):
            event.get("content_block", {}).pop("input", None)
            yield event

    monkeypatch.setattr(_responses, "_iter_events", iter_without_input)
    streaming_harness.start([call("refund", amount=3), call("lookup")], "Done.").send()
    streaming_harness.load(streaming_harness.tools())
    assert streaming_harness.log == [3, "lookup"]
    assert streaming_harness.can_continue()


def test_completed_server_call_is_replayed(harness):
    harness.start(
        [thinking("A"), WEB_SEARCH_CALL, WEB_SEARCH_RESULT, thinking("B"), "Text"], tools=[WEB_SEARCH_TOOL]
    ).send()
    assert harness.can_continue()
    assert "srvtoolu_1" in dump_last_messages(harness)
