"""Validation and conversion of the arguments of `Conversation` and `send`."""

from types import MappingProxyType

import pytest
from anthropic.types import TextBlock
from support.conversations import ConversationHarness
from support.recovery import CODE_EXECUTION_TOOL

from toolkit import Tool

TEXT_BLOCK = {"type": "text", "text": "Hi"}


@pytest.fixture
def harness():
    return ConversationHarness("send")


@pytest.mark.parametrize(
    "make_content",
    [
        lambda: TEXT_BLOCK,
        lambda: [TextBlock(**TEXT_BLOCK)],
        lambda: [MappingProxyType(TEXT_BLOCK)],
        lambda: iter([TEXT_BLOCK]),
    ],
    ids=["block", "SDK block", "mapping", "iterator"],
)
def test_content_is_stored_as_a_list_of_plain_blocks(harness, make_content):
    harness.start("Hello.").send(make_content())
    assert harness.chat.messages[0]["content"] == [TEXT_BLOCK]


@pytest.mark.parametrize(("content", "message"), [(7, "must be a string"), (b"Hi", "not bytes")])
def test_content_of_another_type_raises_type_error(harness, content, message):
    with pytest.raises(TypeError, match=message):
        harness.start().send(content)


@pytest.mark.parametrize("name", ["stream", "thread", "compaction"])
def test_unsupported_parameter_raises_type_error(harness, name):
    with pytest.raises(TypeError, match=f"{name}="):
        harness.start(**{name: True})


@pytest.mark.parametrize(
    ("tool_choice", "message"),
    [({"type": "required"}, "must have the type"), ("any", "has no tools"), ({"type": "tool"}, "names None")],
)
def test_invalid_tool_choice_raises_before_any_request(harness, tool_choice, message):
    with pytest.raises(ValueError, match=message):
        harness.start(tools=[]).send(tool_choice=tool_choice)
    assert harness.fake.requests == []


def test_disabled_parallel_calls_with_a_code_execution_caller_raise(harness):
    tools = [Tool(harness.lookup, allowed_callers=[CODE_EXECUTION_TOOL["type"]]), CODE_EXECUTION_TOOL]
    with pytest.raises(ValueError, match="disable_parallel_tool_use"):
        harness.start(tools=tools).send(tool_choice={"type": "auto", "disable_parallel_tool_use": True})


def test_resume_of_an_empty_conversation_raises(harness):
    with pytest.raises(ValueError, match="nothing to resume"):
        harness.start().resume()
