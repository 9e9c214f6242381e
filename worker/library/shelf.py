"""Which models are on offer now: those of the last good config file, and those that have been pulled."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

from shared.errors import StartupError
from shared.settings import LibrarySettings
from worker.library.config import ModelConfig, parse_config
from worker.models.find import local_path
from worker.models.pulled import list_pulled

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    config: ModelConfig
    path: Path | None
    """Of its GGUF, or None if that has yet to be fetched or converted."""
    modified: tuple[int, ...]
    """When its files last changed."""

    def loads_like(self, other: "Entry") -> bool:
        """Otherwise a loaded model must make way for a new process."""
        mine, theirs = (
            (each.path, each.modified, each.config.settings, each.config.own_options)
            for each in (self, other)
        )
        return mine == theirs


class Shelf:
    def __init__(self, settings: LibrarySettings) -> None:
        """Raises StartupError if the config file has a mistake."""
        self._settings = settings
        self._path = settings.config or Path()
        self._seen = self._judged = self._read()
        self.config = parse_config(self._seen, self._path, settings)
        self._is_readable = True

    def scan(self) -> dict[str, Entry]:
        self._reload()
        models = dict(self.config.models)
        if self.config.offer_pulled or self._settings.allow_pull:
            for pulled in list_pulled():
                if pulled.is_named and pulled.name not in models:
                    models[pulled.name] = replace(
                        self.config.common, name=pulled.name, source=str(pulled.path)
                    )
        return {name: entry_of(model) for name, model in models.items()}

    def _read(self) -> bytes:
        try:
            return self._path.read_bytes() if self._settings.config else b""
        except OSError as error:
            raise StartupError(f"cannot read --config {self._path}: {error.strerror}") from None

    def _reload(self) -> None:
        try:
            data, before = self._read(), self._seen
        except StartupError as error:
            if self._is_readable:
                logger.warning("%s. The last good file stays in force", error)
            self._is_readable = False
            return
        self._seen, self._is_readable = data, True
        # Half of a file that an editor is still writing can be valid TOML, so wait until it stands still.
        if data != before or data == self._judged:
            return
        self._judged = data
        try:
            if not data.strip():  # A failed save leaves that, and it would remove every model.
                raise StartupError(f"{self._path} is empty")
            self.config = parse_config(data, self._path, self._settings)
            logger.info("%s has changed, and is now in force", self._path)
        except StartupError as error:
            logger.error("%s. The last good file stays in force", str(error).rstrip(".?"))


def entry_of(model: ModelConfig) -> Entry:
    path = local_path(model.source)
    return Entry(model, path, tuple(map(_modified, filter(None, (path, model.settings.chat_template)))))


def _modified(path: Path) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0
