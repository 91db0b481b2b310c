"""Runs the code blocks of a page of the manual, offline."""

import os
import re
import sqlite3
from contextlib import closing

import pytest

from support.processes import run_python
from toolkit.testing import FakeClaude, call

_HEAVY_PAGES = ("django", "fastapi", "flask", "many-machines", "sqlalchemy")
_README_DATABASE = """
CREATE TABLE customers AS SELECT 1 AS id, 'ada@example.com' AS email;
CREATE TABLE orders AS SELECT 7 AS id, 19.9 AS total, 1 AS customer, 0 AS paid;
"""
_EXPECTED_WARNINGS = (
    r".*(The API rejected a request; retrying|is hidden from Claude|can't be shown to Claude).*\n"
)


def find_code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def make_page_params(texts_by_name):
    """Return a `(name, text)` parameter set for each page that has Python code."""
    return [
        pytest.param(name, text, id=name, marks=[pytest.mark.heavy] * (name[:-3] in _HEAVY_PAGES))
        for name, text in texts_by_name.items()
        if find_code_blocks(text, "python")
    ]


def assert_page_runs(name, text, directory, request):
    """Run the page's Python blocks as one script in `directory`."""
    source = "\n".join(find_code_blocks(text, "python"))
    file_name = re.match(r"# (\w+\.py)", source)
    script = directory / (file_name[1] if file_name else "page.py")
    script.write_text(source, encoding="utf-8")
    if name == "README.md":
        with closing(sqlite3.connect(directory / "shop.db")) as database:
            database.executescript(_README_DATABASE)
    fake = FakeClaude(call("unpaid_orders", customer="ada@example.com"), "19.90")
    with fake.serve() as base_url:
        process = run_python(script, cwd=directory, env=_build_environment(source, base_url, request))
    assert re.sub(_EXPECTED_WARNINGS, "", process.stderr) == ""
    assert process.returncode == 0
    if name == "README.md":
        assert fake.results[0]["content"] == '{"columns":["id","total"],"rows":[[7,19.9]]}'


def _build_environment(source, base_url, request):
    environment = os.environ | {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": base_url}
    if "REDIS_URL" in source:
        environment["REDIS_URL"] = f"redis://127.0.0.1:{request.getfixturevalue('redis_port')}"
    if "DATABASE_URL" in source:
        environment["DATABASE_URL"] = request.getfixturevalue("conninfo")
    return environment
