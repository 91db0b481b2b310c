"""`openapi_tools`: creating a tool for each operation.

at import   description -> Operation -> Endpoint -> tool
at a call   arguments -> request -> Exchange -> result
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from toolkit._exceptions import DefinitionError
from toolkit._extensions import get_if_imported
from toolkit._functions.prose import remove_link_targets
from toolkit._options import SharedOptions, as_tuple
from toolkit._schema.keywords import MALFORMED_SCHEMA_ERRORS, InvalidSchemaError
from toolkit._tools.imported import ImportedRegistry, ToolSpec, import_tools, select_entries
from toolkit._tools.schema_tools import SchemaSource
from toolkit.openapi._description import Description, Spec, load_description
from toolkit.openapi._endpoint import Endpoint
from toolkit.openapi._operations import SAFE_METHODS, Node, Operation, iter_operations, parse_parameters
from toolkit.openapi._service import Client, HeadersCallback, Service
from toolkit.openapi._urls import PathExpander, get_path_prefixes
lazy from toolkit.openapi._fastapi import Application

if TYPE_CHECKING:
    import httpx
    from fastapi import FastAPI

log = logging.getLogger("toolkit")
_MAX_REPETITIONS = 25
_MAX_REPEATED_CHARS = 200
# As many sentences as fit in that length, or one sentence of up to twice that.
_LEADING_SENTENCES = re.compile(r"(?s).{1,200}\.(?=\s)|.{1,400}?\.(?=\s)")

# An alias is evaluated lazily, so `get_type_hints` doesn't need these optional packages.
type SpecSource = Spec | FastAPI
type HTTPClient = Client | httpx.Client | httpx.AsyncClient


def openapi_tools(
    spec: SpecSource,
    client: HTTPClient | None = None,
    *,
    include: Iterable[str | Callable[..., object]] | Callable[[Operation], bool] | None = None,
    headers: HeadersCallback | None = None,
    overrides: Mapping[str, Mapping[str, object]] | None = None,
    slash_in: Iterable[str] = (),
    **options: Unpack[SharedOptions],
) -> ImportedRegistry:
    """Turn the operations of an HTTP API into tools. By default, only the read-only ones.

        tools = openapi_tools(
            "openapi.json",
            httpx2.Client(base_url="https://shop.example.com/api/v1"),
            include=["get_order", "refund_order"],
            headers=lambda context: {"Authorization": f"Bearer {context['token']}"},
            overrides={"refund_order": {"approval": True}},
        )

    Args:
        spec: A Swagger 2.0 or OpenAPI 3 description: a dict, a URL, or the path of a JSON or YAML file.
            Or a FastAPI application, which is called in process and takes no `client`.
        client: An httpx2 or httpx client, sync or async, with the API's `base_url`.
        include: The ids of the operations that become tools, or a predicate on an `Operation`.
            For a FastAPI application, route functions can replace ids.
        headers: A function, sync or async, from a call's context to the headers of its request.
        overrides: By operation id, options for that tool only, and `media_type` for its body.
        slash_in: The path parameters whose values may contain `/`.
        **options: Options of `@tool` for every tool, such as `inject`, `allow`, `approval` and `reveal`.

    Returns:
        A registry. Its `skipped` has the reason for each operation that could not become a tool.

    Raises:
        DefinitionError: If the description can't be read, or an operation that you named can't become a tool.
    """
    if include is None:
        include = _is_read_only
    lifespan = None
    if isinstance(spec, get_if_imported("fastapi", "FastAPI", ())):
        if client:
            raise DefinitionError("A FastAPI application takes no client. Omit it, or pass app.openapi().")
        application = Application(spec)
        spec = application.document
        client = application.client
        lifespan = application.lifespan
        include = application.convert_include(include)
    client = _validate_client(client)
    if not (headers is None or callable(headers)):
        raise DefinitionError("headers must be a function of the context. Put fixed headers on the client.")
    description = load_description(spec, client)  # type: ignore[arg-type]
    prefixes = get_path_prefixes(description.document)
    if not client.base_url.path.rstrip("/").endswith(tuple(prefixes)):
        log.warning("The client's base_url lacks the description's path prefix %s.", prefixes[0])
    try:
        root = Node(description.document, description.document)
        operations = list(iter_operations(root))
        entries = [(operation.id, operation) for operation in operations]
        selected = select_entries(entries, include)
        abbreviations = _abbreviate_descriptions(operations[index] for index in selected)
        # An application's own router decides which route a path selects.
        paths = PathExpander(() if lifespan else operations, as_tuple(slash_in))
        service = Service(root, client, headers, paths, abbreviations, lifespan)
    except InvalidSchemaError as error:
        raise DefinitionError(f"The description can't be used: {error}.") from None
    return import_tools(entries, selected, partial(_create_tool, service, description), options, overrides)


def _validate_client(client: Any) -> Client:
    if client is None:
        raise DefinitionError("client is required, unless spec is a FastAPI application.")
    if not client.base_url.host:
        raise DefinitionError("The HTTP client needs a base_url. Requests are sent only to that host.")
    if client.base_url.query:
        raise DefinitionError("The client's base_url can't have a query. Pass the query as its params.")
    return client  # type: ignore[no-any-return]


def _is_read_only(operation: Operation) -> bool:
    return operation.method in SAFE_METHODS


def _abbreviate_descriptions(operations: Iterable[Operation]) -> dict[str, str]:
    """Map each long parameter description that many operations repeat to its first sentences."""
    counts: Counter[str] = Counter()
    for operation in operations:
        with suppress(InvalidSchemaError):
            counts.update(str(node.get("description")) for node in parse_parameters(operation.spec))
    return {
        text: f"{match[0]} [...]"
        for text, count in counts.items()
        if count > _MAX_REPETITIONS and len(text) > _MAX_REPEATED_CHARS
        if (match := _LEADING_SENTENCES.match(text))
    }


def _create_tool(
    service: Service, description: Description, operation: Operation, options: dict[str, Any]
) -> ToolSpec:
    label = f"{operation.method} {operation.path}"
    try:
        endpoint = Endpoint(operation, service, options)
    except InvalidSchemaError as error:
        raise DefinitionError(f"{label}: {error}.") from None
    except (*MALFORMED_SCHEMA_ERRORS, RecursionError) as error:
        raise DefinitionError(f"{label}: its description is malformed: {error}.") from None
    inputs = endpoint.inputs
    for note in inputs.notes:
        log.warning("%s: %s. Set it on the client, or use headers= or inject=.", operation.id, note)
    location = label, 0
    if description.file:
        line_numbers = description.line_numbers
        location = description.file, line_numbers.get(operation.id) or line_numbers.get(operation.path, 1)
    source = SchemaSource(
        inputs.schema,
        option_names=inputs.option_names,
        import_location=location,
        exact=operation.method == "PATCH",
        accepts_call_metadata=True,
        notes=inputs.notes,
        is_normalized=True,
        # The description is the schema's root, so that `$ref`s resolve.
        output_schema=lambda: service.root | {"anyOf": endpoint.responses.success_schemas},
    )
    defaults = {
        "description": _get_tool_description(operation.spec) or label,
        "tags": operation.tags,
        "read_only": _is_read_only(operation),
        "parallel": _is_read_only(operation),
    }
    return source, service.adapt_callback(endpoint.call), defaults


def _get_tool_description(spec: Node) -> str:
    parts = [str(spec.get(key) or "").strip() for key in ("summary", "description")]
    if spec.get("deprecated"):
        parts.append("Deprecated.")
    return remove_link_targets("\n\n".join(dict.fromkeys(filter(None, parts))))
