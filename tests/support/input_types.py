"""Sample parameter types for the schema and validation tests."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Annotated, Literal, NamedTuple, TypedDict

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
)


class Address(BaseModel):
    city: str
    floor: int | None = None
    token: str = "hunter2"


class Filter(BaseModel):
    field: str
    any_of: list["Filter"] = []


class Card(BaseModel):
    kind: Literal["card"] = "card"
    last4: Annotated[str, Field(min_length=4)]


class Bank(BaseModel):
    kind: Literal["bank"] = "bank"
    iban: str


class Cat(BaseModel):
    name: str


class Dog(BaseModel):
    name: str


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Size(enum.Enum):
    SMALL = (1, 2)


class Row(TypedDict):
    day: date
    below: "list[Row]"


@dataclass
class Sheet:
    row: Row
    password: str = "hunter2"
    tags: list[str] = field(default_factory=list)


class Pair(NamedTuple):
    left: int
    right: str = "r"


class Open(BaseModel, extra="allow"):
    a: int


class Exact(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date


class ShownAsOutput(BaseModel, json_schema_mode_override="serialization"):
    n: int = Field(validation_alias="in", serialization_alias="out")


class Batch(BaseModel):
    ids: Iterable[Annotated[int, Field(ge=1)]]


class Moment(datetime):
    pass


Payment = Annotated[Card | Bank, Field(discriminator="kind")]
DAY = date(2027, 1, 2)
