"""A Flask-SQLAlchemy application through its test client, and the manual's recipes for a shared session."""

import ast
import asyncio
import json
import logging
import re
from functools import partial
from types import SimpleNamespace
from typing import Any

import pytest
from pydantic import BaseModel, field_serializer
from support.calls import dispatch_sync, make_response, make_tool_use
from support.paths import ROOT

from toolkit import Dispatcher, PerCall, Registry, Tool

pytestmark = pytest.mark.heavy


def load_recipe(page, name, **names):
    """A decorator, exactly as the manual prints it."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    source = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    definition = next(node for node in ast.parse(source).body if getattr(node, "name", None) == name)
    exec(ast.unparse(definition), names)
    return names[name]


def make_expected_topic(number, state=1, label="OPEN"):
    return {"id": number, "title": f"topic {number}", "state": state, "state_label": label, "owner_id": 1}


@pytest.fixture
def forum():
    from apps import flask_forum

    return flask_forum


@pytest.fixture
def site(forum, tmp_path):
    """Starts the forum, with five topics. Provides a function that posts calls as a member."""
    from flask_login import FlaskLoginClient

    engines = []

    def start(*tools, member=1, **options):
        app = forum.create_app(f"sqlite:///{tmp_path / 'forum.db'}", tools, **options)
        app.test_client_class = FlaskLoginClient
        with app.app_context():
            engines.append(forum.db.engine)
            forum.db.create_all()
            forum.populate(forum.db.session, 5)
            client = app.test_client(user=forum.db.session.get(forum.Member, member))

        def post_calls(*calls):
            return [result["content"] for result in client.post("/assistant", json=calls).json["content"]]

        return post_calls

    yield start
    for engine in engines:
        assert engine.pool.checkedout() == 0
        engine.dispose()


def test_current_user_is_serialized_without_its_password(site):
    assert site(member=2)(make_tool_use("get_current_member")) == [
        '{"id":2,"name":"bob","password_hash":"[hidden]"}'
    ]


def test_loader_sees_current_user(site):
    assert site(member=2)(make_tool_use("lock", {"topic": 1})) == ["No Topic was found with number 1."]


def test_row_is_complete_after_commit(site):
    assert json.loads(site()(make_tool_use("lock", {"topic": 1}))[0]) == make_expected_topic(1, 2, "LOCKED")


def test_abort_shows_status_and_description(site, caplog):
    output = site()(
        make_tool_use("lock", {"topic": 1}),
        make_tool_use("lock", {"topic": 1}),
        make_tool_use("read", {"number": 99}),
        make_tool_use("list_topics", {"page": 9}),
    )
    assert output[1:3] == ["HTTP 409: It is locked already.", "HTTP 404: There is no such topic."]
    assert output[3].startswith("HTTP 404: ")
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


def test_http_5xx_exception_text_is_masked(site):
    from flask import abort

    def fail():
        abort(503, "db.internal is down")

    output = site(fail)(make_tool_use("fail"))[0]
    assert output.startswith("The tool failed: ServiceUnavailable.") and "db.internal" not in output


def test_page_includes_pagination_metadata(site):
    counted, uncounted = map(
        json.loads,
        site()(make_tool_use("list_topics", {"page": 3}), make_tool_use("list_topics", {"count": False})),
    )
    assert counted == {"page": 3, "pages": 3, "total": 5, "items": [make_expected_topic(5)]}
    assert uncounted == {
        "page": 1,
        "per_page": 2,
        "total": None,
        "items": [make_expected_topic(1), make_expected_topic(2)],
    }


def test_relation_named_in_encoders_is_sent(site, forum):
    names = {forum.Topic: ["posts", "replies"], forum.Post: ["text", "author"], forum.Member: ["name"]}
    assert json.loads(site(encoders=names)(make_tool_use("read", {"number": 2}))[0]) == {
        "posts": [
            {"text": "question", "author": {"name": "asker 2"}},
            {"text": "answer", "author": {"name": "helper 2"}},
        ],
        "replies": 1,
    }


# Threads


async def inspect_request_async():
    return inspect_request()


def inspect_request():
    from apps.flask_forum import db
    from flask import request
    from flask_login import current_user

    db.session.info["calls"] = db.session.info.get("calls", 0) + 1
    return [request.path, current_user.name, current_user in db.session, db.session.info["calls"]]


@pytest.mark.parametrize("function", [inspect_request, inspect_request_async])
@pytest.mark.parametrize("options", [{}, {"timeout": 30}], ids=["in order", "timeout"])
def test_tool_shares_the_request_user_and_session_of_the_view(site, function, options):
    output = site(Tool(function, name="inspect_request", **options))(
        make_tool_use("inspect_request"), make_tool_use("inspect_request")
    )
    assert output == ['["/assistant","ada",true,1]', '["/assistant","ada",true,2]']


@pytest.mark.parametrize("function", [inspect_request, inspect_request_async])
@pytest.mark.parametrize("options", [{"parallel": True}, {"timeout": 30}], ids=["parallel", "timeout"])
def test_application_context_gives_tool_session_of_its_own(site, function, options):
    from flask import current_app

    use_separate_session = load_recipe("flask.md", "use_separate_session", app=current_app)
    output = site(Tool(function, name="inspect_request", wrap=[use_separate_session], **options))(
        make_tool_use("inspect_request"), make_tool_use("inspect_request")
    )
    assert output == ['["/assistant","ada",true,1]'] * 2


# A failed flush


def test_later_calls_work_after_failed_commit(site, forum):
    post_calls = site(wrap=[load_recipe("flask.md", "commit_per_call", db=forum.db)])
    first, failed, last = post_calls(
        *(make_tool_use("start", {"title": title}) for title in ["topic 6", "topic 1", "topic 7"])
    )
    assert failed.startswith("The tool failed: IntegrityError.")
    assert [json.loads(first), json.loads(last)] == [make_expected_topic(6), make_expected_topic(7)]
    assert json.loads(post_calls(make_tool_use("list_topics"))[0])["total"] == 7


class Replies:
    def __init__(self, topic):
        self._topic = topic

    def to_dict(self):
        return {"replies": self._topic.replies}


class Summary(BaseModel):
    topic: Any

    @field_serializer("topic")
    def replies(self, topic):
        return topic.replies


class Counted(BaseModel):
    replies: int


def add(db, title: str, final_step: str) -> Counted | object:
    """Adds two topics. The database may reject the second."""
    from apps.flask_forum import Topic
    from sqlalchemy.exc import IntegrityError

    db.add(earlier := Topic(title=f"before {title}"))
    db.flush()
    db.add(Topic(title=title))
    if final_step == "commit":
        db.commit()
    if final_step == "flush":
        db.flush()
    if final_step == "catch":
        try:
            db.flush()
        except IntegrityError:
            return "It was there already."
    if final_step == "query":  # the flush comes while toolkit reads the result
        return {"added": title, "topics": db.query(Topic.title)}
    if final_step == "property":  # likewise, since the property loads a relation
        return [Replies(earlier)]
    if final_step == "export":
        return Replies(earlier)
    if final_step == "model":
        return earlier
    if final_step == "serializer":
        return [Summary(topic=earlier)]
    return "Added."


FLUSH_DURING_SERIALIZATION = ["query", "property", "export", "serializer", "model"]
FINAL_STEPS = ["nothing", "flush", "catch", *FLUSH_DURING_SERIALIZATION]
COMMITTED_TITLES = ["before first", "first", "before last", "last"]


def make_three_calls(final_step):
    return [
        make_tool_use("add", {"title": title, "final_step": final_step})
        for title in ["first", "topic 1", "last"]
    ]


def get_failures(results):
    return [result.get("is_error", False) for result in results]


def get_new_titles(engine):
    with engine.connect() as connection:
        return list(connection.exec_driver_sql("SELECT title FROM topic ORDER BY id").scalars())[1:]


@pytest.fixture(params=["sqlite", "postgresql"])
def engine(request, forum, tmp_path):
    import psycopg
    from sqlalchemy import create_engine
    from sqlalchemy.orm import Session

    if request.param == "sqlite":
        engine = create_engine(f"sqlite:///{tmp_path / 'forum.db'}")
    else:
        connect = partial(psycopg.connect, request.getfixturevalue("postgres").conninfo)
        engine = create_engine("postgresql+psycopg://", creator=connect)
    forum.db.metadata.create_all(engine)
    with Session(engine) as db:
        forum.populate(db, 1)
    yield engine
    forum.db.metadata.drop_all(engine)
    engine.dispose()


@pytest.mark.parametrize(
    ("name", "final_step"),
    [("commit_per_call", final_step) for final_step in [*FINAL_STEPS, "commit"]]
    + [("use_savepoint", final_step) for final_step in FINAL_STEPS],
)
def test_recipe_commits_only_successful_calls(engine, dispatch, name, final_step):
    from sqlalchemy.orm import Session

    tools = Dispatcher(Registry([add], inject=["db"]), wrap=[load_recipe("sqlalchemy.md", name)])
    with Session(engine) as db:
        results = dispatch(tools, *make_three_calls(final_step), context={"db": db})
        if name == "use_savepoint":
            db.commit()
    assert get_failures(results) == [False, True, False]
    assert get_new_titles(engine) == COMMITTED_TITLES


@pytest.mark.parametrize("final_step", [*FINAL_STEPS, "commit"])
def test_flask_recipe_commits_only_successful_calls(engine, forum, final_step):
    app = forum.create_app("sqlite://")
    tools = Dispatcher(
        Registry([add], inject=["db"]), wrap=[load_recipe("flask.md", "commit_per_call", db=forum.db)]
    )
    with app.app_context():
        forum.db.engines[None] = engine
        results = dispatch_sync(tools, *make_three_calls(final_step), context={"db": forum.db.session})
    assert get_failures(results) == [False, True, False]
    assert get_new_titles(engine) == COMMITTED_TITLES


@pytest.mark.parametrize("name", ["commit_per_call", "use_savepoint"])
def test_preflight_keeps_caller_writes(engine, forum, name):
    from sqlalchemy.orm import Session

    tool = Tool(lambda: "Done.", name="f", approval=True, preview=lambda: "It does little.")
    tools = Dispatcher([tool], wrap=[load_recipe("sqlalchemy.md", name)], approve=lambda call: True)
    with Session(engine) as db:
        db.get(forum.Topic, 1).title = "The view's own"
        assert get_failures(dispatch_sync(tools, make_tool_use("f"), context={"db": db})) == [False]
        db.commit()
        assert db.get(forum.Topic, 1).title == "The view's own"


@pytest.mark.parametrize("engine", ["postgresql"], indirect=True)
def test_savepoint_recipe_leaves_commit_to_caller(engine):
    from sqlalchemy.orm import Session

    tools = Dispatcher(Registry([add], inject=["db"]), wrap=[load_recipe("sqlalchemy.md", "use_savepoint")])
    with Session(engine) as db:
        assert get_failures(dispatch_sync(tools, *make_three_calls("flush"), context={"db": db})) == [
            False,
            True,
            False,
        ]
        db.rollback()
    assert get_new_titles(engine) == []


def commit_per_call_async(run):
    async def wrapped(call):
        db = call.context["db"]
        try:
            result = await run(call)
            await db.commit()
        except BaseException:
            await db.rollback()
            raise
        return result

    return wrapped


def use_savepoint_async(run):
    async def wrapped(call):
        savepoint = await call.context["db"].begin_nested()
        try:
            result = await run(call)
            await savepoint.commit()
        except BaseException:
            await savepoint.rollback()
            raise
        return result

    return wrapped


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
@pytest.mark.parametrize("wrapper", [commit_per_call_async, use_savepoint_async])
@pytest.mark.parametrize("final_step", ["nothing", "flush", "catch"])
def test_recipes_support_async_session(engine, wrapper, final_step):
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

    async def add_async(db, title: str, final_step: str):
        return await db.run_sync(add, title, final_step)

    async def main():
        tools = Dispatcher([Tool(add_async, name="add", inject=["db"])], wrap=[wrapper])
        async_engine = create_async_engine(engine.url.set(drivername="sqlite+aiosqlite"))
        async with AsyncSession(async_engine) as db:
            answer = await tools.adispatch(make_response(*make_three_calls(final_step)), context={"db": db})
            await db.commit()
        await async_engine.dispose()
        return answer["content"]

    assert get_failures(asyncio.run(main())) == [False, True, False]
    assert get_new_titles(engine) == COMMITTED_TITLES


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
@pytest.mark.parametrize("final_step", ["nothing", "flush", *FLUSH_DURING_SERIALIZATION])
def test_session_for_each_call_never_reports_write_that_was_rolled_back(engine, final_step):
    from sqlalchemy.orm import sessionmaker

    tools = Dispatcher(Registry([add], inject=["db"]), context={"db": PerCall(sessionmaker(engine).begin)})
    results = dispatch_sync(tools, *make_three_calls(final_step))
    assert get_new_titles(engine) == COMMITTED_TITLES
    assert get_failures(results) == [False, True, False], results[1]


@pytest.mark.parametrize("engine", ["postgresql"], indirect=True)
def test_query_that_fails_in_property_fails_call(engine):
    from sqlalchemy import text
    from sqlalchemy.orm import sessionmaker

    def add_and_count(db):
        add(db, "lost", "flush")
        return [SimpleNamespace(count=lambda: db.scalar(text("SELECT 1 / 0")))]

    tool = Tool(add_and_count, inject=["db"], encoders={SimpleNamespace: lambda item: item.count()})
    tools = Dispatcher([tool], context={"db": PerCall(sessionmaker(engine).begin)})
    assert get_failures(dispatch_sync(tools, make_tool_use("add_and_count"))) == [True]
    assert get_new_titles(engine) == []


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_generator_may_handle_its_own_failed_commit(engine):
    from sqlalchemy.exc import IntegrityError
    from sqlalchemy.orm import sessionmaker

    def add_each(db):
        for title in ["first", "topic 1", "last"]:
            try:
                yield add(db, title, "commit")
            except IntegrityError:
                db.rollback()
                yield "Taken."

    tools = Dispatcher([Tool(add_each, inject=["db"])], context={"db": PerCall(sessionmaker(engine))})
    assert dispatch_sync(tools, make_tool_use("add_each"))[0]["content"] == '["Added.","Taken.","Added."]'
    assert get_new_titles(engine) == COMMITTED_TITLES
