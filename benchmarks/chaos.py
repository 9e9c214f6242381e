"""Send mixed requests through 2 pods and 3 workers while breaking things at random, and judge every reply.

    python -m benchmarks.chaos                                   # the scripted model
    python -m benchmarks.chaos --model MODEL --requests 100      # a real one

A scripted answer must equal that of an undisturbed run, to the byte. The exit status is 1 if any reply was
empty, cut off, invalid, wrong or hung.
"""

import argparse
import asyncio
import json
import random
import signal
import statistics
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

import aiohttp
import jsonschema

from benchmarks.fleet import open_session, send, temporary_cluster
from tests.support.chat import LONG_SCHEMA, SCRIPTED, Outcome, as_format, as_tool, ask, exactly
from tests.support.processes import Process

HUNG_S = 180
FAULTS = {"kill worker": 3, "term worker": 3, "freeze worker": 2, "kill pod": 1, "term pod": 2}
FAULTS |= {"restart redis": 1, "cut pub/sub": 2}
SOUND = ("whole", "explicit error", "connection lost")


@dataclass
class Tally:
    verdicts: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    pauses_s: list[float] = field(default_factory=list)


def make_bodies(rng: random.Random) -> list[dict]:
    kinds = [
        lambda text: exactly(rng.randint(20, 120), text),
        lambda text: exactly(rng.randint(20, 60), text, n=3, logprobs=True),
        lambda text: ask(text, response_format=as_format(LONG_SCHEMA), n=rng.randint(1, 2)),
        lambda text: ask(text, tools=[as_tool(LONG_SCHEMA)], tool_choice=as_tool(None)),
        lambda text: ask(f"say {text} 🦩 and then STOP here", stop=["STOP"], max_tokens=80),
    ]
    return [{**kinds[n % len(kinds)](f"Tell tale {n}."), "seed": n} for n in range(60)]


def judge(body: dict, outcome: Outcome, expected: Outcome | None) -> str:
    if outcome.error:
        return f"explicit error: {outcome.error['code']}"
    choices = outcome.choices.values()
    if not (outcome.done and outcome.tokens and sum(bool(c.finish) for c in choices) == body.get("n", 1)):
        return "cut off"
    if not all(choice.content or choice.calls for choice in choices):
        return "empty"
    if body.get("ignore_eos") and outcome.tokens[1] != body["max_tokens"] * body.get("n", 1):
        return "cut off"
    if "tools" in body or "response_format" in body:
        try:
            for choice in choices:
                value = json.loads(choice.calls[0][1] if "tools" in body else choice.content)
                jsonschema.validate(value, LONG_SCHEMA)
        except (ValueError, IndexError, jsonschema.ValidationError):
            return "invalid"
    return "whole" if expected in (None, outcome) else "wrong"


class Chaos:
    def __init__(self, cluster, model: str | None) -> None:
        self.cluster = cluster
        self.redis = cluster.redis(appendonly="yes")
        self.workers = [cluster.worker(model, name=SCRIPTED, slots=16, threads=1) for _ in range(3)]
        self.pods = [cluster.api() for _ in range(2)]
        self.leaving: set[Process] = set()
        self.tally = Tally()

    async def client(self, session, rng: random.Random, work, expected: dict[int, Outcome]) -> None:
        for body in work:
            # As a load balancer would, it avoids a pod that is known to be down.
            pod = rng.choice([pod for pod in self.pods if pod not in self.leaving])
            try:
                outcome = await send(session, pod.url, body, self.tally.pauses_s)
                verdict = judge(body, outcome, expected.get(body["seed"]))
            except TimeoutError:
                verdict = "hung"
            except aiohttp.ClientError:
                verdict = "connection lost" if pod in self.leaving else "dropped by a living pod"
            except AssertionError:
                verdict = "invalid"
            self.tally.verdicts[verdict] += 1
            if verdict != "whole":
                await asyncio.sleep(1)  # Retry-After. Without it, one outage would use up all requests.

    async def break_things(self, rng: random.Random, faults: dict[str, int], every_s: float, done) -> None:
        while True:
            await asyncio.sleep(rng.uniform(0.5, 1.5) * every_s)
            if done():
                return
            (fault,) = rng.choices(list(faults), list(faults.values()))
            self.tally.faults[fault] += 1
            await asyncio.to_thread(self.inflict, fault, rng)

    def inflict(self, fault: str, rng: random.Random) -> None:
        action, _, kind = fault.partition(" ")
        if action == "cut":
            self.cluster.command("CLIENT", "KILL", "TYPE", "pubsub")
            return
        victim = rng.choice({"worker": self.workers, "pod": self.pods, "redis": [self.redis]}[kind])
        if action == "freeze":
            victim.signal(signal.SIGSTOP)
            time.sleep(4.5)
            victim.signal(signal.SIGCONT)
            return
        self.leaving.add(victim)
        victim.signal(signal.SIGTERM if action == "term" else signal.SIGKILL)
        victim.popen.wait(60)
        victim.start()
        victim.wait_for({"worker": "taking jobs", "pod": "listening on", "redis": "Ready to accept"}[kind])
        self.leaving.discard(victim)


async def run(chaos: Chaos, options: argparse.Namespace) -> None:
    rng = random.Random(options.seed)
    bodies = make_bodies(rng)
    work = iter([{**rng.choice(bodies), "stream": rng.random() < 0.6} for _ in range(options.requests)])
    faults = {options.only: 1} if options.only else FAULTS
    async with open_session(HUNG_S) as session:
        calm = [] if options.model else bodies
        expected = dict(enumerate(await asyncio.gather(*(send(session, chaos.pods[0].url, b) for b in calm))))
        clients = asyncio.gather(
            *(chaos.client(session, random.Random(n), work, expected) for n in range(options.clients))
        )
        await asyncio.gather(clients, chaos.break_things(rng, faults, options.every, clients.done))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument(
        "--every", type=float, default=1.5, help="mean seconds from one repair to the next fault"
    )
    parser.add_argument("--only", choices=FAULTS, help="one kind of fault, to measure its pause")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with temporary_cluster() as cluster:
        chaos = Chaos(cluster, options.model)
        asyncio.run(run(chaos, options))
        tally, exited = chaos.tally, sum(not process.alive for process in cluster.processes)
    print("faults:", dict(tally.faults))
    print("replies:", dict(tally.verdicts))
    print("processes that exited by themselves:", exited)
    if pauses := tally.pauses_s:
        print(f"{len(pauses)} pauses: median {statistics.median(pauses):.2f} s, longest {max(pauses):.2f} s")
    return int(exited > 0 or not all(verdict.startswith(SOUND) for verdict in tally.verdicts))


if __name__ == "__main__":
    sys.exit(main())
