"""String helpers: names that the API accepts, abbreviation and digests."""

import json
import re
import unicodedata
from collections.abc import Container
lazy from base64 import b64encode
lazy from hashlib import sha256


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which UTF-8 can't encode."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def strip_accents(text: str) -> str:
    if text.isascii():
        return text
    return "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))


def to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def to_ascii_name(name: str, fallback: str = "Item", limit: int = 58) -> str:
    """Keep ASCII letters, digits, `_` and `-`. The default `limit` reserves 6 of a key's 64 for a suffix."""
    if not (name.isascii() and name.isidentifier()):
        name = re.sub(r"[^a-zA-Z0-9_-]+", "_", strip_accents(name))
    return name.strip("_")[:limit] or fallback


def make_unique_name(name: str, taken: Container[str]) -> str:
    """Return `name`, with a numeric suffix if it is in `taken`."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def abbreviate(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "..."


def get_error_message(error: BaseException) -> str:
    """Return `str(error)`, or an empty string if that raises."""
    try:
        return str(error).strip()
    except Exception:
        return ""


def compute_digest(value: object) -> str:
    """Hash JSON data. The digest is the same in every process."""
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def compute_short_digest(value: object) -> str:
    """Hash JSON data, including key order, to detect changes. Its 48 bits are not collision-resistant."""
    return b64encode(sha256(json.dumps(value).encode()).digest()[:6]).decode()
