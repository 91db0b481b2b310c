"""A type that needs an adapter means the same in a field as in a parameter."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import UTC, datetime, time
from enum import Flag
from typing import Annotated, NamedTuple, SupportsInt, TypedDict

import attrs
import msgspec
import pydantic
import pytest
from pydantic import BaseModel, field_validator, model_validator
from support.calls import (
    decode_argument,
    get_input_schema,
    get_return_value,
    get_validation_error,
    make_echo_function,
)

from toolkit import DefinitionError


class Sku(str):
    pass


class Permission(Flag):
    READ = 1
    WRITE = 2


@dataclass
class DataclassLine:
    sku: Sku


class TupleLine(NamedTuple):
    sku: Sku


class DictLine(TypedDict):
    sku: Sku


class ModelLine(BaseModel, arbitrary_types_allowed=True):
    sku: Sku


@pytest.mark.parametrize("cls", [DataclassLine, TupleLine, DictLine, ModelLine])
def test_scalar_subclass_in_a_field_has_its_declared_type(cls):
    line = decode_argument(cls, {"sku": "A1"})
    assert type(line["sku"] if cls is DictLine else line.sku) is Sku


def test_flag_in_a_model_with_use_enum_values_is_combined():
    class Grant(BaseModel, use_enum_values=True):
        permission: Permission

    grant = decode_argument(Grant, {"permission": ["READ", "WRITE"]})
    assert Permission(grant.permission) == Permission.READ | Permission.WRITE


@pytest.mark.parametrize("annotation", [Collection[int], Iterator[int], list[SupportsInt]])
def test_abstract_type_in_a_field_takes_an_array(annotation):
    Batch = make_dataclass("Batch", [("numbers", annotation)])

    def list_numbers(batch: Batch):
        return list(batch.numbers)

    assert get_return_value(list_numbers, {"batch": {"numbers": [1, 2]}}) == [1, 2]


@pytest.mark.parametrize(("tz", "sent"), [(True, "2027-01-02T10:00:00"), (False, "2027-01-02T10:00:00Z")])
def test_msgspec_time_zone_constraint_is_enforced(tz, sent):
    Event = msgspec.defstruct("Event", [("start", Annotated[datetime, msgspec.Meta(tz=tz)])])
    assert "timezone" in get_validation_error(make_echo_function(Event), {"x": {"start": sent}})


def test_msgspec_timezone_constraint_applies_to_a_time():
    function = make_echo_function(Annotated[time, msgspec.Meta(tz=True)])
    assert get_return_value(function, {"x": "10:00:00Z"}) == [time(10, tzinfo=UTC)]
    assert "timezone" in get_validation_error(function, {"x": "10:00:00"})


@pytest.mark.parametrize(
    "decorate", [dataclass, dataclass(frozen=True, slots=True), pydantic.dataclasses.dataclass]
)
def test_validators_of_adapted_dataclass_run_once(decorate):
    @decorate
    class Batch:
        numbers: Iterable[int]
        euros: int = 1
        scale: InitVar[int] = 1

        def __post_init__(self, scale):
            object.__setattr__(self, "euros", self.euros * scale)

        @field_validator("euros")
        @classmethod
        def double(cls, euros):
            return euros * 2

        @model_validator(mode="after")
        def require_numbers(self):
            assert self.numbers, "numbers is empty"
            return self

    batch = decode_argument(Batch, {"numbers": [1], "euros": 2, "scale": 10})
    assert (type(batch), batch.numbers, batch.euros) == (Batch, [1], 40)
    assert "numbers is empty" in get_validation_error(make_echo_function(Batch), {"x": {"numbers": []}})


def test_iterable_in_named_tuple_can_be_read_twice():
    class Batch(NamedTuple):
        numbers: Iterable[int]

    batch = decode_argument(Batch, {"numbers": [1, 2]})
    assert [*batch.numbers, *batch.numbers] == [1, 2, 1, 2]


@pytest.mark.filterwarnings("ignore:unset is not a Python type")
def test_sentinel_in_model_field_is_not_in_schema():
    unset = sentinel("unset")

    class Patch(BaseModel, arbitrary_types_allowed=True):
        size: int | unset = unset

    assert get_input_schema(make_echo_function(Patch))["properties"]["x"]["properties"] == {
        "size": {"type": "integer"}
    }


@pytest.mark.parametrize("decorate", [dataclass, attrs.define])
def test_recursive_adapted_class_has_one_definition(decorate):
    @decorate
    class Node:
        sku: Sku
        parent: Node | None = None

    assert list(get_input_schema(make_echo_function(Node), strict=False)["$defs"]) == ["Node"]


@pytest.mark.parametrize("decorate", [dataclass, attrs.define])
@pytest.mark.parametrize("quantity_type", [int, SupportsInt])
def test_custom_init_is_called_with_its_parameters(decorate, quantity_type):
    @decorate
    class Line:
        quantity: quantity_type
        owner: str

        def __init__(self, quantity):
            if quantity < 1:
                raise ValueError("quantity must be positive")
            self.quantity = quantity
            self.owner = "ada"

    function = make_echo_function(Line)
    assert list(get_input_schema(function)["properties"]["x"]["properties"]) == ["quantity"]
    assert decode_argument(Line, {"quantity": 2}).owner == "ada"
    assert "quantity must be positive" in get_validation_error(function, {"x": {"quantity": 0}})
    assert "expected an integer" in get_validation_error(function, {"x": {"quantity": "many"}})


def test_custom_init_with_variadic_keywords_accepts_the_fields():
    @dataclass
    class Line:
        sku: Sku
        quantity: int = 1

        def __init__(self, **values):
            vars(self).update(values, is_initialized=True)

    assert vars(decode_argument(Line, {"sku": "a"})) == {"sku": "a", "quantity": 1, "is_initialized": True}


def test_custom_init_with_pydantic_validator_raises():
    @dataclass
    class Line:
        quantity: int

        def __init__(self, quantity):
            self.quantity = quantity

        @field_validator("quantity")
        @classmethod
        def keep_quantity(cls, value):
            return value

    with pytest.raises(DefinitionError, match="validators of Line and call its __init__"):
        get_input_schema(make_echo_function(Line))


@pytest.mark.parametrize(
    "base, decorate",
    [(BaseModel, lambda cls: cls), (object, dataclass), (object, dataclass(slots=True))],
    ids=["model", "dataclass", "slots"],
)
def test_adapter_runs_no_subclass_hook(base, decorate):
    subclasses = []

    @decorate
    class Plugin(base):
        sku: Sku | Permission

        model_config = {"arbitrary_types_allowed": True}

        def __init_subclass__(cls):
            subclasses.append(cls)

        @classmethod
        def __pydantic_init_subclass__(cls):
            subclasses.append(cls)

    assert type(decode_argument(Plugin, {"sku": "a"})) is Plugin
    assert subclasses == []


def test_adapted_dataclass_keeps_its_field_options():
    @dataclass
    class Line[T]:
        sku: Sku
        quantity: T = field(default=1, metadata={"gt": 0})
        notes: list[str] = field(default_factory=list)
        own_class: type = field(init=False)

        def __post_init__(self):
            self.own_class = type(self)

    function = make_echo_function(Line[int])
    schema = get_input_schema(function)["properties"]["x"]
    assert list(schema["properties"]) == ["sku", "quantity", "notes"]
    assert schema["required"] == ["sku"]
    assert "greater than 0" in get_validation_error(function, {"x": {"sku": "a", "quantity": 0}})
    assert decode_argument(Line[int], {"sku": "a"}) == Line(Sku("a"))


def test_adapted_generic_model_has_its_original_class():
    class Page[T](BaseModel):
        items: Iterable[T]

    class NumberedPage(Page[int]):
        number: int = 1

    assert type(decode_argument(Page[int], {"items": [1]})) is Page[int]
    assert type(decode_argument(NumberedPage, {"items": [1]})) is NumberedPage


def test_non_init_field_may_use_a_type_checking_import(load_module):
    module = load_module("""
        from __future__ import annotations
        from dataclasses import dataclass, field
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from logging import Logger

        @dataclass
        class Job:
            number: int
            logger: Logger | None = field(init=False, default=None)
    """)
    assert decode_argument(module.Job, {"number": 1}) == module.Job(1)
