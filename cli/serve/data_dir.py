"""Where the private Redis of `serve` keeps its data. One `serve` at a time holds a folder."""

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from shared.errors import StartupError

_LOCK = "serve.lock"  # It also holds the port of the last `serve` that had the folder.


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")) / "llamarelay"


def try_to_lock(file: IO[str]) -> bool:
    """The lock ends with the last process that has the file open, however that ends."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def held(given: Path | None, port: int) -> Iterator[Path]:
    """Raises OSError if the folder cannot be written."""
    for folder in [given.absolute()] if given else _defaults(port):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (folder / _LOCK).open("a") as lock:
            if try_to_lock(lock):
                lock.truncate(0)
                print(port, file=lock, flush=True)
                yield folder
                return
    raise StartupError(f"--data-dir {given} is in use by another `serve`")


def _defaults(port: int) -> Iterator[Path]:
    """First the folder that this port had last, so that two servers do not swap their data and their keys."""
    for lock in sorted(state_folder().glob(f"data*/{_LOCK}")):
        if lock.read_text().strip() == str(port):
            yield lock.parent
    yield state_folder() / "data"
    yield from (state_folder() / f"data-{number}" for number in itertools.count(2))
