"""Validation of long, deep and self-checking input."""

import enum
import json
from collections.abc import Iterator
from datetime import date
from typing import Annotated, Any, Literal, TypedDict

import pytest
from pydantic import (
    BaseModel,
    BeforeValidator,
    NaiveDatetime,
    ValidationInfo,
    WrapValidator,
    create_model,
    field_validator,
    model_validator,
)
from support.calls import (
    call_tool,
    decode_argument,
    dispatch_sync,
    get_input_schema,
    get_return_value,
    get_validation_error,
    make_echo_function,
    make_tool_use,
)
from support.input_types import (
    Batch,
    Cat,
    Color,
    Dog,
    Filter,
    Pair,
    ShownAsOutput,
)

from toolkit import DefinitionError, Dispatcher, Registry


class Line(BaseModel):
    qty: int
    price: float
    color: Color = Color.RED
    parts: list[int] = []


@pytest.mark.parametrize(
    "invalid_field",
    [
        {"qty": True},
        {"price": float("nan")},
        {"price": False},
        {"other": 1},
        {"parts": [True]},
        {"color": "x"},
    ],
)
def test_long_array_is_validated_like_short_array(invalid_field):
    rows = [{"qty": 1, "price": 1.5}] * 50
    assert len(decode_argument(list[Line], rows)) == 50
    assert f"x[50].{next(iter(invalid_field))}" in get_validation_error(
        make_echo_function(list[Line]), {"x": [*rows, rows[0] | invalid_field]}
    )
    assert (
        decode_argument(list[Line], [*rows, rows[0] | {"color": "BLUE", "parts": None}])[-1].color
        is Color.BLUE
    )


def test_validation_does_not_mutate_input():
    class MutatingModel(BaseModel):
        a: int

        @model_validator(mode="before")
        @classmethod
        def pop_key(cls, data):
            return {"a": data.pop("a")}

    def run_tool(rows: list[MutatingModel], extra: dict[str, Any]):
        extra["a"].append(2)

    sent = {"rows": [{"a": n} for n in range(20)], "extra": {"a": [1]}}
    before = json.dumps(sent)
    get_return_value(run_tool, sent)
    assert json.dumps(sent) == before


def test_unexpected_validator_exception_is_masked():
    class Order(BaseModel):
        id: int

        @field_validator("id")
        @classmethod
        def look_up(cls, id):
            raise RuntimeError("hunter2")

    result = call_tool(make_echo_function(Order), {"x": {"id": 1}})
    assert "RuntimeError" in result.content and "hunter2" not in result.content


def make_nested_input(levels, wrap):
    result = {"field": "a"}
    for _ in range(levels):
        result = wrap(result)
    return result


@pytest.mark.parametrize(
    ("annotation", "make", "message"),
    [
        (dict[str, Any], lambda: make_nested_input(100_000, lambda inner: {"a": inner}), "64 levels"),
        (list[Any], lambda: "[" * 100_000 + "]" * 100_000, "64 levels"),
        (
            Filter,
            lambda: make_nested_input(5000, lambda inner: {"field": "a", "any_of": [inner]}),
            "64 levels",
        ),
        (list[int], lambda: [1] * 1_000_001, "1,000,000 values"),
        (list[list[int]], lambda: [[1] * 1000] * 1001, "1,000,000 values"),
        (str, lambda: "a" * 10_000_001, "10,000,000 characters"),
        (list[int], lambda: ["x"] * 500_000, "and more"),
    ],
)
def test_input_over_limit_is_rejected(annotation, make, message):
    text = get_validation_error(make_echo_function(annotation), {"x": make()})
    assert message in text and len(text) < 21_000


def test_shared_models_compile_in_proportion_to_their_source():
    model = create_model("Level0", a=(int, ...))
    for level in range(1, 21):
        model = create_model(f"Level{level}", left=(model, ...), right=(model | None, None))
    registry = Registry([make_echo_function(model)])
    assert len(json.dumps(registry.definitions("claude-opus-5-6"))) < 10_000
    assert registry.plan()["echo"].optionals == 2**20 - 1


class Cents(BaseModel):
    n: int

    @model_validator(mode="after")
    def convert_from_euros(self):
        self.n *= 100
        return self


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [(Cents | str, {"n": 1}), (list[Cents] | str, [{"n": 1}]), (tuple[Cents, Cents] | int, [{"n": 1}] * 2)],
)
def test_validator_on_a_union_member_runs_once(annotation, sent):
    got = decode_argument(annotation, sent)
    assert (got if isinstance(got, Cents) else got[-1]).n == 100


def test_before_validator_gets_json():
    seen = []
    decode_argument(
        Annotated[Cat | dict[date, int], BeforeValidator(lambda v: seen.append(v) or v)], {"name": "Tom"}
    )
    assert seen == [{"name": "Tom"}]


IDENTITY_VALIDATOR = BeforeValidator(lambda value: value)


class Adoption(BaseModel):
    pet: Cat | Dog

    @model_validator(mode="before")
    @classmethod
    def keep_input(cls, value):
        return value


class CatFields(TypedDict):
    name: str


class DogFields(TypedDict):
    name: str


@pytest.mark.parametrize(
    "annotation",
    [
        Cat | Annotated[Dog, IDENTITY_VALIDATOR],
        Annotated[Cat | Dog, IDENTITY_VALIDATOR],
        Annotated[Cat | Dog, WrapValidator(lambda value, handler: handler(value))],
        list[Cat] | list[Annotated[Dog, IDENTITY_VALIDATOR]],
        Adoption,
        create_model("Cat", age=(int, 1)) | Annotated[create_model("Dog", age=(int, 2)), IDENTITY_VALIDATOR],
        Annotated[create_model("Cat", toy=Cat) | create_model("Dog", toy=Dog), IDENTITY_VALIDATOR],
        Cat | create_model("Dog", name=str, __config__={"revalidate_instances": "always"}),
    ],
)
def test_union_member_that_cannot_be_selected_raises(annotation):
    with pytest.raises(DefinitionError, match=r"(?s)union member Dog.*Literal tag"):
        get_input_schema(make_echo_function(annotation))


@pytest.mark.parametrize(
    "annotation, expected",
    [
        (CatFields | DogFields, {"name": "Tom"}),
        (Cat | DogFields, {"name": "Tom"}),
        (Cat | Annotated[Cat, IDENTITY_VALIDATOR], Cat(name="Tom")),
    ],
)
def test_union_members_with_same_fields_and_no_unreachable_class_are_accepted(annotation, expected):
    assert decode_argument(annotation, {"name": "Tom"}) == expected


def test_tagged_members_under_before_validator_are_selectable():
    cat = create_model("TaggedCat", __base__=Cat, kind=(Literal["cat"], "cat"))
    dog = create_model("TaggedDog", __base__=Dog, kind=(Literal["dog"], "dog"))
    annotation = Annotated[cat | dog, IDENTITY_VALIDATOR]
    assert decode_argument(annotation, {"name": "Rex", "kind": "dog"}) == dog(name="Rex")


def test_first_union_member_with_before_validator_leaves_both_selectable():
    annotation = Annotated[Dog, BeforeValidator(lambda value: value)] | Cat
    assert decode_argument(annotation, {"name": "Rex"}) == Dog(name="Rex")
    assert decode_argument(annotation, {"Cat": {"name": "Tom"}}) == Cat(name="Tom")


class And(BaseModel):
    op: Literal["and"]
    of: list["And | Or"]


class Or(BaseModel):
    op: Literal["or"]
    of: list["And | Or"]


@pytest.mark.parametrize("strict", [None, False])
def test_recursive_union_is_decoded_in_linear_time(strict):
    sent = {"op": "or", "of": []}
    for level in range(40):
        sent = {"op": "and" if level % 3 else "or", "of": [sent]}
    assert get_return_value(make_echo_function(And | Or), {"x": sent}, strict=strict)[0].model_dump() == sent


def test_policy_does_not_exhaust_iterable():
    def run_tool(batch: Batch, more: Iterator[int]):
        return [*batch.ids, next(more)]

    tools = Dispatcher(
        [run_tool], policy=lambda call: sum([*call.arguments["batch"].ids, *call.arguments["more"]]) == 6
    )
    assert (
        dispatch_sync(tools, make_tool_use("run_tool", {"batch": {"ids": [1, 2]}, "more": [3]}))[0]["content"]
        == "[1,2,3]"
    )


def test_schema_keys_match_accepted_keys():
    assert "format" not in get_input_schema(make_echo_function(NaiveDatetime))["properties"]["x"]
    assert list(get_input_schema(make_echo_function(ShownAsOutput))["properties"]["x"]["properties"]) == [
        "in"
    ]


def test_member_and_field_names_are_in_schema():
    priority = enum.IntEnum("Priority", {"URGENT": 1, "LOW": 2})
    assert (
        get_input_schema(make_echo_function(priority))["properties"]["x"]["description"]
        == "1 = URGENT, 2 = LOW."
    )
    assert "description" not in get_input_schema(make_echo_function(Color))["properties"]["x"]
    assert list(get_input_schema(make_echo_function(Pair))["properties"]["x"]["properties"]) == [
        "left",
        "right",
    ]


class Owned(BaseModel):
    owner: str = ""

    @model_validator(mode="after")
    def set_owner(self, info: ValidationInfo):
        self.owner = info.context["user"]
        return self


@pytest.mark.parametrize("annotation", [Owned, Owned | str])
def test_validators_get_the_calls_context(annotation):
    assert (
        get_return_value(make_echo_function(annotation), {"x": {}}, context={"user": "ada"})[0].owner == "ada"
    )
