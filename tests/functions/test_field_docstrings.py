"""The docstring under a field is the field's description."""

import ast
import importlib
from dataclasses import dataclass, make_dataclass
from typing import NamedTuple, TypedDict, Unpack

import pytest
from pydantic import BaseModel, Field, NaiveDatetime
from support.calls import get_input_schema, make_echo_function

from toolkit._functions.docstrings import get_field_docstrings


def describe_schema(cls):
    return repr(get_input_schema(make_echo_function(cls)))


def make_subclass(base=object, decorate=lambda cls: cls):
    @decorate
    class Parent(base):
        cents: int
        """The total,
        with tax."""

    @decorate
    class Child(Parent):
        note: str
        """For the courier."""

    return Child


@pytest.mark.parametrize("options", [{"decorate": dataclass}, {"base": TypedDict}, {"base": BaseModel}])
@pytest.mark.parametrize("expected", ["'The total, with tax.'", "'For the courier.'"])
def test_own_and_inherited_field_docstrings_become_descriptions(options, expected):
    assert expected in describe_schema(make_subclass(**options))


@pytest.mark.heavy
@pytest.mark.parametrize("expected", ["'The total, with tax.'", "'For the courier.'"])
def test_attrs_and_msgspec_field_docstrings_become_descriptions(expected):
    import attrs
    import msgspec

    assert expected in describe_schema(make_subclass(decorate=attrs.define))
    assert expected in describe_schema(make_subclass(base=msgspec.Struct))


def test_named_tuple_field_docstring_becomes_description():
    class Point(NamedTuple):
        x: int
        """In pixels."""

    assert "'In pixels.'" in describe_schema(Point)


def test_generic_class_field_docstring_becomes_description():
    class Page[T](BaseModel):
        item: T
        """The first match."""

    assert "'The first match.'" in describe_schema(Page[int])


def test_aliased_field_docstring_becomes_description():
    class Order(BaseModel):
        cents: int = Field(alias="totalCents")
        """With tax."""

    assert "'With tax.'" in describe_schema(Order)


def test_naive_datetime_field_keeps_docstring_and_format_hint():
    class Order(BaseModel):
        due: NaiveDatetime
        """Local time."""

    assert "Local time. Such as" in describe_schema(Order)


def test_explicit_description_overrides_field_docstring():
    class Order(BaseModel):
        cents: int = Field(description="Explicit.")
        """Implicit."""

    assert "'Explicit.'" in describe_schema(Order)
    assert "Implicit" not in describe_schema(Order)


def test_redefined_class_has_its_own_field_docstrings():
    @dataclass
    class Order:
        cents: int
        """First."""

    first_class = Order

    @dataclass
    class Order:
        cents: int
        """Second."""

    assert get_field_docstrings(first_class) == {"cents": "First."}
    assert get_field_docstrings(Order) == {"cents": "Second."}


def test_class_without_source_has_no_field_docstrings():
    assert get_field_docstrings(make_dataclass("Order", ["cents"], module="not_imported")) == {}


def test_module_source_is_parsed_once(tmp_path, monkeypatch):
    (tmp_path / "documented_fields.py").write_text(
        "class A:\n a: int\n 'One.'\nclass B(A):\n b: int\n 'Two.'"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("documented_fields")
    sources = []
    parse = ast.parse
    monkeypatch.setattr(ast, "parse", lambda source: sources.append(source) or parse(source))
    docstrings = [get_field_docstrings(cls) for cls in (module.A, module.B)]
    monkeypatch.undo()
    assert docstrings == [{"a": "One."}, {"a": "One.", "b": "Two."}]
    assert len(sources) == 1


@pytest.mark.parametrize(("key", "expected"), [("cents", "The total, with tax."), ("note", "For the buyer.")])
def test_unpacked_key_has_its_docstring_unless_the_function_describes_it(key, expected):
    Order = make_subclass(TypedDict)

    def create_order(**order: Unpack[Order]):
        """Create an order.

        Args:
            note: For the buyer.
        """

    assert get_input_schema(create_order)["properties"][key]["description"] == expected
