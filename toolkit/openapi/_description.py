"""Loading a description from a dict, a file or a URL, as one document.

Referenced files in the description's directory are bundled, so that every `$ref` is a JSON pointer:

    {"$ref": "types.yaml#/Pet"}   becomes   {"$ref": "#/x-files/0/types/Pet"}
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import yaml

from toolkit._exceptions import DefinitionError
from toolkit._runtime.runtimes import SYNC, run_sync
from toolkit._schema.keywords import Schema
from toolkit.openapi._service import Client, copy_client
from toolkit.openapi._yaml import Loader

_ID_OR_PATH = re.compile(rb"""\s*["']?(?:operationId["']?:\s*["']?([^"'\r]+)|(/[^"']*)["']?:)""")


class Description(NamedTuple):
    document: Schema
    file: str = ""
    line_numbers: Mapping[str, int] = {}  # by operation id and by path


Spec = Mapping[str, Any] | str | os.PathLike[str] | Description


def load_description(spec: Spec, client: Client) -> Description:
    if isinstance(spec, Description):
        return spec
    if isinstance(spec, Mapping):
        return Description(_validate_root(spec))
    if isinstance(spec, str) and re.match("https?://", spec):
        data = _fetch_description(spec, copy_client(client))
        return Description(_validate_root(_parse_document(data, "The description at that URL")))
    path = Path(spec)
    data = path.read_bytes()
    document = _validate_root(_parse_document(data, str(spec)))
    _bundle_files(document, path.resolve())
    return Description(document, os.fspath(spec), _index_line_numbers(data))


def _validate_root(document: Any) -> Schema:
    version = isinstance(document, Mapping) and (document.get("openapi") or document.get("swagger"))
    if not str(version).startswith(("2", "3")):
        raise DefinitionError(
            'This is not an OpenAPI description: its root has no "openapi": "3.x" or "swagger": "2.0".'
        )
    return dict(document)


def _parse_document(data: bytes, name: str) -> object:
    """Both parsers decode `data` themselves. YAML's accepts most JSON, but is fifty times slower."""
    starts_like_json = data.lstrip().startswith(b"{") and not name.endswith("ml")
    try:
        if starts_like_json or name.lower().endswith(".json"):
            return json.loads(data)
        return yaml.load(data, Loader)
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise DefinitionError(f"{name} can't be read: {error}".replace('"<byte string>", ', "")) from None


def _fetch_description(url: str, client: Any) -> bytes:
    """`client` is a copy. Its setters accept more than their annotations say."""
    target = client.base_url.join(url)
    if (target.scheme, target.netloc) != (client.base_url.scheme, client.base_url.netloc):
        # The client's credentials are sent only to its own origin.
        client.headers = client.cookies = client.params = {}
        client.auth = None
    try:
        # A pooled connection would be bound to this event loop.
        response = run_sync(SYNC.resolve(client.get(url, headers={"Connection": "close"})))
    except Exception as error:
        raise DefinitionError(f"The description can't be fetched: {type(error).__name__}.") from error
    if not response.is_success:
        raise DefinitionError(f"The description can't be fetched: HTTP {response.status_code}.")
    return bytes(response.content)


def _index_line_numbers(data: bytes) -> dict[str, int]:
    return {
        (match[1] or match[2]).decode(errors="replace"): number
        for number, line in enumerate(data.splitlines(), 1)
        if (match := _ID_OR_PATH.match(line))
    }


def _bundle_files(document: Schema, root_path: Path) -> None:
    """Add the referenced files to `document`, and rewrite each reference as a pointer."""
    files: list[Schema] = []
    pointers = {root_path: "#"}
    pending: list[tuple[Any, Path]] = [(document, root_path)]

    def to_pointer(reference: str, source: Path) -> str:
        """An unresolvable reference gets the reason appended, and fails only the operations that use it."""
        name, _, fragment = reference.partition("#")
        path = (source.parent / unquote(name)).resolve() if name else source
        if "://" in name or not path.is_relative_to(root_path.parent):
            return f"{reference} (outside the description's directory)"
        if path not in pointers:
            try:
                content = _parse_document(path.read_bytes(), path.name)
            except (OSError, DefinitionError) as error:
                return f"{reference} ({getattr(error, 'strerror', error)})"
            stem = re.sub("[~%]", "", path.stem)  # the definition's name, if the file is one schema
            pointers[path] = f"#/x-files/{len(files)}/{stem}"
            files.append({stem: content})
            pending.append((content, path))
        return pointers[path] + fragment

    visited = set()  # YAML aliases can share a node, or form a cycle
    while pending:
        node, source = pending.pop()
        if not isinstance(node, dict | list) or id(node) in visited:
            continue
        visited.add(id(node))
        if isinstance(node, dict):
            if isinstance(node.get("$ref"), str):
                node["$ref"] = to_pointer(node["$ref"], source)
            if "propertyName" in node and isinstance(mapping := node.get("mapping"), dict):  # a discriminator
                for tag, target in mapping.items():
                    if re.search(r"[/#]|\.(json|ya?ml)$", str(target)):
                        mapping[tag] = to_pointer(target, source)
            node = node.values()
        pending += [(child, source) for child in node if isinstance(child, dict | list)]
    document["x-files"] = files
