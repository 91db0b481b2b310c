"""The tool definitions of one request, and their deferral.

With automatic deferral, large definitions stay out of the prompt until tool search finds them.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import takewhile
from typing import Literal

from pydantic_core import to_json

from toolkit._conversation.messages import omit_key
from toolkit._text import compute_short_digest
from toolkit._tools.compiled import CompiledTool, hash_definition
from toolkit._types import JSONObject

# "explicit" defers only the tools that set `defer_loading=True`. "disabled" follows a rejected tool search.
DeferralMode = Literal["automatic", "explicit", "disabled"]

_MAX_LOADED_BYTES = 100_000
_MAX_GROUPS = 60
_MAX_GROUP_LENGTH = 30


class ToolDefinitions:
    """A `Toolset` builds it. It must not change afterwards, since its digests are cached."""

    deferral_mode: DeferralMode = "explicit"
    search_prompt = ""  # appended to the system prompt

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.by_name: dict[str, JSONObject] = {}
        # In request order: None for a missing tool, and no entry for a hidden one.
        self.digests: dict[str, str | None] = dict.fromkeys(names)
        self.auto_deferred: dict[str, Collection[str]] = {}  # the tags of each tool

    def add(self, name: str, definition: JSONObject, digest: str | None = None) -> None:
        self.by_name[name] = definition
        self.digests[name] = digest or hash_definition(definition)

    def remove_type(self, prefix: str) -> None:
        for name in self._find_type(prefix):
            del self.by_name[name], self.digests[name]

    def _find_type(self, prefix: str) -> list[str]:
        return [name for name, tool in self.by_name.items() if has_type(tool, prefix)]

    @property
    def definitions(self) -> list[JSONObject]:
        return [self.by_name[name] for name in self.digests if name in self.by_name]

    @property
    def loaded(self) -> list[JSONObject]:
        """The definitions that occupy the context window before any search."""
        return [tool for tool in self.definitions if not tool.get("defer_loading")]

    @property
    def has_deferred_tool(self) -> bool:
        return len(self.loaded) < len(self.by_name)

    @property
    def strict_names(self) -> list[str]:
        return [tool["name"] for tool in self.definitions if tool.get("strict")]

    @cached_property
    def digest(self) -> str:
        """Covers all that is sent, and its order."""
        parts = [list(filter(None, self.digests.values())), self.strict_names]
        if self.auto_deferred:
            parts += [sorted(self.auto_deferred), [self.search_prompt]]
        return compute_short_digest(parts)

    @cached_property
    def server_tools(self) -> dict[str, JSONObject]:
        return select_built_in(self.by_name)

    @cached_property
    def short_digests(self) -> dict[str, str | None]:
        """They only identify changed tools for a note, so four characters are enough."""
        return {name: digest and digest[:4] for name, digest in self.digests.items()}

    def select_deferral_mode(self) -> DeferralMode:
        if self.has_deferred_tool or len(to_json(self.definitions)) <= _MAX_LOADED_BYTES:
            return "explicit"
        return "automatic"

    def apply_deferral(
        self, compiled: Mapping[str, CompiledTool], forced_names: list[str], search_tool: JSONObject
    ) -> None:
        if self.deferral_mode == "disabled":
            self.remove_type("tool_search_tool")
            self.by_name = {name: omit_key(tool, "defer_loading") for name, tool in self.by_name.items()}
        if self.deferral_mode == "automatic":
            for name, definition in self.by_name.items():
                tool = compiled.get(name)
                if _is_deferrable(definition) and name not in forced_names and not (tool and tool.final):
                    self.by_name[name] = definition | {"defer_loading": True}
                    self.auto_deferred[name] = tool.source.tags if tool else ()
        if self.auto_deferred:
            self.search_prompt = _describe_groups(self.auto_deferred)
        if self.has_deferred_tool and not self._find_type("tool_search_tool"):
            self.add(search_tool["name"], search_tool)


def has_type(tool: JSONObject, *prefixes: str) -> bool:
    return str(tool.get("type") or "custom").startswith(prefixes)


def index_by_name(tools: Iterable[JSONObject]) -> dict[str, JSONObject]:
    """A toolset has no name, so its key is its type and its server's name."""
    return {
        tool.get("name") or f"{tool.get('type')}:{tool.get('mcp_server_name', '')}": tool for tool in tools
    }


def select_built_in(tools: Mapping[str, JSONObject]) -> dict[str, JSONObject]:
    return {name: tool for name, tool in tools.items() if not has_type(tool, "custom")}


def _is_deferrable(definition: JSONObject) -> bool:
    """A built-in tool has no `input_schema`. The API rejects `cache_control` on a deferred tool."""
    return definition.keys() & {"input_schema", "defer_loading", "cache_control"} == {"input_schema"}


def _describe_groups(tags_by_name: Mapping[str, Collection[str]]) -> str:
    """Return the text that tells Claude what it can search for. It is independent of the tools' order.

    The group of an untagged tool is its name, up to the first word that those names don't all share.
    """
    words = [re.split(r"[_-]+|(?<=[a-z])(?=[A-Z])", name) for name, tags in tags_by_name.items() if not tags]
    shared = takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))
    prefix_length = len(list(shared)) + 1
    groups = ["_".join(name_words[:prefix_length]) for name_words in words]
    groups += [tag for tags in tags_by_name.values() for tag in tags]
    # A tag may come from a third party's OpenAPI document, and goes into the system prompt.
    sizes = Counter(sorted(re.sub(r"[^\w./-]+", " ", group)[:_MAX_GROUP_LENGTH].strip() for group in groups))
    listed = sorted(group for group, _ in sizes.most_common(_MAX_GROUPS))
    if len(sizes) > _MAX_GROUPS:
        listed.append("and others")
    return f"More tools are available through tool search, in these groups: {', '.join(listed)}."
