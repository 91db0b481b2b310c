"""Tools that run in a subinterpreter, which can't import pydantic."""

import itertools
from concurrent import interpreters

from toolkit import ToolError, tool


@tool
def check_interpreter():
    """Report whether this is the main interpreter."""
    return {"is_main": interpreters.get_current().id == interpreters.get_main().id}


async def return_async():
    return {"n": 1}


def yield_rows():
    yield {"n": 1}


async def yield_rows_async():
    yield {"n": 1}


def yield_forever():
    yield from itertools.count()


def raise_tool_error():
    raise ToolError("No such order.")
