"""Entity parameters, and their loaders."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import Field
from support.calls import call_tool, get_input_schema, get_return_value, make_echo_function, make_tool_use

from toolkit import (
    ApprovalRequired,
    Approve,
    DefinitionError,
    Dispatcher,
    Injected,
    PerCall,
    Registry,
    Tool,
    ToolError,
)


class SupportTicket:
    def __init__(self, number):
        self.number = number

    def close(self, reason: str):
        return self.number, reason

    def merge(self, support_ticket: int):
        return self.number, support_ticket

    def get_state(self, language: str = "en"):
        return "open"

    state = property(get_state)


SELF_LOADER_OPTIONS = {"types": {"self": SupportTicket}, "loaders": {SupportTicket: SupportTicket}}


def test_loaded_self_uses_class_name_as_key():
    close = Tool(SupportTicket.close, **SELF_LOADER_OPTIONS)
    assert get_input_schema(close)["required"] == ["support_ticket", "reason"]
    assert get_return_value(close, {"support_ticket": 7, "reason": "done"}) == (7, "done")


def test_loaded_self_keeps_its_name_on_conflict():
    merge = Tool(SupportTicket.merge, **SELF_LOADER_OPTIONS)
    assert get_return_value(merge, {"self": 7, "support_ticket": 8}) == (7, 8)


class Frozen(SupportTicket):
    def close(self, reason: str):
        raise ToolError("It must stay open.")

    state = property(lambda self: "frozen")


@pytest.mark.parametrize(
    "options, input",
    [
        ({"types": {"self": SupportTicket}, "loaders": {SupportTicket: Frozen}}, {"support_ticket": 7}),
        ({"inject": {"self": "ticket"}}, {}),
    ],
)
def test_subclass_override_is_called(options, input):
    context = {"ticket": Frozen(7)}
    closed = call_tool(SupportTicket.close, input | {"reason": "done"}, context, **options)
    assert closed.content == "It must stay open."
    assert call_tool(SupportTicket.state, input, context, **options).content == "frozen"


def test_property_omits_extra_getter_parameters():
    assert list(get_input_schema(SupportTicket.state, **SELF_LOADER_OPTIONS)["properties"]) == [
        "support_ticket"
    ]


@pytest.mark.parametrize(
    "allow", [lambda self: self.number == 7, lambda support_ticket: support_ticket.number == 7]
)
def test_allow_receives_loaded_self_by_either_name(allow):
    close = Tool(SupportTicket.close, allow=allow, **SELF_LOADER_OPTIONS)
    statuses = [call_tool(close, {"support_ticket": n, "reason": ""}).status for n in (7, 8)]
    assert statuses == ["ok", "refused"]


def test_guard_distinguishes_context_value_from_loaded_self():
    options = SELF_LOADER_OPTIONS | {"allow": lambda support_ticket: support_ticket == "mine"}
    input, context = {"support_ticket": 7, "reason": ""}, {"support_ticket": "mine"}
    with pytest.raises(ValueError, match="context has 'support_ticket'"):
        call_tool(SupportTicket.close, input, context, **options)
    registry = Registry(inject=["support_ticket"]).add(SupportTicket.close, **options)
    assert call_tool(registry["close"], input, context).status == "ok"


@pytest.mark.parametrize("key", ["self", "support_ticket"])
def test_edit_accepts_loaded_self_by_either_name(dispatch, key):
    tools = Dispatcher(
        [Tool(SupportTicket.close, approval=True, **SELF_LOADER_OPTIONS)],
        approve=lambda call: Approve({key: 8}),
    )
    [result] = dispatch(tools, make_tool_use("close", {"support_ticket": 7, "reason": "done"}))
    assert result["content"].endswith("""{"support_ticket": 8}]\n[8,"done"]""")


@pytest.mark.parametrize("annotation", [SupportTicket, SupportTicket | None, list[SupportTicket]])
def test_injected_parameter_with_entity_type_raises(annotation):
    def escalate(ticket):
        pass

    registry = Registry(inject=["ticket"], loaders={SupportTicket: SupportTicket})
    registry.add(escalate, types={"ticket": annotation})
    with pytest.raises(DefinitionError, match="it is injected, but types="):
        registry.definitions()


class Order:
    def __init__(self, number, db):
        self.number, self.db = number, db


def get_order(number: Annotated[int, Field(ge=1)], db: Injected[object]) -> Order | None:
    """Find an order.

    Args:
        number: As on the invoice.
    """
    return Order(number, db) if number != 404 else None


def test_entity_without_loader_raises_with_fix():
    with pytest.raises(DefinitionError, match="loaders="):
        get_input_schema(make_echo_function(Order))


def test_loader_runs_after_policy_and_approval(dispatch):
    log = []

    @contextmanager
    def session():
        log.append("opened")
        yield object()

    def merge(order: Order, others: list[Order], db: Injected[object], into: Order | None = None):
        return [item.number for item in (order, *others) if item.db is db], into

    registry = Registry([Tool(merge, approval=True)], loaders={Order: get_order})
    assert get_input_schema(registry["merge"])["properties"]["order"] == {
        "type": "integer",
        "description": "The Order's number. As on the invoice. At least 1.",
    }
    tools, block = (
        Dispatcher(registry, context={"db": PerCall(session)}),
        make_tool_use("merge", {"order": 1, "others": [2]}),
    )
    with pytest.raises(ApprovalRequired) as caught:
        dispatch(tools, block)
    assert caught.value.calls[0].arguments == {"order": 1, "others": [2], "into": None} and not log
    assert dispatch(tools, block, decisions={block["id"]: True})[0]["content"] == "[[1,2],null]" and log == [
        "opened"
    ]


def test_loader_returning_none_reports_not_found():
    outcome = call_tool(
        make_echo_function(list[Order]), {"x": [1, 404]}, loaders={Order: get_order}, context={"db": 1}
    )
    assert (outcome.status, outcome.content) == ("error", "No Order was found with number 404.")


def test_loader_may_be_async_or_accept_several_keys_or_an_entity(dispatch):
    class Line:
        pass

    async def get_line(order: Order, position: int = 1):
        return [order.number, position]

    tool = Tool(make_echo_function(Line), loaders={Order: get_order, Line: get_line})
    assert (
        dispatch(Dispatcher([tool], context={"db": 1}), make_tool_use("echo", {"x": {"order": 7}}))[0][
            "content"
        ]
        == "[[7,1]]"
    )


def test_loader_with_uninjected_user_is_detected():
    tool = Tool(make_echo_function(Order), loaders={Order: lambda number, user: None})
    with pytest.raises(ValueError, match="Claude can set"):
        Dispatcher([tool], context={"user": "ada"})


@dataclass
class Ticket:
    number: int
    owner: str = ""


@dataclass
class Batch:
    tickets: list[Ticket]


@pytest.mark.parametrize(
    "annotation",
    [
        list[Ticket | None],
        Ticket | list[Ticket],
        tuple[Ticket, Ticket],
        dict[str, Ticket],
        Batch,
        dataclass(type("Urgent", (Ticket,), {})),
    ],
)
def test_nested_entity_cannot_be_constructed_from_input(annotation):
    with pytest.raises(DefinitionError, match="could construct the Ticket"):
        get_input_schema(make_echo_function(annotation), loaders={Ticket: lambda number=0: Ticket(number)})


def test_loader_parameter_can_be_hidden():
    def find(number: int, owner: str = "me"):
        return Ticket(number, owner)

    function = make_echo_function(list[Annotated[Ticket, "A ticket."]])
    assert get_return_value(function, {"x": [7]}, loaders={Ticket: find}, hide=["owner"]) == [
        [Ticket(7, "me")]
    ]


class AccountService:
    def __init__(self, db, user):
        self.db = db
        self.user = user

    def describe(self, language: str):
        return f"{self.user} {self.db} {language}"


def describe_account(service: AccountService, language: str):
    return service.describe(language)


@pytest.mark.parametrize(
    "service_tool",
    [Tool(AccountService.describe, types={"self": AccountService}), Tool(describe_account, name="describe")],
    ids=["method", "parameter"],
)
class TestLoaderWithOnlyInjectedParameters:
    @pytest.fixture
    def registry(self, service_tool):
        return Registry([service_tool], inject=["db", "user"], loaders={AccountService: AccountService})

    def test_schema_omits_loaded_parameter(self, registry):
        assert list(get_input_schema(registry["describe"])["properties"]) == ["language"]

    def test_each_call_gets_instance_with_its_own_context(self, registry):
        session_names = iter(["session-1", "session-2"])
        dispatcher = Dispatcher(registry, context={"db": PerCall(lambda: nullcontext(next(session_names)))})
        block = {"type": "tool_use", "id": "toolu_1", "name": "describe", "input": {"language": "en"}}
        results = [
            dispatcher.dispatch(block, context={"user": user})["content"][0] for user in ("ada", "bob")
        ]
        assert [result["content"] for result in results] == ["ada session-1 en", "bob session-2 en"]

    @pytest.mark.parametrize("key", ["self", "service", "account_service", "user"])
    def test_input_for_loaded_parameter_is_rejected(self, registry, key):
        tool_input = {"language": "en", key: {"user": "bob"}}
        block = {"type": "tool_use", "id": "toolu_1", "name": "describe", "input": tool_input}
        [result] = Dispatcher(registry).dispatch(block, context={"db": None, "user": "ada"})["content"]
        assert f"{key}: unknown name" in result["content"]
