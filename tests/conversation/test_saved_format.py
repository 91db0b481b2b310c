"""Which parameters are saved, the samples of formats 3 to 5, and the validation of saved text."""

import inspect
import json
import random
from contextlib import suppress

import anthropic
import pytest
import samples
from support.conversations import ConversationHarness
from support.fake_api import ExtendedFakeClaude
from support.paths import ROOT

from toolkit import Conversation, SQLiteJournal
from toolkit._conversation.migrations import VERSION
from toolkit._conversation.saved_format import Parameters

FIXTURES = ROOT / "tests/fixtures"
CREDENTIAL_PARAMETERS = {"extra_headers", "extra_query", "extra_body", "mcp_servers", "fallback_credit_token"}
PER_REQUEST_PARAMETERS = {"diagnostics", "timeout", "messages", "tools", "stream", "thread", "compaction"}
BILLING_PARAMETERS = {
    "billing_policy": {"type": "billing_policy", "bill_to": "user_profile"},
    "user_profile_id": "uprof_1",
    "workspace_id": "wrkspc_1",
    "fallbacks": [{"model": "claude-sonnet-5-6"}],
    "metadata": {"user_id": "u1"},
    "server_timeout_minutes": 5,
}


def load_sample(name, tmp_path):
    harness = ConversationHarness("send")
    harness.fake.script.append("Done.")
    text = (FIXTURES / f"conversation-{name}.json").read_text()
    harness.load(samples.make_dispatcher(harness.log, SQLiteJournal(tmp_path / "calls.db")), text)
    assert harness.chat.messages == json.loads(text)["messages"]
    return harness


def test_every_sdk_parameter_is_classified_as_saved_or_not():
    create = ConversationHarness("send").client.beta.messages.create
    unsaved = inspect.signature(create).parameters.keys() - Parameters.__annotations__.keys()
    assert unsaved == CREDENTIAL_PARAMETERS | PER_REQUEST_PARAMETERS


def test_loaded_conversation_sends_the_billing_parameters(monkeypatch):
    harness = ConversationHarness("send").start("Hi.", betas=["b"], **BILLING_PARAMETERS)
    harness.load(harness.tools())
    endpoint, sent = harness.client.beta.messages, {}
    create = endpoint.create
    monkeypatch.setattr(endpoint, "create", lambda **request: sent.update(request) or create(**request))
    harness.send()
    assert {name: sent.get(name) for name in BILLING_PARAMETERS} == BILLING_PARAMETERS


@pytest.mark.parametrize(
    ("saved", "provided", "note_count"),
    [("Old", "New", 1), (None, "New", 1), ("Old", "Old", 0), ("Old", None, 0)],
)
def test_different_system_prompt_at_load_is_reported_once(saved, provided, note_count):
    harness = ConversationHarness("send").start("One.", "Two.", system=saved)
    harness.load(harness.tools(), system=provided)
    assert sum("system=" in note for note in harness.send().notes) == note_count
    assert harness.send().notes == []
    assert harness.fake.requests[-1].get("system") == harness.fake.requests[0].get("system")
    assert "New" not in json.dumps(harness.fake.requests[-1].get("system"))


def test_format_3_decisions_apply_and_its_pending_call_can_be_approved(tmp_path):
    harness = load_sample("v3-approvals", tmp_path)
    assert [pending.id for pending in harness.resume().pending] == ["toolu_5"]
    assert harness.resume({"toolu_5": True}).text == "Done."
    assert harness.log == [(1, 900, "EUR"), (2, 5, "EUR"), (5, 900, "EUR")]
    assert "Too late." in harness.fake.results[2]["content"]
    assert "Paid in cash." in harness.fake.results[3]["content"]


def test_format_3_background_calls_are_reported_as_unknown_and_not_run_again(tmp_path):
    harness = load_sample("v3-background", tmp_path)
    assert harness.resume().text == "Done."
    assert [result["status"] for result in harness.fake.results] == ["running", "running", "failed", "failed"]
    assert "Outcome unknown" in harness.fake.results[-1]["content"]
    assert harness.log == []


def test_format_3_recoveries_still_apply(tmp_path):
    harness = load_sample("v3-recovered", tmp_path)
    assert json.loads(harness.chat.to_json())["internal_indexes"] == [5]
    assert harness.resume({"toolu_1": True}).text == "Done."
    assert harness.log == [(1, 900, "EUR")]
    [request] = harness.fake.requests
    assert "receipt.png" not in json.dumps(request)
    assert "A receipt." not in json.dumps(request)
    assert sum(bool(tool.get("strict")) for tool in request["tools"]) == 1


def test_format_4_sample_keeps_its_decisions_and_parameters(tmp_path):
    harness = load_sample("v4", tmp_path)
    assert harness.resume({"toolu_3": True}).text == "Done."
    assert harness.log == [(1, 5, "EUR"), (3, 900, "EUR")]
    assert "Now the refunds." in json.dumps(harness.fake.requests[0])
    assert json.loads(harness.chat.to_json())["parameters"]["workspace_id"] == "wrkspc_1"


def test_format_4_thinking_index_omits_only_earlier_thinking(tmp_path):
    saved = json.loads((FIXTURES / "conversation-v4.json").read_text()) | {"thinking_from": 2}
    tools = samples.make_dispatcher([], SQLiteJournal(tmp_path / "calls.db"))
    chat = Conversation.from_json(json.dumps(saved), ExtendedFakeClaude().client, tools)
    first_turn = saved["messages"][1]
    expected = first_turn | {"content": first_turn["content"][1:]}
    assert json.loads(chat.to_json())["replacements"] == {"1": [expected]}


def test_sample_of_the_current_format_is_saved_unchanged(tmp_path):
    saved = json.loads((FIXTURES / f"conversation-v{VERSION}.json").read_text())
    assert json.loads(load_sample(f"v{VERSION}", tmp_path).chat.to_json()) == saved


def iter_paths(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from iter_paths(item, (*path, key))


def corrupt_field(text, path, value):
    """`...` deletes the field."""
    parent = saved = json.loads(text)
    for key in path[:-1]:
        parent = parent[key]
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return json.dumps(saved)


@pytest.mark.parametrize("count", [15, pytest.param(250, marks=pytest.mark.heavy)])
@pytest.mark.parametrize("name", ["v1", "v2-busy", "v3", "v3-background", "v3-recovered", "v4", "v5"])
def test_corrupt_field_raises_value_error_at_load_or_stays_usable(name, count, tmp_path):
    text = (FIXTURES / f"conversation-{name}.json").read_text()
    values = [..., None, -1, "x", [], [1], {}, {"type": 1}]
    cases = [(path, value) for path in iter_paths(json.loads(text)) for value in values]
    tools = samples.make_dispatcher([], SQLiteJournal(tmp_path / "calls.db"))
    errors, rejected_count = [], 0
    for path, value in random.Random(0).sample(cases, min(count, len(cases))):
        harness = ConversationHarness("send")
        harness.fake.script.extend(["Done."] * 9)
        try:
            harness.load(tools, corrupt_field(text, path, value))
        except ValueError as error:
            assert "corrupt" in str(error), (path, value)
            rejected_count += 1
            continue
        try:
            with suppress(anthropic.BadRequestError):
                harness.resume(context=dict.fromkeys(json.loads(harness.chat.to_json())["context_keys"]))
                harness.send()
            harness.load(tools)
        except Exception as error:
            errors.append((path, value, repr(error)[:80]))
    assert errors == []
    assert rejected_count > 0


def test_malformed_block_is_rejected_before_it_makes_the_saved_text_unloadable():
    harness = ConversationHarness("send").start()
    with pytest.raises(ValueError, match="source"):
        harness.send([{"type": "image", "source": "receipt.png"}])
    harness.load(harness.tools())
    assert harness.can_continue()


def test_format_3_text_with_an_attachment_that_the_api_rejected_loads():
    saved = json.loads((ROOT / "tests/fixtures/conversation-v3.json").read_text())
    attachment = {"type": "image", "source": "https://example.com/a.png"}
    saved["messages"][0]["content"] = [attachment]
    chat = Conversation.from_json(json.dumps(saved), ExtendedFakeClaude().client, [])
    assert json.loads(chat.messages[0]["content"][0]["text"]) == attachment
