"""List and download a Hugging Face repo, and put each way that fails in one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, constants, errors, hf_hub_download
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


def look_up(repo: str) -> Snapshot:
    with _explained(repo):
        info = HfApi().model_info(repo, files_metadata=True, timeout=_LOOK_UP_TIMEOUT_S)
    return Snapshot(
        repo, info.sha or "main", {file.rfilename: file.size or 0 for file in info.siblings or ()}
    )


def cached(repo: str) -> Snapshot | None:
    """What another tool, such as `hf download`, has left in the cache."""
    ref = _storage(repo) / "refs" / "main"
    if not ref.is_file():
        return None
    snapshot = Snapshot(repo, ref.read_text().strip(), {})
    if not snapshot.folder.is_dir():
        return None
    return Snapshot(repo, snapshot.commit, dict.fromkeys(listing.walk(snapshot.folder), 0))


def download(snapshot: Snapshot, files: list[str]) -> Path:
    """Fetch those of the files that are not cached, and give the folder that holds them."""
    wanted = [file for file in files if not (snapshot.folder / file).exists()]
    cache.require_space(
        _storage(snapshot.repo), sum(snapshot.sizes.get(file, 0) for file in wanted), snapshot.repo
    )
    for file in wanted:
        with _explained(snapshot.repo):
            hf_hub_download(snapshot.repo, file, revision=snapshot.commit)
    return snapshot.folder


def _storage(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE).absolute() / repo_folder_name(repo_id=repo, repo_type="model")


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError as error:
        raise StartupError(
            f"{repo} is gated. Accept its terms at {constants.ENDPOINT}/{repo}, then set HF_TOKEN."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise StartupError(
            f"{repo} is not a file or folder here, and Hugging Face has no such repo. "
            "Check the name; a private repo needs HF_TOKEN."
        ) from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        kind = Unreachable if status == 429 or status >= 500 else StartupError
        hint = " Check the name and HF_TOKEN." if status in (401, 403, 404) else ""
        raise kind(f"Cannot get {repo}: {constants.ENDPOINT} answered with HTTP {status}.{hint}") from error
    except errors.OfflineModeIsEnabled as error:
        raise Unreachable(f"{repo} is not in the cache, and HF_HUB_OFFLINE forbids a download.") from error
    except (httpx2.HTTPError, errors.LocalEntryNotFoundError, ValueError, RuntimeError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0] or type(error).__name__
        raise Unreachable(
            f"{repo} is not in the cache, and the download from {constants.ENDPOINT} failed: {cause}"
        ) from error
