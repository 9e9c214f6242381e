"""The fields that cut an input which is too long, for embedding and reranking."""

from typing import Literal

from pydantic import AliasChoices, Field

from api.dialects.common.request.fields import TokenLimit
from api.dialects.common.request.unsupported import OpenFields
from shared.protocol.job import Truncation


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
