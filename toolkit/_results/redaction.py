"""Replacing the credentials in plain data and in error messages with a placeholder."""

import json
import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, product, repeat
from typing import Any, NamedTuple

lazy from pydantic_core import from_json

from toolkit._credentials import (
    AUTH_SCHEME,
    NAME_HINT,
    PLACEHOLDER,
    QUERY,
    SINGLE_LINE,
    XML_ELEMENT,
    classify_name,
    is_credential,
    is_pagination_name,
    may_have_credential,
    redact_known_formats,
)
from toolkit._exceptions import ToolError
from toolkit._extensions import ERROR_FORMATTERS, format_detail
from toolkit._results.data import (
    JSON_SCALARS,
    JSON_START,
    Data,
    JsonString,
    PartialList,
    PartialText,
    SelectedFields,
    create_dict,
    dump_json,
    starts_as_json,
    update_items,
    update_json_text,
)
from toolkit._text import get_error_message, make_unique_name
lazy from toolkit._results.configuration import is_configuration, redact_configuration

log = logging.getLogger("toolkit")

_MAX_LOGGED_NAMES = 100
_MIN_COLUMN_LENGTH = 20
_MAX_COLUMN_COUNT = 200
_MAX_UNSCANNED_CHARS = 10  # of a string without "=", ":" or "--": no known format fits
_NAME_KEY = re.compile(r"(?i).*(name|key)|header|field|setting|variable|option|param(eter)?")
_VALUE_KEY = re.compile(r"(?i).*values?|val")
# In an object under a credential's name, these keys have the credential. The first four are DynamoDB's.
_CONTENT_KEY = (
    r"S|N|B|SS|(?i:.*values?|data|raw|(plain_?)?text|plain|hash|token|old|new|current|previous|from|to)"
)
_JSON_LINE_BREAK = r"[}\]]\r?\n[{\[]"
_MESSAGE = r"[^\s=]++ [^=]*+|[A-Z][a-z]++\."


class _KeyPlan(NamedTuple):
    """The redaction rules that apply to a dict with these keys."""

    credential_keys: list[str]
    pairs: list[tuple[str, str]]  # the key of a name, and the key of its value
    token_keys: list[str]  # these have the credential in a table such as `AuthToken`
    is_table: bool
    has_secret_key: bool  # a key contains a credential, as a database URL may


@lru_cache(maxsize=1024)
def _plan_keys(keys: Collection[str]) -> _KeyPlan | None:
    value_keys = list(filter(_VALUE_KEY.fullmatch, keys))[:4]
    pairs = list(product(filter(_NAME_KEY.fullmatch, keys), value_keys)) if value_keys else []
    if "kind" in keys:  # Kubernetes
        pairs += [("kind", key) for key in keys if key in ("data", "stringData", "string_data")]
    key_text = "\n".join(keys)
    plan = _KeyPlan(
        list(filter(classify_name, keys)),
        pairs,
        [key for key in keys if key in ("key", "value", "digest")],
        "columns" in keys and "rows" in keys,
        redact_known_formats(key_text) != key_text,
    )
    return plan if any(plan) else None


class Redactor:
    """The redaction of one tool.

    Args:
        tool_name: The tool that the log names, or None to log nothing.
        reveal: The names whose values are sent, or True to send everything.
    """

    def __init__(self, tool_name: str | None, reveal: Collection[str] | bool = ()) -> None:
        self._tool_name = tool_name
        self._is_disabled = reveal is True
        self._revealed = frozenset(() if isinstance(reveal, bool) else reveal)
        self._logged: set[str] = set()

    def should_hide(self, name: str) -> bool:
        """Return whether `reveal` leaves the private field `name` hidden. Each name is logged once."""
        is_revealed = self._is_disabled or name in self._revealed
        if name not in self._logged and self._tool_name and len(self._logged) < _MAX_LOGGED_NAMES:
            self._logged.add(name)
            if is_revealed:
                log.info("%s sends %r to Claude, as reveal= asks.", self._tool_name, name)
            else:
                message = "%s: %r is hidden from Claude. To send it, add reveal=[%r]."
                log.warning(message, self._tool_name, name, name)
        return not is_revealed

    # Data

    def redact(self, data: Data) -> Data:
        """Return `data` without credentials. Containers are modified in place."""
        if self._is_disabled:
            return data
        if isinstance(data, (dict, list)):
            self._redact_container(data)
            if type(data) is PartialList:
                data.update_overflow(self._redact_container)
        elif isinstance(data, str):
            return self.redact_text(data)
        elif isinstance(data, PartialText):
            self._redact_partial_text(data)
        return data

    def redact_aliased(self, record: dict[str, Any], names_by_alias: Mapping[str, str]) -> None:
        """Apply the rule for each field's name to the value under its alias. `reveal` may list either."""
        for alias in names_by_alias.keys() & record.keys() - self._revealed:
            record[alias] = self._redact_named(names_by_alias[alias], record[alias])

    def _redact_container(self, container: Any, is_field: bool = False) -> Any:
        """This loop visits every value of a result, so it calls nothing for a number or a short string."""
        values: Iterable[Any] = container
        if type(container) is dict and not _plan_keys(tuple(container)):
            values = container.values()
        elif type(container) is not list and isinstance(container, dict):
            values = self._redact_fields(container)
        elif len(container) == 2 and type(container[0]) is str and classify_name(container[0]):
            self._redact_pair(container, is_field)
        elif len(container) >= _MIN_COLUMN_LENGTH and self._redact_column(container):
            return container
        has_suspect_text = False
        for item in values:
            cls = type(item)
            if cls is str:
                if len(item) > _MAX_UNSCANNED_CHARS or "=" in item or ":" in item or "--" in item:
                    has_suspect_text = has_suspect_text or may_have_credential(item)
            elif cls in JSON_SCALARS:
                pass
            elif cls is dict or cls is list:
                self._redact_container(item, values is not container)
            elif self.redact(item) is not item:  # a subclass of `str`
                has_suspect_text = True
        if has_suspect_text:
            self._redact_strings(container)
        return container

    def _redact_column(self, column: Iterable[Any]) -> bool:
        """Apply the rules for keys to many values of the same structure, without a Python loop over them.

        Return False if each needs a visit, because their structure varies or a text may have a credential.
        """
        values = list(filter(None, column))
        classes = set(map(type, values))
        if classes <= JSON_SCALARS:
            texts = [value for value in values if type(value) is str] if str in classes else []
            return not may_have_credential("\n".join(texts) + "\n")  # so a name alone is a hint too
        if classes == {list}:
            return self._redact_column(chain.from_iterable(values))
        if not all(issubclass(cls, dict) for cls in classes):
            return False
        keys = frozenset().union(*values)
        if len(keys) > _MAX_COLUMN_COUNT:
            return False
        if plan := _plan_keys(keys):
            for record in values:
                self._redact_fields(record)
            if plan.has_secret_key:  # such a key has now been replaced
                return False
        return all(self._redact_column(map(dict.get, values, repeat(key))) for key in keys)

    def _redact_strings(self, container: dict[str, Any] | list[Any]) -> None:
        if isinstance(container, dict):
            for key, text in container.items():
                is_changed = isinstance(text, str) and (redacted := self.redact_text(text)) is not text
                if is_changed and not is_pagination_name(key) and self.should_hide(key):
                    container[key] = redacted
            return
        option = ""  # in a command's arguments, it names the next item
        for index, item in enumerate(container):
            is_text = isinstance(item, str)
            if is_text and item.startswith("--"):
                option = "" if "=" in item else item
            elif option:
                item, option = self._redact_named(option, item), ""
            container[index] = self.redact_text(item) if is_text else item

    def _redact_pair(self, pair: list[Any], is_field: bool = False) -> None:
        """A field such as `"required": ["password", "email"]` is a list of names, not a pair."""
        name, value = pair
        if " " not in name and not (is_field and str(value).replace("_", "").isalpha()):
            pair[1] = self._redact_named(name, value)

    def _redact_fields(self, record: dict[str, Any]) -> Iterable[object]:
        """Apply the rules for the keys of `record`, and return the values that remain to be searched."""
        if type(record) is SelectedFields:
            return [item for item in record.values() if isinstance(item, (dict, list))]
        plan = _plan_keys(tuple(record))
        if plan is None:
            return record.values()
        table = getattr(record, "table", None)  # of a `DatabaseRow`
        if table and classify_name(table):
            for key in plan.token_keys:
                if isinstance(record[key], str) and self.should_hide(key):
                    record[key] = PLACEHOLDER
        for name_key, key in plan.pairs:
            if type(name := record[name_key]) is str and classify_name(name) and key not in self._revealed:
                name = "secrets" if name_key == "kind" and name == "Secret" else name
                record[key] = self._redact_named(name, record[key], table is not None)
        for key in plan.credential_keys:
            record[key] = self._redact_named(key, record[key], table is not None)
        if plan.has_secret_key:
            _redact_keys(record)
        if plan.is_table and isinstance(record["columns"], list) and isinstance(record["rows"], list):
            update_items(
                record["rows"], partial(self._redact_rows, tuple(map(str, record["columns"])), table)
            )
            record["columns"][:] = map(self.redact, record["columns"])
            return [item for key, item in record.items() if key not in ("columns", "rows")]
        return record.values()

    def _redact_rows(self, columns: tuple[str, ...], table: str | None, rows: list[Any]) -> Any:
        """Redact each row of a table as a record."""
        if not (_plan_keys(columns) or self._revealed):
            return self._redact_container(rows)
        # A join may repeat a column name, and a name ignores leading spaces.
        keys = [" " * columns[:index].count(name) + name for index, name in enumerate(columns)]
        records = {}
        for index, row in enumerate(rows):
            if isinstance(row, list) and len(row) == len(keys):
                records[index] = create_dict(table)
                records[index].update(zip(keys, row, strict=True))
            else:
                rows[index] = self.redact(row)
        self._redact_container(list(records.values()))
        for index, record in records.items():
            rows[index] = row = list(record.values())
            if len(row) == 2 and type(row[0]) is str:
                self._redact_pair(row)
        return rows

    def _redact_named(self, name: str, value: object, in_database: bool = False) -> object:
        """Apply the rule for `name` to `value`, and to the parts of it that hold its content."""
        kind = classify_name(name)
        if not kind:
            return value
        if not isinstance(value, (dict, list)):
            content = value.text if type(value) is PartialText else value
            is_secret = is_credential(name, kind, content, in_database)
        elif not (is_secret := _is_login_pair(name, value)) and name not in self._revealed:
            self._redact_parts(name, value, in_database)
        return PLACEHOLDER if is_secret and self.should_hide(name) else value

    def _redact_parts(self, name: str, value: dict[str, Any] | list[Any], in_database: bool) -> None:
        singular = name.removesuffix("s")

        def redact_item(item: object) -> object:
            if _is_message(item):
                return item
            return self._redact_named(singular if isinstance(item, dict) else name, item, in_database)

        if isinstance(value, list):
            return update_items(value, lambda items: list(map(redact_item, items)))
        is_collection = name.lower().endswith(("words", "secrets", "keys", "tokens", "cookies"))
        for key, item in value.items():
            if is_collection or re.fullmatch(_CONTENT_KEY, key):
                value[key] = self._redact_named(singular, item, in_database)
            elif key == "key":
                value[key] = self._redact_named("token", item)

    # Text

    def redact_text(self, text: str) -> str:
        """Return `text` itself if it has no credential."""
        if self._is_disabled or not may_have_credential(text):
            return text
        if starts_as_json(text):
            redacted = update_json_text(text, self.redact) or self._scan_invalid_json(text)
        else:
            redacted = self._scan(text)
        if redacted == text:
            return text
        return JsonString(redacted) if type(text) is JsonString else redacted

    def redact_message(self, message: str) -> str:
        """Redact an error message, line by line. JSON in it, such as a response body, is treated as data."""
        if self._is_disabled:
            return message
        parts = []
        index = 0
        with suppress(ValueError, RecursionError):
            while match := JSON_START.search(message, index):
                start, end = match.start(), json.JSONDecoder().raw_decode(message, match.start())[1]
                parts += [self._redact_lines(message[index:start]), self.redact_text(message[start:end])]
                index = end
        return "".join(parts) + self._redact_lines(message[index:])

    def _scan(self, text: str) -> str:
        """Redact text that is not JSON. In source code and prose, only the query of a URL names a value."""
        if not may_have_credential(text, NAME_HINT):
            return redact_known_formats(text)
        if "\n" in text and is_configuration(text):
            return redact_configuration(redact_known_formats(text), self.redact, self.redact_text)
        syntaxes = [XML_ELEMENT] if text.startswith("<") else []
        syntaxes += [QUERY] if "\n" in text.strip() else SINGLE_LINE
        for syntax in syntaxes:
            text = syntax.redact(text, self.should_hide)
        return redact_known_formats(text)

    def _scan_invalid_json(self, text: str) -> str:
        """It may be JSON Lines, or TOML that starts with `[[name]]`."""
        if "\n" in text and not is_configuration(text):
            return self._redact_lines(text)
        return self._scan(text)

    def _redact_lines(self, text: str) -> str:
        return "\n".join(map(self.redact_text, redact_known_formats(text).split("\n")))

    def _redact_partial_text(self, partial_text: PartialText) -> None:
        redact_end = self.redact_message if starts_as_json(partial_text.text) else self.redact_text
        if starts_as_json(partial_text.text) and not re.search(_JSON_LINE_BREAK, partial_text.text):
            partial_text.end = ""  # its values can't be matched with their names
            with suppress(ValueError):
                data = from_json(partial_text.text, allow_partial="trailing-strings")
                if dump_json(data) != (redacted := dump_json(self.redact(data))):
                    partial_text.text = redacted.rstrip("]}")
        partial_text.text = self.redact_text(partial_text.text)
        partial_text.end = redact_end(partial_text.end)


def _redact_keys(record: dict[str, Any]) -> None:
    """Keys that become equal are numbered, so that no entry is lost."""
    entries = list(record.items())
    record.clear()
    for number, (key, item) in enumerate(entries, 1):
        redacted = redact_known_formats(key)
        if redacted in record:
            redacted = make_unique_name(f"{redacted}_{number}", record)
        record[redacted] = item


def _is_login_pair(name: str, value: object) -> bool:
    """Return whether `value` is a user name and a password, as in `auth=("app", "hunter2")`."""
    match value:
        case [str(user), str()]:
            return name.lower().endswith(("auth", "credentials")) and not _is_message(user)
    return False


def _is_message(item: object) -> bool:
    """Return whether a list item is a validation message, as in `"password": ["Too short."]`."""
    return isinstance(item, str) and bool(re.fullmatch(_MESSAGE, item)) and not re.match(AUTH_SCHEME, item)


# By class: a message, a function of the exception, or None for its own text.
ShowErrors = Mapping[type, str | Callable[[Any], object] | None]


def format_error(error: BaseException, show_errors: ShowErrors, redactor: Redactor) -> str | None:
    """Return the text that Claude reads, or None if the error stays masked."""
    text = _get_error_text(error, show_errors)
    return text and redactor.redact_message(text)


def _get_error_text(error: BaseException, show_errors: ShowErrors) -> str | None:
    listed = [show_errors[base] for base in type(error).__mro__ if base in show_errors]
    if listed and listed[0] is not None:
        return _apply_formatter(error, listed[0])
    if isinstance(error, ToolError):
        return get_error_message(error) or "The tool failed."
    formatter = ERROR_FORMATTERS.find(type(error))
    if not listed:
        return _apply_formatter(error, formatter)
    # A constant stands for a message that the framework hides, and that `show_errors` shows.
    text = _apply_formatter(error, formatter) if callable(formatter) else None
    return text or f"{type(error).__name__}: {get_error_message(error)}"


def _apply_formatter(error: BaseException, formatter: object) -> str | None:
    with suppress(Exception):
        detail = formatter(error) if callable(formatter) else formatter
        if detail is not None:
            return format_detail(detail).strip() or None
    return None
