"""A journal in a SQLite file.

SQLite tracks file locks in process memory, so a child forked during a transaction would find the file
locked forever. Therefore a connection lasts for one transaction, and `fork` waits until none is open.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from toolkit._journals.batching import PRUNE_CHUNK_SIZE, BatchingJournal, Request, create_deadline

_CREATE_TABLE = """CREATE TABLE IF NOT EXISTS toolkit_journal_v1 (
    call_id TEXT PRIMARY KEY, claimed_at REAL NOT NULL, entry TEXT NOT NULL
)"""
_READ = "SELECT call_id, entry FROM toolkit_journal_v1 WHERE call_id IN ({})"
_WRITE = "INSERT INTO toolkit_journal_v1 VALUES {} ON CONFLICT (call_id) DO UPDATE SET entry = excluded.entry"
_PRUNE = """
    DELETE FROM toolkit_journal_v1
    WHERE rowid IN (SELECT rowid FROM toolkit_journal_v1 WHERE claimed_at < ? LIMIT ?)
"""

_connection_locks: dict[str, threading.Lock] = {}  # by path; held while a connection is open
_registry_lock = threading.Lock()


class SQLiteJournal(BatchingJournal):
    """A `Journal` for the threads and processes of one machine. A claim survives a crash or power failure.

    Args:
        path: The database file, on a local disk. A new file is readable only by its owner.

    Raises:
        ValueError: If `path` is not a file path, or a newer release wrote the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise ValueError(f"path must name a file, since a journal has to outlive the process: {path!r}")
        self._store_key = self._path = os.path.abspath(path)
        self._uri = f"{Path(self._path).as_uri()}?mode=rw"  # connecting fails if the file was deleted
        if not os.path.exists(self._path):
            Path(self._path).touch(mode=0o600)
        with self._connect(create_deadline()) as db:
            db.execute("BEGIN IMMEDIATE")
            db.execute(_CREATE_TABLE)
            tables = db.execute("SELECT name FROM sqlite_master WHERE name GLOB 'toolkit_journal_v*'")
            if len(tables.fetchall()) > 1:
                raise ValueError(f"{self._path} was written by a newer release. Upgrade claude-toolkit.")

    @contextmanager
    def _connect(self, deadline: float) -> Iterator[sqlite3.Connection]:
        """Commit when the block ends, or roll back if it raises."""
        with _registry_lock:
            connection_lock = _connection_locks.setdefault(self._path, threading.Lock())
        with connection_lock:
            db = sqlite3.connect(self._uri, timeout=deadline - time.monotonic(), uri=True)
            with closing(db), db:
                # Only EXTRA syncs the deletion of the rollback journal, which is what commits.
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute("PRAGMA fullfsync = ON")  # on macOS, fsync doesn't flush the drive's cache
                yield db

    def _commit_batch(self, requests: list[Request], deadline: float) -> list[str | None]:
        with self._connect(deadline) as db:
            if any(request.operation != "get" for request in requests):
                db.execute("BEGIN IMMEDIATE")  # no other process may write between the read and the write
            return _apply_requests(db, requests)

    def _delete_in_chunks(self, older_than: float) -> Iterator[int]:
        row_count = PRUNE_CHUNK_SIZE
        while row_count == PRUNE_CHUNK_SIZE:
            with self._connect(create_deadline()) as db:
                row_count = db.execute(_PRUNE, [time.time() - older_than, PRUNE_CHUNK_SIZE]).rowcount
            yield row_count


def _apply_requests(db: sqlite3.Connection, requests: list[Request]) -> list[str | None]:
    """Uses two statements for the batch, because each statement has to reacquire the GIL."""
    call_ids = [request.call_id for request in requests]
    entries = dict(db.execute(_READ.format(",".join("?" * len(call_ids))), call_ids))
    results = []
    values: list[object] = []
    for request in requests:
        existing_entry = entries.get(request.call_id)
        results.append(existing_entry)
        if request.operation == ("claim" if existing_entry is None else "complete"):
            entries[request.call_id] = request.entry
            values += request.call_id, time.time(), request.entry
    if values:
        db.execute(_WRITE.format(",".join(["(?, ?, ?)"] * (len(values) // 3))), values)
    return results


def _acquire_locks() -> None:
    _registry_lock.acquire()
    for lock in _connection_locks.values():
        lock.acquire()


def _release_locks() -> None:
    for lock in _connection_locks.values():
        lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks)
