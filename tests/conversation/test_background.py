"""Calls that outlive their turn."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
from support.conversations import WEB_SEARCH_CALL, WEB_SEARCH_RESULT, WEB_SEARCH_TOOL, ConversationHarness
from support.paths import ROOT
from support.processes import run_python, wait_until

from toolkit import Dispatcher, SQLiteJournal, Tool
from toolkit.testing import call, error, thinking, turn


class Jobs:
    """Each job blocks until the script releases it."""

    def __init__(self):
        self.release_events, self.started = defaultdict(threading.Event), []

    def build(self, name: str):
        self.started.append(name)
        assert self.release_events[name].wait(30)
        return f"built {name}"

    async def abuild(self, name: str):
        return await asyncio.to_thread(self.build, name)

    def create_tool(self, function=None, **options):
        return Tool(function or self.build, name="build", background_after=0.01, **options)

    def finish_before(self, name, step):
        return lambda request: self.release_events[name].set() or step


@pytest.fixture
def jobs():
    jobs = Jobs()
    yield jobs
    for event in jobs.release_events.values():
        event.set()


def get_results(harness):
    return [(block.get("status"), block["content"]) for block in harness.fake.results]


def get_statuses(harness):
    return [status for status, _ in get_results(harness)]


@pytest.mark.parametrize("kind", ["build", "abuild"])
def test_claude_continues_and_gets_the_late_result_after_wait(harness, jobs, kind):
    script = [
        [thinking("Hm"), call("build", name="a")],
        call("lookup"),
        jobs.finish_before("a", call("wait")),
        "Built.",
    ]
    reply = harness.start(*script, tools=[jobs.create_tool(getattr(jobs, kind)), harness.lookup]).send()
    assert (reply.status, reply.text, reply.notes, harness.fake.refusals) == ("done", "Built.", [], [])
    assert get_statuses(harness) == ["running", None, None, "completed"]
    assert get_results(harness)[-1][1] == "built a"
    assert len(harness.fake.requests[-1]["messages"][-1]["content"]) == 2


def test_call_that_ends_before_background_after_gets_an_ordinary_result(harness):
    harness.start(call("lookup"), "Done.", tools=[Tool(harness.lookup, background_after=30)]).send()
    assert get_results(harness) == [(None, "found")]


def test_send_waits_for_background_calls_and_labels_each_result(harness, jobs):
    script = [call("build", name="a"), call("build", name="b")], jobs.finish_before("b", "Started.")
    harness.start(*script, jobs.finish_before("a", "B is there."), "Both.", tools=[jobs.create_tool()])
    assert harness.send().text == "Both."
    assert len(harness.fake.requests) == 4
    assert get_results(harness)[2] == ("completed", '[The result of build {"name": "b"}]\nbuilt b')


def test_wait_tool_reports_a_timeout_or_that_nothing_runs(harness, jobs):
    script = call("wait"), call("build", name="a"), call("wait", timeout_seconds=0.01)
    harness.start(*script, jobs.finish_before("a", "Later."), "Built.", tools=[jobs.create_tool()]).send()
    assert [get_results(harness)[index][1] for index in (0, 2)] == [
        "No call is running.",
        "No call finished within 0.01 seconds.",
    ]


def test_send_without_wait_continues_while_a_call_runs(harness, jobs):
    harness.start(call("build", name="a"), "Started.", "Not yet.", "Built.", tools=[jobs.create_tool()])
    reply = harness.send(wait=False)
    assert (reply.status, reply.text, reply.running[0].arguments) == ("running", "Started.", {"name": "a"})
    assert harness.send("Well?", wait=False).text == "Not yet."
    assert harness.resume(wait=False).status == "running"
    jobs.release_events["a"].set()
    reply = harness.resume()
    assert (reply.status, reply.text, reply.running, harness.fake.refusals) == ("done", "Built.", [], [])


def test_late_result_precedes_the_user_text(harness, jobs):
    harness.start(call("build", name="a"), "Started.", "Built.", tools=[jobs.create_tool()]).send(wait=False)
    jobs.release_events["a"].set()
    wait_until(lambda: "built a" in harness.chat.to_json())
    while harness.send("Well?", wait=False).status == "running":
        harness.fake.script.append("Built.")
    assert [block["type"] for block in harness.fake.requests[-1]["messages"][-1]["content"]] == [
        "tool_result",
        "text",
    ]


def test_late_result_is_deferred_while_a_turn_is_paused(harness, jobs):
    def finish_job_and_pause(request):
        jobs.release_events["a"].set()
        wait_until(lambda: "built a" in harness.chat.to_json())
        return turn(WEB_SEARCH_CALL, stop_reason="pause_turn")

    harness.start(
        call("build", name="a"),
        finish_job_and_pause,
        [WEB_SEARCH_RESULT, "Found."],
        "Built.",
        tools=[jobs.create_tool(), WEB_SEARCH_TOOL],
    )
    assert harness.send().text == "Built."
    assert harness.fake.requests[2]["messages"][-1]["role"] == "assistant"


def test_untrusted_late_result_makes_later_calls_need_approval(harness, jobs):
    script = call("build", name="a"), jobs.finish_before("a", call("wait")), call("refund", amount=1)
    reply = harness.start(*script, tools=[jobs.create_tool(untrusted=True), harness.refund]).send()
    assert reply.status == "awaiting_approval"
    assert "outside content" in get_results(harness)[-1][1]


def test_timeout_applies_while_no_exchange_waits(jobs):
    harness = ConversationHarness("send").start(
        call("build", name="a"), "Started.", "Failed.", tools=[jobs.create_tool(timeout=0.3)]
    )
    harness.send(wait=False)
    wait_until(lambda: "Timed out" in harness.chat.to_json())
    jobs.release_events["a"].set()
    assert harness.resume().text == "Failed."
    assert get_statuses(harness) == ["running", "failed"]


def test_background_call_next_to_wait_starts_only_after_approval(harness, jobs):
    tools = [jobs.create_tool(approval=True)]
    harness.start(
        [call("build", name="a"), call("wait", timeout_seconds=0)],
        jobs.finish_before("a", "Ok."),
        "Built.",
        tools=tools,
    )
    pending = harness.send().pending
    assert len(pending) == 1
    assert jobs.started == []
    assert harness.resume({pending[0].id: True}).text == "Built."
    assert not harness.fake.refusals


@pytest.mark.parametrize("journalled", [False, True])
def test_running_call_is_not_run_again_after_loading(harness, jobs, tmp_path, journalled):
    journal = SQLiteJournal(tmp_path / "calls.db")
    tools = Dispatcher([jobs.create_tool(read_only=True)], journal=journal if journalled else None)
    id = (
        harness.start(call("build", name="a"), "Started.", "Over.", tools=tools)
        .send(wait=False)
        .running[0]
        .id
    )
    harness.load(tools)
    jobs.release_events["a"].set()
    wait_until(lambda: not journalled or "built a" in journal.get(id))
    assert harness.resume().text == "Over."
    wait_until(lambda: jobs.started)  # its thread may start late
    assert jobs.started == ["a"]
    assert ("built a" if journalled else "Outcome unknown") in get_results(harness)[-1][1]


KILLED_WORKER_SCRIPT = """
import os, sys, time
from support.conversations import ConversationHarness
from toolkit import Dispatcher, SQLiteJournal, Tool
from toolkit.testing import call
def build(name: str):
    time.sleep(60)
tools = Dispatcher([Tool(build, background_after=0)], journal=SQLiteJournal(sys.argv[1]))
harness = ConversationHarness("send").start(call("build", name="a"), "Started.", tools=tools)
harness.send(wait=False)
print(harness.chat.to_json(), flush=True)
os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_call_of_a_killed_worker_is_reported_as_failed(jobs, tmp_path):
    command = [sys.executable, "-c", KILLED_WORKER_SCRIPT, tmp_path / "calls.db"]
    saved, harness = (
        subprocess.run(command, capture_output=True, cwd=ROOT / "tests").stdout,
        ConversationHarness("send"),
    )
    harness.load(Dispatcher([jobs.create_tool()], journal=SQLiteJournal(tmp_path / "calls.db")), saved)
    assert harness.can_continue()
    assert get_statuses(harness) == ["running", "failed"]
    assert jobs.started == []


@pytest.mark.parametrize("message", ["status: Extra inputs are not permitted", "Something new"])
@pytest.mark.parametrize("rejected_status", ["running", "completed"])
def test_calls_block_after_the_api_rejects_a_background_result(harness, jobs, rejected_status, message):
    def respond(request):
        jobs.release_events["a"].set()
        return (
            error(400, message)
            if f'"status": "{rejected_status}"' in json.dumps(request)
            else [thinking("Hm"), "Fine."]
        )

    reply = harness.start(call("build", name="a"), *[respond] * 3, tools=[jobs.create_tool()]).send()
    assert "block from now on" in " ".join(reply.notes)
    assert get_results(harness) == [(None, "built a")]
    harness.load([jobs.create_tool()])
    harness.chat.set_tools([jobs.create_tool()])
    assert harness.send().status == "done" if harness.fake.script else harness.can_continue()
    assert len(harness.fake.requests[-1]["tools"]) == 1
    assert not harness.fake.refusals


def test_call_of_a_removed_tool_is_sent_as_an_ordinary_call(harness, jobs):
    harness.start(call("build", name="a"), "Started.", tools=[jobs.create_tool()]).send(wait=False)
    harness.chat.set_tools([harness.lookup])
    jobs.release_events["a"].set()
    assert harness.can_continue()
    assert get_results(harness) == [(None, "built a")]


def test_call_blocks_on_a_model_without_background_calls(harness, jobs):
    threading.Timer(0.1, jobs.release_events["a"].set).start()
    harness.start(
        call("build", name="a"), "Built.", tools=[jobs.create_tool()], model="respond-haiku-4-5"
    ).send()
    assert get_results(harness) == [(None, "built a")]
    assert len(harness.fake.requests[0]["tools"]) == 1


@pytest.mark.parametrize(
    "tools, result, message",
    [
        (["build"], {"status": "running"}, "needs an entry for the wait tool"),
        (["wait"], {"status": "running"}, "custom tool that the request defines"),
        (["build", "wait"], {"status": "failed", "is_error": True}, "together"),
    ],
)
def test_fake_rejects_invalid_background_results(jobs, tools, result, message):
    definitions = {"build": jobs.create_tool().definition, "wait": {"type": "wait_20261101", "name": "wait"}}
    sent = [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": [call("build") | {"id": "toolu_1"}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "x", **result}],
        },
    ]
    with pytest.raises(anthropic.BadRequestError, match=message):
        request = {"model": "respond-opus-5-6", "max_tokens": 9, "messages": sent}
        ConversationHarness("send").client.messages.create(
            **request, tools=[definitions[name] for name in tools]
        )


def test_call_is_audited_though_its_conversation_was_saved_and_dropped(jobs):
    harness, seen = ConversationHarness("send"), []
    tools = Dispatcher([jobs.create_tool()], on_result=lambda call, outcome: seen.append(outcome.content))
    assert (
        harness.start(call("build", name="a"), "Started.", tools=tools).send(wait=False).status == "running"
    )
    harness.load(tools)
    jobs.release_events["a"].set()
    wait_until(lambda: seen == ["built a"])


@pytest.mark.parametrize("replacement", ["build", "other"])
def test_queued_call_keeps_its_function_when_the_tools_change(jobs, replacement):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(jobs.release_events["pool"].wait, 30)
        tools = Dispatcher([jobs.create_tool(approval=True)], executor=pool)
        harness = ConversationHarness("send").start(
            call("build", name="a"), "Started.", "Soon.", "Built.", tools=tools
        )
        harness.resume({harness.send().pending[0].id: True}, wait=False)
        harness.chat.set_tools([Tool(lambda name: "replaced", name=replacement, background_after=0)])
        threading.Timer(
            0.1, lambda: (jobs.release_events["a"].set(), jobs.release_events["pool"].set())
        ).start()
        harness.send()
    assert get_results(harness)[-1][1] == "built a"


EXITING_SCRIPT = """
import asyncio, time
from support.conversations import ConversationHarness
from toolkit import Tool
from toolkit.testing import call
def plain(seconds: float):
    time.sleep(seconds)
    print("finished")
async def awaited(seconds: float):
    await asyncio.sleep(seconds)
    await asyncio.to_thread(print, "finished")
tool = Tool({function}, name="job", background_after=0, timeout={timeout})
ConversationHarness("{entry}").start(call("job", seconds={seconds}), "Started.", tools=[tool]).send(wait=False)
"""


@pytest.mark.parametrize(
    "entry, function, timeout, seconds, printed",
    [
        ("send", "awaited", None, 0.5, "finished\n"),
        ("asend", "awaited", None, 0.5, "finished\n"),
        ("send", "plain", 60, 0.5, "finished\n"),
        ("send", "plain", 0.5, 600, ""),
        ("asend", "awaited", 0.5, 600, ""),
    ],
)
@pytest.mark.slow
def test_at_a_normal_exit_a_call_finishes_or_times_out(entry, function, timeout, seconds, printed):
    code = EXITING_SCRIPT.format(entry=entry, function=function, timeout=timeout, seconds=seconds)
    finished = run_python("-c", code, cwd=ROOT / "tests")
    assert (finished.stdout, finished.stderr) == (printed, "")


def test_text_saved_from_another_thread_loads_and_continues():
    calls = [call("job", n=n) for n in range(20)]
    tools = [Tool(lambda n: time.sleep(n / 5000), name="job", background_after=0)]
    harness, saved = (
        ConversationHarness("send").start(*[calls] * 5, *["Done."] * 200, tools=tools, max_turns=200),
        set(),
    )
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(harness.send)
        while not sending.done():
            saved.add(harness.chat.to_json())
    sys.setswitchinterval(interval)
    assert sending.result().status == "done"
    for text in list(saved)[:20]:
        harness.fake.script.clear()
        harness.load(tools, text)
        assert harness.can_continue()
        assert "earlier call" not in json.dumps(harness.fake.requests[-1])


def test_late_result_survives_a_recovery_that_a_529_interrupts_with_a_server_call_open(harness, jobs):
    paused = turn(WEB_SEARCH_CALL, stop_reason="pause_turn")
    rejection = jobs.finish_before("a", error(400, "This model does not support the wait tool."))
    script = [call("build", name="a"), paused, rejection, error(529), [WEB_SEARCH_RESULT, "Found."], "Built."]
    with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
        harness.start(*script, tools=[jobs.create_tool(), WEB_SEARCH_TOOL]).send()
    assert harness.resume().text == "Built."
    assert harness.fake.refusals == []
    assert harness.fake.requests[4]["messages"] == harness.fake.requests[2]["messages"]
    assert get_results(harness)[1:] == [("completed", "built a")]
    assert jobs.started == ["a"]


def test_rejected_background_calls_do_not_report_the_wait_tool_as_changed(harness, jobs):
    reply = harness.start(
        error(400, "The wait tool is not supported"), "Done.", tools=[jobs.create_tool()]
    ).send()
    assert reply.notes == ["The API rejected background calls, so slow calls block from now on."]
