"""The job that a request body specifies: Claude's calls, and the tool options."""

import threading

from django.db import transaction

from toolkit import Conversation, Dispatcher, Tool
from toolkit.testing import FakeClaude, call

from . import services

MODEL = "claude-opus-5-6"


class Job:
    """
    Args:
        calls: The name and input of each call, all in one response.
        kind: "plain" or "async" tools.
        options: For every `Tool`.
        wrap: Whether to use `wrap=[transaction.atomic]`.
        hold: Keep the tools waiting until a later request releases them.
    """

    def __init__(self, calls, kind="plain", options={}, wrap=False, is_blocked=False):
        self.calls = calls
        self.is_blocked = is_blocked
        self.in_background = "background_after" in options
        self.gate = threading.Event()
        self.outcomes = {}

        service = {"plain": services.Plain, "async": services.Async}[kind](self.gate)
        names = sorted({name for name, _ in calls})
        tools = [Tool(getattr(service, name), **options) for name in names]
        self.dispatcher = Dispatcher(tools, wrap=[transaction.atomic] * wrap, on_result=self._record_outcome)

    def _record_outcome(self, call, outcome):
        self.outcomes[call.id] = outcome

    def run(self):
        """Return the result that Claude receives for each call."""
        if not self.in_background:
            self._open_gate()
            return self._summarize_results(self.dispatcher.dispatch(self._make_response())["content"])
        chat = Conversation(self._make_fake_claude().client, self.dispatcher, model=MODEL)
        chat.send("Go on", wait=False)
        if self.is_blocked:
            return []
        self._open_gate()
        chat.resume()
        return self._summarize_background_results()

    async def arun(self):
        if not self.in_background:
            self._open_gate()
            response_data = await self.dispatcher.adispatch(self._make_response())
            return self._summarize_results(response_data["content"])
        chat = Conversation(self._make_fake_claude().async_client, self.dispatcher, model=MODEL)
        await chat.asend("Go on", wait=False)
        if self.is_blocked:
            return []
        self._open_gate()
        await chat.aresume()
        return self._summarize_background_results()

    def _open_gate(self):
        if not self.is_blocked:
            self.gate.set()

    def _make_response(self):
        blocks = [
            {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": input}
            for number, (name, input) in enumerate(self.calls)
        ]
        return {"stop_reason": "tool_use", "content": blocks}

    def _make_fake_claude(self):
        """The script has one extra reply per call, because background results may arrive separately."""
        blocks = [call(name, **input) for name, input in self.calls]
        return FakeClaude(blocks, "Started.", *["Done."] * len(blocks))

    def _summarize_results(self, results):
        return [
            {
                "content": result["content"],
                "is_error": result.get("is_error", False),
                "exception": repr(self.outcomes[result["tool_use_id"]].exception),
            }
            for result in results
        ]

    def _summarize_background_results(self):
        """Return the results in completion order."""
        return [
            {
                "content": outcome.content,
                "is_error": outcome.status != "ok",
                "exception": repr(outcome.exception),
            }
            for outcome in self.outcomes.values()
        ]
