"""examples/web_chat.py, under uvicorn."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest
from support.paths import ROOT
from support.processes import find_free_port, wait_for_port, wait_until

from toolkit.testing import FakeClaude, call, error, turn

pytestmark = pytest.mark.slow

ERROR_EVENT = {"type": "error", "message": "The reply failed. Try again."}
ERROR_DETAILS = "Organization org-4711 is disabled."


@contextmanager
def run_server(directory, *arguments, environment=None):
    port = find_free_port()
    command = [sys.executable, ROOT / "examples/web_chat.py", "--port", str(port), *arguments]
    with (
        open(directory / "server.log", "a") as log,
        subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            wait_for_port(port)
            with httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client:
                yield client
        finally:
            process.kill()


@contextmanager
def run_live_server(directory, fake):
    """Run with `--live`, against `fake` on loopback."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ANTHROPIC_")}
    with fake.serve() as base_url:
        environment |= {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": base_url}
        with run_server(directory, "--live", environment=environment) as client:
            yield client


@pytest.fixture(scope="module")
def shared_client(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("web-chat")) as client:
        yield client


def build_headers(user):
    return {"Authorization": f"Bearer token-{user}"}


def iter_events(client, user, conversation_id=1, **body):
    path = f"/conversations/{conversation_id}"
    with client.stream("POST", path, json=body, headers=build_headers(user)) as response:
        response.raise_for_status()
        for line in response.iter_lines():
            if line.startswith("data: "):
                yield json.loads(line.removeprefix("data: "))


def read_until(events, event_type):
    assert any(event["type"] == event_type for event in events)


def get_last_event(client, user, **request):
    return list(iter_events(client, user, **request))[-1]


def disconnect_during_call(client, user, call_id):
    events = iter_events(client, user, decisions={call_id: True})
    read_until(events, "call_progress")
    events.close()


def read_refunds(directory):
    path = directory / "web-chat/refunds.log"
    return path.read_text().splitlines() if path.exists() else []


def read_saved_conversation(directory):
    return json.loads((directory / "web-chat/customer-1.1.json").read_text())


def test_user_cannot_approve_call_of_another_user(shared_client):
    [first] = get_last_event(shared_client, 1, text="Refund 7")["pending"]
    [second] = get_last_event(shared_client, 2, text="Refund 8")["pending"]
    assert first["arguments"] == {"order": 7, "cents": 1990}
    assert get_last_event(shared_client, 2, decisions={first["id"]: True})["pending"] == [second]


def test_edit_cannot_select_order_of_another_user(shared_client):
    [pending] = get_last_event(shared_client, 1, conversation_id=2, text="Refund 7")["pending"]
    reply = get_last_event(shared_client, 1, conversation_id=2, decisions={pending["id"]: {"order": 8}})
    assert "This customer has no order 8." in reply["text"]


def test_declined_call_does_not_run(shared_client):
    [pending] = get_last_event(shared_client, 1, conversation_id=3, text="Refund 7")["pending"]
    events = iter_events(shared_client, 1, conversation_id=3, decisions={pending["id"]: False})
    assert [event["outcome"]["ran"] for event in events if "outcome" in event] == [False]


@pytest.mark.parametrize(
    ("headers", "body", "expected_status"),
    [
        pytest.param({}, {"text": "Hi"}, 401, id="no token"),
        pytest.param(build_headers(3), {"text": "Hi"}, 401, id="unknown token"),
        pytest.param(build_headers(1), {"text": " "}, 422, id="blank text"),
        pytest.param(build_headers(1), {"decisions": {"toolu_1": "yes"}}, 422, id="string decision"),
        pytest.param(build_headers(1), {"text": "Hi", "decisions": {}}, 422, id="text and decisions"),
        pytest.param(build_headers(1), {"decisions": {}}, 404, id="unknown conversation"),
    ],
)
def test_invalid_request_is_rejected_before_streaming(shared_client, headers, body, expected_status):
    assert shared_client.post("/conversations/4", json=body, headers=headers).status_code == expected_status


def test_approval_with_edit_runs_after_restart(tmp_path):
    with run_server(tmp_path) as client:
        [pending] = get_last_event(client, 1, text="Refund 7")["pending"]
    with run_server(tmp_path) as client:
        events = list(iter_events(client, 1, decisions={pending["id"]: {"cents": 500}}))
    event_types = {event["type"] for event in events}
    assert {"call_started", "call_progress", "call_finished", "text_delta"} <= event_types
    assert "Refunded 500 cents" in events[-1]["text"]
    assert "changed the input" in events[-1]["text"]
    assert read_refunds(tmp_path) == ["customer-1 7 500"]


def test_approval_repeated_after_disconnect_runs_call_once(tmp_path):
    with run_server(tmp_path) as client:
        [pending] = get_last_event(client, 2, text="Refund 8")["pending"]
        disconnect_during_call(client, 2, pending["id"])
        assert get_last_event(client, 2, decisions={pending["id"]: True})["status"] == "done"
        assert get_last_event(client, 2, text="Thanks")["text"] == "Which order shall I refund?"
        wait_until(lambda: read_refunds(tmp_path))
    assert read_refunds(tmp_path) == ["customer-2 8 1990"]
    assert "Traceback" not in (tmp_path / "server.log").read_text()


def test_server_killed_during_call_has_saved_that_call(tmp_path):
    with run_server(tmp_path) as client:
        [pending] = get_last_event(client, 1, text="Refund 7")["pending"]
        disconnect_during_call(client, 1, pending["id"])
    saved = read_saved_conversation(tmp_path)
    [result] = saved["messages"][-1]["content"]
    assert result["tool_use_id"] == pending["id"]
    assert not saved["pending"]
    with run_server(tmp_path) as client:
        assert get_last_event(client, 1, decisions={pending["id"]: True})["status"] == "done"
    assert read_refunds(tmp_path) == []


def test_concurrent_requests_run_call_once_and_lose_no_message(tmp_path):
    texts = [f"Hello {letter}" for letter in "abcdef"]
    with run_server(tmp_path) as client, ThreadPoolExecutor(len(texts)) as pool:
        [pending] = get_last_event(client, 1, text="Refund 7")["pending"]
        decisions = {pending["id"]: True}
        approvals = list(pool.map(lambda _: get_last_event(client, 1, decisions=decisions), texts))
        list(pool.map(lambda text: get_last_event(client, 1, text=text), texts))
    contents = [message["content"] for message in read_saved_conversation(tmp_path)["messages"]]
    assert {reply["text"] for reply in approvals} == {"The shop says: Refunded 1990 cents."}
    assert read_refunds(tmp_path) == ["customer-1 7 1990"]
    assert sorted(contents[4::2]) == texts


@pytest.mark.parametrize(
    "failure",
    [
        pytest.param(error(401, ERROR_DETAILS), id="status 401"),
        pytest.param(turn("It is", then=error(529, ERROR_DETAILS)), id="during the stream"),
    ],
)
def test_api_error_is_an_event_without_details_and_reply_is_resumable(tmp_path, failure):
    fake = FakeClaude(call("refund", order=7, cents=1990), failure, "It is refunded.")
    with run_live_server(tmp_path, fake) as client:
        [pending] = get_last_event(client, 1, text="Refund 7")["pending"]
        failed_events = list(iter_events(client, 1, decisions={pending["id"]: True}))
        resumed_events = list(iter_events(client, 1, decisions={}))
    assert failed_events[-1] == ERROR_EVENT
    assert ERROR_DETAILS not in json.dumps(failed_events + resumed_events)
    assert ERROR_DETAILS in (tmp_path / "server.log").read_text()
    assert resumed_events[-1]["text"] == "It is refunded."
    assert read_refunds(tmp_path) == ["customer-1 7 1990"]


def test_first_message_is_resumable_after_api_error(tmp_path):
    fake = FakeClaude(error(401, ERROR_DETAILS), "Hello.")
    with run_live_server(tmp_path, fake) as client:
        assert list(iter_events(client, 1, text="Hi")) == [ERROR_EVENT]
        assert get_last_event(client, 1, decisions={})["text"] == "Hello."
