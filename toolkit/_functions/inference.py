"""Infers the type of an unannotated parameter from the docstring, or else from its default.

names (list of strings or None)    list[str] | None
loud=False                         bool
count=3                            int | float, since 2.5 may be valid
"""

import datetime
import re
import typing
from types import NoneType
from typing import Any, get_origin

from toolkit._fields import OMITTABLE, REQUIRED
from toolkit._functions.annotations import AnnotationResolver, create_union
from toolkit._functions.namespace import Namespace
from toolkit._functions.types import compile_type
from toolkit._types import Annotation

_SYNONYMS = {"string": "str", "integer": "int", "boolean": "bool", "number": "float", "dictionary": "dict"}
_NAMES = {
    name: getattr(typing, name) for name in ("Any", "Dict", "List", "Literal", "Optional", "Tuple", "Union")
}
_NAMES |= {"date": datetime.date, "datetime": datetime.datetime}


def infer_type(documented_type: str, default: object, namespace: Namespace) -> Annotation:
    try:
        return _parse_type(documented_type, namespace)
    except Exception:
        # The default has only one of the alternatives of "int or array-like".
        return Any if " or " in documented_type else _get_default_type(default)


def narrow_any(documented_type: str, namespace: Namespace) -> Annotation:
    """The type of an `Any` parameter: the documented one, if it has a JSON form."""
    try:
        annotation = _parse_type(documented_type, namespace)
        compile_type(annotation, namespace)
    except Exception:
        return Any
    return annotation


def _parse_type(text: str, namespace: Namespace) -> Annotation:
    """Raises unless every alternative resolves, since `int` for "int or array-like" rejects valid input."""
    text = re.sub(r"(:\w+)+:|[`~]|,?\s*\b(optional$|default.*)", "", text.strip().removesuffix(".")).strip()
    text = re.sub(r"\b(list|set) of (\w+?)s?\b", r"\1[\2]", text)
    if text.startswith("{"):
        return _resolve_name(f"Literal[{text[1:-1]}]", namespace)
    text = re.sub(r"\b[a-z]+\b", lambda word: _SYNONYMS.get(word[0], word[0]), text)
    annotation = create_union(_resolve_name(name, namespace) for name in re.split(r",? or ", text))
    if annotation is NoneType:
        raise ValueError("None alone is not a useful type")
    return annotation


def _resolve_name(text: str, namespace: Namespace) -> Annotation:
    # The pattern excludes parentheses, so a docstring can't call a function.
    if re.fullmatch(r"""[\w\[\]|.,'" -]+""", text):
        if "datetime." not in text:
            namespace = namespace.with_names(_NAMES)
        annotation = AnnotationResolver().resolve_or_raise(text, namespace)
        if isinstance(annotation, type) or get_origin(annotation):
            return annotation
    raise ValueError(f"{text!r} is not a type")


def _get_default_type(default: Any) -> Annotation:
    cls: Any = type(default)
    if default is None or default is REQUIRED or default is OMITTABLE:
        return Any
    if cls in (int, float):
        return int | float
    if cls not in (list, tuple, set, frozenset):
        return cls
    item_types = set(map(_get_default_type, default))
    if len(item_types) != 1:
        return cls
    return cls[*item_types, ...] if cls is tuple else cls[*item_types]
