"""Invariant: all spellings of a type are equivalent for schema, validation, injection and loaders."""

import itertools
import re
import sys
from importlib import import_module

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.calls import call_tool, get_input_schema, get_return_value
from support.properties import make_settings

from toolkit import DefinitionError, Registry

IMPORTS = """
import dataclasses, datetime, enum
from typing import *
import annotated_types, attrs, fastapi, msgspec, pydantic
from toolkit import Injected, tool
from spelling_entities import Access, Order, Point
"""
ENTITIES = """
import dataclasses, enum, attrs
Access = enum.Flag("Access", "READ WRITE")
@dataclasses.dataclass
class Order:
    number: int
@attrs.define
class Point:
    x: int
"""

# Each annotation, with one valid and one invalid input.
TYPES = {
    "int": (1, "a"),
    "datetime.date": ("2027-01-02", "2027-13-02"),
    "Literal['a', 'b']": ("a", "c"),
    "Annotated[int, annotated_types.Gt(0)]": (1, -5),
    "Annotated[int, pydantic.Field(gt=0)]": (1, -5),
    "Annotated[int, msgspec.Meta(gt=0)]": (1, -5),
    "list[Annotated[str, msgspec.Meta(max_length=2)]]": (["ab"], ["abc"]),
    "Access": (["READ", "WRITE"], ["DELETE"]),
    "Order": ({"number": 1}, {"number": "a"}),
    "Point": ({"x": 1}, {"x": "a"}),
}
# The definitions that each spelling of TYPE needs, and the annotation that it uses.
SPELLINGS = {
    "inline": ("", "TYPE"),
    "alias": ("type Alias = TYPE", "Alias"),
    "nested alias": ("type Inner = TYPE\ntype Alias = Inner", "Alias"),
    "generic alias": ("type Same[V] = V", "Same[TYPE]"),
    "string": ("", '"TYPE"'),
    "string in alias": ('type Alias = "TYPE"', "Alias"),
    "type checking": ("if TYPE_CHECKING:\n    Hidden = TYPE", "Hidden"),
    "type checking in alias": ("if TYPE_CHECKING:\n    Hidden = TYPE\ntype Alias = Hidden", "Alias"),
    "new type": ("New = NewType('New', TYPE)", "New"),
    "bound": ("V = TypeVar('V', bound=TYPE)", "V"),
    "default": ("V = TypeVar('V', default=TYPE)", "V"),
}
METHOD = "class Base[T]:\n    def run(self, x: T): return [x]\n"
FUNCTIONS = {
    "function": "def run(x: ANNOTATION): return [x]",
    "generic instance": METHOD + "run = Base[ANNOTATION]().run",
    "subclass": METHOD
    + "class Middle[U](Base[U]): pass\nclass Child(Middle[ANNOTATION]): pass\nrun = Child().run",
    "unpacked": "class Keys[T](TypedDict):\n    x: T\ndef run(**keys: Unpack[Keys[ANNOTATION]]): return [keys['x']]",
}
# The decorator and base class of each kind of class.
CLASSES = {
    "model": ("", "pydantic.BaseModel"),
    "dataclass": ("@dataclasses.dataclass", ""),
    "attrs": ("@attrs.define", ""),
    "struct": ("", "msgspec.Struct"),
    "typed dict": ("", "TypedDict"),
    "named tuple": ("", "NamedTuple"),
}
RECORDS = {
    "plain": "{0}\nclass Record({1}):\n    value: ANNOTATION\nArgument = Record",
    "generic": "{0}\nclass Record[T]({1}):\n    value: T\nArgument = Record[ANNOTATION]",
    "inherited": "{0}\nclass Base[T]({1}):\n    value: T\n{0}\nclass Argument(Base[ANNOTATION]): pass",
}

types = st.sampled_from(list(TYPES))
spellings = st.sampled_from(list(SPELLINGS))
functions = st.sampled_from(list(FUNCTIONS))


@pytest.fixture(scope="module")
def load_source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("spellings")
    (directory / "spelling_entities.py").write_text(ENTITIES)
    numbers = itertools.count()

    def load(body, annotation, spelling="inline", is_postponed=False, is_optional=False):
        definitions, written = SPELLINGS[spelling]
        if is_optional:
            written = f"Optional[{written}]"
        if "[ANNOTATION]" in body:  # an expression at run time can't use a TYPE_CHECKING name
            written = written.replace("Hidden", "'Hidden'")
        header = "from __future__ import annotations" if is_postponed else ""
        source = "\n".join([header, IMPORTS, definitions, body.replace("ANNOTATION", written)])
        name = f"spelling_{next(numbers)}"
        (directory / f"{name}.py").write_text(re.sub(r"\bTYPE\b", annotation, source))
        sys.path_importer_cache.pop(str(directory), None)
        return import_module(name)

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        yield load


@pytest.mark.slow
@make_settings(100)
@given(types, spellings, functions, st.booleans(), st.booleans())
def test_parameter_has_same_schema_and_validation_in_every_spelling(
    load_source, annotation, spelling, function, is_postponed, is_optional
):
    valid, invalid = TYPES[annotation]
    expected = load_source(FUNCTIONS["function"], annotation, is_optional=is_optional).run
    actual = load_source(FUNCTIONS[function], annotation, spelling, is_postponed, is_optional).run
    assert get_input_schema(actual) == get_input_schema(expected)
    assert get_return_value(actual, {"x": valid}) == get_return_value(expected, {"x": valid})
    assert call_tool(actual, {"x": invalid}).status == "invalid"


@pytest.mark.slow
@make_settings(150)
@given(types, spellings, st.sampled_from(list(CLASSES)), st.sampled_from(list(RECORDS)), st.booleans())
def test_field_has_same_schema_and_validation_in_every_class(
    load_source, annotation, spelling, kind, record, is_postponed
):
    valid, invalid = TYPES[annotation]
    expected = load_source(FUNCTIONS["function"], annotation).run
    decorator, base = CLASSES[kind]
    if kind == "model":
        base += ", arbitrary_types_allowed=True"
    body = RECORDS[record].format(decorator, base) + "\ndef run(x: Argument): return [x]"
    actual = load_source(body, annotation, spelling, is_postponed).run
    field_schema = get_input_schema(actual)["properties"]["x"]["properties"]["value"]
    assert field_schema == get_input_schema(expected)["properties"]["x"]
    [instance] = get_return_value(actual, {"x": {"value": valid}})
    value = instance["value"] if kind == "typed dict" else instance.value
    assert [value] == get_return_value(expected, {"x": valid})
    assert call_tool(actual, {"x": {"value": invalid}}).status == "invalid"


@make_settings(40)
@given(spellings, functions, st.booleans(), st.booleans())
def test_injected_parameter_comes_from_context_in_every_spelling(
    load_source, spelling, function, is_postponed, is_optional
):
    run = load_source(FUNCTIONS[function], "Injected[str]", spelling, is_postponed, is_optional).run
    assert get_input_schema(run)["properties"] == {}
    assert get_return_value(run, {}, context={"x": "ada"}) == ["ada"]


@make_settings(40)
@given(st.sampled_from(["Order", "Point"]), spellings, functions, st.booleans(), st.booleans())
def test_entity_is_loaded_in_every_spelling(
    load_source, entity, spelling, function, is_postponed, is_optional
):
    module = load_source(FUNCTIONS[function], entity, spelling, is_postponed, is_optional)
    cls = getattr(module, entity)

    def load_entity(number: int):
        return cls(number)

    assert get_return_value(module.run, {"x": 7}, loaders={cls: load_entity}) == [cls(7)]


@make_settings(60)
@given(spellings, st.sampled_from(list(CLASSES)), st.sampled_from(list(RECORDS)), st.booleans())
def test_dependency_in_field_raises_in_every_spelling(load_source, spelling, kind, record, is_postponed):
    body = RECORDS[record].format(*CLASSES[kind]) + "\ndef run(x: list[Argument] = ()): pass"
    module = load_source(body, "Annotated[str, fastapi.Depends(print)]", spelling, is_postponed)
    with pytest.raises(DefinitionError, match="does not run dependencies"):
        get_input_schema(module.run)


def test_decorated_method_has_schema_of_each_subclass(load_source):
    body = "class Base[T]:\n    @tool\n    def run(self, x: T): return [x]"
    base = load_source(body, "").Base

    class Numbers(base[int]):
        pass

    class Names(base[str]):
        pass

    schemas = [
        Registry([instance]).definitions()[0]["input_schema"]
        for instance in (Numbers(), Names(), base[bool]())
    ]
    assert [schema["properties"]["x"]["type"] for schema in schemas] == ["integer", "string", "boolean"]
