"""Every code block of the manual runs. `.ci/run` runs the README's two shell commands."""

import importlib
import re
import shlex

import pytest
from support.manual import assert_page_runs, find_code_blocks, make_page_params
from support.paths import ROOT
from support.processes import run_python

from toolkit._lint.check import CODES
from toolkit._options import Options

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "text"), make_page_params({page.name: read_page(page) for page in PAGES}))
def test_page_examples_run_with_the_displayed_output(name, text, tmp_path, request):
    assert_page_runs(name, text, tmp_path, request)
    for session in find_code_blocks(text, "console"):
        command, _, output = session.removeprefix("$ ").partition("\n")
        assert run_python("-m", *shlex.split(command), cwd=tmp_path).stdout == output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual_links_resolve_to_existing_targets(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", read_page(page)):
        headings = re.findall(r"^#+ (.*)", read_page(page.parent / target), re.MULTILINE)
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]


def test_every_public_name_is_in_the_reference():
    modules = ["toolkit", "toolkit.testing", "toolkit.openapi", "toolkit.mcp", "toolkit.sdk"]
    names = {name for module in modules for name in importlib.import_module(module).__all__}
    assert names | Options.__optional_keys__ <= set(re.findall(r"\w+", read_page("docs/reference.md")))
    assert all(f"`{code}`" in read_page("docs/command.md") for code in CODES)


def test_architecture_page_names_real_files():
    paths = re.findall(r"`([\w./]+\.py)`", read_page("docs/architecture.md"))
    directories = [ROOT, ROOT / "toolkit", ROOT / "toolkit/_dispatch", ROOT / "tests/properties"]
    assert (
        paths
        and [path for path in paths if not any((directory / path).exists() for directory in directories)]
        == []
    )
