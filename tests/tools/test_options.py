"""Validation and merging of options, and those that select parameters: hide, only and types."""

import functools
import json
from dataclasses import dataclass, make_dataclass
from typing import Annotated, Literal, NamedTuple, NewType, TypedDict

import pytest
from pydantic import BaseModel, Field
from support.calls import (
    dispatch_sync,
    get_input_schema,
    get_return_value,
    get_validation_error,
    make_echo_function,
    make_tool_use,
)
from support.decorated import Bank

from toolkit import (
    DefinitionError,
    Dispatcher,
    Registry,
    Tool,
)


def search(query: str, limit: int = 10, token: str = "hunter2", page: int = Field(3)):
    """Search.

    Args:
        token: The secret.
        limit (int, default 10): How many.
    """
    return query, limit, token, page


@pytest.mark.parametrize("options", [{"hide": ["token", "page"]}, {"only": ["limit"]}])
def test_hidden_parameter_keeps_default(options):
    assert "token" not in json.dumps(Tool(search, **options).definition)
    assert get_return_value(search, {"query": "q"}, **options) == ("q", 10, "hunter2", 3)
    assert "token: unknown" in get_validation_error(search, {"query": "q", "token": "x"}, **options)


def test_hidden_required_parameter_needs_wrapper_to_supply_it():
    def pay(session, amount: int, /):
        return session, amount

    with_session = functools.wraps(pay)(lambda *rest: pay("session", *rest))
    assert get_return_value(with_session, {"amount": 1}, hide=["session"]) == ("session", 1)
    with pytest.raises(DefinitionError, match="inject="):
        get_input_schema(pay, hide=["session"])


def test_default_in_docstring_is_kept_in_description():
    assert get_input_schema(search)["properties"]["limit"]["description"] == "How many. Default: 10."


def test_shared_option_must_name_parameter_of_at_least_one_tool():
    registry = Registry().add(Registry([search, make_echo_function(int)]), hide=["token"], types={"x": str})
    assert "token" not in json.dumps(registry.definitions())
    assert get_return_value(registry["echo"], {"x": "a"}) == ["a"]
    for option in ("hide", "only"):
        with pytest.raises(DefinitionError, match="tokn"):
            get_input_schema(search, **{option: ["tokn"]})
        with pytest.raises(DefinitionError, match="tokn"):
            Registry().add(Registry([search, make_echo_function(int)]), **{option: ["tokn"]}).definitions()


def test_types_option_declares_var_keyword_parameters():
    def get_object(*args, **kwargs):
        return args, kwargs

    with pytest.raises(DefinitionError, match="types="):
        get_input_schema(get_object)
    types = {"Bucket": str, "from": int | None}
    assert get_input_schema(get_object, types=types)["required"] == ["Bucket"]
    assert get_return_value(get_object, {"Bucket": "b", "from": None}, types=types) == ((), {"Bucket": "b"})


@pytest.mark.parametrize(
    "options", [{"aproval": True}, {"approval": "yes"}, {"timeout": -1}, {"inject": ["usr"]}]
)
def test_invalid_option_raises_definition_error(options):
    with pytest.raises(DefinitionError, match=next(iter(options))):
        get_input_schema(Bank("a").balance, **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"aproval": True}, "Unknown tool option aproval=True. Use one of: allow,"),
        ({"timeout": -1}, "The option timeout must be a positive number of seconds, not -1."),
        ({"inject": [1]}, "The option inject must be strings, not [1]."),
        ({"allowed_callers": ["code"]}, "allowed_callers has the unknown caller 'code'. Use 'direct' or"),
    ],
)
def test_option_error_names_option_value_and_fix(options, expected):
    with pytest.raises(DefinitionError) as raised:
        get_input_schema(search, **options)
    assert expected in str(raised.value)


def raise_error(is_key_error: bool):
    raise KeyError("key text") if is_key_error else ValueError("value text")


@pytest.mark.parametrize(
    ("tool_errors", "added_errors", "expected_key_text", "expected_value_text"),
    [
        ({KeyError: "No key."}, {ValueError: "Bad value."}, "No key.", "Bad value."),
        ([KeyError], [ValueError], "key text", "value text"),
        ({KeyError: "No key."}, [ValueError], "No key.", "value text"),
        ({KeyError: "No key.", ValueError: "Old."}, {ValueError: "New."}, "No key.", "New."),
    ],
)
def test_show_errors_of_tool_and_add_are_merged(
    tool_errors, added_errors, expected_key_text, expected_value_text
):
    registry = Registry().add(Tool(raise_error, show_errors=tool_errors), show_errors=added_errors)
    key_result, value_result = dispatch_sync(
        Dispatcher(registry),
        make_tool_use("raise_error", {"is_key_error": True}, id="key"),
        make_tool_use("raise_error", {"is_key_error": False}, id="value"),
    )
    assert expected_key_text in key_result["content"]
    assert expected_value_text in value_result["content"]


class Member(BaseModel):
    name: str


@dataclass
class Page[T]:
    items: list[T]


type Members = list[Member]
type UnresolvedMembers = list[NotImported]  # noqa: F821
type Tree = dict[str, Tree]


def make_nested_dataclass(depth):
    annotation = Member
    for _ in range(depth):
        annotation = make_dataclass("Outer", [("inner", list[annotation])])
    return annotation


RECORD_FACTORIES = {
    "dataclass": lambda annotation: make_dataclass("Record", [("content", annotation)]),
    "typed_dict": lambda annotation: TypedDict("Record", {"content": annotation}),
    "named_tuple": lambda annotation: NamedTuple("Record", [("content", annotation)]),
}
MODEL_ANNOTATIONS = {
    "alias": Members,
    "new_type": NewType("MemberView", Member),
    "generic_record": Page[Member],
    "deeply_nested": make_nested_dataclass(10),
    "unresolved_name": "list[NotImported]",
    "unresolved_alias": UnresolvedMembers,
}


@pytest.mark.parametrize("kind", RECORD_FACTORIES)
@pytest.mark.parametrize("form", MODEL_ANNOTATIONS)
def test_record_that_may_contain_a_model_is_rejected_as_converter(kind, form):
    record = RECORD_FACTORIES[kind](MODEL_ANNOTATIONS[form])
    with pytest.raises(DefinitionError, match="option result"):
        Tool(search, result=record)
    with pytest.raises(DefinitionError, match="option encoders"):
        Tool(search, encoders={tuple: record})


@pytest.mark.parametrize(
    "annotation", [Tree, Literal["a"], Annotated[str, "A name."]], ids=["recursive", "literal", "annotated"]
)
def test_record_without_a_model_is_called_as_converter(annotation):
    converter = Tool(lambda: "a", name="get_text", result=RECORD_FACTORIES["dataclass"](annotation))
    assert (
        dispatch_sync(Dispatcher([converter]), make_tool_use("get_text"))[0]["content"] == '{"content":"a"}'
    )


def test_container_of_records_filters_their_models():
    def list_pages():
        return [Page([{"name": "Ada", "salary": 1}])]

    dispatcher = Dispatcher([Tool(list_pages, result=list[Page[Member]])])
    assert (
        dispatch_sync(dispatcher, make_tool_use("list_pages"))[0]["content"] == '[{"items":[{"name":"Ada"}]}]'
    )


@dataclass
class MaxAmount:
    limit: int

    def __call__(self, amount):
        return amount <= self.limit


@pytest.mark.parametrize(("amount", "is_denied"), [(5, False), (6, True)])
def test_unhashable_allow_functions_are_merged(amount, is_denied):
    def refund(amount: int):
        return amount

    registry = Registry().add(Tool(refund, allow=MaxAmount(5)), allow=MaxAmount(10))
    [result] = dispatch_sync(Dispatcher(registry), make_tool_use("refund", {"amount": amount}))
    assert result.get("is_error", False) == is_denied
