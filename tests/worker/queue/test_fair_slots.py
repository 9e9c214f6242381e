"""No key keeps the slots, or the tokens, from the others."""

import asyncio

from shared.redis import keys
from tests.support.chat import ask, exactly, midway, streamed, until, whole

KEYS = [f"key-{number}" for number in range(6)]
ANN, BOB, CY, *_ = HEADERS = [{"x-api-key": key} for key in KEYS]


def start(client, body, key):
    return asyncio.create_task(streamed(client, body, headers=key))


async def test_a_key_that_holds_every_slot_gives_some_back_and_resumes_unharmed(stack):
    await stack.worker(slots=4, step_s=0.1)
    client = await stack.api(api_key=KEYS)
    greedy = start(client, exactly(120, n=4), ANN)
    await stack.until_jobs(waiting=0, running=1)
    assert (await whole(client, ask("say in"), headers=BOB)).text == "in"
    assert not greedy.done()
    stack.hurry()
    assert await greedy == await whole(client, exactly(120, n=4), headers=ANN)


async def test_two_greedy_keys_do_not_shut_out_a_third(stack):
    await stack.worker(slots=4, step_s=0.01)
    client = await stack.api(api_key=KEYS)
    greedy = [start(client, exactly(4000, n=4), key) for key in (ANN, BOB)]
    await stack.until_jobs(waiting=0, running=2)
    assert (await whole(client, ask("say in"), headers=CY)).text == "in"
    assert [task.cancel() for task in greedy] == [True, True]


async def test_a_full_worker_claims_no_more_than_each_keys_share(stack):
    await stack.worker(slots=4, step_s=0.05)
    client = await stack.api(api_key=KEYS)
    tasks, held = [], 0
    for number, (key, share) in enumerate(zip(HEADERS, [4, 2, 1, 1, 0, 0], strict=True), 1):
        tasks += [start(client, exactly(4000), key) for _ in range(5)]
        held += share
        await stack.until_jobs(waiting=5 * number - held, running=held)
    for task in tasks:
        task.cancel()


async def test_tokens_are_charged_while_an_answer_runs(stack):
    await stack.worker(step_s=0.05)
    client = await stack.api(api_key=KEYS, tokens_per_minute=600)
    client.headers.update(ANN)
    running, _ = await midway(client, exactly(3000, "x" * 900), chunks=2)
    assert (await whole(client, ask())).error["code"] == "rate_limit_exceeded"
    assert (await whole(client, ask("say in"), headers=BOB)).text == "in"
    assert running.cancel()


async def test_an_answer_far_past_the_token_limit_is_ended(stack):
    await stack.worker(step_s=0.002)
    client = await stack.api(tokens_per_minute=100)
    reply = await streamed(client, exactly(4000, n=4))
    assert reply.error["code"] == "rate_limit_exceeded"
    assert sum(len(said.content) for said in reply.choices.values()) >= 200
    await stack.until_jobs(waiting=0, running=0)


async def test_each_token_is_charged_once_also_after_a_takeover(stack):
    first, client = await stack.worker(step_s=0.1), await stack.api(tokens_per_minute=60)
    began_s, microseconds = await stack.redis.time()
    stream, _ = await midway(client, exactly(80), chunks=3)
    await stack.worker()
    first.ask(0)
    reply = await stream

    async def is_released():
        return not await stack.redis.keys(keys.METER + "*")

    await until(is_released)
    whole_again_s = float(await stack.redis.get(keys.RATE + "tokens:anonymous")) / 1000
    # A token costs a second. The clock started when the first was charged, a moment after `began_s`.
    assert len(reply.workers) == 2
    assert 0 <= whole_again_s - began_s - microseconds / 1e6 - sum(reply.tokens) < 15
