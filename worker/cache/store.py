"""The tiers below the KV pool as one store. Only the engine's thread calls it, and it never blocks."""

import time
from collections import deque
from concurrent.futures import Future
from functools import partial

from worker.cache.disk import DiskTier
from worker.cache.keys import BLOCK_TOKENS, Blob, Key, Keys, Kind
from worker.cache.ram import Entry, RamTier
from worker.cache.search import Found, Query, search

# Even with no RAM tier, the pool's own sequences need a few checkpoints to be rewound to.
_RECENT_CHECKPOINTS = 4


class Store:
    def __init__(
        self,
        identity: str = "",
        ram_bytes: int = 0,
        disk: DiskTier | None = None,
        *,
        write_through: bool = False,
    ) -> None:
        """`identity` names all that a state's bytes depend on, so that another model's are never found."""
        self.ram = RamTier(ram_bytes)
        self.disk = disk
        self.write_through = write_through and disk is not None
        """Whether state goes to disk as it is made, and not only when it leaves RAM."""
        self._identity = identity
        self._recent: deque[Entry] = deque(maxlen=_RECENT_CHECKPOINTS)
        self._close_by = 0.0

    def keys(self, namespace: str, tokens: list[int]) -> Keys:
        return Keys(f"{self._identity}\0{namespace}", tokens)

    def room_bytes(self, *, may_persist: bool) -> int:
        """The most that one sequence can save before it pushes out its own beginning."""
        disk_bytes = self.disk.directory.limit_bytes if self.disk and may_persist else 0
        return max(self.ram.limit_bytes, disk_bytes)

    def in_ram(self, key: Key) -> Entry | None:
        return self.ram.get(key) or next((entry for entry in list(self._recent) if entry.key == key), None)

    def search_ram(self, query: Query) -> Found:
        return search(query, lambda key: self.in_ram(key) is not None, self._offsets_in_ram)

    def marks_in_ram(self, keys: Keys, end: int) -> list[int]:
        """The positions up to `end` at which a prompt has a checkpoint or a part of a block."""
        marks: list[int] = []
        for start in range(0, end, BLOCK_TOKENS):
            for offset in sorted(self._offsets_in_ram(keys.parent(start))):
                kinds: tuple[Kind, ...] = (
                    ("checkpoint",) if offset == BLOCK_TOKENS else ("checkpoint", "cells")
                )
                if start + offset <= end and any(
                    self.in_ram(keys.at(start + offset, kind)) for kind in kinds
                ):
                    marks.append(start + offset)
        return marks

    def search_all(self, query: Query) -> Future[Found] | None:
        """None if there is no disk to ask."""
        disk = self.disk
        if disk is None or disk.is_hung:
            return None
        return disk.in_thread(
            lambda: search(
                query,
                lambda key: self.in_ram(key) is not None or disk.has(key),
                lambda parent: self._offsets_in_ram(parent) | disk.offsets(parent),
            )
        )

    def read_disk(self, key: Key) -> Future[Blob | None] | None:
        return self.disk.in_thread(partial(self.disk.read, key)) if self.disk else None

    def put(self, entry: Entry) -> set[Key]:
        """Returns the keys that left RAM for it and were dropped, because the disk is behind."""
        if entry.key.kind == "checkpoint":
            self._recent.append(entry)
        self.ram.add(entry)
        if self.write_through:
            self._persist(entry)
        return {evicted.key for evicted in self.ram.trim() if not self._persist(evicted)}

    def touch(self, keys: list[Key], *, may_persist: bool) -> None:
        """Mark one prompt's keys as used, from its end back, so that its end is always evicted first."""
        for key in reversed(keys):
            if entry := self.in_ram(key):
                entry.may_persist |= may_persist
                if self.ram.get(key):
                    self.ram.touch(entry)
                if self.write_through:
                    self._persist(entry)
        if self.disk and may_persist:
            pieces = [(key, self.in_ram(key)) for key in reversed(keys)]
            self.disk.touch(pieces, mends=self.write_through)

    def discard(self, key: Key) -> None:
        self.ram.remove(key)
        for entry in [entry for entry in self._recent if entry.key == key]:
            self._recent.remove(entry)
        if self.disk:
            self.disk.remove(key)

    def begin_closing(self, timeout_s: float) -> None:
        """No answer is waiting any more, so from now on a write waits for the disk."""
        self._close_by = time.monotonic() + timeout_s

    @property
    def wait_s(self) -> float:
        return max(self._close_by - time.monotonic(), 0)

    def close(self) -> None:
        """Write what is only in RAM, the most recently used first, while there is time."""
        if self.disk:
            for entry in self.ram.newest_first():
                self._persist(entry)
            self.disk.flush(self.wait_s)
            self.disk.close()

    def _persist(self, entry: Entry) -> bool:
        if self.disk and entry.may_persist and not entry.on_disk:
            return self.disk.write(entry, self.wait_s)
        return True

    def _offsets_in_ram(self, parent: str) -> set[int]:
        recent = {entry.key.offset for entry in list(self._recent) if entry.key.parent == parent}
        return self.ram.offsets(parent) | recent
