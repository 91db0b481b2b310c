"""SQLAlchemy's queries and their results."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from sqlalchemy import Result, Row, inspect, orm
from sqlalchemy.exc import InvalidRequestError
lazy from sqlalchemy.ext.asyncio.result import AsyncCommon

from toolkit._extensions import ADAPTERS, DATABASE_ERRORS, QUERY_LOADERS, ROW_ADAPTERS, WRITE_GUARDS
from toolkit._integrations.sqlalchemy_orm import get_key_names, is_sqlmodel
from toolkit._integrations.sqlalchemy_sessions import guard_writes, wait_for
from toolkit._results.intermediates import BATCH_SIZE, Deferred, Record, Rows, to_unique_dict
from toolkit._results.sources import iter_and_close


def _load_query(query: orm.Query, max_chars: int, may_select_relations: bool) -> Rows:
    """Return each entity once, as `query.all()` does, but fetch on demand."""
    columns = query.column_descriptions
    needs_relations = may_select_relations or any(is_sqlmodel(column["type"]) for column in columns)
    rows = _iter_query(query, needs_relations)
    targets = [inspect(column["expr"], raiseerr=False) for column in columns]
    entity_flags = [isinstance(target, orm.Mapper | orm.util.AliasedInsp) for target in targets]
    if not any(entity_flags):
        return Rows(rows, query.count)

    def get_identity(row: Row) -> Hashable:
        cells = zip(row, entity_flags, strict=True)
        return tuple(id(cell) if is_entity else repr(cell) for cell, is_entity in cells)

    def count_entities() -> int:
        entity = orm.aliased(targets[0].mapper, query.subquery())
        keys = [getattr(entity, name) for name in get_key_names(targets[0].mapper)]
        return int(query.session.query(*keys).distinct().count())

    if len(targets) > 1:
        return Rows(_iter_distinct(rows, get_identity))
    return Rows(_iter_distinct(rows, id), count_entities)


def _iter_query(query: orm.Query, needs_relations: bool) -> Iterator[object]:
    rows = iter(query.yield_per(BATCH_SIZE))
    try:
        yield from islice(rows, 1)
    except InvalidRequestError:  # a joined eager load of a collection requires all rows
        rows = iter(query if needs_relations else query.enable_eagerloads(False).yield_per(BATCH_SIZE))
    yield from rows


def _iter_distinct(rows: Iterator[object], get_key: Callable[[Any], Hashable]) -> Iterator[object]:
    seen = {}  # keeps the rows alive, so that no id is reused
    for row in iter_and_close(rows):
        key = get_key(row)
        if key not in seen:
            seen[key] = row
            yield row


def _adapt_result(result: Result) -> object:
    # The result of an ORM bulk write has neither `returns_rows` nor `rowcount`.
    if not getattr(result._metadata, "returns_rows", True):
        return {"rowcount": getattr(result, "rowcount", None)}
    # Otherwise the ORM builds every entity before it returns the first, as `unique()` requires.
    if not result._unique_filter_state:
        result = result.yield_per(BATCH_SIZE)
    return Rows(iter_and_close(result))


def _iter_async_result(result: AsyncCommon) -> Iterator[object]:
    fetch = result.all if result._unique_filter_state else partial(result.fetchmany, BATCH_SIZE)
    try:
        while rows := wait_for(fetch()):
            yield from rows
    finally:
        wait_for(result.close())


def _create_row(names: Iterable[str], values: Iterable[object]) -> Record:
    return Record(to_unique_dict(zip(names, values, strict=True)), table="")


ADAPTERS |= {
    "sqlalchemy.Result": _adapt_result,
    "sqlalchemy.URL": str,  # masks the password
    "sqlalchemy.engine.FilterResult": _adapt_result,
    "sqlalchemy.ext.asyncio.result.AsyncCommon": lambda result: Rows(_iter_async_result(result)),
    "sqlalchemy.orm.Query": lambda query: Deferred(partial(_load_query, query)),
}
ROW_ADAPTERS |= {
    "sqlalchemy.Row": lambda row: _create_row(row._fields, row),
    "sqlalchemy.RowMapping": lambda row: _create_row(row, row._data),
}
QUERY_LOADERS |= {"sqlalchemy.ScalarResult": list, "sqlalchemy.orm.Query": list}
WRITE_GUARDS |= {
    "sqlalchemy.ext.asyncio.AsyncSession": lambda session, stack: guard_writes(session.sync_session, stack),
    "sqlalchemy.orm.Session": guard_writes,
}
DATABASE_ERRORS["sqlalchemy.exc.DBAPIError"] = True
