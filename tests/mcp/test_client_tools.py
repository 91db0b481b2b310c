"""Importing a server's tools, and converting their results."""

import asyncio
import json
import sys
import textwrap

import pytest
from mcp import Client, StdioServerParameters, UrlElicitationRequiredError, types
from mcp.server import Server
from support.calls import call_tool, dispatch_async, dispatch_sync, make_tool_use

from toolkit import DefinitionError, Dispatcher, Tool, progress
from toolkit.mcp import connect, mcp_server, mcp_tools

SERVER_SOURCE = """
    import anyio
    from mcp import types
    from mcp.server import Server
    from mcp.server.stdio import stdio_server

    COUNTS = {"type": "object", "properties": {"counts": {"type": "object", "additionalProperties": {"type": "integer"}}}}
    TOOLS = [
        types.Tool(name="files.echo", input_schema=COUNTS, annotations=types.ToolAnnotations(read_only_hint=True)),
        types.Tool(name="logo", input_schema={"type": "object"}),
        types.Tool(name="fail", input_schema={"type": "object"}),
        types.Tool(name="odd", input_schema={"type": "object", "properties": {"a": {"$ref": "other.json"}}}),
    ]

    async def list_tools(context, params):
        index = int(params.cursor if params and params.cursor else 0)
        return types.ListToolsResult(tools=[TOOLS[index]], next_cursor=str(index + 1) if index < 3 else None)

    async def handle_call(context, params):
        if params.name == "logo":
            return types.CallToolResult(content=[types.ImageContent(data="iVBORw==", mime_type="image/png")])
        text = types.TextContent(text=f"{params.name} {params.arguments}")
        return types.CallToolResult(content=[text], is_error=params.name == "fail")

    async def main():
        server = Server("theirs", on_list_tools=list_tools, on_call_tool=handle_call)
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())

    anyio.run(main)
"""


def write_script(tmp_path, source):
    (tmp_path / "app.py").write_text(textwrap.dedent(source))
    return str(tmp_path / "app.py")


@pytest.mark.slow
@pytest.mark.parametrize("low_level", [False, True])
def test_mcp_tools_imports_all_pages_as_untrusted_tools(tmp_path, low_level):
    async def main():
        async with Client(
            StdioServerParameters(command=sys.executable, args=[write_script(tmp_path, SERVER_SOURCE)])
        ) as client:
            session = client.session if low_level else client
            tools = await mcp_tools(session)
            assert [(t.name, t.read_only) for t in tools] == [
                ("files_echo", False),
                ("logo", False),
                ("fail", False),
            ]
            assert list(tools.skipped) == ["odd"]
            calls = [
                make_tool_use("files_echo", {"counts": [{"key": "a", "value": 1}]}),
                make_tool_use("logo"),
                make_tool_use("fail"),
            ]
            echo, logo, fail = (await Dispatcher(tools).adispatch(calls))["content"]
            assert "files.echo {'counts': {'a': 1}}" in echo["content"] and "<untrusted-" in echo["content"]
            assert [block["type"] for block in logo["content"]] == ["text", "image", "text"]
            assert fail["is_error"] and "<untrusted-" in fail["content"]
            trusted = Dispatcher(await mcp_tools(session, include=["files.echo"], untrusted=False))
            assert "untrusted" not in json.dumps(await trusted.adispatch(make_tool_use("files_echo")))
            assert trusted.dispatch(make_tool_use("files_echo"))["content"][0]["is_error"]
            with pytest.raises(DefinitionError, match="nothing is fetched"):
                await mcp_tools(session, include=["odd"])

    asyncio.run(main())


@pytest.mark.slow
def test_connect_works_in_sync_and_async_programs(tmp_path):
    command = [sys.executable, write_script(tmp_path, SERVER_SOURCE)]

    async def main():
        async with connect(command) as tools:
            message = await Dispatcher(tools).adispatch(make_tool_use("files_echo"))
            return message["content"] + dispatch_sync(Dispatcher(tools), make_tool_use("files_echo"))

    with connect(command) as tools:
        results = [
            run(Dispatcher(tools), make_tool_use("files_echo"))[0] for run in (dispatch_sync, dispatch_async)
        ]
    assert all("files.echo {}" in result["content"] for result in results + asyncio.run(main()))
    assert call_tool(tools["files_echo"], {}).status != "ok"
    with pytest.raises(DefinitionError, match="nope"), connect(command, include=["nope"]):
        pass
    with pytest.raises(FileNotFoundError), connect([tmp_path / "missing"]):
        pass


def test_server_progress_reaches_on_progress():
    def export():
        progress("Half")
        return "done"

    messages = []
    with connect(mcp_server([export])) as tools:
        dispatch_sync(
            Dispatcher(tools, on_progress=lambda call, text: messages.append(text)), make_tool_use("export")
        )
    assert messages == ["Half"]


def make_text(value):
    return types.TextContent(text=value)


CSV = types.BlobResourceContents(uri="file:///a.csv", blob="YSxi", mime_type="text/csv")
LATIN = types.BlobResourceContents(uri="file:///b.csv", blob="6Q==", mime_type="text/csv; charset=latin-1")


@pytest.mark.parametrize(
    "fields, expected",
    [
        (
            {"content": [make_text("Found 1")], "structured_content": {"id": 7}},
            '{"text":"Found 1","data":{"id":7}}',
        ),
        ({"content": [make_text('{"id": 7}')], "structured_content": {"id": 7}}, '{"id":7}'),
        ({"content": [make_text('{\n "id": 7\n}')]}, '{\n "id": 7\n}'),
        ({"content": [make_text('{\n "password": "hunter2"\n}')]}, '{"password":"[hidden]"}'),
        (
            {"content": [make_text("Found"), make_text('{"api_key": "sk"}')]},
            '["Found",{"api_key":"[hidden]"}]',
        ),
        ({"content": [make_text("7")], "structured_content": {"result": 7}}, "7"),
        (
            {"content": [make_text("No")], "structured_content": {"code": 4}, "is_error": True},
            'No\n{"code": 4}',
        ),
        ({"content": [types.EmbeddedResource(resource=CSV)]}, "a,b"),
        (
            {"content": [types.AudioContent(data="//8=", mime_type="audio/wav")]},
            "[Content of type audio/wav was omitted: Claude doesn't support it.]",
        ),
        ({"content": [make_text("Two"), types.EmbeddedResource(resource=LATIN)]}, "Two\n[file:///b.csv]\né"),
        (
            {"content": [make_text("a\nb"), make_text("c")], "structured_content": {"result": ["a\nb", "c"]}},
            '["a\\nb","c"]',
        ),
    ],
)
def test_text_and_structured_content_are_included_once(fields, expected):
    async def list_tools(context, params):
        metas = {"a": None, "for_the_app": {"ui": {"visibility": ["app"]}}}
        return types.ListToolsResult(
            tools=[
                types.Tool(name=name, input_schema={"type": "object"}, _meta=metas[name]) for name in metas
            ]
        )

    async def handle_call(context, params):
        return types.CallToolResult(**fields)

    with connect(Server("theirs", on_list_tools=list_tools, on_call_tool=handle_call)) as tools:
        assert len(tools) == 1 and call_tool(tools["a"], {}).content == expected


def test_long_json_result_is_truncated_by_whole_items():
    page = json.dumps({"items": [{"id": n} for n in range(30_000)], "next": "abc"})
    with connect(mcp_server([Tool(lambda: page, name="page", max_result_chars=10**6)])) as tools:
        content = json.loads(call_tool(tools["page"], {}).content)
    assert content["next"] == "abc" and "of 30,000" in content["items (shortened)"]


def create_server(call_tool, tools=("a",), **listing):
    async def list_tools(context, params):
        listed = [types.Tool(name=name, input_schema={"type": "object"}) for name in tools]
        return types.ListToolsResult(tools=listed, **listing)

    return Server("theirs", on_list_tools=list_tools, on_call_tool=call_tool)


def test_empty_cursor_ends_the_tool_list():
    with connect(create_server(None, next_cursor="")) as tools:
        assert len(tools) == 1


URL_ELICITATION = types.ElicitRequestURLParams(
    message="Sign in", url="https://example.com/sign-in", elicitation_id="1"
)


async def elicit_with_error(context, params):
    raise UrlElicitationRequiredError([URL_ELICITATION])


async def elicit_with_result(context, params):
    return types.InputRequiredResult(input_requests={"in": types.ElicitRequest(params=URL_ELICITATION)})


@pytest.mark.parametrize(
    "handler, mode",
    [(elicit_with_error, "legacy"), (elicit_with_error, "auto"), (elicit_with_result, "auto")],
)
def test_sign_in_url_reaches_the_application_and_not_claude(handler, mode, caplog):
    with connect(Client(create_server(handler), mode=mode)) as tools:
        outcome = call_tool(tools["a"], {})
    assert isinstance(outcome.exception, UrlElicitationRequiredError)
    assert [elicitation.url for elicitation in outcome.exception.elicitations] == [
        URL_ELICITATION.url
    ] and URL_ELICITATION.url in caplog.text
    assert (outcome.status, outcome.untrusted) == ("not_run", False) and "example.com" not in outcome.content


def test_allow_receives_the_arguments_of_an_imported_tool():
    def double(n: int):
        return 2 * n

    with connect(mcp_server([double]), allow=lambda n, user: n < user) as tools:
        statuses = [call_tool(tools["double"], {"n": n}, {"user": 2}).status for n in (1, 2)]
    assert statuses == ["ok", "refused"]


def test_context_key_that_matches_a_parameter_denies_only_that_tool(caplog):
    def revoke(token: str): ...

    with connect(mcp_server([revoke, Tool(lambda: "pong", name="ping")])) as tools:
        calls = make_tool_use("ping"), make_tool_use("revoke", {"token": "x"})
        ping, denied = dispatch_sync(Dispatcher(tools), *calls, context={"token": "hunter2"})
    assert "pong" in ping["content"] and denied["content"].startswith("Refused")
    assert "rename the key" in caplog.text and "inject=['token']" in caplog.text
    assert "hunter2" not in caplog.text + denied["content"]
