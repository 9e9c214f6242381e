"""A worker's hold on one job, and what it has written under that hold."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from shared.protocol.events import Delta, Event, Failure, Started, Usage, encode_events
from shared.protocol.job import Priority
from shared.redis.event_log import BEFORE_FIRST, PAGE, Append, Binding, Entry
from shared.redis.jobs import Spent
from shared.redis.leases import Claim
from worker.engine.loop import Work


@dataclass(eq=False)
class Lease:
    claim: Claim
    token: str
    """Redis takes writes only with the token of the newest claim, which fences off an earlier holder."""
    started: bool = False
    """arq has counted a try."""
    sent_first_token: bool = False
    work: Work | None = None
    binding: Binding = field(default_factory=Binding)
    """What a successor must have, once this worker has written part of the answer."""

    pending: deque[Event] = field(default_factory=deque)
    """Events that are in no entry yet."""
    entries: list[Entry] = field(default_factory=list)
    """The whole log, kept to write again whatever Redis loses."""
    _unbound: int = 0
    """The number of the last entry that held nothing but the start."""
    _spent: dict[int, Spent] = field(default_factory=dict)
    """By number, the tokens of the entries that this worker made."""
    logged: int = 0
    """How many of the entries Redis is known to have."""
    complete: bool = False
    """The last entry is the final one."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    """The final entry is logged, or the job was cancelled, taken over or handed back."""

    @property
    def job_id(self) -> str:
        return self.claim.job_id

    @property
    def priority(self) -> Priority:
        return self.claim.priority

    @property
    def slots(self) -> int:
        """How many slots the job still takes: a finished choice gives its slot back."""
        if self.ended.is_set():
            return 0
        if self.claim.quarantined or self.work is None:
            return self.claim.slots
        return min(self.claim.slots, self.work.slots)

    def pack(self) -> None:
        """Make one entry of the pending events. The engine's thread may be adding more."""
        events: list[Event] = []
        while self.pending and not self.complete:
            events.append(self.pending.popleft())
            self.complete = isinstance(events[-1], Usage | Failure)
        if events:
            last = self.entries[-1] if self.entries else BEFORE_FIRST
            entry = last.followed_by(encode_events(events))
            self.entries.append(entry)
            self._spent[entry.number] = _tokens_in(events)
            if all(isinstance(event, Started) for event in events):
                self._unbound = entry.number

    def unlogged(self) -> list[Append]:
        """The next entries that Redis lacks."""
        return [
            Append(
                self.job_id,
                self.token,
                entry,
                is_last=self.complete and entry is self.entries[-1],
                spent=self._spent.get(entry.number, Spent()),
                binding=self.binding if entry.number > self._unbound else Binding(),
            )
            for entry in self.entries[self.logged : self.logged + PAGE]
        ]


def _tokens_in(events: list[Event]) -> Spent:
    return Spent(
        prompt=sum(event.prompt_tokens for event in events if isinstance(event, Started)),
        answer=sum(len(event.tokens) for event in events if isinstance(event, Delta)),
    )
