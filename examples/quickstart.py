"""Two tools that query a SQLite database: their definitions, and a conversation that calls them.

python examples/quickstart.py          offline, with scripted replies
python examples/quickstart.py --live   with Claude; needs ANTHROPIC_API_KEY
"""

import json
import sqlite3
import sys
from contextlib import closing
from typing import Annotated, Literal

from anthropic import Anthropic
from pydantic import Field

from toolkit import Conversation, Dispatcher, ToolError, default_registry, tool
from toolkit.testing import FakeClaude, call

MODEL = "claude-opus-5-6"
QUESTION = "Are REF-042, REF-007 and REF-999 in stock in Paris? Reserve two of REF-042."


def open_database() -> sqlite3.Connection:
    return sqlite3.connect("file:shop?mode=memory&cache=shared", uri=True)


db = open_database()
db.executescript("""
    CREATE TABLE stock (reference TEXT, warehouse TEXT, units INTEGER);
    INSERT INTO stock VALUES ('REF-042', 'paris', 12), ('REF-042', 'lyon', 3), ('REF-007', 'paris', 0);
""")


@tool(read_only=True, parallel=True)
def check_stock(reference: str, warehouse: Literal["paris", "lyon"] = "paris") -> int:
    """Count the units of a product that are ready to ship.

    Args:
        reference: Product reference, such as REF-042.
        warehouse: The warehouse to check.
    """
    # A parallel tool may run on any thread, so it opens its own connection.
    with closing(open_database()) as connection:
        query = "SELECT units FROM stock WHERE reference = ? AND warehouse = ?"
        row = connection.execute(query, (reference, warehouse)).fetchone()
    if row is None:
        raise ToolError(f"The {warehouse} warehouse has no product {reference}.")
    return row[0]


@tool
def reserve_units(reference: str, units: Annotated[int, Field(ge=1)]) -> dict[str, int]:
    """Reserve units for a customer in the Paris warehouse.

    Args:
        reference: Product reference, such as REF-042.
        units: The number of units to reserve.
    """
    with db:
        query = """UPDATE stock SET units = units - :units
            WHERE reference = :reference AND warehouse = 'paris' AND units >= :units"""
        if not db.execute(query, {"reference": reference, "units": units}).rowcount:
            raise ToolError(f"Paris has fewer than {units} of {reference}.")
    return {"reserved": units, "left": check_stock(reference)}


def make_client() -> Anthropic:
    if "--live" in sys.argv:
        return Anthropic()
    print("Offline: FakeClaude plays scripted replies. Pass --live to use Claude.\n")
    return FakeClaude(
        [call("check_stock", reference=reference) for reference in ("REF-042", "REF-007", "REF-999")],
        call("reserve_units", reference="REF-042", units=2),
        "I reserved two of REF-042, which leaves 10. REF-007 is sold out, and REF-999 doesn't exist.",
    ).client


def show(call, outcome) -> None:
    print(f"  {call.name}({dict(call.arguments)}) -> {outcome.status}: {outcome.content}")


if __name__ == "__main__":
    client = make_client()
    print(json.dumps(default_registry.definitions(MODEL), indent=2))
    print(f"\nYou: {QUESTION}")
    chat = Conversation(client, Dispatcher(default_registry, on_result=show), model=MODEL)
    print(f"Claude: {chat.send(QUESTION).text}")
