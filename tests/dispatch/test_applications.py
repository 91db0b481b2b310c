"""Two real applications, with their service functions as they were written."""

import asyncio
import contextvars
import json
import threading

import httpx2
import pytest
from support.calls import call_tool, dispatch_async, dispatch_sync, make_tool_use
from support.processes import wait_until

from toolkit import DefinitionError, Dispatcher, SQLiteJournal, Tool

pytestmark = pytest.mark.heavy


def post(app, path, *calls):
    async def main():
        async with httpx2.AsyncClient(
            transport=httpx2.ASGITransport(app), base_url="http://localhost"
        ) as client:
            return await client.post(path, json=calls, headers={"accept-language": "fr"})

    return [result["content"] for result in asyncio.run(main()).json()["content"]]


@pytest.fixture(params=["sync", "async"])
def shop(request):
    """Provides a function that posts calls as a new user, who owns two of three orders."""
    from apps.django_shop.models import Order, User
    from django.core.asgi import get_asgi_application

    ada, bob = (User.objects.create(username=f"{name}-{User.objects.count()}") for name in ("ada", "bob"))
    orders = [
        Order.objects.create(customer=user, total=total) for user, total in ((ada, 10), (ada, 3), (bob, 10))
    ]
    return lambda *calls: post(get_asgi_application(), f"/{request.param}/{ada.username}", *calls), orders


def test_django_tool_accepts_and_returns_entities(shop):
    send, (own, _, others) = shop
    cancelled, not_found = send(
        make_tool_use("cancel", {"order": own.id}), make_tool_use("cancel", {"order": others.id})
    )
    assert json.loads(cancelled) == {
        "id": own.id,
        "customer_id": own.customer_id,
        "status": 2,
        "total": "10.00",
        "status_label": "Cancelled by the customer",
    }
    assert not_found == f"No Order was found with number {others.id}."
    assert [type(own).objects.get(id=order.id).status for order in (own, others)] == [2, 1]


def test_django_rolls_back_a_failed_call(shop):
    send, (large, small, _) = shop
    assert "worth less" in send(make_tool_use("discount", {"orders": [large.id, small.id], "amount": 5}))[0]
    large.refresh_from_db()
    assert large.total == 10


@pytest.mark.parametrize("name", ["summary", "parallel_summary"])
def test_django_tools_receive_request_and_close_connections(shop, name):
    from django.db.backends.signals import connection_created

    opened = []

    def record_connection(connection, **_):
        opened.append(connection)

    connection_created.connect(record_connection)
    result = json.loads(shop[0](make_tool_use(name))[0])
    assert (result["yes"], result["zone"], len(result["orders"])) == ("Oui", "Europe/Paris", 2)
    assert len(opened) == (1 if name == "summary" else 2) and all(
        connection.connection is None for connection in opened
    )


@pytest.mark.timeout(60)
@pytest.mark.parametrize("entry_point", ["sync", "async", "view"])
def test_django_rolls_back_a_failed_async_call(entry_point):
    from apps.django_shop.models import User
    from asgiref.sync import async_to_sync
    from django.db import transaction

    async def add(name: str):
        await User.objects.acreate(username=name + entry_point)
        return 1 / len(name)

    def dispatch_as_view(tools, *calls):
        return async_to_sync(tools.adispatch)(list(calls))

    run = {"sync": dispatch_sync, "async": dispatch_async, "view": dispatch_as_view}[entry_point]
    run(
        Dispatcher([add], wrap=[transaction.atomic]),
        make_tool_use("add", {"name": ""}),
        make_tool_use("add", {"name": "kept"}),
    )
    assert [User.objects.filter(username=name + entry_point).exists() for name in ("", "kept")] == [
        False,
        True,
    ]


@pytest.mark.timeout(60)
@pytest.mark.parametrize("options", [{}, {"timeout": 30}, {"parallel": True}])
def test_async_code_queries_from_a_sync_view_under_asgi(options):
    from apps.django_shop.models import User
    from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async

    async def count(call=None):
        return await User.objects.acount() >= 0

    async def get_loop():
        return asyncio.get_running_loop()

    def run_view():
        results = dispatch_sync(
            Dispatcher([Tool(count, hide=["call"], **options)], policy=count),
            make_tool_use("count"),
            make_tool_use("count"),
        )
        return [result["content"] for result in results], async_to_sync(get_loop)()

    async def run_server():
        async with ThreadSensitiveContext():
            assert await sync_to_async(run_view)() == (["true", "true"], await get_loop())

    asyncio.run(run_server())


def test_task_with_own_context_can_query_after_tool_returns():
    from apps.django_shop.models import User

    tasks, returned = [], threading.Event()

    async def query_after_return():
        await asyncio.to_thread(returned.wait, 30)
        return await User.objects.filter(username="nobody").acount()

    async def start():
        tasks.append(asyncio.create_task(query_after_return(), context=contextvars.Context()))

    dispatch_sync(Dispatcher([start]), make_tool_use("start"))
    returned.set()
    wait_until(tasks[0].done)
    assert tasks[0].result() == 0


@pytest.mark.parametrize("wrapped", [False, True])
def test_async_tool_shares_caller_transaction_and_keeps_its_loop(wrapped):
    from apps.django_shop.models import User
    from django.db import transaction

    loops = set()

    async def add():
        loops.add(asyncio.get_running_loop())
        await User.objects.acreate(username=f"rolled-back-{await User.objects.acount()}")

    with transaction.atomic():
        dispatch_sync(
            Dispatcher([add], wrap=[transaction.atomic] * wrapped), make_tool_use("add"), make_tool_use("add")
        )
        assert User.objects.filter(username__startswith="rolled-back").count() == 2
        transaction.set_rollback(True)
    assert len(loops) == 1 and not User.objects.filter(username__startswith="rolled-back")


@pytest.mark.parametrize("rolled_back", [False, True])
@pytest.mark.parametrize("database", ["default", "other"])
def test_journal_never_reports_a_write_that_django_rolled_back(tmp_path, rolled_back, database):
    import apps.django_shop  # noqa: F401
    from django.db import transaction

    tools, block = (
        Dispatcher([Tool(lambda: "paid", name="pay")], journal=SQLiteJournal(tmp_path / "j")),
        make_tool_use("pay"),
    )
    with transaction.atomic(), transaction.atomic(database):
        dispatch_sync(tools, block)
        transaction.set_rollback(rolled_back, database)
    assert dispatch_sync(tools, block)[0]["content"].startswith("Outcome unknown" if rolled_back else "paid")


def test_model_method_reports_loader_exception():
    from apps.django_shop.models import User

    def find(name: str):
        return User.objects.get(username=name)

    User.objects.create(username="countess", first_name="Ada")
    tool = Tool(User.get_full_name, types={"self": User}, loaders={User: find})
    assert call_tool(tool, {"self": "countess"}).content == "Ada"
    assert call_tool(tool, {"self": "nobody"}).content == "No User was found with name nobody."


def test_secret_columns_with_ambiguous_names_are_redacted():
    import apps.django_shop  # noqa: F401
    from django.db import models

    class Token(models.Model):
        key, email_box_pass, boarding_pass = (models.TextField(default="x") for _ in range(3))

        class Meta:
            app_label = "elsewhere"

    result = json.loads(call_tool(Tool(lambda: Token(id=models.F("id") + 1), name="token"), {}).content)
    assert "computed" in result.pop("id")
    assert result == {"key": "[hidden]", "email_box_pass": "[hidden]", "boarding_pass": "x"}


def test_fastapi_app_dispatches_with_sqlalchemy_session(tmp_path):
    from apps.fastapi_shop import create_app

    app, engine = create_app(tmp_path / "shop.db")
    cancelled, not_found, listed = post(
        app,
        "/ada",
        make_tool_use("cancel", {"order": 1}),
        make_tool_use("cancel", {"order": 2}),
        make_tool_use("list_orders"),
    )
    assert json.loads(cancelled) == {
        "id": 1,
        "customer": "ada",
        "status": "cancelled",
        "payment_token": "[hidden]",
    }
    assert not_found == "No Order was found with number 2." and listed == '[{"id":1,"status":"cancelled"}]'
    assert (
        post(app, "/bob", make_tool_use("list_orders")) == ['[{"id":2,"status":"open"}]']
        and engine.pool.checkedout() == 0
    )


@pytest.mark.parametrize("options", [{}, {"timeout": 30}, {"parallel": True}])
def test_tool_reads_request_locals(dispatch, options):
    import apps.django_shop  # noqa: F401
    from asgiref.local import Local

    request = Local()
    request.tenant = "acme"

    async def aread():
        return request.tenant

    tools = Dispatcher([Tool(lambda: request.tenant, name="read"), aread], **options)
    assert [
        result["content"] for result in dispatch(tools, make_tool_use("read"), make_tool_use("aread"))
    ] == ["acme", "acme"]


def test_failed_call_does_not_abort_outer_transaction():
    from apps.django_shop.models import User
    from django.db import transaction

    def create(name: str):
        return User.objects.create(username=name).username

    with transaction.atomic():
        results = dispatch_sync(
            Dispatcher([create]), *(make_tool_use("create", {"name": n}) for n in ("one", "one", "two"))
        )
    assert [result.get("is_error") for result in results] == [None, True, None]
    assert User.objects.filter(username__in=["one", "two"]).count() == 2


def test_form_or_serializer_is_rejected_as_tool():
    import apps.django_shop  # noqa: F401
    from django import forms
    from rest_framework import serializers

    class Signup(forms.Form):
        email = forms.EmailField()

    class Account(serializers.Serializer):
        email = serializers.EmailField()

    for source, words in [(Signup, "Signup is a Django form"), (Account, "Account is a .* serializer")]:
        with pytest.raises(DefinitionError, match=words):
            Dispatcher([source])
