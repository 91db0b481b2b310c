"""Results and journal entries are accurate for a call inside the caller's transaction."""

import asyncio
import threading
from contextlib import suppress
from typing import Annotated

import pytest
from pydantic import AfterValidator
from support.calls import dispatch_sync, make_response, make_tool_use

from toolkit import Dispatcher, SQLiteJournal, Tool

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(60)]

OPTIONS = pytest.mark.parametrize("options", [{}, {"timeout": 30}, {"parallel": True}], ids=str)


@pytest.fixture
def groups():
    import apps.django_shop  # noqa: F401
    from django.contrib.auth.models import Group

    yield Group.objects
    Group.objects.filter(name__startswith="txn-").delete()


def get_group_names(groups):
    rows = groups.filter(name__startswith="txn-").order_by("name")
    return [group.name.removeprefix("txn-") for group in rows]


def dispatch_via_async_to_sync(tools, *blocks):
    """Run async code in the way that a sync view does."""
    from asgiref.sync import async_to_sync

    return async_to_sync(tools.adispatch)(make_response(*blocks))["content"]


def get_texts(results):
    return [result["content"] for result in results]


CALLERS = pytest.mark.parametrize("caller", [dispatch_sync, dispatch_via_async_to_sync])


@OPTIONS
def test_failed_async_call_of_async_caller_undoes_only_itself(groups, options):
    from django.db import transaction

    async def make(name: str, is_repeated: bool = False):
        for _ in range(1 + is_repeated):
            await groups.acreate(name=f"txn-{name}")
            await asyncio.sleep(0.01)  # so that parallel calls would interleave
        return "Created"

    calls = [make_tool_use("make", {"name": name, "is_repeated": name == "b"}) for name in "abc"]
    with transaction.atomic():
        first, second, third = get_texts(dispatch_via_async_to_sync(Dispatcher([make], **options), *calls))
    assert (first, third) == ("Created", "Created") and "IntegrityError" in second
    assert get_group_names(groups) == ["a", "c"]


def test_timed_out_call_releases_savepoint_before_view_resumes(groups):
    from asgiref.sync import ThreadSensitiveContext, sync_to_async
    from django.db import connection, transaction

    async def block_thread():
        await groups.acreate(name="txn-tool")
        try:
            await asyncio.sleep(30)
        finally:
            await asyncio.sleep(0.1)

    def view():
        with transaction.atomic():
            groups.create(name="txn-view")
            [output] = get_texts(
                dispatch_via_async_to_sync(
                    Dispatcher([block_thread], timeout=0.2), make_tool_use("block_thread")
                )
            )
            depth = len(connection.atomic_blocks)
        connection.close()
        return output, depth

    async def server():
        async with ThreadSensitiveContext():
            return await sync_to_async(view)()

    output, depth = asyncio.run(server())
    assert output.startswith("Timed out") and depth == 1
    assert get_group_names(groups) == ["view"]


def test_failed_query_in_validator_does_not_abort_transaction(groups):
    from django.db import transaction

    def reserve(name):
        return groups.create(name=f"txn-{name}").name

    def make(name: Annotated[str, AfterValidator(reserve)]):
        return "Created"

    with transaction.atomic():
        output = get_texts(
            dispatch_sync(Dispatcher([make]), *(make_tool_use("make", {"name": name}) for name in "aab"))
        )
    assert output[::2] == ["Created", "Created"] and "checking its input failed" in output[1]
    assert get_group_names(groups) == ["a", "b"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("rolled_back", [False, True])
@pytest.mark.parametrize("journal_is_async", [False, True])
def test_journal_waits_for_commit_of_async_caller(groups, tmp_path, is_async, rolled_back, journal_is_async):
    from django.db import transaction

    class AsyncJournal(SQLiteJournal):
        async def complete(self, *arguments):
            await asyncio.to_thread(super().complete, *arguments)

    async def pay():
        return "paid"

    journal = (AsyncJournal if journal_is_async else SQLiteJournal)(tmp_path / "j")
    tools = Dispatcher([pay if is_async else Tool(lambda: "paid", name="pay")], journal=journal)
    block = make_tool_use("pay")
    with transaction.atomic():
        assert get_texts(dispatch_via_async_to_sync(tools, block)) == ["paid"]
        transaction.set_rollback(rolled_back)
    assert get_texts(dispatch_sync(tools, block))[0].startswith("Outcome unknown" if rolled_back else "paid")


@CALLERS
def test_journal_that_fails_at_commit_does_not_reach_view(groups, tmp_path, caplog, caller):
    from django.db import transaction

    class Failing(SQLiteJournal):
        def complete(self, *arguments):
            raise ConnectionError("down")

    tools = Dispatcher([Tool(lambda: "paid", name="pay")], journal=Failing(tmp_path / "j"))
    block, sent = make_tool_use("pay"), []
    with transaction.atomic():
        caller(tools, block)
        transaction.on_commit(lambda: sent.append("mail"))
    assert sent == ["mail"] and "could not be written to the journal" in caplog.text
    assert get_texts(dispatch_sync(tools, block))[0].startswith("Outcome unknown")


@CALLERS
@pytest.mark.parametrize(("wrapped", "in_request"), [(True, False), (True, True), (False, True)])
def test_dry_run_returns_result_and_rolls_back_only_its_writes(groups, caller, wrapped, in_request):
    from django.db import IntegrityError, transaction

    def make(name: str, dry: bool = False):
        groups.create(name=f"txn-{name}")
        with suppress(IntegrityError), transaction.atomic():
            groups.create(name=f"txn-{name}")
        count = len(get_group_names(groups))
        transaction.set_rollback(dry)
        return count

    tools = Dispatcher([make], wrap=[transaction.atomic] * wrapped)
    calls = [make_tool_use("make", {"name": name, "dry": name == "b"}) for name in "abc"]
    run = transaction.atomic(caller) if in_request else caller
    assert get_texts(run(tools, *calls)) == ["1", "2", "2"]
    assert get_group_names(groups) == ["a", "c"]


def test_swallowed_error_in_save_is_reported_as_rollback(groups):
    """It marks the transaction for rollback although no query has failed."""
    from django.db import transaction

    def make():
        groups.create(name="txn-a")
        with suppress(ValueError):
            groups.create(id="not a number", name="txn-b")
        return "Created"

    [result] = dispatch_sync(Dispatcher([make], wrap=[transaction.atomic]), make_tool_use("make"))
    assert result["is_error"]
    assert get_group_names(groups) == []


def test_inner_dry_run_does_not_mask_failed_query(groups):
    from django.db import IntegrityError, transaction

    def make():
        with transaction.atomic():
            transaction.set_rollback(True)
        groups.create(name="txn-a")
        with suppress(IntegrityError):
            groups.create(name="txn-a")
        return "Created"

    [result] = dispatch_sync(Dispatcher([make], wrap=[transaction.atomic]), make_tool_use("make"))
    assert result["is_error"] and get_group_names(groups) == []


@OPTIONS
def test_sync_view_can_dispatch_on_its_own_event_loop(groups, tmp_path, options):
    from asgiref.sync import ThreadSensitiveContext, sync_to_async

    async def ping():
        return "pong"

    def view():
        tools = Dispatcher([ping], journal=SQLiteJournal(tmp_path / "j"), **options)
        return asyncio.run(asyncio.wait_for(tools.adispatch([make_tool_use("ping")]), 10))

    async def server():
        async with ThreadSensitiveContext():
            return await sync_to_async(view)()

    assert get_texts(asyncio.run(server())["content"]) == ["pong"]


def run_in_async_view(view):
    from asgiref.sync import ThreadSensitiveContext

    async def server():
        async with ThreadSensitiveContext():
            return await view()

    return asyncio.run(server())


def wrap_async(run):
    async def wrapped(call):
        return await run(call)

    return wrapped


def test_sync_parallel_calls_overlap_inside_async_wrap(groups):
    barrier = threading.Barrier(3, timeout=5)
    tools = Dispatcher([Tool(lambda: barrier.wait(), name="meet")], wrap=[wrap_async], parallel=True)
    message = run_in_async_view(lambda: tools.adispatch([make_tool_use("meet") for _ in range(3)]))
    assert sorted(get_texts(message["content"])) == ["0", "1", "2"]


def test_timed_out_sync_call_in_async_wrap_does_not_block_request_thread(groups):
    released = threading.Event()
    tools = Dispatcher([Tool(lambda: released.wait(20), name="block_thread")], wrap=[wrap_async], timeout=0.1)

    async def view():
        message = await tools.adispatch([make_tool_use("block_thread")])
        await asyncio.wait_for(groups.acount(), 5)
        released.set()
        return get_texts(message["content"])

    assert run_in_async_view(view)[0].startswith("Timed out")


@OPTIONS
def test_sync_view_under_asgi_may_call_asyncio_run(groups, options):
    from asgiref.sync import ThreadSensitiveContext, sync_to_async

    def make(name: str):
        return groups.create(name=f"txn-{name}").name

    tools = Dispatcher([Tool(make, allow=lambda: not get_group_names(groups))], **options)

    def view():
        assert len(asyncio.run(tools.adefinitions())) == 1
        return asyncio.run(tools.adispatch(make_tool_use("make", {"name": "a"})))["content"]

    async def request():
        async with ThreadSensitiveContext():
            return await sync_to_async(view)()

    assert get_texts(asyncio.run(request())) == ["txn-a"]
