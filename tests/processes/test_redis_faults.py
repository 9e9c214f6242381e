import asyncio
import signal

import pytest
import redis

from tests.support.chat import PATH, ask, exactly, midway, until, whole
from tests.support.processes import stop
from tests.support.proxy import Proxy

BODY = exactly(200, n=2)


async def until_served(client):
    async def is_served():
        return (await whole(client, ask("say ok"))).text == "ok"

    await until(is_served)


@pytest.mark.parametrize("fault", [Proxy.cut, Proxy.go_half_open], ids=lambda fault: fault.__name__)
async def test_a_broken_pubsub_connection_goes_unnoticed(cluster, connect, fault):
    server = cluster.redis()
    cluster.worker()
    async with Proxy(server.port) as proxy:
        pod = await asyncio.to_thread(cluster.api, redis_url=proxy.url)
        client = connect(pod)
        stream, _ = await midway(client, BODY)
        fault(proxy)
        begun_meanwhile = await whole(client, BODY)
        assert await stream == begun_meanwhile
        assert begun_meanwhile.tokens[1] == 400
        await until(lambda: "lost the pub/sub connection" in pod.log)
        pod.kill()


async def test_an_answer_outlives_a_restart_that_lasts_longer_than_a_lease(cluster, connect):
    server = cluster.redis(appendonly="yes")
    others = [cluster.worker(), cluster.worker(), cluster.api()]
    client = connect(others[-1])
    stream, _ = await midway(client, BODY)
    server.kill()
    refused = await client.post(PATH, json=ask())
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert [(await client.get(path)).status_code for path in ("/health", "/ready")] == [200, 503]
    await asyncio.sleep(cluster.timers.lease_s + 0.5)
    server.start()
    reply = await stream
    assert (reply, len(reply.workers)) == (await whole(client, BODY), 1)
    assert all(process.alive for process in others)


@pytest.mark.parametrize("worker_lives", [True, False])
async def test_when_redis_loses_its_last_moments_nothing_is_spliced(cluster, connect, worker_lives):
    server = cluster.redis()
    worker = cluster.worker(step_s=0.02)
    client = connect(cluster.api())
    stream, outcome = await midway(client, BODY)
    cluster.command("SAVE")
    saved = len(outcome.chunks)
    await until(lambda: len(outcome.chunks) > saved + 60)
    server.kill()
    if not worker_lives:
        worker.kill()
    server.start()
    if worker_lives:
        assert await stream == await whole(client, BODY)
    else:
        server.wait_for("Ready to accept")
        cluster.worker()
        assert (await stream).error["code"] == "state_lost"


async def test_a_restart_with_nothing_saved_is_an_error_and_then_all_is_well(cluster, connect):
    server = cluster.redis()
    cluster.worker()
    client = connect(cluster.api())
    stream, _ = await midway(client, exactly(4000))
    server.kill()
    server.start()
    assert (await stream).error["code"] == "state_lost"
    await until_served(client)


async def test_a_frozen_redis_is_a_503_and_no_hang(cluster, connect):
    server = cluster.redis()
    cluster.worker()
    client = connect(cluster.api())
    await until_served(client)
    server.signal(signal.SIGSTOP)
    assert (await whole(client, ask())).error["code"] == "redis_unavailable"
    server.signal(signal.SIGCONT)
    await until_served(client)


async def test_out_of_memory_refuses_new_requests_and_finishes_running_ones(cluster, connect):
    cluster.redis()
    cluster.worker()
    client = connect(cluster.api())
    stream, _ = await midway(client, BODY)
    cluster.command("CONFIG", "SET", "maxmemory", 1)
    refused = await client.post(PATH, json=ask())
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert "out of memory" in refused.text
    reply = await stream
    cluster.command("CONFIG", "SET", "maxmemory", 0)
    assert reply == await whole(client, BODY)


async def test_an_answer_outlives_a_sentinel_failover(cluster, connect, tmp_path):
    secure = {"requirepass": "p@ss", "masterauth": "p@ss", "repl_diskless_sync_delay": 0}
    primary = cluster.redis(**secure)
    cluster.redis("--replicaof", "127.0.0.1", str(primary.port), **secure).wait_for("Finished with success")
    config = tmp_path / "sentinel.conf"
    config.write_text(
        f"sentinel monitor relay 127.0.0.1 {primary.port} 1\nsentinel auth-pass relay p@ss\n"
        "sentinel down-after-milliseconds relay 1000\nrequirepass watch\n"
    )
    sentinel = cluster.redis(str(config), "--sentinel", ready="+slave")
    url = f"redis+sentinel://:p%40ss@127.0.0.1:{sentinel.port}/relay?sentinel_password=watch"
    others = [cluster.worker(redis_url=url), cluster.api(redis_url=url)]
    client = connect(others[-1])
    expected = await whole(client, BODY)
    stream, _ = await midway(client, BODY, chunks=100)
    primary.kill()
    assert await stream == expected
    assert "+switch-master" in sentinel.wait_for("+switch-master").log
    await until_served(client)
    assert all(process.alive for process in others)


async def test_every_key_expires_and_no_log_line_holds_a_secret(cluster, connect):
    server = cluster.redis(requirepass="redis-secret")
    cluster.redis_url = f"redis://:redis-secret@127.0.0.1:{server.port}"
    worker = cluster.worker(slots=1, log_level="debug", log_format="text")
    pod = cluster.api(api_key="key-secret", log_level="debug", requests_per_minute=9, tokens_per_minute=9999)
    client = connect(pod)
    client.headers.update({"x-api-key": "key-secret", "x-request-id": "trace-me"})
    await whole(client, ask("say prompt-secret", prompt_cache_key="cache-secret"))
    await whole(client, ask("prompt-secret", temperature="field-secret"))
    await whole(client, ask(model="model-secret"))
    await client.get("/path-secret")
    running, _ = await midway(client, exactly(4000, "prompt-secret"))
    queued = asyncio.create_task(whole(client, ask("prompt-secret")))
    await until(lambda: cluster.command("KEYS", "*:queue:*"))
    with redis.Redis.from_url(cluster.redis_url) as inspector:
        lives = {key.decode(): inspector.pttl(key) for key in inspector.keys()}  # noqa: SIM118
    assert len(lives) > 12 and -1 not in lives.values(), lives
    running.cancel()
    await queued
    assert (stop(pod), stop(worker)) == (0, 0)
    assert "secret" not in pod.log + worker.log + "".join(lives)
    assert "trace-me" in pod.log and "trace-me" in worker.log
