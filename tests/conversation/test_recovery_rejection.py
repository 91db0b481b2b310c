"""Which API errors start a recovery."""

import json
import threading
from contextlib import suppress
from typing import get_args

import anthropic
import httpx2
import pytest
from anthropic.types.shared import ErrorDetails
from support.bedrock import encode_chunk, encode_exception
from support.calls import MODEL
from support.conversations import ConversationHarness
from support.fake_api import ExtendedFakeClaude
from support.recovery import CODE_EXECUTION_TOOL, CONTAINER, dump_last_messages

from toolkit import Conversation, Tool
from toolkit.testing import call, error, turn


def test_rejection_in_first_stream_event_is_recovered(harness):
    rejection = turn(cut_after=0, then=error(404, "Container not found"))
    harness.start(turn("Ran.", container=CONTAINER), rejection, "Next.", tools=[CODE_EXECUTION_TOOL]).send()
    assert harness.send().text == "Next."
    assert "container" not in harness.fake.requests[-1]


def test_overloaded_error_in_stream_is_raised(harness):
    overloaded = turn(cut_after=0, then=error(529, "Container not found"))
    harness.start(
        turn("Ran.", container=CONTAINER), overloaded, overloaded, "Next.", tools=[CODE_EXECUTION_TOOL]
    ).send()
    for _ in range(2):
        with pytest.raises(anthropic.APIStatusError):
            harness.send()
    assert harness.send().notes == []
    assert harness.fake.requests[-1]["container"] == "container_1"


@pytest.mark.parametrize(
    "rejection",
    [
        error(400, "Your credit balance is too low to access the Anthropic API."),
        error(401, "invalid x-api-key"),
    ],
)
def test_account_error_is_raised_without_retry(harness, rejection):
    gate = threading.Event()
    slow = Tool(lambda: gate.wait(30), name="slow", background_after=0)
    try:
        harness.start(call("slow"), rejection, rejection, "Fine.", tools=[slow])
        for requests in (2, 3):
            with pytest.raises(anthropic.APIStatusError):
                harness.send(wait=False)
            assert len(harness.fake.requests) == requests
        reply = harness.send(wait=False)
    finally:
        gate.set()
    assert (reply.status, reply.notes) == ("running", [])


def fail_twice(harness, api_error):
    """The cause ends after two requests, so any retry of the second would succeed."""
    harness.start("Hello.", api_error, api_error, "Fine.", "Fine.").send("Remember this")
    with pytest.raises(anthropic.APIStatusError):
        harness.send("First")


@pytest.mark.parametrize("in_stream", [False, True])
def test_encryption_key_error_is_raised_and_omits_nothing(harness, in_stream):
    blocked = error(400, "The image store's key is blocked.", error_code="cmek_key_network_blocked")
    fail_twice(harness, turn(cut_after=0, then=blocked) if in_stream else blocked)
    with pytest.raises(anthropic.APIStatusError, match="key is blocked"):
        harness.send("Second")
    assert harness.send("Third").notes == []
    assert harness.fake.requests[-1]["messages"] == harness.chat.messages[:-1]


def test_unrecognized_error_code_is_ignored(harness):
    fail_twice(harness, error(400, "Something new", error_code="added_after_this_sdk"))
    assert harness.send("Second").text == "Fine."
    assert "First" not in dump_last_messages(harness)


@pytest.mark.slow
def test_only_error_codes_about_content_are_retried():
    detail_classes = get_args(get_args(ErrorDetails)[0])
    codes = {get_args(cls.model_fields["error_code"].annotation)[0] for cls in detail_classes}
    retried_codes = set()
    for code in codes:
        harness = ConversationHarness("send")
        api_error = error(400, "Error.", error_code=code)
        harness.start(
            *[lambda request, api_error=api_error: api_error if "First" in json.dumps(request) else "Fine."]
            * 9
        )
        with pytest.raises(anthropic.APIStatusError):
            harness.send("First")
        with suppress(anthropic.APIStatusError):
            harness.send("Second")
            retried_codes.add(code)
    compaction_codes = {code for code in codes if code.startswith("compaction_")} - {"compaction_unavailable"}
    assert retried_codes == compaction_codes | {
        "available_tools_limit_exceeded",
        "document_text_limit_exceeded",
        "file_expired",
        "image_dimensions_too_large",
        "media_download_failed",
        "media_processing_failed",
        "organization_media_urls_disabled",
        "organization_url_fetch_disabled",
        "request_body_too_large_after_decoding",
        "request_json_values_limit_exceeded",
        "tool_name_conflict",
        "tool_reference_unresolved",
    }


def start_on_bedrock(exception_type):
    """Bedrock reports an oversized request as an exception frame in a response with status 200."""
    fake = ExtendedFakeClaude(call("read_log"), "Done.")

    def handle(request):
        if len(request.content) > 15_000:
            frames = encode_exception(exception_type, "Input is too long for requested model.")
        else:
            body = json.loads(request.content) | {"stream": True}
            lines = fake.handle(httpx2.Request("POST", request.url, json=body)).content.splitlines()
            frames = b"".join(encode_chunk(line[6:]) for line in lines if line.startswith(b"data: "))
        return httpx2.Response(
            200, content=frames, headers={"content-type": "application/vnd.amazon.eventstream"}
        )

    client = anthropic.AnthropicBedrock(
        aws_access_key="dummy",
        aws_secret_key="dummy",
        aws_region="us-east-1",
        base_url="http://127.0.0.1:1",
        http_client=httpx2.Client(transport=httpx2.MockTransport(handle)),
    )
    return Conversation(client, [Tool(lambda: "line " * 4000, name="read_log")], model=MODEL)


def test_bedrock_validation_exception_in_stream_is_recovered():
    *_, reply = start_on_bedrock("validationException").stream("Go")
    assert reply.text == "Done."
    assert "too long" in reply.notes[0]


@pytest.mark.parametrize("exception_type", ["throttlingException", "modelStreamErrorException"])
def test_other_bedrock_exception_in_stream_is_raised(exception_type):
    with pytest.raises(anthropic.APIStatusError, match=exception_type):
        list(start_on_bedrock(exception_type).stream("Go"))
