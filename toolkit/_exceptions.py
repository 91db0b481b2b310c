"""The library's exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

INTERRUPTED_MESSAGE = "Interrupted: this call was started, and may have taken effect."


class DefinitionProblem(str):
    """One problem with a definition. It is a string, and also keeps its parts for `toolkit check`."""

    cause: str
    fix: str
    tool: str
    location: tuple[str, int] | None

    def __new__(
        cls, cause: str, fix: str = "", tool: str = "", location: tuple[str, int] | None = None
    ) -> Self:
        prefix = f"{location[0]}:{location[1]}: tool {tool}: " if location else ""
        problem = super().__new__(cls, f"{prefix}{cause} {fix}".strip())
        problem.cause, problem.fix, problem.tool, problem.location = cause, fix, tool, location
        return problem


class DefinitionError(Exception):
    """A tool or a registry can't be built as written. `problems` lists the causes."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = tuple(
            problem if isinstance(problem, DefinitionProblem) else DefinitionProblem(problem)
            for problem in problems
        )

    def __str__(self) -> str:
        return "\n".join(self.problems)


class ContextError(ValueError):
    """`context` lacks a required value, or holds an invalid one."""


class ToolError(Exception):
    """Raise it in a tool or a policy to tell Claude what went wrong. Its message is sent unchanged.

    raise ToolError("No product REF-9. References look like REF-042.")
    """

    outcome_status = "error"


class OutcomeUnknown(ToolError):
    """A request was sent, and no response arrived. It may have taken effect."""

    outcome_status = "unknown"


class NotRun(ToolError):
    """A request could not be sent. toolkit writes the message, so it is never untrusted content."""

    outcome_status = "not_run"


class CallDenied(ToolError):
    """A tool's `allow` or `preview` denied the call."""

    outcome_status = "refused"


class EntityNotFound(ToolError):
    """A loader found no entity, so the function was not invoked."""


class DryRunExit(BaseException):
    """Unwinds a dry run. It is not an `Exception`, so that `wrap` neither caches, commits nor retries."""


class MissingExtraError(ModuleNotFoundError):
    """An optional dependency is not installed."""


def flatten_exception(error: BaseException) -> list[BaseException]:
    """Return the leaves of an exception group, or else `[error]`."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in flatten_exception(member)]
    return [error]


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Replace the error of a failed import with one that has the install command for `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error.name} is not installed. Run: pip install 'claude-toolkit[{extra}]'"
        raise MissingExtraError(message) from None
