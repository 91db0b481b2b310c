"""A FastAPI application as a description and an HTTP transport."""

import re
from collections import Counter
from copy import deepcopy
from typing import Any

import httpx2
from fastapi import FastAPI
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.routing import Match
from starlette.types import Scope

from toolkit._exceptions import DefinitionError, NotRun
from toolkit._options import as_tuple
from toolkit.openapi._asgi import Connection, Lifespan
from toolkit.openapi._exchange import PATH_EXTENSION

_CLIENT_ADDRESS = ("192.88.99.1", 0)  # reserved (RFC 7526), and neither loopback nor private


class Application(httpx2.AsyncBaseTransport):
    def __init__(self, app: FastAPI) -> None:
        self._app = app
        if not isinstance(app.router.lifespan_context, Lifespan):
            app.router.lifespan_context = Lifespan(app)
        self.lifespan = app.router.lifespan_context
        self.document = deepcopy(app.openapi())
        self.document.pop("servers", None)
        self._routes = list(iter_route_contexts(app.routes))
        self._documented_routes = {
            (route.path_format, method.lower()): route
            for route in self._routes
            if isinstance(route.original_route, APIRoute) and route.include_in_schema
            for method in route.methods or ()
            if method.lower() in self.document["paths"].get(route.path_format, ())
        }
        self._functions: dict[str, object] = {}  # by operation id
        self._rename_operations()
        headers = {"accept-encoding": "identity"}
        self.client = httpx2.AsyncClient(
            base_url=f"https://{self._choose_host()}", headers=headers, transport=self
        )

    def _rename_operations(self) -> None:
        names: dict[Any, Any] = {
            key: route.operation_id or getattr(route.endpoint, "__name__", route.name)
            for key, route in self._documented_routes.items()
        }
        name_counts = Counter(names.values())
        for (path, method), name in names.items():
            if name_counts[name] > 1:  # not numbered, so that the order of routes never changes a name
                name = "_".join(re.findall(r"[\w-]+", f"{name} {method} {path}"))
            self.document["paths"][path][method]["operationId"] = name
            self._functions[name] = self._documented_routes[path, method].endpoint

    def _choose_host(self) -> str:
        """Return a host that `TrustedHostMiddleware` accepts, and a local one only if it accepts no other."""
        patterns: Any = None
        for factory, args, kwargs in self._app.user_middleware:
            if isinstance(factory, type) and issubclass(factory, TrustedHostMiddleware):
                patterns = kwargs.get("allowed_hosts", args and args[0])
        host: str = min(patterns or ["*"], key=lambda host: host in ("localhost", "127.0.0.1", "[::1]"))
        return host.replace("*", "toolkit")

    def convert_include(self, include: Any) -> Any:
        """Replace each route function in `include` with its operation ids."""
        if callable(include) and include not in self._functions.values():
            return include
        return [id for entry in as_tuple(include) for id in self._find_ids(entry)]

    def _find_ids(self, entry: object) -> list[str]:
        if isinstance(entry, str):
            return [entry]
        ids = [id for id, function in self._functions.items() if function == entry]
        if not ids:
            raise DefinitionError(
                f"include has {entry!r}, which is not a route function in the app's schema."
            )
        return ids

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "method": request.method,
            "scheme": url.scheme,
            "path": url.path,
            "raw_path": url.raw_path.partition(b"?")[0],
            "query_string": url.query,
            "root_path": self._app.root_path,
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
            "server": (url.host, 443),
            "client": _CLIENT_ADDRESS,
            "state": dict(self.lifespan.state),
        }
        self._check_route(dict(scope), request.extensions[PATH_EXTENSION])
        connection = Connection(self._app, self.lifespan, scope, await request.aread())
        start = await connection.read_message()
        return httpx2.Response(start["status"], headers=start.get("headers"), stream=connection)

    def _check_route(self, scope: Scope, template: str) -> None:
        """A request must not select another route, as one for `/users/{name}` can select `/users/export`."""
        for route in self._routes:
            if route.matches(scope)[0] is Match.FULL:
                expected = self._documented_routes.get((template, scope["method"].lower()), route)
                if route.path_format != template or route.endpoint != expected.endpoint:
                    raise NotRun("The path selects another route, which is not available through this tool.")
                return
