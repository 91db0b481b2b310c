"""Django's entities and QuerySets."""

from collections.abc import Collection
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any

from django.db import models

from toolkit._extensions import ADAPTERS, DATABASE_ERRORS, QUERY_LOADERS
from toolkit._integrations.entities import get_choice_labels, get_query_annotations
from toolkit._results.intermediates import BATCH_SIZE, Deferred, Record, Rows, UnselectedRelation
from toolkit._results.sources import adapt_cursor

refreshes_entities = False


class _Layout:
    """What the conversion of an entity needs to know about its model."""

    def __init__(self, model: type[models.Model]) -> None:
        fields = model._meta.concrete_fields
        self.columns = [field.attname for field in fields]
        self.choices = {
            field.attname: dict(field.flatchoices)
            for field in fields
            if field.choices and isinstance(field, models.IntegerField)
        }
        names = [*self.columns, *(f"{name}_label" for name in self.choices)]
        self.private_names = [name for name in names if name.startswith("_")]
        self.relations = {}  # from each attribute's name to its key in an entity's caches
        for field in model._meta.get_fields():
            if field.is_relation:
                name = field.get_accessor_name() if hasattr(field, "get_accessor_name") else field.name
                self.relations[name] = field.name if field.many_to_many else name


def _get_layout(model: type[models.Model]) -> _Layout:
    return _create_layout(model, len(model._meta.related_objects))  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _create_layout(model: type[models.Model], reverse_relation_count: int) -> _Layout:
    """The count is part of the cache key, because a model that is defined later may add a relation."""
    return _Layout(model)


def is_entity(cls: type) -> bool:
    return issubclass(cls, models.Model)


def to_record(entity: models.Model) -> Record:
    model, loaded = entity.__class__, entity.__dict__
    layout = _get_layout(model)
    fields = {name: loaded[name] for name in layout.columns if name in loaded}  # without deferred columns
    has_other_attributes = len(loaded) > len(fields) + 1  # besides `_state`
    fields |= get_choice_labels(layout.choices, fields)
    if has_other_attributes:
        fields |= get_query_annotations(entity)
        prefetched = loaded.get("_prefetched_objects_cache", ())
        for name, key in layout.relations.items():
            if key in prefetched:
                fields[name] = UnselectedRelation(entity, name, prefetched[key].model, len(prefetched[key]))
    return Record(fields, layout.private_names, model.__name__)


def get_labels(entity: models.Model, columns: dict[str, object]) -> dict[str, str]:
    return get_choice_labels(_get_layout(entity.__class__).choices, columns)


def preload(entities: list[models.Model], names: Collection[str], undo: ExitStack) -> dict[str, list[object]]:
    model = entities[0].__class__
    relations = {name: key for name, key in _get_layout(model).relations.items() if name in names}
    for database in {entity._state.db for entity in entities}:
        saved = [entity for entity in entities if entity._state.db == database and entity.pk is not None]
        for field in model._meta.concrete_fields:
            if field.name in names or field.attname in names:
                _load_column(saved, field.attname, undo)
        for name, key in relations.items():
            # Django would fetch some relations again, and lose the filter of the application's `Prefetch`.
            incomplete = [entity for entity in saved if key not in _get_relation_cache(entity)]
            models.prefetch_related_objects(incomplete, name)
            undo.callback(_unload_relation, incomplete, key)
    return {
        name: [_unwrap_queryset(_get_relation_cache(entity).get(key)) for entity in entities]
        for name, key in relations.items()
    }


def _get_relation_cache(entity: models.Model) -> Any:
    return entity._state.fields_cache | getattr(entity, "_prefetched_objects_cache", {})


def _unwrap_queryset(related: object) -> Any:
    return getattr(related, "_result_cache", related)


def _unload_relation(entities: list[models.Model], key: str) -> None:
    for entity in entities:
        entity._state.fields_cache.pop(key, None)
        entity._prefetched_objects_cache.pop(key, None)


def _load_column(entities: list[models.Model], name: str, undo: ExitStack) -> None:
    """Load a column that `only` or `defer` omitted."""
    incomplete = {entity.pk: entity for entity in entities if name not in vars(entity)}
    if incomplete:
        rows = entities[0]._meta.base_manager.using(entities[0]._state.db).filter(pk__in=incomplete)
        for key, value in rows.values_list("pk", name):
            setattr(incomplete[key], name, value)
            undo.callback(vars(incomplete[key]).pop, name, None)


def _load_queryset(rows: models.QuerySet, max_chars: int, _: bool) -> Rows | list[Any]:
    """Run one query for the rows, and another to count them if they exceed the limit."""
    items = rows._result_cache
    if items is not None and rows._fields is None:
        return items  # type: ignore[no-any-return]
    if items is None:
        items = rows.iterator(BATCH_SIZE)
    if rows._fields is not None:
        items = map(partial(_adapt_values_row, _get_value_names(rows), rows.model.__name__), items)
    return Rows(items, rows.count)


def _get_value_names(rows: models.QuerySet) -> tuple[str, ...]:
    query = rows.query
    if not rows._fields:
        return (*query.extra_select, *query.values_select, *query.annotation_select)
    added = (*query.extra_select, *query.annotation_select)
    return (*rows._fields, *(name for name in added if name not in rows._fields))


def _adapt_values_row(names: tuple[str, ...], table: str, row: object) -> Record:
    if isinstance(row, dict) and names[0] in row:
        return Record(dict(row), table=table)
    if isinstance(row, tuple):
        return Record(dict(zip(names, row, strict=False)), table=table)
    return Record({names[0]: row}, table=table, is_scalar=True)


ADAPTERS |= {
    "django.db.backends.utils.CursorWrapper": adapt_cursor,
    "django.db.models.QuerySet": lambda queryset: Deferred(partial(_load_queryset, queryset)),
    "django.db.models.expressions.Combinable": lambda _: "[computed by the database, and not read back]",
    "django.db.models.fields.files.FieldFile": lambda file: file.name or None,
    "django.db.models.manager.BaseManager": lambda manager: manager.all(),
    "django.db.models.query.RawQuerySet": lambda queryset: Rows(queryset.iterator()),
}
QUERY_LOADERS |= {
    "django.db.models.QuerySet": list,
    "django.db.models.manager.BaseManager": lambda manager: list(manager.all()),
}
DATABASE_ERRORS["django.db.DatabaseError"] = True
