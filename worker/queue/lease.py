"""A worker's hold on one job, and what it has written under it."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from shared.protocol.events import Event, Failure, Usage, encode_events
from shared.redis.event_log import BEFORE_FIRST, Entry
from worker.engine.sequence import Generation


@dataclass(eq=False)
class Lease:
    job_id: str
    token: str
    """Redis takes writes only with the token of the newest claim, which fences off an earlier holder."""
    weight: int
    """How many slots it was claimed for."""
    alone: bool
    bulk: bool = False
    """A line of a batch, for which nobody waits."""
    started: bool = False
    """arq has counted a try."""
    has_spoken: bool = False
    generation: Generation | None = None

    unsealed: deque[Event] = field(default_factory=deque)
    entries: list[Entry] = field(default_factory=list)
    """The whole log, kept to write again whatever Redis loses."""
    logged: int = 0
    """How many of the entries Redis is known to have."""
    complete: bool = False
    """The last entry is the final one."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    """The final entry is logged, or the job was cancelled, taken over or handed back."""

    @property
    def slots(self) -> int:
        """How many it still takes: a choice that has finished gives its own back."""
        if self.ended.is_set():
            return 0
        if self.alone or self.generation is None:
            return self.weight
        return min(self.weight, sum(not sequence.finished for sequence in self.generation.sequences))

    def seal(self) -> None:
        """Make one entry of the events that have gathered. The engine's thread may be adding more."""
        events: list[Event] = []
        while self.unsealed and not self.complete:
            events.append(self.unsealed.popleft())
            self.complete = isinstance(events[-1], Usage | Failure)
        if events:
            last = self.entries[-1] if self.entries else BEFORE_FIRST
            self.entries.append(last.followed_by(encode_events(events)))
