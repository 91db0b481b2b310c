"""The steps from a tool's return value to its result: serialize, redact, and tabulate if asked."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from toolkit._extensions import get_package
from toolkit._functions.binding import Callback
from toolkit._functions.callables import unwrap
from toolkit._results.blocks import EncodedResult, Json, Part
from toolkit._results.data import (
    JSON_SCALARS,
    Data,
    JsonString,
    PartialDict,
    PartialText,
    iter_items,
    update_children,
)
from toolkit._results.intermediates import DEFAULT_SCOPE, Envelope, Scope
from toolkit._results.models import SERIALIZE_NESTED
from toolkit._results.redaction import Redactor
from toolkit._results.selection import Encoders, build_filter
from toolkit._results.serializer import Serializer, SerializerOptions
from toolkit._results.sources import MAX_READ_CHARS, Budget, ListBuilder, SourceError
from toolkit._tools.compiled import CompiledTool


class Encoded(NamedTuple):
    result: EncodedResult
    is_error: bool
    generated_items: list[object] | None  # if the value was an iterator, which is now consumed


class ResultEncoder:
    """For one tool of one dispatcher. It can be pickled."""

    def __init__(self, tool: CompiledTool, redactor: Redactor, is_paged: bool) -> None:
        self._scope = build_filter(tool.get_result_annotation())
        if not self._scope.is_filter:
            # A `result=` function may return anything, but a return model that it passes on is filtered.
            self._scope = build_filter(tool.inputs.get_return_annotation(), allows_any=True)
        self._max_chars = tool.max_result_chars
        self._read_chars = max(tool.max_result_chars, MAX_READ_CHARS if is_paged else 0)
        encoders = Encoders(
            (cls, option if isinstance(option, Callback | list) else build_filter(option))
            for cls, option in tool.create_encoders().items()
        )
        package = get_package(unwrap(tool.function))
        self._options = SerializerOptions(package, encoders, redactor, tool.show_errors)

    def encode(self, value: object, context: Mapping[str, object], is_tabular: bool) -> Encoded:
        scope = self._scope
        if type(value) is Envelope:
            scope = DEFAULT_SCOPE if value.is_notice else scope
            value = value if value.metadata else value.body
        serializer = self._create_serializer(value, scope, context, is_tabular)
        try:
            with SERIALIZE_NESTED.set(serializer.serialize_for_pydantic):
                return self._finish(serializer.convert(value, scope), serializer)
        finally:
            serializer.release_entities()

    async def encode_stream(
        self,
        items: AsyncIterator[object],
        context: Mapping[str, object],
        is_tabular: bool,
        run_queries: Callable[[Callable[[], None]], Awaitable[None]],
    ) -> Encoded:
        """`run_queries` calls a blocking function where an ORM allows it to query."""
        serializer = self._create_serializer(items, self._scope, context, is_tabular)
        serializer.generated_items = []
        builder = ListBuilder(serializer.budget)
        try:
            while serializer.has_capacity(builder):
                fetched = await _fetch_item(items)
                if not fetched:
                    return self._finish(builder.finish(), serializer)
                add_item = partial(serializer.add_generated_item, builder, fetched, self._scope)
                with SERIALIZE_NESTED.set(serializer.serialize_for_pydantic):
                    if type(fetched[0]) in JSON_SCALARS:
                        add_item()
                    else:
                        await run_queries(add_item)
        finally:
            serializer.release_entities()
            if hasattr(items, "athrow"):
                await items.aclose()  # type: ignore[attr-defined]
        return self._finish(builder.stop(None), serializer)

    def _create_serializer(
        self, root: object, scope: Scope, context: Mapping[str, object], is_tabular: bool
    ) -> Serializer:
        max_item_count = self._read_chars // 2 + 2 * self._max_chars + 5000
        budget = Budget(self._max_chars, self._read_chars, is_tabular, max_item_count)
        return Serializer(root, scope, self._options, budget, context)

    def _finish(self, data: Data, serializer: Serializer) -> Encoded:
        is_text = type(data) in (str, PartialText)
        data = self._options.redactor.redact(str(data) if type(data) is JsonString else data)
        if serializer.budget.is_tabular:
            data = _tabulate(data)
        part: Part = Json(data, serializer.budget.is_complete)
        if is_text and (isinstance(data, PartialText) or (isinstance(data, str) and data.strip())):
            part = data  # blank text stays JSON, in quotes, since the API rejects it
        result = EncodedResult(serializer.attachments.combine(part))
        return Encoded(result, serializer.is_error, serializer.generated_items)


async def _fetch_item(items: AsyncIterator[object]) -> list[object]:
    try:
        return [await anext(items)]
    except StopAsyncIteration:
        return []
    except Exception as error:
        raise SourceError(error) from None


def _tabulate(data: Data) -> Data:
    """Convert each list of records with the same keys to `{"columns", "rows"}`, at any depth, in place."""
    if type(data) in JSON_SCALARS:
        return data
    if isinstance(data, list) and (columns := _find_columns(data)):
        rows = update_children(data, lambda record: [_tabulate(record[name]) for name in columns])
        return {"columns": columns, "rows": rows}
    return update_children(data, _tabulate)


def _find_columns(items: list[Any]) -> list[str]:
    """Return the keys that every item has, or an empty list if the items are not such records."""
    keys = items[0].keys() if items and isinstance(items[0], dict) else ()
    for item in iter_items(items):
        if not isinstance(item, dict) or type(item) is PartialDict or item.keys() != keys:
            return []
    return list(keys)
