"""The options that choose what is sent: return models and `encoders=`.

A return annotation is a filter, in which each pydantic model selects the fields at its position:

    def list_members() -> dict[str, list[Member]]

gives a `ReturnFilter` whose `items.items.models` is `[Member]`.
"""

import inspect
from annotationlib import Format, get_annotations
from collections import abc
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice
from operator import getitem
from types import NoneType, get_original_bases
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin, is_protocol

from toolkit._exceptions import ToolError
from toolkit._extensions import ORMS, QUERY_LOADERS, find_orm
from toolkit._fields import get_fields, is_model, is_record
from toolkit._functions.annotations import AnnotationResolver
from toolkit._functions.binding import Callback
from toolkit._functions.namespace import Namespace
from toolkit._results.adapters import find_adapter, unwrap_proxy
from toolkit._results.data import JSON_SCALARS, STRING_SCALARS, SelectedFields
from toolkit._results.intermediates import (
    DEFAULT_SCOPE,
    Export,
    Record,
    Rows,
    Scope,
    Scoped,
    Table,
    Unsupported,
)
from toolkit._types import Annotation

type Encoder = Callback | Scope | list[str]

_ARRAY_TYPES = (list, tuple, set, frozenset, Table, Rows, Iterator)
_FIELD_VALUE_TYPES = (JSON_SCALARS | STRING_SCALARS) - {NoneType}


class ReturnModelError(Exception):
    """The result does not match its annotation. None of it is sent, since no part is known to be safe."""


class ReturnFilter(Scope):
    """A union of return models, of containers and records that hold one, and of other types."""

    is_filter = True

    def __init__(self, members: list[Any], allows_any: bool, filters: list[ReturnFilter]) -> None:
        """`filters` collects those of one annotation, which a recursive type leads back to."""
        super().__init__()
        filters.append(self)
        build_inner = partial(build_filter, allows_any=allows_any, filters=filters)
        self.members = members
        self.allows_any = allows_any  # a value that is neither one of `models` nor an entity is not filtered
        self.models = self.declared_types = tuple(filter(is_return_model, members))
        generics = list(filter(_get_item_types, members))
        self._json_types = {_get_json_type(generic) for generic in generics if _has_model(generic, set())}
        containers = [generic for generic in generics if _get_json_type(generic) in self._json_types]
        self.items = build_inner(*(item for container in containers for item in _get_item_types(container)))
        records = list(map(_get_field_types, members))
        for name in set().union(*records):
            self.fields[name] = build_inner(*(record[name] for record in records if name in record))
        others = [member for member in members if member not in (*self.models, *containers, NoneType, ...)]
        self._other_types = tuple(map(_to_class, others))
        self._typed_dict_keys = [_get_keys(member) for member in others if _is_typed_dict(member)]
        self._other_classes = tuple(_to_class(member) for member in others if not _is_typed_dict(member))
        self._other_scope = Scope(fields=self.fields, items=build_inner(*map(_get_extra_type, others)))
        self._positions_by_length = {
            length: [build_inner(*union) for union in zip(*tuples, strict=True)]
            for length, tuples in _group_fixed_tuples(containers or others).items()
        }

    def __getstate__(self) -> object:
        """Omit `members`, since a recursive alias or `Annotated` metadata may not be picklable."""
        return vars(self) | {"members": []}

    def apply(self, value: Any, preload: Callable[[object, Scope], None]) -> object:
        """Return the next form of `value`, or `value` itself if the filter applies only to its items."""
        cls = value.__class__
        if isinstance(value, str | bytes | int | float | None) or find_adapter(cls, "") is str:
            return value
        if not (self.models and find_orm(cls)):
            if self.allows_any:
                return value
            stands_for_record = cls is dict and not (self.models or self._json_types)
            if stands_for_record or self._matches_other_member(value):
                return Scoped(value, self._other_scope)
        container = self._match_container(value)
        if container is not None:
            return container
        if cls is Record:
            value = value.fields
        field_filters = get_field_filters(self.models[0]) if self.models else {}
        nested_names = [name for name in field_filters if field_filters[name].is_filter]
        if nested_names and ORMS.find():
            if type(value) is dict:
                # Queries run first, so that the rows that are preloaded are those that are validated.
                value = value | {name: load_query(value[name]) for name in nested_names if name in value}
            preload(value, self)
        return self._validate(load_query(value) if self.models else value)

    def _matches_other_member(self, value: object) -> bool:
        if isinstance(value, self._other_classes):
            return True
        return isinstance(value, dict) and any(
            value.keys() <= declared or (required and value.keys() >= required)
            for declared, required in self._typed_dict_keys
        )

    def _match_container(self, value: Any) -> object:
        """Return None for a container of the wrong type, whose fields would pass as its items."""
        cls = value.__class__
        is_sequence = isinstance(value, list | tuple) and cls not in (Export, Rows, Table)
        if self._positions_by_length and is_sequence:
            positions = self._positions_by_length.get(len(value))
            return positions and Scoped(list(map(Scoped, value, positions, strict=True)), DEFAULT_SCOPE)
        if not isinstance(self.items, ReturnFilter) or cls is Record or is_model(cls) or find_orm(cls):
            return None
        if isinstance(value, Mapping):
            has_fields = not _FIELD_VALUE_TYPES.isdisjoint(map(type, islice(value.values(), 100)))
            is_single_record = has_fields and not self.items._other_types
            return value if dict in self._json_types and not is_single_record else None
        if list not in self._json_types and isinstance(value, _ARRAY_TYPES):
            return None
        if cls is Table:
            records = (dict(zip(value.columns, row, strict=True)) for row in value.rows.items)
            return Rows(records, value.rows.get_count)
        return value

    def _validate(self, value: object) -> object:
        failure = None
        for model in self.models:
            extra = "ignore" if model.model_config.get("extra") == "forbid" else None
            validate = model.__pydantic_validator__.validate_python  # a subclass may narrow `model_validate`
            for prepare in (lambda value, _: value, _read_fields):
                try:
                    return validate(prepare(value, model), from_attributes=True, by_name=True, extra=extra)
                except ValueError as error:
                    failure = error
        raise ReturnModelError(
            f"A {value.__class__.__name__} does not match the return annotation."
        ) from failure


def build_filter(
    *annotations: Annotation, allows_any: bool = False, filters: list[ReturnFilter] | None = None
) -> Scope:
    """Return `DEFAULT_SCOPE` if the union of `annotations` contains no model."""
    listed = [member for annotation in annotations for member in _list_members(annotation)]
    # With duplicates, a recursive union would grow at each level. A member may not be hashable.
    members = [member for index, member in enumerate(listed) if member not in listed[:index]]
    for existing in filters or ():
        if existing.members == members:
            return existing
    if any(_has_model(member, set()) for member in members):
        return ReturnFilter(members, allows_any, filters or [])
    return DEFAULT_SCOPE


def _list_members(annotation: Annotation) -> list[Annotation]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Union:
        return [member for argument in arguments for member in _list_members(argument)]
    if origin in (Annotated, abc.Awaitable):
        return _list_members(arguments[0])
    if origin is abc.Coroutine:
        return _list_members(arguments[-1])
    if isinstance(annotation, TypeAliasType):
        return _list_members(annotation.__value__)
    return [annotation]


def is_return_model(cls: Any) -> bool:
    return is_model(cls) and not find_orm(cls) and bool(cls.model_fields or cls.model_computed_fields)


def _has_model(member: Annotation, visited: set[str]) -> bool:
    if is_model(member) or repr(member) in visited:
        return is_return_model(member)
    visited.add(repr(member))
    parts = [*_get_item_types(member), *_get_field_types(member).values(), _get_extra_type(member)]
    return any(_has_model(inner, visited) for part in parts for inner in _list_members(part))


def _to_class(member: Annotation) -> type:
    """Return a class for `isinstance`. A protocol, or a member that names no class, allows only text."""
    if member is Any:
        return object
    cls = get_origin(member) or member
    if not isinstance(cls, type) or is_protocol(cls):
        return str
    return dict if issubclass(cls, dict) and is_record(cls) else cls


def _get_json_type(container: Annotation) -> type:
    return dict if issubclass(_to_class(container), Mapping) else list


def _get_item_types(member: Annotation) -> tuple[Annotation, ...]:
    """Return an empty tuple unless `member` is a generic container, or a subclass of one."""
    cls = get_origin(member) or member
    if not (isinstance(cls, type) and issubclass(cls, abc.Iterable | abc.AsyncIterable)) or is_record(cls):
        return ()
    if cls is member:
        resolver, namespace = AnnotationResolver(use_bounds=False), Namespace(cls, {})
        bases = [resolver.resolve(base, namespace) for base in get_original_bases(cls)]
        return tuple(item for base in bases for item in _get_item_types(base))
    if issubclass(cls, abc.Generator | abc.AsyncGenerator):
        return get_args(member)[:1]  # the others are its send and return types
    return get_args(member)[-1:] if issubclass(cls, Mapping) else get_args(member)


def _get_field_types(member: Annotation) -> dict[str, Annotation]:
    """Return an empty dict unless `member` is a record that is not a model or an entity."""
    cls = get_origin(member) or member
    if not (isinstance(cls, type) and is_record(cls)) or is_model(cls) or find_orm(cls):
        return {}
    resolver, namespace = AnnotationResolver(use_bounds=False), Namespace(cls, {})
    bases = list(resolver.iter_bases(member, namespace))
    # A `TypedDict` repeats its inherited annotations, without the values of their type variables.
    return {
        name: resolver.resolve(annotation, namespace.with_definition(base, bindings))
        for base, bindings in (bases if issubclass(cls, dict) else reversed(bases))
        for name, annotation in get_annotations(base, format=Format.FORWARDREF).items()
    }


def _get_extra_type(member: Annotation) -> Annotation:
    """Return the `extra_items` of a `TypedDict`."""
    return getattr(get_origin(member) or member, "__extra_items__", NoneType)


def _is_typed_dict(member: Annotation) -> bool:
    return hasattr(get_origin(member) or member, "__required_keys__")


def _get_keys(typed_dict: Annotation) -> tuple[frozenset[str], frozenset[str]]:
    """Return its declared keys and its required keys."""
    cls: Any = get_origin(typed_dict) or typed_dict
    return cls.__required_keys__ | cls.__optional_keys__, cls.__required_keys__


def _group_fixed_tuples(members: list[Annotation]) -> dict[int, list[tuple[Annotation, ...]]]:
    """Group the item types of `members` by length, if each member is a tuple of fixed length."""
    groups: dict[int, list[tuple[Annotation, ...]]] = {}
    for member in members:
        item_types = tuple(_get_field_types(member).values()) or get_args(member)
        if not (item_types and issubclass(_to_class(member), tuple)) or ... in item_types:
            return {}
        groups.setdefault(len(item_types), []).append(item_types)
    return groups


@lru_cache(maxsize=1024)
def get_field_filters(model: type) -> dict[str, Scope]:
    """Map each attribute that validating `model` reads to the filter for its value."""
    declared = (get_fields(model) or {}).items()
    return {key: build_filter(field.annotation) for name, field in declared for key in (field.keyword, name)}


def _read_fields(value: object, model: type) -> dict[str, object]:
    """Read the fields of `model` from `value`, with relations as lists, since pydantic rejects a manager."""
    if type(value) in _ARRAY_TYPES or isinstance(value, Iterator):  # every field would get its default
        raise ValueError(f"A {value.__class__.__name__} has no fields.")
    values = {}
    for name, scope in get_field_filters(model).items():
        item = value.get(name, ...) if isinstance(value, Mapping) else getattr(value, name, ...)
        if item is not ...:
            values[name] = _read_nested(load_query(item), scope)
    return values


def _read_nested(value: object, scope: Scope) -> object:
    if scope.items.is_filter and isinstance(value, list):
        return [_read_nested(item, scope.items) for item in value]
    if len(scope.models) == 1 and (isinstance(value, dict) or find_orm(value.__class__)):
        return _read_fields(value, scope.models[0])
    return value


def load_query(value: object) -> object:
    """Return the entities of a query or a relation's manager, and any other value unchanged."""
    value = unwrap_proxy(value)
    load_entities = QUERY_LOADERS.find(value.__class__)
    return load_entities(value) if load_entities else value


class Encoders(dict[type, Encoder]):
    """A tool's `encoders=`. Each is a function, a return filter or a list of attribute names."""

    def find(self, cls: type) -> Encoder | None:
        for base in (*cls.__mro__, *self):  # an abstract base class is in no `__mro__`
            if base in self and issubclass(cls, base):
                return self[base]
        return None


def apply_encoder(encoder: Encoder, value: object, context: Mapping[str, object]) -> object:
    if isinstance(encoder, Callback):
        return encoder.bind(context, {}, value)()
    if isinstance(encoder, Scope):
        return Scoped(value, encoder)
    read_field: Any = getitem if isinstance(value, Mapping) else _read_attribute
    selected = SelectedFields({name: read_field(value, name) for name in encoder})
    orm = find_orm(value.__class__)
    if orm:
        selected |= orm.get_labels(value, selected) | selected
    return selected


def _read_attribute(value: object, name: str) -> object:
    try:
        attribute = getattr(value, name)
    except ToolError:
        raise
    except Exception as error:
        if type(error).__name__.endswith("DoesNotExist"):  # an empty to-one relation
            return None
        return Unsupported(value, error)
    if inspect.ismethod(attribute):
        message = f"encoders= lists {name!r}, which is a method. Use a function that calls it."
        return Unsupported(attribute, TypeError(message))
    return attribute
