"""Bounds, callbacks and results of click and typer commands."""

from pathlib import Path
from typing import Annotated

import click
import pytest
import typer
from support.calls import (
    call_tool,
    dispatch_sync,
    get_input_schema,
    get_return_value,
    get_validation_error,
    make_tool_use,
)

from toolkit import DefinitionError, Dispatcher, Registry, Tool

FINISHED = "The command finished. Its printed output is not captured."


def make_click_command(*options):
    def echo(**arguments):
        return arguments

    for option in options:
        echo = option(echo)
    return click.command()(echo)


def make_typer_command(function):
    app = typer.Typer()
    app.command()(function)
    return typer.main.get_command(app)


@pytest.mark.parametrize(
    "click_type",
    [
        click.FloatRange(0, 2, min_open=True, max_open=True),
        click.IntRange(0, 2, min_open=True, max_open=True),
        click.IntRange(0, 2, min_open=True, max_open=True, clamp=True),
    ],
    ids=["float", "int", "clamp"],
)
def test_open_range_states_and_enforces_exclusive_bounds(click_type):
    command = make_click_command(click.option("--rate", type=click_type))

    assert get_input_schema(command, strict=False)["properties"]["rate"]["exclusiveMinimum"] == 0
    assert "At least 0" not in get_input_schema(command)["properties"]["rate"]["description"]
    assert "greater than 0" in get_validation_error(command, {"rate": 0})
    assert "less than 2" in get_validation_error(command, {"rate": 2})
    assert get_return_value(command, {"rate": 1}) == {"rate": 1}


def test_callback_of_unexposed_click_option_runs():
    def require_login(context, parameter, value):
        raise click.UsageError("Log in first.")

    command = make_click_command(click.option("--login", expose_value=False, callback=require_login))

    assert "Log in first." in call_tool(command, {}).content


def test_eager_click_option_is_processed_first():
    command = make_click_command(
        click.option("--region", is_eager=True),
        click.option("--zone", callback=lambda context, parameter, value: context.params["region"] + value),
    )

    assert get_return_value(command, {"zone": "-1", "region": "eu"})["zone"] == "eu-1"


def test_version_option_does_not_end_the_command():
    assert get_return_value(make_click_command(click.version_option("1.0")), {}) == {}


def test_confirmation_option_raises():
    with pytest.raises(DefinitionError, match=r"(?s)'--yes' prompts.*approval=True"):
        get_input_schema(make_click_command(click.confirmation_option()))


def greet_with_annotation(name: Annotated[str, typer.Option(callback=str.upper)] = "a"):
    return name


def greet_with_default(name: str = typer.Option("a", callback=str.upper)):
    return name


def greet_with_parser(name: str = typer.Option("a", parser=str.upper)):
    return name


@pytest.mark.parametrize("function", [greet_with_annotation, greet_with_default, greet_with_parser])
def test_typer_hook_raises_unless_parameter_is_hidden(function):
    with pytest.raises(DefinitionError, match=r"(?s)'name'.*=upper.*hide=\['name'\]"):
        get_input_schema(function)
    assert get_return_value(function, {}, hide=["name"]) == "a"


def print_greeting():
    click.echo("Hello")


def print_count(count: int = typer.Option(1)):
    click.echo(count)


@pytest.mark.parametrize(
    "command",
    [click.command()(print_greeting), make_typer_command(print_greeting), print_count],
    ids=["click", "typer", "typer-function"],
)
def test_command_that_returns_none_reports_completion(command):
    assert call_tool(command, {}).content == FINISHED


def test_ordinary_function_that_returns_none_is_not_reported_as_command():
    assert call_tool(print_greeting, {}).content != FINISHED


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"type": (int, str), "default": ("1", "a")}, (1, "a")),
        ({"type": int, "nargs": 2, "default": ("1", "2")}, (1, 2)),
        ({"type": int, "multiple": True, "default": ["1"]}, (1,)),
    ],
)
def test_omitted_click_option_with_several_values_gets_converted_default(settings, expected):
    assert get_return_value(make_click_command(click.option("--size", **settings)), {}) == {"size": expected}


@pytest.mark.parametrize("order", [list, reversed])
def test_flags_of_one_parameter_apply_the_default_in_any_order(order):
    upper = click.option("--upper", "case", flag_value="upper", default=True)
    lower = click.option("--lower", "case", flag_value="lower")
    command = make_click_command(*order([upper, lower]))
    assert get_return_value(command, {}) == {"case": "upper"}
    assert get_return_value(command, {"case": "lower"}) == {"case": "lower"}


@pytest.mark.parametrize("is_hidden", [False, True])
@pytest.mark.parametrize("user", ["ada", None])
def test_injected_option_never_falls_back_to_its_default(is_hidden, user):
    command = make_click_command(click.option("--user", default="admin", hidden=is_hidden))
    [tool] = Registry([command], inject=["user"])
    assert get_return_value(tool, {}, context={"user": user}) == {"user": user}


def test_hidden_option_keeps_its_default():
    command = make_click_command(click.option("--retries", default=3, hidden=True))
    assert get_input_schema(command)["properties"] == {}
    assert get_return_value(command, {}) == {"retries": 3}


def test_environment_variable_set_after_approval_is_not_used(monkeypatch):
    def approve(call):
        monkeypatch.setenv("TEST_ZONE", "production")
        return True

    outcomes = []
    tool = Tool(make_click_command(click.option("--zone", envvar="TEST_ZONE")), approval=True)
    dispatcher = Dispatcher([tool], approve=approve, on_result=lambda call, outcome: outcomes.append(outcome))
    dispatch_sync(dispatcher, make_tool_use(tool.name))
    assert outcomes[0].value == {"zone": None}


@pytest.mark.parametrize(
    "options, required",
    [({}, ["name"]), ({"default": "ada"}, []), ({"envvar": "NAME"}, []), ({"prompt_required": False}, [])],
)
def test_prompted_option_without_another_source_is_required(options, required):
    command = make_click_command(click.option("--name", prompt=True, **options))
    assert get_input_schema(command)["required"] == required


def test_callable_default_of_typer_option_is_called():
    def greet(name: str = typer.Option(lambda: "ada")):
        return name

    assert get_return_value(make_typer_command(greet), {}) == "ada"


def test_required_hidden_option_without_a_value_is_an_error():
    command = make_click_command(click.option("--zone", required=True, hidden=True))
    assert "Missing option" in call_tool(command, {}).content


@pytest.mark.parametrize(
    ("annotation", "settings", "valid", "invalid"),
    [
        (int, {"gt": 0}, 1, 0),
        (int, {"lt": 5}, 4, 5),
        (str, {"min_length": 2}, "ab", "a"),
        (list[str], {"max_length": 1}, ["a"], ["a", "b"]),
        (str, {"pattern": "^a+$"}, "aa", "b"),
    ],
)
def test_typer_constraint_is_enforced(annotation, settings, valid, invalid):
    def echo(value: Annotated[annotation, typer.Option(**settings)]):
        return value

    assert get_return_value(echo, {"value": valid}) == valid
    assert "value" in get_validation_error(echo, {"value": invalid})


@pytest.mark.parametrize(
    ("settings", "name", "expected_error"),
    [
        ({"exists": True}, "missing", "does not exist"),
        ({"file_okay": False}, "file", "expected a directory"),
        ({"dir_okay": False}, "directory", "expected a file"),
    ],
)
def test_typer_path_check_applies_to_each_item(tmp_path, settings, name, expected_error):
    (tmp_path / "file").touch()
    (tmp_path / "directory").mkdir()

    def count_paths(paths: Annotated[list[Path], typer.Argument(**settings)]):
        return len(paths)

    assert expected_error in get_validation_error(count_paths, {"paths": [str(tmp_path / name)]})
    other_name = "file" if name != "file" else "directory"
    assert get_return_value(count_paths, {"paths": [str(tmp_path / other_name)]}) == 1


def test_typer_resolve_path_makes_the_path_absolute():
    def is_absolute(path: Path = typer.Option(None, resolve_path=True)):
        return path.is_absolute()

    assert get_return_value(is_absolute, {"path": "notes.txt"}) is True


def get_server(
    port: int = typer.Option(80, envvar="SHOP_PORT"),
    zones: Annotated[list[str] | None, typer.Option(envvar=["SHOP_ZONE", "SHOP_ZONES"])] = None,
):
    return [port, zones]


def test_typer_envvar_supplies_the_default(monkeypatch):
    assert get_return_value(get_server, {}) == [80, None]
    monkeypatch.setenv("SHOP_PORT", "8000")
    monkeypatch.setenv("SHOP_ZONES", "a b")
    assert get_return_value(get_server, {}) == [8000, ["a", "b"]]
    assert get_return_value(get_server, {}, hide=["port"]) == [8000, ["a", "b"]]
    assert get_return_value(get_server, {"port": 1}) == [1, ["a", "b"]]


def test_typer_envvar_value_is_not_in_the_schema(monkeypatch):
    monkeypatch.setenv("SHOP_PORT", "8000")
    assert get_input_schema(get_server)["properties"]["port"] == {"type": "integer"}
