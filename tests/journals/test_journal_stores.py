"""Durability of the stores under power failure, `fork` and dropped replies."""

import os
import select
import signal
import socket
import socketserver
import sqlite3
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from support.calls import dispatch_sync, make_tool_use
from support.journals import prune_all

from toolkit import Dispatcher, RedisJournal, SQLiteJournal, Tool

# Every store


def test_complete_without_claim_writes_nothing(open_journal):
    journal = open_journal()
    journal.complete("never claimed", "result")
    assert journal.get("never claimed") is None

    assert journal.claim("claimed", "started") is None
    journal.complete("claimed", "result")
    assert journal.claim("claimed", "again") == "result"


def test_concurrent_claims_from_threads_have_one_winner(open_journal):
    journal = open_journal()
    call_ids = [f"toolu_{number}" for number in range(20)]

    def claim_all(thread):
        return [journal.claim(call_id, thread) or thread for call_id in call_ids]

    with ThreadPoolExecutor(8) as threads:
        observed_winners = list(threads.map(claim_all, "abcdefgh"))
    assert observed_winners == [[journal.get(call_id) for call_id in call_ids]] * 8


def test_arbitrary_text_round_trips(open_journal):
    journal, text = open_journal(), "a\0b 'é' \\x00 %s 😀" * 10_000
    journal.claim("call", "\0")
    journal.complete("call", text)
    assert journal.get("call") == text


# SQLite


def test_every_sqlite_write_uses_durable_pragmas(tmp_path, monkeypatch):
    """No test can cut the power. The settings are those of sqlite.org/pragma.html#pragma_synchronous."""
    extra = 3
    settings = []

    class RecordingConnection(sqlite3.Connection):
        def close(self):
            names = ("journal_mode", "synchronous", "fullfsync")
            settings.append([self.execute(f"PRAGMA {name}").fetchone()[0] for name in names])
            super().close()

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=RecordingConnection))
    journal = SQLiteJournal(tmp_path / "journal.db")
    journal.claim("a", "started")
    journal.complete("a", "result")
    prune_all(journal)
    assert settings == [["delete", extra, 1]] * 4


def test_new_sqlite_file_has_mode_600(tmp_path):
    SQLiteJournal(tmp_path / "journal.db")
    assert stat.S_IMODE((tmp_path / "journal.db").stat().st_mode) == 0o600


def run_in_fork(function):
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            if function():
                status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("write", ["claim", "prune", "open"])
def test_child_forked_during_write_can_use_file(tmp_path, monkeypatch, write):
    path = tmp_path / "journal.db"
    journal = SQLiteJournal(path)
    writes = {
        "claim": partial(journal.claim, "parent's", "entry"),
        "prune": partial(journal.prune, 2 * 86_400),
        "open": partial(SQLiteJournal, path),
    }
    is_writing = threading.Event()

    def pause_before_the_first_commit(statement):
        if statement == "COMMIT" and not is_writing.is_set():
            is_writing.set()
            time.sleep(0.2)

    class SlowConnection(sqlite3.Connection):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.set_trace_callback(pause_before_the_first_commit)

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=SlowConnection))
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(writes[write])
        assert is_writing.wait(30)
        assert run_in_fork(lambda: journal.claim("child's", "entry") is None)
        writing.result()
    assert journal.claim("child's", "again") == "entry"


def test_locked_file_does_not_block_another_file(tmp_path):
    locked = SQLiteJournal(tmp_path / "locked.db")
    free = SQLiteJournal(tmp_path / "free.db")
    with ThreadPoolExecutor(1) as thread, closing(sqlite3.connect(tmp_path / "locked.db")) as db:
        db.execute("BEGIN EXCLUSIVE")
        waiting = thread.submit(locked.claim, "a", "entry")
        time.sleep(0.05)
        assert free.claim("a", "entry") is None
        assert not waiting.done()
        db.rollback()
        assert waiting.result() is None


# Redis


class LossyProxy(socketserver.ThreadingTCPServer):
    """A Redis proxy that forwards one script, then disconnects instead of forwarding its reply."""

    daemon_threads = True

    def __init__(self, redis_port, dropped_script_number):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.redis_port = redis_port
        self.dropped_script_number = dropped_script_number  # counted from 1
        self.scripts = 0
        self.lost = 0
        self.before_script = lambda: None


class ProxyHandler(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        with socket.create_connection(("127.0.0.1", self.server.redis_port)) as upstream:
            other_end = {client: upstream, upstream: client}
            while True:
                source = select.select([client, upstream], [], [])[0][0]
                data = source.recv(65536)
                if not data:
                    return
                if source is client and self._should_drop_reply(data):
                    self.server.before_script()
                    upstream.sendall(data)
                    upstream.recv(65536)
                    self.server.lost += 1
                    return
                other_end[source].sendall(data)

    def _should_drop_reply(self, data):
        if b"\r\nEVAL\r\n" not in data:
            return False
        self.server.scripts += 1
        return self.server.scripts == self.server.dropped_script_number


CLAIM, COMPLETION = 1, 2


@contextmanager
def drop_reply(redis_port, script, prefix, retries=1):
    """Yields a journal whose reply to `script` is dropped, and its proxy."""
    with LossyProxy(redis_port, script) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        # Newer releases of redis-py retry by default.
        retry = {"retry": Retry(NoBackoff(), retries), "retry_on_error": [redis.ConnectionError]}
        try:
            with redis.Redis(*proxy.server_address, **retry) as client:
                yield RedisJournal(client, prefix=prefix), proxy
        finally:
            proxy.shutdown()
    assert proxy.lost == 1


@pytest.fixture
def prefix(tmp_path):
    return f"{tmp_path.name}:"


@pytest.fixture
def direct_journal(redis_port, prefix):
    """The same journal, with no proxy."""
    return RedisJournal(redis.Redis("127.0.0.1", redis_port), prefix=prefix)


REFUND = make_tool_use("refund", {"amount": 5}, id="toolu_1")


def create_dispatcher(journal, log, **options):
    def refund(amount: int):
        log.append(amount)
        return "refunded"

    return Dispatcher([Tool(refund, **options)], journal=journal)


@pytest.mark.parametrize("script", [CLAIM, COMPLETION], ids=["claim", "completion"])
@pytest.mark.parametrize("approval", [False, True], ids=["free", "approved"])
def test_call_runs_once_when_reply_is_dropped(dispatch, redis_port, prefix, direct_journal, script, approval):
    log = []
    decisions = {"toolu_1": True} if approval else {}
    with drop_reply(redis_port, script, prefix) as (journal, _):
        [first] = dispatch(create_dispatcher(journal, log, approval=approval), REFUND, decisions=decisions)
    [repeat] = dispatch(
        create_dispatcher(direct_journal, log, approval=approval), REFUND, decisions=decisions
    )
    assert (first["content"], repeat["content"]) == ("refunded", "refunded")
    assert log == [5]


def test_retried_claim_recognizes_entry_of_another_worker(dispatch, redis_port, prefix, direct_journal):
    """Another worker claims the same call first, and is still running it."""
    log = []
    has_started = threading.Event()
    release = threading.Event()

    def refund(amount: int):
        has_started.set()
        release.wait(30)

    with ThreadPoolExecutor(1) as pool, drop_reply(redis_port, CLAIM, prefix) as (journal, proxy):

        def claim_from_other_worker():
            pool.submit(dispatch_sync, Dispatcher([refund], journal=direct_journal), REFUND)
            has_started.wait(30)

        proxy.before_script = claim_from_other_worker
        [result] = dispatch(create_dispatcher(journal, log), REFUND)
        release.set()
    assert result["content"].startswith("Outcome unknown")
    assert log == []


def test_dropped_claim_reply_without_retry_prevents_execution(dispatch, redis_port, prefix):
    log = []
    with drop_reply(redis_port, CLAIM, prefix, retries=0) as (journal, _):
        [result] = dispatch(create_dispatcher(journal, log), REFUND)
    assert result["is_error"]
    assert log == []


@pytest.mark.parametrize("wildcard", ["*", "?", "[ab]", "\\a"])
def test_prune_ignores_other_prefixes(redis_port, prefix, wildcard):
    client = redis.Redis("127.0.0.1", redis_port)
    own = RedisJournal(client, prefix=prefix + wildcard)
    other_journal = RedisJournal(client, prefix=prefix + "a")
    own.claim("call", "entry")
    other_journal.claim("call", "entry")
    time.sleep(0.01)
    assert prune_all(own) == 1
    assert (own.get("call"), other_journal.get("call")) == (None, "entry")


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("decode_responses", [False, True])
def test_every_redis_client_configuration_returns_str(redis_port, prefix, protocol, decode_responses):
    client = redis.Redis("127.0.0.1", redis_port, protocol=protocol, decode_responses=decode_responses)
    journal = RedisJournal(client, prefix=prefix)
    assert journal.claim("call", "café") is None
    assert (journal.claim("call", "other"), journal.get("call")) == ("café", "café")
