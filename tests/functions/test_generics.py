"""Type variables, `Self`, recursive aliases and qualifiers."""

from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Annotated, Final, NotRequired, ReadOnly, Required, Self, TypedDict

import attrs
import msgspec
import pytest
from fastapi import Depends
from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator
from support.calls import call_tool, decode_argument, get_input_schema, get_return_value, make_echo_function

from toolkit import DefinitionError, Tool

type Cents = Annotated[int, msgspec.Meta(gt=0)]
type Tree[T] = T | list[Tree[T]]


class Invoice(BaseModel):
    cents: Cents


class StoredInvoice(Invoice):
    secret: str = "hidden"


class Page[T](BaseModel):
    items: list[T]


class Repository[T]:
    def create(self, data: T) -> T:
        return StoredInvoice(cents=data.cents)

    def create_all(self, page: Page[T]):
        return page.items


class Access(Flag):
    READ = auto()
    WRITE = auto()


def test_type_variable_in_generic_model_is_substituted():
    method = Repository[Invoice]().create_all
    assert get_return_value(method, {"page": {"items": [{"cents": 1}]}}) == [Invoice(cents=1)]


def test_type_variable_in_return_annotation_selects_fields():
    assert "hidden" not in call_tool(Repository[Invoice]().create, {"data": {"cents": 1}}).content


def test_bound_in_return_annotation_keeps_fields_of_subclass():
    def get_invoice[T: Invoice]() -> T:
        return StoredInvoice(cents=1)

    assert "hidden" in call_tool(get_invoice, {}).content


def test_self_is_the_class_of_the_instance():
    @dataclass
    class Money:
        cents: int

        def add(self, other: Self):
            return [other]

    assert get_return_value(Money(1).add, {"other": {"cents": 2}}) == [Money(2)]


@pytest.mark.parametrize("decorate", [dataclass, attrs.define])
def test_self_in_field_is_recursive(decorate):
    @decorate
    class Node:
        cents: Final[Cents]
        parent: Self | None = None

    assert decode_argument(Node, {"cents": 1, "parent": {"cents": 2}}) == Node(1, Node(2))
    assert (
        call_tool(make_echo_function(Node), {"x": {"cents": 1, "parent": {"cents": 0}}}).status == "invalid"
    )


def test_recursive_generic_alias_enforces_bound():
    echo = make_echo_function(Tree[Cents])
    assert get_return_value(echo, {"x": [1, [2]]}) == [[1, [2]]]
    assert call_tool(echo, {"x": [1, [0]]}).status == "invalid"


def test_json_value_alias_accepts_nested_input():
    assert decode_argument(JsonValue, [1, ["a"]]) == [1, ["a"]]


def test_typed_dict_qualifiers_decide_required_keys():
    class Options(TypedDict, total=False):
        first: "Required[ReadOnly[Cents]]"
        second: Annotated[NotRequired[int], "unused"]

    assert get_input_schema(make_echo_function(Options))["properties"]["x"]["required"] == ["first"]


def test_adapted_model_keeps_class_configuration_and_validators():
    class Payment(BaseModel):
        model_config = ConfigDict(frozen=True)
        cents: Cents = Field(alias="amount", le=10, description="In cents.")
        refund: Payment | None = None

        @field_validator("cents")
        @classmethod
        def double(cls, cents):
            return cents * 2

    sent = {"amount": 1, "refund": {"amount": 2}}
    assert decode_argument(Payment, sent) == Payment(**sent)
    assert call_tool(make_echo_function(Payment), {"x": {"amount": 11}}).status == "invalid"


def test_adapted_dataclass_keeps_default_factory():
    @dataclass
    class Cart:
        cents: Cents
        tags: list[str] = field(default_factory=list)

    assert decode_argument(Cart, {"cents": 1}) == Cart(1, [])


def test_flag_is_an_array_of_names():
    echo = make_echo_function(Access, Access.READ)
    assert get_input_schema(echo)["properties"]["x"]["items"]["enum"] == ["READ", "WRITE"]
    assert get_return_value(echo, {"x": ["READ", "WRITE"]}) == [Access.READ | Access.WRITE]
    assert get_return_value(echo, {"x": []}) == [Access(0)]
    assert get_return_value(echo, {}) == [Access.READ]


def test_flag_in_input_example_is_sent_as_names():
    tool = Tool(make_echo_function(Access), input_examples=[{"x": Access.READ | Access.WRITE}])
    assert tool.definition["input_examples"] == [{"x": ["READ", "WRITE"]}]


def test_dependency_as_field_default_raises():
    @dataclass
    class Request:
        user: str = Depends(print)

    with pytest.raises(DefinitionError, match=r"parameter 'x'.*Request\.user"):
        get_input_schema(make_echo_function(Request | None, None))
