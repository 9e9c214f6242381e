import asyncio

import pytest

from api.dialects.common import reply
from shared.protocol.timers import Timers
from tests.support.chat import SCRIPTED, Outcome, ask, exactly, streamed, until, whole


@pytest.fixture(autouse=True)
def hurry(stack, monkeypatch):
    monkeypatch.setattr(reply, "KEEP_ALIVE_S", 0.05)
    stack.timers = Timers(watchdog_s=0.05, silence_s=0.5)


async def test_a_stream_is_kept_alive_until_a_worker_arrives(stack):
    client = await stack.api(declare_model=[SCRIPTED])
    outcome = Outcome()
    request = asyncio.create_task(streamed(client, ask("say late", n=2), outcome))
    await until(lambda: len(outcome.chunks) >= 3)
    assert [chunk["choices"][0]["delta"] for chunk in outcome.chunks[:3]] == [
        {"role": "assistant", "content": ""},
        {},
        {},
    ]
    await stack.worker()
    assert [said.content for said in (await request).choices.values()] == ["late", "late"]


async def test_with_no_worker_the_wait_ends_in_an_error_that_says_so(stack):
    client = await stack.api(declare_model=[SCRIPTED], queue_timeout=0.5)
    body, stream = await asyncio.gather(whole(client, ask()), streamed(client, ask()))
    assert (body.status, body.error["code"]) == (503, "no_worker")
    assert (stream.error, stream.done) == (body.error, False)
    await stack.until_jobs(waiting=0, running=0)


async def test_the_timeout_spares_a_running_job_but_not_one_behind_it(stack):
    await stack.worker(slots=1, step_s=0.1)
    client = await stack.api(queue_timeout=2)
    running = asyncio.create_task(whole(client, exactly(300)))
    await stack.until_jobs(waiting=0, running=1)
    assert (await whole(client, ask())).error["code"] == "queue_timeout"
    stack.hurry()
    assert (await running).status == 200


@pytest.mark.parametrize("send", [whole, streamed])
async def test_a_client_that_leaves_frees_its_slot_or_its_place(stack, send):
    await stack.worker(slots=1, step_s=0.05)
    client = await stack.api()
    running = asyncio.create_task(send(client, exactly(4000)))
    await stack.until_jobs(waiting=0, running=1)
    queued = asyncio.create_task(send(client, exactly(4000)))
    await stack.until_jobs(waiting=1, running=1)
    queued.cancel()
    await stack.until_jobs(waiting=0, running=1)
    running.cancel()
    assert (await whole(client, ask("say next"))).text == "next"


async def test_nothing_of_a_request_is_left_in_redis(stack, client):
    await whole(client, ask("say secret"))
    await whole(client, ask("x" * 5000))

    async def kinds():
        return {key.decode().removeprefix("llamarelay:1:").split(":")[0] for key in await stack.redis.keys()}

    async def only_the_fleet_is_left():
        return await kinds() == {
            "models",
            "model",
            "contexts",
            "workers",
            "worker",
            "pod",
            "pod-grace",
            "affinity",
        }

    await until(only_the_fleet_is_left)


async def test_a_job_whose_state_is_gone_ends_in_an_error(stack):
    await stack.worker(step_s=0.05)
    client = await stack.api()
    request = asyncio.create_task(streamed(client, exactly(4000)))
    await stack.until_jobs(waiting=0, running=1)
    await stack.redis.flushall()
    assert (await request).error["code"] == "state_lost"
