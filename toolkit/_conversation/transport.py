"""Sends one request through the SDK client, and reads its response. It never modifies the history."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from toolkit._conversation.events import TextDelta, ThinkingDelta
from toolkit._conversation.history import History
from toolkit._conversation.messages import Block, omit_key, to_json_value
from toolkit._conversation.request import add_breakpoints, build_request
from toolkit._conversation.tool_definitions import ToolDefinitions
from toolkit._dispatch.call import Listener
from toolkit._model_limits import get_model, supports_async_calls, supports_tool_search
from toolkit._runtime.runtimes import ASYNC, SYNC
from toolkit._text import replace_surrogates
from toolkit._types import JSONObject


class Transport:
    def __init__(self, client: Any, parameters: JSONObject) -> None:
        self._endpoint = client.beta if "betas" in parameters else client
        self._parameters = parameters
        self.runtime = ASYNC if hasattr(client, "__aenter__") else SYNC
        model = parameters["model"]
        class_names = " ".join(cls.__name__ for cls in type(client).__mro__)
        match = re.search("AWS|Bedrock|Foundry|GoogleCloud|Vertex", class_names)
        platform = match[0] if match else None
        self.destination = model, platform
        self.model = get_model(model, cloud=platform is not None)
        has_manual_thinking = parameters.get("thinking", {}).get("type") == "enabled"
        self.supports_forced_choice = self.model.supports_forced_choice and not has_manual_thinking
        self.supports_async_calls = supports_async_calls(model) and platform != "Bedrock"
        self.supports_tool_search = supports_tool_search(model)
        # Bedrock's InvokeModel API rejects BM25 search and, for some models, top-level `cache_control`.
        self._is_invoke_model = bool(re.search(r"AnthropicBedrock\b", class_names))
        search_name = "tool_search_tool_regex" if self._is_invoke_model else "tool_search_tool_bm25"
        self.search_tool = {"type": f"{search_name}_20251119", "name": search_name}
        output_format = parameters.get("output_config", {}).get("format") or {}
        self.output_schema: JSONObject = output_format.get("schema") or {}

    async def send(
        self,
        history: History,
        tools: ToolDefinitions,
        listener: Listener | None,
        add_usage: Callable[[JSONObject], None],
    ) -> Response:
        """`add_usage` is also called for a stream that fails."""
        request = build_request(self._parameters, history, tools)
        if history.cache:
            add_breakpoints(request, supports_top_level=not self._is_invoke_model)
        create = self._endpoint.messages.create
        response = Response()
        if listener is None:
            try:
                message = await self.runtime.resolve(create(**request))
            except ValueError as error:
                # Raised before anything is sent, for a `max_tokens` that may take over ten minutes.
                if "Streaming is required" not in str(error):
                    raise
            else:
                response.set_message(message)
                add_usage(response.usage)
                return response.finish(is_streamed=False)
        stream = await self.runtime.resolve(create(**request, stream=True))
        try:
            while event := await self._read_event(stream):
                delta = response.add_event(event)
                if listener and delta and delta.text:
                    await listener(delta)
        except BaseException:
            self.runtime.clean_up(self._close_stream(stream))
            raise
        finally:
            add_usage(response.usage)
        return response.finish(is_streamed=True)

    async def _read_event(self, stream: Any) -> object:
        return await anext(stream, None) if self.runtime.on_loop else next(stream, None)

    async def _close_stream(self, stream: Any) -> None:
        await self.runtime.resolve(stream.close())


class Response:
    """A message of the API, whole or from a stream's events.

    The SDK's accumulator is not used, because in it a truncated tool input looks complete.
    """

    message: Any = None  # the SDK's

    def __init__(self) -> None:
        self.fields: JSONObject = {}
        self.usage: JSONObject = {}
        self.invalid_inputs: dict[str, str] = {}  # by call id, the raw text that is not a JSON object
        self._blocks: dict[int, Block] = {}
        self._chunks: dict[int, list[str]] = defaultdict(list)
        self._open_indexes: set[int] = set()

    def set_message(self, message: Any) -> None:
        self.message = message
        self.fields = message.to_dict(warnings=False)
        self.usage = self.fields.get("usage") or {}
        self._blocks = dict(enumerate(self.fields.get("content") or ()))

    def add_event(self, event: Any) -> TextDelta | ThinkingDelta | None:
        """Return the event to emit to the stream's consumer, if any."""
        match event.type:
            case "content_block_delta":
                return self._add_delta(event.index, event.delta)
            case "message_start":
                self.set_message(event.message)  # a call from code execution arrives complete
            case "content_block_start":
                self._blocks[event.index] = event.content_block.to_dict(warnings=False)
                self._open_indexes.add(event.index)
            case "content_block_stop":
                self._open_indexes.discard(event.index)
                if getattr(event, "incomplete", False):
                    self._blocks.pop(event.index, None)
            case "message_delta":
                fields = omit_key(event.to_dict(warnings=False), "type")
                self.usage |= _omit_nulls(fields.pop("usage", {}))
                self.fields |= _omit_nulls(fields.pop("delta") | fields)
        return None

    def _add_delta(self, index: int, delta: Any) -> TextDelta | ThinkingDelta | None:
        match delta.type:
            case "text_delta":
                self._chunks[index].append(delta.text)
                return TextDelta(delta.text)
            case "thinking_delta":
                self._chunks[index].append(delta.thinking)
                return ThinkingDelta(delta.thinking)
            case "input_json_delta":
                self._chunks[index].append(delta.partial_json)
            case "citations_delta":
                block = self._blocks[index]
                block["citations"] = [*(block.get("citations") or ()), delta.citation.to_dict(warnings=False)]
            case _:
                self._blocks[index] |= omit_key(delta.to_dict(warnings=False), "type")
        return None

    def finish(self, is_streamed: bool) -> Self:
        """Set `content`, to plain JSON that a later request can contain."""
        for index, block in self._blocks.items():
            block_type = block["type"]
            text = "".join(self._chunks[index])
            if block_type in ("text", "thinking"):
                block[block_type] = block.get(block_type, "") + text
            elif block_type.endswith("tool_use"):
                block["input"] = block.get("input") or {}
                if text or index in self._open_indexes:
                    block["input"] = self._parse_input(block["id"], text)
                elif not isinstance(block["input"], dict):  # the API would reject it in a request
                    block["input"] = self._parse_input(block["id"], json.dumps(block["input"]))
        content = list(self._blocks.values())
        if is_streamed and self.message:
            self.message = self.message.construct(**self.fields | {"content": content, "usage": self.usage})
        self.content: list[Block] = to_json_value(content)
        return self

    def _parse_input(self, call_id: str, text: str) -> JSONObject:
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(text), dict):
                return value
        self.invalid_inputs[call_id] = replace_surrogates(text)
        return {}


def _omit_nulls(fields: JSONObject) -> JSONObject:
    return {key: value for key, value in fields.items() if value is not None}
