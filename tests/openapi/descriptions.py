"""Description builders, and a small service that the tests share."""

from typing import Annotated

from fastapi import Cookie, FastAPI, Form, Header, HTTPException, Query, Response
from pydantic import BaseModel
from support.calls import call_tool
from support.mock_api import make_mock_client, make_spec

from toolkit.openapi import openapi_tools


def make_ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def make_body_spec(body, media_types="application/json", method="post", schemas=None, **media):
    content = {media_type: {"schema": body, **media} for media_type in media_types.split(", ")}
    return make_spec(
        method=method, components={"schemas": schemas}, requestBody={"required": True, "content": content}
    )


def make_tool(description, **options):
    return openapi_tools(description, make_mock_client()[0], include=["op"], **options)["op"]


def make_object_schema(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


STRING, INTEGER = {"type": "string"}, {"type": "integer"}


PETS = {
    "Pet": make_object_schema(kind=STRING | {"default": "Cat"}, name=STRING)
    | {"discriminator": {"propertyName": "kind"}},
    "Cat": {"allOf": [make_ref("Pet"), make_object_schema(lives=INTEGER, friend=make_ref("Pet"))]},
    "Dog": {"allOf": [make_ref("Pet"), make_object_schema(bark=STRING)]},
}


SWAGGER = {
    "swagger": "2.0",
    "securityDefinitions": {"key": {"type": "apiKey", "in": "query", "name": "sudo"}},
    "definitions": {"Note": make_object_schema(text=STRING | {"x-nullable": True})},
    **make_spec(
        method="post",
        parameters=[
            {"name": "ids", "in": "query", "type": "array", "items": INTEGER},
            {"name": "sudo", "in": "query", "type": "string"},
            {"name": "note", "in": "body", "schema": {"$ref": "#/definitions/Note"}},
        ],
    ),
    "openapi": None,
}


app = FastAPI()


class Part(BaseModel):
    name: str
    tenant: str
    labels: dict[str, int] = {}
    parts: list["Part"] = []


@app.get("/parts/{name}", operation_id="find")
def find_part(
    name: str,
    x_api_key: Annotated[str, Header()],
    tags: Annotated[list[str] | None, Query()] = None,
    theme: Annotated[str | None, Cookie()] = None,
):
    if name == "missing":
        raise HTTPException(404, "No such part.")
    return [name, tags, theme, x_api_key]


@app.put("/{tenant}/parts/{name}", operation_id="store")
def store_part(tenant: str, name: str, part: Part):
    return [tenant, name, part]


@app.post("/notes", operation_id="note")
def create_note(text: Annotated[str, Form()]):
    return text


@app.get("/broken", operation_id="broken")
def get_broken():
    return Response("hunter2", 500)


@app.get("/logo", operation_id="logo")
def get_logo():
    return Response(b"\x89PNG\r\n\x1a\n", media_type="image/png")


def call_with_response(response, method="get", client_options=None, description=None, **options):
    client, _ = make_mock_client(
        response if callable(response) else lambda request: response, **client_options or {}
    )
    return call_tool(
        openapi_tools(description or make_spec(method=method), client, include=["op"], **options)["op"], {}
    )
