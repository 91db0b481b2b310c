"""A chat server for two users, with server-sent events, as in docs/fastapi.md. Accepts --live and --port.

    alias chat="curl -N localhost:8000/conversations/1 -H 'Authorization: Bearer token-1' --json"
    chat '{"text": "Refund order 7"}'
    chat '{"decisions": {"toolu_…": {"cents": 500}}}'

Its state is in ./web-chat, and survives `kill -9`. Requires fastapi and uvicorn.
"""

import argparse
import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from weakref import WeakValueDictionary

import uvicorn
from anthropic import AsyncAnthropic
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.sse import EventSourceResponse
from pydantic import BaseModel, Field, StrictBool

from toolkit import Approve, Conversation, Dispatcher, Event, Registry, SQLiteJournal, ToolError, progress
from toolkit.testing import FakeClaude, call

USERS_BY_TOKEN = {"token-1": "customer-1", "token-2": "customer-2"}  # replace with your authentication
OWNERS_BY_ORDER = {7: "customer-1", 8: "customer-2"}
DATA_DIRECTORY = Path("web-chat")

logger = logging.getLogger(__name__)
router = APIRouter()
locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


class OrderService:
    def __init__(self, user: str) -> None:
        self.user = user

    def refund(self, order: int, cents: int) -> str:
        """Refund an order."""
        if OWNERS_BY_ORDER.get(order) != self.user:
            raise ToolError(f"This customer has no order {order}.")
        for step in ("Checking the order", "Contacting the bank"):
            progress(step)
            time.sleep(0.2)
        with open(DATA_DIRECTORY / "refunds.log", "a", encoding="utf-8") as log:
            print(self.user, order, cents, file=log)
        return f"Refunded {cents} cents."


class Message(BaseModel, extra="forbid"):
    text: str = Field(pattern=r"\S")


class Resumption(BaseModel, extra="forbid"):
    decisions: dict[str, StrictBool | dict[str, Any]]  # by call id; a dict approves with that edit


def get_current_user(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if credentials.credentials not in USERS_BY_TOKEN:
        raise HTTPException(401)
    return USERS_BY_TOKEN[credentials.credentials]


CurrentUser = Annotated[str, Depends(get_current_user)]
ConversationId = Annotated[int, Field(ge=1, lt=2**31)]


def write_atomically(path: Path, text: str) -> None:
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text(text, encoding="utf-8")
    temporary_path.replace(path)


def load_conversation(path: Path, client: AsyncAnthropic, tools: Dispatcher) -> Conversation:
    save = partial(write_atomically, path)
    if path.exists():
        return Conversation.from_json(path.read_bytes(), client, tools, save=save)
    return Conversation(client, tools, model="claude-opus-5-6", max_total_tokens=2_000_000, save=save)


async def lock_conversation(
    conversation_id: ConversationId, user: CurrentUser, request: Request
) -> AsyncGenerator[Conversation]:
    """Hold the conversation's lock until the response has ended."""
    path = DATA_DIRECTORY / f"{user}.{conversation_id}.json"
    async with locks.setdefault(path, asyncio.Lock()):
        yield load_conversation(path, request.app.state.claude, request.app.state.tools)


async def create_stream(
    body: Message | Resumption, chat: Annotated[Conversation, Depends(lock_conversation)], user: CurrentUser
) -> AsyncGenerator[Event]:
    if isinstance(body, Message):
        return chat.astream(body.text, context={"user": user})
    if not chat.messages:
        raise HTTPException(404, "There is no such conversation.")
    decisions = {
        call_id: Approve(decision) if isinstance(decision, dict) else decision
        for call_id, decision in body.decisions.items()
    }
    return chat.astream_resume(decisions, context={"user": user})


@router.post("/conversations/{conversation_id}", response_class=EventSourceResponse)
async def stream_reply(stream: Annotated[AsyncGenerator[Event], Depends(create_stream)]):
    try:
        async with aclosing(stream):
            async for event in stream:
                yield event.to_dict()
    except Exception:
        logger.exception("The reply failed.")
        yield {"type": "error", "message": "The reply failed. Try again."}


def create_app(client: AsyncAnthropic) -> FastAPI:
    DATA_DIRECTORY.mkdir(exist_ok=True)
    registry = Registry(inject=["user"], loaders={OrderService: OrderService})
    registry.add(OrderService.refund, types={"self": OrderService}, approval=True)
    app = FastAPI()
    app.state.claude = client
    app.state.tools = Dispatcher(registry, journal=SQLiteJournal(DATA_DIRECTORY / "journal.db"))
    app.include_router(router)
    return app


def generate_offline_reply(request: dict[str, Any]) -> str | dict[str, Any]:
    content = request["messages"][-1]["content"]
    if not isinstance(content, str):
        return f"The shop says: {content[0]['content']}"
    numbers = [int(word) for word in content.split() if word.isdecimal()]
    return call("refund", order=numbers[0], cents=1990) if numbers else "Which order shall I refund?"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--live", action="store_true")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    if not options.live:
        print("Offline: FakeClaude plays scripted replies. Pass --live to use Claude.", flush=True)
    client = AsyncAnthropic() if options.live else FakeClaude(*[generate_offline_reply] * 10_000).async_client
    uvicorn.run(create_app(client), host="127.0.0.1", port=options.port)
