"""The protocol's own conformance scenarios and reference servers, from npm. They need Node.js 26."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from processes import PROTOCOL_MODES, HttpServer
from support.calls import call_tool, dispatch_sync, make_tool_use
from support.processes import require_program, wait_until

from toolkit import Dispatcher
from toolkit.mcp import connect

pytestmark = pytest.mark.heavy
PACKAGES = ["conformance@0.1.16", "server-everything@2026.8.31", "server-memory@2026.8.31"]
# Excluded: audio, which Claude doesn't support, and sampling and logging, which toolkit doesn't use.
SCENARIOS = """
    server-initialize ping tools-list tools-call-simple-text tools-call-image tools-call-embedded-resource
    tools-call-mixed-content tools-call-error tools-call-with-progress tools-call-elicitation
    json-schema-2020-12 dns-rebinding-protection
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def bin_directory(tmp_path_factory):
    require_program("npm")
    directory = tmp_path_factory.mktemp("npm")
    packages = [f"@modelcontextprotocol/{name}" for name in PACKAGES]
    subprocess.run(
        ["npm", "install", "--silent", "--ignore-scripts", "--prefix", directory, *packages], check=True
    )
    return directory / "node_modules/.bin"


@pytest.fixture(scope="module")
def conformance_server():
    script = Path(__file__).with_name("conformance_server.py")
    with HttpServer(lambda port: ([sys.executable, script, str(port)], None)) as server:
        yield server


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_server_passes_conformance_scenario(bin_directory, conformance_server, scenario, tmp_path):
    command = [
        bin_directory / "conformance",
        "server",
        "--url",
        conformance_server.url,
        "--scenario",
        scenario,
    ]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert process.returncode == 0 and " 0 failed" in process.stdout, process.stdout[-2000:]


def call_echo(tools):
    return call_tool(tools["echo"], {"message": "Hello"})


def kill_during_call(tools, kill):
    """Return the outcome of a call whose server is killed once it has reported progress."""
    reports, outcomes = [], []
    hooks = {
        "on_progress": lambda call, text: reports.append(text),
        "on_result": lambda _, outcome: outcomes.append(outcome),
    }
    tool_use = make_tool_use("trigger-long-running-operation", {"duration": 30, "steps": 300})
    with ThreadPoolExecutor() as pool:
        future = pool.submit(dispatch_sync, Dispatcher(tools, **hooks), tool_use)
        wait_until(lambda: reports)
        kill()
        future.result(20)
    return outcomes[0]


@pytest.mark.parametrize("mode", PROTOCOL_MODES)
def test_client_reconnects_to_reference_server_over_http(bin_directory, mode):
    def create_command(port):
        # By default it listens on every address.
        loopback = Path(__file__).with_name("loopback.cjs")
        command = ["node", "--require", loopback, bin_directory / "mcp-server-everything", "streamableHttp"]
        return command, {"PATH": os.environ["PATH"], "PORT": str(port)}

    with HttpServer(create_command) as server, connect(Client(server.url, mode=mode)) as tools:
        assert call_echo(tools).content == "Echo: Hello" and not tools.skipped
        server.kill(), server.start()
        assert call_echo(tools).content == "Echo: Hello"
        assert kill_during_call(tools, server.kill).status == "unknown"
        assert call_echo(tools).status == "not_run"
        server.start()
        assert call_echo(tools).content == "Echo: Hello"


def create_killable_command(program, directory, **environment):
    """Return the command for a stdio server, and a function that kills it."""
    arguments = ["-c", f'echo $$ > "{directory}/pid" && exec "{program}"']

    def kill():
        os.kill(int((directory / "pid").read_text()), signal.SIGKILL)
        time.sleep(0.3)

    return StdioServerParameters(command="sh", args=arguments, env=environment), kill


@pytest.mark.parametrize("mode", PROTOCOL_MODES)
def test_client_restarts_reference_server_over_stdio(bin_directory, tmp_path, mode):
    command, kill = create_killable_command(bin_directory / "mcp-server-everything", tmp_path)
    with connect(Client(command, mode=mode)) as tools:
        kill()
        assert call_echo(tools).content == "Echo: Hello"
        assert kill_during_call(tools, kill).status == "unknown"
        assert call_echo(tools).content == "Echo: Hello"


def test_stored_data_is_readable_after_server_restart(bin_directory, tmp_path):
    command, kill = create_killable_command(
        bin_directory / "mcp-server-memory", tmp_path, MEMORY_FILE_PATH=str(tmp_path / "graph")
    )
    entity = {"name": "kettle", "entityType": "product", "observations": ["It leaks."]}
    with connect(command) as tools:
        assert call_tool(tools["create_entities"], {"entities": [entity]}).status == "ok"
        kill()
        assert call_tool(tools["read_graph"], {}).content.count("It leaks.") == 1
