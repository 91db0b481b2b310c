"""Fixtures and assertion helpers for the recovery tests."""

import json


def dump_last_messages(harness):
    return json.dumps(harness.fake.requests[-1]["messages"])


USER_MESSAGE, ASSISTANT_MESSAGE = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Fine."}
CODE_EXECUTION_TOOL = {"type": "code_execution_20260120", "name": "code_execution"}
CONTAINER = {"id": "container_1", "expires_at": "2027-01-01T00:00:00Z"}


def count_strict_tools(request):
    return sum(bool(tool.get("strict")) for tool in request["tools"])
