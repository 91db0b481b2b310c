"""Finds a function's `@tool` options through the decorators that wrap it."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from inspect import Parameter
from itertools import chain
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple, Self

from toolkit._exceptions import DefinitionError, DefinitionProblem
from toolkit._functions.callables import (
    VARIADIC_KINDS,
    get_class,
    get_declared_parameters,
    get_property_getter,
    has_var_keyword,
    iter_captured_callables,
    iter_wrapped,
    unwrap,
)
from toolkit._options import Function, OptionValues, filter_inherited_options, merge_options

# The metadata that `@tool` attaches to a function, so that any registry finds the function's options.
#
# After `@tool(approval=True)` on `refund`, `Registry([refund])` and `Tool(refund)` require approval too.

_ATTRIBUTE = "__toolkit__"


@dataclass
class ToolMetadata:
    """Has no reference to the function, because `functools.wraps` copies it to each wrapper."""

    options: OptionValues
    local_names: dict[str, object]  # for resolving the annotations
    is_private: bool  # set by `@registry.tool`, so it is not a tool of its module
    is_outermost: bool  # no decorator can be stacked above `@tool`
    function_id: int = 0  # of the decorated function

    def __reduce__(self) -> tuple[object, ...]:
        # A function that is pickled by value for a worker process needs no metadata there.
        return type(None), ()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # the default would use `__reduce__`, and drop the guards of a copied callable object


def get_metadata(member: object) -> ToolMetadata | None:
    """Read only `__dict__`, so that no proxy or lazy object is evaluated."""
    function = _unwrap_descriptor(get_property_getter(member) or member)
    try:
        metadata = object.__getattribute__(function, "__dict__").get(_ATTRIBUTE)
    except AttributeError:
        return None
    return metadata if isinstance(metadata, ToolMetadata) else None


def find_metadata(function: object) -> ToolMetadata | None:
    """Search the function, the functions that it wraps, and the methods that it overrides."""
    for wrapped in iter_wrapped(function):
        for candidate in _list_candidates(wrapped):
            if metadata := get_metadata(candidate):
                return metadata
        # A proxy forwards the attribute, as `functools.wraps` copies it.
        if _is_proxy(wrapped) and isinstance(metadata := getattr(wrapped, _ATTRIBUTE, None), ToolMetadata):
            return metadata
    return None


def set_metadata(function: object, metadata: ToolMetadata) -> None:
    function = _unwrap_descriptor(function)
    metadata.function_id = id(function)
    existing = find_metadata(function)
    if metadata.is_private:
        if existing and existing.function_id == id(function) and existing.is_outermost:
            return  # one registry must not change a complete tool for the others
        metadata.options = filter_inherited_options(metadata.options)
    if existing:
        metadata.options = merge_options(existing.options, metadata.options)
        metadata.is_private &= existing.is_private
    with suppress(AttributeError, TypeError):  # bound methods and built-ins accept no attributes
        setattr(function, _ATTRIBUTE, metadata)


def _unwrap_descriptor(member: Any) -> object:
    while issubclass(type(member), (staticmethod, classmethod)):
        member = member.__func__
    return member


def _list_candidates(function: object) -> list[object]:
    """A method may be overridden without `@tool`, and a callable object has its metadata on `__call__`."""
    if type(function) is FunctionType:
        return [function]
    if isinstance(function, MethodType):
        name = getattr(function, "__name__", "")  # a bound `partial` has none
        return [function.__func__, *(vars(cls).get(name) for cls in get_class(function.__self__).__mro__)]
    return [function, *(vars(cls).get("__call__") for cls in type(function).__mro__)]


# Decorators stacked above `@tool`. Any of them may be a guard, so none is skipped.
#
#     @staff_only
#     @tool
#     def wipe(table: str): ...
#
# `@tool` receives only the undecorated function, and the `def` statement later binds `wipe` to the wrapper.
# So compilation looks the name up, and raises if it no longer leads to the function.
#
# Conversely, `Tool(wipe)` receives the wrapper. If `staff_only` doesn't use `functools.wraps`, the function
# and its options are found in the wrapper's closure.


class PendingDef(NamedTuple):
    """A `def` statement whose decorators are still being applied."""

    frame: FrameType
    code: CodeType


def find_pending_def(function: object, caller: FrameType) -> PendingDef | None:
    """Return None if no decorator can follow: the `def` has completed, or `@tool` is its first line."""
    for inner in _iter_inner(function):
        code: Any = getattr(inner, "__code__", None)
        frame = code and code.co_name.isidentifier() and _find_defining_frame(code, caller)
        if not frame:
            continue
        # The first line of a decorated function is that of its outermost decorator.
        is_outermost = frame is caller and frame.f_lineno == code.co_firstlineno
        if is_outermost or _contains(frame.f_locals.get(code.co_name), inner):
            return None
        return PendingDef(frame, code)
    return None


def _find_defining_frame(code: CodeType, frame: FrameType | None) -> FrameType | None:
    scope = _get_scope(code.co_qualname).removesuffix(".<locals>") or "<module>"
    while frame and (frame.f_code.co_qualname, frame.f_code.co_filename) != (scope, code.co_filename):
        frame = frame.f_back
    return frame


def resolve_outermost_wrapper(function: Function, pending_def: PendingDef | None) -> Any:
    """Return the value of the function's name if that wraps the function, or else the function."""
    if pending_def:
        bound = pending_def.frame.f_locals.get(pending_def.code.co_name)
    else:
        bound = _resolve_qualified_name(function)
    if _contains(bound, function):
        return bound.__func__ if isinstance(bound, staticmethod) else bound
    # In a loop, the name is rebound to a later function. If that one has no wrapper, neither has this one.
    if pending_def and getattr(bound, "__code__", None) is not pending_def.code:
        name = pending_def.code.co_name
        cause = f"a decorator may be stacked above @tool, and the name {name!r} is not bound to its result."
        fix = "Put @tool on top, or pass the decorated function to Registry([...])."
        raise DefinitionError(DefinitionProblem(cause, fix))
    return function


def is_declared_wrapper(wrapper: object, function: Function) -> bool:
    """Whether `wrapper` is the result of the function's own `def` statement."""
    return _resolve_qualified_name(function) is getattr(wrapper, "__func__", wrapper)


def _resolve_qualified_name(function: Function) -> object:
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    first, *rest = getattr(function, "__qualname__", "").split(".")
    value = getattr(unwrap(function), "__globals__", getattr(module, "__dict__", {})).get(first)
    for name in rest:
        value = getattr(value, name, None)
    return value


def _get_scope(qualified_name: str) -> str:
    return qualified_name.rpartition(".")[0]


def _iter_inner(wrapper: object) -> Iterator[object]:
    return chain(iter_wrapped(wrapper), iter_captured_callables(wrapper))


def _contains(wrapper: object, function: object) -> bool:
    return callable(wrapper) and any(inner is function for inner in _iter_inner(wrapper))


def find_wrapped_tool(wrapper: Any) -> Function | None:
    """Return the `@tool` function inside a wrapper without `functools.wraps`, bound as `wrapper` is."""
    if not _can_be_wrapper(wrapper):
        return None
    for inner in iter_captured_callables(wrapper):
        metadata = get_metadata(inner)
        if not metadata or metadata.function_id != id(inner) or _is_caller(wrapper, inner):
            continue
        if not metadata.is_outermost or _is_variadic(wrapper):
            return MethodType(inner, wrapper.__self__) if isinstance(wrapper, MethodType) else inner
    return None


def _is_caller(wrapper: Function, function: Function) -> bool:
    """A decorator is generic. Code in the function's scope, or that uses its name, only calls it."""
    inner = unwrap(wrapper)
    if type(inner) is not FunctionType:
        return False
    scope = _get_scope(inner.__code__.co_qualname)  # a decorator may overwrite `__qualname__`
    if scope and scope == _get_scope(function.__qualname__):
        return True
    return function.__name__ in inner.__code__.co_freevars


def _is_variadic(wrapper: Function) -> bool:
    kinds = {parameter.kind for parameter in get_declared_parameters(wrapper)}
    return kinds == {Parameter.VAR_KEYWORD} or kinds.issuperset(VARIADIC_KINDS)


def _can_be_wrapper(value: Any) -> bool:
    """Inspect only the class of an object, so that no proxy or lazy object is evaluated."""
    if type(value) is FunctionType:
        return bool(value.__closure__ or vars(value) or value.__defaults__ or value.__kwdefaults__)
    return callable(value) and not issubclass(type(value), type) and not _is_proxy(value)


def _is_proxy(value: object) -> bool:
    return hasattr(type(value), "__getattr__")


def check_wrapper_signature(wrapper: Function, function: Function) -> None:
    """The schema comes from `function`, so `wrapper` must accept the same parameters."""
    parameters = get_declared_parameters(wrapper)
    actual = sorted(parameter.name for parameter in parameters)
    expected = sorted(parameter.name for parameter in get_declared_parameters(function))
    if actual != expected and not has_var_keyword(parameters):
        cause = f"a decorator above @tool changes its parameters from {expected} to {actual}."
        raise DefinitionError(DefinitionProblem(cause, "Put @tool on top."))
