"""A stored result goes only to a caller who passes the `allow` checks that need only the context."""

import json
import threading

import pytest
from support.calls import dispatch_sync, make_tool_use
from support.processes import wait_until

from toolkit import Answer, Dispatcher, Injected, SQLiteJournal, Tool
from toolkit.testing import call

EXPORT = make_tool_use("export", id="toolu_1")
ADMIN, GUEST = {"role": "admin"}, {"role": "guest"}
DENIAL = "Refused: the user is not allowed"


def is_admin(role: Injected[str]):
    return role == "admin"


def create_tool(function=lambda: "salaries", **options):
    return Tool(function, name="export", allow=is_admin, **options)


@pytest.fixture
def journal(tmp_path):
    return SQLiteJournal(tmp_path / "calls.db")


@pytest.mark.parametrize("policy", [(), lambda call: True, lambda call: call.context == ADMIN])
@pytest.mark.parametrize("options", [{}, {"decisions": {"toolu_1": True}}, {"decisions": {"toolu_1": False}}])
def test_denied_user_repeating_call_id_gets_denial(dispatch, journal, policy, options):
    dispatcher = Dispatcher([create_tool()], journal=journal, policy=policy)
    [original] = dispatch(dispatcher, EXPORT, context=ADMIN)
    [denied] = dispatch(dispatcher, EXPORT, context=GUEST, **options)
    assert original["content"] == "salaries"
    assert denied["content"].startswith(DENIAL)
    assert "salaries" not in denied["content"]
    assert dispatch(dispatcher, EXPORT, context=ADMIN) == [original]


@pytest.mark.parametrize("decision", [True, Answer("salaries")], ids=["approval", "answer"])
@pytest.mark.parametrize("has_journal", [False, True])
def test_denied_user_repeating_decided_call_gets_denial(dispatch, journal, decision, has_journal):
    dispatcher = Dispatcher([create_tool(approval=True)], journal=journal if has_journal else None)
    [original] = dispatch(dispatcher, EXPORT, context=ADMIN, decisions={"toolu_1": decision})
    [denied] = dispatch(dispatcher, EXPORT, context=GUEST, decisions={"toolu_1": True})
    assert "salaries" in original["content"]
    assert denied["content"].startswith(DENIAL)


def test_denied_replay_still_reports_that_call_ran(journal):
    outcomes = []
    dispatcher = Dispatcher(
        [create_tool()], journal=journal, on_result=lambda _, result: outcomes.append(result)
    )
    dispatch_sync(dispatcher, EXPORT, context=ADMIN)
    dispatch_sync(dispatcher, EXPORT, context=GUEST)
    assert (outcomes[1].status, outcomes[1].ran, outcomes[1].replayed) == ("refused", True, True)


def test_conversation_reconciles_late_result_only_while_user_is_allowed(harness, journal):
    release, roles = threading.Event(), ["admin"]
    tool = Tool(
        lambda: release.wait(30) and "salaries",
        name="export",
        allow=lambda: roles[-1] == "admin",
        timeout=0.1,
    )
    harness.start(call("export"), *["Ok."] * 3, tools=Dispatcher([tool], journal=journal)).send()
    call_id = harness.fake.results[0]["tool_use_id"]
    release.set()
    wait_until(lambda: "salaries" in journal.get(call_id))

    roles.append("guest")
    harness.send()
    assert "salaries" not in json.dumps(harness.fake.results)

    roles.append("admin")
    harness.send()
    assert "salaries" in json.dumps(harness.fake.results)
