"""Splits a Google, NumPy or Sphinx docstring into parameter entries and a description.

    Refund an order.                    description   "Refund an order.\n\nThere is no undo."

    Args:                               descriptions  {"cents": "How much."}
        cents (int): How much.          types         {"cents": "int"}

    There is no undo.

docstring-parser drops text that it does not expect, such as that last sentence. So entries are located line
by line, and every other line is part of the description. docstring-parser parses the NumPy entries; it
rejects common variants of the other two styles.
"""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cache, lru_cache
from inspect import cleandoc, getsource
from itertools import pairwise
from types import ModuleType
from typing import Any, get_origin
lazy import warnings

lazy from docstring_parser.numpydoc import ParamSection

from toolkit._functions.prose import clean_prose, get_indent, skip_blank_lines, split_lines
from toolkit._schema.descriptions import join_sentences

_TITLE = r"(?i:(?:Other |Keyword )?(?:Parameters|Params|Args|Arguments))"
_TITLE_BEFORE_ENTRY = re.compile(rf"(\n *+)({_TITLE} *+:) ++(?=\w++(?: \(.*\))?: )")
_SECTION_START = re.compile(
    rf" *+(?:{_TITLE}(?: *+:|(?P<numpy>:?\n *+-++))$"
    r"|:(?P<field>type|param|parameter|arg|argument|key|keyword) "
    r"(?P<type>[^:\n]* )?[\\*]*+(?P<name>\w++) *+:(?!\w++:`))"
)
_OTHER_HEADING = r" *+(?:(?:Important|Returns?|Raises|Yields|Examples?|Notes?|Warnings?):|[A-Z][a-z]++:?$)"
_SPHINX_FIELD = re.compile(
    r" *+:(?:param|parameter|arg|argument|key|keyword|r?type|returns?|raises?|yields?)\b(?!:`)"
)
_GOOGLE_ENTRY = re.compile(
    r"(?m) *+(?:[-*] )?[`\\*]*+(?P<names>\w++(?:(?:, ?\**+\w++)++(?= *+[:(]))?)[`*]*+ *+"
    r"(?:(?:[(\[](?P<type>.*?(?=[)\]](?:, optional)? *+[:-])|[^):]*+(?=\):)"
    r"|(?:(?!: ).)*(?=[)\]]$)|[^:\n]*+(?=:))[)\]]?)?(?:, optional)? *+(?::(?!//)|--? |$)"
    r"|\((?!.*\))(?P<unclosed_type>[^\s,]*+),?) *+"
)
# A line is tested as the end of one entry, then as the start of the next, and is then parsed.
_match_google_entry = lru_cache(maxsize=2)(_GOOGLE_ENTRY.match)
_NUMPY_ENTRY = r" *+[\\*]*+\w++(?:, ?\**+\w++)*+ *+(?::(?!//).*)?$"
_DESCRIPTION_AS_TYPE = r"^[A-Za-z]++ [a-z]|\b(?:\w++,? ){3}|\w\.$"


class Docstring:
    """The `description` of the dedented `text`, and its parameters' `descriptions` and `types` by name."""

    def __init__(self, text: str) -> None:
        self.descriptions: dict[str, str] = {}
        self.types: dict[str, str] = {}
        lines = split_lines(_TITLE_BEFORE_ENTRY.sub(r"\1\2\1    ", "\n" + text)[1:])
        description_lines = []
        end = 0
        for index, line in enumerate(lines):
            if index >= end and (match := _SECTION_START.match(line)):
                end = self._read_section(lines, index, match)
            if index >= end:
                description_lines.append(line)
        self.description = clean_prose("\n".join(description_lines).strip())

    def _read_section(self, lines: list[str], start: int, match: re.Match[str]) -> int:
        """Add the entries of the section that opens at `start`. Return its end, or `start` if it has none."""
        section_indent = get_indent(lines[start])
        if match["field"]:
            end = _find_entry_end(lines, start, section_indent)
            text = "\n".join(lines[start:end])[match.end() :]
            if match["field"] == "type":
                self._add_entry(match["name"], "", text)
            else:
                self._add_entry(match["name"], text, match["type"] or "")
            return end
        end = start
        index = skip_blank_lines(lines, start + 1)
        while index < len(lines) and _is_entry_start(lines[index], section_indent):
            end = _find_entry_end(lines, index, section_indent)
            text = "\n".join(lines[index:end])
            is_numpy = match["numpy"] and re.match(_NUMPY_ENTRY, lines[index])
            if not is_numpy and (header := _match_google_entry(text)):
                self._add_google_entry(header, text)
            else:
                self._add_numpy_entry(text)
            index = skip_blank_lines(lines, end)
        return end

    def _add_numpy_entry(self, text: str) -> None:
        header, _, body = text.partition("\n")
        # The parser takes quadratic time on repeated spaces.
        parameter: Any = next(iter(ParamSection("Parameters", "param").parse(" ".join(header.split()))))
        type_name = parameter.type_name or ""
        if not body and re.search(_DESCRIPTION_AS_TYPE, type_name):
            body = type_name
        self._add_entry(parameter.arg_name, "\n" + body, type_name, _find_default(header.partition(":")[2]))

    def _add_google_entry(self, match: re.Match[str], text: str) -> None:
        type_name = match["type"] or match["unclosed_type"] or ""
        if type_name:
            type_name = re.sub(r"(?::\w++){1,3}:(?=`)|(?:, optional|\?)$", "", type_name)
        self._add_entry(match["names"], text[match.end() :], type_name, _find_default(type_name))

    def _add_entry(self, names: str, text: str, type_name: str, default: str = "") -> None:
        """Python examples are kept in an entry, since they show the parameter's values."""
        # A literal block that the first paragraph opens needs its indentation.
        if "\n" in text and "::\n" not in text.partition("\n\n")[0] + "\n":
            text = cleandoc(text)
        text = clean_prose(text.strip(), keep_python=True)
        if default and "efault" not in text:
            text = join_sentences(text, f"Default: {default}.")
        for name in names.split(","):
            name = name.strip(" *\\")
            previous = self.descriptions.get(name)
            self.descriptions[name] = join_sentences(previous, text) if previous else text
            if type_name:
                self.types[name] = " ".join(type_name.split())


def _is_entry_start(line: str, section_indent: int) -> bool:
    indent = get_indent(line)
    if indent < section_indent or "\n" in line:
        return False
    if indent == section_indent and re.match(_OTHER_HEADING, line):
        return False
    return bool(_match_google_entry(line) or re.match(_NUMPY_ENTRY, line))


def _find_entry_end(lines: list[str], start: int, section_indent: int) -> int:
    """Return the index after the last line of the entry that begins at `start`. Dedents a field under it."""
    entry_indent = get_indent(lines[start])
    end = start + 1
    while (index := skip_blank_lines(lines, end)) < len(lines):
        line = lines[index]
        indent = get_indent(line)
        if _SPHINX_FIELD.match(line):
            lines[index] = line[max(0, indent - entry_indent) :]  # fields do not nest
            break
        if indent <= entry_indent and ("\n" in line or _is_entry_start(line, section_indent)):
            break
        is_wrapped = index == end and line[indent].islower() and not lines[index - 1].endswith(".")
        if indent <= section_indent and not is_wrapped:
            break
        end = index + 1
    return end


def _find_default(type_name: str) -> str:
    """Return the default that is written beside a type, as in `int, default 20`."""
    match = type_name and re.search(r"(?<=[ ,(])defaults?\b(?: to| is)?[ =:]*+(.+)", " " + type_name)
    return match[1] if match else ""


# Reads the docstrings under the fields of a class, which exist only in its source.
#
# class Order(TypedDict):
#     cents: int
#     '''The total, with tax.'''

_FRAMEWORK_PACKAGES = {"abc", "builtins", "msgspec", "pydantic", "typing", "typing_extensions"}


def get_field_docstrings(cls: type) -> dict[str, str]:
    """Return the docstrings of the fields of `cls` and its bases, by attribute name."""
    cls = get_origin(cls) or cls
    if cls.__module__.partition(".")[0] in _FRAMEWORK_PACKAGES:
        return {}
    docstrings: dict[str, str] = {}
    # The bases of a `TypedDict` are only in `__orig_bases__`.
    for base in reversed((*cls.__bases__, *vars(cls).get("__orig_bases__", ()))):
        docstrings |= get_field_docstrings(base)
    definitions = _index_module(sys.modules.get(cls.__module__)).get(cls.__qualname__, {})
    if len(definitions) == 1:
        return docstrings | next(iter(definitions.values()))
    return docstrings | definitions.get(vars(cls).get("__firstlineno__", 0), {})


@cache
def _index_module(module: ModuleType) -> dict[str, dict[int, dict[str, str]]]:
    """Return the field docstrings of each class in `module`, by qualified name and first line number."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has already reported any `SyntaxWarning`
            tree = ast.parse(getsource(module))
    except OSError, TypeError, SyntaxError:
        return {}
    index: dict[str, dict[int, dict[str, str]]] = {}
    for qualified_name, node in _iter_classes(tree, ""):
        line_number = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        index.setdefault(qualified_name, {})[line_number] = dict(_iter_docstrings(node))
    return index


def _iter_classes(parent: ast.AST, prefix: str) -> Iterator[tuple[str, ast.ClassDef]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.ClassDef):
            yield prefix + node.name, node
            yield from _iter_classes(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _iter_classes(node, f"{prefix}{node.name}.<locals>.")
        elif not isinstance(node, ast.expr):
            yield from _iter_classes(node, prefix)


def _iter_docstrings(node: ast.ClassDef) -> Iterator[tuple[str, str]]:
    for statements in pairwise(node.body):
        match statements:
            case ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]), ast.Expr(
                ast.Constant(str(text))
            ):
                yield name, clean_prose(cleandoc(text), keep_python=True)
