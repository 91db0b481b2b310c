"""Files, generators and images as results."""

import io
import itertools
import re

from support.calls import call_tool
from support.results import (
    PNG,
    encode_text,
)

from toolkit import Image, ToolError


def test_bytes_generator_becomes_an_array_and_file_becomes_its_content():
    assert encode_text(iter([b"user:1", "user:zoé".encode()])) == '["user:1","user:zoé"]'
    assert encode_text(io.BytesIO("é€ and more".encode())) == "é€ and more"


def test_truncated_file_keeps_its_prefix_and_suffix(tmp_path):
    (tmp_path / "log").write_text("start" + "." * 100_000 + "end")
    for mode in ("r", "rb"):
        with open(tmp_path / "log", mode) as file:
            assert re.fullmatch(
                r"start\.+\n.* of 100,008 .*\n\.+end", encode_text(file, max_result_chars=1000)
            )


def test_images_are_sent_from_any_position_in_the_result():
    images = [Image(PNG + bytes(100_000)) for _ in range(5)]
    assert [block["type"] for block in encode_text(iter(images))] == ["image"] * 5
    text, image = encode_text({"chart": images[0]})
    assert text["text"] == '{"chart":"[attachment 1, which follows]"}'
    assert image["type"] == "image"
    *blocks, note = encode_text(itertools.repeat(Image(PNG)))
    assert len(blocks) == 100
    assert "stopped unfinished" in note["text"]


def test_generator_exception_is_reported_as_a_tool_failure():
    def iter_rows():
        yield 1
        raise ToolError("No more.")

    assert call_tool(lambda: {"rows": iter_rows()}, {}, name="f").content == "No more."
