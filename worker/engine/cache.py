"""Which tokens lie in which lane of the KV pool, and how a new sequence reuses them."""

from dataclasses import dataclass, field

from worker.engine.backend import Backend

_CHUNK = 64


@dataclass(eq=False, slots=True)
class Lane:
    id: int
    tenant: str
    tokens: list[int] = field(default_factory=list)
    """Those that have been decoded."""
    began_with: int = 0
    """How many tokens its sequence had when it got the lane."""
    bulk: bool = False

    def answered(self, tenant: str, tokens: list[int]) -> bool:
        return (self.tenant, self.began_with) == (tenant, len(tokens)) and self.tokens[
            : len(tokens)
        ] == tokens


def common_prefix(a: list[int], b: list[int]) -> int:
    limit, length = min(len(a), len(b)), 0
    while length + _CHUNK <= limit and a[length : length + _CHUNK] == b[length : length + _CHUNK]:
        length += _CHUNK
    while length < limit and a[length] == b[length]:
        length += 1
    return length


class PrefixCache:
    """Lanes are shared within a tenant only: latency and cached_tokens would tell what others have asked."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._free = list(reversed(range(backend.capacity.lanes)))
        self._busy: list[Lane] = []
        self._idle: list[Lane] = []  # Least recently used first.

    def longest_match(self, tenant: str, tokens: list[int]) -> tuple[Lane | None, int]:
        """The last token never counts: it must be decoded for its logits."""
        lanes = self._idle + self._busy if self._backend.capacity.can_share else self._idle
        best, length = None, 0
        # The newest wins a tie, so that a repeated request meets the very same cells each time.
        for lane in reversed(lanes):
            could_be_longer = lane.tokens[length : length + 1] == tokens[length : length + 1]
            if lane.tenant == tenant and could_be_longer:
                common = min(common_prefix(lane.tokens, tokens), len(tokens) - 1)
                if common > length:
                    best, length = lane, common
        return best, length

    def acquire(self, tenant: str, tokens: list[int], source: Lane | None, length: int) -> Lane:
        """A lane for `tokens`, which starts with `length` of them from `source` if the model allows."""
        # A repeated request takes the cells of its earlier answers. Attention sums in the order of the
        # cells, so only then does it do the same arithmetic each time.
        earlier = [lane for lane in self._idle if lane.answered(tenant, tokens)]
        for other in earlier:
            if other is not source:
                self.discard(other)
        lane = None
        if source and source not in earlier and self._can_share(source):
            lane = self._share(source, length)
        elif source and (source in earlier or length * 2 >= len(source.tokens)):
            lane = self._take_over(source, length)  # This uses it up, which a common greeting is not worth.
        lane = lane or Lane(self._free_id(), tenant)
        lane.began_with = len(tokens)
        self._busy.append(lane)
        return lane

    def keep(self, lane: Lane) -> None:
        """Hold a finished sequence's tokens for a follow-up, in place of lanes that it merely extends."""
        self._busy.remove(lane)
        for other in list(self._idle):
            length = len(other.tokens)
            ends_alike = other.tokens[-1:] == lane.tokens[length - 1 : length]
            if ends_alike and other.tenant == lane.tenant and other.tokens == lane.tokens[:length]:
                self.discard(other)
        self._idle.append(lane)

    def shorten(self, lane: Lane, length: int) -> bool:
        """If the model cannot go on from there, the lane is fit only to be discarded."""
        del lane.tokens[length:]
        return self._backend.truncate(lane.id, length)

    def discard(self, lane: Lane) -> None:
        (self._busy if lane in self._busy else self._idle).remove(lane)
        self._backend.truncate(lane.id, 0)
        self._free.append(lane.id)

    def evict(self, sparing: Lane | None = None) -> bool:
        """Bulk lanes go first, or thousands of lines with no follow-up would push out every conversation."""
        if not (lanes := [lane for lane in self._idle if lane is not sparing]):
            return False
        self.discard(next((lane for lane in lanes if lane.bulk), lanes[0]))
        return True

    def _can_share(self, source: Lane) -> bool:
        has_spare_id = bool(self._free) or self._idle != [source]
        return self._backend.capacity.can_share and has_spare_id

    def _share(self, source: Lane, length: int) -> Lane:
        if source in self._idle:
            self._idle.remove(source)
            self._idle.append(source)
        lane = Lane(self._free_id(sparing=source), source.tenant, source.tokens[:length])
        self._backend.share(source.id, lane.id, length)
        return lane

    def _take_over(self, source: Lane, length: int) -> Lane | None:
        if not self.shorten(source, length):
            self.discard(source)
            return None
        self._idle.remove(source)
        return source

    def _free_id(self, sparing: Lane | None = None) -> int:
        if not self._free:
            self.evict(sparing)
        return self._free.pop()
