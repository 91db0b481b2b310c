"""Which exceptions are shown to Claude, and their text."""

import json
import logging

import pytest
from pydantic import BaseModel, field_serializer
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from support.calls import call_tool

from toolkit import DefinitionError, ToolError


def get_error_text(error, **options):
    def raise_error():
        raise error

    return call_tool(raise_error, {}, **options).content


def is_masked(text):
    return "application's log" in text and "hunter2" not in text


@pytest.mark.parametrize(
    "show_errors, text",
    [
        ({LookupError: "No such order."}, "No such order."),
        ({Exception: "Failed.", KeyError: lambda error: f"No {error.args[0]}."}, "No 7."),
        ([KeyError], "KeyError: 7"),
    ],
)
def test_show_errors_option_determines_the_error_text(show_errors, text):
    assert get_error_text(KeyError(7), show_errors=show_errors) == text


@pytest.mark.parametrize("formatter", [lambda error: None, lambda error: 1 / 0])
def test_error_formatter_that_returns_none_or_raises_leaves_the_error_masked(formatter):
    assert is_masked(get_error_text(KeyError("hunter2"), show_errors={KeyError: formatter}))


def test_error_formatter_of_an_invalid_type_raises_definition_error():
    with pytest.raises(DefinitionError, match="show_errors"):
        get_error_text(KeyError(), show_errors={KeyError: 404})


def test_exception_inside_a_result_is_its_shown_text_or_a_placeholder():
    errors = [ToolError("Sold out."), KeyError(7), ValueError("hunter2"), HTTPException(404, "No order 7.")]
    data = json.loads(call_tool(lambda: errors, {}, name="f", show_errors=[KeyError]).content)
    assert data.pop(2) == "[ValueError: its message is not shown]"
    assert data == ["Sold out.", "KeyError: 7", "HTTP 404: No order 7."]
    assert call_tool(lambda: errors[0], {}, name="f").status == "error"


def test_http_4xx_exception_is_shown_and_not_logged_as_a_failure(caplog):
    caplog.set_level(logging.INFO)
    assert get_error_text(HTTPException(409, {"order": "shipped"})) == 'HTTP 409: {"order": "shipped"}'
    assert [(record.levelname, bool(record.exc_info)) for record in caplog.records] == [("INFO", True)]
    assert is_masked(get_error_text(HTTPException(500, "hunter2")))
    assert get_error_text(HTTPException(404, "x"), show_errors={HTTPException: "No."}) == "No."


@pytest.mark.parametrize("status, expected", [(200, "ok"), (403, "error")])
@pytest.mark.parametrize("value, password", [("hunter2", "[hidden]"), (["Too short."], ["Too short."])])
def test_returned_response_is_redacted_for_every_status(status, expected, value, password):
    outcome = call_tool(lambda: JSONResponse({"password": value}, status), {}, name="f")
    assert (outcome.status, json.loads(outcome.content)) == (
        expected,
        {"status_code": status, "body": {"password": password}},
    )


@pytest.mark.heavy
def test_django_drf_and_werkzeug_exceptions_show_only_public_text():
    import apps.django_shop  # noqa: F401
    from django.core import exceptions as django
    from django.http import Http404
    from rest_framework import exceptions as drf
    from werkzeug import exceptions as werkzeug

    assert get_error_text(Http404("hunter2")) == "Not found."
    assert get_error_text(Http404("No order"), show_errors=[Http404]) == "Http404: No order"
    assert get_error_text(django.PermissionDenied("hunter2")) == "Permission denied."
    assert (
        get_error_text(django.ValidationError("At most %(n)s.", params={"n": 3})) == "Not valid: At most 3."
    )
    assert (
        get_error_text(django.ValidationError({"password": "Short."}))
        == 'Not valid: {"password": ["Short."]}'
    )
    for show_errors in ([], [drf.ValidationError]):
        assert (
            get_error_text(drf.ValidationError({"a": ["Bad."]}), show_errors=show_errors)
            == 'HTTP 400: {"a": ["Bad."]}'
        )
    assert get_error_text(werkzeug.NotFound("No post 4.")) == "HTTP 404: No post 4."
    for error in (
        drf.APIException("hunter2"),
        werkzeug.BadGateway("hunter2"),
        django.ObjectDoesNotExist("hunter2"),
    ):
        assert is_masked(get_error_text(error))


@pytest.mark.heavy
def test_query_that_fails_in_a_serializer_fails_the_call():
    from sqlalchemy import create_engine, orm, text  # noqa: F401

    class Report(BaseModel):
        total: int

        @field_serializer("total")
        def count_rows(self, total):
            with create_engine("sqlite://").connect() as db:
                return db.scalar(text("SELECT count(*) FROM nowhere"))

    assert call_tool(lambda: [Report(total=1)] * 20, {}, name="f").status == "error"
