"""Credentials inside the keys of a dict."""

from support.calls import get_validation_error, make_echo_function
from support.results import encode_json

REDACTED_URL = "postgresql://app:[hidden]@db"


def test_password_in_a_url_key_is_redacted():
    assert encode_json({"postgresql://app:hunter2@db": "up"}) == {REDACTED_URL: "up"}


def test_keys_that_differ_only_in_their_password_keep_their_values():
    result = encode_json({"postgresql://app:hunter2@db": "up", "postgresql://app:hunter3@db": "down"})
    assert list(result.values()) == ["up", "down"]


def test_argument_with_a_redacted_key_is_rejected():
    function = make_echo_function(dict[str, str])
    assert "[hidden]" in get_validation_error(function, {"x": [{"key": REDACTED_URL, "value": "up"}]})


def test_password_in_a_column_or_key_of_a_table_is_redacted():
    url = "postgresql://app:hunter2@db"
    result = encode_json({"columns": [url], "rows": [[1]], url: "up"})
    assert result == {"columns": [REDACTED_URL], "rows": [[1]], REDACTED_URL: "up"}
