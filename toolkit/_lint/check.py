"""Runs the rules over a set of tools, and suppresses findings by code."""

import linecache
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from toolkit._exceptions import DefinitionError
from toolkit._lint.rules import RULES
from toolkit._lint.wording import WordingChecker
from toolkit._options import as_tuple
from toolkit._tools.compiled import CompiledTool
from toolkit._tools.registry import Registry, compile_tools, is_dispatcher
lazy from toolkit._dispatch.dispatcher import Dispatcher, get_pipeline

type Tools = Dispatcher | Registry | Iterable[object]

CODES = (
    "definition-error", "missing-description", "vague-description", "generic-name", "undescribed-parameter",
    "unknown-parameter", "overlapping-descriptions", "catch-all", "visible-credential",
    "unapproved-destructive", "too-many-tools", "unencodable-result", "very-large", "untyped-parameter",
    "returns-credential", "injected-entity",
)  # fmt: skip
_MAX_LOADED_TOOLS = 50
_MAX_DECORATOR_LINES = 30


class Finding(NamedTuple):
    """A rule violation in a tool: its location, `code`, `message` and suggested `fix`."""

    file: str
    line: int
    code: str
    message: str
    fix: str

    def __str__(self) -> str:
        return "{}:{}: {} {} {}".format(*self).rstrip()


def check(tools: Tools, *, model: str | None = None, ignore: Iterable[str] = ()) -> list[Finding]:
    """Return the findings of `toolkit check` for a registry, a dispatcher or a list of sources.

        assert check(registry) == []

    Args:
        tools: The tools to check. None is run.
        model: The model whose limits apply. Defaults to the standard limits.
        ignore: The codes of findings to omit.
    """
    findings: list[Finding] = []
    try:
        source = normalize_tools(tools)
        registry = get_registry(source)
        compiled, problems = compile_tools(registry)
        if not (isinstance(source, Registry) or problems):
            compiled = list(get_pipeline(source).tools.values())  # with the dispatcher's encoders
        findings += _check_tools(compiled)
        registry.definitions(model)
    except DefinitionError as error:
        findings[:0] = convert_definition_error(error)
    return filter_findings(findings, validate_codes(ignore))


def normalize_tools(tools: Tools) -> Dispatcher | Registry:
    """Avoids `isinstance` with `Dispatcher`, which would import the dispatch layer."""
    match tools:
        case Registry():
            return tools
        case [source] | source if is_dispatcher(source):
            return cast("Dispatcher", source)
    return Registry(cast("Iterable[object]", tools))


def get_registry(source: Dispatcher | Registry) -> Registry:
    return source if isinstance(source, Registry) else source.registry


def _check_tools(tools: list[CompiledTool]) -> Iterator[Finding]:
    rules = (WordingChecker().check_tool, *RULES)
    for tool in tools:
        for code, message, fix in (*rule(tool) for rule in rules):
            yield Finding(*tool.location, code, f"{tool.name} {message}.", fix)
    if len(tools) > _MAX_LOADED_TOOLS and not any(tool.defer_loading for tool in tools):
        message = f"{tools[0].name} is one of {len(tools)} tools, none deferred."
        fix = "Set defer_loading=True on the tools that are rarely needed."
        yield Finding(*tools[0].location, "too-many-tools", message, fix)


def convert_definition_error(error: DefinitionError, file: str = "<unknown>") -> Iterator[Finding]:
    for problem in error.problems:
        message = ": ".join(filter(None, [problem.tool, problem.cause]))
        yield Finding(*problem.location or (file, 0), "definition-error", message, problem.fix)


def validate_codes(codes: Iterable[str]) -> set[str]:
    unique_codes = set(as_tuple(codes))
    for code in unique_codes.difference(CODES):
        raise ValueError(f"Unknown finding code {code!r}. The codes are: {', '.join(CODES)}.")
    return unique_codes


def filter_findings(findings: Iterable[Finding], ignored_codes: set[str]) -> list[Finding]:
    """Return the findings that are not suppressed, sorted by location."""
    return [
        finding
        for finding in sorted(findings, key=lambda finding: (finding.file, finding.line))
        if finding.code not in ignored_codes.union(_read_ignored_codes(finding))
    ]


def _read_ignored_codes(finding: Finding) -> Iterator[str]:
    """Yield the codes in `# toolkit: ignore[...]` comments, in a definition's decorators and first line."""
    for offset in range(_MAX_DECORATOR_LINES):
        line = linecache.getline(finding.file, finding.line + offset)
        if comment := re.search(r"#\s*toolkit:\s*ignore\[(.*?)\]", line):
            yield from re.findall(r"[\w-]+", comment[1])
        if not line or re.match(r"\s*(async def|def|class) ", line):
            return
