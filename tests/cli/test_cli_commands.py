import json
import os
import pty
import select
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest
from support.calls import dispatch_sync, make_tool_use
from support.processes import find_free_port, run_python, wait_for_port

from toolkit import Dispatcher
from toolkit.mcp import connect
from toolkit.testing import FakeClaude, call, error

SHOP = '''
    from toolkit import Dispatcher, Injected, default_registry, tool
    print("loading")

    @tool(read_only=True)
    def repeat_text(text: str, user: Injected[str]):
        """Say a text back, with the name of who asked.

        Args:
            text: What to say.
        """
        return f"{user}: {text}"

    @tool(approval=True)
    def refund_order(order: int = 1):
        """Send the money for an order back.

        Args:
            order: The order's number.
        """
        return f"refunded {order}"

    tools = Dispatcher(default_registry, context={"user": "ada"})
'''
VAGUE = '''from toolkit import tool
@tool
def process(x):
    """Gets data."""
'''


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("NO_COLOR", raising=False)
    (tmp_path / "shop.py").write_text(textwrap.dedent(SHOP), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "vague.py").write_text(VAGUE)
    (tmp_path / "crashes.py").write_text("import not_installed")
    (tmp_path / "exits.py").write_text("raise SystemExit(0)")
    (tmp_path / "empty.py").touch()
    (tmp_path / "api.json").write_text('{"openapi": "3.1.0", "paths": {}}')


def run_toolkit(*arguments):
    return run_python("-m", "toolkit", *arguments)


@pytest.mark.parametrize("target", ["shop", "shop.py", "shop:tools", "./shop.py:default_registry"])
def test_schema_prints_definitions_for_each_target_form(target):
    assert [tool["name"] for tool in json.loads(run_toolkit("schema", target).stdout)] == [
        "repeat_text",
        "refund_order",
    ]


def test_file_target_in_a_package_supports_relative_imports(tmp_path):
    (tmp_path / "site_code").mkdir()
    (tmp_path / "site_code/__init__.py").write_text(VAGUE)
    (tmp_path / "site_code/chat.py").write_text("from . import process\ntools = [process]")
    assert [tool["name"] for tool in json.loads(run_toolkit("schema", "site_code/chat.py:tools").stdout)] == [
        "process"
    ]


def test_lazily_imported_dispatcher_is_discovered(tmp_path):
    (tmp_path / "front.py").write_text("lazy from shop import tools\n" + VAGUE)
    assert run_toolkit("call", "front", "repeat_text", '{"text": "hi"}').stdout == "ada: hi\n"


@pytest.mark.parametrize("source", ["not_installed", "crashes", "empty"])
def test_command_exits_with_status_2_when_a_lazy_import_fails(tmp_path, source):
    (tmp_path / "front.py").write_text(f"lazy from {source} import dispatcher\n" + VAGUE)
    process = run_toolkit("schema", "front")
    assert process.returncode == 2
    assert source in process.stderr
    assert process.stdout == ""


@pytest.mark.slow
def test_check_prints_plan_and_findings_and_sets_exit_status():
    clean, vague = run_toolkit("check", "shop"), run_toolkit("check", "vague.py")
    assert clean.returncode == 0
    assert "tools 2/20, optionals 1/24, unions 0/16" in clean.stdout
    assert vague.returncode == 1
    assert "vague.py:2: generic-name process" in vague.stdout
    assert "\x1b" not in vague.stdout
    report = json.loads(run_toolkit("check", "vague", "--json", "--ignore", "generic-name").stdout)
    assert [finding["code"] for finding in report["findings"]] == [
        "vague-description",
        "undescribed-parameter",
    ]
    assert report["plan"][0]["unions"] == 1


@pytest.mark.slow
def test_call_prints_escaped_result_and_requires_approval():
    process = run_toolkit("call", "shop", "repeat_text", '{"text": "\\u001b[2J\\u202e"}')
    assert (process.returncode, process.stdout) == (0, "ada: \\u001b[2J\\u202e\n")
    invalid, unapproved = (
        run_toolkit("call", "shop", "repeat_text"),
        run_toolkit("call", "shop", "refund_order"),
    )
    assert invalid.returncode == unapproved.returncode == 1
    assert "text: is required" in invalid.stdout
    assert "--yes" in unapproved.stdout
    assert run_toolkit("call", "shop", "refund_order", "--yes").stdout == "refunded 1\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["schema", "nope"], "No module named nope"),
        (["check", "nope.py"], "No such file"),
        (["schema", "vague:nope"], "no attribute 'nope'"),
        (["check", "exits"], "exits when imported"),
        (["schema", "empty"], "no @tool functions"),
        (["check", "vague", "--ignore", "nope"], "The codes are"),
        (["call", "vague", "process", "{"], "not valid JSON"),
        pytest.param(["chat", "vague"], "Set ANTHROPIC_API_KEY", marks=pytest.mark.slow),
        (["schema", "no-name"], "not a module name"),
        (["schema", "vague:__name__"], "is a str, not a registry"),
        (["check", "nope.yaml"], "No such file"),
        (["call", "api.json", "list_orders"], "with --base-url"),
        (["check", "api.json", "--header", "X-Key: hunter2"], "such as Authorization=API_TOKEN"),
    ],
)
def test_usage_error_prints_one_line_and_exits_with_status_2(arguments, message):
    process = run_toolkit(*arguments)
    assert process.returncode == 2
    assert message in process.stderr
    assert process.stderr.count("\n") == 1


def test_import_error_prints_only_user_frames():
    text = run_toolkit("schema", "crashes").stderr
    assert 'crashes.py", line 1' in text
    assert "not_installed" in text
    assert "_cli" not in text


def test_help_does_not_import_the_library():
    process = run_python("-X", "importtime", "-m", "toolkit", "--help")
    assert "serve" in process.stdout
    assert "pydantic" not in process.stderr
    assert "toolkit._tools" not in process.stderr


@contextmanager
def open_terminal(*arguments, **environment):
    controller_fd, terminal_fd = pty.openpty()
    command, buffer = [sys.executable, "-m", "toolkit", *arguments], bytearray()

    def expect(text, reply=""):
        """Return the output before `text`, and then type `reply`."""
        while text.encode() not in buffer:
            assert select.select([controller_fd], [], [], 60)[0], buffer
            buffer.extend(os.read(controller_fd, 4096))
        before, _, buffer[:] = buffer.partition(text.encode())
        os.write(controller_fd, reply.encode())
        return before.decode()

    with subprocess.Popen(
        command, stdin=terminal_fd, stdout=terminal_fd, stderr=terminal_fd, env=os.environ | environment
    ) as process:
        try:
            yield expect
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(controller_fd)
            os.close(terminal_fd)


@pytest.mark.parametrize("no_color", ["", "1"])
@pytest.mark.slow
def test_chat_prompts_for_each_approval_and_escapes_output(no_color):
    fake = FakeClaude(
        error(400, "Bad."), [call("refund_order", order=7), call("refund_order", order=8)], "Done\x1b[2J."
    )
    settings = {"ANTHROPIC_API_KEY": "dummy", "NO_COLOR": no_color}
    with fake.serve() as url, open_terminal("chat", "shop", ANTHROPIC_BASE_URL=url, **settings) as expect:
        assert ("\x1b[" in expect("> ", reply="Hello\n")) == (not no_color)
        expect("Bad.")
        expect("> ", reply="Refund both\n")
        assert '{"order":7}' in expect("[y/n] ", reply="y\n")
        assert '{"order":8}' in expect("[y/n] ", reply="n\n")
        assert "refunded 7" in expect("Done\\u001b[2J.")
        expect("> ", reply="\x04")
    assert [bool(result.get("is_error")) for result in fake.results] == [False, True]


SLOW = """
import time
from toolkit import progress, tool

@tool
def export():
    progress("1 of 2")
    progress("2 of\\n2\\x1b[2J")
    time.sleep(0.1)
"""


@pytest.mark.slow
def test_chat_shows_progress_on_one_line(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    with (
        FakeClaude(call("export"), "Done.").serve() as url,
        open_terminal(
            "chat", str(tmp_path / "slow.py"), ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="dummy"
        ) as expect,
    ):
        expect("> ", reply="Go\n")
        assert "\r\x1b[K  export: 1 of 2\r\x1b[K  export: 2 of 2\\u001b[2J\r\x1b[K" in expect("Done.")
        expect("> ", reply="\x04")


API = """openapi: 3.1.0
paths:
  /messages:
    post:
      operationId: messages.send
      description: %s
      requestBody: {content: {application/json: {schema: {type: object}}}}
"""


@pytest.mark.slow
def test_openapi_target_supports_check_and_call(tmp_path):
    (path := tmp_path / "api.yaml").write_text(API % ("Words. " * 1000))
    assert "api.yaml:5: very-large messages_send" in run_python("-m", "toolkit", "check", path).stdout
    request = json.dumps({"body": {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}})
    with FakeClaude("Hello.").serve() as url:  # any HTTP server would do
        command = [
            "-m",
            "toolkit",
            "call",
            path,
            "messages.send",
            request,
            "--base-url",
            url,
            "--header",
            "X-Key=KEY",
        ]
        assert "is not set" in run_python(*command).stderr
        assert "--yes" in run_python(*command, env=os.environ | {"KEY": "k"}).stdout
        assert "Hello." in run_python(*command, "--yes", env=os.environ | {"KEY": "k\n"}).stdout


APPLICATION = """
from contextlib import asynccontextmanager
from fastapi import FastAPI

@asynccontextmanager
async def run_lifespan(app):
    print("starting")
    yield
    print("stopping")

app = FastAPI(lifespan=run_lifespan)

@app.delete("/orders/{number}")
def delete_order(number: int):
    return {"deleted": number}
"""


@pytest.mark.slow
def test_check_of_application_reports_write_without_approval(tmp_path):
    (tmp_path / "orders.py").write_text(APPLICATION)
    report = json.loads(run_toolkit("check", "orders:app", "--json").stdout)
    assert report["plan"][0]["guards"]["approval"] is None
    assert [finding["code"] for finding in report["findings"]] == ["unapproved-destructive"]


@pytest.mark.slow
def test_call_of_application_requires_approval_and_keeps_lifespan_output_off_stdout(tmp_path):
    (tmp_path / "orders.py").write_text(APPLICATION)
    arguments = ["call", "orders:app", "delete_order", '{"number": 7}']
    assert "--yes" in run_toolkit(*arguments).stdout
    process = run_toolkit(*arguments, "--yes")
    assert process.stdout == '{"deleted":7}\n'
    assert process.stderr == "starting\nstopping\n"


def test_missing_extra_prints_the_install_command(tmp_path):
    (tmp_path / "no_mcp.py").write_text("import sys\nsys.modules['mcp'] = None\n" + VAGUE)
    process = run_toolkit("serve", "no_mcp")
    assert process.returncode == 2
    assert process.stderr.endswith("Run: pip install 'claude-toolkit[mcp]'\n")


def test_version_option_prints_the_version():
    assert run_python("-m", "toolkit", "--version").stdout.startswith("toolkit 0.")


GUARDED = """
    from toolkit import Injected, tool

    def owns(order, user):
        return user == "ada"

    @tool(approval=True, untrusted=True, allow=owns, hide=["force", "debug"], reveal=["password"])
    def refund_order(order: int, db: Injected[str], audit: Injected[str], force=False, debug=False):
        return f"refunded {order} in {db}"
"""


def test_check_shows_the_guards_in_a_stable_order(tmp_path):
    (tmp_path / "guarded.py").write_text(textwrap.dedent(GUARDED))
    [row] = json.loads(run_toolkit("check", "guarded", "--json").stdout)["plan"]
    assert list(row["guards"].items()) == [
        ("approval", True),
        ("read_only", False),
        ("untrusted", True),
        ("injected", ["audit", "db"]),
        ("hidden", ["debug", "force"]),
        ("allow", ["owns(order, user)"]),
        ("reveal", ["password"]),
    ]
    expected = "approval; untrusted; injected audit, db; hidden debug, force; allow owns(order, user); reveal password"
    assert f"guards: {expected}\n" in run_toolkit("check", "guarded").stdout


@pytest.mark.parametrize(
    "user, status, output", [("ada", 0, "refunded 7 in main"), ("bob", 1, "Refused: the user is not allowed")]
)
def test_call_passes_context_to_injection_and_allow(tmp_path, user, status, output):
    (tmp_path / "guarded.py").write_text(textwrap.dedent(GUARDED))
    context = json.dumps({"user": user, "db": "main", "audit": ""})
    process = run_toolkit("call", "guarded", "refund_order", '{"order": 7}', "--yes", "--context", context)
    assert process.returncode == status
    assert output in process.stdout


@pytest.mark.parametrize("context", ["user=ada", "[]"])
def test_context_that_is_not_a_json_object_is_a_usage_error(context):
    process = run_toolkit("call", "shop", "repeat_text", "--context", context)
    assert process.returncode == 2
    assert "toolkit: --context" in process.stderr


def test_module_with_two_registries_is_ambiguous(tmp_path):
    source = "from toolkit import Registry\nfirst = alias = Registry()\nsecond = Registry()"
    (tmp_path / "two.py").write_text(source)
    assert "Use one of: two:alias, two:second" in run_toolkit("schema", "two").stderr


def test_file_named_like_a_standard_module_is_loaded_by_path(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/json.py").write_text(VAGUE)
    assert [tool["name"] for tool in json.loads(run_toolkit("schema", "code/json.py").stdout)] == ["process"]


def test_check_shows_conditional_and_disabled_approval(tmp_path):
    (tmp_path / "approvals.py").write_text(
        "from toolkit import tool\n"
        "def is_large(call): ...\n"
        "@tool(approval=is_large)\ndef pay(): ...\n"
        "@tool(approval=False)\ndef ping(): ...\n"
    )
    output = run_toolkit("check", "approvals", "--model", "claude-opus-5-6").stdout
    assert "guards: approval if is_large\n" in output
    assert "guards: approval disabled\n" in output
    assert "tools 2/256, optionals 0 (no limit)" in output


def test_check_reports_definition_error_raised_on_import(tmp_path):
    (tmp_path / "typo.py").write_text("from toolkit import tool\ntool(aproval=True)")
    process = run_toolkit("check", "typo")
    assert process.returncode == 1
    assert "typo:0: definition-error Unknown tool option aproval" in process.stdout


def test_port_out_of_range_is_a_usage_error():
    assert run_toolkit("serve", "shop", "--http", "70000").returncode == 2


@pytest.mark.slow
def test_serve_over_http_sends_a_tools_output_to_stderr(tmp_path):
    (tmp_path / "prints.py").write_text(VAGUE + "    print('processing', flush=True)")
    port = find_free_port()
    command = [sys.executable, "-m", "toolkit", "serve", "prints", "--http", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for_port(port)
            with connect(f"http://127.0.0.1:{port}/mcp") as registry:
                dispatch_sync(Dispatcher(registry), make_tool_use("process", {"x": "1"}))
        finally:
            process.terminate()
        _, stderr = process.communicate(timeout=60)
    assert "processing" in stderr
