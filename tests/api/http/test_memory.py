"""However a request ends, its memory is freed at once. Python's collector counts objects, not bytes."""

import asyncio
import contextlib
import gc

import pytest

from shared.protocol.job import Job
from tests.support.chat import PATH, as_format, as_tool, ask, exactly, until, whole
from worker.engine.sequence import Generation
from worker.formats.output.masks import CompiledGrammar

LARGE = {"padding": "x" * 100_000}


@contextlib.contextmanager
def without_the_collector():
    """`gc.get_objects` then lists only what is made inside the block."""
    gc.collect()
    gc.freeze()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


async def until_none_left(*kinds):
    await until(lambda: not any(type(each) in kinds for each in gc.get_objects()), 3)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (ask("say x", n=2), 200),
        (ask("say x", stream=True, tools=[as_tool({})], **LARGE), 200),
        (ask(model="unknown"), 404),
        (ask(response_format=as_format({"type": "text"}), **LARGE), 400),
        (ask("x" * 5000), 400),
        (ask("x" * 5000, stream=True), 400),
    ],
)
async def test_an_answered_request_is_freed(client, body, status):
    await client.post(PATH, json=body)  # redis-py makes a cycle when it loads a script.
    with without_the_collector():
        assert (await client.post(PATH, json=body)).status_code == status
        await until_none_left(Job, Generation)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_request_whose_client_has_left_is_freed(stack, stream):
    await stack.worker(step_s=0.01)
    client = await stack.api()
    await whole(client, ask("say x"))
    with without_the_collector():
        request = asyncio.create_task(client.post(PATH, json=exactly(4000) | {"stream": stream}))
        await until(lambda: any(type(each) is Generation for each in gc.get_objects()), 3)
        request.cancel()
        await until_none_left(Job, Generation)


async def test_a_grammar_that_no_cache_keeps_is_freed(stack, monkeypatch):
    monkeypatch.setattr("worker.formats.output.masks.try_grammar", lambda *_: 2**40)
    await stack.worker()
    client = await stack.api()
    with without_the_collector():
        assert (await whole(client, ask("say x", tools=[as_tool({}, "uncached")]))).text == "x"
        await until_none_left(CompiledGrammar)
