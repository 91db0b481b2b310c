"""Helpers for tests of the built-in journals."""

from unittest.mock import patch

from toolkit._journals import batching


def prune_all(journal):
    """Prunes every entry, bypassing the minimum age."""
    with patch.object(batching, "_MIN_PRUNE_SECONDS", 0):
        return journal.prune(0)
