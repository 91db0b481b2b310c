"""`preview`: the description of a call that is displayed to the approver."""

import pytest
from support.orders import Shop

from toolkit import Approve, Dispatcher, SQLiteJournal
from toolkit.testing import call


def preview(order, cents):
    return f"Refund {cents} to {order.customer}"


async def preview_async(order, cents):
    return preview(order, cents)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def tools(shop, tmp_path):
    journal = SQLiteJournal(tmp_path / "calls.db")
    return lambda preview: Dispatcher(shop.tools(approval=True, preview=preview), journal=journal)


@pytest.mark.parametrize("preview", [preview, preview_async])
def test_preview_is_displayed_and_saved(harness, shop, tools, preview):
    reply = harness.start(call("refund", order=1), "Done.", tools=tools(preview)).send()
    assert reply.pending[0].preview == reply.to_dict()["pending"][0]["preview"] == "Refund 100 to ada"
    assert "Refund 100 to ada" in harness.chat.to_json()
    harness.load(tools(preview))
    [pending] = harness.resume().pending
    assert pending.preview == "Refund 100 to ada"
    assert harness.resume({pending.id: True}).text == "Done." and shop.refunds == [(1, 100)]


@pytest.mark.parametrize("decision", [True, Approve({"cents": 5})])
@pytest.mark.parametrize("loaded", [False, True])
def test_call_whose_preview_has_changed_is_denied(harness, shop, tools, loaded, decision):
    [pending] = harness.start(call("refund", order=1), "Oh.", tools=tools(preview)).send().pending
    shop.orders[1].customer = "eve"
    if loaded:
        harness.load(tools(preview))
    harness.resume({pending.id: decision})
    assert "has changed" in harness.fake.results[0]["content"] and shop.refunds == []


@pytest.mark.parametrize("edit, refund", [({"cents": 5}, (1, 5)), ({"order": 2}, (2, 100))])
def test_edit_that_changes_the_preview_runs(harness, shop, tools, edit, refund):
    [pending] = harness.start(call("refund", order=1), "Done.", tools=tools(preview)).send().pending
    harness.resume({pending.id: Approve(edit)})
    assert shop.refunds == [refund]


@pytest.mark.parametrize("preview", [lambda order: order.nothing, lambda nobody: "Text"])
def test_preview_that_raises_denies_the_call(harness, shop, tools, preview):
    reply = harness.start(call("refund", order=1), "Oh.", tools=tools(preview)).send()
    assert reply.status == "done" and harness.fake.results[0]["content"].startswith("Refused")
    assert shop.refunds == []
