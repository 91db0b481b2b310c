"""Reads a function's signature, and decides the source of each parameter's value.

    def refund(shop, user, order: Order, cents: int, token="", on_done: Callable | None = None): ...

    Tool(partial(refund, shop=shop), inject=["user"], hide=["token"], loaders={Order: get_order})

    shop      bound by the partial
    user      injected from `context`
    order     loaded from a key that Claude sends
    cents     sent by Claude
    token     hidden, so it keeps its default
    on_done   omitted too, because its type has no JSON form

`**options: Unpack[Options]` adds a parameter for each key of `Options`.
"""

from collections import abc
from enum import Enum
from inspect import Parameter, formatannotation
from types import NoneType
from typing import TYPE_CHECKING, Any, Unpack, get_args, get_origin

lazy from pydantic import TypeAdapter

from toolkit._exceptions import DefinitionError, DefinitionProblem
from toolkit._fields import OMITTABLE, REQUIRED
from toolkit._functions import callables
from toolkit._functions.annotations import AnnotationResolver, ParameterError, get_unpacked_type
from toolkit._functions.docstrings import Docstring, get_field_docstrings
from toolkit._functions.namespace import Names, Namespace
from toolkit._functions.parameters import FunctionSpec, HiddenOption, ToolParameter, read_parameters
from toolkit._functions.typer_options import reject_typer_hooks
from toolkit._functions.types import NotJsonError, compile_type
from toolkit._options import get_named_parameters, is_hidden
from toolkit._schema.compiler import filter_default
from toolkit._schema.descriptions import join_sentences, summarize_type
from toolkit._schema.nodes import Node
from toolkit._schema.objects import Property
from toolkit._schema.scalars import EnumNode
from toolkit._schema.unions import get_members, remove_null
from toolkit._text import to_snake_case
from toolkit._types import Annotation
lazy from toolkit._functions import inference, loaders
lazy from toolkit._functions.generator import NamedTupleGenerator
lazy from toolkit._functions.input_fields import resolve_fields

if TYPE_CHECKING:
    from toolkit._functions.schema_builder import FunctionInputs


class SignatureReader:
    """Raises one `DefinitionError` that lists the problems of all parameters."""

    def __init__(self, spec: FunctionSpec, create_inputs: type[FunctionInputs]) -> None:
        """`create_inputs` compiles a loader."""
        self.spec = spec
        self._create_inputs = create_inputs
        self._inject = spec.options.get("inject", {})
        self._types = spec.options.get("types", {})
        self._loaders = spec.options.get("loaders", {})
        # The names that a partial binds, and the injected names that `hide=` keeps out of `**kwargs`.
        self._excluded_names = callables.get_bound_names(spec.function)
        self._namespace = Namespace(spec.function, spec.local_names)
        self._problems: list[DefinitionProblem] = []
        self.docstring = Docstring(callables.get_docstring(spec.function))
        self.warnings: list[tuple[str, str, str]] = []  # for `toolkit check`: name, message, suggested type
        self.notes: list[str] = []
        self.parameters = read_parameters(self._namespace)
        if self.parameters and self.parameters[-1].kind is Parameter.VAR_KEYWORD:
            self._run_step(self._expand_keywords, self.parameters[-1])
        for parameter in self.parameters:
            if parameter.name not in self._excluded_names:
                self._run_step(self._complete_parameter, parameter)
        self.names = frozenset(self._excluded_names).union(
            [parameter.name for parameter in self.parameters],
            *[parameter.load.inputs.names for parameter in self.parameters if parameter.load],
        )
        self._check_option_names()
        if self._problems:
            raise DefinitionError(*self._problems)

    def _check_option_names(self) -> None:
        for name in sorted(get_named_parameters(self.spec.options) - self.names - self.spec.optional_names):
            cause = "it is listed in inject=, hide=, only= or types=, but the function has no such parameter"
            self._problems.append(ParameterError(cause, "Correct the name, or remove it.").to_problem(name))

    def _run_step(self, step: abc.Callable[[ToolParameter], None], parameter: ToolParameter) -> None:
        try:
            step(parameter)
        except ParameterError as error:
            self._problems.append(error.to_problem(parameter.name))

    def _expand_keywords(self, keywords: ToolParameter) -> None:
        """Adds the parameters that `Unpack[...]`, `types=` and `inject=` give to `**kwargs`."""
        annotation = AnnotationResolver().resolve_parameter(keywords.annotation, self._namespace)
        has_declared_keys = get_origin(annotation) is Unpack
        if _is_opaque(self.parameters):
            if "types" not in self.spec.options and not has_declared_keys:
                cause = "it has no real signature, only (*args, **kwargs)."
                raise DefinitionError(
                    DefinitionProblem(cause, 'Name its parameters with types={"name": str}.')
                )
            del self.parameters[0]
        if has_declared_keys:
            self._add_keys(keywords.annotation)
        known_names = self._excluded_names.union(parameter.name for parameter in self.parameters)
        for name in self._types | self._inject:
            if name not in known_names:
                self._add_keyword(name, has_declared_keys)

    def _add_keys(self, annotation: Annotation) -> None:
        try:
            [typed_dict] = get_args(AnnotationResolver().resolve_or_raise(annotation, self._namespace))
            fields = resolve_fields(typed_dict, self._namespace)
            self.parameters += [
                ToolParameter(field.keyword, field.get_type(), field.default) for field in fields
            ]
        except ParameterError as dependency_error:
            raise ParameterError(dependency_error.args[0], "Use openapi_tools(app).") from None
        except Exception as key_error:
            cause = f"the keys of {annotation} can't be resolved ({key_error})"
            raise ParameterError(cause, "Import each name in that module.") from None
        descriptions = self.docstring.descriptions
        for name, docstring in get_field_docstrings(typed_dict).items():
            descriptions[name] = descriptions.get(name) or docstring

    def _add_keyword(self, name: str, has_declared_keys: bool) -> None:
        """A keyword is optional if its type allows None or a sentinel, and is passed only if it is sent."""
        if name in self._types or name in self.spec.own_inject - self.spec.optional_names:
            members = get_args(self._types.get(name))
            default: object = None if NoneType in members else REQUIRED
            if sentinel in map(type, members):
                default = OMITTABLE
            self.parameters.append(ToolParameter(name, Any, default))
        elif name in self.spec.options.get("hide", ()):
            self._excluded_names.add(name)
        elif not has_declared_keys:
            # Passing it could send it to a third party. Omitting it could disable a filter by tenant.
            error = ParameterError(
                "the function may read it from **kwargs, where a shared inject= does not pass it",
                "If it isn't needed, add the tool with hide=[{name!r}]. Otherwise declare it as a parameter "
                "or, unless the function is a loader, add the tool alone with inject=[{name!r}].",
            )
            self._problems.append(error.to_problem(name))

    def _complete_parameter(self, parameter: ToolParameter) -> None:
        name, declared = parameter.name, parameter.annotation
        # The type of a parameter in the tool's own `inject=` is not needed, so nothing is imported for it.
        error = None if name in self.spec.own_inject else self._resolve_annotation(parameter)
        if parameter.is_marked_injected or name in self._inject:
            if name in self._types and loaders.find_entity(self._types[name], self._loaders):
                cause = f"it is injected, but types= gives it the entity type {self._types[name]!r}"
                raise ParameterError(cause, "Add this tool to a registry that doesn't inject that name.")
            parameter.context_key = self._inject.get(name, name)
            parameter.default_factory = None
            return
        is_instance = name in ("self", "cls") and parameter is self.parameters[0]
        if is_instance and name not in self._types and callables.is_unbound_method(self.spec.function):
            fix = "Use an instance or a bound method, or add types={{'self': Class}} and a loader."
            raise ParameterError("this method isn't bound", fix)
        parameter.apply_metadata()
        if parameter.kind is Parameter.VAR_KEYWORD or self._is_hidden(parameter):
            return
        try:
            if error:
                raise error
            self._compile_input(parameter)
        except ParameterError:
            raise
        except DefinitionError as loader_error:
            self._problems += loader_error.problems
        except Exception as type_error:
            self._omit_parameter(parameter, declared, type_error)

    def _resolve_annotation(self, parameter: ToolParameter) -> Exception | None:
        """Returns the evaluation error, which a hidden or injected parameter ignores."""
        resolver = AnnotationResolver()
        declared = parameter.annotation
        parameter.annotation = resolver.resolve_parameter(
            self._types.get(parameter.name, declared), self._namespace
        )
        error = resolver.error
        if parameter.name in self._types:  # `types=` removes neither `Injected` nor a dependency
            resolver.resolve_parameter(declared, self._namespace)
        parameter.reject_dependency(resolver)
        parameter.is_marked_injected = resolver.is_injected
        return error

    def _is_hidden(self, parameter: ToolParameter) -> bool:
        if parameter.annotation is HiddenOption:
            return True
        is_required = parameter.default is REQUIRED
        if not is_hidden(parameter.name, is_required, self.spec.options):
            return False
        if is_required and not self.spec.is_wrapped:
            fix = "Add a default, or use inject=[{name!r}]."
            raise ParameterError("it is listed in hide= but has no default value", fix)
        return True

    def _compile_input(self, parameter: ToolParameter) -> None:
        name, annotation = parameter.name, parameter.annotation
        if annotation is Parameter.empty:
            annotation = self._infer_type(parameter)
        elif annotation is Any and not parameter.constraints and name not in self._types:
            annotation = inference.narrow_any(self.docstring.types.get(name, ""), self._namespace)
        if parameter.kind is Parameter.VAR_POSITIONAL:
            annotation = get_unpacked_type(annotation) or list[annotation]  # type: ignore[valid-type]
        is_iterator = get_origin(annotation) in (abc.Iterator, abc.Generator)
        if is_iterator:
            annotation = list[get_args(annotation)[0]]  # type: ignore[misc]
        load = self._create_load(annotation) if self._loaders else None
        if load and not load.inputs.by_key:
            parameter.load = load
            return
        if load:
            annotation = load.get_input_type(annotation)
        if parameter.typer_option:
            reject_typer_hooks(parameter.typer_option)
        compiled = compile_type(annotation, self._namespace, parameter.constraints)
        if self._loaders:
            loaders.reject_nested_entities(compiled.classes, self._loaders, load)
        parameter.annotation = annotation
        parameter.compiled = compiled
        parameter.load = load
        parameter.is_iterator = is_iterator
        parameter.property = self._create_property(parameter, compiled.node)

    def _infer_type(self, parameter: ToolParameter) -> Annotation:
        name = parameter.name
        default = None if parameter.kind is Parameter.VAR_POSITIONAL else parameter.default
        annotation = inference.infer_type(self.docstring.types.get(name, ""), default, self._namespace)
        for cls in self._loaders:
            if annotation is Any and name == to_snake_case(cls.__name__):
                self.warnings.append(
                    (name, f"receives Claude's input, not a loaded {cls.__name__}", cls.__name__)
                )
        if type(default) is int and annotation == int | float:
            self.warnings.append((name, "has no annotation, so it accepts 2.5 too", "int"))
        return annotation

    def _create_load(self, annotation: Annotation) -> loaders.Load | None:
        """None unless `annotation` is an entity. Its loader is read like any other function."""
        entity = loaders.find_entity(annotation, self._loaders)
        if entity is None:
            return None
        cls, collection_type = entity
        other_loaders = dict(self._loaders)  # a loader may accept entities of other classes
        loader = other_loaders.pop(cls)
        # `hide` applies to a loader too, except for a required parameter that the tool also declares.
        required_names = {
            item.name for item in callables.get_declared_parameters(loader) if item.default is REQUIRED
        }
        shared_names = required_names.intersection(item.name for item in self.parameters)
        hide = set(self.spec.options.get("hide", ())) - shared_names
        options = {"inject": self._inject, "hide": hide, "loaders": other_loaders}
        optional_names = frozenset(get_named_parameters(options))
        spec = FunctionSpec(
            loader, self.spec.local_names, options, optional_names, False, self.spec.own_inject
        )
        try:
            return loaders.Load(cls, collection_type, self._create_inputs(spec))
        except DefinitionError as error:
            prefix = f"the loader of {cls.__name__}: "
            problems = [DefinitionProblem(prefix + problem.cause, problem.fix) for problem in error.problems]
            raise DefinitionError(*problems) from None

    def _create_property(self, parameter: ToolParameter, node: Node) -> Property:
        key, default, load = parameter.alias or parameter.name, parameter.default, parameter.load
        parameter.description = parameter.description or self.docstring.descriptions.get(parameter.name, "")
        if load:
            parameter.description = join_sentences(parameter.description, load.describe_key())
            instance_key = to_snake_case(load.cls.__name__)
            if key == "self" and all(other.name != instance_key for other in self.parameters):
                key = instance_key
        if default is None:
            node = remove_null(node)  # omitting it gives None, and the API limits the number of unions
        return Property(
            key, node, default is REQUIRED, parameter.description, _get_public_default(default, node)
        )

    def _omit_parameter(self, parameter: ToolParameter, declared: Annotation, error: Exception) -> None:
        """A parameter whose type has no JSON form keeps its default."""
        name = parameter.name
        if isinstance(error, NameError):
            raise ParameterError(
                f"its annotation uses {error.name or error!r}, which is not defined",
                "Import it in that module, replace it with types={{{name!r}: ...}}, or use inject= or hide=.",
            )
        reason = str(error) if isinstance(error, NotJsonError) else f"its type is not supported ({error})"
        if parameter.default is REQUIRED:
            source = name if declared is Parameter.empty else f"{name}: {formatannotation(declared)}"
            raise ParameterError(
                f"{reason} in `{source}`",
                "If Claude selects an existing object, add loaders={{ItsClass: function}}. If the "
                "application supplies it, use inject=[{name!r}]. Or change its type with types=.",
            )
        self.notes.append(f"{name} is left out: {reason}")
        self.warnings.append((name, f"is left out, since {reason}", "..."))

    def find_unmatched_entries(self) -> dict[str, str]:
        """The docstring's entries that match no parameter of the tool, or of the unwrapped function."""
        entries = self.docstring.descriptions
        if entries.keys() <= self.names:
            return {}
        signature = callables.get_declared_parameters(callables.unwrap(self.spec.function))
        known_names = {"self", "cls", "args", *self.names, *(parameter.name for parameter in signature)}
        return {
            name: description
            for name, description in entries.items()
            if name not in known_names and (name.istitle() or not callables.has_var_keyword(signature))
        }


def _is_opaque(parameters: list[ToolParameter]) -> bool:
    """Whether the signature is `(*args, **kwargs)`, with no specific type for `args`."""
    if len(parameters) != 2 or parameters[0].kind is not Parameter.VAR_POSITIONAL:
        return False
    annotation = parameters[0].annotation
    return annotation in (Parameter.empty, Any, "Any", object) or str(annotation).endswith(".args")


def _get_public_default(default: object, node: Node) -> object:
    """A string default may be a credential, so it is in the schema only if it is an enum value."""
    if type(default) in (bool, int, float):
        return filter_default(default, node)
    if isinstance(default, (str, Enum)):
        for member in get_members(node):
            if isinstance(member, EnumNode) and member.matches(value := member.encode(default)):
                return value
    return None


def resolve_return_annotation(function: object, local_names: Names) -> Annotation:
    """A return annotation that is missing, or doesn't resolve, is `Any`."""
    namespace = Namespace(function, local_names)
    try:
        declared = callables.get_signature(function).return_annotation
        annotation = namespace.get_unshadowed_annotations().get("return", declared)
        if annotation is Parameter.empty:
            return Any
        return AnnotationResolver(use_bounds=False).resolve_or_raise(annotation, namespace)
    except Exception, SystemExit:
        return Any


def resolve_option_annotation(annotation: Annotation, function: object) -> Annotation:
    """Resolves a value of `result=` or `encoders=` for the tool's `function`. An error is raised."""
    return AnnotationResolver(use_bounds=False).resolve_or_raise(annotation, Namespace(function, {}))


def describe_return_type(annotation: Any) -> str:
    """Claude's code has to parse a result, and a definition has no field for an output schema."""
    if annotation is str:
        return "Returns plain text."
    if get_origin(annotation) in (abc.AsyncIterator, abc.AsyncGenerator, abc.Iterator, abc.Generator):
        annotation = list[get_args(annotation)[0]]  # type: ignore[misc]
    try:
        schema = TypeAdapter(annotation).json_schema(
            mode="serialization", schema_generator=NamedTupleGenerator
        )
    except Exception:
        schema = {}
    if not schema:
        return "Returns JSON, or plain text for a string."
    return f"Returns JSON: {summarize_type(schema, schema)}"
