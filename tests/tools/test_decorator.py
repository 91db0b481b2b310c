"""`@tool` and the default registry."""

import gc
import weakref

import pytest
from support.calls import get_return_value

from toolkit import DefinitionError, Dispatcher, Registry, default_registry, tool


@pytest.mark.parametrize(
    "decorate", [tool, tool(read_only=True), Registry().tool], ids=["bare", "call", "own"]
)
def test_decorator_returns_same_function(decorate):
    def ping():
        pass

    assert decorate(ping) is ping


def test_positional_option_raises_definition_error():
    with pytest.raises(DefinitionError, match=r"not 'ping'\. Pass options by keyword"):
        tool("ping")


def test_top_level_redefinition_replaces_tool():
    scope = {"tool": tool, "__name__": "__main__"}
    for number in (1, 2):
        exec(f"@tool\ndef answer(): return {number}", scope)
    assert get_return_value(default_registry["answer"], {}) == 2


def test_name_conflict_between_modules_raises_on_first_use(load_module):
    for name in ("first", "second"):
        load_module("from toolkit import tool\n@tool\ndef search(): ...", name)
    with pytest.raises(DefinitionError, match=r"first\.py.*second\.py"):
        default_registry.definitions()


def test_conflicting_closures_raise_and_are_not_retained():
    class User:
        pass

    def define_user_tool(user):
        @tool
        def whoami():
            return user

        return weakref.ref(user)

    users = [define_user_tool(User()) for _ in range(3)]
    gc.collect()
    assert [user() for user in users] == [None] * 3
    with pytest.raises(DefinitionError, match="whoami"):
        Dispatcher(default_registry)
