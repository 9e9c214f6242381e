import asyncio

from tests.support.batches import (
    break_things,
    ended,
    has_answered,
    line,
    ok,
    once,
    restarts,
    results,
    sayings,
    send_file,
    submit,
    text_of,
)
from tests.support.chat import PATH, ask, exactly, midway, until, whole
from tests.support.processes import stop


async def check_all_said(client, batch, count):
    batch = await ended(client, batch, 100)
    output, _ = await results(client, batch)
    assert batch["status"] == "completed"
    assert {name: text_of(result) for name, result in output.items()} == {
        f"n{n}": f"n{n}" for n in range(count)
    }


async def test_thousands_of_lines_outlive_pods_workers_and_redis(cluster, connect):
    redis = cluster.redis(appendonly="yes")
    workers, pod = [cluster.worker(step_s=0.001) for _ in range(2)], cluster.api()
    client = connect(pod)
    batch = await submit(client, sayings(2000))  # Enough for a file of several chunks.
    faults = [
        restarts(pod, "listening on"),
        restarts(workers[0], "taking jobs"),
        restarts(redis, "Ready to accept"),
        lambda: stop(workers[1]),
        lambda: (cluster.api(), pod.kill(), pod.start(), pod.wait_for("listening on")),
    ]
    await break_things(client, batch, faults)
    await check_all_said(client, batch, 2000)


async def test_when_redis_goes_back_in_time_no_line_is_lost_or_doubled(cluster, connect):
    redis = cluster.redis()
    cluster.worker(step_s=0.02)
    client = connect(cluster.api())
    batch = await submit(client, sayings(600))
    await break_things(client, batch, [lambda: cluster.command("SAVE"), restarts(redis, "Ready to accept")])
    await check_all_said(client, batch, 600)


async def test_a_line_that_crashes_workers_fails_alone(cluster, connect):
    cluster.redis()
    worker, client = cluster.worker(), connect(cluster.api())
    lines = [line("a", exactly(150, "a")), line("poison", ask("crash")), line("b", exactly(150, "b"))]
    ending = asyncio.create_task(ended(client, await submit(client, lines)))
    while not ending.done():
        if not worker.alive:
            worker.start()
        await asyncio.sleep(0.05)
    output, errors = await results(client, ending.result())
    assert errors["poison"]["error"]["code"] == "job_abandoned"
    assert [text_of(output[name]) for name in "ab"] == [
        (await whole(client, exactly(150, name))).text for name in "ab"
    ]


async def test_a_suspect_request_clears_its_worker_of_batch_lines(cluster, connect):
    cluster.redis()
    worker, client = cluster.worker(), connect(cluster.api())
    stream, _ = await midway(client, exactly(300))
    await submit(client, [line("long", exactly(4000))])
    await until(lambda: cluster.command("KEYS", "*running*bulk"))
    (job_key,) = [
        key for key in cluster.command("KEYS", "*state:*") if cluster.command("HEXISTS", key, "pod")
    ]
    job_id = job_key.rpartition(b":")[2]
    # As if it had lost two other workers, and had come back to the queue.
    cluster.command("SET", b"arq:retry:" + job_id, 2)
    cluster.command("HSET", job_key, "lease", "another's")

    async def runs_alone():
        (model,) = ok(await client.get("/status"))["models"]
        return (model["running"], model["batch_running"], model["batch_waiting"]) == (1, 0, 1)

    await until(runs_alone)
    assert (await stream).tokens[1] == 300 and worker.alive


async def test_a_redis_that_is_out_of_memory_refuses_uploads_and_loses_no_line(cluster, connect):
    cluster.redis()
    cluster.worker()
    client = connect(cluster.api())
    batch = await submit(client, sayings(100))
    await once(client, batch, has_answered(1))
    cluster.command("CONFIG", "SET", "maxmemory", 1)
    again = {"input_file_id": batch["input_file_id"], "endpoint": PATH}
    for refused in (await send_file(client, b"{}"), await client.post("/v1/batches", json=again)):
        assert refused.status_code == 503 and "out of memory" in refused.text
    cluster.command("CONFIG", "SET", "maxmemory", 0)
    await check_all_said(client, batch, 100)
