"""Rules for names and descriptions, which compare word stems in English and French."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import filterfalse

from toolkit._functions.schema_builder import FunctionInputs
from toolkit._schema.objects import Object, Property
from toolkit._schema.unions import get_members
from toolkit._text import strip_accents, to_snake_case
from toolkit._tools.compiled import CompiledTool

type Violations = Iterator[tuple[str, str, str]]
"""Each is a code, a message that follows the tool name, and a fix."""

_MIN_SIMILARITY = 0.65  # the Jaccard index of the keywords of two descriptions
_ENTITY_ID = r".+ (id|uuid)s?|ids? .+"
_USAGE_RESTRICTION = (
    r"(?i)\b((do not|don.t|never) (use|call)|not (for|to be|meant|intended)|instead|rather than|unlike"
    r"|only (for|if|when|use)|pas (l.)?utilis\w+|n.utilise\w*|plutot|au lieu|pas pour|uniquement)\b"
)


@lru_cache(maxsize=8192)
def stem_word(word: str) -> str:
    """Remove the longest suffix that leaves three letters."""
    return re.sub(r"(?<=...)(ies|ing|e[sdrz]|[sey])$", "", word)


def split_words(text: str) -> list[str]:
    """`getUserID` and `get_user_id` have the same words. URLs and Sphinx roles are skipped."""
    prose = re.sub(r"https?://\S+|:\w+:", "", text)
    return re.findall(r"[^\W_]+", to_snake_case(strip_accents(prose)))


def _stem_words(text: str) -> set[str]:
    return set(map(stem_word, split_words(text)))


_STOP_WORDS = _stem_words(
    "a all an and any are as at be by for from given in into is it its of on or s some specified that the "
    "their them this to up with au aux ce cette d dans de des du en et l la le les par pour sa son sur un une"
)
READ_VERBS = _stem_words(
    "fetch find get getting list look lookup query read retrieve return search show "
    "affiche cherche liste lire lit obtenir obtient recherche recupere renvoie retourne trouve"
)
_GENERIC_WORDS = _stem_words(
    "action call data do does execute func function get handle handler helper info information input main "
    "manage method misc operation output perform process request result run running something stuff tbd "
    "thing todo util utility value work "
    "chose donnees executer faire fait fonction gere resultat traite traitement valeur"
)


def _extract_keywords(text: str) -> set[str]:
    """Return the stems of `text` without stop words. Every read verb is normalized to `get`."""
    stems = _stem_words(text) - _STOP_WORDS
    return stems if stems.isdisjoint(READ_VERBS) else stems - READ_VERBS | {"get"}


class WordingChecker:
    """Checks each tool of one registry, and compares its description with those of the earlier tools."""

    def __init__(self) -> None:
        self._earlier: list[_ToolKeywords] = []

    def check_tool(self, tool: CompiledTool) -> Violations:
        if tool.inputs.is_imported:  # the user can't edit its text
            return
        yield from _check_description(tool)
        yield from _check_parameters(tool)
        current = _ToolKeywords(tool)
        if current.keywords <= _GENERIC_WORDS or re.search(_USAGE_RESTRICTION, strip_accents(current.text)):
            return
        if similar := next(filter(current.is_similar, self._earlier), None):
            fix = "Say in one of them when to use the other instead."
            yield "overlapping-descriptions", f"has a description similar to that of {similar.name}", fix
        self._earlier.append(current)


class _ToolKeywords:
    def __init__(self, tool: CompiledTool) -> None:
        self.name = tool.name
        self.text = tool.explicit_description
        self.keywords = _extract_keywords(self.text.partition("\n\n")[0])
        self.name_keywords = self.keywords & _extract_keywords(self.name)

    def is_similar(self, other: _ToolKeywords) -> bool:
        # A keyword in both the name and the description of one tool distinguishes it, if the other lacks it.
        if not (self.name_keywords <= other.keywords and other.name_keywords <= self.keywords):
            return False
        if len(self.keywords & other.keywords) < _MIN_SIMILARITY * len(self.keywords | other.keywords):
            return False
        if self._has_reference_to(other) or other._has_reference_to(self):
            return False
        return self.text == other.text or self._get_action() == other._get_action()

    def _has_reference_to(self, other: _ToolKeywords) -> bool:
        return "_" in other.name and other.name in self.text

    def _get_action(self) -> tuple[set[str], bool]:
        """Return the first verb of the description, and whether the name is plural."""
        verb = _extract_keywords(split_words(self.text)[0])
        return verb, bool(re.search(r"s$|list|all_|_many", self.name))


def _check_description(tool: CompiledTool) -> Violations:
    text = tool.explicit_description
    keywords = _extract_keywords(text) - _GENERIC_WORDS
    name_keywords = _extract_keywords(tool.name) - _GENERIC_WORDS
    repeats_name = keywords <= name_keywords and len(split_words(text)) <= 3
    fix = "Say what it acts on, what it returns and when to use it."
    if not text.strip():
        yield "missing-description", "has no description", fix
    elif not keywords or repeats_name:
        yield "vague-description", f"is described only as {text!r}", fix
    if not name_keywords and "search" not in tool.name:
        fix = "Name the action and its object, as in refund_order."
        yield "generic-name", "has only generic words in its name", fix


def _check_parameters(tool: CompiledTool) -> Violations:
    inputs = tool.inputs
    location = "docstring" if isinstance(inputs, FunctionInputs) else "schema"
    if keys := ", ".join(key for key, prop in inputs.root.by_key.items() if not _is_described(prop)):
        fix = f"Describe each in the {location}, with its format or an example."
        yield "undescribed-parameter", f"says nothing of {keys}", fix
    if isinstance(inputs, FunctionInputs):
        fix = "Correct the name in the docstring, or remove the entry."
        if names := ", ".join(filterfalse(str.istitle, inputs.unmatched_entries)):
            yield "unknown-parameter", f"describes {names}, which it doesn't accept", fix


def _is_described(prop: Property) -> bool:
    """A name such as `ticket_id` is self-explanatory, and an object has named properties."""
    if prop.description or re.fullmatch(_ENTITY_ID, " ".join(split_words(prop.name))):
        return True
    return any(
        node.has_description or isinstance(node, Object) for node in (prop.node, *get_members(prop.node))
    )
