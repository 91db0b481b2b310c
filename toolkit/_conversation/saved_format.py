"""The fields of a saved conversation, and the types that validate them.

The types cover the keys that are read, and allow others. Saved text must load in every later release. To add
or change a field, add a step to `migrations.py`, and a sample to `tests/fixtures/`.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal, NotRequired, Required, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    GetPydanticSchema,
    NonNegativeInt,
    PositiveInt,
    StrictBool,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic_core import core_schema
from typing_extensions import TypedDict

from toolkit._conversation.events import ReplyStatus
from toolkit._conversation.messages import Message, get_blocks
from toolkit._conversation.migrations import VERSION, migrate_fields
from toolkit._conversation.tool_definitions import DeferralMode
from toolkit._dispatch.arguments import remove_tags
from toolkit._dispatch.pending import PendingApproval, SavedDecision, parse_decision
from toolkit._text import replace_surrogates
from toolkit._types import JSONObject

FORMAT = "toolkit.conversation"
_CORRUPT = "The saved conversation is corrupt: "


def _validate_as(schema_type: object) -> GetPydanticSchema:
    """Validate against `schema_type`, but keep the original value, with its other keys and its key order."""

    def keep_original(value: object, validate: core_schema.ValidatorFunctionWrapHandler) -> object:
        validate(value)
        return value

    return GetPydanticSchema(
        lambda _, handler: core_schema.no_info_wrap_validator_function(keep_original, handler(schema_type))
    )


@with_config(extra="ignore", strict=True)
class _OpenObject(TypedDict):
    pass


class _Text(_OpenObject):
    text: str
    citations: NotRequired[list[JSONObject] | None]


class _Thinking(_OpenObject):
    thinking: str
    signature: NotRequired[str]


class _Call(_OpenObject):
    id: str
    name: str
    input: JSONObject
    caller: NotRequired[dict[str, str] | None]


class _Result(_OpenObject, total=False):
    type: Required[Literal["tool_result"]]
    tool_use_id: Required[str]
    content: str | list[_Block] | None
    is_error: bool | None
    status: str | None


class _Media(_OpenObject, total=False):
    source: JSONObject


class _Compaction(_OpenObject, total=False):
    content: str | None
    tool_changes: list[_Block] | None


class _ToolChange(_OpenObject):
    tool: JSONObject


class _Other(_OpenObject, total=False):
    type: Required[str]
    id: str | None
    tool_use_id: str


# A tag is a block's type in brackets, since error messages omit the path segments that contain one.
_BLOCK_CLASSES = {
    "[text]": _Text,
    "[thinking]": _Thinking,
    "[tool_use]": _Call,
    "[server_tool_use]": _Call,
    "[mcp_tool_use]": _Call,
    "[tool_result]": _Result,
    "[image]": _Media,
    "[document]": _Media,
    "[compaction]": _Compaction,
    "[tool_addition]": _ToolChange,
    "[tool_removal]": _ToolChange,
    "[other]": _Other,
}


def _get_tag(block: object) -> str:
    tag = f"[{isinstance(block, dict) and block.get('type')}]"
    return tag if tag in _BLOCK_CLASSES else "[other]"


def _build_block_schema(_: object, handler: Any) -> core_schema.CoreSchema:
    choices = {tag: handler.generate_schema(cls) for tag, cls in _BLOCK_CLASSES.items()}
    return core_schema.tagged_union_schema(choices, _get_tag)


type _Block = Annotated[JSONObject, GetPydanticSchema(_build_block_schema)]


class _Message(_OpenObject):
    role: Literal["user", "assistant", "system"]
    content: list[_Block] | str


class _ServerTool(_OpenObject):
    type: str
    name: NotRequired[str]


class _ToolChoice(_OpenObject):
    type: Literal["auto", "any", "tool", "none"]
    name: NotRequired[str]


class Parameters(_OpenObject, total=False):
    """The request parameters that are saved. The others hold credentials or apply to a single request."""

    model: Required[str]
    max_tokens: Required[int]
    system: list[_Block] | str
    thinking: JSONObject
    output_config: JSONObject
    tool_choice: _ToolChoice | str
    stop_sequences: list[str]
    context_management: JSONObject
    betas: list[str]
    inference_geo: str
    service_tier: str
    speed: str
    cache_control: JSONObject
    container: JSONObject | str | None
    billing_policy: JSONObject
    user_profile_id: str
    workspace_id: str
    fallbacks: list[JSONObject] | str
    metadata: JSONObject
    resumption: JSONObject
    server_timeout_minutes: int


class _Usage(_OpenObject, total=False):
    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int
    cache_creation: dict[str, int]
    output_tokens_details: dict[str, int]
    server_tool_use: dict[str, int]


@with_config(extra="forbid", strict=False)  # so that it loads from a dict
@dataclass(slots=True)
class CallRecord:
    """A call's outcome. It outlasts the text of the result, which may be omitted."""

    ran: StrictBool | None = True
    edit: JSONObject | None = None
    from_user: StrictBool = False
    # How to query the journal for an unknown outcome. With "claim", a missing entry means that it never ran.
    journal_query: Literal["recall", "claim"] | None = None
    day: int = 0  # with "claim": when it was recorded, in days since 1970


type _ValidMessage = Annotated[Message, _validate_as(_Message)]
MESSAGE_ADAPTER = TypeAdapter[Message](_ValidMessage, config={"defer_build": True})
type _ValidDecision = Annotated[
    SavedDecision, _validate_as(Annotated[SavedDecision, AfterValidator(parse_decision)])
]


class SavedState(BaseModel, extra="forbid", strict=True, defer_build=True):
    parameters: Annotated[JSONObject, _validate_as(Parameters)]
    max_turns: PositiveInt
    max_total_tokens: PositiveInt | None = None
    cache: bool

    messages: list[_ValidMessage]
    internal_indexes: list[int] = []  # of the messages that the library wrote
    queued: list[_ValidMessage] = []  # user messages that can't be appended yet
    queued_internal_indexes: list[int] = []
    untrusted: bool = False

    # By message index: the messages that are sent instead. An empty list omits the message.
    replacements: dict[str, list[_ValidMessage]] = {}
    # Messages before this index are formatted as text when sent. Their calls and results stay editable.
    text_end: NonNegativeInt = 0
    paused: bool = False  # the server continues the last assistant turn
    container: str | None = None

    # By call id. `invalid_inputs` has the raw text of the last turn's inputs that are not valid JSON.
    invalid_inputs: dict[str, str] = {}
    pending: dict[str, PendingApproval] = {}
    decisions: dict[str, _ValidDecision] = {}
    call_records: dict[str, CallRecord] = {}
    context_keys: list[str] = []  # that the suspended turn has read
    late_results: list[Annotated[JSONObject, _validate_as(_Result)]] = []  # of background calls, not yet sent

    choice: Annotated[JSONObject, _validate_as(_ToolChoice)] | None = None  # of the latest `send`
    # Whether the API ("forced") or a prompt ("asked") enforces `choice`, until Claude makes the call.
    choice_enforcement: Literal["no", "forced", "asked"] = "no"
    forced_tools: list[str] = []  # ever named by `choice`, and therefore not deferred
    tools: dict[str, str | None] = {}  # by name: the digest of the definition last sent, or None
    server_tools: dict[str, Annotated[JSONObject, _validate_as(_ServerTool)]] = {}
    tools_digest: str | None = None  # of all definitions last sent
    deferral_mode: DeferralMode | None = None  # selected at the first `send`
    max_strict_tools: NonNegativeInt | None = None
    is_background_disabled: bool = False  # after the API rejected it

    notes: list[str] = []  # for the next reply
    rejected_until: int = 0  # the message count at the last rejection
    usage: Annotated[JSONObject, _validate_as(_Usage)] = {}
    context_tokens: int = 0
    status: ReplyStatus | None = None

    def configure(self, **fields: object) -> None:
        """Set values that the application provides. They are validated, so that the saved text loads."""
        with convert_validation_error():
            for name, value in fields.items():
                self.__pydantic_validator__.validate_assignment(self, name, value)

    def to_json(self, encoder: MessageEncoder) -> str:
        fields = {"format": FORMAT, "version": VERSION, **vars(self)}
        del fields["messages"]
        return f'{_encode_json(fields)[:-1]}, "messages": [{encoder.encode_items(self.messages)}]}}'

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        fields = _parse_json(text)
        try:
            with convert_validation_error(_CORRUPT):
                state = cls.model_validate(migrate_fields(fields, MESSAGE_ADAPTER))
            remove_tags([approval.arguments for approval in state.pending.values()])
        except (TypeError, LookupError, AttributeError) as error:
            raise ValueError(f"{_CORRUPT}a field is missing or has the wrong type ({error!r}).") from None
        # A missing field must not get its default: `untrusted` would then be false.
        if missing := cls.model_fields.keys() - state.model_fields_set:
            raise ValueError(f"{_CORRUPT}{min(missing)} is missing.")
        if state.pending.keys() - {call["id"] for call in state.unanswered_calls}:
            raise ValueError(f"{_CORRUPT}pending has an id that is not a call of the last message.")
        return state

    @property
    def unanswered_calls(self) -> list[JSONObject]:
        last = [message for message in self.messages[-1:] if message["role"] == "assistant"]
        return get_blocks(last, "tool_use")


class MessageEncoder:
    """Encodes only the messages that were appended since the last call. Thread-safe.

    The application can mutate a message through `chat.messages`. So the cached text is validated against
    messages that are decoded from it, which nothing else references.
    """

    # The encoded chunks, and the decoded messages of all chunks but the last.
    _cache: tuple[list[str], list[Message]] = ([""], [])

    def encode_items(self, messages: list[Message]) -> str:
        """Return the items of a JSON array. The last is not cached, since a snapshot's may change."""
        chunks, decoded = self._cache
        decoded = decoded + json.loads(f"[{chunks[-1]}]")
        earlier = messages[:-1]
        if earlier[: len(decoded)] != decoded:
            chunks, decoded = [], []
        chunks = [*filter(None, chunks), _encode_items(earlier[len(decoded) :])]
        self._cache = chunks, decoded
        return ", ".join(filter(None, [*chunks, _encode_items(messages[-1:])]))


def _encode_items(values: list[Message]) -> str:
    return _encode_json(values)[1:-1]


def _encode_json(value: object) -> str:
    return replace_surrogates(json.dumps(value, ensure_ascii=False, default=asdict))


def _parse_json(text: str | bytes) -> JSONObject:
    try:
        fields = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{_CORRUPT}it is not valid JSON ({error}).") from None
    if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
        raise ValueError("This is not a saved conversation, or it is corrupt. Pass the text from to_json().")
    return fields


@contextmanager
def convert_validation_error(prefix: str = "") -> Iterator[None]:
    """Raise a `ValueError` with only the most specific error, and without the input."""
    try:
        yield
    except ValidationError as error:
        detail = max(error.errors(), key=lambda detail: len(detail["loc"]))
        path = [segment for segment in map(str, detail["loc"]) if "[" not in segment]  # without union labels
        raise ValueError(f"{prefix}{'.'.join(path)}: {detail['msg']}") from None
