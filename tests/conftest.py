import importlib.util
import os
import sys
import textwrap
from functools import partial

import pytest
from support.calls import dispatch_async, dispatch_sync
from support.conversations import ConversationHarness
from support.servers import run_postgres_server, run_redis_server

from toolkit import PostgresJournal, RedisJournal, SQLiteJournal, default_registry
from toolkit._journals import protocol

# No test, and no process that a test starts, may see a real key or endpoint.
for _name in list(os.environ):
    if _name.startswith(("ANTHROPIC_", "AWS_", "GOOGLE_", "OTEL_", "PG")):
        del os.environ[_name]


@pytest.fixture(autouse=True)
def empty_default_registry():
    default_registry.__init__()


@pytest.fixture(params=[dispatch_sync, dispatch_async])
def dispatch(request):
    """Dispatches blocks through one entry point, and returns their results."""
    return request.param


@pytest.fixture
def load_module(tmp_path, monkeypatch):
    """Imports source text as a module with a file of its own."""
    monkeypatch.syspath_prepend(tmp_path)

    def load(source, name="sample"):
        path = tmp_path / f"{name}.py"
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(name, path)
        loaded = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, loaded)
        spec.loader.exec_module(loaded)
        return loaded

    return load


@pytest.fixture(scope="session")
def redis_port(tmp_path_factory):
    with run_redis_server(tmp_path_factory.mktemp("redis")) as port:
        yield port


@pytest.fixture(scope="session")
def postgres():
    """Shared by all tests, so one that stops it must start it again."""
    with run_postgres_server() as server:
        yield server


def open_redis_journal(port, prefix):
    import redis

    return RedisJournal(redis.Redis("127.0.0.1", port), prefix=prefix)


@pytest.fixture
def conninfo(postgres):
    """Uses a database schema that is private to this test."""
    schema = f"test_{os.urandom(8).hex()}"
    postgres.query(f"CREATE SCHEMA {schema}")
    return f"{postgres.conninfo} options='-c search_path={schema}'"


@pytest.fixture(params=["sqlite", "redis", pytest.param("postgres", marks=pytest.mark.heavy)])
def open_journal(request, tmp_path):
    """Opens the same journal each time that it is called, in any process."""
    if request.param == "sqlite":
        return partial(SQLiteJournal, tmp_path / "journal.db")
    if request.param == "postgres":
        return partial(PostgresJournal, request.getfixturevalue("conninfo"))
    return partial(open_redis_journal, request.getfixturevalue("redis_port"), f"[{tmp_path.name}]")


@pytest.fixture
def set_journal_timeout(monkeypatch):
    """Sets the deadline of journal operations, in seconds."""
    return partial(monkeypatch.setattr, protocol, "TIMEOUT_SECONDS")


@pytest.fixture(params=["send", "asend", "stream", "astream"])
def harness(request):
    return ConversationHarness(request.param)


@pytest.fixture(params=["stream", "astream"])
def streaming_harness(request):
    return ConversationHarness(request.param)
