"""Serialization of library-specific result types."""

import asyncio
import io
import itertools
import json
from types import SimpleNamespace

import pytest
from pydantic import BaseModel
from support.calls import call_tool, make_response, make_tool_use

from toolkit import Dispatcher, Tool

pytestmark = pytest.mark.heavy


def get_outcome(value, **options):
    return call_tool(lambda: value, {}, name="f", **options)


def get_result_data(value, **options):
    found = get_outcome(value, **options)
    assert found.status == "ok", (found.content, found.exception)
    return json.loads(found.content)


# Slack


@pytest.mark.parametrize("is_async", [False, True], ids=["plain tool", "async tool"])
@pytest.mark.parametrize("kind", ["SlackResponse", "AsyncSlackResponse"])
@pytest.mark.parametrize("is_nested", [False, True], ids=["alone", "nested"])
def test_slack_response_is_serialized_without_requesting_further_pages(dispatch, kind, is_async, is_nested):
    from slack_sdk.web.async_slack_response import AsyncSlackResponse
    from slack_sdk.web.slack_response import SlackResponse

    requests = []
    client = SimpleNamespace(token="xoxb-dummy")
    client._request = client._request_for_pagination = lambda **request: requests.append(request)
    data = {"ok": True, "channels": [{"name": "general"}], "response_metadata": {"next_cursor": "abc"}}
    response = {"SlackResponse": SlackResponse, "AsyncSlackResponse": AsyncSlackResponse}[kind](
        client=client,
        http_verb="GET",
        api_url="conversations.list",
        req_args={"headers": {"Authorization": "Bearer xoxb-dummy"}},
        data=data,
        headers={},
        status_code=200,
    )

    def query_sync():
        return [response] if is_nested else response

    async def query_async():
        return query_sync()

    run_query = dispatch(
        Dispatcher([Tool(query_async if is_async else query_sync, name="f")]), make_tool_use("f")
    )
    assert json.loads(run_query[0]["content"]) == ([data] if is_nested else data)
    assert requests == []


# MLflow


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    return mlflow


def test_mlflow_run_is_serialized_as_its_data(mlflow):
    from mlflow.entities import Metric, Param, Run, RunData, RunInfo

    info = RunInfo("r1", "7", "ada", "FINISHED", 1, 2, "active", run_name="first")
    found = get_result_data(
        Run(info, RunData([Metric("loss", 0.5, 1, 0)], [Param("lr", "3"), Param("api_key", "sk")]))
    )
    assert found["data"] == {
        "metrics": {"loss": 0.5},
        "params": {"lr": "3", "api_key": "[hidden]"},
        "tags": {},
    }
    assert [found["info"][name] for name in ("run_id", "run_name", "status")] == ["r1", "first", "FINISHED"]


def test_mlflow_paged_list_keeps_its_token(mlflow):
    from mlflow.entities import RunTag
    from mlflow.store.entities import PagedList

    found = get_result_data(PagedList([RunTag("team", "sales")], "page-2"))
    assert isinstance(found, dict), found
    assert (found["token"], found["items"]) == ("page-2", [{"key": "team", "value": "sales"}])


def test_mlflow_paged_list_keeps_its_token_under_return_model(mlflow):
    from mlflow.entities import RunTag
    from mlflow.store.entities import PagedList

    class Key(BaseModel):
        key: str

    def search() -> list[Key]:
        return PagedList([RunTag("team", "sales")], "page-2")

    found = json.loads(call_tool(search, {}).content)
    assert isinstance(found, dict), found
    assert (found["token"], found["items"]) == ("page-2", [{"key": "team"}])


def test_mlflow_dataset_fetches_nothing_while_it_is_read(mlflow, monkeypatch):
    from mlflow.entities import EvaluationDataset

    requested_services = []

    def store():
        requested_services.append("the tracking server")
        raise ConnectionError

    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._get_store", store)
    run_query = get_outcome([EvaluationDataset("d-1", "questions", "abc", 1, 2)]).content
    assert requested_services == []
    assert json.loads(run_query)[0]["name"] == "questions"


# Quantities, frames and markup


def test_pint_quantities_keep_their_units():
    import numpy as np
    import pint

    units = pint.UnitRegistry()
    found = get_result_data(
        {"id": 7, "weight": 2.5 * units.kg, "sides": np.array([1, 2]) * units.m, "unit": units.s}
    )
    assert found == {"id": 7, "weight": "2.5 kilogram", "sides": ["1 meter", "2 meter"], "unit": "second"}


def test_polars_schema_names_its_types():
    import polars as pl

    frame = pl.DataFrame({"id": [1], "tags": [["a"]]})
    assert get_result_data(frame.schema) == {"id": "Int64", "tags": "List(String)"}
    assert get_result_data(frame.dtypes) == ["Int64", "List(String)"]
    assert get_result_data({"id": pl.Int64}) == {"id": "Int64"}


def create_frame(library, columns):
    import duckdb
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    factories = {
        "pandas": pd.DataFrame,
        "polars": pl.DataFrame,
        "lazy polars": pl.LazyFrame,
        "arrow": pa.table,
        "duckdb": lambda columns: duckdb.from_arrow(pa.table(columns)),
    }
    return factories[library](columns)


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("library", ["pandas", "polars", "lazy polars", "arrow", "duckdb"])
def test_frame_password_column_is_redacted(library, size):
    columns = {"name": ["ada"] * size, "password": ["hunter2"] * size, "has_password": [True] * size}
    hidden = get_result_data(create_frame(library, columns))
    assert hidden == {"columns": list(columns), "rows": [["ada", "[hidden]", True]] * size}
    assert (
        get_result_data(create_frame(library, columns), reveal=["password"])["rows"]
        == [["ada", "hunter2", True]] * size
    )


@pytest.mark.parametrize(
    "part",
    [
        pytest.param(lambda frame: frame["password"], id="column"),
        pytest.param(lambda frame: frame.iloc[0], id="row"),
        pytest.param(lambda frame: frame.set_index("password"), id="index"),
        pytest.param(lambda frame: frame.to_dict("records"), id="records"),
        pytest.param(lambda frame: frame.itertuples(), id="tuples"),
        pytest.param(lambda frame: frame.to_records(), id="numpy"),
    ],
)
def test_pandas_row_or_column_password_is_redacted(part):
    run_query = get_outcome(part(create_frame("pandas", {"name": ["ada"], "password": ["hunter2"]}))).content
    assert "[hidden]" in run_query and "hunter2" not in run_query


def test_lxml_element_is_serialized_as_markup():
    from lxml import etree, html, objectify

    root = etree.fromstring("<shop><item n='1'>thé</item>tail</shop>")
    markup = '<shop><item n="1">thé</item>tail</shop>'
    assert get_outcome(root).content == get_outcome(root.getroottree()).content == markup
    assert get_result_data(root.xpath("item")) == ['<item n="1">thé</item>']
    assert get_result_data(root.xpath("item/text() | item/@n")) == ["1", "thé"]
    assert get_outcome(html.fromstring("<p>Hi <b>you</b></p>")).content == "<p>Hi <b>you</b></p>"
    assert get_outcome(objectify.fromstring("<a><b>1</b></a>")).content == "<a><b>1</b></a>"


# Responses


def make_json_response(framework, body, status):
    if framework == "flask":
        from flask import Response

        return Response(json.dumps(body), status, mimetype="application/json")
    if framework == "starlette":
        from starlette.responses import JSONResponse

        return JSONResponse(body, status)
    import apps.django_shop  # noqa: F401
    from django.http import JsonResponse

    return JsonResponse(body, status=status)


@pytest.mark.parametrize("framework", ["flask", "starlette", "django"])
def test_view_response_is_serialized_as_status_and_body(framework):
    found = get_result_data(make_json_response(framework, {"id": 7, "api_key": "sk"}, 201))
    assert found == {"status_code": 201, "body": {"id": 7, "api_key": "[hidden]"}}
    rejected = get_outcome(make_json_response(framework, {"password": "Too short."}, 403))
    assert rejected.status == "error"
    assert json.loads(rejected.content) == {"status_code": 403, "body": {"password": "Too short."}}


def test_template_response_is_rendered():
    import apps.django_shop  # noqa: F401
    from django.template.backends.django import DjangoTemplates
    from django.template.response import SimpleTemplateResponse

    engine = DjangoTemplates({"NAME": "plain", "DIRS": [], "APP_DIRS": False, "OPTIONS": {}})
    rejected = get_outcome(
        SimpleTemplateResponse(engine.from_string("No, {{ name }}."), {"name": "Ada"}, status=403)
    )
    assert rejected.status == "error" and json.loads(rejected.content) == {
        "status_code": 403,
        "body": "No, Ada.",
    }


def test_redirect_gives_its_location_and_no_cookie():
    import apps.django_shop  # noqa: F401
    from django.http import HttpResponseRedirect
    from flask import redirect
    from starlette.responses import RedirectResponse

    for response in [redirect("/next"), RedirectResponse("/next", 302), HttpResponseRedirect("/next")]:
        response.set_cookie("session", "hunter2")
        found = get_result_data(response)
        assert (found["status_code"], found["location"]) == (302, "/next")
        assert "hunter2" not in str(found)


def test_file_response_is_serialized_as_its_content():
    import apps.django_shop  # noqa: F401
    from django.http import FileResponse
    from flask import Flask, send_file

    with Flask(__name__).test_request_context():
        responses = [send_file(io.BytesIO(b"a,b"), "text/csv"), FileResponse(io.BytesIO(b"a,b"))]
        assert [get_result_data(response) for response in responses] == [
            {"status_code": 200, "body": "a,b"}
        ] * 2


@pytest.mark.parametrize("framework", ["flask", "django"])
def test_streamed_body_is_read_only_up_to_limit(framework):
    import apps.django_shop  # noqa: F401
    from django.http import StreamingHttpResponse
    from flask import Response

    make = {"flask": Response, "django": StreamingHttpResponse}[framework]
    assert get_result_data(make(iter([b"th\xc3", b"\xa9"])))["body"] == "thé"
    secret = make(iter([b'{"api_key"', b':"sk"', b" " * 5000, b"}"]), content_type="application/json")
    assert get_result_data(secret, max_result_chars=500)["body"] == {"api_key": "[hidden]"}
    unbounded = get_result_data(make(itertools.repeat("thé ")), max_result_chars=500)["body"]
    assert unbounded.startswith("thé thé ") and "stopped unfinished" in unbounded


def test_flask_view_tuple_sets_status():
    from flask import Flask, jsonify

    with Flask(__name__).app_context():
        rejected = get_outcome((jsonify(error="Not yours."), 403))
        created = get_result_data((jsonify(id=7), "201 CREATED", {"Location": "/7"}))
        assert get_result_data((jsonify(1), jsonify(2))) == [{"status_code": 200, "body": n} for n in (1, 2)]
    assert created == {"status_code": 201, "location": "/7", "body": {"id": 7}}
    assert json.loads(rejected.content) == {"status_code": 403, "body": {"error": "Not yours."}}
    assert rejected.status == "error"


def test_starlette_exception_shows_status_and_detail():
    from fastapi import HTTPException

    def fail(status: int):
        raise HTTPException(status, {"reason": "Sold out."})

    assert call_tool(fail, {"status": 409}).content == 'HTTP 409: {"reason": "Sold out."}'
    assert "Sold out" not in call_tool(fail, {"status": 502}).content


# peewee and Tortoise


class TicketOut(BaseModel):
    title: str


class AgentOut(BaseModel):
    name: str
    tickets: list[TicketOut]


AGENT = {"id": 1, "name": "ada", "password": "[hidden]"}
PREFETCHED_AGENT = AGENT | {"tickets": "[1 Ticket row, not shown]"}
TICKET = {"id": 1, "title": "Lost", "level": 2, "level_label": "URGENT", "agent_id": 1}
WITH_TICKETS = {"name": "ada", "tickets": [{"title": "Lost"}]}


@pytest.fixture
def peewee_models():
    import peewee

    database = peewee.SqliteDatabase(":memory:")

    class Agent(database.Model):
        name = peewee.CharField()
        password = peewee.CharField()

    class Ticket(database.Model):
        title = peewee.CharField()
        level = peewee.IntegerField(choices=[(2, "URGENT")])
        agent = peewee.ForeignKeyField(Agent, backref="tickets")

    database.create_tables([Agent, Ticket])
    Ticket.create(title="Lost", level=2, agent=Agent.create(name="ada", password="hunter2"))
    yield Agent, Ticket
    database.close()


def test_peewee_sends_columns_and_labels_and_no_relation(peewee_models):
    import peewee

    Agent, Ticket = peewee_models
    assert get_result_data(Agent.get()) == AGENT
    assert get_result_data(Ticket.select(Ticket, Agent).join(Agent)) == [
        {"id": 1, "title": "Lost", "level": 2, "level_label": "URGENT", "agent": 1}
    ]
    assert get_result_data(peewee.prefetch(Agent.select(), Ticket.select())) == [PREFETCHED_AGENT]


def test_peewee_sends_relation_that_is_named(peewee_models):
    Agent, Ticket = peewee_models

    def find() -> AgentOut:
        return Agent.get()

    assert (
        get_result_data(Agent.get(), encoders={Agent: ["name", "tickets"], Ticket: ["title"]}) == WITH_TICKETS
    )
    assert get_result_data(Ticket.get(), encoders={Ticket: ["agent"]}) == {"agent": AGENT}
    assert json.loads(call_tool(find, {}).content) == WITH_TICKETS


TORTOISE_MODELS = """
    import enum
    from tortoise import Model, fields

    class Level(enum.IntEnum):
        URGENT = 2

    class Agent(Model):
        name = fields.TextField()
        password = fields.TextField()

    class Ticket(Model):
        title = fields.TextField()
        level = fields.IntEnumField(Level)
        agent = fields.ForeignKeyField("desk.Agent", related_name="tickets")
"""


@pytest.fixture
def tortoise(load_module):
    """Provides the models, and a function that serializes `await query()` as a tool result."""
    from tortoise import Tortoise

    models = load_module(TORTOISE_MODELS, "tortoise_desk")

    async def main(query, returns, options):
        async def find():
            return await query()

        if returns:
            find.__annotations__["return"] = returns
        await Tortoise.init(db_url="sqlite://:memory:", modules={"desk": ["tortoise_desk"]})
        try:
            await Tortoise.generate_schemas()
            agent = await models.Agent.create(name="ada", password="hunter2")
            await models.Ticket.create(title="Lost", level=2, agent=agent)
            run_query = (await Dispatcher([find], **options).adispatch(make_response(make_tool_use("find"))))[
                "content"
            ][0]
        finally:
            await Tortoise.close_connections()
        assert not run_query.get("is_error"), run_query
        return json.loads(run_query["content"])

    return models, lambda query, returns=None, **options: asyncio.run(main(query, returns, options))


def test_tortoise_sends_columns_and_labels_and_no_relation(tortoise):
    models, run_query = tortoise
    assert run_query(lambda: models.Agent.all().prefetch_related("tickets")) == [PREFETCHED_AGENT]
    assert run_query(lambda: models.Ticket.all().select_related("agent")) == [TICKET]
    assert run_query(lambda: models.Agent.all().values()) == [AGENT]


@pytest.mark.parametrize("by_model", [False, True], ids=["encoders", "model"])
def test_tortoise_sends_relation_that_is_named(tortoise, by_model):
    models, run_query = tortoise

    def query():
        return models.Agent.all().prefetch_related("tickets")

    if by_model:
        assert run_query(query, list[AgentOut]) == [WITH_TICKETS]
    else:
        names = {models.Agent: ["name", "tickets"], models.Ticket: ["title"]}
        assert run_query(query, encoders=names) == [WITH_TICKETS]


def test_tortoise_unfetched_relation_logs_fix(tortoise, caplog):
    models, run_query = tortoise
    (agent,) = run_query(models.Agent.all, encoders={models.Agent: ["name", "tickets"]})
    (ticket,) = run_query(models.Ticket.all, encoders={models.Ticket: ["agent"]})
    assert agent["name"] == "ada"
    assert "can't be shown" in agent["tickets"] and "can't be shown" in ticket["agent"]
    assert ["prefetch_related" in record.message for record in caplog.records] == [True, True]
    assert run_query(models.Agent.all, list[AgentOut]) == ["[Agent: this kind of value can't be shown]"]
    assert "fetch_related()" in caplog.text
