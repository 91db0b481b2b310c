"""Builders of responses, and functions that dispatch them through either entry point."""

import asyncio
import itertools

from toolkit import Dispatcher, Tool

MODEL = "claude-opus-5-6"
EARLIER_MODEL = "claude-haiku-5-5"
_call_numbers = itertools.count()


class Shop:
    """Two tools that log what ran."""

    def __init__(self):
        self.log = []

    def refund(self, amount: int):
        self.log.append(amount)
        return "refunded"

    def lookup(self):
        self.log.append("lookup")
        return "found"


def make_tool_use(name, input=None, /, id=None, **fields):
    return {
        "type": "tool_use",
        "id": id or f"toolu_{next(_call_numbers)}",
        "name": name,
        "input": input or {},
        **fields,
    }


def make_response(*blocks, stop_reason="tool_use"):
    return {"type": "message", "role": "assistant", "content": list(blocks), "stop_reason": stop_reason}


def dispatch_sync(dispatcher, *blocks, **options):
    return dispatcher.dispatch(make_response(*blocks), **options)["content"]


def dispatch_async(dispatcher, *blocks, **options):
    return asyncio.run(dispatcher.adispatch(make_response(*blocks), **options))["content"]


def as_tool(function, **options):
    return function if isinstance(function, Tool) else Tool(function, **options)


def get_input_schema(function, **options):
    return as_tool(function, **options).definition["input_schema"]


def call_tool(function, input, context=None, **options):
    received, tool = [], as_tool(function, **options)
    dispatcher = Dispatcher([tool], on_result=lambda call, outcome: received.append(outcome), context=context)
    dispatch_sync(dispatcher, make_tool_use(tool.name, input))
    return received[0]


def get_return_value(function, input, **options):
    """Return the function's return value for this input."""
    result = call_tool(function, input, **options)
    assert result.status == "ok", (result.content, result.exception)
    return result.value


def get_validation_error(function, input, **options):
    result = call_tool(function, input, **options)
    assert result.status == "invalid", result
    return result.content


def make_echo_function(annotation, *default):
    """Create a function that returns its only argument, `x`."""

    def echo(x):
        return [x]

    echo.__annotations__, echo.__defaults__ = {"x": annotation}, default
    return echo


def decode_argument(annotation, sent):
    tool, received = Tool(make_echo_function(annotation)), []
    result = dispatch_sync(
        Dispatcher([tool], policy=lambda call: received.append(call.arguments["x"])),
        make_tool_use("echo", {"x": sent}),
    )
    assert received, result
    return received[0]
