"""Inheritance of options through wrappers and between registries."""

import copy
import functools

import pytest
from support.calls import dispatch_sync, get_input_schema, get_return_value, make_tool_use
from support.decorated import GUARDED

from toolkit import (
    ApprovalRequired,
    DefinitionError,
    Dispatcher,
    Registry,
    Tool,
    tool,
)


def guard_without_wraps(function):
    def guard(*args, **kwargs):
        return ["guarded", function(*args, **kwargs)]

    return guard


def guard_with_named_parameters(function):
    return lambda n, user: ["guarded", function(n, user)]


class CallableGuard:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **kwargs):
        return ["guarded", self.function(*args, **kwargs)]


class SlottedGuard:
    __slots__ = ("__function", "unset")

    def __init__(self, function):
        self.__function = function

    def __call__(self, *args, **kwargs):
        return ["guarded", self.__function(*args, **kwargs)]


def guard_with_default_argument(function):
    return lambda *args, _function=function, **kwargs: ["guarded", _function(*args, **kwargs)]


class Payments:
    @guard_without_wraps
    @tool(approval=True, inject=["user"])
    def pay(self, n: int, user: str):
        return user


class Payer:
    @tool(approval=True, inject=["user"])
    def __call__(self, n: int, user: str):
        return ["guarded", user]

    pay = __call__


class PayerSubclass(Payer):
    def __call__(self, n: int, user: str):
        return super().__call__(n, user)


def make_wrapped_tool(decorator):
    @decorator
    @tool(approval=True, inject=["user"])
    def pay(n: int, user: str):
        return user

    return pay


@pytest.mark.parametrize(
    "source",
    [
        lambda: make_wrapped_tool(guard_without_wraps),
        lambda: make_wrapped_tool(guard_with_named_parameters),
        lambda: make_wrapped_tool(CallableGuard),
        lambda: make_wrapped_tool(SlottedGuard),
        lambda: make_wrapped_tool(guard_with_default_argument),
        Payments,
        lambda: Tool(Payer()),
        lambda: functools.partial(Payer()),
        lambda: PayerSubclass().__call__,
    ],
)
def test_wrapped_tool_keeps_options_in_registry(source):
    approval_requests = []
    dispatcher = Dispatcher(
        [source()], context={"user": "ada"}, approve=lambda call: approval_requests.append(call) or True
    )
    (registered_tool,) = dispatcher.registry
    assert list(get_input_schema(registered_tool)["properties"]) == ["n"]
    assert (
        dispatch_sync(dispatcher, make_tool_use(registered_tool.name, {"n": 1}))[0]["content"]
        == '["guarded","ada"]'
    )
    assert approval_requests


def test_wrapper_with_different_parameters_raises_definition_error():
    with pytest.raises(DefinitionError, match="on top"):
        get_input_schema(make_wrapped_tool(lambda function: lambda n: function(n, "ada")))


def test_registry_permission_does_not_apply_in_other_registry():
    def wipe():
        pass

    admin, public = Registry(), Registry()
    admin.tool(wipe, approval=False, read_only=True)
    public.tool(wipe)
    assert dispatch_sync(Dispatcher(admin), make_tool_use("wipe"), untrusted=True)[0]["content"] == "null"
    with pytest.raises(ApprovalRequired):
        dispatch_sync(Dispatcher(public), make_tool_use("wipe"), untrusted=True)


def test_second_registry_does_not_change_original_tool():
    @tool(approval=True, inject=["user"])
    def pay(user: str, db: str):
        pass

    other = Registry()
    other.tool(pay, approval=False, inject=["db"])
    assert get_input_schema(other["pay"])["properties"] == {}
    with pytest.raises(ApprovalRequired):
        dispatch_sync(Dispatcher([pay]), make_tool_use("pay", {"db": ""}), context={"user": ""})


def require_approval(function):
    return tool(function, approval=True)


@pytest.mark.parametrize("decorate", [lambda pay: pay, tool(name="pay")])
def test_decorator_applied_through_function_keeps_options(decorate):
    @decorate
    @guard_without_wraps
    @require_approval
    def pay(n: int):
        pass

    with pytest.raises(ApprovalRequired):
        dispatch_sync(Dispatcher([Tool(pay, name="pay")]), make_tool_use("pay", {"n": 1}))


def test_caller_of_tool_is_not_treated_as_wrapper():
    @require_approval
    def pay(n: int):
        return n

    def checkout(basket: str):
        return pay(len(basket))

    assert get_return_value(checkout, {"basket": "abc"}) == 3


@pytest.mark.parametrize(
    "permission",
    [{"wrap": []}, {"timeout": None}, {"background_after": 1}, {"inline": True}, {"show_errors": [KeyError]}],
)
def test_only_restrictions_are_inherited_from_registry(permission):
    @Registry().tool(**permission, approval=True)
    def wipe():
        return "wiped"

    assert Tool(wipe)._options == {"approval": True}


def test_empty_wrap_of_registry_keeps_wrap_of_other_dispatcher():
    @Registry().tool(wrap=[])
    def wipe():
        return "wiped"

    dispatcher = Dispatcher([wipe], wrap=[lambda run: lambda call: "staff only"])
    assert dispatch_sync(dispatcher, make_tool_use("wipe"))[0]["content"] == "staff only"


def make_delete_function(find):
    def delete_user(user_id: int, **audit):
        return f"deleted {find(user_id)}"

    return delete_user


@pytest.mark.parametrize("is_same_scope", [True, False])
def test_caller_with_var_keyword_is_separate_tool(is_same_scope):
    @tool(read_only=True)
    def find_user(user_id: int, active: bool = True):
        return user_id

    def delete_user(user_id: int, **audit):
        return f"deleted {find_user(user_id)}"

    delete_tool = Tool(delete_user if is_same_scope else make_delete_function(find_user))
    assert (delete_tool.name, delete_tool.read_only) == ("delete_user", False)
    assert list(get_input_schema(delete_tool)["properties"]) == ["user_id"]


def test_permissions_are_inherited_only_by_declared_wrapper(load_module):
    module = load_module(GUARDED.format(wraps="").replace("@tool", "@tool(read_only=True, untrusted=True)"))
    assert Tool(module.wipe).read_only
    rewrapped = Tool(guard_without_wraps(module.wipe))
    assert (rewrapped.name, rewrapped.read_only, rewrapped._options["untrusted"]) == ("wipe", False, True)


class ForwardingGuard(CallableGuard):
    def __getattr__(self, name):
        return getattr(self.function, name)


def guard_with_copied_names(function):
    def guard(order: int):
        return function(order)

    guard.__name__ = function.__name__
    guard.__qualname__ = function.__qualname__
    return guard


@pytest.mark.parametrize("decorator", [ForwardingGuard, guard_with_copied_names])
def test_wrapper_that_has_the_names_of_its_function_keeps_approval(decorator):
    @decorator
    @tool(approval=True)
    def refund(order: int):
        return order

    with pytest.raises(ApprovalRequired):
        dispatch_sync(Dispatcher([refund]), make_tool_use("refund", {"order": 1}))


def test_proxy_of_a_complete_tool_keeps_approval():
    @tool(approval=True)
    def refund(order: int):
        return order

    with pytest.raises(ApprovalRequired):
        dispatch_sync(Dispatcher([ForwardingGuard(refund)]), make_tool_use("refund", {"order": 1}))


def test_deep_copy_of_a_decorated_callable_object_keeps_approval():
    def refund(order: int, currency: str):
        return order

    decorated = tool(functools.partial(refund, currency="EUR"), approval=True)
    with pytest.raises(ApprovalRequired):
        dispatch_sync(Dispatcher([copy.deepcopy(decorated)]), make_tool_use("refund", {"order": 1}))
