"""Seeded generators of nested types, with values, and of tool sets."""

import dataclasses
import enum
import itertools
import json
import random
import sys
import uuid
from datetime import date, datetime, timedelta
from decimal import Decimal
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal, Optional, Union

from pydantic import BaseModel, Field, create_model
from typing_extensions import TypedDict

from toolkit import Registry, Tool


class Theme(enum.Enum):
    DARK = "dark"
    LIGHT = "light"


class Tree(BaseModel):
    label: str | Decimal
    counts: dict[int, date] = {}
    children: list["Tree"] = []


def generate_tree(rng, depth=3):
    children = [generate_tree(rng, depth - 1) for _ in range(rng.randrange(depth))]
    return Tree(label=rng.choice(["1", Decimal(1)]), counts={1: date(2027, 1, 2)}, children=children)


def make_chooser(*values):
    return lambda rng: rng.choice(values)


KEYS = [
    (str, make_chooser("", "a", "5", "null", "{}", '{"a": 1}', "2027-01-02", "dark", "key", "é")),
    (int, make_chooser(0, 1, -7, 10**20)),
    (Annotated[int, Field(ge=1)], make_chooser(1, 2)),
    (Literal["x", "X", 3], make_chooser("x", "X", 3)),
    (Theme, make_chooser(*Theme)),
    (date, make_chooser(date(2027, 1, 2))),
    (Decimal, make_chooser(Decimal("10.10"), Decimal("-1E+3"), Decimal(5))),
    (uuid.UUID, make_chooser(uuid.UUID(int=5))),
    (tuple[int, str], make_chooser((1, "a"), (2, "1"))),
]
LEAVES = [
    *KEYS,
    (float, make_chooser(0.5, 2.0, -1e300)),
    (bool, make_chooser(True, False)),
    (datetime, make_chooser(datetime(2027, 1, 2), datetime(2027, 1, 2, 3, 4))),
    (timedelta, make_chooser(timedelta(hours=1))),
    (dict[str, Any], make_chooser({}, {"json": "{}"}, {"a": [1, None]}, {"key": "a", "value": 1})),
    (list[Any], make_chooser([], ["a", {"key": "a", "value": 1}])),
    (Tree, generate_tree),
]
# In a union it would subsume the other members, so it is used only as a parameter or a field.
ANY = Any, make_chooser("007", 7, 0.5, True, None, '{"a": 1}', {"a": 1}, {"json": "[]"}, [1, "2"], "null")


class TypeGenerator:
    def __init__(self, seed):
        self.rng, self.record_numbers = random.Random(seed), itertools.count()

    def generate_type(self, depth):
        """Return an annotation, and a function that generates one of its values from an RNG."""
        if depth == 0:
            return self.rng.choice(LEAVES)
        kinds = [
            self.generate_list,
            self.generate_set,
            self.generate_map,
            self.generate_tuple,
            self.generate_optional,
            self.generate_union,
            self.generate_union,
            self.generate_record,
        ]
        return self.rng.choice(kinds)(self.rng.randrange(depth) if self.rng.random() < 0.3 else depth - 1)

    def generate_list(self, depth):
        item, generate_value = self.generate_type(depth)
        return list[item], lambda rng: [
            generate_value(rng) for _ in range(rng.choice([0, 1, 2, 9 if depth < 2 else 1]))
        ]

    def generate_set(self, depth):
        item, generate_value = self.rng.choice(KEYS)
        return set[item], lambda rng: {generate_value(rng) for _ in range(rng.randrange(3))}

    def generate_map(self, depth):
        (key, generate_key), (item, generate_value) = self.rng.choice(KEYS), self.generate_type(depth)
        return dict[key, item], lambda rng: {
            generate_key(rng): generate_value(rng) for _ in range(rng.randrange(3))
        }

    def generate_tuple(self, depth):
        (first, generate_first), (second, generate_second) = self.generate_type(depth), self.generate_type(0)
        return tuple[first, second], lambda rng: (generate_first(rng), generate_second(rng))

    def generate_optional(self, depth):
        item, generate_value = self.generate_type(depth)
        return Optional[item], lambda rng: rng.choice([None, generate_value(rng)])

    def generate_union(self, depth):
        members = [self.generate_type(self.rng.choice([0, depth])) for _ in range(self.rng.choice([2, 2, 3]))]
        return Union[tuple(annotation for annotation, _ in members)], lambda rng: rng.choice(members)[1](rng)

    def generate_record(self, depth):
        names = self.rng.sample(["a", "key", "value", "json"], self.rng.choice([1, 2]))
        fields, name = (
            {field: self.generate_type(depth) if self.rng.random() < 0.8 else ANY for field in names},
            f"Record{next(self.record_numbers)}",
        )
        hints = {field: annotation for field, (annotation, _) in fields.items()}
        kind = self.rng.choice(["model", "dataclass", "dict"]) if "json" not in names else "dataclass"
        if kind == "model":
            cls = create_model(name, **{field: (hint, ...) for field, hint in hints.items()})
        else:
            cls = (
                dataclasses.make_dataclass(name, hints.items())
                if kind == "dataclass"
                else TypedDict(name, hints)
            )
        build = cls.model_construct if kind == "model" else cls
        return cls, lambda rng: build(
            **{field: generate_value(rng) for field, (_, generate_value) in fields.items()}
        )


def generate_registry(seed, count):
    types = TypeGenerator(seed)
    rng, annotations = types.rng, [types.generate_type(depth)[0] for depth in [0, 0, 1, 2] * 8]
    registry = Registry()
    for number in range(count):
        defaults = [Parameter.empty, None]
        parameters = [
            Parameter(
                f"p{n}",
                Parameter.KEYWORD_ONLY,
                annotation=rng.choice(annotations),
                default=rng.choice(defaults),
            )
            for n in range(rng.choice([0, 1, 2, 4, 30]))
        ]

        def function(**arguments):
            pass

        function.__signature__ = Signature(parameters)
        registry.add(Tool(function, name=f"tool_{number}", approval=rng.random() < 0.1, tags={"a", "b"}))
    return registry


if __name__ == "__main__":
    json.dump([generate_registry(seed, 40).definitions() for seed in range(3)], sys.stdout)
