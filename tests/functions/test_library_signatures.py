"""Parameters as real libraries write them."""

from datetime import date
from typing import Annotated

import pydantic
import pytest
from support.calls import (
    call_tool,
    decode_argument,
    get_input_schema,
    get_return_value,
    get_validation_error,
    make_echo_function,
)

from toolkit import DefinitionError, Registry, Tool, tool

pytestmark = pytest.mark.heavy


def test_typer_options_provide_defaults_and_bounds():
    import typer

    def purge(
        name: str = typer.Argument(..., help="What to purge."),
        force: bool = typer.Option(False, "--force"),
        days: Annotated[int, typer.Option(min=1, help="How old.")] = 30,
    ):
        return name, force, days

    assert (
        get_return_value(purge, {"name": "a"})
        == get_return_value(purge, {"name": "a"}, hide=["force"])
        == ("a", False, 30)
    )
    assert get_input_schema(purge)["properties"]["days"]["description"] == "How old. At least 1."
    assert get_input_schema(purge)["required"] == ["name"]
    (app := typer.Typer()).command()(purge)
    assert get_return_value(typer.main.get_command(app), {"name": "a"}) == ("a", False, 30)


def test_click_command_exposes_its_options():
    import click

    def check_name(context, parameter, name):
        if name == "root":
            raise click.BadParameter("Not that one.")
        return name

    @click.command()
    @click.argument("name", callback=check_name)
    @click.option("--count", default=2, type=click.IntRange(1, 5), help="How often.")
    @click.option("--tag", multiple=True)
    @click.option("--note")
    @click.option("--level", type=click.Choice(["low", "high"]), default="low")
    @click.option("--out", type=click.File("w"))
    @click.option("--force/--no-force", default=False)
    @click.pass_context
    def greet_user(context, **arguments):
        """Say hello."""
        return arguments

    assert (Tool(greet_user).name, Tool(greet_user).definition["description"]) == ("greet_user", "Say hello.")
    assert list(get_input_schema(greet_user)["properties"]) == [
        "name",
        "count",
        "tag",
        "note",
        "level",
        "force",
    ]
    assert get_input_schema(greet_user)["properties"]["count"] == {
        "type": "integer",
        "description": "How often. At least 1. At most 5.",
        "default": 2,
    }
    expected = {
        "name": "a",
        "count": 2,
        "tag": ("x",),
        "note": None,
        "level": "low",
        "out": None,
        "force": False,
    }
    assert get_return_value(greet_user, {"name": "a", "tag": ["x"]}) == expected
    assert "Not that one." in call_tool(greet_user, {"name": "root"}).content

    @click.command()
    @click.option("--count", default=2)
    @tool(read_only=True)
    def below(count):
        return count

    assert get_return_value(Registry([below])["below"], {}) == 2 and Tool(below).read_only


def test_sqlmodel_table_is_validated():
    import sqlmodel

    class Pupil(sqlmodel.SQLModel, table=True):
        id: int | None = sqlmodel.Field(None, primary_key=True)
        age: int = sqlmodel.Field(ge=0)
        born: date
        kind: str = sqlmodel.Field("day", alias="type")

    pupil = decode_argument(Pupil, {"age": 4, "born": "2027-01-02"})
    assert (type(pupil), pupil.born) == (Pupil, date(2027, 1, 2))
    assert "x.age" in get_validation_error(
        make_echo_function(Pupil), {"x": {"age": -4, "born": "2027-01-02"}}
    )
    school = pydantic.create_model("School", pupils=list[Pupil])
    assert decode_argument(school, {"pupils": [{"age": 4, "born": "2027-01-02"}]}).pupils[0].born == date(
        2027, 1, 2
    )
    boarder = {"age": 4, "born": "2027-01-02", "type": "boarder"}
    assert (
        decode_argument(Pupil, boarder).kind
        == decode_argument(school, {"pupils": [boarder]}).pupils[0].kind
        == "boarder"
    )
    assert "x.pupils[0].age" in get_validation_error(
        make_echo_function(school), {"x": {"pupils": [{"age": -4, "born": "2027-01-02"}]}}
    )
    assert get_return_value(make_echo_function(Pupil), {"x": 7}, loaders={Pupil: lambda id=0: id}) == [7]


def test_attrs_and_msgspec_classes_are_validated():
    import attrs
    import msgspec

    @attrs.define
    class Node:
        day: date
        size: int = attrs.field(default=1, validator=attrs.validators.gt(0))
        below: "list[Node]" = attrs.Factory(list)
        _key: str = "hunter2"

    class Point(msgspec.Struct):
        x: Annotated[int, msgspec.Meta(ge=0)]
        tags: list[str] = []

    day = date(2027, 1, 2)
    assert decode_argument(Node, {"day": "2027-01-02", "below": [{"day": "2027-01-02"}]}) == Node(
        day, 1, [Node(day)]
    )
    assert decode_argument(list[Point | Node], [{"x": 1}]) == [Point(1)]
    assert "must be > 0" in get_validation_error(
        make_echo_function(Node), {"x": {"day": "2027-01-02", "size": 0}}
    )
    assert "x.x" in get_validation_error(make_echo_function(Point), {"x": {"x": -1}})
    assert (
        "hunter2" not in str(get_input_schema(make_echo_function(Node)))
        and Tool(make_echo_function(Node)).definition["strict"]
    )


def test_numpy_array_like_accepts_list():
    from numpy.typing import ArrayLike

    assert [decode_argument(ArrayLike, sent) for sent in ([1, 2], [[1.5]], 3)] == [[1, 2], [[1.5]], 3]


def test_boto3_method_requires_types():
    import boto3
    from botocore.stub import Stubber

    dummy = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
    s3 = boto3.client("s3", endpoint_url="http://127.0.0.1:1", **dummy)
    with pytest.raises(DefinitionError, match="types="):
        get_input_schema(s3.list_objects_v2)
    with Stubber(s3) as stub:
        stub.add_response("list_objects_v2", {"KeyCount": 0}, {"Bucket": "b"})
        assert get_return_value(
            s3.list_objects_v2, {"Bucket": "b"}, types={"Bucket": str, "Prefix": str | None}
        ) == {"KeyCount": 0}


def test_stripe_methods_are_valid_tools():
    import stripe

    assert {"email", "metadata"} <= get_input_schema(stripe.Customer.create)["properties"].keys()


def test_django_choices_include_labels():
    from apps.django_shop.models import Order

    assert (
        "2 = Cancelled by the customer"
        in get_input_schema(make_echo_function(Order.Status))["properties"]["x"]["description"]
    )


def test_method_under_flask_caching_is_callable():
    from flask import Flask
    from flask_caching import Cache

    cache = Cache(Flask(__name__), config={"CACHE_TYPE": "SimpleCache"})

    class User:
        def __init__(self, name):
            self.name = name

        def __repr__(self):
            return self.name

        @cache.memoize()
        def permissions(self, forum: int):
            return f"{self.name} in {forum}"

    injected = Tool(User.permissions, inject={"self": "user"})
    for name in ("ada", "bob"):
        assert get_return_value(injected, {"forum": 1}, context={"user": User(name)}) == f"{name} in 1"
    loaded = Tool(User.permissions, types={"self": User}, loaders={User: User})
    assert get_return_value(loaded, {"user": "eve", "forum": 2}) == "eve in 2"


def test_sync_to_async_method_has_the_signature_of_the_method():
    from asgiref.sync import sync_to_async

    class Calendar:
        @sync_to_async
        def get_year(self, day: "date"):
            """Return the year."""
            return day.year

        @tool
        @sync_to_async
        def get_month(self, day: date):
            return day.month

        @sync_to_async
        @tool
        def get_day(self, day: date):
            return day.day

    assert Tool(Calendar().get_year).definition["description"] == "Return the year."
    assert get_return_value(Calendar().get_year, {"day": "2026-02-03"}) == 2026
    assert get_return_value(Registry([Calendar()])["get_month"], {"day": "2026-02-03"}) == 2
    assert get_return_value(Registry([Calendar()])["get_day"], {"day": "2026-02-03"}) == 3
