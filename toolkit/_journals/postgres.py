"""A journal in PostgreSQL. It commits on its own connection, so the application can't roll a claim back."""

import atexit
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic, sleep
from typing import Any

lazy import psycopg
lazy from psycopg_pool import ConnectionPool

from toolkit._exceptions import require_extra
from toolkit._journals.batching import PRUNE_CHUNK_SIZE, BatchingJournal, Request, create_deadline

type Database = str | ConnectionPool[Any]
type Cursor = psycopg.Cursor[Any]

# `entry` is bytea because text can't contain NUL.
_CREATE_TABLE = """CREATE TABLE IF NOT EXISTS toolkit_journal_v1 (
    call_id text PRIMARY KEY, claimed_at timestamptz NOT NULL DEFAULT now(), entry bytea NOT NULL
)"""
# Claims are sorted, and precede completions, so that concurrent batches can't deadlock.
_CLAIM = """
    INSERT INTO toolkit_journal_v1 (call_id, entry) SELECT * FROM unnest(%s::text[], %s::bytea[]) ORDER BY 1
    ON CONFLICT DO NOTHING RETURNING call_id
"""
_COMPLETE = """
    UPDATE toolkit_journal_v1 SET entry = batch.entry
    FROM unnest(%s::text[], %s::bytea[]) AS batch (id, entry) WHERE call_id = batch.id
"""
_READ = "SELECT call_id, entry FROM toolkit_journal_v1 WHERE call_id = ANY(%s)"
_PRUNE = """
    DELETE FROM toolkit_journal_v1 WHERE call_id = ANY(ARRAY(
        SELECT call_id FROM toolkit_journal_v1 WHERE claimed_at < now() - make_interval(secs => %s) LIMIT %s
    ))
"""

# Overrides server defaults. Under a stricter isolation level, concurrent claims fail to serialize.
_CONFIGURE_TRANSACTION = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL synchronous_commit = on;
    SET LOCAL statement_timeout = {timeout_ms};
    SET LOCAL idle_in_transaction_session_timeout = {timeout_ms}
"""
_CONNECTION_DEFAULTS = {"connect_timeout": 3, "target_session_attrs": "read-write"}
_CHECKOUT_SECONDS = 0.5  # each checkout from an empty pool starts a connection attempt
_RETRY_DELAY_SECONDS = 0.05

_pools: dict[tuple[int, str], ConnectionPool] = {}  # by process id, so a forked child opens its own


class PostgresJournal(BatchingJournal):
    """A `Journal` for many machines, in the table `toolkit_journal_v1`. It needs the `postgres` extra.

    Args:
        database: A connection string, for which each process opens one connection. Or a
            `psycopg_pool.ConnectionPool`, from which it borrows one at a time.

    Raises:
        PermissionError: If the table is missing and the role can't create it.
        ValueError: If a newer release created the table. An unreachable server is checked on first use.
    """

    def __init__(self, database: Database) -> None:
        with require_extra("postgres"):
            import psycopg
            import psycopg_pool

        if not isinstance(database, str | psycopg_pool.ConnectionPool):
            raise TypeError("database must be a connection string or a sync psycopg_pool.ConnectionPool.")
        self._store_key = self._database = database
        self._has_table = False
        with suppress(psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction):
            self._run_transaction(lambda cursor: None, create_deadline())

    def _commit_batch(self, requests: list[Request], deadline: float) -> list[str | None]:
        return self._run_transaction(partial(_apply_requests, requests), deadline)

    def _delete_in_chunks(self, older_than: float) -> Iterator[int]:
        def delete_chunk(cursor: Cursor) -> int:
            return int(cursor.execute(_PRUNE, [float(older_than), PRUNE_CHUNK_SIZE]).rowcount)

        while row_count := self._run_transaction(delete_chunk, create_deadline()):
            yield row_count

    def _run_transaction[T](self, function: Callable[[Cursor], T], deadline: float) -> T:
        """`function` must be idempotent: it is retried even if only the reply to COMMIT was lost."""
        pool = _get_pool(self._database) if isinstance(self._database, str) else self._database
        while True:
            try:
                with pool.connection(_CHECKOUT_SECONDS) as connection, _begin(connection, deadline) as cursor:
                    if not self._has_table:
                        _create_table(cursor)
                    result = function(cursor)
                self._has_table = True  # never recreated, since an empty table would let calls run again
                return result
            except psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction:
                if monotonic() + _RETRY_DELAY_SECONDS >= deadline:
                    raise
            sleep(_RETRY_DELAY_SECONDS)


def _create_table(cursor: Cursor) -> None:
    cursor.execute("SELECT to_regclass('toolkit_journal_v1'), to_regclass('toolkit_journal_v2')")
    [(current_table, newer_table)] = cursor.fetchall()
    if newer_table:
        raise ValueError("A newer release keeps its journal in this database. Upgrade claude-toolkit.")
    if not current_table:
        # Concurrent CREATE TABLE statements conflict, even with IF NOT EXISTS.
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext('toolkit_journal'))")
        cursor.execute(_CREATE_TABLE)


def _apply_requests(requests: list[Request], cursor: Cursor) -> list[str | None]:
    claims = {request.call_id: request for request in reversed(requests) if request.operation == "claim"}
    completions = [request for request in requests if request.operation == "complete"]
    # Runs even with no claims, so that a demoted primary raises instead of serving stale entries.
    cursor.execute(_CLAIM, _encode_columns(list(claims.values())))
    inserted = {claims[os.fsdecode(call_id)] for (call_id,) in cursor.fetchall()}
    if completions:
        cursor.execute(_COMPLETE, _encode_columns(completions))
    reads = [request for request in requests if request.operation != "complete" and request not in inserted]
    entries = _read_entries(cursor, reads) if reads else {}
    return [None if request in inserted else entries.get(request.call_id) for request in requests]


def _encode_columns(requests: list[Request]) -> tuple[list[str], list[bytes]]:
    entries = [request.entry.encode(errors="surrogatepass") for request in requests]
    return [request.call_id for request in requests], entries


def _read_entries(cursor: Cursor, requests: list[Request]) -> dict[str, str]:
    rows = cursor.execute(_READ, [[request.call_id for request in requests]]).fetchall()
    # In a SQL_ASCII database, `call_id` is bytes.
    entries = {os.fsdecode(call_id): entry.decode(errors="surrogatepass") for call_id, entry in rows}
    for request in requests:
        if request.operation == "claim" and request.call_id not in entries:  # None would mean success
            raise LookupError(f"The entry of call {request.call_id} was pruned while it was being claimed.")
    return entries


@contextmanager
def _begin(connection: psycopg.Connection[Any], deadline: float) -> Iterator[Cursor]:
    timeout_ms = max(1, int((deadline - monotonic()) * 1000))
    try:
        with _disconnect_at(connection, deadline), connection.transaction():
            cursor = psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row)
            yield cursor.execute(_CONFIGURE_TRANSACTION.format(timeout_ms=timeout_ms), prepare=False)
    except psycopg.errors.ReadOnlySqlTransaction:
        connection.close()  # the server was demoted, so the pool must connect to the new primary
        raise
    except (psycopg.errors.InsufficientPrivilege, psycopg.errors.InvalidSchemaName) as error:
        role = psycopg.sql.Identifier(connection.info.user).as_string()
        raise PermissionError(
            f"Role {role} can't create or use the journal table: {error.diag.message_primary}. "
            "In a schema on its search_path, on which it has USAGE, run as an administrator:\n"
            f"{_CREATE_TABLE};\nGRANT SELECT, INSERT, UPDATE, DELETE ON toolkit_journal_v1 TO {role};"
        ) from error


@contextmanager
def _disconnect_at(connection: psycopg.Connection[Any], deadline: float) -> Iterator[None]:
    """A frozen server enforces no `statement_timeout`, and its kernel still acknowledges TCP keepalives."""

    def shut_down_socket() -> None:
        with suppress(OSError):
            duplicate.shutdown(socket.SHUT_RDWR)

    with socket.socket(fileno=socket.dup(connection.fileno())) as duplicate:
        timer = threading.Timer(deadline - monotonic(), shut_down_socket)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


def _get_pool(conninfo: str) -> ConnectionPool:
    key = os.getpid(), conninfo
    if key not in _pools:
        # PgBouncer may not support prepared statements.
        options = (
            _CONNECTION_DEFAULTS | psycopg.conninfo.conninfo_to_dict(conninfo) | {"prepare_threshold": None}
        )
        # `_run_transaction` retries, so the pool's exponential backoff is disabled.
        pool = ConnectionPool(kwargs=options, min_size=1, num_workers=1, reconnect_timeout=0, open=False)
        _pools.setdefault(key, pool)
    _pools[key].open()
    return _pools[key]


@atexit.register
def _close_pools() -> None:
    for (process_id, _), pool in list(_pools.items()):
        if process_id == os.getpid():
            pool.close()
