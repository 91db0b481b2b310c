"""Redaction of results, error messages and the approver's view, and `reveal=`."""

import json
import logging
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any
from urllib.parse import urlparse, urlsplit

import pytest
from pydantic import BaseModel, Field, SerializeAsAny, field_serializer, model_serializer
from support.calls import call_tool, dispatch_sync, get_validation_error, make_echo_function, make_tool_use
from support.results import encode_json, fetch_row

from toolkit import Dispatcher, Tool, ToolError

PLACEHOLDER = "[hidden]"
STORED = {"name": "Ada", "password": "hunter2"}


@dataclass
class Account:
    password_hash: str = "hunter2"
    ssn: Annotated[str, Field(exclude=True)] = "hunter2"
    quoted: "Annotated[NotImported, Field(exclude=True)]" = "hunter2"  # noqa: F821
    pin: str = Field("hunter2", repr=False)


class Card(BaseModel):
    number: str = Field("hunter2", repr=False, serialization_alias="no")
    code: int = Field(123, exclude=True)


class Wallet(BaseModel):
    cards: Sequence[Card] = (Card(),)
    spare: Card = Card()
    settings: dict[str, str] = {"api_key": "hunter2"}

    @field_serializer("spare", mode="wrap")
    def wrapped(self, card, write):
        return {"card": write(card)}


class SerializedCard(Card):
    @model_serializer(mode="wrap")
    def wrapped(self, write):
        return [write(self)]


CARD = {"no": PLACEHOLDER, "code": PLACEHOLDER}


@pytest.mark.parametrize("count", [1, 60])
@pytest.mark.parametrize(
    "value, expected",
    [
        (STORED | {"_id": 1, "token": "t"}, {"name": "Ada", "password": PLACEHOLDER, "_id": 1, "token": "t"}),
        ({"Authorization": "Bearer x", "X-Api-Key": b"k"}, {"Authorization": PLACEHOLDER, "X-Api-Key": PLACEHOLDER}),
        ({"password": ["Too short."], "prior_authorization": "yes"},) * 2,
        (Account(pin="1"), dict.fromkeys(["password_hash", "ssn", "quoted", "pin"], PLACEHOLDER)),
        (Card(), CARD),
        (Wallet(), {"cards": [CARD], "spare": {"card": {"no": PLACEHOLDER}}, "settings": {"api_key": PLACEHOLDER}}),
        (SerializedCard(), [{"no": PLACEHOLDER}]),
        (fetch_row("SELECT 3 AS salt, 0.5 AS cost_per_token, NULL AS secret, 'x' AS token, 123456 AS otp"),
         {"salt": 3, "cost_per_token": 0.5, "secret": None, "token": PLACEHOLDER, "otp": PLACEHOLDER}),
    ],
)  # fmt: skip
def test_credential_or_private_field_is_redacted_at_any_result_size(value, expected, count):
    assert encode_json([value] * count) == [expected] * count


@pytest.mark.parametrize("parse", [urlparse, urlsplit])
@pytest.mark.parametrize(
    "url", ["postgres://app:hunter2@db", b"postgres://app:hunter2@db", "x://:a@hunter2@db"]
)
def test_parsed_url_has_no_password(parse, url):
    assert encode_json(parse(url))["netloc"] in ("app:***@db", ":***@db")


def test_cursor_is_redacted_as_a_database_row():
    db = sqlite3.connect(":memory:")
    assert encode_json(db.execute("SELECT 'x' AS token, 2 AS salt"))["rows"] == [[PLACEHOLDER, 2]]
    db.close()


def test_subclass_fields_are_sent_only_with_serialize_as_any():
    class Base(BaseModel):
        a: int = 1

    class Derived(Base):
        b: Decimal = Decimal(2)

    class Holder(BaseModel):
        declared: Base
        as_any: SerializeAsAny[Base]

    assert encode_json(Holder(declared=Derived(), as_any=Derived())) == {
        "declared": {"a": 1},
        "as_any": {"a": 1, "b": "2"},
    }


def test_revealed_field_is_sent_and_logged_once(caplog):
    caplog.set_level(logging.INFO)
    value = [STORED, Account(), Card(), fetch_row("SELECT 'x' AS token")]
    redacting = Tool(lambda: value, name="redacting")
    revealing = Tool(lambda: value, name="revealing", reveal=["password", "ssn", "code", "token"])
    dispatcher = Dispatcher([redacting, revealing])
    for _ in range(2):
        _, result = dispatch_sync(dispatcher, make_tool_use("redacting"), make_tool_use("revealing"))
    stored, account, card, row = json.loads(result["content"])
    assert (stored, account["ssn"], account["pin"], card["code"], row) == (
        STORED,
        "hunter2",
        PLACEHOLDER,
        123,
        {"token": "x"},
    )
    assert (
        caplog.text.count("add reveal=['password']") == caplog.text.count("revealing sends 'password'") == 1
    )


NAMES = ["name", "password"]


@dataclass
class Person:
    name: str = "Ada"
    password: str = "hunter2"


@pytest.mark.parametrize("count", [1, 60])
@pytest.mark.parametrize(
    "options, is_sent",
    [
        ({"result": lambda people: [{"name": p.name, "password": p.password} for p in people]}, False),
        ({"result": lambda people: [{name: getattr(p, name) for name in NAMES} for p in people]}, False),
        ({"encoders": {Person: lambda p: dict(name=p.name, password=p.password)}}, False),  # noqa: C408
        ({"encoders": {Person: NAMES}}, True),
        ({"reveal": True}, True),
        ({"result": lambda people: [vars(p) for p in people]}, False),
        (
            {"result": lambda people: [p for p in people if p.password != "password" and p.name != "name"]},
            False,
        ),
        ({"encoders": {Person: vars}}, False),
    ],
)
def test_only_reveal_or_an_encoder_name_list_sends_a_password(options, is_sent, count):
    expected = STORED if is_sent else STORED | {"password": PLACEHOLDER}
    assert encode_json([Person()] * count, **options) == [expected] * count


def test_encoder_name_list_does_not_reveal_nested_or_sibling_values():
    value = [Person(name=dict(STORED), password="new"), {"password": "other"}]
    assert encode_json(value, encoders={Person: NAMES}) == [
        {"name": {"name": "Ada", "password": PLACEHOLDER}, "password": "new"},
        {"password": PLACEHOLDER},
    ]


@dataclass
class Change:
    password: str
    note: str = field(default="")


@pytest.mark.parametrize(
    "annotation, sent, path",
    [
        (str, PLACEHOLDER, "x"),
        (str, json.dumps({"password": PLACEHOLDER}), "x"),
        (str, json.dumps({"tokens": [PLACEHOLDER]}, indent=2), "x"),
        (str, "postgresql://app:[hidden]@db", "x"),
        (str, "https://[hidden]@errors.test/42", "x"),
        (str, "/orders?api_key=[hidden]&page=2", "x"),
        (str, "import stripe\nKEY = 'sk_live_[hidden]'\n", "x"),
        (list[str], ["POSTGRES_PASSWORD=[hidden]"], "x[0]"),
        (list[Change], [{"password": "a"}] * 200 + [{"password": PLACEHOLDER}], "x[200].password"),
        (dict[str, Any], json.dumps({"password": PLACEHOLDER}), "x"),
    ],
)
def test_argument_with_the_placeholder_is_rejected(annotation, sent, path):
    assert f"- {path}" in get_validation_error(make_echo_function(annotation), {"x": sent})


@pytest.mark.parametrize(
    "text",
    ["It shows as [hidden] there.", "div[hidden]", "[hidden] { display: none }", 'querySelector("[hidden]")'],
)
def test_argument_that_only_mentions_the_placeholder_is_accepted(text):
    assert call_tool(make_echo_function(str), {"x": text}).status == "ok"


def test_bare_css_selector_is_accepted_by_a_selector_parameter():
    def count_elements(selector: str):
        return 0

    assert call_tool(count_elements, {"selector": "[hidden]"}).status == "ok"


@pytest.mark.heavy
def test_json_response_over_the_read_limit_is_redacted():
    from werkzeug import Response

    row = b'{"name": "ada", "password": "hun\\"ter2", "note": "' + b"x" * 1000 + b'"},'
    outcome = call_tool(
        Tool(lambda: Response(iter([b"[", *[row] * 11_000]), mimetype="application/json"), name="f"), {}
    )
    assert "ada" in outcome.content and "[hidden]" in outcome.content and "ter2" not in outcome.content


def test_function_that_reads_a_password_does_not_reveal_it():
    def copy_fields(account):
        account["name"] += "" if account["password"] else " (locked)"
        return account

    for options in ({"result": copy_fields}, {"encoders": {dict: copy_fields}}):
        assert encode_json({"name": "Ada", "password": "hunter2"}, **options)["password"] == "[hidden]"


def test_private_field_is_logged_with_its_reveal_option(caplog):
    @dataclass
    class Flow:
        created: str = field(repr=False)

    assert encode_json(Flow("today")) == {"created": "[hidden]"} and "reveal=['created']" in caplog.text


def test_error_message_with_a_json_body_is_redacted_as_data():
    def fail():
        body = {"env": [{"name": "DB_PASSWORD", "value": "hunter2"}], "password": ["Too short."]}
        raise ToolError(f"GET /x?api_key=abc failed: {json.dumps(body, indent=2)}")

    assert call_tool(fail, {}).content == (
        "GET /x?api_key=[hidden] failed: "
        '{"env":[{"name":"DB_PASSWORD","value":"[hidden]"}],"password":["Too short."]}'
    )


def test_result_function_that_copies_a_password_does_not_reveal_it():
    result = encode_json(dict(STORED), result=lambda user: {**user, "has_password": bool(user["password"])})
    assert result == {"name": "Ada", "password": PLACEHOLDER, "has_password": True}


def test_redaction_does_not_modify_the_returned_value():
    value = {"users": [dict(STORED)]}
    encode_json(value)
    assert value == {"users": [STORED]}


@pytest.mark.parametrize(
    ("name", "value", "reveal", "expected"),
    [
        ("password", "hunter2", (), PLACEHOLDER),
        ("password", "hunter2", ["password"], "hunter2"),
        ("url", "postgresql://app:pw@db", (), "postgresql://app:[hidden]@db"),
        ("command", 'login password="$(rm -r data)"', (), 'login password="$(rm -r data)"'),
    ],
)
def test_approver_sees_arguments_without_credentials_but_commands_in_full(name, value, reveal, expected):
    def connect(password: str = "", url: str = "", command: str = ""):
        return "ok"

    views = []

    def needs_approval(call):
        views.append(call.to_dict())
        return False

    call_tool(connect, {name: value}, reveal=reveal, approval=needs_approval)
    assert views[0]["arguments"][name] == expected


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding_count", [2, 3])
def test_repeatedly_encoded_json_is_redacted(encoding_count, indent):
    def encode_record(password):
        text = json.dumps([{"password": password}], indent=indent)
        for _ in range(encoding_count - 1):
            text = json.dumps(text)
        return text

    redacted = encode_json({"body": encode_record("hunter2")})["body"]
    assert "[hidden]" in get_validation_error(make_echo_function(str), {"x": redacted})
    for _ in range(encoding_count):
        redacted = json.loads(redacted)
    assert redacted == [{"password": "[hidden]"}]
