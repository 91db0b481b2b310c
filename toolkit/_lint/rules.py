"""Rules for a tool's parameters, effects, result and size."""

import inspect
import json
import re
from collections.abc import Coroutine, Generator, Iterator
from copy import copy
from typing import Annotated, Any, Literal, get_args, get_origin, is_protocol

from toolkit._credentials import NameKind, classify_name
from toolkit._extensions import get_package
from toolkit._functions.callables import get_docstring, unwrap
from toolkit._functions.docstrings import Docstring
from toolkit._functions.loaders import find_entity
from toolkit._functions.parameters import FunctionSpec, ToolParameter
from toolkit._functions.schema_builder import FunctionInputs
from toolkit._lint.wording import READ_VERBS, Violations, split_words, stem_word
from toolkit._results.content import Content
from toolkit._schema.containers import AnyJson
from toolkit._schema.objects import Object, Property
from toolkit._schema.scalars import String
from toolkit._schema.unions import get_members
from toolkit._tools.compiled import CompiledTool
from toolkit._tools.schema_tools import SchemaInputs
lazy from toolkit._results.adapters import adapt_own_object, find_adapter

_SERIALIZABLE_MODULES = {"builtins", "collections.abc", "types", "typing", "toolkit._functions.namespace"}
_EXECUTION_WORDS = re.compile(r"eval|evaluate|exec|executer?|lancer|raw|run|shell|bash|sql")
_CODE_PARAMETERS = re.compile(r"cmd|code|commande?|expression|query|requete|script|sql|statement")
_DESTRUCTIVE_VERBS = re.compile(
    r"cancel|delete|destroy|drop|erase|kill|prune|purge|remove|revoke|terminate|truncate|wipe"
    r"|annuler|detruire|effacer|payer|purger|rembourser|revoquer|supprimer|virer"
    r"|(?P<noun>pay|refund|transfer)"
)
_PREDICATE_VERBS = re.compile(r"can|check|count|describe|estimate|has|is|on|preview|should|validate")
_ISSUER_NAME = re.compile(r"\b(?:create|generate|get|issue|regenerate|rotate)\b.* (token|secret|password)$")
_PAGINATION_TEXT = re.compile(
    r"(?i)\b(paginat\w+|paging|cursors?|continu(e|ation|er)|(next|previous|results?) page"
    r"|page (token|of|to|suivante|pr[eé]c[eé]dente))\b"
)


def _check_signature(tool: CompiledTool) -> Violations:
    inputs = tool.inputs
    if not isinstance(inputs, FunctionInputs):
        return
    for name, message, annotation in inputs.warnings:
        fix = f"Add types={{{name!r}: {annotation}}}, or hide=[{name!r}] if Claude must not set it."
        yield "untyped-parameter", f"has a parameter {name} that {message}", fix
    for parameter in inputs.parameters:
        if _is_injected_entity(parameter, tool, inputs.spec):
            name = parameter.name
            fix = f"If Claude should choose it, rename the parameter. If not, annotate {name} with Injected."
            yield "injected-entity", f"gets {name} from the registry's inject=, not from its loader", fix


def _is_injected_entity(parameter: ToolParameter, tool: CompiledTool, spec: FunctionSpec) -> bool:
    """A registry's `inject=` overrides a loader, so `suspend_user(user: User)` would suspend the caller."""
    name = parameter.name
    if parameter.context_key is None or parameter.is_marked_injected or name in spec.own_inject:
        return False
    declared = copy(parameter)
    declared.apply_metadata()
    if not find_entity(declared.annotation, tool.options.get("loaders", {})):
        return False
    is_described = declared.description or name in Docstring(get_docstring(spec.function)).descriptions
    return bool(is_described) or tool.name.endswith(f"_{name}")


def _check_credential_parameters(tool: CompiledTool) -> Violations:
    for path, prop in _find_text_properties(tool.inputs.root, max_depth=3):
        kind = classify_name(prop.name)
        # A description can identify an ambiguous name, such as `token`, as a pagination cursor.
        if kind is NameKind.AMBIGUOUS and _PAGINATION_TEXT.search(
            f"{prop.description} {prop.node.description}"
        ):
            continue
        if kind is not NameKind.ORDINARY:
            fix = f"Supply it from the application, with inject=[{path.partition('.')[0]!r}]."
            yield "visible-credential", f"asks Claude for {path}, which looks like a credential", fix


def _find_text_properties(root: Object, max_depth: int) -> Iterator[tuple[str, Property]]:
    """Yield each property that accepts arbitrary text, with its dotted path."""
    for prop in root.by_key.values():
        for member in get_members(prop.node):
            if isinstance(member, String | AnyJson):
                yield prop.name, prop
            elif isinstance(member, Object) and max_depth > 1:
                for path, nested in _find_text_properties(member, max_depth - 1):
                    yield f"{prop.name}.{path}", nested


def _check_approval(tool: CompiledTool) -> Violations:
    if not tool.approval and _executes_arbitrary_input(tool):
        fix = "Define a specific tool for each action, or set approval=True."
        yield "catch-all", "executes arbitrary input without approval", fix
    if tool.approval is None and not tool.read_only and any(map(_is_destructive, tool.name.split("_and_"))):
        fix = "Set approval=True, or approval=False if it is safe."
        yield "unapproved-destructive", "has a destructive name, and runs without approval", fix


def _executes_arbitrary_input(tool: CompiledTool) -> bool:
    names = {path.lower() for path, _ in _find_text_properties(tool.inputs.root, max_depth=1)}
    is_executor = any(map(_EXECUTION_WORDS.fullmatch, split_words(tool.name)))
    if is_executor and any(map(_CODE_PARAMETERS.fullmatch, names)):
        return True
    return bool(names & {"sql", "shell_command"}) or {"method", "url"} <= names


def _is_destructive(name: str) -> bool:
    """The action is the first verb of `name`, so the `list` in `delete_mailing_list` is a noun.

    A verb may follow a one-word namespace, or end the name. In `refund_list`, `refund` is the noun.
    """
    words = split_words(name)
    read_flags = [stem_word(word) in READ_VERBS for word in words]
    if not words or read_flags[0] or _PREDICATE_VERBS.fullmatch(words[0]):
        return False
    for index, word in enumerate(words):
        verb = _DESTRUCTIVE_VERBS.fullmatch(word)
        if verb and index in (0, 1, len(words) - 1):
            return not (verb["noun"] and any(read_flags[: index + 2]))
    return False


def _check_returned_credentials(tool: CompiledTool) -> Violations:
    """Redaction depends on field names, so it is insufficient for a tool that issues credentials."""
    if tool.result or tool.reveal is True:
        return
    names = []
    if isinstance(tool.inputs, SchemaInputs):
        names = [name for name in tool.inputs.output_credentials if name not in (tool.reveal or ())]
    issuer = _ISSUER_NAME.search(" ".join(split_words(tool.name)))
    if issuer and not (names or tool.reveal):
        names = [f"a {issuer[1]}"]
    if names:
        fix = "Omit the tool, or select the returned fields with result=."
        yield "returns-credential", f"may return {', '.join(names)}, which looks like a credential", fix


def _check_result_classes(tool: CompiledTool) -> Violations:
    for cls in _find_concrete_classes(tool.get_result_annotation()):
        if not _is_serializable(cls, tool):
            fix = f"Add encoders={{{cls.__name__}: [...]}} with the names to send, or use result=."
            yield "unencodable-result", f"returns {cls.__name__}, which can't be serialized", fix


def _is_serializable(cls: Any, tool: CompiledTool) -> bool:
    if issubclass(cls, (Content, BaseException, *tool.encoders)):
        return True
    adapter = find_adapter(cls, get_package(unwrap(tool.function)))
    if adapter is adapt_own_object and cls.__init__ is object.__init__:
        # With no constructor, it has attributes only if it declares them.
        return bool(find_adapter(cls, "") or hasattr(cls, "__slots__") or cls.__annotations__)
    return adapter is not None


def _find_concrete_classes(annotation: object) -> Iterator[type]:
    """Skip protocols and abstract classes, which don't determine the returned class."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    cls = origin or annotation
    if origin in (Annotated, Generator):
        yield from _find_concrete_classes(arguments[0])
    elif origin is Coroutine:
        yield from _find_concrete_classes(arguments[-1])
    elif origin in (Literal, type):
        return
    elif getattr(cls, "__module__", "") in _SERIALIZABLE_MODULES:
        for argument in arguments:
            yield from _find_concrete_classes(argument)
    elif isinstance(cls, type) and not (inspect.isabstract(cls) or is_protocol(cls)):
        yield cls


def _check_size(tool: CompiledTool) -> Violations:
    size = len(json.dumps(tool.build_definition(strict=False), ensure_ascii=False, separators=(",", ":")))
    if len(tool.description) > 5000:
        yield "very-large", f"has a description of {len(tool.description):,} characters", "Pass description=."
    elif size > 15_000:
        yield "very-large", f"adds {size:,} bytes to every request", "Reduce it with only=, or defer it."


RULES = (
    _check_signature,
    _check_credential_parameters,
    _check_approval,
    _check_result_classes,
    _check_returned_credentials,
    _check_size,
)
