"""Builds the arguments of a call to a tool's function, or to one of its callbacks."""

from collections.abc import Callable, Container, Mapping
from functools import partial
from inspect import Parameter
from typing import Any

from toolkit._exceptions import DefinitionError
from toolkit._fields import REQUIRED
from toolkit._functions.annotations import AnnotationResolver, ParameterError
from toolkit._functions.callables import VARIADIC_KINDS, accepts_keywords, get_bound_names
from toolkit._functions.namespace import Namespace
from toolkit._functions.parameters import ToolParameter, read_parameters
from toolkit._schema.inputs import Inputs, ValueSource


class Binding:
    """Converts named arguments to a function's positional and keyword arguments.

    For `def span(start, /, *rest, user)`, the arguments `{"start": 1, "rest": [2, 3]}` and an injected user
    become the call `span(1, 2, 3, user=...)`. An iterator argument is a list until it is bound, so that a
    policy can't exhaust it.
    """

    def __init__(self, function: object, parameters: list[ToolParameter]) -> None:
        self._injected = {item.name: item.context_key for item in parameters if item.context_key is not None}
        self._iterator_names = [item.name for item in parameters if item.is_iterator]
        self._positional = [item for item in parameters if item.kind <= Parameter.VAR_POSITIONAL]
        has_variadic = self._positional and self._positional[-1].kind is Parameter.VAR_POSITIONAL
        if not has_variadic and accepts_keywords(function):
            # A method's decorator expects the instance as its first positional argument.
            instance = [item for item in self._positional[:1] if item.name in ("self", "cls")]
            self._positional = [
                item for item in parameters if item.kind is Parameter.POSITIONAL_ONLY
            ] or instance
        self._is_identity = not (self._positional or self._injected or self._iterator_names)

    def bind(
        self, arguments: dict[str, Any], injected: Mapping[str, object]
    ) -> tuple[list[Any], dict[str, Any]]:
        if self._is_identity:
            return [], arguments
        keywords = arguments.copy()
        for name, key in self._injected.items():
            keywords[name] = injected[key]
        for name in self._iterator_names:
            if keywords.get(name) is not None:
                keywords[name] = iter(keywords[name])
        positional = []
        for parameter in self._positional:
            value = keywords.pop(parameter.name, parameter.default)
            if parameter.kind is Parameter.VAR_POSITIONAL:
                positional += value
            elif value is not REQUIRED:  # a decorator supplies a hidden parameter that has no default
                positional.append(value)
        return positional, keywords


class Callback:
    """An application's function that accompanies a tool, and receives its arguments by name.

        result=lambda order, request: ...     the result, and then values from the context
        allow=lambda order, user: ...         any of the tool's parameters, and values from the context

    `options` are the tool's, whose `inject` maps names to context keys. With `inputs`, a name may be a
    parameter of that tool. Without, the first parameter receives a value.
    """

    def __init__(
        self, function: Callable[..., Any], options: Mapping[str, Any], inputs: Inputs | None = None
    ) -> None:
        declared = _read_unbound_parameters(Namespace(function, {}))[0 if inputs else 1 :]
        signature = [parameter for parameter in declared if parameter.kind not in VARIADIC_KINDS]
        self.function = function
        self.sources: dict[str, ValueSource] = {}
        self.parameters: list[str] = []  # as the tool names them
        self.context_keys: list[str] = []
        self.required_keys: list[str] = []
        self._binding = Binding(function, signature)
        self._required_names = {parameter.name for parameter in signature if parameter.default is REQUIRED}
        inject = options.get("inject", {})
        for parameter in signature:
            name = parameter.name
            if inputs and name not in inputs.names and name not in inject:
                name = inputs.get_parameter_name(name)  # from an input name, such as `order` for `self`
            source = (inputs and inputs.get_source(name)) or ValueSource.from_context(inject.get(name, name))
            self.parameters.append(name)
            self.sources[parameter.name] = source
            self.context_keys += source.context_keys
            if parameter.name in self._required_names:
                self.required_keys += source.context_keys
        self.from_claude = [name for name, source in self.sources.items() if source.is_from_claude]
        self.requires_input = bool(self.from_claude)

    def bind(
        self, context: Mapping[str, object], arguments: Mapping[str, object], *value: object
    ) -> partial[Any]:
        """Raises `LookupError` if a required name is in neither `arguments` nor `context`."""
        values = {}
        for name, source in self.sources.items():
            try:
                values[name] = source.value(arguments, context)
            except KeyError as missing:
                if name in self._required_names:
                    raise LookupError(f"{self.function!r} needs {missing} in context=.") from None
        positional, keywords = self._binding.bind(values, {})
        return partial(self.function, *value, *positional, **keywords)


class Guards:
    """A tool's `allow` and `preview`."""

    def __init__(self, options: Mapping[str, Any], inputs: Inputs) -> None:
        self.allow = [Callback(function, options, inputs) for function in options.get("allow", ())]
        self.context_only_checks = [allow for allow in self.allow if not allow.requires_input]
        self.preview = options.get("preview") and Callback(options["preview"], options, inputs)
        self.all = list(filter(None, [*self.allow, self.preview]))
        self.from_claude = [name for callback in self.all for name in callback.from_claude]
        self.context_keys = [key for callback in self.all for key in callback.context_keys]


def reject_callback_dependencies(options: Mapping[str, Any], own_inject: Container[str]) -> None:
    """`own_inject` has the names in the tool's own `inject=`, which may replace a dependency."""
    callbacks = [("allow", function) for function in options.get("allow", ())]
    callbacks += [(option, options[option]) for option in ("preview", "result") if options.get(option)]
    for option, function in callbacks:
        namespace = Namespace(function, {})
        for parameter in _read_unbound_parameters(namespace):
            if parameter.name not in own_inject:
                resolver = AnnotationResolver()
                resolver.resolve_parameter(parameter.annotation, namespace)
                try:
                    parameter.reject_dependency(resolver)
                except ParameterError as error:
                    raise DefinitionError(
                        error.to_problem(parameter.name, f"the {option}= function: ")
                    ) from None


def _read_unbound_parameters(namespace: Namespace) -> list[ToolParameter]:
    bound_names = get_bound_names(namespace.definition)
    return [parameter for parameter in read_parameters(namespace) if parameter.name not in bound_names]
