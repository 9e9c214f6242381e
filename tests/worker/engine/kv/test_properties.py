"""Whatever happens to the cache, every answer is that of a cold run."""

import random
from functools import cache

import pytest

from shared.protocol.events import Usage
from shared.protocol.job import Priority
from tests.support.conversations import chat, files_in, store_in, text
from tests.support.engine import tokens_of
from tests.support.scripted import MEMORIES
from tests.support.stepper import Stepper

pytestmark = pytest.mark.slow

CONTEXT = 1400


def answers(log):
    return [tokens_of(log, choice) for choice in range(3)]


@cache
def cold_answers(system, turns, n, max_tokens):
    """Of an engine that cannot share or draft."""
    return answers(*Stepper(memory="opaque").run(chat(system, *turns, n=n, max_tokens=max_tokens)))


def next_turns(rng, turns):
    """A follow-up, a retry, an edit anywhere, or a fork from an earlier turn."""
    said = text(rng.choice([3, 40, 150, 300]), rng.randrange(4))
    match rng.choice(["follow", "follow", "retry", "edit", "fork"]) if turns else "new":
        case "follow" if sum(map(len, turns)) < 350:
            return (*turns, text(rng.choice([0, 20]), rng.randrange(2)), said)
        case "retry":
            return turns
        case "edit":
            index = rng.randrange(len(turns))
            return (*turns[:index], turns[index][: rng.randrange(300)] + "!", *turns[index + 1 :])
        case "fork":
            return (*turns[: 2 * rng.randrange(len(turns) // 2 + 1)], said[:40])
    return (said,)


class World:
    def __init__(self, rng, memory, folder):
        self.rng, self.memory, self.folder = rng, memory, folder
        self.conversations = [(rng.choice("ab"), text(rng.choice([0, 100, 520]), 0), ()) for _ in range(4)]
        self.checked = self.cached_tokens = 0
        self.open = []
        self.start()

    def start(self):
        rng, slots = self.rng, self.rng.randint(1, 4)
        store = store_in(
            rng.choice([self.folder, self.folder, None]),
            ram=rng.choice([0, 9000, 10**7]),
            disk=rng.choice([30_000, 10**7]),
            write_through=rng.random() < 0.5,
        )
        sizes = {
            "slots": slots,
            "seq_ids": slots + rng.randint(0, 2),
            "kv_tokens": rng.randint(CONTEXT, 2000),
        }
        self.stepper = Stepper(
            rng.choice([50, 10**5]), memory=self.memory, context=CONTEXT, store=store, **sizes
        )

    def ask(self):
        rng, index = self.rng, self.rng.randrange(len(self.conversations))
        tenant, system, turns = self.conversations[index]
        turns = next_turns(rng, turns)
        self.conversations[index] = tenant, system, turns
        n, max_tokens = rng.choice([1, 1, 3]), rng.choice([1, 12, 90])
        retention = rng.choice(["disk", "disk", "disk", "memory", "none"])
        job = chat(system, *turns, n=n, max_tokens=max_tokens, tenant=tenant, retention=retention)
        expected = cold_answers(system, turns, n, max_tokens)
        if rng.random() < 0.3:  # A prediction that is right at first has drafts made and rejected.
            prediction = bytes(token for token in expected[0][:30] if token < 128).decode() + "wrong guess"
            job = job.model_copy(update={"task": job.task.model_copy(update={"prediction": prediction})})
        self.submit(job, rng.choice([*Priority, Priority.INTERACTIVE]), [], expected)

    def submit(self, job, priority, history, expected):
        log = self.stepper.add(job, priority=priority, history=history)
        self.open.append((job, self.stepper.generations[-1], history, log, expected))

    def cancel(self):
        if self.open:
            _, generation, history, log, expected = self.open.pop(self.rng.randrange(len(self.open)))
            self.stepper.engine._remove(generation)
            assert all(
                whole[: len(part)] == part
                for part, whole in zip(answers(history + log), expected, strict=True)
            )

    def restart(self):
        """The next worker takes over what was running."""
        self.check()
        self.stop(is_killed=self.rng.random() < 0.5)
        for file in files_in(self.folder):
            if self.rng.random() < 0.05:
                file.write_bytes(file.read_bytes()[:-1] + self.rng.choice([b"", b"?"]))
        self.start()
        unfinished, self.open = self.open, []
        for job, generation, history, log, expected in unfinished:
            self.submit(job, generation.priority, history + log, expected)

    def stop(self, *, is_killed):
        if not is_killed:
            self.stepper.engine.close()
        elif disk := self.stepper.model.store.disk:
            disk.flush(30)
            disk.close()

    def check(self):
        backend, pool = self.stepper.model.backend, self.stepper.engine._scheduler.kv.pool
        assert pool.used_cells == len({cell for cells in backend.cells.values() for cell in cells})
        for entry in list(self.open):
            _, _, history, log, expected = entry
            if log and isinstance(log[-1], Usage):
                assert answers(history + log) == expected
                self.open.remove(entry)
                self.checked += 1
                self.cached_tokens += log[-1].cached_tokens


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("seed", range(5))
def test_every_answer_equals_a_cold_runs(memory, seed, tmp_path):
    rng = random.Random(seed)
    world = World(rng, memory, tmp_path)
    for _ in range(50):
        rng.choices([world.ask, world.cancel, world.restart], [10, 1, 1])[0]()
        world.stepper.step(rng.choice([0, 1, 3, 20, 60]))
        world.check()
    world.stepper.run()
    world.check()
    world.stop(is_killed=False)
    assert not world.open and world.checked > 20
    assert world.cached_tokens > 0 or memory == "opaque"
