"""Lifespan state, event loops and background tasks, in a script and under uvicorn."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import cache, partial

import httpx2
import pytest
import uvicorn
from fastapi import BackgroundTasks, Depends, FastAPI, Request
from fastapi.testclient import TestClient
from support.calls import dispatch_async, dispatch_sync, make_tool_use
from support.processes import find_free_port, wait_until

from toolkit import Dispatcher
from toolkit.openapi import _asgi, openapi_tools


@contextmanager
def run_server(app):
    port = find_free_port()
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started)
        with httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


def add_chat_routes(app):
    """Add routes that call a tool, and return the function that creates their dispatcher on first use."""
    get_dispatcher = cache(lambda: Dispatcher(openapi_tools(app, include=lambda operation: True)))

    @app.get("/async/{name}", include_in_schema=False)
    async def chat_async(name: str):
        return (await get_dispatcher().adispatch(make_tool_use(name)))["content"][0]["content"]

    @app.get("/sync/{name}", include_in_schema=False)
    def chat_sync(name: str):
        return dispatch_sync(get_dispatcher(), make_tool_use(name))[0]["content"]

    @app.get("/blocking/{name}", include_in_schema=False)
    async def chat_blocking(name: str):
        return chat_sync(name)

    return get_dispatcher


def create_app(tools_created_at="import"):
    @asynccontextmanager
    async def lifespan(app):
        app.state.loop = asyncio.get_running_loop()
        if tools_created_at == "startup":
            get_dispatcher()
        yield {"region": "eu"}
        app.state.events.append("shutdown")

    app = FastAPI(lifespan=lifespan)
    app.state.events = []

    @app.get("/state")
    async def read_state(request: Request):
        state = [request.state.region, request.app.state.loop is asyncio.get_running_loop()]
        request.state.region = "overwritten"
        return state

    async def send_email():
        await asyncio.sleep(0.2)
        app.state.events.append("email")

    @app.post("/users")
    def sign_up(tasks: BackgroundTasks):
        tasks.add_task(send_email)
        return "created"

    get_dispatcher = add_chat_routes(app)
    if tools_created_at == "import":
        get_dispatcher()
    return app


@pytest.mark.parametrize("caller", ["async", "sync"])
@pytest.mark.parametrize("tools_created_at", ["import", "startup", "first_request"])
def test_route_under_uvicorn_gets_lifespan_state_on_the_server_loop(tools_created_at, caller):
    with run_server(create_app(tools_created_at)) as client:
        contents = [client.get(f"/{caller}/read_state").json() for _ in range(2)]
    assert contents == ['["eu",true]'] * 2


def test_slow_background_task_does_not_delay_the_result_and_finishes_before_shutdown(monkeypatch):
    monkeypatch.setattr(_asgi, "CLEANUP_TIMEOUT_SECONDS", 0)
    app = create_app()
    with run_server(app) as client:
        client.get("/async/sign_up")
        app.state.events.append("result")
    assert app.state.events == ["result", "email", "shutdown"]


def test_background_task_of_tools_created_after_startup_finishes_before_shutdown():
    app = create_app("first_request")
    with run_server(app) as client:
        client.get("/async/sign_up")
    assert app.state.events == ["email", "shutdown"]


def test_dispatch_that_blocks_the_server_loop_fails_without_running_the_route(monkeypatch, caplog):
    monkeypatch.setattr(_asgi, "BLOCKED_LOOP_TIMEOUT_SECONDS", 0.05)
    app = create_app()
    with run_server(app) as client:
        assert "did not accept" in client.get("/blocking/sign_up").json()
    assert app.state.events == ["shutdown"]
    assert "await adispatch()" in caplog.text


@pytest.mark.parametrize("dispatch", [dispatch_sync, dispatch_async])
def test_script_gets_lifespan_state_only_while_the_lifespan_runs(dispatch, caplog):
    app = create_app()
    call = partial(dispatch, Dispatcher(openapi_tools(app)), make_tool_use("read_state"))
    with TestClient(app):
        assert call()[0]["content"] == '["eu",true]'
    assert call()[0]["is_error"]
    assert "The lifespan is not running" in caplog.text


def test_async_script_gets_state_from_the_lifespan_context():
    app = create_app()
    dispatcher = Dispatcher(openapi_tools(app))

    async def run_script():
        async with app.router.lifespan_context(app):
            return await dispatcher.adispatch(make_tool_use("read_state"))

    assert asyncio.run(run_script())["content"][0]["content"] == '["eu",true]'


def create_database_app(path):
    from sqlalchemy import text
    from sqlalchemy.ext.asyncio import create_async_engine

    @asynccontextmanager
    async def lifespan(app):
        engine = create_async_engine(f"sqlite+aiosqlite:///{path}", pool_size=1, max_overflow=0)
        async with engine.begin() as connection:
            await connection.execute(text("CREATE TABLE tickets (id INTEGER PRIMARY KEY)"))
        yield {"engine": engine}
        await engine.dispose()

    async def open_transaction(request: Request):
        async with request.state.engine.begin() as connection:
            yield connection

    app = FastAPI(lifespan=lifespan)

    @app.post("/tickets")
    async def create_ticket(connection=Depends(open_transaction)):
        return await connection.scalar(text("INSERT INTO tickets DEFAULT VALUES RETURNING id"))

    return app


@pytest.mark.heavy
def test_async_engine_is_shared_by_http_requests_and_concurrent_tool_calls(tmp_path):
    app = create_database_app(tmp_path / "tickets.db")
    add_chat_routes(app)()
    with run_server(app) as client, ThreadPoolExecutor(6) as executor:
        client.post("/tickets")
        responses = executor.map(client.get, ["/async/create_ticket", "/sync/create_ticket"] * 10)
        assert sorted(int(response.json()) for response in responses) == list(range(2, 22))


@pytest.mark.heavy
def test_async_engine_in_a_script_commits_before_the_next_call(tmp_path):
    app = create_database_app(tmp_path / "tickets.db")
    dispatcher = Dispatcher(openapi_tools(app, include=["create_ticket"]))
    with TestClient(app):
        results = dispatch_sync(dispatcher, make_tool_use("create_ticket"), make_tool_use("create_ticket"))
    assert [json.loads(result["content"]) for result in results] == [1, 2]


def test_applications_that_share_a_lifespan_context_serve_their_own_routes():
    first, second = FastAPI(), FastAPI()
    first.get("/name", operation_id="get_name")(lambda: ["first"])
    second.get("/name", operation_id="get_name")(lambda: ["second"])
    openapi_tools(first)
    second.router.lifespan_context = first.router.lifespan_context
    (result,) = dispatch_sync(Dispatcher(openapi_tools(second)), make_tool_use("get_name"))
    assert result["content"] == '["second"]'
