"""Which tools a conversation sends: after a deploy, after `set_tools`, and to each user."""

import json

import anthropic
import pytest
from support.calls import make_echo_function
from support.conversations import BREAKPOINT, WEB_SEARCH_TOOL
from support.orders import ADA, STAFF

from toolkit import Dispatcher, Registry, Tool
from toolkit.testing import call, error, thinking, turn

CODE = {"type": "code_execution_20260120", "name": "code_execution"}
ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5-6"}
HELLO = [thinking("Hm"), "Hello."]


def get_sent_names(harness):
    return [tool.get("name") for tool in harness.fake.requests[-1].get("tools", ())]


def is_thinking_sent(harness):
    return "Hm" in json.dumps(harness.fake.requests[-1]["messages"])


def test_saved_text_omits_function_definitions(harness):
    harness.start(HELLO, tools=[Tool(harness.lookup, description="Some words."), WEB_SEARCH_TOOL]).send()
    saved = json.loads(harness.chat.to_json())
    assert "Some words" not in json.dumps(saved)
    assert [*saved["tools"]] == ["lookup", "web_search"]


def test_reordered_tools_produce_same_request(harness):
    harness.start(HELLO, "Next.", tools=[harness.lookup, harness.refund, WEB_SEARCH_TOOL]).send()
    harness.load([harness.refund, Tool(lambda: 1, name="added"), harness.lookup])
    assert harness.send().notes == []
    assert is_thinking_sent(harness)
    assert harness.fake.requests[0]["tools"] == harness.fake.requests[1]["tools"]


@pytest.mark.parametrize(
    "change", [{"description": "New words."}, {"strict": False}, {"types": {"amount": str}}]
)
def test_changed_tool_is_sent_with_current_definition(harness, change):
    harness.start(HELLO, tools=[harness.refund]).send()
    harness.load([now := Tool(harness.refund, **change)])
    assert harness.can_continue()
    assert not is_thinking_sent(harness)
    assert harness.fake.requests[-1]["tools"] == [now.definition | BREAKPOINT]


def test_missing_tool_is_restored_on_later_load(harness):
    harness.start(HELLO, "Two.", tools=[harness.lookup, harness.refund]).send()
    harness.load([harness.refund])
    assert "lookup" in harness.send().notes[-1]
    assert get_sent_names(harness) == ["refund"]
    harness.load([harness.refund, harness.lookup])
    assert harness.can_continue()
    assert get_sent_names(harness) == ["lookup", "refund"]


def test_tool_removed_by_set_tools_is_not_restored_on_load(harness):
    harness.start(HELLO, tools=[harness.lookup, harness.refund, WEB_SEARCH_TOOL]).send()
    harness.chat.set_tools([harness.refund])
    harness.load([harness.lookup, harness.refund])
    assert harness.can_continue()
    assert get_sent_names(harness) == ["refund"]


def test_relaxed_strictness_is_saved(harness):
    def make_tools():
        return [Tool(make_echo_function(int), name=f"t{n}") for n in range(8)]

    harness.start(error(400, "Schema is too complex for compilation."), HELLO, tools=make_tools()).send()
    harness.load(make_tools())
    assert harness.can_continue()
    assert is_thinking_sent(harness)
    assert harness.fake.requests[-1]["tools"] == harness.fake.requests[-2]["tools"]


def test_removing_code_execution_drops_container(harness):
    ran = turn("Ran.", container={"id": "container_1", "expires_at": "2027-01-01T00:00:00Z"})
    harness.start(ran, "Next.", tools=[harness.lookup, CODE]).send()
    harness.chat.set_tools([harness.lookup])
    assert harness.send().text == "Next."
    assert "container" not in harness.fake.requests[-1]


def test_removing_advisor_keeps_text_of_its_turn(harness):
    advisor_call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "advisor", "input": {}}
    advice = {
        "type": "advisor_tool_result",
        "tool_use_id": "srvtoolu_1",
        "content": {"type": "advisor_result"},
    }
    harness.start([thinking("Hm"), advisor_call, advice, "Advised."], tools=[harness.lookup, ADVISOR]).send()
    harness.chat.set_tools([harness.lookup])
    assert harness.can_continue()
    assert "Advised." in json.dumps(harness.fake.requests[-1])


# By role


def create_staff_dispatcher(harness, **options):
    return Dispatcher([harness.lookup, Tool(harness.refund, allow=lambda user: user.is_staff, **options)])


@pytest.mark.parametrize("loaded", [False, True])
def test_allow_selects_tools_at_each_send(harness, loaded):
    harness.start(*[HELLO] * 4, tools=create_staff_dispatcher(harness))
    for user, names in [(ADA, ["lookup"]), (STAFF, ["lookup", "refund"]), (ADA, ["lookup"])]:
        reply = harness.send(context={"user": user})
        assert get_sent_names(harness) == names
        assert "refund" not in str(reply.notes)
        if loaded:
            harness.load(create_staff_dispatcher(harness))
    assert harness.send(context={"user": ADA}).notes == []
    assert is_thinking_sent(harness)
    assert not harness.fake.refusals


def test_call_to_hidden_tool_neither_runs_nor_names_it(harness):
    harness.start([call("refund", amount=1), call("refun")], "Oh.", tools=create_staff_dispatcher(harness))
    harness.send(context={"user": ADA})
    assert harness.log == []
    assert not any("refund" in result["content"] for result in harness.fake.results)


def test_loaded_conversation_resumes_with_previously_sent_tools(harness):
    with pytest.raises(Exception, match="Overloaded"):
        harness.start(error(), "Hi.", tools=create_staff_dispatcher(harness)).send(context={"user": ADA})
    harness.load(create_staff_dispatcher(harness))
    assert harness.resume(context={"user": ADA}).text == "Hi."
    assert get_sent_names(harness) == ["lookup"]


def test_initial_messages_resume_with_allowed_tools(harness):
    harness.start(
        "Hi.", tools=create_staff_dispatcher(harness), messages=[{"role": "user", "content": "Hello"}]
    )
    assert harness.resume(context={"user": ADA}).text == "Hi."
    assert get_sent_names(harness) == ["lookup"]


def test_hiding_tool_found_by_search_causes_no_rejection(harness):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_bm25", "input": {}}
    references = [{"type": "tool_reference", "tool_name": "refund"}]
    content = {"type": "tool_search_tool_search_result", "tool_references": references}
    found = {"type": "tool_search_tool_result", "tool_use_id": "srvtoolu_1", "content": content}
    harness.start(
        [search, found, "Found."], "Next.", tools=create_staff_dispatcher(harness, defer_loading=True)
    )
    harness.send(context={"user": STAFF})
    assert harness.send(context={"user": ADA}).text == "Next."
    assert not harness.fake.refusals


def test_load_with_changed_tools_reports_them_and_adds_none(harness):
    def refund(amount: int, reason: str):
        return f"{amount} {reason}"

    harness.start([thinking("Hm"), "Hello."], call("refund", amount=1, reason="late"), "Done.").send()
    harness.load([refund, Tool(harness.lookup, description="New words."), Tool(lambda: 1, name="added")])
    reply = harness.send()
    assert "refund, lookup, fetch" in reply.notes[-1]
    assert not harness.fake.refusals
    assert get_sent_names(harness) == ["refund", "lookup"]
    assert harness.fake.results[0]["content"] == "1 late"


def test_set_tools_prevents_calls_to_removed_tool(harness):
    harness.start([thinking("Hm"), "Hello."], [call("lookup"), call("refund", amount=1)], "Done.").send()
    harness.chat.set_tools([harness.refund])
    assert harness.send().text == "Done."
    assert not harness.fake.refusals
    assert [*get_sent_names(harness)] == ["refund"]
    assert harness.log == [1]


def test_resume_uses_new_server_tool_definition_without_removed_forced_tool(harness):
    with pytest.raises(anthropic.APIStatusError):
        harness.start(
            error(), "Done.", tools=[harness.lookup, WEB_SEARCH_TOOL], model="claude-haiku-5-5"
        ).send(tool_choice="lookup")
    harness.load([restricted := WEB_SEARCH_TOOL | {"allowed_domains": ["example.com"]}])
    assert harness.resume().text == "Done."
    assert harness.fake.requests[-1]["tools"] == [restricted | BREAKPOINT]


def test_set_tools_keeps_dispatcher_settings(harness):
    harness.start(
        call("refund", amount=1), "No.", tools=harness.tools(policy=lambda call: False, paging=True)
    )
    harness.chat.set_tools([harness.refund])
    assert harness.send().text == "No."
    assert not harness.log
    assert "policy" in harness.fake.results[0]["content"]
    assert [tool["name"] for tool in harness.fake.requests[0]["tools"]] == ["refund", "read_result"]


def test_set_tools_keeps_the_policy_of_a_dispatcher_set_since_the_last_send(harness):
    harness.start(call("refund", amount=1), "No.")
    harness.chat.set_tools(harness.tools(policy=lambda call: False))
    harness.chat.set_tools([harness.refund])
    assert harness.send().text == "No."
    assert not harness.log


def list_orders(owner: str):
    return f"Orders of {owner}."


@pytest.mark.parametrize(
    "tools", [[list_orders], [Tool(list_orders), WEB_SEARCH_TOOL]], ids=["function", "mixed"]
)
def test_set_tools_with_a_list_keeps_the_injected_parameters_of_the_registry(harness, tools):
    harness.start(call("list_orders"), "Done.", tools=Registry([harness.lookup], inject={"owner": "user"}))
    harness.chat.set_tools(tools)
    harness.send(context={"user": "ada"})
    assert harness.fake.requests[0]["tools"][0]["input_schema"]["properties"] == {}
    assert harness.fake.results[0]["content"] == "Orders of ada."


def test_set_tools_with_a_registry_uses_only_its_own_injected_parameters(harness):
    harness.start(call("list_orders", owner="eve"), "Done.", tools=Registry(inject={"owner": "user"}))
    harness.chat.set_tools(Registry([list_orders]))
    harness.send(context={"user": "ada"})
    assert harness.fake.results[0]["content"] == "Orders of eve."
