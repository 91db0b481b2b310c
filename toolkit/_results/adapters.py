"""Adapters: each converts an instance of a class to a value that is closer to JSON.

An object of a class without an adapter may be data, or a client that holds credentials. One from the tool's
own package is sent as its public attributes. Any other is sent as its `__str__`, its items or a placeholder.
A `repr` is never sent.
"""

import inspect
import io
import re
from collections import abc, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from enum import Enum, Flag
from functools import lru_cache, partial
from types import MemberDescriptorType
from typing import Any
lazy from xml.etree.ElementTree import tostring

from toolkit._credentials import NameKind, classify_name
from toolkit._extensions import (
    ADAPTERS,
    DATABASE_ERRORS,
    QUERY_LOADERS,
    RESPONSE_ADAPTERS,
    ROW_ADAPTERS,
    find_orm,
    get_if_imported,
    get_package,
)
from toolkit._fields import get_fields, get_hidden_fields
from toolkit._options import as_tuple
from toolkit._results.intermediates import (
    PAGE_ATTRIBUTES,
    Export,
    HttpResponse,
    Record,
    Rows,
    Unsupported,
    create_page,
    find_base,
    to_unique_dict,
)
from toolkit._results.sources import adapt_bytes, adapt_cursor, adapt_file


def _find_standard_adapter(cls: type) -> Adapter | None:
    for path, adapter in _STANDARD_ADAPTERS.items():
        module, _, name = path.rpartition(".")
        if issubclass(cls, get_if_imported(module, name, ())):
            return adapter
    return None


def _adapt_url(url: Any) -> Record:
    parts = url._asdict()
    if url.password:
        netloc = url.netloc if isinstance(url.netloc, str) else url.netloc.decode()
        parts["netloc"] = re.sub(":.*@", ":***@", netloc, count=1)
    return Record(parts)


def _adapt_namespace(namespace: object) -> Record:
    return Record(vars(namespace), [name for name in vars(namespace) if name.startswith("_")])


def _adapt_email(message: Any) -> dict[str, object]:
    is_encoded = str(message.get("content-transfer-encoding")).lower() in ("base64", "quoted-printable")
    is_binary = is_encoded or message.get_content_maintype() != "text"
    body = message.get_payload(decode=is_binary and not message.is_multipart())
    return {"headers": to_unique_dict(message.items()), "body": body}


def _adapt_cookie(cookie: Any) -> dict[str, object]:
    return {"value": cookie.value} | {key: item for key, item in cookie.items() if item}


def _adapt_process(process: Any) -> dict[str, object]:
    """`args` is omitted, since it may contain a password."""
    return {"returncode": process.returncode, "stdout": process.stdout, "stderr": process.stderr}


def _adapt_memoryview(view: memoryview) -> object:
    return adapt_bytes(view) if view.format == "B" else view.tolist()


def _adapt_timedelta(duration: timedelta) -> timedelta:
    """A subclass may redefine `days`, `seconds` and `microseconds`."""
    return timedelta.__add__(timedelta(), duration)


def _adapt_element(element: Any) -> str:
    markup = tostring(element, encoding="unicode")
    return markup[: markup.rindex(">") + 1]  # without the text that follows the element


# By qualified name, so that no module is imported for this table.
_STANDARD_ADAPTERS: dict[str, Adapter] = {
    "builtins.str": str.__str__,
    "builtins.bytes": adapt_bytes,
    "builtins.bytearray": adapt_bytes,
    "builtins.memoryview": _adapt_memoryview,
    "builtins.int": int.__int__,
    "builtins.float": float.__float__,
    "builtins.complex": lambda number: str(complex(number)).strip("()"),
    "builtins.type": lambda cls: cls.__name__,
    "argparse.Namespace": _adapt_namespace,
    "collections.UserString": str,
    "datetime.date": lambda day: day.isoformat(),
    "datetime.time": lambda time: time.isoformat(),
    "datetime.timedelta": _adapt_timedelta,
    "email.message.Message": _adapt_email,
    "http.cookies.Morsel": _adapt_cookie,
    "re.Pattern": lambda pattern: pattern.pattern,
    "subprocess.CompletedProcess": _adapt_process,
    "tempfile._TemporaryFileWrapper": lambda wrapper: wrapper.file,
    "types.SimpleNamespace": _adapt_namespace,
    "urllib.parse._NetlocResultMixinBase": _adapt_url,
    "xml.etree.ElementTree.Element": _adapt_element,
    "xml.etree.ElementTree.ElementTree": lambda tree: tree.getroot(),
}


_BUILTIN_COLLECTIONS = (list, tuple, set, frozenset, dict, deque)
_NEUTRAL_PACKAGES = ("builtins", "collections", "typing")
_MASK = re.compile(r"^[*•]$|[xX]{4}|[*•]{3}|(?i:redacted)")
_LABEL = re.compile(r"""([\w-]{2,40})["']? ?[=:] ?["']?\w""")


def _is_own_class(cls: type, package: str) -> bool:
    """A subclass of another package's class has that class's attributes too, so it does not count."""
    initializing_packages = {get_package(base) for base in cls.__mro__ if "__init__" in vars(base)}
    return get_package(cls) == package and initializing_packages <= {package, *_NEUTRAL_PACKAGES}


def _has_custom_str(cls: type) -> bool:
    return cls.__str__ is not object.__str__  # type: ignore[comparison-overlap]


def _is_collection(cls: type) -> bool:
    """`__iter__` alone may fetch pages, or never end."""
    return hasattr(cls, "__len__") and hasattr(cls, "__iter__")


def adapt_own_object(value: Any) -> object:
    attributes = _read_public_attributes(value)
    if not attributes:
        return _adapt_foreign_object(value)
    if _has_custom_str(value.__class__) and (_wraps_one_scalar(attributes) or _is_masked(value, attributes)):
        return adapt_to_text(value)
    if _is_collection(value.__class__) and not _holds_items(value, attributes):
        attributes = to_unique_dict(
            [*_omit_queries(attributes).items(), ("items", Rows(value, value.__len__))]
        )
    return Record(attributes, is_plain_object=True)


def _adapt_foreign_object(value: Any) -> object:
    """The text takes precedence, since the items of a graph or a shape are only a part of it."""
    text = adapt_to_text(value)
    if type(text) is Unsupported and _is_collection(value.__class__):
        return Rows(value, value.__len__)
    return text


def adapt_to_text(value: object) -> str | Unsupported:
    """Return `str(value)`, unless that fails, is a `repr` or shows a credential."""
    with suppress(Exception):
        if _has_custom_str(value.__class__):
            text = str(value)
            if not (_is_repr(value, text) or _shows_credential(value, text)):
                return text
    return Unsupported(value)


def _adapt_sequence(package: str, items: Any) -> object:
    """A sequence with attributes is a page, or has a text that is more than its items."""
    rows = Rows(items, items.__len__)
    attributes = {name: item for name, item in _read_storage(items).items() if not name.startswith("_")}
    attributes.pop("data", None)  # where a `UserList` stores its items
    metadata = _get_page_attributes(items)
    if _is_own_class(items.__class__, package):
        metadata = {
            name: item for name, item in attributes.items() if not isinstance(item, list | tuple | set)
        }
    if metadata:
        return create_page(rows, **_omit_queries(metadata))
    return _adapt_foreign_object(items) if attributes else rows


def _get_page_attributes(items: object) -> dict[str, object]:
    return {name: item for name, item in _read_storage(items).items() if name in PAGE_ATTRIBUTES}


def list_attribute_names(value: object) -> list[str]:
    """Return the names that an encoder could list, without reading any attribute."""
    members = inspect.getmembers_static(value.__class__, lambda item: hasattr(item, "__get__"))
    computed = [name for name, member in members if not callable(member)]
    names = dict.fromkeys([*getattr(value, "__dict__", ()), *computed])
    return [name for name in names if not name.startswith("_") and not classify_name(name)]


@lru_cache(maxsize=4096)
def _get_slot_names(cls: type) -> list[str]:
    names = []
    for base in reversed(cls.__mro__):
        names += [*as_tuple(vars(base).get("__slots__")), *vars(base)]  # `__slots__` has the declared order
    return [name for name in dict.fromkeys(names) if type(getattr(cls, name, None)) is MemberDescriptorType]


def _read_storage(value: Any) -> dict[str, object]:
    stored = {name: getattr(value, name) for name in _get_slot_names(value.__class__) if hasattr(value, name)}
    stored.update(getattr(value, "__dict__", ()))
    return stored


def _read_public_attributes(value: object) -> dict[str, object]:
    attributes = {}
    for name, item in _read_storage(value).items():
        if name[:1] != "_":
            attributes[name] = item
        elif item is not None and isinstance(getattr(value.__class__, name[1:], None), property):
            attributes[name[1:]] = _read_property(value, name[1:], item)
    return attributes


def _read_property(value: object, name: str, stored: Any) -> object:
    """The getter may mask the `stored` value, or else fetch a missing one. So it runs only for data."""
    if not _is_data_class(stored.__class__):
        return Unsupported(stored)
    if isinstance(stored, (str, int, *_BUILTIN_COLLECTIONS)) and not stored:
        return stored
    return getattr(value, name)


@lru_cache(maxsize=1024)
def _is_data_class(cls: Any) -> bool:
    is_known = _find_standard_adapter(cls) or get_fields(cls) is not None
    return bool(is_known) or issubclass(cls, abc.Collection) or _has_custom_str(cls)


def _holds_items(value: Any, attributes: dict[str, object]) -> bool:
    """Whether the items of `value` are in one of `attributes`. Those of lazy search results are not."""
    return any(
        len(store) == len(value) and next(iter(store), None) is next(iter(value), None)
        for store in attributes.values()
        if isinstance(store, _BUILTIN_COLLECTIONS)
    )


def _omit_queries(attributes: dict[str, object]) -> dict[str, object]:
    """A query with which a collection fetches its items may select rows that are not among them."""
    queries = {name: item for name, item in attributes.items() if QUERY_LOADERS.find(item.__class__)}
    return attributes | {name: Unsupported(query) for name, query in queries.items()}


def _wraps_one_scalar(attributes: dict[str, object]) -> bool:
    """Such an object may be a secret whose `__str__` is a mask of any form."""
    return len(attributes) == 1 and isinstance(next(iter(attributes.values())), str | bytes | int)


def _is_masked(value: object, attributes: dict[str, object]) -> bool:
    """Whether `str(value)` has a mask, as in `****1111`, that is not simply a part of one of `attributes`."""
    try:
        text = str(value)
    except Exception:
        return False
    mask = _MASK.search(text)
    if mask is None:
        return False
    return not any(isinstance(item, str) and mask[0] in item and item in text for item in attributes.values())


def _is_repr(value: object, text: str) -> bool:
    if text.startswith("<"):
        return "</" not in text and "/>" not in text  # markup is not a `repr`
    return (text.startswith(f"{value.__class__.__name__}(") or " object (" in text) and text == repr(value)


def _shows_credential(value: object, text: str) -> bool:
    """Whether the class name (`AccessToken`) or a label in `text` (`password: x`) is a credential name."""
    names = _LABEL.findall(text, endpos=10_000)
    if any(map(str.isalnum, text)):
        names.append(value.__class__.__name__)
    return NameKind.CREDENTIAL in map(classify_name, names)


type Adapter = Callable[[Any], Any]

CONSUMING_ADAPTERS = (adapt_file, adapt_cursor, iter)
_RECORD_EXPORTS = ("to_dict", "as_dict", "asdict")  # on a record, these select its fields
_EXPORTS = (
    *_RECORD_EXPORTS, "_asdict", "toDict", "asDict", "to_dictionary", "model_dump", "dict", "__json__",
    "tolist", "to_list", "get_prep_value",
)  # fmt: skip


def unwrap_proxy(proxy: Any) -> object:
    """Return the target of a lazy proxy, such as a web framework's current user, and any other value."""
    if proxy.__class__ is type(proxy):
        return proxy
    if hasattr(type(proxy), "_get_current_object"):
        return proxy._get_current_object()
    for name in ("_wrapped", "__wrapped__"):
        if hasattr(proxy, name):
            return getattr(proxy, name)
    return proxy


@lru_cache(maxsize=4096)
def find_adapter(cls: type, package: str, declared_types: tuple[type, ...] = ()) -> Adapter | None:
    """Return None if an instance of `cls` can't be serialized.

    Args:
        package: The top-level package of the tool's function.
        declared_types: Those of a model's field. An instance of a subclass gives only the declared fields.
    """
    declared = find_base(cls, declared_types) or cls
    if declared is not cls and get_fields(declared) and not find_orm(declared):
        return partial(adapt_record, cls=declared)
    adapter = _find_by_type(cls) or _find_export(cls, _EXPORTS) or _find_by_protocol(cls, package)
    if adapter:
        return adapter
    if _is_own_class(cls, package):
        return adapt_own_object
    if _has_custom_str(cls) or _is_collection(cls):
        return _adapt_foreign_object
    return None


@lru_cache(maxsize=4096)
def find_response_adapter(cls: type) -> Adapter | None:
    if _has_methods(cls, "json", "raise_for_status"):
        return lambda response: HttpResponse(response.status_code, response.headers, response.content)
    return RESPONSE_ADAPTERS.find(cls)


def _find_by_type(cls: Any) -> Adapter | None:
    orm = find_orm(cls)
    if orm:
        return orm.to_record
    if issubclass(cls, Flag):
        return lambda flags: [flag.name for flag in flags]
    if issubclass(cls, Enum):
        return lambda member: member.value
    registered = find_response_adapter(cls) or ROW_ADAPTERS.find(cls) or ADAPTERS.find(cls)
    return registered or _find_standard_adapter(cls) or _find_by_structure(cls)


def _find_by_structure(cls: type) -> Adapter | None:
    if get_fields(cls) is not None:
        return _find_export(cls, _RECORD_EXPORTS) or adapt_record
    if issubclass(cls, tuple) and hasattr(cls, "_asdict"):
        return _find_export(cls, _RECORD_EXPORTS) or (lambda record: Record(record._asdict()))
    if hasattr(cls, "n_sequence_fields"):  # such as `os.stat_result`
        return lambda value: {name: getattr(value, name) for name in _get_slot_names(cls)}
    if _has_methods(cls, "fetchmany") and (hasattr(cls, "description") or _has_methods(cls, "execute")):
        return adapt_cursor
    if issubclass(cls, abc.Mapping):
        return _adapt_mapping
    return None


def _find_by_protocol(cls: type, package: str) -> Adapter | None:
    if _has_methods(cls, "keys", "__getitem__", "__len__"):
        return _adapt_row
    if (
        issubclass(cls, io.IOBase)
        or _has_methods(cls, "read", "seek")
        or _has_methods(cls, "read", "readline")
    ):
        return adapt_file
    if issubclass(cls, abc.Sequence | abc.Set):
        return partial(_adapt_sequence, package)
    if issubclass(cls, abc.Iterator):
        return iter
    return None


def _has_methods(cls: type, *names: str) -> bool:
    return all(callable(getattr(cls, name, None)) for name in names)


def adapt_record(record: Any, cls: type | None = None) -> Record:
    """Return the fields that `cls` declares, which defaults to the record's own class."""
    values = {name: getattr(record, name, None) for name in get_fields(cls or record.__class__) or ()}
    return Record(values, get_hidden_fields(record.__class__))


def _adapt_mapping(mapping: Any) -> object:
    """A key of a query string, or a header of a message, may have several values."""
    cls = mapping.__class__
    if _has_methods(cls, "lists"):
        return {key: items[0] if len(items) == 1 else items for key, items in mapping.lists()}
    if _has_methods(cls, "multi_items"):
        return to_unique_dict(mapping.multi_items())
    if _has_methods(cls, "getall"):
        return to_unique_dict(mapping.items())
    return mapping


def _adapt_row(row: Any) -> Record:
    if isinstance(row, abc.Sequence) or not _has_methods(row.__class__, "items"):
        return Record(to_unique_dict(zip(row.keys(), row, strict=True)), table="")
    return Record(to_unique_dict(row.items()), table="")


def _find_export(cls: type, method_names: tuple[str, ...]) -> Adapter | None:
    for name in method_names:
        method: Any = getattr(cls, name, None)
        with suppress(TypeError):  # it is not callable, or it requires arguments
            with suppress(ValueError):  # a C function may have no signature
                inspect.signature(method).bind(None)
            return partial(_call_export, method)
    return None


def is_export(adapter: Adapter) -> bool:
    """Return whether `adapter` calls a method of the class, such as `to_dict`."""
    return isinstance(adapter, partial) and adapter.func is _call_export


def _call_export(method: Adapter, value: object) -> object:
    try:
        export = Export(method(value), value)
    except Exception as error:
        text = adapt_to_text(value)  # `tolist` fails for a scalar quantity
        if not isinstance(text, str) or DATABASE_ERRORS.find(type(error)):
            raise
        return text
    if isinstance(value, abc.Sequence) and isinstance(export.data, list):
        metadata = _get_page_attributes(value)
        if metadata:
            return create_page(export, **metadata)
    return export
