"""The sources of a registry, selection, and name conflicts."""

import copy

import pytest
from support.calls import dispatch_sync, get_return_value, make_echo_function, make_tool_use

from toolkit import DefinitionError, Dispatcher, Registry, Tool, default_registry, tool


def accept_three_optionals(a: int = 1, b: int = 1, c: int = 1):
    pass


def make_tools(count, **options):
    return [Tool(accept_three_optionals, name=f"t{n}", **options) for n in range(count)]


class Service:
    @tool(read_only=True, tags=["billing"])
    def find(self, db: object, n: int):
        return db

    def refund(self, db: object):
        pass

    def wipe(self):
        pass


def test_include_prefix_and_select_determine_tool_names():
    registry = Registry(inject=["db"]).add(Service(), include=["refund"], prefix="shop_", tags=["shop"])
    assert [registered.name for registered in registry] == ["shop_find", "shop_refund"]
    assert "shop_wipe" not in registry
    assert len(registry) == 2
    assert get_return_value(registry["shop_find"], {"n": 1}, context={"db": "DB"}) == "DB"
    for options in ({"names": ["shop_find"]}, {"tags": "billing"}, {"read_only": True}):
        assert [registered.name for registered in registry.select(**options)] == ["shop_find"]
    assert len(registry.select(tags=[])) == 0
    with pytest.raises(DefinitionError, match="refnd"):
        registry.add(Service(), include=["refnd"])


def test_module_source_provides_only_public_tools(load_module):
    module = load_module("""
        from toolkit import Registry, tool
        admin = Registry()
        @tool
        def public(): ...
        @admin.tool
        def private(): ...
        def plain(): ...
    """)
    assert (
        [registered.name for registered in Registry([module])]
        == [registered.name for registered in default_registry]
        == ["public"]
    )


def test_name_conflict_error_names_both_functions():
    with pytest.raises(DefinitionError, match=r"accept_three_optionals.* and .*echo"):
        Registry([accept_three_optionals, Tool(make_echo_function(int), name="accept_three_optionals")])


def test_dispatcher_as_source_raises_definition_error():
    with pytest.raises(DefinitionError, match="guards would be lost"):
        Registry([Dispatcher([accept_three_optionals])])


def test_dispatcher_sees_tool_added_to_its_registry():
    dispatcher = Dispatcher(Registry())
    dispatcher.registry.add(make_echo_function(int))
    assert dispatch_sync(dispatcher, make_tool_use("echo", {"x": 1}))[0]["content"] == "[1]"


def test_invalid_include_or_inject_in_add_raises_definition_error():
    with pytest.raises(DefinitionError, match="select"):
        Registry().add(Registry(make_tools(2)), include=["t0"])
    with pytest.raises(DefinitionError, match="'aa'"):
        Registry().add(Registry(make_tools(2)), inject=["aa"]).definitions()


def test_lazy_import_of_module_is_discovered_as_member(load_module, tmp_path):
    (tmp_path / "lazy_billing.py").write_text("from toolkit import tool\n@tool\ndef refund(cents: int): ...")
    module = load_module("lazy from lazy_billing import refund")
    assert [registered_tool.name for registered_tool in Registry([module])] == ["refund"]


def test_registry_raises_when_a_lazy_import_of_the_module_fails(load_module):
    module = load_module("lazy from not_installed import refund\ndef lookup(): ...")
    with pytest.raises(ImportError, match="not_installed"):
        Registry().add(module, include=["lookup"])


def test_named_parameter_with_an_empty_source_is_ignored():
    assert Registry().add(Registry(), hide=["token"]).definitions() == []


def test_adding_to_a_copied_registry_does_not_change_the_original():
    original = Registry(make_tools(1))
    copy.copy(original).add(accept_three_optionals)
    assert [tool.name for tool in original] == ["t0"]
