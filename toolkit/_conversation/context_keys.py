"""The context keys that a suspended turn depends on.

A policy, `allow` or `preview` that lacks a key denies its call permanently. So the keys that a turn has read
are saved with it, and `resume` requires them.
"""

from collections.abc import Iterable, Iterator, Mapping

from toolkit._exceptions import ContextError


class KeyRecorder(Mapping[str, object]):
    """A view of `values` that records each key that is found."""

    def __init__(self, values: Mapping[str, object]) -> None:
        self._values = values
        self.read_keys: set[str] = set()

    def __getitem__(self, key: str) -> object:
        value = self._values[key]
        if isinstance(key, str):  # no other can be saved
            self.read_keys.add(key)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def require_keys(context: Mapping[str, object], keys: Iterable[str]) -> None:
    if missing := [repr(key) for key in keys if key not in context]:
        raise ContextError(
            f"resume needs {', '.join(missing)} in context=, as in the send or resume that suspended "
            "these calls. Nothing was run, and they are still pending."
        )
