"""Paging through a data frame that exceeds `max_result_chars`. Accepts --live. Requires pandas."""

import re
import sys

import pandas as pd
from anthropic import Anthropic

from toolkit import Conversation, Dispatcher, Tool
from toolkit.testing import FakeClaude, call


def load_orders() -> pd.DataFrame:
    """Return every order of the year, with its day, customer and total."""
    orders = pd.DataFrame({"order": range(50_000), "customer": "Acme", "total": 19.9})
    orders["day"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(orders["order"] % 365, unit="D")
    orders.loc[41_234, ["customer", "total"]] = "Globex", 1250.0
    return orders


def search_truncated_result(request):
    """Simulate Claude: call `read_result` with the id from the truncation note."""
    note = request["messages"][-1]["content"][0]["content"]
    result_id = re.search(r"read_result\((\w+),", note)[1]
    return call("read_result", result_id=result_id, search_for="Globex")


def make_client() -> Anthropic:
    if "--live" in sys.argv:
        return Anthropic()
    print("Offline: FakeClaude plays scripted replies. Pass --live to use Claude.")
    return FakeClaude(
        call("load_orders"), search_truncated_result, "Globex placed one order, for 1,250."
    ).client


tools = Dispatcher(
    [Tool(load_orders, read_only=True)],
    paging=True,
    max_result_chars=500,
    on_result=lambda call, outcome: print(f"  {call.name} -> {outcome.content}"),
)
chat = Conversation(make_client(), tools, model="claude-opus-5-6")
print("Claude:", chat.send("What did Globex order this year?").text)
