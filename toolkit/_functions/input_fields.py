"""The fields of a record class that Claude sets, with resolved types, for every kind of class."""

import dataclasses
from collections import abc
from typing import Any, NamedTuple, NotRequired, Required, get_origin

from typing_extensions import is_typeddict

from toolkit._fields import (
    OMITTABLE,
    REQUIRED,
    find_declaring_class,
    get_fields,
    get_own_annotations,
    is_model,
)
from toolkit._functions.annotations import (
    AnnotationResolver,
    ParameterError,
    add_metadata,
    is_dependency,
    is_plain,
)
from toolkit._functions.callables import (
    VARIADIC_KINDS,
    get_declared_parameters,
    get_signature,
    has_var_keyword,
    unwrap,
)
from toolkit._functions.namespace import Namespace
from toolkit._types import Annotation


class InputField(NamedTuple):
    """A field that Claude sets, in one form for every kind of class."""

    keyword: str
    annotation: Annotation
    default: object
    is_rewritten: bool = False  # pydantic would read the field's annotation differently
    error: Exception | None = None
    is_given: bool = True  # false for a dataclass's field with `init=False`

    def get_type(self) -> Annotation:
        if self.error:
            raise self.error
        return self.annotation


def resolve_fields(record: Annotation, namespace: Namespace) -> list[InputField]:
    """The fields of a record class, such as `Point` or `Box[int]`, with resolved types."""
    cls: Any = get_origin(record) or record
    return [_resolve_field(name, field, record, namespace) for name, field in _iter_declared_fields(cls)]


def _resolve_field(name: str, field: InputField, record: Annotation, namespace: Namespace) -> InputField:
    cls: Any = get_origin(record) or record
    if is_plain(field.annotation) and not is_dependency(field.default):
        return field
    resolver = AnnotationResolver()
    owner, bindings = cls, {}
    if not (is_model(cls) and cls.__pydantic_fields_complete__):  # else pydantic has evaluated it
        bases = dict(AnnotationResolver().iter_bases(record, namespace))
        owner = find_declaring_class(cls, name)
        if is_typeddict(cls):  # its annotations include the inherited ones, and its MRO lacks its bases
            owner = [base for base in bases if get_own_annotations(base).get(name) == field.annotation][-1]
            # Pydantic evaluates an inherited key in the module of the subclass.
            resolver.is_rewritten = owner.__module__ != cls.__module__
        bindings = bases.get(owner, {})
    annotation = resolver.resolve(field.annotation, namespace.with_definition(owner, bindings))
    if resolver.has_dependency or is_dependency(field.default):
        cause = (
            f"the field {cls.__name__}.{name} uses Depends or Security, and toolkit does not run dependencies"
        )
        raise ParameterError(cause, "Use openapi_tools(app), or pass inject=[{name!r}] to this tool.")
    if isinstance(resolver.error, ParameterError):
        raise resolver.error
    default = field.default
    if NotRequired in resolver.qualifiers:
        default = OMITTABLE
    elif Required in resolver.qualifiers:
        default = REQUIRED
    return InputField(
        field.keyword, annotation, default, resolver.is_rewritten, resolver.error, field.is_given
    )


def _iter_declared_fields(cls: Any) -> abc.Iterator[tuple[str, InputField]]:
    """Pairs of attribute name and unresolved field."""
    if is_model(cls):
        for name, info in cls.__pydantic_fields__.items():
            yield name, InputField(name, add_metadata(info.annotation, info.metadata), info.default)
    elif is_typeddict(cls):
        for name, annotation in get_own_annotations(cls).items():
            yield name, InputField(name, annotation, REQUIRED if name in cls.__required_keys__ else OMITTABLE)
    elif has_custom_init(cls):
        yield from _read_init_parameters(cls).items()
    elif dataclasses.is_dataclass(cls):
        yield from _iter_dataclass_fields(cls)
    elif issubclass(cls, tuple):
        for name, parameter in get_signature(cls).parameters.items():
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            yield name, InputField(name, annotation, parameter.default)
    else:
        for name, field in (get_fields(cls) or {}).items():
            if field.is_given:
                yield name, InputField(field.keyword, field.annotation, field.default)


def _iter_dataclass_fields(cls: Any) -> abc.Iterator[tuple[str, InputField]]:
    names = get_stored_names(cls).union(get_signature(cls).parameters)  # with `InitVar`, not `ClassVar`
    for name, declared in cls.__dataclass_fields__.items():
        default = declared.default
        if default is dataclasses.MISSING:
            default = REQUIRED if declared.default_factory is dataclasses.MISSING else OMITTABLE
        if name in names:
            yield name, InputField(name, declared.type, default, is_given=declared.init)


def _read_init_parameters(cls: Any) -> dict[str, InputField]:
    """An unannotated parameter has the type of its field, and `**kwargs` accepts the other fields."""
    declared = {
        field.keyword: InputField(field.keyword, field.annotation, field.default)
        for field in (get_fields(cls) or {}).values()
        if field.is_given
    }
    parameters = get_declared_parameters(cls)
    input_fields = dict(declared) if has_var_keyword(parameters) else {}
    for parameter in parameters:
        name, annotation = parameter.name, parameter.annotation
        if annotation is parameter.empty:
            annotation = declared[name].annotation if name in declared else Any
        if parameter.kind not in VARIADIC_KINDS:
            input_fields[name] = InputField(name, annotation, parameter.default)
    return input_fields


def has_custom_init(cls: Any) -> bool:
    """Whether `cls` is a plain dataclass or an attrs class whose `__init__` is not the generated one."""
    is_generated_kind = dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")
    if not is_generated_kind or hasattr(cls, "__pydantic_fields__"):
        return False
    code = getattr(unwrap(cls.__init__), "__code__", None)
    if code is None:
        return False
    return not (code.co_qualname.startswith("__create_fn__.") or code.co_filename.startswith("<attrs "))


def get_stored_names(cls: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(cls)}
