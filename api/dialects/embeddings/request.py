"""The shape of an Embeddings request."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PlainValidator

from api.dialects.common.request.fields import MAX_INPUTS, Integer, ModelName
from api.dialects.common.request.truncation import TruncationFields
from shared.protocol.job import JsonObject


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
