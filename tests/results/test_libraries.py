"""Results from real libraries."""

import asyncio
import json

import pytest
from pydantic import BaseModel
from support.calls import call_tool, dispatch_async, make_tool_use
from support.processes import run_python

from toolkit import Dispatcher

pytestmark = pytest.mark.heavy


def test_library_value_is_serialized_as_expected():
    from library_values import IMAGE, VALUES

    mismatches = {}
    for name, (create_value, expected) in VALUES.items():
        outcome = call_tool(
            lambda create_value: create_value(),
            {},
            name="f",
            inject=["create_value"],
            context={"create_value": create_value},
        )
        is_sent = (
            outcome.content[0]["type"] == "image"
            if isinstance(outcome.content, list)
            else outcome.status == "ok"
        )
        if not is_sent or (expected is not IMAGE and json.loads(outcome.content) != expected):
            mismatches[name] = outcome.content, outcome.exception
    assert mismatches == {}
    assert len(VALUES) >= 60


def test_truncated_frame_keeps_complete_rows_in_half_the_bytes():
    import pandas as pd
    import polars as pl

    columns = {"order_id": range(10_000), "quantity": range(10_000)}
    for frame in (pd.DataFrame(columns), pl.DataFrame(columns), pl.LazyFrame(columns)):
        data = json.loads(call_tool(lambda: frame, {}, name="f").content)  # noqa: B023
        assert data["rows"] == [[n, n] for n in range(len(data["rows"]))]
        assert "of 10,000" in data["rows (shortened)"]
    complete_result = call_tool(lambda: frame, {}, name="f", max_result_chars=10**9).content
    assert len(complete_result) < len(pd.DataFrame(columns).to_json(orient="records")) / 2


@pytest.mark.parametrize("max_chars", [1000, 100_000])
def test_lazy_frame_with_no_order_gives_each_row_once(max_chars):
    import polars as pl

    frame = pl.LazyFrame({"a": [f"k{n}" for n in range(5000)]}).group_by("a").len()
    data = json.loads(call_tool(lambda: frame, {}, name="f", max_result_chars=max_chars).content)
    assert len({key for key, _ in data["rows"]}) == len(data["rows"])
    assert len(data["rows"]) == 5000 or "of 5,000" in data["rows (shortened)"]


def test_duckdb_relation_is_serialized_as_rows():
    relation = pytest.importorskip("duckdb").sql("SELECT range AS n FROM range(100000)")
    data = json.loads(call_tool(lambda: relation, {}, name="f").content)
    assert data["columns"] == ["n"]
    assert data["rows"][:1000] == [[n] for n in range(1000)]


def test_each_peewee_query_form_is_serialized():
    peewee = pytest.importorskip("peewee")

    class Person(peewee.SqliteDatabase(":memory:").Model):
        password = peewee.CharField()

    Person.create_table()
    Person.create(password="hunter2")
    rows, raw = Person.select(), Person.raw("SELECT * FROM person")
    queries = [rows, rows, rows.dicts(), rows.tuples(), rows.namedtuples(), raw, raw.tuples()]
    assert (
        json.loads(call_tool(lambda: queries, {}, name="f").content)
        == [[{"id": 1, "password": "[hidden]"}]] * 7
    )
    assert (
        call_tool(lambda: Person.select(peewee.fn.COUNT(Person.id).alias("n")), {}, name="f").content
        == '[{"n":1}]'
    )


def test_deeply_nested_queryset_in_async_result_is_evaluated():
    from apps.django_shop.models import Order

    async def list_orders():
        return [0] * 500 + [{"orders": Order.objects.filter(id=-1)}]

    assert json.loads(dispatch_async(Dispatcher([list_orders]), make_tool_use("list_orders"))[0]["content"])[
        -1
    ] == {"orders": []}


def test_queryset_takes_fixed_number_of_queries():
    from apps.django_shop.models import Order, User
    from django.db import connection
    from django.test.utils import CaptureQueriesContext

    user = User.objects.create(username="many")
    Order.objects.bulk_create(Order(id=10_000 + n, customer=user) for n in range(10_000))
    with CaptureQueriesContext(connection) as queries:
        text = call_tool(lambda: user.order_set.prefetch_related("customer"), {}, name="f").content
    assert "of 10,000 items" in text
    assert len(queries) == 2

    assert (
        call_tool(
            lambda: user.order_set.all()[:2], {}, name="f", encoders={Order: lambda order: order.id}
        ).content
        == "[10000,10001]"
    )

    class Total(BaseModel):
        total: int

    async def get_totals() -> dict[str, list[Total]]:
        return {"first": user.order_set.all()[:1]}

    assert (
        dispatch_async(Dispatcher([get_totals]), make_tool_use("get_totals"))[0]["content"]
        == '{"first":[{"total":10}]}'
    )


def test_expired_row_of_async_session_is_loaded_again():
    from library_values import HERO, Hero
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

    async def main():
        engine = create_async_engine("sqlite+aiosqlite://")
        async with engine.begin() as connection:
            await connection.run_sync(Hero.metadata.create_all)
        async with AsyncSession(engine) as session:

            async def add():
                session.add(hero := Hero(name="Ada"))
                await session.commit()
                return hero

            response = await Dispatcher([add]).adispatch(make_tool_use("add"))
        await engine.dispose()
        return json.loads(response["content"][0]["content"])

    assert asyncio.run(main()) == HERO


def test_detached_row_has_placeholders_for_expired_columns():
    from library_values import SESSIONS, create_committed_hero

    hero = create_committed_hero()
    SESSIONS[-1].close()
    data = json.loads(call_tool(lambda: hero, {}, name="f").content)
    assert data["id"] == 1
    assert "session was closed" in data["name"]


def test_serializing_a_result_imports_no_other_library():
    code = """if True:
        import sys, toolkit
        toolkit.Dispatcher([toolkit.Tool(lambda: [object()], name="f")]).dispatch({"type": "tool_use", "id": "t", "name": "f", "input": {}})
        print({"attr", "django", "google", "matplotlib", "msgspec", "numpy", "pandas", "PIL", "polars", "sqlalchemy"} & {m.split(".")[0] for m in sys.modules if m != "google"})
    """
    assert run_python("-c", code).stdout == "set()\n"


def test_sqlmodel_serializers_and_return_models_apply():
    import pydantic
    import sqlmodel
    from support.results import call_with_return_annotation, encode_json

    class CustomerBase(sqlmodel.SQLModel):
        name: str

    class CustomerPublic(CustomerBase):
        id: int

    class Customer(CustomerBase, table=True):
        id: int | None = sqlmodel.Field(None, primary_key=True)
        ssn: str = sqlmodel.Field("123", exclude=True)
        card: str = "4111"

        @pydantic.field_serializer("card")
        def mask_card(self, card):
            return "****"

    Customer.__table__.create(engine := sqlmodel.create_engine("sqlite://"))
    complete_result = {"name": "Ada", "id": 1, "ssn": "[hidden]", "card": "****"}
    with sqlmodel.Session(engine) as session:
        session.add(ada := Customer(name="Ada"))
        for model, expected in [
            (CustomerBase, {"name": "Ada"}),
            (CustomerPublic, {"name": "Ada", "id": 1}),
            (Customer, complete_result),
        ]:
            session.commit()
            assert json.loads(call_with_return_annotation(list[model], [ada]).content) == [expected]
        holder = pydantic.dataclasses.dataclass(type("Holder", (), {"__annotations__": {"who": Customer}}))
        assert encode_json(holder(ada)) == {"who": complete_result}
    engine.dispose()


def test_sqlalchemy_column_declarations_are_respected():
    import sqlalchemy as sa
    from sqlalchemy import orm
    from support.results import encode_json

    class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
        pass

    class Person(Base):
        __tablename__ = "person"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        ssn: orm.Mapped[str] = orm.mapped_column(repr=False)
        hashed: orm.Mapped[str] = orm.mapped_column("password_hash")

    assert encode_json(Person(1, "123", "x")) == {"id": 1, "ssn": "[hidden]", "hashed": "[hidden]"}
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).connect() as db:
        assert encode_json(db.execute(sa.text("SELECT 1 AS id, 2 AS id")).mappings()) == [
            {"id": 1, "id_2": 2}
        ]


def test_reverse_relation_of_a_model_defined_after_the_first_result_is_known():
    from django.db import models
    from django.test.utils import isolate_apps

    from toolkit._integrations.django_orm import _get_layout

    with isolate_apps("apps.django_shop"):

        class Shelf(models.Model):
            class Meta:
                app_label = "django_shop"

        assert call_tool(lambda: Shelf(id=1), {}, name="f").content == '{"id":1}'

        class Box(models.Model):
            shelf = models.ForeignKey(Shelf, models.CASCADE, related_name="boxes")

            class Meta:
                app_label = "django_shop"

        assert "boxes" in _get_layout(Shelf).relations
