"""Redaction is the same in every container and for every status."""

import json
from copy import deepcopy
from dataclasses import make_dataclass

import httpx2
from hypothesis import given
from hypothesis import strategies as st
from support.calls import call_tool
from support.mock_api import make_mock_client, make_spec
from support.properties import make_settings

from toolkit import ToolError
from toolkit._results.redaction import Redactor
from toolkit.openapi import openapi_tools

CREDENTIAL_NAMES = ["password", "secret", "api_key", "accessToken"]
AMBIGUOUS_NAMES = ["token", "GITHUB_TOKEN", "cookie", "authorization"]
ORDINARY_NAMES = ["title", "next_token", "secretName"]
NAMES = st.sampled_from(CREDENTIAL_NAMES + AMBIGUOUS_NAMES + ORDINARY_NAMES)
VALUES = st.text("abcXYZ019", min_size=4, max_size=30).map("Q7".__add__)


def is_credential(name, value):
    return name in CREDENTIAL_NAMES or (name in AMBIGUOUS_NAMES and len(value) >= 16)


def make_containers(name, value):
    return {
        "dict": {name: value},
        "record": make_dataclass("Record", [name])(value),
        "pair": [(name, value)],
        "name and value": {"name": name, "value": value},
        "table": {"columns": ["id", name], "rows": [[1, value]]},
        "JSON string": json.dumps({name: value}),
        "nested JSON string": {"body": json.dumps([{"name": name, "value": value}], indent=2)},
    }


@make_settings(50)
@given(NAMES, VALUES)
def test_redaction_is_the_same_in_every_container(name, value):
    for kind, container in make_containers(name, value).items():
        content = call_tool(lambda: container, {}, name="get").content  # noqa: B023
        assert (value not in content) == is_credential(name, value), kind


@make_settings(50)
@given(NAMES, VALUES, st.sampled_from([200, 400, 401, 409]))
def test_redaction_is_the_same_for_every_status(name, value, status):
    body = [{name: value}, {"name": name, "value": value}]
    client, _ = make_mock_client(lambda request: httpx2.Response(status, json=body))
    content = call_tool(openapi_tools(make_spec(), client)["op"], {}).content
    assert content.count(value) == (0 if is_credential(name, value) else 2)


@make_settings(50)
@given(NAMES, VALUES)
def test_redaction_is_the_same_in_an_error_message(name, value):
    def fail():
        raise ToolError(f"Rejected: {json.dumps({name: value})}")

    assert (value not in call_tool(fail, {}).content) == is_credential(name, value)


KEYS = st.sampled_from(["id", "name", "value", "password", "token", "rows", "mysql://app:hunter2@db"])
LEAVES = st.sampled_from([None, 0, 4821, "Ada", "api_key", "--password", "k3j9x0q2m7v1z8w4", "password=a1"])
DATA = st.recursive(
    LEAVES,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYS, children, max_size=3),
    max_leaves=6,
)


@make_settings(200)
@given(st.lists(st.dictionaries(KEYS, DATA, max_size=3), min_size=1, max_size=2))
def test_redaction_by_column_equals_redaction_of_each_record(records):
    redact = Redactor(None).redact
    long_list = json.loads(json.dumps(records * 30))
    assert redact(long_list) == [redact(deepcopy(record)) for record in records] * 30
