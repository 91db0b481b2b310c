"""Workers are killed at random moments. The last saved text loads and has every call. None runs twice."""

import json
import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from support.calls import MODEL
from support.fake_api import ExtendedFakeClaude

from toolkit import Conversation, Dispatcher, SQLiteJournal, Tool
from toolkit.testing import call

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def pay(ticket: str):
    time.sleep(0.001)
    with open("ledger", "a") as ledger:
        ledger.write(ticket + "\n")
    time.sleep(0.001)
    return f"Paid {ticket}."


def save(text):
    Path("draft").write_text(text)
    os.replace("draft", "saved")


def load_conversation(fake, **options):
    tools = [
        pay,
        Tool(pay, name="approved", approval=True),
        Tool(pay, name="parallel_pay", parallel=True),
        Tool(pay, name="background_pay", background_after=0),
    ]
    dispatcher = Dispatcher(tools, journal=SQLiteJournal("journal.db"))
    if os.path.exists("saved"):
        return Conversation.from_json(Path("saved").read_text(), fake.client, dispatcher, **options)
    return Conversation(fake.client, dispatcher, model=MODEL, **options)


def run_worker(rng):
    def respond(request):
        if rng.random() < 0.3:
            return "Done."
        names = rng.choices(["pay", "approved", "parallel_pay", "background_pay"], k=rng.randint(1, 3))
        return [call(name, ticket=f"{rng.getrandbits(64):016x}") for name in names]

    chat = load_conversation(ExtendedFakeClaude(*[respond] * 10_000), save=save)
    reply = chat.resume() if chat.messages and rng.random() < 0.5 else chat.send("Go")
    while True:
        reply = (
            chat.resume({pending.id: True for pending in reply.pending}) if reply.pending else chat.send("Go")
        )


def start_and_kill_worker(rng):
    seed, delay = rng.random(), rng.uniform(0.005, 0.12)
    child = os.fork()
    if child == 0:
        try:
            run_worker(random.Random(seed))
        finally:
            os._exit(1)
    time.sleep(delay)
    os.kill(child, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "the worker crashed by itself"


def count_payments():
    return Counter(Path("ledger").read_text().split())


def check_reported_outcomes():
    fake = ExtendedFakeClaude("Fine.")
    assert load_conversation(fake).send("Well?").text == "Fine."
    assert not fake.refusals
    blocks = [
        b for m in fake.requests[-1]["messages"] if isinstance(m["content"], list) for b in m["content"]
    ]
    tickets = {block["id"]: block["input"]["ticket"] for block in blocks if block["type"] == "tool_use"}
    reported = {tickets[result["tool_use_id"]]: json.dumps(result["content"]) for result in fake.results}
    assert count_payments().keys() <= reported.keys()
    for ticket, text in reported.items():
        if "Outcome unknown" not in text:
            assert (f"Paid {ticket}" in text) == (ticket in count_payments()), text
    return len(count_payments())


@pytest.mark.parametrize("conversation_count", [2, pytest.param(60, marks=pytest.mark.heavy)])
def test_killed_workers_lose_no_call_and_run_none_twice(tmp_path, monkeypatch, conversation_count):
    rng, payment_count = random.Random(conversation_count), 0
    for number in range(conversation_count):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        Path("ledger").touch()
        load_conversation(ExtendedFakeClaude("Hi."), save=save).send("Hello")
        for _ in range(5):
            start_and_kill_worker(rng)
            saved = Path("saved").read_text()
            assert all(count == 1 and ticket in saved for ticket, count in count_payments().items())
        payment_count += check_reported_outcomes()
    assert payment_count >= conversation_count // 3
