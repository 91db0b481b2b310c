"""The public API under type checkers and under runtime introspection."""

import importlib
import inspect
import json
import re
import sys
import typing

import pytest
from support.paths import ROOT
from support.processes import run_python


@pytest.fixture
def checked_paths(tmp_path):
    """Return `typed_usage.py` and the manual's loop, for `client.messages` and for `client.beta.messages`."""
    page = (ROOT / "docs/dispatching.md").read_text()
    code_blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    loop = next(code for code in code_blocks if "client.messages.create" in code)
    assert not re.search(r"\b(cast|Any|ignore)\b", loop)
    beta_loop = loop.replace("client.messages", "client.beta.messages")
    beta_loop = beta_loop.replace("anthropic.types", "anthropic.types.beta")
    beta_loop = beta_loop.replace("MessageParam", "BetaMessageParam")
    (tmp_path / "loop.py").write_text(loop)
    (tmp_path / "beta_loop.py").write_text(beta_loop)
    return [str(tmp_path / "loop.py"), str(tmp_path / "beta_loop.py"), "tests/typed_usage.py"]


@pytest.mark.slow
def test_mypy_strict_accepts_documented_usage(checked_paths, tmp_path):
    options = ["--strict", "--follow-imports=silent", f"--cache-dir={tmp_path / 'cache'}"]
    process = run_python("-m", "mypy", *options, *checked_paths, cwd=ROOT, timeout=280)
    assert process.returncode == 0, process.stdout


@pytest.mark.heavy
def test_pyright_accepts_documented_usage(checked_paths, tmp_path):
    config_path = tmp_path / "pyrightconfig.json"
    config = {"extraPaths": [str(ROOT)], "strict": ["loop.py", "beta_loop.py"]}
    config_path.write_text(json.dumps(config))
    # With `--outputjson`, the wrapper does not query PyPI for a newer version.
    options = ["--outputjson", "--project", str(config_path), "--pythonpath", sys.executable]
    process = run_python("-m", "pyright", *options, *checked_paths, cwd=ROOT, timeout=280)
    assert process.returncode == 0, process.stdout + process.stderr
    assert json.loads(process.stdout)["summary"]["filesAnalyzed"] == len(checked_paths)


def iter_public_callables(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isfunction(value):
            yield value
        elif inspect.isclass(value):
            yield value
            for member_name, member in inspect.getmembers(value):
                is_public = member_name == "__init__" or not member_name.startswith("_")
                is_function = inspect.isfunction(member) or inspect.ismethod(member)
                if is_public and is_function and member.__module__.startswith("toolkit"):
                    yield member


@pytest.mark.parametrize("suffix", ["", ".mcp", ".openapi", ".sdk", ".testing"])
def test_public_annotations_resolve_at_runtime(suffix):
    for function in iter_public_callables(importlib.import_module(f"toolkit{suffix}")):
        hints = typing.get_type_hints(function)
        if not inspect.isclass(function):
            assert set(inspect.signature(function).parameters) - {"self"} <= hints.keys(), function
