"""Each kind of callable that can be a tool."""

import functools
import json
from dataclasses import dataclass
from datetime import date

import pytest
from support.calls import get_input_schema, get_return_value, get_validation_error, make_tool_use
from support.decorated import Bank

from toolkit import (
    DefinitionError,
    Dispatcher,
    Registry,
    Tool,
    default_registry,
    tool,
)


def test_function_has_exact_definition_and_result(dispatch):
    def verifier_stock(reference: str) -> str:
        """Renvoie la quantité disponible pour une référence produit."""
        return "12"

    assert tool(verifier_stock) is verifier_stock
    assert default_registry.definitions() == [
        {
            "name": "verifier_stock",
            "description": "Renvoie la quantité disponible pour une référence produit.",
            "input_schema": {
                "type": "object",
                "properties": {"reference": {"type": "string"}},
                "required": ["reference"],
                "additionalProperties": False,
            },
            "strict": True,
        }
    ]
    results = dispatch(
        Dispatcher(default_registry), make_tool_use("verifier_stock", {"reference": "a"}, id="t")
    )
    assert results == [{"type": "tool_result", "tool_use_id": "t", "content": "12"}]


def test_each_registry_calls_its_own_instance():
    for name in "ab":
        registry = Registry([Bank(name)])
        assert [t.name for t in registry] == ["balance", "kind", "rate"]
        assert list(get_input_schema(registry["balance"])["properties"]) == ["iban"]
        assert get_return_value(registry["balance"], {"iban": "1"}) == f"{name} 1"
        assert (
            get_return_value(registry["kind"], {}),
            get_return_value(registry["rate"], {"currency": "x"}),
        ) == ("Bank", "x")
        assert registry["kind"].read_only


def test_unbound_method_raises_with_fix():
    with pytest.raises(DefinitionError, match="instance"):
        get_input_schema(Bank.balance)


def test_partial_omits_bound_parameters():
    def fetch(host: str, url: str, token: str):
        """Fetch a page.

        Args:
            token: The secret.
        """
        return host, url, token

    bound = Tool(functools.partial(fetch, "h", token="s3cret"))
    assert bound.name == "fetch"
    assert not any(word in json.dumps(bound.definition) for word in ("token", "s3cret", "host"))
    assert "token: unknown" in get_validation_error(bound, {"url": "/a", "token": "x"})
    assert get_return_value(bound, {"url": "/a"}) == ("h", "/a", "s3cret")


def test_async_callable_object_is_awaited(dispatch):
    class PriceList:
        """Look up a price."""

        async def __call__(self, n: int):
            return n * 2

    assert Tool(PriceList()).definition["description"] == "Look up a price."
    assert dispatch(Dispatcher([PriceList()]), make_tool_use("price_list", {"n": 2}))[0]["content"] == "4"


def test_class_is_called_as_constructor():
    @dataclass
    class Order:
        day: date
        key: str = "hunter2"

    assert get_return_value(Order, {"day": "2027-01-02"}) == Order(date(2027, 1, 2))
    assert "hunter2" not in json.dumps(Tool(Order).definition)


def test_wrapper_without_keywords_receives_positional_arguments():
    def double(n: int):
        return 2 * n

    for wrapper in (functools.singledispatch(double), functools.wraps(double)(lambda *args: double(*args))):
        assert get_return_value(wrapper, {"n": 2}) == 4
    assert get_return_value(functools.update_wrapper(functools.partial(double, 3), double), {}) == 6
