"""The sampling settings that a model's makers recommend."""

import json
import logging
from collections.abc import Callable, Mapping

from pydantic import ValidationError

from worker.models import ModelFile
from worker.serving.sampling import SamplingDefaults

logger = logging.getLogger(__name__)

_CONFIG = "generation_config.json"
_GGUF_NAMES = {"temperature": "temp", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}


def defaults_of(file: ModelFile, metadata: Callable[[str], str]) -> SamplingDefaults:
    """Each setting comes from the GGUF, or else from generation_config.json, or else from llama.cpp."""
    config = _generation_config(file)
    found = {}
    for name, gguf_name in _GGUF_NAMES.items():
        if (value := metadata(f"general.sampling.{gguf_name}") or config.get(name)) is not None:
            try:
                SamplingDefaults.model_validate({name: value})
                found[name] = value
            except ValidationError:
                logger.warning("the model's own %s of %r cannot be used", name, value)
    return SamplingDefaults.model_validate(found)


def _generation_config(file: ModelFile) -> Mapping[str, object]:
    """The one beside the GGUF, or the one that was downloaded with the repo."""
    path = file.path.with_name(_CONFIG)
    if not path.is_file() and "/" in file.name:
        from worker.models import hub  # Imported late, to keep the start from a file quick.

        if snapshot := hub.cached(file.name.partition(":")[0]):
            path = snapshot.folder / _CONFIG
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (OSError, TypeError, ValueError) as error:
        logger.warning("%s is left out, as it cannot be read: %s", path, error)
        return {}
