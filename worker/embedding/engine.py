"""Each step is: pack inputs of all running jobs into a batch, run it, and hand each job its vectors."""

from base64 import b64encode
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from shared.events import Event, Failure, Usage, Vectors
from worker.embedding.backend import Backend, Pooled
from worker.engine.loop import Loop

# How long a step of bulk work should keep a request waiting that arrives just after it began.
_BULK_STEP_S = 0.25
# Smaller steps would cost more for each token than they save in waiting.
_LEAST_STEP_TOKENS = 32


@dataclass(eq=False)
class Embedding:
    """A job as the engine sees it. Its vectors come in the order of its inputs."""

    inputs: list[list[int]]
    dimensions: int
    emit: Callable[[list[Event]], None]
    """Called from the engine's thread."""
    done: int = 0
    """How many inputs have their vector, from this worker or an earlier one."""
    bulk: bool = False
    """It gets only the time that other jobs leave."""
    opening: Event | None = None
    """What is said before any vector."""

    @property
    def finished(self) -> bool:
        return self.done == len(self.inputs)

    def usage(self) -> Usage:
        return Usage(prompt_tokens=sum(map(len, self.inputs)), completion_tokens=0)


class EmbeddingEngine(Loop[Embedding]):
    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self._backend = backend
        self._capacity = backend.capacity
        self._jobs: deque[Embedding] = deque()  # In the order of their turns.
        self._bulk_tokens = _LEAST_STEP_TOKENS
        self._partway: tuple[Embedding, int] | None = None
        """The job whose next input is being read in parts, and how far."""

    def _is_idle(self) -> bool:
        return not self._jobs

    def _add(self, job: Embedding) -> None:
        self._jobs.append(job)
        self._say(job, [job.opening] if job.opening else [])

    def _remove(self, job: Embedding) -> None:
        if job in self._jobs:
            self._jobs.remove(job)
        if self._partway and self._partway[0] is job:
            self._partway = None

    def _step(self) -> None:
        jobs, budget = [job for job in self._jobs if not job.bulk], self._capacity.batch_tokens
        if not jobs:
            jobs, budget = list(self._jobs), min(budget, self._bulk_tokens)
        # The model holds one input partway, so other long ones wait for its end. A bulk one is dropped.
        reader = self._partway[0] if self._partway and self._partway[0] in jobs else None
        jobs = [job for job in jobs if reader in (None, job) or not self._needs_parts(job, budget)]
        began = perf_counter()
        if jobs[0] is reader or self._needs_parts(jobs[0], budget):
            tokens = self._read_part(jobs[0], budget)
        else:
            tokens = self._read_batch(self._pack([job for job in jobs if job is not reader], budget))
        if tokens >= _LEAST_STEP_TOKENS // 2 and (seconds := perf_counter() - began) > 0:
            self._bulk_tokens = max(_LEAST_STEP_TOKENS, int(_BULK_STEP_S * tokens / seconds))

    def _needs_parts(self, job: Embedding, budget: int) -> bool:
        return self._capacity.can_split and len(job.inputs[job.done]) > budget

    def _pack(self, jobs: list[Embedding], budget: int) -> dict[Embedding, list[list[int]]]:
        """Jobs add one input each in turn, so none waits for another's thousands. The first always fits."""
        batch: dict[Embedding, list[list[int]]] = {}
        turns, count = deque(jobs), 0
        while turns and count < self._capacity.batch_inputs:
            job = turns.popleft()
            index = job.done + len(batch.get(job, ()))
            if index < len(job.inputs) and (not batch or len(job.inputs[index]) <= budget):
                batch.setdefault(job, []).append(job.inputs[index])
                budget -= len(job.inputs[index])
                count += 1
                turns.append(job)
        return batch

    def _read_batch(self, batch: dict[Embedding, list[list[int]]]) -> int:
        inputs = [tokens for share in batch.values() for tokens in share]
        rows = self._backend.embed(inputs)
        if len(inputs) > 1 and not np.isfinite(rows).all():
            # One input's overflow spreads to its neighbours, as masking it only multiplies it by zero.
            rows = np.concatenate([self._backend.embed([tokens]) for tokens in inputs])
        end = 0
        for job, share in batch.items():
            self._to_the_back(job)
            self._deliver(job, rows[end : (end := end + len(share))])
        return sum(map(len, inputs))

    def _read_part(self, job: Embedding, budget: int) -> int:
        start = self._partway[1] if self._partway and self._partway[0] is job else 0
        tokens, end = job.inputs[job.done], start + budget
        part = tokens[start:end]
        row = self._backend.embed_part(part, start)
        self._partway = (job, end) if end < len(tokens) else None
        self._to_the_back(job)
        if not self._partway:
            self._deliver(job, row[np.newaxis])
        return len(part)

    def _to_the_back(self, job: Embedding) -> None:
        self._jobs.remove(job)
        self._jobs.append(job)

    def _deliver(self, job: Embedding, rows: Pooled) -> None:
        kept = rows[:, : job.dimensions].astype(np.float64)
        norms = np.linalg.norm(kept, axis=1, keepdims=True)
        if not (usable := np.isfinite(norms) & (norms > 0)).all():
            param = f"input[{job.done + int(usable.argmin())}]"
            self._remove(job)
            message = f"{param}: the model's vector is zero or not finite, so it cannot be normalised."
            job.emit([Failure(500, message, param, "invalid_embedding")])
            return
        vectors = Vectors(job.done, [b64encode(row.data).decode() for row in (kept / norms).astype("<f4")])
        job.done += len(rows)
        self._say(job, [vectors])

    def _say(self, job: Embedding, events: list[Event]) -> None:
        if job.finished:
            self._remove(job)
            events.append(job.usage())
        if events:
            job.emit(events)
