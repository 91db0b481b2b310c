"""The schemas, validator and defaults of a function, for the registry and the dispatcher."""

from collections.abc import Container, Mapping
from copy import copy, deepcopy
from typing import Any

from toolkit._exceptions import DefinitionError
from toolkit._fields import OMITTABLE, REQUIRED, DefaultFactory
from toolkit._functions.annotations import ParameterError
from toolkit._functions.binding import Binding
from toolkit._functions.parameters import FunctionSpec, ToolParameter, get_command_factories
from toolkit._functions.signature import SignatureReader, resolve_return_annotation
from toolkit._schema.inputs import Inputs, ValueSource
from toolkit._schema.keywords import PRIVATE_PREFIX, Schema, transform_schema
from toolkit._schema.nodes import DecodeError, ErrorDetail
from toolkit._schema.objects import Object
from toolkit._text import make_unique_name
from toolkit._types import Annotation
lazy from toolkit._functions.validators import get_error_details

type Arguments = dict[str, object]


class FunctionInputs(Inputs):
    def __init__(self, spec: FunctionSpec) -> None:
        reader = SignatureReader(spec, FunctionInputs)
        self.spec = spec
        self.parameters = reader.parameters
        self.names = reader.names
        self.warnings = reader.warnings
        self.notes = tuple(reader.notes)
        self.bind = Binding(spec.function, self.parameters).bind
        # A docstring entry that matches no parameter may be a remark, such as `Caution: ...`.
        self.unmatched_entries = reader.find_unmatched_entries()
        remarks = [f"{name}: {text}".strip(": ") for name, text in self.unmatched_entries.items()]
        self.description = (reader.docstring.description + "\n\n" + "\n".join(remarks)).strip()

        self.by_key: dict[str, ToolParameter] = {}  # those that Claude sets, by their name in the input
        self.loads: dict[str, Any] = {}
        self._input_names: set[str] = set()
        self._defaults: Arguments = {}
        self._input_defaults: Arguments = {}
        self._factories: dict[str, DefaultFactory] = {}
        self.is_command = get_command_factories(spec.function) is not None
        for parameter in self.parameters:
            self._add_parameter(parameter)
        self.injected = tuple(dict.fromkeys(self.injected))
        self.root = Object([parameter.property for parameter in self.parameters if parameter.property])
        if self.parameters and (first := self.parameters[0]).name == "self":
            self.takes_instance = bool(first.load or first.context_key)
            if first.property:  # the key in calls that earlier releases saved
                self.root.by_name_or_key["self"] = first.property
        self.requires_loading = bool(self.loads or self._factories)
        if not self.requires_loading:
            self.bare_types = {key: item.annotation for key, item in self.by_key.items() if _is_bare(item)}

    def _add_parameter(self, parameter: ToolParameter) -> None:
        name = parameter.name
        if parameter.context_key is not None:
            self.injected += (parameter.context_key,)
        if parameter.load:
            self.loads[name] = parameter.load
            self.injected += parameter.load.inputs.injected
        if parameter.default_factory:
            self._factories[name] = parameter.default_factory
        if parameter.typer_option:
            self.is_command = True
        if parameter.default is not REQUIRED and parameter.default is not OMITTABLE:
            self._defaults[name] = parameter.default
            if parameter.property and not parameter.default_factory:
                self._input_defaults[name] = parameter.default
        if parameter.property and parameter.compiled:
            self._input_names.add(name)
            self.recursive |= parameter.compiled.recursive
            key = parameter.property.name
            if self.by_key.setdefault(key, parameter) is not parameter:
                cause = f"its input name {key!r} is also that of parameter {self.by_key[key].name!r}"
                raise DefinitionError(ParameterError(cause, "Change the alias.").to_problem(name))

    def validate(self, decoded: Arguments, is_well_formed: bool, context: object) -> Arguments:
        arguments = {}
        errors: list[ErrorDetail] = []
        for key, value in decoded.items():
            parameter = self.by_key[key]
            assert parameter.compiled
            try:
                arguments[parameter.name] = parameter.compiled.validate(value, context=context)
            except ValueError as error:
                errors += get_error_details(error, (key,), is_well_formed)
        if errors:
            raise DecodeError(errors)
        return self.with_defaults(arguments, self._input_names) if self._factories else arguments

    def with_defaults(
        self,
        arguments: Arguments,
        names: Container[str] | None,
        effective: Mapping[str, object] = frozendict(),
    ) -> Arguments:
        """Add the result of each default factory, for `names` or else for all parameters.

        A computed default in `effective` is reused, so the function receives the value that a policy checked.
        """
        arguments = dict(arguments)
        for name, factory in self._factories.items():
            if name in effective:
                arguments.setdefault(name, effective[name])
            elif name not in arguments and (names is None or name in names):
                arguments[name] = factory(self._defaults | arguments)
        return arguments

    def get_effective_arguments(self, arguments: Arguments) -> Arguments:
        if not self.requires_loading:
            return self._input_defaults | arguments
        arguments = self.with_defaults(arguments, self._input_names)
        for name, load in self.loads.items():
            if arguments.get(name) is not None:
                arguments[name] = load.get_effective_key(arguments[name])
        return self._input_defaults | arguments

    def encode_example(self, arguments: object, plain: bool) -> object:
        """An example is not a call, so no parameter's default factory runs."""
        inputs = copy(self)
        inputs._factories = {}
        return Inputs.encode_example(inputs, arguments, plain)

    def get_string_defaults(self) -> dict[str, str]:
        return {name: value for name, value in self._input_defaults.items() if type(value) is str}

    def get_source(self, name: str) -> ValueSource | None:
        parameter = next((parameter for parameter in self.parameters if parameter.name == name), None)
        return parameter.get_value_source() if parameter else None

    def get_parameter_name(self, key: str) -> str:
        parameter = self.by_key.get(super().get_parameter_name(key))
        return parameter.name if parameter else key

    def get_settable_names(self) -> set[str]:
        """Includes the inputs of loaders, where a missing `inject` is as harmful."""
        return self._input_names.union(*[load.inputs.get_settable_names() for load in self.loads.values()])

    def get_return_annotation(self) -> Annotation:
        return resolve_return_annotation(self.spec.function, self.spec.local_names)

    def build_plain_schema(self) -> Schema:
        """If two parameters define `Item` differently, the second definition is renamed to `Item_<key>`."""
        definitions: Schema = {}
        properties: Schema = {}
        for key, prop in self.root.by_key.items():
            compiled = self.by_key[prop.name].compiled
            assert compiled
            document = _clean_schema(compiled.document, {})
            own = document.get("$defs", {})
            if any(definitions.get(name, body) != body for name, body in own.items()):
                renamed = {name: make_unique_name(f"{name}_{key}", definitions) for name in own}
                document = _clean_schema(document, renamed)
            definitions |= document.get("$defs", {})
            properties[key] = document["properties"]["value"]
            if prop.description:
                properties[key]["description"] = prop.description
            if prop.default is not None:
                properties[key]["default"] = prop.default
        required = [key for key, prop in self.root.by_key.items() if prop.required]
        schema = {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }
        if definitions:
            schema["$defs"] = definitions
        return deepcopy(schema)


def _is_bare(parameter: ToolParameter) -> bool:
    return parameter.annotation in (str, int, bool) and not (parameter.constraints or parameter.alias)


def _clean_schema(document: Schema, renamed: dict[str, str]) -> Any:
    """Remove internal keywords, and rename entries of `$defs`."""

    def clean_keywords(schema: Schema) -> Schema:
        target = schema.get("$ref", "").removeprefix("#/$defs/")
        if target in renamed:
            schema["$ref"] = f"#/$defs/{renamed[target]}"
        if "$defs" in schema:
            schema["$defs"] = {renamed.get(name, name): body for name, body in schema["$defs"].items()}
        return {
            key: value
            for key, value in schema.items()
            if key not in ("title", "discriminator") and not key.startswith(PRIVATE_PREFIX)
        }

    return transform_schema(document, clean_keywords)
