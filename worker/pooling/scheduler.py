"""Decides which inputs go into each batch."""

from collections import deque
from dataclasses import dataclass

from shared.protocol.job import Priority
from worker.engine.scheduler import BATCH_STEP_S, LEAST_CHUNK
from worker.pooling.backend import Capacity
from worker.pooling.work import Pooling


@dataclass
class Batch:
    indexes: dict[Pooling, range]

    @property
    def inputs(self) -> list[list[int]]:
        return [job.inputs[index] for job, indexes in self.indexes.items() for index in indexes]


@dataclass
class InputChunk:
    """A piece of an input that is too long for one batch."""

    job: Pooling
    index: int
    position: int
    tokens: list[int]

    @property
    def end(self) -> int:
        return self.position + len(self.tokens)

    @property
    def is_last(self) -> bool:
        return self.end == len(self.job.inputs[self.index])


class Scheduler:
    def __init__(self, capacity: Capacity) -> None:
        self.jobs: deque[Pooling] = deque()  # In the order of their turns.
        self._capacity = capacity
        self._short_step_tokens = LEAST_CHUNK
        self._partway: InputChunk | None = None

    @property
    def next_input(self) -> list[int]:
        """The input that the next batch would begin with, or nothing."""
        return next((job.next_input for job in self._due()), [])

    def add(self, job: Pooling) -> None:
        job.taken = job.done
        self.jobs.append(job)

    def remove(self, job: Pooling) -> None:
        if job in self.jobs:
            self.jobs.remove(job)
        if self._partway and self._partway.job is job:
            self._partway = None

    def plan(self) -> Batch | InputChunk:
        jobs, budget = self._due(), self._capacity.batch_tokens
        if jobs[0].priority is Priority.BATCH:
            budget = min(budget, self._short_step_tokens)

        def needs_parts(job: Pooling) -> bool:
            return self._capacity.can_split and len(job.next_input) > budget

        # The model holds one input partway, so other long inputs wait. A more urgent one displaces it.
        if self._partway and (reader := self._partway.job) in jobs:
            jobs = [job for job in jobs if job is reader or not needs_parts(job)]
            if jobs[0] is reader:
                return self._part(reader, self._partway.end, budget)
            jobs.remove(reader)
        return self._part(jobs[0], 0, budget) if needs_parts(jobs[0]) else self._pack(jobs, budget)

    def note_pace(self, tokens: int, seconds: float) -> None:
        if tokens >= LEAST_CHUNK // 2 and seconds > 0:
            self._short_step_tokens = max(LEAST_CHUNK, int(BATCH_STEP_S * tokens / seconds))

    def _due(self) -> list[Pooling]:
        urgent = min((job.priority for job in self.jobs), default=Priority.INTERACTIVE)
        return [job for job in self.jobs if job.priority is urgent and job.next_input]

    def _pack(self, jobs: list[Pooling], budget: int) -> Batch:
        """Jobs add one input each in turn, so none waits for another's thousands. The first always fits."""
        firsts: dict[Pooling, int] = {}
        turns, count = deque(jobs), 0
        while turns and count < self._capacity.batch_inputs:
            job = turns.popleft()
            if (length := len(job.next_input)) and (not firsts or length <= budget):
                firsts.setdefault(job, job.taken)
                job.taken += 1
                budget, count = budget - length, count + 1
                turns.append(job)
        for job in firsts:
            self._to_the_back(job)
        return Batch({job: range(first, job.taken) for job, first in firsts.items()})

    def _part(self, job: Pooling, position: int, budget: int) -> InputChunk:
        part = InputChunk(job, job.taken, position, job.next_input[position : position + budget])
        job.taken += part.is_last
        self._partway = None if part.is_last else part
        self._to_the_back(job)
        return part

    def _to_the_back(self, job: Pooling) -> None:
        self.jobs.remove(job)
        self.jobs.append(job)
