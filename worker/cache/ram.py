"""Saved state in host RAM, within a limit of bytes."""

import time
from collections import Counter, OrderedDict
from dataclasses import dataclass, field
from typing import Literal

from worker.cache.keys import Blob, Key

Anchor = Literal["shared", "user"]
"""Why thinning spares a checkpoint: other conversations start from it, or it ends a user's message."""


@dataclass(slots=True)
class Entry:
    key: Key
    data: Blob
    may_persist: bool
    """Whether a request that wrote or used it allows it on disk."""
    on_disk: bool = False
    may_mend_at: float = 0.0
    """When its file may next be written again, should a sweep have deleted it."""
    anchor: Anchor | None = None
    used_ns: int = field(default_factory=time.time_ns)


class RamTier:
    """Only the engine's thread changes it. Other threads may call `get` and `offsets`."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.size_bytes = 0
        self._entries: OrderedDict[Key, Entry] = OrderedDict()  # Least recently used first.
        self._offsets: dict[str, Counter[int]] = {}

    def get(self, key: Key) -> Entry | None:
        return self._entries.get(key)

    def offsets(self, parent: str) -> set[int]:
        return set(self._offsets.get(parent, ()))

    def newest_first(self) -> list[Entry]:
        return list(reversed(self._entries.values()))

    def add(self, entry: Entry) -> None:
        key = entry.key
        self.remove(key)
        self._entries[key] = entry
        self._offsets.setdefault(key.parent, Counter())[key.offset] += 1
        self.size_bytes += len(entry.data)

    def touch(self, entry: Entry) -> None:
        entry.used_ns = time.time_ns()
        self._entries.move_to_end(entry.key)

    def remove(self, key: Key) -> None:
        if entry := self._entries.pop(key, None):
            self.size_bytes -= len(entry.data)
            offsets = self._offsets[key.parent]
            offsets[key.offset] -= 1
            if not offsets[key.offset]:
                del offsets[key.offset]
            if not offsets:
                del self._offsets[key.parent]

    def trim(self) -> list[Entry]:
        """Evict down to the limit, and return what went."""
        evicted: list[Entry] = []
        while self.size_bytes > self.limit_bytes:
            evicted.append(next(iter(self._entries.values())))
            self.remove(evicted[-1].key)
        return evicted
