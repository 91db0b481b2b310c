"""The names that annotations can use.

    if TYPE_CHECKING:
        from shop import Customer, Order

    def cancel(order: "Order"): ...

A string annotation is evaluated in its module. A name that is missing there is searched only where a type
checker would search: the enclosing function and class, and the module's `if TYPE_CHECKING:` blocks. Only
`from shop import Order` is run, since another import may be slow, or fail.
"""

import ast
import builtins
import inspect
import linecache
import re
import sys
from annotationlib import Format, ForwardRef, call_annotate_function
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from types import CellType, CodeType, FrameType, FunctionType, LazyImportType, MethodType, ModuleType
from typing import Any, TypeAliasType, get_origin

from toolkit._functions.callables import (
    get_class,
    get_closure_variables,
    get_implementation,
    iter_wrapped,
    unwrap,
)
from toolkit._types import Annotation

type Names = dict[str, Any]
type Bindings = dict[object, Annotation]  # from a type variable, or `Self`, to its resolved type


class _UnusableMeta(type):
    """Allows attribute access and subscription, so that `undefined.Frame[int]` evaluates."""

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, arguments: object) -> type:
        return cls


class Unusable(metaclass=_UnusableMeta):
    """The placeholder for a type that JSON can't carry, or that exists only for type checkers."""


@dataclass(eq=False, repr=False)
class Namespace:
    definition: Any  # the function, class, alias or type variable whose annotations are evaluated
    local_names: Names  # of the enclosing function
    bindings: Bindings | None = None  # None until they are computed
    runs_imports: bool = True  # those under `if TYPE_CHECKING:`
    has_fallback_names = False  # a name was found in a scope that pydantic does not search

    @cached_property
    def names(self) -> Names:
        """The names that take precedence over the module's."""
        names = self.local_names | _get_type_parameters(self._body) | _get_type_parameters(self.definition)
        if isinstance(self.definition, type):
            names[self.definition.__name__] = self.definition
        return names

    @cached_property
    def _body(self) -> Any:
        return get_implementation(self.definition)

    @cached_property
    def _globals(self) -> Names:
        function_globals: Names = getattr(self._body, "__globals__", {})
        inner = unwrap(self.definition)
        module = sys.modules.get(getattr(inner, "__module__", ""))
        if module and (isinstance(inner, type) or not function_globals):
            # A generated `__init__` does not have the globals of its class's module.
            return function_globals | vars(module)
        return function_globals

    def with_names(self, names: Names) -> Namespace:
        return replace(self, local_names=names | self.local_names)

    def with_definition(self, definition: object, bindings: Bindings | None = None) -> Namespace:
        """The namespace of a class, alias or type variable that an annotation refers to."""
        definition = get_origin(definition) or definition
        return Namespace(definition, self.local_names, bindings or {}, self.runs_imports)

    def evaluate(self, reference: str | ForwardRef) -> Annotation:
        if isinstance(reference, str):
            return self.retry_with_names(eval, _compile_annotation(reference), self._globals, self.names)
        return self.retry_with_names(partial(reference.evaluate, globals=self._globals, locals=self.names))

    def retry_with_names(self, function: Callable[..., object], *arguments: object) -> object:
        """Call `function` again after each `NameError` whose name can be added to `names`."""
        while True:
            try:
                return function(*arguments)
            except NameError as error:
                if not error.name or error.name in self.names:
                    raise
                self._add_name(error.name)
                if error.name not in self.names:
                    raise
                self.has_fallback_names = True

    def _add_name(self, name: str) -> None:
        candidates = [scope[name] for scope in self._iter_scopes() if name in scope]
        # A method must not shadow a type of the same name under `if TYPE_CHECKING:`.
        is_type = candidates and _is_type_or_module(candidates[0])
        if not is_type and self.runs_imports and (code := self._find_type_checking_code(name)):
            try:
                self.retry_with_names(exec, code, self._globals | self.names, self.names)
            except Exception:
                self.names[name] = Unusable
        elif candidates:
            self.names[name] = candidates[0]

    def _find_type_checking_code(self, name: str) -> CodeType | None:
        path = self._globals.get("__file__") or ""
        statements = _index_type_checking_blocks(self._globals.get("__name__"), path).get(name)
        return compile(ast.Module(statements), path, "exec") if statements else None

    def _iter_scopes(self) -> Iterator[Names]:
        yield self._globals
        if type(self._body) is FunctionType:
            yield get_closure_variables(self._body)
        for cls in get_class(self._owner).__mro__[:-1] if self._owner is not None else ():
            yield {cls.__name__: cls, **vars(cls), **_get_type_parameters(cls)}

    @cached_property
    def _owner(self) -> object:
        """The instance or class that the definition is bound to, or that it is."""
        for layer in iter_wrapped(self.definition):
            if isinstance(layer, MethodType):
                return layer.__self__
        return None if inspect.isroutine(layer) else layer

    def get_owner_types(self) -> tuple[Annotation, type | None]:
        """For a method: the type of its instance, such as `Repository[Invoice]`, and its defining class."""
        cls = get_class(self._owner)
        class_name = getattr(self._body, "__qualname__", "").rpartition(".")[0]
        defining_class = next((base for base in cls.__mro__ if base.__qualname__ == class_name), None)
        return inspect.getattr_static(self._owner, "__orig_class__", cls), defining_class

    def get_unshadowed_annotations(self) -> dict[str, Annotation]:
        """A method's annotations, evaluated without the class members that shadow a type of the module.

        Python evaluates `day: date` in the class scope, where `date` may be another method. The result is
        empty if no member shadows a type.
        """
        annotate = getattr(self._body, "__annotate__", None)
        if type(annotate) is not FunctionType or "__classdict__" not in annotate.__code__.co_freevars:
            return {}
        code = annotate.__code__
        cells = dict(zip(code.co_freevars, annotate.__closure__ or (), strict=True))
        members = cells["__classdict__"].cell_contents
        used_names = members.keys() & code.co_names
        visible = {name: members[name] for name in used_names if not self._shadows_type(name, members[name])}
        if len(visible) == len(used_names):
            return {}
        cells["__classdict__"] = CellType(visible)
        annotate = FunctionType(code, annotate.__globals__, closure=tuple(cells.values()))
        return call_annotate_function(annotate, Format.FORWARDREF, owner=self._body)

    def _shadows_type(self, name: str, member: object) -> bool:
        if _is_type_or_module(member):
            return False
        for scope in (self._globals, vars(builtins)):
            if name in scope:
                return _is_type_or_module(scope[name])
        return bool(self._find_type_checking_code(name))


def _is_type_or_module(value: object) -> bool:
    kind = type(value)
    is_type = issubclass(kind, type | TypeAliasType | ModuleType | LazyImportType)
    return is_type or kind.__module__ == "typing" or get_origin(value) is not None


def _get_type_parameters(generic: object) -> Names:
    parameters = getattr(generic, "__type_params__", ())
    if not isinstance(parameters, tuple):  # the descriptor, on `TypeAliasType` itself
        return {}
    return {parameter.__name__: parameter for parameter in parameters}


@lru_cache(maxsize=4096)
def _compile_annotation(source: str) -> CodeType:
    """Wraps `source` in a tuple, so that it may span lines or begin with `*`."""
    return compile(f"({source},)[0]", "<annotation>", "eval")


@lru_cache(maxsize=256)
def _index_type_checking_blocks(module: str, path: str) -> dict[str, list[ast.stmt]]:
    """Map each name defined under `if TYPE_CHECKING:` to the statements that define only that name."""
    lines = linecache.getlines(path, getattr(sys.modules.get(module), "__dict__", None))
    index: dict[str, list[ast.stmt]] = {}
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(lines))):
            if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
                is_negated = isinstance(node.test, ast.UnaryOp)
                for name, statement in _iter_definitions(node.orelse if is_negated else node.body):
                    index.setdefault(name, []).append(statement)
    return index


def _iter_definitions(statements: list[Any]) -> Iterator[tuple[str, ast.stmt]]:
    for statement in statements:
        if isinstance(statement, ast.ClassDef):
            yield statement.name, statement
            continue
        for node in ast.walk(statement):
            match node:
                case ast.Name(name, ast.Store()):
                    yield name, statement
                case ast.alias(name, alias):
                    narrowed = replace(statement, names=[node]) if hasattr(statement, "names") else statement
                    yield alias or name.partition(".")[0], narrowed


def get_enclosing_names(function: object, frame: FrameType | None) -> Names:
    """The local names that annotations may refer to, read while the enclosing function still runs."""
    body: Any = get_implementation(function)
    qualname = getattr(unwrap(function), "__qualname__", None) or getattr(body, "__qualname__", "")
    names: Names = {}
    if "<locals>" not in qualname:
        return names
    mentioned_names = []
    with suppress(Exception):  # unresolved lazy annotations have their own closure
        mentioned_names = re.findall(r"\w+", " ".join(map(str, body.__annotations__.values())))
    while frame is not None:
        if qualname.startswith(frame.f_code.co_qualname + "."):
            for name, value in frame.f_locals.items():
                # The annotations of a local class may refer to any other local class.
                if name in mentioned_names or issubclass(type(value), type | ModuleType):
                    names.setdefault(name, value)
        frame = frame.f_back
    return names
