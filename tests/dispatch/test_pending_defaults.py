"""Computed defaults of a pending call, after its conversation is saved and loaded."""

import itertools
import json
from dataclasses import dataclass, field
from typing import Annotated

import click
import pytest
from pydantic import BaseModel, Field
from support.conversations import ConversationHarness

from toolkit import Dispatcher, SQLiteJournal, Tool
from toolkit.testing import call

generate_number = itertools.count().__next__


@dataclass
class DataclassCharge:
    cents: int
    nonce: int = field(default_factory=generate_number)


class ModelCharge(BaseModel):
    cents: int
    nonce: int = Field(default_factory=lambda: generate_number())


@click.command()
@click.option("--cents", type=int)
@click.option("--nonce", type=int, default=lambda: generate_number())
def charge_command(cents, nonce):
    return {"cents": cents, "nonce": nonce}


def charge_with_alias(
    cents: int, nonce: Annotated[int, Field(default_factory=lambda: generate_number(), alias="Nonce")]
):
    return {"cents": cents, "Nonce": nonce}


class Order:
    def __init__(self, shard):
        self.shard = shard


def load_order(number: int, shard: int = Field(default_factory=lambda: generate_number())):
    return Order(shard)


def merge(orders: list[Order]):
    return [order.shard for order in orders]


@pytest.fixture
def reload_pending_call(tmp_path):
    """A function that suspends a call, loads the saved conversation, and returns the harness and the call."""

    def suspend_and_load(function, input, edit_record=lambda record: None, **options):
        tool = Tool(function, name="f", approval=True, **options)
        tools = Dispatcher([tool], journal=SQLiteJournal(tmp_path / "calls.db"))
        harness = ConversationHarness("send").start(call("f", **input), "Done.", tools=tools)
        [pending] = harness.send().pending

        def visit_object(data):
            if {"arguments", "reason", "preview"} <= data.keys():
                edit_record(data)
            return data

        harness.load(tools, json.dumps(json.loads(harness.chat.to_json(), object_hook=visit_object)))
        return harness, pending

    return suspend_and_load


def approve_call(harness, pending):
    harness.resume({pending.id: True})
    return json.loads(harness.fake.results[0]["content"])


@pytest.mark.parametrize("function", [DataclassCharge, ModelCharge, charge_command])
def test_call_runs_with_displayed_computed_default(reload_pending_call, function):
    harness, pending = reload_pending_call(function, {"cents": 5})
    assert approve_call(harness, pending) == {"cents": 5, "nonce": pending.to_dict()["defaults"]["nonce"]}


def test_aliased_parameter_receives_displayed_computed_default(reload_pending_call):
    harness, pending = reload_pending_call(charge_with_alias, {"cents": 5})
    assert approve_call(harness, pending) == {"cents": 5, **pending.to_dict()["defaults"]}


def test_loader_receives_displayed_computed_default(reload_pending_call):
    input = {"orders": [{"number": 1}, {"number": 2}]}
    harness, pending = reload_pending_call(merge, input, loaders={Order: load_order})
    defaults = pending.to_dict()["defaults"]
    assert approve_call(harness, pending) == [defaults["orders.0.shard"], defaults["orders.1.shard"]]


def test_call_whose_record_lacks_a_computed_default_is_pending_again(reload_pending_call):
    def remove_default(record):  # as release 0.3.0 saved it
        del record["arguments"]["fields"]["nonce"]

    harness, first = reload_pending_call(DataclassCharge, {"cents": 5}, remove_default)
    [second] = harness.resume({first.id: True}).pending
    assert approve_call(harness, second) == {"cents": 5, "nonce": second.to_dict()["defaults"]["nonce"]}
