"""The limits and capabilities of each model. This is the only table that names models."""

import re
from math import inf
from typing import NamedTuple


class Limits(NamedTuple):
    """Limits on strict schemas: the API's for one request, then ours for one tool."""

    tools: float
    optionals: float
    unions: float
    # The grammar limit is undisclosed, but a tool that uses the request's whole allowance, or that
    # holds an enum of 100 values, is known to exceed it.
    tool_optionals: float
    tool_unions: float
    tool_size: float


STANDARD_LIMITS = Limits(tools=20, optionals=24, unions=16, tool_optionals=12, tool_unions=8, tool_size=300)
RAISED_LIMITS = Limits(
    tools=256, optionals=inf, unions=inf, tool_optionals=inf, tool_unions=inf, tool_size=5000
)


class Model(NamedTuple):
    limits: Limits
    supports_forced_choice: bool


_MODELS_WITH_RAISED_LIMITS = {"claude-opus-5-6", "claude-sonnet-5-6"}
_MODELS_WITHOUT_FORCED_CHOICE = _MODELS_WITH_RAISED_LIMITS | {
    "claude-opus-5-5",
    "claude-sonnet-5-5",
    "claude-fable-5-1",
    "claude-fable-5-2",
    "claude-mythos-5-1",
    "claude-mythos-5-2",
}


def supports_async_calls(model: str) -> bool:
    return _parse_version(model) >= (4, 8)


def supports_tool_search(model: str) -> bool:
    """An id without a version, such as an ARN, is assumed to, because a rejected search is recoverable."""
    version = _parse_version(model)
    return not version or version >= (4, 5)


def _parse_version(model: str) -> tuple[int, ...]:
    """Return the major and minor version, or `()` if `model` has none."""
    match = re.search(r"claude-(?:[a-z]+-)?(\d+)(?:-(\d{1,2})\b)?", model)
    return tuple(map(int, match.groups("0"))) if match else ()


def get_model(model: str | None, *, cloud: bool = False) -> Model:
    """Raised limits are known only for the Claude API, so cloud platforms get the standard ones."""
    match = re.match(r"(.*?)(claude-[a-z]+-\d+-\d+)", model or "")
    prefix, name = match.groups() if match else ("", "")
    has_raised_limits = name in _MODELS_WITH_RAISED_LIMITS and not (cloud or prefix)
    limits = RAISED_LIMITS if has_raised_limits else STANDARD_LIMITS
    return Model(limits, name not in _MODELS_WITHOUT_FORCED_CHOICE)
