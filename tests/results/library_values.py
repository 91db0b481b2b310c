"""Values from real libraries, each with its expected serialization. The expectations are model-labelled."""

import argparse
import array
import collections
import configparser
import csv
import email
import enum
import fractions
import io
import ipaddress
import pathlib
import sqlite3
import time
import types
import urllib.parse
import zoneinfo
from datetime import date, datetime

import anthropic
import attrs
import botocore.response
import bson
import dask.array as da
import dask.dataframe as dd
import httpx
import matplotlib.figure
import msgspec
import numpy as np
import pandas as pd
import PIL.Image
import polars as pl
import pyarrow as pa
import sqlalchemy as sa
import sqlmodel
import stripe
import urllib3
from apps.django_shop.models import Order
from django import forms
from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.db import connection
from django.db.models import Count
from django.http import JsonResponse, QueryDict
from django.utils.functional import SimpleLazyObject
from django.utils.translation import gettext_lazy
from google.protobuf import descriptor_pb2, struct_pb2, timestamp_pb2
from pydantic import BaseModel, SecretStr
from sqlalchemy import orm

IMAGE = object()
TABLE = {"columns": ["a", "b"], "rows": [[1, "x"], [2, "y"]]}
COLUMNS = {"a": [1, 2], "b": ["x", "y"]}


class Hero(sqlmodel.SQLModel, table=True):
    id: int | None = sqlmodel.Field(None, primary_key=True)
    name: str
    password_hash: str = "hunter2"


class Base(orm.DeclarativeBase):
    pass


class Author(Base):
    __tablename__ = "authors"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    api_key: orm.Mapped[str] = orm.mapped_column(default="hunter2")
    books: orm.Mapped[list["Book"]] = orm.relationship(lazy="raise")


class Book(Base):
    __tablename__ = "books"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    author_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("authors.id"))


class Roster(BaseModel):
    heroes: list[Hero]
    key: SecretStr = SecretStr("hunter2")


@attrs.define
class Account:
    name: str
    pin: str = attrs.field(default="hunter2", repr=False)


class Point(msgspec.Struct):
    x: int
    day: date


class Signup(forms.Form):
    email = forms.EmailField()


def create_session():
    engine = sa.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    Hero.metadata.create_all(engine)
    session = orm.Session(engine)
    session.add(Author(id=1))
    session.commit()
    SESSIONS.append(session)
    return session


def create_committed_hero():
    session = create_session()
    session.add(hero := Hero(name="Ada"))
    session.commit()
    return hero


def create_struct():
    message = struct_pb2.Struct()
    message.update({"a": [1.5, "x"]})
    return message


def create_config_section():
    parser = configparser.ConfigParser()
    parser.read_string("[db]\nhost = h")
    return parser["db"]


def create_django_cursor():
    cursor = connection.cursor()
    cursor.execute("SELECT 1 AS a, 'x' AS b UNION SELECT 2, 'y'")
    return cursor


SESSIONS = []
HERO, AUTHOR = {"id": 1, "name": "Ada", "password_hash": "[hidden]"}, {"id": 1, "api_key": "[hidden]"}
joined = datetime.fromisoformat("2027-01-02T00:00:00Z")
user = User.objects.create(id=900, username="survey", password="hunter2", date_joined=joined)
Order.objects.create(id=900, customer=user)
users, orders = User.objects.filter(id=900), Order.objects.filter(id=900).order_by("id")
ORDER = {"id": 900, "customer_id": 900, "status": 1, "total": "10.00", "status_label": "Open"}
USER = {
    "id": 900, "password": "[hidden]", "last_login": None, "is_superuser": False, "username": "survey",
    "first_name": "", "last_name": "", "email": "", "is_staff": False, "is_active": True,
    "date_joined": "2027-01-02T00:00:00Z",
}  # fmt: skip
GAPS = pd.DataFrame(
    {"at": pd.to_datetime(["2027-01-02", None]), "n": pd.array([None, 2], "Int64")}, index=["k", "k"]
)

VALUES = {
    "django user": (lambda: user, USER),
    "django request.user": (lambda: SimpleLazyObject(lambda: user), USER),
    "django queryset": (orders.all, [ORDER]),
    "django manager": (lambda: user.order_set, [ORDER]),
    "django values": (lambda: users.values("id", "password"), [{"id": 900, "password": "[hidden]"}]),
    "django values_list": (lambda: orders.values_list("id", "status"), [{"id": 900, "status": 1}]),
    "django flat": (lambda: orders.values_list("id", flat=True), [900]),
    "django annotated": (lambda: users.only("id").annotate(n=Count("order")), [{"id": 900, "n": 1}]),
    "django annotated entity": (lambda: users.only("id").annotate(n=Count("order")).first(), {"id": 900, "n": 1}),
    "django response": (lambda: JsonResponse({"a": 1}, status=201), {"status_code": 201, "body": {"a": 1}}),
    "django page": (lambda: Paginator(orders, 5).page(1), {"page": 1, "pages": 1, "total": 1, "items": [ORDER]}),
    "django raw": (lambda: Order.objects.raw("SELECT * FROM django_shop_order WHERE id = 900"), [ORDER]),
    "django cursor": (create_django_cursor, TABLE),
    "django lazy text": (lambda: [gettext_lazy("Cancelled")], ["Cancelled"]),
    "django form errors": (lambda: Signup({}).errors, {"email": ["This field is required."]}),
    "django choices": (lambda: [Order.Status.OPEN], [1]),
    "django querydict": (lambda: QueryDict("a=1&a=2&b=3"), {"a": ["1", "2"], "b": "3"}),
    "sqlmodel committed": (create_committed_hero, HERO),
    "sqlmodel in a model": (lambda: Roster.model_construct(heroes=[create_committed_hero()]), {"heroes": [HERO], "key": "**********"}),
    "sqlalchemy entity": (lambda: create_session().get(Author, 1), AUTHOR),
    "sqlalchemy query": (lambda: create_session().query(Author), [AUTHOR]),
    "sqlalchemy scalars": (lambda: create_session().scalars(sa.select(Author)), [AUTHOR]),
    "sqlalchemy unique": (lambda: create_session().scalars(sa.select(Author).options(orm.joinedload(Author.books))).unique(), [AUTHOR | {"books": "[0 Book rows, not shown]"}]),
    "sqlalchemy result": (lambda: create_session().execute(sa.select(Author.id)), [{"id": 1}]),
    "sqlalchemy rows": (lambda: create_session().execute(sa.text("SELECT 1 AS id, 2 AS id")).all(), [{"id": 1, "id_2": 2}]),
    "sqlalchemy mappings": (lambda: create_session().execute(sa.select(Author.id)).mappings(), [{"id": 1}]),
    "sqlalchemy entity rows": (lambda: create_session().execute(sa.select(Author)).all(), [{"Author": AUTHOR}]),
    "sqlalchemy update": (lambda: create_session().execute(sa.update(Author).values(id=2)), {"rowcount": 1}),
    "sqlalchemy url": (lambda: [sa.make_url("postgresql://u:hunter2@h/d")], ["postgresql://u:***@h/d"]),
    "pandas frame": (lambda: pd.DataFrame(COLUMNS), TABLE),
    "pandas gaps": (lambda: GAPS, {"columns": ["index", "at", "n"], "rows": [["k", "2027-01-02T00:00:00", None], ["k", None, 2]]}),
    "pandas records": (lambda: GAPS.to_dict("records"), [{"at": "2027-01-02T00:00:00", "n": None}, {"at": None, "n": 2}]),
    "pandas grouped": (lambda: pd.DataFrame(COLUMNS).groupby(["a", "b"]).size(), {"columns": ["a", "b", "value"], "rows": [[1, "x", 1], [2, "y", 1]]}),
    "pandas floats": (lambda: pd.DataFrame({"x": [0.1 + 0.2, np.nan]}), {"columns": ["x"], "rows": [[0.1 + 0.2], [None]]}),
    "pandas index": (lambda: pd.DataFrame(COLUMNS).columns, ["a", "b"]),
    "pandas scalars": (lambda: [pd.Timedelta(days=1), pd.Period("2027-01"), pd.Interval(0, 1), pd.NA], ["P1D", "2027-01", "(0, 1]", None]),
    "pandas categorical": (lambda: pd.Categorical(["a", "b"]), ["a", "b"]),
    "polars frame": (lambda: pl.DataFrame(COLUMNS), TABLE),
    "polars lazy": (lambda: pl.LazyFrame(COLUMNS), TABLE),
    "polars series": (lambda: pl.Series("day", [date(2027, 1, 2), None]), {"columns": ["day"], "rows": [["2027-01-02"], [None]]}),
    "dask frame": (lambda: dd.from_pandas(pd.DataFrame(COLUMNS), 2), TABLE),
    "dask grouped": (lambda: dd.from_pandas(pd.DataFrame(COLUMNS), 1).groupby(["a", "b"]).size(), {"columns": ["a", "b", "value"], "rows": [[1, "x", 1], [2, "y", 1]]}),
    "dask labels": (lambda: dd.from_pandas(pd.DataFrame({"n": [1]}, index=["k"]), 1), {"columns": ["index", "n"], "rows": [["k", 1]]}),
    "dask array": (lambda: [da.arange(4), da.arange(5000)], [[0, 1, 2, 3], list(range(5000))]),
    "arrow table": (lambda: pa.table(COLUMNS), TABLE),
    "arrow column": (lambda: pa.table(COLUMNS)["b"], ["x", "y"]),
    "numpy matrix": (lambda: np.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
    "numpy scalars": (lambda: [np.int64(1), np.float32(0.5), np.float64(2), np.bool_(True), np.str_("a")], [1, 0.5, 2, True, "a"]),
    "numpy dates": (lambda: np.array(["2027-01-02", "NaT"], "datetime64[ns]"), ["2027-01-02T00:00:00.000000000", None]),
    "numpy day": (lambda: [np.datetime64("2027-01-02"), np.timedelta64(10**9, "ns")], ["2027-01-02", "PT1S"]),
    "numpy records": (lambda: np.array([(1, 2.5)], [("n", int), ("x", float)]), [{"n": 1, "x": 2.5}]),
    "numpy masked": (lambda: np.ma.array([1, 2], mask=[0, 1]), [1, None]),
    "attrs": (lambda: Account("a"), {"name": "a", "pin": "[hidden]"}),
    "msgspec": (lambda: Point(1, date(2027, 1, 2)), {"x": 1, "day": "2027-01-02"}),
    "protobuf message": (lambda: descriptor_pb2.EnumValueDescriptorProto(name="A", number=0), {"name": "A", "number": 0, "options": None}),
    "protobuf struct": (create_struct, {"a": [1.5, "x"]}),
    "protobuf time": (lambda: [timestamp_pb2.Timestamp(seconds=0)], ["1970-01-01T00:00:00Z"]),
    "pillow": (lambda: PIL.Image.new("CMYK", (9000, 9)), IMAGE),
    "matplotlib figure": (matplotlib.figure.Figure, IMAGE),
    "matplotlib axes": (lambda: matplotlib.figure.Figure().subplots(), IMAGE),
    "bson": (lambda: {"_id": bson.ObjectId("0" * 24), "n": bson.Decimal128("1.5"), "m": bson.Int64(1)}, {"_id": "0" * 24, "n": "1.5", "m": 1}),
    "stripe": (lambda: stripe.Customer.construct_from({"id": "c", "address": {"city": "Lyon"}}, "hunter2"), {"id": "c", "address": {"city": "Lyon"}}),
    "anthropic": (lambda: anthropic.types.TextBlock(type="text", text="a"), {"citations": None, "text": "a", "type": "text"}),
    "botocore body": (lambda: {"Body": botocore.response.StreamingBody(io.BytesIO(b"text"), 4)}, {"Body": "text"}),
    "httpx response": (lambda: httpx.Response(200, json={"a": 1}), {"status_code": 200, "body": {"a": 1}}),
    "httpx url": (lambda: [httpx.URL("https://example.com/a")], ["https://example.com/a"]),
    "httpx url with a password": (lambda: [httpx.URL("https://u:hunter2@example.com:8/a@b")], ["https://u:[hidden]@example.com:8/a@b"]),
    "httpx error page": (lambda: [httpx.Response(502, text="<p>", headers={"content-type": "application/json"})], [{"status_code": 502, "body": "<p>"}]),
    "urllib3 response": (lambda: [urllib3.HTTPResponse(b"no", status=404), urllib3.HTTPResponse(io.BytesIO(b"no"), status=404, preload_content=False)], [{"status_code": 404, "body": "no"}] * 2),
    "httpx query": (lambda: httpx.QueryParams("a=1&a=2"), {"a": "1", "a_2": "2"}),
    "sqlite cursor": (lambda: sqlite3.connect(":memory:").execute("SELECT 1 AS a, 'x' AS b UNION SELECT 2, 'y'"), TABLE),
    "csv reader": (lambda: csv.DictReader(["a", "1"]), [{"a": "1"}]),
    "collections": (lambda: [collections.Counter("aa"), collections.deque([1]), collections.ChainMap({"a": 1}), {1: 2}.items()], [{"a": 2}, [1], {"a": 1}, [[1, 2]]]),
    "text by another name": (lambda: [pathlib.PurePosixPath("/a"), ipaddress.ip_network("192.0.2.0/24"), fractions.Fraction(1, 3), zoneinfo.ZoneInfo("UTC")], ["/a", "192.0.2.0/24", "1/3", "UTC"]),
    "namespaces": (lambda: [types.SimpleNamespace(a=1, _b=2), argparse.Namespace(a=1)], [{"a": 1, "_b": "[hidden]"}, {"a": 1}]),
    "url parts": (lambda: urllib.parse.urlsplit("a://b/c"), {"scheme": "a", "netloc": "b", "path": "/c", "query": "", "fragment": ""}),
    "struct_time": (lambda: time.gmtime(0), {"tm_year": 1970, "tm_mon": 1, "tm_mday": 1, "tm_hour": 0, "tm_min": 0, "tm_sec": 0, "tm_wday": 3, "tm_yday": 1, "tm_isdst": 0, "tm_zone": time.gmtime(0).tm_zone, "tm_gmtoff": 0}),
    "array": (lambda: array.array("i", [1]), [1]),
    "enum": (lambda: [enum.Enum("Size", {"SMALL": (1, 2)}).SMALL], [[1, 2]]),
    "mail": (lambda: email.message_from_string("To: a\n\nHello"), {"headers": {"To": "a"}, "body": "Hello"}),
    "config section": (create_config_section, {"host": "h"}),
}  # fmt: skip
