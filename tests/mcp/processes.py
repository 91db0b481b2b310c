"""Servers in subprocesses, on loopback."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from support.processes import find_free_port, wait_for_port

TICKET_SERVER_COMMAND = [sys.executable, str(Path(__file__).with_name("ticket_server.py"))]
PROTOCOL_MODES = ["auto", "legacy"]  # 2026-07-28, and the versions with a handshake


class HttpServer:
    """`create_command` accepts the port, and returns the command and its environment."""

    def __init__(self, create_command):
        self._port = find_free_port()
        self._command, self._environment = create_command(self._port)
        self.url = f"http://127.0.0.1:{self._port}/mcp"

    def start(self):
        output_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(self._command, env=self._environment, **output_options)
        wait_for_port(self._port)
        return self

    def kill(self, *_):
        self._process.kill()
        self._process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self._process.terminate()  # so that coverage can write its data
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.kill()


def create_ticket_server(directory):
    (directory / "writes.log").touch()
    server = HttpServer(lambda port: ([*TICKET_SERVER_COMMAND, str(directory), str(port)], None))
    server.read_writes = lambda: (directory / "writes.log").read_text().splitlines()
    return server


def create_auth_headers(context):
    return {"Authorization": f"Bearer token-of-{context['user']}"}
