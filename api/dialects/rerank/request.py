"""The shape of a Rerank request."""

from typing import Annotated, Any

from pydantic import AliasChoices, ConfigDict, Field

from api.dialects.common.request.fields import MAX_INPUTS, Integer, ModelName
from api.dialects.common.request.truncation import TruncationFields
from shared.protocol.job import JsonObject

MAX_RANK_FIELDS = 32

_Count = Annotated[Integer, Field(ge=1, lt=2**31)]
_EXAMPLE: JsonObject = {
    "model": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "query": "When is the boat?",
    "documents": ["The bakery opens at six.", "The ferry leaves at nine."],
}


class RerankRequest(TruncationFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    model: ModelName = ""
    query: str = Field(min_length=1)
    documents: list[Any] = Field(
        min_length=1,
        max_length=MAX_INPUTS,
        json_schema_extra={"items": {"anyOf": [{"type": "string"}, {"type": "object"}]}},
    )
    """The items are checked in translation, where an error can name their index."""
    rank_fields: list[str] = Field(
        ["text"], min_length=1, max_length=MAX_RANK_FIELDS, description="What is read of an object."
    )
    top_n: _Count | None = Field(None, validation_alias=AliasChoices("top_n", "top_k"))
    return_documents: bool = False
    max_tokens_per_doc: _Count | None = Field(
        None, description="Cut a document to so many, or to what the context leaves it."
    )
