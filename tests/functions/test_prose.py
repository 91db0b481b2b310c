"""Cleaning a docstring: every sentence is kept, and marked Python and markup are removed."""

import enum
import inspect
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel, Field
from support.calls import get_input_schema, make_echo_function
from surveys.survey_definitions import find_lost_lines, read_docstrings

from toolkit import Tool


def build_definition(docstring):
    function = make_echo_function(int)
    function.__doc__ = docstring
    return Tool(function).definition


def clean_paragraph(text):
    """Return the description of `text`, written between two sentences."""
    description = build_definition(f"Start.\n\n{text}\n\nEnd.")["description"]
    return description.removeprefix("Start.\n\n").removesuffix("End.").rstrip("\n")


@pytest.mark.parametrize(
    "text",
    [
        ">>> refund(7)\n{'ok': True}",
        ">>> for n in (1, 2):\n...     refund(n)\nTraceback (most recent call last):\n  ...\nKeyError: 1",
        "Example:\n    >>> refund(7)\n\n    >>> refund(8)",
        "Examples:\n    Basic use:\n        >>> refund(7)",
        "Example::\n\n    >>> refund(7)",
        "```\n>>> refund(7)\n```",
        "**Example:**\n\n```python\nrefund(7)\n\nIt is not prose.\n```",
        ".. code-block:: python\n    :caption: Example\n\n    refund(7)",
        ".. code:: py\n\n    refund(7)\n\n.. code-block:: text\n    :caption: Output\n\n    done",
        ".. rubric:: Example\n\n.. doctest::\n\n    >>> refund(7)",
        ".. versionadded:: 1.2",
        ":rtype: :class:`Order` or\n    None",
    ],
)
def test_marked_python_and_metadata_are_removed(text):
    assert clean_paragraph(text) == ""


@pytest.mark.parametrize(
    "text",
    [
        "- one\n- two\n  - inside",
        "1. Find the order.\n2. Refund it.",
        "Find the order\nRefund it",
        "States:\n    open\n    paid",
        "open: not paid yet\npaid: ready to ship.",
        "=====  =====\nState  Means\n=====  =====\nopen   new\n=====  =====",
        "| State | Means |\n|---|---|\n| open | It has not been paid for, and may still be changed. |",
        "```sql\nselect number, total, customer, status from orders where\ntotal > 5 -- :a:`b`.\n```",
        '```\n{"status": "open",\n "limit": 5}\n```',
        "```\nSUM(A1)\n```",
        "Usage:\n    from shop import refund\n    refund(7)",
        "```\nshop.refund(7)\n```",
        "Example:\n    histogram_quantile(0.9, rate(http_seconds_bucket))",
        "```promql\nsum_over_time(up)\n```",
        "```sh\npython -m shop\n```",
        "```\n" + ">" * 72 + "\n\nConflict marker.\n```",
        '.. code-block:: yaml\n\n    run:\n      shop.refund(7)\n\n\n\n    then: "[a](https://b)"',
        'Such as:\n    status = "open"',
        "Write `[words](https://example.com)`, `__init__` or ``:a:`b` ``, and read a[0][1].",
        "```python\nThis fence is never closed.",
    ],
)
def test_lists_tables_and_unmarked_code_are_unchanged(text):
    assert clean_paragraph(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A :py:class:`~shop.Order`, from :func:`shop.find`.", "A Order, from shop.find."),
        ("See :ref:`the\nguide <refunds>`.", "See the guide."),
        ("See `the guide <https://example.com>`_ or `<https://b.c>`__.", "See the guide or https://b.c."),
        ("See [the guide](https://example.com/a_(b)) or [`find`][shop.find].", "See the guide or `find`."),
        ("It is slow, and\nmay fail.\n\nTry again.", "It is slow, and may fail.\n\nTry again."),
        ("- One, which\n  wraps.\n- Two.", "- One, which wraps.\n- Two."),
        ("Returns:\n    The order, or\n    nothing.", "Returns: The order, or nothing."),
        ("Notes\n-----\nIt is slow.", "Notes:\nIt is slow."),
        (".. warning::\n\n    There is no undo.", "Warning: There is no undo."),
        (".. deprecated:: 2.0\n    Use cancel.", "Deprecated in 2.0: Use cancel."),
        (".. versionadded:: 2.0\n    It takes euros.", "Added in 2.0: It takes euros."),
        (
            "Filter like this::\n\n    state:open and\n    total>5.",
            "Filter like this:\n\n    state:open and\n    total>5.",
        ),
        ("Example:\n    Refund it whole.\n\n    >>> refund(7)", "Example: Refund it whole."),
        ("Examples\n--------\n>>> refund(7)\n\nNotes\n-----\nNo undo.", "Notes:\nNo undo."),
        ("Examples\n--------\n>>> refund(7)\n\nIt is slow.", "Examples:\n\nIt is slow."),
        ("# Refunds it in full\n>>> refund(7)\n\n# Notes", "# Refunds it in full\n\n# Notes"),
        (">>> refund(7)\nTrue\nThere is no undo.", "There is no undo."),
        (">>> refund(7)\n:returns: the order", ":returns: the order"),
        ("Example::\n\n    order = find(7)", "Example:\n\n    order = find(7)"),
        ("\b\nfirst do this\nthen that.", "first do this\nthen that."),
    ],
)
def test_markup_is_simplified_and_wrapped_lines_are_joined(text, expected):
    assert clean_paragraph(text) == expected


@pytest.mark.parametrize(
    "header", ["Args:\n    x: ", ":param x: ", "Parameters\n----------\nx : int\n        "]
)
def test_parameter_entry_keeps_python_and_lists(header):
    lines = ["An :class:`Order`, found", "like this.", "", ">>> find(7)", "7", "", "1. Open.", "2. Paid."]
    definition = build_definition("Do.\n\n" + header + "\n        ".join(lines))
    expected = "An Order, found like this.\n\n>>> find(7)\n7\n\n1. Open.\n2. Paid."
    assert definition["input_schema"]["properties"]["x"]["description"] == expected


MARKUP_DOCSTRING = "An :class:`Order`, as\nit is.\n\n>>> find(7)"


@pytest.mark.parametrize("strict", [None, False])
@pytest.mark.parametrize(
    "make_class",
    [
        lambda: type("Inner", (BaseModel,), {"__doc__": MARKUP_DOCSTRING}),
        lambda: dataclass(type("Inner", (), {"__doc__": MARKUP_DOCSTRING})),
        lambda: TypedDict("Inner", {"a": int}),
        lambda: enum.Enum("Inner", {"A": "a"}),
    ],
)
def test_class_docstring_is_cleaned(make_class, strict):
    cls = make_class()
    cls.__doc__ = MARKUP_DOCSTRING
    assert "'An Order, as it is.'" in repr(get_input_schema(make_echo_function(list[cls]), strict=strict))


def test_explicit_description_is_unchanged():
    class Inner(BaseModel, json_schema_extra={"description": MARKUP_DOCSTRING}):
        """Other words."""

        a: int = Field(description=MARKUP_DOCSTRING)

    def run_tool(x: Annotated[int, Field(description=MARKUP_DOCSTRING)], y: Inner):
        pass

    assert repr(Tool(run_tool, description=MARKUP_DOCSTRING).definition).count(repr(MARKUP_DOCSTRING)) == 4


def test_no_prose_is_lost_from_the_standard_library():
    directory = Path(inspect.__file__).parent
    modules = ["difflib", "fractions", "inspect", "ipaddress", "json/__init__", "statistics", "textwrap"]
    docstrings = read_docstrings(directory / f"{name}.py" for name in modules)
    results = [find_lost_lines(*entry) for entry in docstrings.items()]
    assert sum(checked for _, checked in results) > 500
    assert [line for lost, _ in results for line in lost] == []


FRAGMENTS = [
    "It is sentence {n}, which\ngoes on with :func:`shop.find` here.",
    "Args:\n    x: It is entry {n}, and\n        it wraps around too.",
    ":param x: It is entry {n}.\n:rtype: int",
    "Warning:\n    It is warning {n}.",
    ".. note:: It is note {n}.",
    ".. versionadded:: 1.{n}\n    It is news {n}.",
    "- It is item {n}.\n- It is the next one.",
    "Examples\n--------",
    "Example:",
    ">>> shop.find({n})\n{n}",
    "```python\nshop.find({n})\n```",
    "It is shown as number {n}::\n\n    shop.find({n})",
]


@pytest.mark.parametrize("seed", range(10))
def test_no_prose_is_lost_in_any_order_of_fragments(seed):
    rng = random.Random(seed)
    for _ in range(40):
        fragments = [fragment.format(n=n) for n, fragment in enumerate(rng.choices(FRAGMENTS, k=6))]
        docstring = "Start." + "".join(
            rng.choice(["\n", "\n\n", "\n\n"]) + fragment for fragment in fragments
        )
        assert find_lost_lines(docstring, ["x"])[0] == [], docstring


def test_survey_reports_lost_line():
    assert find_lost_lines("Start.\n\nArgs:\n    self: It is never sent.", [])[0] == ["It is never sent"]


def test_enum_docstring_precedes_member_names():
    class Priority(enum.IntEnum):
        """How soon."""

        URGENT = 1
        LOW = 2

    assert (
        get_input_schema(make_echo_function(Priority))["properties"]["x"]["description"]
        == "How soon. 1 = URGENT, 2 = LOW."
    )
