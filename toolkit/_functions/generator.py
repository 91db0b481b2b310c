"""Pydantic's JSON Schema, adjusted so that it hides secrets and loses nothing.

    token: str = "sk-live"    the default is not shown
    price: Decimal            a string with its bounds, so that it stays exact
    body: str | BinaryIO      a string, since JSON can't carry the other member

Pydantic calls the method that is named after each type of core schema. What JSON Schema can't express is
stored in the private keywords of `_schema/keywords.py`.
"""

import re
import weakref
from contextlib import suppress
from decimal import Decimal
from enum import Enum, Flag
from typing import Any, NoReturn

from pydantic import PydanticInvalidForJsonSchema
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticOmit, to_jsonable_python

from toolkit._fields import get_fields
from toolkit._functions.adapters import get_original_class, is_application_state
from toolkit._functions.annotations import ParameterError
from toolkit._functions.callables import get_class_docstring
from toolkit._functions.docstrings import get_field_docstrings
from toolkit._functions.prose import clean_prose
from toolkit._functions.validators import (
    RAW_INPUT_VALIDATORS,
    collect_core_schemas,
    create_builder,
    create_key_validator,
)
from toolkit._schema.descriptions import join_sentences
from toolkit._schema.keywords import (
    BOUNDS,
    BUILD,
    DECIMAL,
    ENUM_LOOKUP,
    EXACT,
    KEY_VALIDATOR,
    KEYS,
    TAG,
    TUPLE,
    Schema,
    omit_keys,
    transform_schema,
)
from toolkit._schema.scalars import TYPE_NAMES
from toolkit._text import make_unique_name, to_ascii_name

_SCALARS = {"bool": "boolean", "float": "number", "int": "integer", "str": "string"}
_RECORD_TYPES = ("dataclass", "model", "named-tuple")
_DOCUMENTED_TYPES = (*_RECORD_TYPES, "enum", "typed-dict")
_NAIVE_DESCRIPTION = "Such as 2027-01-02T15:04:05, with no time zone."
_DECIMAL_RULES = BOUNDS | {
    "multiple_of": "multipleOf",
    "max_digits": "maxDigits",
    "decimal_places": "decimalPlaces",
}


class NamedTupleGenerator(GenerateJsonSchema):
    """Shows a named tuple as an object, since its names carry its meaning."""

    def model_schema(self, schema: Any) -> Schema:
        """In serialization mode, follows each model's `serialize_by_alias`."""
        outer = self.by_alias
        config = schema["cls"].model_config
        self.by_alias = self.mode == "validation" or config.get("serialize_by_alias", True)
        try:
            return super().model_schema(schema)
        finally:
            self.by_alias = outer

    def named_tuple_schema(self, schema: Any) -> Schema:
        fields = schema["fields"]
        properties = {field["name"]: self.generate_inner(field["schema"]) for field in fields}
        required = [field["name"] for field in fields if field["schema"]["type"] != "default"]
        return {
            "additionalProperties": False,
            "type": "object",
            "properties": properties,
            "required": required,
            TUPLE: True,
        }


class Generator(NamedTupleGenerator):
    ignored_warning_kinds = GenerateJsonSchema.ignored_warning_kinds | {"skipped-discriminator"}

    def __init__(self) -> None:
        super().__init__()
        # Findings about the type, collected during generation.
        self.classes: set[type] = set()
        self.failure_reason = "JSON can't carry its type"  # reported if no schema is generated

        self._under_raw_validator = False
        self._record_has_state = False  # whether the current record has a field of application state
        self._core_definitions: dict[str, Any] = {}
        self._visited_references: set[str] = set()
        self._names: dict[Any, Any] = {}
        self._structures: dict[str, Schema] = {}  # by definition name

    @property
    def mode(self) -> Any:
        return "validation"  # whatever a model's `json_schema_mode_override` says

    def build_schema_type_to_method(self) -> Any:
        return _MethodLookup(self)

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def generate_inner(self, schema: Any) -> Schema:
        kind = schema["type"]
        if kind in _SCALARS and len(schema) == 1 and not self._config.strict:
            return {"type": _SCALARS[kind]}  # most fields, at a fraction of pydantic's cost
        if is_application_state(schema.get("cls")):
            self._record_has_state = True
            self._reject(f"Claude can't set the application state {schema['cls'].__name__}")
        if "cls" in schema and kind != "is-instance":
            self.classes.add(get_original_class(schema["cls"]))
        if kind == "function-after" and "ref" in schema:  # a recursive adapter needs only one definition
            schema = schema | {"schema": omit_keys(schema["schema"], "ref")}
        was_under_raw_validator = self._under_raw_validator
        self._under_raw_validator |= kind in RAW_INPUT_VALIDATORS
        try:
            result = super().generate_inner(schema)
        finally:
            self._under_raw_validator = was_under_raw_validator
        if kind in _DOCUMENTED_TYPES and "cls" in schema:
            _add_docstrings(self.resolve_ref_schema(result), schema)
        if kind in _SCALARS and schema.get("strict", self._config.strict):
            return result | {EXACT: True}
        return result

    def _reject(self, reason: str) -> NoReturn:
        self.failure_reason = reason
        raise PydanticInvalidForJsonSchema(reason)

    # References

    def get_defs_ref(self, core_mode_ref: Any) -> Any:
        """Return the class's name. Pydantic shortens names in a slow second pass."""
        if core_mode_ref not in self._names:
            name = re.split(r"[:\[]", core_mode_ref[0])[0].rpartition(".")[2]
            self._names[core_mode_ref] = make_unique_name(to_ascii_name(name), self._names.values())
        return self._names[core_mode_ref]

    def definitions_schema(self, schema: Any) -> Schema:
        self._core_definitions |= {definition["ref"]: definition for definition in schema["definitions"]}
        return self.generate_inner(schema["schema"])

    def definition_ref_schema(self, schema: Any) -> Schema:
        """Generated where it is used, so that a class that JSON can't carry fails there and is dropped."""
        reference = schema["schema_ref"]
        if reference not in self._visited_references and reference in self._core_definitions:
            self._visited_references.add(reference)
            try:
                self.generate_inner(self._core_definitions[reference])
            except PydanticInvalidForJsonSchema:
                self._visited_references.remove(reference)
                raise
        return super().definition_ref_schema(schema)

    # Unions and containers

    def union_schema(self, schema: Any) -> Schema:
        usable = []
        for core in schema["choices"]:
            if isinstance(core, tuple):  # with a label
                core = core[0]
            with suppress(PydanticOmit, PydanticInvalidForJsonSchema):
                usable.append((core, self.generate_inner(core)))
        if not usable:
            raise PydanticInvalidForJsonSchema("no member of the union can be sent as JSON")
        if len(usable) == 1:
            return usable[0][1]
        # With a `str` member, a string is kept. With `int`, the path "007" must not be coerced to 7.
        builds_text = all(core["type"] != "str" for core, _ in usable)
        members = [self._with_builder(member, core, builds_text) for core, member in usable]
        self._reject_unreachable_members(members, [core for core, _ in usable])
        return {"anyOf": members}

    def _reject_unreachable_members(self, members: list[Schema], cores: list[object]) -> None:
        """Without a builder, pydantic gives a member's JSON to the first member that has the same schema."""
        for index, (member, core) in enumerate(zip(members, cores, strict=True)):
            if BUILD in member or not (classes := self._get_record_classes(core)):
                continue
            structures = list(map(self._get_structure, members))
            first_classes = self._get_record_classes(cores[structures.index(structures[index])])
            if first_classes and not classes <= first_classes:
                name = min(cls.__name__ for cls in classes - first_classes)
                raise ParameterError(
                    f"Claude can't select the union member {name}: it has the same fields as an earlier "
                    "member, and is under a before validator, a wrap validator or revalidate_instances",
                    "Add a Literal tag field to each member, or replace the type with types=.",
                )

    def _get_record_classes(self, core: object) -> set[type]:
        """The outermost classes that `core` instantiates. A `TypedDict` is not one: it gives a dict."""
        parts = collect_core_schemas(core, self._core_definitions)
        return {get_original_class(part["cls"]) for part in parts if part["type"] in _RECORD_TYPES}

    def _get_structure(self, schema: Schema) -> Any:
        """`schema` with its references expanded, and without the keywords that don't restrict a value."""
        return transform_schema(schema, self._simplify_keywords)

    def _simplify_keywords(self, schema: Schema) -> Schema:
        name = schema.get("$ref", "").rpartition("/")[2]
        if name not in self.definitions:
            return omit_keys(schema, "default", "description", "title", BUILD)
        if name not in self._structures:
            self._structures[name] = {"$ref": name}  # ends the recursion
            self._structures[name] = self._get_structure(self.definitions[name])
        return self._structures[name]

    def _with_builder(self, member: Schema, core: object, builds_text: bool = False) -> Schema:
        if self._under_raw_validator:  # that validator must receive the JSON value
            return member
        build = create_builder(core, self._core_definitions, builds_text and _contains_string(member))
        return member | {BUILD: build} if build else member

    def dict_schema(self, schema: Any) -> Schema:
        result: Schema = {"type": "object", "additionalProperties": True}
        if "values_schema" in schema:
            result["additionalProperties"] = self.generate_inner(schema["values_schema"]) or True
        keys = schema.get("keys_schema")
        if keys:
            result[KEYS] = self._with_builder(self.generate_inner(keys), keys)
            is_bare = keys.keys() <= {"type", "metadata"} and keys["type"] in ("any", "int", "str")
            if not is_bare:
                result[KEY_VALIDATOR] = create_key_validator(keys, self._core_definitions)
        self.update_with_validations(result, schema, self.ValidationsMapping.object)
        return result

    ordered_dict_schema = counter_schema = frozendict_schema = dict_schema

    # Records and their fields

    def _generate_record(self, schema: Any) -> Schema:
        """Rejects a record that allows extra keys, if one could set an omitted field of application state."""
        outer_has_state = self._record_has_state
        self._record_has_state = False
        try:
            result: Schema = getattr(super(), _get_method_name(schema["type"]))(schema)
            if self._record_has_state and result.get("additionalProperties"):
                self._reject("extra keys would let Claude set a field of application state")
        finally:
            self._record_has_state = outer_has_state
        if schema["type"] == "dataclass":  # pydantic omits its docstring, or sends the generated one
            result["description"] = get_class_docstring(schema["cls"])
            if not result["description"]:
                del result["description"]
        if "properties" in result and not schema.get("root_model"):
            return {"additionalProperties": False} | result
        return result

    model_schema = dataclass_schema = typed_dict_schema = _generate_record

    def dataclass_field_schema(self, schema: Any) -> Schema:
        if schema.get("init") is False:
            raise PydanticOmit
        return super().dataclass_field_schema(schema)

    def model_field_schema(self, schema: Any) -> Schema:
        alias = schema.get("validation_alias")
        if isinstance(alias, list) and not any(isinstance(path, list) and len(path) == 1 for path in alias):
            raise TypeError("a field that only an AliasPath names has no key in a schema")
        return super().model_field_schema(schema)

    def default_schema(self, schema: Any) -> Schema:
        """A string default may be a secret, so only a listed choice is shown."""
        try:
            result = dict(self.generate_inner(schema["schema"]))
        except PydanticInvalidForJsonSchema:
            raise PydanticOmit from None
        default = schema.get("default")
        is_listed = default is not None and any(
            default in part.get("expected", ())
            for part in collect_core_schemas(schema["schema"], self._core_definitions)
        )
        if (is_listed or isinstance(default, int | float | Enum)) and not isinstance(default, Flag):
            result["default"] = _get_json_value(default)
        if "const" in result:
            result[TAG] = True
        return result

    # Scalars

    def literal_schema(self, schema: Any) -> Schema:
        return _build_enum_schema(schema["expected"], accepted=schema["expected"])

    def enum_schema(self, schema: Any) -> Schema:
        members = schema["members"]
        result = _build_enum_schema(members, accepted=[member.value for member in members])
        if legend := _describe_members(members):
            result["description"] = legend
        return result

    def decimal_schema(self, schema: Any) -> Schema:
        rules = {name: _to_json_number(schema[key]) for key, name in _DECIMAL_RULES.items() if key in schema}
        return {"type": "string", "format": "decimal", DECIMAL: True, **rules}

    def _generate_temporal(self, schema: Any) -> Schema:
        result: Schema = getattr(super(), _get_method_name(schema["type"]))(schema)
        if schema["type"] == "datetime" and schema.get("tz_constraint") == "naive":
            # The format `date-time` has an offset.
            result |= {"format": "naive-date-time", "description": _NAIVE_DESCRIPTION}
        for key, name in BOUNDS.items():
            if key in schema:  # such as `formatMinimum`
                result[f"format{name[0].upper()}{name[1:]}"] = to_jsonable_python(schema[key])
        return result

    date_schema = datetime_schema = time_schema = _generate_temporal

    def is_instance_schema(self, schema: Any) -> Schema:
        self.failure_reason = getattr(schema["cls"], "_reason", self.failure_reason)
        return super().is_instance_schema(schema)

    def call_schema(self, schema: object) -> Schema:
        """Pydantic would call a function that is used as a type, such as a method that shadows one."""
        self._reject("a function is used as a type")

    def is_subclass_schema(self, schema: object) -> Schema:
        raise PydanticInvalidForJsonSchema("a class can't be sent as JSON")


class _MethodLookup(dict[str, Any]):
    """Looked up on demand, and not kept: bound methods would create a reference cycle."""

    def __init__(self, generator: Generator) -> None:
        self._generator = weakref.proxy(generator)

    def __missing__(self, core_type: str) -> Any:
        return getattr(self._generator, _get_method_name(core_type))


def _get_method_name(core_type: str) -> str:
    return core_type.replace("-", "_") + "_schema"


def _add_docstrings(schema: Schema, core: Any) -> None:
    """Cleans the class's docstring, and adds those under its fields. Explicit descriptions are unchanged."""
    if schema.get("description") == get_class_docstring(core["cls"]):
        # Pydantic has replaced the description of an enum's members with its docstring.
        legend = _describe_members(core.get("members", []))
        schema["description"] = join_sentences(clean_prose(schema["description"]), legend)
    if "properties" not in schema:
        return
    cls = get_original_class(core["cls"])
    for name, docstring in get_field_docstrings(cls).items():
        field = (get_fields(cls) or {}).get(name)
        field_schema = schema["properties"].get(field.keyword if field else name)
        if field_schema is not None and field_schema.get("description") in (None, _NAIVE_DESCRIPTION):
            field_schema["description"] = join_sentences(docstring, field_schema.get("description"))


def _contains_string(schema: Schema) -> bool:
    if "items" in schema:
        return _contains_string(schema["items"])
    return schema.get("type") == "string" or any(map(_contains_string, schema.get("anyOf", ())))


def _to_json_number(value: object) -> object:
    if not isinstance(value, Decimal):
        return value
    return int(value) if value == int(value) else float(value)


# The schema of a `Literal` or an `Enum`.
#
# Claude selects `RED = "red"` by its value, and `SMALL = (1, 2)` by its name, since a tuple is not a scalar.


def _build_enum_schema(choices: list[Any], accepted: list[Any]) -> Schema:
    """`accepted` has the raw value that pydantic accepts for each choice."""
    values = list(map(_get_json_value, choices))
    schema: Schema = {"const": values[0]} if len(values) == 1 else {"enum": values}
    kinds = set(map(type, values))
    if len(kinds) == 1:
        schema["type"] = TYPE_NAMES[kinds.pop()]
    if accepted != values:
        schema[ENUM_LOOKUP] = lambda value: choices[values.index(value)]
    return schema


def _get_json_value(choice: object) -> object:
    """The JSON scalar that Claude sends for `choice`."""
    if not isinstance(choice, Enum):
        return to_jsonable_python(choice, inf_nan_mode="constants")
    if type(choice.value) in TYPE_NAMES and not isinstance(choice, Flag):
        return choice.value
    return choice.name


def _describe_members(members: list[Enum]) -> str:
    """Such as `1 = URGENT, 2 = LOW.`, if the values differ from the names."""
    labels = [(_get_json_value(member), getattr(member, "label", None) or member.name) for member in members]
    if all(_normalize_label(label) in _normalize_label(value) for value, label in labels):
        return ""
    return ", ".join(f"{value} = {label}" for value, label in labels) + "."


def _normalize_label(text: object) -> str:
    return re.sub(r"[\W_]", "", str(text)).lower()
