"""The CPU time that a thread has spent on its own work."""

import gc
import threading
import time
from functools import cache

_OLDEST_GENERATION = 2


class _FullCollections(threading.local):
    began = 0.0
    spent_s = 0.0


_collections = _FullCollections()


def cpu_time() -> float:
    """Leaves out full garbage collections. They walk the whole process, on whichever thread sets them off."""
    _time_collections()
    return time.thread_time() - _collections.spent_s


@cache
def _time_collections() -> None:
    """Not done on import, as Python drops a Ctrl-C that is raised in one of these callbacks."""
    gc.callbacks.append(_on_collection)


def _on_collection(phase: str, info: dict[str, int]) -> None:
    if info["generation"] != _OLDEST_GENERATION:
        return
    now = time.thread_time()
    if phase == "stop":
        _collections.spent_s += now - _collections.began
    _collections.began = now  # Also at the stop, as two threads can race to register this callback twice.
