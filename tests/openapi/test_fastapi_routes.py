"""The tools of a FastAPI application: names, selection, guards and responses."""

import asyncio
import contextvars
import ipaddress
import itertools
import json
from typing import Annotated

import httpx2
import pytest
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.middleware.httpsredirect import HTTPSRedirectMiddleware
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import OAuth2PasswordBearer
from pydantic import BaseModel
from support.calls import dispatch_async, dispatch_sync, make_tool_use

from toolkit import DefinitionError, Dispatcher
from toolkit.openapi import _asgi, _exchange, openapi_tools


class Order(BaseModel):
    number: int
    owner: str


class OrderFilter(BaseModel):
    limit: int = 10
    tags: list[str] = []


def get_user(token: Annotated[str, Depends(OAuth2PasswordBearer("token"))]):
    if not token.startswith("token-of-"):
        raise HTTPException(403, "Unknown token")
    return token.removeprefix("token-of-")


router = APIRouter(prefix="/orders", dependencies=[Depends(get_user)])


@router.get("/{number}", response_model=Order)
def get_order(number: int, user: Annotated[str, Depends(get_user)]):
    return {"number": number, "owner": user, "margin": 0.4}


@router.get("")
async def list_orders(order_filter: Annotated[OrderFilter, Query()]):
    return order_filter


@router.post("")
async def create_order(order: Order):
    return order


@router.get("/internal/export", include_in_schema=False)
def export_orders():
    return "everything"


def create_app(**options):
    app = FastAPI(**options)
    app.include_router(router)
    return app


def create_headers(context):
    return {"Authorization": f"Bearer {context['token']}"}


def get_names(tools):
    return [tool.name for tool in tools]


@pytest.fixture(params=[dispatch_sync, dispatch_async])
def call_route(request):
    def call(app, name, input=None, token="token-of-ann", **options):
        outcomes = []
        tools = openapi_tools(app, include=[name], headers=create_headers, **options)
        dispatcher = Dispatcher(tools, on_result=lambda call, outcome: outcomes.append(outcome))
        request.param(dispatcher, make_tool_use(name, input), context={"token": token})
        return outcomes[0]

    return call


def test_default_tools_are_the_documented_reads_named_after_their_functions():
    assert get_names(openapi_tools(create_app())) == ["get_order", "list_orders"]


@pytest.mark.parametrize(
    "include",
    [[create_order], create_order, ["create_order"], "create_order", lambda op: op.method == "POST"],
)
def test_include_selects_a_write(include):
    assert get_names(openapi_tools(create_app(), include=include)) == ["create_order"]


@pytest.mark.parametrize("entry", [export_orders, "export_orders", get_user])
def test_including_anything_but_a_documented_route_is_a_definition_error(entry):
    with pytest.raises(DefinitionError, match=r"export_orders|get_user"):
        openapi_tools(create_app(), include=[entry])


def test_duplicate_names_are_qualified_by_method_and_path():
    app = create_app()
    app.include_router(router, prefix="/v2")
    names = get_names(openapi_tools(app, include=[list_orders]))
    assert names == ["list_orders_get_orders", "list_orders_get_v2_orders"]


def test_explicit_operation_id_is_the_tool_name():
    app = FastAPI()
    app.get("/orders", operation_id="search")(list_orders)
    assert get_names(openapi_tools(app, include=[list_orders])) == ["search"]


def test_application_schema_is_not_modified():
    app = create_app()
    openapi_tools(app)
    assert app.openapi() == create_app().openapi()


def test_application_with_a_client_is_a_definition_error():
    with pytest.raises(DefinitionError, match="takes no client"):
        openapi_tools(create_app(), httpx2.Client())


def test_description_without_a_client_is_a_definition_error():
    with pytest.raises(DefinitionError, match="client is required"):
        openapi_tools(create_app().openapi())


@pytest.mark.parametrize(
    "options",
    [{}, {"openapi_url": None}, {"root_path": "/api"}, {"servers": [{"url": "https://a.example/v1"}]}],
)
@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
def test_dependencies_and_response_model_apply(call_route, options, caplog):
    outcome = call_route(create_app(**options), "get_order", {"number": 7})
    assert json.loads(outcome.content) == {"number": 7, "owner": "ann"}
    assert not caplog.records


def test_router_dependency_rejects_an_unknown_token(call_route):
    assert "HTTP 403" in call_route(create_app(), "list_orders", token="expired").content


def test_query_model_receives_its_fields(call_route):
    input = {"limit": 2, "tags": ["a", "b&c"]}
    assert json.loads(call_route(create_app(), "list_orders", input).content) == input


def test_write_receives_its_body(call_route):
    input = {"number": 1, "owner": "ann"}
    assert json.loads(call_route(create_app(), "create_order", input).content) == input


@pytest.mark.parametrize("allowed_hosts", [["*.example.com"], ["localhost", "api.example.com"], ["*"], None])
def test_host_and_https_middleware_accept_the_call(call_route, allowed_hosts):
    app = create_app()
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts)
    app.add_middleware(HTTPSRedirectMiddleware)
    assert call_route(app, "list_orders").status == "ok"


def test_client_address_is_not_local(call_route):
    app = FastAPI()

    @app.get("/")
    def get_address(request: Request):
        return [request.client.host]

    address = ipaddress.ip_address(json.loads(call_route(app, "get_address").content)[0])
    assert not address.is_private


def test_cookies_request_state_and_context_variables_do_not_reach_another_call():
    app = FastAPI()
    current_user = contextvars.ContextVar("current_user", default=None)

    @app.get("/")
    async def visit(request: Request, response: Response):
        observed_values = [request.cookies, getattr(request.state, "user", None), current_user.get()]
        response.set_cookie("visitor", "ann")
        request.state.user = "ann"
        return observed_values

    current_user.set("caller")
    dispatcher = Dispatcher(openapi_tools(app))
    dispatch_async(dispatcher, make_tool_use("visit"))
    assert dispatch_async(dispatcher, make_tool_use("visit"))[0]["content"] == "[{},null,null]"


def create_failing_app(**options):
    app = FastAPI(**options)

    @app.post("/")
    def fail():
        raise LookupError("internal detail")

    return app


@pytest.mark.parametrize("debug", [False, True])
def test_unhandled_exception_is_masked_and_logged(call_route, caplog, debug):
    outcome = call_route(create_failing_app(debug=debug), "fail", show_errors=[LookupError])
    assert outcome.status == "error"
    assert outcome.ran is True
    assert "internal detail" not in outcome.content
    assert "internal detail" in caplog.text


@pytest.mark.parametrize("error_class", [LookupError, Exception])
def test_exception_handler_applies(call_route, error_class):
    app = create_failing_app(exception_handlers={error_class: lambda *_: JSONResponse("Conflict", 409)})
    assert "HTTP 409" in call_route(app, "fail").content


def test_background_task_finishes_and_its_failure_is_only_logged(call_route, caplog):
    app = FastAPI()

    async def send_email():
        await asyncio.sleep(0.02)
        raise OSError("mail server is down")

    @app.post("/")
    def sign_up(tasks: BackgroundTasks):
        tasks.add_task(send_email)

    assert call_route(app, "sign_up").status == "ok"
    assert "mail server is down" in caplog.text


def create_streaming_app(generate_chunks, media_type="text/plain"):
    app = FastAPI()

    @app.get("/")
    def read_log():
        return StreamingResponse(generate_chunks(), media_type=media_type)

    return app


def test_streamed_chunks_are_joined(call_route):
    assert call_route(create_streaming_app(lambda: iter("abc")), "read_log").content == "abc"


def test_endless_stream_is_truncated(call_route):
    async def generate_chunks():
        for index in itertools.count():
            yield f"line {index}\n"

    outcome = call_route(create_streaming_app(generate_chunks), "read_log", max_result_chars=1000)
    assert outcome.content.startswith("line 0\n")


def test_stalled_stream_times_out(call_route, monkeypatch):
    monkeypatch.setattr(_asgi, "READ_TIMEOUT_SECONDS", 0.05)

    async def generate_chunks():
        yield "partial"
        await asyncio.Event().wait()

    assert "ReadTimeout" in call_route(create_streaming_app(generate_chunks), "read_log").content


def test_event_stream_with_keepalives_is_truncated_at_the_deadline(call_route, monkeypatch):
    monkeypatch.setattr(_exchange, "EVENT_STREAM_SECONDS", 0.2)

    async def generate_chunks():
        yield "data: 1\n\n"
        while True:
            await asyncio.sleep(0.05)
            yield ": ping\n\n"

    outcome = call_route(create_streaming_app(generate_chunks, "text/event-stream"), "read_log")
    assert outcome.content.startswith("data: 1\n")
    assert "stopped unfinished" in outcome.content


def test_stream_that_fails_is_an_error(call_route, caplog):
    def generate_chunks():
        yield "partial"
        raise OSError("disk failure")

    assert call_route(create_streaming_app(generate_chunks), "read_log").status == "error"
    assert "disk failure" in caplog.text


def test_timeout_cancels_the_route(call_route):
    app = FastAPI()

    @app.post("/")
    async def wait_forever():
        await asyncio.Event().wait()

    assert call_route(app, "wait_forever", timeout=0.05).ran is None


def test_path_parameter_cannot_select_a_hidden_route(call_route):
    users = APIRouter()
    users.get("/export", include_in_schema=False)(export_orders)

    @users.get("/{name}")
    def get_profile(name: str):
        return [name]

    app = FastAPI()
    app.include_router(users, prefix="/users")
    app.mount("/", FastAPI())
    assert call_route(app, "get_profile", {"name": "ann"}).content == '["ann"]'
    outcome = call_route(app, "get_profile", {"name": "export"})
    assert "not available" in outcome.content
    assert outcome.ran is False


@pytest.mark.parametrize("other_path", ["/users/7", "/users/{number:int}", "/{kind}/7", "/users/{name}"])
def test_call_that_selects_another_documented_route_does_not_run(call_route, other_path):
    app = FastAPI()
    app.post(other_path)(export_orders)

    @app.post("/users/{name}")
    def greet_user(name: str):
        return [name]

    outcome = call_route(app, "greet_user", {"name": "7"})
    assert "another route" in outcome.content
    assert outcome.ran is False


def test_path_parameter_cannot_select_another_route_through_the_root_path(call_route):
    app = FastAPI()
    app.root_path = "/api"
    app.get("/export", include_in_schema=False)(export_orders)

    @app.get("/{owner}/{name}")
    def get_repository(owner: str, name: str):
        return [owner, name]

    assert call_route(app, "get_repository", {"owner": "api", "name": "export"}).ran is False
