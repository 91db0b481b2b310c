"""Tools that Anthropic defines or runs."""

import pytest
from anthropic.tools.memory import BetaLocalFilesystemMemoryTool
from support.conversations import BREAKPOINT, WEB_SEARCH_CALL, WEB_SEARCH_RESULT, WEB_SEARCH_TOOL

from toolkit import (
    DefinitionError,
    Dispatcher,
    Tool,
)
from toolkit.testing import call, turn


def get_sent_tools(harness):
    return {tool["name"]: tool for tool in harness.fake.requests[-1]["tools"]}


def test_direct_call_to_code_only_tool_is_rejected(harness):
    tools = Dispatcher([Tool(harness.lookup, allowed_callers=["code_execution_20260120"])])
    code = {"type": "code_execution_20260120", "name": "code_execution"}
    harness.start(call("lookup"), "Done.", tools=[tools, code]).send()
    assert harness.log == []
    assert "only be called from code" in harness.fake.results[0]["content"]


def test_sdk_memory_tool_creates_and_views_file(harness, tmp_path):
    note = {"path": "/memories/a.txt"}
    calls = [call("memory", note, command="create", file_text="tea"), call("memory", note, command="view")]
    harness.start(calls, "Done.", tools=[BetaLocalFilesystemMemoryTool(str(tmp_path))]).send()
    assert "tea" in harness.fake.results[1]["content"]
    assert get_sent_tools(harness)["memory"]["type"].startswith("memory_")


def test_message_is_queued_until_server_call_finishes(harness):
    harness.start(
        [WEB_SEARCH_CALL, call("refund", amount=1)],
        [WEB_SEARCH_RESULT, call("lookup")],
        "Stopped.",
        tools=[harness.tools(True), WEB_SEARCH_TOOL],
    )
    assert harness.send().status == "awaiting_approval"
    assert harness.send("Stop!").text == "Stopped."
    assert harness.chat.messages[-2]["content"] == "Stop!"
    assert not harness.log
    assert not harness.fake.refusals


def test_search_tool_is_added_only_if_missing(harness):
    deferred, own = (
        Tool(harness.lookup, defer_loading=True),
        {"type": "tool_search_tool_regex_20251119", "name": "s"},
    )
    for tools, names in (
        ([deferred], ["lookup", "tool_search_tool_bm25"]),
        ([deferred, own], ["lookup", "s"]),
    ):
        harness.start("Hi.", tools=tools).send()
        assert [tool["name"] for tool in harness.fake.requests[-1]["tools"]] == names


def test_function_named_like_server_tool_raises(harness):
    with pytest.raises(DefinitionError, match="web_search"):
        harness.start(tools=[Tool(harness.lookup, name="web_search"), WEB_SEARCH_TOOL])


def test_programmatic_call_result_is_sent_with_container(harness):
    code = WEB_SEARCH_CALL | {"name": "code_execution"}
    from_code = call("lookup") | {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}}
    first = turn(code, from_code, container={"id": "box", "expires_at": "2027-01-02T00:00:00Z"})
    harness.start(
        first, [WEB_SEARCH_RESULT | {"type": "code_execution_tool_result"}, "Done."], betas=["a-beta"]
    ).send()
    assert harness.fake.requests[1]["container"] == "box"
    assert harness.log == ["lookup"]
    assert harness.can_continue()


def test_built_in_tool_is_handled_by_function_of_same_name(harness):
    def memory(command: str, path: str):
        return f"{command} {path}"

    defined = {"type": "memory_20250818", "name": "memory"}
    harness.start(call("memory", command="view", path="/memories"), "Empty.", tools=[memory, defined]).send()
    assert harness.fake.requests[0]["tools"] == [defined | BREAKPOINT]
    assert harness.fake.results[0]["content"] == "view /memories"
