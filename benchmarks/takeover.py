"""How long a stream on a long prompt pauses when its worker goes, with a shared --cache-dir.

python -m benchmarks.takeover MODEL [--rounds 3] [--words 3000]

Each round starts two workers on an empty directory, stops or kills the one that answers, and then asks a
restarted worker the same again.
"""

import argparse
import asyncio
import random
import signal
from itertools import pairwise
from statistics import median

from benchmarks.fleet import open_session, send, temporary_cluster
from benchmarks.workloads import words
from tests.support.chat import PATH, Outcome
from tests.support.processes import stop

_TOKENS_BEFORE = (20, 100)
_TOKENS_AFTER = 40


async def measure(model: str, length: int, fault: signal.Signals, rng: random.Random) -> tuple[float, float]:
    """Returns the pause in seconds, and the share of the prompt that a restarted worker finds cached."""
    before = rng.randint(*_TOKENS_BEFORE)
    messages = [{"role": "user", "content": f"Write a story with these words: {words(rng, length)}"}]
    body = {"model": "model", "messages": messages, "ignore_eos": True, "max_tokens": before + _TOKENS_AFTER}
    with temporary_cluster() as cluster:
        cluster.redis()
        pod, options = cluster.api(), {"name": "model", "cache_dir": cluster.folder / "cache"}
        workers = [cluster.worker(model, **options) for _ in range(2)]
        async with open_session(600) as session:
            outcome, times, now = Outcome(), [], asyncio.get_running_loop().time
            async with session.post(pod.url + PATH, json=body | {"stream": True}) as response:
                async for line in response.content:
                    outcome.add_line(line.decode().rstrip("\n"))
                    if b'"content":"' in line and b'"role"' not in line:
                        times.append(now())
                        if len(times) == before:
                            cluster.worker_named(outcome.workers[0]).signal(fault)
            if not outcome.done or len(set(outcome.workers)) != 2:
                raise SystemExit(f"The answer did not move and end whole: {outcome.error or outcome.workers}")
            for worker in workers:
                stop(worker)
            cluster.worker(model, **options)
            again = await send(session, pod.url, body | {"max_tokens": 1})
    return max(b - a for a, b in pairwise(times)), again.cached_tokens / again.tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--words", type=int, default=3000, help="each is one token for SmolLM2")
    options, rng = parser.parse_args(), random.Random(0)
    for fault in (signal.SIGTERM, signal.SIGKILL):
        runs = [asyncio.run(measure(options.model, options.words, fault, rng)) for _ in range(options.rounds)]
        pauses, shares = zip(*runs, strict=True)
        print(
            f"{fault.name}: a pause of {median(pauses):.2f} s ({min(pauses):.2f} to {max(pauses):.2f}), "
            f"and at least {min(shares):.1%} cached after a restart"
        )


if __name__ == "__main__":
    main()
