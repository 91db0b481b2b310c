"""`input_examples`: ordinary arguments, sent in the form that Claude is shown."""

import json
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Flag
from typing import Annotated

import pytest
from pydantic import (
    Field,
)
from support.calls import get_input_schema, make_echo_function
from support.input_types import (
    DAY,
    Address,
    Bank,
    Payment,
    Sheet,
)

from toolkit import DefinitionError, Tool


def test_input_examples_are_converted_from_ordinary_arguments():
    def run_tool(labels: dict[str, Decimal], pay: Payment, days: set[date], note: str | None = None):
        pass

    example = {"labels": {"a": Decimal("1.50")}, "pay": Bank(iban="1"), "days": {DAY}, "note": None}
    assert Tool(run_tool, input_examples=[example]).definition["input_examples"] == [
        {
            "labels": [{"key": "a", "value": "1.50"}],
            "pay": {"kind": "bank", "iban": "1"},
            "days": ["2027-01-02"],
        }
    ]
    for invalid_example in ({}, {"x": "5"}, {"x": 0}, {"x": 1, "y": 1}):
        with pytest.raises(DefinitionError, match=r"input_examples\[0\]"):
            get_input_schema(
                make_echo_function(Annotated[int, Field(ge=1)]), input_examples=[invalid_example]
            )


@pytest.mark.parametrize("strict", [None, False])
def test_input_example_omits_defaults(strict):
    for annotation, example in ((Address, Address(city="a")), (Sheet, Sheet({"day": DAY, "below": []}))):
        tool = Tool(make_echo_function(annotation), input_examples=[{"x": example}], strict=strict)
        assert "hunter2" not in json.dumps(tool.definition)


class Permission(Flag):
    READ = 1
    WRITE = 2


@pytest.mark.parametrize(
    ("annotation", "example", "expected"),
    [
        (Permission, Permission.READ | Permission.WRITE, ["READ", "WRITE"]),
        (dict[str, Permission], {"ada": Permission.READ}, {"ada": ["READ"]}),
        (date | str, date(2027, 1, 2), "2027-01-02"),
    ],
)
def test_non_strict_example_follows_the_plain_schema(annotation, example, expected):
    tool = Tool(make_echo_function(annotation), strict=False, input_examples=[{"x": example}])
    assert tool.definition["input_examples"] == [{"x": expected}]


def test_example_runs_no_default_factory():
    factory_calls = []

    @dataclass
    class Payment:
        cents: int
        reference: str = field(default_factory=lambda: factory_calls.append("reference"))

    assert Tool(Payment, input_examples=[{"cents": 5}]).definition["input_examples"] == [{"cents": 5}]
    assert factory_calls == []
