import asyncio
from collections import Counter

from tests.support.chat import ask, exactly, midway, streamed


async def test_a_burst_is_spread_over_idle_workers(stack):
    for _ in range(2):
        await stack.worker(slots=8, step_s=0.02)
    client = await stack.api()
    replies = await asyncio.gather(*(streamed(client, exactly(40, str(n))) for n in range(8)))
    assert min(Counter(reply.workers[0] for reply in replies).values()) < 8


async def test_a_conversation_returns_to_the_worker_that_has_it(stack):
    for _ in range(3):
        await stack.worker()
    client = await stack.api()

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


async def test_a_cache_key_picks_the_worker_unless_it_is_full(stack):
    for _ in range(3):
        await stack.worker(slots=1, step_s=0.005)
    client = await stack.api()
    workers = {(await streamed(client, ask(f"say {n}", prompt_cache_key="k"))).workers[0] for n in range(6)}
    assert len(workers) == 1
    long, _ = await midway(client, exactly(4000, prompt_cache_key="k"))
    assert (await streamed(client, ask("say x", prompt_cache_key="k"))).workers[0] not in workers
    long.cancel()
