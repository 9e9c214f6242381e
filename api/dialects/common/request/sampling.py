"""The sampling fields of a request."""

import secrets
from itertools import dropwhile
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field
from pydantic_core import from_json

from api.dialects.common.request.constraints import ConstraintFields
from api.dialects.common.request.fields import MAX_CHOICES, CountOrAll, Integer, Stops, TokenCount
from api.http.errors import refuse
from shared.protocol.job import MODEL_SETTINGS, Dry, Retention, Sampling

_PENALTIES = ("penalties", "dry")
_LLAMA_CPP_ORDER = ["top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]
# These may be listed, since the settings that would turn them on are refused.
_ALWAYS_OFF = ("adaptive_p", "tfs_z")
_STAGES = [*_PENALTIES, *_LLAMA_CPP_ORDER, *_ALWAYS_OFF]
_LETTERS = dict(zip("edskypmxtaf", _STAGES, strict=True))
_SPELLINGS = {name.replace("_", ""): name for name in _STAGES} | {
    "typicalp": "typ_p",
    "typical": "typ_p",
    "typ": "typ_p",
    "nucleus": "top_p",
    "temp": "temperature",
}


def _token_ids(bias: dict[str, float]) -> dict[str, float]:
    if not all(key.isascii() and key.isdigit() and len(key) < 10 for key in bias):
        raise ValueError("its keys must be token ids")
    return bias


def _from_pairs(bias: Any) -> Any:
    """llama-server also takes [[token, bias], ...], where a bias of false bans the token."""
    if not (isinstance(bias, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in bias)):
        return bias
    return {str(token): -100 if amount is False else amount for token, amount in bias}


def _from_letters(names: Any) -> Any:
    """llama-server also takes a string, with one letter for each stage."""
    return [_LETTERS.get(letter, letter) for letter in names[:64]] if isinstance(names, str) else names


def _stage_name(name: str) -> str:
    if stage := _SPELLINGS.get(name.lower().replace("-", "").replace("_", "")):
        return stage
    raise ValueError(f"{name[:64]} is not among {', '.join(_STAGES)}")


Stages = Annotated[
    list[str],
    Field(max_length=32),
    AfterValidator(lambda names: list(map(_stage_name, names))),
    BeforeValidator(_from_letters, json_schema_input_type=str | list[str]),
]
Breakers = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=40)]],
    Field(max_length=64),
    BeforeValidator(
        lambda value: from_json(value or "[]") if isinstance(value, str) and len(value) < 900 else value
    ),
]


class SamplingFields(ConstraintFields):
    """OpenAI's sampling fields, and those that vLLM and llama-server have made usual."""

    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    top_k: Integer = Field(0, ge=-1, lt=2**63, description="0 and -1 keep all tokens.")
    min_p: float = Field(0, ge=0, le=1)
    typical_p: float = Field(1, ge=0, le=1, validation_alias=AliasChoices("typical_p", "typ_p", "typical"))
    top_n_sigma: float = Field(0, le=1000, validation_alias=AliasChoices("top_n_sigma", "nsigma"))
    xtc_probability: float = Field(0, ge=0, le=1)
    xtc_threshold: float = Field(0.1, ge=0, le=1)
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    repeat_penalty: float = Field(
        1, ge=0.01, le=100, description="llama-server's name for repetition_penalty."
    )
    repeat_last_n: CountOrAll = -1
    dry_multiplier: float = Field(0, ge=0, le=1000)
    dry_base: float = Field(1.75, ge=0, le=1000, description="Below 1 it is the default, as on llama-server.")
    dry_allowed_length: Integer = Field(2, ge=0, le=256)
    dry_penalty_last_n: CountOrAll = 64
    dry_sequence_breakers: Breakers = ["\n", ":", '"', "*"]
    samplers: Stages = []
    logit_bias: Annotated[
        dict[str, Annotated[float, Field(ge=-100, le=100)]],
        Field(max_length=4096),
        BeforeValidator(_from_pairs),
        AfterValidator(_token_ids),
    ] = {}
    seed: Integer = Field(-1, ge=-(2**63), lt=2**64, description="-1 is a random one.")
    stop: Stops = []
    n: Integer = Field(1, ge=1, le=MAX_CHOICES)
    n_predict: Integer = Field(
        -1,
        ge=-2,
        lt=2**63,
        validation_alias=AliasChoices("n_predict", "num_predict", "max_new_tokens"),
        description="llama-server's token limit. Below 0 there is none.",
    )
    min_tokens: TokenCount = 1
    ignore_eos: bool = False
    prompt_cache_retention: Literal["in_memory", "in-memory", "24h"] = "24h"
    cache_prompt: bool = Field(True, description="If false, the prompt cache is neither read nor written.")

    @property
    def retention(self) -> Retention:
        if not self.cache_prompt:
            return "none"
        return "disk" if self.prompt_cache_retention == "24h" else "memory"

    @property
    def uses_model_defaults(self) -> bool:
        return self.model_fields_set.isdisjoint(MODEL_SETTINGS)

    def sampling(self, limit: int | None, logprobs: int | None) -> Sampling:
        """`limit` is from the dialect's own field. Of that and n_predict, the lower counts."""
        max_tokens = min((n for n in (limit, self.n_predict) if n is not None and n >= 0), default=None)
        if max_tokens is not None and self.min_tokens > max_tokens and "min_tokens" in self.model_fields_set:
            raise refuse("min_tokens", f"must not be above the token limit of {max_tokens}")
        penalises = self._runs("penalties") and self.repeat_last_n != 0
        sampling = Sampling(
            seed=secrets.randbits(63) if self.seed == -1 else self.seed,
            uses_model_defaults=self.uses_model_defaults,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=max(self.top_k, 0),
            min_p=self.min_p,
            typical_p=self.typical_p,
            top_n_sigma=max(self.top_n_sigma, 0),
            xtc_probability=self.xtc_probability,
            xtc_threshold=self.xtc_threshold,
            order=self._order(),
            presence_penalty=self.presence_penalty if penalises else 0,
            frequency_penalty=self.frequency_penalty if penalises else 0,
            repetition_penalty=(self.repetition_penalty or self.repeat_penalty) if penalises else 1,
            penalty_window=max(self.repeat_last_n, 0),
            dry=self._dry(),
            logit_bias={int(token): bias for token, bias in self.logit_bias.items()},
            max_tokens=max_tokens,
            min_tokens=self.min_tokens,
            ignore_eos=self.ignore_eos,
            stop=[stop for stop in self.stop if stop],
            n=self.n,
            logprobs=logprobs,
        )
        self._check_order(sampling)
        return sampling

    def _check_order(self, sampling: Sampling) -> None:
        """The penalties always run first. Their place in `samplers` matters only if they are on."""
        amounts = (sampling.presence_penalty, sampling.frequency_penalty, sampling.repetition_penalty - 1)
        is_on = {"penalties": any(amounts), "dry": sampling.dry is not None}
        if any(
            is_on.get(name) for name in dropwhile(lambda name: name not in _LLAMA_CPP_ORDER, self.samplers)
        ):
            raise refuse("samplers", "penalties and dry must come before the others")

    def _runs(self, stage: str) -> bool:
        return not self.samplers or stage in self.samplers

    def _order(self) -> list[str] | None:
        """Settings for XTC and typical sampling come from llama.cpp, and are made for its order."""
        if self.samplers:
            return [name for name in self.samplers if name in _LLAMA_CPP_ORDER]
        return _LLAMA_CPP_ORDER if self.xtc_probability or self.typical_p < 1 else None

    def _dry(self) -> Dry | None:
        if not (self.dry_multiplier and self.dry_penalty_last_n and self._runs("dry")):
            return None
        return Dry(
            multiplier=self.dry_multiplier,
            base=self.dry_base if self.dry_base >= 1 else 1.75,
            allowed_length=self.dry_allowed_length,
            window=max(self.dry_penalty_last_n, 0),
            breakers=self.dry_sequence_breakers,
        )
