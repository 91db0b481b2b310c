"""The token usage of requests, and the OpenTelemetry GenAI span that reports it for a reply."""

from contextlib import ExitStack
from functools import reduce

lazy from anthropic.types import Usage

from toolkit._conversation.events import Reply
from toolkit._dispatch.observation import find_trace_module
from toolkit._types import JSONObject

_TOKEN_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
_PROVIDER_NAMES: dict[str | None, str] = {"Bedrock": "aws.bedrock", "Vertex": "gcp.vertex_ai"}


def count_tokens(usage: JSONObject) -> int:
    return sum(usage.get(key) or 0 for key in _TOKEN_KEYS)


def get_context_size(usage: JSONObject) -> int:
    """Use the last iteration that read the whole conversation, which excludes compaction and advisors."""
    for iteration in reversed(usage.get("iterations") or ()):
        if iteration.get("type") in ("message", "fallback_message"):
            return count_tokens(iteration)
    return count_tokens(usage)


def add_usage(total: JSONObject, usage: JSONObject) -> JSONObject:
    """The top level of a response's usage omits compaction, which its `iterations` include."""
    totals = reduce(_add_counts, usage.get("iterations") or (), dict[str, object]())
    return _add_counts(
        total, usage | {key: totals[key] for key in totals.keys() & {*_TOKEN_KEYS, "cache_creation"}}
    )


def _add_counts(total: JSONObject, usage: JSONObject) -> JSONObject:
    result = dict(total)
    for key, value in usage.items():
        match value:
            case dict():
                result[key] = _add_counts(total.get(key) or {}, value)
            case int():
                result[key] = total.get(key, 0) + value
            case str():
                result[key] = value
    return result


def to_sdk_usage(usage: JSONObject) -> Usage:
    return Usage.construct(**{"input_tokens": 0, "output_tokens": 0, **usage})


class ReplySpan:
    """Does nothing unless a tracer provider is configured."""

    def __init__(self, model: str, platform: str | None) -> None:
        self._trace = find_trace_module()
        self._activation = ExitStack()
        self.deactivate = self._activation.close
        if self._trace:
            attributes = {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.provider.name": _PROVIDER_NAMES.get(platform, "anthropic"),
                "gen_ai.request.model": model,
            }
            self._span = self._trace.get_tracer("toolkit").start_span("invoke_agent", attributes=attributes)
        self.activate()

    def activate(self) -> None:
        if self._trace:
            self._activation.enter_context(self._trace.use_span(self._span))

    def end(self, usage: JSONObject, result: Reply | BaseException) -> None:
        if not self._trace:
            return
        attributes = {
            "gen_ai.usage.input_tokens": count_tokens(usage | {"output_tokens": 0}),
            "gen_ai.usage.output_tokens": usage.get("output_tokens", 0),
            "gen_ai.usage.cache_read.input_tokens": usage.get("cache_read_input_tokens", 0),
            "gen_ai.usage.cache_write.input_tokens": usage.get("cache_creation_input_tokens", 0),
        }
        if isinstance(result, Reply):
            attributes["toolkit.reply.status"] = result.status
        elif isinstance(result, Exception):  # its message may quote the conversation
            attributes["error.type"] = type(result).__name__
            self._span.set_status(self._trace.StatusCode.ERROR)
        self._span.set_attributes(attributes)
        self._span.end()
