"""The interface between a dispatcher and a journal."""

from typing import Protocol

from toolkit._types import MaybeAwaitable

TIMEOUT_SECONDS = 10.0  # for each operation, including its time in a queue


class Journal(Protocol):
    """A store of text by call id, which keeps a call from running twice.

    Its methods may block or be async. They are called from any thread, and raise if the store is
    unreachable. `SQLiteJournal`, `PostgresJournal` and `RedisJournal` are journals.
    """

    def get(self, call_id: str, /) -> MaybeAwaitable[str | None]:
        """Return the entry for `call_id`, or None."""

    def claim(self, call_id: str, entry: str, /) -> MaybeAwaitable[str | None]:
        """Atomically and durably store `entry` and return None, or return the existing entry."""

    def complete(self, call_id: str, entry: str, /) -> object:
        """Replace the existing entry for `call_id`."""
