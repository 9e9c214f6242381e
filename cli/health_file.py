"""--health-file: a worker keeps its own fresh, and `serve` joins those of its workers into one."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from shared.errors import StartupError
from shared.process.shutdown import running

_HEALTH_S = 2
_POLL_S = 0.5


async def show_health(path: Path | None) -> None:
    """Keep the file fresh, as a worker has no port to probe. Also without Redis: no restart would help."""
    if path is None:
        return
    _create(path)
    while True:
        await asyncio.sleep(_HEALTH_S)
        with contextlib.suppress(OSError):  # The file grows old, which fails the health check.
            path.touch()


@contextlib.asynccontextmanager
async def joint_health(path: Path | None, workers: int, scratch: Path) -> AsyncIterator[Sequence[Path]]:
    """Yields a file for each worker to touch. `path` is as old as the oldest of them."""
    parts = [scratch / f"health-{number}" for number in range(workers)]
    async with running(_follow(path, parts)) if path else contextlib.nullcontext():
        yield parts


async def _follow(path: Path, parts: list[Path]) -> None:
    while not all(part.exists() for part in parts):
        await asyncio.sleep(_POLL_S)
    _create(path)
    while True:
        with contextlib.suppress(OSError):  # The file grows old, which fails the health check.
            oldest = min(part.stat().st_mtime for part in parts)
            path.open("a").close()
            os.utime(path, (oldest, oldest))
        await asyncio.sleep(_POLL_S)


def _create(path: Path) -> None:
    try:
        path.touch()
    except OSError as error:
        raise StartupError(f"cannot write --health-file {path}: {error.strerror}") from None
