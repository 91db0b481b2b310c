"""Type aliases that several packages share."""

from collections.abc import Awaitable
from typing import Any

type MaybeAwaitable[T] = T | Awaitable[T]  # the return type of a callback that may be sync or async
type JSONObject = dict[str, Any]  # the values are JSON, in a shape that the reader knows
type Annotation = object  # a runtime type expression, such as `list[int]`
