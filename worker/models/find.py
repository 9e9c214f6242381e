"""Tell a file from a folder from a Hugging Face repo, and get the GGUF of each."""

import errno
import os
import re
from dataclasses import dataclass
from pathlib import Path

from shared.errors import StartupError
from worker.models import cache, gguf_file, listing

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FORMS = "MODEL is a GGUF file, a folder, or a Hugging Face repo such as Qwen/Qwen3-4B-GGUF:Q4_K_M"


@dataclass(frozen=True)
class ModelFile:
    path: Path  # The first part, if the model is split.
    name: str  # What clients put in `model`.
    digest: str  # Equal wherever the weights are.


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
    source = _parse(model)
    try:
        path = gguf_file.first_part(_locate(source, refresh))
        return ModelFile(path, source.name, gguf_file.digest(path))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise cache.disk_full(model) from error
        raise StartupError(f"Cannot get {model}: {error}") from error


def _parse(model: str) -> _Source:
    if path := _existing(model):
        return _Source(path)
    base, colon, quant = model.rpartition(":")
    if not colon:
        base, quant = model, ""
    elif not quant:
        raise StartupError(f"{model!r} has no quant after its colon. {_FORMS}.")
    if (path := _existing(base)) and os.path.isdir(path):
        return _Source(path, quant)
    if _REPO.fullmatch(base) and not base.endswith(".gguf"):
        return _Source(base, quant or None)
    raise StartupError(f"{model!r} is not a file or folder here, nor a repo id. {_FORMS}.")


def _existing(text: str) -> Path | None:
    # Links stay unresolved: in Hugging Face's cache they carry the names, and the files only hashes.
    path = os.path.abspath(os.path.expanduser(text))
    return Path(path) if text and os.path.exists(path) else None


def _locate(source: _Source, refresh: bool) -> Path:
    if isinstance(source.place, Path):
        return (
            _from_folder(source.place, source.quant, source.name) if source.place.is_dir() else source.place
        )
    if not refresh and (path := cache.recall(source.name)):
        return path
    with cache.locked(source.place):
        if not refresh and (path := cache.recall(source.name)):
            return path
        path = _from_hub(source.place, source.quant, source.name)
        gguf_file.digest(path)  # Never remember a broken file: the repo may be mended.
        cache.remember(source.name, path)
        return path


def _from_folder(folder: Path, quant: str | None, name: str) -> Path:
    return _as_gguf(folder, listing.choose(listing.walk(folder), quant, str(folder)), name)


def _from_hub(repo: str, quant: str | None, name: str) -> Path:
    from worker.models import hub  # Imported late, like the converter, to keep a warm start quick.

    try:
        snapshot = hub.look_up(repo)
    except hub.Unreachable:
        if path := cache.recall(name):
            return path
        snapshot = hub.cached(repo)
        if snapshot is None:
            raise
    files = listing.choose(list(snapshot.sizes), quant, repo)
    if not listing.is_gguf(files[0]):
        from worker.models import convert

        # Refuse what cannot be converted before gigabytes of weights are fetched.
        folder = hub.download(snapshot, [file for file in files if not file.endswith(".safetensors")])
        files = convert.check(folder, name)
    return _as_gguf(hub.download(snapshot, files), files, name)


def _as_gguf(folder: Path, files: list[str], name: str) -> Path:
    if listing.is_gguf(files[0]):
        return folder / files[0]
    target = cache.conversion_path(folder)
    if not target.exists():
        from worker.models import convert

        with cache.locked(target.name):
            if not target.exists():
                convert.to_gguf(folder, target, name)
    return target
