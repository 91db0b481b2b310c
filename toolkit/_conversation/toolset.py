"""The tools of a conversation. The history stores only their names and digests, to detect changes."""

from collections.abc import Iterable, Mapping, Set
from functools import partial, reduce
from typing import Any, Literal
from weakref import WeakKeyDictionary

lazy from anthropic.lib.tools import ToolError as SdkToolError

from toolkit._conversation.history import History
from toolkit._conversation.messages import (
    Block,
    Message,
    get_blocks,
    map_blocks,
    map_nested_blocks,
    omit_server_calls,
    to_json_value,
)
from toolkit._conversation.tool_definitions import ToolDefinitions, has_type, index_by_name, select_built_in
from toolkit._conversation.transport import Transport
from toolkit._dispatch.dispatcher import Dispatcher, as_dispatcher, get_pipeline
from toolkit._dispatch.pipeline import Pipeline
from toolkit._exceptions import DefinitionError
from toolkit._functions.callables import is_async
from toolkit._model_limits import STANDARD_LIMITS
from toolkit._results.content import Content
from toolkit._schema.compiler import StrictSchemaCompiler
from toolkit._tools.compiled import CompiledTool
from toolkit._tools.registry import Registry
from toolkit._tools.strict_plan import select_strict_names, sort_by_priority
from toolkit._tools.tool import Tool
from toolkit._types import JSONObject

_WAIT_TOOL = {"type": "wait_20261101", "name": "wait", "max_wait_seconds": 600}
# These built-in tools run on the client, in the function with the same name.
_CLIENT_TOOL_TYPES = ("bash_", "computer_2", "memory_", "text_editor_")
# By registry, then model and platform: the number of strict tools accepted after a rejection.
_STRICT_LIMITS: WeakKeyDictionary[Registry, dict[object, int]] = WeakKeyDictionary()


class Toolset:
    """Tools that are passed without a dispatcher get the settings of `like`."""

    def __init__(self, tools: object, transport: Transport, like: Dispatcher | None = None) -> None:
        self.transport = transport
        self.dispatcher, self._raw = _partition_tools(tools, like)
        self._strict_limits = _STRICT_LIMITS.setdefault(self.dispatcher.registry, {})
        self._cache_key: object = None
        compiled = self.pipeline.tools
        for name in self._raw.keys() & compiled:
            if not has_type(self._raw[name], *_CLIENT_TOOL_TYPES):
                raise DefinitionError(f"Two tools are named {name}: a function and a raw definition.")
        self.names = [name for name in compiled if name not in self._raw] + list(self._raw)

    @property
    def pipeline(self) -> Pipeline:
        return get_pipeline(self.dispatcher)

    def restore_names(self, history: History) -> None:
        """Restrict the tools to those of a loaded conversation."""
        self.names = list(history.tools)
        for name, saved in history.server_tools.items():
            # A function of that name is either its handler, or has replaced it.
            if has_type(saved, *_CLIENT_TOOL_TYPES) == (name in self.pipeline.tools):
                self._raw.setdefault(name, saved)

    def record_names(self, history: History) -> None:
        """Make these the conversation's tools. A new tool is sent from the next `send` on."""
        _remove_references(history, set(history.sent_tool_names) - set(self.names))
        digests = {name: history.tools.get(name) for name in self.names}
        history.update(tools=digests, server_tools=select_built_in(self._raw))

    def cache_strict_limit(self, max_count: int) -> None:
        """Later conversations reuse the limit, unless an output format contributed to it."""
        if not self.transport.output_schema:
            self._strict_limits[self.transport.destination] = max_count

    def get_definitions(self, history: History, names: list[str] | None = None) -> ToolDefinitions:
        """Return the current definitions, without the features that the API has rejected.

        By default, `names` are those of the last request.
        """
        if names is None:
            names = history.sent_tool_names
        limits = {history.max_strict_tools, self._strict_limits.get(self.transport.destination)}
        max_strict_tools = min((limit for limit in limits if limit is not None), default=None)
        options = history.forced_tools, history.deferral_mode, history.is_background_disabled
        key = self.pipeline, names, max_strict_tools, options
        if key != self._cache_key:
            self._cached, self._cache_key = self._build_definitions(history, names, max_strict_tools), key
        return self._cached

    def _build_definitions(
        self, history: History, names: list[str], max_strict_tools: int | None
    ) -> ToolDefinitions:
        compiled, transport = self.pipeline.tools, self.transport
        raw = {name: self._raw[name] for name in names if name in self._raw}
        tools = [compiled[name] for name in names if name in compiled and name not in raw]
        strict_names = self._select_strict_names(tools, raw.values(), max_strict_tools)
        result = ToolDefinitions(names)
        for tool in tools:
            result.add(tool.name, *tool.get_cached_definition(tool.name in strict_names))
        for name, definition in raw.items():
            result.add(name, definition)
        if history.deferral_mode or transport.supports_tool_search:
            result.deferral_mode = history.deferral_mode or result.select_deferral_mode()
        result.apply_deferral(compiled, history.forced_tools, transport.search_tool)
        has_background_tool = any(tool.background_after is not None for tool in tools)
        if has_background_tool and transport.supports_async_calls and "wait" not in [*raw, *compiled]:
            result.add("wait", _WAIT_TOOL)
        if history.is_background_disabled:
            result.remove_type("wait_")
        return result

    def _select_strict_names(
        self, tools: list[CompiledTool], raw: Iterable[JSONObject], max_count: int | None
    ) -> set[str]:
        """Tools past `max_count` in priority order are not strict, unless they set `strict=True`."""
        schemas = [tool.get("input_schema", {}) for tool in raw if tool.get("strict")]
        nodes = [
            StrictSchemaCompiler(schema).compile(schema)
            for schema in (*schemas, self.transport.output_schema)
        ]
        limits = self.transport.model.limits
        remaining_limits = limits._replace(
            tools=limits.tools - len(schemas),
            optionals=max(limits.optionals - sum(node.optionals for node in nodes), 0),
            unions=max(limits.unions - sum(node.unions for node in nodes), 0),
        )
        names = select_strict_names(tools, remaining_limits)
        if max_count is None:
            return names
        ranked = sort_by_priority([tool for tool in tools if tool.name in names], STANDARD_LIMITS)
        return names - {tool.name for tool in ranked[max(max_count - len(schemas), 0) :] if not tool.strict}


def _partition_tools(tools: Any, like: Dispatcher | None) -> tuple[Dispatcher, dict[str, JSONObject]]:
    """Return a dispatcher for the functions, and the raw definitions by name."""
    functions, raw, memories = [], [], []
    if isinstance(tools, Registry) or not isinstance(tools, Iterable):
        tools = [tools]
    for tool in tools:
        if isinstance(tool, Mapping):
            raw.append(tool)
        elif any(cls.__name__.endswith("AbstractMemoryTool") for cls in type(tool).__mro__):
            memories.append(tool)
        else:
            functions.append(tool)
    is_complete = len(functions) == 1 and isinstance(functions[0], Dispatcher | Registry)
    if like is not None and not is_complete:
        # Keep the registry's `inject` and `loaders`, or Claude could set an injected parameter.
        functions = [reduce(Registry.add, functions, like.registry.select([]))]
    dispatcher = as_dispatcher(functions, like)
    for memory in memories:
        raw.append(memory.to_dict())
        dispatcher = as_dispatcher(
            dispatcher.registry.select().add(_create_memory_handler(memory)), dispatcher
        )
    return dispatcher, index_by_name(to_json_value(raw))


# The SDK's own `call` validates nothing.
_MEMORY_INPUT_TYPES = {
    "command": Literal["view", "create", "str_replace", "insert", "delete", "rename"],
    "view_range": list[int] | None,
    "insert_line": int | None,
} | dict.fromkeys(
    ["path", "old_path", "new_path", "file_text", "old_str", "new_str", "insert_text"], str | None
)


def _create_memory_handler(memory: Any) -> Tool:
    """Wrap the SDK's memory tool in a `Tool`, so that its calls pass the same guards."""

    def handle(**input: Any) -> Any:
        return memory.call(input)

    async def ahandle(**input: Any) -> Any:
        return await memory.call(input)

    return Tool(
        ahandle if is_async(memory.call) else handle,
        name="memory",
        types=_MEMORY_INPUT_TYPES,
        show_errors=[SdkToolError],
        result=lambda value: value if isinstance(value, str | None) else Content(value),
    )


def record_sent_tools(history: History, tools: ToolDefinitions) -> None:
    digests = dict.fromkeys(history.tools) | tools.short_digests
    if tools.digest != history.tools_digest:
        _invalidate_prefix(history, tools)
    if tools.auto_deferred and history.deferral_mode is None:
        history.add_note(
            f"The tool definitions exceed 100 kB, so {len(tools.auto_deferred)} tools are deferred, "
            "and Claude finds them with tool search."
        )
    history.update(
        tools=digests,
        server_tools=history.server_tools | tools.server_tools,
        tools_digest=tools.digest,
        deferral_mode=tools.deferral_mode,
    )


def _invalidate_prefix(history: History, tools: ToolDefinitions) -> None:
    if history.tools_digest is not None:
        history.omit_thinking()
    old_names, old, new = history.sent_tool_names, history.tools, tools.short_digests
    if changed := [name for name in old_names if name in new and new[name] != old[name]]:
        history.add_note(f"These tools have changed or are gone: {', '.join(changed)}.")
    _remove_references(history, old_names - tools.by_name.keys())
    unsupported = {"advisor"} - tools.server_tools.keys()  # the API accepts its calls only with that tool
    if tools.deferral_mode == "disabled":
        unsupported |= {"tool_search_tool_bm25", "tool_search_tool_regex"}
    calls = get_blocks(history.messages, "server_tool_use")
    if call_ids := {call["id"] for call in calls if call["name"] in unsupported}:
        history.rewrite_messages(partial(omit_server_calls, ids=call_ids))


def _remove_references(history: History, names: Set[str]) -> None:
    """The API rejects a reference to a tool that the request doesn't define."""

    def filter_reference(block: Block) -> Block | None:
        name = block.get("tool_name") or block.get("tool", {}).get("name")
        return None if name in names else block

    def fill_empty_result(result: Block) -> Block:
        return result | {"content": "No such tools."} if result.get("content") == [] else result

    def omit_references(message: Message) -> Message:
        return map_blocks(map_nested_blocks(message, filter_reference), fill_empty_result, "tool_result")

    if not names:
        return
    if (history.choice or {}).get("name") in names or names == set(history.sent_tool_names):
        history.update(choice=None, choice_enforcement="no")
    history.rewrite_messages(omit_references)
    if names & history.server_tools.keys() - {"wait"}:
        history.omit_open_server_calls()
