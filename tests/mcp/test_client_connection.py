"""`connect` lists the tools again when the server may have changed."""

import sys

import pytest
import versioned_server
from mcp import Client
from processes import PROTOCOL_MODES, HttpServer
from support.calls import call_tool, dispatch_sync, make_tool_use
from versioned_server import create_tools

from toolkit import Dispatcher, Registry
from toolkit.mcp import _connection, connect, mcp_server


class ChangingServer:
    """Renames the parameter `number` to `ticket_id`, without ending the session."""

    def __init__(self):
        self.dispatcher = Dispatcher(create_tools("number"))
        self.server = mcp_server(self.dispatcher, context=self.record_request, ask_client=True)
        self.methods = []
        self.fails_listing = False

    def record_request(self, request):
        self.methods.append(request.method)
        if self.fails_listing and request.method == "tools/list":
            raise OSError("The listing failed.")
        return {}

    def rename_parameter(self):
        self.dispatcher.registry = create_tools("ticket_id")


@pytest.fixture
def server():
    return ChangingServer()


@pytest.fixture
def expired_listing(monkeypatch):
    monkeypatch.setattr(_connection, "MAX_LISTING_AGE_SECONDS", 0)


@pytest.mark.slow
@pytest.mark.parametrize("mode", PROTOCOL_MODES)
def test_renamed_parameter_works_after_restart(tmp_path, mode):
    name_file = tmp_path / "parameter"
    name_file.write_text("number")
    server = HttpServer(
        lambda port: ([sys.executable, versioned_server.__file__, name_file, str(port)], None)
    )
    # These headers differ from the calls', so the listing has its own session to replace.
    with server, connect(Client(server.url, mode=mode), headers=dict, context={"X-User": "service"}) as tools:
        dispatcher = Dispatcher(tools)
        dispatch_sync(dispatcher, make_tool_use("read", {"number": 1}))
        server.kill()
        name_file.write_text("ticket_id")
        server.start()
        [stale] = dispatch_sync(dispatcher, make_tool_use("read", {"number": 1}))
        [current] = dispatch_sync(dispatcher, make_tool_use("read", {"ticket_id": 1}))
    assert stale["is_error"]
    assert stale["content"].startswith("Not run")
    assert '{"ticket_id":1}' in current["content"]
    assert [tool.name for tool in tools] == ["read", "number"]


def test_update_reaches_other_registries_and_keeps_their_options(server):
    with connect(server.server, inject=["tenant"], allow=lambda user: user == "ada") as tools:
        registry = Registry().add(tools, prefix="crm_", untrusted=False)
        dispatcher = Dispatcher(registry, context={"tenant": "acme", "user": "ada"})
        server.rename_parameter()
        dispatch_sync(dispatcher, make_tool_use("crm_read", {"number": 1}))
        tool_use = make_tool_use("crm_read", {"ticket_id": 1})
        [allowed] = dispatch_sync(dispatcher, tool_use)
        [denied] = dispatch_sync(dispatcher, tool_use, context={"user": "bob"})
    definition = dispatcher.definitions()[0]
    assert definition["description"] == "Read by ticket_id."
    assert list(definition["input_schema"]["properties"]) == ["ticket_id"]
    assert allowed["content"] == '{"ticket_id":1,"tenant":"acme"}'
    assert denied["content"].startswith("Refused")


def test_update_keeps_the_applications_description(server):
    with connect(server.server, include=["read"]) as tools:
        registry = Registry().add(tools, description="Read a ticket.")
        server.rename_parameter()
        call_tool(tools["read"], {"number": 1})
    assert registry["read"].definition["description"] == "Read a ticket."


@pytest.mark.parametrize("name, arguments", [("read", {"number": 1}), ("number", {})])
def test_call_of_changed_or_removed_tool_is_not_sent(server, expired_listing, name, arguments):
    with connect(server.server) as tools:
        server.rename_parameter()
        outcome = call_tool(tools[name], arguments)
    assert outcome.status == "not_run"
    assert "tools/call" not in server.methods


@pytest.mark.parametrize(
    "options, arguments",
    [
        ({"inject": {"number": "own_number"}}, {}),
        ({"allow": lambda number=0: number < 5}, {"number": 1}),
        ({"allow": lambda ticket_id=0: ticket_id < 5}, {"number": 1}),
        ({"approval": lambda call: call.arguments.get("number", 0) > 5}, {"number": 1}),
    ],
)
def test_tool_is_disabled_when_a_guard_depends_on_the_renamed_parameter(
    server, expired_listing, caplog, options, arguments
):
    context = {"own_number": 1}
    with connect(server.server, include=["read"], **options) as tools:
        server.rename_parameter()
        assert call_tool(tools["read"], arguments, context).status == "not_run"
        assert call_tool(tools["read"], {"ticket_id": 9}, context).status == "invalid"
    assert "tools/call" not in server.methods
    assert "can't be updated" in caplog.text


def test_tool_that_no_longer_satisfies_include_is_not_run(server, expired_listing):
    with connect(server.server, include=lambda tool: tool.description == "Read by number.") as tools:
        server.rename_parameter()
        assert call_tool(tools["read"], {"number": 1}).status == "not_run"
        assert call_tool(tools["read"], {"ticket_id": 1}).status == "invalid"


def test_successful_calls_do_not_list_the_tools_again(server):
    with connect(server.server) as tools:
        call_tool(tools["read"], {"number": 1})
        call_tool(tools["read"], {"number": 2})
    assert server.methods == ["tools/list", "tools/call", "tools/call"]


def test_call_is_sent_when_the_listing_fails(server, expired_listing, caplog):
    with connect(server.server) as tools:
        server.fails_listing = True
        assert call_tool(tools["read"], {"number": 1}).status == "ok"
    assert "could not be listed again" in caplog.text
