"""Where the private Redis of `serve` keeps its data. One `serve` at a time holds a folder."""

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from shared.errors import StartupError

_LOCK = "serve.lock"  # It also lists the ports whose first `serve` had the folder.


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
    homes = [] if given else _homes_of(port)
    for folder in [given.absolute()] if given else itertools.chain(homes, _defaults()):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (folder / _LOCK).open("a") as lock:
            if try_to_lock(lock):
                if not (given or homes):
                    print(port, file=lock, flush=True)
                yield folder
                return
    raise StartupError(f"--data-dir {given} is in use by another `serve`")


def _homes_of(port: int) -> list[Path]:
    """A port returns to the folder that it had first, so that servers do not swap their data and keys."""
    locks = sorted(state_folder().glob(f"data*/{_LOCK}"))
    return [lock.parent for lock in locks if str(port) in lock.read_text().split()]


def _defaults() -> Iterator[Path]:
    yield state_folder() / "data"
    yield from (state_folder() / f"data-{number}" for number in itertools.count(2))
