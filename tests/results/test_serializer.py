import asyncio
import io
import itertools
import json
from collections import namedtuple
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

import pytest
from mcp import Client
from pydantic import BaseModel, Field, field_serializer
from support.calls import call_tool, make_tool_use
from support.results import (
    PNG,
    Member,
    Team,
    call_with_return_annotation,
    encode_json,
    encode_text,
    fetch_row,
)

from toolkit import Content, Dispatcher, Document, Image, Tool
from toolkit.mcp import mcp_server
from toolkit.sdk import runner_tools
from toolkit.testing import check


@dataclass
class Invoice:
    total: Decimal
    due: date


class Reading(BaseModel):
    level: float
    extra: Any = None


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ("é", "é"),
        ({"a": 1}, '{"a":1}'),
        (Invoice(Decimal("1.10"), date(2027, 1, 2)), '{"total":"1.10","due":"2027-01-02"}'),
        (None, "null"),
        ("", '""'),
        (" ", '" "'),
        ([], "[]"),
        ({"a": float("nan")}, '{"a":"NaN"}'),
        ([Reading(level=float("nan"))], '[{"level":"NaN","extra":null}]'),
        (Reading(level=1), '{"level":1.0,"extra":null}'),
        (b"\xff\x00", "[2 bytes of binary data, in base64] /wA="),
        ({"a": b"\xff\x00"}, '{"a":"[2 bytes of binary data, in base64] /wA="}'),
        ("a\ud83d", "a\ufffd"),
        ({"a\ud83d": ["\ud83d"]}, '{"a\ufffd":["\ufffd"]}'),
        ([{"type": "text", "text": "a"}], '[{"type":"text","text":"a"}]'),
        ([fetch_row()], '[{"a":1}]'),
        (range(2), "[0,1]"),
        (iter("ab"), '["a","b"]'),
    ],
)
def test_value_gives_the_expected_content(result, text):
    assert encode_text(result) == text


def test_list_under_the_limit_is_complete():
    assert json.loads(encode_text(list(range(15_000)))) == list(range(15_000))


def test_generators_are_drained_and_closed(dispatch):
    closed = []

    async def count_endlessly():
        try:
            for n in itertools.count():
                yield n
        finally:
            closed.append(True)

    (result,) = dispatch(
        Dispatcher([count_endlessly], max_result_chars=200), make_tool_use("count_endlessly")
    )
    assert result["content"].startswith("[0,1,2,3,4,")
    assert "stopped unfinished" in result["content"]
    assert closed


def test_images_and_documents_become_content_blocks(tmp_path):
    (tmp_path / "a.pdf").write_bytes(b"%PDF-1.7")
    blocks = encode_text(["Here:", Image(PNG), Document(tmp_path / "a.pdf"), Document("Text", title="T")])
    assert [b.get("source", {}).get("media_type") for b in blocks] == [
        None,
        "image/png",
        "application/pdf",
        "text/plain",
    ]
    raw_blocks = [{"type": "text", "text": " "}, {"type": "text", "text": "abc" * 100, "cache_control": {}}]
    (block,) = encode_text(Content(raw_blocks), max_result_chars=200)
    assert block.keys() == {"type", "text"}
    assert "of 300 characters" in block["text"]
    assert encode_text(Content([])) == "[]"
    with pytest.raises(ValueError, match="PNG"):
        Image(b"BM")


def test_code_execution_gets_text_only(dispatch):
    caller = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
    (result,) = dispatch(Dispatcher([Tool(lambda: Image(PNG), name="f")]), make_tool_use("f", caller=caller))
    assert result["content"] == "[image left out: only text fits here]"


@pytest.mark.parametrize(
    "result",
    [
        object(),
        Content([{"type": "video"}]),
        Content([{"type": "tool_reference"}, {"type": "image"}]),
    ],
)
def test_encoding_failure_reports_that_the_tool_ran(result):
    assert "did run" in call_tool(lambda: result, {}, name="f").content


class StoredMember(Member, extra="allow"):
    password_hash: str


ADA = StoredMember(name="Ada", password_hash="hunter2", other="hunter2")


@pytest.mark.parametrize(
    ("annotation", "result", "expected"),
    [
        (Member, ADA, {"name": "Ada"}),
        ("Member | None", ADA, {"name": "Ada"}),
        (Member | None, None, None),
        (Member, SimpleNamespace(name="Ada", password="hunter2"), {"name": "Ada"}),
        (Member, {"name": "Ada", "password": "hunter2"}, {"name": "Ada"}),
        (list["Member"], [ADA] * 50, [{"name": "Ada"}] * 50),
        (dict[str, list[Member]], {"a": [ADA]}, {"a": [{"name": "Ada"}]}),
        (Iterator[Member], iter([ADA]), [{"name": "Ada"}]),
        (tuple[Member, int], (ADA, 1), [{"name": "Ada"}, 1]),
        (Member | dict, {"error": "none"}, {"error": "none"}),
        (Team, Team(lead=ADA), {"lead": {"name": "Ada"}, "notes": None}),
        ("Undefined", {"a": 1}, {"a": 1}),
    ],
)
def test_return_model_selects_the_fields(annotation, result, expected):
    assert json.loads(call_with_return_annotation(annotation, result).content) == expected


def test_result_that_fails_return_model_validation_is_not_sent():
    outcome = call_with_return_annotation(Member, {"password": "hunter2"})
    assert outcome.status == "error"
    assert "did run" in outcome.content
    assert "hunter2" not in outcome.content


def test_result_function_applies_before_the_return_model():
    async def get_name(member):
        return {"who": member.name}

    assert call_with_return_annotation(Member, ADA, result=get_name).content == '{"who":"Ada"}'
    assert (
        call_with_return_annotation(list[Member], [ADA, ADA], result=lambda rows: rows[:1]).content
        == '[{"name":"Ada"}]'
    )
    assert call_with_return_annotation(str, "a", result=str.upper).value == "a"


class Money:
    cents = 150


class Euros(Money):
    pass


def test_encoders_apply_at_any_depth_and_to_subclasses(dispatch):
    result = {"a": [Euros()], "b": Team(lead=ADA, notes=[Euros()]), "c": [Decimal(1)] * 30}
    tool = Tool(lambda: result, name="f", encoders={Decimal: int, Member: lambda member: member.name})
    (outcome,) = dispatch(
        Dispatcher([tool], encoders={Money: lambda money: money.cents, Decimal: str}), make_tool_use("f")
    )
    assert json.loads(outcome["content"]) == {"a": [150], "b": {"lead": "Ada", "notes": [150]}, "c": [1] * 30}


def test_unknown_object_is_a_placeholder_without_its_repr(caplog):
    class Client:
        key = "hunter2"

        def __repr__(self):
            return "Client(hunter2)"

        def __str__(self):
            return repr(self)

    text = encode_text({"n": 1, "client": Client(), "error": ValueError("hunter2")})
    assert "[Client: " in text
    assert "[ValueError: " in text
    assert "hunter2" not in text
    assert "encoders={Client: function}" in caplog.text


class Masked(BaseModel):
    card: str
    scan: bytes

    @field_serializer("card", when_used="json")
    def mask_card(self, card):
        return "****"


class Aliased(BaseModel):
    user_id: int = Field(alias="userId")


class Unaliased(Aliased, serialize_by_alias=False):
    pass


@dataclass
class Connection:
    host: str
    _token: str = "hunter2"
    key: str = field(default="hunter2", repr=False)


class Configured(BaseModel, ser_json_inf_nan="strings", ser_json_bytes="hex", ser_json_timedelta="float"):
    level: float = float("nan")
    data: bytes = b"\xff"
    wait: timedelta = timedelta(seconds=1)


REDACTED_CONNECTION = {"host": "h", "_token": "[hidden]", "key": "[hidden]"}


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize(
    ("create_value", "expected"),
    [
        (
            lambda: Masked(card="4111", scan=b"\xff"),
            {"card": "****", "scan": "[1 bytes of binary data, in base64] /w=="},
        ),
        (Configured, {"level": "NaN", "data": "ff", "wait": 1.0}),
        (lambda: Aliased(userId=1), {"userId": 1}),
        (lambda: Unaliased(userId=1), {"user_id": 1}),
        (lambda: Connection("h"), REDACTED_CONNECTION),
        (
            lambda: Team(lead=ADA, notes=Connection("h")),
            {"lead": {"name": "Ada"}, "notes": REDACTED_CONNECTION},
        ),
        (lambda: {"at": namedtuple("Point", "x y")(1, 2)}, {"at": {"x": 1, "y": 2}}),
        (
            lambda: fetch_row("SELECT 1 AS id, 2 AS id, 'x' AS api_key"),
            {"id": 1, "id_2": 2, "api_key": "[hidden]"},
        ),
        (lambda: {"tags": map(str, range(2))}, {"tags": ["0", "1"]}),
        (lambda: {(1, 2): io.BytesIO("é".encode())}, {"1,2": "é"}),
    ],
)
def test_type_gives_the_same_json_in_short_and_long_lists(create_value, expected, count):
    assert encode_json([create_value() for _ in range(count * 5)]) == [expected] * count * 5


def test_circular_reference_is_a_placeholder():
    loop = {"a": 1}
    loop["self"] = [loop]
    assert "circular reference" in encode_text(loop)


def test_code_execution_caller_gets_unlabelled_json_and_its_type(dispatch):
    def list_members() -> list[Member]:
        return [ADA]

    tool = Tool(list_members, untrusted=True, allowed_callers=["code_execution_20260120"])
    assert tool.definition["description"].endswith("Returns JSON: [Member {name: string}]")
    caller = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
    assert (
        dispatch(Dispatcher([tool]), make_tool_use("list_members", caller=caller))[0]["content"]
        == '[{"name":"Ada"}]'
    )


def test_check_reports_an_unserializable_return_type():
    def get_prices() -> dict[str, list[Money | None]]: ...

    def list_finding_codes(tools):
        return [finding.code for finding in check(tools) if "result" in finding.code]

    assert list_finding_codes([get_prices]) == ["unencodable-result"]
    assert (
        list_finding_codes(Dispatcher([get_prices], encoders={Money: str}))
        == list_finding_codes([Tool(get_prices, result=len)])
        == []
    )


def test_mcp_client_and_sdk_runner_get_the_same_results():
    def get_member() -> Member:
        return ADA

    async def call_over_mcp():
        async with Client(mcp_server([get_member])) as client:
            return (await client.call_tool("get_member")).content[0].text

    assert asyncio.run(call_over_mcp()) == runner_tools([get_member])[0].call({}) == '{"name":"Ada"}'
