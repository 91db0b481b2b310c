"""`toolkit check`: the strict-mode plan, the guards and the findings."""

import json
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from math import inf

from toolkit._cli.target import load_target
from toolkit._cli.terminal import BOLD, DIM, GREEN, RED, YELLOW, UsageError, print_json, print_text
from toolkit._exceptions import DefinitionError
from toolkit._lint.check import (
    Finding,
    check,
    convert_definition_error,
    filter_findings,
    get_registry,
    validate_codes,
)
from toolkit._model_limits import Limits, get_model
from toolkit._options import is_hidden
from toolkit._schema.inputs import CALL_METADATA_KEY
from toolkit._tools.compiled import CompiledTool
from toolkit._tools.registry import compile_tools
from toolkit._tools.strict_plan import PlanEntry, make_plan
from toolkit._types import JSONObject

_ROW = "{name:<{width}}  {optionals:>9}  {unions:>6}  {bytes:>6}  {status}"


def run_check(arguments: Namespace) -> int:
    try:
        ignore = validate_codes([*codes.split(",") for codes in arguments.ignore])
    except ValueError as error:
        raise UsageError(error) from None
    limits = get_model(arguments.model).limits
    rows = []
    try:
        target = load_target(arguments)
    except DefinitionError as error:
        findings = filter_findings(convert_definition_error(error, arguments.target), ignore)
    else:
        findings = check(target, model=arguments.model, ignore=ignore)
        tools, _ = compile_tools(get_registry(target))
        with suppress(DefinitionError):  # it is among the findings
            plan = make_plan(tools, limits)
            rows = [_build_row(tool, plan[tool.name]) for tool in tools]
    prefix = os.getcwd() + os.sep
    findings = [finding._replace(file=finding.file.removeprefix(prefix)) for finding in findings]
    if arguments.json:
        print_json({"plan": rows, "findings": [finding._asdict() for finding in findings]})
    else:
        if rows:
            _print_plan(rows, limits)
        _print_findings(findings)
    return 1 if findings else 0


def _build_row(tool: CompiledTool, entry: PlanEntry) -> JSONObject:
    """The guards have a fixed order, so that a diff shows when one is weakened."""
    inputs = tool.inputs
    omitted = inputs.names.difference(
        inputs.get_settable_names(), tool.options.get("inject", ()), inputs.injected
    )
    guards = {
        "approval": _get_function_name(tool.approval) if callable(tool.approval) else tool.approval,
        "read_only": bool(tool.read_only),
        "untrusted": bool(tool.untrusted),
        "injected": sorted(set(inputs.injected) - {CALL_METADATA_KEY}),
        "hidden": sorted(name for name in omitted if is_hidden(name, False, tool.options)),
        "allow": sorted(
            f"{_get_function_name(allow.function)}({', '.join(allow.sources)})" for allow in tool.guards.allow
        ),
        "reveal": tool.reveal if isinstance(tool.reveal, bool) else sorted(tool.reveal),
    }
    definition = json.dumps(tool.build_definition(entry.strict), separators=(",", ":"))
    return entry._asdict() | {"bytes": len(definition), "guards": guards}


def _get_function_name(function: object) -> str:
    """Avoids `repr`, which contains a memory address."""
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


def _format_guards(guards: JSONObject) -> Iterator[str]:
    for option, value in guards.items():
        name = option.replace("_", "-")
        match value:
            case True:
                yield name
            case False if name == "approval":
                yield "approval disabled"
            case str():
                yield f"{name} if {value}"
            case [_, *_]:
                yield f"{name} {', '.join(value)}"


def _print_plan(rows: list[JSONObject], limits: Limits) -> None:
    width = max(4, *(len(row["name"]) for row in rows))
    print_text(f"{'tool':{width}}  optionals  unions   bytes  strict", BOLD)
    totals = Counter(tools=0, optionals=0, unions=0)
    for row in rows:
        status = "yes" if row["strict"] else f"no: {row['reason']}"
        print_text(_ROW.format(**row, width=width, status=status))
        guards = "; ".join(_format_guards(row["guards"])) or "none"
        for line in f"guards: {guards}", *row["notes"]:
            print_text(f"{'':{width}}  {line}", DIM)
        if row["strict"]:
            totals.update(tools=1, optionals=row["optionals"], unions=row["unions"])
    usages = []
    for name, total in totals.items():
        limit = getattr(limits, name)
        usages.append(f"{name} {total} (no limit)" if limit == inf else f"{name} {total}/{limit}")
    print_text(f"\nStrict, against the limits of a request: {', '.join(usages)}\n")


def _print_findings(findings: list[Finding]) -> None:
    for file, line, code, message, fix in findings:
        print_text(f"{file}:{line}: ", end="")
        print_text(code, YELLOW, end=" ")
        print_text(message)
        if fix:
            print_text(f"    fix: {fix}", DIM)
    if findings:
        print_text(f"\n{len(findings)} {'finding' if len(findings) == 1 else 'findings'}.", RED)
    else:
        print_text("No findings.", GREEN)
