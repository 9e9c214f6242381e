"""Which loaded models give way to one that is wanted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

LINGER_S = 0.25
"""How long an idle model holds its place, for a client that is about to send its next request."""
TURN_S = 10.0
"""The least time for which a busy model holds its place while another waits."""
_TURN_IN_LOADS = 4
"""A turn also lasts this many times the model's load, so that most of the time goes to answers."""


class Memory(NamedTuple):
    ram_bytes: int
    vram_bytes: int


@dataclass(frozen=True)
class Room:
    budget: Memory
    max_loaded: int | None

    def holds(self, models: Sequence[Memory]) -> bool:
        """One model is always allowed: its own plan decides what it does when memory is short."""
        if len(models) <= 1:
            return True
        if len(models) > (self.max_loaded or len(models)):
            return False
        totals = map(sum, zip(*models, strict=True))
        return all(total <= limit for total, limit in zip(totals, self.budget, strict=True))


@dataclass(frozen=True)
class Resident:
    name: str
    memory: Memory
    ready_s: float | None
    """For how long it has taken jobs, or None while it loads."""
    load_s: float = 0
    idle_s: float = 0
    """Since its last job."""
    only_batches: bool = False
    """Its jobs are all lines of batches."""

    @property
    def turn_s(self) -> float:
        return max(TURN_S, _TURN_IN_LOADS * self.load_s)


@dataclass(frozen=True)
class Wish:
    memory: Memory
    waited_s: float
    is_urgent: bool
    """A client waits, and no other worker has the model. A batch or a second copy only takes unused room."""


def victims_for(
    wish: Wish, residents: Sequence[Resident], room: Room, finishing: Sequence[Memory] = ()
) -> list[Resident] | None:
    """The models to unload, or None if the wish must wait.

    The `finishing` models leave once their answers end. That may take minutes, so idle ones go first.
    """
    candidates = _candidates(wish, residents)
    idle = [each for each in candidates if each.idle_s >= LINGER_S]
    at_once = _fewest(idle, residents, [wish.memory, *finishing], room)
    return _fewest(candidates, residents, [wish.memory], room) if at_once is None else at_once


def _fewest(
    candidates: list[Resident], residents: Sequence[Resident], needed: list[Memory], room: Room
) -> list[Resident] | None:
    victims: list[Resident] = []

    def suffices(gone: Sequence[Resident]) -> bool:
        return room.holds([*needed, *(each.memory for each in residents if each not in gone)])

    for candidate in candidates:
        if not suffices(victims):
            victims.append(candidate)
    if not suffices(victims):
        return None
    # A large victim may have made a smaller one before it needless.
    for victim in reversed(victims.copy()):
        if suffices(rest := [other for other in victims if other is not victim]):
            victims = rest
    return victims


def _candidates(wish: Wish, residents: Sequence[Resident]) -> list[Resident]:
    """The least recently used first. Of the busy ones, that which has had its place for longest."""
    ready = [each for each in residents if each.ready_s is not None]
    ready.sort(key=lambda each: (-each.idle_s, not each.only_batches, -(each.ready_s or 0)))
    if not wish.is_urgent:
        return [each for each in ready if each.idle_s >= each.turn_s]
    return [
        each
        for each in ready
        if each.idle_s >= LINGER_S
        or each.only_batches
        or min(wish.waited_s, each.ready_s or 0) >= each.turn_s
    ]
