"""Annotations that are postponed, quoted or not defined."""

from dataclasses import dataclass
from datetime import date

import pytest
from support.calls import get_input_schema, get_return_value, get_validation_error, make_echo_function

from toolkit import (
    DefinitionError,
    Tool,
)

POSTPONED = """
    {header}
    from dataclasses import dataclass
    from typing import TYPE_CHECKING, Annotated
    from pydantic import BaseModel, Field
    from toolkit import Injected, Tool, tool
    if TYPE_CHECKING:
        import datetime as dt
        from absent import Session, Stream
        from explosive import Engine
        Days = list[dt.date]

    def local():
        class Point(BaseModel):
            x: int
        @dataclass
        class Line:
            start: Point
        max_distance = 5
        @tool
        def move(line: Line, by: Annotated[int, Field(le=max_distance)]) -> Session:
            return line.start.x + by
        return move

    def query(db: Session, engine: Injected[Engine], when: dt.date, days: Days, out: str | Stream = ""):
        return db, engine, when, days
"""


@pytest.mark.parametrize("header", ["from __future__ import annotations", "# lazy"])
def test_deferred_annotations_resolve_local_and_type_checking_names(load_module, tmp_path, header):
    (tmp_path / "explosive.py").write_text("raise SystemExit('an injected annotation was imported')")
    sample = load_module(POSTPONED.format(header=header))
    assert get_return_value(sample.local(), {"line": {"start": {"x": 1}}, "by": 2}) == 3
    assert "by:" in get_validation_error(sample.local(), {"line": {"start": {"x": 1}}, "by": 6})
    day, query = date(2027, 1, 2), Tool(sample.query, inject=["db"])
    assert get_input_schema(query)["properties"]["out"] == {"type": "string"}
    sent = {"when": "2027-01-02", "days": ["2027-01-02"]}
    assert get_return_value(query, sent, context={"db": 1, "engine": 2}) == (1, 2, day, [day])


def test_undefined_name_raises_despite_default():
    def find(where: "Plaec | None" = None):  # noqa: F821
        pass

    with pytest.raises(DefinitionError, match="Plaec"):
        get_input_schema(find)


def test_recursive_string_alias_resolves(load_module):
    sample = load_module("""
        from typing import Union
        Tree = Union[int, list["Tree"]]
        def total(tree: Tree): return tree
    """)
    assert get_return_value(sample.total, {"tree": [1, [2, [3]]]}) == [1, [2, [3]]]


def test_typed_dict_keys_inherited_from_other_module_resolve(load_module):
    base = """
        from collections.abc import Mapping
        from typing import NotRequired, TypedDict
        class Options(TypedDict):
            headers: NotRequired["Mapping[str, str]"]
    """
    load_module(base, "base")
    sample = load_module("""
        from typing import Unpack
        from base import Options
        class Params(Options):
            name: str
        def create(**params: Unpack[Params]): return params
        def nested(params: Params): return params
    """)
    sent = {"name": "a", "headers": {"k": "v"}}
    assert get_return_value(sample.create, sent) == get_return_value(sample.nested, {"params": sent}) == sent


def test_name_is_never_guessed_from_a_sibling_module(load_module):
    load_module("import dataclasses\n@dataclasses.dataclass\nclass Order:\n    sql: str", "shop.reports")
    with pytest.raises(DefinitionError, match="'Order', which is not defined"):
        get_input_schema(load_module("def cancel(order: 'Order'): ...", "shop.orders").cancel)


def test_lazily_imported_annotation_resolves(load_module):
    sample = load_module("lazy from datetime import date\ndef days(a: date, b: 'date'): return (b - a).days")
    assert get_return_value(sample.days, {"a": "2027-01-01", "b": "2027-01-03"}) == 2


type Row[*Items] = tuple[*Items]
type Dated[Key] = tuple[Key, date]
type KeyedRow[Key, *Items, Last] = tuple[Key, *Items, Last]


@pytest.mark.parametrize(
    "annotation",
    [
        Row[int, date, bool],
        KeyedRow[int, date, bool],
        tuple[int, *tuple[date, bool]],
        tuple[*Row[int, date], bool],
        tuple[*KeyedRow[int, date], bool],
        tuple[*Dated[int], bool],
    ],
)
def test_unpacked_tuple_items_are_flattened(annotation):
    function = make_echo_function(annotation)
    assert get_input_schema(function) == get_input_schema(make_echo_function(tuple[int, date, bool]))
    assert get_return_value(function, {"x": [1, "2027-01-08", True]}) == [(1, date(2027, 1, 8), True)]


def test_type_variable_tuple_of_dataclass_is_bound():
    @dataclass
    class Box[*Items]:
        items: tuple[*Items]

    function = make_echo_function(Box[int, date])
    assert get_return_value(function, {"x": {"items": [1, "2027-01-08"]}}) == [Box((1, date(2027, 1, 8)))]


def test_tuple_with_fixed_and_variable_items_raises():
    with pytest.raises(DefinitionError, match="variable number of items"):
        get_input_schema(make_echo_function(tuple[int, *tuple[str, ...]]))


def test_unpacked_alias_types_variadic_parameter():
    def collect(*values: *Dated[int]):
        return values

    assert get_return_value(collect, {"values": [1, "2027-01-08"]}) == (1, date(2027, 1, 8))


def test_unbound_type_variable_tuple_types_variadic_parameter_as_array():
    def collect[*Items](*values: *Items):
        return values

    assert get_input_schema(collect, strict=False)["properties"]["values"]["type"] == "array"
    assert get_return_value(collect, {"values": [1, "a"]}) == (1, "a")
    assert "values" in get_validation_error(collect, {"values": 1})


def test_bound_type_variable_tuple_types_variadic_parameter():
    class Collector[*Items]:
        def collect(self, *values: *Items):
            return values

    collect = Collector[int, date]().collect
    assert get_return_value(collect, {"values": [1, "2027-01-08"]}) == (1, date(2027, 1, 8))
    assert "values[0]" in get_validation_error(collect, {"values": ["a", "2027-01-08"]})


def test_alias_with_empty_type_arguments_is_empty_tuple():
    function = make_echo_function(Row[()])
    assert get_input_schema(function) == get_input_schema(make_echo_function(tuple[()]))
    assert "x" in get_validation_error(function, {"x": [1]})
