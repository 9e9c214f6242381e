import asyncio
import signal

import pytest

from tests.support.chat import LONG_SCHEMA, as_format, as_tool, ask, exactly, midway, streamed, until, whole
from tests.support.processes import stop

HARD = [
    exactly(200),
    ask(response_format=as_format(LONG_SCHEMA), n=3),
    ask(tools=[as_tool(LONG_SCHEMA)], tool_choice="required", parallel_tool_calls=False),
]


@pytest.fixture
def client(cluster, connect):
    cluster.redis()
    return connect(cluster.api())


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM], ids=lambda s: s.name)
async def test_answers_outlive_their_worker(cluster, client, fault):
    first = cluster.worker(slots=8, step_s=0.04)  # Slow, so that the fault finds every answer unfinished.
    first.signal(signal.SIGSTOP)  # So that the spare one can start while nothing runs.
    spare = cluster.worker(slots=8)
    expected = await asyncio.gather(*(whole(client, body) for body in HARD))
    spare.signal(signal.SIGSTOP)
    first.signal(signal.SIGCONT)
    streams = await asyncio.gather(*(midway(client, body) for body in HARD))
    spare.signal(signal.SIGCONT)

    first.signal(fault)
    await until(lambda: all(len(outcome.workers) == 2 for _, outcome in streams))
    first.signal(signal.SIGCONT)  # A frozen worker wakes up in the middle of its successor's answer.

    assert [await task for task, _ in streams] == expected
    assert all(len(set(outcome.workers)) == 2 for _, outcome in streams)
    if fault == signal.SIGTERM:
        assert first.popen.wait(30) == 0
    if fault == signal.SIGSTOP:
        stop(spare)
        assert (await whole(client, ask("say thawed"))).text == "thawed"


async def test_the_last_worker_drains_before_it_leaves(cluster, client):
    worker = cluster.worker(step_s=0.04)
    stream, _ = await midway(client, exactly(100))
    worker.signal(signal.SIGTERM)
    assert not stream.done()
    reply = await stream
    assert (reply.tokens[1], len(reply.workers)) == (100, 1)
    assert worker.popen.wait(30) == 0


async def test_a_hand_back_costs_no_try(cluster, client):
    worker = cluster.worker(grace=0)
    stream, outcome = await midway(client, exactly(400))
    for count in range(2, 6):
        stop(worker)
        worker.start()
        await until(lambda count=count: len(outcome.workers) == count)
    assert await stream == await whole(client, exactly(400))


async def test_a_worker_with_another_model_file_does_not_resume(cluster, connect):
    cluster.redis()
    worker, client = cluster.worker(grace=0), connect(cluster.api(queue_timeout=2))
    stream, _ = await midway(client, exactly(4000))
    stop(worker)
    cluster.worker(digest="other")
    assert (await stream).error["code"] == "cannot_resume"


async def test_a_job_that_crashes_workers_fails_and_its_neighbours_finish(cluster, client):
    worker = cluster.worker()
    bodies = [exactly(150, "a"), exactly(150, "b")]
    expected = await asyncio.gather(*(whole(client, body) for body in bodies))
    neighbours = await asyncio.gather(*(midway(client, body) for body in bodies))
    everyone = asyncio.gather(streamed(client, ask("crash")), *(task for task, _ in neighbours))
    crashes = 0
    while not everyone.done():
        if not worker.alive:
            crashes += 1
            worker.start()
        await asyncio.sleep(0.05)
    poison, *replies = everyone.result()
    assert (poison.error["code"], crashes) == ("job_abandoned", 3)
    assert replies == expected


async def test_a_full_kv_pool_fails_nobody(cluster, client):
    cluster.worker(context=256, kv_tokens=256, step_s=0.001)
    bodies = [exactly(150, letter) for letter in "abcdef"]
    together = await asyncio.gather(*(streamed(client, body) for body in bodies))
    assert together == [await whole(client, body) for body in bodies]
    assert all(reply.tokens[1] == 150 for reply in together)
