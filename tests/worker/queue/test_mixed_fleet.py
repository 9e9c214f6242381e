"""Workers of one model that differ in weights, template or context."""

import asyncio
from dataclasses import replace

import pytest

from shared.protocol.timers import TIMERS
from shared.redis import keys
from tests.support.batches import ended, line, ok, results, submit
from tests.support.chat import ask, exactly, midway, streamed, until, whole
from tests.support.vocabulary import CHATML

UNLIKE = {
    "weights": {"digest": "other"},
    "template": {"template": "Be brief. " + CHATML},
    "context": {"context": 64},
}


async def context_length(client):
    return ok(await client.get("/v1/models"))["data"][0]["context_length"]


async def until_workers(stack, count):
    async def matches():
        return sum(not worker.draining for worker in (await stack.workers()).values()) == count

    await until(matches)


@pytest.mark.parametrize("difference", UNLIKE)
async def test_a_leaving_worker_keeps_what_no_peer_could_finish(stack, difference):
    leaving, client = await stack.worker(step_s=0.1), await stack.api()
    stream, outcome = await midway(client, exactly(70), chunks=3)
    await stack.worker(**UNLIKE[difference])
    leaving.ask(30)
    await until_workers(stack, 1)
    seen = len(outcome.chunks)
    await until(lambda: len(outcome.chunks) > seen + 5)  # It has had heartbeats in which to hand over.
    stack.hurry()
    reply = await stream
    assert (reply.error, reply.tokens[1], len(reply.workers)) == (None, 70, 1)
    assert (await whole(client, ask("say new", max_tokens=9))).text == "new"


async def test_a_begun_answer_waits_for_a_like_worker_and_holds_up_no_other(stack):
    first, client = await stack.worker(slots=24, step_s=0.02), await stack.api()
    # More of them than a worker of one slot looks ahead in the queue.
    streams = await asyncio.gather(*(midway(client, exactly(400), chunks=3) for _ in range(20)))
    for options in UNLIKE.values():
        await stack.worker(slots=1, **options)
    first.ask(0)
    await stack.until_jobs(waiting=20, running=0)
    assert (await whole(client, ask("say past"))).text == "past"

    await stack.worker(slots=24)
    replies = [await task for task, _ in streams]
    assert {(reply.tokens[1], len(reply.workers), reply.text) for reply in replies} == {
        (400, 2, replies[0].text)
    }


async def test_a_worker_declines_an_answer_that_the_first_release_began_elsewhere(stack):
    first, client = await stack.worker(step_s=0.02), await stack.api()
    stream, _ = await midway(client, exactly(200), chunks=3)
    first.ask(0)
    await stack.until_jobs(waiting=1, running=0)
    (state,) = await stack.redis.keys(keys.STATE + "*")
    await stack.redis.hdel(state, "variant", "needs")  # That release records neither.

    await stack.worker(digest="other")
    await until(lambda: stack.redis.hexists(state, "declined"))
    await stack.worker()
    assert (await stream) == await whole(client, exactly(200))


async def test_the_last_like_worker_takes_an_answer_even_while_it_leaves(stack):
    client, first = await stack.api(), await stack.worker(slots=1, step_s=0.1)
    moved, outcome = await midway(client, exactly(120, "a"), chunks=3)
    last = await stack.worker(slots=2, step_s=0.02)
    own, _ = await midway(client, exactly(4000, "b"), chunks=3)
    last.ask(30)
    await until_workers(stack, 1)
    await stack.worker(digest="new")
    first.ask(0)
    await until(lambda: len(outcome.workers) == 2 or moved.done())
    own.cancel()
    stack.hurry()
    reply = await moved
    assert (reply.tokens[1], len(reply.workers)) == (120, 2)


async def test_requests_go_to_a_worker_with_enough_context_and_the_largest_is_listed(stack):
    await stack.worker(context=4096, slots=1)
    await stack.worker(context=256)
    client = await stack.api()
    assert await context_length(client) == 4096
    bodies = [exactly(2, "x" * 1000), exactly(300), ask("say " + "y" * 150)] * 3
    replies = await asyncio.gather(*(streamed(client, body) for body in bodies))
    assert [reply.tokens and reply.tokens[1] for reply in replies] == [2, 300, 151] * 3
    assert len({worker for reply in replies for worker in reply.workers}) == 1

    refusal = (await whole(client, ask("x" * 5000))).error
    assert refusal["code"] == "context_length_exceeded" and "4096" in refusal["message"]


async def test_a_long_prompt_waits_for_the_large_worker_to_restart_but_not_for_ever(stack):
    stack.timers = replace(TIMERS.scaled(0.2), lease_s=TIMERS.lease_s)
    large = await stack.worker(context=4096)
    await stack.worker(context=256)
    client = await stack.api()
    large.ask(0)
    await until_workers(stack, 1)
    request = asyncio.create_task(whole(client, exactly(2, "x" * 1000)))
    await until(lambda: stack.redis.keys(keys.QUEUE + "*"))
    assert await context_length(client) == 4096
    assert "256" in (await request).error["message"]
    assert await context_length(client) == 256


async def test_a_batchs_line_that_no_worker_can_resume_begins_again(stack):
    old, client = await stack.worker(step_s=0.02), await stack.api()
    batch = await submit(client, [line("long", exactly(200))])

    async def is_begun():
        return any(
            [await stack.redis.hexists(key, "variant") for key in await stack.redis.keys(keys.STATE + "*")]
        )

    await until(is_begun)
    await stack.worker(digest="new")
    old.ask(30)
    output, errors = await results(client, await ended(client, batch))
    assert (output["long"]["response"]["body"]["usage"]["completion_tokens"], errors) == (200, {})
