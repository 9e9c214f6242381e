"""How a command reaches the Redis of a fleet, or of the running `serve`."""

import contextlib
import os
from collections.abc import AsyncIterator

from redis.exceptions import RedisError

from cli.options import variable
from shared.errors import StartupError
from shared.redis.connection import connected, describe
from shared.redis.scripts import Scripts
from shared.settings import ServerChoice


def chosen_redis(choice: ServerChoice) -> str | None:
    """A flag that names a server wins. Its variable does not, as that may be for `batch` or `serve`."""
    named = {"url": choice.url, "data_dir": choice.data_dir}
    has_flag = any(value and str(value) != os.environ.get(variable(name)) for name, value in named.items())
    return None if has_flag else choice.redis_url


@contextlib.asynccontextmanager
async def scripts_on(redis_url: str) -> AsyncIterator[Scripts]:
    async with connected(redis_url) as redis:
        try:
            yield Scripts(redis)
        except RedisError as error:
            raise StartupError(f"Redis failed: {describe(error)}") from None
