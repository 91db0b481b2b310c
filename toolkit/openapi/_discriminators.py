"""`discriminator`: expanding a polymorphic schema into a tagged union of its subtypes.

Suppose `Cat` and `Dog` inherit from `Pet`, whose discriminator is `kind`. Then a `$ref` to `Pet` becomes

    {"anyOf": [Cat with "kind": "Cat", Dog with "kind": "Dog", Pet with "kind": "Pet"]}

In the `allOf` of `Cat`, and in that union, the `$ref` to `Pet` is not expanded.
"""

from collections import defaultdict
from functools import cached_property
from typing import Any

from toolkit._options import as_tuple
from toolkit._schema.keywords import UNIONS, Schema, collect_parts, omit_keys, pick_keys, resolve_reference
from toolkit.openapi._operations import Node, require_type

NO_EXPANSION = "x-no-expansion"  # marks a `$ref` that is not expanded


def collect_properties(node: Schema, document: Schema) -> dict[str, Schema]:
    """Return the keywords of each property, merged across `allOf` and `$ref`."""
    fields: dict[str, Schema] = defaultdict(dict)
    for part in collect_parts(node, document):
        for name, member in require_type(part.get("properties"), dict, "properties").items():
            for entry in collect_parts(member, document):
                fields[name] = entry | fields[name]
    return fields


def get_discriminator_name(node: object) -> str:
    match node:
        case {"discriminator": {"propertyName": str(name)} | str(name)}:  # Swagger 2 has only the name
            return name
    return ""


def _get_reference(node: object) -> str:
    match node:
        case {"$ref": str(reference)}:
            return reference
    return ""


class DiscriminatorResolver:
    def __init__(self, root: Node) -> None:
        self._root = root
        self._section = "#/definitions" if "definitions" in root else "#/components/schemas"

    def expand_schema(self, reference: str, schema: Schema, is_unexpanded: bool) -> Schema:
        """Return the effective schema for `schema`, which is the target of `reference`."""
        schema = self.mark_parents(schema, reference)
        if not get_discriminator_name(schema):
            return schema
        if is_unexpanded:
            return omit_keys(schema, *UNIONS)
        mapped = self._get_mapping(schema).values()
        members = [*mapped, *self._find_descendants(reference)]
        if pick_keys(schema, *UNIONS) or not members:
            return schema
        if not mapped:
            members.append(reference)
        union = [{"$ref": entry} for entry in dict.fromkeys(members)]
        return pick_keys(schema, "description", "discriminator") | {"anyOf": union}

    def mark_parents(self, schema: Schema, reference: str) -> Schema:
        """Return `schema` with `NO_EXPANSION` on the references to its parents."""
        if not isinstance(schema.get("allOf"), list):
            return schema
        return schema | {"allOf": [self._mark_if_parent(part, reference) for part in schema["allOf"]]}

    def _mark_if_parent(self, part: Any, child: str) -> object:
        target: Any = _get_reference(part) and resolve_reference(self._root, part["$ref"])
        if not get_discriminator_name(target):
            return part
        members = [_get_reference(member) for key in UNIONS for member in target.get(key) or ()]
        if members and child not in members:
            return part
        return part | {NO_EXPANSION: True}

    def is_polymorphic(self, reference: str) -> bool:
        target = resolve_reference(self._root, reference)
        if not get_discriminator_name(target):
            return False
        return not pick_keys(target, *UNIONS) or reference in self._children

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        schemas = self._root.get_object("definitions") or self._root.get_object("components").get_object(
            "schemas"
        )
        children = defaultdict(list)
        for name, schema in schemas.items():
            if isinstance(schema, dict):
                for part in as_tuple(schema.get("allOf")):
                    children[_get_reference(part)].append(f"{self._section}/{name.replace('/', '~1')}")
        return children

    def _find_descendants(self, reference: str) -> list[str]:
        references = [reference]
        for entry in references:
            references += [child for child in self._children.get(entry, ()) if child not in references]
        return references[1:]

    def _get_mapping(self, parent: Schema) -> dict[str, str]:
        """Return the references by tag value."""
        match parent["discriminator"]:
            case {"mapping": dict(names)}:
                return {
                    tag: name if "/" in str(name) else f"{self._section}/{name}"
                    for tag, name in names.items()
                }
        return {}

    def tag_members(self, union: Schema, key: str, tag: str) -> list[object]:
        """Return the members under `key`, each with its `tag` property required and constrained."""
        fields = [collect_properties(member, self._root)[tag] for member in union[key]]
        defaults = [field.get("default") for field in fields]
        for field in fields:
            if field and defaults.count(field.get("default")) > 1:
                field["default"] = None  # a default that several members inherit doesn't distinguish them
        mapping = self._get_mapping(union)
        return [self._tag_member(*pair, tag, mapping) for pair in zip(union[key], fields, strict=True)]

    def _tag_member(self, member: Any, field: Schema, tag: str, mapping: dict[str, str]) -> object:
        """`field` is the member's own schema for the `tag` property."""
        reference = _get_reference(member)
        is_closed = any(
            part.get("additionalProperties") is False for part in collect_parts(member, self._root)
        )
        if not field and (is_closed or not reference):
            return member
        values = [value for value in mapping if mapping[value] == reference]
        if reference:
            values = values or [self._get_implicit_tag(reference, field)]
            member = member | {NO_EXPANSION: True}
        if allowed := as_tuple(field.get("enum", field.get("const"))):
            expected = {str(value).lower() for value in values}
            values = [value for value in allowed if str(value).lower() in expected]
        tag_property = {}
        if values and field.get("type", "string") == "string":
            tag_property[tag] = {"enum": values}
        return {"allOf": [member, {"required": [tag], "properties": tag_property}]}

    def _get_implicit_tag(self, reference: str, field: Schema) -> Any:
        match resolve_reference(self._root, reference):
            case {"x-discriminator-value": value} | {"x-ms-discriminator-value": value} if value:
                return value
        return field.get("default") or reference.rpartition("/")[2]
