"""Paths of the checkout, and of the optional shared directory beside it."""

import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def load_schema_checker():
    path = SHARED / "check_tools.py"
    if not path.exists():
        pytest.skip("the shared directory is absent")
    spec = importlib.util.spec_from_file_location("check_tools", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.problems
