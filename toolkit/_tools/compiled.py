"""`CompiledTool`: the form of a tool that the higher layers read. It is shared, and must not be mutated.

A `Tool` holds what the developer wrote. This holds what is derived from it: the inputs, the function with all
its decorators, and the effective options. A dispatcher makes a copy with its own defaults.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from toolkit._exceptions import DefinitionProblem
from toolkit._functions.binding import Callback, Guards
from toolkit._functions.signature import (
    describe_return_type,
    resolve_option_annotation,
    resolve_return_annotation,
)
from toolkit._model_limits import Limits
from toolkit._options import CallFunction, Function, is_type_annotation
from toolkit._schema.inputs import Inputs
from toolkit._schema.keywords import Schema
from toolkit._text import compute_short_digest, replace_surrogates
from toolkit._types import Annotation

if TYPE_CHECKING:
    from toolkit._tools.tool import Tool

_API_FIELDS = ("defer_loading", "allowed_callers", "cache_control", "eager_input_streaming")


class ContextKeys(NamedTuple):
    required: tuple[str, ...]
    requested: tuple[str, ...]  # required and optional
    for_results: tuple[str, ...]


@dataclass(slots=True)
class CompiledTool:
    source: Tool
    name: str
    function: Function  # with every decorator that is stacked on it
    is_async: bool
    inputs: Inputs
    examples: list[object]
    location: tuple[str, int]
    options: Mapping[str, Any]  # only those that were set explicitly
    guards: Guards

    # The effective options. `with_defaults` applies a dispatcher's.
    strict: bool | None = None
    allowed_callers: tuple[str, ...] = ()
    defer_loading: bool = False
    read_only: bool = False
    approval: bool | CallFunction | None = None
    untrusted: bool = False
    final: bool = False
    parallel: bool = False
    inline: bool = False
    timeout: float | None = None
    background_after: float | None = None
    max_result_chars: int = 100_000
    show_errors: Mapping[type, Any] = frozendict()
    reveal: tuple[str, ...] | bool = ()
    tabular: bool = False
    wrap: tuple[CallFunction, ...] = ()
    result: Function | None = None
    encoders: Mapping[type, Any] = frozendict()
    definition_cache: dict[bool, tuple[Schema, str]] = field(default_factory=dict)

    def with_defaults(self, defaults: Mapping[str, Any]) -> CompiledTool:
        """Apply a dispatcher's options. One that is false or empty is the default here too."""
        changes = {
            key: value
            for key, value in defaults.items()
            if value and key not in self.options and value != getattr(self, key)
        }
        if "encoders" in self.options:
            changes["encoders"] = {**defaults["encoders"], **self.encoders}
        if self.wrap:  # `wrap=[]` disables the dispatcher's too
            changes["wrap"] = defaults["wrap"] + self.wrap
        if self.background_after is not None:
            changes["parallel"] = True
        return replace(self, **changes) if changes else self

    def with_result_limit(self, max_chars: int) -> CompiledTool:
        return replace(self, max_result_chars=min(max_chars, self.max_result_chars))

    def create_result_callback(self) -> Callback | None:
        if self.result is None or is_type_annotation(self.result):
            return None
        return Callback(self.result, self.options)

    def create_encoders(self) -> dict[type, Any]:
        """Return, by class, a `Callback`, a list of attribute names, or an annotation with a return model."""
        encoders = dict(self.encoders)
        for cls, encoder in encoders.items():
            if is_type_annotation(encoder):
                encoders[cls] = resolve_option_annotation(encoder, self.function)
            else:
                encoders[cls] = Callback(encoder, self.options) if callable(encoder) else list(encoder)
        return encoders

    def get_context_keys(self) -> ContextKeys:
        """An encoder's keys are optional, because this tool may never return the encoder's class."""
        result_callback = self.create_result_callback()
        converters = (result_callback, *self.create_encoders().values())
        callbacks = [converter for converter in converters if isinstance(converter, Callback)]
        for_results = tuple(key for callback in callbacks for key in callback.context_keys)
        required = self.inputs.injected
        if result_callback:
            required += tuple(result_callback.required_keys)
        return ContextKeys(required, (*required, *for_results, *self.guards.context_keys), for_results)

    def get_result_annotation(self) -> Annotation:
        """Return the annotation of the value that is sent to Claude."""
        if is_type_annotation(self.result):
            return resolve_option_annotation(self.result, self.function)
        if self.result:
            return resolve_return_annotation(self.result, {})
        return self.inputs.get_return_annotation()

    def create_problem(self, cause: str, fix: str) -> DefinitionProblem:
        return self.source._create_problem(cause, fix)

    @property
    def explicit_description(self) -> str:
        return replace_surrogates(self.options.get("description") or self.inputs.description)

    @property
    def description(self) -> str:
        return self.explicit_description or self.name.replace("_", " ").strip() or self.name

    @property
    def has_code_caller(self) -> bool:
        return any(caller != "direct" for caller in self.allowed_callers)

    @property
    def requires_approval_if_untrusted(self) -> bool:
        return self.approval is not False and not self.read_only

    def check_strict_support(self) -> str | None:
        if self.has_code_caller:
            return "the API rejects strict with a code execution caller"
        if self.inputs.root.is_open:
            return "its schema allows unlisted properties; close it with additionalProperties: false"
        if self.strict is False:
            return "strict=False"
        return None

    def check_tool_limits(self, limits: Limits) -> str | None:
        root = self.inputs.root
        reason = self.check_strict_support()
        if reason:
            return reason
        if root.optionals > limits.tool_optionals:
            return f"it has {root.optionals} optionals; one strict tool may have {limits.tool_optionals}"
        if root.unions > limits.tool_unions:
            return f"it has {root.unions} unions; one strict tool may have {limits.tool_unions}"
        if root.size > limits.tool_size:
            return f"its schema has size {root.size}; one strict tool may have {limits.tool_size}"
        return None

    def get_cached_definition(self, strict: bool) -> tuple[Schema, str]:
        """Return the definition and its digest. The definition is shared, and must not be mutated."""
        if strict not in self.definition_cache:
            definition = self.build_definition(strict)
            self.definition_cache[strict] = definition, hash_definition(definition)
        return self.definition_cache[strict]

    def build_definition(self, strict: bool) -> Schema:
        schema = self.inputs.build_plain_schema() if self.strict is False else self.inputs.root.build_schema()
        definition: Schema = {"name": self.name, "description": self.description, "input_schema": schema}
        if self.has_code_caller:
            definition["description"] += "\n\n" + describe_return_type(self.get_result_annotation())
        if strict:
            definition["strict"] = True
        if self.examples:
            definition["input_examples"] = deepcopy(self.examples)
        for key in _API_FIELDS:
            if self.options.get(key) is not None:
                definition[key] = deepcopy(self.options[key])
        if "allowed_callers" in definition:
            definition["allowed_callers"] = list(self.allowed_callers)
        return definition


def hash_definition(definition: Schema) -> str:
    """Exclude `strict`, which depends on the other tools of the request."""
    return compute_short_digest({key: value for key, value in definition.items() if key != "strict"})
