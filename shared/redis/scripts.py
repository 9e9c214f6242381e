"""Runs the Lua scripts in lua/. Every change to a job's state is one script, and so is atomic.

Only the typed functions of this package name a script.
"""

import asyncio
import time
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

from redis.asyncio import ConnectionPool, Redis
from redis.exceptions import OutOfMemoryError, RedisError, ResponseError

from shared.protocol.timers import JOB_TIMEOUT_S, TIMERS, Timers
from shared.redis import keys

# A burst of requests waits here for a moment instead of opening a connection each.
_MAX_CONNECTIONS = 16
_RETRY_FOR_S = 10
_RETRY_EVERY_S = 0.25
_RECONNECTS = 2
_RECONNECT_EVERY_S = 1

# A primary that was demoted goes on answering reads, from data that is stale or gone. So a script that has
# only read still ends with a write, which changes nothing but which a replica refuses.
_ON_A_PRIMARY = """
local reply = (function()
%s
end)()
local probe = redis.pcall('DEL', PROBE)
if type(probe) == 'table' and string.find(probe.err, 'READONLY') then return probe end
return reply
"""

Argument = str | bytes | float


class Scripts:
    def __init__(self, redis: Redis, timers: Timers = TIMERS) -> None:
        self.redis = redis
        self.timers = timers
        sources = _sources(timers)
        self._scripts = {name: redis.register_script(source) for name, source in sources.items()}
        self._connections = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._may_reconnect_at = 0.0
        self.demoted_at = 0.0
        """When the connections were last closed because they led to a replica, on the monotonic clock."""

    async def run(self, name: str, *args: Argument) -> Any:
        if (task := asyncio.current_task()) and task.cancelling():
            # Before Python 3.11.3, the timeout in redis-py's check of a connection ends a task that is
            # marked as cancelled. A new task has no such mark.
            return await asyncio.create_task(self.run(name, *args))
        encoded = [int(arg) if isinstance(arg, int) else arg for arg in args]  # redis-py refuses a bool.
        async with self._connections:
            for _ in range(_RECONNECTS):
                try:
                    reply = await self._scripts[name](args=encoded)
                    self._may_reconnect_at = 0  # A connection that was busy may still lead to the replica.
                    return reply
                except ResponseError as error:
                    if not is_read_only(error) or time.monotonic() < self._may_reconnect_at:
                        raise
                # The URL may lead to the new primary by now. The refused script changed nothing.
                self.demoted_at = time.monotonic()
                self._may_reconnect_at = self.demoted_at + _RECONNECT_EVERY_S
                await _close_idle_connections(self.redis.connection_pool)
            return await self._scripts[name](args=encoded)

    async def run_with_retry(self, name: str, *args: Argument) -> Any:
        """Wait out a restart of Redis. The script must be idempotent."""
        deadline = time.monotonic() + _RETRY_FOR_S
        while True:
            try:
                return await self.run(name, *args)
            except RedisError as error:
                if isinstance(error, OutOfMemoryError) or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_RETRY_EVERY_S)


async def _close_idle_connections(pool: ConnectionPool) -> None:
    """The pool's own `disconnect` lets another task take a connection that it is about to close."""
    idle = [pool.get_available_connection() for _ in range(len(pool._available_connections))]
    try:
        for connection in idle:
            await connection.disconnect(nowait=True)
    finally:
        for connection in idle:
            await pool.release(connection)


def is_read_only(error: Exception) -> bool:
    """Redis 6 wraps a script's error in words of its own, so the error's class does not tell."""
    return "against a read only replica" in str(error)


@cache
def _sources(timers: Timers) -> dict[str, str]:
    return _read_folder(files("shared.redis") / "lua", _constants(timers))


def _constants(timers: Timers) -> str:
    times_s = {
        "LEASE_MS": timers.lease_s,
        "OVERDUE_MS": 1.6 * timers.heartbeat_s,
        "DISTRUST_MS": timers.distrust_s,
        "POD_TTL_MS": timers.pod_ttl_s,
        "POD_GRACE_MS": 6 * timers.pod_ttl_s,
        "CONTEXT_TTL_MS": 2 * timers.pod_ttl_s,
        "JOB_TTL_MS": JOB_TIMEOUT_S + 2 * 3600,
        "FINISHED_LOG_TTL_MS": 600,
        "AFFINITY_TTL_MS": 600,
        "MODEL_TTL_MS": 900,
    }
    names = [f"local {name} = '{value}'" for name, value in vars(keys).items() if name.isupper()]
    times = [f"local {name} = {round(seconds * 1000)}" for name, seconds in times_s.items()]
    return "\n".join([*names, *times, ""])


def _read_folder(folder: Traversable, prelude: str) -> dict[str, str]:
    """A folder's prelude.lua stands before every script in that folder and below it."""
    if (folder / "prelude.lua").is_file():
        prelude += (folder / "prelude.lua").read_text()
    sources: dict[str, str] = {}
    for entry in folder.iterdir():
        if entry.is_dir():
            sources |= _read_folder(entry, prelude)
        elif entry.name != "prelude.lua":
            sources[entry.name.removesuffix(".lua")] = prelude + _ON_A_PRIMARY % entry.read_text()
    return sources
