"""Every other feature, at a usual size and at ten times it."""

import itertools
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import anthropic
import httpx2
import redis
from bench_define import DOCSTRING, HEADER, SIMPLE
from mcp import Client
from support.servers import run_postgres_server
from timing import format_duration, measure_seconds, run_work

from toolkit import (
    Conversation,
    Dispatcher,
    PostgresJournal,
    RateLimit,
    RedisJournal,
    Registry,
    SQLiteJournal,
    Tool,
    progress,
)
from toolkit.mcp import connect, mcp_server, mcp_tools
from toolkit.openapi import openapi_tools
from toolkit.testing import FakeClaude, call, error

MODEL = "claude-opus-5-6"
STACK = ExitStack()
TEMP_DIRECTORY = Path(STACK.enter_context(tempfile.TemporaryDirectory()))
_ids = itertools.count()


def count(labels: dict[str, int] | None = None, n: int = 0):
    return n


def make_registry(size, **options):
    return Registry([Tool(count, name=f"t{n}", **options) for n in range(size)])


def prepare_calls(dispatcher, size=1, input=None):
    block = {"type": "tool_use", "name": "t0", "input": input or {}}
    return lambda: [dispatcher.dispatch(block | {"id": f"t{next(_ids)}"}) for _ in range(size)]


def prepare_definitions(size, **options):
    registry = make_registry(size, **options)
    return lambda: registry.definitions(MODEL)


def create_redis_journal():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    STACK.callback(subprocess.Popen(command, cwd=TEMP_DIRECTORY, stdout=subprocess.DEVNULL).terminate)
    time.sleep(0.5)
    return RedisJournal(redis.Redis("127.0.0.1", port), check_server=False)


def prepare_streaming(size):
    return lambda: list(
        Conversation(FakeClaude("sixteen letters " * size).client, [], model=MODEL).stream("Go")
    )


def save_and_load(size):
    messages = [
        {"role": role, "content": [{"type": "text", "text": "word " * 100}]}
        for role in ["user", "assistant"] * (size // 2)
    ]
    client, dispatcher = FakeClaude().client, Dispatcher([count])
    chat = Conversation(client, dispatcher, model=MODEL, messages=messages)
    return lambda: Conversation.from_json(chat.to_json(), client, dispatcher)


def prepare_openapi(size):
    parameters = [
        {"name": name, "in": "query", "schema": {"type": "integer", "minimum": 1}} for name in "abc"
    ]
    spec = {
        "openapi": "3.1.0",
        "paths": {f"/p{n}/{{id}}": {"get": {"parameters": parameters}} for n in range(size)},
    }
    client = httpx2.Client(
        base_url="http://127.0.0.1:1", transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json={}))
    )
    return lambda: openapi_tools(spec, client).add(
        openapi_tools(spec, client, include=["get_p0_id"]), name="t0"
    )


def prepare_mcp(size):
    registry = make_registry(size)

    async def serve_and_import():
        async with Client(mcp_server(registry)) as client:
            assert len(await mcp_tools(client)) == size

    return serve_and_import


def prepare_check_command(size):
    path = TEMP_DIRECTORY / f"tools_{size}.py"
    path.write_text(
        HEADER
        + "from toolkit import tool\n"
        + "".join(f"@tool\n{SIMPLE}{DOCSTRING}".format(n=n) for n in range(size))
    )
    return lambda: subprocess.run([sys.executable, "-m", "toolkit", "check", path], capture_output=True)


def prepare_conversation(size, tool, script, stream=False, window=0):
    def run_conversation():
        chat = Conversation(
            FakeClaude(*script(size), context_window=window * size or 10**9).client, [tool], model=MODEL
        )
        assert (list(chat.stream("Go"))[-1] if stream else chat.send("Go")).status == "done"

    return run_conversation


def report(steps: int):
    for step in range(steps):
        progress(f"{step} of {steps}")


def lines(count: int):
    return ["A line of the log."] * count


def prepare_paging(size):
    block = {"type": "tool_use", "id": "t", "name": "lines", "input": {"count": size}}
    dispatcher = Dispatcher([lines], paging=True)
    return lambda: dispatcher.dispatch(block)


def prepare_json_response(size):
    body = json.dumps([{"id": n, "price": n / 4} for n in range(size)])
    reply = {"content": body, "headers": {"content-type": "application/json"}}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, **reply))
    spec = {"openapi": "3.1.0", "paths": {"/": {"get": {"operationId": "t0"}}}}
    return prepare_calls(
        Dispatcher(openapi_tools(spec, httpx2.Client(base_url="http://127.0.0.1:1", transport=transport)))
    )


def prepare_mcp_calls(size):
    return prepare_calls(Dispatcher(STACK.enter_context(connect(mcp_server(make_registry(1))))), size)


def prepare_definitions_by_role(size):
    """Each tool has an `allow` of its own, so none is shared."""
    role_tools = [Tool(count, name=f"t{n}", allow=lambda user, n=n: n % 2 == user) for n in range(size)]
    dispatcher = Dispatcher(role_tools)
    return lambda: dispatcher.definitions(MODEL, context={"user": 1})


def prepare_load_by_role(size):
    dispatcher = Dispatcher(make_registry(size, allow=lambda user: True, defer_loading=True))
    body = FakeClaude("Hello.").client.messages.create(model=MODEL, max_tokens=1, messages=[HELLO]).to_json()
    reply = {"content": body, "headers": {"content-type": "application/json"}}
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, **reply)))
    client = anthropic.Anthropic(api_key="dummy", base_url="http://127.0.0.1:1", http_client=http)
    saved = Conversation(client, dispatcher, model=MODEL).to_json()
    return lambda: Conversation.from_json(saved, client, dispatcher).send("Hi", context={"user": 1})


def prepare_previewed_calls(size):
    guards = {"approval": True, "allow": lambda n: True, "preview": lambda n: f"Count {n}"}
    return prepare_calls(Dispatcher(make_registry(1, **guards), approve=lambda call: True), size)


def prepare_save_hook(size):
    def run_conversation():
        fake = FakeClaude(*[call("count")] * size, "Done.")
        Conversation(fake.client, [count], model=MODEL, max_turns=size + 1, save=len).send("Go")

    return run_conversation


def run_fallback(size):
    messages = [HELLO, {"role": "assistant", "content": "poison"}] * (size // 2)

    def run_conversation():
        fake = FakeClaude(*[lambda request: error(400, "No.") if "poison" in str(request) else "Fine."] * 9)
        chat = Conversation(fake.client, [], model=MODEL, messages=messages)
        with suppress(anthropic.BadRequestError):
            chat.send("Go")
        assert chat.send("Go").status == "done"

    return run_conversation


def create_postgres_journal():
    return PostgresJournal(STACK.enter_context(run_postgres_server(durable=True)).conninfo)


HELLO = {"role": "user", "content": "Hello"}
SLOW = Tool(lambda: time.sleep(0.002), name="slow", background_after=0)
WORK = [
    ("plan and definitions, tools", 100, prepare_definitions),
    ("the same, deferred tools", 500, lambda size: prepare_definitions(size, defer_loading=True)),
    (
        "1,000 calls, among this many tools",
        100,
        lambda size: prepare_calls(Dispatcher(make_registry(size)), 1000),
    ),
    (
        "a map, entries",
        1000,
        lambda size: prepare_calls(
            Dispatcher(make_registry(1)), 1, {"labels": [{"key": str(n), "value": n} for n in range(size)]}
        ),
    ),
    (
        "policy and RateLimit, calls",
        1000,
        lambda size: prepare_calls(
            Dispatcher(make_registry(1), policy=[lambda _: True, RateLimit(10**6, 60)]), size
        ),
    ),
    (
        "SQLite journal, calls",
        20,
        lambda size: prepare_calls(
            Dispatcher(make_registry(1), journal=SQLiteJournal(TEMP_DIRECTORY / "j.db")), size
        ),
    ),
    (
        "Redis journal, calls",
        100,
        lambda size: prepare_calls(Dispatcher(make_registry(1), journal=create_redis_journal()), size),
    ),
    (
        "PostgreSQL journal, calls",
        20,
        lambda size: prepare_calls(Dispatcher(make_registry(1), journal=create_postgres_journal()), size),
    ),
    (
        "allow, calls",
        1000,
        lambda size: prepare_calls(Dispatcher(make_registry(1, allow=lambda n: True)), size),
    ),
    ("allow, preview and approval, calls", 1000, prepare_previewed_calls),
    ("definitions for a user, tools", 500, prepare_definitions_by_role),
    ("load and send for a user, tools", 500, prepare_load_by_role),
    ("save=, turns", 10, prepare_save_hook),
    ("the fallback, messages", 100, run_fallback),
    ("streaming, deltas", 1000, prepare_streaming),
    (
        "progress in a stream, calls",
        10_000,
        partial(
            prepare_conversation,
            tool=report,
            stream=True,
            script=lambda n: [call("report", steps=n), "Done."],
        ),
    ),
    (
        "in the background, calls",
        10,
        partial(prepare_conversation, tool=SLOW, script=lambda n: [[call("slow")] * n, *["Done."] * 25]),
    ),
    (
        "too long, results of 2 kB",
        20,
        partial(
            prepare_conversation,
            tool=lines,
            window=300,
            script=lambda n: [[call("lines", count=100)] * n, "Done."],
        ),
    ),
    ("a result kept for paging, items", 10_000, prepare_paging),
    ("save and load, messages", 100, save_and_load),
    ("OpenAPI, operations defined", 100, prepare_openapi),
    (
        "OpenAPI, calls",
        100,
        lambda size: prepare_calls(Dispatcher(prepare_openapi(1)()), size, {"id": "a", "a": 1}),
    ),
    ("OpenAPI, rows in a response", 10_000, prepare_json_response),
    ("MCP, calls through connect", 20, prepare_mcp_calls),
    ("MCP, tools served and imported", 50, prepare_mcp),
    ("toolkit check, tools", 100, prepare_check_command),
]


def measure_peak_memory(work):
    tracemalloc.start()
    run_work(work)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def main():
    print(f"\n{'':<38}{'size':>6}{'time':>11}{'at 10x':>11}{'growth':>8}{'of memory':>11}")
    with STACK:
        for title, size, make in WORK:
            if "Redis" not in title or shutil.which("redis-server"):
                works = make(size), make(size * 10)
                small, large = (min(measure_seconds(work) for _ in range(3)) for work in works)
                memory = measure_peak_memory(works[1]) / measure_peak_memory(works[0])
                print(
                    f"{title:<38}{size:>6}{format_duration(small):>11}{format_duration(large):>11}{large / small:>7.1f}x{memory:>10.1f}x"
                )
