import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import httpx2
import pytest
from fastapi import FastAPI
from pydantic import BaseModel

from toolkit import Injected, Registry, Tool
from toolkit.openapi import openapi_tools
from toolkit.testing import check

DESCRIPTION = "Give the delivery date of a parcel."


def make_tool(name="track_parcel", description=DESCRIPTION, parameters=(), documented=None, **options):
    scope = {}
    exec(f"def {name}({', '.join(f'{p}: str' for p in parameters)}): pass", scope)
    entries = "".join(f"\n    {p}: What it is." for p in (parameters if documented is None else documented))
    scope[name].__doc__ = description + (f"\n\nArgs:{entries}" if entries else "")
    return Tool(scope[name], **options)


def find_codes(*tools):
    return [finding.code for finding in check(tools)]


@pytest.mark.parametrize(
    ("tool", "code"),
    [
        (make_tool(description=""), "missing-description"),
        (make_tool(description="Gets data."), "vague-description"),
        (make_tool(description="Récupère les données."), "vague-description"),
        (make_tool(description="TODO"), "vague-description"),
        (make_tool("process"), "generic-name"),
        (make_tool(parameters=["code"], documented=[]), "undescribed-parameter"),
        (make_tool(parameters=["code"], documented=["code", "cdoe"]), "unknown-parameter"),
        (make_tool("execute_command", parameters=["command"]), "catch-all"),
        (make_tool(parameters=["apiKey"]), "visible-credential"),
        (make_tool(parameters=["mot_de_passe"]), "visible-credential"),
        (make_tool("delete_parcel"), "unapproved-destructive"),
        (make_tool("supprimer_colis"), "unapproved-destructive"),
    ],
)
def test_violation_is_reported_with_a_fix_and_can_be_ignored(tool, code):
    (finding,) = check([tool])
    assert finding.code == code
    assert finding.fix
    assert check([tool], ignore=[code]) == []


@pytest.mark.parametrize(
    "tool",
    [
        make_tool("verifier_stock", "Renvoie la quantité disponible pour une référence produit."),
        make_tool(description="查询包裹的送达日期。"),
        make_tool("search_parcels", parameters=["query", "page_token", "max_tokens", "sort_key"]),
        make_tool(parameters=["api_key"], inject=["api_key"]),
        make_tool("get_refund_status"),
        make_tool("can_delete_parcel"),
        make_tool("delete_parcel", approval=True),
        make_tool("process_payment_report"),
    ],
)
def test_valid_tool_has_no_findings(tool):
    assert check([tool]) == []


def test_similar_descriptions_are_reported_unless_usage_or_entity_differs():
    search = make_tool("search_orders", "Search the orders of a customer by status.")
    assert find_codes(search, make_tool("find_orders", "Find customer orders by their status.")) == [
        "overlapping-descriptions"
    ]
    assert (
        find_codes(
            search, make_tool("find_orders", "Find customer orders by status. Do not use it for old ones.")
        )
        == []
    )
    assert (
        find_codes(search, make_tool("search_invoices", "Search the invoices of a customer by status.")) == []
    )


def test_singular_and_plural_names_are_not_an_overlap():
    assert (
        find_codes(
            make_tool("get_label", "Get a label of this issue."),
            make_tool("get_labels", "Get the labels of this issue."),
        )
        == []
    )


def test_sixty_tools_are_reported_unless_one_is_deferred():
    tools = [make_tool(f"track_{n}", f"Follow carrier number {n}.") for n in range(60)]
    assert find_codes(*tools) == ["too-many-tools"]
    assert find_codes(*tools, make_tool(defer_loading=True)) == []


def test_definition_error_does_not_suppress_other_findings():
    class Login(BaseModel):
        password: str

    def run_unsupported(conn: sqlite3.Connection):
        pass

    def open_account(login: Login):
        """Open an account for a new customer."""

    def wipe_cache():  # toolkit: ignore[unapproved-destructive]
        """Empty the cache of rendered pages."""

    error, credential = check([run_unsupported, open_account, wipe_cache])
    assert (error.file, error.line, error.code) == (
        __file__,
        run_unsupported.__code__.co_firstlineno,
        "definition-error",
    )
    assert "inject" in error.fix
    assert "login.password" in credential.message


class Order:
    pass


@pytest.mark.parametrize(
    "parameter, fix",
    [
        ("order", "types={'order': Order}"),
        ("quantity=1", "types={'quantity': int}"),
        ("on_done: Callable[[], None] | Order = print", "types={'on_done': ...}"),
    ],
)
def test_untyped_parameter_finding_suggests_types_option(parameter, fix):
    names = {"Callable": Callable, "Order": type("Other", (), {})}
    exec(f"def ship({parameter}): ...", names)
    registry = Registry([names["ship"]], loaders={Order: lambda number: Order()})
    [finding] = [finding for finding in check(registry) if finding.code == "untyped-parameter"]
    assert fix in finding.fix


def test_imported_tool_is_checked_for_credentials_but_not_descriptions():
    app = FastAPI()

    class Key(BaseModel):
        name: str
        client_secret: str

    @app.post("/apps", operation_id="process")
    def process(name: str) -> Key: ...

    tools = openapi_tools(app.openapi(), httpx2.Client(base_url="http://127.0.0.1:1"), include=["process"])
    [finding] = check(tools)
    assert finding.code == "returns-credential"
    assert "client_secret" in finding.message


def test_injected_name_read_from_kwargs_is_a_definition_error():
    def remove(page: int, **options):
        return options.get("user")

    def get_codes(**options):
        registry = Registry(inject=["user", "db"]).add(remove, **options)
        return {finding.code for finding in check(registry)}

    assert "definition-error" in get_codes()
    assert "definition-error" not in get_codes(types={"user": object}, hide=["db"])


@pytest.mark.parametrize(
    ("name", "description", "expected"),
    [
        ("api_key", "Your PagerDuty key", ["visible-credential"]),
        ("api_key", "From the next page of the settings", ["visible-credential"]),
        ("password", "Required to continue", ["visible-credential"]),
        ("token", "Your PagerDuty token", ["visible-credential"]),
        ("token", "The token on your account page", ["visible-credential"]),
        ("token", "A token that is being discontinued", ["visible-credential"]),
        ("token", "Selects the next page", []),
        ("token", "Pagination token", []),
        ("token", "The cursor of the previous response", []),
    ],
)
def test_description_exempts_only_an_ambiguous_name_that_is_a_cursor(name, description, expected):
    tool = make_tool(
        description=f"{DESCRIPTION}\n\nArgs:\n    {name}: {description}", parameters=[name], documented=[]
    )
    assert find_codes(tool) == expected


@pytest.mark.parametrize(
    "name",
    [
        "delete_mailing_list",
        "deleteSavedSearch",
        "kill_query",
        "revoke_read_access",
        "mailing_list_delete",
        "mailchimp_delete_list",
        "transfer_mailing_list",
        "find_and_delete_parcels",
        "supprimer_liste",
    ],
)
def test_destructive_name_that_contains_a_read_verb_is_reported(name):
    assert find_codes(make_tool(name)) == ["unapproved-destructive"]


@pytest.mark.parametrize("name", ["list_refund", "refund_list", "stripe_get_transfer", "get_delete_status"])
def test_read_operation_on_a_destructive_noun_has_no_findings(name):
    assert find_codes(make_tool(name)) == []


@pytest.mark.parametrize("name", ["ticket_id", "ticketId", "ticket_ids", "ticket_uuid", "id_colis"])
def test_undescribed_entity_id_has_no_findings(name):
    assert find_codes(make_tool(parameters=[name], documented=[])) == []


@pytest.mark.parametrize("name", ["id", "paid", "is_valid"])
def test_undescribed_parameter_is_reported_without_the_entity_id(name):
    [finding] = check([make_tool(parameters=["ticket_id", name], documented=[])])
    assert finding.message == f"track_parcel says nothing of {name}."


class User:
    pass


def load_user(user_id: int):
    return User()


def lock_account(user: User):
    """Block an account from signing in.

    Args:
        user: The user to suspend.
    """


def suspend_user(user: User):
    """Block an account from signing in."""


def reset_profile(user: Annotated[User | None, "Whose profile to reset."]):
    """Restore the defaults of a profile."""


def leave_team(user: User):
    """Take the caller out of the team."""


def close_account(user: Injected[User]):
    """Close the caller's account for good.

    Args:
        user: The caller.
    """


@pytest.mark.parametrize("function", [lock_account, suspend_user, reset_profile])
def test_entity_that_the_registry_injects_is_reported(function):
    assert [finding.code for finding in check(make_registry(function))] == ["injected-entity"]


@pytest.mark.parametrize("source", [leave_team, close_account, Tool(lock_account, inject=["user"])])
def test_intentionally_injected_entity_has_no_findings(source):
    assert check(make_registry(source)) == []


def test_documented_injected_parameter_without_a_loader_has_no_findings():
    assert check(Registry([lock_account], inject=["user"])) == []


def make_registry(source):
    return Registry([source], inject=["user"], loaders={User: load_user})


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("create_access_token", {}, ["returns-credential"]),
        ("create_access_token", {"reveal": ["access_token"]}, []),
        ("count_token_usage", {}, []),
    ],
)
def test_tool_that_issues_a_credential_is_reported_unless_it_is_revealed(name, options, expected):
    assert find_codes(make_tool(name, **options)) == expected


def test_similar_description_that_names_the_other_tool_is_not_an_overlap():
    search = make_tool("search_orders", "Search the orders of a customer by status.")
    find = make_tool("find_orders", "Find customer orders by their status.\n\nSee search_orders.")
    assert find_codes(search, find) == []


def test_finding_for_a_dataclass_is_at_its_definition_and_can_be_ignored():
    @dataclass
    class Reported:
        name: str

    @dataclass
    class Ignored:  # toolkit: ignore[missing-description]
        name: str

    findings = [finding for finding in check([Reported, Ignored]) if finding.code == "missing-description"]
    assert [(finding.file, finding.line) for finding in findings] == [(__file__, Reported.__firstlineno__)]
