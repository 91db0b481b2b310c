"""Calls that await a decision."""

import json
import secrets
import uuid
from dataclasses import dataclass, field
from typing import Any

import pytest
from pydantic import BaseModel, Field, create_model
from support.calls import make_echo_function
from support.conversations import WEB_SEARCH_CALL, WEB_SEARCH_RESULT, ConversationHarness

from toolkit import (
    Approve,
    Dispatcher,
    Injected,
    SQLiteJournal,
    Tool,
)
from toolkit.testing import call, thinking, turn


def test_turn_runs_once_every_call_is_decided(harness):
    harness.start(
        [call("lookup"), call("refund", amount=1), call("refund", amount=2)],
        "Done.",
        tools=harness.tools(True),
    )
    first, second = harness.send().pending
    assert [c.id for c in harness.resume({first.id: True}).pending] == [second.id] and not harness.log
    assert harness.resume({second.id: "No."}).text == harness.resume({second.id: True}).text == "Done."
    assert harness.log == ["lookup", 1]


def test_approval_after_loading_requires_a_journal_and_runs_once(harness, tmp_path):
    harness.start(
        [thinking("a"), call("lookup"), call("refund", amount=1)], "Done.", "Done.", tools=harness.tools(True)
    )
    (pending,), saved = harness.send().pending, harness.chat.to_json()
    harness.load(harness.tools(True))
    assert harness.resume().pending[0].arguments == {"amount": 1}
    with pytest.raises(ValueError, match="journal=SQLiteJournal"):
        harness.resume({pending.id: True})
    journalled = harness.tools(True, journal=SQLiteJournal(tmp_path / "calls.db"))
    harness.load(journalled, saved)
    assert harness.resume({pending.id: True}).text == "Done." and harness.log == ["lookup", 1]
    harness.load(journalled, saved)
    harness.send("Actually, no.")
    assert harness.fake.results[1]["content"] == "refunded"


@pytest.mark.parametrize("approved_first", [True, False])
def test_stale_copy_replays_the_results_of_the_whole_turn(harness, tmp_path, approved_first):
    journal = SQLiteJournal(tmp_path / "calls.db")
    tools = Dispatcher([Tool(harness.refund, approval=True), harness.lookup], journal=journal)
    (pending,) = (
        harness.start([call("refund", amount=1), call("lookup")], "A.", "B.", tools=tools).send().pending
    )
    saved, seen = harness.chat.to_json(), []
    for approves in (approved_first, not approved_first):
        harness.load(tools, saved)
        assert (harness.resume({pending.id: True}) if approves else harness.send("Cancel.")).status == "done"
        seen.append(harness.fake.results)
    assert seen[0] == seen[1] and harness.log == [1, "lookup"] * approved_first


def test_send_declines_pending_calls(harness):
    harness.start(call("refund", amount=1), tools=harness.tools(True)).send()
    assert (
        harness.can_continue()
        and harness.fake.results[0]["content"].startswith("Refused")
        and not harness.log
    )


@pytest.mark.parametrize("content", [[{"type": "image", "source": "a.png"}], [{"type": "text"}], ["Hi"], " "])
def test_send_with_invalid_content_keeps_calls_pending(harness, content):
    [pending] = harness.start(call("refund", amount=1), "Done.", tools=harness.tools(True)).send().pending
    with pytest.raises(ValueError, match="content"):
        harness.send(content)
    harness.resume({pending.id: True})
    assert harness.log == [1]


def test_permission_revoked_while_pending_denies_the_call(harness):
    tools = harness.tools(True, policy=lambda call: call.context["admin"])
    (pending,) = (
        harness.start(call("refund", amount=1), "No.", tools=tools).send(context={"admin": True}).pending
    )
    harness.resume({pending.id: True}, context={"admin": False})
    assert "policy" in harness.fake.results[0]["content"] and not harness.log


def test_missing_context_leaves_the_approval_pending(harness):
    def whoami(user: Injected[str]):
        return user

    reply = harness.start(call("whoami"), "Hi.", tools=[Tool(whoami, approval=True)]).send(
        context={"user": "hunter2"}
    )
    assert "hunter2" not in harness.chat.to_json()
    with pytest.raises(ValueError, match="'user'"):
        harness.resume({reply.pending[0].id: True})
    harness.resume({reply.pending[0].id: True}, context={"user": "ada"})
    assert harness.fake.results[0]["content"] == "ada"


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("has_decision", [False, True])
@pytest.mark.parametrize(
    ("tool_options", "dispatcher_options"),
    [
        ({"allow": lambda user: user == "ada"}, {}),
        ({"allow": lambda amount, user=None: user == "ada"}, {}),
        ({"preview": lambda amount, user: f"{amount} for {user}"}, {}),
        ({}, {"policy": lambda call: call.context["user"] == "ada"}),
        ({}, {"policy": lambda call: call.context.get("user") == "ada"}),
        ({}, {"policy": lambda call: "user" in call.context}),
    ],
    ids=["allow", "allow with a default", "preview", "policy", "policy with get", "policy with in"],
)
def test_resume_without_a_key_that_a_guard_needs_raises_and_keeps_the_call_pending(
    harness, tmp_path, tool_options, dispatcher_options, has_decision, is_loaded
):
    tool = Tool(harness.refund, approval=True, **tool_options)
    tools = Dispatcher([tool], journal=SQLiteJournal(tmp_path / "calls.db"), **dispatcher_options)
    harness.start(call("refund", amount=1), "Done.", tools=tools)
    [pending] = harness.send(context={"user": "ada"}).pending
    if is_loaded:
        harness.load(tools)
    with pytest.raises(ValueError, match="resume needs 'user' in context="):
        harness.resume({pending.id: True} if has_decision else None)
    harness.load(tools)
    assert harness.resume({pending.id: True}, context={"user": "ada"}).text == "Done."
    assert harness.log == [1]


def is_ada(call):
    return call.context["user"] == "ada"


def test_resume_does_not_need_a_key_that_only_an_earlier_turn_has_read(harness):
    def get_path(request: Injected[str]):
        return request

    tools = Dispatcher([get_path, Tool(harness.refund, approval=True)], policy=is_ada)
    harness.start(call("get_path"), call("refund", amount=1), "Done.", tools=tools)
    [pending] = harness.send(context={"user": "ada", "request": "/chat", "unused": 1}).pending
    assert harness.resume({pending.id: True}, context={"user": "ada"}).text == "Done."
    assert harness.log == [1]


def test_resume_accepts_a_key_from_the_context_of_the_dispatcher(harness, tmp_path):
    tools = [Tool(harness.refund, approval=True)]
    options = {"policy": is_ada, "journal": SQLiteJournal(tmp_path / "calls.db")}
    harness.start(call("refund", amount=1), "Done.", tools=Dispatcher(tools, **options))
    [pending] = harness.send(context={"user": "ada"}).pending
    harness.load(Dispatcher(tools, context={"user": "ada"}, **options))
    assert harness.resume({pending.id: True}).text == "Done."
    assert harness.log == [1]


def test_resume_needs_the_key_of_a_call_that_waits_for_another_to_be_approved(harness):
    tools = [Tool(harness.refund, approval=True), Tool(harness.lookup, allow=lambda user: user == "ada")]
    harness.start([call("refund", amount=1), call("lookup")], tools=tools)
    [pending] = harness.send(context={"user": "ada"}).pending
    with pytest.raises(ValueError, match="resume needs 'user' in context="):
        harness.resume({pending.id: True})


def test_resume_does_not_need_the_keys_of_an_earlier_suspended_turn(harness):
    tools = [
        Tool(harness.refund, approval=True, allow=lambda user="ada": user == "ada"),
        Tool(harness.lookup, approval=True),
    ]
    harness.start(call("refund", amount=1), call("lookup"), "Done.", tools=tools)
    [first] = harness.send(context={"user": "ada"}).pending
    [second] = harness.resume({first.id: True}, context={"user": "ada"}).pending
    assert harness.resume({second.id: True}).text == "Done."


def test_approved_call_whose_tool_has_changed_is_pending_again(harness, tmp_path):
    (pending,) = harness.start(call("refund", amount=1), "Oh.", tools=harness.tools(True)).send().pending
    changed = Tool(harness.refund, description="The amount is now in euros.")
    harness.load(Dispatcher([changed], journal=SQLiteJournal(tmp_path / "calls.db")))
    assert harness.resume({pending.id: True}).status == "awaiting_approval"
    assert harness.resume().status == "awaiting_approval"  # the earlier decision is discarded
    harness.load(Dispatcher([changed], journal=SQLiteJournal(tmp_path / "calls.db")))
    assert harness.resume().status == "awaiting_approval"
    assert not harness.log
    harness.resume({pending.id: True})
    assert harness.log == [1]


class Payee(BaseModel, frozen=True):
    name: str
    token: str = "hunter2"


class Transfer(BaseModel):
    to: set[Payee]
    key: uuid.UUID = Field(default_factory=uuid.uuid4)
    token: str = Field(default_factory=lambda: "hunter2")


@pytest.mark.parametrize("annotation", [list[Transfer], list[Transfer | str]])
def test_approved_call_runs_with_the_displayed_arguments(harness, annotation):
    tools = [Tool(make_echo_function(annotation), approval=True, final=True)]
    (pending,) = (
        harness.start(call("echo", x=[{"to": [{"name": "a"}, {"name": "b"}]}]), tools=tools).send().pending
    )
    assert "hunter2" not in harness.chat.to_json()
    assert harness.resume({pending.id: True}).value == [pending.arguments["x"]]


@pytest.mark.parametrize("untrusted_turn", [call("fetch"), [WEB_SEARCH_CALL, WEB_SEARCH_RESULT, "Read it."]])
def test_untrusted_flag_survives_loading(harness, untrusted_turn):
    harness.start(untrusted_turn, *["Read it."] * isinstance(untrusted_turn, dict)).send()
    messages = harness.chat.messages
    for reopen in (
        lambda: None,
        lambda: harness.load(harness.tools()),
        lambda: harness.start(messages=messages),
    ):
        reopen()
        harness.fake.script.extend([call("lookup"), call("refund", amount=1)])
        assert "untrusted" in harness.send().pending[0].reason
    assert harness.log == ["lookup"] * 3


def test_broken_json_does_not_run_after_a_pause(streaming_harness):
    (pending,) = (
        streaming_harness.start(
            [call("lookup", '{"a'), call("refund", amount=1)], "Done.", tools=streaming_harness.tools(True)
        )
        .send()
        .pending
    )
    streaming_harness.resume({pending.id: True})
    assert streaming_harness.log == [1] and "INVALID_JSON" in streaming_harness.fake.results[0]["content"]


def test_call_stays_pending_when_its_tool_no_longer_needs_approval(harness):
    harness.start(call("refund", amount=1), tools=harness.tools(True)).send()
    harness.load([harness.refund])
    assert harness.resume().status == "awaiting_approval" and not harness.log


def test_decline_without_a_journal_runs_no_other_side_effect(harness):
    tools = [Tool(harness.refund, approval=True), harness.lookup]
    (pending,) = (
        harness.start([call("lookup"), call("refund", amount=1)], "Fine.", tools=tools).send().pending
    )
    harness.load(tools)
    assert harness.resume({pending.id: False}).text == "Fine." and not harness.log


def test_web_usage_without_a_block_counts_as_untrusted_content(harness):
    usage = {"input_tokens": 1, "output_tokens": 1, "server_tool_use": {"web_fetch_requests": 1}}
    assert harness.start(turn(call("refund", amount=1), usage=usage)).send().status == "awaiting_approval"


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: model | int])
@pytest.mark.parametrize(
    ("hint", "before", "after"),
    [(str, "12:00:00", "12:00:01"), (bytes, b"\xff", b"\xfe"), (Any, uuid.uuid4(), uuid.uuid4())],
)
def test_default_that_cannot_be_restored_denies_the_call(tmp_path, wrap, hint, before, after):
    now, harness = [before], ConversationHarness("send")
    stamp = create_model("Stamp", at=(hint, Field(default_factory=lambda: now[0])))
    tool = Tool(make_echo_function(wrap(stamp)), approval=True, final=True)
    tools = Dispatcher([tool], journal=SQLiteJournal(tmp_path / "calls.db"))
    (pending,) = harness.start(call("echo", x={}), "Oh.", tools=tools).send().pending
    now[0] = after
    harness.load(Dispatcher([tool], journal=SQLiteJournal(tmp_path / "calls.db")))
    assert harness.resume({pending.id: True}).value is None
    assert "default value has changed" in harness.fake.results[0]["content"]


def test_time_dependent_default_runs_as_displayed(harness):
    now = ["12:00:00"]
    stamp = create_model("Stamp", at=(str, Field(default_factory=lambda: now[0])))
    (pending,) = (
        harness.start(call("echo", x={}), tools=[Tool(make_echo_function(stamp), approval=True, final=True)])
        .send()
        .pending
    )
    now[0] = "12:00:01"
    assert harness.resume({pending.id: True}).value[0].at == "12:00:00"


def test_call_that_is_not_pending_can_be_declined(harness):
    harness.start(
        [call("refund", amount=1), call("lookup") | {"id": "b"}], "Fine.", tools=harness.tools(True)
    )
    harness.resume({harness.send().pending[0].id: False, "b": False})
    assert not harness.log


def test_call_that_ran_elsewhere_is_replayed_after_its_tool_changed(harness, tmp_path):
    journal = SQLiteJournal(tmp_path / "calls.db")
    (pending,) = (
        harness.start(call("refund", amount=1), "A.", "B.", tools=harness.tools(True, journal=journal))
        .send()
        .pending
    )
    saved = harness.chat.to_json()
    harness.resume({pending.id: True})
    harness.load(Dispatcher([Tool(harness.refund, description="Reworded.")], journal=journal), saved)
    harness.resume({pending.id: True})
    assert harness.fake.results[0]["content"] == "refunded" and harness.log == [1]


class Job(BaseModel):
    token: str = Field(default_factory=lambda: secrets.token_hex(32))
    headers: dict[str, str] = Field(default_factory=lambda: {"key": "hunter2"})


def test_random_default_in_digest_format_runs_as_displayed(harness, tmp_path):
    def start(
        job: Job,
        nonce: str = Field(default_factory=lambda: secrets.token_hex(32)),
        key: str = Field("hunter2"),
    ):
        return job, nonce, key

    tools = Dispatcher([Tool(start, approval=True, final=True)], journal=SQLiteJournal(tmp_path / "calls.db"))
    (pending,) = harness.start(call("start", job={}), tools=tools).send().pending
    assert "hunter2" not in harness.chat.to_json() + str(pending.to_dict())
    harness.load(tools)
    assert harness.resume({pending.id: True}).value == tuple(pending.arguments.values())


@dataclass
class Script:
    options: dict[str, Any] = field(default_factory=dict)


def test_json_string_argument_is_displayed_decoded(harness):
    options = {"steps": ['echo "hi"\nrm -r data']}
    tools = [Tool(make_echo_function(Script), approval=True)]
    (pending,) = harness.start(call("echo", x={"options": json.dumps(options)}), tools=tools).send().pending
    assert pending.to_dict()["arguments"] == {"x": {"options": options}}


class Signing(BaseModel):
    key: str = "hunter2"
    nonce: uuid.UUID = Field(default_factory=uuid.uuid4)


class Payment(BaseModel):
    cents: int
    signing: Signing = Field(default_factory=Signing)
    regions: set[str] = {"north", "east", "south"}
    reference: str = Field(default_factory=lambda data: f"{data['cents']}-{uuid.uuid4()}")


def test_restored_defaults_stay_unset(tmp_path):
    harness = ConversationHarness("stream")
    tool = Tool(make_echo_function(Payment), approval=True, final=True)
    tools = Dispatcher([tool], journal=SQLiteJournal(tmp_path / "calls.db"))
    (pending,) = harness.start(call("echo", x={"cents": 5}), tools=tools).send().pending
    harness.load(tools)
    started, *_, reply = harness.chat.stream_resume({pending.id: True})
    assert "hunter2" not in json.dumps(started.to_dict())
    assert reply.value == [pending.arguments["x"]] and reply.value[0].model_fields_set == {"cents"}


@pytest.mark.parametrize("decision", [{"amount": 500}, 1, ["yes"]])
def test_decision_of_an_unsupported_type_raises(harness, decision):
    pending = harness.start(call("refund", amount=9), "Done.", tools=harness.tools(True)).send().pending[0]
    with pytest.raises(TypeError, match="Approve"):
        harness.resume({pending.id: decision})
    assert harness.resume({pending.id: Approve()}).text == "Done." and harness.log == [9]


@pytest.mark.parametrize("later, ran", [("EUR", ["EUR"]), ("USD", [])])
def test_approved_call_runs_only_if_its_string_default_is_unchanged(harness, tmp_path, later, ran):
    def make_tools(default):
        def pay(cents: int, currency: str = default):
            harness.log.append(currency)

        return Dispatcher([Tool(pay, approval=True)], journal=SQLiteJournal(tmp_path / "calls.db"))

    (pending,) = harness.start(call("pay", cents=5), "Done.", tools=make_tools("EUR")).send().pending
    harness.load(make_tools(later))
    harness.resume({pending.id: True})
    assert harness.log == ran


class NewUser(BaseModel):
    password: str = Field(default_factory=lambda: secrets.token_hex(8))
    database: str = Field(default_factory=lambda: f"postgresql://app:{secrets.token_hex(8)}@db")


def test_generated_password_is_never_saved(harness):
    tools = [Tool(make_echo_function(NewUser), approval=True, final=True)]
    [pending] = harness.start(call("echo", x={}), tools=tools).send().pending
    user = pending.arguments["x"]
    assert user.password not in harness.chat.to_json()
    assert user.database not in harness.chat.to_json()
    assert harness.resume({pending.id: True}).value == [user]


def test_generated_default_of_a_class_tool_survives_loading(harness, tmp_path):
    @dataclass
    class Charge:
        cents: int
        idempotency_key: str = field(default_factory=lambda: secrets.token_hex(8))

    tool = Tool(Charge, name="charge", approval=True, final=True)
    tools = Dispatcher([tool], journal=SQLiteJournal(tmp_path / "calls.db"))
    [pending] = harness.start(call("charge", cents=5), tools=tools).send().pending
    harness.load(tools)
    assert harness.resume({pending.id: True}).value == Charge(**pending.arguments)


def test_saved_decision_is_discarded_when_its_tool_has_changed(harness, tmp_path):
    harness.start([call("refund", amount=1), call("refund", amount=2)], tools=harness.tools(True))
    first, second = harness.send().pending
    harness.resume({first.id: True})
    changed = Tool(harness.refund, description="The amount is now in euros.")
    harness.load(Dispatcher([changed], journal=SQLiteJournal(tmp_path / "calls.db")))
    assert [pending.id for pending in harness.resume({second.id: False}).pending] == [first.id]
    assert [pending.id for pending in harness.resume().pending] == [first.id]
    assert not harness.log


def test_resume_without_a_newly_injected_key_keeps_the_call_pending(harness):
    def refund(amount: int, user: Injected[str]):
        return user

    harness.start(call("refund", amount=1), tools=harness.tools(True)).send()
    harness.load([Tool(refund, approval=True)])
    with pytest.raises(ValueError, match="refund needs 'user'"):
        harness.resume()
    assert harness.resume(context={"user": "ada"}).status == "awaiting_approval"
