"""How `status` and `keys` find a running `serve`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from cli.serve.data_dir import state_folder, try_to_lock
from shared.errors import StartupError
from shared.settings import ServerChoice


class Running(BaseModel):
    version: Literal[1] = 1
    url: str
    redis_url: str | None
    data_dir: Path | None
    asks_for_key: bool


@contextlib.contextmanager
def registered(server: Running, scratch: Path) -> Iterator[None]:
    """The record may hold a password, so it lies in the private scratch folder, behind a link."""
    link = state_folder() / "running" / scratch.name
    with (scratch / "serve.json").open("w") as record:
        try_to_lock(record)
        print(server.model_dump_json(), file=record, flush=True)
        with contextlib.suppress(OSError):  # With no state folder, the server runs but cannot be found.
            link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            for other in link.parent.iterdir():
                if not other.exists():
                    other.unlink(missing_ok=True)
            link.symlink_to(record.name)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                link.unlink()


def find_serve(choice: ServerChoice) -> Running:
    found = [
        server
        for server in _all_running()
        if (choice.url is None or base_of(choice.url).replace("//localhost", "//127.0.0.1") == server.url)
        and (
            choice.data_dir is None
            or (server.data_dir and server.data_dir.resolve() == choice.data_dir.resolve())
        )
    ]
    if not found:
        where = f" at {choice.url or choice.data_dir}" if choice.url or choice.data_dir else ""
        raise StartupError(f"no `serve` of this user is running{where}. For a fleet, give --redis-url")
    if len(found) > 1:
        urls = ", ".join(sorted(server.url for server in found))
        raise StartupError(f"several `serve`s are running, at {urls}. Pick one with --url")
    return found[0]


def base_of(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def _all_running() -> Iterator[Running]:
    for link in (state_folder() / "running").glob("*"):
        with contextlib.suppress(OSError, ValueError), link.open() as record:
            # A dead link's target is in a shared folder, where another user could make a record of that name.
            if os.fstat(record.fileno()).st_uid == os.getuid() and not try_to_lock(record):
                yield Running.model_validate_json(record.read())
