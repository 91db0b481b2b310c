"""The URL of an operation. A request goes only to the client's host, and only to that operation.

With a description served at `/v1`, and a client for `https://gateway/shop/v1`, an operation with the server
`/v2` is sent to `https://gateway/shop/v2`. An operation whose server is another host is skipped.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import batched
from urllib.parse import SplitResult, unquote, urlsplit

from httpx2 import URL

from toolkit._options import as_tuple
from toolkit._schema.keywords import InvalidSchemaError, Schema
from toolkit.openapi._operations import Node, Operation
from toolkit.openapi._parameters import RejectedArgumentError

PATH_VARIABLE = re.compile(r"\{([^{}]+)\}")


def create_template(path_key: str, query_names: set[str]) -> str:
    """Return the path and query of `path_key`, without the pairs that a query parameter replaces."""
    # To make path keys unique, some descriptions write `/x?acl`, or `/x#second`.
    path, _, query = path_key.partition("#")[0].partition("?")
    if re.match(r"//|\w+://", path):
        raise InvalidSchemaError(f"its path {path_key!r} names a host. Correct the description")
    pairs = [
        pair for pair in query.split("&") if query_names.isdisjoint(re.findall(r"^[^=]+|(?<=\{)[^{}]+", pair))
    ]
    return f"/{path.removeprefix('/')}?{'&'.join(pairs)}"


class PathExpander:
    """Expands templates. It rejects path traversal, and values that select another of `operations`."""

    def __init__(self, operations: Iterable[Operation], slash_in: tuple[str, ...]) -> None:
        self._slash_in = slash_in
        self._by_method = defaultdict(list)
        for operation in operations:
            parts = PATH_VARIABLE.split("/" + re.split("[?#]", operation.path)[0].strip("/"))
            # The last literal is the most selective, so testing it first avoids most patterns.
            literal = next((part for part in parts[::-2] if part.strip("/")), "")
            self._by_method[operation.method].append((literal.lower(), parts))

    def expand_template(self, method: str, template: str, values: dict[str, str]) -> str:
        """`values` are already escaped."""
        target = PATH_VARIABLE.sub(lambda match: self._validate_value(match[1], values[match[1]]), template)
        if values and self._has_conflict(method, template.partition("?")[0], target.partition("?")[0]):
            raise RejectedArgumentError(
                "The path selects another operation, which is not available through this tool"
            )
        return target

    def _validate_value(self, name: str, value: str) -> str:
        # Some servers decode %2F before routing, and some decode twice.
        for decoded in (unquote(value), unquote(unquote(value))):
            segments = re.split(r"[/\\]", decoded)
            if len(segments) > 1 and name not in self._slash_in:
                raise RejectedArgumentError(f"{name} can't contain / or \\")
            if any(re.fullmatch(r"(?s)|\.\.?(;.*)?", segment) for segment in segments):
                raise RejectedArgumentError(f"{name} can't be empty, . or .., or have such a segment")
        return value

    def _has_conflict(self, method: str, template: str, path: str) -> bool:
        """Whether a documented path matches `path`, but not the `template` that it was expanded from.

        Many servers decode a path before routing, and ignore its case and its trailing slash.
        """
        path = unquote(path).lower().rstrip("/")
        template = PATH_VARIABLE.sub("{}", template).rstrip("/")
        patterns = (
            self._create_pattern(*parts) for literal, parts in self._by_method[method] if literal in path
        )
        return any(
            re.fullmatch(pattern, path) and not re.fullmatch(pattern, template) for pattern in patterns
        )

    def _create_pattern(self, prefix: str, *parts: str) -> str:
        """`parts` alternates between variable names and literal text."""
        pattern = "(?is)" + re.escape(prefix)
        for name, literal in batched(parts, 2, strict=True):
            pattern += (".+" if name in self._slash_in else "[^/]+") + re.escape(literal)
        return pattern


def get_path_prefixes(document: Schema) -> list[str]:
    """Return the paths that the description expects a base URL to end with."""
    return [url.path.lstrip(".") for url in _get_server_urls(document)] or [""]


def get_base_url_override(spec: Node, base_url: URL) -> str:
    """Return the base URL of the operation object `spec`, or "" if it is the client's."""
    urls = _get_server_urls(spec)
    if not urls:
        return ""
    root_servers = {(url.netloc, url.path) for url in _get_server_urls(spec.document)}
    host = base_url.netloc.decode()
    base_path = base_url.path.rstrip("/")
    paths = [url.path for url in urls if url.netloc in ("", host, *dict(root_servers))]
    if not paths:
        raise InvalidSchemaError(f"it is served by {urls[0].netloc}. Import it with a client for that host")
    if base_path in paths or any((url.netloc, url.path) in root_servers for url in urls):
        return ""
    for prefix in get_path_prefixes(spec.document):
        if base_path.endswith(prefix) or not base_path:
            origin = base_url.copy_with(raw_path=b"")  # it keeps the user name and password
            return f"{origin}{base_path.removesuffix(prefix)}/{paths[0].lstrip('./')}"
    raise InvalidSchemaError(f"it is served under {paths[0]}. Import it with a client for that URL")


def _get_server_urls(node: Schema) -> list[SplitResult]:
    servers = as_tuple(node.get("servers"))
    if node.get("basePath"):  # Swagger 2
        servers += ({"url": node["basePath"]},)
    return [_parse_server(server) for server in servers if isinstance(server, dict)]


def _parse_server(server: Schema) -> SplitResult:
    url = str(server.get("url", ""))
    for name, variable in (server.get("variables") or {}).items():
        if isinstance(variable, dict):
            url = url.replace(f"{{{name}}}", str(variable.get("default")))
    if re.match(r"(?!\w+://)(\{|[\w-]+[.:]\w)", url):  # a host is often written with no scheme
        url = f"//{url}"
    return urlsplit(re.sub(r"[\[\]]", "", url).rstrip("/"))
