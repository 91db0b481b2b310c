"""Calls with an unknown outcome, or that another worker ran, are reconciled with the journal."""

import cProfile
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.conversations import ConversationHarness
from support.processes import wait_until

from toolkit import Approve, Dispatcher, SQLiteJournal, Tool
from toolkit.testing import call


class Bank:
    def __init__(self, path):
        self.paid, self.started, self.release = [], threading.Event(), threading.Event()
        self.journal = SQLiteJournal(path)

    def pay(self, cents: int):
        self.started.set()
        assert self.release.wait(30)
        self.paid.append(cents)
        return f"paid {cents}"

    def tools(self, **options):
        return Dispatcher([Tool(self.pay, **{"approval": True} | options)], journal=self.journal)

    def suspend_payment(self, harness, **options):
        (pending,) = (
            harness.start(call("pay", cents=9), *["Ok."] * 9, tools=self.tools(**options)).send().pending
        )
        return pending.id, harness.chat.to_json()


class UnreachableJournal:
    def get(self, *_):
        raise ConnectionError

    claim = complete = get


@pytest.fixture
def bank(tmp_path):
    bank = Bank(tmp_path / "calls.db")
    yield bank
    bank.release.set()


def get_first_result(harness):
    return harness.fake.results[0]["content"]


@pytest.mark.parametrize("approves", [True, False])
def test_call_run_by_another_worker_is_replayed_after_its_tool_is_removed(harness, bank, approves):
    bank.release.set()
    id, saved = bank.suspend_payment(harness, untrusted=True)
    harness.resume({id: True})
    harness.load(Dispatcher([], journal=bank.journal), saved)
    harness.resume({id: approves})
    assert "paid 9" in get_first_result(harness)
    assert "outside content" in get_first_result(harness)
    assert bank.paid == [9]


@pytest.mark.parametrize("ran", [True, False])
def test_unknown_outcome_is_corrected_when_the_journal_recovers(harness, bank, ran):
    bank.release.set()
    id, saved = bank.suspend_payment(harness)
    if ran:
        harness.resume({id: True})
    harness.load(Dispatcher([Tool(bank.pay, approval=True)], journal=UnreachableJournal()), saved)
    harness.resume({id: True})
    assert get_first_result(harness).startswith("Outcome unknown")
    harness.load(bank.tools())
    harness.send()
    assert get_first_result(harness) == ("paid 9" if ran else "Interrupted: this call was not run.")
    harness.load(bank.tools(), saved)
    harness.resume({id: True})
    assert bank.paid == [9] * ran


def test_worker_without_the_claim_reports_the_result_and_the_edit(harness, bank):
    winner = ConversationHarness("send")
    id, saved = bank.suspend_payment(winner)
    harness.fake.script.extend(["Ok."] * 4)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(winner.resume, {id: Approve({"cents": 5})})
        bank.started.wait(30)
        harness.load(bank.tools(), saved)
        harness.resume({id: True})
        harness.send()
        assert "Outcome unknown" in get_first_result(harness)
        assert '{"cents": 5}' in get_first_result(harness)
        bank.release.set()
    harness.load(bank.tools())
    harness.send()
    assert get_first_result(harness) == get_first_result(winner)
    assert "paid 5" in get_first_result(harness)
    assert not harness.fake.refusals
    harness.send()
    assert json.dumps(harness.fake.requests[-1]).count("is now known") == 1


def test_claimed_edit_is_reported_after_a_journal_outage(harness, bank):
    winner = ConversationHarness("send")
    id, saved = bank.suspend_payment(winner)
    harness.fake.script.extend(["Ok."] * 2)
    harness.load(Dispatcher([Tool(bank.pay, approval=True)], journal=UnreachableJournal()), saved)
    harness.resume({id: Approve({"cents": 1})})
    with ThreadPoolExecutor(1) as pool:
        pool.submit(winner.resume, {id: Approve({"cents": 5})})
        bank.started.wait(30)
        harness.load(bank.tools())
        harness.send()
        bank.release.set()
    assert "Outcome unknown" in get_first_result(harness)
    assert '{"cents": 5}' in get_first_result(harness)


def test_result_after_a_timeout_replaces_the_timeout_error(harness, bank):
    harness.start(call("pay", cents=9), "Slow.", "Ok.", tools=bank.tools(approval=None, timeout=0.01)).send()
    assert get_first_result(harness).startswith("Timed out")
    bank.release.set()
    wait_until(lambda: "paid" in bank.journal.get(harness.fake.results[0]["tool_use_id"]))
    harness.send()
    assert harness.fake.results[0].keys() == {"type", "tool_use_id", "content"}
    assert get_first_result(harness) == "paid 9"


def test_call_from_initial_messages_is_never_reported_as_not_run(harness, bank):
    earlier = [
        {"role": "user", "content": "Pay"},
        {"role": "assistant", "content": [call("pay") | {"id": "t"}]},
    ]
    harness.start("Ok.", "Ok.", tools=bank.tools(), messages=earlier).send()
    harness.send()
    assert "may have taken effect" in get_first_result(harness)


class DictJournal:
    def __init__(self):
        entries = {}
        self.get, self.claim, self.complete = entries.get, entries.setdefault, entries.__setitem__


def count_function_calls(function):
    with cProfile.Profile() as profile:
        function()
    return sum(entry.callcount for entry in profile.getstats())


def measure_reconciliation(call_count):
    """Return the function calls of a `send` that corrects `call_count` unknown results."""
    calls = [call("refund", amount=number) | {"id": f"toolu_{number}"} for number in range(call_count)]
    harness, saved = ConversationHarness("send"), []
    tools = harness.tools(journal=DictJournal())
    harness.start(calls, "Done.", "Ok.", tools=tools, save=saved.append).send()
    harness.load(tools, next(text for text in saved if text.count("Outcome unknown") == call_count))
    work = count_function_calls(harness.send)
    assert "Outcome unknown" not in json.dumps(harness.fake.requests[-1])
    return work


@pytest.mark.slow
def test_reconciliation_work_is_linear_in_the_call_count():
    measure_reconciliation(1)  # imports and caches
    assert measure_reconciliation(600) < 12 * measure_reconciliation(60)
