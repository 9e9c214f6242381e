"""`llamarelay worker`."""

import asyncio
import contextlib

from arq.connections import ArqRedis
from redis.exceptions import RedisError

from cli.fetch import fetch_aside
from shared.connection import connected
from shared.scripts import POD_TTL_S, Scripts
from shared.settings import WorkerSettings
from shared.shutdown import Shutdown, running
from worker.load import load
from worker.models import ModelFile, model_name
from worker.service import run_worker


async def worker(model: str, settings: WorkerSettings) -> None:
    async with connected(settings.redis_url) as redis:
        async with running(_declare(Scripts(redis), settings.name or model_name(model))):
            file = await fetch_aside(model)
        await work(redis, file, settings, Shutdown.on_signals(settings.grace))


async def work(redis: ArqRedis, file: ModelFile, settings: WorkerSettings, shutdown: Shutdown) -> None:
    name = settings.name or file.name
    with contextlib.ExitStack() as stack:
        async with running(_declare(Scripts(redis), name)):
            served = await asyncio.to_thread(stack.enter_context, load(file, settings))
        await run_worker(redis, served, shutdown)


async def _declare(scripts: Scripts, name: str) -> None:
    """Let requests wait for a model that is still on its way, instead of getting a 404."""
    while True:
        with contextlib.suppress(RedisError):
            await scripts.run("announce", "", name)
        await asyncio.sleep(POD_TTL_S / 4)
