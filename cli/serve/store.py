"""Which Redis `serve` uses, and so what outlives it."""

import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from pathlib import Path

from arq.connections import ArqRedis
from redis.exceptions import RedisError

from cli.serve import data_dir
from cli.serve.private_redis import find_redis_server, private_redis
from shared.errors import StartupError
from shared.redis.connection import connected, describe
from shared.redis.restart import forget_fleet, take_inventory
from shared.redis.scripts import Scripts
from shared.settings import ServeSettings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Store:
    redis: ArqRedis
    url: str | None
    """By which another process can reach the same Redis, if one can."""
    folder: Path | None = None
    why_nothing_is_kept: str | None = None

    def describe(self) -> str | None:
        if self.why_nothing_is_kept:
            return f"Nothing is kept of batches, files and responses after exit. {self.why_nothing_is_kept}"
        return f"Batches, files, responses and keys are kept in {self.folder}." if self.folder else None


@contextlib.asynccontextmanager
async def open_store(settings: ServeSettings, scratch: Path, port: int) -> AsyncIterator[Store]:
    async with contextlib.AsyncExitStack() as stack:
        if settings.redis_url:
            if settings.data_dir:
                raise StartupError("--data-dir is for the private Redis, and with --redis-url there is none")
            store = Store(await stack.enter_async_context(connected(settings.redis_url)), settings.redis_url)
        elif program := find_redis_server():
            store = await _private(program, settings.data_dir, scratch, port, stack)
        else:
            store = _in_process(settings)
        yield store
        if store.why_nothing_is_kept:
            await _tell_losses(store.redis)


async def _private(
    program: str, given: Path | None, scratch: Path, port: int, stack: contextlib.AsyncExitStack
) -> Store:
    folder, trouble = None, None
    try:
        folder = stack.enter_context(data_dir.held(given, port))
    except OSError as error:
        trouble = f"cannot write to {error.filename}: {error.strerror}"
        if given:
            raise StartupError(f"--data-dir: {trouble}") from None
    url = await stack.enter_async_context(private_redis(program, scratch, folder or scratch))
    redis = await stack.enter_async_context(connected(url))
    try:
        await forget_fleet(Scripts(redis))
    except RedisError as error:
        raise StartupError(f"the private {program} failed: {describe(error)}") from None
    return Store(redis, url, folder, trouble and f"Give a --data-dir, since it {trouble}.")


def _in_process(settings: ServeSettings) -> Store:
    from fakeredis import FakeAsyncRedis

    if settings.require_key and not settings.api_key:
        raise StartupError("--require-key needs redis-server on the PATH, to keep the keys. Or use --api-key")
    redis = ArqRedis(FakeAsyncRedis().connection_pool)
    return Store(redis, None, why_nothing_is_kept="To keep them, install redis-server.")


async def _tell_losses(redis: ArqRedis) -> None:
    counts = asdict(await take_inventory(Scripts(redis)))
    if lost := [f"{name}: {count}" for name, count in counts.items() if count]:
        logger.warning("these are lost now, as nothing was kept. %s", ", ".join(lost))
