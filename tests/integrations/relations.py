"""Helpers shared by the Django and SQLAlchemy relation tests."""

import json
from dataclasses import dataclass
from typing import Any

import pytest
from pydantic import BaseModel
from support.calls import dispatch_sync, make_tool_use

from toolkit import Dispatcher, Tool


class Named(BaseModel):
    name: str


class LineOut(BaseModel):
    quantity: int
    product: Named


class PurchaseOut(BaseModel):
    number: int
    lines: list[LineOut]


class PostOut(BaseModel):
    text: str
    author: Named


class TopicOut(BaseModel):
    title: str
    posts: list[PostOut]


class Purchases(BaseModel):
    purchases: list[PurchaseOut]


class Topics(BaseModel):
    topics: list[TopicOut]


@dataclass
class Hit:
    found: Any


def make_expected_purchases(count):
    return [
        {
            "number": n,
            "lines": [
                {"quantity": 1, "product": {"name": f"pen {n}"}},
                {"quantity": 2, "product": {"name": f"ink {n}"}},
            ],
        }
        for n in range(1, count + 1)
    ]


def make_expected_topics(count):
    return [
        {
            "title": f"topic {n}",
            "posts": [
                {"text": "question", "author": {"name": f"asker {n}"}},
                {"text": "answer", "author": {"name": f"helper {n}"}},
            ],
        }
        for n in range(1, count + 1)
    ]


def make_tool_returning(make, returns=None, is_async=False, **options):
    def call_sync():
        return make()

    async def call_async():
        return make()

    function = call_async if is_async else call_sync
    if returns:
        function.__annotations__["return"] = returns
    return Tool(function, name="f", **options)


def parse_result(results):
    assert not results[0].get("is_error"), results
    return json.loads(results[0]["content"])


def get_result_data(make, returns=None, *, run=dispatch_sync, **options):
    return parse_result(run(Dispatcher([make_tool_returning(make, returns, **options)]), make_tool_use("f")))


each_selection_mode = pytest.mark.parametrize("by_model", [False, True], ids=["encoders", "model"])
each_tool_kind = pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
