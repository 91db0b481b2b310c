"""Invariant: equal fields serialize equally, except for a database row's labels and stricter redaction."""

import dataclasses
import json
from collections import namedtuple
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.calls import call_tool
from support.properties import make_settings

CREDENTIAL_NAMES = ["secret", "password", "api_key", "accessToken", "client_secret"]
AMBIGUOUS_NAMES = ["reset_token"]
PLAIN_NAMES = ["name", "total", "next_token", "has_password"]
VALUES = st.sampled_from(["text", "", 7, 1.5, True, None, date(2027, 1, 2), Decimal("1.10"), UUID(int=1)])
VALUES |= st.sampled_from([["a", "b"], {"password": "hunter2", "n": 1}])
FIELDS = st.dictionaries(
    st.sampled_from(CREDENTIAL_NAMES + AMBIGUOUS_NAMES + PLAIN_NAMES), VALUES, min_size=2
)


class Plain:
    def __init__(self, **fields):
        self.__dict__.update(fields)


def make_slotted(**fields):
    instance = type("Slotted", (), {"__slots__": tuple(fields), "__module__": __name__})()
    for name, value in fields.items():
        setattr(instance, name, value)
    return instance


def make_model_factory(annotate):
    return lambda **fields: pydantic.create_model(
        "M", **{name: annotate(value) for name, value in fields.items()}
    )(**fields)


def make_attrs_instance(**fields):
    import attrs

    return attrs.make_class("A", list(fields))(**fields)


def make_struct(**fields):
    import msgspec

    return msgspec.defstruct("S", list(fields))(**fields)


def make_sqlalchemy_entity(**fields):
    import sqlalchemy as sa
    from sqlalchemy import orm

    columns = {name: sa.Column(sa.JSON, primary_key=True) for name in fields}
    return type("Row", (orm.declarative_base(),), {"__tablename__": "rows", **columns})(**fields)


def make_django_entity(**fields):
    import apps.django_shop  # noqa: F401
    from django.apps.registry import Apps
    from django.db import models

    meta = type("Meta", (), {"app_label": "properties", "apps": Apps()})
    columns = {name: models.JSONField(primary_key=index == 0) for index, name in enumerate(fields)}
    return type("Row", (models.Model,), {"Meta": meta, "__module__": __name__, **columns})(**fields)


RECORDS = {
    "dataclass": lambda **fields: dataclasses.make_dataclass("D", list(fields))(**fields),
    "named tuple": lambda **fields: namedtuple("T", fields)(**fields),
    "namespace": SimpleNamespace,
    "typed model": make_model_factory(type),
    "untyped model": make_model_factory(lambda value: Any),
    "plain object": Plain,
    "slots": make_slotted,
}
HEAVY_RECORDS = {"attrs": make_attrs_instance, "msgspec": make_struct}
HEAVY_ROWS = {"SQLAlchemy": make_sqlalchemy_entity, "Django": make_django_entity}


def serialize_last_item(value, count, **options):
    return json.loads(call_tool(lambda: [value] * count, {}, name="f", **options).content)[-1]


def assert_equal_serialization(records, rows, fields, count, reveal):
    expected = serialize_last_item(dict(fields), count, reveal=reveal)
    assert "hunter2" not in json.dumps(expected) or "password" in reveal
    for name in fields.keys() & set(CREDENTIAL_NAMES) - set(reveal):
        is_text = isinstance(fields[name], str | date | Decimal | UUID) and fields[name] != ""
        assert (expected[name] == "[hidden]") == is_text
    for kind, create_record in records.items():
        assert json.dumps(serialize_last_item(create_record(**fields), count, reveal=reveal)) == json.dumps(
            expected
        ), kind
    for name in fields.keys() & set(AMBIGUOUS_NAMES) - set(reveal):
        if fields[name] == "text":
            expected[name] = "[hidden]"
        elif isinstance(fields[name], list):
            expected[name] = ["[hidden]"] * len(fields[name])
    for kind, create_record in rows.items():
        assert json.dumps(serialize_last_item(create_record(**fields), count, reveal=reveal)) == json.dumps(
            expected
        ), kind


CASES = (
    FIELDS,
    st.sampled_from([1, 40]),
    st.lists(st.sampled_from(CREDENTIAL_NAMES + AMBIGUOUS_NAMES), max_size=1),
)


@pytest.mark.slow
@make_settings(100)
@given(*CASES)
def test_record_types_with_equal_fields_serialize_equally(fields, count, reveal):
    assert_equal_serialization(RECORDS, {}, fields, count, reveal)


@pytest.mark.heavy
@make_settings(60)
@given(*CASES)
def test_third_party_record_types_with_equal_fields_serialize_equally(fields, count, reveal):
    assert_equal_serialization(HEAVY_RECORDS, HEAVY_ROWS, fields, count, reveal)
