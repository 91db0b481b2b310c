"""The spans of a reply, and the DEBUG log of a call."""

import json
import logging
import textwrap

import anthropic
import httpx2
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.calls import MODEL
from support.fake_api import ExtendedFakeClaude
from support.paths import ROOT
from support.processes import run_python

from toolkit import Approve, Conversation
from toolkit.testing import call, turn

# Runs in a subprocess, so that the tracer provider is configured as in an application.
PROGRAM = """
    import asyncio, json, sys, time
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from toolkit import Tool
    from toolkit.testing import call, error
    from support.conversations import ConversationHarness

    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)

    def slow():
        time.sleep(0.05)
        trace.get_tracer("app").start_span("inside").end()
        return "hunter2"

    harness = ConversationHarness(sys.argv[1])
    tools = [harness.lookup, Tool(slow, background_after=0)]
    harness.start([call("lookup"), call("slow"), call("none")], "Wait.", "Done.", error(401, "hunter2"), tools=tools)
    observed = []

    async def read():
        async for event in harness.chat.astream("Go"):
            observed.append(trace.get_current_span().name)

    with trace.get_tracer("app").start_as_current_span("view"):
        if sys.argv[1] == "stream":
            observed += [trace.get_current_span().name for event in harness.chat.stream("Go")]
        elif sys.argv[1] == "astream":
            asyncio.run(read())
        else:
            harness.send()
    usage = harness.chat.usage
    first = [json.loads(span.to_json()) for span in exporter.get_finished_spans()]
    try:
        harness.send()
    except Exception:
        failed = json.loads(exporter.get_finished_spans()[-1].to_json())
    print(json.dumps([first, failed, observed, usage.input_tokens]))
"""


@pytest.mark.parametrize("entry", ["send", "asend", "stream", "astream"])
@pytest.mark.slow
def test_reply_span_is_parent_of_requests_and_calls(entry):
    finished = run_python("-c", textwrap.dedent(PROGRAM), entry, cwd=ROOT / "tests")
    assert "Failed to detach" not in finished.stderr, finished.stderr
    assert finished.returncode == 0, finished.stderr
    spans, failed, observed, input_tokens = json.loads(finished.stdout)
    names = {span["context"]["span_id"]: span["name"] for span in spans}
    parents = {span["name"]: names.get(span["parent_id"]) for span in spans}
    assert len({span["context"]["trace_id"] for span in spans}) == 1
    assert (parents["invoke_agent"], parents["inside"]) == ("view", "execute_tool slow")
    children = [span["name"] for span in spans if names.get(span["parent_id"]) == "invoke_agent"]
    assert sum(name.startswith("execute_tool") for name in children) == 3
    assert len(children) == 6
    [reply] = [span for span in spans if span["name"] == "invoke_agent"]
    assert reply["attributes"]["gen_ai.usage.input_tokens"] == input_tokens > 0
    assert set(observed) <= {"view"}
    assert failed["attributes"]["error.type"] == "AuthenticationError"
    assert "hunter2" not in json.dumps(failed)


def test_debug_log_has_call_steps_without_arguments_or_results(harness, caplog):
    caplog.set_level(logging.DEBUG, "toolkit")
    block = call("refund", amount=31337) | {"id": "toolu_x"}
    harness.start(block, "Done.", tools=harness.tools(True)).send()
    harness.resume({"toolu_x": Approve({"amount": 4242})})
    suspended, started, ended = [record.getMessage() for record in caplog.records if record.name == "toolkit"]
    assert (
        suspended
        == "Call 'toolu_x' of refund was looked up, validated; it awaits approval, since this tool needs approval"
    )
    assert "decided, edited, claimed; it starts on" in started
    assert "it ends as ok (ran: True" in ended
    assert not any(secret in suspended + started + ended for secret in ("31337", "4242", "refunded"))


@pytest.mark.parametrize(
    ("client_class", "options", "provider_name"),
    [
        (anthropic.Anthropic, {"api_key": "dummy"}, "anthropic"),
        (
            anthropic.AnthropicBedrock,
            {"aws_access_key": "dummy", "aws_secret_key": "dummy", "aws_region": "us-east-1"},
            "aws.bedrock",
        ),
        (
            anthropic.AnthropicVertex,
            {"access_token": "dummy", "region": "global", "project_id": "p"},
            "gcp.vertex_ai",
        ),
    ],
    ids=["anthropic", "bedrock", "vertex"],
)
def test_reply_span_attributes_match_the_sdk_request_span(monkeypatch, client_class, options, provider_name):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    usage = {
        "input_tokens": 1,
        "output_tokens": 2,
        "cache_read_input_tokens": 30,
        "cache_creation_input_tokens": 400,
    }
    http_client = httpx2.Client(
        transport=httpx2.MockTransport(ExtendedFakeClaude(turn("Hi.", usage=usage)).handle)
    )
    client = client_class(base_url="http://127.0.0.1:1", http_client=http_client, **options)
    Conversation(client, [], model=MODEL).send("Hello")
    *_, request_span, reply_span = exporter.get_finished_spans()
    expected = {
        "gen_ai.provider.name": provider_name,
        "gen_ai.usage.input_tokens": 431,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.usage.cache_read.input_tokens": 30,
        "gen_ai.usage.cache_write.input_tokens": 400,
    }
    assert reply_span.name == "invoke_agent"
    assert expected.items() <= reply_span.attributes.items()
    assert expected.items() <= request_span.attributes.items()
