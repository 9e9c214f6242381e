import pytest

from shared.protocol.timers import Timers
from shared.redis.batches import take_batch
from shared.redis.scripts import Scripts
from tests.support.batches import ended, sayings, submit
from tests.support.chat import until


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
