"""Kinds of parameter, their names and their defaults."""

import json
from collections.abc import Iterable, Iterator
from datetime import date
from typing import Annotated, Generic, Literal, NotRequired, TypedDict, TypeVar, Unpack

import pytest
from pydantic import BaseModel, Field, field_validator
from support.calls import get_input_schema, get_return_value, get_validation_error

from toolkit import DefinitionError, Tool


def test_positional_parameters_are_passed_by_position():
    def span(a: int, /, b: int = 2, *rest: int, **ignored):
        return a, b, rest

    assert get_return_value(span, {"a": 1, "rest": [7]}) == (1, 2, (7,))
    assert get_return_value(span, {"a": 1}) == (1, 2, ())
    assert list(get_input_schema(span)["properties"]) == ["a", "b", "rest"]


class Opts(TypedDict):
    depth: int
    since: "NotRequired[date]"


def test_unpacked_keywords_are_named_parameters():
    def crawl(**opts: Unpack[Opts]):
        return opts

    assert get_input_schema(crawl)["required"] == ["depth"]
    assert get_return_value(crawl, {"depth": 1}) == {"depth": 1}
    assert get_return_value(crawl, {"depth": 1, "since": "2027-01-02"})["since"] == date(2027, 1, 2)


T = TypeVar("T")


class Range(TypedDict, Generic[T]):
    start: T
    skip: list[T]


def test_unpacked_keywords_of_generic_use_type_arguments():
    def run_tool(**bounds: Unpack[Range[date]]):
        return bounds

    day = date(2027, 1, 2)
    assert get_return_value(run_tool, {"start": "2027-01-02", "skip": ["2027-01-02"]}) == {
        "start": day,
        "skip": [day],
    }


def test_no_parameter_name_is_reserved():
    def run_tool(model_config: int, _hidden: int, json: int, config: int, context: int, self: int, name: int):
        return locals()

    sent = dict.fromkeys(["model_config", "_hidden", "json", "config", "context", "self", "name"], 1)
    assert get_return_value(run_tool, sent) == sent


def test_schema_has_only_non_secret_defaults():
    missing = object()

    def run_tool(
        limit: int = Field(20, le=100, description="How many"),
        tags: list[str] = Field(default_factory=list),
        cursor: str = missing,
        api_key: str = "sk-live",
        order: Literal["up", "down"] = "up",
        ratio: float = float("inf"),
    ):
        return limit, tags, cursor is missing, api_key

    assert get_return_value(run_tool, {}) == (20, [], True, "sk-live")
    defaults = {
        name: p["default"] for name, p in get_input_schema(run_tool)["properties"].items() if "default" in p
    }
    assert defaults == {"limit": 20, "order": "up"}
    assert get_input_schema(run_tool)["properties"]["limit"]["description"] == "How many. At most 100."
    assert "sk-live" not in json.dumps([Tool(run_tool).definition, Tool(run_tool, strict=False).definition])


def test_alias_is_the_input_key():
    def run_tool(start: Annotated[int, Field(alias="from")]):
        return start

    assert get_return_value(run_tool, {"from": 1}) == 1


def test_iterables_are_validated_before_the_call():
    def run_tool(a: Iterable[int], b: Iterator[int]):
        return a, next(b)

    assert get_return_value(run_tool, {"a": [1], "b": [2]}) == ([1], 2)
    assert "a[0]" in get_validation_error(run_tool, {"a": ["x"], "b": []})


def test_non_ascii_names_get_ascii_keys():
    def vérifier(année: int, annee: int, 名前: str):
        return année, annee, 名前

    assert Tool(vérifier).name == "verifier"
    assert list(get_input_schema(vérifier)["properties"]) == ["annee_2", "annee", "parameter"]
    assert get_return_value(vérifier, {"annee_2": 1, "annee": 2, "parameter": "x"}) == (1, 2, "x")


def test_alias_equal_to_another_parameter_name_raises():
    def copy_file(source: Annotated[str, Field(alias="target")], target: str):
        pass

    with pytest.raises(DefinitionError, match="also that of parameter 'source'"):
        get_input_schema(copy_file)


def test_undefined_name_in_unpacked_key_raises():
    class Options(TypedDict):
        since: "Undefined"  # noqa: F821

    def crawl(**options: Unpack[Options]):
        pass

    with pytest.raises(DefinitionError, match=r"can't be resolved.*Undefined"):
        get_input_schema(crawl)


def test_default_factory_of_class_reads_hidden_field():
    class Window(BaseModel):
        start: int = 1
        end: int = Field(default_factory=lambda fields: fields["start"] + 1)

    assert get_return_value(Window, {}, hide=["start"]) == Window(start=1, end=2)


def test_default_factory_of_model_receives_its_validated_fields():
    class Label(BaseModel):
        user: str
        code: str = Field(alias="productCode")
        text: str = Field(default_factory=lambda fields: f"{fields['user']}/{fields['code']}")

        @field_validator("code")
        @classmethod
        def normalize_code(cls, code):
            return code.upper()

    label = get_return_value(Label, {"productCode": "a"}, inject=["user"], context={"user": "ada"})
    assert label.text == "ada/A"


def test_empty_default_of_model_is_unset_and_not_validated():
    class Patch(BaseModel):
        tags: list[str] = Field(default_factory=list, min_length=1)

    patch = get_return_value(Patch, {})
    assert patch.tags == []
    assert patch.model_fields_set == set()
