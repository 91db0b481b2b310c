"""Token usage and its limit."""

import anthropic
import pytest

from toolkit.testing import call, error, turn


def make_turn(tokens, *blocks):
    return turn(*blocks, usage={"input_tokens": tokens, "output_tokens": 10})


def test_usage_counts_requests_before_an_error_and_is_saved(harness):
    with pytest.raises(anthropic.APIStatusError):
        harness.start(make_turn(100, call("lookup")), error(529), make_turn(150, "Done.")).send()
    harness.load(harness.tools())
    assert harness.resume().usage.input_tokens == 150
    assert (harness.chat.usage.input_tokens, harness.chat.usage.output_tokens) == (250, 20)
    assert harness.chat.context_tokens == 160


def test_usage_includes_compaction(harness):
    harness.start("One.", "Two.", compact=50_000).send("long " * 50_000)
    assert harness.chat.usage.input_tokens > 60_000
    assert harness.chat.context_tokens < 1000
    harness.load(harness.tools())
    assert harness.send().text == "Two."
    assert "context_management" in harness.fake.requests[-1]
    with pytest.raises(ValueError, match="50,000"):
        harness.start(compact=1000)


def test_usage_sums_iterations_of_response(harness):
    def make_iteration(kind, tokens):
        cached = {"ephemeral_5m_input_tokens": tokens, "ephemeral_1h_input_tokens": 0}
        counts = {"input_tokens": tokens, "output_tokens": 1, "cache_creation_input_tokens": tokens}
        return {"type": kind, "cache_creation": cached, **counts}

    iterations = [
        make_iteration("compaction", 5),
        make_iteration("message", 100),
        make_iteration("fallback_message", 1000),
    ]
    harness.start(
        turn("Hi.", usage=make_iteration("", 1000) | {"iterations": iterations}), betas=["b"]
    ).send()
    usage = harness.chat.usage
    assert harness.chat.context_tokens == 2001
    assert usage.cache_creation.ephemeral_5m_input_tokens == usage.cache_creation_input_tokens == 1105


def test_max_total_tokens_blocks_requests_until_raised(harness):
    harness.start(make_turn(100, call("lookup")), "Done.", max_total_tokens=100)
    assert harness.send().status == harness.resume().status == "over_budget"
    assert len(harness.fake.requests) == 1
    harness.chat.max_total_tokens = 10_000
    assert harness.resume().text == "Done."
    assert harness.log == ["lookup"]
