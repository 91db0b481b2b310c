"""Calling an operation: building its HTTP request from validated arguments.

    {"number": 7, "expand": ["lines", "payer"]}   becomes   GET /orders/7?expand=lines&expand=payer

A value that would affect another part of the request, such as `..` in a path, is rejected.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

from httpx2 import Request

from toolkit._dispatch.context import get_headers
from toolkit._request_credentials import RequestCredentials, serialize_with_secrets
from toolkit._schema.inputs import CallMetadata
from toolkit._schema.keywords import InvalidSchemaError
from toolkit.openapi._bodies import Body
from toolkit.openapi._exchange import PATH_EXTENSION, Exchange
from toolkit.openapi._inputs import Inputs
from toolkit.openapi._operations import Operation, Responses
from toolkit.openapi._parameters import RejectedArgumentError
from toolkit.openapi._service import Client, Service, copy_client
from toolkit.openapi._urls import get_base_url_override

type Arguments = dict[str, dict[str, Any]]  # by location, and then by name

_COOKIE_NAME = re.compile(r"(?<![^;\s])[^=;\s]+(?==)")


class Endpoint:
    def __init__(self, operation: Operation, service: Service, options: dict[str, Any]) -> None:
        if operation.method == "TRACE":
            raise InvalidSchemaError("TRACE would echo the request's credentials to Claude")
        if operation.error:
            raise InvalidSchemaError(operation.error)
        self._operation = operation
        self._service = service
        self.inputs = Inputs(operation, service, options)
        self.responses = Responses(operation.spec)
        self._base_url = get_base_url_override(operation.spec, service.client.base_url)
        # A free-form body can't have a key in the first set, nor any other object one in the second.
        self._application_names = service.reserved_names | _normalize_option_names(self.inputs.injected)
        self._reserved_names = set(self._application_names)
        self._model_names = set()  # unless they are injected, Claude sets them, so they are not credentials
        for location, name, *_ in self.inputs.parameters.values():
            if location != "header":  # a server may merge the other locations into one namespace
                self._reserved_names.add(name.lower())
            if location in ("query", "header", "cookie"):
                self._model_names.add(name.lower())
        self._model_names -= service.supplied_names  # the client may use such a name in another location

    async def call(self, values: dict[str, object], metadata: CallMetadata) -> object:
        service = self._service
        headers = await get_headers(service.get_headers, metadata.context, service.runtime)
        headers = {name.lower(): value for name, value in headers.items()}
        injected_names = (self.inputs.parameters[key].name.lower() for key in metadata.injected_keys)
        model_names = self._model_names.difference(headers, injected_names)
        credentials = RequestCredentials(service.scheme_names, service.query_names, model_names)
        arguments = self._serialize_arguments(values, metadata.injected_keys, credentials)
        client = copy_client(service.client)
        request = self._build_request(client, arguments, headers)
        exchange = Exchange(service, request, credentials, {name: request.headers[name] for name in headers})
        send = partial(exchange.send, client, metadata.max_chars)
        await (service.lifespan.run(send) if service.lifespan else send())
        return exchange.create_result(self.responses.header_names)

    def _serialize_arguments(
        self, values: dict[str, object], injected_keys: Collection[str], credentials: RequestCredentials
    ) -> Arguments:
        """Values in the body are not serialized yet, since the body is serialized as a whole."""
        arguments: Arguments = defaultdict(dict)
        for key, value in values.items():
            parameter = self.inputs.parameters[key]
            location, name, node, *_ = parameter
            if key in injected_keys:
                value = serialize_with_secrets(name, value, credentials.add_secret)
                credentials.add_injected(name, value)
            elif location == "requestBody" and isinstance(value, dict):
                self._validate_body_keys(value, injected_keys)
            if location in ("body", "requestBody"):
                arguments[location][name] = value
            elif value is not None:
                arguments[location][name] = parameter.serialize(value, self._reserved_names)
            elif node.get("required"):
                raise RejectedArgumentError(f"{name} is required, and has no value")
        return arguments

    def _validate_body_keys(self, body_keys: Iterable[str], injected_keys: Collection[str]) -> None:
        injected_names = _normalize_option_names(self.inputs.option_names[key] for key in injected_keys)
        reserved_names = self._application_names | injected_names
        for key in body_keys:
            if key.lower() in reserved_names:
                raise RejectedArgumentError(f"body can't have the key {key!r}")

    def _build_request(self, client: Client, arguments: Arguments, call_headers: dict[str, str]) -> Request:
        """`client` is this call's copy."""
        method = self._operation.method
        headers = {name.lower(): value for name, value in arguments["header"].items()}
        if self.responses.accept and client.headers.get("accept", "*/*") == "*/*":
            headers.setdefault("accept", self.responses.accept)
        body = self.inputs.body
        options: dict[str, Any] = {}
        if body and (arguments["requestBody"] or arguments["body"] or self.inputs.body_node.get("required")):
            value = self._get_body_value(body, arguments)
            headers["content-type"], options = body.serialize(value, self._reserved_names)
        url = self._build_url(client, arguments)
        client.params = {}  # they are in `url`, and would replace its query
        request = client.build_request(method, url, headers=headers | call_headers, **options)
        request.extensions[PATH_EXTENSION] = self._operation.path
        _add_cookies(request, "; ".join(filter(None, arguments["cookie"].values())))
        return request

    def _build_url(self, client: Client, arguments: Arguments) -> str:
        target = self._service.paths.expand_template(
            self._operation.method, self.inputs.template, arguments["path"]
        )
        path, _, fixed_query = target.partition("?")
        queries = (
            str(client.params),
            fixed_query,
            *arguments["query"].values(),
            *arguments["querystring"].values(),
        )
        query = "&".join(filter(None, queries))
        url = (self._base_url or str(client.base_url)).rstrip("/") + path
        return f"{url}?{query}" if query else url

    def _get_body_value(self, body: Body, arguments: Arguments) -> object:
        if arguments["requestBody"]:
            return arguments["requestBody"]["body"]
        fields = arguments["body"]
        if self._operation.method == "PATCH" and body.format in ("form", "multipart"):
            fields |= {name: "" for name in fields if fields[name] is None}  # a form's null
        return fields


def _normalize_option_names(names: Iterable[str]) -> set[str]:
    """Only `body:` is removed, since a name such as `path:name` doesn't apply to the body."""
    return {name.lower().removeprefix("body:") for name in names}


def _add_cookies(request: Request, cookies: str) -> None:
    if cookies:
        existing = request.headers.get("Cookie", "")
        if shared_names := set(_COOKIE_NAME.findall(existing)).intersection(_COOKIE_NAME.findall(cookies)):
            raise RejectedArgumentError(f"The application sets the cookie {min(shared_names)}")
        request.headers["Cookie"] = f"{existing}; {cookies}".removeprefix("; ")
