"""The one recursive conversion of a return value to plain data.

Each value is read once, and only up to the budget. The data shares no container with the value, so a later
mutation can't change it, and it keeps no connection open.
"""

import json
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import batched, islice
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from toolkit._credentials import PLACEHOLDER
from toolkit._exceptions import ToolError
from toolkit._extensions import VIEW_TUPLE_ADAPTERS, find_orm
from toolkit._results import adapters
from toolkit._results.blocks import Attachments
from toolkit._results.content import Content
from toolkit._results.data import (
    JSON_SCALARS,
    STRING_SCALARS,
    Data,
    JsonString,
    PartialDict,
    PartialText,
    SelectedFields,
    create_dict,
    dump_json,
    update_children,
)
from toolkit._results.intermediates import (
    BATCH_SIZE,
    DEFAULT_SCOPE,
    PAGE_ATTRIBUTES,
    Deferred,
    Dumped,
    Envelope,
    Export,
    HttpResponse,
    Record,
    Rows,
    Scope,
    Scoped,
    Table,
    UnselectedRelation,
    Unsupported,
    to_unique_dict,
)
from toolkit._results.models import ModelAdapter, find_model_adapter
from toolkit._results.narrowing import Narrower
from toolkit._results.placeholders import Placeholders, PrivateFields
from toolkit._results.preloading import Preloader
from toolkit._results.redaction import Redactor, ShowErrors, format_error
from toolkit._results.selection import Encoder, Encoders, ReturnFilter, ReturnModelError, apply_encoder
from toolkit._results.sources import Budget, ListBuilder, SourceError, fetch_items

_LIST_TYPES = (list, tuple, set, frozenset)
_MAX_DEPTH = 100
_MAX_SHORT_LIST = 20  # each item of a list this short is read, however long the earlier ones are


class UnsupportedResultError(Exception):
    """The whole result can't be serialized. The message is its placeholder."""


@dataclass(eq=False)
class SerializerOptions:
    package: str  # the top-level package of the tool's function
    encoders: Encoders
    redactor: Redactor
    show_errors: ShowErrors

    def __post_init__(self) -> None:
        # The built-in types that no encoder applies to.
        self.container_types = {cls for cls in (dict, *_LIST_TYPES) if not self.encoders.find(cls)}
        self.scalar_types = {cls for cls in JSON_SCALARS if not self.encoders.find(cls)}


class Serializer:
    """Serializes `root`, which is one result. Call `release_entities` afterwards."""

    is_error = False  # the whole result is an HTTP error response
    generated_items: list[object] | None = None  # if the whole result is an iterator
    _is_in_plain_object = False
    _preloader: Preloader | None = None

    def __init__(
        self,
        root: object,
        scope: Scope,
        options: SerializerOptions,
        budget: Budget,
        context: Mapping[str, object],
    ) -> None:
        self._options = options
        self._scalar_types = options.scalar_types
        self._container_types = options.container_types
        self._context = context
        self.budget = budget
        # The current value and its ancestors, by id. Preloading starts from each entry.
        self._ancestors: dict[int, tuple[object, Scope]] = {id(root): (root, scope)}
        self._partials: list[tuple[Data, Data]] = []  # the copy that pydantic got of each, and the original
        self.attachments = Attachments()

    @cached_property
    def _placeholders(self) -> Placeholders:
        return Placeholders()

    def _serialize(self, value: Any, scope: Scope, is_attribute: bool = False) -> Data:
        """Serialize a part of the result. One that fails becomes a placeholder."""
        cls: Any = type(value)
        # Most containers are short and hold only scalars, and so can be neither cyclic nor costly.
        if cls in self._container_types and len(value) <= _MAX_SHORT_LIST and not scope.is_filter:
            scalar_types = self._scalar_types
            if cls is dict:
                for key, item in value.items():
                    if type(item) not in scalar_types or type(key) is not str:
                        break
                else:
                    return value.copy()  # type: ignore[no-any-return]
            else:
                for item in value:
                    if type(item) not in scalar_types:
                        break
                else:
                    return [*value]
        ancestors, identity = self._ancestors, id(value)
        if identity in ancestors:
            return "[circular reference]"
        if len(ancestors) > _MAX_DEPTH:
            return "[nested too deeply]"
        ancestors[identity] = value, scope
        try:
            if handler := _find_handler(cls, scope, self._options):
                return handler(self, value, scope)
            return self.convert(value, scope, is_attribute)
        except SourceError, ToolError, ReturnModelError:
            raise
        except Exception as error:
            return self._placeholders.describe_value(value, error)
        finally:
            del ancestors[identity]

    @property
    def _is_at_root(self) -> bool:
        return len(self._ancestors) == 1

    # Selection of the conversion

    def convert(
        self, value: Any, scope: Scope, is_attribute: bool = False, applied: tuple[Encoder, ...] = ()
    ) -> Data:
        """Apply the first of: the return model, an encoder, the class's adapter.

        For the root, plain text is a `str`, and a string that is sent in quotes is a `JsonString`.

        Args:
            is_attribute: Whether `value` is directly in an attribute of an object.
            applied: The encoders that have produced `value`. None applies twice, to its own output.
        """
        while type(value) is Scoped:
            value, scope = value
        if value.__class__ is not type(value):
            value = adapters.unwrap_proxy(value)
        cls = value.__class__
        if cls in (list, tuple, dict) and id(value) not in self._ancestors:
            self._set_siblings(value, scope)  # an adapter or an encoder has returned it
        handler = _find_handler(cls, scope)
        encoder = _find_encoder(cls, scope, self._options) if self._options.encoders else None
        if encoder in applied:
            encoder = None
        if handler and not encoder:
            return handler(self, value, scope)
        orm = find_orm(cls)
        if orm and (encoder or scope.is_filter or orm.refreshes_entities):
            self._preload(value, scope)
        if isinstance(scope, ReturnFilter) and not (encoder and scope.allows_any) and not _is_response(value):
            if handler:  # it is an instance of a return model
                return handler(self, value, scope)
            if (filtered := scope.apply(value, self._preload)) is not value:
                return self.convert(filtered, scope, False, applied)
        if encoder:
            value, scope = self._narrow(value, scope)
            encoded = apply_encoder(encoder, value, self._context)
            return self.convert(encoded, scope, False, (*applied, encoder))
        if handler := _find_handler(cls, DEFAULT_SCOPE):  # the filter has let it pass
            return handler(self, value, scope)
        return self._apply_adapter(value, scope, is_attribute, applied)

    def _apply_adapter(
        self, value: Any, scope: Scope, is_attribute: bool, applied: tuple[Encoder, ...]
    ) -> Data:
        cls, options = value.__class__, self._options
        if isinstance(value, BaseException):
            text = format_error(value, options.show_errors, options.redactor)
            return text or f"[{cls.__name__}: its message is not shown]"
        adapter = adapters.find_adapter(cls, options.package, scope.declared_types)
        if adapter is None or (self._is_in_plain_object and adapter in adapters.CONSUMING_ADAPTERS):
            return self._serialize_unsupported(Unsupported(value), scope)
        if adapter is iter:
            if self._is_at_root:
                self.generated_items = []
            return self._serialize_rows(Rows(value), scope, is_iterator=True)
        if adapter is adapters.adapt_own_object and is_attribute:  # it may be a client or a parent
            adapter = adapters.adapt_to_text
        if scope.fields and adapters.is_export(adapter):
            value, scope = self._narrow(value, scope)
        adapted: Any = adapter(value)
        if adapted is value:
            return self._serialize_mapping(value, scope)
        return self.convert(adapted, scope, is_attribute, applied)

    def _narrow(self, value: object, scope: Scope) -> Scoped:
        """Return the argument for an encoder or an export, and the scope of its output."""
        narrowed = Narrower(self._preload).narrow_record(value, scope) if scope.fields else value
        return Scoped(narrowed, scope if narrowed is value else scope.items)

    # Preloading

    def _set_siblings(self, siblings: object, scope: Scope) -> None:
        """Make preloading start from `siblings`, the current form of the value being read."""
        self._ancestors[next(reversed(self._ancestors))] = siblings, scope

    def _preload(self, value: object, scope: Scope) -> None:
        """Preload from the outermost ancestor, so that one query also covers the siblings of `value`."""
        self._preloader = self._preloader or Preloader(self._options.encoders, self._options.package)
        if not self._preloader.has_loaded(value, scope):
            for entry in [*self._ancestors.values(), (value, scope)]:
                self._preloader.load(*entry)

    def release_entities(self) -> None:
        if self._preloader:
            self._preloader.close()

    # Scalars and containers

    def _serialize_scalar(self, value: object, scope: Scope) -> Data:
        return self._quote_at_root(to_jsonable_python(value, **scope.json_options))

    def _quote_at_root(self, data: Data) -> Data:
        return JsonString(data) if self._is_at_root and type(data) is str else data

    def _serialize_partial_text(self, text: PartialText, scope: Scope) -> Data:
        self.budget.is_complete = False
        return text

    def _serialize_tuple(self, items: tuple[object, ...], scope: Scope) -> Data:
        adapt_view = _is_response(items) and VIEW_TUPLE_ADAPTERS.find(type(items[0]))
        if adapt_view:
            return self.convert(adapt_view(items), scope)
        if 0 in scope.fields:  # each position has its own type
            return [
                self._serialize(item, scope.fields.get(index, scope.items))
                for index, item in enumerate(items)
            ]
        return self._serialize_list(items, scope)

    def _serialize_list(self, items: Collection[Any], scope: Scope) -> Data:
        if (len(items) > _MAX_SHORT_LIST and not self.budget.is_eager) or self.budget.remaining_items < 0:
            return self._serialize_rows(Rows(items, items.__len__), scope)
        return self._serialize_items(items, scope.items)

    def _serialize_items(self, items: Collection[Any], scope: Scope) -> list[Data]:
        self.budget.remaining_items -= len(items)
        scalar_types = self._scalar_types
        return [item if type(item) in scalar_types else self._serialize(item, scope) for item in items]

    def _serialize_mapping(self, mapping: Mapping[Any, object], scope: Scope) -> Data:
        if (len(mapping) > BATCH_SIZE and not self.budget.is_eager) or self.budget.remaining_items < 0:
            return self._serialize_long_mapping(mapping, scope)
        entries = mapping.copy() if type(mapping) is dict else dict(mapping.items())
        return self._serialize_entries(entries, scope)

    def _serialize_entries[T: dict[Any, Any]](
        self, entries: T, scope: Scope, is_attribute: bool = False
    ) -> T:
        """Serialize the keys and values of `entries`, in place."""
        self.budget.remaining_items -= len(entries)
        scalar_types, has_other_keys = self._scalar_types, False
        for key, item in entries.items():
            if type(item) not in scalar_types:
                entries[key] = self._serialize(item, scope.fields.get(key, scope.items), is_attribute)
            if type(key) is not str:
                has_other_keys = True
        if has_other_keys:
            renamed = to_unique_dict((self._serialize_key(key, scope), item) for key, item in entries.items())
            entries.clear()
            entries.update(renamed)
        return entries

    def _serialize_key(self, key: object, scope: Scope) -> str:
        if type(key) is str or key is None:
            return str(key)
        data = self._serialize(key, scope if scope.json_options else DEFAULT_SCOPE)
        if isinstance(data, list):
            return ",".join(map(str, data))
        return data if isinstance(data, str) else dump_json(data)

    def _serialize_long_mapping(self, mapping: Mapping[Any, object], scope: Scope) -> Data:
        budget, char_count = self.budget, 0
        entries: list[tuple[str, object]] = []
        for batch in map(dict, batched(mapping.items(), BATCH_SIZE, strict=False)):
            if char_count > budget.read_chars or budget.remaining_items < 0:
                break
            self._set_siblings(dict(batch), scope)
            entries += self._serialize_entries(batch, scope).items()
            char_count += len(dump_json(batch)) - 1
        if type(mapping) is dict:  # its last keys may be its cursor or its total
            trailing = [*islice(reversed(mapping.items()), min(_MAX_SHORT_LIST, len(mapping) - len(entries)))]
            scalars = {key: item for key, item in reversed(trailing) if type(item) in JSON_SCALARS}
            entries += self._serialize_entries(scalars, scope).items()
        if len(entries) == len(mapping):
            return to_unique_dict(entries)
        budget.record_stop()
        result = PartialDict(to_unique_dict(entries))
        result.total = len(mapping)
        return result

    def _serialize_rows(self, rows: Rows, scope: Scope, is_iterator: bool = False) -> Data:
        """An iterator is read one item at a time, since producing an item may have side effects."""
        builder = ListBuilder(self.budget, len(rows.items) if type(rows.items) is list else None)
        source = iter(rows.items)
        try:
            while self.has_capacity(builder):
                fetched = fetch_items(source, 1 if is_iterator else BATCH_SIZE)
                if not fetched:
                    return builder.finish()
                if is_iterator:
                    self.add_generated_item(builder, fetched, scope)
                else:
                    self._add_batch(builder, fetched, scope)
        finally:
            if isinstance(rows.items, Generator):
                rows.items.close()
        return builder.stop(rows.get_count())

    def _add_batch(self, builder: ListBuilder, items: list[Any], scope: Scope) -> None:
        """Serialize as many of `items` as `builder` has capacity for."""
        self._set_siblings(items, scope)
        remaining = iter(items)
        while self.has_capacity(builder) and (batch := list(islice(remaining, builder.get_batch_size()))):
            builder.extend(self._serialize_items(batch, scope.items))

    def add_generated_item(self, builder: ListBuilder, fetched: list[object], scope: Scope) -> None:
        """`fetched` has one item."""
        generated_items = self.generated_items if self._is_at_root else None
        if generated_items is not None and not builder.is_overflowing:
            generated_items += fetched
        builder.extend(self._serialize_items(fetched, scope.items))
        if generated_items is not None:
            self.release_entities()  # the generator may write before it yields again

    def has_capacity(self, builder: ListBuilder) -> bool:
        return builder.has_capacity and not self.attachments.is_full

    # Intermediate forms

    def _serialize_model(self, value: object, scope: Scope, model: ModelAdapter) -> Data:
        if type(value) is not model.cls and find_orm(value.__class__):
            self._preload(value, scope)
            value = model.copy_entity(value)
        if model.is_plain and not self.budget.is_eager:
            return self._serialize_entries(model.read_fields(value), model.scope, True)
        return self.convert(model.adapt(value, self.budget.is_eager), model.scope)

    def _serialize_record(self, record: Record, scope: Scope) -> Data:
        redactor, result = self._options.redactor, create_dict(record.table)
        result |= record.fields
        for name in record.hidden:
            if name in result and redactor.should_hide(name):
                result[name] = PLACEHOLDER
        if record.is_plain_object:
            return self._serialize_attributes(result, scope)
        self._serialize_entries(result, scope, True)
        if record.names_by_alias:
            redactor.redact_aliased(result, record.names_by_alias)
        if record.is_scalar:  # its name is about to be lost
            redactor.redact(result)
            return result.popitem()[1]  # type: ignore[no-any-return]
        return result

    def _serialize_attributes(self, attributes: dict[str, Any], scope: Scope) -> Data:
        was_in_plain_object, self._is_in_plain_object = self._is_in_plain_object, True
        try:
            return self._serialize_entries(attributes, scope, True)
        finally:
            self._is_in_plain_object = was_in_plain_object

    def _serialize_table(self, table: Table, scope: Scope) -> Data:
        record = Record({"columns": table.columns, "rows": table.rows}, table=table.table)
        return self._serialize_record(record, scope)

    def _serialize_export(self, export: Export, scope: Scope) -> Data:
        data = self.convert(export.data, scope)
        return PrivateFields(export.source, self._options.redactor.should_hide).redact(data)

    def _serialize_envelope(self, envelope: Envelope, scope: Scope) -> Data:
        # A page's `token` is its cursor, which redaction would take for a credential.
        result = SelectedFields() if envelope.metadata.keys() <= PAGE_ATTRIBUTES else {}
        result |= envelope.metadata
        self._serialize_attributes(result, DEFAULT_SCOPE)
        result[envelope.key] = self._serialize(envelope.body, scope)
        return result

    def _serialize_response(self, response: HttpResponse, scope: Scope) -> Data:
        if self._is_at_root:
            self.is_error = response.status >= 400
        result: dict[str, object] = {"status_code": response.status}
        if location := response.headers.get("location"):
            result["location"] = location
        result["body"] = response.body
        if "json" in response.headers.get("content-type", ""):
            with suppress(ValueError, TypeError):  # a gateway's error page may have that type
                result["body"] = json.loads(response.body)
        return self._serialize_entries(result, DEFAULT_SCOPE)

    def _serialize_deferred(self, deferred: Deferred, scope: Scope) -> Data:
        is_customized = bool(scope.is_filter or self._options.encoders)
        return self.convert(deferred.load(self.budget.read_chars, is_customized), scope)

    def _serialize_unsupported(self, unsupported: Unsupported, scope: Scope) -> Data:
        placeholder = self._placeholders.describe_value(*unsupported)
        if self._is_at_root:
            raise UnsupportedResultError(placeholder)
        return placeholder

    # Values that pass through a pydantic serializer

    def serialize_for_pydantic(self, value: object, scope: Scope) -> Data:
        """Read each list and dict in full, since the application's serializer may process its items.

        Pydantic copies the data, which loses its marker types. So it is redacted here, and
        `_serialize_dumped` restores each source that was stopped.
        """
        budget, self.budget = self.budget, self.budget.create_eager()
        try:
            data = self._serialize(value, scope)
        finally:
            budget, self.budget = self.budget, budget
        if isinstance(data, dict | list):
            self._options.redactor.redact(data)
        plain: Data = from_json(dump_json(data))  # pydantic may turn NaN into null
        if not budget.is_complete:
            self._partials.append((plain, data))
            self.budget.is_complete = False
        return plain

    def _serialize_dumped(self, dumped: Dumped, scope: Scope) -> Data:
        return self._quote_at_root(self._restore_partials(dumped.data) if self._partials else dumped.data)

    def _restore_partials(self, dumped: Data) -> Data:
        for plain, original in self._partials:
            if dumped == plain:
                return original
        return update_children(dumped, self._restore_partials)


type _Handler = Callable[[Serializer, Any, Scope], Data]

# Neither a return model nor an encoder applies to these.
_WRAPPERS: dict[type, _Handler] = {
    Deferred: Serializer._serialize_deferred,
    Dumped: Serializer._serialize_dumped,
    Envelope: Serializer._serialize_envelope,
    HttpResponse: Serializer._serialize_response,
    PartialText: Serializer._serialize_partial_text,
    UnselectedRelation: lambda serializer, relation, _: serializer._placeholders.describe_relation(relation),
    Unsupported: Serializer._serialize_unsupported,
}
# No encoder applies to these.
_INTERMEDIATES: dict[type, _Handler] = {
    **_WRAPPERS,
    Export: Serializer._serialize_export,
    Record: Serializer._serialize_record,
    Rows: Serializer._serialize_rows,
    SelectedFields: Serializer._serialize_entries,
    Table: Serializer._serialize_table,
}
_BUILTINS: dict[type, _Handler] = {
    **_INTERMEDIATES,
    **dict.fromkeys([*JSON_SCALARS, JsonString], lambda serializer, value, _: value),
    **dict.fromkeys(STRING_SCALARS, Serializer._serialize_scalar),
    **dict.fromkeys(_LIST_TYPES, Serializer._serialize_list),
    dict: Serializer._serialize_mapping,
    tuple: Serializer._serialize_tuple,
}


@lru_cache(maxsize=4096)
def _find_handler(cls: type, scope: Scope, options: SerializerOptions | None = None) -> _Handler | None:
    """Return None if an instance of `cls` needs an adapter, a filter, or an encoder in `options`."""
    if options and _find_encoder(cls, scope, options):
        return None
    if issubclass(cls, Content):
        return lambda serializer, content, _: serializer.attachments.add(content)
    if model := find_model_adapter(cls, scope):
        return lambda serializer, value, scope: serializer._serialize_model(value, scope, model)
    if cls is bytes and "bytes_mode" in scope.json_options:
        return Serializer._serialize_scalar
    return (_WRAPPERS if scope.is_filter else _BUILTINS).get(cls)


@lru_cache(maxsize=4096)
def _find_encoder(cls: type, scope: Scope, options: SerializerOptions) -> Encoder | None:
    """In a model's field, a subclass of the declared model must not send more through its own encoder."""
    model = None if scope.is_filter else find_model_adapter(cls, scope)
    return None if cls in _INTERMEDIATES else options.encoders.find(model.cls if model else cls)


def _is_response(value: Any) -> bool:
    """Return whether `value` is an HTTP response, or a view's `(response, 403)`."""
    if type(value) is tuple and value and VIEW_TUPLE_ADAPTERS.find(type(value[0])):
        return not _is_response(value[-1])
    return adapters.find_response_adapter(value.__class__) is not None
