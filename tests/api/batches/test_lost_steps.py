import asyncio

import pytest

from api.batches.step import BatchStep
from shared.protocol.timers import Timers
from shared.redis.batches import take_batch
from shared.redis.scripts import Scripts
from tests.support.batches import ended, sayings, submit
from tests.support.chat import SCRIPTED, until


@pytest.mark.parametrize(("pods_die", "status"), [(True, "failed"), (False, "completed")])
async def test_a_batch_is_given_up_once_three_pods_have_died_in_its_step(
    stack, monkeypatch, pods_die, status
):
    async def no_steps(relay):
        pass

    await stack.worker()
    with monkeypatch.context() as patch:
        patch.setattr("api.service.poll_batches", no_steps)
        batch = await submit(await stack.api(), sayings(1))
    scripts, last = Scripts(stack.redis, Timers(lease_s=0.02)), None

    async def take():
        taken = await take_batch(scripts, "token", 1, None if pods_die else last)
        return isinstance(taken, tuple) and taken[0]

    for _ in range(3):
        last = await until(take)
    batch = await ended(await stack.api(), batch)
    assert batch["status"] == status
    assert not pods_die or batch["errors"]["data"][0]["code"] == "batch_abandoned"


async def test_a_pod_that_is_stopped_in_a_step_costs_the_batch_no_try(stack, monkeypatch):
    stack.timers = Timers(lease_s=0.3, unready_s=0)
    began = asyncio.Queue()

    async def endless(step):
        began.put_nowait(step)
        await asyncio.Future()

    with monkeypatch.context() as patch:
        patch.setattr(BatchStep, "take", endless)
        for tries in range(3):
            client = await stack.api(declare_model=[SCRIPTED])
            if not tries:
                batch = await submit(client, sayings(1))
            await began.get()
            await stack.stop_newest()
    stack.timers = Timers()
    await stack.worker()
    assert (await ended(await stack.api(), batch))["status"] == "completed"
