import anthropic
import pytest
from support.calls import MODEL
from support.fake_api import ExtendedFakeClaude

from toolkit import Conversation
from toolkit.testing import FakeClaude, search

HELLO = [{"role": "user", "content": "Hello"}]


def make_reply_request(*blocks):
    assistant_message = {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {}}],
    }
    return {"messages": [*HELLO, assistant_message, {"role": "user", "content": list(blocks)}]}


def make_strict_request(member):
    schema = {"type": "object", "properties": {"x": member}, "additionalProperties": False}
    return {"tools": [{"name": "f", "input_schema": schema, "strict": True}]}


RESULT, TEXT = {"type": "tool_result", "tool_use_id": "t", "content": "ok"}, {"type": "text", "text": "Hi"}
IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
PLAIN = {"name": "f", "input_schema": {"type": "object"}}
DEFERRED = PLAIN | {"defer_loading": True}
SEARCH = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
FIVE_MINUTES = {"cache_control": {"type": "ephemeral"}}
ONE_HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (make_reply_request(TEXT), "without `tool_result`"),
        (make_reply_request(TEXT, RESULT), "without `tool_result`"),
        (make_reply_request(RESULT, RESULT), "single result"),
        ({"messages": [*HELLO, {"role": "assistant", "content": "Well,"}]}, "prefill"),
        ({"tools": [{"name": "a b", "input_schema": {"type": "object"}}]}, "should match pattern"),
        (make_strict_request({"type": "integer", "minimum": 1}), "'minimum' is not supported"),
        (make_strict_request({"type": "object"}), "must be explicitly set"),
        (make_strict_request({}), "Empty schema"),
        (make_reply_request(RESULT, TEXT | {"text": " "}), "must be non-empty"),
        (make_reply_request(RESULT | {"content": []}), "a string or a list of blocks"),
        (make_reply_request(RESULT | {"content": [{"type": "audio"}]}), "expected tags"),
        (make_reply_request(RESULT | {"content": ["a row"]}), "should be a block"),
        (make_reply_request(RESULT | {"content": [1]}), "should be a block"),
        (make_reply_request(RESULT | {"content": [{"id": 1}]}), "should be a block"),
        (make_reply_request(RESULT | {"content": [TEXT | {"text": 12}]}), "valid string"),
        (make_reply_request(RESULT, {"type": "text"}), "valid string"),
        ({"messages": [{"role": "user", "content": RESULT}]}, "should be a block"),
        ({"tools": [PLAIN | {"input_schema": {"type": "object", "properties": {"a b": {}}}}]}, "keys"),
        (make_reply_request(RESULT | {"content": [IMAGE] * 101}), "Too much media"),
        (make_reply_request(RESULT, RESULT | {"tool_use_id": "other"}), "unexpected `tool_use_id`"),
        ({"system": [TEXT | FIVE_MINUTES] * 4, **FIVE_MINUTES}, "maximum of 4"),
        ({"tools": [PLAIN | FIVE_MINUTES], "system": [TEXT | ONE_HOUR]}, "must not come after"),
        ({"system": [TEXT | FIVE_MINUTES], **ONE_HOUR}, "must not come after"),
        ({"tools": [SEARCH, DEFERRED | FIVE_MINUTES]}, "cannot use prompt caching"),
        ({"tools": [SEARCH, DEFERRED], "model": "claude-opus-4-1-x"}, "does not support tool types"),
        ({"tools": [SEARCH], "extra_body": {"anthropic_version": "bedrock-2023-05-31"}}, "BM25"),
        ({"tools": [PLAIN, PLAIN]}, "must be unique"),
        ({"tools": [PLAIN | {"defer_loading": True}]}, "All tools cannot be deferred"),
        ({"tools": [PLAIN | {"input_schema": {"type": "array"}}]}, "should be 'object'"),
        ({"tools": [PLAIN | {"input_schema": {"type": "object", "anyOf": []}}]}, "at the top level"),
        (
            make_strict_request({"type": "array", "items": {"type": "string"}, "minItems": 2}),
            "'minItems' is not",
        ),
        (make_strict_request({"type": "string", "format": "binary"}), "'format' is not"),
        (make_strict_request({"type": "string", "pattern": "a(?=b)"}), "Unsupported regex"),
        (make_strict_request({"$ref": "#/$defs/Nothing"}), "unresolved reference"),
        (
            make_strict_request({"type": "string"}) | {"tool_choice": {"type": "any"}},
            "not supported for this model",
        ),
    ],
)
def test_invalid_request_is_rejected_with_400(overrides, message):
    assert_rejected(FakeClaude("Hi"), overrides, message)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (make_reply_request(RESULT | {"content": "", "is_error": True}), "cannot be empty"),
        (make_reply_request(RESULT | {"content": [IMAGE], "is_error": True}), "must be type `text`"),
        (make_reply_request(RESULT | {"content": [TEXT | {"cache_control": {}}]}), "cache_control may not"),
        (make_reply_request(RESULT | {"status": "running"}), "needs an entry for the wait tool"),
        ({"system": [TEXT | FIVE_MINUTES | {"text": ""}]}, "empty text blocks"),
    ],
)
def test_extended_fake_rejects_request_that_violates_an_internal_rule(overrides, message):
    assert_rejected(ExtendedFakeClaude("Hi"), overrides, message)


def assert_rejected(fake, overrides, message):
    with pytest.raises(anthropic.BadRequestError, match=message):
        fake.client.messages.create(**{"model": MODEL, "max_tokens": 9, "messages": HELLO} | overrides)
    assert len(fake.script) == 1
    assert len(fake.refusals) == 1


def test_compaction_block_with_null_signature_is_accepted():
    summary = {"role": "assistant", "content": [{"type": "compaction", "content": "Hi", "signature": None}]}
    client = FakeClaude("Done.").client
    message = client.messages.create(model=MODEL, max_tokens=9, messages=[*HELLO, summary, *HELLO])
    assert message.content[0].text == "Done."


def test_request_after_last_step_raises_status_error():
    with pytest.raises(anthropic.APIStatusError, match="no scripted reply left"):
        Conversation(FakeClaude().client, [], model=MODEL).send("Hi")


def test_scripted_search_finds_only_deferred_tools():
    client = FakeClaude(search("f", "missing")).client
    message = client.messages.create(model=MODEL, max_tokens=9, messages=HELLO, tools=[SEARCH, DEFERRED])
    search_call, result = message.content
    assert result.tool_use_id == search_call.id
    assert [reference.tool_name for reference in result.content.tool_references] == ["f"]


def test_scripted_search_is_skipped_without_search_tool():
    client = FakeClaude([search("f"), "Hi"]).client
    message = client.messages.create(model=MODEL, max_tokens=9, messages=HELLO, tools=[PLAIN])
    assert [block.type for block in message.content] == ["text"]
