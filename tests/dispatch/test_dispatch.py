"""Every call in a response gets a result, whatever its tool does."""

import asyncio
import sqlite3

import pytest
from anthropic.types import Message
from anthropic.types.beta import BetaMessage
from support.calls import make_response, make_tool_use

from toolkit import Dispatcher, Tool, ToolError


def ping():
    return "pong"


def make_raising_tool(error, **options):
    def fail():
        raise error

    return Tool(fail, **options)


def get_contents(results):
    return [result["content"] for result in results]


def test_dispatch_accepts_every_response_form():
    block, dispatcher = make_tool_use("ping", id="t"), Dispatcher([ping])
    body = make_response({"type": "text", "text": "Hi"}, block)
    message = Message.construct(**body)
    for form in (
        body,
        message,
        BetaMessage.construct(**body),
        message.content,
        message.content[1],
        block,
        [block],
    ):
        expected = {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "t", "content": "pong"}],
        }
        assert dispatcher.dispatch(form) == expected
    assert (
        dispatcher.dispatch(
            make_response({"type": "server_tool_use", "id": "s", "name": "ping", "input": {}})
        )
        is None
    )
    with pytest.raises(TypeError, match="message"):
        dispatcher.dispatch("ping")


@pytest.mark.parametrize("reason", ["max_tokens", "refusal", "end_turn", "schema_enforcement_failed", None])
def test_stop_reason_other_than_tool_use_runs_nothing(reason):
    body = make_response(make_tool_use("ping"), stop_reason=reason)
    for form in (body, Message.construct(**body)):
        (result,) = Dispatcher([ping]).dispatch(form)["content"]
        assert result["is_error"] and (reason or "null") in result["content"]


def test_unknown_tool_or_caller_is_rejected(dispatch):
    fallback = {"type": "fallback"}
    before_fallback, typo, toolset_call = dispatch(
        Dispatcher([ping]),
        make_tool_use("ping"),
        fallback,
        make_tool_use("pnig"),
        make_tool_use("ping", toolset_name="computer"),
    )
    assert "declined" in before_fallback["content"] and "Did you mean: ping?" in typo["content"]
    assert toolset_call["is_error"] and toolset_call["toolset_name"] == "computer"


def test_duplicate_call_id_runs_once(dispatch):
    assert get_contents(
        dispatch(Dispatcher([ping]), make_tool_use("ping", id="t"), make_tool_use("ping", id="t"))
    ) == ["pong"]


@pytest.mark.parametrize("options", [{}, {"parallel": True}, {"timeout": 5}])
@pytest.mark.parametrize(
    "kind", [sqlite3.OperationalError, SystemExit, StopIteration, GeneratorExit, asyncio.CancelledError]
)
def test_unlisted_exception_shows_only_its_type(dispatch, caplog, kind, options):
    async def afail():
        raise kind("hunter2")

    dispatcher = Dispatcher([make_raising_tool(kind("hunter2")), afail, ping], **options)
    first, second, last = dispatch(
        dispatcher, make_tool_use("fail", id="toolu_x"), make_tool_use("afail"), make_tool_use("ping")
    )
    assert first["is_error"] and kind.__name__ in first["content"] and "toolu_x" in first["content"]
    assert second["is_error"] and "hunter2" not in first["content"] + second["content"]
    assert last["content"] == "pong" and "hunter2" in caplog.text


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        (make_raising_tool(ToolError("No such order.")), "No such order."),
        (make_raising_tool(ToolError("")), "The tool failed."),
        (make_raising_tool(KeyError("a"), show_errors=[LookupError]), "KeyError: 'a'"),
    ],
)
def test_tool_error_and_listed_exception_show_their_text(dispatch, tool, text):
    assert dispatch(Dispatcher([tool]), make_tool_use("fail", id="t")) == [
        {"type": "tool_result", "tool_use_id": "t", "content": text, "is_error": True}
    ]


@pytest.mark.parametrize("options", [{}, {"parallel": True}, {"timeout": 5}])
def test_interrupt_in_tool_propagates(dispatch, options):
    async def afail():
        raise KeyboardInterrupt

    async def aping():
        return "pong"

    dispatcher = Dispatcher([make_raising_tool(KeyboardInterrupt()), afail, aping], **options)
    for name in ("fail", "afail"):
        with pytest.raises(KeyboardInterrupt):
            dispatch(dispatcher, make_tool_use(name), make_tool_use("aping"))
    assert get_contents(dispatch(dispatcher, make_tool_use("aping"))) == ["pong"]


@pytest.mark.heavy
def test_returned_proxy_is_not_awaited(dispatch):
    from werkzeug.local import LocalProxy

    tool = Tool(lambda: LocalProxy(lambda: {"name": "Ada"}), name="whoami")
    assert get_contents(dispatch(Dispatcher([tool]), make_tool_use("whoami"))) == ['{"name":"Ada"}']


def test_generator_exit_under_an_async_wrap_is_an_error_result(dispatch):
    def wrap(run):
        async def run_wrapped(call):
            return await run(call)

        return run_wrapped

    dispatcher = Dispatcher([make_raising_tool(GeneratorExit(), wrap=wrap)])
    assert "GeneratorExit" in dispatch(dispatcher, make_tool_use("fail"))[0]["content"]
