"""Scripted conversations, and a mock Messages API that replays one and prices each request."""

import difflib
import json
from collections.abc import Callable
from dataclasses import dataclass

import httpx2

SEARCH_RESULT_COUNT = 5  # The API's default.


@dataclass(frozen=True)
class Question:
    """A user message, and the model's turns. Each turn maps tool names to their arguments."""

    text: str
    turns: list[dict[str, dict]]
    answer: str


@dataclass(frozen=True)
class PeerTool:
    """A function for a peer. Without `input_schema`, the peer derives the definition from the function."""

    function: Callable
    name: str
    description: str | None = None
    input_schema: dict | None = None


@dataclass(frozen=True)
class Task:
    title: str
    system: str
    toolkit_tools: object
    peer_tools: list[PeerTool]
    cold_questions: list[Question]
    warm_questions: list[Question]
    has_user_breakpoint: bool = False


class ScriptedAPI:
    """Replays `questions`. If a turn calls a deferred tool that is not loaded, it searches first."""

    def __init__(self, questions, cache):
        self.cost = 0
        self.remaining_turns = [
            (question, calls) for question in questions for calls in [*question.turns, {}]
        ]
        self._cache = cache
        self._found_names = set()

    def handle_request(self, http_request):
        request = json.loads(http_request.content)
        check_tool_results(request)
        content = self._build_content(request["tools"])
        self.cost += self._cache.price_exchange(request, content)
        self.remaining_turns.pop(0)
        return httpx2.Response(200, json=self._build_message(request["model"], content))

    def _build_message(self, model, content):
        return {
            "id": f"msg_{len(self.remaining_turns)}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": "tool_use" if content[-1]["type"] == "tool_use" else "end_turn",
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }

    def _build_content(self, definitions):
        question, calls = self.remaining_turns[0]
        if not calls:
            return [{"type": "text", "text": question.answer}]
        # The libraries differ on whether a name keeps the hyphens of an operation id.
        tools = {tool["name"].replace("-", "_"): tool for tool in definitions}
        content = [{"type": "text", "text": "I will look that up."}]
        deferred_names = {name for name, tool in tools.items() if tool.get("defer_loading")}
        unloaded_names = deferred_names - self._found_names
        if unloaded_names & calls.keys():
            content += self._build_search(tools, unloaded_names)
        for name, arguments in calls.items():
            call_id = f"toolu_{len(self.remaining_turns)}_{name}"
            content.append(
                {"type": "tool_use", "id": call_id, "name": tools[name]["name"], "input": arguments}
            )
        return content

    def _build_search(self, tools, unloaded_names):
        names = self._select_search_results(unloaded_names)
        self._found_names.update(names)
        call_id = f"srvtoolu_{len(self.remaining_turns)}"
        query = {"query": names[0].replace("_", " ")}
        references = [{"type": "tool_reference", "tool_name": tools[name]["name"]} for name in names]
        result = {"type": "tool_search_tool_search_result", "tool_references": references}
        return [
            {"type": "server_tool_use", "id": call_id, "name": "tool_search_tool_bm25", "input": query},
            {"type": "tool_search_tool_result", "tool_use_id": call_id, "content": result},
        ]

    def _select_search_results(self, unloaded_names):
        """Return the next tools that the script calls, then those with the most similar names."""
        required = [name for _, calls in self.remaining_turns for name in calls if name in unloaded_names]
        similar = difflib.get_close_matches(required[0], unloaded_names, SEARCH_RESULT_COUNT, cutoff=0)
        return list(dict.fromkeys(required + similar))[:SEARCH_RESULT_COUNT]


def check_tool_results(request):
    """An error result is shorter than a real one, so it would understate the cost."""
    for block in request["messages"][-1]["content"]:
        if isinstance(block, dict) and block.get("is_error"):
            raise AssertionError(f"A scripted tool call failed: {block}")
