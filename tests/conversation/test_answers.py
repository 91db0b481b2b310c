"""`Answer`: a decision that replaces a call's result."""

from datetime import date

import pytest
from support.conversations import WEB_SEARCH_CALL, WEB_SEARCH_RESULT

from toolkit import Answer, Approve, Dispatcher, SQLiteJournal, Tool
from toolkit.testing import call, turn

FROM_USER = "[This answer came from the user. The tool's function did not run.]\n"


def ask_user(question: str):
    raise AssertionError("it never runs")


ASK = call("ask_user", question="When?")


def resume_with_answer(harness, value, options=None, **settings):
    tools = Dispatcher([Tool(ask_user, approval=True, **options or {})], **settings)
    [pending] = harness.start(ASK, "Thanks.", tools=tools).send().pending
    assert harness.resume({pending.id: Answer(value)}).text == "Thanks."
    return harness.fake.results[0]


def test_answer_is_encoded_and_audited_as_from_user(harness):
    outcomes = []
    value = {"day": date(2027, 1, 4), "password": "hunter2"}
    result = resume_with_answer(harness, value, on_result=lambda call, outcome: outcomes.append(outcome))
    assert result["content"] == FROM_USER + '{"day":"2027-01-04","password":"[hidden]"}'
    assert [(each.status, each.from_user, each.ran) for each in outcomes] == [("ok", True, False)]


@pytest.mark.parametrize("value, text", [(False, "false"), ("No.", "No."), (0, "0")])
def test_answer_value_is_never_a_decline(harness, value, text):
    result = resume_with_answer(harness, value)
    assert result["content"] == FROM_USER + text and "is_error" not in result


def test_answer_is_truncated_and_labelled(harness):
    result = resume_with_answer(harness, "word " * 5000, {"max_result_chars": 500, "untrusted": True})
    assert result["content"].startswith("The following is outside content")
    assert FROM_USER in result["content"] and "Shortened" in result["content"]
    assert len(result["content"]) < 900


def test_answer_is_subject_to_policy_and_allow(harness):
    policy = lambda call: call.awaiting_approval  # noqa: E731
    assert resume_with_answer(harness, "Today", policy=policy)["content"].startswith("Refused")
    allow_results = iter([True, False])
    options = {"allow": lambda question: next(allow_results)}
    assert resume_with_answer(harness, "Today", options)["content"].startswith("Refused")


def test_second_decision_replays_the_first_answer(harness, tmp_path):
    tools = Dispatcher([Tool(ask_user, approval=True)], journal=SQLiteJournal(tmp_path / "calls.db"))
    [pending] = harness.start(ASK, "A.", "B.", tools=tools).send().pending
    saved = harness.chat.to_json()
    for decision in (Answer("Today"), True):
        harness.load(tools, saved)
        harness.resume({pending.id: decision})
        assert harness.fake.results[0]["content"] == FROM_USER + "Today"


def test_answer_is_saved_while_another_call_is_pending(harness, tmp_path):
    tools = Dispatcher([Tool(ask_user, approval=True)], journal=SQLiteJournal(tmp_path / "calls.db"))
    first, second = harness.start([ASK, ASK], "Thanks.", tools=tools).send().pending
    harness.resume({first.id: Answer(["a"])})
    harness.load(tools)
    harness.resume({second.id: Answer(None)})
    assert harness.fake.results[0]["content"] == FROM_USER + '["a"]'


def test_omitted_answer_is_still_attributed_to_the_user(harness):
    tools = [Tool(ask_user, approval=True)]
    [pending] = harness.start(ASK, turn(stop_reason="refusal"), tools=tools).send().pending
    harness.resume({pending.id: Answer("Rude")})
    assert harness.can_continue()
    assert harness.fake.results[0]["content"].startswith(FROM_USER) and "Rude" not in str(
        harness.fake.results
    )


def test_unencodable_answer_is_not_reported_as_run(harness):
    result = resume_with_answer(harness, "Monday", {"result": lambda answer: answer["day"]})
    assert result["content"] == FROM_USER + "It could not be encoded: str"


@pytest.mark.parametrize("decision", [Answer("ab\ud83d"), Approve({"question": "ab\ud83d"}), "ab\ud83d"])
def test_decision_with_a_lone_surrogate_is_sent_and_saved(harness, decision):
    tools = [Tool(lambda question="": "Asked.", name="ask_user", approval=True)]
    [pending] = harness.start(ASK, "Thanks.", tools=tools).send().pending
    assert harness.resume({pending.id: decision}).text == "Thanks."
    harness.load(tools)
    assert harness.can_continue()


@pytest.mark.parametrize(
    "decision, expected_note",
    [(Answer("Done."), "came from the user"), (Approve({"amount": 500}), '"amount": 500')],
)
def test_code_caller_gets_a_bare_answer_and_claude_gets_a_note_afterwards(harness, decision, expected_note):
    code = {"type": "code_execution_20260120", "name": "code_execution"}
    from_code = call("refund", amount=9) | {
        "caller": {"type": code["type"], "tool_id": WEB_SEARCH_CALL["id"]}
    }
    first = turn(
        WEB_SEARCH_CALL | {"name": "code_execution"},
        from_code,
        container={"id": "box", "expires_at": "2027-01-02"},
    )
    tools = [Tool(harness.refund, approval=True, allowed_callers=[code["type"]]), code]
    harness.start(
        first,
        [WEB_SEARCH_RESULT | {"type": "code_execution_tool_result"}, "I sent 9."],
        "I see.",
        tools=tools,
    )
    assert harness.resume({harness.send().pending[0].id: decision}).text == "I see."
    assert harness.fake.results[0]["content"] in ("Done.", "refunded")
    assert expected_note in harness.fake.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    "create_decision", [Answer, lambda value: Approve({"question": value})], ids=["answer", "edit"]
)
def test_deeply_nested_decision_raises_and_leaves_the_calls_pending(harness, create_decision):
    value = []
    for _ in range(2000):
        value = [value]
    first, second = harness.start([ASK, ASK], tools=[Tool(ask_user, approval=True)]).send().pending
    with pytest.raises(ValueError, match="nested more than 200 levels"):
        harness.resume({first.id: create_decision(value)})
    assert [pending.id for pending in harness.resume().pending] == [first.id, second.id]
