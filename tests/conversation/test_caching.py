import itertools
import json

import pytest
from support.calls import MODEL
from support.fake_api import ExtendedFakeClaude

from toolkit import Conversation, Tool
from toolkit.testing import call, thinking

FIVE_MINUTES = {"type": "ephemeral"}
ONE_HOUR = {"type": "ephemeral", "ttl": "1h"}


def create_tool(name, **options):
    return Tool(lambda: "ok", name=name, **options)


def create_text(cache_control=None):
    return {"type": "text", "text": "Text"} | ({"cache_control": cache_control} if cache_control else {})


def send_request(tools=(), content="Hello", **options):
    fake = ExtendedFakeClaude("Done.")
    Conversation(fake.client, list(tools), model=MODEL, **options).send(content)
    [request] = fake.requests
    return request


def count_breakpoints(request):
    return json.dumps(request).count('"cache_control"')


def test_default_request_marks_tools_system_and_messages():
    request = send_request([create_tool("a"), create_tool("b")], system="Text")
    assert [tool.get("cache_control") for tool in request["tools"]] == [None, FIVE_MINUTES]
    assert request["system"] == [create_text(FIVE_MINUTES)]
    assert request["cache_control"] == FIVE_MINUTES


def test_cache_false_sets_no_breakpoint():
    request = send_request([create_tool("a")], system="Text", cache=False)
    assert count_breakpoints(request) == 0
    assert request["system"] == "Text"


@pytest.mark.parametrize("system", ["", []])
def test_empty_system_prompt_and_tools_get_no_breakpoint(system):
    request = send_request(system=system)
    assert count_breakpoints(request) == 1
    assert "tools" not in request


def test_deferred_tool_gets_no_breakpoint():
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    deferred = {"type": "web_search_20260209", "name": "web_search", "defer_loading": True}
    assert send_request([search, deferred])["tools"] == [search | {"cache_control": FIVE_MINUTES}, deferred]


def test_user_breakpoint_on_system_keeps_message_breakpoint():
    request = send_request(system=[create_text(ONE_HOUR)])
    assert request["system"] == [create_text(ONE_HOUR)]
    assert request["cache_control"] == FIVE_MINUTES


def test_user_breakpoint_on_last_block_replaces_top_level_breakpoint():
    assert "cache_control" not in send_request(content=[create_text(ONE_HOUR)])


def test_last_available_breakpoint_goes_to_messages():
    request = send_request([create_tool("a")], system=[create_text(FIVE_MINUTES)] * 3 + [create_text()])
    assert count_breakpoints(request) == 4
    assert request["cache_control"] == FIVE_MINUTES


@pytest.mark.parametrize(
    "options", [{"cache_control": ONE_HOUR}, {"extra_body": {"cache_control": ONE_HOUR}}]
)
def test_one_hour_top_level_breakpoint_extends_earlier_ttls(options):
    request = send_request([create_tool("a")], system="Text", **options)
    assert request["tools"][0]["cache_control"] == ONE_HOUR
    assert request["system"] == [create_text(ONE_HOUR)]
    assert request["cache_control"] == ONE_HOUR


def test_every_valid_placement_of_user_breakpoints_is_accepted():
    fake = ExtendedFakeClaude()
    for placement in itertools.product([None, FIVE_MINUTES, ONE_HOUR], repeat=4):
        if (FIVE_MINUTES, ONE_HOUR) in itertools.pairwise(filter(None, placement)):
            continue
        on_tool, on_system, on_first_block, on_last_block = placement
        tools = [create_tool("a", **({"cache_control": on_tool} if on_tool else {})), create_tool("b")]
        fake.script.extend([call("a"), "Done."])
        chat = Conversation(fake.client, tools, model=MODEL, system=[create_text(on_system), create_text()])
        assert chat.send([create_text(on_first_block), create_text(on_last_block)]).notes == []
        assert count_breakpoints(fake.requests[-1]) == (4 if any(placement) else 3)


def test_breakpoints_are_not_saved():
    fake = ExtendedFakeClaude([thinking("Plan"), call("a")], "Done.")
    chat = Conversation(fake.client, [create_tool("a")], model=MODEL, system=[create_text()])
    chat.send("Hello")
    assert "cache_control" not in chat.to_json()


def test_one_hour_breakpoint_in_a_document_extends_earlier_ttls():
    document = {"type": "document", "source": {"type": "content", "content": [create_text(ONE_HOUR)]}}
    request = send_request(content=[document, create_text()], system="Text")
    assert request["system"] == [create_text(ONE_HOUR)]


def test_breakpoints_added_to_sent_messages_count_toward_the_limit():
    fake = ExtendedFakeClaude("One.", "Two.")
    chat = Conversation(fake.client, [create_tool("lookup")], model=MODEL, system="Rules")
    chat.send([create_text() for _ in range(3)])
    for block in chat.messages[0]["content"]:
        block["cache_control"] = FIVE_MINUTES
    chat.send("Next")
    assert json.dumps(fake.requests[-1]).count("cache_control") == 4
