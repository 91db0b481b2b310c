"""`Registry`: a set of tools with unique names, from which the `tools` of a request are built.

`add` and `tool` fill it, `select` filters it, and `definitions` compiles it. A dispatcher reads it through
`get_compiled_tools`.
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import LazyImportType, MethodType, ModuleType
from typing import Any, Self, Unpack

lazy from anthropic.types import ToolParam

from toolkit._exceptions import DefinitionError, DefinitionProblem
from toolkit._functions.callables import get_class, get_property_getter, wrap_property
from toolkit._model_limits import get_model
from toolkit._options import Function, Options, as_tuple, get_named_parameters, validate_options
from toolkit._tools.compiled import CompiledTool
from toolkit._tools.decorator import ToolTable, describe_conflict
from toolkit._tools.strict_plan import PlanEntry, build_definitions, make_plan
from toolkit._tools.tool import Tool
from toolkit._tools.wrappers import find_wrapped_tool, get_metadata


class Registry(ToolTable):
    """A set of tools with unique names.

        registry = Registry([refund, Orders(), billing], inject=["user"])
        client.messages.create(model=model, tools=registry.definitions(model), ...)

    It supports `registry[name]`, `in`, `len` and iteration over its `Tool`s.

    Args:
        sources: Each is a callable, a `Tool`, a `Registry`, or an instance or module with `@tool` members.
        inject: Parameters that come from `context`, in every tool that has them.
        loaders: For a class, the function that loads an instance, in every tool that accepts the class.
    """

    def __init__(
        self,
        sources: Iterable[object] = (),
        *,
        inject: Iterable[str] | Mapping[str, str] = (),
        loaders: Mapping[type, Function] | None = None,
    ) -> None:
        super().__init__(validate_options({"inject": inject, "loaders": loaders or {}}))
        # The parameters that the options of `add` name, with the tools of which one must have each.
        self._named_parameters: list[tuple[set[str], list[Tool]]] = []
        for source in normalize_sources(sources):
            self.add(source)

    def add(
        self, source: object, *, include: Iterable[str] = (), prefix: str = "", **options: Unpack[Options]
    ) -> Self:
        """Add the tools of a source, and return the registry.

            registry.add(Orders(), include=["cancel"], prefix="orders_", approval=True)

        Args:
            source: A callable, a `Tool`, a `Registry`, or an instance or module with `@tool` members.
            include: The names of undecorated members to add too.
            prefix: Prepended to the name of each tool.
            **options: Merged into those of each tool. `Options` describes each.

        Raises:
            DefinitionError: A name is taken. No tool is added.
        """
        validated = validate_options(options)
        tools = discover_tools(source, as_tuple(include))
        added: dict[str, Tool] = {}
        for tool in tools:
            tool = tool._with_options(validated, shared=len(tools) > 1)._with_defaults(self._defaults)
            if prefix:
                tool = tool._with_options({"name": prefix + tool.name})
            if tool.name in added or tool.name in self._entries:
                raise DefinitionError(describe_conflict(added.get(tool.name) or self[tool.name], tool))
            added[tool.name] = tool
        if validated and added:
            self._named_parameters.append((get_named_parameters(validated), list(added.values())))
        self._entries |= added
        self._compiled = {}
        return self

    def select(
        self,
        names: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
        read_only: bool | None = None,
    ) -> Registry:
        """Return a new registry of the tools that pass every filter.

            support = registry.select(tags=["orders"], read_only=True)

        Args:
            names: These tools, in this order. An unknown name is a `KeyError`.
            tags: The tools that have at least one of these tags.
            read_only: The tools whose `read_only` has this value.
        """
        tools = list(self) if names is None else [self[name] for name in dict.fromkeys(as_tuple(names))]
        if tags is not None:
            selected_tags = set(as_tuple(tags))
            tools = [tool for tool in tools if tool.tags & selected_tags]
        if read_only is not None:
            tools = [tool for tool in tools if tool.read_only == read_only]
        return Registry(tools, **self._defaults)

    def definitions(self, model: str | None = None) -> list[ToolParam]:
        """Return the `tools` of a request. As many are strict as the model's limits allow.

        Every tool is included. `Dispatcher.definitions` returns only those that `allow` offers to one user.

        Args:
            model: The model that the request is for. By default, the standard limits apply.
        """
        return build_definitions(get_compiled_tools(self), get_model(model).limits)

    def plan(self, model: str | None = None) -> dict[str, PlanEntry]:
        """Return, by tool name, whether the tool is strict, why, and its cost against the limits.

            registry.plan()["refund"].reason  # "it fits"

        Args:
            model: The model that the request is for. By default, the standard limits apply.
        """
        return make_plan(get_compiled_tools(self), get_model(model).limits)

    def __getitem__(self, name: str) -> Tool:
        entry = self._entries[name]
        if isinstance(entry, Tool):
            return entry
        raise DefinitionError(entry)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Tool]:
        return iter([self[name] for name in list(self._entries)])

    def __copy__(self) -> Registry:
        return self.select()

    def __repr__(self) -> str:
        return f"<Registry of {len(self)} tools>"


def get_compiled_tools(registry: Registry) -> list[CompiledTool]:
    """Return the same list until the registry changes. One `DefinitionError` reports every problem."""
    cache = registry._compiled
    revision = ToolTable._source_revision
    tools = cache.get(revision)
    if tools is None:
        tools, problems = compile_tools(registry)
        if problems:
            raise DefinitionError(*problems)
        cache.clear()
        cache[revision] = tools
    return tools


def compile_tools(registry: Registry) -> tuple[list[CompiledTool], list[DefinitionProblem]]:
    """Return the tools that compile, and the problems of the others."""
    tools = []
    problems: list[DefinitionProblem] = []
    for name in list(registry._entries):
        try:
            tools.append(registry[name]._compile())
        except DefinitionError as error:
            problems += error.problems
    return tools, problems or list(_check_named_parameters(registry))


def _check_named_parameters(registry: Registry) -> Iterator[DefinitionProblem]:
    for names, tools in registry._named_parameters:
        for name in sorted(names.difference(*(tool._compile().inputs.names for tool in tools))):
            cause = f"an option of add() names {name!r}, which is not a parameter of any added tool."
            yield tools[0]._create_problem(cause, "Correct the name, or remove it.")


# Discovery of the tools in a source.
#
#     Registry([refund, Tool(search), Orders(), billing])
#
# A function or a `Tool` is one tool. An instance or a module provides its `@tool` members, and those that
# `include` names. Discovery reads no property and evaluates no lazy object.


def is_dispatcher(value: object) -> bool:
    """Duck-typed, because `Dispatcher` is defined in a higher layer."""
    return hasattr(type(value), "adispatch")


def normalize_sources(sources: object) -> Iterable[object]:
    """Accept a single source where an iterable of sources is expected."""
    if isinstance(sources, list | tuple):  # avoids the search for members
        return sources
    if isinstance(sources, Iterable) and not isinstance(sources, dict) and not find_tool_members(sources):
        return sources
    return [sources]


def discover_tools(source: Any, include: tuple[str, ...]) -> list[Tool]:
    if isinstance(source, Tool):
        return [source]
    if isinstance(source, Registry):
        if include:
            raise DefinitionError(f"include={include} can't filter a Registry. Use its select() method.")
        return list(source)
    is_function = inspect.isroutine(source) or isinstance(source, partial) or get_property_getter(source)
    if is_function and not include:
        return [Tool(source)]
    if isinstance(source, dict):
        raise DefinitionError(
            "A dict is not a source of tools. Use Tool.from_schema, or pass a server tool to Conversation."
        )
    if is_dispatcher(source):
        raise DefinitionError(
            "A Dispatcher is not a source of tools: its guards would be lost. Pass its .registry."
        )
    members = find_tool_members(source)
    names = dict.fromkeys([*members, *include])
    if len(members) <= 1:
        names.pop("__call__", None)  # the object itself is the tool
    if names:
        return [_create_member_tool(source, name) for name in names]
    if callable(source):
        return [Tool(source)]
    raise DefinitionError(
        f"{_describe_source(source)} has no @tool members. Decorate some, or name them with include=[...]."
    )


def find_tool_members(source: object) -> dict[str, object]:
    """Return the `Tool` and `@tool` members by name. A member with aliases appears under its first name."""
    is_module = isinstance(source, ModuleType)
    owners = [source] if is_module else reversed(get_class(source).__mro__)
    members = {name: member for owner in owners for name, member in get_members(owner).items()}
    members_by_id: dict[int, tuple[str, object]] = {}
    for name, member in members.items():
        metadata = get_metadata(member) or get_metadata(find_wrapped_tool(member))
        if issubclass(type(member), Tool) or (metadata and not (metadata.is_private and is_module)):
            members_by_id.setdefault(id(member), (name, member))
    return dict(members_by_id.values())


def get_members(owner: object) -> dict[str, object]:
    """Return the members of a module or a class. Each `lazy` import is resolved, and may raise `ImportError`.

    An unresolved import may be a tool or a dispatcher, so skipping it could skip a policy.
    """
    return {
        name: getattr(owner, name) if type(member) is LazyImportType else member
        for name, member in dict(vars(owner)).items()
    }


def _create_member_tool(source: object, name: str) -> Tool:
    declared = inspect.getattr_static(source, name, None)
    if get_property_getter(declared):  # as a method, so that it is read only when its tool is called
        method = wrap_property(declared)
        member = method if isinstance(source, type) else MethodType(method, source)
    else:
        member = getattr(source, name, None)
    if isinstance(member, Tool):
        return member
    if not callable(member):
        raise DefinitionError(
            f"include names {name!r}, which is not a function or method of {_describe_source(source)}. "
            "Correct the name, or remove it."
        )
    tool = Tool(member)
    if "name" in tool._options or not name.isascii() or name in (tool.name, "__call__"):
        return tool
    # An alias, or a wrapper without `functools.wraps`, is named after the attribute.
    return tool._with_options({"name": name})


def _describe_source(source: object) -> str:
    if isinstance(source, ModuleType | type):
        return source.__name__
    return f"{type(source).__name__} instance"


default_registry = Registry()
"""Holds the functions decorated with `@tool`. Nothing uses it unless it is passed."""
default_registry._is_private = False

tool = default_registry.tool
