"""Errors and warnings for unsupported callables, unsupported types and inferred types."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Protocol

import pytest
from pydantic import BaseModel, v1
from support.calls import get_input_schema, get_return_value, make_echo_function

from toolkit import (
    DefinitionError,
    Dispatcher,
    Registry,
    Tool,
)
from toolkit._tools.registry import get_compiled_tools


class Old(v1.BaseModel):
    a: int


def get_warnings(function, **options):
    (compiled,) = get_compiled_tools(Registry([Tool(function, **options)]))
    return compiled.inputs.warnings


@pytest.mark.parametrize("annotation", [Old, list[Old] | None, dict[str, Old]])
def test_pydantic_v1_model_is_unsupported(annotation):
    with pytest.raises(DefinitionError, match=r"pydantic\.v1 model Old"):
        get_input_schema(make_echo_function(annotation))
    assert "pydantic.v1 model Old" in Registry([make_echo_function(annotation, None)]).plan()["echo"].notes[0]
    assert get_return_value(make_echo_function(annotation | int), {"x": 1}) == [1]


class EventModel(BaseModel):
    number: int
    payload: BaseModel | None = None


@dataclass
class EventDataclass:
    number: int
    payload: BaseModel | None = None


@pytest.mark.parametrize("cls", [EventModel, EventDataclass])
def test_optional_field_annotated_with_base_model_is_omitted(cls):
    function = make_echo_function(cls)
    assert list(get_input_schema(function)["properties"]["x"]["properties"]) == ["number"]
    assert get_return_value(function, {"x": {"number": 1}}) == [cls(number=1)]


def test_parameter_annotated_with_base_model_has_no_json_form():
    with pytest.raises(DefinitionError, match="JSON can't carry its type"):
        get_input_schema(make_echo_function(BaseModel))
    assert get_return_value(make_echo_function(BaseModel | int), {"x": 1}) == [1]


def test_each_type_warning_suggests_a_type():
    class OrderLine:
        pass

    def add(order_line, quantity=1, price=2.5, on_done: Callable | None = None):
        pass

    warnings = get_warnings(add, loaders={OrderLine: lambda number: None})
    assert [(name, fix) for name, _, fix in warnings] == [
        ("order_line", "OrderLine"),
        ("quantity", "int"),
        ("on_done", "..."),
    ]
    types = {"order_line": OrderLine, "quantity": int}
    assert get_warnings(add, loaders={OrderLine: lambda number: None}, types=types, hide=["on_done"]) == []


@pytest.mark.heavy
def test_omitted_mlflow_parameters_have_warnings():
    from mlflow import MlflowClient

    warnings = get_warnings(MethodType(MlflowClient.log_batch, MlflowClient))
    assert [name for name, message, _ in warnings if "left out" in message] == ["metrics", "params", "tags"]


class Readable(Protocol):
    def read(self): ...


def test_types_without_json_form_are_omitted():
    def put(key: bytes | str | memoryview, body: Readable | str, on_progress: Callable | None = None):
        return key, body

    assert get_input_schema(put)["properties"] == {"key": {"type": "string"}, "body": {"type": "string"}}
    assert get_return_value(put, {"key": "k", "body": "b"}) == ("k", "b")
    assert "on_progress" in Registry([put]).plan()["put"].notes[0]


def test_every_problem_is_listed_with_location_and_fix():
    def first(conn: sqlite3.Connection, other: Callable):
        pass

    with pytest.raises(DefinitionError) as caught:
        Dispatcher([first, lambda: None])
    conn, other, nameless = caught.value.problems
    assert f"{__file__}:{first.__code__.co_firstlineno}" in conn
    assert "inject=['conn']" in conn and "'other'" in other and "name=" in nameless


@pytest.mark.heavy
def test_django_form_and_serializer_classes_raise():
    import apps.django_shop.models  # noqa: F401  # sets Django up
    from django import forms
    from rest_framework import serializers

    for base, kind in ((forms.Form, "a Django form"), (serializers.Serializer, "a Django REST framework")):
        with pytest.raises(DefinitionError, match=f"Signup is {kind}.* OpenAPI description"):
            Registry([type("Signup", (base,), {})])
