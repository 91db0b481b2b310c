"""The conversations of the samples in `fixtures/`.

`python samples.py NAME`, with a release on the path, prints that release's sample and exits like a killed worker.
"""

import os
import sys
import threading

from toolkit import Answer, Approve, Conversation, Dispatcher, Tool
from toolkit.testing import FakeClaude, call, error, thinking

WEB_SEARCH_TOOL = {"type": "web_search_20260209", "name": "web_search", "max_uses": 3}


def make_dispatcher(log, journal=None):
    def export(table: str):
        """Write a table to a file."""
        log.append(table)
        threading.Event().wait()

    def refund(order: int, cents: int, currency: str = "EUR"):
        """Send money back."""
        log.append((order, cents, currency))
        return "Refunded."

    return Dispatcher([Tool(export, background_after=0), Tool(refund, approval=True)], journal=journal)


def start_conversation(*script, **options):
    client = FakeClaude(*script).client
    return Conversation(
        client,
        [make_dispatcher([]), WEB_SEARCH_TOOL],
        model="claude-opus-5-6",
        system="You run a shop.",
        **options,
    )


def make_refunds(count):
    return [call("refund", order=n, cents=900) | {"id": f"toolu_{n}"} for n in range(1, count + 1)]


def make_exports():
    return [call("export", table=name) | {"id": f"toolu_{name}"} for name in ("orders", "users")]


def create_busy(context=None, **options):
    """Two calls run in the background. Of three pending calls, one is edited and one is declined."""
    chat = start_conversation(
        [thinking("First the exports."), *make_exports()],
        [thinking("Now the refunds."), *make_refunds(3)],
        **options,
    )
    chat.send("Export everything, and refund three orders.", context=context, wait=False)
    chat.resume({"toolu_1": Approve({"cents": 5}), "toolu_2": "Too late."}, context=context, wait=False)
    return chat


def create_approvals():
    """Four of five pending calls have a decision, one of each kind."""
    chat = start_conversation([thinking("The refunds."), *make_refunds(5)])
    chat.send("Refund five orders.")
    chat.resume(
        {
            "toolu_1": True,
            "toolu_2": Approve({"cents": 5}),
            "toolu_3": "Too late.",
            "toolu_4": Answer("Paid in cash."),
        }
    )
    return chat


def create_background():
    chat = start_conversation([thinking("The exports."), *make_exports()], "Started.")
    chat.send("Export everything.", wait=False)
    return chat


def create_recovered():
    """The API rejects an image, then a strict tool. Last, a call is requested by an internal message."""
    chat = start_conversation(
        [thinking("A receipt."), "I see it."],
        error(400, "messages.0.content.0.image.source: Could not process image"),
        error(400, "The compiled grammar is too large"),
        "It is gone.",
        make_refunds(1),
    )
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/receipt.png"}}
    chat.send([image, {"type": "text", "text": "My receipt."}])
    chat.send("Read it again.")
    chat.send("Refund it.", tool_choice="refund")
    return chat


def create_billed():
    return create_busy(workspace_id="wrkspc_1", user_profile_id="uprof_1")


def create_with_context():
    return create_busy({"user": "ada"})


if __name__ == "__main__":
    print(globals()[f"create_{sys.argv[1]}"]().to_json(), flush=True)
    os._exit(0)
