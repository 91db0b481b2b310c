"""Real API traffic, replayed."""

import json

import anthropic
import httpx2
import pytest
from support.fake_api import ExtendedFakeClaude
from support.paths import SHARED

from toolkit import Conversation, Tool

RECORDINGS = sorted((SHARED / "recorded").glob("*.json"))
# These were rejected for reasons that no longer hold: both forms are accepted today.
OUTDATED = ("400-container-as-object", "400-document-result-file-source", "400-image-result-file-source")
parametrize_recordings = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)


def load_exchanges(path):
    return json.loads(path.read_text(encoding="utf-8"))["exchanges"]


def create_replay_client(exchange, requests):
    def respond(request):
        requests.append(json.loads(request.content))
        if exchange["sse"] is None:
            return httpx2.Response(200, json=exchange["response"])
        return httpx2.Response(
            200, text=exchange["sse"] + "\n\n", headers={"content-type": "text/event-stream"}
        )

    transport = httpx2.MockTransport(respond)
    return anthropic.Anthropic(
        api_key="dummy", base_url="http://127.0.0.1:1", http_client=httpx2.Client(transport=transport)
    )


def parse_message(exchange):
    """Return the message as the SDK's accumulator builds it."""
    if exchange["sse"] is None:
        return exchange["response"]
    with create_replay_client(exchange, []).beta.messages.stream(
        model="m", max_tokens=1, messages=[]
    ) as stream:
        return stream.get_final_message().to_dict(mode="json")


def omit_nulls(blocks):
    return [{key: value for key, value in block.items() if value is not None} for block in blocks]


def make_recording_tool(definition, log):
    schema = definition.get("input_schema", {"type": "object", "additionalProperties": True})
    name = definition["name"]
    return Tool.from_schema(
        name=name,
        description="d",
        input_schema=schema,
        handler=lambda input: log.append((name, input)),
        approval=False,
    )


@parametrize_recordings
def test_fake_returns_the_recorded_status(path):
    for exchange in [item for item in load_exchanges(path) if item["request"]]:
        # The recordings predate the API version that rejects sampling parameters.
        body = {key: value for key, value in exchange["request"].items() if key != "temperature"}
        response = ExtendedFakeClaude("Hi").handle(
            httpx2.Request("POST", "http://127.0.0.1:1/v1/messages", json=body)
        )
        assert response.status_code == (200 if path.stem in OUTDATED else exchange["status"]), response.text


@parametrize_recordings
@pytest.mark.filterwarnings("ignore")
def test_recorded_calls_run_and_turns_are_stored_unchanged(path):
    for exchange in [item for item in load_exchanges(path) if item["status"] == 200]:
        request, message, log, sent = exchange["request"] or {}, parse_message(exchange), [], []
        tools = [make_recording_tool(definition, log) for definition in request.get("tools", ())]
        earlier = request.get("messages", [{"role": "user", "content": "Hi"}])
        size = 64_000 if exchange["sse"] else 1000
        chat = Conversation(
            create_replay_client(exchange, sent),
            tools,
            model="m",
            messages=earlier,
            max_tokens=size,
            max_turns=1,
            betas=["b"],
        )
        chat._history.paused = True  # a recording may end in a paused turn
        chat.resume()
        calls = [
            (block["name"], block["input"]) for block in message["content"] if block["type"] == "tool_use"
        ]
        if message["stop_reason"] != "tool_use":
            assert log == []
        elif path.stem == "wrong-argument-name-then-retry":
            assert log == [item for item in calls if "ticker" not in item[1]]
        else:
            assert log == calls
        assert sent[0]["messages"] == earlier
        if message["stop_reason"] in ("tool_use", "end_turn", "pause_turn") and message["content"]:
            blocks = [block for block in message["content"] if block.get("text", "x").strip()]
            assert omit_nulls(chat.messages[len(earlier)]["content"]) == omit_nulls(blocks)
