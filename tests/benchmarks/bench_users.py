"""Many conversations at once, each with one call that changes something."""

import asyncio
import itertools
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import httpx2
from support.servers import run_postgres_server
from timing import compare_timings

from toolkit import Conversation, Dispatcher, PostgresJournal, SQLiteJournal

USERS, MODEL = 1000, "claude-opus-5-6"
_ids = itertools.count()


def refund(order: int) -> str:
    """Send the money back."""
    return "Refunded."


def handle_request(request):
    call = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": "refund", "input": {"order": 7}}
    is_last = b"tool_result" in request.content
    content, reason = ({"type": "text", "text": "Done."}, "end_turn") if is_last else (call, "tool_use")
    message = {"id": "m", "type": "message", "role": "assistant", "model": MODEL, "stop_reason": reason}
    body = message | {"content": [content], "usage": {"input_tokens": 1, "output_tokens": 1}}
    return httpx2.Response(200, content=json.dumps(body), headers={"content-type": "application/json"})


def create_client(kind, http):
    return kind(
        api_key="dummy",
        base_url="http://127.0.0.1:1",
        http_client=http(transport=httpx2.MockTransport(handle_request)),
    )


def prepare_tasks(tools):
    claude = create_client(anthropic.AsyncAnthropic, httpx2.AsyncClient)

    async def send_all():
        chats = [Conversation(claude, tools, model=MODEL) for _ in range(USERS)]
        await asyncio.gather(*(chat.asend("Go") for chat in chats))
        assert all(chat.messages[2]["content"][0]["content"] == "Refunded." for chat in chats)

    return send_all


def prepare_threads(tools):
    claude, pool = create_client(anthropic.Anthropic, httpx2.Client), ThreadPoolExecutor(USERS)
    return lambda: list(pool.map(lambda _: Conversation(claude, tools, model=MODEL).send("Go"), range(USERS)))


def main():
    with tempfile.TemporaryDirectory() as directory, run_postgres_server(durable=True) as postgres:
        journals = {
            "toolkit": None,
            "with SQLiteJournal": SQLiteJournal(Path(directory) / "calls.db"),
            "with PostgresJournal": PostgresJournal(postgres.conninfo),
        }
        for title, way in (("as tasks", prepare_tasks), ("on threads", prepare_threads)):
            works = {name: way(Dispatcher([refund], journal=journal)) for name, journal in journals.items()}
            compare_timings(f"{USERS:,} concurrent conversations, {title}", works, rounds=3)
