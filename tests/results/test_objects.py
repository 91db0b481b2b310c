"""Serialization of arbitrary objects, and the `encoders` and `result` options."""

import json
import os
from collections import UserList
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import make_dataclass
from enum import Flag
from types import SimpleNamespace

import pytest
from support.calls import call_tool, dispatch_sync, make_tool_use
from support.results import encode_json, encode_text

from toolkit import Dispatcher, PerCall, Tool


class Order:
    def __init__(self):
        self.number, self.total, self.api_token, self.is_secret = 5, 9.5, "hunter2", True
        self._cache, self._card = "hunter2", "4111 hunter2"

    card = property(lambda self: self._card[:4])
    lines = property(lambda self: 1 / 0)

    def __str__(self):
        return "Order 5"


class Masked:
    def __init__(self):
        self.value = "hunter2"

    def __str__(self):
        return "****"


class Card:
    def __init__(self):
        self.number, self.holder = "4111111111111111", "Ada"

    def __str__(self):
        return f"****{self.number[-4:]}"


class Notice:
    def __init__(self):
        self.text, self.is_read = "Hello", False

    def read(self):
        self.is_read = True


class Unread:
    read = False

    def __init__(self):
        self.text = "Hello"


class Dotted(dict):
    __getattr__ = dict.get


def make_foreign_class(name="Client", *bases, **members):
    def init(self, *items):
        super(cls, self).__init__(*items)
        self.host, self.auth, self.api_key = "db", ("app", "hunter2"), "hunter2"

    cls = type(name, bases, {"__module__": "vendor.api", "__init__": init} | members)
    return cls


class OurClient(make_foreign_class()):
    pass


class PagedList(list):
    __module__ = "vendor"

    def __init__(self, items, token):
        super().__init__(items)
        self.token = token


def fail_request(self):
    raise AssertionError("it would make a request")


class Backend:
    def __init__(self):
        self.host, self.http_auth = "search", ("app", "hunter2")


class Hits:
    """Imitates lazy search results."""

    def __init__(self, *items):
        self.backend, self.start, self._hits = Backend(), 0, items

    def __len__(self):
        return len(self._hits)

    def __iter__(self):
        return iter(self._hits)


class HitList(Hits, Sequence):
    def __getitem__(self, index):
        return self._hits[index]


class Basket(Hits):
    def __init__(self, *lines):
        self.owner, self.lines = Unread(), list(lines)
        self._hits = self.lines


BACKEND_PLACEHOLDER = "[Backend: this kind of value can't be shown]"
PLACEHOLDER = "[Client: this kind of value can't be shown]"


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize(
    "value, expected",
    [
        (Order(), {"number": 5, "total": 9.5, "api_token": "[hidden]", "is_secret": True, "card": "4111"}),
        (Masked(), "****"),
        (Card(), "****1111"),
        (Notice(), {"text": "Hello", "is_read": False}),
        (Unread(), {"text": "Hello"}),
        (Dotted(a=1), {"a": 1}),
        (Flag("Access", "READ WRITE RUN")(3), ["READ", "WRITE"]),
        (PagedList([1], "abc"), {"token": "abc", "items": [1]}),
        (UserList([1]), [1]),
        (Backend(), {"host": "search", "http_auth": "[hidden]"}),
        (Hits("a"), {"backend": BACKEND_PLACEHOLDER, "start": 0, "items": ["a"]}),
        (Hits(), {"backend": BACKEND_PLACEHOLDER, "start": 0, "items": []}),
        (HitList("a"), {"backend": BACKEND_PLACEHOLDER, "start": 0, "items": ["a"]}),
        (Basket("a"), {"owner": PLACEHOLDER.replace("Client", "Unread"), "lines": ["a"]}),
        (Basket(), {"owner": PLACEHOLDER.replace("Client", "Unread"), "lines": []}),
        (
            make_foreign_class(
                "Stream", list, __str__=fail_request, get_prep_value=lambda self: [{"id": 1}]
            )(),
            [{"id": 1}],
        ),
        (make_foreign_class()(), PLACEHOLDER),
        (OurClient(), PLACEHOLDER.replace("Client", "OurClient")),
        (make_foreign_class(__iter__=fail_request)(), PLACEHOLDER),
        (make_foreign_class(keys=fail_request, __getitem__=fail_request)(), PLACEHOLDER),
        (make_foreign_class(__str__=lambda self: f"db password={self.api_key}")(), PLACEHOLDER),
        (
            make_foreign_class("AccessToken", __str__=lambda self: self.api_key)(),
            PLACEHOLDER.replace("Client", "AccessToken"),
        ),
        (make_foreign_class(__str__=lambda self: "a client of db")(), "a client of db"),
        (make_foreign_class(__len__=lambda self: 1, __iter__=lambda self: iter("a"))(), ["a"]),
        (make_foreign_class("Patch", list, __str__=lambda self: "--- a.py")(["line"]), "--- a.py"),
        (make_foreign_class(to_dict=lambda self: {"host": self.host})(), {"host": "db"}),
        (make_foreign_class(to_dict=lambda self: 1 / 0)(), PLACEHOLDER),
        (make_foreign_class(tolist=lambda self: 1 / 0, __str__=lambda self: "5 meter")(), "5 meter"),
    ],
)
def test_object_gives_its_export_attributes_text_or_a_placeholder(value, expected, count):
    outcome = call_tool(lambda: {"all": [value] * count, "n": 1}, {}, name="f")  # a function of this package
    assert json.loads(outcome.content) == {"all": [expected] * count, "n": 1}


class Board:
    """Imitates a resource object of a client library."""

    def __init__(self, **attributes):
        vars(self).update(attributes)


class ApiClient:
    def __init__(self):
        self.base_url, self.resource_owner_key = "https://api.test", "hunter2"


class Unset:
    pass


class Repository:
    def __init__(self):
        self._name, self._owner, self._topics, self._client = "shop", Unset(), [], ApiClient()

    name = property(lambda self: self._name)
    owner = topics = client = property(fail_request)


class ConstantMask:
    PREFIX = "*" * 4

    def __init__(self):
        self.number, self.holder = "4111111111111111", "Ada"

    def __str__(self):
        return self.PREFIX + self.number[-4:]


class Post:
    def __init__(self):
        self.title, self.rating = "**** urgent", 5

    def __str__(self):
        return self.title


class ResultList(list):
    __module__ = "vendor"
    total = None

    def __next__(self):
        return self.pop(0)


def encode_in_own_package(value):
    return json.loads(call_tool(lambda: value, {}, name="f").content)


@pytest.mark.parametrize("holder", [Board, SimpleNamespace, make_dataclass("Record", ["name", "client"])])
def test_object_in_an_attribute_is_a_placeholder(holder):
    expected = {"name": "roadmap", "client": PLACEHOLDER.replace("Client", "ApiClient")}
    assert encode_in_own_package(holder(name="roadmap", client=ApiClient())) == expected


def test_object_in_an_attribute_gives_its_text_and_list_items_give_their_attributes():
    board = Board(order=Order(), notices=[Notice()])
    assert encode_in_own_package(board) == {
        "order": "Order 5",
        "notices": [{"text": "Hello", "is_read": False}],
    }


def test_property_does_not_run_when_its_stored_value_is_missing():
    assert encode_in_own_package(Repository()) == {
        "name": "shop",
        "owner": PLACEHOLDER.replace("Client", "Unset"),
        "topics": [],
        "client": PLACEHOLDER.replace("Client", "ApiClient"),
    }


def test_pipe_and_iterator_in_a_plain_object_are_not_read():
    read_end, write_end = os.pipe()
    numbers = iter([1])
    with open(read_end) as pipe, open(write_end, "w"):
        encoded = encode_in_own_package(Board(pipe=pipe, pipes=[pipe], numbers=numbers))
    assert encoded["pipe"] == encoded["pipes"][0] == PLACEHOLDER.replace("Client", "TextIOWrapper")
    assert next(numbers) == 1


def test_mask_is_detected_in_the_output_of_str():
    assert encode_in_own_package([ConstantMask(), Post()]) == [
        "****1111",
        {"title": "**** urgent", "rating": 5},
    ]


@pytest.mark.parametrize(
    ("text", "attributes"),
    [
        ("<hidden>", {"value": "hunter2"}),
        ("<redacted>", {"value": "hunter2", "user": "ada"}),
        ("<Card ****1111>", {"number": "4111111111111111", "holder": "Ada"}),
        ("password=xxxx", {"value": "hunter2", "user": "ada"}),
    ],
)
def test_masking_str_that_cannot_be_sent_produces_a_placeholder(text, attributes):
    class Wrapper:
        def __str__(self):
            return text

    wrapper = Wrapper()
    vars(wrapper).update(attributes)
    assert encode_in_own_package([wrapper]) == [PLACEHOLDER.replace("Client", "Wrapper")]


def test_list_subclass_with_next_is_a_page():
    results = ResultList([1, 2])
    results.total = 9
    assert encode_in_own_package(results) == {"total": 9, "items": [1, 2]}


def test_page_token_is_not_redacted():
    assert encode_in_own_package(PagedList([1], "a1B2" * 8))["token"] == "a1B2" * 8


def test_placeholder_log_suggests_the_encoder_option(caplog):
    client = make_foreign_class(region=property(lambda self: "eu"))
    encode_text([client()] * 50)
    (record,) = caplog.records
    assert record.message.endswith("encoders={Client: ['host', 'region']}")
    assert encode_json(client(), encoders={client: ["host", "region"]}) == {"host": "db", "region": "eu"}


def test_failing_encoder_replaces_only_its_value_with_a_placeholder(caplog):
    placeholder = PLACEHOLDER.replace("Client", "Order")
    assert encode_json([Order(), 1], encoders={Order: lambda order: order.lines}) == [placeholder, 1]
    assert encode_json(Order(), encoders={Order: ["number", "lines"]}) == {"number": 5, "lines": placeholder}
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("name", "cause"),
    [("totl", "has no attribute 'totl'"), ("__str__", "lists '__str__', which is a method")],
)
def test_unknown_name_in_an_encoder_name_list_is_logged(caplog, name, cause):
    class Bill(Order):
        def __str__(self):
            return "bill"

    items = encode_json([Bill()] * 50, encoders={Bill: ["number", name]})[-1]
    assert items["number"] == 5
    assert "can't be shown" in items[name]
    (record,) = caplog.records
    assert cause in record.message


def test_result_and_encoders_take_further_parameters_from_the_context(dispatch):
    def build_link(order, request, scheme="https"):
        return f"{scheme}://{request}/{order.number}"

    tools = [
        Tool(lambda: Order(), name="mapped", result=build_link),
        Tool(lambda: [Order()], name="encoded"),
        Tool(lambda: "text", name="other"),
    ]
    dispatcher = Dispatcher(tools, encoders={Order: build_link})
    results = dispatch(
        dispatcher,
        make_tool_use("mapped"),
        make_tool_use("encoded"),
        context={"request": PerCall(lambda: nullcontext("shop"))},
    )
    assert [result["content"] for result in results] == ["https://shop/5", '["https://shop/5"]']
    assert dispatch(dispatcher, make_tool_use("other"))[0]["content"] == "text"
    with pytest.raises(ValueError, match="mapped needs 'request'"):
        dispatch(dispatcher, make_tool_use("mapped"))


def test_search_with_too_many_matches_stops_and_evicts_nothing():
    texts = {"small": "x" * 5000, "large": "1" * 9_000_000}
    dispatcher = Dispatcher([Tool(lambda key: texts[key], name="f")], paging=True, max_result_chars=1000)
    small_id, large_id = (
        dispatch_sync(dispatcher, make_tool_use("f", {"key": key}))[0]["content"].split("read_result(")[1][
            :25
        ]
        for key in texts
    )
    for _ in range(5):
        items = dispatch_sync(
            dispatcher, make_tool_use("read_result", {"result_id": large_id, "search_for": "1"})
        )[0]["content"]
    assert "stopped unfinished" in json.loads(items)["(shortened)"]
    assert (
        "xxx"
        in dispatch_sync(dispatcher, make_tool_use("read_result", {"result_id": small_id}))[0]["content"]
    )


def test_unserializable_value_reports_that_the_tool_ran():
    outcome = call_tool(lambda: make_foreign_class()(), {}, name="f")
    assert outcome.status == "error"
    assert "did run" in outcome.content
    assert PLACEHOLDER in outcome.content


def test_object_with_str_and_one_list_attribute_gives_the_attribute():
    class Cart:
        def __init__(self):
            self.items = [1, 2]

        def __str__(self):
            return "Cart"

    assert encode_in_own_package(Cart()) == {"items": [1, 2]}
