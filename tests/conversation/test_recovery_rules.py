"""Recovery from rejected strict tools, containers and thinking blocks."""

import anthropic
import pytest
from support.calls import EARLIER_MODEL, make_echo_function
from support.conversations import WEB_SEARCH_CALL, WEB_SEARCH_TOOL
from support.recovery import CODE_EXECUTION_TOOL, CONTAINER, count_strict_tools

from toolkit import (
    Registry,
    Tool,
)
from toolkit.testing import call, error, thinking, turn


def test_platform_without_strict_gets_non_strict_tools(harness):
    harness.fake.takes_strict = False
    reply = harness.start(call("refund", amount="x"), "Done.").send()
    assert reply.text == "Done."
    assert "0 tools are strict" in reply.notes[0]
    assert harness.log == []
    assert len(harness.fake.refusals) == 1


def test_expired_container_is_dropped(harness):
    harness.start(
        turn("Ran.", container={"id": "container_1", "expires_at": "2027-01-01T00:00:00Z"}), "Next."
    )
    harness.send()
    harness.fake.expired_containers.add("container_1")
    assert "container" in harness.send().notes[0]
    assert "container" not in harness.fake.requests[-1]


def test_paused_turn_with_expired_container_completes(harness):
    paused = turn("Searching.", WEB_SEARCH_CALL, stop_reason="pause_turn", container=CONTAINER)
    harness.fake.expired_containers.add("container_1")
    assert harness.start(paused, "Done.", tools=[WEB_SEARCH_TOOL]).send().text.endswith("Done.")
    assert harness.fake.refusals == ["Container not found"]


def test_paused_turn_continues_with_container_id_only(harness):
    skills = {"skills": [{"type": "anthropic", "skill_id": "xlsx"}]}
    paused = turn("Half", stop_reason="pause_turn", container=CONTAINER)
    harness.start(
        paused, "Done.", tools=[CODE_EXECUTION_TOOL], model="claude-sonnet-4-6", container=skills
    ).send()
    assert harness.can_continue()
    containers = [request["container"] for request in harness.fake.requests]
    assert containers == [skills, "container_1", skills | {"id": "container_1"}]


def test_thinking_with_mismatched_prefix_is_omitted(harness):
    harness.start([thinking("a"), "One."], "Two.", system="Old").send()
    assert harness.start(messages=harness.chat.messages, system="New").send().text == "Two."
    assert harness.chat.messages[1]["content"][0]["type"] == "thinking"


def test_skills_are_dropped_without_code_execution_tool(harness):
    skills = {"skills": [{"type": "anthropic", "skill_id": "xlsx"}]}
    harness.start(
        turn("Hi.", container=CONTAINER),
        "Fine.",
        tools=[CODE_EXECUTION_TOOL],
        container=skills,
        betas=["skills"],
    ).send()
    harness.chat.set_tools([harness.lookup])
    assert harness.send().text == "Fine."
    assert "container" not in harness.fake.requests[-1]


@pytest.mark.parametrize(
    ("message", "expected_count"),
    [
        ("The compiled grammar is too large, which would cause performance issues.", 4),
        ("Schema is too complex for compilation.", 4),
        ("Too many strict tools (8). The maximum number of strict tools supported is 5.", 5),
    ],
)
def test_strict_limit_reduces_strict_tool_count(harness, caplog, message, expected_count):
    tools = Registry([Tool(make_echo_function(int), name=f"t{n}", strict=n == 7 or None) for n in range(8)])
    harness.start([thinking("a"), "One."], error(400, message), "Two.", tools=tools).send()
    assert harness.send().text == "Two."
    assert "retrying" in caplog.text
    harness.start("Three.", tools=tools).send()
    assert list(map(count_strict_tools, harness.fake.requests)) == [8, 8, expected_count, expected_count]
    assert harness.fake.requests[-1]["tools"][7]["strict"]
    assert not harness.fake.refusals


def test_explicitly_strict_tool_stays_strict(harness):
    with pytest.raises(anthropic.BadRequestError):
        harness.start(
            error(400, "Schema is too complex"), tools=[Tool(make_echo_function(int), strict=True)]
        ).send()


def test_output_format_counts_toward_strict_limits(harness):
    schema = {
        "type": "object",
        "properties": {f"p{n}": {"type": "string"} for n in range(20)},
        "additionalProperties": False,
    }
    tools = [Tool(make_echo_function(int, 1), name=f"t{n}") for n in range(8)]
    harness.start(
        "{}",
        tools=tools,
        model=EARLIER_MODEL,
        output_config={"format": {"type": "json_schema", "schema": schema}},
    )
    assert harness.send().text == "{}"
    assert count_strict_tools(harness.fake.requests[0]) == 4
