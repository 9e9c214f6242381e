"""The shape of a Completions request."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, PlainValidator

from api.dialects.common.request.fields import (
    CountOrAll,
    Integer,
    ModelName,
    StreamOptions,
    TokenCount,
    is_token_list,
)
from api.dialects.common.request.response_format import ResponseFormat
from api.dialects.common.request.sampling import SamplingFields
from shared.protocol.job import JsonObject


def _is_tokens(value: Any) -> bool:
    return is_token_list(value) and bool(value)


def _as_prompts(value: Any) -> list[str | list[int]]:
    prompts = [value] if isinstance(value, str) or _is_tokens(value) else value
    if not (
        isinstance(prompts, list) and prompts and all(isinstance(p, str) or _is_tokens(p) for p in prompts)
    ):
        raise ValueError(
            "should be a string, a list of token ids, or a list of either, and no list may be empty"
        )
    return prompts


_EXAMPLE: JsonObject = {"model": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "prompt": "Once upon a time"}


class CompletionRequest(SamplingFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    model: ModelName = ""
    prompt: Annotated[
        list[str | list[int]],
        PlainValidator(_as_prompts, json_schema_input_type=str | list[int] | list[str] | list[list[int]]),
    ]
    suffix: str = ""
    echo: bool = False
    max_tokens: CountOrAll | None = Field(None, description="16, unless n_predict is set. -1 is no limit.")
    response_format: ResponseFormat | None = None
    min_tokens: TokenCount = 0
    logprobs: Annotated[Integer, Field(ge=0, le=20)] | None = None
    best_of: Integer = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    prompt_cache_key: str | None = None
