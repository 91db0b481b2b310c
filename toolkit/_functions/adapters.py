"""Replaces the types that pydantic rejects or validates incorrectly.

    Iterable[int]       list[int]      pydantic would validate it lazily, inside the function
    Callable[..., int]  Unusable       JSON can't carry it
    a Flag              a list of member names
    an attrs class      an adapter: a dataclass with the same fields, converted after validation

A class that contains an adapted type needs an adapter too, since pydantic would read its annotations.
"""

import dataclasses
import typing
from collections import abc
from copy import copy
from datetime import date, datetime, time
from enum import Enum, Flag
from functools import lru_cache, partial, reduce
from itertools import filterfalse, product
from operator import or_
from typing import Annotated, Any, Literal, NotRequired, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    GetPydanticSchema,
    SkipValidation,
    ValidateAs,
    ValidationInfo,
    WithJsonSchema,
    create_model,
)
from pydantic_core import PydanticUndefined
from typing_extensions import is_typeddict

from toolkit._extensions import get_if_imported, get_package
from toolkit._fields import (
    OMITTABLE,
    REQUIRED,
    is_field_info,
    is_model,
    is_record,
)
from toolkit._functions.annotations import (
    AnnotationResolver,
    get_type_key,
    is_plain,
)
from toolkit._functions.callables import (
    get_class,
)
from toolkit._functions.input_fields import InputField, get_stored_names, has_custom_init, resolve_fields
from toolkit._functions.namespace import Namespace, Unusable
from toolkit._schema.nodes import get_set_fields
from toolkit._types import Annotation

_NUMBER_PROTOCOLS: dict[object, type] = {
    typing.SupportsFloat: float,
    typing.SupportsIndex: int,
    typing.SupportsInt: int,
}
_COPIED_ATTRIBUTES = ("__doc__", "__module__", "__pydantic_config__", "__closed__", "__extra_items__")
# From a class name to top-level packages, since these classes move between modules.
_STATE_CLASSES = {
    "BaseSettings": ["pydantic_settings"],
    "Context": ["fastmcp", "mcp"],
    "ServerRequestContext": ["mcp"],
}


class _AdapterMixin:
    """Disables the subclass hooks of a model, which may register the adapter as a plugin."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass

    @classmethod
    def __pydantic_init_subclass__(cls) -> None:
        pass


class AnnotationAdapter(AnnotationResolver):
    """Converts a resolved annotation to the type that pydantic validates instead."""

    def __init__(self, namespace: Namespace) -> None:
        super().__init__()
        self._namespace = namespace
        self._fields_by_key: dict[object, list[InputField]] = {}
        self._native_keys: set[object] = set()  # of the records that are known to need no adapter

    def resolve_annotated(self, annotated: Any, namespace: Namespace) -> Annotation:
        state_class = self._find_concealed_state(annotated, annotated.__metadata__)
        return state_class or super().resolve_annotated(annotated, namespace)

    def resolve_class(self, annotation: Annotation, namespace: Namespace) -> Annotation:
        if get_origin(annotation) in (abc.Callable, type) or type(annotation) is sentinel:
            return Unusable
        cls: Any = get_origin(annotation) or annotation
        if key := _get_record_key(annotation):
            return self.resolve_once(key, cls.__name__, partial(self._adapt_record, cls, annotation))
        adapted = _adapt_value_type(annotation)
        if adapted is annotation:
            return super().resolve_class(annotation, namespace)
        return self.resolve(adapted, namespace)

    def _adapt_record(self, cls: type, record: Annotation) -> Annotation:
        visited_keys = set(self._native_keys)
        if not any(map(self._is_misread, self._iter_reachable_types(record, visited_keys))):
            self._native_keys = visited_keys
            return record
        input_fields = [
            field._replace(annotation=self.resolve(field.get_type(), self._namespace))
            for field in self._get_fields(record)
        ]
        adapter: Any = _create_adapter_class(cls, input_fields)
        for name in _COPIED_ATTRIBUTES:
            if hasattr(cls, name):
                setattr(adapter, name, getattr(cls, name))
        adapter.__toolkit_original__ = cls
        if is_typeddict(cls):
            return adapter
        return Annotated[adapter, AfterValidator(_convert_to_original)]

    def _is_misread(self, annotation: Annotation) -> bool:
        """Whether pydantic would misread `annotation` itself, regardless of the types inside it."""
        if get_origin(annotation) is Annotated:
            return bool(self._find_concealed_state(annotation, get_args(annotation)[1:]))
        if not _get_record_key(annotation):
            return _adapt_value_type(annotation) is not annotation
        cls = get_origin(annotation) or annotation
        if _requires_constructor(cls) or _is_table(cls):
            return True
        input_fields = self._get_fields(annotation)
        for validator, field in product(_list_validators(cls), input_fields):
            applies = {field.keyword, "*"} & set(getattr(validator, "fields", ()))
            if applies and (state_class := self._find_concealed_state(field.annotation, [validator])):
                raise TypeError(f"a field_validator lets Claude set the application state {state_class!r}")
        return any(field.is_rewritten for field in input_fields)

    def _find_concealed_state(self, annotation: Annotation, metadata: abc.Iterable[object]) -> Annotation:
        """A class of application state in `annotation` that `metadata` would conceal from the generator."""
        if not any(map(_replaces_schema, metadata)):
            return None
        classes = (get_origin(nested) or nested for nested in self._iter_reachable_types(annotation, set()))
        return next(filter(is_application_state, classes), None)

    def _iter_reachable_types(
        self, annotation: Annotation, visited_keys: set[object]
    ) -> abc.Iterator[Annotation]:
        """`annotation`, and each type in its arguments and fields at any depth, except the plain ones."""
        pending: list[Any] = [annotation]
        for current in filterfalse(is_plain, pending):
            key: Any = current if isinstance(current, typing.TypeAliasType) else _get_record_key(current)
            if key is None:
                pending += [current.__origin__] if get_origin(current) is Annotated else get_args(current)
            elif key in visited_keys:
                continue
            elif isinstance(key, typing.TypeAliasType):
                pending.append(key.__value__)
            else:
                pending += [field.annotation for field in self._get_fields(current)]
            visited_keys.add(key)
            yield current

    def _get_fields(self, record: Annotation) -> list[InputField]:
        key = _get_record_key(record)
        if key not in self._fields_by_key:
            self._fields_by_key[key] = resolve_fields(record, self._namespace)
        return self._fields_by_key[key]


def _get_record_key(annotation: Annotation) -> object:
    """Identifies a record class with its type arguments. None for any other type."""
    if isinstance(annotation, type):
        return annotation if _is_record_class(annotation) else None
    origin = get_origin(annotation)
    if origin and _get_record_key(origin):
        return get_type_key(origin, *get_args(annotation))
    return None


def get_original_class(cls: type) -> type:
    """The class that `cls` is an adapter for, or `cls`."""
    return getattr(cls, "__toolkit_original__", cls)


def is_application_state(cls: object) -> bool:
    """Whether `cls` is a settings class or an MCP framework's request context, or a subclass of one."""
    bases = cls.__mro__ if isinstance(cls, type) else ()
    return any(
        get_package(base) in _STATE_CLASSES[base.__name__]
        for base in bases
        if base.__name__ in _STATE_CLASSES
    )


def _replaces_schema(item: object) -> bool:
    if getattr(item, "json_schema_input_type", PydanticUndefined) is not PydanticUndefined:
        return True
    if get_package(get_class(item)) != "pydantic":
        return hasattr(item, "__get_pydantic_core_schema__")
    return get_class(item) in (GetPydanticSchema, SkipValidation, ValidateAs, WithJsonSchema)


def _list_validators(cls: Any) -> list[object]:
    """The arguments of each pydantic `@field_validator` and `@model_validator` of a record class."""
    if decorators := getattr(cls, "__pydantic_decorators__", None):
        return [item.info for item in (decorators.field_validators | decorators.model_validators).values()]
    members = [member for base in cls.__mro__ for member in vars(base).values()]
    infos = [
        member.decorator_info for member in members if type(member).__name__ == "PydanticDescriptorProxy"
    ]
    return [info for info in infos if "Validator" in type(info).__name__]


def _requires_constructor(cls: Any) -> bool:
    """Pydantic doesn't know attrs or msgspec, and it builds a dataclass without calling `__init__`."""
    is_unknown = hasattr(cls, "__attrs_attrs__") or hasattr(cls, "__struct_fields__")
    return (is_unknown and not is_model(cls)) or has_custom_init(cls)


def _is_table(cls: Any) -> bool:
    """A SQLModel table validates in `model_validate`, and not in its core schema."""
    return is_model(cls) and hasattr(cls, "_sa_class_manager")


@lru_cache(maxsize=1024)
def _is_record_class(cls: type) -> bool:
    """Application state is excluded, since an adapter would conceal it from the generator."""
    if cls is BaseModel or is_application_state(cls):
        return False
    if is_model(cls):
        return True
    return is_record(cls) and not hasattr(cls, "__get_pydantic_core_schema__")


def _adapt_value_type(annotation: Annotation) -> Annotation:
    """The replacement for a type other than a record, or `annotation`. Its arguments are not adapted."""
    cls: Any = get_origin(annotation) or annotation
    if not isinstance(cls, type):
        return annotation
    item_type = (*get_args(annotation), Any)[0]
    if cls in (abc.Iterable, abc.Collection, abc.Container, abc.Reversible):
        return list[item_type]  # type: ignore[valid-type]
    if cls in (abc.Iterator, abc.Generator) and get_args(annotation):
        return _convert_after(list[item_type], iter)  # type: ignore[valid-type]
    if cls is BaseModel or typing.is_protocol(cls):
        return _NUMBER_PROTOCOLS.get(cls, Unusable)
    if isinstance(cls, get_if_imported("pydantic.v1.main", "ModelMetaclass", ())):
        reason = f"pydantic 2 can't validate the pydantic.v1 model {cls.__name__}"
        return type(cls.__name__, (Unusable,), {"_reason": reason})
    if hasattr(cls, "__get_pydantic_core_schema__"):
        return annotation
    if issubclass(cls, Flag) and cls.__members__:
        members = list[Literal[*cls.__members__.values()]]  # type: ignore[misc,valid-type]
        return _convert_after(members, lambda flags: reduce(or_, map(cls, flags), cls(0)))
    # A subclass of a built-in scalar, such as `class Sku(str)`.
    base = next((base for base in cls.__mro__ if base in (bool, float, int, str, date, datetime, time)), cls)
    if base is cls or issubclass(cls, Enum):
        return annotation
    if hasattr(base, "isoformat"):
        return _convert_after(base, lambda value: cls.fromisoformat(value.isoformat()))  # type: ignore[attr-defined]
    return _convert_after(base, cls)


def _convert_after(annotation: Annotation, convert: abc.Callable[[Any], object]) -> Annotation:
    # The lambda hides the signature of `convert`, which pydantic would inspect.
    return Annotated[annotation, AfterValidator(lambda value: convert(value))]


def create_typed_dict(name: str, input_fields: list[InputField]) -> Annotation:
    types = {
        field.keyword: field.annotation if field.default is REQUIRED else NotRequired[field.annotation]
        for field in input_fields
    }
    return typing.TypedDict(name, types)  # type: ignore[operator]


def _create_adapter_class(cls: Any, input_fields: list[InputField]) -> object:
    """The adapter of a class with pydantic validators is a subclass, so that they run exactly once."""
    if is_model(cls):
        return _create_model_adapter(cls, input_fields)
    if is_typeddict(cls):
        return create_typed_dict(cls.__name__, input_fields)
    if not (hasattr(cls, "__pydantic_fields__") or _list_validators(cls)):
        declarations = [_declare_field(cls, field) for field in input_fields if field.is_given]
        return dataclasses.make_dataclass(cls.__name__, declarations, kw_only=True)
    if _requires_constructor(cls):
        raise TypeError(f"pydantic can't both run the validators of {cls.__name__} and call its __init__")
    return _create_dataclass_adapter(cls, input_fields)


def _declare_field(cls: type, field: InputField) -> tuple[str, Annotation, object]:
    """Only a default that the schema may show is kept. The original class applies any other."""
    default = field.default
    if default is REQUIRED:
        default = dataclasses.MISSING
    elif not isinstance(default, int | float | str | Enum) and not is_field_info(default):
        default = OMITTABLE
    # Pydantic reads constraints from the metadata of a dataclass's field.
    metadata = getattr(getattr(cls, "__dataclass_fields__", {}).get(field.keyword), "metadata", None)
    return field.keyword, field.annotation, dataclasses.field(default=default, metadata=metadata)


def _create_dataclass_adapter(cls: Any, input_fields: list[InputField]) -> object:
    types: dict[str, Any] = {field.keyword: field.annotation for field in input_fields}
    declarations = {name: copy(field) for name, field in cls.__dataclass_fields__.items()}
    stored_names = get_stored_names(cls)
    for name, annotation in types.items():
        declarations[name].type = annotation if name in stored_names else dataclasses.InitVar(annotation)
    attributes = {"__slots__": (), "__annotations__": types, "__dataclass_fields__": declarations}
    return type(cls.__name__, (cls,), attributes)


def _create_model_adapter(cls: Any, input_fields: list[InputField]) -> object:
    definitions: dict[str, Any] = {}
    for field in input_fields:
        info = copy(cls.__pydantic_fields__[field.keyword])
        info.metadata = []  # the annotation includes it
        definitions[field.keyword] = field.annotation, info
    bases: Any = _AdapterMixin, BaseModel if _is_table(cls) else cls  # a table's subclass would be a table
    options = {"defer_build": True, "arbitrary_types_allowed": True}
    return create_model(cls.__name__, __base__=bases, __cls_kwargs__=options, **definitions)


def _convert_to_original(instance: Any, info: ValidationInfo) -> object:
    cls: Any = get_original_class(type(instance))  # a model's validator may return any instance
    if isinstance(instance, cls):
        object.__setattr__(instance, "__class__", cls)
        return instance
    if _is_table(cls):
        return cls.model_validate(get_set_fields(instance), context=info.context)
    return cls(**{key: value for key, value in vars(instance).items() if value is not OMITTABLE})
