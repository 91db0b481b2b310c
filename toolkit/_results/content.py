"""Results that are content blocks and not text. They are never guessed from a value's shape."""

import io
import os
import re
from binascii import b2a_base64
from collections.abc import Callable, Iterable, Mapping

MAX_IMAGE_BYTES = 7_500_000  # the API's 10 MB, before base64
MAX_PDF_BYTES = 20_000_000  # as base64, it leaves room in a request of 32 MB
_IMAGE_TYPES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF.{4}WEBP",
}


class Content:
    """Raw content blocks, sent as the result."""

    def __init__(self, blocks: Iterable[Mapping[str, object]]) -> None:
        self.blocks = [dict(block) for block in blocks]


class Image(Content):
    """A PNG, JPEG, GIF or WebP, from its bytes, a `Path` or a URL."""

    def __init__(self, data: bytes | os.PathLike[str] | None = None, *, url: str | None = None) -> None:
        if url is not None:
            source = {"type": "url", "url": url}
        else:
            raw = _read_bytes(data)
            media_types = [name for name, magic in _IMAGE_TYPES.items() if re.match(magic, raw, re.DOTALL)]
            if not media_types:
                raise ValueError("An Image must be a PNG, JPEG, GIF or WebP.")
            source = _to_base64_source(raw, media_types[0], MAX_IMAGE_BYTES)
        super().__init__([{"type": "image", "source": source}])


class Document(Content):
    """A PDF from its bytes, a `Path` or a URL; or plain text, from a string."""

    def __init__(
        self,
        data: bytes | str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        title: str | None = None,
    ) -> None:
        if url is not None:
            source = {"type": "url", "url": url}
        elif isinstance(data, str):
            source = {"type": "text", "media_type": "text/plain", "data": data}
        else:
            raw = _read_bytes(data)
            if b"%PDF-" not in raw[:1024]:
                raise ValueError("A Document must be a PDF, or text given as a string.")
            source = _to_base64_source(raw, "application/pdf", MAX_PDF_BYTES)
        super().__init__([{"type": "document", "source": source}])
        if title:
            self.blocks[0]["title"] = title


def _read_bytes(data: object) -> bytes:
    if isinstance(data, os.PathLike):
        with open(data, "rb") as file:
            return file.read(MAX_PDF_BYTES + 1)
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"Give bytes, a pathlib.Path or url=, not {type(data).__name__}.")
    return bytes(data)


def _to_base64_source(raw: bytes, media_type: str, limit: int) -> dict[str, str]:
    if len(raw) > limit:
        raise ValueError(f"The API takes no {media_type} of more than {limit:,} bytes.")
    return {"type": "base64", "media_type": media_type, "data": b2a_base64(raw, newline=False).decode()}


def create_png(save: Callable[..., object]) -> Image:
    """Return the image that `save`, a library's method for writing a file, produces."""
    buffer = io.BytesIO()
    save(buffer, format="png")
    return Image(buffer.getvalue())
