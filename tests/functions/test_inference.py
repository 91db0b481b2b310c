"""Parameters with no annotation, or with `Any`."""

import datetime  # noqa: F401  a docstring names it
from typing import Any

import pytest
from support.calls import get_input_schema, get_return_value, get_validation_error, make_echo_function

from toolkit import (
    Registry,
)


def test_unannotated_parameters_get_inferred_types():
    def run_tool(n, names, scale=1.5, count=3, loud=False):
        """Do it.

        Args:
            n (int): A number.
            names (list of strings or None): Who.
        """
        return count

    types = {name: p.get("type") for name, p in get_input_schema(run_tool)["properties"].items()}
    assert types == {"n": "integer", "names": None, "scale": "number", "count": "number", "loud": "boolean"}
    assert [repr(get_return_value(run_tool, {"n": 1, "names": ["a"], "count": c})) for c in (2, 2.5)] == [
        "2",
        "2.5",
    ]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ("007", "007"),
        (7, 7),
        ('{"a": 1}', '{"a": 1}'),
        ({"json": '{"a": 1}'}, {"a": 1}),
        ({"a": [1]}, {"a": [1]}),
        ([1], [1]),
    ],
)
def test_any_uses_one_union_in_strict_schema(sent, expected):
    def run_tool(anything=None):
        return anything

    planned = Registry([run_tool]).plan()["run_tool"]
    assert (
        planned.strict and planned.unions == 1 and get_return_value(run_tool, {"anything": sent}) == expected
    )
    assert get_return_value(run_tool, {"anything": sent}, strict=False) == sent


@pytest.mark.parametrize(
    ("documented", "default", "valid", "invalid"),
    [
        ("{'a', 'b'}", None, "a", "c"),
        ("datetime.date", None, "2027-01-04", "soon"),
        ("", ["a"], ["b"], [{}]),
        ("", (1, 2), [1, 2, 2.5], ["many"]),
    ],
)
def test_type_is_inferred_from_docstring_or_default(documented, default, valid, invalid):
    def run_tool(x=default):
        return "Accepted."

    run_tool.__doc__ = f"Do it.\n\nParameters\n----------\nx : {documented}\n    Which."
    assert get_return_value(run_tool, {"x": valid}) == "Accepted." and "- x" in get_validation_error(
        run_tool, {"x": invalid}
    )


def test_partially_parsed_documented_type_rejects_nothing():
    def run_tool(x=1):
        """Do it.

        Args:
            x (int or array-like): Which.
        """
        return x

    assert get_return_value(run_tool, {"x": [1, 2]}) == [1, 2]


@pytest.mark.parametrize(("documented", "expected"), [("int", int), ("memoryview", Any), ("None", Any)])
def test_any_parameter_uses_documented_type_that_has_json_form(documented, expected):
    echo = make_echo_function(Any)
    echo.__doc__ = f"Do it.\n\n:type x: {documented}"
    assert get_input_schema(echo) == get_input_schema(make_echo_function(expected))
