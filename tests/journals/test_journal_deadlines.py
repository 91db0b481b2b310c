"""Every journal operation has a deadline, and a claim that commits late never causes a second run."""

import asyncio
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis
from support.calls import Shop, make_tool_use
from support.journals import prune_all
from support.processes import wait_until
from support.servers import run_redis_server

from toolkit import Dispatcher, RedisJournal, SQLiteJournal, Tool
from toolkit._journals import sqlite

REFUND = make_tool_use("refund", {"amount": 5}, id="toolu_1")


class BlockedJournal:
    """A user's journal whose claims wait for `release`."""

    def __init__(self):
        self.entries, self.release = {}, threading.Event()
        self.get, self.complete = self.entries.get, self.entries.__setitem__

    def claim(self, call_id, entry):
        self.release.wait(30)
        return self.entries.setdefault(call_id, entry)


@pytest.mark.parametrize("older_than", [1, 0, -1, 2 * 86_400 - 1, float("nan")])
def test_prune_below_two_days_raises_and_deletes_nothing(open_journal, older_than):
    journal = open_journal()
    journal.claim("call", "entry")
    with pytest.raises(ValueError, match="older_than must be at least 172800 seconds"):
        journal.prune(older_than)
    assert journal.get("call") == "entry"


def test_prune_deletes_more_entries_than_one_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "PRUNE_CHUNK_SIZE", 2)
    journal = SQLiteJournal(tmp_path / "calls.db")
    for call_id in "abcde":
        journal.claim(call_id, "entry")
    assert prune_all(journal) == 5


def test_locked_sqlite_file_reports_not_run(dispatch, tmp_path, set_journal_timeout):
    shop = Shop()
    dispatcher = Dispatcher([shop.refund], journal=SQLiteJournal(tmp_path / "calls.db"))
    with closing(sqlite3.connect(tmp_path / "calls.db")) as db:
        db.execute("BEGIN EXCLUSIVE")
        set_journal_timeout(0.1)
        [result] = dispatch(dispatcher, REFUND)
    assert result["content"].startswith("Not run")
    assert shop.log == []


def test_request_that_times_out_in_queue_is_never_written(tmp_path, set_journal_timeout):
    has_started, release = threading.Event(), threading.Event()

    class StalledJournal(SQLiteJournal):
        def _commit_batch(self, *arguments):
            has_started.set()
            release.wait(30)
            return super()._commit_batch(*arguments)

    journal = StalledJournal(tmp_path / "calls.db")
    set_journal_timeout(0.05)
    with ThreadPoolExecutor(1) as pool:
        in_flight = pool.submit(journal.claim, "in flight", "entry")
        assert has_started.wait(30)
        with pytest.raises(TimeoutError, match="did not respond"):
            journal.claim("queued", "entry")
        assert isinstance(in_flight.exception(), TimeoutError)
    set_journal_timeout(10)
    release.set()
    assert (journal.get("in flight"), journal.get("queued")) == ("entry", None)


@pytest.mark.parametrize(
    ("decisions", "expected"), [(None, "Not run"), ({"toolu_1": True}, "Outcome unknown")]
)
def test_claim_that_commits_after_timeout_never_runs(dispatch, set_journal_timeout, decisions, expected):
    shop, journal = Shop(), BlockedJournal()
    dispatcher = Dispatcher([Tool(shop.refund, approval=bool(decisions))], journal=journal)
    set_journal_timeout(0.2)
    [first] = dispatch(dispatcher, REFUND, decisions=decisions)
    journal.release.set()
    wait_until(lambda: journal.entries)
    [repeat] = dispatch(dispatcher, REFUND, decisions=decisions)
    assert first["content"].startswith(expected)
    assert repeat["content"].startswith("Outcome unknown")
    assert shop.log == []


def test_async_journal_is_cancelled_at_deadline(dispatch, set_journal_timeout):
    was_cancelled = threading.Event()

    class AsyncJournal(BlockedJournal):
        async def claim(self, call_id, entry):
            try:
                await asyncio.sleep(30)
            finally:
                was_cancelled.set()

    set_journal_timeout(0.2)
    [result] = dispatch(Dispatcher([Shop().refund], journal=AsyncJournal()), REFUND)
    assert result["content"].startswith("Not run")
    assert was_cancelled.wait(10)


@pytest.mark.slow
def test_paused_redis_without_socket_timeout_raises_at_deadline(tmp_path, set_journal_timeout):
    with run_redis_server(tmp_path) as port:
        client = redis.Redis("127.0.0.1", port, socket_timeout=None)
        journal = RedisJournal(client)
        set_journal_timeout(0.1)
        client.client_pause(60_000)
        started_at = time.monotonic()
        with pytest.raises(TimeoutError):
            journal.claim("call", "entry")
        with pytest.raises(TimeoutError):
            journal.prune(2 * 86_400)
        assert time.monotonic() - started_at < 10
