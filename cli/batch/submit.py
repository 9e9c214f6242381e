"""Finds the batch of an earlier run of the same command, or else creates one."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from api.batches.jsonl import Line, Place, Splitter
from api.batches.record import Ending, Endpoint
from cli.http_client import Missing, Server
from shared.errors import RelayError, StartupError
from shared.protocol.job import JsonObject

_MARK = "llamarelay_command"


def mark_of(source: Path, target: Path) -> str:
    """Identifies a command. It is kept in the batch's metadata, so no state file can be lost or go stale."""
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(bytes(target.resolve()))
    return digest.hexdigest()


def has_ended(batch: JsonObject) -> bool:
    return batch["status"] in get_args(Ending)


def result_files(batch: JsonObject) -> list[str]:
    return [batch[name] for name in ("output_file_id", "error_file_id") if batch.get(name)]


def find_unclaimed(server: Server, mark: str) -> JsonObject | None:
    """The newest batch with this mark, unless it has ended and has no results left to fetch."""
    batch = next(
        (batch for batch in _batches(server) if (batch.get("metadata") or {}).get(_MARK) == mark), None
    )
    if batch is None or not has_ended(batch):
        return batch
    try:
        files = [server.call("GET", f"/files/{file_id}") for file_id in result_files(batch)]
    except Missing:
        return None
    return batch if files else None


def create(server: Server, source: Path, mark: str, window: str) -> JsonObject:
    fields = {"endpoint": _endpoint(source), "completion_window": window, "metadata": {_MARK: mark}}
    with source.open("rb") as file:
        name = source.name.encode(errors="replace").decode()
        file_id = server.call("POST", "/files", data={"purpose": "batch"}, files={"file": (name, file)})["id"]
    try:
        return server.call("POST", "/batches", json={"input_file_id": file_id, **fields})
    finally:
        discard(server, file_id)  # The server keeps the input until the batch ends.


def discard(server: Server, file_id: str) -> None:
    with contextlib.suppress(StartupError):  # The file then expires by itself.
        server.call("DELETE", f"/files/{file_id}")


def _batches(server: Server) -> Iterator[JsonObject]:
    page = server.call("GET", "/batches", params={"limit": 100})
    yield from page["data"]
    while page["has_more"]:
        page = server.call("GET", "/batches", params={"limit": 100, "after": page["last_id"]})
        yield from page["data"]


def _endpoint(source: Path) -> str:
    """The endpoint of the first line that names one. The server reports bad lines."""
    endpoints: tuple[str, ...] = get_args(Endpoint)
    with contextlib.suppress(RelayError):
        for line in _lines(source):
            with contextlib.suppress(RelayError, ValueError, RecursionError, LookupError, TypeError):
                if (url := json.loads(line.utf8())["url"]) in endpoints:
                    return str(url)
    return endpoints[0]


def _lines(source: Path) -> Iterator[Line]:
    splitter = Splitter(Place())
    with source.open("rb") as file:
        while data := file.read(1 << 16):
            yield from splitter.split(data)
    yield from splitter.split(b"")
