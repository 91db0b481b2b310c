"""Results of failed requests."""

import httpx2
import pytest
from descriptions import call_with_response
from support.calls import call_tool
from support.mock_api import make_spec
from support.processes import find_free_port

from toolkit.openapi import openapi_tools


def test_connection_error_omits_the_url():
    client = httpx2.Client(base_url=f"http://127.0.0.1:{find_free_port()}/hunter2", trust_env=False)
    text = call_tool(openapi_tools(make_spec(), client)["op"], {}).content
    assert "ConnectError" in text and "hunter2" not in text and "127" not in text


def test_server_error_body_is_logged_and_not_returned(caplog):
    assert (
        "Traceback" not in call_with_response(httpx2.Response(500, text="Traceback")).content
        and "Traceback" in caplog.text
    )


@pytest.mark.parametrize(
    "method, error, status",
    [
        ("post", httpx2.ReadTimeout, "unknown"),
        ("post", httpx2.ConnectTimeout, "error"),
        ("get", httpx2.ReadTimeout, "error"),
    ],
)
def test_timeout_is_an_unknown_outcome_only_for_a_sent_write(method, error, status):
    def fail(request):
        raise error("slow")

    result = call_with_response(fail, method)
    assert result.status == status and ("may have taken effect" in result.content) == (status == "unknown")
