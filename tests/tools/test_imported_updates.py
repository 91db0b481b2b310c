"""Imported tools whose entries change at their source."""

import pytest

from toolkit import Registry
from toolkit._tools.imported import import_tools, update_tools
from toolkit._tools.schema_tools import SchemaSource


def create_spec(parameter_names, options):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in parameter_names}}
    return SchemaSource(schema, import_location=("a server", 0)), lambda input: input, {"description": "d"}


@pytest.fixture
def imported():
    return import_tools([("search", ["query"])], {0: True}, create_spec, {})


def get_parameter_names(registry):
    return list(registry.definitions()[0]["input_schema"]["properties"])


def test_option_set_after_an_update_may_name_a_new_parameter(imported):
    update_tools(imported, {"search": ["query", "limit", "debug"]})
    assert get_parameter_names(Registry().add(imported, hide=["debug"])) == ["query", "limit"]


def test_approval_predicate_set_after_an_update_applies_to_the_new_schema(imported):
    update_tools(imported, {"search": ["query", "limit"]})
    assert get_parameter_names(Registry().add(imported, approval=lambda call: True)) == ["query", "limit"]


def test_approval_predicate_set_before_an_update_keeps_the_old_schema(imported):
    registry = Registry().add(imported, approval=lambda call: True)
    update_tools(imported, {"search": ["query", "limit"]})
    assert get_parameter_names(registry) == ["query"]
