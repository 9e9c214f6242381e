"""A cache that is bounded in bytes, since one schema or pattern can weigh as much as a thousand others."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")
_ENTRY_BYTES = 300


class SizedCache(Generic[Value]):
    """Drops what was used least recently. Several threads may use it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], tuple[Value, int]]) -> Value:
        """`make` returns the value for a missing key, and about how many bytes the two take."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]
        value, size = make()
        size += _ENTRY_BYTES
        with self._lock:
            if key not in self._entries and size <= self._max_bytes:
                self._entries[key] = (value, size)
                self._bytes += size
            while self._bytes > self._max_bytes:
                self._bytes -= self._entries.popitem(last=False)[1][1]
        return value
