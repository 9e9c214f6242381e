"""Which waiting sequences start, and which running ones give way."""

from collections import Counter

from shared.protocol.job import Priority
from worker.engine.backend import Capacity
from worker.engine.kv.lookup import Match, common_prefix
from worker.engine.kv.manager import KvManager
from worker.engine.sequence import Sequence

# Sitting out a step pays only if it saves decoding about this many tokens twice.
_WORTH_WAITING = 12


class Admission:
    def __init__(self, capacity: Capacity, kv: KvManager) -> None:
        self.waiting: list[Sequence] = []  # Oldest first.
        self.blocked: Sequence | None = None
        """The waiting sequence that does not fit. It is not tried again until another comes or goes."""
        self.preemptions = 0
        self._capacity = capacity
        self._kv = kv
        self._leaders: dict[Sequence, tuple[Sequence, int]] = {}
        """For a sequence that waits for a prefix: who is computing it, and its length."""

    def add(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)
        self.blocked = None

    def remove(self, sequence: Sequence) -> None:
        if sequence in self.waiting:
            self.waiting.remove(sequence)
        self._leaders.pop(sequence, None)
        self._kv.release(sequence)
        self.blocked = None

    def admit(self) -> None:
        """By priority, then the key with the fewest slots, then age. None passes one that does not fit."""
        candidates = list(self.waiting)
        while candidates:
            slots = self._slots_by_tenant()
            sequence = min(candidates, key=lambda each: (each.generation.priority, slots[_claimant(each)]))
            candidates.remove(sequence)
            is_full = len(self._kv.running) == self._capacity.slots
            if sequence is self.blocked or (is_full and not self._victim(sequence)):
                return
            self._try_to_start(sequence)
            if sequence is self.blocked:
                return

    def preempt(self) -> None:
        """The pool is full: a sequence waits again, with its tokens."""
        if len(self._kv.running) == 1:
            raise RuntimeError("the KV pool does not hold one context")
        victim = self._least_entitled()
        self.suspend(victim)
        self.blocked = victim
        self.preemptions += 1

    def suspend(self, sequence: Sequence) -> None:
        self._kv.release(sequence, suspended=True)
        self.waiting.insert(0, sequence)
        self.blocked = None

    def _try_to_start(self, sequence: Sequence) -> None:
        if self._still_follows(sequence):
            return
        match = self._kv.match(sequence)
        if match is None or self._follow(sequence, match):
            return
        running = self._kv.running
        while running and (len(running) == self._capacity.slots or not self._kv.fits(sequence, match)):
            if not (victim := self._victim(sequence)):
                self.blocked = sequence
                return
            self.suspend(victim)
            if not (match := self._kv.match(sequence)):
                return
        if self._kv.acquire(sequence, match):
            self.waiting.remove(sequence)

    def _victim(self, sequence: Sequence) -> Sequence | None:
        """Who gives way: a less urgent sequence, or else one of a key that has more than its share."""
        slots, priority = self._slots_by_tenant(), sequence.generation.priority
        victim = self._least_entitled()
        if victim.generation.priority != priority:
            return victim if victim.generation.priority > priority else None
        return victim if slots[_claimant(victim)] > slots[_claimant(sequence)] + 1 else None

    def _least_entitled(self) -> Sequence:
        """The youngest running sequence of the least urgent priority and of the key with the most slots."""
        slots = self._slots_by_tenant()
        return max(
            reversed(self._kv.running), key=lambda each: (each.generation.priority, slots[_claimant(each)])
        )

    def _slots_by_tenant(self) -> Counter[tuple[str, Priority]]:
        return Counter(map(_claimant, self._kv.running))

    def _follow(self, sequence: Sequence, match: Match) -> bool:
        """Wait if a running sequence is about to compute a longer prefix of this one than the cache has."""
        if sequence.unscored or not self._capacity.can_fork:
            return False
        generation = sequence.generation
        for leader, kv in self._kv.running.items():
            if kv.namespace != generation.namespace or kv.priority > generation.priority:
                continue
            common = min(common_prefix(leader.tokens, sequence.tokens), sequence.reusable)
            # A mark just before the parting serves as well, and saves a checkpoint.
            length = max(
                (mark for mark in kv.marks if common - _WORTH_WAITING < mark <= common), default=common
            )
            is_ahead = kv.restoring or len(kv.tokens) < length
            saving = length - (match.shared if kv.restoring else match.length)
            if is_ahead and saving >= _WORTH_WAITING:
                self._kv.mark(leader, length)
                self._leaders[sequence] = leader, length
                return True
        return False

    def _still_follows(self, sequence: Sequence) -> bool:
        if sequence not in self._leaders:
            return False
        leader, length = self._leaders[sequence]
        kv = self._kv.running.get(leader)
        if kv and (kv.restoring or len(kv.tokens) < length):
            return True
        del self._leaders[sequence]
        return False


def _claimant(sequence: Sequence) -> tuple[str, Priority]:
    """Keys share the slots of each priority evenly."""
    return sequence.generation.tenant, sequence.generation.priority
