"""Runs the Lua scripts in lua/. Every change to a job's state is one of them, and so is atomic."""

import asyncio
import time
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import OutOfMemoryError, RedisError

from shared.redis import keys

LEASE_S = 3
POD_TTL_S = 10
JOB_TIMEOUT_S = 4 * 3600

_TIMES_S = {
    "LEASE_MS": LEASE_S,
    "POD_TTL_MS": POD_TTL_S,
    "JOB_TTL_MS": JOB_TIMEOUT_S + 2 * 3600,
    "FINISHED_LOG_TTL_MS": 600,
    "AFFINITY_TTL_MS": 600,
    "MODEL_TTL_MS": 900,
}

# A burst of requests waits here for a moment instead of opening a connection each.
_MAX_CONNECTIONS = 16
_PATIENCE_S = 10
_RETRY_S = 0.25

Argument = str | bytes | float


def _sources() -> dict[str, str]:
    names = [f"local {name} = '{value}'" for name, value in vars(keys).items() if name.isupper()]
    times = [f"local {name} = {seconds * 1000}" for name, seconds in _TIMES_S.items()]
    return _read_folder(files("shared.redis") / "lua", "\n".join([*names, *times, ""]))


def _read_folder(folder: Traversable, prelude: str) -> dict[str, str]:
    """A folder's prelude stands before every script in it and below it."""
    prelude += (folder / "prelude.lua").read_text()
    sources: dict[str, str] = {}
    for entry in folder.iterdir():
        if entry.is_dir():
            sources |= _read_folder(entry, prelude)
        elif entry.name != "prelude.lua":
            sources[entry.name.removesuffix(".lua")] = prelude + entry.read_text()
    return sources


class Scripts:
    def __init__(self, redis: Redis) -> None:
        self.redis = redis
        self._scripts = {name: redis.register_script(source) for name, source in _sources().items()}
        self._connections = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def run(self, name: str, *args: Argument) -> Any:
        async with self._connections:
            return await self._scripts[name](args=args)

    async def insist(self, name: str, *args: Argument) -> Any:
        """Wait out a restart of Redis. Only for a script that may run twice."""
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            try:
                return await self.run(name, *args)
            except RedisError as error:
                if isinstance(error, OutOfMemoryError) or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_RETRY_S)
