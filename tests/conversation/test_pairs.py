"""Repair of unpaired calls and results."""

import pytest
from support.recovery import ASSISTANT_MESSAGE, USER_MESSAGE, dump_last_messages

from toolkit.testing import call

CALL_MESSAGE = {"role": "assistant", "content": [call("lookup") | {"id": "toolu_1"}]}

RESULT_MESSAGE = {
    "role": "user",
    "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "saved"}],
}


@pytest.mark.parametrize(
    "initial_messages",
    [
        [USER_MESSAGE, CALL_MESSAGE, USER_MESSAGE, ASSISTANT_MESSAGE],
        [RESULT_MESSAGE, ASSISTANT_MESSAGE],
        [USER_MESSAGE, CALL_MESSAGE, RESULT_MESSAGE, ASSISTANT_MESSAGE, RESULT_MESSAGE, ASSISTANT_MESSAGE],
        [USER_MESSAGE, CALL_MESSAGE, ASSISTANT_MESSAGE],
    ],
)
def test_unpaired_calls_and_results_are_repaired(harness, initial_messages):
    assert harness.start(messages=initial_messages).can_continue()
    assert harness.log == []
    assert harness.chat.messages[: len(initial_messages)] == initial_messages
    assert ("saved" in dump_last_messages(harness)) == (RESULT_MESSAGE in initial_messages)


def test_duplicate_ids_and_blank_text_are_repaired(harness):
    blank = CALL_MESSAGE | {"content": [{"type": "text", "text": " "}, *CALL_MESSAGE["content"]]}
    assert harness.start(
        messages=[USER_MESSAGE, blank, RESULT_MESSAGE, CALL_MESSAGE, RESULT_MESSAGE, ASSISTANT_MESSAGE]
    ).can_continue()
    assert harness.start(CALL_MESSAGE["content"], CALL_MESSAGE["content"], "Done.").send().text == "Done."


@pytest.mark.parametrize("last_is_answered", [False, True])
def test_invalid_call_ids_are_renamed_before_first_request(harness, last_is_answered):
    initial_messages = [{"role": "user", "content": "Hi"}]
    for n, id in enumerate(["tools.count:1", "tools.count:1", "tools:count.1", "é", "tools.count:1"]):
        initial_messages.append({"role": "assistant", "content": [call("lookup") | {"id": id}]})
        initial_messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": f"r{n}"}]}
        )
    assert harness.start(
        messages=initial_messages if last_is_answered else initial_messages[:-1]
    ).can_continue()
    assert [item["content"] for item in harness.fake.results][:4] == ["r0", "r1", "r2", "r3"]
    assert len(harness.fake.results) == 5
    assert harness.log == []
