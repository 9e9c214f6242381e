"""Load one pod, one worker and Redis on the scripted model: many streams, many requests, a long queue.

python -m benchmarks.soak
"""

import asyncio
import random
import resource
import statistics
import time

import psutil

from benchmarks.fleet import open_session, send, temporary_cluster
from tests.support.chat import LONG_SCHEMA, as_format, ask, exactly, until

STREAMS = 1000
REQUESTS = 10_000
WAITING = 10_000


def megabytes(*processes) -> str:
    return ", ".join(
        f"{psutil.Process(process.popen.pid).memory_info().rss / 1e6:.1f}" for process in processes
    )


async def many_streams(cluster, session, pod) -> None:
    workers = [cluster.worker(name="wide", slots=250, step_s=0.25) for _ in range(STREAMS // 250)]
    bodies = [exactly(40, str(n), model="wide", stream=True) for n in range(STREAMS)]
    streams = asyncio.gather(*(send(session, pod.url, body) for body in bodies))
    await until(lambda: cluster.command("ZCARD", "llamarelay:1:running:wide") == STREAMS)
    memory = megabytes(pod)
    whole = sum(outcome.done and outcome.tokens[1] == 40 for outcome in await streams)
    print(f"{STREAMS} streams running at once: {whole} whole, pod at {memory} MB")
    for worker in workers:
        worker.kill()


async def many_requests(session, pod, *others) -> None:
    async def client(numbers) -> None:
        for n in numbers:
            schema = {**LONG_SCHEMA, "properties": {**LONG_SCHEMA["properties"], "tale": {"const": n}}}
            body = ask(str(n), response_format=as_format(schema)) if n % 10 == 0 else exactly(16, str(n))
            if not (await send(session, pod.url, {**body, "stream": n % 3 == 0})).done:
                raise RuntimeError(f"request {n} failed")

    for start in range(0, REQUESTS, 2000):
        numbers = iter(range(start, start + 2000))
        await asyncio.gather(*(client(numbers) for _ in range(16)))
        print(f"after {start + 2000} requests: pod, worker, Redis at {megabytes(pod, *others)} MB")


async def conversations(cluster, session, pod) -> None:
    """18 at a time on 24 slots, with pauses, so that a conversation's worker is sometimes full."""
    workers = [cluster.worker(name="chat", slots=8, step_s=0.005) for _ in range(3)]
    hits = []

    async def converse(number: int) -> None:
        rng, body, earlier = random.Random(number), exactly(0, f"{number} " * 20, model="chat"), None
        for _ in range(10):
            outcome = await send(session, pod.url, {**body, "max_tokens": rng.randint(10, 60)})
            if earlier:
                hits.append(outcome.cached_tokens >= earlier.tokens[0])
            earlier = outcome
            body["messages"] += [
                {"role": "assistant", "content": outcome.text},
                {"role": "user", "content": "More."},
            ]
            await asyncio.sleep(rng.uniform(0, 0.3))

    await asyncio.gather(*map(converse, range(18)))
    print(f"with 3 workers, {sum(hits)} of {len(hits)} follow-up turns found their last turn cached")
    for worker in workers:
        worker.kill()


async def long_queue(cluster, session, pod) -> None:
    """A second pod, with nobody waiting, takes every other request, as the machine's speed drifts."""

    async def medians_ms(*pods) -> list[float]:
        times = [[] for _ in pods]
        for _ in range(300):
            for target, own in zip(pods, times, strict=True):
                began = time.perf_counter()
                await send(session, target.url, exactly(1))
                own.append(time.perf_counter() - began)
        return [statistics.median(own) * 1000 for own in times]

    def script_us() -> float:
        return cluster.command("INFO", "commandstats")["cmdstat_evalsha"]["usec_per_call"]

    empty_pod = cluster.api()
    waiters = []
    for count in range(500, WAITING + 1, 500):
        waiters += [asyncio.create_task(send(session, pod.url, ask(model="idle"))) for _ in range(500)]
        await until(lambda count=count: cluster.command("ZCARD", "llamarelay:1:queue:idle") == count)
    full, empty = await medians_ms(pod, empty_pod)
    print(f"a request takes {full:.1f} ms where {WAITING} others wait, and {empty:.1f} ms where none does")
    print(f"the pod holds them at {megabytes(pod)} MB")

    cluster.worker(name="idle", slots=16, step_s=0)
    for left in (WAITING - 2000, 2000, 0):
        cluster.command("CONFIG", "RESETSTAT")
        while cluster.command("ZCARD", "llamarelay:1:queue:idle") > left:
            await asyncio.sleep(0.1)
        print(f"draining to {left} waiting: a Redis script takes {script_us():.0f} µs")
    print(f"{sum(outcome.done for outcome in await asyncio.gather(*waiters))} of them were answered")


async def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with temporary_cluster() as cluster:
        redis = cluster.redis()
        pod, worker = cluster.api(max_queue=WAITING, declare_model="idle"), cluster.worker(step_s=0)
        async with open_session(300) as session:
            await many_requests(session, pod, worker, redis)
            await many_streams(cluster, session, pod)
            await conversations(cluster, session, pod)
            await long_queue(cluster, session, pod)


if __name__ == "__main__":
    asyncio.run(main())
