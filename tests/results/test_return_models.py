"""A return model inside a record or a container subclass selects the fields at its position."""

import json
import pickle
from collections.abc import Generator
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, PlainSerializer, create_model
from support.results import Member, Team, call_with_return_annotation

from toolkit._results.selection import build_filter

PUBLIC_FIELDS = {"name": "Ada"}
ALL_FIELDS = {"name": "Ada", "salary": 100}


class Employee(Member):
    salary: int


@dataclass
class MemberPage:
    items: "list[Member]"
    extra: dict


@dataclass
class GenericPage[T]:
    items: "list[T]"


@dataclass
class InheritedPage(GenericPage[Member]):
    pass


@dataclass
class ExportedPage:
    items: list[Member]

    def to_dict(self):
        return asdict(self)


@dataclass
class Department:
    head: Member
    parent: Department | None = None


class Entry[T](TypedDict):
    value: NotRequired[T]


class MemberEntry(Entry[Member]):
    score: int


class MemberPair(NamedTuple):
    member: Member
    details: dict


class MemberList(list[Member]):
    pass


class Headers(dict[str, str]):
    pass


def encode_with_annotation(annotation, value, **options):
    return json.loads(call_with_return_annotation(annotation, value, **options).content)


@pytest.mark.parametrize("member", [ALL_FIELDS, Employee(**ALL_FIELDS), SimpleNamespace(**ALL_FIELDS)])
@pytest.mark.parametrize(
    ("annotation", "create_value", "expected"),
    [
        (MemberPage, lambda m: MemberPage([m], ALL_FIELDS), {"items": [PUBLIC_FIELDS], "extra": ALL_FIELDS}),
        (MemberPage, lambda m: {"items": [m]}, {"items": [PUBLIC_FIELDS]}),
        (GenericPage[Member], lambda m: GenericPage([m]), {"items": [PUBLIC_FIELDS]}),
        (InheritedPage, lambda m: InheritedPage(iter([m])), {"items": [PUBLIC_FIELDS]}),
        (ExportedPage, lambda m: ExportedPage([m]), {"items": [PUBLIC_FIELDS]}),
        (
            list[InheritedPage | None],
            lambda m: [InheritedPage([m]), None],
            [{"items": [PUBLIC_FIELDS]}, None],
        ),
        (Member | InheritedPage, lambda m: InheritedPage([m]), {"items": [PUBLIC_FIELDS]}),
        (Member | InheritedPage, lambda m: m, PUBLIC_FIELDS),
        (Entry[Member], lambda m: {"value": m}, {"value": PUBLIC_FIELDS}),
        (MemberEntry, lambda m: {"value": m, "score": 1}, {"value": PUBLIC_FIELDS, "score": 1}),
        (MemberPair, lambda m: MemberPair(m, ALL_FIELDS), {"member": PUBLIC_FIELDS, "details": ALL_FIELDS}),
        (MemberPair, lambda m: (m, ALL_FIELDS), [PUBLIC_FIELDS, ALL_FIELDS]),
        (MemberList, lambda m: MemberList([m]), [PUBLIC_FIELDS]),
        (Member | Headers, lambda m: m, PUBLIC_FIELDS),
    ],
)
def test_return_model_inside_a_record_selects_the_fields(annotation, create_value, expected, member):
    assert encode_with_annotation(annotation, create_value(member)) == expected


def test_return_model_inside_a_recursive_record_applies_at_every_depth():
    department = None
    for _ in range(20):
        department = Department(ALL_FIELDS, department)
    content = call_with_return_annotation(Department, department).content
    assert content.count('"head":{"name":"Ada"}') == 20


def test_result_function_that_passes_on_a_record_keeps_its_return_model():
    page = InheritedPage([Employee(**ALL_FIELDS)])
    assert encode_with_annotation(InheritedPage, page, result=lambda page: page) == {"items": [PUBLIC_FIELDS]}


@pytest.mark.parametrize("value", [[ALL_FIELDS], InheritedPage(ALL_FIELDS), InheritedPage([{"salary": 100}])])
def test_value_that_does_not_match_the_record_is_an_error(value):
    outcome = call_with_return_annotation(InheritedPage, value)
    assert outcome.status == "error"
    assert "salary" not in outcome.content


def test_filter_of_a_recursive_record_can_be_sent_to_a_worker_process():
    return_filter = pickle.loads(pickle.dumps(build_filter(Department)))
    assert return_filter.fields["parent"].fields["head"].models == (Member,)


def test_encoder_of_a_subclass_does_not_override_the_declared_type_of_a_field():
    team = Team(lead=Employee(**ALL_FIELDS))
    assert encode_with_annotation(Team, team, encoders={Employee: ["salary"]})["lead"] == PUBLIC_FIELDS


def test_other_model_from_a_result_function_keeps_its_serializers():
    class Card(BaseModel):
        number: Annotated[str, PlainSerializer(lambda _: "****")] = "4111"

    assert encode_with_annotation(Member, ALL_FIELDS, result=lambda _: Card()) == {"number": "****"}


def test_list_subclass_with_an_undefined_item_type_is_sent():
    class Names(list["Undefined"]):  # noqa: F821
        pass

    assert encode_with_annotation(Names, Names(["Ada"])) == ["Ada"]


@dataclass(frozen=True, slots=True)
class RenamingPage:
    items: list[Member]
    lead: Member

    def to_dict(self):
        return {"data": {"members": self.items}, "owner": self.lead.model_dump()}


class RenamingPair(NamedTuple):
    members: dict[str, tuple[Member, dict]]

    def to_dict(self):
        return {"data": self.members}


@dataclass
class LinkedUnit:
    head: Member
    parent: LinkedUnit | None = None

    def to_dict(self):
        return {"manager": self.head, "director": self.parent.head}


each_member_form = pytest.mark.parametrize(
    "member", [ALL_FIELDS, Employee(**ALL_FIELDS), SimpleNamespace(**ALL_FIELDS)]
)


@each_member_form
@pytest.mark.parametrize("container", [list, tuple, iter])
def test_field_that_to_dict_moves_is_filtered(member, container):
    page = RenamingPage(container([member]), member)
    expected = {"data": {"members": [PUBLIC_FIELDS]}, "owner": PUBLIC_FIELDS}
    assert encode_with_annotation(RenamingPage, page) == expected
    assert page.lead is member


@each_member_form
def test_field_that_to_dict_of_a_named_tuple_moves_is_filtered(member):
    pair = RenamingPair({"one": (member, ALL_FIELDS)})
    assert encode_with_annotation(RenamingPair, pair) == {"data": {"one": [PUBLIC_FIELDS, ALL_FIELDS]}}


@each_member_form
def test_field_that_an_encoder_moves_is_filtered(member):
    encoders = {MemberPage: lambda page: {"data": page.items}}
    result = encode_with_annotation(MemberPage, MemberPage([member], {}), encoders=encoders)
    assert result == {"data": [PUBLIC_FIELDS]}


def test_field_that_to_dict_moves_is_filtered_inside_a_model():
    employee = Employee(**ALL_FIELDS)
    model = create_model("Holder", page=RenamingPage)(page=RenamingPage([employee], employee))
    expected = {"data": {"members": [PUBLIC_FIELDS]}, "owner": PUBLIC_FIELDS}
    assert encode_with_annotation(type(model), model) == {"page": expected}


def test_cyclic_record_with_to_dict_is_filtered():
    unit = LinkedUnit(ALL_FIELDS)
    unit.parent = LinkedUnit(ALL_FIELDS, unit)
    assert encode_with_annotation(LinkedUnit, unit) == {"manager": PUBLIC_FIELDS, "director": PUBLIC_FIELDS}


@pytest.mark.parametrize("items", [ALL_FIELDS, SimpleNamespace(**ALL_FIELDS), [{"salary": 100}]])
def test_mismatched_field_that_to_dict_moves_is_an_error(items):
    outcome = call_with_return_annotation(RenamingPage, RenamingPage(items, ALL_FIELDS))
    assert outcome.status == "error"
    assert "salary" not in outcome.content


class Failure(TypedDict):
    error: str


type MemberTree = Member | list[MemberTree] | dict[str, MemberTree]


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (MemberTree, [{"team": [ALL_FIELDS]}], [{"team": [PUBLIC_FIELDS]}]),
        (Generator[Member, Any, Any], [ALL_FIELDS], [PUBLIC_FIELDS]),
        (tuple[Member, dict] | tuple[None, str], (ALL_FIELDS, ALL_FIELDS), [PUBLIC_FIELDS, ALL_FIELDS]),
        (tuple[Member, dict] | tuple[None, str], (None, "Not found."), [None, "Not found."]),
        (Member | Failure, ALL_FIELDS, PUBLIC_FIELDS),
        (Member | Failure, {"error": "Not found.", "code": 4}, {"error": "Not found.", "code": 4}),
    ],
)
def test_return_model_next_to_other_types_selects_the_fields(annotation, value, expected):
    assert encode_with_annotation(annotation, value) == expected


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (tuple[Member, dict], (ALL_FIELDS, {}, {})),
        (list[Member] | Failure, ALL_FIELDS),
        (create_model("Profile", name=(str | None, None)), [ALL_FIELDS]),
    ],
)
def test_container_of_the_wrong_shape_is_an_error(annotation, value):
    outcome = call_with_return_annotation(annotation, value)
    assert outcome.status == "error"
    assert "salary" not in outcome.content


def test_model_in_extra_items_selects_fields():
    class MembersByRole(TypedDict, extra_items=Member):
        settings: dict

    value = {"settings": ALL_FIELDS, "owner": ALL_FIELDS}
    assert encode_with_annotation(MembersByRole, value) == {"settings": ALL_FIELDS, "owner": PUBLIC_FIELDS}
