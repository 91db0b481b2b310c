"""When plugins load, and what they import."""

import base64
import json
import os

import pytest
from support.calls import call_tool
from support.processes import run_python

from toolkit import Tool

pytestmark = pytest.mark.heavy

PNG = b"\x89PNG\r\n\x1a\n"
IMAGE_BLOCK = {
    "type": "image",
    "source": {"type": "base64", "media_type": "image/png", "data": base64.b64encode(PNG).decode()},
}
PRELUDE = """
import sys
from toolkit import Dispatcher, Tool

def print_result(value):
    block = {"type": "tool_use", "id": "toolu_1", "name": "f", "input": {}}
    print(Dispatcher([Tool(lambda: value, name="f")]).dispatch(block)["content"][0]["content"])
"""


def run_script(source):
    process = run_python("-c", PRELUDE + source)
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def get_content(value):
    return call_tool(Tool(lambda: value, name="f"), {}).content


def test_library_imported_after_first_call_is_supported():
    source = "print_result([1]); import numpy; print_result(numpy.arange(2))"
    assert run_script(source) == ["[1]", "[0,1]"]


def test_plugin_imports_no_other_library_of_its_module():
    source = """
import pyarrow
print_result(pyarrow.nulls(1))
print(sorted({"dask", "duckdb", "polars"} & sys.modules.keys()))
"""
    assert run_script(source) == ["[null]", "[]"]


def test_application_module_named_git_is_not_treated_as_gitpython():
    source = """
import dataclasses, types
git = sys.modules["git"] = types.ModuleType("git")
git.Commit = dataclasses.make_dataclass("Commit", ["sha"], module="git")
print_result(git.Commit("a1"))
"""
    assert run_script(source) == ['{"sha":"a1"}']


def test_call_succeeds_while_another_thread_imports_an_orm():
    source = """
import dataclasses, importlib, threading, time
thread = threading.Thread(target=importlib.import_module, args=["sqlalchemy.orm"])
thread.start()
while "sqlalchemy.orm" not in sys.modules:
    time.sleep(0.001)
print_result(dataclasses.make_dataclass("Point", ["x"])(1))
"""
    assert run_script(source) == ['{"x":1}']


def test_freezer_finds_every_plugin_module():
    """A freezer bundles only the modules that an import statement names."""
    import dis
    import pkgutil

    from toolkit import _integrations

    imported = set()
    for module in pkgutil.iter_modules(_integrations.__path__, "toolkit._integrations."):
        code = module.module_finder.find_spec(module.name).loader.get_code(module.name)
        steps = [step for step in dis.get_instructions(code) if step.opname.startswith("IMPORT_")]
        imported |= {step.argval.rpartition(".")[2] for step in steps}
    names = {module.name for module in pkgutil.iter_modules(_integrations.__path__)}
    assert names - imported == {"plugins"}


def test_every_registered_path_of_an_installed_library_is_a_class():
    source = """
import pkgutil
from django.conf import settings
from toolkit import _extensions

settings.configure()
for load_plugin in _extensions.PLUGINS.values():
    load_plugin()
registries = [value for value in vars(_extensions).values() if isinstance(value, _extensions.ClassRegistry)]
for path in [path for registry in registries for path in registry]:
    package = path.partition(".")[0]
    assert package in _extensions.PLUGINS, path
    try:
        cls = pkgutil.resolve_name(":".join(path.rsplit(".", 1)))
    except ModuleNotFoundError as error:
        assert error.name == "google.protobuf" or "." not in error.name, path
    else:
        assert package in map(_extensions.get_package, cls.__mro__), path
        print(path)
"""
    assert "sqlalchemy.orm.Session" in run_script(source)


def test_unsupported_asgiref_is_an_error_that_names_the_upgrade():
    source = "import asgiref, django; asgiref.__version__ = '3.11.0'; print_result(1)"
    process = run_python("-c", PRELUDE + source)
    assert "pip install 'asgiref>=3.12'" in process.stderr


def test_mcp_content_becomes_content_blocks():
    from mcp_types import ImageContent, TextContent

    image = ImageContent(type="image", data=base64.b64encode(PNG).decode(), mime_type="image/png")
    content = get_content([TextContent(type="text", text="A chart"), image])
    assert content == [{"type": "text", "text": "A chart"}, IMAGE_BLOCK]


@pytest.mark.parametrize("module", ["mcp.server.mcpserver", "fastmcp.utilities.types"])
def test_mcp_server_image_becomes_image_block(module):
    assert get_content(pytest.importorskip(module).Image(data=PNG, format="png")) == [IMAGE_BLOCK]


def test_pygithub_object_gives_fetched_data_without_request(monkeypatch):
    github = pytest.importorskip("github")
    client = github.Github(auth=github.Auth.Token("dummy"), base_url="http://127.0.0.1:9")
    monkeypatch.setattr(client.requester, "requestJsonAndCheck", lambda *_, **__: pytest.fail("Request sent"))
    data = {"id": 1, "name": "shop", "url": "http://127.0.0.1:9/repos/ada/shop"}
    repository = github.Repository.Repository(client.requester, {}, data, completed=False)
    assert json.loads(get_content(repository)) == data


def test_gitpython_commit_gives_metadata_and_parent_shas(tmp_path):
    import git

    if git.Git().version_info < (2, 46) and not os.environ.get("CI"):
        pytest.skip("GitPython needs git 2.46")
    author, date = git.Actor("Ada", "ada@example.test"), "2026-01-02T03:04:05 +0000"
    with git.Repo.init(tmp_path) as repository:
        parent = repository.index.commit("First", author=author, committer=author)
        commit = repository.index.commit("Second", author=author, committer=author, author_date=date)
        commits = json.loads(get_content(repository.iter_commits()))
    assert commits[0] == {
        "hexsha": commit.hexsha,
        "author": {"name": "Ada", "email": "ada@example.test"},
        "date": "2026-01-02T03:04:05Z",
        "message": "Second",
        "parents": [parent.hexsha],
    }


def test_gitpython_commits_are_loaded_only_up_to_the_size_limit(tmp_path):
    import git

    if git.Git().version_info < (2, 46) and not os.environ.get("CI"):
        pytest.skip("GitPython needs git 2.46")
    author = git.Actor("Ada", "ada@example.test")
    with git.Repo.init(tmp_path) as repository:
        commit = repository.index.commit("First", author=author, committer=author)
        commits = (git.Commit(repository, commit.binsha) for _ in range(1000))
        produced = []
        tool = Tool(
            lambda: (produced.append(item) or item for item in commits), name="f", max_result_chars=500
        )
        assert "First" in call_tool(tool, {}).content
    assert len(produced) < 10
