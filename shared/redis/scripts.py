"""Runs the Lua scripts in lua/. Every change to a job's state is one script, and so is atomic.

Only the typed functions of this package name a script. Each subject has a module, and a folder in lua/.
"""

import asyncio
import time
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import OutOfMemoryError, RedisError

from shared.protocol.timers import JOB_TIMEOUT_S, TIMERS, Timers
from shared.redis import keys

# A burst of requests waits here for a moment instead of opening a connection each.
_MAX_CONNECTIONS = 16
_RETRY_FOR_S = 10
_RETRY_EVERY_S = 0.25

Argument = str | bytes | float


class Scripts:
    def __init__(self, redis: Redis, timers: Timers = TIMERS) -> None:
        self.redis = redis
        self.timers = timers
        sources = _read_folder(files("shared.redis") / "lua", _constants(timers))
        self._scripts = {name: redis.register_script(source) for name, source in sources.items()}
        self._connections = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def run(self, name: str, *args: Argument) -> Any:
        encoded = [int(arg) if isinstance(arg, int) else arg for arg in args]  # redis-py refuses a bool.
        async with self._connections:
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


def _constants(timers: Timers) -> str:
    times_s = {
        "LEASE_MS": timers.lease_s,
        "OVERDUE_MS": 1.6 * timers.heartbeat_s,
        "POD_TTL_MS": timers.pod_ttl_s,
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
            sources[entry.name.removesuffix(".lua")] = prelude + entry.read_text()
    return sources
