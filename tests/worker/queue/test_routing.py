import asyncio
import time
from collections import Counter

import pytest

from tests.support.chat import ask, exactly, midway, streamed
from tests.support.stack import Stack


@pytest.fixture
async def stack():
    """On fakeredis, whose clock a test can stop."""
    stack = Stack()
    yield stack
    await stack.close()


def stop_the_clock(monkeypatch):
    """A job waits only a moment for its best worker. With Redis's clock stopped, no slow machine matters."""
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)


@pytest.mark.parametrize("head_start", [0, 6])
async def test_a_burst_evens_out_the_load_of_workers(stack, monkeypatch, head_start):
    """Idle workers take turns by chance too. Only routing lets one catch up with the other's head start."""

    async def burst(numbers):
        return await asyncio.gather(*(midway(client, exactly(4000, str(n)), chunks=2) for n in numbers))

    client = await stack.api()
    await stack.worker(slots=12, step_s=0.02)
    streams = await burst(range(head_start))
    await stack.worker(slots=12, step_s=0.02)
    stop_the_clock(monkeypatch)
    streams += await burst(range(head_start, 12))
    for task, _ in streams:
        task.cancel()
    shares = Counter(outcome.workers[0] for _, outcome in streams)
    # A heartbeat that crosses a claim can report one job too few.
    assert sorted(shares.values()) in ([6, 6], [5, 7])


async def test_a_conversation_returns_to_the_worker_that_has_it(stack, monkeypatch):
    for _ in range(3):
        await stack.worker()
    client = await stack.api()
    stop_the_clock(monkeypatch)

    async def converse(number):
        body, workers = ask(f"say {number}"), []
        for _ in range(4):
            reply = await streamed(client, body)
            workers += reply.workers
            body["messages"] += [
                {"role": "assistant", "content": reply.text},
                {"role": "user", "content": "say more"},
            ]
        return workers

    assert [len(set(await converse(number))) for number in range(4)] == [1] * 4


async def test_a_cache_key_picks_the_worker_unless_it_is_full(stack, monkeypatch):
    for _ in range(3):
        await stack.worker(slots=1, step_s=0.005)
    client = await stack.api()
    stop_the_clock(monkeypatch)
    workers = {(await streamed(client, ask(f"say {n}", prompt_cache_key="k"))).workers[0] for n in range(6)}
    assert len(workers) == 1
    long, _ = await midway(client, exactly(4000, prompt_cache_key="k"))
    assert (await streamed(client, ask("say x", prompt_cache_key="k"))).workers[0] not in workers
    long.cancel()


async def test_tokenizing_needs_no_free_slot(stack):
    await stack.worker(slots=1, step_s=0.05)
    client = await stack.api()
    long, _ = await midway(client, exactly(4000), chunks=2)
    assert (await client.post("/tokenize", json={"content": "ab"})).json()["tokens"] == [97, 98]
    assert not long.done()
    long.cancel()
