"""The part of a job's sampling that only the model can fill in."""

import re

from pydantic import BaseModel, Field

from shared.protocol.job import Sampling
from worker.formats.vocabulary import Vocabulary


class SamplingDefaults(BaseModel, frozen=True, allow_inf_nan=False):
    """For a request that sets none of the four. The values here are llama.cpp's."""

    temperature: float = Field(0.8, ge=0)
    top_k: int = Field(40, ge=-1)
    top_p: float = Field(0.95, ge=0, le=1)
    min_p: float = Field(0.05, ge=0, le=1)


OPENAI_DEFAULTS = SamplingDefaults(temperature=1, top_k=0, top_p=1, min_p=0)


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
