"""A YAML loader with JSON's types: `no`, `2024-01-01`, `12:30` and every key are strings.

An unquoted value in a schema has the schema's type: `1.10` is "1.10" for a string, `no` false for a boolean.
"""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

import yaml

from toolkit.openapi._operations import BOOLEANS

_BaseLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG_PREFIX = "tag:yaml.org,2002:"
_SCALAR_PATTERNS = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": "<<",
}


class Loader(_BaseLoader):  # type: ignore[misc]
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, object]:
        self.flatten_mapping(node)
        for value in _iter_values(node, "enum", "const", "default", "example", "examples", "x-example"):
            if isinstance(value, yaml.ScalarNode) and not value.tag.endswith("null"):
                types = set(_iter_types(node)) - {"null"}
                if types == {"string"}:
                    value.tag = _TAG_PREFIX + "str"
                elif types == {"boolean"} and value.value.lower() in BOOLEANS:
                    value.tag = _TAG_PREFIX + "bool"
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


def _iter_values(mapping: yaml.Node, *keys: str) -> Iterator[yaml.Node]:
    """Yield the values under `keys`. A sequence yields its items."""
    if isinstance(mapping, yaml.MappingNode):
        for key, value in mapping.value:
            if key.value in keys:
                yield from value.value if isinstance(value, yaml.SequenceNode) else [value]


def _iter_types(schema: yaml.Node) -> Iterator[str]:
    """Yield the type names of a schema or parameter, including those of inline subschemas."""
    for node in _iter_values(schema, "type"):
        if isinstance(node, yaml.ScalarNode):
            yield node.value
    for subschema in _iter_values(schema, "schema", "allOf", "anyOf", "oneOf"):
        yield from _iter_types(subschema)


for _tag, _pattern in _SCALAR_PATTERNS.items():
    Loader.add_implicit_resolver(_TAG_PREFIX + _tag, re.compile(f"^({_pattern})$"), None)
