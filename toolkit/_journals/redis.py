"""A journal in Redis: one hash for each call, with `entry` and `claimed_at`. Scripts make writes atomic."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from typing import Any

lazy import redis

from toolkit._journals.batching import BatchingJournal, Request, call_with_timeout

type RedisClient = redis.Redis | redis.RedisCluster

_CLAIM = """
    local entry = redis.call('HGET', KEYS[1], 'entry')
    if entry then return entry end
    local now = redis.call('TIME')
    redis.call('HSET', KEYS[1], 'entry', ARGV[1], 'claimed_at', now[1] + now[2] / 1e6)
    return false
"""
_COMPLETE = """
    if redis.call('EXISTS', KEYS[1]) == 0 then return end
    redis.call('HSET', KEYS[1], 'entry', ARGV[1])
"""
_PRUNE = """
    local now = redis.call('TIME')
    local claimed_at = tonumber(redis.call('HGET', KEYS[1], 'claimed_at'))
    if not claimed_at or claimed_at >= now[1] + now[2] / 1e6 - ARGV[1] then return 0 end
    return redis.call('DEL', KEYS[1])
"""
_SCRIPTS = {"get": "return redis.call('HGET', KEYS[1], 'entry')", "claim": _CLAIM, "complete": _COMPLETE}

# Accepted prefixes of each value. The "volatile" policies evict only keys with a TTL, and ours have none.
_DURABLE_SETTINGS = {
    "appendonly": ("yes",),
    "appendfsync": ("always",),
    "maxmemory-policy": ("noeviction", "volatile"),
}


class RedisJournal(BatchingJournal):
    """A `Journal` for many machines. It needs the `redis` extra.

    Args:
        client: A sync `redis.Redis` or `redis.RedisCluster`. It is called on a separate thread.
        prefix: The prefix of every key.
        check_server: Require `appendonly yes`, `appendfsync always`, and a `maxmemory-policy` that can't
            evict these keys. Pass False for a server that is durable in another way.

    Raises:
        TypeError: If `client` is async.
        ValueError: If the server fails the check. An unreachable server is checked on first use.
    """

    def __init__(
        self,
        client: RedisClient,
        *,
        prefix: str = "toolkit:journal:",
        check_server: bool = True,
    ) -> None:
        if hasattr(client, "__aenter__"):
            raise TypeError("client must be a redis.Redis, not an async client. It runs off the event loop.")
        self._client: Any = client  # a cluster is detected by its methods
        self._prefix = prefix + "v1:"
        self._store_key = id(client), prefix, check_server
        self._needs_check = check_server
        with suppress(redis.ConnectionError, redis.TimeoutError, TimeoutError):
            call_with_timeout(self._check_servers_once)

    def _commit_batch(self, requests: list[Request], deadline: float) -> list[str | None]:
        self._check_servers_once()
        pipeline = self._client.pipeline(transaction=False)
        for request in requests:
            key = self._prefix + request.call_id
            pipeline.execute_command("EVAL", _SCRIPTS[request.operation], 1, key, request.entry)
        return [_decode_reply(reply) for reply in pipeline.execute()]

    def _delete_in_chunks(self, older_than: float) -> Iterator[int]:
        pattern = re.sub(r"([*?\[\]\\])", r"\\\1", self._prefix) + "*"
        for server in self._get_primaries():
            for keys in batched(server.scan_iter(match=pattern, count=1000), 1000, strict=False):
                pipeline = server.pipeline(transaction=False)
                for key in keys:
                    pipeline.eval(_PRUNE, 1, key, older_than)
                yield sum(pipeline.execute())

    def _get_primaries(self) -> list[Any]:
        if not hasattr(self._client, "get_primaries"):
            return [self._client]
        return [self._client.get_redis_connection(node) for node in self._client.get_primaries()]

    def _check_servers_once(self) -> None:
        if self._needs_check:
            for server in self._get_primaries():
                _check_settings(server)
            self._needs_check = False


def _check_settings(server: redis.Redis) -> None:
    for name, durable_values in _DURABLE_SETTINGS.items():
        try:
            value = _decode_reply(next(iter(server.config_get(name).values()), None)) or "unknown"
        except redis.ResponseError:
            value = "not readable by this client"
        if not value.startswith(durable_values):
            raise ValueError(
                f"This Redis may lose a claim and let a call run twice: {name} is {value}. Set it to "
                f"{durable_values[0]}, or pass check_server=False if the server is durable in another way."
            )


def _decode_reply(reply: bytes | str | None) -> str | None:
    """The type of `reply` depends on the client's `decode_responses`."""
    return reply.decode() if isinstance(reply, bytes) else reply or None
