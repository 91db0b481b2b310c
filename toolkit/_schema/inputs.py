"""Parsing a tool's input: decode, validate, and report all errors at once, with paths into the raw input.

- count: expected an integer, got "many"        from decoding
- lines[2].price: must be greater than 0        from validating the partially decoded input
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import islice
from operator import eq
from typing import Any, NamedTuple

from toolkit._credentials import PLACEHOLDER, contains_placeholder
from toolkit._schema.keywords import Schema
from toolkit._schema.nodes import (
    MAX_ERRORS,
    MAX_STRING,
    TOO_DEEP,
    DecodeError,
    DecodeState,
    ErrorDetail,
    InputLimitError,
    Path,
    get_set_fields,
    to_jsonable,
)
from toolkit._schema.objects import Object
from toolkit._types import Annotation

CALL_METADATA_KEY = "toolkit:call"  # the key in `injected` that requests `CallMetadata`


class CallMetadata(NamedTuple):
    context: Mapping[str, Any]
    max_chars: float  # the limit on the result
    injected_keys: Collection[str] = ()  # the injected properties, including those of a registry's `inject=`


class ValueSource(NamedTuple):
    """Resolves one parameter's value from the arguments and the context."""

    value: Callable[[Mapping[str, Any], Mapping[str, Any]], Any]
    is_from_claude: bool = False
    context_keys: tuple[str, ...] = ()

    @classmethod
    def from_context(cls, key: str) -> ValueSource:
        return cls(lambda arguments, context: context[key], False, (key,))


class InvalidInputError(Exception):
    """Invalid input from Claude. The message is sent to Claude."""

    def __init__(self, errors: list[ErrorDetail]) -> None:
        lines = [f"- {detail}" for detail in errors[:MAX_ERRORS]]
        if len(errors) > MAX_ERRORS:
            lines.append("- and more")
        super().__init__("\n".join(lines))


class Inputs:
    """A tool's parameters. Subclasses implement validation and argument binding."""

    root: Object
    description = ""
    recursive = False
    names: frozenset[str]  # all parameters, including hidden and injected ones
    injected: tuple[str, ...] = ()  # the required `context` keys
    requires_loading = False  # some arguments are created at call time, such as by a loader
    loads: Mapping[str, Any] = {}  # the parameters that have a loader
    takes_instance = False  # the function is a method whose `self` is loaded or injected
    bare_types: Mapping[str, type] = {}  # the keys of unconstrained `str`, `int` and `bool` parameters
    is_command = False  # a click or typer command, which prints its output
    notes: tuple[str, ...] = ()
    is_imported = False  # the description and schema come from OpenAPI or MCP
    # Maps the arguments and injected values to the function's `args` and `kwargs`.
    bind: Callable[[dict[str, Any], dict[str, Any]], tuple[list[Any], dict[str, Any]]]

    def validate(
        self, decoded: dict[str, object], is_well_formed: bool, context: object
    ) -> dict[str, object]:
        """Return the arguments, or raise `DecodeError` with paths in the plain form.

        `is_well_formed` is false if decoding has already reported errors.
        """
        raise NotImplementedError

    def build_plain_schema(self) -> Schema:
        raise NotImplementedError

    def get_return_annotation(self) -> Annotation:
        return Any

    def get_source(self, name: str) -> ValueSource | None:
        """Return None if `name` is not a parameter."""
        raise NotImplementedError

    def get_parameter_name(self, key: str) -> str:
        if key in self.root.by_name_or_key:
            return self.root.by_name_or_key[key].name
        return key

    def get_effective_arguments(self, arguments: dict[str, object]) -> dict[str, object]:
        """The validated `arguments`, with the default of each parameter that Claude could set and omitted."""
        raise NotImplementedError

    def get_string_defaults(self) -> dict[str, str]:
        """Return the string defaults of the parameters that Claude can set."""
        return {}

    def get_settable_names(self) -> set[str]:
        """Return the names of the parameters that Claude can set."""
        raise NotImplementedError

    def parse(self, value: object, is_plain: bool, context: object) -> dict[str, object]:
        """Return the validated arguments. `is_plain` is true if the caller received the plain schema."""
        if self.bare_types and type(value) is dict and self._is_ready(value):
            return value.copy()
        state = DecodeState(is_plain, context)
        decoded, errors = self._decode(value, state)
        try:
            if state.has_placeholder and not errors:
                _reject_placeholders(decoded)
            arguments = self.validate(decoded, not errors, context)
        except DecodeError as error:
            errors += _remove_overlapping(state.locate_errors(error, decoded), errors)
        except Exception:
            if not errors:  # otherwise a validator may have failed because `decoded` is partial
                raise
        if errors:
            raise InvalidInputError(errors)
        return arguments

    def decode(self, value: object, is_plain: bool, exact: bool = False) -> dict[str, object]:
        """Return `value` in the plain form, but with its union wrappers. No user code runs."""
        decoded, errors = self._decode(value, DecodeState(is_plain, runs_validators=False, exact=exact))
        if errors:
            raise InvalidInputError(errors)
        return decoded

    def _decode(self, value: object, state: DecodeState) -> tuple[dict[str, object], list[ErrorDetail]]:
        try:
            decoded, errors = state.try_decode(self.root.decode, value, (), state.exact)
            if errors and state.has_batch:
                # Report them in input order. By column, the first column could use all of `MAX_ERRORS`.
                state.allows_batches = False
                state.value_count = 0
                return state.try_decode(self.root.decode, value, (), state.exact)
            return decoded, errors
        except InputLimitError as error:
            message = str(error)
        except RecursionError:
            message = TOO_DEEP
        raise InvalidInputError([ErrorDetail((), message)])

    def _is_ready(self, value: dict[str, object]) -> bool:
        """Fast path: whether decoding and validation would accept `value` unchanged."""
        for key, item in value.items():
            if type(item) is not self.bare_types.get(key):
                return False
            if type(item) is str and (PLACEHOLDER in item or len(item) > MAX_STRING or not item.isascii()):
                return False
        return value.keys() >= self.root.required

    def encode_example(self, arguments: object, plain: bool) -> object:
        """Validate Python `arguments`, and encode them for `input_examples`."""
        encoded = self.root.encode(arguments)
        if plain:
            encoded = to_jsonable(self.decode(encoded, False))
        self.parse(encoded, plain, {})
        self.decode(encoded, plain, exact=True)  # the API validates examples without coercion
        return encoded


def _remove_overlapping(details: list[ErrorDetail], decode_errors: list[ErrorDetail]) -> list[ErrorDetail]:
    """Validation is unreliable for a value that failed to decode, its contents and its containers."""
    return [
        detail
        for detail in details
        if not any(all(map(eq, detail.path, error.path, strict=False)) for error in decode_errors)
    ]


# Rejecting an argument that has the redaction placeholder, which would overwrite the redacted value.


def _reject_placeholders(decoded: dict[str, object]) -> None:
    if details := list(islice(_find_placeholders(decoded), MAX_ERRORS + 1)):
        raise DecodeError(details)


def _find_placeholders(value: object, *path: object) -> Iterator[ErrorDetail]:
    if isinstance(value, str) and contains_placeholder(value) and not _is_css_selector(value, path):
        verb = "is" if value == PLACEHOLDER else "contains"
        yield ErrorDetail(path, f"{verb} {PLACEHOLDER}, the placeholder for a redacted value")
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    for key, item in (get_set_fields(value) or {}).items():
        yield from _find_placeholders(key, *path)
        yield from _find_placeholders(item, *path, key)


def _is_css_selector(value: str, path: Path) -> bool:
    """The selector `[hidden]` equals the placeholder, so only the parameter's name distinguishes them."""
    name = next((key.lower() for key in reversed(path) if isinstance(key, str)), "")
    return value == PLACEHOLDER and any(word in name for word in ("selector", "css", "locator"))
