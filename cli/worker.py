"""`llamarelay worker`."""

import asyncio
import contextlib

from arq.connections import ArqRedis
from redis.exceptions import RedisError

from cli.fetch import fetch_in_thread
from cli.health_file import show_health
from shared.process.shutdown import Shutdown, running
from shared.protocol.offer import Offer
from shared.protocol.timers import TIMERS, Timers
from shared.redis.catalog import make_offers, new_owner
from shared.redis.connection import connected
from shared.redis.fleet import announce
from shared.redis.scripts import Scripts
from shared.settings import WorkerSettings
from worker.loading.load import load
from worker.models import ModelFile, model_name
from worker.models.cache import note_use
from worker.models.card import read_card
from worker.models.projector import projector_of
from worker.service import run_worker


async def worker(model: str, settings: WorkerSettings, timers: Timers = TIMERS) -> None:
    async with connected(settings.redis_url) as redis:
        async with running(_declare(Scripts(redis, timers), settings.name or model_name(model))):
            file = await fetch_in_thread(model)
        await work(redis, file, settings, Shutdown.on_signals(settings.grace), timers)


async def work(
    redis: ArqRedis, file: ModelFile, settings: WorkerSettings, shutdown: Shutdown, timers: Timers = TIMERS
) -> None:
    name = settings.name or file.name
    offer = Offer(name=name, aliases=settings.alias, card=read_card(file, projector_of(file, settings)))
    with contextlib.ExitStack() as stack:
        note_use(file.path)
        stack.callback(note_use, file.path)
        async with running(_offer(Scripts(redis, timers), offer)):
            async with running(_declare(Scripts(redis, timers), name)):
                served = await asyncio.to_thread(stack.enter_context, load(file, settings))
            async with running(show_health(settings.health_file)):
                await run_worker(redis, served, shutdown, timers)


async def _declare(scripts: Scripts, name: str) -> None:
    """Let requests wait for a model that is still on its way, instead of getting a 404."""
    while True:
        with contextlib.suppress(RedisError):
            await announce(scripts, [name])
        await asyncio.sleep(scripts.timers.pod_ttl_s / 4)


async def _offer(scripts: Scripts, offer: Offer) -> None:
    owner = new_owner()
    while True:
        with contextlib.suppress(RedisError):
            await make_offers(scripts, owner, [offer])
        await asyncio.sleep(scripts.timers.pod_ttl_s / 4)
