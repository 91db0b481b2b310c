"""Importing tools from OpenAPI or MCP.

Entry ids may be invalid or duplicate names, so entries are identified by index. An invalid entry is logged
and listed in `skipped`, or raises `DefinitionError` if `include` or `overrides` names it.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

from toolkit._exceptions import DefinitionError
from toolkit._options import (
    Function,
    OptionValues,
    as_tuple,
    get_named_parameters,
    merge_options,
    validate_options,
)
from toolkit._text import make_unique_name, to_ascii_name
from toolkit._tools.compiled import CompiledTool
from toolkit._tools.decorator import ToolTable
from toolkit._tools.registry import Registry
from toolkit._tools.schema_tools import SchemaSource
from toolkit._tools.tool import VALID_NAME, Tool

ToolSpec = tuple[SchemaSource, Function, OptionValues]  # source, handler and options
log = logging.getLogger("toolkit")


@dataclass
class _Origin:
    """The current state of an entry at its source. The copies of a tool, in any registry, share it."""

    entry: object
    create_spec: Callable[[Any], ToolSpec]
    spec: ToolSpec


class ImportedRegistry(Registry):
    skipped: dict[str, str]
    """The reason for each entry that could not become a tool."""
    _origins: dict[str, _Origin]  # by entry id


class _ImportedTool(Tool):
    def __init__(self, name: str, origin: _Origin) -> None:
        self._origin = origin
        self._spec = origin.spec
        self._source, handler, options = origin.spec
        self._source_description = options.get("description")
        super().__init__(handler, name=name, **options)

    def _with_options(self, options: OptionValues, shared: bool = False) -> Self:
        self._refresh()  # `options` refer to the current parameters
        return super()._with_options(options, shared)

    def _compile(self) -> CompiledTool:
        self._refresh()
        return super()._compile()

    def _refresh(self) -> None:
        spec = self._origin.spec
        if self._spec is not spec:
            try:
                self._update(spec)
            except DefinitionError as error:
                log.error("Tool %r has changed at its source, and can't be updated: %s", self.name, error)
            self._spec = spec

    def _update(self, spec: ToolSpec) -> None:
        """Adopt the schema, handler and description of `spec`. On `DefinitionError`, nothing changes."""
        updated = copy(self)
        updated._source, updated._function, source_options = spec
        updated._signature_source = updated._function
        updated._compiled = None
        if self._options.get("description") == self._source_description:
            updated._source_description = source_options.get("description")
            updated._options = self._options | {"description": updated._source_description}
        if changed_names := _get_guarded_names(self) ^ _get_guarded_names(updated):
            raise DefinitionError(f"Its options depend on the changed parameters {sorted(changed_names)}.")
        vars(self).update(vars(updated))


def update_tools(registry: ImportedRegistry, entries: Mapping[str, object]) -> None:
    """Update the tools whose entries have changed, in every registry. No tool is added or removed."""
    for id, origin in registry._origins.items():
        if entries.get(id, origin.entry) != origin.entry:
            origin.entry = entries[id]
            origin.spec = origin.create_spec(origin.entry)
            ToolTable._source_revision += 1


def _get_guarded_names(source: Tool) -> set[str]:
    """Return the parameters that the options depend on. An `approval` predicate may read any of them."""
    tool = Tool._compile(source)  # without an update
    names = {name for callback in tool.guards.all for name in callback.parameters}
    names |= get_named_parameters(tool.options)
    if callable(tool.approval):
        names |= tool.inputs.names
    return {name for name in names if tool.inputs.get_source(name)}


def select_entries[T](
    entries: list[tuple[str, T]], include: Iterable[Any] | Callable[[T], bool]
) -> dict[int, bool]:
    """Map the index of each included entry to whether `include` names it explicitly."""
    if callable(include):
        return {index: False for index, (_, entry) in enumerate(entries) if include(entry)}
    ids = [id for id, _ in entries]
    names = _assign_names(ids)
    indexes = {_find_index(name, ids, names) for name in as_tuple(include)}
    return dict.fromkeys(sorted(indexes), True)


def import_tools[T](
    entries: list[tuple[str, T]],
    selected: dict[int, bool],
    describe: Callable[[T, OptionValues], ToolSpec],
    options: Mapping[str, object],
    overrides: Mapping[str, Mapping[str, object]] | None = None,
) -> ImportedRegistry:
    """`entries` are (id, entry) pairs. `describe` receives an entry and its options."""
    shared = validate_options(options)
    registry = ImportedRegistry(inject=shared.get("inject", ()))
    registry.skipped = {}
    registry._origins = {}
    ids = [id for id, _ in entries]
    names = _assign_names(ids)
    overrides_by_index = {
        _find_index(id, ids, names, "overrides"): override for id, override in (overrides or {}).items()
    }
    unused_names = get_named_parameters(shared)
    for index, is_named in selected.items():
        id, entry = entries[index]
        try:
            tool = _create_tool(names[index], entry, describe, shared, overrides_by_index.get(index, {}))
            unused_names -= tool._compile().inputs.names
        except DefinitionError as error:
            reason = " ".join(f"{problem.cause} {problem.fix}".strip() for problem in error.problems)
            if is_named or index in overrides_by_index:
                raise DefinitionError(f"{id}: {reason}") from None
            log.warning("Skipped %r: %s", id, reason)
            registry.skipped[make_unique_name(id, registry.skipped)] = reason
        else:
            registry.add(tool)
            registry._origins[id] = tool._origin
    if unused_names:
        raise DefinitionError(
            f"An option names {min(unused_names)!r}, which is a parameter of no tool. Correct it."
        )
    return registry


def _create_tool(
    name: str,
    entry: object,
    describe: Callable[..., ToolSpec],
    shared: OptionValues,
    override: Mapping[str, object],
) -> _ImportedTool:
    """Precedence: `override`, then `shared`, then the source's options."""
    own = validate_options({key: value for key, value in override.items() if key != "media_type"})
    options = merge_options(shared, own) | {"media_type": override.get("media_type")}  # not a tool option
    origin = _Origin(entry, lambda entry: describe(entry, options), describe(entry, options))
    return _ImportedTool(name, origin)._with_options(shared, shared=True)._with_options(own)


def _assign_names(ids: list[str]) -> list[str]:
    """Return a unique tool name for each id. Valid ids are assigned first, so they are unchanged."""
    indexes: dict[str, int] = {}
    for index in sorted(range(len(ids)), key=lambda index: not VALID_NAME.fullmatch(ids[index])):
        name = ids[index]
        if not VALID_NAME.fullmatch(name):
            name = to_ascii_name(name, "tool", limit=120)
        if name in indexes:
            name = make_unique_name(name, {*indexes, *ids})
        indexes[name] = index
    return sorted(indexes, key=indexes.__getitem__)


def _find_index(name: str, ids: list[str], names: list[str], option: str = "include") -> int:
    """Return the index of the entry whose id, or else whose tool name, is `name`."""
    if ids.count(name) > 1:
        raise DefinitionError(
            f"{option} names {name!r}, which {ids.count(name)} entries of the source have as their id. "
            "Choose among them with a function as include."
        )
    if name in ids:
        return ids.index(name)
    if name in names:
        return names.index(name)
    raise DefinitionError(f"{option} names {name!r}, which the source doesn't have.")
