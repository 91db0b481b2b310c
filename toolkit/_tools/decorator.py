"""The `@tool` decorator, and the table of tools that it fills.

`@registry.tool` attaches the options to the function, registers a `Tool`, and returns the same function.
Plain `@tool` is this method of `default_registry`. No schema is built here: `Tool` compiles on first use,
when forward references resolve and any decorators above `@tool` exist.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack, overload

from toolkit._exceptions import DefinitionError, DefinitionProblem
from toolkit._functions.callables import get_property_getter, is_unbound_method, iter_wrapped, unwrap
from toolkit._functions.namespace import get_enclosing_names
from toolkit._options import Function, Options, OptionValues, validate_options
from toolkit._tools.compiled import CompiledTool
from toolkit._tools.tool import Tool
from toolkit._tools.wrappers import ToolMetadata, find_pending_def, set_metadata


class ToolTable:
    """The base of `Registry`: tools by name, and the rules for a name that is already registered."""

    _source_revision = 0  # incremented when an imported tool, which any table may hold, changes at its source
    _is_private = True  # false for `default_registry`

    def __init__(self, defaults: OptionValues) -> None:
        self._defaults = defaults  # the registry's `inject` and `loaders`
        self._entries: dict[str, Tool | DefinitionProblem] = {}  # a name conflict is raised on first use
        # By `_source_revision`. Each change replaces the dict, to discard a concurrent compilation.
        self._compiled: dict[int, list[CompiledTool]] = {}

    @overload
    def tool[F: Function](self, function: F, /, **options: Unpack[Options]) -> F: ...
    @overload
    def tool[F: Function](self, /, **options: Unpack[Options]) -> Callable[[F], F]: ...
    def tool(self, function: object = None, /, **options: Unpack[Options]) -> object:
        """Make a function a tool, and return the same function.

            @tool(read_only=True)
            def check_stock(reference: str) -> int:
                "Return how many units of a product are in stock."

        The schema comes from the annotations, and the descriptions from the docstring. `@tool` stores a
        function in `default_registry`. A method becomes a tool when an instance is added to a registry.

        `@registry.tool` stores it in that registry only. Other registries inherit its restrictions, such as
        `hide`, but no permission, such as `read_only`.

        Args:
            function: A plain or async function, a method, a property or a class.
            **options: Such as `read_only`, `approval`, `inject` or `timeout`. `Options` describes each.
        """
        validated = validate_options(options)
        if function is None:
            return partial(self.tool, **validated)  # a `partial` adds no frame between this and the caller
        target: Any = get_property_getter(function) or function
        if not (callable(target) or isinstance(target, classmethod)):
            raise DefinitionError(f"@tool takes a function, not {target!r}. Pass options by keyword.")

        # The metadata lets any registry find the options later, from the function alone.
        caller = sys._getframe(1)
        pending_def = find_pending_def(target, caller)
        local_names = get_enclosing_names(target, caller)
        set_metadata(target, ToolMetadata(validated, local_names, self._is_private, not pending_def))

        if is_unbound_method(target):
            if not self._is_private:
                return function  # it is registered with its instance
            target = getattr(target, "__func__", target)
        new_tool = Tool(target)
        new_tool._is_from_decorator = True
        new_tool._pending_def = pending_def
        self._register(new_tool._with_options(validated)._with_defaults(self._defaults))
        return function

    def _register(self, tool: Tool) -> None:
        """Add a tool from a decorator, which may replace an earlier definition of the same function."""
        existing = self._entries.get(tool.name)
        if isinstance(existing, DefinitionProblem):
            return
        if not existing or _is_redefinition(existing, tool):
            self._entries[tool.name] = tool
        elif self._is_private:
            raise DefinitionError(describe_conflict(existing, tool))
        else:
            # Importing two unrelated modules must not fail. Neither tool is kept: it may hold a user's data.
            self._entries[tool.name] = describe_conflict(existing, tool)
        self._compiled = {}


def describe_conflict(first: Tool, second: Tool) -> DefinitionProblem:
    cause = f"two tools are named {first.name!r}: {_describe_origin(first)} and {_describe_origin(second)}."
    return second._create_problem(cause, "Set name= on one.")


def _describe_origin(tool: Tool) -> str:
    file, line = tool._get_location()
    return f"{getattr(tool._signature_source, '__qualname__', tool.name)} ({file}:{line})"


def _is_redefinition(old: Tool, new: Tool) -> bool:
    """Whether both come from one stack of decorators, or from a top-level `def` that a notebook ran again."""
    if old._function is new._function or (old._pending_def and old._function in iter_wrapped(new._function)):
        return True
    old_function = unwrap(old._signature_source)
    new_function = unwrap(new._signature_source)
    name = _get_qualified_name(new_function)
    is_top_level = "<" not in name and not hasattr(new._function, "__self__")
    return is_top_level and old_function is not new_function and _get_qualified_name(old_function) == name


def _get_qualified_name(function: object) -> str:
    return f"{getattr(function, '__module__', None)}:{getattr(function, '__qualname__', '<unnamed>')}"
