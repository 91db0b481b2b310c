"""Functions that serialize a value as a tool result, and sample values."""

import json
import sqlite3
from typing import Any

from pydantic import BaseModel

from support.calls import call_tool

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)


def encode_text(result, /, **options):
    outcome = call_tool(lambda: result, {}, name="f", **options)
    assert outcome.status == "ok", outcome
    return outcome.content


def fetch_row(query="SELECT 1 AS a"):
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    row = db.execute(query).fetchone()
    db.close()
    return row


def encode_json(result, /, **options):
    return json.loads(encode_text(result, **options))


def call_with_return_annotation(annotation, result, /, **options):
    def return_result():
        return result

    return_result.__annotations__["return"] = annotation
    return call_tool(return_result, {}, **options)


class Member(BaseModel):
    name: str


class Team(BaseModel):
    lead: Member
    notes: Any = None
