"""The models in the cache: which there are, when each was last used, and how one is removed."""

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants, scan_cache_dir

from shared.errors import StartupError
from shared.protocol.names import untagged
from worker import gguf_file
from worker.models import cache, listing
from worker.models.card import parts_of
from worker.models.find import cached_projector


@dataclass(frozen=True)
class Pulled:
    name: str
    path: Path
    is_named: bool
    """If not, it is a conversion of a folder or of a repo's older version, and its name is its file's."""

    @property
    def repo(self) -> str | None:
        return self.name.partition(":")[0] if self.is_named else None

    @property
    def is_conversion(self) -> bool:
        return self.path.parent == cache.root()

    @property
    def files(self) -> list[Path]:
        """Its parts, and its projector."""
        return [*parts_of(self.path), *filter(None, [cached_projector(self.path)])]


@dataclass(frozen=True)
class Removal:
    freed_bytes: int
    kept_bytes: int
    """Downloads from the same repo that no model here needs, but that another tool may."""


def list_pulled() -> list[Pulled]:
    named = []
    for record in cache.records():
        with contextlib.suppress(OSError, UnicodeError):  # Damaged, or removed just now.
            path = cache.target_of(record)
            if path.is_file() and (name := cache.name_of(record) or _recover_name(record, path)):
                named.append(Pulled(name, path, is_named=True))
    unnamed = set(cache.root().glob("*.gguf")) - {model.path for model in named}
    models = [*named, *(Pulled(path.stem, path, is_named=False) for path in unnamed)]
    return sorted(models, key=lambda model: model.name.lower())


def remove(name: str) -> Removal:
    """`name` is only ever compared with those of `list_pulled`, so no path can be given."""
    model = next((each for each in list_pulled() if each.name.lower() == untagged(name).lower()), None)
    if model is None:
        raise StartupError(f"{name} is not in the cache. `llamarelay list` shows what is.")
    try:
        with cache.locked(model.repo or model.path.name):
            return _remove(model)
    except OSError as error:
        raise StartupError(f"Cannot remove {name}: {error}") from error


def _remove(model: Pulled) -> Removal:
    others = [other for other in list_pulled() if other != model]
    freed = 0
    if all(other.path != model.path for other in others):
        if model.is_conversion:
            for path in model.files:
                freed += path.stat().st_size
                path.unlink()
        cache.forget_use(model.path)
    if model.repo is None:
        return Removal(freed, 0)
    siblings = [other for other in others if (other.repo or "").lower() == model.repo.lower()]
    downloads = _remove_downloads(model.repo, siblings)
    cache.forget(model.name)
    return Removal(freed + downloads.freed_bytes, downloads.kept_bytes)


def _remove_downloads(repo: str, siblings: list[Pulled]) -> Removal:
    if not os.path.isdir(constants.HF_HUB_CACHE):
        return Removal(0, 0)
    hub = scan_cache_dir(constants.HF_HUB_CACHE)
    needed = {_unaliased(part) for sibling in siblings for part in sibling.files}
    needs_sources = any(sibling.is_conversion for sibling in siblings)
    revisions = [
        revision
        for cached in hub.repos
        if cached.repo_type == "model" and cached.repo_id.lower() == repo.lower()
        for revision in cached.revisions
    ]
    own, kept = [], 0
    for revision in revisions:
        for file in revision.files:
            if _unaliased(file.file_path) in needed or (
                needs_sources and not listing.is_gguf(file.file_name)
            ):
                continue
            # llamarelay asks for files by commit, so a branch or a tag is the trace of another tool.
            if cache.was_downloaded(file.file_path) and not revision.refs:
                own.append(file)
            else:
                kept += file.size_on_disk
    deletion = hub.delete_files(*own)
    deletion.execute()
    for file in own:
        cache.forget_download(file.file_path)
    return Removal(deletion.expected_freed_size, kept)


def _unaliased(path: Path) -> Path:
    """The file itself is a link to a blob, and must stay one."""
    return path.parent.resolve() / path.name


@functools.cache  # A library lists the models twice a second, and this walks the whole hub cache.
def _recover_name(record: Path, path: Path) -> str | None:
    """The first release stored only a name's hash, so try the names that could have led to this file."""
    return next((name for name in _possible_names(path) if cache.record_of(name) == record), None)


def _possible_names(path: Path) -> Iterator[str]:
    picks = [*listing.quants_in(f"{path.parent.name}/{path.name}"), gguf_file.stem(path.name), path.name]
    for folder in Path(constants.HF_HUB_CACHE).glob("models--*--*"):
        repo = folder.name.removeprefix("models--").replace("--", "/", 1)
        yield repo
        yield from (f"{repo}:{pick}" for pick in [*picks, f"{path.parent.name}/{path.name}"])
