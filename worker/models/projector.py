"""Which vision projector (mmproj) a model is served with."""

import os
from dataclasses import replace
from pathlib import Path

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker import gguf_file
from worker.models.find import ModelFile
from worker.plan.facts import Facts
from worker.plan.header import projector_bytes, read_facts

NO_PROJECTOR = "none"


def projector_of(file: ModelFile, settings: WorkerSettings) -> Path | None:
    """The one that --mmproj names, or else the one that came with the model, if that one can see."""
    if settings.mmproj == NO_PROJECTOR:
        return None
    path = Path(os.path.abspath(os.path.expanduser(settings.mmproj))) if settings.mmproj else file.projector
    if path is None:
        return None
    if not path.exists():
        raise StartupError(f"--mmproj {settings.mmproj} is neither a file nor {NO_PROJECTOR}.")
    gguf_file.digest(path, is_projector=True)
    if gguf_file.contents(path)[0].get("clip.has_vision_encoder"):
        return path
    if settings.mmproj:
        raise StartupError(f"--mmproj {settings.mmproj} is not a vision projector.")
    return None


def naming_projector(file: ModelFile, settings: WorkerSettings) -> WorkerSettings:
    """For another process, which is given only the model's file and not the folder that it came from."""
    projector = projector_of(file, settings)
    return settings.model_copy(update={"mmproj": str(projector)}) if projector else settings


def facts_with_projector(file: ModelFile, settings: WorkerSettings) -> Facts:
    """Only a chat model gets its projector."""
    facts = read_facts(file.path)
    projector = None if facts.pooling else projector_of(file, settings)
    return replace(facts, projector_bytes=projector_bytes(projector)) if projector else facts
