"""The longest usable prefix of a sequence: in the pool, then in RAM, then on disk."""

import time
from collections.abc import Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace

from worker.cache import disk
from worker.cache.keys import BLOCK_TOKENS
from worker.cache.search import Found, Query
from worker.cache.store import Store
from worker.engine.backend import Backend
from worker.engine.kv.marks import MIN_GAP
from worker.engine.kv.offload import MIN_SAVED_TOKENS
from worker.engine.kv.pool import KvSequence
from worker.engine.kv.restore import QUICK_READ_S
from worker.engine.sequence import Sequence

_STRIDE = 64


@dataclass(frozen=True)
class Match:
    source: KvSequence | None = None
    common: int = 0
    """How many tokens the source has in common with the sequence."""
    length: int = 0
    """How many tokens need not be computed."""
    needs_restore: bool = False
    parting: int = 0
    """How many tokens any earlier prompt has in common with the sequence, usable or not."""

    @property
    def shared(self) -> int:
        """How many cells come from the source. Saved cells can follow only at the start of a block."""
        return self.length if self.length <= self.common else self.common // BLOCK_TOKENS * BLOCK_TOKENS


@dataclass(frozen=True)
class _DiskSearch:
    in_pool: int
    result: Future[Found]
    deadline: float


def common_prefix(a: list[int], b: list[int]) -> int:
    limit, length = min(len(a), len(b)), 0
    while length + _STRIDE <= limit and a[length : length + _STRIDE] == b[length : length + _STRIDE]:
        length += _STRIDE
    while length < limit and a[length] == b[length]:
        length += 1
    return length


class Lookup:
    def __init__(self, backend: Backend, store: Store) -> None:
        self._backend = backend
        self._store = store
        self._searches: dict[Sequence, _DiskSearch] = {}

    def find(self, sequence: Sequence, in_pool: Iterable[KvSequence]) -> Match | None:
        """The first of `in_pool` wins a tie. None means that the disk has not answered yet."""
        generation, limit = sequence.generation, sequence.generation.tiles.floor(sequence.reusable)
        longest, usable = self._in_pool(sequence, in_pool)
        # After one failed restore a sequence does without the disk, and after two without RAM as well.
        may_restore = generation.retention != "none" and sequence.failed_restores < 2
        is_retry = usable.length == limit and self._rewinds_a_window(sequence, usable)
        if (
            not may_restore
            or (usable.length == limit and not is_retry)
            or not self._backend.capacity.can_fork
        ):
            return usable
        keys = self._store.keys(generation.namespace, sequence.tokens[:limit])
        needs_checkpoint = self._backend.capacity.has_local_state
        to_beat = 0 if is_retry else usable.length
        query = Query(keys, limit, longest.common, to_beat, needs_checkpoint, generation.tiles.floor)
        found = self._store.search_ram(query)
        if is_retry and found.length >= sequence.boundaries.turn_end:
            usable = Match()
        missing = limit - max(found.length, usable.length)
        if limit >= MIN_SAVED_TOKENS and missing >= MIN_GAP and not sequence.failed_restores:
            on_disk = self._on_disk(sequence, query)
            if on_disk is None:
                return None
            found = Found(max(found.length, on_disk.length), max(found.reach, on_disk.reach))
        if found.length > usable.length:
            return replace(longest, length=found.length, needs_restore=True, parting=found.reach)
        return replace(usable, parting=found.reach)

    def forget(self, sequence: Sequence) -> None:
        if search := self._searches.pop(sequence, None):
            search.result.cancel()

    def _rewinds_a_window(self, sequence: Sequence, match: Match) -> bool:
        """Whether a window still reaches back over an answer to the same prompt is a matter of luck.

        A request that is to repeat exactly must start from the same place each time: from its checkpoint.
        """
        kv = match.source
        if kv is None or kv.prompt_length != sequence.prompt_length:
            return False
        has_answered = len(kv.tokens) > len(sequence.tokens)  # Which may end in tokens that a grammar forces.
        return has_answered and self._backend.capacity.window > 0

    def _in_pool(self, sequence: Sequence, candidates: Iterable[KvSequence]) -> tuple[Match, Match]:
        """The source with the most cells in common, and the best one that needs no checkpoint."""
        tokens, tiles = sequence.tokens, sequence.generation.tiles
        longest = usable = Match()
        for kv in candidates:
            best = usable.length
            could_be_longer = kv.tokens[best : best + 1] == tokens[best : best + 1]
            if kv.namespace != sequence.generation.namespace or kv.restoring or not could_be_longer:
                continue
            common = tiles.floor(min(common_prefix(kv.tokens, tokens), sequence.reusable))
            if common > longest.common:
                longest = Match(kv, common)
            if common > best and self._backend.can_rewind(kv.id, tiles.position(common)):
                usable = Match(kv, common, common)
        return longest, usable

    def _on_disk(self, sequence: Sequence, query: Query) -> Found | None:
        search = self._searches.get(sequence)
        if search is None or search.in_pool != query.in_pool:
            deadline = (
                search.deadline if search and not search.result.done() else time.monotonic() + disk.PATIENCE_S
            )
            self.forget(sequence)
            if (result := self._store.search_all(query)) is None:
                return Found(0, 0)
            search = self._searches[sequence] = _DiskSearch(query.in_pool, result, deadline)
            wait([result], QUICK_READ_S)
        if search.result.done():
            return search.result.result()
        return None if time.monotonic() < search.deadline else Found(0, 0)
