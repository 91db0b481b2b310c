"""Which fields of a model are serialized, and their keys."""

import email
import json
import sqlite3
import tempfile
from array import array
from collections import deque, namedtuple
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from http.cookies import SimpleCookie
from subprocess import CompletedProcess
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, NewType, TypedDict
from xml.etree import ElementTree

import msgspec
import pydantic
import pytest
import typing_extensions
from support.calls import call_tool
from support.results import Member, Team, call_with_return_annotation, encode_json, fetch_row

from toolkit import DefinitionError, Tool

REDACTED_LOGIN = {"api_key": "[hidden]"}
ADA, STORED = {"name": "Ada"}, {"name": "Ada", "pw": "hunter2"}


@dataclass
class Login:
    api_key: str = field(default="hunter2", repr=False)


@dataclass
class Holder:
    login: Any


@pydantic.dataclasses.dataclass
class Validated:
    login: Login


@dataclass
class Exporting:
    logins: list[Login]
    api_key: int = 7

    def to_dict(self):
        return {"data": asdict(self)}


class Camel(Login):
    def to_dict(self):
        return {"apiKey": self.api_key}


@dataclass
class Renamed:
    """Has the metadata that dataclasses-json stores for `config(field_name="k")`."""

    key: str = field(repr=False, metadata={"dataclasses_json": {"letter_case": lambda _: "k"}})

    def to_dict(self):
        return {"k": self.key}


class Plain:
    def __init__(self):
        self._token, self._items = "hunter2", [1]

    def to_dict(self):
        return {"_token": self._token, "items": self._items, "_id": 1}


class Text:
    def __init__(self, text):
        self.text = text

    def __str__(self):
        return self.text


class AwaitsToItself(Text):
    def __await__(self):
        yield from ()
        return self


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (Validated(Login()), {"login": REDACTED_LOGIN}),
        (Exporting([Login()]), {"data": {"logins": [REDACTED_LOGIN], "api_key": 7}}),
        (Camel(), {"apiKey": "[hidden]"}),
        (Renamed("hunter2"), {"k": "[hidden]"}),
        (Plain(), {"_token": "[hidden]", "items": [1], "_id": 1}),
        (Team(lead=ADA, notes=deque([Login()])), {"lead": ADA, "notes": [REDACTED_LOGIN]}),
        (Team(lead=ADA, notes=Holder(Login())), {"lead": ADA, "notes": {"login": REDACTED_LOGIN}}),
        (fetch_row("SELECT 1 AS _id"), {"_id": 1}),
        (namedtuple("Row", ["first name"], rename=True)("Ada"), {"_0": "Ada"}),
        ({1: "a", "1": "b"}, {"1": "a", "1_2": "b"}),
        (list(ElementTree.fromstring("<p><a x='1'>hello</a>after</p>")), ['<a x="1">hello</a>']),
        ([Text("<T>"), Text("<p>a</p>")], ["[Text: this kind of value can't be shown]", "<p>a</p>"]),
        (AwaitsToItself("1"), 1),
        (SimpleCookie("theme=dark"), {"theme": {"value": "dark"}}),
        (email.message_from_string("To: a\n\ncafé 日本"), {"headers": {"To": "a"}, "body": "café 日本"}),
        (CompletedProcess(["ls"], 0, "out"), {"returncode": 0, "stdout": "out", "stderr": None}),
    ],
)
def test_value_gives_the_expected_content(result, expected):
    assert encode_json(result) == expected


def test_private_field_that_an_export_renames_is_redacted():
    @dataclass
    class Account:
        name: str
        pin: str = field(repr=False)

        def to_dict(self):
            return {"n": self.name, "code": self.pin}

    assert encode_json(Account("Ada", "4921")) == {"n": "Ada", "code": "[hidden]"}


def test_credential_that_an_export_renames_is_redacted_and_a_cursor_is_not():
    @dataclass
    class Listing:
        password: str = "hunter2"
        token: str = "a1B2" * 8

        def to_dict(self):
            return {"code": self.password, "next_token": self.token}

    assert encode_json(Listing()) == {"code": "[hidden]", "next_token": "a1B2" * 8}


def test_struct_with_an_undefined_annotation_gives_its_fields():
    class Point(msgspec.Struct):
        x: NotImported  # noqa: F821

    assert encode_json(Point(1)) == {"x": 1}


@pytest.mark.parametrize(
    ("annotation", "result", "expected"),
    [
        (Member, STORED, ADA),
        (Member | None, None, None),
        (list[Member], [STORED], [ADA]),
        (dict[str, list[Member]], {"a": [STORED]}, {"a": [ADA]}),
    ],
)
def test_model_as_result_option_acts_as_a_return_annotation(annotation, result, expected):
    assert encode_json(result, result=annotation) == expected


def test_model_as_encoder_selects_the_fields():
    assert encode_json({"a": [SimpleNamespace(**STORED)]}, encoders={SimpleNamespace: Member}) == {"a": [ADA]}


@pytest.mark.parametrize("options", [{"result": list[dict]}, {"encoders": {Login: list[int]}}])
def test_container_without_a_model_is_rejected(options):
    with pytest.raises(DefinitionError, match="pydantic model"):
        encode_json([], **options)


def test_keys_stay_distinct_across_batches():
    assert len(encode_json(dict.fromkeys([*range(2000), *map(str, range(2000))], 0))) == 4000


class ErrorBody(TypedDict):
    error: str


@pytest.mark.parametrize(
    ("annotation", "result", "expected"),
    [
        (Member | str, STORED, ADA),
        (Member | list[Member], STORED, ADA),
        (Member | list[Member], [STORED], [ADA]),
        (Member | dict[str, Member], STORED, ADA),
        (list[Member] | dict[str, Any], [STORED], [ADA]),
        (list[Member] | ErrorBody, {"error": "none"}, {"error": "none"}),
        (list[Member | str], [STORED, "a"], [ADA, "a"]),
        (tuple[Member, int], (STORED, 3), [ADA, 3]),
        (tuple[Member, dict], (STORED, {"a": 1}), [ADA, {"a": 1}]),
        (tuple[Member, ...], (STORED, STORED), [ADA, ADA]),
    ],
)
def test_return_model_applies_inside_a_union_or_a_tuple(annotation, result, expected):
    assert json.loads(call_with_return_annotation(annotation, result).content) == expected


@pytest.mark.parametrize(
    ("annotation", "result"),
    [
        (list[Member], STORED),
        (list[Member], Holder("hunter2")),
        (list[Member], Team(lead=ADA, notes="hunter2")),
        (dict[str, Member], STORED),
        (dict[str, Member], [STORED]),
        (Member | str, [STORED]),
    ],
)
def test_container_of_the_wrong_type_is_an_error(annotation, result):
    outcome = call_with_return_annotation(annotation, result)
    assert outcome.status == "error"
    assert "hunter2" not in outcome.content


def test_return_model_filters_each_row_of_a_cursor():
    db = sqlite3.connect(":memory:")
    assert (
        call_with_return_annotation(list[Member], db.execute("SELECT 'Ada' AS name, 1 AS age")).content
        == '[{"name":"Ada"}]'
    )
    db.close()


class Computed(pydantic.BaseModel, extra="allow"):
    @pydantic.computed_field
    def login(self) -> Login:
        return Login()


def test_computed_and_extra_fields_are_redacted_like_declared_fields():
    assert (
        encode_json([Computed(more=Login())] * 40) == [{"more": REDACTED_LOGIN, "login": REDACTED_LOGIN}] * 40
    )
    assert encode_json(Team(lead=ADA, notes=Computed()))["notes"] == {"login": REDACTED_LOGIN}


def test_quoted_return_model_inside_annotated_selects_the_fields():
    def find_members() -> Annotated[list["Member"], "The members."]:
        return [STORED]

    assert json.loads(call_tool(find_members, {}).content) == [ADA]


def test_nested_model_uses_its_own_alias_config():
    class Inner(pydantic.BaseModel, serialize_by_alias=False):
        a: int = pydantic.Field(1, alias="A")

    class Outer(pydantic.BaseModel):
        inner: Inner = pydantic.Field(Inner(), alias="B")

    def find_members() -> Outer: ...

    assert encode_json([Outer()] * 40) == [{"B": {"a": 1}}] * 40
    description = Tool(find_members, allowed_callers=["code_execution_20260120"]).definition["description"]
    assert "{B?: Inner {a?: integer}}" in description


def test_encoders_apply_inside_a_pydantic_dataclass():
    outcome = call_tool(lambda: Validated(Login()), {}, name="f", encoders={Login: lambda login: "a login"})
    assert outcome.content == '{"login":"a login"}'


def test_long_list_nested_in_a_model_is_not_fully_serialized():
    serialized_numbers = []
    number = Annotated[int, pydantic.PlainSerializer(lambda n: serialized_numbers.append(n) or n)]
    item = pydantic.create_model("Item", n=number)
    page = pydantic.create_model("Page", items=list[item])
    report = pydantic.create_model("Report", page=page)(page=page(items=[item(n=1)] * 50_000))
    assert "of 50,000" in call_tool(lambda: report, {}, name="f", max_result_chars=1000).content
    assert len(serialized_numbers) < 1000


def test_newly_written_file_and_bytes_items_are_serialized_as_text():
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"report")
        assert encode_json({"file": file, "keys": iter([b"a:1", b"a b+c"])}) == {
            "file": "report",
            "keys": ["a:1", "a b+c"],
        }


MaskedText = Annotated[str, pydantic.PlainSerializer(lambda text: "****")]


class Card(typing_extensions.TypedDict):
    number: MaskedText


@pytest.mark.parametrize(
    "item, value",
    [
        (MaskedText, "4111"),
        (MaskedText | None, "4111"),
        (pydantic.SkipValidation[MaskedText], "4111"),
        (Card, {"number": "4111"}),
    ],
)
def test_masking_serializer_applies_inside_a_long_list(item, value):
    for wallet in (
        pydantic.create_model("Wallet", cards=list[item])(cards=[value] * 6000),
        pydantic.RootModel[list[item]]([value] * 6000),
    ):
        text = call_tool(lambda wallet=wallet: wallet, {}, name="f", hide=["wallet"]).content
        assert "****" in text
        assert "4111" not in text


@pytest.mark.filterwarnings("ignore:`json_encoders`")
def test_json_encoders_config_leaves_other_fields_redacted():
    config = pydantic.ConfigDict(json_encoders={int: str})
    assert encode_json(
        pydantic.create_model("M", __config__=config, n=int, login=Login)(n=1, login=Login())
    ) == {
        "n": "1",
        "login": REDACTED_LOGIN,
    }


@pytest.mark.parametrize("count", [1, 5001])
def test_long_and_short_lists_in_a_model_serialize_equally(count):
    class Public(pydantic.BaseModel):
        name: str

    class Private(Public):
        salary: int

    class Team(pydantic.BaseModel, ser_json_timedelta="float"):
        members: list[Public]
        waits: list[timedelta]

    team = Team(members=[Private(name="a", salary=1)] * count, waits=[timedelta(seconds=2)] * count)
    data = json.loads(call_tool(Tool(lambda: team, name="team"), {}).content)
    assert (data["members"][-1], data["waits"][-1]) == ({"name": "a"}, 2.0)


type ListOf[T] = list[T]
MemberView = NewType("MemberView", Member)


@pytest.mark.parametrize("annotation", [ListOf[Member], ListOf[MemberView], list[MemberView]])
def test_result_option_filters_through_a_generic_alias_or_new_type(annotation):
    assert encode_json([STORED | {"salary": 1}], result=annotation) == [ADA]


def test_encoder_filters_through_a_new_type():
    assert encode_json(SimpleNamespace(name="Ada", salary=1), encoders={SimpleNamespace: MemberView}) == ADA


def test_result_option_with_a_generic_dataclass_is_a_definition_error():
    @dataclass
    class Page[T]:
        items: list[T]

    with pytest.raises(DefinitionError, match="The option result must be"):
        Tool(lambda: None, name="list_members", result=Page[Member])


def test_credential_field_is_redacted_under_its_alias():
    class Connection(pydantic.BaseModel):
        password: str = pydantic.Field(serialization_alias="p")

    assert encode_json([Connection(password="hunter2")]) == [{"p": "[hidden]"}]


class WrappedModel(pydantic.BaseModel):
    content: Any

    @pydantic.model_serializer(mode="wrap")
    def wrap_fields(self, handler):
        return {"data": handler(self)}


class WrappedField(pydantic.BaseModel):
    content: Any

    @pydantic.field_serializer("content")
    def wrap_content(self, content):
        return {"data": content}


@pytest.mark.parametrize("model", [WrappedModel, WrappedField])
def test_database_row_inside_a_custom_serializer_is_redacted_as_a_row(model):
    row = fetch_row("SELECT 'A81K20' AS reset_token")
    assert '{"reset_token": "[hidden]"}' in json.dumps(encode_json(model(content=row)))


@pytest.mark.parametrize("model", [WrappedModel, WrappedField])
def test_nan_in_an_array_inside_a_custom_serializer_is_a_string(model):
    assert '["NaN"]' in json.dumps(encode_json(model(content=array("d", [float("nan")]))))


@dataclass
class MemberPage:
    items: "list[Member]"


class MemberEntry(TypedDict):
    page: MemberPage | None


class MemberPair(NamedTuple):
    member: Member
    score: int


class MemberList(list[Member]):
    pass


@pytest.mark.parametrize("cls", [MemberPage, MemberEntry, MemberPair, MemberList])
def test_result_class_that_contains_a_model_is_rejected(cls):
    with pytest.raises(DefinitionError, match="result"):
        Tool(fetch_row, result=cls)


def test_result_class_without_a_model_is_called():
    @dataclass
    class Count:
        value: int

    assert encode_json(3, result=Count) == {"value": 3}


class GeneratedField(pydantic.BaseModel):
    content: int

    @pydantic.field_serializer("content")
    def expand_content(self, content):
        return {"data": range(content)}


@pytest.mark.parametrize(
    "value",
    [WrappedModel(content=range(10**9)), WrappedField(content=range(10**9)), GeneratedField(content=10**9)],
)
def test_truncated_source_inside_a_custom_serializer_reports_its_total(value):
    assert "of 1,000,000,000 items" in json.dumps(encode_json(value, max_result_chars=400))


class AliasedAccount(pydantic.BaseModel):
    secret: bool = pydantic.Field(True, serialization_alias="isPrivate")
    api_key: str | None = pydantic.Field(None, serialization_alias="k")
    token: str = pydantic.Field("abcdefgh12345678", serialization_alias="t")


def test_aliased_field_follows_the_rule_for_its_name():
    assert encode_json(AliasedAccount()) == {"isPrivate": True, "k": None, "t": "[hidden]"}


@pytest.mark.parametrize("name", ["token", "t"])
def test_aliased_field_is_revealed_by_name_or_alias(name):
    assert encode_json(AliasedAccount(), reveal=[name])["t"] == "abcdefgh12345678"
