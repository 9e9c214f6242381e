"""The part of a job's sampling that only the model can fill in."""

import json
import logging
import re
from collections.abc import Callable, Mapping

from pydantic import BaseModel, Field, ValidationError

from shared.protocol.job import Sampling
from worker.formats.vocabulary import Vocabulary
from worker.models import ModelFile

logger = logging.getLogger(__name__)

_CONFIG = "generation_config.json"
_GGUF_NAMES = {"temperature": "temp", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}


class SamplingDefaults(BaseModel, frozen=True, allow_inf_nan=False):
    """For a request that sets none of the four. The values here are llama.cpp's."""

    temperature: float = Field(0.8, ge=0)
    top_k: int = Field(40, ge=-1)
    top_p: float = Field(0.95, ge=0, le=1)
    min_p: float = Field(0.05, ge=0, le=1)


OPENAI_DEFAULTS = SamplingDefaults(temperature=1, top_k=0, top_p=1, min_p=0)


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


def completed(sampling: Sampling, defaults: SamplingDefaults, vocabulary: Vocabulary) -> Sampling:
    if sampling.uses_model_defaults:
        own = defaults.model_dump() | {"top_k": max(defaults.top_k, 0)}
        sampling = sampling.model_copy(update={name: own[name] for name in own.keys() - sampling.overrides})
    if sampling.dry and sampling.dry.breakers:
        tokens = _breaker_tokens(sampling.dry.breakers, vocabulary)
        sampling = sampling.model_copy(
            update={"dry": sampling.dry.model_copy(update={"breaker_tokens": tokens})}
        )
    return sampling


def _breaker_tokens(breakers: list[str], vocabulary: Vocabulary) -> list[list[int]]:
    """Each token that holds a breaker, and each breaker's own spelling."""
    holds_one = re.compile(b"|".join(re.escape(breaker.encode()) for breaker in breakers)).search
    single = [[token] for token, piece in enumerate(vocabulary.pieces) if holds_one(piece)]
    return single + [tokens for text in breakers if (tokens := vocabulary.encode(text, continues=True))]
