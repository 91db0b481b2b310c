"""Selection of the strict tools, within the limits of a request.

A request may have 24 optional parameters in its strict tools. Of thirty tools with three each, eight are
strict. The others are sent with the same schema, and their input is still validated.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

lazy from anthropic.types import ToolParam

from toolkit._exceptions import DefinitionError, DefinitionProblem
from toolkit._model_limits import Limits
from toolkit._tools.compiled import CompiledTool


class PlanEntry(NamedTuple):
    """The plan for one tool. The counts are those of its strict schema, even if the tool is not strict."""

    name: str
    strict: bool
    reason: str
    optionals: int
    unions: int
    notes: tuple[str, ...]


def make_plan(tools: Sequence[CompiledTool], limits: Limits) -> dict[str, PlanEntry]:
    reasons = _find_non_strict_reasons(tools, limits)
    plan = {}
    for tool in tools:
        name, root = tool.name, tool.inputs.root
        reason = reasons.get(name, "it fits")
        plan[name] = PlanEntry(
            name, name not in reasons, reason, root.optionals, root.unions, tool.inputs.notes
        )
    return plan


def build_definitions(tools: Sequence[CompiledTool], limits: Limits) -> list[ToolParam]:
    strict_names = select_strict_names(tools, limits)
    return [cast("ToolParam", tool.build_definition(tool.name in strict_names)) for tool in tools]


def select_strict_names(tools: Sequence[CompiledTool], limits: Limits) -> set[str]:
    """Raise `DefinitionError` if the tools can't be sent in one request."""
    cached_names = [tool.name for tool in tools if "cache_control" in tool.options]
    if len(cached_names) > 4:
        cause = f"A request may have 4 cache breakpoints, but cache_control is set on {cached_names}."
        raise DefinitionError(DefinitionProblem(cause, "Keep cache_control on the last tool only."))
    return {tool.name for tool in tools} - _find_non_strict_reasons(tools, limits).keys()


def sort_by_priority(tools: Sequence[CompiledTool], limits: Limits) -> list[CompiledTool]:
    """Order: `strict=True`, then tools that require approval, then the cheapest, so that the most fit."""

    def get_rank(tool: CompiledTool) -> tuple[float, ...]:
        root = tool.inputs.root
        cost = root.optionals / max(limits.optionals, 1) + root.unions / max(limits.unions, 1)
        return not tool.strict, not tool.approval, cost, bool(tool.defer_loading)

    return sorted(tools, key=get_rank)


def _find_non_strict_reasons(tools: Sequence[CompiledTool], limits: Limits) -> dict[str, str]:
    """Return the reason by name, for each tool that is not strict."""
    reasons = {}
    problems = []
    totals = (0, 0, 0)
    for tool in sort_by_priority(tools, limits):
        root = tool.inputs.root
        tool_count, optional_count, union_count = totals
        new_totals = (tool_count + 1, optional_count + root.optionals, union_count + root.unions)
        reason = tool.check_tool_limits(limits) or _check_request_limits(limits, *new_totals)
        if not reason:
            totals = new_totals
        elif tool.strict:
            fix = "Remove strict=True, or send fewer such tools."
            problems.append(tool.create_problem(f"strict=True, but {reason}.", fix))
        else:
            reasons[tool.name] = reason
    if problems:
        raise DefinitionError(*problems)
    return reasons


def _check_request_limits(
    limits: Limits, tool_count: int, optional_count: int, union_count: int
) -> str | None:
    if tool_count > limits.tools:
        return f"a request may have {limits.tools} strict tools"
    if optional_count > limits.optionals:
        return f"a request may have {limits.optionals} optional parameters in strict tools"
    if union_count > limits.unions:
        return f"a request may have {limits.unions} unions in strict tools"
    return None
