import asyncio

import anthropic
import pytest
from support.calls import MODEL, make_echo_function
from support.fake_api import ExtendedFakeClaude

from toolkit import DefinitionError, Dispatcher, SQLiteJournal, Tool
from toolkit._results.blocks import as_text
from toolkit.sdk import runner_tools
from toolkit.testing import call

MESSAGES = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize("is_async", [False, True])
def test_sdk_runner_applies_validation_and_policy(is_async):
    async def double(x: int):
        return {"twice": 2 * x}

    fake = ExtendedFakeClaude([call("double", x="2"), call("double", x=True), call("echo", x=1)], "Done.")
    tools = runner_tools(
        Dispatcher([double, make_echo_function(int)], policy=lambda call: call.name == "double")
    )
    client = fake.async_client if is_async else fake.client
    runner = client.beta.messages.tool_runner(
        model=MODEL, max_tokens=9, messages=MESSAGES, tools=tools, thread=False
    )

    async def run_in_event_loop():
        return await runner.until_done() if is_async else runner.until_done()

    assert asyncio.run(run_in_event_loop()).content[0].text == "Done."
    succeeded, invalid, denied = fake.results
    assert as_text(succeeded["content"]) == '{"twice":4}'
    assert invalid["is_error"]
    assert "policy" in denied["content"]


def test_runner_tools_rejects_approvals_and_journals(tmp_path):
    journalled = Dispatcher([make_echo_function(int)], journal=SQLiteJournal(tmp_path / "calls.db"))
    untrusted_tools = [
        Tool(make_echo_function(int), name="fetch", untrusted=True, read_only=True),
        make_echo_function(int),
    ]
    for tools in ([Tool(make_echo_function(int), approval=True)], journalled, untrusted_tools):
        with pytest.raises(DefinitionError, match="no call id"):
            runner_tools(tools)


def test_runner_tools_work_beside_sdk_tools():
    @anthropic.beta_tool
    def ping() -> str:
        """Answer."""
        return "pong"

    fake, tools = (
        ExtendedFakeClaude([call("ping"), call("echo", x=1)], "Done."),
        [ping, *runner_tools([make_echo_function(int)])],
    )
    fake.client.beta.messages.tool_runner(
        model=MODEL, max_tokens=9, messages=MESSAGES, tools=tools, thread=False
    ).until_done()
    assert [result["content"] for result in fake.results] == ["pong", "[1]"]


def test_runner_tool_calls_can_be_gathered():
    def double(x: int):
        return 2 * x

    [runner_tool] = runner_tools([double])

    async def gather_calls():
        return await asyncio.gather(runner_tool.call({"x": 1}), runner_tool.call({"x": 2}))

    assert asyncio.run(gather_calls()) == ["2", "4"]
