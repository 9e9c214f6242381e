"""Steps an engine by hand, in the test's own thread."""

import pytest

from shared.protocol.job import Priority
from tests.support.scripted import scripted_model
from worker.serving.prepare import prepare

SLOW, FAST = 10, 100_000

each_memory = pytest.mark.parametrize("memory", ["plain", "window", "recurrent"])


class Stepper:
    """On a machine that does so many tokens a second."""

    def __init__(self, tokens_per_s=FAST, **options):
        self.model = scripted_model(**options)
        self.batches = self.model.backend.batches = []
        self.engine = self.model.engine()
        self.generations = []
        self._tokens_per_s = tokens_per_s

    @property
    def decoded(self):
        return sum(len(chunk.tokens) for batch in self.batches for chunk in batch)

    def add(self, job, *, priority=Priority.INTERACTIVE, history=()):
        log = []
        generation = prepare(self.model, job, list(history), log.extend).work
        generation.priority = priority
        self.generations.append(generation)
        self.engine._add(generation)
        return log

    def step(self, count=1):
        for _ in range(count):
            self.engine._scheduler.kv.tokens_per_s = self._tokens_per_s
            if not self.engine._is_idle():
                self.engine._step()

    def run(self, *jobs, **options):
        """Returns the log of each job."""
        logs = [self.add(job, **options) for job in jobs]
        while not self.engine._is_idle():
            self.step()
        return logs
