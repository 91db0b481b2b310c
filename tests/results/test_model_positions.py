"""Each position inside a model's field sends the fields of the class that is declared there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypedDict

import pytest
from pydantic import BaseModel, PlainSerializer, create_model, model_serializer, model_validator
from support.results import Member, encode_json


class Employee(Member):
    salary: int


class Review(TypedDict):
    author: Member
    subject: Employee
    details: Any


class Pair(NamedTuple):
    author: Member
    subject: Employee


@dataclass
class Note:
    author: Member
    details: Any
    parent: Note | None = None


class WrappedModel(BaseModel):
    @model_serializer(mode="wrap")
    def dump_fields(self, handler):
        return handler(self)


class Node(WrappedModel):
    child: Node | int = 1

    @model_validator(mode="after")
    def validate_node(self):
        return self


type Tree = list[Tree] | Member
type MaskedMember = Annotated[Member, PlainSerializer(lambda _: "masked")]

ADA = Employee(name="Ada", salary=100)


@pytest.mark.parametrize("base", [BaseModel, WrappedModel])
@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (tuple[Member, Employee], (ADA, ADA)),
        (tuple[Member, Any], (ADA, ADA)),
        (Sequence[tuple[Member, Employee]], ((ADA, ADA), (ADA, ADA))),
        (Member | Employee, ADA),
        (Member | list[Employee], ADA),
        (list[Member] | Employee, [ADA]),
        (list[Member] | list[Employee], [ADA]),
        (dict[str, Member | list[Employee]], {"one": ADA, "many": [ADA]}),
        (Review, {"author": ADA, "subject": ADA, "details": ADA}),
        (Note, Note(ADA, ADA, Note(ADA, ADA))),
        (Tree, [[ADA], ADA]),
        (MaskedMember | int, ADA),
        (Node, Node(child=Node(child=Node()))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_subclass_instance_in_a_field_matches_model_dump(annotation, value, base):
    # Pydantic moves the schema of a type that is used twice to the shared definitions.
    reused = tuple[Member, Member, Employee, Employee, MaskedMember, MaskedMember] | None
    model = create_model("Holder", __base__=base, value=annotation, reused=(reused, None))(value=value)
    assert encode_json(model) == model.model_dump(mode="json")


def test_named_tuple_in_a_field_sends_the_declared_class_of_each_name():
    model = create_model("Holder", pair=Pair)(pair=Pair(ADA, ADA))
    assert encode_json(model)["pair"] == {"author": {"name": "Ada"}, "subject": ADA.model_dump()}
