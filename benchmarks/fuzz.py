"""One key sends the costliest requests that it can, while a second sends small ones and times them.

    python -m benchmarks.fuzz --seconds 600

Exits with 1 if a request gets a 5xx, the pod outgrows its memory, or a small request waits too long.
"""

import argparse
import asyncio
import contextlib
import io
import itertools
import random
import re
import resource
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

import aiohttp
import psutil
from pydantic_core import to_json

from benchmarks import fuzz_inputs
from benchmarks.fleet import open_session, temporary_cluster
from tests.support.chat import PATH, as_tool, ask
from tests.support.processes import Cluster, as_flags, free_port

CAP_BYTES = 2**30
MAX_POD_MB = 400
MAX_WAIT_S = 2.0
_SERVER_ERROR = re.compile(rb'"(?:server_error|api_error|internal_error)"')


@dataclass
class Findings:
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    waits_s: list[float] = field(default_factory=list)
    peak_mb: Counter[str] = field(default_factory=Counter)
    """Resident memory of a process and its children."""


async def send_costly(session: aiohttp.ClientSession, url: str, seed: str, findings: Findings) -> None:
    """One client in eight leaves before its answer."""
    rng = random.Random(seed)
    path, body = fuzz_inputs.request(rng)
    data = to_json(body)
    try:
        async with asyncio.timeout(rng.random() if rng.random() < 1 / 8 else None):
            async with session.post(
                url + path, data=io.BytesIO(data), headers={"x-api-key": "costly"}
            ) as response:
                reply = await response.read()
    except TimeoutError:
        findings.outcomes["left"] += 1
    except aiohttp.ClientError as error:
        findings.faults.append(f"request {seed}: {error!r}")
    else:
        findings.outcomes["too complex" if b"request_too_complex" in reply else str(response.status)] += 1
        if response.status >= 500 or _SERVER_ERROR.search(reply):
            findings.faults.append(f"request {seed}: {response.status} {reply[-250:]!r}")


async def send_small(session: aiohttp.ClientSession, url: str, findings: Findings) -> None:
    """Every second one has a tool that no cache has seen."""
    for number in itertools.count():
        tool = as_tool({"properties": {"days": {"type": "integer", "maximum": number}}})
        body = ask(max_tokens=4, tools=[tool] * (number % 2))
        began = time.monotonic()
        async with session.post(url + PATH, json=body, headers={"x-api-key": "small"}) as response:
            reply = await response.text()
        findings.waits_s.append(time.monotonic() - began)
        if response.status != 200:
            findings.faults.append(f"a small request: {response.status} {reply}")
        await asyncio.sleep(0.1)


def resident_bytes(process: psutil.Process) -> int:
    """Until a child has started its own program it shows its parent's pages, which must count only once."""
    started = [child for child in process.children() if child.cmdline() != process.cmdline()]
    return sum(each.memory_info().rss for each in [process, *started])


async def watch_memory(name: str, pid: int, findings: Findings) -> None:
    process = psutil.Process(pid)
    while True:
        with contextlib.suppress(psutil.NoSuchProcess):
            findings.peak_mb[name] = max(findings.peak_mb[name], resident_bytes(process) // 10**6)
        await asyncio.sleep(0.05)


async def fuzz(cluster: Cluster, seconds: float, seed: int, clients: int) -> Findings:
    cluster.redis()
    port = free_port()
    flags = as_flags({"redis_url": cluster.redis_url, "port": port})
    pod = cluster.llamarelay("api", *flags, "--api-key", "costly", "--api-key", "small")
    processes = {"worker": cluster.worker(step_s=0.001), "pod": pod.wait_for("listening on http")}
    url, findings, numbers = f"http://127.0.0.1:{port}", Findings(), itertools.count()
    if sys.platform == "linux":
        resource.prlimit(pod.popen.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))

    async def keep_sending() -> None:
        while True:
            await send_costly(session, url, f"{seed}/{next(numbers)}", findings)

    async with open_session(3600) as session:
        work = [keep_sending() for _ in range(clients)] + [send_small(session, url, findings)]
        work += [watch_memory(name, process.popen.pid, findings) for name, process in processes.items()]
        tasks = [asyncio.create_task(each) for each in work]
        ended, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        findings.faults += [repr(task.exception()) for task in ended]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    findings.faults += [f"the {name} died: {p.log[-500:]}" for name, p in processes.items() if not p.alive]
    pod.kill()  # The socket of a cancelled upload stays open until its peer has read the rest, or is gone.
    await asyncio.sleep(0.1)
    if findings.peak_mb["pod"] > MAX_POD_MB:
        findings.faults.append(f"the pod took {findings.peak_mb['pod']} MB")
    return findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clients", type=int, default=6, help="Costly requests in progress at once.")
    options = parser.parse_args()
    with temporary_cluster() as cluster:
        findings = asyncio.run(fuzz(cluster, options.seconds, options.seed, options.clients))
    waits = sorted(findings.waits_s)
    print(f"costly requests: {dict(findings.outcomes.most_common())}")
    print(f"{len(waits)} small requests: median {waits[len(waits) // 2]:.3f} s, longest {waits[-1]:.2f} s")
    print(f"peak MB, with child processes: {dict(findings.peak_mb)}")
    if waits[-1] > MAX_WAIT_S:
        findings.faults.append(f"{sum(wait > MAX_WAIT_S for wait in waits)} small requests waited too long")
    sys.exit("\n".join(findings.faults) or None)


if __name__ == "__main__":
    main()
