"""Parameters that come from `context`."""

import json
from typing import Annotated

import pytest
from support.calls import call_tool, get_input_schema, get_return_value, make_echo_function

from toolkit import (
    DefinitionError,
    Injected,
    Registry,
    Tool,
)


def test_inject_dict_maps_names_to_context_keys():
    assert get_return_value(
        make_echo_function(str), {}, inject={"x": "current_user"}, context={"current_user": "ada"}
    ) == ["ada"]
    tool = Registry([make_echo_function(str)], inject={"x": "current_user"})["echo"]
    assert get_return_value(tool, {}, context={"current_user": "ada"}) == ["ada"]


def test_injected_parameters_are_not_in_definition_and_cannot_be_set():
    def run_tool(q: str, user: Injected[str], db: Injected[int] | None = None):
        """Search.

        Args:
            user: Who asks.
            db: The database.
        """

    assert not any(word in json.dumps(Tool(run_tool).definition) for word in ("user", "db", "Who"))
    assert call_tool(run_tool, {"q": "", "user": "root"}, context={"user": "me", "db": 1}).status == "invalid"


def test_injected_is_detected_in_every_annotation_form():
    def run_tool(
        a: Injected[str],
        b: "Injected[str]",
        c: Annotated[Injected[str] | None, "Doc"] = None,
    ):
        return a + b + c

    def nested(users: list[Injected[str]]):
        pass

    assert (
        get_input_schema(run_tool)["properties"] == {}
        and get_return_value(run_tool, {}, context={"a": "1", "b": "2", "c": "3"}) == "123"
    )
    with pytest.raises(DefinitionError, match="whole parameter"):
        get_input_schema(nested)
