"""`on_result`, and a span for each call."""

import asyncio

import anyio
import pytest
from guarded_shop import GuardedShop, make_refund_block
from support.calls import make_tool_use
from support.processes import run_python

from toolkit import Dispatcher


@pytest.fixture
def shop():
    return GuardedShop()


def test_on_result_receives_every_call_and_cannot_change_result(dispatch, shop):
    received = []

    async def audit(call, outcome):
        received.append((call.name, outcome.status, outcome.value, outcome.duration > 0))
        outcome.content = "changed"
        raise RuntimeError

    dispatcher = shop.create_dispatcher(on_result=audit, policy=lambda call: call.name == "lookup")
    assert (
        dispatch(
            dispatcher,
            make_tool_use("lookup"),
            make_refund_block(),
            make_refund_block("x"),
            make_tool_use("what"),
        )[0]["content"]
        == "found"
    )
    assert received == [
        ("lookup", "ok", "found", True),
        ("refund", "refused", None, False),
        ("refund", "invalid", None, False),
        ("what", "invalid", None, False),
    ]


SPANS = """if True:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from toolkit import Dispatcher

    def pay(card: str):
        with trace.get_tracer("app").start_as_current_span("inner"):
            pass
        if card == "hunter2":
            raise KeyError(card)

    dispatcher = Dispatcher([pay], timeout=30)
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    inputs = [{"card": "1"}, {"card": "hunter2"}, {}]
    with trace.get_tracer("app").start_as_current_span("request"):
        dispatcher.dispatch([{"type": "tool_use", "id": f"t{n}", "name": "pay", "input": i} for n, i in enumerate(inputs)])
    inner, succeeded, _, failed, invalid, request = spans = exporter.get_finished_spans()
    assert inner.parent.span_id == succeeded.context.span_id and succeeded.parent.span_id == request.context.span_id
    assert succeeded.name == "execute_tool pay" and succeeded.status.is_ok and not failed.status.is_ok
    assert dict(succeeded.attributes) == {
        "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "pay",
        "gen_ai.tool.call.id": "t0", "gen_ai.tool.type": "function",
    }
    assert (failed.attributes["error.type"], invalid.attributes["error.type"]) == ("KeyError", "invalid")
    assert not any("hunter2" in span.to_json() for span in spans)
"""


def test_each_call_emits_one_span():
    # In a process of its own, since a tracer provider can be set only once.
    finished = run_python("-c", SPANS)
    assert finished.returncode == 0, finished.stderr


def test_cancelled_calls_are_audited():
    received = []

    async def sleep_forever():
        await asyncio.sleep(60)

    async def audit(call, outcome):
        await asyncio.sleep(0)
        received.append(outcome.status)

    async def main():
        with anyio.move_on_after(0.01):
            await Dispatcher([sleep_forever], on_result=audit).adispatch(
                [make_tool_use("sleep_forever"), make_tool_use("sleep_forever")]
            )
        await asyncio.sleep(0.05)

    asyncio.run(main())
    assert received == ["unknown", "not_run"]
