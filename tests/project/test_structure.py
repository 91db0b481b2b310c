"""What importing the package does. The import-linter contracts in pyproject.toml check the layers."""

from support.processes import run_python

import toolkit


def test_defining_and_dispatching_import_no_large_dependency():
    code = """if True:
        import sys, typing
        at_start = set(sys.modules)  # coverage brings sqlite3
        import toolkit
        @toolkit.tool
        def f(a: int, b: list[str] | None = None, c: typing.Literal["x", "y"] = "x"): return a
        toolkit.default_registry.definitions()
        assert "pydantic_core" not in sys.modules
        toolkit.Dispatcher([f]).dispatch({"type": "tool_use", "id": "t", "name": "f", "input": {"a": 1}})
        print({"anthropic", "asyncio", "jsonschema", "sqlite3"} & sys.modules.keys() - at_start)
    """
    assert run_python("-c", code).stdout == "set()\n"


def test_every_exported_name_resolves():
    assert [name for name in toolkit.__all__ if not hasattr(toolkit, name)] == []


def test_every_public_name_is_exported():
    names = {name for name in vars(toolkit) if not name.startswith("_")}
    assert names - {"mcp", "openapi", "sdk", "testing"} == set(toolkit.__all__)
