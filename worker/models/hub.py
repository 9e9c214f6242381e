"""List and download a Hugging Face repo, and explain each failure in one line."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, constants, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.file_download import repo_folder_name

from shared.errors import StartupError
from worker.models import cache, listing

_LOOK_UP_TIMEOUT_S = 20


class Unreachable(StartupError):
    """The hub gave no answer about the repo, so a cached copy is the best there is."""


@dataclass(frozen=True)
class Snapshot:
    repo: str
    commit: str  # Pinned, so that a push in the middle of a download cannot mix two versions.
    sizes: dict[str, int]  # Every file; 0 where a mirror does not tell.

    @property
    def folder(self) -> Path:
        return _storage(self.repo) / "snapshots" / self.commit

    def download(self, files: list[str]) -> None:
        wanted = [file for file in files if not self._has(file)]
        if not wanted:
            return
        cache.require_space(_storage(self.repo), sum(self.sizes.get(file, 0) for file in wanted), self.repo)
        # The library draws its bars on a terminal only, and a log should show why start-up is slow.
        print(f"Downloading from {self.repo}: {', '.join(wanted)}", file=sys.stderr)
        for file in wanted:
            with _explained(self.repo):
                damaged = (self.folder / file).exists()
                hf_hub_download(self.repo, file, revision=self.commit, force_download=damaged)
            if not damaged:
                cache.note_download(self.folder / file)

    def size_of(self, file: str) -> int:
        """Asks after the file itself where the listing did not tell."""
        with _explained(self.repo):
            url = hf_hub_url(self.repo, file, revision=self.commit)
            return self.sizes[file] or get_hf_file_metadata(url).size or 0

    def _has(self, file: str) -> bool:
        path = self.folder / file
        return path.exists() and self.sizes.get(file, 0) in (0, path.stat().st_size)


def look_up(repo: str) -> Snapshot:
    with _explained(repo):
        info = HfApi().model_info(repo, files_metadata=True, timeout=_LOOK_UP_TIMEOUT_S)
    return Snapshot(
        repo, info.sha or "main", {file.rfilename: file.size or 0 for file in info.siblings or ()}
    )


def cached(repo: str) -> Snapshot | None:
    """The repo's most recently written snapshot in the cache."""
    folder = max(_storage(repo).glob("snapshots/*/"), key=lambda path: path.stat().st_mtime, default=None)
    return Snapshot(repo, folder.name, dict.fromkeys(listing.walk(folder), 0)) if folder else None


def _storage(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE).absolute() / repo_folder_name(repo_id=repo, repo_type="model")


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except errors.LocalEntryNotFoundError as error:  # Only says that the cache did not help either.
        raise _explain(repo, error.__cause__ or error) from error
    except (httpx2.HTTPError, OSError, ValueError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise  # The disk's fault, not the hub's.
        raise _explain(repo, error) from error


def _explain(repo: str, error: BaseException) -> StartupError:
    hub = constants.ENDPOINT
    if isinstance(error, errors.GatedRepoError):
        return StartupError(f"{repo} is gated. Accept its terms at {hub}/{repo}, then set HF_TOKEN.")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return StartupError(
            f"{repo} is not a file or folder here, and Hugging Face has no such repo. "
            "Check the name; a private repo needs HF_TOKEN."
        )
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        answer = f"Cannot get {repo}: {hub} answered with HTTP {status}."
        if status == 429 or status >= 500:
            return Unreachable(answer)
        return StartupError(f"{answer} Check the name and HF_TOKEN.")
    if isinstance(error, errors.OfflineModeIsEnabled):
        return Unreachable(f"{repo} is not in the cache, and HF_HUB_OFFLINE forbids a download.")
    cause = str(error).partition("\n")[0] or type(error).__name__
    return Unreachable(f"{repo} is not in the cache, and the download from {hub} failed: {cause}")
