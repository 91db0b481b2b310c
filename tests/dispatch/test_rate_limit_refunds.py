"""A call whose function is not invoked does not consume a `RateLimit`."""

import pytest
from support.calls import Shop, make_tool_use

from toolkit import Dispatcher, RateLimit, SQLiteJournal, Tool


def dispatch_refunds(dispatch, dispatcher, *amounts):
    blocks = [make_tool_use("refund", {"amount": amount}) for amount in amounts]
    return [result["content"] for result in dispatch(dispatcher, *blocks)]


@pytest.mark.parametrize("options", [{}, {"timeout": 30}], ids=str)
def test_call_denied_by_allow_does_not_consume_limit(dispatch, options):
    shop = Shop()
    tool = Tool(shop.refund, allow=lambda amount: amount < 100, **options)
    results = dispatch_refunds(dispatch, Dispatcher([tool], policy=RateLimit(1, per=60)), 500, 500, 5, 6)
    assert shop.log == [5]
    assert "Rate limit reached" in results[-1]


def test_call_denied_by_later_policy_does_not_consume_limit(dispatch):
    shop = Shop()
    policies = [RateLimit(1, per=60), lambda call: call.arguments["amount"] < 100]
    dispatch_refunds(dispatch, Dispatcher([shop.refund], policy=policies), 500, 5, 6)
    assert shop.log == [5]


def test_duplicate_call_does_not_consume_limit(dispatch, tmp_path):
    shop = Shop()
    dispatcher = Dispatcher(
        [shop.refund], policy=RateLimit(2, per=60), journal=SQLiteJournal(tmp_path / "db")
    )
    for amount in (5, 5, 6, 7):
        dispatch(dispatcher, make_tool_use("refund", {"amount": amount}, id=f"toolu_{amount}"))
    assert shop.log == [5, 6]


def test_call_that_raises_consumes_limit(dispatch):
    dispatcher = Dispatcher([Tool(lambda amount: 1 / 0, name="refund")], policy=RateLimit(1, per=60))
    assert "Rate limit reached" in dispatch_refunds(dispatch, dispatcher, 5, 6)[1]
