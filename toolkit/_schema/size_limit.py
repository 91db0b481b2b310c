"""Limits the size of a definition by *collapsing* deep properties to JSON text with a type summary:

    "affinity": {"type": "string", "description": "JSON, written as a string: {nodeAffinity?: ...}"}

A collapsed property is still decoded and validated in full.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

lazy from pydantic_core import to_json

from toolkit._schema.compiler import StrictSchemaCompiler
from toolkit._schema.containers import JsonText
from toolkit._schema.descriptions import join_sentences, summarize_to_length
from toolkit._schema.keywords import Schema, Subschema, flatten, iter_subschemas, iter_variants
from toolkit._schema.nodes import DecodeState, Location, Node
from toolkit._schema.objects import Object, Property

MAX_BYTES = 20_000
_COMPILE_LOCK = threading.Lock()


class CollapseLevel(NamedTuple):
    depth: int  # large properties collapse from this depth. Parameters have depth 1
    summary_chars: int  # the limit for each type summary
    description_chars: int = MAX_BYTES  # the limit for each description
    includes_required: bool = False


_FALLBACK_LEVELS = (
    CollapseLevel(1, 200),
    CollapseLevel(1, 200, 300),
    CollapseLevel(1, 2000, 300, True),
    CollapseLevel(1, 40, 80, True),
)


def select_compiler(
    full: StrictSchemaCompiler, root: Schema, compile_root: Callable[[StrictSchemaCompiler], Object]
) -> StrictSchemaCompiler:
    """Return `full`, or else the compiler that collapses the least to keep `root` within `MAX_BYTES`."""

    def is_within_limit(compiler: StrictSchemaCompiler) -> bool:
        return len(to_json(compile_root(compiler).build_schema())) <= MAX_BYTES

    create_compiler = partial(CollapsingCompiler, full, root)

    def find_compiler(*levels: CollapseLevel) -> CollapsingCompiler | None:
        return next(filter(is_within_limit, map(create_compiler, levels)), None)

    size = len(to_json(full.document))
    # Compiling is slow, so skip the check if the document is clearly small or large.
    if size < MAX_BYTES / 10 or (size < MAX_BYTES * 3 and is_within_limit(full)):
        return full
    best = find_compiler(CollapseLevel(1, 1500))
    if best is None:
        return find_compiler(*_FALLBACK_LEVELS) or create_compiler(_FALLBACK_LEVELS[-1])
    for depth in range(2, 16):
        deeper = best.has_collapsed and find_compiler(CollapseLevel(depth, 1500), CollapseLevel(depth, 200))
        if not deeper:
            break
        best = deeper
    return best


class CollapsingCompiler(StrictSchemaCompiler):
    """`full` compiles the content of each collapsed property, on the first call that sends it."""

    def __init__(self, full: StrictSchemaCompiler, root: Schema, level: CollapseLevel) -> None:
        super().__init__(full.document, full.exact)
        self._full = full
        self._level = level
        self.max_description_chars = level.description_chars
        self._shallow_ids: set[int] = set()  # the subschemas above `level.depth`
        schemas = [root]
        for _ in range(level.depth):
            schemas = [
                member
                for schema in schemas
                for variant in iter_variants(schema, self.document, self._shallow_ids)
                for member in variant.get("properties", {}).values()
            ]

    def _compile_property(self, name: str, schema: Any, required: bool) -> Property:
        if not self._should_collapse(schema, required):
            return super()._compile_property(name, schema, required)
        self.has_collapsed = True
        description = self._get_description(flatten(schema, self.document))
        summarize = partial(summarize_to_length, schema, self.document)
        summary = f"JSON, written as a string: {summarize(self._level.summary_chars)}"
        get_content = partial(_compile_locked, self._full, schema)
        node = CollapsedText(
            get_content, self._get_python_types(schema), join_sentences(description, summary)
        )
        node.summarize = summarize
        node.has_description = bool(description)
        return Property(name, node, required)

    def _should_collapse(self, schema: Subschema, required: bool) -> bool:
        if not isinstance(schema, dict) or (required and not self._level.includes_required):
            return False
        # Merging wraps a property that two parts declare in a new `allOf`.
        parts = [schema, *schema.get("allOf", ())]
        return self._shallow_ids.isdisjoint(map(id, parts)) and self._is_large(schema, max_depth=4)

    def _is_large(self, schema: Subschema, max_depth: int) -> bool:
        if not isinstance(schema, dict):
            return False
        if not max_depth or schema.get("properties") or len(schema.get("enum", ())) > 100:
            return True
        return any(self._is_large(member, max_depth - 1) for member in iter_subschemas(schema, self.document))


def _compile_locked(compiler: StrictSchemaCompiler, schema: Schema) -> Node:
    with _COMPILE_LOCK:
        return compiler.compile(schema)


class CollapsedText(JsonText):
    """Adds a longer type summary to errors, since the definition has only a short one."""

    summarize: Callable[[int], str]

    def decode(self, value: object, location: Location, state: DecodeState) -> object:
        decoded, errors = state.try_decode(super().decode, value, location, state.exact)
        if errors:
            state.add_errors(errors[:10])
            state.report(location, f"has the shape {self.summarize(4000)}")
        return decoded
