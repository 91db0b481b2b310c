"""Many exchanges in a small context window, with injected faults. The next `send` always succeeds."""

import itertools
import json
import os
import random
from contextlib import suppress

import anthropic
import pytest
from support.calls import MODEL
from support.fake_api import ExtendedFakeClaude

from toolkit import Conversation, Dispatcher, Image, SQLiteJournal, Tool
from toolkit.testing import call, error, thinking, turn


class Scenario:
    def __init__(self, seed, journal):
        self.rng, self.numbers, self.journal = random.Random(seed), itertools.count(), journal
        self.fake = ExtendedFakeClaude(*[self.reply] * 5000, context_window=5000)
        self.effects, self.plan, self.urls, self.containers, self.version = [], [], [], [], 0
        self.answered, self.changes = [], set()  # the requests that got a reply; where a note was given
        self.reported_count = (
            0  # the requests so far at the last reply; notes from before an error come with the next
        )
        self.chat = Conversation(self.fake.client, self.make_tools(), model=MODEL)

    def make_tools(self):
        types = {"version": int | None} if self.version % 2 else {"version": str | None}
        tools = [
            Tool(self.run_tool, types=types),
            Tool(self.run_tool, name="pay", approval=True, types=types),
        ]
        return Dispatcher(tools, journal=self.journal)

    def run_tool(self, n: int, then: str, version=None):
        self.effects.append(n)
        if then == "interrupt":
            raise KeyboardInterrupt
        if then == "image":
            self.urls.append(f"https://example.com/{n}.png")
            return Image(url=self.urls[-1])
        return ["row " * 20] * (2000 if then == "large" else 1)

    def reply(self, request):
        self.answered.append(request)
        if "FORBIDDEN" in json.dumps(request["messages"]):
            return turn(stop_reason="refusal")
        return self.plan.pop(0) if self.plan else [thinking("Hm"), "Fine."]

    def plan_call(self, then="", name="run_tool"):
        self.plan.append([thinking("Hm"), call(name, n=next(self.numbers), then=then)])

    def inject_fault(self, kind):
        n, fake = next(self.numbers), self.fake
        search = {"type": "server_tool_use", "id": f"srvtoolu_{n}", "name": "web_search", "input": {}}
        match kind:
            case "large" | "image" | "interrupt":
                self.plan_call(kind)
            case "approval":
                self.plan_call(name="pay")
            case "dead image":
                fake.dead_urls.update(self.urls)
            case "container":
                self.containers.append(f"container_{n}")
                self.plan.append(turn("Ran.", container={"id": f"container_{n}", "expires_at": "2027-01-01"}))
            case "expiry":
                fake.expired_containers.update(self.containers)
            case "no strict":
                fake.takes_strict = False
            case "stranded":
                self.plan.append(turn(thinking("A"), search, thinking("B"), "Te", stop_reason="max_tokens"))
            case "overloaded":
                self.plan_call()
                self.plan.append(error(529))
            case "deploy":
                self.version += 1
                self.load()
            case "set_tools":
                self.version += 1
                self.chat.set_tools(self.make_tools())
        return {"refusal": "FORBIDDEN", "too long": "long " * 9000}.get(kind, "Go")

    def load(self):
        self.chat = Conversation.from_json(self.chat.to_json(), self.fake.client, self.make_tools())

    def send(self, text):
        before = self.chat.messages
        reply = self.chat.send(text)
        notes = reply.notes
        while reply.pending:
            if self.rng.random() < 0.5:
                self.load()
            reply = self.chat.resume({pending.id: True for pending in reply.pending})
            notes += reply.notes
        if notes:
            self.changes.update(range(self.reported_count, len(self.answered) + 1))
        self.reported_count = len(self.answered)
        assert self.chat.messages[: len(before)] == before
        return reply


FAULTS = ["large", "image", "interrupt", "approval", "dead image", "container", "expiry", "no strict"]
FAULTS += ["stranded", "overloaded", "deploy", "set_tools", "refusal", "too long"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 300)) // 300))
@pytest.mark.parametrize("exchanges", [200, pytest.param(1000, marks=pytest.mark.heavy)])
@pytest.mark.slow
def test_send_succeeds_after_each_injected_fault(seed, exchanges, tmp_path):
    scenario = Scenario(seed, SQLiteJournal(tmp_path / "calls.db"))
    for n in range(exchanges):
        if n % 10 == 0:
            with suppress(anthropic.APIStatusError, KeyboardInterrupt):
                scenario.send(
                    scenario.inject_fault(FAULTS[n // 10] if n < 140 else scenario.rng.choice(FAULTS))
                )
        if scenario.rng.random() < 0.03:
            scenario.load()
        scenario.plan.clear()
        if scenario.rng.random() < 0.2:
            scenario.plan_call()
        assert scenario.send(f"Question {n}").text == "Fine."
    assert len(scenario.effects) == len(set(scenario.effects)) > exchanges / 7
    assert 0 < len(scenario.fake.refusals) < 0.1 * len(scenario.answered)
    for index, (earlier, later) in enumerate(itertools.pairwise(scenario.answered), 1):
        is_stable = later["messages"][: len(earlier["messages"])] == earlier["messages"]
        assert (is_stable and later["tools"] == earlier["tools"]) or scenario.changes & {
            index - 1,
            index,
            index + 1,
        }, index
    assert len(scenario.changes) < 0.3 * len(scenario.answered)
    print(f"{len(scenario.fake.refusals)} retries for {len(scenario.answered)} requests")
