"""The options of a tool. Each is declared once, in `SharedOptions` or `Options`, as

    name: Annotated[type, option type, inheritance rule]

An `OptionType` validates a value, and merges an earlier one with a later one, as from `@tool` and
`Registry.add`. The inheritance rule is a predicate that must hold for a value to apply outside the registry
that it was set for. An option that can grant a permission needs one, since only restrictions are inherited.

Validation avoids pydantic, whose import would dominate the start-up time.
"""

from annotationlib import Format, ForwardRef, call_evaluate_function
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import not_, truth
from types import UnionType, get_original_bases
from typing import (
    Annotated,
    Any,
    NamedTuple,
    NewType,
    TypeAliasType,
    TypedDict,
    get_args,
    get_origin,
    get_type_hints,
)

from toolkit._exceptions import DefinitionError
from toolkit._types import MaybeAwaitable
lazy from toolkit._fields import is_model, is_record

type OptionValues = dict[str, Any]  # validated and normalized


def as_tuple(value: object) -> tuple[Any, ...]:
    """Accept a single item, or None, where an iterable is expected."""
    if isinstance(value, Iterable) and not isinstance(value, str | type):
        return tuple(value)
    return () if value is None else (value,)


def is_type_annotation(value: object) -> bool:
    """Whether a value of `result=` or `encoders=` acts as a return annotation, instead of being called."""
    return is_model(value) or get_origin(value) is not None or isinstance(value, TypeAliasType | NewType)


class OptionType(NamedTuple):
    expected: str  # completes "The option ... must be"
    is_valid: Callable[[Any], object]  # receives the normalized value
    normalize: Callable[[Any], object] = lambda value: value
    merge: Callable[[Any, Any], object] = lambda earlier, later: later


# Collections accumulate, so that a later value neither exposes a parameter nor drops a guard.


def _merge_mappings(earlier: Mapping[object, object], later: Mapping[object, object]) -> object:
    return {**earlier, **later}


def _merge_union(earlier: Any, later: Any) -> object:
    """`True` stands for every item, as in `reveal=True`."""
    if True in (earlier, later):
        return True
    return later + tuple(item for item in earlier if item not in later)  # a callable may be unhashable


def _are_strings(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) for value in values)


def _is_seconds(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and 0 <= value < 1e9)


def _is_converter(value: object) -> bool:
    if not isinstance(value, type) and not is_type_annotation(value):
        return callable(value)
    types = [value]
    for item in types:
        types += [part for part in _list_parts(item) if part not in types]
    has_model = any(map(is_model, types))
    if is_type_annotation(value):
        return has_model and not _is_plain_record(get_origin(value))
    # Calling a class would filter nothing, so it must have no model inside. An unresolved name may be one.
    return not has_model and not any(isinstance(item, str | ForwardRef) for item in types)


def _list_parts(annotation: object) -> Sequence[object]:
    """Return the types directly inside `annotation` in which a model can filter a result."""
    origin = get_origin(annotation)
    match annotation:
        case NewType():
            return [annotation.__supertype__]
        case TypeAliasType():
            return [call_evaluate_function(annotation.evaluate_value, Format.FORWARDREF)]
        case type() if _is_plain_record(annotation):
            hints = get_type_hints(annotation, format=Format.FORWARDREF)
            return [*get_original_bases(annotation), *hints.values()]
        case type() if issubclass(annotation, Iterable) and not is_model(annotation):
            return get_original_bases(annotation)
    if origin is Annotated:
        return get_args(annotation)[:1]
    is_container = isinstance(origin, type) and issubclass(
        origin, (UnionType, Iterable, AsyncIterable, Awaitable)
    )
    if is_container or _is_plain_record(origin) or isinstance(origin, TypeAliasType):
        return [origin, *get_args(annotation)]
    return []


def _is_plain_record(cls: object) -> bool:
    return is_record(cls) and not is_model(cls)


def _is_class_map(is_valid: Callable[[Any], object], value: object, base: type = object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(cls, type) and issubclass(cls, base) and is_valid(item) for cls, item in value.items()
    )


def _is_encoder(value: object) -> object:
    return _is_converter(value) or (isinstance(value, list | tuple) and value and _are_strings(value))


FLAG = OptionType("True or False", lambda value: isinstance(value, bool | None))
STRING = OptionType("a string", lambda value: isinstance(value, str))
STRINGS = OptionType("strings", _are_strings, as_tuple)
UNION = STRINGS._replace(merge=_merge_union)
INTERSECTION = STRINGS._replace(merge=lambda earlier, later: tuple(filter(earlier.__contains__, later)))
SECONDS = OptionType("a number of seconds", _is_seconds)
TIMEOUT = OptionType("a positive number of seconds", lambda value: _is_seconds(value) and value != 0)
COUNT = OptionType("a positive integer", lambda value: type(value) is int and value > 0)
DICT = OptionType("a dict", lambda value: isinstance(value, Mapping), merge=_merge_mappings)
CACHE_CONTROL = OptionType('a dict such as {"type": "ephemeral"}', lambda value: isinstance(value, dict))
EXAMPLES = OptionType("a list of dicts", lambda value: isinstance(value, list | tuple))
FUNCTION = OptionType("a function", lambda value: value is None or callable(value))
FUNCTIONS = OptionType(
    "one or more functions", lambda value: value and all(map(callable, value)), as_tuple, _merge_union
)
DECORATORS = OptionType("decorators", lambda value: all(map(callable, value)), as_tuple, _merge_union)
LOADERS = OptionType(
    "a dict from classes to functions", partial(_is_class_map, callable), merge=_merge_mappings
)
APPROVAL = OptionType(
    "True, False or a function of the call", lambda value: FLAG.is_valid(value) or callable(value)
)
CONVERTER = OptionType(
    "a function, a pydantic model, or a list[...], dict[...], tuple[...] or union of one",
    lambda value: value is None or _is_converter(value),
)
ENCODERS = OptionType(
    "a dict from classes to functions, pydantic models or lists of names",
    partial(_is_class_map, _is_encoder),
    merge=_merge_mappings,
)
REVEAL = OptionType(
    "strings, or True",
    lambda value: value is True or _are_strings(value),
    lambda value: (value or ()) if isinstance(value, bool) else as_tuple(value),
    _merge_union,
)
CONTEXT_KEYS = OptionType(
    "strings",
    lambda value: _are_strings([*value, *value.values()]),
    lambda value: dict(value) if isinstance(value, Mapping) else {name: name for name in as_tuple(value)},
    _merge_mappings,
)
EXCEPTIONS = OptionType(
    "exception types, or a dict from each to a sentence or a function",
    partial(
        _is_class_map,
        lambda message: isinstance(message, str | None) or callable(message),
        base=BaseException,
    ),
    lambda value: dict(value) if isinstance(value, Mapping) else dict.fromkeys(as_tuple(value)),
    _merge_mappings,
)

# Inheritance rules
if_enabled = truth
if_disabled = not_


def return_false(value: object) -> bool:
    return False


type Function = Callable[..., Any]
type AllowFunction = Callable[..., MaybeAwaitable[bool]]
type CallFunction = Callable[[Any], object]  # `Call` is defined in a higher layer
type ExceptionClass = type[BaseException]


class SharedOptions(TypedDict, total=False):
    """The options that several tools can share."""

    inject: Annotated[Iterable[str] | Mapping[str, str], CONTEXT_KEYS]
    hide: Annotated[Iterable[str], UNION]
    only: Annotated[Iterable[str], INTERSECTION]
    types: Annotated[Mapping[str, object], DICT]
    loaders: Annotated[Mapping[type, Function], LOADERS]
    strict: Annotated[bool | None, FLAG]
    input_examples: Annotated[Sequence[Mapping[str, object]], EXAMPLES]
    defer_loading: Annotated[bool, FLAG]
    allowed_callers: Annotated[Sequence[str], STRINGS]
    cache_control: Annotated[Mapping[str, object], CACHE_CONTROL]
    eager_input_streaming: Annotated[bool | None, FLAG]
    tags: Annotated[Iterable[str], UNION]

    read_only: Annotated[bool, FLAG, if_disabled]
    approval: Annotated[bool | CallFunction | None, APPROVAL, if_enabled]
    allow: Annotated[AllowFunction | Iterable[AllowFunction], FUNCTIONS]
    preview: Annotated[Function | None, FUNCTION, if_enabled]
    untrusted: Annotated[bool, FLAG, if_enabled]

    wrap: Annotated[Iterable[CallFunction], DECORATORS, if_enabled]
    parallel: Annotated[bool, FLAG, if_disabled]
    inline: Annotated[bool, FLAG, if_disabled]
    timeout: Annotated[float | None, TIMEOUT, if_enabled]
    background_after: Annotated[float | None, SECONDS, return_false]
    final: Annotated[bool, FLAG]

    result: Annotated[Function | UnionType | TypeAliasType | None, CONVERTER, if_enabled]
    encoders: Annotated[Mapping[type, Function | Sequence[str]], ENCODERS]
    reveal: Annotated[Iterable[str] | bool, REVEAL, return_false]
    tabular: Annotated[bool, FLAG]
    show_errors: Annotated[
        Iterable[ExceptionClass] | Mapping[ExceptionClass, str | Function | None], EXCEPTIONS, if_disabled
    ]
    max_result_chars: Annotated[int, COUNT]


class Options(SharedOptions, total=False):
    """The options of `@tool`, `Tool` and `Registry.add`.

    What Claude sees:
        name, description: Override the function's name and docstring.
        inject: Parameters that come from `context`, or a dict from each to its key there.
        hide: Parameters that keep their defaults.
        only: The optional parameters to show.
        types: Annotations to replace, or to add for `**kwargs`, by name.
        loaders: For a class, the function that loads an instance from what Claude sends.
        strict: By default, where possible. `True` requires it. `False` sends the plain schema.
        input_examples: Dicts of ordinary arguments.
        defer_loading, allowed_callers, cache_control, eager_input_streaming: Sent to the API.

    Who may call it:
        read_only: It changes nothing, and sends nothing to outsiders.
        approval: `True`, or a function of the `Call`. `False` never asks, even after untrusted content.
        allow: A function of any of the parameters, and of `context`. Only `True` allows the call.
        preview: A function like `allow`, which returns the text that an approver reads.
        untrusted: Its result is untrusted content.

    How it runs:
        wrap: Decorators around each call, such as a transaction.
        parallel: It is safe beside other calls, on any thread.
        inline: Under `adispatch`, run this blocking function on the loop's own thread.
        timeout: In seconds.
        background_after: Seconds after which Claude continues without the result.
        final: A successful call ends the reply.

    What it returns:
        result: A function from the return value to what is sent, or a return model such as `list[User]`.
        encoders: For a class, a function that converts it, a return model, or the names to send.
        reveal: Fields to send that would be redacted, such as "password". `True` turns redaction off.
        tabular: Send each list of records with the same keys as `{"columns", "rows"}`.
        show_errors: Exception classes whose text Claude may read, or a dict from each to its message.
        max_result_chars: A longer result is truncated.

    `tags` are for `Registry.select`.
    """

    name: Annotated[str, STRING]
    description: Annotated[str, STRING]


class _OptionRules(NamedTuple):
    type: OptionType
    is_inherited: Callable[[object], bool] = lambda value: True


_RULES = {name: _OptionRules(*hint.__metadata__) for name, hint in Options.__annotations__.items()}


def validate_options(options: Mapping[str, object], error: type[Exception] = DefinitionError) -> OptionValues:
    """Return the normalized values. A misspelled option could disable a guard, so it raises at once."""
    validated = {}
    for name, value in options.items():
        if name not in _RULES:
            raise error(f"Unknown tool option {name}={value!r}. Use one of: {', '.join(sorted(_RULES))}.")
        validated[name] = validate_value(name, value, _RULES[name].type, error)
    return validated


def validate_value(name: str, value: object, option_type: OptionType, error: type[Exception]) -> object:
    normalized = option_type.normalize(value)
    if not option_type.is_valid(normalized):
        raise error(f"The option {name} must be {option_type.expected}, not {value!r}.")
    return normalized


def merge_options(earlier: OptionValues, later: OptionValues) -> OptionValues:
    merged = earlier | later
    for name in earlier.keys() & later.keys():
        merged[name] = _RULES[name].type.merge(earlier[name], later[name])
    return merged


def filter_inherited_options(options: OptionValues) -> OptionValues:
    """Return the options that apply outside the registry or the function that they were set for."""
    return {name: value for name, value in options.items() if _RULES[name].is_inherited(value)}


def get_named_parameters(options: Mapping[str, Any]) -> set[str]:
    """Return the parameter names that the options refer to."""
    return {name for option in ("inject", "hide", "only", "types") for name in options.get(option, ())}


def is_hidden(name: str, required: bool, options: Mapping[str, Any]) -> bool:
    if name in options.get("hide", ()):
        return True
    return not required and "only" in options and name not in options["only"]
