"""Sizes and opens the tiers of the prompt cache."""

import contextlib
import os
from pathlib import Path
from typing import TypeVar

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.cache.directory import Directory, default_limit_bytes
from worker.cache.disk import DiskTier
from worker.cache.store import Store

_MB = 10**6
_MAX_DEFAULT_RAM_BYTES = 32 * 10**9
_MIN_BACKLOG_BYTES, _MAX_BACKLOG_BYTES = 64 * _MB, 2000 * _MB

S = TypeVar("S", bound=WorkerSettings)


def own_folder() -> Path:
    """For a worker that has a disk tier but no --cache-dir."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llamarelay" / "prompts"


def with_disk_tier(settings: S) -> S:
    """A lone `worker` writes to disk only when told to. `serve` and a library should just remember."""
    if settings.cache_dir is None and settings.cache_disk_mb is None:
        with contextlib.suppress(OSError, RuntimeError):  # No folder to measure, or no home: no disk tier.
            return settings.model_copy(update={"cache_disk_mb": default_limit_bytes(own_folder()) // _MB})
    return settings


def folder_of(settings: WorkerSettings) -> Path | None:
    """A worker writes prompts to disk only if it is given a directory or a size."""
    if settings.cache_disk_mb == 0 or (settings.cache_dir is None and settings.cache_disk_mb is None):
        return None
    return settings.cache_dir or own_folder()


def default_ram_bytes(spare_bytes: int) -> int:
    """A quarter of what the model and its pool leave, so that several workers fit on a machine."""
    return min(max(spare_bytes, 0) // 4, _MAX_DEFAULT_RAM_BYTES)


def open_store(identity: str, settings: WorkerSettings, spare_bytes: int) -> Store:
    ram_bytes = (
        default_ram_bytes(spare_bytes) if settings.cache_ram_mb is None else int(settings.cache_ram_mb * _MB)
    )
    folder = folder_of(settings)
    if folder is None:
        return Store(identity, ram_bytes)
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise StartupError(f"--cache-dir {folder} is not a directory")
    limit_bytes = None if settings.cache_disk_mb is None else int(settings.cache_disk_mb * _MB)
    backlog_bytes = min(max(spare_bytes // 16, _MIN_BACKLOG_BYTES), _MAX_BACKLOG_BYTES)
    disk = DiskTier(Directory(folder, limit_bytes, settings.cache_ttl), backlog_bytes)
    return Store(identity, ram_bytes, disk, write_through=settings.cache_dir is not None)
