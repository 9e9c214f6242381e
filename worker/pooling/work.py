"""An embedding or rerank job as its engine sees it: inputs go out in order, and so do their rows."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shared.protocol.events import Event, Usage
from shared.protocol.job import Priority
from worker.pooling.backend import Pooled


@dataclass(eq=False)
class Pooling:
    inputs: list[list[int]]
    output: Callable[[int, Pooled], Event]
    """Makes the event of some rows, given the index of the first one's input."""
    emit: Callable[[list[Event]], None]
    """Called from the engine's thread."""
    done: int = 0
    """How many inputs have their row, from this worker or an earlier one."""
    taken: int = 0
    """How many inputs have their row, or are in a batch."""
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

    def close(self) -> None:
        pass

    def accept(self, first: int, rows: Pooled) -> list[Event]:
        """Returns what can be said now. Rows whose batch has overtaken an earlier one are held back."""
        self._early[first] = rows
        events: list[Event] = []
        while self.done in self._early:
            ready = self._early.pop(self.done)
            events.append(self.output(self.done, ready))
            self.done += len(ready)
        return events
