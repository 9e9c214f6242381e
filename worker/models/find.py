"""Tell a file from a folder from a Hugging Face repo, and get the GGUF of each."""

import errno
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shared.errors import StartupError
from shared.protocol.names import HUB_NAME, untagged
from worker import gguf_file
from worker.models import cache, listing

if TYPE_CHECKING:
    from worker.models.hub import Snapshot

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FORMS = "MODEL is a GGUF file, a folder, or a Hugging Face repo such as Qwen/Qwen3-4B-GGUF:Q4_K_M"


@dataclass(frozen=True)
class ModelFile:
    path: Path  # The first part, if the model is split.
    name: str  # What clients put in `model`.
    digest: str  # Equal wherever the weights are.
    projector: Path | None = None  # The one that came with it. See `projector_of`.


@dataclass(frozen=True)
class _Source:
    place: Path | str  # A path that exists, or a repo id.
    quant: str | None = None

    @property
    def name(self) -> str:
        if isinstance(self.place, str):
            name = self.place
        else:
            name = self.place.name if os.path.isdir(self.place) else gguf_file.stem(self.place.name)
        return f"{name}:{self.quant}" if self.quant else name


def model_name(model: str) -> str:
    """The name that `fetch` will give, found without the network."""
    return _parse(model).name


def fetch(model: str, *, refresh: bool = False) -> ModelFile:
    """Download and convert what is missing. A cached repo is checked for updates only on `refresh`."""
    return _fetch(_parse(model), model, refresh)


def pull(model: str) -> ModelFile:
    """Fetch the newest version of a repo, even if a file or folder here has its name."""
    return _fetch(_Source(*hub_name(model)), model, refresh=True)


def hub_name(model: str) -> tuple[str, str | None]:
    """The repo and the quant."""
    if match := HUB_NAME.fullmatch(model):
        return match[1], match[2]
    raise StartupError(f"{model!r} is not a repo id.")


def local_path(model: str) -> Path | None:
    """The GGUF that `fetch` would give, if it need neither download nor convert."""
    try:
        source = _parse(model)
        if isinstance(source.place, str):
            path = cache.recall(source.name)
        elif source.place.is_dir():
            first = listing.choose(listing.walk(source.place), source.quant, model)[0]
            if listing.is_gguf(first):
                return source.place / first
            path = cache.conversion_path(source.place, listing.conversion_quant(source.quant))
        else:
            return source.place
        return path if path and path.is_file() else None
    except (StartupError, OSError):  # `fetch` tells why.
        return None


def cached_projector(path: Path) -> Path | None:
    """The projector that was converted or downloaded with a model in the cache."""
    if path.parent == cache.root():
        return projector if (projector := cache.projector_beside(path)).exists() else None
    snapshot = next((folder for folder in path.parents if folder.parent.name == "snapshots"), None)
    return _projector_in(snapshot, path.relative_to(snapshot).as_posix()) if snapshot else None


def _projector_in(folder: Path, model: str) -> Path | None:
    found = listing.projector_for(model, listing.walk(folder))
    return folder / found if found else None


def _fetch(source: _Source, model: str, refresh: bool) -> ModelFile:
    try:
        if isinstance(source.place, str):
            return _from_repo(source.place, source.quant, source.name, refresh)
        if not source.place.is_dir():
            return _checked(source.place, source.name, cached_projector(source.place))
        files = listing.choose(listing.walk(source.place), source.quant, str(source.place))
        return _from_files(source.place, files, source.quant, source.name)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise cache.disk_full(model) from error
        raise StartupError(f"Cannot get {model}: {error}") from error


def _parse(model: str) -> _Source:
    if path := _existing(model):
        return _Source(path)
    base, colon, quant = untagged(model).rpartition(":")
    if not colon:
        base, quant = untagged(model), ""
    elif not quant:
        raise StartupError(f"{model!r} has no quant after its colon. {_FORMS}.")
    if (path := _existing(base)) and os.path.isdir(path):
        return _Source(path, quant)
    if _REPO.fullmatch(base) and not base.endswith(".gguf"):
        return _Source(base, quant or None)
    raise StartupError(f"{model!r} is not a file or folder here, nor a repo id. {_FORMS}.")


def _existing(text: str) -> Path | None:
    # Keep symlinks: in Hugging Face's cache the link has the file's name, and its target only a hash.
    path = os.path.abspath(os.path.expanduser(text))
    return Path(path) if text and os.path.exists(path) else None


def _checked(path: Path, name: str, projector: Path | None) -> ModelFile:
    path = gguf_file.first_part(path)
    return ModelFile(path, name, gguf_file.digest(path), projector)


def _if_whole(path: Path | None, name: str) -> ModelFile | None:
    """A cached file that has been deleted or damaged counts as not cached."""
    try:
        if path is None or not path.exists():
            return None
        if projector := cached_projector(path):
            gguf_file.digest(projector, is_projector=True)
        return _checked(path, name, projector)
    except StartupError:
        return None


def _from_repo(repo: str, quant: str | None, name: str, refresh: bool) -> ModelFile:
    if not refresh and (found := _if_whole(cache.recall(name), name)):
        return found
    from worker.models import hub  # Imported late, like the converter, to keep a warm start quick.

    with cache.locked(repo):
        if not refresh and (found := _if_whole(cache.recall(name), name)):
            return found
        try:
            found = _from_snapshot(hub.look_up(repo), quant, name)
        except hub.Unreachable:
            found = _if_whole(cache.recall(name), name) or _from_leftovers(hub.cached(repo), quant, name)
            if not found:
                raise
            print(f"Using the cached {name}, since Hugging Face is out of reach.", file=sys.stderr)
            return found
        cache.remember(name, found.path)
        return found


def _from_snapshot(snapshot: "Snapshot", quant: str | None, name: str) -> ModelFile:
    files = listing.choose(list(snapshot.sizes), quant, snapshot.repo)
    if not listing.is_gguf(files[0]):
        from worker.models import convert

        # Refuse what cannot be converted before gigabytes of weights are fetched.
        snapshot.download([file for file in files if not file.endswith(".safetensors")])
        files = convert.check(snapshot.folder, name)
    snapshot.download(listing.with_projector(files, list(snapshot.sizes)))
    return _from_files(snapshot.folder, files, quant, name)


def _from_leftovers(snapshot: "Snapshot | None", quant: str | None, name: str) -> ModelFile | None:
    """Use files downloaded under another name or by another tool, which may be only part of the repo."""
    if snapshot is None:
        return None
    try:
        listing.choose(list(snapshot.sizes), quant, snapshot.repo)
    except StartupError:
        return None
    return _from_snapshot(snapshot, quant, name)


def _from_files(folder: Path, files: list[str], quant: str | None, name: str) -> ModelFile:
    if listing.is_gguf(files[0]):
        return _checked(folder / files[0], name, _projector_in(folder, files[0]))
    quant = listing.conversion_quant(quant)
    target = cache.conversion_path(folder, quant)
    if found := _if_whole(target, name):
        return found
    from worker.models import convert

    with cache.locked(target.name):
        if not _if_whole(target, name):
            convert.to_gguf(folder, target, name, quant)
    return _checked(target, name, cached_projector(target))
