"""Test your tools offline: scripted replies behind a real SDK client."""

from toolkit._lint.check import Finding, check
from toolkit.testing._fake import FakeClaude
from toolkit.testing._script import call, error, search, thinking, turn

__all__ = ["FakeClaude", "Finding", "call", "check", "error", "search", "thinking", "turn"]
