"""What the API, Redis and the queue cost, on a scripted model that takes next to no time.

python -m benchmarks.relay_cost
"""

import asyncio
import statistics
import time

import psutil

from benchmarks.fleet import open_session, temporary_cluster
from tests.support.chat import PATH, exactly


async def measure(session, pod, processes, body, *, clients: int, requests: int) -> tuple[list, float, list]:
    """Each request's seconds, the seconds of all, and each process's CPU seconds."""

    def cpu_s() -> list[float]:
        return [sum(psutil.Process(process.popen.pid).cpu_times()[:2]) for process in processes]

    async def client() -> None:
        for _ in range(requests // clients):
            began = time.perf_counter()
            async with session.post(pod.url + PATH, json={**body, "stream": True}) as response:
                data = await response.read()
            times.append(time.perf_counter() - began)
            if not data.endswith(b"[DONE]\n\n") or data.count(b'"delta":{"content"') != body["max_tokens"]:
                raise RuntimeError(f"a bad reply: {data[-200:]!r}")

    times: list[float] = []
    before, began = cpu_s(), time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return times, time.perf_counter() - began, [now - then for now, then in zip(cpu_s(), before, strict=True)]


def costs(cpu_s: list[float], count: int) -> str:
    return "µs of CPU each: pod {:.0f}, worker {:.0f}, Redis {:.1f}".format(*(s / count * 1e6 for s in cpu_s))


async def main() -> None:
    letters = {"temperature": 0, "logit_bias": {str(ord("a")): 100}}
    with temporary_cluster() as cluster:
        redis = cluster.redis(appendonly="yes")
        pod, worker = cluster.api(), cluster.worker(step_s=0)
        async with open_session(120) as session:
            setting = (session, pod, [pod, worker, redis])
            times, _, cpu_s = await measure(*setting, exactly(1, **letters), clients=1, requests=1000)
            print(f"requests: median {statistics.median(times) * 1000:.2f} ms; {costs(cpu_s, 1000)}")

            _, seconds, cpu_s = await measure(*setting, exactly(2000, **letters), clients=16, requests=48)
            print(f"deltas: {96_000 / seconds:.0f} a second; {costs(cpu_s, 96_000)}")

            worker.kill()
            setting[2][1] = cluster.worker(step_s=0.035)  # Slow enough that no two tokens travel together.
            _, _, cpu_s = await measure(*setting, exactly(300, **letters), clients=16, requests=16)
            print(f"deltas that travel alone: {costs(cpu_s, 4800)}")


if __name__ == "__main__":
    asyncio.run(main())
