"""Policies, and `RateLimit`."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from guarded_shop import DENYING_HOOKS, GuardedShop, make_refund_block, return_true_async
from support.calls import dispatch_sync

from toolkit import ApprovalRequired, PerCall, RateLimit, ToolError
from toolkit._dispatch import rate_limit


@pytest.fixture
def shop():
    return GuardedShop()


@pytest.mark.parametrize("hook", DENYING_HOOKS)
@pytest.mark.parametrize("role", ["policy", "approve"])
def test_policy_result_other_than_true_denies(dispatch, shop, role, hook):
    (result,) = dispatch(
        shop.create_dispatcher(approval=role == "approve", **{role: hook}), make_refund_block()
    )
    assert result["is_error"] and "hunter2" not in result["content"] and not shop.log


def test_async_hooks_receive_validated_arguments(dispatch, shop):
    received = []

    async def approve(call):
        received.append((call.name, call.arguments, dict(call.context)))
        return True

    dispatch(
        shop.create_dispatcher(return_true_async, policy=[return_true_async], approve=approve),
        make_refund_block("5"),
        context={"user": "ada"},
    )
    assert received == [("refund", {"amount": 5}, {"user": "ada"})] and shop.log == [5]


def test_policy_is_evaluated_immediately_before_each_call(dispatch, shop):
    def allow_one_refund(call):
        if shop.log:
            raise ToolError("One refund a day.")
        return True

    assert (
        dispatch(shop.create_dispatcher(policy=allow_one_refund), make_refund_block(), make_refund_block())[
            1
        ]["content"]
        == "Refused: One refund a day."
    )


def test_rate_limit_charges_an_approved_call_once(dispatch, shop):
    dispatcher = shop.create_dispatcher(True, policy=RateLimit(1, per=60))
    with pytest.raises(ApprovalRequired):
        dispatch(dispatcher, make_refund_block(id="a"))
    dispatch(dispatcher, make_refund_block(id="a"), decisions={"a": True})
    assert "Retry in 60 seconds" in dispatch(dispatcher, make_refund_block())[0]["content"] and shop.log == [
        5
    ]


def test_rate_limit_is_per_key_and_thread_safe(shop):
    dispatcher = shop.create_dispatcher(policy=RateLimit(10, per=600, key=lambda call: call.context["user"]))
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda n: dispatch_sync(
                    dispatcher, make_refund_block(n % 2, id="same"), context={"user": n % 2}
                ),
                range(400),
            )
        )
    assert sorted(shop.log) == [0] * 10 + [1] * 10


def test_rate_limit_has_bounded_memory_and_resets_after_its_window(shop, monkeypatch):
    clock, limit = [0], RateLimit(1, per=60, key=lambda call: call.arguments["amount"])
    monkeypatch.setattr(rate_limit, "monotonic", lambda: clock[0])
    monkeypatch.setattr(rate_limit, "MAX_KEYS", 3)
    for clock[0] in (0, 30, 61):
        dispatch_sync(shop.create_dispatcher(policy=limit), *map(make_refund_block, range(5)))
    assert shop.log == [0, 1, 2] * 2 and len(limit._timestamps) == 3


def test_policy_runs_on_caller_thread(shop):
    dispatcher = shop.create_dispatcher(
        parallel=True, policy=lambda call: threading.current_thread() is threading.main_thread()
    )
    dispatch_sync(dispatcher, make_refund_block(), make_refund_block())
    assert shop.log == [5, 5]


@pytest.mark.parametrize("read", [lambda context: context["user"], lambda context: context.get("user")])
def test_policy_that_reads_per_call_value_denies(dispatch, shop, read, caplog):
    context, received = {"user": PerCall(lambda: nullcontext("mallory")), "tenant": "acme"}, []
    dispatcher = shop.create_dispatcher(
        policy=lambda call: read(call.context) not in {"mallory"},
        on_result=lambda call, outcome: received.append(dict(call.context)),
    )
    assert dispatch(dispatcher, make_refund_block(), context=context)[0]["content"].startswith("Refused")
    assert not shop.log and "'user' is a PerCall" in caplog.text and received == [{"tenant": "acme"}]
