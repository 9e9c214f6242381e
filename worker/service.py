"""A worker's life: start its parts, serve until told to stop, and leave without losing an answer."""

import asyncio
import contextlib
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from arq.connections import ArqRedis

from shared.process.shutdown import Shutdown, running
from shared.redis.scripts import Scripts
from worker.embedding.engine import EmbeddingEngine
from worker.engine.engine import Engine
from worker.engine.loop import Loop
from worker.queue.consumer import Consumer
from worker.queue.heartbeat import Membership
from worker.queue.publisher import Publisher
from worker.queue.runner import Prepare, Runner
from worker.serving.embedding import prepare_embedding
from worker.serving.generation import AnyModel, EmbeddingModel, prepare

logger = logging.getLogger(__name__)

_STUCK_STEP_S = 300
_DRAIN_POLL_S = 0.1


async def run_worker(redis: ArqRedis, model: AnyModel, shutdown: Shutdown) -> None:
    scripts = Scripts(redis)
    engine, prepare_job = _engine_for(model)
    publisher = Publisher(scripts)
    membership = Membership(scripts, model, engine)
    preparers = [ThreadPoolExecutor(count, thread_name_prefix="prepare") for count in (None, 1)]
    runner = Runner(membership.id, model, engine, prepare_job, scripts, publisher, *preparers)
    consumer = Consumer(redis, membership, runner)
    await membership.beat()
    thread = engine.start(on_crash=_crash)
    try:
        async with running(publisher.run(), membership.run(), consumer.main(), _watch(engine)):
            logger.info("taking jobs", extra={"fields": {"worker": membership.id, "model": model.name}})
            await shutdown.asked.wait()
            await _drain(membership, shutdown)
    finally:
        engine.stop()
        # Not awaited, as no cancellation may let the model be freed while a thread is using it.
        for threads in preparers:
            threads.shutdown(cancel_futures=True)
        thread.join()
    logger.info("stopped", extra={"fields": {"worker": membership.id}})


def _engine_for(model: AnyModel) -> tuple[Loop[Any], Prepare]:
    if isinstance(model, EmbeddingModel):
        return EmbeddingEngine(model.backend), partial(prepare_embedding, model)
    return Engine(model.backend), partial(prepare, model)


async def _drain(membership: Membership, shutdown: Shutdown) -> None:
    """Hand over what peers have room for, and go on with the rest until the grace period ends."""
    membership.open = False
    while True:
        await membership.hand_back_bulk()
        room = await membership.beat()
        for lease in list(membership.leases):
            if not lease.ended.is_set() and (room > 0 or shutdown.overdue.is_set()):
                room -= lease.slots
                await membership.hand_back(lease)
        if all(lease.ended.is_set() for lease in membership.leases):
            return
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(shutdown.overdue.wait(), _DRAIN_POLL_S)


async def _watch(engine: Loop[Any]) -> None:
    """The event loop would renew a hung engine's leases for ever."""
    while True:
        await asyncio.sleep(1)
        began = engine.busy_since
        if began is not None and time.monotonic() - began > _STUCK_STEP_S:
            _crash(TimeoutError(f"one step has lasted {_STUCK_STEP_S} s"))


def _crash(error: Exception) -> None:
    """Exit with no hand-back: if a job caused this, the try must count against it."""
    logger.critical("the engine failed: %s", error, exc_info=error)
    os._exit(1)
