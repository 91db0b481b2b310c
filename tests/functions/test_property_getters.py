"""A property is a tool without parameters, and is read when it is called."""

from functools import cached_property

import pytest
from support.calls import get_input_schema, get_return_value

from toolkit import DefinitionError, Registry, Tool, tool


class Basket:
    def __init__(self):
        self.reads = 0

    @property
    def total(self) -> int:
        """Return the total, in cents."""
        self.reads += 1
        return self.reads

    @cached_property
    def weight(self) -> int:
        self.reads += 1
        return self.reads


class DecoratedProperties:
    @property
    @tool(read_only=True)
    def below(self):
        return 1

    @tool(approval=False)
    @cached_property
    def above(self):
        return 2


def test_property_is_read_only_when_called():
    basket = Basket()
    registry = Registry().add(basket, include=["total", "weight"])
    assert registry.definitions()[0]["description"] == "Return the total, in cents." and basket.reads == 0
    assert [get_return_value(registry[name], {}) for name in ("total", "total", "weight", "weight")] == [
        1,
        2,
        3,
        3,
    ]
    assert basket.weight == 3


def test_tool_decorator_works_above_or_below_property():
    registry = Registry([DecoratedProperties()])
    assert [(item.name, get_return_value(item, {})) for item in registry] == [("below", 1), ("above", 2)]
    assert registry["below"].read_only and (DecoratedProperties().below, DecoratedProperties().above) == (
        1,
        2,
    )


@pytest.mark.parametrize("member", [Basket.total, Basket.weight])
def test_property_instance_may_be_injected_or_loaded(member):
    assert get_return_value(member, {}, inject={"self": "basket"}, context={"basket": Basket()}) == 1
    loaded = Tool(member, types={"self": Basket}, loaders={Basket: lambda number: Basket()})
    assert get_return_value(loaded, {"basket": 7}) == 1
    with pytest.raises(DefinitionError, match="isn't bound"):
        Registry([member]).definitions()
    with pytest.raises(DefinitionError, match="isn't bound"):
        get_input_schema(member)
