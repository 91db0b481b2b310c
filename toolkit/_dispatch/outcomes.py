"""The outcomes that toolkit generates, and the notes that it adds to a result.

`Outcome.ran` says whether the function ran, so that no code parses the text.
"""

import json

from toolkit._dispatch.call import CallStatus, Outcome, ResultContent
from toolkit._exceptions import INTERRUPTED_MESSAGE, ToolError, flatten_exception
from toolkit._results.blocks import prepend_note
from toolkit._results.redaction import Redactor, ShowErrors, format_error
from toolkit._results.truncation import MAX_ERROR_CHARS, truncate_text
from toolkit._text import abbreviate, get_error_message, replace_surrogates
from toolkit._types import JSONObject

NOT_PERMITTED = "the user is not allowed to make this call."
ARGUMENTS_CHANGED = "an argument or a default value has changed since this call was put up for approval."
SUPERSEDED = "the user sent a new message instead."
UNJOURNALLED = "this turn was held for approval, and not approved. Call it again if it is wanted."
NO_RESULT = "No result of this call was kept. It may or may not have run."


# The function did not run


def create_unexecuted_outcome(status: CallStatus, text: str, error: BaseException | None = None) -> Outcome:
    return Outcome(status, truncate_text(text, MAX_ERROR_CHARS), exception=error, ran=False)


def create_not_run_outcome(reason: str, error: BaseException | None = None) -> Outcome:
    return create_unexecuted_outcome("not_run", f"Not run: {reason}", error)


def create_unstarted_outcome() -> Outcome:
    return create_unexecuted_outcome("not_run", "Interrupted: this call was not run.")


def create_invalid_json_outcome(text: str) -> Outcome:
    return create_unexecuted_outcome("invalid", json.dumps({"INVALID_JSON": text}))


def create_denied_outcome(
    reason: str,
    error: BaseException | None = None,
    show_errors: ShowErrors = frozendict(),
    reveal: tuple[str, ...] | bool = (),
) -> Outcome:
    """The redacted text of an `error` that is a `ToolError` or is in `show_errors` replaces `reason`."""
    for member in flatten_exception(error) if error else ():
        if isinstance(member, (ToolError, *show_errors)) and not _is_blank_tool_error(member):
            reason = format_error(member, show_errors, Redactor(None, reveal)) or reason
            break
    return create_unexecuted_outcome("refused", f"Refused: {reason}", error)


def _is_blank_tool_error(error: BaseException) -> bool:
    return isinstance(error, ToolError) and not get_error_message(error)


# The function may have run


def create_unknown_outcome(text: str, error: BaseException | None = None) -> Outcome:
    return Outcome("unknown", text, exception=error, ran=None)


def create_interrupted_outcome() -> Outcome:
    return create_unknown_outcome(INTERRUPTED_MESSAGE)


def create_claimed_outcome() -> Outcome:
    """For a call that a worker has claimed, and whose result is not stored."""
    return create_unknown_outcome(
        "Outcome unknown: this call is still running, or was cut short. It was not run again."
    )


def create_unverified_outcome(reason: str, error: BaseException | None = None) -> Outcome:
    """For a resumed call whose journal entry was not read."""
    return create_unknown_outcome(f"Outcome unknown: {reason} The call may have run elsewhere.", error)


# Notes on a result, and placeholders for one


def add_notes(content: ResultContent, edit: JSONObject | None, from_user: bool = False) -> ResultContent:
    """Tell Claude that the user edited the input, or supplied the result."""
    if from_user:
        return prepend_note("[This answer came from the user. The tool's function did not run.]", content)
    if edit:
        return prepend_note(f"[The user changed the input before approving it: {_dump_json(edit)}]", content)
    return content


def remove_notes(content: ResultContent, edit: JSONObject | None, from_user: bool) -> ResultContent:
    notes = str(add_notes("", edit, from_user))
    if isinstance(content, str):
        return content.removeprefix(notes)
    return [block for block in content if block.get("text") != notes.strip()]


def format_job(name: str, input: object) -> str:
    return f"{name} {abbreviate(_dump_json(input), 80)}"


def add_job_label(job: str, content: ResultContent) -> ResultContent:
    return prepend_note(f"[The result of {job}]", content)


def format_still_running(job: str) -> str:
    return f"{job} is still running. Its result will come later."


def format_omitted_result(reason: str, ran: bool | None, from_user: bool, is_error: bool) -> str:
    """Return the placeholder for a result that can't be sent again."""
    if from_user:
        ran_note = "It was answered."
    elif ran is False:
        ran_note = "Not run."
    elif is_error:
        ran_note = "It was an error. The call may or may not have taken effect."
    else:
        ran_note = "The call did run."
    return f"[This result was left out {reason}. {ran_note}]"


def format_code_call_note(job: str, edit: JSONObject | None, from_user: bool) -> str:
    """Return the notes for a call from code, whose own result must stay parseable."""
    return f"[About your code's call {job}] {add_notes('', edit, from_user)}".strip()


def format_resolved_note(call_id: str, ran: bool | None) -> str:
    ran_note = "It did run." if ran else "It was not run."
    return (
        f"[The outcome of call {call_id} is now known, and its result above has been corrected. {ran_note}]"
    )


def _dump_json(data: object) -> str:
    return replace_surrogates(json.dumps(data, ensure_ascii=False))
