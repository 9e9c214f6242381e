import asyncio
import signal

import httpx
import pytest

from shared.redis import keys
from tests.support.chat import SCRIPTED, ask, exactly, midway, streamed, until, whole


@pytest.fixture(autouse=True)
def redis(cluster):
    return cluster.redis()


async def test_on_sigterm_a_pod_turns_unready_and_finishes_its_answers(cluster, connect):
    cluster.worker()
    pod = cluster.api()
    client = connect(pod)
    body = asyncio.create_task(whole(client, exactly(300)))
    stream, _ = await midway(client, exactly(300))
    pod.signal(signal.SIGTERM)

    async def is_unready():
        return (await client.get("/ready")).status_code == 503

    await until(is_unready)
    assert await stream == await body
    assert (await stream).tokens[1] == 300
    assert pod.popen.wait(30) == 0


async def test_past_the_grace_period_answers_end_in_an_error(cluster, connect):
    cluster.worker()
    pod = cluster.api(grace=0.3)
    client = connect(pod)
    body = asyncio.create_task(whole(client, exactly(4000)))
    stream, _ = await midway(client, exactly(4000))
    pod.signal(signal.SIGTERM)
    assert ((await body).status, (await body).error["code"]) == (503, "shutting_down")
    assert ((await stream).error["code"], (await stream).done) == ("shutting_down", False)
    assert pod.popen.wait(30) == 0


async def test_the_work_of_a_dead_pod_stops(cluster, connect):
    worker = cluster.worker(slots=1, step_s=0.1)
    doomed, survivor = cluster.api(), cluster.api()
    running, _ = await midway(connect(doomed), exactly(4000), chunks=2)
    queued = asyncio.create_task(whole(connect(doomed), exactly(4000)))
    await until(lambda: cluster.command("KEYS", "*:queue:*"))
    doomed.kill()
    for request in (running, queued):
        with pytest.raises(httpx.TransportError):
            await request
    assert (await whole(connect(survivor), ask("say ok"))).text == "ok"
    assert worker.log.count("INFO    stopped") == 1
    await until(lambda: not cluster.command("KEYS", "arq:*"))


async def test_a_client_that_does_not_read_slows_nobody_and_loses_nothing(cluster, connect):
    cluster.worker(step_s=0, context=8192)
    client = connect(cluster.api())
    body = exactly(6000, logprobs=True, top_logprobs=20, stream=True)  # Far more than sockets hold.
    async with client.stream("POST", "/v1/chat/completions", json=body) as unread:
        await until(lambda: not cluster.command("KEYS", "arq:job:*"), timeout_s=90)
        assert (await whole(client, ask("say ok"))).text == "ok"
        text = await unread.aread()
    assert text.endswith(b"data: [DONE]\n\n")
    assert text.count(b'"top_logprobs"') == 6000


async def test_the_work_of_a_client_that_leaves_stops(cluster, connect):
    worker = cluster.worker(slots=1, step_s=0.1)
    client = connect(cluster.api())
    for send in (whole, streamed):
        running = asyncio.create_task(send(client, exactly(4000)))
        await until(lambda: cluster.command("KEYS", "*:log:*") and cluster.command("KEYS", "*:running:*"))
        queued = asyncio.create_task(send(client, exactly(4000)))
        await until(lambda: cluster.command("KEYS", "*:queue:*"))
        queued.cancel()
        await until(lambda: not cluster.command("KEYS", "*:queue:*"))
        running.cancel()
        assert (await whole(client, ask("say ok"))).text == "ok"
        await until(lambda: not cluster.command("KEYS", "*:log:*"))
    assert worker.log.count("INFO    stopped") == 2


async def test_with_no_worker_a_request_waits_for_one_or_is_told_why_not(cluster, connect):
    hasty, patient = (connect(cluster.api(declare_model=SCRIPTED, queue_timeout=s)) for s in (0.5, 60))
    waiting = asyncio.create_task(streamed(patient, ask("say late")))
    refused = await whole(hasty, ask())
    assert (refused.status, refused.error["code"]) == (503, "no_worker")
    cluster.worker()
    assert (await waiting).text == "late"


async def test_a_frozen_pods_answer_outlasts_its_registration_but_not_its_grace(cluster, connect):
    cluster.worker(step_s=0.05)
    pod = cluster.api()
    stream, _ = await midway(connect(pod), exactly(4000), chunks=2)
    pod.signal(signal.SIGSTOP)
    (grace,) = cluster.command("KEYS", keys.POD_GRACE + "*")
    registration = keys.POD + grace.decode().removeprefix(keys.POD_GRACE)
    cluster.command("DEL", registration)
    await until(lambda: cluster.command("EXISTS", registration))
    assert cluster.command("KEYS", keys.STATE + "*")

    cluster.command("DEL", registration, grace)
    await until(lambda: not cluster.command("KEYS", keys.STATE + "*"))
    pod.signal(signal.SIGCONT)
    assert (await stream).error["code"] == "state_lost"
