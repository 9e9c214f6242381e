"""The KV pool's books: its sequence ids, and an exact count of its cells, which sequences share."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from shared.protocol.job import Priority, Retention
from worker.engine.backend import Backend, Chunk
from worker.engine.kv.marks import Boundaries
from worker.engine.pictures.tiles import Tiles


@dataclass(eq=False, slots=True)
class _Run:
    """Cells for consecutive positions. Each holder uses them up to an end of its own."""

    start: int
    ends: dict["KvSequence", int]

    @property
    def cells(self) -> int:
        return max(self.ends.values(), default=self.start) - self.start


@dataclass(eq=False, slots=True)
class KvSequence:
    id: int
    namespace: str
    """Only sequences of one namespace share anything: latency would tell what others have asked."""
    tokens: list[int] = field(default_factory=list)
    """The tokens that have cells."""
    runs: list[_Run] = field(default_factory=list)
    tiles: Tiles = field(default_factory=Tiles)
    """The pictures' tiles, which turn a length in tokens into the backend's position."""

    priority: Priority = Priority.INTERACTIVE
    retention: Retention = "disk"
    prompt_length: int = 0
    boundaries: Boundaries = field(default_factory=lambda: Boundaries(0))
    reused: int = 0
    """How many tokens it began with."""
    marks: list[int] = field(default_factory=list)
    """Sorted positions at which a later prompt is likely to part from it. Checkpoints are taken there."""
    saved: int = 0
    """How many tokens have been written through to the disk."""
    progress: int = 0
    """The last position inside its answer that was written through."""
    restoring: bool = False
    suspended: bool = False
    """Its sequence was preempted, and will come back for these cells."""


class Pool:
    def __init__(self, backend: Backend) -> None:
        self.used_cells = 0
        self._backend = backend
        self._capacity = backend.capacity
        self._free_ids = list(reversed(range(self._capacity.seq_ids)))
        self._sequences: set[KvSequence] = set()

    @property
    def has_free_id(self) -> bool:
        return bool(self._free_ids)

    @property
    def free_cells(self) -> int:
        return self._capacity.kv_tokens - max(self.used_cells, self.window_cells)

    @property
    def window_cells(self) -> int:
        """Windows are never shared, so on one long prefix they can fill up before the cells do."""
        window = self._capacity.window
        return sum(min(len(kv.tokens), window) for kv in self._sequences) if window else 0

    def cells_of(self, prefixes: Iterable[tuple[KvSequence, int]]) -> int:
        """How many cells these prefixes of sequences take together."""
        ends: dict[_Run, int] = {}
        for kv, length in prefixes:
            for run in kv.runs:
                ends[run] = max(ends.get(run, run.start), min(run.ends[kv], length))
        return sum(end - run.start for run, end in ends.items())

    def new(self, namespace: str) -> KvSequence:
        kv = KvSequence(self._free_ids.pop(), namespace)
        self._sequences.add(kv)
        return kv

    def fork(self, source: KvSequence, length: int) -> KvSequence:
        """The result is empty if the backend fails."""
        kv = self.new(source.namespace)
        kv.tokens = source.tokens[:length]
        kv.tiles = source.tiles
        kv.marks = [mark for mark in source.marks if mark <= length]
        kv.saved = min(source.saved, length)
        kv.runs = [run for run in source.runs if run.start < length]
        for run in kv.runs:
            run.ends[kv] = min(run.ends[source], length)
        if not self._backend.fork(source.id, kv.id, source.tiles.position(length)):
            self.clear(kv)
        return kv

    def rewind(self, kv: KvSequence, length: int) -> None:
        """The sequence ends up empty if the backend fails."""
        if length and self._backend.rewind(kv.id, kv.tiles.position(length)):
            self._cut(kv, length)
        else:
            self.clear(kv)

    def settle_draft(self, kv: KvSequence, chunk: Chunk, length: int) -> None:
        shift = chunk.shift
        unshifted = replace(chunk, position=chunk.position - shift, shift=0) if shift else chunk
        self._cut(kv, self._backend.settle_draft(unshifted, length - shift) + shift)

    def append(self, kv: KvSequence, tokens: list[int]) -> None:
        """Record cells that the backend has just decoded or loaded."""
        length = len(kv.tokens)
        if not kv.runs or kv.runs[-1].start + kv.runs[-1].cells > length:
            kv.runs.append(_Run(length, {}))
        kv.runs[-1].ends[kv] = length + len(tokens)
        kv.tokens += tokens
        self.used_cells += len(tokens)

    def clear(self, kv: KvSequence) -> None:
        self._backend.clear(kv.id)
        self._cut(kv, 0)

    def free(self, kv: KvSequence) -> None:
        self.clear(kv)
        self._sequences.remove(kv)
        self._free_ids.append(kv.id)

    def _cut(self, kv: KvSequence, length: int) -> None:
        del kv.tokens[length:]
        kv.saved = min(kv.saved, length)
        while kv.runs and (run := kv.runs[-1]).ends[kv] > length:
            before = run.cells
            if run.start < length:
                run.ends[kv] = length
            else:
                del run.ends[kv]
                kv.runs.pop()
            self.used_cells -= before - run.cells
