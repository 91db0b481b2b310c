"""Invariant: under Django, a call has the state of its request in every execution mode."""

import asyncio
import json
from dataclasses import dataclass

import httpx2
import pytest
from call_scenarios import ASYNC_ENTRIES, BLOCKING_ENTRIES, CallHarness, as_async, run_with_timeout, scenarios
from hypothesis import given
from hypothesis import strategies as st
from support.properties import make_settings

pytestmark = pytest.mark.heavy

REQUESTS = st.fixed_dictionaries(
    {
        "tenant": st.sampled_from(["acme", "globex"]),
        "trace": st.sampled_from(["t1", "t2"]),
        "language": st.sampled_from(["fr", "de"]),
        "zone": st.sampled_from(["Europe/Paris", "Asia/Tokyo"]),
        "prefix": st.sampled_from(["/shop/", "/eu/shop/"]),
    }
)


@dataclass
class Loaded:
    state: dict


@pytest.fixture(scope="module")
def site():
    import apps.django_shop  # noqa: F401
    import tenant_site
    from django.test import override_settings

    with override_settings(**tenant_site.SETTINGS):
        yield tenant_site


def request_through_wsgi(view, state):
    from django.core.handlers.wsgi import WSGIHandler

    transport = httpx2.WSGITransport(WSGIHandler(), script_name=state["prefix"].rstrip("/"))
    with httpx2.Client(transport=transport, base_url="http://localhost") as client:
        return client.get(f"/{view}", params=state, headers={"accept-language": state["language"]})


def request_through_asgi(view, state):
    from django.core.handlers.asgi import ASGIHandler

    async def get():
        transport = httpx2.ASGITransport(ASGIHandler(), root_path=state["prefix"].rstrip("/"))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            path = state["prefix"] + view
            return await client.get(path, params=state, headers={"accept-language": state["language"]})

    return asyncio.run(get())


def make_tool_function(kind, site, harness):
    """The tool returns the request state in its loader, in its body and in its queries."""
    from asgiref.sync import sync_to_async

    # Django allows no query on an event loop's thread, which is where `inline` may put a plain tool.
    query = site.get_request_state if harness.scenario.inline else site.query_and_get_state

    def run_sync(loaded: Loaded):
        harness.wait()
        return [loaded.state, site.get_request_state(), query()]

    def iterate_sync(loaded: Loaded):
        yield from run_sync(loaded)

    async def run_async(loaded: Loaded):
        await harness.wait_async()
        return [loaded.state, site.get_request_state(), await sync_to_async(site.query_and_get_state)()]

    async def iterate_async(loaded: Loaded):
        for state in await run_async(loaded):
            yield state

    return {function.__name__: function for function in (run_sync, iterate_sync, run_async, iterate_async)}[
        kind
    ]


@pytest.mark.parametrize("server", [request_through_wsgi, request_through_asgi])
@pytest.mark.parametrize("view", ["sync", "async"])
@make_settings(60)
@given(
    state=REQUESTS,
    kind=st.sampled_from(["run_sync", "run_async", "iterate_sync", "iterate_async"]),
    loader_is_async=st.booleans(),
    data=st.data(),
)
def test_call_reads_request_state_without_modifying_it_in_every_execution_mode(
    site, server, view, state, kind, loader_is_async, data
):
    def load(number: int):
        return Loaded(site.get_request_state())

    scenario = data.draw(scenarios(BLOCKING_ENTRIES if view == "sync" else ASYNC_ENTRIES))
    harness = site.current_test.harness = CallHarness(scenario)
    loader = as_async(load) if loader_is_async else load
    harness.prepare(make_tool_function(kind, site, harness), {"loaded": 7}, {"loaders": {Loaded: loader}})

    response = run_with_timeout(lambda: server(view, state))

    assert response.status_code == 200
    content, is_error = harness.final_result
    assert not is_error, content
    assert json.loads(content) == [state, state, state]
    assert response.json() == state
