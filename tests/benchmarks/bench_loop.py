"""The CPU time of a long conversation. Responses are precomputed, so their cost is negligible."""

import itertools
import json
import time

import anthropic
import httpx2
from timing import compare_timings, measure_seconds

from toolkit import Conversation, Dispatcher

TURNS, SETTINGS = 100, {"model": "claude-opus-5-6", "max_tokens": 1000}


def look_up(reference: str, quantity: int = 1) -> str:
    """Count the units of a product."""
    return "Twelve units are ready to ship from the Paris warehouse. " * 4


def make_response_body(number):
    text = {"type": "text", "text": "I will look that up. " * 5}
    call = {
        "type": "tool_use",
        "id": f"toolu_{number}",
        "name": "look_up",
        "input": {"reference": f"REF-{number}"},
    }
    last, usage = number == TURNS - 1, {"input_tokens": 1, "output_tokens": 1}
    ending = (
        {"content": [text], "stop_reason": "end_turn"}
        if last
        else {"content": [text, call], "stop_reason": "tool_use"}
    )
    return json.dumps(
        {"id": "msg", "type": "message", "role": "assistant", "model": "m", "usage": usage, **ending}
    )


def main():
    replies, headers = (
        itertools.cycle(map(make_response_body, range(TURNS))),
        {"content-type": "application/json"},
    )
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=next(replies), headers=headers))
    client = anthropic.Anthropic(
        api_key="dummy", base_url="http://127.0.0.1:1", http_client=httpx2.Client(transport=transport)
    )
    dispatcher, sdk_tool = Dispatcher([look_up]), anthropic.beta_tool(look_up)

    def run_toolkit(save=None):
        chat = Conversation(client, dispatcher, max_turns=TURNS, save=save, **SETTINGS)
        assert chat.send("Go").status == "done"

    def run_sdk_runner():
        messages = [{"role": "user", "content": "Go"}]
        client.beta.messages.tool_runner(
            messages=messages, tools=[sdk_tool], thread=False, **SETTINGS
        ).until_done()

    def run_manual_loop():
        messages, tools = [{"role": "user", "content": "Go"}], [sdk_tool.to_dict()]
        while (
            message := client.messages.create(messages=messages, tools=tools, **SETTINGS)
        ).stop_reason == "tool_use":
            call = message.content[-1]
            result = {"type": "tool_result", "tool_use_id": call.id, "content": look_up(**call.input)}
            messages.append({"role": "assistant", "content": [block.to_dict() for block in message.content]})
            messages.append({"role": "user", "content": [result]})

    candidates = {
        "toolkit": run_toolkit,
        "toolkit with save=": lambda: run_toolkit(save=len),
        "anthropic": run_sdk_runner,
        "bare loop": run_manual_loop,
    }
    compare_timings(
        f"Own CPU in a {TURNS}-turn loop",
        candidates,
        measure=lambda work, _: measure_seconds(work, clock=time.process_time),
    )
