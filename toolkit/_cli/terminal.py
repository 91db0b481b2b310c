"""Terminal output. Control characters are escaped, so text from a model or a tool can't move the cursor."""

import json
import logging
import os
import re
import shutil
import sys
from typing import TextIO

STDOUT = sys.stdout
"""The command's own output. While it runs, `sys.stdout` is redirected to stderr."""

BOLD = 1
DIM = 2
RED = 31
GREEN = 32
YELLOW = 33

# Controls other than tab and newline, direction overrides, invisible tags, and lone surrogates.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)


class UsageError(Exception):
    """Invalid command-line arguments. The message is printed without a traceback."""


def escape_control_characters(text: str) -> str:
    """Use JSON escapes, so that JSON text keeps its value."""
    return _CONTROL_CHARACTERS.sub(lambda match: json.dumps(match[0])[1:-1], text)


def print_text(text: str = "", style: int = 0, *, end: str = "\n", file: TextIO = STDOUT) -> None:
    text = escape_control_characters(text)
    if style and file.isatty() and not os.getenv("NO_COLOR"):
        text = f"\x1b[{style}m{text}\x1b[0m"
    print(text, end=end, file=file, flush=True)


def print_status(text: str = "") -> None:
    """Overwrite the current line of a terminal with `text`, which must have no newline."""
    text = escape_control_characters(text)
    max_chars = shutil.get_terminal_size().columns - 1
    if not text.isascii():
        max_chars //= 2  # some characters are twice as wide
    print(f"\r\x1b[K{text[:max_chars]}", end="", file=STDOUT, flush=True)


def print_json(value: object) -> None:
    print_text(json.dumps(value, indent=2, ensure_ascii=False))


class EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))
