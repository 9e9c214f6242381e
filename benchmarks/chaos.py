"""Send mixed requests through 2 pods and unlike workers, break things at random, and judge every reply.

    python -m benchmarks.chaos --requests 20000                       # the scripted model
    python -m benchmarks.chaos --stand-ins --requests 300 --clients 6 # tiny models on llama.cpp
    python -m benchmarks.chaos --model MODEL --requests 60 --clients 6

A scripted answer must equal that of an undisturbed run, to the byte. The exit status is 1 if any reply was
empty, cut off, invalid, wrong, hung or `cannot_resume`, or if faults leave over 5 s of a pause unexplained.
"""

import argparse
import asyncio
import json
import random
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import aiohttp
import jsonschema

from benchmarks.chaos_fleets import variants
from benchmarks.fleet import Silence, open_session, send, temporary_cluster
from shared.protocol.timers import TIMERS
from tests.support.chat import LONG_SCHEMA, Outcome, as_format, as_tool, ask, exactly
from tests.support.processes import Process, QuickCluster, stop

HUNG_S = 180
LONG_PAUSE_S = 5
FAULTS = {"kill worker": 3, "term worker": 3, "freeze worker": 2, "kill pod": 1, "term pod": 2}
FAULTS |= {"restart redis": 1, "cut pub/sub": 2}
KEYS = ["ann", "bob", "cy"]
TALE = {"type": "string", "minLength": 20, "maxLength": 30}
SCHEMA = {**LONG_SCHEMA, "properties": {**LONG_SCHEMA["properties"], "tale": TALE}}
TIERS = ("prefilled", "pool_hit", "ram_hit", "disk_hit")
NO_FAULT = "no fault"


class ForkingCluster(QuickCluster):
    """Processes restart in a moment, and keep the product's own timers."""

    timers = TIMERS


@dataclass
class Fault:
    name: str
    began: float
    repaired: float

    def seconds_in(self, pause: Silence) -> float:
        return min(self.repaired, pause.ended) - max(self.began, pause.began)


@dataclass
class Tally:
    verdicts: Counter[str] = field(default_factory=Counter)
    faults: list[Fault] = field(default_factory=list)
    silences: list[Silence] = field(default_factory=list)
    stats: dict[str, dict] = field(default_factory=dict)
    """The last figures of every worker that has lived."""

    def long_pauses(self) -> dict[str, list[float]]:
        """Their lengths, by the faults under way during them. A fault explains only its own time."""
        causes = defaultdict(list)
        for pause in (silence for silence in self.silences if silence.seconds > LONG_PAUSE_S):
            faults = [fault for fault in self.faults if fault.seconds_in(pause) > 0]
            rest_s = pause.seconds - sum(fault.seconds_in(pause) for fault in faults)
            names = ", then ".join(fault.name for fault in faults)
            causes[names if rest_s <= LONG_PAUSE_S else NO_FAULT].append(pause.seconds)
        return causes


def make_bodies(rng: random.Random) -> list[dict]:
    kinds = [
        lambda text: exactly(rng.randint(10, 50), text),
        lambda text: exactly(rng.randint(5, 15), text, n=3, logprobs=True),
        lambda text: ask(text, response_format=as_format(SCHEMA), n=rng.randint(1, 2)),
        lambda text: ask(text, tools=[as_tool(SCHEMA)], tool_choice=as_tool(None)),
        lambda text: ask(f"say {text} 🦩 and then STOP here", stop=["STOP"], max_tokens=40),
    ]
    bodies = [{**kinds[n % len(kinds)](f"Tell tale {n}."), "seed": n} for n in range(60)]
    # Shared beginnings, for the cache. The longest do not fit the smallest context.
    for body in bodies:
        rules = rng.choice([1, 1, 8, 8, 40])
        system = " ".join(f"Rule {rules}.{n}: be kind." for n in range(rules))
        body["messages"].insert(0, {"role": "system", "content": system})
    return bodies


def judge(body: dict, outcome: Outcome, expected: list[Outcome]) -> str:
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
                jsonschema.Draft202012Validator(SCHEMA).validate(value)
        except (ValueError, IndexError, jsonschema.ValidationError):
            return "invalid"
    return "whole" if not expected or outcome in expected else "wrong"


def is_sound(verdict: str, faults: list[Fault]) -> bool:
    """Only the faults of Redis and of pods may cost a request, and its client must be able to tell."""
    errors = ["shutting_down"]
    if any(fault.name == "restart redis" for fault in faults):
        errors += ["redis_unavailable", "state_lost"]
    return verdict in ("whole", "connection lost", *(f"explicit error: {code}" for code in errors))


class Chaos:
    def __init__(self, cluster) -> None:
        self.cluster = cluster
        self.redis = cluster.redis(appendonly="yes")
        self.pods = [cluster.api(env={"LLAMARELAY_API_KEY": ",".join(KEYS)}) for _ in range(2)]
        self.workers: list[Process] = []
        self.leaving: set[Process] = set()
        self.expected: dict[int, list[Outcome]] = defaultdict(list)
        """By seed, the undisturbed answer of each variant."""
        self.tally = Tally()

    async def learn_answers(self, session, worker_options: dict, bodies: list[dict]) -> None:
        worker = self.cluster.worker(**worker_options)
        answers = await asyncio.gather(*(send(session, self.pods[0].url, b, key=KEYS[0]) for b in bodies))
        for body, answer in zip(bodies, answers, strict=True):
            self.expected[body["seed"]].append(answer)
        stop(worker)

    async def client(self, session, rng: random.Random, work) -> None:
        key = rng.choice(KEYS)
        for body in work:
            # As a load balancer would, it avoids a pod that is known to be down.
            pod = rng.choice([pod for pod in self.pods if pod not in self.leaving])
            try:
                outcome = await send(session, pod.url, body, self.tally.silences, key)
                verdict = judge(body, outcome, self.expected[body["seed"]])
            except TimeoutError:
                verdict = "hung"
            except aiohttp.ClientError:
                verdict = "connection lost" if pod in self.leaving else "dropped by a living pod"
            except AssertionError:
                verdict = "invalid"
            self.tally.verdicts[verdict] += 1
            if verdict != "whole":
                await asyncio.sleep(1)  # Retry-After. Without it, one outage would use up all requests.

    async def break_things(
        self, session, rng: random.Random, faults: dict[str, int], every_s: float, done
    ) -> None:
        while True:
            await asyncio.sleep(rng.uniform(0.5, 1.5) * every_s)
            await self.note_stats(session)
            if done():
                return
            (fault,), began = rng.choices(list(faults), list(faults.values())), time.monotonic()
            await asyncio.to_thread(self.inflict, fault, rng)
            # After an outage nobody could renew a lease, so for a while no worker takes a job over.
            after_s = TIMERS.distrust_s if fault == "restart redis" else 0
            self.tally.faults.append(Fault(fault, began, time.monotonic() + after_s))

    async def note_stats(self, session) -> None:
        async with session.get(self.pods[0].url + "/status", headers={"x-api-key": KEYS[0]}) as response:
            for model in (await response.json()).get("models", []):
                self.tally.stats |= {worker["id"]: worker["stats"] for worker in model["workers"]}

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
    groups = variants(chaos.cluster.folder, options.model, stand_ins=options.stand_ins)
    async with open_session(HUNG_S) as session:
        if not options.model and not options.stand_ins:
            for group in groups:
                await chaos.learn_answers(session, group[0], bodies)
        chaos.workers = [chaos.cluster.worker(**worker) for group in groups for worker in group]
        began = time.monotonic()
        clients = asyncio.gather(
            *(chaos.client(session, random.Random(n), work) for n in range(options.clients))
        )
        await asyncio.gather(clients, chaos.break_things(session, rng, faults, options.every, clients.done))
        print(f"{options.requests} requests in {time.monotonic() - began:.0f} s")


def report(tally: Tally) -> None:
    print("faults:", dict(Counter(fault.name for fault in tally.faults)))
    print("replies:", dict(tally.verdicts))
    print(
        "prompt tokens:",
        {tier: sum(s[f"{tier}_tokens_total"] for s in tally.stats.values()) for tier in TIERS},
    )
    if pauses := [silence.seconds for silence in tally.silences if silence.is_takeover]:
        print(
            f"{len(pauses)} takeovers: median {statistics.median(pauses):.2f} s, longest {max(pauses):.2f} s"
        )
    for cause, pauses in tally.long_pauses().items():
        print(f"{len(pauses)} pauses over {LONG_PAUSE_S} s, of up to {max(pauses):.1f} s, during: {cause}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--model")
    kind.add_argument("--stand-ins", action="store_true", help="tiny models of two architectures")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=24)
    parser.add_argument(
        "--every", type=float, default=1.5, help="mean seconds from one repair to the next fault"
    )
    parser.add_argument("--only", choices=FAULTS, help="one kind of fault, to measure its pause")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with temporary_cluster(ForkingCluster) as cluster:
        chaos = Chaos(cluster)
        asyncio.run(run(chaos, options))
        exited = [process for process in (chaos.redis, *chaos.pods, *chaos.workers) if not process.alive]
        for process in exited:
            print(f"exited by itself: {process.command}\n{process.log[-2000:]}")
        tally = chaos.tally
        report(tally)
        are_sound = all(is_sound(verdict, tally.faults) for verdict in tally.verdicts)
        if are_sound and not exited and NO_FAULT not in tally.long_pauses():
            return 0
        logs = tempfile.mkdtemp(prefix="chaos-logs-")
        for process in cluster.processes:
            shutil.copy(process.log_path, logs)
        print("the logs are in", logs)
        return 1


if __name__ == "__main__":
    sys.exit(main())
