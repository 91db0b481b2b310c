"""`allow`: authorization of calls, and filtering of definitions."""

import asyncio
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from support import workers
from support.calls import MODEL, make_tool_use
from support.fake_api import ExtendedFakeClaude
from support.orders import ADA, BOB, STAFF, Order, Shop

from toolkit import (
    Answer,
    ApprovalRequired,
    Approve,
    Dispatcher,
    Injected,
    PerCall,
    Registry,
    Tool,
    ToolError,
    tool,
)
from toolkit.sdk import runner_tools
from toolkit.testing import call

NOT_PERMITTED = "Refused: the user is not allowed to make this call."


def is_owner(order, user):
    return order.customer == user.name


async def is_owner_async(order, user):
    await asyncio.sleep(0)
    return is_owner(order, user)


def is_staff(user):
    return user.is_staff


def get_contents(results):
    return [result["content"] for result in results]


@pytest.mark.parametrize("allow", [is_owner, is_owner_async])
@pytest.mark.parametrize("function", ["refund", "arefund"])
@pytest.mark.parametrize("options", [{}, {"timeout": 5}, {"parallel": True}, {"inline": True}])
def test_allow_receives_entity_and_context(dispatch, allow, function, options):
    shop = Shop()
    dispatcher = Dispatcher(shop.tools(function, allow=allow, **options))
    calls = [make_tool_use("refund", {"order": number, "cents": 5}) for number in (1, 2)]
    assert get_contents(dispatch(dispatcher, *calls, context={"user": ADA})) == ["Refunded.", NOT_PERMITTED]
    assert shop.refunds == [(1, 5)]
    assert sorted(shop.loaded) == [1, 2]


def raise_error(order):
    raise RuntimeError("hunter2")


@pytest.mark.parametrize(
    "allow",
    [
        lambda: 1,
        lambda: "yes",
        lambda: None,
        lambda nobody: True,
        raise_error,
        lambda order: exit(0),
        [is_owner, is_staff],
    ],
)
def test_allow_result_other_than_true_denies(dispatch, allow):
    shop = Shop()
    [result] = dispatch(
        Dispatcher(shop.tools(allow=allow)), make_tool_use("refund", {"order": 1}), context={"user": ADA}
    )
    assert result["is_error"] and "hunter2" not in result["content"]
    assert shop.refunds == []


def test_tool_error_in_allow_sets_denial_reason(dispatch):
    def reject_amount(cents):
        raise ToolError(f"{cents} is too much.")

    [result] = dispatch(Dispatcher(Shop().tools(allow=reject_amount)), make_tool_use("refund", {"order": 1}))
    assert result["content"] == "Refused: 100 is too much."


def test_allow_receives_same_injected_values_as_function(dispatch):
    events = []

    @contextmanager
    def open_session():
        events.append("opened")
        yield object()

    def save(db: Injected[object], actor):
        events.append((db, actor))

    def allow(db, actor):
        events.append((db, actor))
        return True

    dispatcher = Dispatcher([Tool(save, inject={"actor": "user"}, allow=allow, approval=False)])
    dispatch(dispatcher, make_tool_use("save"), context={"db": PerCall(open_session), "user": "ada"})
    assert events[0] == "opened" and events[1] == events[2] and events[1][1] == "ada"


def test_allow_is_inherited_by_registries_and_accumulates(dispatch):
    admin = Registry()

    @admin.tool(allow=is_staff)
    def wipe():
        return "wiped"

    for tools in ([wipe], [Tool(wipe, allow=lambda: True)], Registry().add(admin, allow=lambda: True)):
        dispatcher = Dispatcher(tools)
        assert get_contents(dispatch(dispatcher, make_tool_use("wipe"), context={"user": ADA})) == [
            NOT_PERMITTED
        ]
        assert get_contents(dispatch(dispatcher, make_tool_use("wipe"), context={"user": STAFF})) == ["wiped"]


@pytest.mark.slow
def test_allow_of_remote_tool_runs_in_dispatching_process(dispatch):
    with ProcessPoolExecutor(1) as pool:
        pid = Tool(workers.yield_pid, parallel=True, allow=lambda n, user: n == 1 and user is ADA)
        calls = [make_tool_use("yield_pid", {"n": n}) for n in (1, 2)]
        results = dispatch(Dispatcher([pid], executor=pool), *calls, context={"user": ADA})
    assert [result.get("is_error") for result in results] == [None, True]


def test_allow_applies_in_sdk_runner():
    shop = Shop()
    registry = shop.tools(allow=is_owner).add(lambda: "wiped", name="wipe", allow=is_staff)
    fake = ExtendedFakeClaude([call("refund", order=1), call("refund", order=2)], "Done.")
    fake.client.beta.messages.tool_runner(
        model=MODEL,
        max_tokens=100,
        thread=False,
        messages=[{"role": "user", "content": "Refund both"}],
        tools=runner_tools(registry, context={"user": ADA}),
    ).until_done()
    assert shop.refunds == [(1, 100)]
    assert [item["name"] for item in fake.requests[0]["tools"]] == ["refund"]


# With approval


def test_denied_call_or_missing_entity_requests_no_approval(dispatch):
    dispatcher = Dispatcher(Shop().tools(allow=is_owner, approval=True))
    results = dispatch(
        dispatcher,
        make_tool_use("refund", {"order": 2}),
        make_tool_use("refund", {"order": 9}),
        context={"user": ADA},
    )
    assert get_contents(results) == [NOT_PERMITTED, "No Order was found with number 9."]


def test_dry_run_follows_policy_and_runs_inside_wrap(dispatch):
    steps = []

    def make_step_recorder(step):
        return lambda *_: steps.append(step) or True

    def run_wrapped(run):
        return lambda call: make_step_recorder("wrap")() and run(call)

    tools = Shop().tools(allow=lambda order: make_step_recorder("allow")(), approval=True, wrap=[run_wrapped])
    dispatch(
        Dispatcher(tools, policy=make_step_recorder("policy"), approve=make_step_recorder("ask")),
        make_tool_use("refund", {"order": 1}),
    )
    assert steps == ["policy", "wrap", "allow", "ask", "policy", "wrap", "allow"]


def test_tool_without_allow_or_preview_loads_only_at_execution(dispatch):
    shop = Shop()
    with pytest.raises(ApprovalRequired):
        dispatch(Dispatcher(shop.tools(approval=True)), make_tool_use("refund", {"order": 1}))
    assert shop.loaded == []


@pytest.mark.parametrize("decision, user", [(True, BOB), (Approve({"order": 2}), ADA)])
def test_allow_is_reevaluated_for_approved_or_edited_call(dispatch, decision, user):
    shop, block = Shop(), make_tool_use("refund", {"order": 1})
    dispatcher = Dispatcher(shop.tools(allow=is_owner, approval=True))
    with pytest.raises(ApprovalRequired):
        dispatch(dispatcher, block, context={"user": ADA})
    [result] = dispatch(dispatcher, block, context={"user": user}, decisions={block["id"]: decision})
    assert result["content"].endswith(NOT_PERMITTED) and shop.refunds == []


# Offering


@tool(allow=is_staff)
def wipe_orders(really: bool):
    return "wiped"


def get_offered_names(dispatcher, context):
    names = [item["name"] for item in dispatcher.definitions(MODEL, context=context)]
    assert names == [item["name"] for item in asyncio.run(dispatcher.adefinitions(MODEL, context=context))]
    return names


def test_context_only_allow_filters_definitions():
    dispatcher = Dispatcher(Shop().tools(allow=is_owner).add(wipe_orders))
    assert get_offered_names(dispatcher, {"user": STAFF}) == ["refund", "wipe_orders"]
    assert get_offered_names(dispatcher, {"user": ADA}) == get_offered_names(dispatcher, {}) == ["refund"]


def test_shared_allow_is_evaluated_once():
    evaluated_users = []

    def allow_user(user):
        evaluated_users.append(user)
        return True

    dispatcher = Dispatcher([Tool(lambda: 1, name=f"t{n}", allow=allow_user) for n in range(500)])
    assert len(dispatcher.definitions(context={"user": ADA})) == 500 and evaluated_users == [ADA]


def test_allow_on_entity_loaded_from_context_filters_definitions():
    def cancel(order: Order): ...

    def load_current_order(user):
        return Order(1, user.name) if user is ADA else None

    registry = Registry(
        [Tool(cancel, allow=lambda order: True)], inject=["user"], loaders={Order: load_current_order}
    )
    assert [get_offered_names(Dispatcher(registry), {"user": user}) for user in (ADA, BOB)] == [
        ["cancel"],
        [],
    ]


@pytest.mark.parametrize(
    "name, input",
    [("wipe_orders", {"really": True}), ("wipe_orders", {"what": 1}), ("wipe_order", {}), ("x", {})],
)
def test_hidden_tool_never_runs_and_appears_in_no_error(dispatch, name, input):
    dispatcher = Dispatcher(Shop().tools().add(wipe_orders))
    [result] = dispatch(dispatcher, make_tool_use(name, input), context={"user": ADA})
    assert result["is_error"]
    assert "wipe_orders" not in result["content"] and "really" not in result["content"]


def test_allows_with_different_keywords_are_evaluated_separately():
    def has_role(user, **roles):
        return user.name in roles

    tools = [Tool(lambda: 1, name=name, allow=partial(has_role, **{name: True})) for name in ("ada", "bob")]
    assert get_offered_names(Dispatcher(tools), {"user": BOB}) == ["bob"]


@pytest.mark.parametrize("name, input", [("refund", {"order": 1}), ("refund", {"order": 3}), ("purge", {})])
def test_hidden_tool_loads_nothing_and_needs_no_context(dispatch, name, input):
    shop = Shop()
    tools = shop.tools(allow=is_staff).add(lambda db: 1, name="purge", allow=is_staff, inject=["db"])
    assert get_contents(dispatch(Dispatcher(tools), make_tool_use(name, input), context={"user": ADA})) == [
        NOT_PERMITTED
    ]
    assert shop.loaded == []


def cache_results(run):
    cache = {}

    def run_cached(call):
        if call.name not in cache:
            cache[call.name] = run(call)
        return cache[call.name]

    return run_cached


def suppress_errors(run):
    def run_wrapped(call):
        try:
            return run(call)
        except Exception:
            return "Try later."

    return run_wrapped


@pytest.mark.parametrize("wrap", [cache_results, suppress_errors])
def test_allow_applies_when_wrap_returns_its_own_value(dispatch, wrap):
    dispatcher = Dispatcher(Shop().tools(allow=is_owner, wrap=[wrap]))
    output = [
        dispatch(dispatcher, make_tool_use("refund", {"order": 1}), context={"user": user})
        for user in (BOB, ADA, BOB)
    ]
    assert [get_contents(item) for item in output] == [[NOT_PERMITTED], ["Refunded."], [NOT_PERMITTED]]


@pytest.mark.parametrize("guard", [{"allow": is_owner}, {"preview": raise_error}])
def test_denial_caught_by_wrap_requests_no_approval(dispatch, guard):
    dispatcher = Dispatcher(Shop().tools(approval=True, wrap=[suppress_errors], **guard))
    [result] = dispatch(dispatcher, make_tool_use("refund", {"order": 1}), context={"user": BOB})
    assert result["content"].startswith("Refused")


def test_user_answer_bypasses_caching_wrap(dispatch):
    dispatcher = Dispatcher(Shop().tools(approval=True, wrap=[cache_results]))
    output = []
    for n, decision in enumerate([Answer("First."), True, Answer("Second.")]):
        [result] = dispatch(
            dispatcher, make_tool_use("refund", {"order": 1}, id=f"t{n}"), decisions={f"t{n}": decision}
        )
        output.append(result["content"].splitlines()[-1])
    assert output == ["First.", "Refunded.", "Second."]
