"""SQLAlchemy's relations that an encoder or a return model names: the right rows, in a fixed number of queries."""

import asyncio

import pytest
from relations import (
    TopicOut,
    Topics,
    each_selection_mode,
    each_tool_kind,
    get_result_data,
    make_expected_topics,
    make_tool_returning,
    parse_result,
)
from support.calls import dispatch_async, dispatch_sync, make_response, make_tool_use
from support.processes import run_python

from toolkit import Dispatcher, PerCall, Tool

pytestmark = pytest.mark.heavy


class Forum:
    def __init__(self, directory):
        from apps import flask_forum

        self.models = flask_forum
        self.directory = directory
        self.queries = []
        self.sessions = []
        self.encoders = {
            flask_forum.Topic: ["title", "posts"],
            flask_forum.Post: ["text", "author"],
            flask_forum.Member: ["name"],
        }

    def get_selection_options(self, by_model, model):
        return {"returns": model} if by_model else {"encoders": self.encoders}

    def session(self, size):
        """On a new database."""
        from sqlalchemy import NullPool, create_engine
        from sqlalchemy.orm import Session

        engine = create_engine(f"sqlite:///{self.directory}/{len(self.sessions)}.db", poolclass=NullPool)
        self.models.db.metadata.create_all(engine)
        with Session(engine) as db:
            self.models.populate(db, size)
        self.sessions.append(Session(engine))
        return self.sessions[-1]

    def assert_constant_queries(self, make, expected, **options):
        counts = []
        for size in (5, 150):
            value = make(self.session(size), self.models)
            self.queries.clear()
            assert get_result_data(lambda: value, **options) == expected(size)  # noqa: B023
            counts.append(len(self.queries))
        assert counts[0] == counts[1]
        return counts[0]


@pytest.fixture
def forum(tmp_path):
    from sqlalchemy import Engine, event

    forum = Forum(tmp_path)

    def count(connection, cursor, statement, *_):
        forum.queries.append(statement)

    event.listen(Engine, "before_cursor_execute", count)
    yield forum
    event.remove(Engine, "before_cursor_execute", count)
    for session in forum.sessions:
        session.close()


def select_topics(models):
    return models.db.select(models.Topic).order_by(models.Topic.id)


def load_and_commit(db, models):
    rows = db.scalars(select_topics(models)).all()
    db.commit()
    return rows


@each_selection_mode
@each_tool_kind
@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda db, models: db.query(models.Topic).order_by(models.Topic.id), id="query"),
        pytest.param(lambda db, models: db.scalars(select_topics(models)), id="scalars"),
        pytest.param(lambda db, models: db.scalars(select_topics(models)).all(), id="list"),
        load_and_commit,
    ],
)
def test_two_relation_levels_take_constant_queries(forum, dispatch, by_model, is_async, make):
    get_selection_options = forum.get_selection_options(by_model, list[TopicOut])
    assert (
        forum.assert_constant_queries(
            make, make_expected_topics, run=dispatch, is_async=is_async, **get_selection_options
        )
        <= 5
    )


@each_selection_mode
@pytest.mark.parametrize("final_step", ["result", "list", "commit", "stream", "unique stream"])
@pytest.mark.parametrize("entry", [dispatch_sync, dispatch_async])
def test_two_relation_levels_are_preloaded_in_async_session(forum, by_model, final_step, entry):
    from sqlalchemy import NullPool
    from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

    async def read(db):
        if final_step == "stream":
            return await db.stream_scalars(select_topics(forum.models))
        if final_step == "unique stream":
            return (await db.stream_scalars(select_topics(forum.models))).unique()
        rows = await db.scalars(select_topics(forum.models))
        if final_step != "result":
            rows = rows.all()
        if final_step == "commit":
            await db.commit()
        return rows

    if by_model:
        read.__annotations__["return"] = list[TopicOut]
    tools = Dispatcher([Tool(read, inject=["db"])], encoders={} if by_model else forum.encoders)
    counts = []
    for size in (5, 150):
        url = forum.session(size).bind.url.set(drivername="sqlite+aiosqlite")
        sessions = async_sessionmaker(create_async_engine(url, poolclass=NullPool))
        forum.queries.clear()
        assert parse_result(
            entry(tools, make_tool_use("read"), context={"db": PerCall(sessions)})
        ) == make_expected_topics(size)
        counts.append(len(forum.queries))
    assert counts[0] == counts[1]


@each_selection_mode
@each_tool_kind
def test_relations_of_entity_from_async_loader_are_sent(forum, by_model, is_async):
    from sqlalchemy import NullPool
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

    Topic = forum.models.Topic
    url = forum.session(1).bind.url.set(drivername="sqlite+aiosqlite")

    async def find(number: int, db):
        return await db.get(Topic, number)

    def read_sync(topic: Topic):
        return topic

    async def read_async(topic: Topic):
        return topic

    read = read_async if is_async else read_sync
    if by_model:
        read.__annotations__["return"] = TopicOut
    tool = Tool(read, name="read", inject=["db"], loaders={Topic: find})
    tools = Dispatcher([tool], encoders={} if by_model else forum.encoders)

    async def main():
        async with AsyncSession(create_async_engine(url, poolclass=NullPool)) as db:
            return await tools.adispatch(
                make_response(make_tool_use("read", {"topic": 1})), context={"db": db}
            )

    assert parse_result(asyncio.run(main())["content"]) == make_expected_topics(1)[0]


@each_tool_kind
def test_async_session_is_used_only_on_its_own_loop(forum, is_async):
    from sqlalchemy import NullPool, event
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

    engine = create_async_engine(
        forum.session(1).bind.url.set(drivername="sqlite+aiosqlite"), poolclass=NullPool
    )
    loops = set()
    event.listen(
        engine.sync_engine, "before_cursor_execute", lambda *_: loops.add(asyncio.get_running_loop())
    )

    async def main():
        async with AsyncSession(engine) as db:
            topic = await db.get(forum.models.Topic, 1)
            await db.commit()
            tools = Dispatcher(
                [make_tool_returning(lambda: topic, is_async=is_async)], encoders=forum.encoders
            )
            return await tools.adispatch(make_response(make_tool_use("f")))

    assert parse_result(asyncio.run(main())["content"]) == make_expected_topics(1)[0]
    assert len(loops) == 1


def test_async_relations_load_without_django(tmp_path):
    """Once a test has set Django up, results are read on other threads."""
    selection = ["-m", "heavy", "-k", "async_session or async_loader"]
    process = run_python("-m", "pytest", "-q", "--tb=no", *selection, __file__, cwd=tmp_path)
    assert process.returncode == 0, process.stdout


@each_selection_mode
@pytest.mark.parametrize("evaluate", [list, lambda rows: rows], ids=["list", "lazy"])
def test_relations_in_envelope_are_preloaded(forum, by_model, evaluate):
    forum.assert_constant_queries(
        lambda db, models: {"topics": evaluate(db.scalars(select_topics(models)))},
        lambda size: {"topics": make_expected_topics(size)},
        **forum.get_selection_options(by_model, Topics),
    )


@pytest.mark.parametrize("is_proxy", [False, True], ids=["member", "current_user"])
def test_three_relation_levels_of_one_member_are_preloaded(forum, is_proxy):
    from werkzeug.local import LocalProxy

    def get_member(db, models):
        member = db.get(models.Member, 1)
        return LocalProxy(lambda: member) if is_proxy else member

    forum.assert_constant_queries(
        get_member, lambda size: {"topics": make_expected_topics(size)}, returns=Topics
    )


def test_entities_in_multi_column_rows_are_preloaded(forum):
    forum.assert_constant_queries(
        lambda db, models: db.execute(select_topics(models).add_columns(models.Topic.owner_id)),
        lambda size: [{"Topic": item, "owner_id": 1} for item in make_expected_topics(size)],
        encoders=forum.encoders,
    )


def test_rows_that_commit_expired_are_loaded_together(forum):
    def make_expected(size):
        columns = {"state": 1, "state_label": "OPEN", "owner_id": 1}
        return [{"id": n, "title": f"topic {n}"} | columns for n in range(1, size + 1)]

    assert forum.assert_constant_queries(load_and_commit, make_expected) == 1


def test_unselected_loaded_relation_is_placeholder(forum):
    from sqlalchemy.orm import joinedload, selectinload

    Topic = forum.models.Topic
    rows = forum.session(1).query(Topic).options(joinedload(Topic.owner), selectinload(Topic.posts))
    columns = {"id": 1, "title": "topic 1", "state": 1, "state_label": "OPEN", "owner_id": 1}
    expected = [columns | {"posts": "[2 Post rows, not shown]"}]
    assert get_result_data(lambda: rows) == get_result_data(rows.all) == expected


def test_selected_choice_has_label(forum):
    rows = forum.session(1).query(forum.models.Topic)
    assert get_result_data(rows.one, encoders={forum.models.Topic: ["state"]}) == {
        "state": 1,
        "state_label": "OPEN",
    }


def test_selected_dynamic_relation_is_sent(forum):
    author = forum.session(1).get(forum.models.Member, 1001)
    names = {forum.models.Member: ["posts"], forum.models.Post: ["text"]}
    assert get_result_data(lambda: author, encoders=names) == {"posts": [{"text": "question"}]}


def test_selected_deferred_column_is_preloaded(forum):
    from sqlalchemy.orm import load_only

    forum.assert_constant_queries(
        lambda db, models: db.scalars(select_topics(models).options(load_only(models.Topic.id))),
        make_expected_topics,
        encoders=forum.encoders,
    )


def test_option_for_another_relation_costs_no_queries(forum):
    from sqlalchemy.orm import joinedload

    forum.assert_constant_queries(
        lambda db, models: db.query(models.Topic).options(joinedload(models.Topic.owner)),
        make_expected_topics,
        encoders=forum.encoders,
    )


def query_with_strategy(strategy, db, Topic, Post):
    """A query for topics whose posts are only those that aren't drafts, unless it is exempt."""
    from sqlalchemy import event, orm

    published = Topic.posts.and_(~Post.is_draft)
    if strategy == "contains_eager":
        return db.query(Topic).join(published).options(orm.contains_eager(Topic.posts))
    if strategy == "with_loader_criteria":
        return db.query(Topic).options(orm.with_loader_criteria(Post, ~Post.is_draft))
    if strategy == "deeper":
        criterion = Post.author.and_(Post.author.mapper.class_.id < 2000)
        return db.query(Topic).options(orm.defaultload(Topic.posts).selectinload(criterion))
    if strategy not in ("hook", "exempt"):
        return db.query(Topic).options(getattr(orm, strategy)(published))

    @event.listens_for(db, "do_orm_execute")
    def hide_drafts(execution):  # SQLAlchemy's own recipe
        is_new = execution.is_select and not (execution.is_column_load or execution.is_relationship_load)
        if is_new and not execution.execution_options.get("exempt"):
            execution.statement = execution.statement.options(orm.with_loader_criteria(Post, ~Post.is_draft))

    return db.query(Topic).execution_options(exempt=strategy == "exempt")


@pytest.mark.parametrize("evaluate", ["lazy", "list", "commit"])
@pytest.mark.parametrize(
    "strategy",
    [
        "contains_eager",
        "selectinload",
        "joinedload",
        "subqueryload",
        "lazyload",
        "with_loader_criteria",
        "deeper",
        "hook",
        "exempt",
    ],
)
def test_relation_respects_loader_options(forum, strategy, evaluate):
    Topic, Post = forum.models.Topic, forum.models.Post

    def load_topics():
        db = forum.session(3)
        db.query(Post).filter_by(text="answer").update({"is_draft": True})
        rows = query_with_strategy(strategy, db, Topic, Post)
        if evaluate != "lazy":
            rows = rows.all()
        if evaluate == "commit":
            db.commit()
        return rows

    def serialize_posts(topic):
        return [
            {"text": post.text, "author": post.author and {"name": post.author.name}} for post in topic.posts
        ]

    expected = [{"title": topic.title, "posts": serialize_posts(topic)} for topic in load_topics()]
    if strategy != "exempt" and evaluate != "commit":
        assert "helper" not in str(expected)
    rows = load_topics()
    for _ in range(2):
        assert get_result_data(lambda: rows, encoders=forum.encoders) == expected


def test_raiseload_relation_is_not_loaded(forum, caplog):
    from sqlalchemy.orm import raiseload

    rows = forum.session(1).query(forum.models.Topic).options(raiseload("*"))
    assert "question" not in str(get_result_data(rows.all, encoders=forum.encoders))
    assert "lazy='raise'" in caplog.text


@each_selection_mode
@pytest.mark.parametrize("final_step", ["commit", "flush", "nothing"])
def test_second_call_sees_new_rows(forum, by_model, final_step):
    db = forum.session(1)
    topic, get_selection_options = (
        db.get(forum.models.Topic, 1),
        forum.get_selection_options(by_model, TopicOut),
    )
    assert get_result_data(lambda: topic, **get_selection_options) == make_expected_topics(1)[0]
    db.add(forum.models.Post(text="thanks", topic_id=1, author_id=1))
    if final_step != "nothing":
        getattr(db, final_step)()
    assert get_result_data(lambda: topic, **get_selection_options)["posts"][2:] == [
        {"text": "thanks", "author": {"name": "ada"}}
    ]


def test_reading_keeps_changes_that_are_not_flushed(forum):
    db = forum.session(1)
    topic = db.get(forum.models.Topic, 1)
    topic.title = "new"
    assert get_result_data(lambda: topic, encoders=forum.encoders) == make_expected_topics(1)[0] | {
        "title": "new"
    }
    db.commit()
    assert topic.title == "new"


def test_new_row_is_serialized_with_its_id(forum, dispatch):
    db, post = forum.session(1), forum.models.Post(text="thanks", topic_id=1, author_id=1)
    assert get_result_data(lambda: db.add(post) or post, run=dispatch)["id"] == 3


def test_join_gives_each_entity_once(forum):
    Topic = forum.models.Topic
    rows = forum.session(450).query(Topic).join(Topic.posts).order_by(Topic.id)
    names = {Topic: ["id"]}
    assert get_result_data(lambda: rows, encoders=names) == [{"id": topic.id} for topic in rows.all()]
    *items, note = get_result_data(lambda: rows, encoders=names, max_result_chars=300)
    assert items == [{"id": n} for n in range(1, len(items) + 1)]
    assert f"{len(items)} of 450 items" in note
