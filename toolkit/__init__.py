"""Turn the Python functions you already have into strict, safe tools for Claude."""

from toolkit._integrations import plugins as _plugins  # noqa: F401

# Each name is imported on first use, so that a program starts with only what it needs.
lazy from toolkit._conversation.conversation import Conversation
lazy from toolkit._conversation.events import Event, Reply, TextDelta, ThinkingDelta
lazy from toolkit._dispatch.call import (
    Answer,
    ApprovalRequired,
    Approve,
    Call,
    CallFinished,
    CallProgress,
    CallStarted,
    Outcome,
)
lazy from toolkit._dispatch.context import PerCall
lazy from toolkit._dispatch.dispatcher import Dispatcher
lazy from toolkit._dispatch.observation import progress
lazy from toolkit._dispatch.rate_limit import RateLimit
lazy from toolkit._exceptions import DefinitionError, ToolError
lazy from toolkit._functions.annotations import Injected
lazy from toolkit._journals.postgres import PostgresJournal
lazy from toolkit._journals.protocol import Journal
lazy from toolkit._journals.redis import RedisJournal
lazy from toolkit._journals.sqlite import SQLiteJournal
lazy from toolkit._results.content import Content, Document, Image
lazy from toolkit._tools.registry import Registry, default_registry, tool
lazy from toolkit._tools.tool import Tool

__all__ = [
    "Answer", "ApprovalRequired", "Approve", "Call", "CallFinished", "CallProgress", "CallStarted", "Content",
    "Conversation", "DefinitionError", "Dispatcher", "Document", "Event", "Image", "Injected", "Journal",
    "Outcome", "PerCall", "PostgresJournal", "RateLimit", "RedisJournal", "Registry", "Reply",
    "SQLiteJournal", "TextDelta", "ThinkingDelta", "Tool", "ToolError", "default_registry", "progress",
    "tool",
]  # fmt: skip
