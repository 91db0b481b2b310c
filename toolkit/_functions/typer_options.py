"""The checks and default of a `typer.Option` or `typer.Argument`. Typer applies them only to a command line.

Typer is not a dependency, so its objects are `Any`.
"""

import os
from functools import partial
from inspect import Parameter
from typing import Any, get_args, get_origin
lazy from pathlib import Path

lazy from annotated_types import Ge, Gt, Le, Lt
lazy from pydantic import AfterValidator, Field, TypeAdapter

from toolkit._extensions import get_if_imported
from toolkit._functions.annotations import ParameterError
from toolkit._functions.callables import get_name
from toolkit._functions.types import Constraints

_FIELD_CONSTRAINTS = "gt", "lt", "min_length", "max_length", "pattern"


def is_typer_option(value: object) -> bool:
    return isinstance(value, get_if_imported("typer.models", "ParameterInfo", ()))


def reject_typer_hooks(option: object) -> None:
    """Claude's input would bypass their checks."""
    for hook in ("callback", "parser"):
        if function := getattr(option, hook, None):
            raise ParameterError(
                f"its typer option has {hook}={get_name(function)}, which toolkit does not run",
                "Move the check to an AfterValidator, or keep the default with hide=[{name!r}].",
            )


def get_bounds(source: object) -> Constraints:
    """The `min` and `max` of a click type or a typer option."""
    lower = Gt if getattr(source, "min_open", False) else Ge
    upper = Lt if getattr(source, "max_open", False) else Le
    bounds: Any = {lower: getattr(source, "min", None), upper: getattr(source, "max", None)}
    return tuple(constraint(bound) for constraint, bound in bounds.items() if bound is not None)


def get_typer_constraints(option: Any) -> Constraints:
    limits: Any = {name: getattr(option, name, None) for name in _FIELD_CONSTRAINTS}
    field = Field(**{name: limit for name, limit in limits.items() if limit is not None})
    constraints = (*get_bounds(option), *field.metadata)
    accepts_any_kind = option.file_okay and option.dir_okay
    if option.exists or option.writable or option.resolve_path or not accepts_any_kind:
        return *constraints, AfterValidator(partial(_validate_paths, option))
    return constraints


def _validate_paths(option: Any, value: object) -> object:
    if isinstance(value, list | tuple):
        return type(value)(_validate_paths(option, item) for item in value)
    if not isinstance(value, Path) or (option.allow_dash and str(value) == "-"):
        return value
    if not value.exists():
        if option.exists:
            raise ValueError("the path does not exist")
    elif value.is_file() and not option.file_okay:
        raise ValueError("expected a directory, got a file")
    elif value.is_dir() and not option.dir_okay:
        raise ValueError("expected a file, got a directory")
    elif option.writable and not os.access(value, os.W_OK):
        raise ValueError("the path is not writable")
    return value.resolve() if option.resolve_path else value


def read_environment(option: Any, annotation: Any) -> object:
    """Return the value of the option's first non-empty `envvar`, or None."""
    names = [option.envvar] if isinstance(option.envvar, str) else option.envvar
    text = next(filter(None, map(os.environ.get, names)), None)
    if text is None or annotation is Parameter.empty:
        return text
    is_sequence = {list, tuple} & set(map(get_origin, (annotation, *get_args(annotation))))
    return TypeAdapter(annotation).validate_python(text.split() if is_sequence else text)
