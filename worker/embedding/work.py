"""A job as the embedding engine sees it: inputs go out in order, and so do their vectors."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from shared.errors import RelayError
from shared.protocol.events import Event, Usage, Vectors
from shared.protocol.job import Priority
from worker.embedding.backend import Pooled


@dataclass(eq=False)
class Embedding:
    inputs: list[list[int]]
    dimensions: int
    emit: Callable[[list[Event]], None]
    """Called from the engine's thread."""
    done: int = 0
    """How many inputs have their vector, from this worker or an earlier one."""
    taken: int = 0
    """How many inputs have their vector, or are in a batch."""
    priority: Priority = Priority.INTERACTIVE
    opening: list[Event] = field(default_factory=list)
    slots: int = 1
    _early: dict[int, Pooled] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.done == len(self.inputs)

    @property
    def next_input(self) -> list[int]:
        """Empty if all are taken."""
        return self.inputs[self.taken] if self.taken < len(self.inputs) else []

    def usage(self) -> Usage:
        return Usage(prompt_tokens=sum(map(len, self.inputs)), completion_tokens=0)

    def accept(self, first: int, rows: Pooled) -> list[Event]:
        """Returns what can be said now. Rows whose batch has overtaken an earlier one are held back."""
        self._early[first] = rows
        events: list[Event] = []
        while self.done in self._early:
            vectors = self._normalised(self._early.pop(self.done))
            events.append(Vectors(self.done, [b64encode(row.data).decode() for row in vectors]))
            self.done += len(vectors)
        return events

    def _normalised(self, rows: Pooled) -> Pooled:
        kept = rows[:, : self.dimensions].astype(np.float64)
        norms = np.linalg.norm(kept, axis=1, keepdims=True)
        if not (usable := np.isfinite(norms) & (norms > 0)).all():
            param = f"input[{self.done + int(usable.argmin())}]"
            message = f"{param}: the model's vector is zero or not finite, so it cannot be normalised."
            raise RelayError(500, message, param=param, code="invalid_embedding")
        unit: Pooled = (kept / norms).astype("<f4")
        return unit
