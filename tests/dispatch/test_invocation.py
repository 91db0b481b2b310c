"""The outcome follows the call's recorded state, whatever `wrap`, `PerCall` and hooks do."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest
from support.calls import dispatch_async, dispatch_sync, make_tool_use

from toolkit import ApprovalRequired, Approve, Dispatcher, PerCall, Tool, ToolError


@pytest.fixture(params=[dispatch_sync, dispatch_async])
def get_outcome(request):
    def dispatch(tool, input=None, **options):
        outcomes = []
        dispatcher = Dispatcher([tool], on_result=lambda call, outcome: outcomes.append(outcome), **options)
        request.param(dispatcher, make_tool_use(tool.name, input))
        return outcomes[0]

    return dispatch


def refund(amount: int = 5):
    return f"refunded {amount}"


def test_retry_denied_after_first_invocation_reports_that_it_ran(get_outcome):
    allow_results = iter([True, False])

    def run_twice(run):
        return lambda call: run(call) and run(call)

    outcome = get_outcome(Tool(refund, wrap=[run_twice], allow=lambda amount: next(allow_results)))

    assert outcome.ran is True
    assert outcome.status == "error"
    assert outcome.content.startswith("The tool ran and may have taken effect.")


def test_denial_replaced_by_wrap_is_still_reported(get_outcome):
    def replace_exception(run):
        def run_wrapped(call):
            try:
                return run(call)
            except Exception:
                raise OSError from None

        return run_wrapped

    outcome = get_outcome(Tool(refund, wrap=[replace_exception], allow=lambda amount: False))

    assert outcome.status == "refused"


def test_wrap_that_never_calls_run_reports_not_ran_and_keeps_untrusted_flag(get_outcome):
    outcome = get_outcome(Tool(refund, wrap=[lambda run: lambda call: "cached"], untrusted=True))

    assert outcome.content == "cached"
    assert outcome.ran is False
    assert outcome.untrusted


def test_wrap_that_calls_run_on_another_thread_returns_result(get_outcome):
    with ThreadPoolExecutor(1) as executor:
        tool = Tool(refund, wrap=[lambda run: lambda call: executor.submit(run, call).result()])

        assert get_outcome(tool).content == "refunded 5"


def test_run_called_after_wrap_returned_raises(get_outcome):
    deferred = []
    get_outcome(Tool(refund, wrap=[lambda run: lambda call: deferred.append(lambda: run(call))]))

    with pytest.raises(RuntimeError, match="after its wrap= had returned"):
        deferred[0]()


def test_decorator_keeps_its_state_between_calls():
    def count_calls(run):
        calls = []
        return lambda call: calls.append(call) or len(calls)

    dispatcher = Dispatcher([refund], wrap=[count_calls])
    results = dispatch_sync(dispatcher, make_tool_use("refund"), make_tool_use("refund"))

    assert [result["content"] for result in results] == ["1", "2"]


@asynccontextmanager
async def open_task_group():
    async with asyncio.TaskGroup() as group:
        yield group


@pytest.mark.parametrize(("is_allowed", "expected_status"), [(True, "ok"), (False, "refused")])
def test_per_call_task_group_works_with_approval_and_allow(get_outcome, is_allowed, expected_status):
    async def pay(amount: int, group):
        return "paid"

    tool = Tool(pay, inject=["group"], approval=True, allow=lambda amount, group: is_allowed)
    context = {"group": PerCall(open_task_group)}

    assert (
        get_outcome(tool, {"amount": 5}, context=context, approve=lambda call: True).status == expected_status
    )


def test_tool_error_inside_task_group_shows_its_text(get_outcome):
    async def fail():
        raise ToolError("No such order.")

    async def search():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    assert get_outcome(Tool(search)).content == "No such order."


def test_nested_exception_group_masks_only_unlisted_members(get_outcome):
    def search():
        raise ExceptionGroup("outer", [ValueError("bad date"), ExceptionGroup("inner", [OSError("hunter2")])])

    shown, masked = get_outcome(Tool(search), show_errors=[ValueError]).content.splitlines()

    assert shown == "ValueError: bad date"
    assert masked.startswith("The tool failed: OSError. The details")


@dataclass
class Payment:
    amounts: list[int]


def pay(payment: Payment):
    return payment.amounts


def mutate_call(call):
    call.arguments["payment"].amounts[0] *= 100
    call.input["payment"]["amounts"][0] *= 100
    return True


@pytest.mark.parametrize("needs_approval", [False, True])
@pytest.mark.parametrize(
    ("tool_options", "options"),
    [
        pytest.param({}, {"policy": mutate_call}, id="policy"),
        pytest.param({"allow": lambda payment: bool(payment.amounts.pop())}, {}, id="allow"),
        pytest.param({"wrap": [lambda run: lambda call: mutate_call(call) and run(call)]}, {}, id="wrap"),
    ],
)
def test_hook_that_mutates_arguments_does_not_affect_approver_or_function(
    get_outcome, tool_options, options, needs_approval
):
    def approve(call):
        return call.arguments["payment"] == Payment([5]) and call.input == {"payment": {"amounts": [5]}}

    tool = Tool(pay, approval=needs_approval, **tool_options)

    assert get_outcome(tool, {"payment": {"amounts": [5]}}, approve=approve, **options).value == [5]


class Account:
    def __init__(self, owner):
        self.owner = owner


@pytest.mark.parametrize(
    ("source_owner", "expected_start"), [("ada", "sent to cy"), ("eve", "Refused: what this call would do")]
)
def test_edit_of_target_still_checks_preview_of_source(source_owner, expected_start):
    owners = {1: "ada", 2: "bob", 3: "cy"}

    def load_account(number: int):
        return Account(owners[number])

    def transfer(source: Account, target: Account):
        return f"sent to {target.owner}"

    def preview(source, target):
        return f"{source.owner} to {target.owner}"

    dispatcher = Dispatcher([Tool(transfer, loaders={Account: load_account}, approval=True, preview=preview)])
    block = make_tool_use("transfer", {"source": 1, "target": 2})
    with pytest.raises(ApprovalRequired):
        dispatch_sync(dispatcher, block)
    owners[1] = source_owner

    [result] = dispatch_sync(dispatcher, block, decisions={block["id"]: Approve({"target": 3})})

    assert result["content"].splitlines()[-1].startswith(expected_start)


def test_preview_exception_in_show_errors_shows_its_text(get_outcome):
    def preview(amount):
        raise ValueError("The order is closed.")

    outcome = get_outcome(Tool(refund, approval=True, preview=preview), show_errors=[ValueError])

    assert outcome.content == "Refused: ValueError: The order is closed."


def test_masked_preview_exception_is_reported_as_a_preview_failure(get_outcome):
    outcome = get_outcome(Tool(refund, approval=True, preview=lambda amount: amount / 0))

    assert outcome.content == "Refused: the application's preview of it failed."


def deny_with_password(*_):
    raise ToolError("postgres://app:hunter2secret@db/shop is down")


@pytest.mark.parametrize(
    ("tool_options", "options"), [({"allow": deny_with_password}, {}), ({}, {"policy": deny_with_password})]
)
def test_denial_reason_is_redacted(get_outcome, tool_options, options):
    outcome = get_outcome(Tool(refund, **tool_options), **options)

    assert outcome.content == "Refused: postgres://app:[hidden]@db/shop is down"


@pytest.mark.parametrize("is_async", [False, True])
def test_per_call_generator_function_is_entered_and_closed(get_outcome, is_async):
    events = []

    def get_session():
        yield "session"
        events.append("closed")

    async def get_async_session():
        yield "session"
        events.append("closed")

    def query(db):
        events.append(db)

    factory = get_async_session if is_async else get_session
    get_outcome(Tool(query, inject=["db"]), context={"db": PerCall(factory)})

    assert events == ["session", "closed"]


def test_retry_gets_the_original_arguments_after_an_attempt_mutates_them():
    received = []

    def pay(amounts: list[int]):
        received.append([*amounts])
        amounts.append(999)

    def run_twice(run):
        return lambda call: run(call) and run(call)

    dispatch_sync(Dispatcher([pay], wrap=[run_twice]), make_tool_use("pay", {"amounts": [5]}))
    assert received == [[5], [5]]


def test_approval_of_a_preview_that_this_dispatcher_never_displayed_is_pending_again():
    tool = Tool(lambda: "paid", name="pay", approval=True, preview=lambda: "Pay 5")
    with pytest.raises(ApprovalRequired):
        dispatch_sync(Dispatcher([tool]), make_tool_use("pay", id="toolu_1"), decisions={"toolu_1": True})
