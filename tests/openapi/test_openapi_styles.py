"""Parameter schemas and serialization styles."""

from urllib.parse import unquote

import pytest
from descriptions import INTEGER, STRING, SWAGGER, make_body_spec, make_object_schema, make_tool
from support.calls import get_input_schema
from support.mock_api import capture_request, make_mock_client, make_parameter_spec, make_spec

from toolkit.openapi import openapi_tools


def test_openapi_3_2_methods_and_querystring_are_supported():
    form = {"application/x-www-form-urlencoded": {"schema": make_object_schema(a=STRING)}}
    description = make_spec(method="query", parameters=[{"name": "q", "in": "querystring", "content": form}])
    description["paths"]["/x"]["additionalOperations"] = {"COPY": {}}
    request = capture_request(description, {"q": {"a": "b c"}})
    assert (request.method, request.url.query) == ("QUERY", b"a=b%20c")
    assert "copy_x" in openapi_tools(description, make_mock_client()[0], include=lambda operation: True)


def test_swagger_2_parameters_and_body_are_converted():
    request = capture_request(SWAGGER, {"ids": [1, 2], "text": None})
    assert (request.url.query, request.content) == (b"ids=1,2", b'{"text":null}')
    assert "sudo" not in get_input_schema(make_tool(SWAGGER))["properties"]


def test_schema_includes_example_default_and_deprecation():
    description = make_parameter_spec(
        "query", schema=STRING | {"default": "main"}, example="dev", deprecated=True
    )
    actual = get_input_schema(make_tool(description))["properties"]["p"]
    assert actual == {"type": "string", "default": "main", "description": 'Example: "dev". Deprecated.'}


LIST, MAP = ["a,", "b"], {"r": 1, "g": True}


@pytest.mark.parametrize(
    ("location", "style", "explode", "arguments", "target"),
    [
        ("path", "simple", False, LIST, "/a%2C,b"),
        ("path", "simple", True, MAP, "/r=1,g=true"),
        ("path", "label", True, LIST, "/.a%2C.b"),
        ("path", "matrix", True, LIST, "/;p=a%2C;p=b"),
        ("path", "matrix", False, MAP, "/;p=r,1,g,true"),
        ("query", "form", True, LIST, "?p=a%2C&p=b"),
        ("query", "form", False, LIST, "?p=a%2C,b"),
        ("query", "form", True, MAP, "?r=1&g=true"),
        ("query", "spaceDelimited", False, LIST, "?p=a%2C%20b"),
        ("query", "pipeDelimited", False, LIST, "?p=a%2C%7Cb"),
        ("query", "deepObject", True, MAP, "?p%5Br%5D=1&p%5Bg%5D=true"),
    ],
)
def test_parameter_is_serialized_in_its_style(location, style, explode, arguments, target):
    request = capture_request(make_parameter_spec(location, style=style, explode=explode), {"p": arguments})
    assert request.url.raw_path.decode() == "/v1/x" + target


def test_value_cannot_inject_a_header_cookie_or_parameter():
    assert "Nothing was sent" in capture_request(make_parameter_spec("header"), {"p": "a\r\nX-Admin: 1"})
    request = capture_request(
        make_parameter_spec("cookie"), {"p": "a; admin=1"}, {"cookies": {"session": "s"}}
    )
    assert request.headers["cookie"] == "session=s; p=a%3B%20admin=1"
    assert (
        capture_request(make_parameter_spec("query"), {"p": "a"}, {"params": {"key": "k"}}).url.query
        == b"key=k&p=a"
    )
    assert "Nothing was sent" in capture_request(
        make_parameter_spec("query"), {"p": {"key": "x"}}, {"params": {"key": "k"}}
    )


def test_allow_reserved_keeps_safe_reserved_characters():
    description = make_parameter_spec("query", allowReserved=True)
    assert (
        capture_request(description, {"p": "a/b:c?d=e&f+g#h %2F 5%"}).url.query
        == b"p=a/b:c?d%3De%26f%2Bg%23h%20%2F%205%25"
    )
    assert capture_request(make_parameter_spec("query"), {"p": "a/b:c"}).url.query == b"p=a%2Fb%3Ac"
    form = make_body_spec(
        make_object_schema(a=STRING),
        "application/x-www-form-urlencoded",
        encoding={"a": {"allowReserved": True}},
    )
    assert capture_request(form, {"a": "b/c&d"}).content == b"a=b/c%26d"


def test_allow_reserved_rejects_path_traversal():
    description = make_parameter_spec("path", allowReserved=True)
    assert capture_request(description, {"p": "a:b?c"}).url.raw_path == b"/v1/x/a:b%3Fc"
    assert capture_request(description, {"p": "a/b"}, slash_in=["p"]).url.raw_path == b"/v1/x/a/b"
    assert all(
        "Nothing was sent" in capture_request(description, {"p": text}) for text in ("a/b", "a%2Fb", "%2e%2e")
    )


@pytest.mark.parametrize(
    "style, arguments, cookie",
    [
        ({"style": "cookie"}, "Hello%2C world!", "p=Hello%2C world!"),
        ({"style": "cookie"}, ["a", "b"], "p=a; p=b"),
        ({"style": "cookie"}, {"R": 1, "G": 2}, "R=1; G=2"),
        ({"style": "cookie", "explode": False}, ["a", "b"], "p=a,b"),
        ({"style": "cookie", "explode": False}, {"R": 1, "G": 2}, "p=R,1,G,2"),
        ({"explode": False}, ["a,", "b"], "p=a%2C,b"),
    ],
)
def test_cookie_is_serialized_in_its_style(style, arguments, cookie):
    assert (
        capture_request(make_parameter_spec("cookie", **style), {"p": arguments}).headers["cookie"] == cookie
    )


@pytest.mark.parametrize("arguments", ["a; admin=1", "a admin=1", "a\r\nb", "é", {"a=b": 1}, {"a; admin": 1}])
def test_unescaped_cookie_cannot_inject_another_cookie(arguments):
    assert "Nothing was sent" in capture_request(
        make_parameter_spec("cookie", style="cookie"), {"p": arguments}
    )


@pytest.mark.parametrize(
    "location, outer, inner, expected",
    [
        ("query", "csv", "pipes", "p=1|2,3|4"),
        ("query", "pipes", None, "p=1,2|3,4"),
        ("query", "multi", "ssv", "p=1 2&p=3 4"),
        ("header", "csv", "pipes", "1|2,3|4"),
        ("formData", "csv", "pipes", "p=1|2,3|4"),
    ],
)
def test_nested_array_uses_each_collection_format(location, outer, inner, expected):
    items = {"type": "array", "collectionFormat": inner, "items": INTEGER}
    parameter = {"name": "p", "in": location, "type": "array", "collectionFormat": outer, "items": items}
    request = capture_request(make_spec(method="post", parameters=[parameter]), {"p": [[1, 2], [3, 4]]})
    assert unquote(request.url.query or request.content or request.headers["p"]) == expected


@pytest.mark.parametrize("location", ["path", "query"])
def test_required_parameter_keeps_its_default(location):
    actual = get_input_schema(
        make_tool(make_parameter_spec(location, required=True, schema=STRING | {"default": "me"}))
    )
    assert actual["properties"]["p"] == {"type": "string", "default": "me"} and actual["required"] == ["p"]


def test_trailing_question_mark_of_a_reserved_value_is_kept():
    assert capture_request(make_parameter_spec("query", allowReserved=True), {"p": "a?"}).url.query == b"p=a?"


def test_null_under_a_reserved_key_is_omitted():
    request = capture_request(make_parameter_spec("query"), {"p": {"api_key": None, "a": 1}})
    assert request.url.query == b"a=1"
