"""Tools and steps that run in other processes, which must be able to import them."""

import os
import signal
from functools import partial

from support.calls import MODEL
from support.fake_api import ExtendedFakeClaude
from toolkit import Conversation, Dispatcher, Injected, Tool
from toolkit.testing import call


def append_line(path, line):
    with open(path, "a") as file:
        file.write(f"{line}\n")


def refund(order: int, log_path: Injected[str]):
    append_line(log_path, order)
    return "refunded"


def yield_pid(n: int):
    yield os.getpid()


async def get_pid_async():
    return [os.getpid()]


def kill_process(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def refund_and_crash(log_path: Injected[str]):
    kill_process(refund(7, log_path))


def create_dispatcher(journal, log_path):
    return Dispatcher([Tool(refund, approval=True)], journal=journal, context={"log_path": log_path})


def save_pending_approval(order):
    chat = Conversation(
        ExtendedFakeClaude(call("refund", order=order)).client, create_dispatcher(None, ""), model=MODEL
    )
    return chat.send("Refund it.").pending[0].id, chat.to_json()


def approve_call(journal, log_path, id, saved, before=lambda: None):
    fake = ExtendedFakeClaude("Done.")
    chat = Conversation.from_json(saved, fake.client, create_dispatcher(journal, log_path))
    before()
    assert chat.resume({id: True}).status == "done"
    return fake.results[0]["content"]


def approve_concurrently(open_journal, log_path, rounds, barrier):
    journal = open_journal()
    for id, saved in rounds:
        approve_call(journal, log_path, id, saved, partial(barrier.wait, 120))


def approve_and_crash(open_journal, log_path, id, saved, step):
    journal = open_journal()
    claim = journal.claim
    if step == "after the side effect":
        journal.complete = kill_process
    else:
        journal.claim = (
            kill_process if step == "before the claim" else lambda *arguments: kill_process(claim(*arguments))
        )
    approve_call(journal, log_path, id, saved)
