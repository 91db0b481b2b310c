"""Random replies, failures, cancellations and restarts. Whatever happens, the invariants hold."""

import asyncio
import itertools
import os
import random
from collections import deque
from contextlib import suppress

import anthropic
import pytest
from support.calls import EARLIER_MODEL, MODEL
from support.fake_api import ExtendedFakeClaude

from toolkit import Conversation, Dispatcher, SQLiteJournal, Tool
from toolkit._conversation.loop import STOP_RULES
from toolkit.testing import call, error, thinking, turn


class Scenario:
    def __init__(self, seed, journal):
        self.rng, self.numbers = random.Random(seed), itertools.count()
        self.effects, self.approved, self.pending, self.searching = [], set(), [], None
        self.fake = ExtendedFakeClaude(*[self.reply] * 2000, context_window=20_000)
        tools = [
            Tool(self.run_tool, name="pay", approval=True),
            Tool(self.run_tool, name="note"),
            Tool(self.run_tool, name="quick", parallel=True),
            Tool(self.run_tool, name="fetch", untrusted=True, read_only=True),
            Tool(self.run_tool, name="finish", final=True),
            Tool(self.run_tool_slowly, name="slow", background_after=0),
        ]
        self.tools = Dispatcher(tools, journal=journal)
        self.chat = Conversation(
            self.fake.async_client, self.tools, model=self.rng.choice([MODEL, EARLIER_MODEL]), max_turns=3
        )

    async def run_tool(self, n: int, name: str, then: str):
        if name != "fetch":
            self.effects.append("unapproved" if name == "pay" and n not in self.approved else n)
        if then == "cancel":
            self.task.cancel()
            await asyncio.sleep(0)
        return {"fail": lambda: 1 / 0, "blank": lambda: "", "odd": lambda: "\ud83d"}.get(then, dict)()

    async def run_tool_slowly(self, n: int, name: str, then: str):
        for _ in range(self.rng.choice([0, 5, 50, 500])):
            await asyncio.sleep(0)
        return "long " * 20_000 if then == "blank" else await self.run_tool(n, name, then)

    def make_block(self):
        rng, n = self.rng, next(self.numbers)
        name = rng.choice(
            ["pay", "note", "note", "quick", "quick", "fetch", "finish", "unknown", "slow", "slow", "wait"]
        )
        valid_call = call(
            name, n=n, name=name, then=rng.choice(["ok"] * 5 + ["fail", "cancel", "blank", "odd"])
        )
        search = {"type": "server_tool_use", "id": f"srvtoolu_{n}", "name": "web_search", "input": {}}
        return rng.choice(
            [valid_call] * 5 + ["Text", "", thinking("Hm"), call(name, n="x"), call(name, '{"n": 1'), search]
        )

    def make_server_results(self, request):
        sent = [
            block
            for message in request["messages"]
            if isinstance(message["content"], list)
            for block in message["content"]
        ]
        running = {block["id"] for block in sent if block["type"] == "server_tool_use"} - {
            block.get("tool_use_id") for block in sent
        }
        return [
            {"type": "web_search_tool_result", "tool_use_id": id, "content": []} for id in sorted(running)
        ]

    def reply(self, request):
        rng = self.rng
        if rng.random() < 0.1:
            return rng.choice(
                [
                    error(529),
                    error(400, "Bad"),
                    error(400, "Bad image"),
                    error(400, "The compiled grammar is too large"),
                ]
            )
        blocks = self.make_server_results(request) + [self.make_block() for _ in range(rng.randrange(4))]
        failure = rng.choice([{}] * 12 + [{"cut_after": rng.randrange(9)}, {"then": error()}])
        return turn(*blocks, stop_reason=rng.choice([*STOP_RULES, "new", *[None] * 20]), **failure)

    async def run_step(self):
        rng, kind = self.rng, self.rng.choice(["send", "stream", "resume", "resume"])
        choice, wait = rng.choice([None, None, None, "any", "none", "note"]), rng.random() < 0.5
        if kind == "resume":
            decisions = {call.id: rng.random() < 0.7 for call in self.pending if rng.random() < 0.9}
            self.approved |= {call.arguments["n"] for call in self.pending if decisions.get(call.id)}
            self.pending = (await self.chat.aresume(decisions, wait=wait)).pending
        elif kind == "send":
            self.pending = (await self.chat.asend("Go", tool_choice=choice, wait=wait)).pending
        else:
            async for event in self.chat.astream("Go", tool_choice=choice, wait=wait):
                self.pending = getattr(event, "pending", [])
                if rng.random() < 0.1:
                    break

    async def run(self):
        saves = []
        with suppress(anthropic.APIStatusError, asyncio.CancelledError):
            self.task = asyncio.create_task(self.chat.asend("Hello"))
            await self.task
        for _ in range(25):
            before = self.chat.messages
            self.task = asyncio.create_task(self.run_step())
            try:
                with suppress(anthropic.APIStatusError, asyncio.CancelledError):
                    await self.task
            except ValueError as value_error:
                assert "nothing to resume" in str(value_error)
            assert self.chat.messages[: len(before)] == before
            saves.append((self.chat.to_json(), self.pending))
            if self.rng.random() < 0.3:
                saved, self.pending = self.rng.choice([saves[-1], self.rng.choice(saves)])
                self.chat = Conversation.from_json(saved, self.fake.async_client, self.tools)
        self.fake.script, self.task = (
            deque(map(self.make_final_reply, range(99))),
            asyncio.create_task(asyncio.sleep(0)),
        )
        while (await self.chat.asend("Finish")).status != "done":
            pass

    def make_final_reply(self, _):
        return lambda request: [*self.make_server_results(request), "Done."]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 300)) // 5))
def test_no_request_is_rejected_and_no_call_runs_twice(seed, tmp_path):
    scenario = Scenario(seed, SQLiteJournal(tmp_path / "calls.db"))
    asyncio.run(scenario.run())
    assert all("too long" in reason for reason in scenario.fake.refusals)
    assert len(scenario.fake.requests) > 3
    blocks = [
        block
        for message in scenario.chat.messages
        if isinstance(message["content"], list)
        for block in message["content"]
    ]
    finals = [
        block["tool_use_id"]
        for block in blocks
        if block["type"] == "tool_result" and block.get("status") != "running"
    ]
    assert sorted(finals) == sorted(block["id"] for block in blocks if block["type"] == "tool_use")
    assert "unapproved" not in scenario.effects
    assert len(scenario.effects) == len(set(scenario.effects))
