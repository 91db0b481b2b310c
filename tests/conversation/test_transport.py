import asyncio
import json

import anthropic
import httpx2
import pytest
from support.bedrock import encode_chunk
from support.calls import MODEL, make_echo_function
from support.fake_api import ExtendedFakeClaude

from toolkit import Conversation, Tool
from toolkit.testing import call, thinking

AWS = {"aws_access_key": "dummy", "aws_secret_key": "dummy", "aws_region": "us-east-1"}
GOOGLE = {"access_token": "dummy", "region": "global", "project_id": "p"}


def create_cloud_transport(fake):
    def handle(request):
        if not request.url.path.endswith("invoke-with-response-stream"):
            return fake.handle(request)
        body = json.loads(request.content) | {"stream": True}
        lines = fake.handle(httpx2.Request("POST", request.url, json=body)).content.splitlines()
        frames = b"".join(encode_chunk(line[6:]) for line in lines if line.startswith(b"data: "))
        return httpx2.Response(
            200, content=frames, headers={"content-type": "application/vnd.amazon.eventstream"}
        )

    return httpx2.MockTransport(handle)


@pytest.mark.parametrize("options", [{}, {"max_tokens": 64_000}, {"betas": ["b"]}])
@pytest.mark.parametrize(
    "name", ["AnthropicBedrock", "AsyncAnthropicBedrock", "AnthropicVertex", "AsyncAnthropicVertex"]
)
def test_cloud_client_completes_call_with_standard_limits_and_caching(name, options):
    fake, is_async, is_aws = (
        ExtendedFakeClaude([thinking("a"), call("t0", x=1)], "Done."),
        "Async" in name,
        "Bedrock" in name,
    )
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=create_cloud_transport(fake))
    client = getattr(anthropic, name)(
        base_url="http://127.0.0.1:1", http_client=http, **(AWS if is_aws else GOOGLE)
    )
    chat = Conversation(
        client, [Tool(make_echo_function(int), name=f"t{n}") for n in range(30)], model=MODEL, **options
    )
    reply = asyncio.run(chat.asend("Go")) if is_async else chat.send("Go")
    assert reply.text == "Done."
    assert fake.results[0]["content"] == "[1]"
    assert sum("strict" in tool for tool in fake.requests[0]["tools"]) == 20
    assert "cache_control" in (fake.results[0] if is_aws else fake.requests[1])
    assert "cache_control" not in json.dumps(chat.messages)
