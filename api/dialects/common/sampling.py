"""The sampling fields of a request."""

import secrets
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from api.dialects.common.fields import MAX_CHOICES, Integer, Stops, TokenCount
from api.dialects.common.unsupported import OpenFields
from api.http.errors import refuse
from shared.protocol.job import Retention, Sampling


def _token_ids(bias: dict[str, float]) -> dict[str, float]:
    if not all(key.isascii() and key.isdigit() and len(key) < 10 for key in bias):
        raise ValueError("its keys must be token ids")
    return bias


class SamplingFields(OpenFields):
    """OpenAI's sampling fields, and those that vLLM and llama-server have made usual."""

    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    top_k: Integer = Field(0, ge=-1, lt=2**63, description="0 and -1 keep all tokens.")
    min_p: float = Field(0, ge=0, le=1)
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    repeat_penalty: float = Field(
        1, ge=0.01, le=100, description="llama-server's name for repetition_penalty."
    )
    logit_bias: Annotated[
        dict[str, Annotated[float, Field(ge=-100, le=100)]],
        Field(max_length=4096),
        AfterValidator(_token_ids),
    ] = {}
    seed: Annotated[Integer, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Stops = []
    n: Integer = Field(1, ge=1, le=MAX_CHOICES)
    min_tokens: TokenCount = 1
    ignore_eos: bool = False
    prompt_cache_retention: Literal["in_memory", "in-memory", "24h"] = "24h"
    cache_prompt: bool = Field(True, description="If false, the prompt cache is neither read nor written.")

    @property
    def retention(self) -> Retention:
        if not self.cache_prompt:
            return "none"
        return "disk" if self.prompt_cache_retention == "24h" else "memory"

    def sampling(self, max_tokens: int | None, logprobs: int | None) -> Sampling:
        if max_tokens is not None and self.min_tokens > max_tokens:
            raise refuse("min_tokens", f"must not be above the token limit of {max_tokens}")
        return Sampling(
            seed=secrets.randbits(63) if self.seed is None else self.seed,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=max(self.top_k, 0),
            min_p=self.min_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty or self.repeat_penalty,
            logit_bias={int(token): bias for token, bias in self.logit_bias.items()},
            max_tokens=max_tokens,
            min_tokens=self.min_tokens,
            ignore_eos=self.ignore_eos,
            stop=[stop for stop in self.stop if stop],
            n=self.n,
            logprobs=logprobs,
        )
