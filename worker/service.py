"""A worker's life: start its parts, serve until told to stop, and leave without losing an answer."""

import asyncio
import contextlib
import logging
import os
import time
from typing import Any

from arq.connections import ArqRedis

from shared.limits.fair_threads import FairThreadPool
from shared.process.shutdown import Shutdown, running
from shared.process.tuning import return_free_pages, share_the_gil
from shared.protocol.job import Priority
from shared.protocol.timers import TIMERS, Timers
from shared.redis.scripts import Scripts
from worker.engine.loop import Loop
from worker.queue.consumer import Consumer
from worker.queue.heartbeat import Heartbeat
from worker.queue.publisher import Publisher
from worker.queue.runner import Runner
from worker.serving.model import ServedModel

logger = logging.getLogger(__name__)

_STUCK_STEP_S = 300
_DRAIN_POLL_S = 0.1


async def run_worker(
    redis: ArqRedis, model: ServedModel, shutdown: Shutdown, timers: Timers = TIMERS, worker_id: str = ""
) -> None:
    share_the_gil()
    scripts = Scripts(redis, timers)
    engine = model.engine()
    publisher = Publisher(scripts)
    heartbeat = Heartbeat(scripts, model, engine, worker_id)
    preparers = {
        Priority.INTERACTIVE: FairThreadPool("prepare", total=8, each=2),
        Priority.BATCH: FairThreadPool("prepare", total=2, each=1),
    }
    runner = Runner(heartbeat.worker_id, model, engine, scripts, publisher, preparers)
    consumer = Consumer(redis, heartbeat, runner)
    await heartbeat.beat()
    thread = engine.start(on_crash=_crash)
    try:
        async with running(
            publisher.run(), heartbeat.run(), consumer.main(), _watch(engine), return_free_pages()
        ):
            logger.info("taking jobs", extra={"fields": {"worker": heartbeat.worker_id, "model": model.name}})
            await shutdown.asked.wait()
            await _drain(heartbeat, consumer, engine, shutdown)
    finally:
        engine.stop()
        # Not awaited, as no cancellation may let the model be freed while a thread is using it.
        for threads in preparers.values():
            threads.close()
        thread.join()
        engine.close()
    logger.info("stopped", extra={"fields": {"worker": heartbeat.worker_id}})


async def _drain(heartbeat: Heartbeat, consumer: Consumer, engine: Loop[Any], shutdown: Shutdown) -> None:
    """Hand over what peers can finish, and go on with the rest until the grace period ends."""
    heartbeat.is_draining = True
    while not shutdown.overdue.is_set():
        await heartbeat.beat()
        # A peer may have handed over a job just before the heartbeat told it that this worker leaves too.
        await consumer.claim()
        await heartbeat.hand_back_below(Priority.INTERACTIVE)
        if await heartbeat.can_hand_over():
            await asyncio.to_thread(engine.prepare_hand_over)
            await heartbeat.hand_over()
        if not heartbeat.held:
            break
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(shutdown.overdue.wait(), _DRAIN_POLL_S)
    heartbeat.takes_jobs = False
    await heartbeat.beat()
    if heartbeat.held:
        await asyncio.to_thread(engine.prepare_hand_over)
    for lease in heartbeat.held:
        await heartbeat.hand_back(lease)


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
