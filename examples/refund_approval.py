"""A refund that waits for approval across a restart. Run it twice. Accepts --live.

The first run saves the pending call and exits. The second approves it. State is stored in ./refund-demo.
"""

import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from anthropic import Anthropic

from toolkit import Conversation, Dispatcher, PerCall, Registry, SQLiteJournal
from toolkit.testing import FakeClaude, call


@dataclass
class Order:
    id: int
    customer: str
    total: Decimal
    refunded: Decimal


class OrderService:
    """Existing application code, with no dependency on toolkit."""

    def find_order(self, db: sqlite3.Connection, order_id: int) -> Order | None:
        row = db.execute("SELECT customer, cents, refunded FROM orders WHERE id = ?", [order_id]).fetchone()
        return row and Order(order_id, row[0], Decimal(row[1]) / 100, Decimal(row[2]) / 100)

    def describe_order(self, order: Order) -> Order:
        """Return an order's total and refunded amount."""
        return order

    def refund(self, db: sqlite3.Connection, order: Order, amount: Decimal) -> Order:
        """Refund part or all of an order."""
        if not 0 < amount <= order.total - order.refunded:
            raise ValueError("amount must be positive, and at most the order's unrefunded total.")
        with db:
            db.execute(
                "UPDATE orders SET refunded = refunded + ? WHERE id = ?", [int(amount * 100), order.id]
            )
        return self.find_order(db, order.id)


def is_order_owner(order: Order, user: str) -> bool:
    return order.customer == user


def format_refund_preview(order: Order, amount: Decimal) -> str:
    return f"Refund {amount} of {order.total:.2f} to {order.customer}"


def open_database() -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(data_directory / "shop.db"))


def make_client(*script) -> Anthropic:
    if "--live" in sys.argv:
        return Anthropic()
    print("Offline: FakeClaude plays scripted replies. Pass --live to use Claude.")
    return FakeClaude(*script).client


data_directory = Path("refund-demo")
data_directory.mkdir(exist_ok=True)
conversation_path = data_directory / "conversation.json"

service = OrderService()
registry = Registry(inject=["db"], loaders={Order: service.find_order})
registry.add(service.describe_order, read_only=True, allow=is_order_owner)
registry.add(service.refund, approval=True, allow=is_order_owner, preview=format_refund_preview)
dispatcher = Dispatcher(
    registry,
    context={"db": PerCall(open_database)},
    journal=SQLiteJournal(data_directory / "journal.db"),
    show_errors=[ValueError],
    on_result=lambda call, outcome: print(f"  {call.name} -> {outcome.content}"),
)
context = {"user": "customer-1"}  # the requester, even if another user approves

if conversation_path.exists():
    client = make_client("I refunded 19.90.")
    chat = Conversation.from_json(conversation_path.read_bytes(), client, dispatcher)
    pending = chat.resume(context=context).pending
    print("Approving:", *(pending_call.preview for pending_call in pending))
    reply = chat.resume({pending_call.id: True for pending_call in pending}, context=context)
else:
    with open_database() as db:
        db.executescript("""
            CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer, cents, refunded);
            REPLACE INTO orders VALUES (7, 'customer-1', 1990, 0), (8, 'customer-2', 500, 0);
        """)
    client = make_client(
        call("refund", order=8, amount="5"),  # denied by `allow`, so no approval is requested
        call("describe_order", order=7),
        call("refund", order=7, amount="19.90"),
    )
    chat = Conversation(client, dispatcher, model="claude-opus-5-6")
    reply = chat.send("Order 7 arrived broken. Please refund it.", context=context)

if reply.status == "awaiting_approval":
    conversation_path.write_text(chat.to_json(), encoding="utf-8")
    print("Waiting:", *(pending_call.preview for pending_call in reply.pending))
    print("Run this again to approve it.")
else:
    conversation_path.unlink(missing_ok=True)
    print("Claude:", reply.text)
