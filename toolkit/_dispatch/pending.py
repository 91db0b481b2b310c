"""The record of a call that was displayed for approval, so that the displayed arguments are those that run.

The input is validated again with the decision, and a `default_factory` may then return another value. The
same process still has the displayed arguments. Another process writes the saved values into the input.
A default may be a credential, so a saved snapshot has `{"default": "e1a9..."}` in place of its string.

A conversation also saves the decisions that it has, while other calls of their turn still await one.
"""

import json
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from toolkit._credentials import PLACEHOLDER, NameKind, classify_name, redact_known_formats
from toolkit._dispatch.arguments import (
    SetItems,
    Snapshot,
    create_snapshot,
    get_snapshot_fields,
    iter_strings,
    iter_values,
    remove_tags,
)
from toolkit._dispatch.call import Answer, Approve, Decision, validate_depth
from toolkit._dispatch.state import Arguments, CallState
from toolkit._fields import is_model
from toolkit._results.redaction import Redactor
from toolkit._schema.inputs import CALL_METADATA_KEY
from toolkit._schema.nodes import is_wrapped
from toolkit._text import compute_digest
from toolkit._types import JSONObject

SavedDecision = bool | str | JSONObject  # an object is {"edit": ...} or {"answer": ...}


@dataclass
class PendingApproval:
    tool: str  # a digest of the tool's definition
    defaults: str | None  # a digest of the string defaults that apply, which no schema includes
    arguments: Snapshot
    reason: str
    preview: str | None = None
    definition: JSONObject | None = None  # unused, but a key of saved format 3

    in_memory = None  # the `Arguments` themselves. It is not a field, so it is never saved
    __pydantic_config__: ClassVar = {"extra": "forbid", "strict": False}  # so that it loads from a dict

    @classmethod
    def from_call(cls, call_state: CallState) -> PendingApproval:
        call = call_state.call
        snapshot = _create_saved_snapshot(call_state)
        pending = cls(*_digest_definition(call_state), snapshot, call.reason or "", call.preview)
        pending.in_memory = call_state.arguments, call.arguments  # type: ignore[assignment]
        return pending

    def matches_definition(self, call_state: CallState) -> bool:
        if '{"untagged": ' in json.dumps(self.arguments):  # from format 2: either a digest or a value
            return False
        current = _snapshot_arguments(call_state.arguments, call_state.call.arguments)
        if not self.in_memory and _has_unrecorded_field(self.arguments, current):
            return False
        tool, defaults = _digest_definition(call_state)
        return self.tool == tool and self.defaults in (None, defaults)

    def restore_call(self, call_state: CallState) -> bool:
        """Give the call its displayed arguments and preview. Return False if they can't be reproduced."""
        call = call_state.call
        with suppress(Exception):  # a validator rejected a saved value, or only its digest was saved
            for arguments in self._iter_candidates(call_state):
                if _matches_snapshot(self.arguments, _snapshot_arguments(*arguments)):
                    call_state.arguments, call.arguments = arguments
                    call.preview = self.preview
                    return True
        return False

    def _iter_candidates(self, call_state: CallState) -> Iterator[Arguments]:
        """Yield the displayed arguments, the current ones, and those rebuilt from the saved snapshot."""
        if self.in_memory:
            yield self.in_memory
        call = call_state.call
        yield call_state.arguments, call.arguments
        validated, effective = call_state.parse_input(self._rebuild_input(call_state), is_plain=True)
        for name, value in call_state.arguments.items():
            for rebuilt, model in zip(_find_models(validated[name]), _find_models(value), strict=True):
                rebuilt.model_fields_set.intersection_update(model.model_fields_set)  # defaults stay unset
        # A field of type `Any` accepts a saved date as a string, which has the same snapshot.
        if _count_types(effective) == _count_types(call.arguments):
            yield validated, effective

    def _rebuild_input(self, call_state: CallState) -> dict[str, object]:
        """A snapshot's keys are parameter names, but the input's keys may be aliases."""
        call, inputs = call_state.call, call_state.tool.inputs
        sent = {inputs.get_parameter_name(key): value for key, value in call._decode_input().items()}
        filled = _fill_input(sent, self.arguments, _snapshot_arguments(call_state.arguments, call.arguments))
        keys = {inputs.get_parameter_name(key): key for key in inputs.root.by_name}
        return {keys.get(name, name): value for name, value in filled.items()}


def _digest_definition(call_state: CallState) -> tuple[str, str]:
    """Return the digests for `PendingApproval.tool` and `PendingApproval.defaults`."""
    tool, inputs = call_state.tool, call_state.tool.inputs
    injected = sorted({*inputs.injected} - {CALL_METADATA_KEY})
    defaults = sorted(
        item for item in inputs.get_string_defaults().items() if item[0] not in call_state.arguments
    )
    definition = [tool.name, tool.description, inputs.build_plain_schema(), injected]
    return compute_digest(definition), compute_digest(defaults)


def _snapshot_arguments(validated: Mapping[str, object], effective: Mapping[str, object]) -> Snapshot:
    """Snapshot each validated argument with its nested defaults, such as those of an entity's loader."""
    return create_snapshot({name: effective.get(name, value) for name, value in validated.items()})


def _has_unrecorded_field(saved: Snapshot, current: Snapshot) -> bool:
    """Return whether `current` has a field that `saved` did not record, such as a newly computed default."""
    if isinstance(saved, list) and isinstance(current, list):
        return any(map(_has_unrecorded_field, saved, current, strict=False))
    saved_fields, current_fields = get_snapshot_fields(saved), get_snapshot_fields(current)
    if saved_fields is None or current_fields is None:
        return False
    return any(
        key not in saved_fields or _has_unrecorded_field(saved_fields[key], item)
        for key, item in current_fields.items()
    )


def _create_saved_snapshot(call_state: CallState) -> Snapshot:
    call = call_state.call
    snapshot = repeated = _snapshot_arguments(call_state.arguments, call.arguments)
    sent_strings = set(iter_strings(call._decode_input()))
    if not sent_strings.issuperset(text for text in iter_strings(snapshot) if type(text) is str):
        with suppress(Exception):  # then no string counts as generated
            repeated = _snapshot_arguments(*call_state.parse_input(call.input, call._is_plain))
    return _mask_snapshot(snapshot, repeated, sent_strings)


def _mask_snapshot(snapshot: Snapshot, repeated: Snapshot, sent_strings: Container[str]) -> Snapshot:
    """Replace each value that may be a credential with its digest.

    `repeated` is from a second validation of the same input. A string that differs there is generated, like
    an idempotency key, and not read from configuration. It is kept, so that another process can restore it.
    """
    if isinstance(snapshot, list):
        others = repeated if isinstance(repeated, list) and len(repeated) == len(snapshot) else snapshot
        return [_mask_snapshot(*pair, sent_strings) for pair in zip(snapshot, others, strict=True)]
    if members := get_snapshot_fields(snapshot):
        other_members = members | (get_snapshot_fields(repeated) or {})
        masked = {
            key: {"default": compute_digest(item)}
            if classify_name(key) is NameKind.CREDENTIAL
            else _mask_snapshot(item, other_members[key], sent_strings)
            for key, item in members.items()
        }
        return {"fields": masked}
    if type(snapshot) is not str or snapshot in sent_strings:
        return snapshot
    is_generated = snapshot != repeated and redact_known_formats(snapshot) == snapshot
    return snapshot if is_generated else {"default": compute_digest(snapshot)}


def _matches_snapshot(saved: Snapshot, current: Snapshot) -> bool:
    """Return whether `saved`, which may be masked, describes the unmasked `current`."""
    if isinstance(saved, list) and isinstance(current, list):
        return len(saved) == len(current) and _matches_items(saved, current)
    saved_fields, current_fields = get_snapshot_fields(saved), get_snapshot_fields(current)
    if saved_fields and current_fields:
        return saved_fields.keys() == current_fields.keys() and all(
            _matches_snapshot(item, current_fields[key]) for key, item in saved_fields.items()
        )
    return bool(saved == current or saved == {"default": compute_digest(current)})


def _matches_items(saved: list[Snapshot], current: list[Snapshot]) -> bool:
    if all(map(_matches_snapshot, saved, current, strict=True)):
        return True
    return isinstance(current, SetItems) and all(
        any(_matches_snapshot(saved_item, item) for saved_item in saved) for item in current
    )


def _fill_input(sent: Any, saved: Snapshot, current: Snapshot) -> Any:
    """Return the decoded input `sent`, with the saved value of each default that now differs."""
    if is_wrapped(sent):
        return {key: _fill_input(item, saved, current) for key, item in sent.items()}
    if isinstance(sent, list) and isinstance(saved, list):
        return [_fill_input(*items) for items in zip(sent, saved, current, strict=True)]
    saved_fields = get_snapshot_fields(saved)
    if not isinstance(sent, dict) or saved_fields is None:
        return sent
    filled = {str(key): item for key, item in sent.items()}
    for key, saved_item in saved_fields.items():
        current_item = current["fields"].get(key)
        if key in filled:
            filled[key] = _fill_input(filled[key], saved_item, current_item)
        elif not _matches_snapshot(saved_item, current_item):
            filled[key] = _restore_default(saved_item, current_item)
    return filled


def _restore_default(saved: Snapshot, current: Snapshot) -> object:
    """Where only a digest was saved, use the current value if it matches."""
    saved_fields, current_fields = get_snapshot_fields(saved), get_snapshot_fields(current)
    if saved_fields and current_fields:
        return {key: _restore_default(item, current_fields.get(key)) for key, item in saved_fields.items()}
    value = remove_tags(current if _matches_snapshot(saved, current) else saved)
    if PLACEHOLDER in iter_strings(value):
        raise ValueError("only a digest of the default was saved")
    return value


def _count_types(arguments: Mapping[str, object]) -> Counter[type]:
    return Counter(map(type, iter_values(arguments)))


def _find_models(value: object) -> list[Any]:
    return [item for item in iter_values(value) if is_model(type(item))]


def serialize_decisions(
    call_states: list[CallState], decisions: Mapping[str, Decision]
) -> dict[str, SavedDecision]:
    """Omit a decision that has a secret or is not JSON. After loading, its call is pending again."""
    saved: dict[str, SavedDecision] = {}
    for call_state in call_states:
        decision = decisions.get(call_state.id)
        if isinstance(decision, Approve):
            has_secret = any(PLACEHOLDER in text for text in iter_strings(call_state.edit))
            if call_state.early_outcome is None and not has_secret:
                saved[call_state.id] = {"edit": call_state.edit}
        elif isinstance(decision, Answer):
            if _is_json(decision.value) and not _has_credential(decision.value):
                saved[call_state.id] = {"answer": decision.value}
        elif call_state.id in decisions:
            saved[call_state.id] = decision or False
    return saved


def _has_credential(value: object) -> bool:
    text = json.dumps(value)
    return bool(Redactor(None).redact(json.loads(text)) != json.loads(text))


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str for key in value) and all(map(_is_json, value.values()))
    if type(value) in (list, tuple):
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


def parse_decision(saved: SavedDecision) -> Decision:
    """Raises `ValueError` for an object that `serialize_decisions` does not write."""
    validate_depth(saved)
    match saved:
        case bool() | str():
            return saved
        case {"answer": value} if len(saved) == 1:
            return Answer(value)
        case {"edit": dict() | None as edit} if len(saved) == 1 and edit != {}:
            return Approve(edit)
    raise ValueError('a decision must be a boolean, a string, {"edit": object or null} or {"answer": value}')
