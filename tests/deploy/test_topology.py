"""The services of compose.yaml on the real model, behind the real gateway."""

import asyncio
import signal
import subprocess
import sys

import httpx
import pytest

from shared.protocol.events import Delta, decode_events
from shared.redis import keys
from shared.redis.event_log import Entry
from tests.deploy.compose import Compose
from tests.support.chat import PATH, exactly, midway, streamed, until, whole
from tests.support.needs import EMBEDDING_MODEL, MODEL
from tests.support.processes import ForkingCluster

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs all of 127.0.0.0/8")

DOTENV = f"""
LLAMARELAY_MODEL={MODEL}
LLAMARELAY_NAME=chat
LLAMARELAY_API_KEY=sesame
LLAMARELAY_THREADS=1
LLAMARELAY_SLOTS=4
LLAMARELAY_CONTEXT=2048
COMPOSE_PROFILES=embeddings
"""
KEY = {"authorization": "Bearer sesame"}


def tokens(count):
    return exactly(count, "Tell a long story.", model="chat")


@pytest.fixture(scope="module")
def compose(model_path, tmp_path_factory):
    with ForkingCluster(tmp_path_factory.mktemp("compose")) as cluster, Compose(cluster, DOTENV) as compose:
        compose.start_redis()
        compose.start_gateway()
        yield compose


@pytest.fixture
async def client(compose):
    async with httpx.AsyncClient(base_url=compose.url, headers=KEY, timeout=60) as client:
        yield client


def living(processes):
    return [process for process in processes if process.alive]


def is_healthy(process):
    return (
        subprocess.run(process.image.commands["HEALTHCHECK"], env=process.env, capture_output=True).returncode
        == 0
    )


async def scale(compose, *, pods=2, workers=2):
    """Adds what is lacking, and returns once the gateway sends requests to every pod."""
    new_workers = [compose.start_worker() for _ in range(workers - len(living(compose.workers)))]
    new_pods = [compose.start_pod() for _ in range(pods - len(living(compose.pods)))]
    for process in new_workers:
        await asyncio.to_thread(process.wait_for, "taking jobs")
    for pod in new_pods:
        await asyncio.to_thread(pod.wait_for, "listening on http")
        await reach(compose, pod)


async def reach(compose, pod):
    async with httpx.AsyncClient(base_url=compose.url) as client:

        async def has_reached():
            await client.get("/v1/models", headers={"x-request-id": "knock"})  # With no key, it is logged.
            return "knock" in pod.log

        await until(has_reached)


async def retire(process):
    process.signal(signal.SIGTERM)
    assert await asyncio.to_thread(process.popen.wait, 60) == 0, process.log


async def test_a_request_waits_for_the_first_worker(compose, client):
    for process in living(compose.workers):
        await retire(process)
    await scale(compose, workers=0)
    request = asyncio.create_task(whole(client, tokens(5)))

    async def is_waiting():
        return (await client.get("/status")).json()["models"][0]["waiting"] == 1

    await until(is_waiting)
    worker = compose.start_worker()
    assert not is_healthy(worker)
    await scale(compose)
    assert (await request).tokens[1] == 5
    await until(lambda: is_healthy(worker))


async def test_the_gateway_holds_back_nothing_of_a_stream(compose, client):
    await scale(compose)
    request, outcome = await midway(client, tokens(1500), chunks=5)
    for worker in living(compose.workers):
        worker.signal(signal.SIGSTOP)  # So that no more text can come and push a buffer out.
    try:
        (log,) = compose.cluster.command("KEYS", keys.LOG + "*")

        def all_written():
            entries = [Entry.decode(f[b"entry"]) for _, f in compose.cluster.command("XRANGE", log, "-", "+")]
            events = [event for entry in entries for event in decode_events(entry.events)]
            return "".join(event.text for event in events if isinstance(event, Delta))

        await until(lambda: outcome.text == all_written())
        assert outcome.text and not request.done()
    finally:
        for worker in living(compose.workers):
            worker.signal(signal.SIGCONT)
        request.cancel()
        await asyncio.wait([request])


async def test_leaving_before_a_whole_reply_stops_the_work(compose, client):
    await scale(compose)
    await until(lambda: not compose.cluster.command("KEYS", keys.LOG + "*"))
    request = asyncio.create_task(client.post(PATH, json=tokens(1500), headers={"x-request-id": "leaver"}))
    await until(lambda: compose.cluster.command("KEYS", keys.LOG + "*"))
    request.cancel()
    await until(lambda: any('stopped request_id="leaver"' in worker.log for worker in compose.workers))


async def test_a_refusal_arrives_though_the_body_is_still_being_sent(compose, client):
    await scale(compose)
    assert (await client.post(PATH, content=b" " * (17 << 20))).status_code == 413


async def test_the_embedder_answers_through_the_gateway(compose, client, embedding_model_path):
    await scale(compose, workers=0)
    embedder = compose.start_embedder()
    await asyncio.to_thread(embedder.wait_for, "taking jobs")
    response = await client.post("/v1/embeddings", json={"model": EMBEDDING_MODEL, "input": "Hello!"})
    assert len(response.json()["data"][0]["embedding"]) == 384
    await until(lambda: is_healthy(embedder))
    await retire(embedder)


async def test_no_request_is_lost_to_pods_that_are_named_before_they_listen(compose, client):
    await scale(compose)
    since, statuses = len(compose.gateway.log), set()

    async def all_are_known_to_be_down():
        statuses.add((await client.get("/v1/models")).status_code)
        return compose.gateway.log[since:].count("is DOWN") >= len(compose.starting)

    # A stream on each real pod makes the others look less busy, so the gateway prefers them.
    streams = [(await midway(client, tokens(1500), chunks=2))[0] for _ in living(compose.pods)]
    compose.starting += [f"127.0.1.{number}" for number in range(1, 17)]
    try:
        await until(all_are_known_to_be_down)
    finally:
        compose.starting.clear()
        for stream in streams:
            stream.cancel()
        await asyncio.wait(streams)
    assert statuses == {200}


async def test_a_rolling_restart_under_load_loses_no_request(compose, client):
    await scale(compose)
    old_pods, old_workers, outcomes, is_over = living(compose.pods), living(compose.workers), [], False

    async def load(send):
        while not is_over:
            outcomes.append(await send(client, tokens(12)))

    request, long = await midway(client, tokens(1900), chunks=2)
    async with asyncio.TaskGroup() as group:
        for send in (streamed, whole, streamed):
            group.create_task(load(send))
        try:
            await scale(compose, pods=4, workers=4)
            for worker in old_workers:
                await retire(worker)
            await until(lambda: len(long.workers) > 1 or request.done())
            assert not request.done(), request.result()
            request.cancel()  # Or its pod would wait for all of it.
            for pod in old_pods:
                await retire(pod)
            served = len(outcomes)
            await until(lambda: len(outcomes) >= served + 3)
        finally:
            is_over = True

    assert [o.error for o in outcomes if o.error] == []
    assert {(o.status, o.done, o.tokens[1]) for o in outcomes} == {(200, True, 12)}
    assert all(PATH in pod.log for pod in old_pods)


async def test_with_no_pod_the_gateway_answers_in_the_usual_shape(compose, client):
    for pod in living(compose.pods):
        pod.kill()
    response = await client.post(PATH, json=tokens(1))
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert response.json()["error"]["code"] == "no_pod"
