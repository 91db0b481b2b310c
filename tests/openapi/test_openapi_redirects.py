"""Redirects that change the method to GET."""

import httpx
import httpx2
import pytest
from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from support.calls import call_tool
from support.mock_api import make_spec

from toolkit.openapi import openapi_tools


def call_with_redirect(method, status, target="/new", library=httpx2):
    """Return the outcome, and the methods that the redirect target received."""
    app, received_methods = FastAPI(), []

    @app.api_route("/x", methods=[method])
    def redirect():
        return RedirectResponse(target, status)

    for item in {"GET", method}:
        app.add_api_route(
            "/new", lambda method=item: received_methods.append(method) or ["listed"], methods=[item]
        )
    transport = library.ASGITransport(app)
    client = library.AsyncClient(base_url="http://localhost", transport=transport, follow_redirects=True)
    return call_tool(
        openapi_tools(make_spec(method=method.lower()), client, include=["op"])["op"], {}
    ), received_methods


@pytest.mark.parametrize("library", [httpx2, httpx])
def test_post_redirected_with_301_is_an_error(library):
    result, received_methods = call_with_redirect("POST", 301, "/new?sig=abc", library)
    assert (result.status, received_methods) == ("error", ["GET"])
    assert result.content == (
        "The service redirected the POST to /new?sig=[hidden] (HTTP 301), which made it a GET. "
        "It was not carried out."
    )


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_write_redirected_with_302_reports_unknown_outcome(method):
    result, _ = call_with_redirect(method, 302)
    assert result.status == "unknown" and "made it a GET. It may have taken effect." in result.content


def test_post_redirected_with_303_returns_the_target():
    assert call_with_redirect("POST", 303)[0].value == ["listed"]
    assert call_with_redirect("POST", 303, "/missing")[0].status == "unknown"


@pytest.mark.parametrize("method, status", [("POST", 307), ("POST", 308), ("PUT", 301), ("GET", 301)])
def test_redirect_that_preserves_the_method_is_followed(method, status):
    result, received_methods = call_with_redirect(method, status)
    assert (result.value, received_methods) == (["listed"], [method])
