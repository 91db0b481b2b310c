"""peewee and Tortoise ORM, which can't fetch relations for existing entities."""

from collections.abc import Callable, Collection

lazy import peewee
lazy import tortoise

from toolkit._extensions import ADAPTERS, DATABASE_ERRORS, QUERY_LOADERS
from toolkit._integrations.entities import (
    create_record,
    get_choice_labels,
    get_enum_labels,
    get_query_annotations,
)
from toolkit._results.intermediates import Record, Rows, UnselectedRelation, Unsupported, to_unique_dict


class _OrmWithoutPreloading:
    refreshes_entities = False

    def preload(
        self, entities: list[object], names: Collection[str], undo: object
    ) -> dict[str, list[object]]:
        return {}


class Peewee(_OrmWithoutPreloading):
    def is_entity(self, cls: type) -> bool:
        return issubclass(cls, peewee.Model)

    def to_record(self, entity: peewee.Model) -> Record:
        fields = entity.__data__ | self.get_labels(entity, entity.__data__) | get_query_annotations(entity)
        for foreign_key, model in entity._meta.backrefs.items():
            name = foreign_key.backref
            if name in vars(entity):  # set by `prefetch`
                fields[name] = UnselectedRelation(entity, name, model, len(vars(entity)[name]))
        return create_record(entity, fields)

    def get_labels(self, entity: peewee.Model, columns: dict[str, object]) -> dict[str, str]:
        fields = [field for field in entity._meta.sorted_fields if field.choices]
        choices = {
            field.name: dict(field.choices) for field in fields if type(columns.get(field.name)) is int
        }
        return get_choice_labels(choices, columns)


class Tortoise(_OrmWithoutPreloading):
    get_labels = staticmethod(get_enum_labels)

    def is_entity(self, cls: type) -> bool:
        return issubclass(cls, tortoise.Model)

    def to_record(self, entity: tortoise.Model) -> Record:
        meta = entity._meta
        fields = {name: getattr(entity, name) for name in meta.fields_db_projection if hasattr(entity, name)}
        fields |= get_enum_labels(entity, fields) | get_query_annotations(entity)
        for name in sorted(meta.backward_fk_fields | meta.m2m_fields):
            relation = vars(entity).get(f"_{name}")
            if relation is not None and relation._fetched:
                fields[name] = UnselectedRelation(entity, name, relation.remote_model, len(relation))
        return create_record(entity, fields)


def _adapt_peewee_result(
    result: peewee.CursorWrapper, get_count: Callable[[], int | None] = lambda: None
) -> Rows:
    def adapt_row(row: object) -> object:
        if isinstance(row, tuple):
            names = getattr(result, "columns", None) or [column[0] for column in result.cursor.description]
            row = to_unique_dict(zip(names, row, strict=True))
        return Record(dict(row), table="") if isinstance(row, dict) else row

    return Rows(map(adapt_row, result), get_count)


def _reject_unfetched(query: object) -> Unsupported:
    """Only `await` runs a Tortoise query, and the serializer is synchronous."""
    message = "Fetch it in the function, with await, prefetch_related or fetch_related."
    return Unsupported(query, LookupError(message))


ADAPTERS |= {
    "peewee.CursorWrapper": _adapt_peewee_result,
    "peewee.RawQuery": lambda query: query.execute(),
    "peewee.SelectBase": lambda query: _adapt_peewee_result(query.execute(), query.count),
    "tortoise.fields.ReverseRelation": lambda rows: list(rows) if rows._fetched else _reject_unfetched(rows),
    "tortoise.fields.relational._NoneAwaitable": lambda _: None,
    "tortoise.queryset.AwaitableQuery": _reject_unfetched,
}
DATABASE_ERRORS["peewee.DatabaseError"] = True
QUERY_LOADERS["tortoise.fields.ReverseRelation"] = list  # raises if it is not fetched
