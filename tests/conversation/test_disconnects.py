"""HTTP clients disconnect from a uvicorn server at random points of a streaming conversation."""

import asyncio
import json
import random
import socket
import time
from collections import Counter
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

import pytest
from support.calls import MODEL
from support.fake_api import ExtendedFakeClaude
from support.properties import SEEDS

from toolkit import Conversation, Dispatcher, SQLiteJournal, Tool
from toolkit.testing import call

CONVERSATION_COUNT = max(40 * SEEDS // 300, 1)
REQUESTS_PER_CONVERSATION = 8
CONCURRENT_CLIENTS = 3


class Session:
    """The server's state for one conversation. The seed fixes its choices, but not the thread schedule."""

    def __init__(self, seed, journal):
        self.random = random.Random(seed)
        self.lock = asyncio.Lock()
        self.fake = ExtendedFakeClaude(*[self.generate_turn] * 1000)
        self.paid_tickets, self.saved_texts, self.late_saves, self.errors = [], [], [], []
        self.active_request = None
        self.pending_ids = []
        self.disconnect_count = 0
        tools = [
            self.pay,
            Tool(self.pay, name="pay_with_approval", approval=True),
            Tool(self.pay, name="pay_in_parallel", parallel=True),
        ]
        self.tools = Dispatcher(tools, journal=journal)

    def pay(self, ticket: str):
        time.sleep(0.002)
        self.paid_tickets.append(ticket)
        time.sleep(0.002)
        return f"Paid {ticket}."

    def generate_turn(self, request):
        if self.random.random() < 0.3:
            return "Done."
        names = ["pay", "pay_with_approval", "pay_in_parallel"]
        names = self.random.choices(names, k=self.random.randint(1, 3))
        return ["Paying.", *(call(name, ticket=f"{self.random.getrandbits(64):016x}") for name in names)]

    def save(self, request, text):
        time.sleep(self.random.uniform(0, 0.02))
        if request is not self.active_request:
            self.late_saves.append(text)
        self.saved_texts.append(text)

    def load(self, client, **options):
        if self.saved_texts:
            return Conversation.from_json(self.saved_texts[-1], client, self.tools, **options)
        return Conversation(client, self.tools, model=MODEL, **options)

    def start_stream(self, request):
        save = partial(self.save, request)
        if self.random.random() < 0.5:
            save = partial(call_on_thread, save)
        chat = self.load(self.fake.async_client, save=save)
        if chat.messages and self.random.random() < (0.9 if self.pending_ids else 0.3):
            # After a disconnect, this repeats an approval that the server may have acted on.
            return chat.astream_resume(dict.fromkeys(self.pending_ids, True))
        return chat.astream("Go")

    async def stream_events(self):
        async with self.lock:
            self.active_request = request = object()
            try:
                async with aclosing(self.start_stream(request)) as events:
                    async for event in events:
                        yield json.dumps(event.to_dict()) + "\n"
            except Exception as error:
                self.errors.append(error)
            finally:
                self.active_request = None


async def call_on_thread(function, text):
    await asyncio.to_thread(function, text)


@asynccontextmanager
async def run_server(sessions):
    import uvicorn
    from fastapi import FastAPI
    from fastapi.responses import StreamingResponse

    app = FastAPI()

    @app.post("/{index}")
    async def respond(index: int):
        return StreamingResponse(sessions[index].stream_events())

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=30))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


async def read_until_disconnect(client, index, session, rng):
    """Read a random number of events, and disconnect after a random delay."""
    events_left = rng.randint(1, 6)
    async with client.stream("POST", f"/{index}") as response:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                async for line in response.aiter_lines():
                    event = json.loads(line)
                    if event["type"] == "reply":
                        session.pending_ids = [pending["id"] for pending in event["pending"]]
                        return
                    events_left -= 1
                    if events_left == 0:
                        timeout.reschedule(asyncio.get_running_loop().time() + rng.uniform(0, 0.015))
    session.disconnect_count += 1


async def run_clients(sessions):
    import httpx

    remaining_sessions = enumerate(sessions)

    async def run_client(client):
        for index, session in remaining_sessions:
            rng = random.Random(f"client {index}")
            for _ in range(REQUESTS_PER_CONVERSATION):
                await read_until_disconnect(client, index, session, rng)

    async with (
        run_server(sessions) as url,
        httpx.AsyncClient(base_url=url, trust_env=False, timeout=30) as client,
    ):
        await asyncio.gather(*(run_client(client) for _ in range(CONCURRENT_CLIENTS)))


def assert_session_is_consistent(session):
    assert session.errors == []
    assert session.late_saves == []
    assert session.fake.refusals == []
    assert set(Counter(session.paid_tickets).values()) <= {1}
    message_counts = [len(json.loads(text)["messages"]) for text in session.saved_texts]
    assert message_counts == sorted(message_counts)

    fake = ExtendedFakeClaude("Fine.")
    assert session.load(fake.client).send("Well?").text == "Fine."
    assert fake.refusals == []
    messages = [message for message in fake.requests[-1]["messages"] if isinstance(message["content"], list)]
    blocks = [block for message in messages for block in message["content"]]
    tickets = {block["id"]: block["input"]["ticket"] for block in blocks if block["type"] == "tool_use"}
    assert set(session.paid_tickets) <= set(tickets.values())
    for result in fake.results:
        ticket, text = tickets[result["tool_use_id"]], result["content"]
        if "Outcome unknown" not in text and "may have taken effect" not in text:
            assert (f"Paid {ticket}" in text) == (ticket in session.paid_tickets), text


@pytest.mark.slow
@pytest.mark.timeout(60 + 2 * CONVERSATION_COUNT)
def test_random_disconnects_leave_every_conversation_consistent(tmp_path):
    journal = SQLiteJournal(tmp_path / "calls.db")
    sessions = [Session(seed, journal) for seed in range(CONVERSATION_COUNT)]
    asyncio.run(run_clients(sessions))
    for session in sessions:
        assert_session_is_consistent(session)
    disconnect_count = sum(session.disconnect_count for session in sessions)
    call_count = sum(len(session.paid_tickets) for session in sessions)
    print(f"{len(sessions)} conversations, {disconnect_count} disconnects, {call_count} calls")
    assert disconnect_count >= len(sessions) // 2
    assert call_count >= len(sessions) // 2
