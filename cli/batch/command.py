"""Submit a file, watch its batch, and save the results in the order of the input."""

import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from cli.batch.submit import create, discard, find_unclaimed, has_ended, mark_of, result_files
from cli.http_client import Server, Unavailable
from shared.errors import StartupError
from shared.protocol.job import JsonObject
from shared.settings import BatchSettings

T = TypeVar("T")

_POLL_S = 0.5
_PATIENCE_S = 300
_RETRY_S = 1
_SHOWN_ERRORS = 3
_INTERRUPTED = 130


def run_batch(source: Path, target: Path, settings: BatchSettings) -> int:
    """Returns the exit status."""
    if not source.is_file():
        raise StartupError(f"{source} is not a file")
    if target.exists() and (not target.is_file() or target.samefile(source)):
        raise StartupError(f"--output {target} must be a plain file, and not the input")
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    try:
        # Opened first, so that a folder which cannot be written is found before the work and not after it.
        with _scratch_beside(target) as scratch, closing(Server(settings)) as server:
            mark = mark_of(source, target)
            earlier = find_unclaimed(server, mark)
            batch = earlier or create(server, source, mark, settings.completion_window)
            console.print(f"{'Picked up' if earlier else 'Submitted'} {batch['id']}")
            batch = _watch(server, batch, console)
            if result_files(batch):
                _save(server, result_files(batch), scratch, target)
                _show_first_errors(source, target, console)
    except OSError as error:
        raise StartupError(f"{error.filename or target}: {error.strerror}") from None
    except KeyboardInterrupt:
        console.print("Interrupted. A batch that was submitted goes on: run the same command to pick it up.")
        return _INTERRUPTED
    return _report(batch, source, target, console)


def _scratch_beside(target: Path) -> IO[bytes]:
    try:
        return tempfile.TemporaryFile(dir=target.parent)
    except OSError as error:
        raise StartupError(f"cannot write --output {target}: {error.strerror}") from None


def _watch(server: Server, batch: JsonObject, console: Console) -> JsonObject:
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, speed_estimate_period=300) as progress:
        task = progress.add_task("", total=None)
        while True:
            counts = batch["request_counts"]
            state = batch["status"].replace("_", " ") + (
                f", {counts['failed']} failed" if counts["failed"] else ""
            )
            done = counts["completed"] + counts["failed"]
            progress.update(task, description=state, completed=done, total=counts["total"] or None)
            if has_ended(batch):
                return batch
            time.sleep(_POLL_S)
            batch = _with_retry(partial(server.call, "GET", f"/batches/{batch['id']}"))


def _save(server: Server, file_ids: list[str], scratch: IO[bytes], target: Path) -> None:
    for file_id in file_ids:
        _with_retry(partial(server.download, file_id, scratch, scratch.tell()))
    scratch.seek(0)
    places = [(json.loads(line)["line"], scratch.tell() - len(line)) for line in iter(scratch.readline, b"")]
    target = target.resolve()
    partial_file = target.with_name(f".{target.name}.partial")
    try:
        with partial_file.open("wb") as out:
            for _, offset in sorted(places):
                scratch.seek(offset)
                out.write(scratch.readline())
            out.flush()
            os.fsync(out.fileno())  # The server's copy is deleted next.
        partial_file.replace(target)
    finally:
        partial_file.unlink(missing_ok=True)
    for file_id in file_ids:
        discard(server, file_id)


def _show_first_errors(source: Path, target: Path, console: Console) -> None:
    with target.open("rb") as saved:
        for result in islice((result for result in map(json.loads, saved) if result["error"]), _SHOWN_ERRORS):
            console.print(f"{source}:{result['line']}: {result['error']['message']}")


def _report(batch: JsonObject, source: Path, target: Path, console: Console) -> int:
    for problem in batch.get("errors", {}).get("data", []):
        console.print(
            f"{source}:{problem['line']}: {problem['message']}" if problem["line"] else problem["message"]
        )
    counts = batch["request_counts"]
    if result_files(batch):
        console.print(f"Wrote {target}: {counts['completed']} answered, {counts['failed']} with an error.")
    else:
        console.print("Nothing was run.")
    return int(batch["status"] != "completed" or counts["failed"] > 0)


def _with_retry(call: Callable[[], T]) -> T:
    """Wait out a restart of the server."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return call()
        except Unavailable as error:
            if time.monotonic() > deadline:
                raise StartupError(f"{error}. Run the same command again to pick the batch up.") from None
            time.sleep(_RETRY_S)
