"""Counts how often a worker has died while it started, so that the next one can plan smaller.

CUDA aborts when it runs out of memory, and the kernel kills. Neither leaves a chance to try again.
"""

import contextlib
import fcntl
import hashlib
import os
import socket
import uuid
from collections.abc import Iterator
from pathlib import Path

from worker.models import cache


def notes_folder() -> Path:
    """For what one start tells the next. In a container, only the model cache outlives a restart."""
    state = os.environ.get("XDG_STATE_HOME")
    return Path(state, "llamarelay") if state else cache.root()


class Starts:
    """Each start holds a lock on a file of its own. A file with no lock on it is that of a dead worker."""

    def __init__(self, identity: str) -> None:
        self._folder = notes_folder() / "starts"
        self._key = hashlib.sha256(f"{socket.gethostname()} {identity}".encode()).hexdigest()[:16]
        self._dead = [path for path in self._folder.glob(f"{self._key}-*") if _is_abandoned(path)]

    @property
    def deaths(self) -> int:
        return len(self._dead)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Success forgets the deaths: their cause may have been another program, and be gone next time."""
        path = self._folder / f"{self._key}-{uuid.uuid4().hex}"
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # A read-only cache only means that deaths go uncounted.
                self._folder.mkdir(parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context(path.open("w")), fcntl.LOCK_EX)
                stack.callback(path.unlink, missing_ok=True)
            yield
        for dead in self._dead:
            with contextlib.suppress(OSError):
                dead.unlink()


def _is_abandoned(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
