"""The recipe of docs/many-machines.md, run by several processes."""

import multiprocessing
import os
import signal
import time

import pytest
from support.manual import find_code_blocks
from support.paths import ROOT

from toolkit import Tool
from toolkit.testing import FakeClaude, call

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]


@pytest.fixture
def open_chat(conninfo, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", conninfo)
    recipe = {}
    exec(find_code_blocks((ROOT / "docs/many-machines.md").read_text(encoding="utf-8"), "python")[0], recipe)
    recipe["create_table"]()
    return recipe["open_chat"]


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger"


def make_tools(ledger, then=lambda: time.sleep(0.1)):
    def refund(order: int):
        with open(ledger, "a") as file:
            print(order, file=file)
        then()
        return "Refunded.\0"

    return [Tool(refund, approval=True)]


def run_in_workers(count, work):
    workers = [multiprocessing.get_context("fork").Process(target=work, args=[n]) for n in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    return [worker.exitcode for worker in workers]


def suspend_refund(open_chat, ledger):
    with open_chat("chat", FakeClaude(call("refund", order=7)).client, make_tools(ledger)) as chat:
        return chat.send("Refund order 7").pending[0].id


def test_four_concurrent_workers_refund_once_and_lose_no_message(open_chat, ledger):
    id = suspend_refund(open_chat, ledger)

    def work(n):
        with open_chat("chat", FakeClaude("Done.", "Done.").client, make_tools(ledger)) as chat:
            chat.resume({id: True})
            chat.send(f"From worker {n}")

    assert run_in_workers(4, work) == [0] * 4 and ledger.read_text() == "7\n"
    with open_chat("chat", FakeClaude().client, make_tools(ledger)) as chat:
        assert all(f"From worker {n}" in chat.to_json() for n in range(4))


def test_worker_killed_after_its_write_reports_unknown_outcome_without_a_second_run(open_chat, ledger):
    id = suspend_refund(open_chat, ledger)

    def work(n):
        dying = make_tools(ledger, then=lambda: os.kill(os.getpid(), signal.SIGKILL))
        with open_chat("chat", FakeClaude().client, dying) as chat:
            chat.resume({id: True})

    assert run_in_workers(1, work) == [-signal.SIGKILL]
    fake = FakeClaude("I will look into it.")
    with open_chat("chat", fake.client, make_tools(ledger)) as chat:
        chat.resume({id: True})
    assert fake.results[0]["content"].startswith("Outcome unknown") and ledger.read_text() == "7\n"
