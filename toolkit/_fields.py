"""The fields that a class declares: a model, a dataclass, an attrs class or a msgspec struct."""

import dataclasses
import sys
from annotationlib import Format, get_annotations
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from inspect import Parameter
from typing import Any, NamedTuple, TypeIs

lazy from pydantic.fields import FieldInfo

from toolkit._extensions import get_if_imported
from toolkit._types import Annotation

REQUIRED = Parameter.empty
OMITTABLE = sentinel("OMITTABLE")  # the default of an optional value that has no constant default

type DefaultFactory = Callable[[dict[str, Any]], object]  # receives the other arguments


class Field(NamedTuple):
    keyword: str  # its name in input
    key: str  # its name in the class's own serialization
    is_hidden: bool  # it is `_private`, `repr=False` or excluded
    annotation: Annotation
    default: object
    factory: DefaultFactory | None  # None if only the class can apply the default
    is_given: bool = True  # it is a parameter of `__init__`


def is_model(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, get_if_imported("pydantic.main", "BaseModel", ()))


def is_field_info(value: object) -> TypeIs[FieldInfo]:
    """Whether `value` is a result of pydantic's `Field()`."""
    return isinstance(value, get_if_imported("pydantic.fields", "FieldInfo", ()))


def get_own_annotations(cls: object) -> dict[str, Annotation]:
    return get_annotations(cls, format=Format.FORWARDREF)


def find_declaring_class(cls: type, name: str) -> type:
    return next((base for base in cls.__mro__ if name in get_own_annotations(base)), cls)


@lru_cache(maxsize=4096)
def get_fields(cls: Any) -> dict[str, Field] | None:
    """The fields of `cls` by attribute name, or None if it is not one of the supported kinds."""
    if hasattr(cls, "__pydantic_fields__"):
        return {name: _read_model_field(name, info) for name, info in cls.__pydantic_fields__.items()}
    if dataclasses.is_dataclass(cls):
        return {field.name: _read_dataclass_field(cls, field) for field in dataclasses.fields(cls)}
    if hasattr(cls, "__attrs_attrs__"):
        return {field.name: _read_attrs_field(field) for field in cls.__attrs_attrs__}
    if hasattr(cls, "__struct_fields__"):
        return _read_struct_fields(cls)
    return None


def is_record(cls: object) -> bool:
    """Whether `cls` is a model, a dataclass or the like, a `TypedDict` or a named tuple."""
    return get_fields(cls) is not None or hasattr(cls, "__required_keys__") or hasattr(cls, "_field_defaults")


@lru_cache(maxsize=4096)
def get_hidden_fields(cls: object) -> tuple[str, ...]:
    return tuple(name for name, field in (get_fields(cls) or {}).items() if field.is_hidden)


def read_field_info(name: str, info: FieldInfo) -> Field:
    keyword = info.validation_alias if isinstance(info.validation_alias, str) else name
    is_hidden = name.startswith("_") or bool(info.exclude) or not info.repr
    create_field = partial(Field, keyword, info.serialization_alias or name, is_hidden, info.annotation)
    if info.is_required():
        return create_field(REQUIRED, None)
    return create_field(
        OMITTABLE if info.default_factory else info.default,
        lambda arguments: info.get_default(call_default_factory=True, validated_data=arguments),
    )


def _read_model_field(name: str, info: FieldInfo) -> Field:
    """A model validates a default that is passed to it, and only the model has its validated fields."""
    field = read_field_info(name, info)
    if info.default_factory in (dict, list, set):
        return field._replace(default=info.get_default(call_default_factory=True), factory=None)
    if info.default_factory_takes_validated_data:
        return field._replace(factory=None)
    return field


def _read_dataclass_field(cls: Any, field: dataclasses.Field[object]) -> Field:
    """Pydantic applies a `Field()` in a plain dataclass, as the default or inside `Annotated`."""
    default, factory = _read_default(field.default, dataclasses.MISSING)
    is_hidden = _is_hidden(field)
    for info in filter(is_field_info, [default, *_get_metadata(cls, field)]):
        inner = read_field_info(field.name, info)
        is_hidden |= inner.is_hidden
        if info is default:
            default = inner.default
    if field.default_factory is not dataclasses.MISSING:
        default, factory = _wrap_factory(field.default_factory)
    return Field(field.name, _get_json_key(cls, field), is_hidden, field.type, default, factory, field.init)


def _get_metadata(cls: type, field: dataclasses.Field[object]) -> Any:
    annotation = field.type
    if isinstance(annotation, str) and "Annotated" in annotation:
        module = sys.modules[find_declaring_class(cls, field.name).__module__]
        # A name that is imported only for type checkers must not conceal `exclude=True`.
        with suppress(Exception):
            annotation = eval(annotation, vars(module), defaultdict(lambda: Any, vars(module)))
    return getattr(annotation, "__metadata__", ())


def _get_json_key(cls: type, field: dataclasses.Field[object]) -> str:
    """The package dataclasses-json can rename a field."""
    config = getattr(cls, "dataclass_json_config", None) or {}
    rename = (config | field.metadata.get("dataclasses_json", {})).get("letter_case") or str
    return str(rename(field.name))


def _read_attrs_field(field: Any) -> Field:
    default, factory = _read_default(field.default, sys.modules["attr"].NOTHING)
    return Field(field.alias, field.name, _is_hidden(field), field.type or Any, default, factory, field.init)


def _is_hidden(field: Any) -> bool:
    return field.name.startswith("_") or not field.repr or field.metadata.get("exclude") is True


def _read_struct_fields(cls: Any) -> dict[str, Field]:
    msgspec = sys.modules["msgspec"]
    names = cls.__struct_fields__
    defaults = dict(zip(reversed(names), reversed(cls.__struct_defaults__), strict=False))
    try:
        types = {field.name: field.type for field in msgspec.structs.fields(cls)}
    except NameError:
        types = {name: get_own_annotations(find_declaring_class(cls, name))[name] for name in names}
    struct_fields = {}
    for name in names:
        default, factory = _read_default(defaults.get(name, REQUIRED), msgspec.NODEFAULT)
        struct_fields[name] = Field(name, name, name.startswith("_"), types[name], default, factory)
    return struct_fields


def _read_default(default: Any, missing: object) -> tuple[object, DefaultFactory | None]:
    """The constant default and the factory. `missing` is the library's marker for no default."""
    if default is missing:
        return REQUIRED, None
    if type(default).__name__ != "Factory":
        return default, None
    if getattr(default, "takes_self", False):
        return OMITTABLE, None
    return _wrap_factory(default.factory)


def _wrap_factory(factory: Callable[[], object]) -> tuple[object, DefaultFactory]:
    return OMITTABLE, lambda arguments: factory()
