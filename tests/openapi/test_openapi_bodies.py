"""Request bodies of each media type."""

import json
from typing import Annotated

import httpx2
from descriptions import INTEGER, STRING, make_body_spec, make_object_schema, make_ref
from fastapi import FastAPI, Form, UploadFile
from support.calls import call_tool
from support.mock_api import capture_request, make_spec

from toolkit.openapi import openapi_tools


def test_patch_accepts_null_only_as_a_merge_patch():
    issue = make_object_schema(
        ["title"],
        title=STRING,
        assignee=STRING,
        meta=make_object_schema(a=STRING),
        labels={"additionalProperties": STRING},
    )
    patch = {"assignee": None, "meta": {"a": None}, "labels": {"b": None}}
    assert (
        json.loads(
            capture_request(make_body_spec(issue, "application/merge-patch+json", "patch"), patch).content
        )
        == patch
    )
    assert "assignee: expected a string" in capture_request(
        make_body_spec(issue, method="patch"), {"title": "t", "assignee": None}
    )


def test_shared_patch_schema_defaults_to_merge_patch():
    media_types = "application/apply-patch+yaml, application/json-patch+json, application/merge-patch+json"
    description, patch_operations = (
        make_body_spec({"type": "object"}, media_types, "patch"),
        [{"op": "remove", "path": "/a"}],
    )
    request = capture_request(description, {"body": '{"a": null}'})
    assert (request.headers["content-type"], request.content) == (
        "application/merge-patch+json",
        b'{"a":null}',
    )
    request = capture_request(
        description,
        {"body": patch_operations},
        overrides={"op": {"media_type": "application/json-patch+json"}},
    )
    assert (request.headers["content-type"], json.loads(request.content)) == (
        "application/json-patch+json",
        patch_operations,
    )


def test_object_form_field_is_json_unless_it_has_a_style():
    body, form, arguments = (
        make_object_schema(to=make_object_schema(city=STRING)),
        "application/x-www-form-urlencoded",
        {"to": {"city": "X"}},
    )
    assert capture_request(make_body_spec(body, form), arguments).content == b"to=%7B%22city%22%3A%22X%22%7D"
    assert (
        capture_request(
            make_body_spec(body, form, encoding={"to": {"style": "deepObject"}}), arguments
        ).content
        == b"to%5Bcity%5D=X"
    )


def test_body_uses_the_declared_media_type_and_charset():
    plain = make_spec(
        parameters=[{"name": "p", "in": "query", "content": {"text/plain": {"schema": STRING}}}]
    )
    assert capture_request(plain, {"p": "a"}).url.query == b"p=a"
    binary = make_body_spec(STRING | {"format": "binary"}, "*/*")
    assert capture_request(binary, {"body": "a"}).content == b"a"
    assert capture_request(binary, {"body": {"base64": "AP8="}}).content == b"\0\xff"
    latin = make_body_spec(STRING, "text/plain; charset=iso-8859-1")
    assert capture_request(latin, {"body": "é"}).content == b"\xe9" and "Nothing was sent" in capture_request(
        latin, {"body": "日"}
    )
    form = make_body_spec(
        make_object_schema(a=STRING), "application/x-www-form-urlencoded; charset=iso-8859-1"
    )
    assert capture_request(form, {"a": "é&"}).content == b"a=%E9%26"
    assert (
        capture_request(
            make_body_spec(make_object_schema(a=STRING), "application/xml"), {"body": "<a/>"}
        ).content
        == b"<a/>"
    )


def test_merge_patch_is_preferred_and_replaces_whole_arrays():
    body = make_object_schema(
        a=STRING, tags={"type": "array", "items": make_ref("Tag")}, main=make_ref("Tag")
    )
    media_types, tag = (
        "application/json, application/merge-patch+json",
        make_object_schema(["id"], id=INTEGER),
    )
    description = make_body_spec(body, media_types, "patch", {"Tag": tag})
    assert capture_request(description, {"a": None, "main": {}}).content == b'{"a":null,"main":{}}'
    assert "id: is required" in capture_request(description, {"tags": [{}]})


def test_multipart_upload_reaches_fastapi_and_invalid_files_are_rejected():
    app = FastAPI()

    @app.post("/files", operation_id="op")
    async def upload(files: list[UploadFile], title: Annotated[str, Form()], cover: UploadFile | None = None):
        return [title, *[[item.filename, list(await item.read())] for item in (*files, cover) if item]]

    headers = {"content-type": "application/json"}
    client = httpx2.AsyncClient(
        transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1:1", headers=headers
    )
    tool = openapi_tools(app.openapi(), client, include=["op"])["op"]
    arguments = {
        "title": "é",
        "files": [{"name": "a.txt", "text": "A"}],
        "cover": {"name": "b", "base64": "AP8="},
    }
    assert call_tool(tool, arguments).value == ["é", ["a.txt", [65]], ["b", [0, 255]]]
    for file in (
        {"name": "/etc/passwd"},
        {"name": "a"},
        {"name": "a", "base64": "?"},
        {"name": "../a", "text": ""},
    ):
        assert "Nothing was sent" in capture_request(app.openapi(), {"title": "t", "files": [file]})
