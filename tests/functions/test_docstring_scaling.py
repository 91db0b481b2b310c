"""Docstring parsing takes linear time on pathological input."""

import time

import pytest

from toolkit._functions.docstrings import Docstring

pytestmark = pytest.mark.slow

PREFIXES = [
    "",
    "Do.\n\n```\n",
    ">>> f()\n",
    "A line that is wrapped\n",
    "Args:\n    a (",
    "Args:\n    a ",
    "Args: a (",
    "Parameters\n----------\na : ",
    ":param ",
    ":class:`",
    "Example::\n\n    ",
]
FRAGMENTS = [
    *">`()[:-*aA.<\\",
    *[" ", "\n", "a ", "a, ", "a  ", " | ", "):", ") ", ":a.", "[a](/", "[a][a.", "`a", " default", "a\n"],
    *[
        "```py\n",
        ">>> a\n",
        "A:\n",
        "a::\n",
        "A\n----\n",
        "Args:\n",
        ":rtype:\n",
        ":param a: b\n",
        "\n    a: b",
    ],
    "A:\n>>> a\n\n",
]
INPUT_LENGTH = 60_000
TIMEOUT_SECONDS = 2  # of CPU time; linear parsing takes under a tenth of this


@pytest.mark.parametrize("prefix", PREFIXES)
def test_repeated_fragment_is_parsed_within_timeout(prefix):
    for fragment in FRAGMENTS:
        text = prefix + fragment * (INPUT_LENGTH // len(fragment)) + "!x`\nend\n```"
        start_time = time.process_time()
        Docstring(text)
        assert time.process_time() - start_time < TIMEOUT_SECONDS, fragment
