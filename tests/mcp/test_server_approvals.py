"""The approval form that a server with `ask_client=True` sends."""

import asyncio
import itertools
from typing import Literal

import pytest
from mcp import Client, types

from toolkit import Dispatcher, Tool
from toolkit.mcp import _approvals, mcp_server


class RefundServer:
    def __init__(self):
        self.refunds = []
        self.questions = []
        self.dispatcher = Dispatcher([Tool(self.refund, approval=True)])
        self.server = mcp_server(self.dispatcher, ask_client=True)

    def refund(self, cents: int, currency: Literal["EUR", "USD"] = "EUR"):
        self.refunds.append(cents)
        return "refunded"

    def call_refund(self, before_first_response=None, **client_options):
        async def respond(context, params):
            self.questions.append(params.message)
            if before_first_response and len(self.questions) == 1:
                await before_first_response(client)
            return types.ElicitResult(action="accept", content={"approve": True})

        async def call_tool():
            async with client:
                await client.call_tool("refund", {"cents": 5})

        client = Client(self.server, elicitation_callback=respond, **client_options)
        asyncio.run(call_tool())


def test_form_shows_the_arguments_and_the_defaults():
    server = RefundServer()
    server.call_refund()
    assert 'Arguments: {"cents": 5}\nDefaults: {"currency": "EUR"}' in server.questions[0]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_form_is_sent_again_when_the_tool_has_changed(mode):
    server = RefundServer()

    async def replace_tool(client):
        changed = Tool(server.refund, approval=True, description="Now with a fee.")
        server.dispatcher.registry = Dispatcher([changed]).registry

    server.call_refund(replace_tool, mode=mode)
    assert len(server.questions) == 2
    assert server.refunds == [5]


def test_form_is_sent_again_when_its_record_was_evicted(monkeypatch):
    monkeypatch.setattr(_approvals, "MAX_RECORDS_PER_CALLER", 1)
    server = RefundServer()

    async def start_another_call(client):
        await client.session.call_tool("refund", {"cents": 9}, allow_input_required=True)

    server.call_refund(start_another_call)
    assert len(server.questions) == 2
    assert server.refunds == [5]


class MultiCallerServer:
    """Sends requests as the caller in `self.caller`, without answering forms automatically."""

    def __init__(self, monkeypatch):
        self.caller = None
        self.server = RefundServer().server
        self.client = Client(self.server, elicitation_callback=self.fail_elicitation)
        monkeypatch.setattr(_approvals, "authenticated_principal", lambda request: self.caller)

    async def fail_elicitation(self, context, params):
        raise AssertionError("The test responds to each form itself.")

    async def call_refund(self, caller, form=None):
        self.caller = caller
        response = types.ElicitResult(action="accept", content={"approve": True})
        return await self.client.session.call_tool(
            "refund",
            {"cents": 5},
            input_responses=form and {"approval": response},
            request_state=form and form.request_state,
            allow_input_required=True,
        )

    def approve_after(self, other_callers):
        """Return the result of approving a form that was sent before one to each of `other_callers`."""

        async def run_calls():
            async with self.client:
                form = await self.call_refund("ada")
                for caller in other_callers:
                    await self.call_refund(caller)
                return await self.call_refund("ada", form)

        return asyncio.run(run_calls())

    def count_records(self):
        return len(self.server._approvals._records)


@pytest.mark.slow
def test_unanswered_forms_of_one_caller_do_not_evict_another_callers(monkeypatch):
    server = MultiCallerServer(monkeypatch)
    result = server.approve_after(["bob"] * 1001)
    assert result.content[0].text == "refunded"
    assert server.count_records() == _approvals.MAX_RECORDS_PER_CALLER + 1


def test_total_limit_evicts_from_the_caller_with_the_most_records(monkeypatch):
    monkeypatch.setattr(_approvals, "MAX_RECORDS", 5)
    server = MultiCallerServer(monkeypatch)
    result = server.approve_after(["bob", "cleo", "dan"] * 4)
    assert result.content[0].text == "refunded"
    assert server.count_records() == 5


def test_expired_records_are_removed(monkeypatch):
    server = MultiCallerServer(monkeypatch)
    times = itertools.count(step=_approvals.TIMEOUT_SECONDS + 1)
    monkeypatch.setattr(_approvals, "monotonic", lambda: next(times))
    result = server.approve_after(["bob", "cleo"])
    assert isinstance(result, types.InputRequiredResult)
    assert server.count_records() == 1
