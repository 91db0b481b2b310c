"""Recovery from rejected images, documents and files."""

import json

import anthropic
import pytest
from support.recovery import dump_last_messages

from toolkit import Image
from toolkit.testing import call, error


def picture(name: str):
    return [f"About {name}", Image(url=f"https://example.com/{name}.png")]


PROMPT_BLOCK = {"type": "text", "text": "Read these."}


def make_document(id):
    return {"type": "document", "source": {"type": "file", "file_id": id}, "citations": {"enabled": True}}


def make_cited_text(*numbers):
    citations = [{"type": "char_location", "document_index": n, "cited_text": f"from {n}"} for n in numbers]
    return {"type": "text", "text": "So it says.", "citations": citations}


def get_citations(harness):
    [text] = harness.fake.requests[-1]["messages"][1]["content"]
    return [(item["cited_text"], item["document_index"]) for item in text.get("citations", ())]


@pytest.mark.parametrize("is_delayed", [False, True])
def test_only_unreachable_image_is_omitted(harness, is_delayed):
    harness.start([call("picture", name="dead"), call("picture", name="alive")], *"ABCD", tools=[picture])
    for _ in range(3 * is_delayed):
        harness.send()
    harness.fake.dead_urls.add("https://example.com/dead.png")
    assert "image" in harness.send().notes[0]
    assert len(harness.fake.refusals) == 1
    assert "dead.png" not in dump_last_messages(harness)
    assert "alive.png" in dump_last_messages(harness)
    assert "About dead" in dump_last_messages(harness)


def test_error_code_selects_rule_regardless_of_message(harness):
    rejection = error(
        400, "Nope", error_code="media_processing_failed", paths=["messages.2.content.0.content.1"]
    )
    harness.start([call("picture", name="a"), call("picture", name="b")], rejection, "Done.", tools=[picture])
    assert harness.send().text == "Done."
    assert "a.png" not in dump_last_messages(harness)
    assert "b.png" in dump_last_messages(harness)


def test_expired_file_is_omitted_with_its_citations(harness):
    harness.start(make_cited_text(0, 1, 2), "Next.").send(
        [*map(make_document, ["file_a", "file_b", "file_c"]), PROMPT_BLOCK]
    )
    harness.fake.expired_files.add("file_b")
    assert harness.send().text == "Next."
    assert len(harness.fake.refusals) == 1
    assert "file_b" not in dump_last_messages(harness)
    assert get_citations(harness) == [("from 0", 0), ("from 2", 1)]


@pytest.mark.parametrize(
    "rejection", [error(404, "File not found: file_a"), error(404, "Gone.", error_code="file_expired")]
)
def test_missing_file_is_identified_by_message_or_code(harness, rejection):
    harness.start(make_cited_text(0), rejection, "Next.").send(
        [make_document("file_a"), make_document("file_ab"), PROMPT_BLOCK]
    )
    assert harness.send().text == "Next."
    assert get_citations(harness) == []
    assert '"file_a"' not in dump_last_messages(harness)
    assert "file_ab" in dump_last_messages(harness)


def test_image_limit_omits_oldest_images(harness):
    def take_photos(first: int):
        return [Image(url=f"https://example.com/{n}.png") for n in range(first, first + 17)]

    harness.start(*[call("take_photos", first=n) for n in range(0, 102, 17)], "Done.", tools=[take_photos])
    assert harness.send().text == "Done."
    assert len(harness.fake.refusals) == 1
    assert "/0.png" not in dump_last_messages(harness)
    assert all(f"/{n}.png" in dump_last_messages(harness) for n in range(50, 102))


def test_page_limit_omits_document_and_keeps_image(harness):
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    too_long = error(400, "Too much media: 700 document pages + 1 images > 600")
    harness.start("Seen.", too_long, "Fine.").send([image, PROMPT_BLOCK])
    assert harness.send([make_document("file_long"), PROMPT_BLOCK]).text == "Fine."
    assert "a.png" in dump_last_messages(harness)
    assert "file_long" not in dump_last_messages(harness)


URL_IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
URL_ERRORS = [
    error(403, "URL sources are off.", error_code="organization_media_urls_disabled"),
    error(400, "The organization has disabled this.", error_code="organization_url_fetch_disabled"),
]


@pytest.mark.parametrize("url_error", URL_ERRORS)
def test_disabled_url_sources_omit_only_url_blocks(harness, url_error):
    def reject_urls(request):
        return url_error if "https://" in json.dumps(request["messages"]) else "Fine."

    url_document = {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}
    nested_url = {"type": "document", "source": {"type": "content", "content": [URL_IMAGE]}}
    harness.start(call("picture", name="b"), "Seen.", *[reject_urls] * 3, tools=[picture])
    harness.send([URL_IMAGE, url_document, nested_url, make_document("file_a"), PROMPT_BLOCK])
    assert "left out" in harness.send().notes[0]
    assert harness.send().text == "Fine."
    assert "file_a" in dump_last_messages(harness)
    assert "About b" in dump_last_messages(harness)


def test_disabled_url_fetch_without_url_blocks_raises_and_keeps_prompt(harness):
    harness.start(URL_ERRORS[1], "Fine.")
    with pytest.raises(anthropic.BadRequestError):
        harness.send("Fetch the page")
    assert harness.resume().notes == []
    assert "Fetch the page" in dump_last_messages(harness)


def test_download_error_without_a_path_omits_the_newest_url_block(harness):
    images = [{"type": "image", "source": {"type": "url", "url": f"https://example.com/{n}"}} for n in "ab"]
    harness.start("One.", "Two.", error(400, "Unable to download the file."), "Three.")
    for image in images:
        harness.send(image)
    assert harness.send(make_document("file_1")).text == "Three."
    assert [message["content"][0]["type"] for message in harness.fake.requests[-1]["messages"][::2]] == [
        "image",
        "text",
        "document",
    ]
