"""A function's parameter: its type, constraints, default and description. These are equivalent:

limit: int = Field(20, le=100, description="How many.")
limit: Annotated[int, Le(100), "How many."] = 20
limit: int = typer.Option(20, max=100, help="How many.")
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from types import FunctionType
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_args, get_origin

lazy from pydantic import Field
lazy from pydantic.fields import FieldInfo

from toolkit._fields import OMITTABLE, REQUIRED, DefaultFactory, get_fields, is_field_info, read_field_info
from toolkit._functions.annotations import AnnotationResolver, ParameterError, is_dependency
from toolkit._functions.callables import get_signature, unwrap
from toolkit._functions.namespace import Names, Namespace
from toolkit._functions.typer_options import get_typer_constraints, is_typer_option, read_environment
from toolkit._functions.types import CompiledType, Constraints
from toolkit._schema.inputs import ValueSource
from toolkit._schema.objects import Property

if TYPE_CHECKING:
    from toolkit._functions.loaders import Load

COMMAND_FACTORIES = "__toolkit_default_factories__"  # an attribute of a wrapped command
# The `repr` of a constructor's default for a field with a factory: dataclasses and pydantic, then attrs.
_FACTORY_PLACEHOLDERS = ("<factory>", "NOTHING")


class HiddenOption:
    """The annotation of a click option with `hidden=True`. It can be injected, but Claude can't set it."""


class FunctionSpec(NamedTuple):
    """A function, with the options that apply to its parameters."""

    function: Callable[..., object]
    local_names: Names  # of the enclosing scope, for annotations
    options: Mapping[str, Any]
    optional_names: frozenset[str]  # names in `options` that need not be parameters
    is_wrapped: bool = False  # a decorator may supply hidden parameters
    own_inject: frozenset[str] = frozenset()  # names in the tool's own `inject=`, not a registry's


@dataclass(eq=False, repr=False)
class ToolParameter:
    """It starts as declared, and `SignatureReader` completes it."""

    name: str
    annotation: Any
    default: Any
    kind: int = Parameter.KEYWORD_ONLY
    description: str = ""
    alias: str = ""
    constraints: Constraints = ()
    default_factory: DefaultFactory | None = None  # if toolkit must pass the default
    typer_option: object = None
    context_key: str | None = None  # if it is injected
    is_marked_injected: bool = False  # by its annotation, not by `inject=`
    property: Property | None = None  # its entry in the schema, if Claude sets it
    compiled: CompiledType | None = None
    load: Load | None = None
    is_iterator: bool = False

    def reject_dependency(self, resolver: AnnotationResolver) -> None:
        """`resolver` has resolved the annotation."""
        if resolver.has_dependency or is_dependency(self.default):
            raise ParameterError(
                "it uses Depends or Security, and toolkit does not run dependencies",
                "Use openapi_tools(app), which runs a FastAPI application's dependencies. Or do the "
                "dependency's checks yourself, and pass inject=[{name!r}] to this tool, not to its registry.",
            )

    def get_value_source(self) -> ValueSource | None:
        """How a callback reads the value of this parameter."""
        if self.context_key is not None:
            return ValueSource.from_context(self.context_key)
        if self.kind is Parameter.VAR_KEYWORD:
            return None
        context_keys = self.load.inputs.injected if self.load else ()
        return ValueSource(self._get_value, self.property is not None, context_keys)

    def _get_value(self, arguments: Mapping[str, object], context: object) -> object:
        if self.default is REQUIRED:
            return arguments[self.name]
        return arguments.get(self.name, None if self.default is OMITTABLE else self.default)

    def apply_metadata(self) -> None:
        """Moves the metadata of the resolved annotation, and of the default, to attributes."""
        metadata: list[Any] = []
        if self.kind is Parameter.VAR_POSITIONAL:  # its metadata belongs to each item
            self.default = ()
        elif get_origin(self.annotation) is Annotated:
            self.annotation, *metadata = get_args(self.annotation)
        if is_field_info(self.default):
            metadata.append(self.default)
            self.default = REQUIRED
        elif is_typer_option(self.default):
            metadata.append(self.default)
            self._apply_typer_default(self.default.default)
        for item in metadata:
            if is_field_info(item):
                self._apply_field(item)
            elif is_typer_option(item):
                self._apply_typer_option(item)
            elif isinstance(item, str):
                self.description = item or self.description
            elif type(item).__name__ == "Doc":  # of typing_extensions or annotated_doc
                self.description = item.documentation or self.description
            else:
                self.constraints += (item,)

    def _apply_field(self, info: FieldInfo) -> None:
        field = read_field_info(self.alias, info)
        self.alias = field.keyword
        self.description = info.description or self.description
        self.constraints += tuple(info.metadata)
        if info.discriminator is not None:
            self.constraints += (Field(discriminator=info.discriminator),)
        if self.default is REQUIRED:
            self.default, self.default_factory = field.default, field.factory

    def _apply_typer_default(self, default: object) -> None:
        self.default = REQUIRED
        if callable(default):
            self.default, self.default_factory = OMITTABLE, lambda arguments: default()
        elif default is not ...:
            self.default, self.default_factory = default, lambda arguments: default

    def _apply_typer_option(self, option: Any) -> None:
        self.typer_option = option
        self.description = option.help or self.description
        self.constraints += get_typer_constraints(option)
        if option.default_factory and self.default is REQUIRED:
            self.default, self.default_factory = OMITTABLE, lambda arguments: option.default_factory()
        if option.envvar and self.default is not REQUIRED:
            self._prefer_environment(option, self.default, self.default_factory)

    def _prefer_environment(self, option: object, default: object, factory: DefaultFactory | None) -> None:
        def compute_default(arguments: dict[str, Any]) -> object:
            if (value := read_environment(option, self.annotation)) is not None:
                return value
            return factory(arguments) if factory else default

        self.default, self.default_factory = OMITTABLE, compute_default


def read_parameters(namespace: Namespace) -> list[ToolParameter]:
    """The declared parameters of the callable `namespace.definition`."""
    function = namespace.definition
    annotations = namespace.get_unshadowed_annotations()
    parameters = {
        name: ToolParameter(name, annotations.get(name, item.annotation), item.default, item.kind)
        for name, item in get_signature(function).parameters.items()
    }
    # The callable would compute these defaults itself, but a policy must see them first.
    for name, factory in (get_command_factories(function) or {}).items():
        if parameters[name].default is not REQUIRED:
            parameters[name].default_factory = factory
    if isinstance(cls := unwrap(function), type):
        for field in (get_fields(cls) or {}).values():
            parameter = parameters.get(field.keyword)
            if parameter and repr(parameter.default) in _FACTORY_PLACEHOLDERS:
                parameter.default, parameter.default_factory = field.default, field.factory
    return list(parameters.values())


def get_command_factories(function: object) -> dict[str, DefaultFactory] | None:
    """The default factories of a wrapped command, by parameter name. None for any other callable."""
    return vars(function).get(COMMAND_FACTORIES) if type(function) in (FunctionType, partial) else None
