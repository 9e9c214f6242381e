"""What llamarelay keeps under Hugging Face's cache home: conversions, and which file each name stands for."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import constants

from shared.errors import StartupError
from worker.models import listing

FORMAT = 1  # Raise it when the converter's output or this layout changes.


def root() -> Path:
    return Path(constants.HF_HOME).absolute() / "llamarelay" / f"v{FORMAT}"


def recall(name: str) -> Path | None:
    try:
        return target_of(record_of(name))
    except FileNotFoundError:
        return None


def remember(name: str, path: Path) -> None:
    with replacing(record_of(name).with_suffix(".name")) as partial:
        partial.write_text(name, "utf-8")
    # Relative, since a volume may be mounted at another place the next time.
    with replacing(record_of(name)) as partial:
        partial.write_text(os.path.relpath(path, root()), "utf-8")


def forget(name: str) -> None:
    record_of(name).unlink(missing_ok=True)
    record_of(name).with_suffix(".name").unlink(missing_ok=True)


def records() -> list[Path]:
    return [path for path in (root() / "names").glob("*") if not path.suffix]


def record_of(name: str) -> Path:
    return root() / "names" / _hash(name.lower())


def target_of(record: Path) -> Path:
    return Path(os.path.normpath(root() / record.read_text("utf-8")))


def name_of(record: Path) -> str | None:
    """None for a record of the first release."""
    path = record.with_suffix(".name")
    return path.read_text("utf-8") if path.exists() else None


def note_download(path: Path) -> None:
    """Other tools share the hub's cache, and only what was fetched from here may be removed from here."""
    _touch(_mark("downloads", path))


def was_downloaded(path: Path) -> bool:
    return _mark("downloads", path).exists()


def forget_download(path: Path) -> None:
    _mark("downloads", path).unlink(missing_ok=True)


def note_use(path: Path) -> None:
    if path.is_relative_to(root()) or path.is_relative_to(Path(constants.HF_HUB_CACHE).absolute()):
        with suppress(OSError):  # A cache that is read-only still serves.
            _touch(_mark("used", path))


def last_use(path: Path) -> float | None:
    mark = _mark("used", path)
    return mark.stat().st_mtime if mark.exists() else None


def forget_use(path: Path) -> None:
    _mark("used", path).unlink(missing_ok=True)


def conversion_path(folder: Path, quant: str) -> Path:
    """A new name whenever one of the source's files changes."""
    sources = sorted([*(path.name for path in folder.glob("*.safetensors")), *listing.SETTINGS_FILES])
    stats = [(name, (folder / name).stat()) for name in sources if (folder / name).is_file()]
    key = repr([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])
    in_hub_cache = folder.parent.name == "snapshots"
    label = folder.parents[1].name.rpartition("--")[2] if in_hub_cache else folder.name
    return root() / f"{label[:48]}-{_hash(f'{folder.resolve()}{key}')}-{quant}.gguf"


def projector_beside(conversion: Path) -> Path:
    """Not named .gguf, since every such file here is listed as a model."""
    return conversion.with_suffix(".mmproj")


@contextmanager
def locked(key: str) -> Iterator[None]:
    """A lock between processes. The OS releases it if its holder dies."""
    from filelock import FileLock, Timeout

    (root() / "locks").mkdir(parents=True, exist_ok=True)
    lock = FileLock(root() / "locks" / _hash(key))
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        print(f"Waiting for another process that is fetching {key}", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Under a lock, write to the path that this yields: `target` appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(target.name + ".partial")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def require_space(folder: Path, needed: int, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if needed > (free := shutil.disk_usage(folder).free):
        raise disk_full(f"{name} ({needed / 1e9:.2f} GB needed, {free / 1e9:.2f} GB free)")


def disk_full(what: str) -> StartupError:
    return StartupError(
        f"Not enough disk space for {what}. Free some under {constants.HF_HOME}, or point HF_HOME elsewhere."
    )


def _mark(kind: str, path: Path) -> Path:
    return root() / kind / _hash(os.path.relpath(path.parent.resolve() / path.name, root().resolve()))


def _touch(mark: Path) -> None:
    mark.parent.mkdir(parents=True, exist_ok=True)
    mark.touch()


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
