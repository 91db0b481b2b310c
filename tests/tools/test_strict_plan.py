"""The definitions of a request, and which of them are strict."""

import pytest
from support.calls import MODEL, dispatch_sync, get_input_schema, make_echo_function, make_tool_use

from toolkit import DefinitionError, Dispatcher, Registry, Tool


def accept_three_optionals(a: int = 1, b: int = 1, c: int = 1):
    pass


def make_tools(count, **options):
    return [Tool(accept_three_optionals, name=f"t{n}", **options) for n in range(count)]


def get_strict_names(registry, model=None):
    return [definition["name"] for definition in registry.definitions(model) if definition.get("strict")]


def test_strict_tool_count_depends_on_model():
    registry = Registry(make_tools(30))
    models = [None, "claude-haiku-5-5", "claude-next", f"us.anthropic.{MODEL}", MODEL]
    assert [len(get_strict_names(registry, model)) for model in models] == [8, 8, 8, 8, 30]
    assert "24 optional" in registry.plan()["t29"].reason
    assert registry.definitions()[29]["input_schema"] == registry.definitions()[0]["input_schema"]
    assert dispatch_sync(Dispatcher(registry), make_tool_use("t29", {"a": True}))[0]["is_error"]


def test_plan_prioritizes_required_strict_then_approval_then_cost():
    priority_tools = [
        Tool(accept_three_optionals, name="pay", approval=True),
        Tool(accept_three_optionals, name="must", strict=True),
    ]
    names = get_strict_names(Registry([*make_tools(30), *priority_tools, make_echo_function(int)]))
    assert names == ["t0", "t1", "t2", "t3", "t4", "t5", "pay", "must", "echo"]
    with pytest.raises(DefinitionError, match="t8: strict=True"):
        Registry(make_tools(9, strict=True)).definitions()


def test_tool_over_per_tool_limit_is_not_strict():
    properties = {f"p{n}": {"type": "integer"} for n in range(24)}
    wide = Tool.from_schema(
        name="wide", description="d", input_schema={"properties": properties}, handler=len
    )
    assert "strict" not in wide.definition
    assert get_strict_names(Registry([wide]), MODEL) == ["wide"]


def test_api_options_are_sent_and_invalid_combinations_raise():
    callers = ["code_execution_20260120"]
    definition = Tool(
        make_echo_function(int), allowed_callers=callers, defer_loading=True, eager_input_streaming=False
    ).definition
    assert "strict" not in definition
    assert [definition[k] for k in ("allowed_callers", "defer_loading", "eager_input_streaming")] == [
        callers,
        True,
        False,
    ]
    cache_options = {"cache_control": {"type": "ephemeral"}}
    for options in ({"allowed_callers": callers, "strict": True}, {"defer_loading": True, **cache_options}):
        with pytest.raises(DefinitionError):
            get_input_schema(make_echo_function(int), **options)
    with pytest.raises(DefinitionError, match="4 cache"):
        Registry(make_tools(5, **cache_options)).definitions()


def test_mutating_definition_does_not_affect_registry():
    registry = Registry([make_echo_function(list[int])])
    registry.definitions()[0]["input_schema"]["properties"]["x"]["items"].clear()
    assert get_input_schema(registry["echo"])["properties"]["x"]["items"] == {"type": "integer"}
