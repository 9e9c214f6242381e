"""Fetches and converts a model in a process of its own, which can be stopped and gives all its memory back.

That process writes one `Progress` a line.
"""

import asyncio
import contextlib
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from shared.errors import StartupError
from shared.protocol.orders import Progress
from worker.models import fetch, hub, listing
from worker.models.find import hub_name, pull

_REPORT_EVERY_S = 0.25


async def fetch_in_subprocess(
    model: str, report: Callable[[Progress], None], *, from_hub: bool = False
) -> None:
    """With `from_hub`, `model` is never taken for a path, and the repo is checked for a newer version."""
    command = sys.executable, "-P", "-m", __name__, "pull" if from_hub else "fetch", model
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)
    assert process.stdin and process.stdout
    try:
        async for line in process.stdout:
            progress = Progress.model_validate_json(line)
            if progress.error:
                raise StartupError(progress.error)
            report(progress)
    finally:
        process.stdin.close()
        await process.wait()
    if process.returncode:
        raise StartupError(f"the process that fetched {model} ended with status {process.returncode}")


def _say(progress: Progress) -> None:
    os.write(1, progress.model_dump_json().encode() + b"\n")


def _pull(model: str) -> None:
    repo, quant = hub_name(model)
    with contextlib.suppress(hub.Unreachable):  # `pull` falls back on the cache, or says why it cannot.
        snapshot = hub.look_up(repo)
        listed = list(snapshot.sizes)
        files = listing.with_projector(listing.choose(listed, quant, repo), listed)
        sizes, done = {file: snapshot.size_of(file) for file in files}, threading.Event()
        watcher = threading.Thread(target=_watch_download, args=(snapshot, sizes, done))
        watcher.start()
        try:
            pull(model)
        finally:
            done.set()
            watcher.join()
        return
    pull(model)


def _watch_download(snapshot: hub.Snapshot, sizes: dict[str, int], done: threading.Event) -> None:
    total, is_last = sum(sizes.values()), False
    while not is_last:
        is_last = done.wait(_REPORT_EVERY_S)
        whole = sum(size for file, size in sizes.items() if (snapshot.folder / file).exists())
        partial = sum(map(_size, snapshot.folder.parents[1].glob("blobs/*.incomplete")))
        _say(Progress(version=snapshot.commit, total=total, completed=min(whole + partial, total)))


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # It has just become whole.
        return 0


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main(action: str, model: str) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        if action == "pull":
            _pull(model)
        else:
            fetch(model)
    except StartupError as error:
        _say(Progress(error=str(error)))


if __name__ == "__main__":
    main(*sys.argv[1:])
