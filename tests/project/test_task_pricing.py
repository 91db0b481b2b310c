"""The pricing model of the task benchmark."""

import pytest
from benchmarks.task_pricing import (
    BYTES_PER_TOKEN,
    SEARCH_TOOL_TOKENS,
    TOOL_USE_PROMPT_TOKENS,
    PromptCache,
)

EPHEMERAL = {"type": "ephemeral"}
SEARCH_TOOL = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
SEARCH_PREFIX_TOKENS = (
    TOOL_USE_PROMPT_TOKENS + SEARCH_TOOL_TOKENS + len(SEARCH_TOOL["name"]) / BYTES_PER_TOKEN
)
# 2,500 bytes of name, description and schema, which is 1,000 tokens.
TOOL = {"name": "get", "description": "x" * 2495, "input_schema": {}}
SEARCH_RESULT = {
    "type": "tool_search_tool_result",
    "content": {"tool_references": [{"type": "tool_reference", "tool_name": "get"}]},
}


def build_text(token_count, character="x", **fields):
    return {"type": "text", "text": character * int(token_count * BYTES_PER_TOKEN), **fields}


def build_request(*content, **parameters):
    return {"messages": [{"role": "user", "content": list(content)}], **parameters}


def price_last_request(*requests):
    cache = PromptCache()
    return [cache.price_exchange(request) for request in requests][-1]


def test_repeated_request_without_breakpoint_costs_its_token_count():
    request = build_request(build_text(1000))
    assert price_last_request(request, request) == 1000


@pytest.mark.parametrize(("ttl", "expected"), [("5m", 1350), ("1h", 2100)])
def test_explicit_breakpoint_writes_only_its_prefix_at_the_ttl_price(ttl, expected):
    request = build_request(build_text(1000, cache_control=EPHEMERAL | {"ttl": ttl}), build_text(100))
    assert price_last_request(request) == expected


def test_mixed_ttls_price_each_segment_separately():
    system = [build_text(1000, cache_control=EPHEMERAL | {"ttl": "1h"})]
    request = build_request(build_text(100), system=system, cache_control=EPHEMERAL)
    assert price_last_request(request) == 2125


def test_prefix_below_minimum_length_is_not_cached():
    request = build_request(build_text(510), cache_control=EPHEMERAL)
    assert price_last_request(request, request) == 510


@pytest.mark.parametrize(("block_count", "read_tokens"), [(19, 1000), (20, 0)])
def test_automatic_breakpoint_reads_only_within_lookback(block_count, read_tokens):
    first = build_request(build_text(1000), cache_control=EPHEMERAL)
    second = build_request(build_text(1000), *[build_text(10)] * block_count, cache_control=EPHEMERAL)
    written_tokens = 1000 + 10 * block_count - read_tokens
    assert price_last_request(first, second) == read_tokens * 0.1 + written_tokens * 1.25


def test_consecutive_tool_results_count_as_one_lookback_position():
    results = [{"type": "tool_result", "content": [build_text(10)]}] * 40
    first = build_request(build_text(1000), cache_control=EPHEMERAL)
    second = build_request(build_text(1000), *results, cache_control=EPHEMERAL)
    assert price_last_request(first, second) == 100 + 400 * 1.25


@pytest.mark.parametrize(("cache_control", "expected"), [(EPHEMERAL, 225), (None, 1375)])
def test_second_conversation_reads_system_prompt_only_if_it_has_a_breakpoint(cache_control, expected):
    parameters = {"system": [build_text(1000, cache_control=cache_control)], "cache_control": EPHEMERAL}
    first = build_request(build_text(100, "a"), **parameters)
    second = build_request(build_text(100, "b"), **parameters)
    assert price_last_request(first, second) == expected


def test_changed_tool_invalidates_cached_messages():
    first = build_request(build_text(100), tools=[TOOL], cache_control=EPHEMERAL)
    second = first | {"tools": [TOOL | {"name": "put"}]}
    assert price_last_request(first, second) == price_last_request(second)


def test_deferred_tool_without_reference_costs_nothing():
    request = build_request(build_text(100), tools=[SEARCH_TOOL, TOOL | {"defer_loading": True}])
    assert price_last_request(request) == pytest.approx(SEARCH_PREFIX_TOKENS + 100)


@pytest.mark.parametrize(
    ("cache_control", "prefix_price", "definition_price"), [(None, 2, 1), (EPHEMERAL, 1.25 + 0.1, 1.25)]
)
def test_server_search_costs_an_extra_pass_with_the_definition(cache_control, prefix_price, definition_price):
    tools = [SEARCH_TOOL, TOOL | {"defer_loading": True}]
    request = build_request(build_text(100), tools=tools, cache_control=cache_control)
    expected = (SEARCH_PREFIX_TOKENS + 100) * prefix_price + 1000 * definition_price
    assert PromptCache().price_exchange(request, [SEARCH_RESULT]) == pytest.approx(expected)
