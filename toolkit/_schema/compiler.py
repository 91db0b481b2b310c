"""Compiles JSON Schema to nodes, which render the subset that strict mode supports.

    {"type": "integer", "minimum": 1}       `Integer`, with the description "At least 1."
    {"additionalProperties": {...}}         `Map`, rendered as an array of entries
    {"$ref": "#/$defs/Tree"} in `Tree`      `JsonText`, rendered as a string

Unsupported constraints go into descriptions. The original types or schema still validate every call.
"""

from collections.abc import Callable
from math import isfinite

from toolkit._schema import scalars
from toolkit._schema.containers import ANY_JSON, AnyJson, Array, JsonText, Map, PlainMap
from toolkit._schema.descriptions import (
    describe_additional_keys,
    describe_condition,
    describe_constraints,
    describe_named_keys,
    join_sentences,
    pick_supported_keywords,
    summarize_type,
)
from toolkit._schema.keywords import (
    BUILD,
    DECIMAL,
    ENUM_LOOKUP,
    EXACT,
    KEY_VALIDATOR,
    KEYS,
    PYTHON_TYPES,
    TAG,
    TUPLE,
    UNIONS,
    InvalidSchemaError,
    OneOfMembers,
    Schema,
    Subschema,
    TypeSet,
    collect_properties,
    flatten,
    get_additional_schema,
    get_types,
    has_redundant_limits,
    has_structure,
    omit_keys,
    resolve_reference,
)
from toolkit._schema.nodes import Node
from toolkit._schema.objects import NamedTuple, Object, Property
from toolkit._schema.unions import create_combined_members, create_union
from toolkit._text import abbreviate, replace_surrogates, to_ascii_name


class StrictSchemaCompiler:
    """Compiles the subschemas of one document, each at most once.

    `exact` disables coercion in properties, so null never means "omitted".
    """

    recursive = False
    has_collapsed = False
    max_description_chars = 1_000_000

    def __init__(self, document: Schema, exact: bool = False) -> None:
        self.document = document
        self.exact = exact
        # Keyed by `id(schema)`. `_compiled` retains each schema, so that no id is reused.
        self._compiled: dict[int, tuple[Schema, Node]] = {}
        self._in_progress: set[int] = set()
        self._references: dict[tuple[int, bool], Node] = {}  # and by whether the reference is recursive

    def compile(self, schema: Subschema) -> Node:
        if not isinstance(schema, dict):
            return ANY_JSON
        key = id(schema)
        if key in self._compiled:
            return self._compiled[key][1]
        if key in self._in_progress:
            return self._compile_reference(schema, "Item")
        self._in_progress.add(key)
        node = self._compile_keywords(schema)
        self._in_progress.remove(key)
        if description := self._get_description(schema):
            description = join_sentences(description, node.description)
            node = node.replace(description=description, has_description=True)
        if build := _get_callable(schema, BUILD):
            node = node.replace(build=build)
        if EXACT in schema:
            node = node.replace(exact=True)
        self._compiled[key] = schema, node
        return node

    def _get_description(self, schema: Schema) -> str:
        description = schema.get("description")
        if not isinstance(description, str):
            return ""
        return abbreviate(replace_surrogates(description.strip()), self.max_description_chars)

    def _compile_keywords(self, schema: Schema) -> Node:
        if "$ref" in schema or "allOf" in schema:
            return self._compile_all_of(schema)
        for key in UNIONS:
            if key in schema:
                return self._compile_union(schema, key)
        if "enum" in schema or "const" in schema:
            return self._compile_enum(schema)
        nodes = [self._compile_type(schema, type_name) for type_name in get_types(schema)]
        if len(nodes) == 1:
            return nodes[0]
        if nodes:
            return create_union(nodes)
        return ANY_JSON.add_description(
            describe_constraints(schema),
            describe_named_keys(schema, self.document),
        )

    # References and combinations

    def _compile_all_of(self, schema: Schema) -> Node:
        siblings = omit_keys(schema, "$ref", "allOf")
        parts = schema.get("allOf", [])
        has_several_parts = len(parts) + ("$ref" in schema) > 1
        adds_structure = has_structure(siblings) or "required" in siblings
        if has_several_parts or adds_structure or has_redundant_limits(schema, self.document):
            flat = flatten(schema, self.document)
            if "description" in siblings:
                del flat["description"]  # `compile` adds it
            return self.compile(flat)
        if (reference := schema.get("$ref")) is not None:
            name = to_ascii_name(reference.rpartition("/")[2])
            node = self._compile_reference(resolve_reference(self.document, reference), name)
        else:
            node = self.compile(next(iter(parts), True))
        return node.add_description(describe_constraints(siblings))

    def _compile_reference(self, target: Schema, name: str) -> Node:
        """All references to `target` share one definition, so that it is sent once."""
        is_recursive = id(target) in self._in_progress
        key = id(target), is_recursive
        if key not in self._references:
            if is_recursive:
                definition = self._compile_back_edge(target, name)
            else:
                definition = self.compile(target).replace(label=name)
            if isinstance(definition, AnyJson):
                return definition  # it has no schema to share
            self._references[key] = definition.replace(definition=definition, description="", label=name)
        return self._references[key]

    def _compile_back_edge(self, target: Schema, name: str) -> Node:
        """`target` is still in progress, so its node is looked up lazily."""
        self.recursive = True
        compiled = self._compiled
        summary = summarize_type(target, self.document, name)
        description = f"JSON of a {name}, written as a string. {name} is {summary}"
        node = JsonText(lambda: compiled[id(target)][1], self._get_python_types(target), description)
        return node.replace(label=f"{name}Json", size=2)

    def _get_python_types(self, schema: Subschema, *ancestor_ids: int) -> TypeSet:
        """Return the Python types that `schema` accepts, without compiling it."""
        if id(schema) in ancestor_ids:
            raise InvalidSchemaError("a schema is a member of its own union")
        flat = flatten(schema, self.document)
        members = flat.get("anyOf") or flat.get("oneOf") or ()
        declared = [PYTHON_TYPES[name] for name in get_types(flat)]
        types = declared or [self._get_python_types(member, id(schema), *ancestor_ids) for member in members]
        return frozenset().union(*types) or ANY_JSON.plain_types

    def _compile_union(self, schema: Schema, key: str) -> Node:
        members = [member for member in schema[key] if member is not False]
        siblings = omit_keys(schema, key, "description", "default", BUILD)
        if not any(map(has_structure, members)):  # only constraints, such as `required`
            if siblings.get("properties"):
                siblings["properties"] = collect_properties(schema, self.document)
            return self.compile(siblings).add_description(describe_condition({key: members}))
        if has_structure(omit_keys(siblings, "type")) or not all(map(has_structure, members)):
            merged = [{"allOf": [member, siblings]} for member in members]
            members = [member for member in merged if flatten(member, self.document).get("type") != []]
            siblings = {}
        members = _intern_members(members)
        nodes = list(map(self.compile, members))
        if key == "anyOf" and not isinstance(schema[key], OneOfMembers):
            nodes += create_combined_members(self._select_open_objects(members))
        return create_union(nodes).add_description(describe_constraints(siblings))

    def _select_open_objects(self, members: list[Subschema]) -> list[Object]:
        return [
            node
            for member in members
            if type(node := self.compile(member)) is Object and not node.build
            if "additionalProperties" not in flatten(member, self.document)
        ]

    # Single types

    def _compile_enum(self, schema: Schema) -> Node:
        values = schema.get("enum", [schema.get("const")])
        if not values:
            raise InvalidSchemaError("an enum has no values")
        types = frozenset(map(type, values))
        if not types <= scalars.TYPE_NAMES.keys():
            return self._create_json_text(schema, ANY_JSON, types)
        non_null = [value for value in values if value is not None]
        if not non_null:
            return scalars.NULL
        choice = scalars.EnumNode(non_null, _get_callable(schema, ENUM_LOOKUP))
        if None in values and "null" in (get_types(schema) or ["null"]):
            return create_union([choice, scalars.NULL])
        return choice

    def _compile_type(self, schema: Schema, type_name: str) -> Node:
        if type_name == "string":
            return _compile_string(schema)
        if type_name == "array":
            return self._compile_array(schema)
        if type_name == "object":
            return self._compile_object(schema).add_description(describe_constraints(schema))
        if type_name in scalars.SCALAR_NODES:
            return scalars.SCALAR_NODES[type_name].add_description(describe_constraints(schema))
        raise InvalidSchemaError(f"{type_name!r} is not a JSON Schema type")

    def _compile_array(self, schema: Schema) -> Node:
        prefix = list(map(self.compile, _intern_members(schema.get("prefixItems", []))))
        rest = schema.get("items", True)
        is_closed = rest is False or schema.get("maxItems") == len(prefix)
        supported = {"minItems": 1} if schema.get("minItems") == 1 else {}
        array = Array(prefix, None if is_closed else self.compile(rest), supported, schema.get("uniqueItems"))
        if any(isinstance(member, AnyJson) for member in array.members):
            text = self._create_json_text(schema, array, Array.plain_types)
            return text.add_description(describe_constraints(schema))
        if prefix:
            order = summarize_type(schema, self.document)
            array.description = f"In order: {order}."
            if is_closed and schema.get("minItems") == len(prefix):
                array.description = f"Exactly {len(prefix)} items, in order: {order}."
                schema = omit_keys(schema, "minItems", "maxItems")
        return array.add_description(describe_constraints(schema, *supported))

    def _create_json_text(self, schema: Schema, content: Node, types: TypeSet) -> Node:
        summary = summarize_type(schema, self.document)
        return JsonText(lambda: content, types, f"JSON, written as a string: {summary}")

    # Objects

    def _compile_object(self, schema: Schema) -> Node:
        unlisted = get_additional_schema(schema, True)
        if not schema.get("properties") and unlisted is not False:
            return self.compile_additional(schema | {"additionalProperties": unlisted}) or ANY_JSON
        properties = self.compile_properties(schema)
        additional = self.compile_additional(schema)
        if TUPLE in schema:
            return NamedTuple(properties)
        if additional and not properties:
            return additional
        return Object(properties, additional)

    def compile_properties(self, schema: Schema) -> list[Property]:
        required = schema.get("required", ())
        members = collect_properties(schema, self.document)
        # A required name that `properties` omits has the schema of additional properties.
        for name in required:
            members.setdefault(name, schema.get("additionalProperties") or True)
        return [
            self._compile_property(name, member, name in required)
            for name, member in members.items()
            if member is not False
        ]

    def _compile_property(self, name: str, schema: Subschema, required: bool) -> Property:
        node = self.compile(schema)
        if self.exact:
            node = node.replace(exact=True)
        if not isinstance(schema, dict) or (required and scalars.is_constant(node)):
            return Property(name, node, required)
        default = filter_default(schema.get("default"), node)
        is_tag = default is not None and TAG in schema
        return Property(name, node, required, default=default, tag=is_tag)

    def compile_additional(self, schema: Schema) -> Node | None:
        """Return the map of unlisted keys, if `schema` explicitly allows them."""
        allowed = [
            get_additional_schema(schema, False),
            *schema.get("patternProperties", {}).values(),
        ]
        nodes = [self.compile(member) for member in allowed if member is not False]
        if not nodes:
            return None
        values = create_union(nodes) if len(nodes) > 1 else nodes[0]
        map_class = PlainMap if isinstance(values, AnyJson) else Map
        node = map_class(self._compile_keys(schema), values, _get_callable(schema, KEY_VALIDATOR))
        key_description = describe_named_keys(schema, self.document)
        if map_class is Map:
            return node.add_description(key_description)
        text = JsonText(lambda: node, Map.plain_types, "A JSON object, written as a string.")
        return text.add_description(key_description, describe_additional_keys(schema, self.document))

    def _compile_keys(self, schema: Schema) -> Node:
        if KEYS in schema:
            keys = self.compile(schema[KEYS])
            return scalars.STRING if isinstance(keys, AnyJson) else keys
        names = flatten(schema.get("propertyNames"), self.document)
        patterns = schema.get("patternProperties")
        if patterns and not get_additional_schema(schema, False):
            names = {"pattern": "|".join(patterns)} | names
        return self.compile(names | {"type": "string"})


def _intern_members(members: list[Subschema]) -> list[Subschema]:
    """Make equal members identical, so that they share a node and `tuple[int, int]` needs no union."""
    interned = []
    for member in members:
        first = members[members.index(member)]
        is_same = first is member or repr(first) == repr(member)  # `==` does not distinguish 1 from True
        interned.append(first if is_same else member)
    return interned


def _compile_string(schema: Schema) -> Node:
    if DECIMAL in schema:
        return scalars.DecimalString().add_description(describe_constraints(schema))
    supported = pick_supported_keywords(schema)
    format = schema.get("format", "")
    node = scalars.STRING_CLASSES.get(format, scalars.String)()
    node.keywords = {"type": "string"} | supported
    node.label = to_ascii_name(format, "text").replace("-", "_") if format else "text"
    node.description = describe_constraints(schema, *supported)
    return node


def _get_callable(schema: Schema, keyword: str) -> Callable[..., object] | None:
    """Accept only callables, so that an imported schema cannot forge a private keyword."""
    value = schema.get(keyword)
    return value if callable(value) else None


def filter_default(default: object, node: Node) -> object:
    """Return `default` if it is a scalar that `node` accepts, otherwise None."""
    if type(default) not in (str, int, float, bool) or isinstance(node, JsonText):
        return None
    is_finite = type(default) is not float or isfinite(default)
    if is_finite and type(default) in node.strict_types and node.matches(default):
        return default
    return None
