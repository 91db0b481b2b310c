"""Introspection of a callable through its partials and decorators.

`partial(shop.refund, cents=5)` has three layers: the partial, the bound method and the function. The name and
docstring come from the outermost layer that has one, and the annotations from the innermost.
"""

import inspect
from annotationlib import Format
from collections.abc import Iterator
from contextlib import suppress
from functools import partial, wraps
from inspect import Parameter
from types import FunctionType, MethodType
from typing import Any

from toolkit._text import to_snake_case

VARIADIC_KINDS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def iter_wrapped(function: object) -> Iterator[object]:
    """Yield `function`, then each callable that it wraps, outermost first."""
    for _ in range(100):  # a proxy with `__getattr__` may have endless layers
        yield function
        if isinstance(function, partial):
            function = _get_partial_target(function)
        elif isinstance(function, (MethodType, staticmethod, classmethod)):
            function = function.__func__
        elif not isinstance(function, type) and hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        else:
            return


def _get_partial_target(function: partial[Any]) -> Any:
    """A decorator object such as `sync_to_async` binds a method as `partial(self.__call__, instance)`."""
    target: Any = function.func
    is_bound = bool(function.args) and function.args[0] is not None
    if is_bound and isinstance(target, MethodType) and target.__name__ == "__call__":
        return target.__self__
    return target


def unwrap(function: object) -> Any:
    if type(function) is FunctionType and "__wrapped__" not in function.__dict__:
        return function
    *_, last = iter_wrapped(function)
    return last


def get_implementation(function: object) -> object:
    """The Python function that holds the annotations, where there is one."""
    inner = unwrap(function)
    if type(inner) is FunctionType or inspect.isroutine(inner):
        return inner
    if isinstance(inner, type):
        return unwrap(inner.__init__)  # type: ignore[misc]
    return unwrap(type(inner).__call__)


def get_class(owner: object) -> type:
    """A class, or the class of an instance."""
    return owner if isinstance(owner, type) else type(owner)


def get_property_getter(member: Any) -> Any:
    """The function behind a property. None for anything else, without evaluating a lazy proxy."""
    if issubclass(type(member), property):
        return member.fget
    if type(member).__name__ == "cached_property":  # libraries have their own
        return getattr(member, "func", None)
    return None


def wrap_property(member: Any) -> Any:
    """Convert a property to a method that reads it. Any other `member` is returned unchanged."""
    getter = get_property_getter(member)
    if getter is None:
        return member

    @wraps(getter)
    def read(self: Any) -> Any:
        name = _find_member_name(self.__class__, member)
        if name is None:
            return member.__get__(self, type(self))
        return getattr(self, name)

    # In `url = property(get_url)`, the getter may have more parameters than `self`.
    declared = get_signature(getter)
    read.__signature__ = declared.replace(parameters=list(declared.parameters.values())[:1])  # type: ignore[attr-defined]
    return read


def call_method(method: Any, instance: Any, /, *positional: Any, **keywords: Any) -> object:
    """Call as `instance.method()` does, so that a subclass's override runs."""
    name = _find_member_name(instance.__class__, method)
    if name is None:
        return method(instance, *positional, **keywords)
    return getattr(instance, name)(*positional, **keywords)


def _find_member_name(cls: type, member: object) -> str | None:
    """The attribute name of `member` in `cls` or one of its bases."""
    return next((name for base in cls.__mro__ for name, value in vars(base).items() if value is member), None)


def get_name(function: object) -> str:
    for layer in iter_wrapped(function):
        name = getattr(layer, "__name__", None)
        if isinstance(name, str):
            return name
    return to_snake_case(type(layer).__name__)


def get_docstring(function: object) -> str:
    for layer in iter_wrapped(function):
        is_routine = inspect.isroutine(layer) and not isinstance(layer, partial)
        if is_routine and (text := layer.__doc__ or inspect.getdoc(layer)):
            return inspect.cleandoc(str(text).replace("\r\n", "\n"))
    if inspect.isroutine(layer):
        return ""
    # A class is described first by its own docstring, and an instance by that of its `__call__`.
    class_text = get_class_docstring(get_class(layer))
    method = get_implementation(layer)
    if type(method) is not FunctionType or method.__module__ == "pydantic.main":
        return class_text
    method_text = inspect.cleandoc(method.__doc__ or "")
    if isinstance(layer, type):
        return class_text or method_text
    return method_text or class_text


def get_class_docstring(cls: type) -> str:
    """Ignores the docstring that `dataclass` generates, which contains the defaults."""
    text = vars(cls).get("__doc__")
    if not isinstance(text, str) or text.startswith(cls.__name__ + "("):
        return ""
    return inspect.cleandoc(text)


def get_source_location(function: object) -> tuple[str, int]:
    """A class whose `__init__` is generated, or is in another file, is located at its `class` statement."""
    code = getattr(get_implementation(function), "__code__", None)
    file, line = (code.co_filename, code.co_firstlineno) if code else ("<unknown>", 0)
    with suppress(KeyError, OSError, TypeError):
        if isinstance(cls := unwrap(function), type) and inspect.getfile(cls) != file:
            return inspect.getfile(cls), vars(cls)["__firstlineno__"]
    return file, line


def iter_captured_callables(wrapper: object, depth: int = 4) -> Iterator[Any]:
    """The callables in a wrapper's closure, defaults or attributes, for one that has no `__wrapped__`."""
    inner = unwrap(wrapper)
    values = [
        argument for layer in iter_wrapped(wrapper) if isinstance(layer, partial) for argument in layer.args
    ]
    if not isinstance(inner, type):
        values += _list_attribute_values(inner)
    if type(inner) is FunctionType:
        values += get_closure_variables(inner).values()
        values += [*(inner.__defaults__ or ()), *(inner.__kwdefaults__ or {}).values()]
    for value in values:
        if depth > 0 and issubclass(type(value), FunctionType | MethodType | partial):
            yield from iter_wrapped(value)
            yield from iter_captured_callables(value, depth - 1)


def _list_attribute_values(instance: object) -> list[object]:
    values = list(getattr(instance, "__dict__", {}).values())
    members = [
        item for cls in type(instance).__mro__ if "__slots__" in vars(cls) for item in vars(cls).values()
    ]
    for slot in filter(inspect.ismemberdescriptor, members):
        with suppress(AttributeError):  # the slot is empty
            values.append(slot.__get__(instance))
    return values


def get_closure_variables(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the cell is empty
            variables[name] = cell.cell_contents
    return variables


def accepts_keywords(function: object) -> bool:
    """False if `singledispatch`, or a wrapper that has only `*args`, wraps `function`."""
    for layer in iter_wrapped(function):
        if type(layer) is FunctionType and hasattr(layer, "__wrapped__"):
            variadic_flags = layer.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
            if "dispatch" in vars(layer) or variadic_flags == inspect.CO_VARARGS:
                return False
    return True


def get_bound_names(function: object) -> set[str]:
    """The keywords that partials bind."""
    return {name for layer in iter_wrapped(function) if isinstance(layer, partial) for name in layer.keywords}


def is_async(function: object) -> bool:
    """Whether calling it never blocks. A sync wrapper around an `async def` may block."""
    while isinstance(function, partial):
        function = function.func
    if not inspect.isroutine(function):
        function = type(function).__call__
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def is_unbound_method(function: object) -> bool:
    """Whether it was defined in a class body and isn't bound to anything."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(owner) and not owner.endswith(">") and not hasattr(function, "__self__")


def get_signature(function: Any) -> inspect.Signature:
    if isinstance(function, partial) and hasattr(function, "__wrapped__"):
        # `inspect` would follow `__wrapped__`, and include the parameters that the partial binds.
        function = partial(_get_partial_target(function), *function.args, **function.keywords)
    try:
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    except TypeError, ValueError:  # a C function without signature metadata
        return inspect.signature(lambda *args, **kwargs: None)


def get_declared_parameters(function: object) -> list[Parameter]:
    return list(get_signature(function).parameters.values())


def has_var_keyword(parameters: list[Parameter]) -> bool:
    return any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
