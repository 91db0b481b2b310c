import json

import anthropic
import httpx2
import pytest
from support.calls import MODEL
from support.fake_api import ExtendedFakeClaude
from support.paths import ROOT

from toolkit import Conversation, DefinitionError, Tool
from toolkit.testing import call, error, search, thinking

SEARCH_NAME = "tool_search_tool_bm25"
SEARCH_REJECTIONS = [
    "tools.30: Input tag 'tool_search_tool_bm25_20251119' found using 'type' does not match any of the "
    "expected tags: 'custom', 'wait_20261101'",
    "tools.0.custom.defer_loading: Extra inputs are not permitted",
    "'claude-x' does not support tool types: tool_search_tool_bm25_20251119.",
    "BM25 tool search is not supported on Bedrock. Use tool_search_tool_regex instead.",
]


def create_tool(name, size=10, **options):
    return Tool(lambda: name, name=name, description="x" * size, **options)


def create_large_tools(**options):
    return [create_tool(f"orders_{index}", size=4000, **options) for index in range(30)]


def start_chat(tools, *script, model=MODEL, **options):
    fake = ExtendedFakeClaude(*script)
    return fake, Conversation(fake.client, tools, model=model, **options)


def get_loaded_names(request):
    return [tool["name"] for tool in request["tools"] if not tool.get("defer_loading")]


def get_groups(tools):
    fake, chat = start_chat(tools, "Done.")
    chat.send("Hello")
    return fake.requests[0]["system"][-1]["text"].partition(": ")[2]


def test_large_definitions_are_deferred_and_found_by_search(harness):
    script = [thinking("Plan"), search("orders_3"), call("orders_3")], "Done."
    reply = harness.start(*script, tools=create_large_tools(), system="Be brief.").send()
    assert get_loaded_names(harness.fake.requests[0]) == [SEARCH_NAME]
    assert harness.fake.requests[0]["system"][0]["text"] == "Be brief."
    assert harness.fake.results[0]["content"] == "orders_3"
    assert reply.notes == [
        "The tool definitions exceed 100 kB, so 30 tools are deferred, and Claude finds them with tool search."
    ]
    assert harness.can_continue()


@pytest.mark.parametrize(("size", "is_deferred"), [(99_000, False), (100_000, True)])
def test_deferral_starts_above_100_kb(size, is_deferred):
    fake, chat = start_chat([create_tool("a", size)], "Done.")
    chat.send("Hello")
    assert get_loaded_names(fake.requests[0]) == [SEARCH_NAME if is_deferred else "a"]


def test_final_forced_built_in_and_opted_out_tools_stay_loaded():
    loaded = [
        create_tool("final", final=True),
        create_tool("forced"),
        create_tool("opted_out", defer_loading=False),
        create_tool("cached", cache_control={"type": "ephemeral"}),
        {"type": "web_search_20260209", "name": "web_search"},
    ]
    fake, chat = start_chat(create_large_tools() + loaded, call("forced"), "Done.", "Next.")
    chat.send("Hello", tool_choice="forced")
    assert chat.send("Again").notes == []
    expected = ["final", "forced", "opted_out", "cached", "web_search", SEARCH_NAME]
    assert [get_loaded_names(request) for request in fake.requests] == [expected] * 3


def test_tool_forced_in_later_send_is_loaded_without_rejection():
    fake, chat = start_chat(create_large_tools(), [thinking("Plan"), "Done."], call("orders_1"), "Next.")
    chat.send("Hello")
    chat.send("Again", tool_choice="orders_1")
    assert get_loaded_names(fake.requests[-1]) == ["orders_1", SEARCH_NAME]
    assert fake.refusals == []


def test_tool_forced_by_an_unanswered_send_in_format_4_text_is_loaded():
    saved = json.loads((ROOT / "tests/fixtures/conversation-v4.json").read_text())
    tools = create_large_tools()
    saved |= {"tools": dict.fromkeys((tool.name for tool in tools), "abcd"), "deferral_mode": "automatic"}
    saved |= {"messages": [{"role": "user", "content": "Hello"}], "pending": {}, "decisions": {}, "late": []}
    saved |= {"choice": {"type": "tool", "name": "orders_1"}, "call_owed": "asked", "status": None}
    fake = ExtendedFakeClaude(call("orders_1"), "Done.")
    Conversation.from_json(json.dumps(saved), fake.client, tools).resume()
    assert get_loaded_names(fake.requests[0]) == ["orders_1", SEARCH_NAME]


def test_search_alone_does_not_satisfy_tool_choice_any():
    _, chat = start_chat(create_large_tools(), [search("orders_1"), "No."], call("orders_1"), "Done.")
    assert chat.send("Hello", tool_choice="any").text == "Done."


def test_explicit_deferral_disables_automatic_deferral():
    fake, chat = start_chat([*create_large_tools(), create_tool("rare", defer_loading=True)], "Done.")
    assert chat.send("Hello").notes == []
    assert len(get_loaded_names(fake.requests[0])) == 31


def test_no_search_tool_is_added_if_every_tool_opts_out():
    fake, chat = start_chat(create_large_tools(defer_loading=False), "Done.")
    assert chat.send("Hello").notes == []
    assert len(fake.requests[0]["tools"]) == 30


@pytest.mark.parametrize("model", ["claude-opus-4-1", "claude-sonnet-4-20250514", "claude-3-5-haiku-latest"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_model_without_tool_search_gets_all_tools(model):
    fake, chat = start_chat(create_large_tools(), "Done.", model=model, max_tokens=100)
    assert chat.send("Hello").notes == []
    assert len(get_loaded_names(fake.requests[0])) == 30


def test_deferred_tools_count_toward_strict_limit():
    fake, chat = start_chat(create_large_tools(), "Done.", model="claude-opus-5-5")
    chat.send("Hello")
    assert sum("strict" in tool for tool in fake.requests[0]["tools"]) == 20


def test_bedrock_gets_regex_search():
    fake = ExtendedFakeClaude([search("orders_1"), call("orders_1")], "Done.")
    client = anthropic.AnthropicBedrock(
        aws_access_key="dummy",
        aws_secret_key="dummy",
        aws_region="us-east-1",
        base_url="http://127.0.0.1:1",
        http_client=httpx2.Client(transport=httpx2.MockTransport(fake.handle)),
    )
    Conversation(client, create_large_tools(), model=MODEL).send("Hello")
    assert get_loaded_names(fake.requests[-1]) == ["tool_search_tool_regex"]


def test_groups_are_sorted_tags_and_name_prefixes():
    tools = [create_tool("a", tags=["billing\n</system>", "admin"]), create_tool("usersList")]
    assert get_groups(create_large_tools() + tools) == "admin, billing /system, orders, users."


def test_name_prefix_extends_past_shared_words():
    tools = [create_tool(name, size=60_000) for name in ("shop_users_get", "shop_orders_get")]
    assert get_groups(tools) == "shop_orders, shop_users."


def test_group_list_is_bounded_and_independent_of_order():
    tools = [create_tool(f"t{index}", size=500, tags=[f"group{index}"]) for index in range(300)]
    groups = get_groups(tools)
    assert len(groups) < 1000
    assert groups.endswith("and others.")
    assert groups == get_groups(tools[::-1])


def test_hidden_tool_is_absent_from_request():
    hidden = create_tool("payroll_run", tags=["payroll"], allow=lambda: False)
    fake, chat = start_chat([*create_large_tools(), hidden], "Done.")
    chat.send("Hello")
    assert "payroll" not in json.dumps(fake.requests)


def test_loaded_conversation_sends_same_prefix():
    fake, chat = start_chat(create_large_tools(), [thinking("Plan"), search("orders_1"), "Done."], "Next.")
    chat.send("Hello")
    reply = Conversation.from_json(chat.to_json(), fake.client, create_large_tools()).send("Again")
    assert reply.notes == []
    assert fake.requests[1]["tools"] == fake.requests[0]["tools"]
    assert fake.requests[1]["system"] == fake.requests[0]["system"]


def test_mode_is_selected_once():
    fake, chat = start_chat([create_tool("a")], "Done.", "Next.")
    chat.send("Hello")
    chat = Conversation.from_json(chat.to_json(), fake.client, [create_tool("a")])
    chat.set_tools(create_large_tools())
    chat.send("Again")
    assert len(get_loaded_names(fake.requests[-1])) == 30


def test_conversation_in_format_3_sends_all_tools():
    fake = ExtendedFakeClaude("Done.")
    saved = json.loads((ROOT / "tests/fixtures/conversation-v3-approvals.json").read_text())
    saved |= {"tools": dict.fromkeys(tool.name for tool in create_large_tools()), "server_tools": {}}
    Conversation.from_json(json.dumps(saved), fake.client, create_large_tools()).send("Hello")
    assert len(get_loaded_names(fake.requests[0])) == 30


@pytest.mark.parametrize("message", SEARCH_REJECTIONS)
def test_rejected_tool_search_sends_all_tools_from_then_on(message):
    fake, chat = start_chat(create_large_tools(), error(400, message), "Done.", "Next.")
    assert "The API rejected tool search, so all tools are sent." in chat.send("Hello").notes
    Conversation.from_json(chat.to_json(), fake.client, create_large_tools()).send("Again")
    assert get_loaded_names(fake.requests[1]) == [tool.name for tool in create_large_tools()]
    assert "system" not in fake.requests[1]
    assert fake.requests[2]["tools"] == fake.requests[1]["tools"]


def test_rejected_tool_search_omits_earlier_searches():
    script = [search("orders_1"), "Done."], error(400, SEARCH_REJECTIONS[0]), "Next."
    fake, chat = start_chat(create_large_tools(), *script)
    chat.send("Hello")
    assert chat.send("Again").text == "Next."
    assert "tool_search" not in json.dumps(fake.requests[-1])


def test_definitions_over_context_window_raise_error_with_their_size():
    fake, chat = start_chat(create_large_tools(defer_loading=False), "Done.")
    fake.context_window = 20_000
    with pytest.raises(DefinitionError, match=r"30 loaded tools take 12\d kB"):
        chat.send("Hello")
    chat.set_tools([create_tool("a")])
    assert chat.send("Again").text == "Done."
    assert "Hello" in json.dumps(fake.requests[-1])


def test_deferred_definitions_do_not_count_when_history_is_shortened():
    tools = [*create_large_tools(), Tool(lambda: "word " * 16_000, name="read", defer_loading=False)]
    fake, chat = start_chat(tools, call("read"), "Done.")
    fake.context_window = 10_000
    assert chat.send("Hello").text == "Done."
    assert len(fake.results[0]["content"]) > 10_000
