"""Parameters whose type is an entity. Claude sends the arguments of the entity's loader, such as an id.

With `loaders={Order: get_order}` and `def get_order(number: int)`, the parameter `orders: list[Order]` has
the input type `list[int]`, and the description "Each Order's number."
"""

from collections import abc
from types import NoneType
from typing import Annotated, Any, Union, get_args, get_origin

lazy from pydantic import Field

from toolkit._functions.annotations import ParameterError, add_metadata
from toolkit._types import Annotation
lazy from toolkit._functions.adapters import create_typed_dict
lazy from toolkit._functions.input_fields import InputField

_COLLECTION_TYPES = {set: set, frozenset: frozenset, tuple: tuple}
_COLLECTION_TYPES |= dict.fromkeys((list, abc.Sequence, abc.Iterable, abc.Collection), list)


class Load:
    """How one parameter is loaded when the call runs."""

    def __init__(self, cls: type, collection_type: type | None, inputs: Any) -> None:
        """`collection_type` is set if the parameter accepts several entities.

        `inputs` is the loader's own `FunctionInputs`.
        """
        self.cls = cls
        self.collection_type = collection_type
        self.inputs = inputs
        self.loader = inputs.spec.function
        self._keys = list(inputs.by_key.values())
        self._single_key = self._keys[0] if len(self._keys) == 1 else None

    def get_input_type(self, annotation: Any) -> Any:
        """`annotation`, with the entity replaced by the type of its key."""
        if get_origin(annotation) is Annotated:
            return add_metadata(self.get_input_type(annotation.__origin__), annotation.__metadata__)
        if get_origin(annotation) is Union:
            return self.get_input_type(_get_members(annotation)[0]) | None
        key_type = self._get_key_type()
        return list[key_type] if self.collection_type else key_type  # type: ignore[valid-type]

    def _get_key_type(self) -> Annotation:
        if self._single_key:
            return add_metadata(self._single_key.annotation, self._single_key.constraints)
        fields = []
        for key in self._keys:
            metadata = (*key.constraints, Field(description=key.description or None))
            fields.append(InputField(key.name, add_metadata(key.annotation, metadata), key.default))
        return create_typed_dict(self.cls.__name__, fields)

    def get_effective_key(self, key: Any) -> object:
        """The validated `key`, or list of keys, with the defaults of the loader's parameters."""
        return list(map(self._add_defaults, key)) if self.collection_type else self._add_defaults(key)

    def _add_defaults(self, key: object) -> object:
        effective = self.inputs.get_effective_arguments(self.to_arguments(key))
        return effective[self._single_key.name] if self._single_key else effective

    def to_arguments(self, key: Any) -> dict[str, object]:
        return {self._single_key.name: key} if self._single_key else key or {}

    def describe_key(self) -> str:
        if self._single_key is None:
            return ""
        article = "Each" if self.collection_type else "The"
        return (
            f"{article} {self.cls.__name__}'s {self._single_key.name}. {self._single_key.description}".strip()
        )


def find_entity(annotation: Any, entities: abc.Container[type]) -> tuple[type, type | None] | None:
    """The entity class that `annotation` is or is a collection of, and the type of that collection."""
    origin = get_origin(annotation)
    members = _get_members(annotation)
    if origin is Annotated or (origin is Union and len(members) == 1):
        return find_entity(members[0], entities)
    collection_type = _COLLECTION_TYPES.get(origin)
    if collection_type and len(members) == 1 and (origin is not tuple or ... in get_args(annotation)):
        annotation = members[0].__origin__ if get_origin(members[0]) is Annotated else members[0]
    if isinstance(annotation, type) and annotation in entities:
        return annotation, collection_type
    return None


def _get_members(annotation: Annotation) -> list[Any]:
    return [member for member in get_args(annotation) if member is not NoneType and member is not ...]


def reject_nested_entities(
    classes: abc.Iterable[type], entities: abc.Container[type], load: Load | None
) -> None:
    """Claude must not construct an entity, or a subclass of one. `classes` are those in the input type."""
    bases = {base for cls in classes for base in cls.__mro__ if base in entities}
    if load:
        bases.discard(load.cls)
    if bases:
        entity = min(cls.__name__ for cls in bases)
        raise ParameterError(
            f"Claude could construct the {entity} inside it, because a loader applies only to {entity}, "
            f"{entity} | None or a list of them",
            "Give it such a type with types=, or add this tool without that entry in loaders=.",
        )
