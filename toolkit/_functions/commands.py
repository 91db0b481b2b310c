"""Adapts a click or typer command to a function, with its options' types, defaults and help.

`@click.option("--count", default=2, type=click.IntRange(1, 5), help="How often.")` becomes the parameter
`count: Annotated[int, Ge(1), Le(5), "How often."] = 2`. Click is not a dependency, so its objects are `Any`.
"""

from enum import Enum
from functools import partial, update_wrapper
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal
lazy from datetime import datetime
lazy from uuid import UUID

from toolkit._exceptions import DefinitionError, DefinitionProblem, ToolError
from toolkit._fields import OMITTABLE, REQUIRED
from toolkit._functions.annotations import add_metadata
from toolkit._functions.namespace import Unusable
from toolkit._functions.parameters import COMMAND_FACTORIES, HiddenOption
from toolkit._functions.typer_options import get_bounds
from toolkit._types import Annotation

COMMAND_FINISHED = "The command finished. Its printed output is not captured."


def is_command(value: object) -> bool:
    return hasattr(type(value), "context_class") and getattr(value, "callback", None) is not None


def wrap_command(command: Any) -> Any:
    if type(command).__module__.startswith("typer."):
        function: Any = partial(command.callback.__wrapped__)  # its signature has the options
        setattr(function, COMMAND_FACTORIES, {})
        return function
    options = {option.name: option for option in command.params}
    # If several options set one parameter, as `--upper` and `--lower` do, one may have the default.
    options |= {option.name: option for option in command.params if _replace_unset(option.default)}
    parameters = []
    factories = {}
    for name, option in options.items():
        if not option.expose_value and getattr(option, "prompt", None):
            cause = f"option {option.opts[0]!r} prompts {option.prompt!r}, and a tool has no terminal."
            raise DefinitionError(DefinitionProblem(cause, "Call it from a function that has approval=True."))
        if option.expose_value:
            parameters.append(_create_parameter(*(item for item in command.params if item.name == name)))
        if option.expose_value and not option.required:
            factories[name] = partial(_compute_default, command, option)

    def run_command(**arguments: object) -> object:
        with command.context_class(command, info_name=command.name) as context:
            try:
                for option in sorted(options.values(), key=lambda option: not option.is_eager):
                    name = option.name
                    value = arguments[name] if name in arguments else _read_default(option, context)
                    value = option.process_value(context, value)  # runs its type conversion and its callback
                    if option.expose_value:
                        context.params[name] = _replace_unset(value)
                return context.invoke(command.callback, **context.params)
            except Exception as error:
                if hasattr(error, "format_message"):  # a message for the command's user
                    raise ToolError(error.format_message()) from error
                raise

    function = update_wrapper(run_command, command.callback, updated=())
    function.__doc__ = command.help
    function.__signature__ = Signature(parameters)
    setattr(function, COMMAND_FACTORIES, factories)
    return function


def _read_default(option: Any, context: object) -> object:
    value = option.value_from_envvar(context)
    return option.get_default(context) if value is None else value


def _replace_unset(value: object) -> Any:
    """Replaces click's sentinel for no value with None."""
    return None if type(value).__name__ == "Sentinel" else value


def _compute_default(command: Any, option: Any, arguments: object) -> object:
    """The value of an omitted `option`, in the type of a validated argument. Its callback is not run."""

    def convert_scalar(value: object, click_type: Any) -> object:
        if hasattr(click_type, "choices"):
            choice = click_type.convert(value, option, context)
            return choice.name if isinstance(choice, Enum) else choice
        if _get_scalar_type(click_type) in (str, Unusable):  # such as a path: converted when the command runs
            return value
        return click_type.convert(value, option, context)

    def convert_occurrence(value: Any) -> object:
        if option.type.is_composite:
            return tuple(map(convert_scalar, value, option.type.types, strict=True))
        if option.nargs != 1:
            return [convert_scalar(item, option.type) for item in value]
        return convert_scalar(value, option.type)

    with command.context_class(command, info_name=command.name) as context:
        value = _replace_unset(_read_default(option, context))
        if value is None:
            return [] if option.multiple or option.nargs == -1 else None
        return list(map(convert_occurrence, value)) if option.multiple else convert_occurrence(value)


def _create_parameter(option: Any, *others: Any) -> Parameter:
    """`others` set the same parameter, as `--upper` and `--lower` do."""
    annotation: Any = _get_annotation(option.type)
    if others or (getattr(option, "is_flag", False) and not option.is_bool_flag):
        annotation = Literal[*(item.flag_value for item in (option, *others))]
    if option.nargs != 1 and not option.type.is_composite:
        annotation = list[annotation]
    if option.multiple:
        annotation = list[annotation]
    if getattr(option, "hidden", False):
        return Parameter(option.name, Parameter.KEYWORD_ONLY, annotation=HiddenOption, default=OMITTABLE)
    annotation = Annotated[annotation, getattr(option, "help", None) or ""]
    default: object = option.default if isinstance(option.default, int | float | str) else OMITTABLE
    has_no_source = _replace_unset(option.default) is None and not option.envvar
    if option.required or (getattr(option, "prompt", None) and option.prompt_required and has_no_source):
        default = REQUIRED
    return Parameter(option.name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _get_annotation(click_type: Any) -> Annotation:
    if hasattr(click_type, "choices"):
        return Literal[*(getattr(choice, "name", choice) for choice in click_type.choices)]
    if click_type.is_composite:
        return tuple[*map(_get_annotation, click_type.types)]  # type: ignore[misc]
    return add_metadata(_get_scalar_type(click_type), get_bounds(click_type))


def _get_scalar_type(click_type: Any) -> type:
    """Claude can't select a file to open. Any unlisted type is sent as a string."""
    types = {
        "boolean": bool,
        "datetime": datetime,
        "filename": Unusable,
        "float": float,
        "integer": int,
        "uuid": UUID,
    }
    return types.get(click_type.name.removesuffix(" range"), str)
