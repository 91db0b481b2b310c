"""The JSON Schema, strict node and validator of one annotation, compiled once and shared between tools."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, NewType, Union, get_args, get_origin

lazy from pydantic import PydanticInvalidForJsonSchema, TypeAdapter
lazy from pydantic_core import SchemaError, SchemaValidator

from toolkit._fields import is_model
from toolkit._functions.annotations import LITERAL_TYPE, SCALAR_TYPES, add_metadata
from toolkit._functions.namespace import Namespace
from toolkit._schema.compiler import StrictSchemaCompiler
from toolkit._schema.keywords import BOUNDS, Schema
from toolkit._types import Annotation
lazy from toolkit._functions.adapters import AnnotationAdapter
lazy from toolkit._functions.generator import Generator

type Constraints = tuple[object, ...]  # the metadata of `Annotated`, which is slow to construct


class NotJsonError(Exception):
    """No value of the type can be sent as JSON. The message gives the reason."""


class CompiledType:
    """`document` holds the plain schema as the property `value`, beside its `$defs`."""

    classes: frozenset[type] = frozenset()  # those that input can instantiate, at any depth

    def __init__(self, annotation: Annotation, constraints: Constraints, namespace: Namespace) -> None:
        if simple := compile_simple(annotation, constraints):
            self._core_schema = simple.core
            self.document: Schema = {"properties": {"value": simple.schema}}
        else:
            self._compile_with_pydantic(add_metadata(annotation, constraints), namespace)
        compiler = StrictSchemaCompiler(self.document)
        self.node = compiler.compile(self.document["properties"]["value"])
        self.recursive = compiler.recursive

    @cached_property
    def validate(self) -> Callable[..., object]:
        return SchemaValidator(self._core_schema).validate_python

    def _compile_with_pydantic(self, annotation: Annotation, namespace: Namespace) -> None:
        adapter = _create_type_adapter(AnnotationAdapter(namespace).resolve_or_raise(annotation, namespace))
        if not adapter.pydantic_complete:
            namespace.retry_with_names(partial(adapter.rebuild, _types_namespace=namespace.names))
        generator = Generator()
        try:
            schema = generator.generate_inner(adapter.core_schema)
        except PydanticInvalidForJsonSchema:
            raise NotJsonError(generator.failure_reason) from None
        self.document = {"properties": {"value": schema}, "$defs": generator.definitions}
        self.classes = frozenset(generator.classes)
        # The decoder has checked the JSON types. Pydantic's strict mode would reject a date string.
        self.validate = partial(adapter.validator.validate_python, strict=False)


def _create_type_adapter(annotation: Any) -> TypeAdapter[object]:
    if is_model(annotation):
        return TypeAdapter(annotation)
    # A dataclass or TypedDict accepts a config only from a type around it.
    wrapper = NewType("wrapper", annotation)  # type: ignore[valid-newtype]
    try:
        # An unknown class in a union is then dropped, instead of raising an error.
        return TypeAdapter(wrapper, config={"arbitrary_types_allowed": True})
    except SchemaError:
        # Pydantic's own engine has no lookarounds or backreferences.
        return TypeAdapter(wrapper, config={"arbitrary_types_allowed": True, "regex_engine": "python-re"})


def compile_type(annotation: Any, namespace: Namespace, constraints: Constraints = ()) -> CompiledType:
    """Compiles a resolved type."""
    # Equality is insufficient as a cache key: it ignores the order of union members, and `1 == True`.
    if type(annotation) is LITERAL_TYPE:
        key: object = annotation.__args__, *map(type, annotation.__args__)
    else:
        key = isinstance(annotation, type) or repr(annotation)
    # The cache retains no other local value, since it may belong to one user's request.
    local_classes = [item for item in namespace.local_names.items() if issubclass(type(item[1]), type)]
    try:
        return _compile_cached(
            annotation, constraints, tuple(local_classes), key, constraints and repr(constraints)
        )
    except NameError, TypeError:  # it needs a name from the function's scope, or is unhashable
        return CompiledType(annotation, constraints, namespace)


@lru_cache(maxsize=1024)
def _compile_cached(
    annotation: Annotation,
    constraints: Constraints,
    local_classes: tuple[tuple[str, type], ...],
    *keys: object,
) -> CompiledType:
    return CompiledType(annotation, constraints, Namespace(None, dict(local_classes)))


# The most common annotations, compiled directly to pydantic-core.
#
#     list[int]    schema  {"type": "array", "items": {"type": "integer"}}
#                  core    {"type": "list", "items_schema": {"type": "int"}}
#
# Importing the rest of pydantic would dominate a small program's start-up time, and its schema
# generation is most of the cost of a tool. A test compares these schemas with pydantic's.

_KEYWORDS = {
    "int": BOUNDS,
    "float": BOUNDS,
    "str": {"min_length": "minLength", "max_length": "maxLength"},
    "list": {"min_length": "minItems", "max_length": "maxItems"},
}
# By the name of the class in annotated_types.
_CONSTRAINT_KEYS = {"MinLen": "min_length", "MaxLen": "max_length"} | {key.title(): key for key in BOUNDS}


class SimpleSchemas(NamedTuple):
    schema: Schema
    core: Any


def compile_simple(annotation: Any, constraints: Constraints = ()) -> SimpleSchemas | None:
    """None if the annotation requires pydantic."""
    if get_origin(annotation) is Annotated:
        return compile_simple(annotation.__origin__, annotation.__metadata__ + constraints)
    simple = _compile_unconstrained(annotation)
    if simple is None:
        return None
    keywords = _KEYWORDS.get(simple.core["type"], {})
    for constraint in constraints:
        cls = type(constraint)
        key = _CONSTRAINT_KEYS.get(cls.__name__, "")
        bound = getattr(constraint, key, None)
        if cls.__module__ != "annotated_types" or key not in keywords or type(bound) is not int:
            return None
        simple.schema[keywords[key]] = simple.core[key] = bound
    return simple


def _compile_unconstrained(annotation: Any) -> SimpleSchemas | None:
    if type(annotation) is type and annotation in SCALAR_TYPES:
        return SimpleSchemas({"type": SCALAR_TYPES[annotation]}, {"type": annotation.__name__})
    origin = get_origin(annotation)
    arguments = list(get_args(annotation))
    if origin is Literal and len(arguments) > 1 and set(map(type, arguments)) == {str}:
        return SimpleSchemas(
            {"enum": arguments, "type": "string"}, {"type": "literal", "expected": arguments}
        )
    inner = arguments and compile_simple(arguments[0])
    if inner and origin is list:
        return SimpleSchemas(
            {"type": "array", "items": inner.schema}, {"type": "list", "items_schema": inner.core}
        )
    if inner and origin is Union and arguments[1:] == [NoneType]:
        return SimpleSchemas(
            {"anyOf": [inner.schema, {"type": "null"}]}, {"type": "nullable", "schema": inner.core}
        )
    return None
