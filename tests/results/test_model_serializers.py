"""Records that pass through a pydantic model's own serializers follow the same rules as any others."""

import enum
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pydantic
import pytest
from support.results import Member, encode_json, encode_text

REDACTED_LOGIN = {"user": "ada", "pin": "[hidden]"}


@dataclass
class Login:
    user: str = "ada"
    pin: str = field(default="4921", repr=False)


class LoginModel(pydantic.BaseModel):
    user: str = "ada"
    pin: str = pydantic.Field("4921", repr=False)


class Employee(Member):
    salary: int = 100


def create_field_serializer_model(load_owner, **serializer_options):
    serializer = pydantic.PlainSerializer(lambda owner_id: load_owner(), **serializer_options)
    return pydantic.create_model("Ticket", owner=Annotated[int, serializer])(owner=1)


def create_model_serializer_model(load_owner):
    class Ticket(pydantic.BaseModel):
        @pydantic.model_serializer(mode="wrap")
        def add_owner(self, handler):
            return handler(self) | {"owner": load_owner()}

    return Ticket()


each_serializer_kind = pytest.mark.parametrize(
    "create_ticket", [create_field_serializer_model, create_model_serializer_model]
)


@each_serializer_kind
@pytest.mark.parametrize("login_class", [Login, LoginModel])
def test_private_field_of_a_record_that_a_serializer_creates_is_redacted(create_ticket, login_class):
    assert encode_json(create_ticket(lambda: [login_class()])) == {"owner": [REDACTED_LOGIN]}


@pytest.mark.parametrize("login_class", [Login, LoginModel])
def test_private_field_of_a_serializer_return_type_is_redacted(login_class):
    ticket = create_field_serializer_model(login_class, return_type=login_class)
    assert encode_json(ticket) == {"owner": REDACTED_LOGIN}


def test_serializer_return_type_selects_the_fields():
    ticket = create_field_serializer_model(lambda: Employee(name="Ada"), return_type=Member)
    assert encode_json(ticket) == {"owner": {"name": "Ada"}}


@each_serializer_kind
def test_encoder_applies_to_a_record_that_a_serializer_creates(create_ticket):
    assert encode_json(create_ticket(LoginModel), encoders={LoginModel: ["user"]}) == {
        "owner": {"user": "ada"}
    }


@pytest.mark.heavy
@each_serializer_kind
def test_sqlmodel_row_that_a_serializer_returns_is_redacted_as_a_row(create_ticket):
    import sqlmodel
    from sqlalchemy.orm import registry

    class Base(sqlmodel.SQLModel, registry=registry()):
        pass

    class Owner(Base, table=True):
        id: int = sqlmodel.Field(1, primary_key=True)
        reset_token: str = "A81K20"
        pin: str = sqlmodel.Field("4921", repr=False)

    assert encode_json(create_ticket(Owner)) == {
        "owner": {"id": 1, "reset_token": "[hidden]", "pin": "[hidden]"}
    }


@pytest.mark.heavy
def test_sqlmodel_row_is_redacted_inside_its_own_model_serializer():
    import sqlmodel
    from sqlalchemy.orm import registry

    class Base(sqlmodel.SQLModel, registry=registry()):
        pass

    class Owner(Base, table=True):
        id: int = sqlmodel.Field(1, primary_key=True)
        reset_token: str = "A81K20"
        ssn: str = sqlmodel.Field("123", repr=False)

        @pydantic.model_serializer(mode="wrap")
        def add_login(self, handler):
            return {"data": handler(self), "login": Login()}

    expected_row = {"id": 1, "reset_token": "[hidden]", "ssn": "[hidden]"}
    assert encode_json(Owner()) == {"data": expected_row, "login": REDACTED_LOGIN}


class Wrapped(pydantic.BaseModel):
    @pydantic.model_serializer(mode="wrap")
    def pass_through(self, handler):
        return handler(self)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Member, Employee(name="Ada"), {"name": "Ada"}),
        (Member | Employee, Employee(name="Ada"), {"name": "Ada", "salary": 100}),
        (pydantic.SerializeAsAny[Member], Employee(name="Ada"), {"name": "Ada", "salary": 100}),
        (Member | Annotated[str, pydantic.PlainSerializer(lambda _: "****")], "4111", "****"),
        (Annotated[str, pydantic.Field(serialization_alias="value")], "text", "text"),
        (dict[Any, Any], {(1, 2): Login()}, {"1,2": REDACTED_LOGIN}),
    ],
)
def test_field_annotation_applies_inside_a_model_serializer(annotation, value, expected):
    model = pydantic.create_model("Holder", __base__=Wrapped, value=annotation)
    assert encode_json(model(value=value)) == {"value": expected}


def test_extra_field_is_redacted_inside_a_model_serializer():
    class Ticket(Wrapped, extra="allow"):
        author: Member

    encoded = encode_json(Ticket(author=Member(name="Ada"), owner=Login()))
    assert encoded == {"author": {"name": "Ada"}, "owner": REDACTED_LOGIN}


def test_aliased_credential_is_redacted_inside_a_model_serializer():
    class Connection(Wrapped):
        password: str = pydantic.Field("hunter2", serialization_alias="p")

    assert encode_json(Connection()) == {"p": "[hidden]"}


def test_aliased_credential_is_redacted_where_a_model_serializer_nests_it():
    class Connection(pydantic.BaseModel):
        password: str = pydantic.Field("hunter2", serialization_alias="p")

        @pydantic.model_serializer(mode="wrap")
        def wrap_fields(self, handler):
            return {"data": handler(self)}

    assert encode_json(Connection()) == {"data": {"p": "[hidden]"}}


def test_recursive_model_applies_its_serializer_once_at_each_depth():
    class Node(pydantic.BaseModel):
        children: list[Node] = []

        @pydantic.model_serializer(mode="wrap")
        def wrap_fields(self, handler):
            return {"node": handler(self)}

    assert encode_json(Node(children=[Node()])) == {"node": {"children": [{"node": {"children": []}}]}}


def test_serializer_receives_every_item_of_a_list_that_exceeds_the_limit():
    class Summary(pydantic.BaseModel):
        values: Any

        @pydantic.field_serializer("values", mode="wrap")
        def sum_values(self, values, handler):
            return sum(handler(values))

    assert encode_json(Summary(values=[1] * 50_000), max_result_chars=200) == {"values": 50_000}


def test_failing_field_serializer_replaces_only_its_field():
    class Card(pydantic.BaseModel):
        number: Annotated[str, pydantic.PlainSerializer(lambda _: 1 / 0)] = "4111"
        holder: Annotated[str, pydantic.PlainSerializer(str.upper)] = "ada"

    assert encode_json(Card()) == {"number": "[str: this kind of value can't be shown]", "holder": "ADA"}


def test_nan_is_null_if_the_model_config_says_so():
    class Reading(pydantic.BaseModel, ser_json_inf_nan="null"):
        levels: list[float]

    assert json.loads(encode_text(Reading(levels=[float("nan")]))) == {"levels": [None]}


def test_undeclared_key_in_a_typed_dict_field_is_omitted():
    class Address(TypedDict):
        city: str
        password: str

    class Customer(pydantic.BaseModel):
        address: Address

    customer = Customer(address={"city": "Lyon", "password": "hunter2"})
    customer.address["risk_score"] = 9
    assert encode_json(customer) == {"address": {"city": "Lyon", "password": "[hidden]"}}


def test_nan_and_flags_keep_their_json_in_a_field_that_pydantic_dumps():
    Permission = enum.Flag("Permission", "READ WRITE")

    class Report(pydantic.BaseModel):
        values: list[float | Path | Permission]

    report = Report(values=[math.nan, Path("a"), Permission.READ | Permission.WRITE])
    assert encode_json(report) == {"values": ["NaN", "a", ["READ", "WRITE"]]}
