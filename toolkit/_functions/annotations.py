"""Resolves an annotation to one canonical form, which schema, validation, injection and loaders all read.

    "list[Order]"                    list[Order]
    Cents, a `type` alias            Annotated[int, Gt(0)]
    T, on a Repository[Invoice]      Invoice
    Final[UserId], a NewType         int
    int | MISSING                    int

Only a recursive alias remains an alias, and its value is canonical too.
"""

import re
import typing
from annotationlib import Format, ForwardRef, call_evaluate_function
from collections.abc import Callable, Iterable, Iterator
from copy import replace
from dataclasses import InitVar
from functools import lru_cache, partial
from inspect import isclass
from keyword import iskeyword
from operator import is_
from types import FunctionType, GenericAlias, NoneType, get_original_bases
from typing import Annotated, Any, Literal, Self, TypeVar, TypeVarTuple, Union, Unpack, get_args, get_origin

lazy from pydantic import Field, GetPydanticSchema
lazy from typing_inspection.typing_objects import is_typealiastype

from toolkit._exceptions import DefinitionProblem
from toolkit._extensions import get_if_imported
from toolkit._functions.namespace import Bindings, Namespace, Unusable
from toolkit._types import Annotation

LITERAL_TYPE: Any = type(Literal[0])
SCALAR_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}

_QUALIFIERS = (typing.Final, typing.NotRequired, typing.ReadOnly, typing.Required)
_MSGSPEC_CONSTRAINTS = "ge gt le lt multiple_of pattern min_length max_length description"


class ParameterError(Exception):
    """A parameter can't be defined. The arguments are the cause, and a fix with a `{name}` field."""

    def to_problem(self, name: str, prefix: str = "") -> DefinitionProblem:
        cause, fix = self.args
        return DefinitionProblem(f"{prefix}parameter {name!r}: {cause}.", fix.format(name=name))


class InjectedMarker:
    def __repr__(self) -> str:
        return "Injected"

    def __get_pydantic_json_schema__(self, schema: object, handler: object) -> None:
        raise TypeError("Injected must be around a whole parameter, not inside its type")


T = TypeVar("T")
# Not a `type` statement, so that other libraries that read the function see a plain `Annotated`.
Injected: typing.TypeAlias = Annotated[T, InjectedMarker()]  # noqa: UP040
"""Marks a parameter that the application supplies. Claude never sees it, and can't set it.

Its value comes from `context`, under the parameter's name. To a type checker, `Injected[T]` is `T`.

    @tool
    def my_orders(user: Injected[User], limit: int = 10): ...

    dispatcher.dispatch(response, context={"user": request.user})

For a function that you can't edit, `inject=["user"]` does the same.
"""


class AnnotationResolver:
    """The only traversal that evaluates annotations. Its attributes record what it encountered."""

    error: Exception | None = None  # the first one. Each part that failed resolves to `Unusable`
    is_injected = False
    has_dependency = False  # `Depends` or `Security`, at any depth
    is_rewritten = False  # pydantic would read the original annotation differently
    qualifiers: tuple[object, ...] = ()

    def __init__(self, use_bounds: bool = True) -> None:
        """Without `use_bounds`, an unbound type variable resolves to `Any` instead of its bound."""
        self._use_bounds = use_bounds
        self._result_getters: dict[object, Callable[[], Annotation]] = {}

    def resolve_or_raise(self, annotation: Annotation, namespace: Namespace) -> Any:
        resolved = self.resolve(annotation, namespace)
        if self.error:
            raise self.error
        return resolved

    def resolve_parameter(self, annotation: Annotation, namespace: Namespace) -> Annotation:
        """Also sets `is_injected`. Nothing is imported for the type inside `Injected[...]`."""
        if is_plain(annotation):
            return annotation
        source = _get_source(annotation)
        if source and re.match(r"""['"\s]*([\w.]+\[)?(\w+\.)*Injected\[""", source):
            self.is_injected = True
            namespace = replace(namespace, runs_imports=False)
        resolved = self.resolve(annotation, namespace)
        self.is_injected |= _has_injected_marker(resolved)
        return resolved

    def resolve(self, annotation: Annotation, namespace: Namespace) -> Any:
        if is_plain(annotation):
            return annotation
        try:
            return self._resolve_node(annotation, namespace)
        except Exception as error:
            self.error = self.error or error
            return Unusable

    def _resolve_node(self, annotation: Any, namespace: Namespace) -> Annotation:
        if isinstance(annotation, type) and not _is_numpy_array_like(annotation):
            return self.resolve_class(self._parametrize_model(annotation, namespace), namespace)
        origin = get_origin(annotation)
        if origin is Annotated:
            return self.resolve_annotated(annotation, namespace)
        if origin is Union:
            # Claude expresses a sentinel by omitting the value.
            members = [member for member in get_args(annotation) if type(member) is not sentinel]
            self.is_rewritten |= len(members) < len(get_args(annotation))
            return create_union(self.resolve(member, namespace) for member in members or [Unusable])
        if origin in _QUALIFIERS:
            self.qualifiers += (origin,)
            return self.resolve(get_args(annotation)[0], namespace)
        if source := _get_source(annotation):
            return self._resolve_reference(annotation, source, namespace)
        if isinstance(annotation, (TypeVar, TypeVarTuple)) or annotation is Self:
            return self._resolve_variable(annotation, namespace)
        if isinstance(annotation, typing.NewType):
            return self.resolve(annotation.__supertype__, namespace.with_definition(annotation))
        if isinstance(annotation, InitVar):
            return self.resolve(annotation.type, namespace)
        if annotation is typing.LiteralString:
            return str
        if unpacked := get_unpacked_type(annotation):
            self.is_rewritten = True
            return Unpack[self.resolve(unpacked, namespace)]
        if _is_numpy_array_like(origin or annotation):
            return list[Any] | int | float | bool | str
        if is_typealiastype(origin or annotation):
            return self._resolve_alias(annotation, namespace)
        _reject_class_member(annotation)
        return self.resolve_class(annotation, namespace)

    def resolve_class(self, annotation: Annotation, namespace: Namespace) -> Annotation:
        """Resolves a class, with or without type arguments."""
        origin: Any = get_origin(annotation)
        if origin in (None, Callable, Literal, type):
            return annotation
        arguments = tuple(self.resolve(argument, namespace) for argument in get_args(annotation))
        if origin is tuple and any(map(get_unpacked_type, arguments)):
            return _flatten_tuple(arguments)
        if all(map(is_, arguments, get_args(annotation), strict=True)):
            return annotation
        return origin[arguments[0] if len(arguments) == 1 else arguments]

    def resolve_annotated(self, annotated: Any, namespace: Namespace) -> Annotation:
        if InjectedMarker in map(type, annotated.__metadata__):
            namespace = replace(namespace, runs_imports=False)
        arguments = [self.resolve(annotated.__origin__, namespace)]
        for item in annotated.__metadata__:
            if isinstance(item, ForwardRef):
                item = self._evaluate(item, namespace)
            self.has_dependency |= is_dependency(item)
            is_meta = isinstance(item, get_if_imported("msgspec", "Meta", ()))
            self.is_rewritten |= is_meta
            arguments += _convert_msgspec_meta(item) if is_meta else [item]
        if all(map(is_, arguments, get_args(annotated), strict=False)):
            return annotated
        return Annotated[*arguments]

    def _resolve_reference(
        self, reference: str | ForwardRef, source: str, namespace: Namespace
    ) -> Annotation:
        value = self._evaluate(reference, namespace)
        return self.resolve_once((source, namespace), source, partial(self.resolve, value, namespace))

    def _evaluate(self, reference: str | ForwardRef, namespace: Namespace) -> Annotation:
        """An undefined name becomes `Unusable`, so that a dependency beside it is still found."""
        try:
            value = namespace.evaluate(reference)
        except Exception as error:
            self.error = self.error or error
            self.has_dependency |= bool(re.search(r"\b(Depends|Security)\(", _get_source(reference)))
            if not isinstance(error, NameError) or not error.name or error.name in namespace.names:
                raise
            return self._evaluate(reference, namespace.with_names({error.name: Unusable}))
        self.is_rewritten |= namespace.has_fallback_names
        return NoneType if value is None else value

    def _resolve_alias(self, annotation: Any, namespace: Namespace) -> Annotation:
        alias = get_origin(annotation) or annotation
        bindings = self._bind_arguments(annotation, namespace)
        value = call_evaluate_function(alias.evaluate_value, Format.FORWARDREF, owner=alias)
        resolve_value = partial(self.resolve, value, namespace.with_definition(alias, bindings))
        return self.resolve_once(get_type_key(alias, *bindings.values()), alias.__name__, resolve_value)

    def resolve_once(self, key: object, name: str, resolve_value: Callable[[], Annotation]) -> Annotation:
        """Memoizes `resolve_value`. If it leads back to `key`, the result is a named alias."""
        aliases: list[Annotation] = []

        def get_alias() -> Annotation:
            if not aliases:
                aliases.append(_create_lazy_alias(name, lambda: value))
            return aliases[0]

        if key not in self._result_getters:
            self._result_getters[key] = get_alias
            value = resolve_value()
            if not aliases:
                self._result_getters[key] = lambda: value
        return self._result_getters[key]()

    def _resolve_variable(self, variable: Any, namespace: Namespace) -> Annotation:
        bindings = self._get_bindings(namespace)
        if variable in bindings:
            self.is_rewritten |= variable is not Self
            return self.resolve(bindings[variable], namespace.with_definition(variable))
        if variable is Self:
            return Any
        if isinstance(variable, TypeVarTuple):
            return tuple[Any, ...]
        scope = namespace.with_definition(variable, bindings)
        if variable.has_default():
            return self.resolve(call_evaluate_function(variable.evaluate_default, Format.FORWARDREF), scope)
        if self._use_bounds and variable.evaluate_bound:
            bound = call_evaluate_function(variable.evaluate_bound, Format.FORWARDREF)
            return self.resolve_once(variable, variable.__name__, partial(self.resolve, bound, scope))
        if self._use_bounds and variable.__constraints__:
            return self.resolve(create_union(variable.__constraints__), scope)
        return Any

    def _get_bindings(self, namespace: Namespace) -> Bindings:
        """For a method, they come from the class of its instance, and are computed on first use."""
        if namespace.bindings is None:
            namespace.bindings = {}
            owner, defining_class = namespace.get_owner_types()
            by_class = dict(self.iter_bases(owner, namespace.with_definition(owner)))
            for bindings in (*by_class.values(), by_class.get(defining_class, {})):
                namespace.bindings |= bindings
        return namespace.bindings

    def _bind_arguments(self, generic: Annotation, namespace: Namespace) -> Bindings:
        """`{T: Invoice}` for `Repository[Invoice]`. A `TypeVarTuple` is bound to a tuple type."""
        metadata = getattr(generic, "__pydantic_generic_metadata__", {})
        arguments = list(metadata.get("args", get_args(generic)))
        parameters = getattr(metadata.get("origin", get_origin(generic)), "__parameters__", ())
        variables = [get_unpacked_type(parameter) or parameter for parameter in parameters]
        for start, variable in enumerate(variables):
            if isinstance(variable, TypeVarTuple):
                end = start + len(arguments) - len(variables) + 1
                arguments[start:end] = [GenericAlias(tuple, tuple(arguments[start:end]))]
        return dict(
            zip(variables, [self.resolve(argument, namespace) for argument in arguments], strict=False)
        )

    def iter_bases(
        self, generic: Annotation, namespace: Namespace, self_type: Annotation = None
    ) -> Iterator[tuple[object, Bindings]]:
        """The class of `generic` and each of its bases, with the values of that class's type variables."""
        cls = get_origin(generic) or generic
        if isinstance(cls, type) and cls.__module__ not in ("builtins", "typing"):
            bindings = self._bind_arguments(generic, namespace) | {Self: self_type or generic}
            yield cls, bindings
            for base in get_original_bases(cls):
                yield from self.iter_bases(base, namespace.with_definition(cls, bindings), bindings[Self])

    def _parametrize_model(self, annotation: Any, namespace: Namespace) -> Annotation:
        """`Page[T]` is a real class if `Page` is a model, so it has no arguments to substitute."""
        variables = getattr(annotation, "__pydantic_generic_metadata__", {}).get("parameters")
        if not variables or self._get_bindings(namespace).keys().isdisjoint(variables):
            return annotation
        return annotation[tuple(self.resolve(variable, namespace) for variable in variables)]


def _flatten_tuple(arguments: Iterable[Annotation]) -> Annotation:
    """`tuple[int, *tuple[str, bool]]` becomes `tuple[int, str, bool]`. Pydantic would nest them."""
    items: list[Annotation] = []
    for argument in arguments:
        unpacked = get_unpacked_type(argument)
        items += get_args(unpacked) if unpacked else [argument]
    if ... in items and items[1:] != [...]:
        raise TypeError("a tuple can't combine fixed items with a variable number of items")
    return GenericAlias(tuple, tuple(items))


def _reject_class_member(annotation: Annotation) -> None:
    if isinstance(annotation, FunctionType):
        is_member = bool(re.search(r"[^>]\.\w+$", annotation.__qualname__))
    else:
        is_member = hasattr(type(annotation), "__get__")
    if is_member:
        fix = "Import the type under another name, or replace it with types=."
        raise ParameterError("its annotation evaluates to a method or property, not a type", fix)


def _convert_msgspec_meta(meta: Any) -> list[object]:
    """Pydantic would silently ignore the constraints of `msgspec.Meta`."""

    def constrain_timezone(source: Annotation, handler: Callable[[Annotation], Any]) -> Any:
        schema = handler(source)  # pydantic's `AwareDatetime` rejects a `time`, which msgspec accepts
        if schema["type"] not in ("datetime", "time"):
            raise TypeError("msgspec.Meta(tz=...) requires a datetime or a time")
        return schema | {"tz_constraint": "aware" if meta.tz else "naive"}

    constraints = {name: getattr(meta, name) for name in _MSGSPEC_CONSTRAINTS.split()}
    field = Field(**{name: value for name, value in constraints.items() if value is not None})
    return [field] if meta.tz is None else [GetPydanticSchema(constrain_timezone), field]


def _create_lazy_alias(name: str, get_value: Callable[[], Annotation]) -> Annotation:
    """An alias that can occur in its own value. Only the `type` statement evaluates the value lazily."""
    name = name if name.isidentifier() and not iskeyword(name) else "Recursive"
    scope = {"__name__": __name__, "_get_value": get_value}
    exec(f"type {name} = _get_value()", scope)
    return scope[name]


def _get_source(annotation: Annotation) -> str:
    """The text of an unevaluated annotation, or an empty string."""
    if isinstance(annotation, ForwardRef):
        return annotation.__forward_arg__
    return annotation if isinstance(annotation, str) else ""


def _has_injected_marker(annotation: object) -> bool:
    if get_origin(annotation) in (Annotated, Union):
        return any(map(_has_injected_marker, get_args(annotation)))
    return type(annotation) is InjectedMarker


def _is_numpy_array_like(cls: Any) -> bool:
    """Whether `cls` is one of numpy's protocols that a list satisfies."""
    return getattr(cls, "__name__", "") in ("ArrayLike", "_NestedSequence") and "numpy" in cls.__module__


def is_dependency(value: object) -> bool:
    """Whether `value` is FastAPI's `Depends` or `Security`, or the fastmcp equivalent."""
    return _is_dependency_class(type(value))  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _is_dependency_class(cls: type) -> bool:
    depends = get_if_imported("fastapi.params", "Depends", ())
    return issubclass(cls, (depends, get_if_imported("uncalled_for", "Dependency", ())))


def is_plain(annotation: Any) -> bool:
    """Whether `annotation` is a scalar or a literal, or a list or union of them, and so needs no change."""
    kind: object = type(annotation)
    if kind is type:
        return annotation in SCALAR_TYPES or annotation is NoneType
    if kind is Union or (kind is GenericAlias and annotation.__origin__ is list):
        return all(map(is_plain, annotation.__args__))
    return kind is LITERAL_TYPE


def create_union(members: Iterable[Annotation]) -> Annotation:
    return Union[*members]


def add_metadata(annotation: Annotation, metadata: typing.Sequence[object]) -> Annotation:
    return Annotated[annotation, *metadata] if metadata else annotation


def get_unpacked_type(annotation: Any) -> Annotation:
    """`X` for `*X` or `Unpack[X]`, and None for any other annotation."""
    if get_origin(annotation) is Unpack:
        return get_args(annotation)[0]
    return annotation.__origin__[get_args(annotation)] if getattr(annotation, "__unpacked__", False) else None


def get_type_key(generic: object, *arguments: Annotation) -> object:
    """Identifies a generic type with its `arguments`, which may be unhashable."""
    return generic, repr(arguments), *filter(isclass, arguments)
