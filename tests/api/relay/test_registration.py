"""A living pod is never taken for dead."""

import asyncio

from redis.exceptions import TimeoutError

from api.relay.client import Relay
from shared.protocol.job import Priority
from shared.protocol.stats import WorkerStats
from shared.protocol.timers import TIMERS
from shared.redis import keys
from shared.redis.leases import Load, Registration, claim, heartbeat
from shared.redis.scripts import Scripts
from shared.settings import ApiSettings
from tests.support.chat import SCRIPTED, until
from tests.support.engine import job_of

WORKER = Registration("w", SCRIPTED, "digest", "variant", 4096, 1, "chat")
IDLE = Load(dict.fromkeys(Priority, 0), 0, {})


async def test_it_renews_its_registration_while_all_its_other_calls_wait(stack):
    relay = Relay(stack.redis, ApiSettings(), TIMERS.scaled(0.05))

    async def wait_for_ever(*_):
        await asyncio.Future()

    async with relay.running():
        relay.scripts.run = wait_for_ever
        await stack.redis.delete(keys.POD + relay.watchdog.pod)
        await until(lambda: stack.redis.exists(keys.POD + relay.watchdog.pod))


async def test_it_starts_though_redis_stalls_just_then(stack, monkeypatch):
    async def stall(*_):
        raise TimeoutError("Timeout reading from Redis")

    with monkeypatch.context() as patch:
        patch.setattr(Scripts, "run", stall)
        client = await stack.api()
        assert (await client.get("/ready")).status_code == 503
    assert (await client.get("/ready")).status_code == 200


async def test_calls_that_waited_in_a_frozen_redis_end_no_job(stack):
    relay = Relay(stack.redis, ApiSettings(declare_model=[SCRIPTED]), TIMERS)
    job = job_of().model_copy(update={"model": SCRIPTED})
    await relay.watchdog.announce()
    await relay._enqueue(job, None, relay.watchdog.pod)

    async def beat(trusts_clock, *leases):
        return await heartbeat(
            stack.scripts, WORKER, IDLE, WorkerStats(), leases, takes_jobs=True, trusts_clock=trusts_clock
        )

    await beat(False)
    # Every registration has run out in the freeze. The worker's calls were sent before it.
    await stack.redis.delete(keys.POD + relay.watchdog.pod, keys.WORKER + WORKER.worker_id)
    await beat(True)
    claims = await claim(stack.scripts, WORKER, IDLE, "token", is_draining=False, trusts_clock=True)
    assert [won.job_id for won in claims.won] == [job.id]
    await stack.redis.delete(keys.WORKER + WORKER.worker_id)
    assert await beat(True, (job.id, "token")) == [True]

    await stack.redis.hdel(keys.WORKER + WORKER.worker_id, "distrusts_until")
    assert await beat(True, (job.id, "token")) == [False]
