"""Removes from a docstring's text what only a Python programmer can use, and keeps every sentence.

    Cancel an :class:`~shop.Order` that           Cancel an Order that hasn't shipped.
    hasn't shipped.
                                                  Warning: There is no undo.
    .. warning::
        There is no undo.

    Example:
        >>> cancel(7)

Every pattern runs in linear time. Most are compiled on first use, since most descriptions are one plain line.
"""

import re
from collections.abc import Callable
from functools import cache
from itertools import groupby

# A lookup is several times faster than in the cache of `re`.
_compile: Callable[[str], re.Pattern[str]] = cache(re.compile)

_COLON_HEADING = r" *+(?:[*:]*+[A-Z][\w']*+(?: \w++)?[*:]++|\.\. \w++::(?: Example\w*+)?)$"
_SECTION_HEADING = r" *+(?:[A-Z].{,40}\n|#++ \S++(?: \S++)?$)"

_DIRECTIVE = r"(?m)^( *+)\.\. ([a-z]++) ?::( ++[\d.]+\b)?(?:\n(?=\n ++\S))?"
_DIRECTIVE_LABELS = {
    "deprecated": "Deprecated in",
    "seealso": "See also",
    "versionadded": "Added in",
    "versionchanged": "Changed in",
}
# A double colon, or an underline that is not part of a table.
_COLON_EQUIVALENT = r"(?m)(?<=\w)(?:::$|(?<!  \w)\n *+-{4,}+$(?!\n.*\S  ++\S))"

_MIN_WRAPPED_LENGTH = 50
_LIST_ITEM = (
    r" *+(?:[-*+•>$] |\(?(?:\d++|[a-zA-Z#])[.)] "  # a bullet, prompt or number
    r"|:\w[^:`]*+:(?: |$)|\.\. "  # a field or directive
    r"|[\w.`'\"*]++(?: \(.*\))?(?: ?:(?: |$)| (?:--?|[-=]>|=|—) )"  # `name: text`, `name - text`
    r"|[A-Z]\w*+ \w++:$|[]})])"  # a heading or closing bracket
)
_PREFORMATTED = (
    r" *+(?:[|#]|[-=~^+ ]*+$|.*+(?:\n|(?<=[{[(\\]))"  # a row, heading, rule or open bracket
    r"|(?=.* [ |]).*?(?:[^\s.!?]   |[^\s.:;,!?)]  \S.*\S  | \| .* \| ))"  # columns
)

_LINK = (
    r"(?=[:`[])(?:(?<![\w`])(?::[\w.+-]++){1,3}:`(?P<role>[^`]++)`"  # :class:`~shop.Order`
    r"|(?<![\w`])`(?P<link>[^`]++)`__?(?!\w)"  # `the guide <https://example.com>`_
    # A quoted link is a literal value, except in a cross-reference: see "[the guide](https://example.com)".
    r"|(?:(?<![\w!\"'\]])|(?<=[Ss]ee \"))"
    r"\[(?P<label>[^][]++)\]"  # [the guide](https://example.com), [`find`][shop.find]
    r"(?:\((?:https?:|[#./])(?:[^()\s]|\([^()\s]*+\))*+\)|\[\w++\.[\w.]++\])"
    r"|(?<!`)(?P<ticks>`++)[^`]++(?P=ticks))"  # inline code, which contains no markup
)


def clean_prose(text: str, keep_python: bool = False) -> str:
    """Return the description for `text`, which is already dedented."""
    if not (_compile(r"\n|`|\]\(").search(text) or text.startswith((">", ":", "."))):
        return text
    lines = _group_blocks(split_lines(text), keep_python)
    parts: list[str] = []
    for line_type, group in groupby(_remove_empty_headings(lines), type):
        part = "\n".join(group)
        parts.append(part if line_type is CodeBlock else _simplify_markup(part))
    return "\n".join(parts).strip()


def remove_link_targets(text: str) -> str:
    """Replace each Markdown or reStructuredText link or cross-reference with its label."""
    return _compile(_LINK).sub(_get_link_label, text)


def _get_link_label(match: re.Match[str]) -> str:
    content = match["role"] or match["link"]
    if not content:
        return match["label"] or match[0]
    label, bracket, target = content.rpartition("<")
    if bracket and re.fullmatch(r"[^>\s][^>]*+>", target):
        return label.rstrip() or target[:-1]
    if content.startswith("~"):  # Sphinx shows only the last component
        return content[1:].rpartition(".")[2]
    return content.removeprefix("!").removeprefix(".")


def _remove_empty_headings(lines: list[str]) -> list[str]:
    """Remove the headings whose whole content was removed, and repeated blank lines."""
    kept_lines = [""]
    next_line = ""
    precedes_removed = False
    for line in reversed(lines):
        if line is REMOVED or (precedes_removed and _is_empty_heading(line, next_line)):
            precedes_removed = True
            line = ""
        if line:
            next_line = line
            precedes_removed = False
        if line or kept_lines[-1]:
            kept_lines.append(line)
    return kept_lines[::-1]


def _is_empty_heading(line: str, next_line: str) -> bool:
    if _compile(_SECTION_HEADING).match(line):
        return not next_line or bool(_compile(_SECTION_HEADING).match(next_line))
    return bool(_compile(_COLON_HEADING).match(line)) and get_indent(next_line) <= get_indent(line)


def _simplify_markup(text: str) -> str:
    # The substring tests are much faster than a pattern that does not match.
    if ".. " in text:
        text = _compile(_DIRECTIVE).sub(_format_directive, text)
    text = _unwrap_lines(split_lines(text))
    if "`" in text or "]" in text:
        text = remove_link_targets(text)
    if "::" in text or "----" in text:
        text = _compile(_COLON_EQUIVALENT).sub(":", text)
    return text


def _format_directive(match: re.Match[str]) -> str:
    indent, name, version = match.groups()
    label = _DIRECTIVE_LABELS.get(name, name.capitalize())
    if version:
        return f"{indent}{label}{version}:"
    return f"{indent}{label.removesuffix(' in')}:"


def _unwrap_lines(lines: list[str]) -> str:
    """Join hard-wrapped lines. Iterates in reverse, to know whether a line leads to the end of a sentence."""
    parts = []
    last_line = lines[-1]
    for index in range(len(lines) - 1, 0, -1):
        line = lines[index]
        previous_line = lines[index - 1]
        ends_sentence = last_line.endswith((".", "!", "?", ":"))
        if _is_continuation(previous_line, line, ends_sentence, is_summary=index == 1):
            parts.append(" " + line.lstrip())
        else:
            parts.append("\n" + line)
            last_line = previous_line
    return lines[0] + "".join(reversed(parts))


def _is_continuation(previous_line: str, line: str, ends_sentence: bool, is_summary: bool) -> bool:
    """Short lines that do not end a sentence may be a list, so they are not joined."""
    if not (previous_line and line) or _compile(_LIST_ITEM).match(line):
        return False
    if any(map(_compile(_PREFORMATTED).match, (previous_line, line))):
        return False
    indent_change = get_indent(line) - get_indent(previous_line)
    opens_item = indent_change > 0 and (
        previous_line.endswith(":") or _compile(_LIST_ITEM).match(previous_line)
    )
    if indent_change and not opens_item:
        return False
    if len(previous_line) >= _MIN_WRAPPED_LENGTH:
        return True
    if previous_line.endswith((".", ",", ":")):
        return ends_sentence
    is_capitalized = line.lstrip()[0].isupper()
    return not is_capitalized and (is_summary or (ends_sentence and " " in previous_line.strip()))


# Finds the code blocks of a docstring, and removes those that are marked as Python.
#
# A doctest prompt marks Python, as does the language tag of a fence or directive. Unmarked code is kept,
# since `rate(errors[5m])` is valid Python but may be an example of a tool's input.


class CodeBlock(str):
    """Lines that are sent verbatim."""


REMOVED = CodeBlock()  # replaces a removed block, so that a heading that became empty can be found

_BLOCK_START = (
    r" *+(?:(?P<doctest>>>>(?: .*)?)|(?P<fence>`{3,}+)[^`]*+"
    r"|(?P<directive>\.\. (?:code|code-block|sourcecode|math|parsed-literal|doctest|ipython|test\w+) ?::.*)"
    r"|(?P<literal>(?!\.\. ).*::)|(?P<click>\x08)"
    r"|(?P<return_type>:rtype:.*)|(?P<version>(?:\.\. |:)versionadded ?:++ *+\S*+))$"
)
_PYTHON_MARKER = (
    r"(?i)\s*+(?:>>>\s|\.\. (?:doctest|ipython|test)"
    r"|(?:`{3,}+|\.\. [\w-]++ ?::) *+(?:(?:i?python3?|py3?|pycon)\b|\n\s*+>>>\s))"
)
# A blank line ends a doctest's output. Authors omit it, so a sentence, field, item or heading does too.
_PROSE = (
    r" *+(?:[A-Z]++[a-z]*+,?(?: [a-z`]\S*+){3}|[A-Z][a-z]*+,? \w.*\.$|:\w|.*+\n *+---"
    r"|(?:[-*]|\d++\.|\.\.) [A-Za-z`]|(?i:notes?|warning|caution|important|returns?|raises|yields):)"
)


def _group_blocks(lines: list[str], keep_python: bool) -> list[str]:
    """Return `lines` with each code block as one `CodeBlock`, and `REMOVED` for Python and metadata."""
    grouped: list[str] = []
    end = 0
    for index, line in enumerate(lines):
        if index < end:
            continue
        match = _compile(_BLOCK_START).match(line)
        if not match or match["literal"]:
            grouped.append(line)
        if not match:
            continue
        end = _find_block_end(lines, index, match)
        if match["version"] and end > index + 1:  # the prose under it is kept
            grouped.append(line)
            end = index
            continue
        # Click's marker for a paragraph that must not be rewrapped is not itself sent.
        code = "\n".join(lines[index + bool(match["literal"] or match["click"]) : end])
        is_python = _compile(_PYTHON_MARKER).match(code) and (not match["fence"] or code.endswith("```"))
        is_python_output = ":caption: Output" in code and any(line is REMOVED for line in grouped[-2:])
        if match["version"] or match["return_type"] or ((is_python or is_python_output) and not keep_python):
            grouped.append(REMOVED)
        elif code:
            grouped.append(CodeBlock(code))
    return grouped


def _find_block_end(lines: list[str], start: int, match: re.Match[str]) -> int:
    """Return the index after the block that `lines[start]` opens."""
    indent = get_indent(lines[start])
    end = start + 1
    if match["fence"]:
        while end < len(lines) and match["fence"] not in lines[end]:
            end += 1
        return end + 1
    if match["doctest"] or match["click"]:
        while end < len(lines) and lines[end] and get_indent(lines[end]) >= indent:
            if match["doctest"] and get_indent(lines[end]) == indent and _compile(_PROSE).match(lines[end]):
                break
            end += 1
        return end
    while (index := skip_blank_lines(lines, end)) < len(lines) and get_indent(lines[index]) > indent:
        # A literal block of doctests may contain prose, so its doctests are read individually.
        if match["literal"] and end == start + 1 and lines[index].lstrip().startswith(">>>"):
            break
        end = index + 1
    return end


# The lines of a docstring and their indentation.

_LINE_BREAK = r"(?m)\n(?! *+(?:-{3,}+|={3,}+)$)"


def split_lines(text: str) -> list[str]:
    """Split `text` and strip trailing whitespace. A heading and its underline are one element."""
    lines = list(map(str.rstrip, text.split("\n")))
    if "---" in text or "===" in text:
        return _compile(_LINE_BREAK).split("\n".join(lines))
    return lines


def get_indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def skip_blank_lines(lines: list[str], index: int) -> int:
    """Return the index of the first non-blank line from `index`, or `len(lines)`."""
    while index < len(lines) and not lines[index]:
        index += 1
    return index
