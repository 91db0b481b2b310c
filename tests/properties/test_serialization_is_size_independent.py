"""Invariant: size affects truncation, never format. An item serializes equally at any index."""

import json
import re
from collections import deque, namedtuple
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import PurePosixPath
from typing import Annotated, Any
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, PlainSerializer, SecretStr, create_model
from support.calls import dispatch_sync, make_tool_use
from support.properties import make_settings

from toolkit import Dispatcher, Tool

Access = Flag("Access", "READ WRITE")
Size = Enum("Size", {"SMALL": 1})
Pair = namedtuple("Pair", "left password")


class Public(BaseModel):
    name: str = "Ada"


class Private(Public):
    salary: int = 1


class HiddenPin(BaseModel):
    pin: int = Field(1234, repr=False)


@dataclass
class Login:
    note: Any
    api_key: str = "hunter2"
    pin: str = field(default="hunter2", repr=False)


class Plain:
    def __init__(self, note):
        self.note, self.token, self.salt, self._cache = note, "hunter2" * 3, 3, "hunter2"


SCALARS = st.sampled_from(
    [
        None,
        True,
        7,
        10**30,
        1.0,
        float("nan"),
        "é",
        '"password":"x"',
        "\ud83d",
        date(2027, 1, 2),
        timedelta(1),
    ]
) | st.sampled_from([Decimal("1.10"), UUID(int=1), b"\xff", b"a", Access(3), Size.SMALL, PurePosixPath("/a")])
KEYS = st.sampled_from(["a", "password", 'x"password', "apiKey", "token", "_id", 1, "1", None, True, (1, 2)])
# A field's annotation, and a value for it.
TYPED = st.sampled_from(
    [
        (float, 1), (float, float("nan")), (str, "text"), (Decimal, Decimal("1.10")), (timedelta, timedelta(1)),
        (bytes, b"\xff"), (bytes, b"a"), (Access, Access(3)), (Size, Size.SMALL), (SecretStr, SecretStr("x")),
        (list[Public], [Private()]), (Public | None, Private()), (HiddenPin, HiddenPin()), (list[float], [1]),
        (dict[str, str], {"password": "hunter2"}), (Annotated[str, PlainSerializer(len)], "four"),
        (float | Public, float("nan")), (Login, Login(1)), (PurePosixPath, PurePosixPath("/a")),
    ]
)  # fmt: skip
CONFIGS = st.sampled_from(
    [{}, {"ser_json_timedelta": "float", "ser_json_inf_nan": "constants", "ser_json_bytes": "hex"}]
)


def make_model(fields, config):
    declared = {name: (annotation, ...) for name, (annotation, _) in fields.items()}
    return create_model("Model", __config__=config, **declared).model_construct(
        **{k: v[1] for k, v in fields.items()}
    )


def generate_containers(inner):
    fields = st.dictionaries(
        st.sampled_from(["a", "b", "password"]), TYPED | st.tuples(st.just(Any), inner), min_size=1
    )
    return st.one_of(
        st.lists(inner, max_size=3),
        st.dictionaries(KEYS, inner, max_size=3),
        st.builds(Login, inner),
        st.builds(Plain, inner),
        st.builds(Pair, inner, inner),
        st.builds(make_model, fields, CONFIGS),
        st.builds(make_model, fields, CONFIGS),
    )


ITEMS = st.recursive(SCALARS, generate_containers, max_leaves=4)
CONTAINERS = {
    "list": lambda items: items,
    "tuple": tuple,
    "deque": deque,
    "generator": iter,
    "dict": lambda items: {f"k{index}": item for index, item in enumerate(items)},
}


def call_text(dispatcher, name="f", **input):
    return dispatch_sync(dispatcher, make_tool_use(name, input))[0]["content"]


def make_dispatcher(value, **options):
    return Dispatcher([Tool(lambda: value, name="f")], **options)


def parse_items(text):
    """Return the serialized items, and the truncation note."""
    data = json.loads(text, parse_float=lambda number: f"float {number}", parse_constant=lambda name: name)
    items = list(data.values() if isinstance(data, dict) else data)
    is_truncated = items and isinstance(items[-1], str) and items[-1].startswith("[Shortened")
    return list(map(json.dumps, items[: -1 if is_truncated else None])), items[-1] if is_truncated else ""


@pytest.mark.slow
@make_settings(200)
@given(
    ITEMS,
    st.sampled_from(sorted(CONTAINERS)),
    st.sampled_from([2, 25, 150, 1200]),
    st.sampled_from([3000, 100_000]),
    st.booleans(),
)
def test_item_serializes_equally_at_any_index(item, container, count, max_chars, paging):
    (expected,), _ = parse_items(call_text(make_dispatcher(iter([item]))))
    dispatcher = make_dispatcher(
        CONTAINERS[container]([item] * count), max_result_chars=max_chars, paging=paging
    )
    items, note = parse_items(call_text(dispatcher))
    assert set(items) == {expected}
    assert "hunter2" not in expected
    assert len(items) == count or note
    if paging and note:
        id, start = re.search(r"read_result\((\w+), (\d+)", note).groups()
        assert set(
            parse_items(call_text(dispatcher, "read_result", result_id=id, start_at=int(start)))[0]
        ) == {expected}


@make_settings(40)
@given(TYPED, CONFIGS, st.sampled_from([25, 1001, 5001]))
def test_list_field_of_a_model_serializes_equally_at_any_length(typed, config, count):
    def serialize_items(length):
        value = make_model({"items": (list[typed[0]], [typed[1]] * length)}, config)
        return json.loads(call_text(make_dispatcher(value, max_result_chars=10**7)), parse_float=str)["items"]

    assert serialize_items(count) == serialize_items(1) * count
