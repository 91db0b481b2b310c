"""The site in apps/django_site, on a real PostgreSQL, under real servers.

Its views run the calls that a request's body lists. Each test then compares the tool results with the state
in the view, and with the rows that another connection reads from the database.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import httpx2
import pytest
from support.paths import ROOT
from support.processes import find_free_port, wait_for_port
from support.servers import run_postgres_server

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(90)]

GUNICORN = "gunicorn django.core.wsgi:get_wsgi_application() --bind 127.0.0.1:{port} --no-control-socket"
COMMANDS = {
    "uvicorn": "uvicorn django.core.asgi:get_asgi_application --factory --port {port} --log-level warning",
    "threads": GUNICORN + " --threads 8",
    "gevent": GUNICORN + " --worker-class gevent",
    "mcp": "apps.django_site.serve_mcp {port}",
}
OPTIONS = {
    "ordinary": {},
    "timeout": {"timeout": 5},
    "parallel": {"parallel": True},
    "background": {"background_after": 0.01},
}
FRENCH = {"x-tenant": "acme", "x-time-zone": "Europe/Paris", "accept-language": "fr"}
FRENCH_STATE = {"tenant": "acme", "url": "/acme/release", "language": "fr", "zone": "Europe/Paris"}


def parametrize_views(*views):
    """Each server, view and kind of tool. Async code under gevent has tests and a worker of its own."""
    matches = []
    for view in views:
        for server in ("uvicorn", "threads"):
            matches += [(server, view, "plain"), (server, view, "async")]
        if view != "async":
            matches.append(("gevent", view, "plain"))
    return pytest.mark.parametrize(("server", "view", "kind"), matches)


class Site:
    def __init__(self, url, name, client, postgres):
        self.url = url
        self._name = name
        self._client = client
        self._postgres = postgres

    def run(self, view, *calls, headers=FRENCH, query={}, **job):
        """`job` is described in apps/django_site/job.py, and `query` is read by the views."""
        body = {"calls": calls, **job}
        response = self._client.post(f"{self.url}/{view}", json=body, headers=headers, params=query)
        assert response.status_code == 200, "the server's traceback is in the captured stderr"
        return response.json()

    def run_concurrently(self, requests):
        """Each is a function that takes `query`. No view starts its calls until all hold a connection."""
        query = {"barrier": uuid.uuid4().hex, "size": len(requests)}
        with ThreadPoolExecutor(len(requests)) as threads:
            return list(threads.map(lambda request: request(query=query), requests))

    def get(self, path):
        return self._client.get(f"{self.url}/{path}").raise_for_status().json()

    def get_connection_pids(self):
        return set(
            self._postgres.query("SELECT pid FROM pg_stat_activity WHERE application_name = %s", self._name)
        )


@contextmanager
def run_server(server, postgres, pool=False):
    port = find_free_port()
    name = f"{server}-{port}"
    settings = {
        "DJANGO_SETTINGS_MODULE": "apps.django_site.settings",
        "SITE_DATABASE": postgres.conninfo,
        "SITE_NAME": name,
        "SITE_POOL": str(pool),
    }
    command = [sys.executable, "-m", *COMMANDS[server].format(port=port).split()]
    with subprocess.Popen(command, cwd=ROOT / "tests", env=os.environ | settings, process_group=0) as process:
        try:
            wait_for_port(port)
            # No connection is reused, since a server may close an idle one just as a request is sent on it.
            with httpx2.Client(timeout=30, trust_env=False, headers={"connection": "close"}) as client:
                yield Site(f"http://127.0.0.1:{port}", name, client, postgres)
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # gunicorn's worker too


@pytest.fixture(scope="module")
def started(postgres):
    """Starts each server on first use."""
    with ExitStack() as stack:

        @cache
        def start(server, pool=False):
            return stack.enter_context(run_server(server, postgres, pool))

        yield start


@pytest.fixture
def site(started, server, postgres):
    """After every test, each connection that it opened must have been closed."""
    site = started(server)
    yield site
    site.get("release")
    if not poll_until(lambda: not site.get_connection_pids()):
        for pid in site.get_connection_pids():  # its locks would block later tests
            postgres.query("SELECT pg_terminate_backend(%s)", pid)
        pytest.fail("a connection was left open")


@pytest.fixture(autouse=True)
def notes(postgres):
    """Return the committed texts. At the start there is one note, which belongs to another tenant."""
    create_table(postgres)
    return lambda: postgres.query("SELECT text FROM note WHERE text <> 'not yours' ORDER BY text")


def create_table(postgres):
    postgres.query("""
        CREATE TABLE IF NOT EXISTS note (text text PRIMARY KEY, tenant text);
        DELETE FROM note;
        INSERT INTO note VALUES ('not yours', 'other')
    """)


def poll_until(condition):
    """Like `wait_until`, with a short timeout, because one defect could fail hundreds of tests."""
    deadline = time.monotonic() + 3
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def add(text, then="succeed"):
    return "add", {"text": text, "then": then}


GET_STATE = ("get_state", {})
LIST = ("list_notes", {})
GET_LOCATION = ("get_location", {})


def get_contents(response_data):
    """Return the content of each result, and assert that none is an error."""
    for result in response_data["results"]:
        assert not result["is_error"], f"{result['content']} {result['exception']}"
    return [result["content"] for result in response_data["results"]]


def parse_results(response_data):
    return [json.loads(content) for content in get_contents(response_data)]


# Request state inside a tool


@parametrize_views("sync", "async")
@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("wrap", [False, True], ids=["bare", "wrapped"])
def test_tool_has_requests_tenant_prefix_language_and_zone(site, view, kind, option, wrap):
    response_data = site.run(view, GET_STATE, GET_STATE, kind=kind, options=OPTIONS[option], wrap=wrap)
    assert parse_results(response_data) == [{"code": FRENCH_STATE, "queries": FRENCH_STATE}] * 2
    assert response_data["state_after"] == FRENCH_STATE


@parametrize_views("sync", "async")
@pytest.mark.parametrize("option", OPTIONS)
def test_queryset_that_is_returned_has_only_tenants_rows(site, view, kind, option):
    response_data = site.run(view, LIST, LIST, kind=kind, options=OPTIONS[option], query={"write": "mine"})
    assert parse_results(response_data) == [[{"text": "mine", "tenant": "acme"}]] * 2


@parametrize_views("sync", "async")
@pytest.mark.parametrize("option", ["ordinary", "parallel"])
def test_concurrent_requests_have_isolated_tenants(site, view, kind, option):
    def make_tenant_request(tenant):
        headers = FRENCH | {"x-tenant": tenant}
        return lambda query: site.run(
            view, GET_STATE, GET_STATE, kind=kind, options=OPTIONS[option], headers=headers, query=query
        )

    def get_tenants(response_data):
        return {state["tenant"] for value in parse_results(response_data) for state in value.values()}

    responses = site.run_concurrently([make_tenant_request(tenant) for tenant in "abcd"])
    assert [get_tenants(response_data) for response_data in responses] == [{"a"}, {"b"}, {"c"}, {"d"}]

    anonymous = site.run(view, GET_STATE, GET_STATE, kind=kind, options=OPTIONS[option], headers={})
    default_state = {"tenant": None, "url": "/release", "language": "en", "zone": "UTC"}
    assert parse_results(anonymous) == [{"code": default_state, "queries": default_state}] * 2


# A call that fails


FAILURES = ["raise IntegrityError", "raise SQL error", "swallow IntegrityError", "swallow SQL error"]


def assert_only_second_call_may_fail(response_data, committed):
    first, second, third = response_data["results"]
    assert (first["content"], third["content"]) == ("Created", "Created")
    if second["is_error"]:
        assert committed == ["1", "3"]
    else:
        assert committed == ["1", "2", "3"]


@parametrize_views("atomic")
@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("wrap", [False, True], ids=["bare", "wrapped"])
def test_failed_call_does_not_abort_atomic_request(site, notes, view, kind, failure, wrap):
    response_data = site.run(view, add("1"), add("2", failure), add("3"), kind=kind, wrap=wrap)
    assert_only_second_call_may_fail(response_data, notes())
    if failure.startswith("raise"):
        assert response_data["results"][1]["is_error"]


@parametrize_views("atomic")
def test_failed_last_call_does_not_undo_atomic_request(site, notes, view, kind):
    """No query follows that could fail. An aborted transaction would be rolled back with a status of 200."""
    response_data = site.run(view, add("1"), add("2", "raise IntegrityError"), kind=kind)
    assert [result["is_error"] for result in response_data["results"]] == [False, True]
    assert notes() == ["1"]


@parametrize_views("atomic")
def test_failed_queryset_evaluation_does_not_abort_atomic_request(site, notes, view, kind):
    response_data = site.run(view, add("1"), ("list_with_invalid_query", {}), add("3"), kind=kind)
    assert [result["is_error"] for result in response_data["results"]] == [False, True, False]
    assert notes() == ["1", "3"]


@parametrize_views("sync", "async")
@pytest.mark.parametrize("option", ["ordinary", "timeout"])
def test_wrapping_in_atomic_rolls_back_call_that_raises(site, notes, view, kind, option):
    calls = [add("1"), add("2", "raise ValueError"), add("3")]
    response_data = site.run(view, *calls, kind=kind, options=OPTIONS[option], wrap=True)
    assert [result["is_error"] for result in response_data["results"]] == [False, True, False]
    assert notes() == ["1", "3"]


@parametrize_views("sync", "async")
def test_write_that_wrapper_rolls_back_is_not_reported_as_done(site, notes, view, kind):
    """After a swallowed database error, `atomic` rolls back without raising."""
    response_data = site.run(
        view, add("1"), add("2", "swallow IntegrityError"), add("3"), kind=kind, wrap=True
    )
    assert_only_second_call_may_fail(response_data, notes())


@parametrize_views("sync", "async")
def test_failed_call_keeps_writes_without_transaction(site, notes, view, kind):
    response_data = site.run(view, add("1"), add("2", "raise IntegrityError"), add("3"), kind=kind)
    assert [result["is_error"] for result in response_data["results"]] == [False, True, False]
    assert notes() == ["1", "2", "3"]


# The table in docs/django.md


def uses_request_connection(location, view):
    return (location["query_thread"], location["connection"]) == (view["query_thread"], view["connection"])


@parametrize_views("atomic", "sync", "async")
@pytest.mark.parametrize("option", ["ordinary", "parallel"])
def test_single_call_queries_on_request_thread(site, view, kind, option):
    response_data = site.run(view, GET_LOCATION, kind=kind, options=OPTIONS[option])
    [location] = parse_results(response_data)
    assert uses_request_connection(location, response_data["view"])
    if kind == "plain":
        assert (location["thread"], location["loop"]) == (response_data["view"]["query_thread"], None)


@pytest.mark.parametrize("server", ["uvicorn", "threads"])
def test_async_tools_in_sync_views_share_background_loop(site):
    responses = [site.run("sync", GET_LOCATION, kind="async") for _ in range(2)]
    [first], [second] = map(parse_results, responses)
    assert (first["thread"], first["loop"]) == (second["thread"], second["loop"])
    assert first["thread"] != responses[0]["view"]["thread"]


@pytest.mark.parametrize("server", ["uvicorn", "threads"])
@pytest.mark.parametrize("option", ["ordinary", "timeout", "parallel"])
def test_async_tool_in_async_view_has_views_loop_and_connection(site, option):
    response_data = site.run("async", GET_LOCATION, GET_LOCATION, kind="async", options=OPTIONS[option])
    for location in parse_results(response_data):
        assert location["loop"] == response_data["view"]["loop"]
        assert uses_request_connection(location, response_data["view"])


def assert_separate_threads_and_connections(response_data):
    for location in parse_results(response_data):
        assert location["query_thread"] != response_data["view"]["query_thread"]
        assert location["connection"] != response_data["view"]["connection"]


@parametrize_views("atomic")
@pytest.mark.parametrize("option", ["timeout", "parallel", "background"])
def test_threaded_calls_in_sync_view_use_separate_connections(site, view, kind, option):
    response_data = site.run(view, GET_LOCATION, GET_LOCATION, kind=kind, options=OPTIONS[option])
    assert_separate_threads_and_connections(response_data)


@pytest.mark.parametrize("server", ["uvicorn", "threads"])
@pytest.mark.parametrize(
    ("kind", "option"),
    [("plain", "timeout"), ("plain", "parallel"), ("plain", "background"), ("async", "background")],
)
def test_threaded_calls_in_async_view_use_separate_connections(site, kind, option):
    response_data = site.run("async", GET_LOCATION, GET_LOCATION, kind=kind, options=OPTIONS[option])
    assert_separate_threads_and_connections(response_data)


@parametrize_views("atomic")
def test_ordinary_call_is_inside_requests_transaction(site, notes, view, kind):
    response_data = site.run(
        view, GET_LOCATION, add("tool's"), kind=kind, query={"write": "view's", "roll_back": "yes"}
    )
    location, created = get_contents(response_data)
    assert json.loads(location)["notes"] == ["view's"]
    assert created == "Created"
    assert notes() == []


@parametrize_views("atomic")
@pytest.mark.parametrize("option", ["timeout", "parallel", "background"])
def test_threaded_calls_are_outside_request_transaction(site, notes, view, kind, option):
    job = {"kind": kind, "options": OPTIONS[option], "query": {"write": "view's", "roll_back": "yes"}}
    for location in parse_results(site.run(view, GET_LOCATION, GET_LOCATION, **job)):
        assert "view's" not in location["notes"]
    assert get_contents(site.run(view, add("1"), add("2"), **job)) == ["Created", "Created"]
    assert notes() == ["1", "2"]


@pytest.mark.parametrize(
    ("server", "view"),
    [("uvicorn", "atomic"), ("uvicorn", "async"), ("threads", "atomic"), ("gevent", "atomic")],
)
def test_thread_keeps_tenant_after_timeout(site, postgres, notes, view):
    response_data = site.run(view, add("late"), options={"timeout": 0.05}, is_blocked=True)
    assert response_data["results"][0]["content"].startswith("Timed out")
    site.get("release")
    assert poll_until(lambda: notes() == ["late"])
    assert postgres.query("SELECT tenant FROM note WHERE text = 'late'") == ["acme"]


@pytest.mark.parametrize(
    ("server", "view", "kind"),
    [
        ("uvicorn", "atomic", "plain"),
        ("uvicorn", "atomic", "async"),
        ("uvicorn", "async", "plain"),
        ("uvicorn", "async", "async"),
        ("threads", "atomic", "plain"),
        ("threads", "atomic", "async"),
        ("gevent", "atomic", "plain"),
    ],
)
def test_background_call_outlives_its_request_as_tenant(site, postgres, notes, view, kind):
    site.run(view, add("late"), kind=kind, options=OPTIONS["background"], is_blocked=True)
    assert notes() == []
    site.get("release")
    assert poll_until(lambda: notes() == ["late"])
    assert postgres.query("SELECT tenant FROM note WHERE text = 'late'") == ["acme"]


# A pool of four connections


@parametrize_views("atomic", "sync", "async")
def test_four_requests_with_timed_tools_do_not_wait_for_each_others_connections(
    started, notes, server, view, kind
):
    site = started(server, pool=True)

    def request(text):
        return lambda query: site.run(view, add(text), kind=kind, options={"timeout": 3}, query=query)

    responses = site.run_concurrently([request(text) for text in "abcd"])
    assert [get_contents(response_data) for response_data in responses] == [["Created"]] * 4
    assert notes() == ["a", "b", "c", "d"]
    assert poll_until(lambda: site.get("pool") == {"size": 4, "available": 4}), (
        "a connection was not given back"
    )
    assert poll_until(lambda: len(site.get_connection_pids()) == 4), (
        "a connection outside the pool was left open"
    )


# Async tools under gevent, where all greenlets share the thread that an event loop would claim


def assert_ran_or_reports_cause(result, text, committed):
    if result["is_error"]:
        assert "gevent" in result["content"] + result["exception"]
        assert text not in committed
    else:
        assert result["content"] == "Created"
        assert text in committed


@pytest.mark.parametrize("option", ["ordinary", "timeout", "background"])
def test_gevent_worker_keeps_serving_after_async_tool(postgres, notes, option):
    with run_server(
        "gevent", postgres
    ) as site:  # a new worker, so that a failure does not affect other tests
        worker = site.run("atomic", LIST)["process"]

        def request(kind, text):
            return lambda query: site.run(
                "atomic", add(text), kind=kind, options=OPTIONS[option], query=query
            )

        single_response = request("async", "alone")(query={})
        assert_ran_or_reports_cause(single_response["results"][0], "alone", notes())

        kinds = {"a": "async", "b": "plain", "c": "async", "d": "plain"}
        a, b, c, d = site.run_concurrently([request(kind, text) for text, kind in kinds.items()])
        assert_ran_or_reports_cause(a["results"][0], "a", notes())
        assert_ran_or_reports_cause(c["results"][0], "c", notes())
        assert get_contents(b) == get_contents(d) == ["Created"]

        later_response = site.run("atomic", add("later"))
        assert get_contents(later_response) == ["Created"]
        assert {"b", "d", "later"} <= set(notes())
        assert later_response["process"] == worker
        assert poll_until(lambda: not site.get_connection_pids()), "a connection was left open"


# MCP, where no request's end closes a connection


@pytest.fixture(scope="module")
def mcp_site():
    """With a database of its own, since the tests restart it."""
    with run_postgres_server() as postgres:
        create_table(postgres)
        with run_server("mcp", postgres) as site:
            yield site, postgres


@pytest.mark.parametrize("name", ["count_plain", "count_async", "count_timed", "count_parallel"])
def test_tool_served_over_mcp_works_after_database_restarts(mcp_site, name):
    from mcp import Client

    site, postgres = mcp_site

    async def count():
        async with Client(f"{site.url}/mcp") as client:
            result = await client.call_tool(name, {})
            return result.content[0].text

    assert asyncio.run(count()) == "1"
    postgres.stop()
    postgres.start()
    assert asyncio.run(count()) == "1"
