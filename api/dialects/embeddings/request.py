"""The shape of an Embeddings request."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, ConfigDict, Field, PlainValidator

from api.dialects.common.request.fields import Integer, ModelName, TokenLimit
from api.dialects.common.request.unsupported import OpenFields
from shared.protocol.job import JsonObject, Truncation

MAX_INPUTS = 2048


def _as_inputs(value: Any) -> list[Any]:
    """The items are checked in translation, where an error can name their index."""
    if not isinstance(value, str | list):
        raise ValueError("should be a string, a list of token ids, or a list of either")
    if not value:
        raise ValueError("must not be empty")
    if isinstance(value, str) or all(type(item) is int for item in value):
        return [value]
    if len(value) > MAX_INPUTS:
        raise ValueError(f"has {len(value)} items, and one request takes at most {MAX_INPUTS}")
    return value


class TruncationFields(OpenFields):
    """How other servers' clients ask for an input to be cut."""

    truncate: bool = Field(
        False,
        validation_alias=AliasChoices("truncate", "truncation"),
        description="Cut an input that is longer than the context.",
    )
    truncate_prompt_tokens: TokenLimit | None = Field(
        None, description="Cut to so many, or with -1 to the context."
    )
    truncation_side: Literal["right", "left", "Right", "Left"] = Field(
        "right", validation_alias=AliasChoices("truncation_side", "truncation_direction")
    )

    @property
    def keeps_end(self) -> bool:
        return self.truncation_side.lower() == "left"

    @property
    def cut(self) -> Truncation | None:
        limit = self.truncate_prompt_tokens
        if limit is None and not self.truncate:
            return None
        return Truncation(tokens=None if limit == -1 else limit, keeps_end=self.keeps_end)


_EXAMPLE: JsonObject = {"model": "sentence-transformers/all-MiniLM-L6-v2", "input": ["a cat", "a dog"]}


class EmbeddingRequest(TruncationFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    model: ModelName = ""
    input: Annotated[
        list[Any],
        PlainValidator(_as_inputs, json_schema_input_type=str | list[int] | list[str] | list[list[int]]),
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[Integer, Field(ge=1, lt=2**31)] | None = Field(
        None, description="Keep this many of each vector's first values, and normalise again."
    )
