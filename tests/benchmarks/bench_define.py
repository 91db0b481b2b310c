"""From a function to its schema and validator."""

import compileall
import gc
import itertools
import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType

from timing import compare_timings

import toolkit
from toolkit._functions import types

# For each library: its imports, and an expression from a list of functions to their schemas.
LIBRARIES = {
    "toolkit": ("import toolkit", "toolkit.Registry(functions).definitions()"),
    "anthropic": ("import anthropic", "[anthropic.beta_tool(f).to_dict() for f in functions]"),
    "pydantic-ai": ("import pydantic_ai", "[pydantic_ai.Tool(f).tool_def for f in functions]"),
    "openai-agents": ("import agents", "[agents.function_tool(f).params_json_schema for f in functions]"),
    "langchain-core": (
        "from langchain_core.tools import tool",
        "[tool(f, parse_docstring=True).tool_call_schema.model_json_schema() for f in functions]",
    ),
    "fastmcp": ("from fastmcp.tools import Tool", "[Tool.from_function(f).parameters for f in functions]"),
}
DOCSTRING = '''
    """Search the orders of region {n}, newest first.

    Args:
        query: Words to look for in region {n}.
        limit: How many orders to give.
        status: Which orders to consider.
        tags: Keep only orders that have all of these.
    """
'''
LONG_DOCSTRING = '''
    """Search the orders of region {n}, newest first. Only those that the user may see are
    searched, and each is an :class:`~shop.Order`.

    Args:
        query: Words to look for in region {n}. They are matched against the names of the
            products, in any order.
        limit: How many orders to give.
        status: Which orders to consider.
        tags: Keep only orders that have all of these.

    Returns:
        The orders, with their numbers and totals.

    Example:
        >>> search_{n}("kettle")
        [7, 8]
    """
'''
SIMPLE = 'def search_{n}(query: str, limit: int = 10, status: Literal["open", "paid"] = "open", tags: list[str] | None = None):'
VARIED = """def search_{n}(query: str, limit: Annotated[int, Field(ge=1, le={n} + 10)] = 10,
    status: Literal["open", "s{n}"] = "open", tags: list[str] | None = None):"""
NESTED = """
class Address{n}(BaseModel):
    street: str
    city: str
    floor: int | None = None
class Customer{n}(BaseModel):
    name: str
    addresses: list[Address{n}]
def search_{n}(query: Customer{n}, limit: int = 10, status: Literal["open", "paid"] = "open", tags: list[str] | None = None):"""
HEADER = "from typing import Annotated, Literal\n"
PYDANTIC = "from pydantic import BaseModel, Field\n"
_numbers = itertools.count()


def make_startup_runners(signature, preamble=""):
    def make_process_runner(imports, expression):
        source = HEADER + PYDANTIC * (signature != SIMPLE) + (signature + DOCSTRING).format(n=0)
        code = f"{preamble}\n{imports}\n{source}\nfunctions = [search_0]\nassert {expression}"
        return lambda: subprocess.run([sys.executable, "-c", code], check=True)

    return {name: make_process_runner(*library) for name, library in LIBRARIES.items()}


def make_per_tool_measurer(signature, is_cold, docstring=DOCSTRING):
    def measure(library, _):
        module = sys.modules["generated_tools"] = ModuleType("generated_tools")
        numbers = list(itertools.islice(_numbers, 200))
        exec(HEADER + PYDANTIC + "".join((signature + docstring).format(n=n) for n in numbers), vars(module))
        scope = {"functions": [getattr(module, f"search_{n}") for n in numbers]}
        exec(library[0], scope)
        if is_cold:
            types._compile_cached.cache_clear()
        gc.collect()
        gc.freeze()
        start = time.process_time()
        assert len(eval(library[1], scope)) == 200
        return (time.process_time() - start) / 200

    return measure


def main():
    compileall.compile_dir(Path(toolkit.__file__).parent, quiet=1)  # as pip has done for the peers
    compare_timings(
        "New process: import, define one tool, get its schema", make_startup_runners(SIMPLE), rounds=5
    )
    compare_timings(
        "The same, with the SDK imported", make_startup_runners(SIMPLE, "import anthropic"), rounds=3
    )
    compare_timings("The same, with a nested model", make_startup_runners(NESTED), rounds=3)
    # A dispatcher builds the validators, which the peers build along with the schema.
    libraries = LIBRARIES | {
        "toolkit": ("import toolkit", "toolkit.Dispatcher(functions).registry.definitions()")
    }
    for title, signature, is_cold in [
        ("Define a documented 4-parameter tool, among 200: cold cache", SIMPLE, True),
        ("The same: warm cache", SIMPLE, False),
        ("The same, each with a Literal and bounds of its own", VARIED, True),
        ("The same, each with nested models of its own", NESTED, True),
    ]:
        compare_timings(title, libraries, rounds=4, measure=make_per_tool_measurer(signature, is_cold))
    title = "The first, with wrapped prose, a role and an example in its docstring"
    compare_timings(title, libraries, rounds=4, measure=make_per_tool_measurer(SIMPLE, True, LONG_DOCSTRING))
