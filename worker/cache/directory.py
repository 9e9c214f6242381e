"""Saved state as files, in a directory that any number of workers may share. Every call here can block.

A key's file is v1/PARENT/OFFSET/DIGEST.KIND, so one listing of at most 256 names tells where in a block
anything is saved, however many conversations branch there. A file is a CRC-32 and then the state. Its
modification time is its last use.
"""

import contextlib
import glob
import os
import shutil
import tempfile
import time
import zlib
from pathlib import Path

from worker.cache.keys import Blob, Key

FORMAT = 1  # Raise it when this layout or the meaning of a key changes.

_CHECKSUM_BYTES = 4
_MAX_DEFAULT_BYTES = 64 * 10**9
# A sweep frees this much beyond what is needed, and is due after this much has been written.
_SLACK = 0.05
_SWEEP_EVERY_S = 600
_ABANDONED_S = 600
_PARTIAL = ".partial"


def default_limit_bytes(folder: Path, used_bytes: int = 0) -> int:
    """A quarter of the room that the cache and the free space make together."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    return min((shutil.disk_usage(existing).free + used_bytes) // 4, _MAX_DEFAULT_BYTES)


class Directory:
    """One thread writes and sweeps. Any thread may read."""

    def __init__(self, folder: Path, limit_bytes: int | None, ttl_s: float) -> None:
        self.folder = folder.absolute()
        self.limit_bytes = limit_bytes or 0
        self.size_bytes = 0
        """As of the last sweep, plus this worker's own writes."""
        self._root = self.folder / f"v{FORMAT}"
        self._has_default_limit = limit_bytes is None
        self._ttl_s = ttl_s
        self._written_bytes = 0
        self._swept_at = -float("inf")

    def offsets(self, parent: str) -> set[int]:
        try:
            return {int(name) for name in os.listdir(self._root / parent) if name.isdecimal()}
        except OSError:
            return set()

    def has(self, key: Key) -> bool:
        return os.path.isfile(self._path(key))

    def read(self, key: Key) -> Blob | None:
        """A file that is cut short, damaged or another key's is deleted: llama.cpp must never see it."""
        try:
            with self._path(key).open("rb", buffering=0) as file:
                checksum, data = file.read(_CHECKSUM_BYTES), file.readall()
        except OSError:
            return None
        if checksum == _checksum(key, data):
            return data
        self.remove(key)
        return None

    def write(self, key: Key, data: Blob, used_ns: int) -> None:
        """Not synced, since the checksum finds what a power cut leaves."""
        size = len(data) + _CHECKSUM_BYTES
        if self.touch(key, used_ns) or size > self.limit_bytes:
            return
        if self.size_bytes + size > self.limit_bytes or self._written_bytes > _SLACK * self.limit_bytes:
            self.sweep(size)
        path = self._path(key)
        for folder in (self._root, path.parent.parent, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(_PARTIAL, dir=path.parent)  # Only this user can read it.
        try:
            with open(descriptor, "wb") as file:
                file.writelines([_checksum(key, data), data])
            os.utime(partial, ns=(used_ns, used_ns))
            os.replace(partial, path)
        except OSError:
            _delete(Path(partial))
            raise
        self.size_bytes += size
        self._written_bytes += size

    def touch(self, key: Key, used_ns: int) -> bool:
        """Returns whether the file is there."""
        try:
            os.utime(self._path(key), ns=(used_ns, used_ns))
        except OSError:
            return False
        return True

    def remove(self, key: Key) -> None:
        _delete(self._path(key))

    def sweep_if_due(self) -> None:
        if time.monotonic() - self._swept_at > min(_SWEEP_EVERY_S, self._ttl_s):
            self.sweep()

    def sweep(self, needed_bytes: int = 0) -> None:
        """Delete what is too old, and then the least recently used, whichever worker wrote it."""
        self._swept_at, self._written_bytes = time.monotonic(), 0
        now = time.time()
        kept: list[tuple[int, int, Path]] = []
        # Path.glob would raise at a folder that another worker has just removed.
        for name in glob.iglob("*/*/*", root_dir=self._root):
            path = self._root / name
            with contextlib.suppress(OSError):  # Another worker has just deleted it.
                status = path.stat()
                if path.suffix == _PARTIAL:
                    if now - status.st_ctime > _ABANDONED_S:
                        _delete(path)
                elif now - status.st_mtime > self._ttl_s:
                    _delete(path)
                else:
                    kept.append((status.st_mtime_ns, status.st_size, path))
        size = sum(file_size for _, file_size, _ in kept)
        if self._has_default_limit:
            self.limit_bytes = default_limit_bytes(self.folder, size)
        if size + needed_bytes > self.limit_bytes:
            kept.sort(reverse=True)
            while kept and size + needed_bytes > (1 - _SLACK) * self.limit_bytes:
                _, file_size, path = kept.pop()
                _delete(path)
                size -= file_size
        self.size_bytes = size

    def _path(self, key: Key) -> Path:
        return self._root / f"{key.parent}/{key.offset}/{key.digest}.{key.kind}"


def _checksum(key: Key, data: Blob) -> bytes:
    name = f"{key.digest}.{key.kind}".encode()
    return zlib.crc32(data, zlib.crc32(name)).to_bytes(_CHECKSUM_BYTES)


def _delete(path: Path) -> None:
    """With its two folders, if it was the last file in them."""
    with contextlib.suppress(OSError):
        path.unlink()
        path.parent.rmdir()
        path.parent.parent.rmdir()
