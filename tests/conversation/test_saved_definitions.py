"""An approval that an earlier release saved is pending again if the tool's definition differs."""

import pytest
from support.conversations import ConversationHarness
from support.paths import ROOT

from toolkit import Dispatcher, SQLiteJournal

# The samples were saved with these tools, each with a call that awaits approval. 0.1.0 had no loaders.
SOURCE = '''
import enum
from typing import Annotated
from pydantic import BaseModel, Field
from toolkit import Tool

ran = []

def refund(number: int, cents: Annotated[int, Field(le=9000)] = 500, currency: str = "EUR", user: str = ""):
    """Refund an :class:`~shop.Order`, in part or
    in whole. See `the rules <https://example.com/rules>`_.

    Args:
        number: The :class:`~shop.Order`'s number, as
            on the invoice.

    Example:
        >>> refund(7)

    .. warning:: There is no undo.
    """
    ran.append("refund")

class Speed(enum.IntEnum):
    """How soon it
    must arrive."""
    TODAY = 1
    LATER = 2

class Address(BaseModel):
    """Where a :class:`Parcel` goes. It must
    be in France.

    >>> Address(city="Lyon")
    """
    city: str

def ship(to: Address, speed: Speed, boxes=None):
    """Ship a parcel.

    Args:

    to: The destination.
    boxes (int: How many.
    """
    ran.append("ship")

def note(text: str, colour: str):
    """Pin a note.

    :param text: What it says.
        :param colour: Its colour.
    :rtype: None
    """
    ran.append("note")

class Order:
    def cancel(self, reason: str):
        """Cancel this order, if it
        hasn't shipped."""
        ran.append("cancel")

def find_order(number: int):
    """Find an order.

    :param number: As :func:`invoice` prints
        it.
    """
    return Order()

def tools(with_loaders):
    found = [Tool(refund, approval=True, inject=["user"]), Tool(ship, approval=True), Tool(note, approval=True)]
    if with_loaders:
        found.append(Tool(Order.cancel, approval=True, types={"self": Order}, loaders={Order: find_order}))
    return found
'''
CALLED = {1: ["refund", "ship", "note"], 2: ["refund", "ship", "note", "cancel"]}


def load_sample(sample, version, directory):
    harness = ConversationHarness("send")
    harness.fake.script.append("Done.")
    context = {"user": "ada", "admin": "root"}
    journal = SQLiteJournal(directory / "calls.db")
    tools = Dispatcher(sample.tools(version > 1), journal=journal, context=context)
    harness.load(tools, (ROOT / f"tests/fixtures/conversation-v{version}-wording.json").read_text())
    harness.load(tools)  # it may be saved again before the decision
    return harness


def approve_all(harness, version):
    return harness.resume({f"toolu_{name}": True for name in CALLED[version]})


@pytest.mark.parametrize("version", [1, 2])
def test_call_with_a_reworded_definition_runs_after_a_second_approval(load_module, tmp_path, version):
    sample = load_module(SOURCE)
    harness = load_sample(sample, version, tmp_path)
    assert approve_all(harness, version).status == "awaiting_approval"
    assert sample.ran == []
    assert approve_all(harness, version).text == "Done."
    assert sample.ran == CALLED[version]


CHANGES = [
    ("refund", "There is no undo.", "It can be undone."),
    ("refund", "on the invoice", "on the parcel"),
    ("refund", "= 500", "= 900"),
    ("refund", "le=9000", "le=8000"),
    ("refund", '"EUR"', '"USD"'),
    ("refund", 'inject=["user"]', 'inject={"user": "admin"}'),
    ("refund", "number: int, cents", "number: float, cents"),
    ("ship", "be in France", "be in Spain"),
    ("ship", "city: str", "city: str\n    floor: int = 0"),
    ("ship", "The destination", "The sender"),
    ("note", "Its colour", "Its paper"),
    ("cancel", "hasn't shipped", "has shipped"),
    ("cancel", "prints", "hides"),
]


@pytest.mark.parametrize(("name", "old", "new"), CHANGES)
def test_only_the_call_of_a_changed_tool_is_pending_again(load_module, tmp_path, name, old, new):
    assert SOURCE.count(old) == 1
    harness = load_sample(load_module(SOURCE), 2, tmp_path)
    harness.resume()  # displays the current definitions
    changed = load_module(SOURCE.replace(old, new))
    context = {"user": "ada", "admin": "root"}
    harness.load(
        Dispatcher(changed.tools(True), journal=SQLiteJournal(tmp_path / "calls.db"), context=context)
    )
    assert [call.name for call in approve_all(harness, 2).pending] == [name]
    assert changed.ran == []
