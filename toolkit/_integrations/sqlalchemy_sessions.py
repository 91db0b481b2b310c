"""SQLAlchemy's sessions: running sync code in an async one, and detecting discarded writes."""

import logging
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_tb
from typing import Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, SessionTransaction
from sqlalchemy.util import await_only, greenlet_spawn

from toolkit._exceptions import ToolError
from toolkit._extensions import get_if_imported
from toolkit._results.sources import QUERY_FAILURES, WAIT_ON_LOOP
from toolkit._runtime.threads import find_running_loop

log = logging.getLogger("toolkit")
run_in_greenlet = greenlet_spawn
_COMMENT_OR_LITERAL = re.compile(r"--[^\n]*|/\*.*?\*/|'[^']*'|\"[^\"]*\"", re.DOTALL)
# After WITH, the keyword is inside a common table expression or follows one.
_DML = re.compile(
    r"\s*(with\b.*[()]\s*)?(insert|update|delete|merge|replace)\b(?!\s*\()", re.IGNORECASE | re.DOTALL
)
_DDL = re.compile(r"\s*(create(?!\s+temp)|alter|drop|truncate|grant|revoke|comment)\b", re.IGNORECASE)
_TRANSACTION_END = re.compile(r"\s*(commit|end|rollback)\b(?!.*\bto\b)", re.IGNORECASE | re.DOTALL)
_IMPLICIT_COMMIT_DIALECTS = ("mariadb", "mysql", "oracle")  # DDL commits the transaction


def wait_for(awaitable: Awaitable[object]) -> Any:
    """On an event loop, the serializer runs in SQLAlchemy's greenlet."""
    if find_running_loop():
        return await_only(awaitable)
    return WAIT_ON_LOOP.get()(awaitable)


def run_in_session(session: Session, function: Callable[..., object], *arguments: object) -> None:
    """Call `function` with `session`, which may belong to an `AsyncSession`."""
    get_async_session = get_if_imported("sqlalchemy.ext.asyncio", "async_session")
    async_session = get_async_session and get_async_session(session)
    if async_session:
        wait_for(async_session.run_sync(function, *arguments))
    else:
        function(session, *arguments)


def _record_rollback(session: Session) -> None:
    """Reading an attribute may flush, and a failed flush rolls back."""
    if cause := sys.exception():
        QUERY_FAILURES.get([]).append(cause)


def _record_failed_query(context: Any) -> None:
    QUERY_FAILURES.get([]).append(context.sqlalchemy_exception or context.original_exception)


event.listen(Session, "after_rollback", _record_rollback)
event.listen(Engine, "handle_error", _record_failed_query)


def describe_failed_flush(error: BaseException) -> str | None:
    """Return a note if a failed flush, which caused `error`, rolled back a session that is still open."""
    for exception in filter(None, (error, error.__context__)):
        for frame, _ in walk_tb(exception.__traceback__):
            if frame.f_code is Session.flush.__code__ and _is_rolled_back(frame.f_locals["self"]):
                return "All uncommitted writes were rolled back, including those of earlier calls."
    return None


def _is_rolled_back(session: Session) -> bool:
    return not (session.is_active or session.in_nested_transaction())


@contextmanager
def guard_writes(session: Session, after_close: ExitStack) -> Iterator[None]:
    """Fail a call if closing its session discards a write."""
    tracker = _WriteTracker(session, after_close)
    yield
    has_pending_changes = session.new or session.deleted or any(map(session.is_modified, session.dirty))
    tracker.needs_commit = bool(tracker.writes or has_pending_changes)
    after_close.push(tracker.check_committed)


def _is_in_transaction(connection: Connection) -> bool:
    """By default, `sqlite3` begins no transaction for a statement that starts with WITH."""
    driver_connection = connection.connection.driver_connection
    return getattr(driver_connection, "in_transaction", True) and not connection._is_autocommit_isolation()


class _WriteTracker:
    def __init__(self, session: Session, cleanup: ExitStack) -> None:
        # For each uncommitted write: its connection, and the transactions that contain it.
        self.writes: set[tuple[Connection | SessionTransaction, ...]] = set()
        self.needs_commit = False
        self._session = session
        self._cleanup = cleanup
        self._listen(session, "after_begin", self._on_begin)
        self._listen(session, "after_commit", self._on_commit)
        self._listen(session, "after_soft_rollback", lambda _, transaction: self._discard_writes(transaction))
        if transaction := session.get_transaction():
            for connection, *_ in transaction._connections.values():
                self._on_begin(session, transaction, connection)

    def check_committed(self, error_type: object, *_: object) -> None:
        if self.needs_commit and not error_type and not self._session.in_transaction():
            log.error("A tool left a write uncommitted. Call commit(), or use PerCall(sessions.begin).")
            raise ToolError("The write was not committed, so the database discarded it.")

    def _listen(self, target: object, name: str, listener: Callable[..., None]) -> None:
        if not event.contains(target, name, listener):
            event.listen(target, name, listener)
            self._cleanup.callback(event.remove, target, name, listener)

    def _on_begin(self, session: Session, transaction: SessionTransaction, connection: Connection) -> None:
        # Closing the session does not roll back the application's own connection.
        if connection is not session.bind:
            self._listen(connection, "after_cursor_execute", self._on_execute)
            # `session.connection().commit()` emits no event on the session.
            self._listen(connection, "commit", self._discard_writes)

    def _on_execute(
        self, connection: Connection, cursor: object, sql: str, parameters: object, context: Any, _: bool
    ) -> None:
        sql = _COMMENT_OR_LITERAL.sub(" ", sql)
        is_ddl = _DDL.match(sql)
        if _TRANSACTION_END.match(sql) or (is_ddl and connection.dialect.name in _IMPLICIT_COMMIT_DIALECTS):
            self._discard_writes(connection)
        elif (context.is_crud or is_ddl or _DML.match(sql)) and _is_in_transaction(connection):
            owners = [connection]
            transaction = self._session.get_nested_transaction() or self._session.get_transaction()
            while transaction:
                owners.append(transaction)
                transaction = transaction.parent
            self.writes.add(tuple(owners))

    def _on_commit(self, session: Session) -> None:
        if not session.in_nested_transaction():
            self.writes.clear()
            self.needs_commit = False

    def _discard_writes(self, owner: Connection | SessionTransaction) -> None:
        """The tool has committed them, or has rolled them back itself, as a dry run does."""
        self.writes = {owners for owners in self.writes if owner not in owners}
