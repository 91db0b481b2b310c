"""A write that a session discards is never reported as a success."""

import asyncio
from contextlib import nullcontext, suppress

import pytest
from support.calls import call_tool, dispatch_sync, make_tool_use

from toolkit import Dispatcher, PerCall, Tool, ToolError

pytestmark = pytest.mark.heavy
sa = pytest.importorskip("sqlalchemy")
orm = pytest.importorskip("sqlalchemy.orm")

NOT_COMMITTED = "The write was not committed, so the database discarded it."
ROLLED_BACK = "uncommitted writes were rolled back"


class Base(orm.DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "items"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str] = orm.mapped_column(default="pen")


@pytest.fixture
def sessions(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/items.db", poolclass=sa.NullPool)
    Base.metadata.create_all(engine)
    with orm.Session(engine) as db, db.begin():
        db.add(Item(id=1))
    return orm.sessionmaker(engine)


def read_items(sessions):
    with sessions() as db:
        return db.execute(sa.select(Item.id, Item.name)).all()


def call_with_session(factory, *steps):
    def write(db):
        for step in steps:
            step(db)
        return "Done."

    return call_tool(Tool(write, inject=["db"]), {}, {"db": PerCall(factory)}).content


def flush_item(db):
    db.add(Item(id=2))
    db.flush()


def flush_in_savepoint(db):
    with db.begin_nested():
        flush_item(db)


def swallow_failed_flush(db):
    with suppress(sa.exc.IntegrityError):
        db.add(Item(id=1))
        db.flush()


WRITES = {
    "flush": flush_item,
    "savepoint": flush_in_savepoint,
    "pending insert": lambda db: db.add(Item(id=2)),
    "pending update": lambda db: setattr(db.get(Item, 1), "name", "ink"),
    "pending delete": lambda db: db.delete(db.get(Item, 1)),
    "core": lambda db: db.execute(sa.update(Item).values(name="ink")),
    "text": lambda db: db.execute(sa.text("delete from items")),
    "line comment": lambda db: db.execute(sa.text("-- it's empty\ndelete from items")),
    "block comment": lambda db: db.execute(sa.text("/* reset */ delete from items")),
    "connection": lambda db: db.connection().execute(sa.insert(Item).values(id=2)),
}
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


@each_write
def test_uncommitted_write_is_an_error(sessions, write):
    assert call_with_session(sessions, write) == NOT_COMMITTED


@each_write
def test_write_committed_by_tool_succeeds(sessions, write):
    assert call_with_session(sessions, write, orm.Session.commit) == "Done."
    assert read_items(sessions) != [(1, "pen")]


@each_write
def test_write_committed_by_context_manager_succeeds(sessions, write):
    assert call_with_session(sessions.begin, write) == "Done."
    assert read_items(sessions) != [(1, "pen")]


@each_write
def test_write_rolled_back_by_tool_succeeds(sessions, write):
    assert call_with_session(sessions, write, orm.Session.rollback) == "Done."


def test_write_in_rolled_back_savepoint_succeeds(sessions):
    steps = [orm.Session.begin_nested, flush_item, lambda db: db.get_nested_transaction().rollback()]
    assert call_with_session(sessions, *steps) == "Done."


def test_write_after_commit_is_an_error(sessions):
    assert call_with_session(sessions, flush_item, orm.Session.commit, WRITES["core"]) == NOT_COMMITTED


def test_write_lost_to_swallowed_flush_error_is_an_error(sessions):
    assert call_with_session(sessions, flush_item, swallow_failed_flush) == NOT_COMMITTED


def test_read_needs_no_commit(sessions):
    assert call_with_session(sessions, lambda db: db.get(Item, 1)) == "Done."


def test_flush_under_autocommit_succeeds(sessions):
    engine = sessions.kw["bind"].execution_options(isolation_level="AUTOCOMMIT")
    assert call_with_session(orm.sessionmaker(engine), flush_item) == "Done."
    assert len(read_items(sessions)) == 2


def test_flush_in_session_that_stays_open_succeeds(sessions):
    with sessions() as db:
        assert call_with_session(lambda: nullcontext(db), flush_item) == "Done."


def test_write_in_transaction_begun_by_factory_is_an_error(sessions):
    def open_session():
        db = sessions()
        db.execute(sa.text("select 1"))
        return db

    assert call_with_session(open_session, flush_item) == NOT_COMMITTED


@each_write
@pytest.mark.parametrize(("commits", "expected"), [(False, NOT_COMMITTED), (True, "Done.")])
def test_async_session_requires_commit(sessions, dispatch, write, commits, expected):
    from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

    async def save(db):
        await db.run_sync(write)
        await (db.commit() if commits else asyncio.sleep(0))
        return "Done."

    url = sessions.kw["bind"].url.set(drivername="sqlite+aiosqlite")
    factory = async_sessionmaker(create_async_engine(url, poolclass=sa.NullPool))
    tools = Dispatcher([Tool(save, inject=["db"])], context={"db": PerCall(factory)})
    assert dispatch(tools, make_tool_use("save"))[0]["content"] == expected


def add_item(db, id: int):
    db.add(Item(id=id))
    db.flush()


def add_item_or_explain(db, id: int):
    try:
        add_item(db, id)
    except sa.exc.IntegrityError:
        raise ToolError("That id is taken.") from None


@pytest.mark.parametrize("function", [add_item, add_item_or_explain])
def test_failed_flush_in_shared_session_reports_rollback(sessions, function):
    tools = Dispatcher([Tool(function, name="add", inject=["db"])])
    with sessions() as db:
        calls = [make_tool_use("add", {"id": id}) for id in (2, 1)]
        results = dispatch_sync(tools, *calls, context={"db": db})
    assert ROLLED_BACK in results[1]["content"]


def test_failed_flush_in_per_call_session_does_not_mention_earlier_calls(sessions):
    outcome = call_tool(Tool(add_item, inject=["db"]), {"id": 1}, {"db": PerCall(sessions)})
    assert outcome.status == "error"
    assert ROLLED_BACK not in outcome.content


def create_transactional_sessions(sessions):
    url = sessions.kw["bind"].url
    return orm.sessionmaker(sa.create_engine(url, poolclass=sa.NullPool, connect_args={"autocommit": False}))


def delete_with_cte(db):
    db.execute(sa.text("with old as (select 1) delete from items where id in old"))


def test_uncommitted_write_after_a_cte_is_an_error(sessions):
    assert call_with_session(create_transactional_sessions(sessions), delete_with_cte) == NOT_COMMITTED


def test_write_that_the_driver_commits_succeeds(sessions):
    assert call_with_session(sessions, delete_with_cte) == "Done."
    assert read_items(sessions) == []


@pytest.mark.parametrize("expression", ["'(delete from items)'", "(replace ('a', 'a', 'b'))"])
def test_query_with_a_cte_is_not_a_write(sessions, expression):
    query = sa.text(f"with names as (select {expression}) select * from names")
    assert call_with_session(create_transactional_sessions(sessions), lambda db: db.execute(query)) == "Done."


def test_write_committed_through_the_connection_succeeds(sessions):
    assert call_with_session(sessions, WRITES["connection"], lambda db: db.connection().commit()) == "Done."
    assert read_items(sessions) == [(1, "pen"), (2, "pen")]


def test_result_of_a_bulk_insert_is_a_success(sessions):
    def insert_items(db):
        return db.execute(sa.insert(Item), [{"id": 2}, {"id": 3}])

    outcome = call_tool(Tool(insert_items, inject=["db"]), {}, {"db": PerCall(sessions.begin)})
    assert outcome.content == '{"rowcount":null}'
    assert len(read_items(sessions)) == 3


def create_table(db):
    db.execute(sa.text("create table notes (id integer)"))


def test_uncommitted_ddl_is_an_error(sessions):
    assert call_with_session(create_transactional_sessions(sessions), create_table) == NOT_COMMITTED


def test_ddl_that_the_driver_commits_succeeds(sessions):
    assert call_with_session(sessions, create_table) == "Done."


def test_write_committed_by_a_statement_succeeds(sessions):
    assert call_with_session(sessions, flush_item, lambda db: db.execute(sa.text("COMMIT"))) == "Done."
    assert len(read_items(sessions)) == 2


def test_write_committed_through_the_connection_after_a_rollback_succeeds(sessions):
    steps = [flush_item, orm.Session.rollback, flush_item, lambda db: db.connection().commit()]
    assert call_with_session(sessions, *steps) == "Done."
