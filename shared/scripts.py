"""Runs the Lua scripts in lua/. Every change to a job's state is one of them, and so is atomic."""

import asyncio
from importlib.resources import files
from typing import Any

from redis.asyncio import Redis

from shared import keys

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

Argument = str | bytes | float


def _sources() -> dict[str, str]:
    lua = {file.name.removesuffix(".lua"): file.read_text() for file in (files("shared") / "lua").iterdir()}
    names = [f"local {name} = '{value}'" for name, value in vars(keys).items() if name.isupper()]
    times = [f"local {name} = {seconds * 1000}" for name, seconds in _TIMES_S.items()]
    prelude = "\n".join([*names, *times, lua.pop("prelude")])
    return {name: prelude + body for name, body in lua.items()}


class Scripts:
    def __init__(self, redis: Redis) -> None:
        self.redis = redis
        self._scripts = {name: redis.register_script(source) for name, source in _sources().items()}
        self._connections = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def run(self, name: str, *args: Argument) -> Any:
        async with self._connections:
            return await self._scripts[name](args=args)
