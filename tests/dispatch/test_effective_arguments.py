"""`call.arguments` has the effective value of every parameter that Claude can set."""

import itertools
import json
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Annotated

import attrs
import click
import pytest
import typer
from pydantic import BaseModel, Field
from support.calls import dispatch_sync, make_tool_use
from support.conversations import ConversationHarness
from support.mock_api import make_mock_client, make_parameter_spec

from toolkit import ApprovalRequired, Approve, Dispatcher, Tool
from toolkit.openapi import openapi_tools
from toolkit.testing import call


def deploy(environment: str = "production"):
    return environment


def deploy_with_field(environment: str = Field("production")):
    return environment


def deploy_with_factory(environment: Annotated[str, Field(default_factory=lambda: "production")]):
    return environment


def deploy_with_typer(environment: str = typer.Option("production")):
    return environment


def deploy_with_token(token: str, environment: str = "production"):
    return environment


@click.command()
@click.option("--environment", default=lambda: "production")
def deploy_with_click(environment):
    return environment


@dataclass
class DataclassDeployment:
    environment: str = field(default_factory=lambda: "production")


@attrs.define
class AttrsDeployment:
    environment: str = attrs.Factory(lambda: "production")


class ModelDeployment(BaseModel):
    environment: str = Field(default_factory=lambda: "production")


@dataclass
class Order:
    region: str


FUNCTIONS = [
    deploy,
    deploy_with_field,
    deploy_with_factory,
    deploy_with_typer,
    partial(deploy_with_token, token="t"),
    deploy_with_click,
    DataclassDeployment,
    AttrsDeployment,
    ModelDeployment,
]


def run_with_policy(tool, input=None):
    """Return the arguments that a policy saw, and the function's return value."""
    arguments, outcomes = [], []
    dispatcher = Dispatcher(
        [tool],
        policy=lambda call: arguments.append(call.arguments) or True,
        on_result=lambda call, outcome: outcomes.append(outcome),
    )
    dispatch_sync(dispatcher, make_tool_use(tool.name, input))
    assert outcomes[0].status == "ok", outcomes[0]
    return arguments[0], outcomes[0].value


def get_pending_call(dispatcher, block):
    with pytest.raises(ApprovalRequired) as caught:
        dispatch_sync(dispatcher, block)
    return caught.value.calls[0]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_approval_predicate_sees_a_default(function):
    tool = Tool(
        function, name="deploy", approval=lambda call: call.arguments.get("environment") == "production"
    )
    pending = get_pending_call(Dispatcher([tool]), make_tool_use("deploy"))
    assert pending.arguments == {"environment": "production"}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_string_default_is_neither_displayed_nor_saved(function):
    tool = Tool(function, name="deploy", approval=True)
    harness = ConversationHarness("send").start(call("deploy"), tools=[tool])
    [pending] = harness.send().pending
    assert "production" not in json.dumps(pending.to_dict())
    assert "production" not in harness.chat.to_json()


def test_policy_sees_only_the_parameters_that_claude_can_set():
    def search(text: str, *tags: str, limit: int = 5, token: str = "hidden"):
        return "found"

    arguments, _ = run_with_policy(Tool(search, hide=["token"]), {"text": "a"})
    assert arguments == {"text": "a", "tags": (), "limit": 5}


def test_arguments_are_read_only():
    arguments, _ = run_with_policy(Tool(deploy))
    with pytest.raises(TypeError):
        arguments["environment"] = "staging"


def test_function_gets_the_factory_value_that_the_policy_saw():
    counter = itertools.count()

    def create(number: int = Field(default_factory=lambda: next(counter))):
        return number

    assert run_with_policy(Tool(create)) == ({"number": 0}, 0)


def test_click_defaults_have_the_types_of_validated_arguments(monkeypatch):
    Color = Enum("Color", "RED BLUE")
    monkeypatch.setenv("TEST_REPLICAS", "3")

    @click.command()
    @click.option("--replicas", default=1, envvar="TEST_REPLICAS")
    @click.option("--zones", multiple=True, default=["a"])
    @click.option("--tags", multiple=True)
    @click.option("--size", type=(int, int), default=(1, 2))
    @click.option("--color", type=click.Choice(Color), default=Color.RED)
    @click.option("--force", is_flag=True)
    @click.option("--note")
    def scale(**options):
        return options

    arguments, received = run_with_policy(Tool(scale))
    scalars = {"replicas": 3, "size": (1, 2), "force": False, "note": None}
    assert arguments == scalars | {"zones": ["a"], "tags": [], "color": "RED"}
    assert received == scalars | {"zones": ("a",), "tags": (), "color": Color.RED}


@pytest.mark.parametrize("decision", [True, Approve({"note": "edited"})])
def test_approved_click_command_gets_the_computed_default_of_the_pending_call(decision):
    counter = itertools.count()

    @click.command()
    @click.option("--number", type=int, default=lambda: next(counter))
    @click.option("--note")
    def create(number, note):
        return f"number {number}."

    dispatcher = Dispatcher([Tool(create, approval=True)])
    block = make_tool_use("create")
    pending = get_pending_call(dispatcher, block)
    [result] = dispatch_sync(dispatcher, block, decisions={pending.id: decision})
    assert f"number {pending.arguments['number']}." in result["content"]


def test_loader_gets_the_defaults_that_the_policy_saw():
    counter = itertools.count()

    def load_order(
        number: int, region: str = "eu", shard: int = Field(default_factory=lambda: next(counter))
    ):
        return Order(f"{region}{shard}")

    def merge(order: Order, others: list[Order]):
        return [item.region for item in (order, *others)]

    tool = Tool(merge, loaders={Order: load_order})
    arguments, regions = run_with_policy(tool, {"order": {"number": 1}, "others": [{"number": 2}]})
    assert arguments["order"] == {"number": 1, "region": "eu", "shard": 0}
    assert arguments["others"] == [{"number": 2, "region": "eu", "shard": 1}]
    assert regions == ["eu0", "eu1"]


def test_json_schema_defaults_reach_the_policy_but_not_the_handler():
    target = {"type": "object", "properties": {"zone": {"type": "string", "default": "a"}}}
    schema = {
        "type": "object",
        "$defs": {"Environment": {"type": "string", "default": "production"}},
        "properties": {
            "environment": {"$ref": "#/$defs/Environment"},
            "targets": {"type": "array", "items": {"anyOf": [target, {"type": "null"}]}},
            "token": {"type": "string", "default": "hidden"},
        },
    }
    tool = Tool.from_schema(
        name="deploy", description="Deploy.", input_schema=schema, handler=dict, hide=["token"]
    )
    arguments, received = run_with_policy(tool, {"targets": [{}]})
    assert arguments == {"environment": "production", "targets": [{"zone": "a"}]}
    assert received == {"targets": [{}]}


@pytest.mark.parametrize(("kind", "default"), [("string", "production"), ("array", ["production"])])
def test_openapi_default_reaches_the_policy_but_not_the_request(kind, default):
    client, requests = make_mock_client()
    spec = make_parameter_spec("query", schema={"type": kind, "default": default})
    arguments, _ = run_with_policy(openapi_tools(spec, client)["op"])
    assert arguments == {"p": default}
    assert requests[0].url.query == b""
