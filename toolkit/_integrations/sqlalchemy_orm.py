"""The entities of SQLAlchemy and SQLModel, and the preloading of their relations."""

from collections.abc import Collection
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

from sqlalchemy import event, inspect, orm, select, tuple_
from sqlalchemy.orm import InstanceState, Mapper, Session

from toolkit._credentials import classify_name
from toolkit._fields import get_hidden_fields
from toolkit._integrations.entities import create_record, get_enum_labels
from toolkit._integrations.sqlalchemy_sessions import run_in_session
from toolkit._results.intermediates import Export, UnselectedRelation
lazy from toolkit._results.models import dump_customized_fields, get_model_adapter, has_model_serializer

_NOT_LOADED = "[not loaded: the row's session was closed]"
# With these values of `lazy=`, reading a relation fetches nothing.
_NON_LOADING_STRATEGIES = ("dynamic", "write_only", "noload", None, "raise", "raise_on_sql")
get_labels = get_enum_labels
refreshes_entities = True


def is_entity(cls: type) -> bool:
    return isinstance(inspect(cls, raiseerr=False), Mapper)


def is_sqlmodel(cls: object) -> bool:
    return hasattr(cls, "__pydantic_serializer__")


class _Layout:
    """What the conversion of an entity needs to know about its class."""

    def __init__(self, mapper: Mapper) -> None:
        self.columns = mapper.column_attrs.keys()
        self.collections = {
            key: item.mapper.class_ for key, item in mapper.relationships.items() if item.uselist
        }
        self.hidden = list(get_hidden_fields(mapper.class_))
        for key, attribute in mapper.column_attrs.items():
            name_in_database = str(getattr(attribute.columns[0], "name", ""))
            if classify_name(name_in_database) and not classify_name(key):
                self.hidden.append(key)


_get_layout = lru_cache(maxsize=1024)(_Layout)


def to_record(entity: object) -> object:
    state = inspect(entity)
    layout = _get_layout(state.mapper)
    columns = _read_columns(entity, state, layout.columns)
    fields = columns | get_labels(entity, columns) | columns  # a column overrides a label with its name
    for name, related_class in layout.collections.items():
        if name in state.dict:
            fields[name] = UnselectedRelation(entity, name, related_class, len(state.dict[name]))
    if not is_sqlmodel(entity.__class__):
        return create_record(entity, fields, layout.hidden)
    if not has_model_serializer(entity.__class__):
        return create_record(entity, fields | dump_customized_fields(entity, columns), layout.hidden)
    if state.detached and state.expired_attributes:  # the serializer would silently omit columns
        return create_record(
            entity, dict.fromkeys(fields, _NOT_LOADED) | _get_primary_key(state), layout.hidden
        )
    data = get_model_adapter(entity.__class__).dump(entity)
    return Export(create_record(entity, data, layout.hidden) if isinstance(data, dict) else data, entity)


def _read_columns(entity: object, state: InstanceState, names: list[str]) -> dict[str, object]:
    columns, loaded = {}, state.dict
    for name in names:
        if name in loaded:
            columns[name] = loaded[name]
        elif state.key and name not in state.expired_attributes:
            continue  # the query deferred it
        elif state.detached:
            columns[name] = _get_primary_key(state).get(name, _NOT_LOADED)
        else:
            columns[name] = getattr(entity, name)
    return columns


def get_key_names(mapper: Mapper) -> list[str]:
    return [mapper.get_property_by_column(column).key for column in mapper.primary_key]


def _get_primary_key(state: InstanceState) -> dict[str, object]:
    return dict(zip(get_key_names(state.mapper), state.identity, strict=True))


def preload(entities: list[object], names: Collection[str], undo: ExitStack) -> dict[str, list[object]]:
    """The same query also refreshes the entities that a commit has expired."""
    mapper = inspect(type(entities[0]))
    relations = [name for name in names if name in mapper.relationships]
    loaders = {name: orm.undefer for name in names if name in mapper.column_attrs}
    for name in relations:
        if mapper.relationships[name].lazy not in _NON_LOADING_STRATEGIES:
            loaders[name] = orm.selectinload
    incomplete: dict[Any, list[InstanceState]] = {}
    for state in map(inspect, entities):
        if state.pending and state.session.autoflush:  # the flush assigns its id and defaults
            run_in_session(state.session, Session.flush)
        if state.persistent and (state.expired or not loaders.keys() <= state.dict.keys()):
            incomplete.setdefault((state.session, state.load_options), []).append(state)
    for (session, _), states in incomplete.items():
        run_in_session(session, _load_states, states, loaders, undo)
    return {name: [vars(entity).get(name) for entity in entities] for name in relations}


def _load_states(
    session: Session, states: list[InstanceState], loaders: dict[str, Any], undo: ExitStack
) -> None:
    """All `states` must have the same load options."""
    mapper, options = states[0].mapper, states[0].load_options
    states = [state for state in states if not _has_custom_loader(state)]
    if not states:
        return
    criteria = [option for option in options if not isinstance(option, orm.interfaces.LoaderOption)]
    statement = select(mapper).where(_match_identities(mapper, states)).options(*criteria)
    for name, loader in loaders.items():
        option = loader(getattr(mapper.class_, name))
        option.propagate_to_loaders = False  # otherwise the loaded entities would keep it
        statement = statement.options(option)
        if name in mapper.relationships:
            undo.callback(_unload_relation, [state for state in states if name not in state.dict], name)
    _execute_unmodified(session, statement)


def _has_custom_loader(state: InstanceState) -> bool:
    """Return whether its query had an option, such as `Topic.posts.and_(...)`, for an unloaded relation."""
    steps = [step for option in state.load_options for step in getattr(option, "context", ())]
    if steps and state.expired:
        getattr(state.obj(), get_key_names(state.mapper)[0])  # only its own refresh reapplies the options
    return any(
        relation.key in state.callables or any(relation in step.path.path for step in steps)
        for relation in state.mapper.relationships
        if relation.key not in state.dict
    )


def _match_identities(mapper: Mapper, states: list[InstanceState]) -> object:
    if len(mapper.primary_key) == 1:
        return mapper.primary_key[0].in_([state.identity[0] for state in states])
    return tuple_(*mapper.primary_key).in_([state.identity for state in states])


def _execute_unmodified(session: Session, statement: object) -> None:
    """Discard the criteria that the application's hooks add. The original query had them, or was exempt."""

    def restore_statement(execution: orm.ORMExecuteState) -> None:
        execution.statement = statement

    event.listen(session, "do_orm_execute", restore_statement, once=True)
    try:
        session.execute(statement).unique().all()
    finally:
        event.remove(session, "do_orm_execute", restore_statement)


def _unload_relation(states: list[InstanceState], name: str) -> None:
    for state in states:
        if state.unmodified_intersection([name]):
            state.dict.pop(name, None)
