"""Pydantic models and dataclasses.

A model is a record, whose fields the serializer reads like any others. Pydantic dumps only what is
*customized*: a field or a class with a serializer function, which may mask it. Even then, each record inside
it, or in the function's output, comes back to our serializer, where private fields and `encoders=` apply.

Only the core schema shows all of a field's serializers: decorators, `Annotated`, `json_encoders` and types.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from copy import copy
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import Any

from pydantic_core import (
    PydanticSerializationError,
    PydanticSerializationUnexpectedValue,
    SchemaSerializer,
    from_json,
)

from toolkit._credentials import classify_name, is_pagination_name
from toolkit._exceptions import ToolError
from toolkit._extensions import ADAPTERS, find_orm, get_package
from toolkit._fields import get_hidden_fields, is_model
from toolkit._results.data import JSON_SCALARS, Data
from toolkit._results.intermediates import (
    DEFAULT_SCOPE,
    Dumped,
    Export,
    Record,
    Rows,
    Scope,
    Unsupported,
    find_base,
    slice_rows,
)

type Schema = dict[str, Any]

# While a result is serialized: converts a value that pydantic passes back to us to JSON data.
SERIALIZE_NESTED: ContextVar[Callable[[object, Scope], Data]] = ContextVar("serialize_nested")

_OPAQUE_KEYS = ("config", "default", "metadata")  # the keys of a schema that hold no other schema
_OPEN_TYPES = ("any", "function-plain", "is-instance")  # pydantic would infer how to dump the value
_ITEM_KEYS = ("items_schema", "values_schema")
_INNER_KEYS = (*_ITEM_KEYS, "keys_schema", "extras_schema", "fields")  # each leads to another position
_MAX_DUMPED_ITEMS = 1000  # a longer list is dumped a slice at a time, up to the size limit


def is_pydantic_class(cls: object) -> bool:
    """Return whether `cls` is a pydantic model or dataclass."""
    return hasattr(cls, "__pydantic_serializer__") and hasattr(cls, "__pydantic_fields__")


def _get_config(cls: object) -> dict[str, object]:
    return getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})


class ModelSchema:
    def __init__(self, model: Any) -> None:
        root = dict(model.__pydantic_core_schema__)
        self._definitions = {definition["ref"]: definition for definition in root.get("definitions", ())}
        root = root["schema"] if self._definitions else root
        self._root = _copy_outer_schemas(self._definitions.get(root.get("schema_ref"), root))
        outer_schemas = self._list_schemas(self._root)  # a validator or a serializer may wrap the class's
        self._own = next((schema for schema in outer_schemas if schema.get("cls") in model.__mro__), {})
        self._config = _get_config(model)
        self._dump_config: Any = {"ser_json_inf_nan": "strings"} | self._own.get("config", {})
        self._scopes: dict[frozenset[int], Scope] = {}  # by the ids of the schemas at a position
        self._by_alias = self._config.get("serialize_by_alias") is not False
        self.is_root_model = self._own.get("root_model")
        self.has_extra_fields = self._config.get("extra") == "allow"
        self.fields, self.other_content = self._find_fields()
        self.has_serializer = any("serialization" in schema for schema in outer_schemas)
        # Whether only pydantic can dump the whole class.
        self.is_wrapped = self.has_serializer or not self._own or self.is_customized(self.other_content)

    def _find_fields(self) -> tuple[dict[str, Schema], Schema | None]:
        """Return the fields by name, and the schema of the extra fields or of a root model's value."""
        content = self._own.get("schema")
        for schema in () if self.is_root_model else self._list_schemas(content):
            if schema["type"] in ("model-fields", "dataclass-args"):
                declared = schema["fields"]
                if isinstance(declared, list):
                    declared = {field["name"]: field for field in declared if not field.get("init_only")}
                computed = {field["property_name"]: field for field in schema.get("computed_fields", ())}
                return declared | computed, schema.get("extras_schema")
        return {}, content

    def get_key(self, name: str) -> str:
        alias = self.fields[name].get("serialization_alias") or self.fields[name].get("alias")
        return alias if alias and self._by_alias else name

    def _list_schemas(self, schema: Schema | None) -> list[Schema]:
        return list(_iter_schemas(schema, dict(self._definitions), is_deep=True))

    def _list_members(self, *schemas: Schema | None) -> list[Schema]:
        """Return the schemas that describe the value itself, and not its items or fields."""
        return list(_iter_schemas(schemas, dict(self._definitions), is_deep=False))

    def is_customized(self, field: Schema | None) -> bool:
        """Return whether only pydantic can dump `field`."""
        return any(map(self._is_customization, self._list_schemas(field)))

    def _is_customization(self, schema: Schema) -> bool:
        if schema["type"] == "float" and self._config.get("ser_json_inf_nan") == "null":
            return True
        if schema["type"] == "typed-dict":  # pydantic applies its aliases, and omits undeclared keys
            return True
        if schema["type"] == "missing-sentinel" or "serialization_exclude_if" in schema:
            return True  # it decides whether the field is present
        # Pydantic's own wrappers, as for `Sequence` and `SkipValidation`, change nothing.
        is_replaced = schema.get("serialization", {}).get("type", "function-wrap") != "function-wrap"
        return _has_function(schema) or (is_replaced and not _has_model_serializer(schema))

    def has_function(self, field: Schema | None) -> bool:
        """Return whether a function of the application's serializes any part of `field`."""
        return any(map(_has_function, self._list_schemas(field)))

    def is_sliceable(self, field: Schema | None) -> bool:
        """Return whether the dump of a collection in `field` is that of its slices, concatenated."""
        members = self._list_members(field)
        has_positions = any(key is not None for member in members for key, _ in _iter_children(member))
        return not (has_positions or self.has_function(field) or any(map(self._is_customization, members)))

    def create_scope(self, *schemas: Schema | None) -> Scope:
        """Return the scope of the union of `schemas`."""
        members = self._list_members(*schemas)
        identity = frozenset(map(id, members))
        if identity in self._scopes:  # a recursive type leads back to it
            return self._scopes[identity]
        classes = [member["cls"] for member in members if "cls" in member]
        kinds = [kind for kind in ("timedelta", "temporal", "bytes") if f"ser_json_{kind}" in self._config]
        scope = self._scopes[identity] = Scope(
            tuple(cls for cls in classes if not _get_config(cls).get("polymorphic_serialization")),
            {f"{kind}_mode": self._config[f"ser_json_{kind}"] for kind in kinds},
        )
        children = [child for member in members for child in _iter_children(member)]
        scope.items = self.create_scope(*(child for _, child in children))
        for name in {key for key, _ in children} - {None}:
            scope.fields[name] = self.create_scope(*(child for key, child in children if key in (name, None)))
        return scope

    def dump(self, value: object, include: set[str] | None = None) -> Any:
        # `to_python(mode="json")` would ignore `ser_json_inf_nan`.
        text = self._serializer.to_json(
            value, include=include, by_alias=self._by_alias, fallback=_serialize_nested, warnings=False
        )
        return from_json(text)

    @cached_property
    def _serializer(self) -> SchemaSerializer:
        definitions = list(self._definitions.values())
        schema = {"type": "definitions", "schema": self._root, "definitions": definitions}
        return SchemaSerializer(self._intercept(schema, None), self._dump_config)

    def _intercept(self, value: Any, union: Scope | None) -> Any:
        """Return a copy of a schema that passes each record inside it to our serializer.

        Args:
            union: Inside a union, what all its members declare here. The nearest base applies to a record.
        """
        if type(value) in (list, tuple):
            return type(value)(self._intercept(item, union) for item in value)
        if type(value) is not dict:
            return value
        if not _is_schema(value):
            return {key: self._intercept(item, union) for key, item in value.items()}
        kind, cls = value["type"], value.get("cls")
        if kind == "union":
            union = union or self.create_scope(value)
        if union and kind == "definition-ref" and not any(map(_has_children, self._list_members(value))):
            definition = self._definitions[value["schema_ref"]]  # its shared copy knows no union
            inlined = {key: item for key, item in definition.items() if key != "ref"}
            return self._intercept(value | {"type": "nullable", "schema": inlined}, union)
        result = {key: self._intercept_entry(value, key, union) for key in value}
        if value is self._own:
            # With its own class, pydantic would reuse that class's serializer.
            return result | {"cls": object, "config": self._dump_config}
        if kind == "model-fields" and self.has_extra_fields:
            return {"extras_schema": self._intercept({"type": "any"}, None)} | result
        if callable(value.get("function")):
            is_inferred = "return_schema" not in value and get_package(value["function"]) != "pydantic"
            return (
                result | {"return_schema": self._intercept({"type": "any"}, None)} if is_inferred else result
            )
        if _has_model_serializer(value):
            del result["serialization"]  # the nested class's adapter applies it
        if kind in (*_OPEN_TYPES, "enum") or is_pydantic_class(cls):
            scope = union or self.create_scope(value)
            function = partial(_serialize_nested, scope=scope, cls=cls or object)
            return _insert_serializer(result, "function-plain", function)
        if kind == "dataclass":  # pydantic must dump it, since its fields may have serializers
            return _insert_serializer(result, "function-wrap", _redact_dataclass)
        return result

    def _intercept_entry(self, schema: Schema, key: str, union: Scope | None) -> Any:
        is_nested_class = schema is not self._own and is_pydantic_class(schema.get("cls"))
        if key in (*_OPAQUE_KEYS, "keys_schema") or (is_nested_class and key == "schema"):
            return schema[key]
        if key in _ITEM_KEYS and _is_schema(schema[key]):
            return self._intercept(schema[key], union and union.items)
        return self._intercept(schema[key], None if key in (*_INNER_KEYS, "serialization") else union)


def _copy_outer_schemas(schema: Schema) -> Schema:
    """Give a class's schema an identity that distinguishes it from the class nested in itself."""
    if "cls" in schema or "schema" not in schema:
        return dict(schema)
    return schema | {"schema": _copy_outer_schemas(schema["schema"])}


def _is_schema(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("type"), str)


def _iter_schemas(value: Any, definitions: dict[str, Schema], is_deep: bool) -> Iterator[Schema]:
    """Yield the schemas in `value`, down to each pydantic class, which has its own adapter.

    Args:
        is_deep: Whether to include those of items and fields.
    """
    if _is_schema(value):
        serializer_type = value.get("serialization", {}).get("type")
        if serializer_type == "any":  # `SerializeAsAny`
            return
        yield value
        if serializer_type == "function-plain" or is_pydantic_class(value.get("cls")):
            return
        yield from _iter_schemas(definitions.pop(value.get("schema_ref"), None), definitions, is_deep)
        skipped_keys = {*_OPAQUE_KEYS, *(() if is_deep else _INNER_KEYS)}
        if not is_deep and value["type"] not in _OPEN_TYPES:
            skipped_keys.add("serialization")  # for a `Sequence`, it has the schema of the items
        value = [item for key, item in value.items() if key not in skipped_keys]
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iter_schemas(child, definitions, is_deep)


def _iter_children(schema: Schema) -> Iterator[tuple[str | int | None, Schema]]:
    """Yield the schema of each field or item, after its name, its index, or None if it applies to all."""
    declared, items = schema.get("fields", ()), schema.get("items_schema") or schema.get("values_schema")
    if isinstance(declared, dict):
        yield from declared.items()
    else:
        yield from ((field["name"], field) for field in declared if _is_schema(field))
    if _is_schema(items):
        yield None, items  # type: ignore[misc]
    else:
        for index, item in enumerate(items or ()):
            yield None if "variadic_item_index" in schema else index, item


def _has_children(schema: Schema) -> bool:
    return any(_iter_children(schema))


def _has_function(schema: Schema) -> bool:
    function = schema.get("serialization", {}).get("function")
    return bool(function) and get_package(function) != "pydantic" and not _has_model_serializer(schema)


def _has_model_serializer(schema: Schema) -> bool:
    """Return whether `schema` is a pydantic class with its own serializer, and not one from `Annotated`."""
    if not is_pydantic_class(schema.get("cls")):
        return False
    decorators = schema["cls"].__pydantic_decorators__.model_serializers.values()
    return schema.get("serialization", {}).get("function") in [decorator.func for decorator in decorators]


def _insert_serializer(schema: Schema, kind: str, function: Callable[..., Data]) -> Schema:
    """Make `function` serialize the value, inside any serializer that `schema` has already."""
    inner = schema | {"serialization": {"type": kind, "function": function}}
    return schema | {"type": "nullable", "schema": inner}


def _serialize_nested(value: Any, scope: Scope = DEFAULT_SCOPE, cls: type = object) -> Data:
    if not isinstance(value, cls):
        raise PydanticSerializationUnexpectedValue(f"Expected {cls}.")  # a union then tries its next member
    if type(value) in JSON_SCALARS:
        return value  # type: ignore[return-value]
    return SERIALIZE_NESTED.get()(value, scope)


def _redact_dataclass(value: object, dump: Callable[[object], Data]) -> Data:
    return _serialize_nested(Export(Dumped(dump(value)), value))


class ModelAdapter(ModelSchema):
    """Adapts the instances of `cls`, and those of its subclasses that are to be sent as `cls`."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.cls = cls
        fields = self.fields.items()
        self._keys = {name: self.get_key(name) for name in self.fields}
        self.scope = self.create_scope(self.other_content)
        if not self.is_root_model:
            field_scopes = {self._keys[name]: self.create_scope(field) for name, field in fields}
            self.scope = Scope(fields=field_scopes, items=self.scope)
        self.customized_names = {name for name, field in fields if self.is_customized(field)}
        self._exported_names = {name for name, field in fields if self.has_function(field)}
        self._sliceable_names = {
            name for name in self.customized_names if self.is_sliceable(self.fields[name])
        }
        if self.is_root_model and not self.has_serializer and self.is_sliceable(self.other_content):
            self._sliceable_names.add("root")
        computed = cls.__pydantic_decorators__.computed_fields
        # A model's stored field may be missing, and reading a deprecated one as an attribute would warn.
        self._attribute_names = (computed if is_model(cls) else self.fields).keys() - self.customized_names
        hidden_names = [*get_hidden_fields(cls), *(name for name in computed if not computed[name].info.repr)]
        self._hidden_keys = [self._keys.get(name, name) for name in hidden_names]
        self._names_by_alias = {
            key: name  # the alias conceals a credential's name from redaction
            for name, key in self._keys.items()
            if classify_name(key) < classify_name(name) and not is_pagination_name(key)
        }
        # Whether the result of `read_fields` can be serialized like any dict.
        self.is_plain = not (hidden_names or self._names_by_alias or self.is_root_model or self.is_wrapped)
        self._has_plain_keys = not self.customized_names and list(self._keys.values()) == list(self._keys)

    def copy_entity(self, entity: object) -> object:
        """A commit may have expired the entity's fields, which only attribute access loads again."""
        return self.cls.model_construct(**{name: getattr(entity, name) for name in self.cls.model_fields})

    def adapt(self, value: Any, is_nested_dump: bool) -> object:
        """With `is_nested_dump`, an application's serializer receives the result, and expects pydantic's."""
        if self.is_root_model and self.is_wrapped and not is_nested_dump and self._is_long(value, "root"):
            return self._slice_field(value, "root")
        if is_nested_dump or self.is_wrapped:
            data = self.dump(value)
            if not isinstance(data, dict):
                return Export(Dumped(data), value)
            return Export(self._create_record({key: Dumped(item) for key, item in data.items()}), value)
        if self.is_root_model:
            return Dumped(value.root) if type(value.root) is str else value.root
        return self._create_record(self.read_fields(value))

    def _create_record(self, values: dict[str, object]) -> Record:
        return Record(values, self._hidden_keys, names_by_alias=self._names_by_alias)

    def read_fields(self, value: object) -> dict[str, object]:
        stored = getattr(value, "__dict__", {})
        if self._has_plain_keys and stored.keys() == self._keys.keys():
            values = stored.copy()
        else:
            values = self._select_fields(value, stored)
        if self.has_extra_fields:
            values |= getattr(value, "__pydantic_extra__", None) or {}
        return values

    def _select_fields(self, value: object, stored: dict[str, object]) -> dict[str, object]:
        values, dumped = {}, self._read_customized_fields(value) if self.customized_names else {}
        for name, key in self._keys.items():
            source = dumped if name in self.customized_names else stored
            if name in source:
                values[key] = source[name]
            elif name in self._attribute_names:
                values[key] = _read_computed_field(value, name)
        return values

    def _read_customized_fields(self, value: object) -> dict[str, object]:
        long_names = {name for name in self._sliceable_names if self._is_long(value, name)}
        dumped = self.dump_fields(value, self.customized_names - long_names)
        for name in long_names:
            dumped[name] = self._slice_field(value, name)
        return dumped

    def _is_long(self, value: object, name: str) -> bool:
        items: Any = getattr(value, "__dict__", {}).get(name)
        is_array = type(items) in (list, tuple, set, frozenset)
        return is_array and name in self._sliceable_names and len(items) > _MAX_DUMPED_ITEMS

    def _slice_field(self, value: object, name: str) -> Rows:
        items, sliced = vars(value)[name], copy(value)
        remaining = iter(items)

        def dump_slice(start: int, stop: int) -> Iterable[object]:
            batch = vars(sliced)[name] = type(items)(islice(remaining, stop - start))
            try:
                data = (
                    self.dump(sliced) if self.is_root_model else self.dump(sliced, {name})[self._keys[name]]
                )
            except PydanticSerializationError as error:
                return [Unsupported(item, error) for item in batch]
            return [item if type(item) in JSON_SCALARS else Dumped(item) for item in data]

        return slice_rows(len(items), 16, dump_slice)

    def dump_fields(self, value: object, names: set[str]) -> dict[str, object]:
        """Return pydantic's dump of each of `names`, except those that it omits."""
        stored, values = getattr(value, "__dict__", {}), {}
        try:
            data = self.dump(value, names)
        except PydanticSerializationError as error:
            if len(names) == 1:
                return {name: Unsupported(stored.get(name), error) for name in names}
            return {key: item for name in names for key, item in self.dump_fields(value, {name}).items()}
        for name in names:
            if (item := data.get(self._keys[name], ...)) is ...:
                continue
            if type(item) not in JSON_SCALARS:
                item = Dumped(item)
            if name in self._exported_names and type(stored.get(name)) not in JSON_SCALARS:
                item = Export(item, stored[name])  # the function may copy private fields
            values[name] = item
        return values


def _read_computed_field(model: object, name: str) -> object:
    try:
        return getattr(model, name)
    except ToolError:
        raise
    except Exception as error:
        return Unsupported(model, error)


get_model_adapter: Callable[[Any], ModelAdapter] = lru_cache(maxsize=1024)(ModelAdapter)


def find_model_adapter(cls: type, scope: Scope) -> ModelAdapter | None:
    """Return the adapter of the nearest base that `scope` declares. A filter accepts no other class."""
    declared: Any = find_base(cls, scope.declared_types) or (None if scope.is_filter else cls)
    if (
        is_pydantic_class(declared)
        and not find_orm(declared)
        and (scope.is_filter or not ADAPTERS.find(declared))
    ):
        return get_model_adapter(declared)
    return None


def has_model_serializer(cls: type) -> bool:
    return get_model_adapter(cls).is_wrapped


def dump_customized_fields(entity: object, names: Collection[str]) -> dict[str, object]:
    """Return the output of the entity's field serializers, for those of `names` that have one."""
    adapter = get_model_adapter(entity.__class__)
    return adapter.dump_fields(entity, adapter.customized_names.intersection(names))
