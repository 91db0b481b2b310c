"""`to_json`, and loading the text that each release saved."""

import json
from enum import IntEnum
from typing import NamedTuple

import pytest
import samples
from support.conversations import ConversationHarness
from support.paths import ROOT

from toolkit import (
    CallFinished,
    Dispatcher,
    SQLiteJournal,
    Tool,
)
from toolkit.testing import call, thinking


def test_saved_text_keeps_the_request_parameters_but_no_credentials(harness):
    secrets = {"extra_headers": {"x-key": "hunter2"}, "mcp_servers": [{"authorization_token": "hunter2"}]}
    harness.start([thinking("a"), "One."], system="Old", betas=["b"], **secrets).send()
    assert "hunter2" not in harness.chat.to_json()
    harness.load(harness.tools(), system="New")
    assert harness.can_continue()
    assert all(
        harness.fake.requests[0][key] == harness.fake.requests[1][key] for key in ("system", "tools", "model")
    )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:-5], "not valid JSON"),
        (lambda text: "[]", "not a saved conversation"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "newer format"),
        (lambda text: text.replace('"untrusted": false, ', ""), "missing"),
        (lambda text: text.replace('"role"', '"rôle"'), "messages.0.role: Field required"),
    ],
)
def test_corrupt_text_raises_value_error(corrupt, message):
    harness = ConversationHarness("send").start("Hi.")
    harness.send()
    with pytest.raises(ValueError, match=message):
        harness.load([], corrupt(harness.chat.to_json()))


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("version", [1, 2])
def test_formats_1_and_2_load_and_resume(harness, tmp_path, start, version):
    saved = start + (ROOT / f"tests/fixtures/conversation-v{version}.json").read_bytes()
    harness.load(harness.tools(True, journal=SQLiteJournal(tmp_path / "calls.db")), saved)
    harness.fake.script.append("Done.")
    assert harness.chat.messages == json.loads(saved)["messages"]
    assert harness.resume({"toolu_refund": True}).text == "Done."
    assert harness.log == [5]


@pytest.mark.parametrize("sample", ["v2-busy", "v3"])
def test_pending_approvals_and_background_calls_load_completely(harness, tmp_path, sample):
    saved = (ROOT / f"tests/fixtures/conversation-{sample}.json").read_text()
    harness.load(samples.make_dispatcher(harness.log, SQLiteJournal(tmp_path / "calls.db")), saved)
    assert harness.chat.messages == json.loads(saved)["messages"]
    assert [pending.id for pending in harness.resume().pending] == ["toolu_3"]
    harness.fake.script.append("Done.")
    reply = harness.resume({"toolu_3": True})
    assert (reply.text, reply.notes, harness.fake.refusals) == ("Done.", [], [])
    assert harness.log == [(1, 5, "EUR"), (3, 900, "EUR")]
    contents = {result["tool_use_id"]: result["content"] for result in harness.fake.results}
    assert "Too late." in contents["toolu_2"]
    assert "changed the input" in contents["toolu_1"]
    assert "Outcome unknown" in contents["toolu_users"]
    assert "users" in contents["toolu_users"]
    [request] = harness.fake.requests
    assert samples.WEB_SEARCH_TOOL in request["tools"]
    assert "First the exports." in json.dumps(request)


def test_text_saved_during_a_turn_keeps_completed_results():
    harness = ConversationHarness("send").start([call("lookup"), call("refund", amount=1)], "Done.")
    events = harness.chat.stream("Go")
    next(event for event in events if isinstance(event, CallFinished))
    harness.load(harness.tools())
    assert harness.resume().text == "Done."
    assert harness.fake.results[0]["content"] == "found"
    assert harness.log == ["lookup"]


class Priority(IntEnum):
    URGENT = 1
    LOW = 2


class Coordinates(NamedTuple):
    lon: float
    lat: float


@pytest.mark.parametrize(
    ("summary", "default"),
    [("Send a courier.", 1), ("Send a lorry.", 1), ("Send a courier.", 9), ("Send a courier.", 1.0)],
)
def test_format_1_approval_with_a_different_definition_is_pending_again(harness, tmp_path, summary, default):
    def deliver(to: Coordinates, priority: Priority, boxes: type(default) = default):
        harness.log.append((to, priority))

    tools = Dispatcher(
        [Tool(deliver, approval=True, description=summary)], journal=SQLiteJournal(tmp_path / "j")
    )
    harness.fake.script.append("Done.")
    harness.load(tools, (ROOT / "tests/fixtures/conversation-v1-tuple.json").read_text())
    harness.load(tools)
    [pending] = harness.resume({harness.chat.messages[-1]["content"][0]["id"]: True}).pending
    assert not harness.log
    harness.resume({pending.id: True})
    assert harness.log == [(Coordinates(4.8, 45.7), Priority.URGENT)]


def read_fixture_with_decision(version, decision):
    """The fixture's call `toolu_1` has a saved decision, which `decision` replaces."""
    name = {2: "conversation-v2-busy.json", 3: "conversation-v3.json"}[version]
    saved = json.loads((ROOT / "tests/fixtures" / name).read_text())
    if version == 2:
        saved["pending"]["toolu_1"]["decision"] = decision
    else:
        saved["decisions"]["toolu_1"] = decision
    return json.dumps(saved)


@pytest.mark.parametrize(
    ("version", "decision"),
    [
        (3, {}),
        (3, {"approved": False}),
        (3, {"edit": False}),
        (3, {"edit": {}}),
        (3, {"edit": None, "approved": False}),
        (3, {"edit": None, "answer": 1}),
        (3, 1),
        (3, None),
        (2, {}),
    ],
)
def test_loading_raises_when_a_saved_decision_is_malformed(version, decision):
    harness = ConversationHarness("send")
    with pytest.raises(ValueError, match="corrupt: decisions"):
        harness.load(samples.make_dispatcher([]), read_fixture_with_decision(version, decision))


@pytest.mark.parametrize("decision", [True, False, "No.", {"edit": None}, {"answer": None}])
def test_well_formed_saved_decision_loads_unchanged(decision):
    harness = ConversationHarness("send")
    harness.load(samples.make_dispatcher([]), read_fixture_with_decision(3, decision))
    assert json.loads(harness.chat.to_json())["decisions"]["toolu_1"] == decision


def test_format_2_decision_approved_false_does_not_run_the_call(tmp_path):
    log = []
    harness = ConversationHarness("send")
    harness.fake.script.append("Done.")
    tools = samples.make_dispatcher(log, SQLiteJournal(tmp_path / "calls.db"))
    harness.load(tools, read_fixture_with_decision(2, {"approved": False}))
    harness.resume({"toolu_3": False})
    assert log == []
    assert "not valid" in str(harness.fake.requests[-1]["messages"])


def test_each_saved_text_equals_that_of_a_conversation_loaded_from_it(harness):
    texts = []
    script = [call("lookup"), [call("lookup"), call("refund", amount=1)], "Voilà \ud83d"]
    harness.start(*script, save=texts.append).send()
    for text in texts:
        harness.load(harness.tools(), text)
        assert harness.chat.to_json() == text
    assert json.loads(texts[-1])["messages"][-1]["content"][0]["text"] == "Voilà \ufffd"


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("save_count", [1, 2])
def test_saved_text_has_a_message_that_was_mutated_after_a_save(harness, index, save_count):
    harness.start("One.", "Two.").send()
    harness.send()
    for _ in range(save_count):
        harness.chat.to_json()
    harness.chat.messages[index]["content"] = "[removed]"
    assert json.loads(harness.chat.to_json())["messages"][index]["content"] == "[removed]"
