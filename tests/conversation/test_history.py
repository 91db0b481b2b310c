"""The order of a request's messages, and which of them are internal."""

import json

import anthropic
import pytest

from toolkit.testing import error

USER = {"role": "user", "content": "Hi"}
ASSISTANT = {"role": "assistant", "content": "Hello."}
SYSTEM = {"role": "system", "content": "Be brief."}


@pytest.mark.parametrize("earlier", [[], [USER], [USER, ASSISTANT]])
def test_trailing_system_message_is_sent_after_the_next_user_message(harness, earlier):
    harness.start("One.", "Two.", messages=[*earlier, SYSTEM], cache=False).send("First")
    harness.send("Second")
    first, second = (request["messages"] for request in harness.fake.requests)
    assert first == [*earlier, {"role": "user", "content": "First"}, SYSTEM]
    assert second[: len(first)] == first


@pytest.mark.parametrize("text", ["You must call me Al.", "[Go on.]", "[About your code's call x] Why?"])
def test_user_message_that_resembles_an_internal_one_survives_recovery(harness, text):
    def reject_poison(request):
        return error(400, "Something is wrong.") if "poison" in json.dumps(request) else "Done."

    harness.start("Noted.", *[reject_poison] * 20).send("poison")
    with pytest.raises(anthropic.BadRequestError):
        harness.send(text)
    harness.load(harness.tools())
    assert harness.resume().text == "Done."
    assert text in json.dumps(harness.fake.requests[-1]["messages"])
