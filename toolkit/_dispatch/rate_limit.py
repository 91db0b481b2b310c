"""A sliding-window rate limit, for use as a policy."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from math import ceil
from time import monotonic

from toolkit._dispatch.call import Call
from toolkit._exceptions import ToolError

MAX_KEYS = 100_000


class RateLimit:
    """At most `calls` calls in any `per` seconds, for each value of `key(call)`, in this process.

        Dispatcher(tools, policy=RateLimit(5, per=60, key=lambda call: call.context["user"]))

    Without `key`, all calls share one quota. A call counts once, and only if its function runs.
    """

    def __init__(self, calls: int, per: float, key: Callable[[Call], Hashable] | None = None) -> None:
        if calls < 1 or not per > 0:
            raise ValueError(f"RateLimit needs at least one call and per > 0, got calls={calls}, per={per}.")
        self._max_calls = calls
        self._window_seconds = per
        self._get_key = key
        self._lock = threading.Lock()
        self._timestamps: OrderedDict[Hashable, deque[float]] = OrderedDict()  # least recently charged first

    def __call__(self, call: Call) -> bool:
        key = self._get_key(call) if self._get_key else None
        with self._lock:
            now = monotonic()
            window_start = now - self._window_seconds
            while self._timestamps and self._get_oldest_key_timestamp() <= window_start:
                self._timestamps.popitem(last=False)
            timestamps = self._timestamps.get(key) or deque(maxlen=self._max_calls)
            if len(timestamps) == self._max_calls and timestamps[0] > window_start:
                raise _create_error(timestamps[0] - window_start)
            if not timestamps and len(self._timestamps) >= MAX_KEYS:  # evicting a key would reset its count
                raise _create_error(self._get_oldest_key_timestamp() - window_start)
            if not call.awaiting_approval:
                timestamps.append(now)
                self._timestamps[key] = timestamps
                self._timestamps.move_to_end(key)
                call._rollbacks.append(partial(self._refund_call, key, now))
        return True

    def _refund_call(self, key: Hashable, timestamp: float) -> None:
        with self._lock, suppress(KeyError, ValueError):  # the timestamp may have expired
            self._timestamps[key].remove(timestamp)
            if not self._timestamps[key]:
                del self._timestamps[key]

    def _get_oldest_key_timestamp(self) -> float:
        return next(iter(self._timestamps.values()))[-1]


def _create_error(retry_seconds: float) -> ToolError:
    return ToolError(f"Rate limit reached. Retry in {ceil(retry_seconds)} seconds.")
