import asyncio
import json
import re

import pytest
from mcp import Client
from support.calls import dispatch_sync, make_tool_use

from toolkit import Dispatcher, Tool
from toolkit.mcp import mcp_server

RECORDS = [{"id": 1, "name": "Ada"}, {"name": "Bob", "id": 2}]
TABLE = {"columns": ["id", "name"], "rows": [[1, "Ada"], [2, "Bob"]]}


def make_dispatcher(value, **options):
    return Dispatcher([Tool(lambda: value, name="f")], tabular=True, **options)


def call_json(dispatcher, name="f", input=None, **fields):
    return json.loads(dispatch_sync(dispatcher, make_tool_use(name, input, **fields))[0]["content"])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (RECORDS, TABLE),
        ({"users": RECORDS, "next": "a"}, {"users": TABLE, "next": "a"}),
        ([{"team": RECORDS}], {"columns": ["team"], "rows": [[TABLE]]}),
        ([{"password": "hunter2"}], {"columns": ["password"], "rows": [["[hidden]"]]}),
        ([{"a": 1}, {"b": 2}], [{"a": 1}, {"b": 2}]),
        ([{"a": 1}, None], [{"a": 1}, None]),
        ([{}], [{}]),
        ([], []),
    ],
)
def test_list_of_records_with_the_same_keys_becomes_a_table(value, expected):
    assert call_json(make_dispatcher(value)) == expected


def test_tool_option_overrides_the_dispatcher():
    tools = [Tool(lambda: RECORDS, name="f", tabular=False)]
    assert call_json(Dispatcher(tools, tabular=True)) == RECORDS
    assert call_json(Dispatcher([Tool(lambda: RECORDS, name="f", tabular=True)])) == TABLE


def test_long_table_fills_the_limit_and_pages_continue_its_rows():
    records = [{"identifier": index, "password": "hunter2"} for index in range(5000)]
    dispatcher = make_dispatcher(records, max_result_chars=2000, paging=True)
    table = call_json(dispatcher)
    assert len(table["rows"]) > 100
    result_id = re.search(r"read_result\((\w+)", table["rows (shortened)"])[1]
    page = call_json(dispatcher, "read_result", {"result_id": result_id, "start_at": 4999})
    assert page == [[4999, "[hidden]"]]


def test_code_execution_caller_gets_records():
    caller = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
    assert call_json(make_dispatcher(RECORDS), caller=caller) == RECORDS


def test_mcp_client_gets_records():
    async def call_over_mcp():
        async with Client(mcp_server(make_dispatcher(RECORDS))) as client:
            return (await client.call_tool("f")).content[0].text

    assert json.loads(asyncio.run(call_over_mcp())) == RECORDS
