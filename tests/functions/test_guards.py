"""Definitions that would bypass a check or expose application state raise `DefinitionError`."""

from dataclasses import dataclass, make_dataclass
from datetime import date
from pkgutil import resolve_name
from typing import Annotated, TypedDict, Unpack

import pytest
from fastapi import Depends, Security
from pydantic import (
    BaseModel,
    BeforeValidator,
    PlainValidator,
    SkipValidation,
    ValidateAs,
    WithJsonSchema,
    create_model,
    field_validator,
)
from support.calls import call_tool, get_input_schema, get_return_value, make_echo_function

from toolkit import DefinitionError, Injected, Registry, Tool

DEPENDENCY_ERROR = r"(?s)does not run dependencies.*openapi_tools\(app\)"


def require_admin():
    raise PermissionError


type Admin = Annotated[str, Depends(require_admin)]
type Checked[T] = Annotated[T, Security(require_admin)]
type Maybe[T] = T | None
type UndefinedAdmin = Annotated[Undefined, Depends(require_admin)]  # noqa: F821


@dataclass
class Order:
    number: int


def delete_order(number: int, user: Admin):
    return user


@pytest.mark.parametrize(
    "annotation",
    [
        Annotated[str, Depends(require_admin)],
        Annotated[str, Security(require_admin, scopes=["admin"])],
        Annotated[str, Depends(require_admin)] | None,
        Admin,
        Admin | None,
        Checked[str],
        Maybe[Admin],
        UndefinedAdmin,
        Injected[Admin],
    ],
)
@pytest.mark.parametrize("registry_inject", [[], ["x"]])
def test_dependency_in_annotation_raises(annotation, registry_inject):
    with pytest.raises(DefinitionError, match=DEPENDENCY_ERROR):
        Registry([make_echo_function(annotation)], inject=registry_inject).definitions()


@pytest.mark.parametrize("marker", [Depends, Security])
@pytest.mark.parametrize("options", [{}, {"hide": ["user"]}, {"only": []}, {"types": {"user": str}}])
def test_dependency_as_default_raises(marker, options):
    def delete(user: str = marker(require_admin)):
        pass

    with pytest.raises(DefinitionError, match=DEPENDENCY_ERROR):
        get_input_schema(delete, **options)


@pytest.mark.heavy
def test_fastmcp_dependency_raises():
    dependencies = pytest.importorskip("fastmcp.dependencies")

    def delete(user: str = dependencies.Depends(require_admin)):
        pass

    with pytest.raises(DefinitionError, match=DEPENDENCY_ERROR):
        get_input_schema(delete)


def test_dependency_named_in_own_inject_comes_from_context():
    registry = Registry([Tool(delete_order, inject=["user"])], inject=["user"])
    assert get_return_value(registry["delete_order"], {"number": 1}, context={"user": "ada"}) == "ada"


def test_dependency_named_in_inject_when_added_alone_is_not_an_input():
    registry = Registry(inject=["user"]).add(delete_order, inject=["user"])
    assert list(registry.definitions()[0]["input_schema"]["properties"]) == ["number"]


def test_dependency_with_inject_shared_by_several_tools_raises():
    tools = Registry([delete_order, make_echo_function(int)])
    with pytest.raises(DefinitionError, match=DEPENDENCY_ERROR):
        Registry().add(tools, inject=["user"]).definitions()


def test_dependency_of_loader_requires_own_inject():
    def load_order(number: int, user: Admin):
        return Order(number)

    def cancel(order: Order):
        return order.number

    loaders = {Order: load_order}
    with pytest.raises(DefinitionError, match=DEPENDENCY_ERROR):
        Registry([cancel], loaders=loaders, inject=["user"]).definitions()
    tool = Tool(cancel, loaders=loaders, inject=["user"])
    assert get_return_value(tool, {"order": 7}, context={"user": "ada"}) == 7


DEFERRED_DEPENDENCY = """
    {header}
    from typing import TYPE_CHECKING, Annotated
    from fastapi import Depends
    if TYPE_CHECKING:
        from absent import Tenant
        from fastapi import Security
        CheckedTenant = Annotated[str, Depends(print)]
    CurrentTenant = Annotated[str | None, Depends(print)]
    type SecuredTenant = Annotated[str, Security(print)]

    def search(query: str, tenant: {annotation} = None):
        return tenant
"""
ANNOTATION_MODES = pytest.mark.parametrize("header", ["from __future__ import annotations", "# lazy"])


@ANNOTATION_MODES
@pytest.mark.parametrize("options", [{"only": ["query"]}, {"hide": ["tenant"]}, {}], ids=str)
@pytest.mark.parametrize(
    "annotation",
    [
        "Annotated[str | None, Depends(print)]",
        "'Annotated[str, Depends(print)] | None'",
        "Annotated[Tenant, Security(print)]",
        "Annotated[Undefined, Depends(undefined())]",
        "CurrentTenant",
        "CurrentTenant | Undefined",
        "Undefined | CurrentTenant",
        "CheckedTenant | None",
        "SecuredTenant",
    ],
)
def test_optional_dependency_in_deferred_annotation_raises(load_module, header, options, annotation):
    module = load_module(DEFERRED_DEPENDENCY.format(header=header, annotation=annotation))
    with pytest.raises(DefinitionError, match=DEPENDENCY_ERROR):
        get_input_schema(module.search, **options)


@ANNOTATION_MODES
@pytest.mark.parametrize("annotation", ["Undefined | None", "Annotated[str, 'Not Depends(x).']"])
def test_hidden_parameter_without_dependency_keeps_default(load_module, header, annotation):
    module = load_module(DEFERRED_DEPENDENCY.format(header=header, annotation=annotation))
    assert get_return_value(module.search, {"query": ""}, hide=["tenant"]) is None


@pytest.fixture(
    params=[
        "mcp.server.mcpserver:Context",
        "mcp.server.context:ServerRequestContext",
        pytest.param("pydantic_settings:BaseSettings", marks=pytest.mark.heavy),
        pytest.param("fastmcp:Context", marks=pytest.mark.heavy),
    ]
)
def state_class(request):
    pytest.importorskip(request.param.partition(":")[0])
    return resolve_name(request.param)


@pytest.mark.parametrize(
    "make_annotation",
    [
        lambda cls: cls,
        lambda cls: type("Subclass", (cls,), {"__module__": __name__}),
        lambda cls: cls | None,
        lambda cls: list[cls],
        lambda cls: Maybe[cls],
        lambda cls: dataclass(type("Request", (), {"__annotations__": {"state": cls}})),
        lambda cls: create_model("Request", __config__={"arbitrary_types_allowed": True}, state=cls),
    ],
    ids=["bare", "subclass", "optional", "list", "alias", "dataclass", "model"],
)
def test_required_application_state_raises(state_class, make_annotation):
    with pytest.raises(DefinitionError, match=r"inject=\['x'\]"):
        get_input_schema(make_echo_function(make_annotation(state_class)))


def test_optional_application_state_keeps_default(state_class):
    echo = make_echo_function(state_class | None, None)
    assert get_input_schema(echo)["properties"] == {}
    assert get_return_value(echo, {}) == [None]


def test_injected_application_state_comes_from_context(state_class):
    tool = Registry([make_echo_function(state_class)], inject=["x"])["echo"]
    assert get_return_value(tool, {}, context={"x": "state"}) == ["state"]


def test_application_state_field_with_default_cannot_be_set(state_class):
    class Refund(BaseModel, arbitrary_types_allowed=True):
        cents: int
        state: state_class | None = None

    echo = make_echo_function(Refund)
    assert get_return_value(echo, {"x": {"cents": 1}})[0].state is None
    assert call_tool(echo, {"x": {"cents": 1, "state": {}}}).status == "invalid"


def test_application_state_field_in_model_with_extra_keys_raises(state_class):
    class Refund(BaseModel, arbitrary_types_allowed=True, extra="allow"):
        state: state_class | None = None

    with pytest.raises(DefinitionError, match="extra keys"):
        get_input_schema(make_echo_function(Refund))


SHADOWED_TYPE = """
    {header}
    from functools import cached_property
    from typing import TYPE_CHECKING, Annotated
    from pydantic import Field
    {import_statement}

    class Calendar:
        MAX_DAYS = 2
        def find(self, day: date, others: Annotated[list[date], Field(max_length=MAX_DAYS)] | None = None):
            return day, others
        def list(self): ...
        {member}
"""


@ANNOTATION_MODES
@pytest.mark.parametrize("prefix", ["", "lazy ", "if TYPE_CHECKING: "])
@pytest.mark.parametrize(
    "member",
    [
        "def date(self): ...",
        "date = property(list)",
        "date = cached_property(list)",
        "date = staticmethod(list)",
        "date = None",
    ],
)
def test_member_named_like_type_does_not_shadow_it(load_module, header, prefix, member):
    source = SHADOWED_TYPE.format(
        header=header, import_statement=f"{prefix}from datetime import date", member=member
    )
    find = load_module(source).Calendar().find
    day = date(2027, 1, 2)
    assert get_return_value(find, {"day": "2027-01-02", "others": ["2027-01-02"]}) == (day, [day])
    assert call_tool(find, {"day": "2027-01-02", "others": ["2027-01-02"] * 3}).status == "invalid"


def test_method_as_annotation_without_matching_type_raises():
    class Calendar:
        def find(self, day: weekday = None): ...
        def weekday(self): ...

    with pytest.raises(DefinitionError, match="method or property"):
        get_input_schema(Calendar().find)


def test_method_that_shadows_type_of_dataclass_field_raises():
    @dataclass
    class Event:
        day: date

        def date(self): ...

    with pytest.raises(DefinitionError, match="method or property"):
        get_input_schema(make_echo_function(Event))


def test_function_as_type_of_model_field_raises():
    with pytest.raises(DefinitionError, match="function is used as a type"):
        get_input_schema(make_echo_function(create_model("Event", day=(require_admin, ...))))


def load_search_function(load_module, expression):
    source = f"""
        TENANT_KEY = "tenant"
        SCOPE_KEYS = ["tenant", "region"]
        def get_tenant(filters):
            return filters.get("tenant")
        def search(query: str, **filters):
            return {expression}
    """
    return load_module(source).search


@pytest.mark.parametrize(
    "expression",
    [
        "filters.get('tenant')",
        "filters['tenant']",
        "filters.pop('tenant', None)",
        "filters.get(TENANT_KEY)",
        "[filters.get(key) for key in ('tenant', 'region')]",
        "[filters.get(key) for key in SCOPE_KEYS]",
        "any(row == filters.get('tenant') for row in query)",
        "(lambda: filters.get('tenant'))()",
        "get_tenant(filters)",
        "(lambda tenant=None: tenant)(**filters)",
    ],
)
def test_registry_inject_read_from_kwargs_raises(load_module, expression):
    search = load_search_function(load_module, expression)
    with pytest.raises(DefinitionError, match=r"'tenant'.*may read it from \*\*kwargs"):
        Registry([search], inject=["tenant"]).definitions()


def test_hidden_registry_inject_is_not_passed_to_kwargs(load_module):
    search = load_search_function(load_module, "[filters]")
    tool = Registry(inject=["tenant"]).add(search, hide=["tenant"])["search"]
    assert get_return_value(tool, {"query": ""}, context={"tenant": "acme"}) == [{}]
    assert call_tool(tool, {"query": "", "tenant": "other"}, context={"tenant": "acme"}).status == "invalid"


def test_allow_receives_context_value_that_is_hidden_from_kwargs(load_module):
    search = load_search_function(load_module, "[filters]")
    registry = Registry(inject=["tenant"]).add(search, hide=["tenant"], allow=lambda tenant: tenant == "acme")
    assert get_return_value(registry["search"], {"query": ""}, context={"tenant": "acme"}) == [{}]


def test_dependency_in_unpacked_key_raises():
    class Options(TypedDict):
        user: Admin

    def delete(**options: Unpack[Options]):
        pass

    with pytest.raises(DefinitionError, match=DEPENDENCY_ERROR):
        get_input_schema(delete)


def test_registry_inject_is_not_passed_to_kwargs_with_declared_keys():
    class Filters(TypedDict):
        region: str

    def search(**filters: Unpack[Filters]):
        return filters

    tool = Registry([search], inject=["tenant"])["search"]
    assert get_return_value(tool, {"region": "eu"}, context={"tenant": "acme"}) == {"region": "eu"}


def test_own_inject_read_from_kwargs_comes_from_context(load_module):
    search = load_search_function(load_module, "filters.get('tenant')")
    tool = Registry([Tool(search, inject=["tenant"])], inject=["tenant"])["search"]
    assert get_return_value(tool, {"query": ""}, context={"tenant": "acme"}) == "acme"


def test_registry_inject_read_from_loader_kwargs_raises():
    def load_order(number: int, **filters):
        return Order(filters.get("tenant"))

    with pytest.raises(DefinitionError, match=r"loader of Order.*'tenant'"):
        Registry([make_echo_function(Order)], loaders={Order: load_order}, inject=["tenant"]).definitions()


def test_hidden_inject_is_not_passed_to_loader_kwargs():
    def load_order(number: int, **filters):
        return filters

    def cancel(order: Order, tenant):
        return order, tenant

    tool = Tool(cancel, loaders={Order: load_order}, inject=["tenant"], hide=["tenant"])
    assert get_return_value(tool, {"order": 7}, context={"tenant": "acme"}) == ({}, "acme")


def check_with_default(user=Depends(require_admin)):
    return True


def check_with_alias(user: Admin):
    return True


def map_result(value, user: Admin):
    return value


@pytest.mark.parametrize(
    ("option", "callback"),
    [("allow", check_with_default), ("preview", check_with_alias), ("result", map_result)],
)
def test_dependency_of_callback_raises_without_own_inject(option, callback):
    def get_name(user):
        return user

    with pytest.raises(DefinitionError, match=f"the {option}= function: parameter 'user'.*Depends"):
        get_input_schema(get_name, **{option: callback})
    assert get_input_schema(get_name, inject=["user"], **{option: callback})["properties"] == {}


class CustomSchema:
    def __get_pydantic_core_schema__(self, source, handler):
        return handler.generate_schema(dict)


each_schema_override = pytest.mark.parametrize(
    "override",
    [
        SkipValidation,
        SkipValidation(),
        PlainValidator(lambda value: value),
        BeforeValidator(lambda value: value, json_schema_input_type=dict),
        WithJsonSchema({"type": "object"}),
        ValidateAs(dict, lambda value: value),
        CustomSchema(),
    ],
)


@each_schema_override
@pytest.mark.parametrize(
    "make_annotation",
    [
        lambda cls, override: Annotated[cls, override],
        lambda cls, override: Annotated[cls | None, override],
        lambda cls, override: list[Annotated[cls, override]],
        lambda cls, override: make_dataclass("Job", [("state", Annotated[cls, override])]),
        lambda cls, override: Annotated[make_dataclass("Job", [("state", cls, None)]), override],
    ],
)
def test_state_parameter_with_schema_override_is_rejected(state_class, make_annotation, override):
    with pytest.raises(DefinitionError, match="application state"):
        get_input_schema(make_echo_function(make_annotation(state_class, override)))


@each_schema_override
def test_state_field_with_schema_override_keeps_its_default(state_class, override):
    fields = {"name": str, "state": (Annotated[state_class | None, override], None)}
    job = create_model("Job", __config__={"arbitrary_types_allowed": True}, **fields)
    function = make_echo_function(job)
    assert call_tool(function, {"x": {"name": "a", "state": {}}}).ran is False
    assert get_return_value(function, {"x": {"name": "a"}}) == [job(name="a")]


@pytest.mark.parametrize("base, decorate", [(BaseModel, lambda cls: cls), (object, dataclass)])
def test_state_field_with_a_plain_field_validator_is_rejected(state_class, base, decorate):
    @decorate
    class Job(base):
        model_config = {"arbitrary_types_allowed": True}

        state: state_class | None = None

        @field_validator("state", mode="plain")
        @classmethod
        def keep_state(cls, value):
            return value

    with pytest.raises(DefinitionError, match="application state"):
        get_input_schema(make_echo_function(Job))
