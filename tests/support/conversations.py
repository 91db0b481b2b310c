"""A scripted conversation harness."""

import asyncio

from support.calls import MODEL, Shop
from support.fake_api import ExtendedFakeClaude
from toolkit import (
    Conversation,
    Dispatcher,
    Tool,
)

BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
WEB_SEARCH_CALL = {
    "type": "server_tool_use",
    "id": "srvtoolu_1",
    "name": "web_search",
    "input": {"query": "q"},
}
WEB_SEARCH_RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
WEB_SEARCH_TOOL = {"type": "web_search_20260209", "name": "web_search"}


class ConversationHarness(Shop):
    """A shop, a scripted Claude, and a conversation driven through one of the four entry points."""

    def __init__(self, entry):
        super().__init__()
        self.entry, self.events, self.fake = entry, [], ExtendedFakeClaude()
        self.is_async = entry in ("asend", "astream")
        self.client = self.fake.async_client if self.is_async else self.fake.client

    def tools(self, approval=None, **options):
        web = Tool(lambda: "a page", name="fetch", untrusted=True, read_only=True)
        return Dispatcher(
            [Tool(self.refund, approval=approval), Tool(self.lookup, read_only=True), web], **options
        )

    def start(self, *script, tools=None, model=MODEL, **options):
        self.fake.script.extend(script)
        self.chat = Conversation(
            self.client, self.tools() if tools is None else tools, model=model, **options
        )
        return self

    def load(self, tools, saved=None, **options):
        self.chat = Conversation.from_json(saved or self.chat.to_json(), self.client, tools, **options)

    def send(self, text="Hello", **options):
        started = getattr(self.chat, self.entry)(text, **options)
        if self.entry.endswith("send"):
            return asyncio.run(started) if self.is_async else started
        self.events = asyncio.run(collect_events(started)) if self.is_async else list(started)
        return self.events[-1]

    def resume(self, *arguments, **options):
        if self.is_async:
            return asyncio.run(self.chat.aresume(*arguments, **options))
        return self.chat.resume(*arguments, **options)

    def can_continue(self):
        self.fake.script.append("Next.")
        return self.send("And now?").text == "Next." and not self.fake.refusals


async def collect_events(events):
    return [event async for event in events]
