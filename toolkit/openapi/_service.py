"""What all operations of one import share: the HTTP client, and the parameters that it supplies.

    Content-Length, Host            managed by the client
    Authorization, api_key          a credential, by its name or by a security scheme
    X-Shop                          anything that the client already sends

These are omitted from the input schema, unless they are injected.
"""

import re
from collections.abc import Callable, Coroutine, Mapping
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import httpx2

from toolkit._credentials import NameKind, classify_name, is_sign_in_name
from toolkit._runtime.runtimes import ASYNC, SYNC, run_sync
from toolkit._types import MaybeAwaitable
from toolkit.openapi._operations import Node
from toolkit.openapi._schemas import SchemaConverter
from toolkit.openapi._urls import PathExpander

if TYPE_CHECKING:  # `dataclass` would evaluate a lazy import, and Starlette is optional
    from toolkit.openapi._asgi import Lifespan

type Client = httpx2.Client | httpx2.AsyncClient  # or the httpx classes, which have the same interface
type HeadersCallback = Callable[[Mapping[str, Any]], MaybeAwaitable[Mapping[str, str]]]

_MANAGED_HEADER = re.compile(
    "(?i)accept|accept-encoding|proxy-authorization|connection|content-(length|type)|cookie|host"
    "|transfer-encoding|forwarded|x-forwarded-.*|x-http-method-override|x-(original|rewrite)-url"
)


@dataclass
class Service:
    """Parameter names are in lower case. A *key* is a location and a name."""

    root: Node
    client: Client
    get_headers: HeadersCallback | None
    paths: PathExpander
    abbreviations: dict[str, str]  # by the parameter description that each replaces
    lifespan: Lifespan | None  # only for a FastAPI application

    def __post_init__(self) -> None:
        self.converter = SchemaConverter(self.root)
        self.runtime = ASYNC if hasattr(self.client, "aclose") else SYNC
        defaults = {"header": self.client.headers, "query": self.client.params, "cookie": self.client.cookies}
        self._default_keys = {
            (location, name.lower()) for location in defaults for name in defaults[location]
        }
        if self.client.auth:
            self._default_keys.add(("header", "authorization"))
        schemes = self.root.get_object("components").get_object("securitySchemes")
        schemes = schemes or self.root.get_object("securityDefinitions")
        self._scheme_keys = {
            _get_key(node) for node in map(schemes.get_object, schemes) if "in" in node and "name" in node
        }
        self.scheme_names = {name for _, name in self._scheme_keys}
        self.query_names = set(map(str.lower, self.client.params))
        keys = self._default_keys | self._scheme_keys
        self.supplied_names = {name for _, name in keys}
        # Claude must not set these through the keys of an object.
        self.reserved_names = {name for location, name in keys if location != "header"}

    def is_supplied(self, parameter: Node) -> bool:
        if parameter["in"] == "header" and _MANAGED_HEADER.fullmatch(parameter["name"]):
            return True
        return _get_key(parameter) in self._default_keys

    def is_credential(self, parameter: Node) -> bool:
        name = parameter["name"]
        if parameter["in"] in ("header", "cookie") and classify_name(name) is NameKind.CREDENTIAL:
            return True
        return _get_key(parameter) in self._scheme_keys or is_sign_in_name(name)

    def adapt_callback(
        self, function: Callable[..., Coroutine[object, None, object]]
    ) -> Callable[..., object]:
        """Return `function` for an async client, and a blocking version for a sync client."""
        if self.runtime.on_loop:
            return function
        return lambda *arguments: run_sync(function(*arguments))


def _get_key(node: Node) -> tuple[str, str]:
    return str(node["in"]), str(node["name"]).lower()


def copy_client(client: Client) -> Client:
    """The copy shares the connection pool. Its cookie jar is separate, so sessions don't leak."""
    client_copy = copy(client)
    client_copy.cookies = client.cookies  # the setter copies the jar
    return client_copy
