"""What a batch costs as its file grows, and what it costs the requests beside it.

python -m benchmarks.batch scale          scripted model: time and memory at 5,000 and 50,000 lines
python -m benchmarks.batch beside MODEL   first tokens and pace of requests while a batch fills every slot
"""

import argparse
import asyncio
import random
import statistics
import time
from pathlib import Path

import httpx

from benchmarks.fleet import temporary_cluster
from tests.support.batches import ended, jsonl, line, ok, results, send_file, submit, text_of
from tests.support.chat import PATH, ask, exactly, until
from tests.support.processes import Cluster

# With these, 50,000 lines come close to the limit of 200 MiB.
PADDING_BYTES = 3900
REQUESTS = 30


def megabytes(process) -> float:
    """The most that it has ever held."""
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def made_up_words(rng: random.Random) -> list[str]:
    return ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(2, 9))) for _ in range(5000)]


async def scale(cluster: Cluster, count: int) -> None:
    cluster.redis(appendonly="yes")
    pod, worker = cluster.api(), cluster.worker(step_s=0)
    rng = random.Random(0)
    words = made_up_words(rng)
    padding = (" ".join(rng.choices(words, k=PADDING_BYTES // 5))[:PADDING_BYTES] for _ in range(count))
    data = jsonl(line(f"n{n}", ask(f"say n{n}", user=text)) for n, text in enumerate(padding))
    at_start = megabytes(pod)
    async with httpx.AsyncClient(base_url=pod.url, timeout=600) as client:
        began = time.monotonic()
        file = ok(await send_file(client, data))
        uploaded = time.monotonic()
        batch = ok(await client.post("/v1/batches", json={"input_file_id": file["id"], "endpoint": PATH}))
        batch = await ended(client, batch, 3600)
        ran = time.monotonic()
        output, _ = await results(client, batch)
        whole = (await client.get(f"/v1/files/{file['id']}/content")).content == data
    right = sum(text_of(result) == name for name, result in output.items())
    redis_mb = cluster.command("INFO", "memory")["used_memory_peak"] / 1e6
    print(
        f"{count} lines, {len(data) / 1e6:.0f} MB: upload {uploaded - began:.1f} s, "
        f"run {ran - uploaded:.1f} s, {right} right, input read back whole: {whole}. "
        f"Peak MB: pod {megabytes(pod):.0f} (from {at_start:.0f}), "
        f"worker {megabytes(worker):.0f}, Redis {redis_mb:.0f}"
    )


async def timed(client: httpx.AsyncClient, body: dict) -> tuple[float, float]:
    """Seconds to the first token, and for each later one."""
    began, times = time.monotonic(), []
    async with client.stream("POST", PATH, json={**body, "stream": True}) as response:
        response.raise_for_status()
        async for text in response.aiter_lines():
            if '"delta":{"content":"' in text:
                times.append(time.monotonic())
    return times[0] - began, (times[-1] - times[0]) / (len(times) - 1)


async def beside(cluster: Cluster, model: str) -> None:
    cluster.redis()
    cluster.worker(model, name="real")
    rng = random.Random(0)
    words = made_up_words(rng)

    def body(prompt_words: int, tokens: int) -> dict:
        return exactly(tokens, "Explain: " + " ".join(rng.choices(words, k=prompt_words)), model="real")

    async with httpx.AsyncClient(base_url=cluster.api().url, timeout=600) as client:

        async def fills_every_slot() -> bool:
            (status,) = ok(await client.get("/status"))["models"]
            return status["batch_running"] == status["workers"][0]["slots"]

        # Long prompts too, since it is a step of prefill that a request waits for longest.
        for name, prompt_words, tokens in [
            ("no batch", 0, 0),
            ("short prompts", 5, 64),
            ("long prompts", 300, 8),
        ]:
            if tokens:
                batch = await submit(client, [line(str(n), body(prompt_words, tokens)) for n in range(1000)])
            samples = []
            for _ in range(REQUESTS):
                await asyncio.sleep(rng.uniform(0.2, 1))
                if tokens:
                    await until(fills_every_slot)
                samples.append(await timed(client, body(5, 16)))
            firsts, paces = zip(*samples, strict=True)
            print(
                f"{name}: first token median {statistics.median(firsts):.2f} s, longest {max(firsts):.2f} s; "
                f"between tokens {statistics.median(paces) * 1000:.0f} ms"
            )
            if tokens:
                await ended(client, ok(await client.post(f"/v1/batches/{batch['id']}/cancel")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    runs = parser.add_subparsers(dest="run", required=True)
    runs.add_parser("scale").add_argument("--lines", type=int, nargs="+", default=[5000, 50_000])
    runs.add_parser("beside").add_argument("model")
    options = parser.parse_args()
    for count in options.lines if options.run == "scale" else [0]:
        with temporary_cluster() as cluster:
            asyncio.run(scale(cluster, count) if count else beside(cluster, options.model))


if __name__ == "__main__":
    main()
