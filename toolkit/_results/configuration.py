"""Redacting YAML, INI, TOML, properties and `.env` text.

The text is parsed into plain data, by indentation alone, so that an excerpt or a template is valid too. The
rules for data then decide which values are credentials, and only those are replaced in the text.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any
lazy from textwrap import dedent

from toolkit._credentials import LINE_NUMBER, PLACEHOLDER, TEMPLATE

_MAX_DEPTH = 50
_MAX_SAMPLED_LINES = 300

_NAME = r"""[\w./@<$\\-][\w./@<$\\:\[\]-]{0,200}?(?:[ ][\w.-]++){0,3} | "[^"\n]*+" | '[^'\n]*+' """
_QUOTED = r"""(?s: "{3}(?>.*?(?:"{3}|\Z)) | '{3}(?>.*?'{3}) | "(?:[^"\\]|\\.)*+" | '(?:[^']|'')*+' )"""
_LINE = rf"""(?mx) ^(?P<indent>[ \t]++)?+ (?=\S) (?P<dashes>(?:-(?:[ \t]++|$))++)?+
    (?: (?:export[ ])? (?P<name>{_NAME})
        # INI needs no space after a colon. Base64 may end with an equals sign.
        (?: [ \t]*+:(?=\s|$) | [ \t]++=(?!=) | =(?!=|$) | (?(indent)(?!)|(?(dashes)(?!)|:(?!//|\S*+:\s))) ) )?
    [ \t]*+ (?: (?:&|!!)[\w-]++(?:[ \t]++|$) )*+  # an anchor or a standard tag
    (?: (?P<quoted>{_QUOTED}) (?=[ \t]*+(?:,|$)|[ \t]++[\#;])
      | (?P<plain> (?:(?!\#(?:\s|$)) (?:\S++|[ \t]++(?=[^\s\#]))++)? ) ) .*"""
_INLINE_ENTRY = r"""(?x) [{,] \s*+ (?P<name>[\w.-]++|"[\w.-]++") (?::[ ]|[ ]?=) [ ]*+
    (?: (?P<quoted>"[^"]*+"|'[^']*+') | (?P<plain>[^\s,{}"'(\[]++) ) (?=[ ]*+(?:[,}]|$))"""
_BLOCK_START = re.compile(r"[|>][\d+-]{0,2}|\[")
_TEMPLATE = re.compile(TEMPLATE)
# A constant, a YAML tag, an expression or a sentence.
_NOT_LITERAL = re.compile(r"""(?x) (?i:none|null|true|false|yes|no|read|write|str|string|~|\[\])
    | !\w++[ ].* | \S++[ ][=|][ ].* | \S++[ ].*[.,]
    | [A-Za-z_][\w.]*+[(\[].*[)\]],? | [A-Za-z_.]*+[,;(\[{]""")

_SECTION_HEADER = r"(?m)^\[\[?[^\[\],\n]++\]\]?[ \t]*+(?:[#;].*)?$"
_MULTILINE_VALUE = rf"(?mx) (?:(?<==)|(?<==[ ])) (?: {_QUOTED} | \[\n[^\[\]]*+\] ) $"
_SOURCE_LINE = r"""(?mx) ^(?=\S) (?! [\#;%!] | // | -- | [?:-](?:\s|$) | \{[{%] | (?:[\w.-]++|\])$
    | [A-Z][A-Z\d_]*+=
    | (?!(?:const|let|var|val|export|else|return)\b) (?:\w++[ ]){1,3}\w++:[ ]\S
    | (?! self\. | this\. | (?:else|try|finally|Args):$ | .*[({]$ | ".*,$ )
      (?:export[ ])? (?: (?:[\w./@<$-]|\[\d++\]|\\.)++ | "[^"\n]*+" | '[^'\n]*+' ) [ \t]*+ [=:] )"""
_ASSIGNMENT = r"(?m)^(?![A-Z][A-Z\d_]*+=)[\w.]++[ ]*+="  # other than an environment variable


def redact_configuration(
    text: str, redact_data: Callable[[Any], object], redact_line: Callable[[str], str]
) -> str:
    """Line numbers, line ends and a BOM are kept. `redact_line` applies to comments and parts of values."""
    prefixes, lines, suffixes = _split_lines(text)
    document = _Document("\n".join(lines))
    redact_data(document.roots)
    redacted = map(redact_line, document.render().split("\n"))
    return "\n".join(map("".join, zip(prefixes, redacted, suffixes, strict=True)))


def _split_lines(text: str) -> Iterator[tuple[str, ...]]:
    """Return the prefixes of the lines, their contents, and their carriage returns."""
    is_numbered = len(re.findall(f"(?m)^{LINE_NUMBER}", text)) * 2 > text.count("\n")
    prefix = f"(?:{LINE_NUMBER})?" if is_numbered else ""
    return zip(*re.findall(rf"(?m)^({prefix}\ufeff?)(.*(?<!\r))(\r*+)$", text), strict=True)


def is_configuration(text: str) -> bool:
    """Return whether each outermost line, up to the first section header, is an entry or a comment.

    An excerpt that is indented as a whole and has assignments is the body of a function or a class.
    """
    _, lines, _ = _split_lines("\n".join(text.split("\n", _MAX_SAMPLED_LINES)[:_MAX_SAMPLED_LINES]))
    sample = re.sub(_MULTILINE_VALUE, "0", "\n".join(lines))
    is_indented = not re.search(r"(?m)^[ ]?\S", sample)  # one space may follow a line number
    preamble = re.split(_SECTION_HEADER, dedent(sample))[0]
    return not (re.search(_SOURCE_LINE, preamble) or (is_indented and re.search(_ASSIGNMENT, preamble)))


@dataclass(slots=True)
class _Node:
    """An entry, the dash of a list item, or a line without a name. Its children are indented further."""

    indent: float
    name: str | None = None
    value: str | None = ""  # None if it is not a literal
    span: tuple[int, int] = (0, 0)  # of the value
    line_span: tuple[int, int] = (0, 0)
    is_item: bool = False
    is_block: bool = False
    children: list[_Node] = field(default_factory=list)

    def is_text(self) -> bool:
        return self.name is None and not self.is_item

    def get_children_span(self) -> tuple[int, int]:
        last = self.children[-1]
        while last.children:
            last = last.children[-1]
        return self.children[0].line_span[0], last.line_span[1]


def _parse_tree(text: str) -> _Node:
    stack = [_Node(-1)]
    for match in re.finditer(_LINE, text):
        indent = len(match["indent"] or "")
        is_comment = text[match.start() + indent] in "#;"
        if is_comment and not (stack[-1].is_block and stack[-1].indent < indent):
            continue
        for node in _iter_nodes(match, indent):
            while stack[-1].indent >= node.indent or len(stack) > _MAX_DEPTH:
                stack.pop()
            stack[-1].children.append(node)
            stack.append(node)
    return stack[0]


def _iter_nodes(match: re.Match[str], indent: int) -> Iterator[_Node]:
    dashes = match["dashes"] or ""
    for column, character in enumerate(dashes, indent):
        if character == "-":  # a list may have the indentation of its name
            yield _Node(column + 0.5, line_span=match.span(), is_item=True)
    yield _parse_entry(match, indent + len(dashes), match.span())


def _parse_entry(match: re.Match[str], indent: int, line_span: tuple[int, int]) -> _Node:
    node = _Node(indent, match["name"] and match["name"].strip("\"'"), line_span=line_span)
    group = "quoted" if match["quoted"] else "plain"
    value, node.span = match[group], match.span(group)
    if group == "quoted":
        node.span = _remove_quotes(value, *node.span)
        node.value = match.string[slice(*node.span)]
    elif _BLOCK_START.fullmatch(value):
        node.is_block = True
    elif value.startswith("{") and re.search(_INLINE_ENTRY, value):
        entries = re.compile(_INLINE_ENTRY).finditer(match.string, *node.span)
        node.children = [_parse_entry(entry, indent, line_span) for entry in entries]
    else:
        node.value = None if _NOT_LITERAL.fullmatch(value) else value
    if node.value and _TEMPLATE.fullmatch(node.value):
        node.value = None
    return node


def _remove_quotes(value: str, start: int, end: int) -> tuple[int, int]:
    """Return the span of the content. A truncated value has no closing quotes."""
    quotes = value[0] * 3 if value.startswith(value[0] * 3) else value[0]
    return start + len(quotes), start + max(len(value.removesuffix(quotes)), len(quotes))


class _Document:
    """The data of a text, and the span of each value. `render` finds the values that have been redacted."""

    def __init__(self, text: str) -> None:
        self.roots: list[object] = []
        self._text = text
        self._locations: list[tuple[tuple[int, int], Any, str | int]] = []  # a span, its container and key
        self._add_root(_parse_tree(text).children)

    def render(self) -> str:
        parts = []
        index = 0
        for start, end in sorted(self._iter_redacted_spans()):
            if start >= index:
                parts += [self._text[index:start], re.sub(r"\S.*", PLACEHOLDER, self._text[start:end])]
                index = end
        return "".join(parts) + self._text[index:]

    def _iter_redacted_spans(self) -> Iterator[tuple[int, int]]:
        for span, container, key in self._locations:
            value = container.get(key) if isinstance(container, dict) else container[key]
            if value == PLACEHOLDER:
                yield span

    def _add_root(self, nodes: list[_Node]) -> None:
        if nodes:
            self.roots.append(self._convert_siblings(nodes))

    def _convert_siblings(self, nodes: list[_Node]) -> object:
        """Return the first mapping or list. A repeated name, a header or `---` starts another, as a root."""
        containers: list[Any] = []
        container: Any = None
        for node in nodes:
            value, span = self._convert_value(node)
            if node.name is None and isinstance(container, list):
                container.append(value)
            elif node.name is not None and isinstance(container, dict) and node.name not in container:
                container[node.name] = value
            else:
                container = [value] if node.name is None else {node.name: value}
                containers.append(container)
            self._locations.append((span, container, len(container) - 1 if node.name is None else node.name))
        self.roots += containers[1:]
        return containers[0]

    def _convert_value(self, node: _Node) -> tuple[object, tuple[int, int]]:
        if not node.children:
            return node.value, node.span
        if node.is_block:  # it may contain a file, and its first line represents it
            self._add_root(node.children)
            return self._text[slice(*node.children[0].line_span)].strip(), node.get_children_span()
        first = node.children[0]
        if node.value == "" and not first.is_text():
            data = self._convert_siblings(node.children)
            if first.is_item and node.name == "secrets":  # Docker Compose lists their names
                self.roots.append(data)
                return None, node.span
            return data, node.get_children_span()
        # A scalar may start on the next line, and continue on further lines.
        if node.value == "":
            self._add_root(node.children[1:])
            value, span = self._convert_value(first)
        else:
            self._add_root(node.children)
            value, span = node.value, node.span
        ends = [line.span[1] for line in takewhile(_Node.is_text, node.children)]
        return value, (span[0], max([span[1], *ends]))
