"""The `Inputs` of a raw JSON Schema, from `Tool.from_schema`, an MCP server or OpenAPI.

With `inject=["tenant"]`, the definition omits `tenant`, and validation accepts any value for it.
"""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

from toolkit._credentials import classify_name
from toolkit._exceptions import DefinitionError, DefinitionProblem
from toolkit._options import get_named_parameters, is_hidden
from toolkit._schema.compiler import StrictSchemaCompiler
from toolkit._schema.descriptions import (
    describe_additional_keys,
    describe_condition,
    describe_constraints,
    describe_named_keys,
    join_sentences,
)
from toolkit._schema.inputs import CALL_METADATA_KEY, Inputs, ValueSource
from toolkit._schema.keywords import (
    MALFORMED_SCHEMA_ERRORS,
    UNIONS,
    InvalidSchemaError,
    Schema,
    Subschema,
    flatten,
    flatten_root,
    get_types,
    iter_variants,
    omit_keys,
    pick_keys,
    transform_schema,
)
from toolkit._schema.nodes import MAX_ERRORS, DecodeError, ErrorDetail
from toolkit._schema.normalize import normalize_schema
from toolkit._schema.objects import Object
from toolkit._schema.size_limit import MAX_BYTES, select_compiler
from toolkit._tools.schema_validator import Validator

_COLLAPSED_NOTE = f"its deepest parts are JSON text, to keep it near {MAX_BYTES // 1000} kB"


class SchemaSource(NamedTuple):
    schema: Schema
    option_names: Mapping[str, str] = {}  # maps a renamed property to its name in options
    import_location: tuple[str, int] | None = None  # the location in an OpenAPI document or MCP server
    exact: bool = False  # null differs from an omitted property
    accepts_call_metadata: bool = False  # the handler also receives `CallMetadata`
    notes: tuple[str, ...] = ()
    is_normalized: bool = False
    output_schema: Callable[[], Schema | None] = dict  # returns the schema of a successful result


class SchemaInputs(Inputs):
    def __init__(
        self, source: SchemaSource, options: Mapping[str, object], optional_names: frozenset[str]
    ) -> None:
        self._source = source
        self.bind = self._bind
        self.notes = source.notes
        self.is_imported = source.import_location is not None
        try:
            self._schema = _prepare_schema(source)
            self._compile(options)
        except InvalidSchemaError as error:
            raise _create_error(f"input_schema can't be used: {error}.") from None
        except RecursionError:
            raise _create_error("input_schema is nested too deeply.") from None
        except MALFORMED_SCHEMA_ERRORS as error:
            raise _create_error(f"input_schema has a keyword of the wrong type: {error}.") from None
        if options.get("types"):
            raise _create_error("types= is for functions.", "Change the schema instead.")
        unknown = get_named_parameters(options) - self.names - optional_names
        if unknown:
            raise _create_error(f"an option names {min(unknown)!r}, which is not a property.", "Correct it.")

    def _compile(self, options: Mapping[str, object]) -> None:
        root = flatten_root(self._schema)
        if "object" not in (get_types(root) or ["object"]):
            raise InvalidSchemaError('its root must have "type": "object"')
        self._properties = root.get("properties", {})
        self._select_hidden(root.get("required", ()), options)
        self._root_schema = self._hide_properties(root, with_definition=True)
        compile_root = cache(self._compile_root)
        compiler = StrictSchemaCompiler(self._schema, self._source.exact)
        if self.is_imported:
            compiler = select_compiler(compiler, self._root_schema, compile_root)
        self.root = compile_root(compiler)
        self.root.description = self._describe_root()
        self.recursive = compiler.recursive
        self._may_recurse = compiler.recursive or compiler.has_collapsed
        if compiler.has_collapsed:
            self.notes += (_COLLAPSED_NOTE,)
        else:
            _ = self._validator  # report errors now. A collapsed schema is compiled on first use

    def _select_hidden(self, required: Collection[str], options: Mapping[str, Any]) -> None:
        inject = options.get("inject", {})
        # By property, the name that options use.
        names = {key: self._source.option_names.get(key, key) for key in [*self._properties, *required]}
        self._option_names = names
        self.names = frozenset(names.values())
        self._context_keys = {key: inject[name] for key, name in names.items() if name in inject}
        self.injected = tuple(dict.fromkeys(self._context_keys.values()))
        if self._source.accepts_call_metadata:
            self.injected += (CALL_METADATA_KEY,)
        self._hidden = list(self._context_keys)
        for key, name in names.items():
            if name not in inject and is_hidden(name, key in required, options):
                if key in required:
                    raise _create_error(f"{key!r} is required, and hidden.", "Supply it with inject=.")
                self._hidden.append(key)

    def _compile_root(self, compiler: StrictSchemaCompiler) -> Object:
        additional = compiler.compile_additional(self._root_schema)
        properties = compiler.compile_properties(self._root_schema)
        visible = [prop for prop in properties if prop.name not in self._hidden]
        return Object(visible, additional, is_open=bool(additional))

    def _describe_root(self) -> str:
        sentences = [describe_constraints(self._root_schema)]
        merged = flatten(self._hide_properties(self._schema, with_definition=True), self._schema)
        unions = pick_keys(merged, *UNIONS)
        if unions:
            sentences.append(describe_condition(unions))
        if self.root.is_open:
            sentences.append(describe_named_keys(self._root_schema, self._schema))
            sentences.append(describe_additional_keys(self._root_schema, self._schema))
        return join_sentences(*sentences)

    def _hide_properties(self, schema: Subschema, with_definition: bool) -> Any:
        """Remove hidden properties if `with_definition` is true. Otherwise let them accept any value."""
        if not self._hidden or not isinstance(schema, dict):
            return schema
        flat = flatten(schema, self._schema)
        flat["properties"] = omit_keys(flat.get("properties", {}), *self._hidden)
        if with_definition:
            flat["required"] = [key for key in flat.get("required", ()) if key not in self._hidden]
            flat.pop("examples", None)
        else:
            flat["properties"] |= dict.fromkeys(self._hidden, True)
        for key, branches in pick_keys(flat, *UNIONS).items():
            flat[key] = [self._hide_properties(branch, with_definition) for branch in branches]
        return flat

    @cached_property
    def _validator(self) -> Validator:
        merged = self._hide_properties(self._schema, with_definition=False)
        return Validator(merged, self.is_imported, self._may_recurse)

    @cached_property
    def output_credentials(self) -> tuple[str, ...]:
        """The dotted paths of the string fields in the output schema that have credential names."""
        return find_credential_fields(self._source.output_schema() or {})

    def get_source(self, name: str) -> ValueSource | None:
        """`name` may be `order_id` for the key `order-id`. An omitted value resolves to its default."""
        names = self._option_names
        matches = [key for key in names if key == name]
        matches += [key for key in names if names[key] == name]
        matches += [key for key in names if re.sub(r"\W+", "_", key).strip("_") == name]
        if not matches:
            return None
        key = matches[0]
        if key in self._context_keys:
            return ValueSource.from_context(self._context_keys[key])
        default = flatten(self._properties.get(key), self._schema).get("default")
        is_from_claude = key in self.root.by_name
        return ValueSource(lambda arguments, context: arguments.get(key, deepcopy(default)), is_from_claude)

    def get_effective_arguments(self, arguments: dict[str, object]) -> dict[str, object]:
        return self._defaults.fill_object(arguments)

    @cached_property
    def _defaults(self) -> SchemaDefaults:
        if "'default'" not in repr(self._schema):
            return SchemaDefaults({}, {})  # so that a large input is not traversed
        return SchemaDefaults(pick_keys(self._root_schema, "properties"), self._schema)

    def get_settable_names(self) -> set[str]:
        return {self._option_names[key] for key in self.root.by_name}

    def validate(
        self, decoded: dict[str, object], is_well_formed: bool, context: object
    ) -> dict[str, object]:
        errors = [ErrorDetail((key,), "can't be set") for key in self._hidden if key in decoded]
        with_injected = decoded | dict.fromkeys(self._context_keys, "")
        errors += islice(self._validator.iter_errors(with_injected), MAX_ERRORS + 1)
        if errors:
            raise DecodeError(errors)
        return decoded

    def _bind(
        self, arguments: dict[str, object], injected: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        merged = arguments | {key: injected[name] for key, name in self._context_keys.items()}
        if self._source.accepts_call_metadata:
            return [merged, injected[CALL_METADATA_KEY]._replace(injected_keys=self._context_keys)], {}
        return [merged], {}

    def build_plain_schema(self) -> Schema:
        root: Schema = self._root_schema | {"type": "object"}
        if self.root.by_key.keys() != self.root.by_name.keys():
            keys = {prop.name: key for key, prop in self.root.by_key.items()}
            root["properties"] = {keys.get(name, name): item for name, item in root["properties"].items()}
            root["required"] = [keys.get(name, name) for name in root.get("required", ())]
        copy: Schema = deepcopy(transform_schema(root, dict))  # converts `OneOfMembers` to `list`
        if self._hidden:
            _remove_unused_definitions(copy)
        return copy


def _prepare_schema(source: SchemaSource) -> Schema:
    schema = source.schema
    if not isinstance(schema, dict):
        raise InvalidSchemaError('it must be a dict with "type": "object"')
    if not source.is_normalized:
        schema = transform_schema(schema, dict, partial(normalize_schema, schema))
    if not source.import_location:
        Validator(schema)  # reports the location of an error, which the compiler cannot
    return schema


def _create_error(cause: str, fix: str = "Correct the schema.") -> DefinitionError:
    return DefinitionError(DefinitionProblem(cause, fix))


def _remove_unused_definitions(schema: Schema) -> None:
    """A flattened root `$ref` leaves its target in `$defs`, including the injected properties."""
    for section, definitions in pick_keys(schema, "$defs", "definitions").items():
        text = repr(schema)
        schema[section] = {name: item for name, item in definitions.items() if f"#/{section}/{name}" in text}


# Applying the `default` keywords of a JSON Schema to a valid value, at every depth.


class SchemaDefaults:
    """The defaults of one schema in `document`. Subschemas may be recursive, so they are read lazily."""

    def __init__(self, schema: Subschema, document: Schema) -> None:
        self._schema = _flatten_nullable(schema, document)
        self._document = document

    def fill_object(self, value: dict[str, object]) -> dict[str, object]:
        """Return a copy of `value` with the default of each omitted property."""
        result = dict(value)
        for name, member in self._properties.items():
            if name in value:
                result[name] = member.fill_value(value[name])
            elif "default" in member._schema:
                result[name] = deepcopy(member._schema["default"])
        return result

    def fill_value(self, value: object) -> object:
        if type(value) is list and self._items:
            return list(map(self._items.fill_value, value))
        return self.fill_object(value) if type(value) is dict else value

    @cached_property
    def _properties(self) -> dict[str, SchemaDefaults]:
        properties = self._schema.get("properties", {})
        return {name: SchemaDefaults(member, self._document) for name, member in properties.items()}

    @cached_property
    def _items(self) -> SchemaDefaults | None:
        items = SchemaDefaults(self._schema.get("items"), self._document)
        return items if items._schema.keys() & {"properties", "items"} else None


def _flatten_nullable(schema: Subschema, document: Schema) -> Schema:
    """Flatten `schema`. A union of null and one other member has the keywords of that member."""
    flat = flatten(schema, document)
    for keyword in UNIONS:
        members = [member for member in flat.get(keyword, ()) if member != {"type": "null"}]
        if len(members) == 1:
            return flatten(members[0], document) | flat
    return flat


# Finding credential fields in an output schema, such as `app.client_secret`.


def find_credential_fields(document: Schema) -> tuple[str, ...]:
    """Return dotted paths. A shared subschema is reported at its shortest path."""
    paths = []
    seen: set[int] = set()
    queue = [("", document)]
    for prefix, schema in queue:
        with suppress(InvalidSchemaError, *MALFORMED_SCHEMA_ERRORS):  # output schemas are not validated
            for variant in iter_variants(schema, document, seen):
                for name, member in variant.get("properties", {}).items():
                    queue.append((f"{prefix}{name}.", member))
                    if _is_credential(name, member, document):
                        paths.append(prefix + name)
    return tuple(dict.fromkeys(paths))


def _is_credential(name: str, member: Subschema, document: Schema) -> bool:
    if not isinstance(member, dict) or member.get("writeOnly") is True:
        return False
    # Go servers also declare the field's Go name: Gitea's `sha1` is `Token`.
    if not (classify_name(name) or classify_name(member.get("x-go-name", ""))):
        return False
    return any(
        "string" in get_types(variant) and "enum" not in variant
        for variant in iter_variants(member, document, set())
    )
