"""Real PostgreSQL and Redis servers, each in a temporary directory and on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from support.processes import find_free_port, require_program, wait_for_port, wait_until

_PASSWORD = secrets.token_hex(16)  # shared, so that one connection string can list several servers


class PostgresServer:
    """Created by `run_postgres_server`. Its data and its `conninfo` outlast `stop()` and `start()`."""

    def __init__(self, directory, durable):
        self._directory = directory
        self._fsync = "on" if durable else "off"
        self.port = find_free_port()
        self._process = None
        self.conninfo = f"host=127.0.0.1 port={self.port} dbname=postgres user=tests password={_PASSWORD}"

        self._process_options = {"cwd": directory, "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:
            self._run_as_nobody()
        self._create_cluster()

    def _run_as_nobody(self):
        """PostgreSQL does not run as root, so its programs must be executable by any user."""
        import pwd

        nobody = pwd.getpwnam("nobody")
        os.chown(self._directory, nobody.pw_uid, nobody.pw_gid)
        self._process_options.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])

    def _create_cluster(self):
        password_file = self._directory / "password"
        password_file.write_text(_PASSWORD)
        shutil.chown(password_file, self._directory.stat().st_uid)
        command = ["initdb", "--pgdata=data", "--no-sync", "--encoding=UTF8", "--locale=C"]
        login = ["--username=tests", "--auth=password", "--pwfile=password"]
        subprocess.run([*command, *login], check=True, **self._process_options)

    def start(self):
        """Returns once the server accepts queries."""
        address = ["-h", "127.0.0.1", "-p", str(self.port), "--unix_socket_directories="]
        self._process = subprocess.Popen(
            ["postgres", "-D", "data", f"--fsync={self._fsync}", "--log_min_messages=panic", *address],
            **self._process_options,
        )
        wait_until(self._is_ready)

    def _is_ready(self):
        import psycopg

        assert self._process.poll() is None, "PostgreSQL has exited"
        try:
            self.query("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def stop(self):
        """Drops every connection, and rolls back what was open."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait(30)

    @contextmanager
    def freeze(self):
        """Suspends every server process with SIGSTOP. Connections stay open, and get no replies."""
        process_ids = [self._process.pid, *self.query("SELECT pid FROM pg_stat_activity")]
        _send_signal(process_ids, signal.SIGSTOP)
        try:
            yield
        finally:
            _send_signal(process_ids, signal.SIGCONT)

    def set_read_only(self, is_read_only):
        """Affects open sessions too, as the demotion of a primary does."""
        value = "on" if is_read_only else "off"
        self.query(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        self.query("SELECT pg_reload_conf()")
        wait_until(lambda: self.query("SHOW default_transaction_read_only") == [value])

    def query(self, sql, *values):
        """Runs one statement on a new connection, commits it, and returns the first column of its rows."""
        import psycopg

        with psycopg.connect(self.conninfo, autocommit=True) as connection:
            cursor = connection.execute(sql, values or None)
            if cursor.description is None:
                return []
            return [row[0] for row in cursor]


def _send_signal(process_ids, signal_number):
    for process_id in process_ids:
        with suppress(ProcessLookupError):
            os.kill(process_id, signal_number)


@contextmanager
def run_postgres_server(durable=False):
    require_program("initdb")
    require_program("postgres")
    # Not one of pytest's directories, which only their owner may enter.
    with tempfile.TemporaryDirectory(prefix="toolkit-postgres-") as directory:
        server = PostgresServer(Path(directory), durable)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def run_redis_server(directory, *options):
    require_program("redis-server")
    port, durable = find_free_port(), ["--appendonly", "yes", "--appendfsync", "always"]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), *durable, *options]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for_port(port)
            yield port
        finally:
            server.kill()
