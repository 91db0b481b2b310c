"""An approver's edit is validated, and reported to Claude with every outcome."""

import json
import threading

import pytest
from pydantic import BaseModel, SecretStr
from support.conversations import ConversationHarness

from toolkit import Approve, CallStarted, Dispatcher, SQLiteJournal, Tool
from toolkit.testing import call, turn

EDIT_NOTE = 'changed the input before approving it: {"cents": 500}'


@pytest.fixture
def release_event():
    release_event = threading.Event()
    yield release_event
    release_event.set()


def start_pending_call(release_event, *script, **options):
    def pay(cents: int):
        assert release_event.wait(30)
        return "paid " * 200

    tools = Dispatcher([Tool(pay, approval=True, **options)])
    harness = ConversationHarness("send").start(call("pay", cents=1990), *script, tools=tools)
    return harness, {harness.send().pending[0].id: Approve({"cents": 500})}


def find_edit_notes(harness):
    return [EDIT_NOTE in result["content"] for result in harness.fake.results]


def test_edit_is_reported_for_a_background_call(release_event):
    harness, decisions = start_pending_call(
        release_event, lambda request: release_event.set() or "Started.", "Paid.", background_after=0
    )
    harness.resume(decisions)
    assert find_edit_notes(harness) == [True, True] and "1990" not in json.dumps(harness.fake.results)


def test_edit_is_reported_after_a_timeout(release_event):
    harness, decisions = start_pending_call(release_event, "Slow.", timeout=0.01)
    harness.resume(decisions)
    assert find_edit_notes(harness) == [True]


def test_edit_is_reported_after_an_interrupt(release_event):
    harness, decisions = start_pending_call(release_event)
    assert isinstance(next(harness.chat.stream_resume(decisions)), CallStarted)
    saved = harness.chat.to_json()
    assert harness.can_continue() and find_edit_notes(harness) == [True]
    harness.load([], saved)
    assert harness.can_continue() and find_edit_notes(harness) == [True]


def test_edit_is_reported_when_the_result_is_omitted(release_event):
    release_event.set()
    harness, decisions = start_pending_call(release_event, turn(stop_reason="refusal"))
    harness.resume(decisions)
    assert (
        harness.can_continue()
        and find_edit_notes(harness) == [True]
        and "left out" in harness.fake.results[0]["content"]
    )


class Card(BaseModel):
    number: int
    pin: SecretStr
    currency: str = "EUR"


@pytest.mark.parametrize(
    "change, ran",
    [
        ({"cents": 3}, [(3, 1, "12", "EUR")]),
        ({"card": {"number": 2, "pin": "34"}}, [(5, 2, "34", "EUR")]),
        ({"card": {"number": 2, "pin": "[hidden]"}}, []),
        ({"card": {"number": 2, "pin": "34", "currency": "[hidden]"}}, []),
    ],
)
def test_edit_replaces_whole_parameters_and_keeps_the_others(harness, change, ran):
    def pay(cents: int, card: Card):
        harness.log.append((cents, card.number, card.pin.get_secret_value(), card.currency))

    harness.start(
        call("pay", cents=5, card={"number": 1, "pin": "12"}), "Ok.", tools=[Tool(pay, approval=True)]
    )
    (displayed,) = harness.send().to_dict()["pending"]
    assert displayed["arguments"]["card"] == {"number": 1, "pin": "[hidden]"}
    assert displayed["defaults"] == {"card.currency": "[hidden]"}
    harness.resume({displayed["id"]: Approve(displayed["arguments"] | change)})
    assert harness.log == ran and harness.fake.results[0]["content"].startswith("Refused") == (not ran)


@pytest.mark.parametrize("loaded", [False, True])
def test_secret_in_an_edit_is_never_saved(harness, tmp_path, loaded):
    def log_in(word: SecretStr, tries: int = 1):
        harness.log.append((word.get_secret_value(), tries))

    tools = Dispatcher([Tool(log_in, approval=True)], journal=SQLiteJournal(tmp_path / "calls.db"))
    first, second, third = harness.start([call("log_in", word="?")] * 3, "In.", tools=tools).send().pending
    harness.resume({first.id: Approve({"word": "typed-in"}), second.id: Approve({"tries": 2})})
    assert "typed-in" not in harness.chat.to_json()
    if loaded:
        harness.load(tools)
        assert [each.id for each in harness.resume({third.id: False}).pending] == [first.id]
        harness.resume({first.id: Approve({"word": "typed-in"})})
    else:
        harness.resume({third.id: False})
    assert harness.log == [("typed-in", 1), ("?", 2)]


@pytest.mark.parametrize("loaded", [False, True])
def test_edit_is_validated_authorized_and_reported(harness, tmp_path, loaded):
    journal = SQLiteJournal(tmp_path / "calls.db")
    tools = harness.tools(True, journal=journal, policy=lambda call: call.arguments["amount"] < 1000)
    for edit, expected_text in [(500, "changed the input"), ("many", "not valid"), (5000, "policy")]:
        pending = harness.start(call("refund", amount=900), "Done.", tools=tools).send().pending[0]
        if loaded:
            harness.load(tools)
        assert harness.resume({pending.id: Approve({"amount": edit})}).text == "Done."
        assert expected_text in harness.fake.results[0]["content"] and harness.log == [500]


@pytest.mark.parametrize("typed", ["typed-in", SecretStr("typed-in")])
def test_secret_in_an_edit_reaches_only_the_tool(harness, typed):
    def log_in(word: SecretStr):
        harness.log.append(word.get_secret_value())

    (pending,) = (
        harness.start(call("log_in", word="?"), "In.", tools=[Tool(log_in, approval=True)]).send().pending
    )
    harness.resume({pending.id: Approve({"word": typed})})
    assert harness.log == ["typed-in"] and "typed-in" not in harness.chat.to_json()


def test_invalid_secret_in_an_edit_is_not_quoted(harness):
    def log_in(pin: SecretStr | None = None):
        harness.log.append(pin)

    (pending,) = harness.start(call("log_in"), "No.", tools=[Tool(log_in, approval=True)]).send().pending
    harness.resume({pending.id: Approve({"pin": 73519046})})
    assert not harness.log and "not valid" in harness.fake.results[0]["content"]
    assert "73519046" not in harness.chat.to_json()
