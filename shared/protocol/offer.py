"""What a worker says about a model that it serves or can load. Readers ignore unknown fields."""

from typing import Literal

from pydantic import BaseModel, Field

from shared.protocol.job import ReasoningEffort

ModelKind = Literal["chat", "embedding", "rerank"]


def kind_of(*, embeds: bool, reranks: bool) -> ModelKind:
    """The kind is stored as two flags, of which the first release knows only `embeds`."""
    return "chat" if not embeds else "rerank" if reranks else "embedding"


class Card(BaseModel):
    """From the model's file."""

    digest: str
    size_bytes: int
    modified: float
    architecture: str
    parameters: int
    quant: str
    trained_context: int
    width: int
    embeds: bool
    """Also true of a reranker, so that a pod that knows of none does not take it for a chat model."""
    reranks: bool = False
    thinks: bool
    sees: bool = False
    """Whether its worker has a projector for pictures."""


class Defaults(BaseModel, allow_inf_nan=False):
    """Each is for a request that does not set it."""

    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=0, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    max_tokens: int | None = Field(None, ge=1, lt=2**31)
    reasoning_effort: ReasoningEffort | None = None


class Residence(BaseModel):
    """A model that was loaded on demand."""

    ram_bytes: int
    vram_bytes: int
    expires: float | None
    """When it will be unloaded if no job comes, if ever."""


class Offer(BaseModel):
    name: str
    aliases: list[str] = []
    """A * in one stands for any text."""
    system: str = ""
    defaults: Defaults = Defaults()
    card: Card | None = None
    """None until the file has been fetched."""
    context: int = 0
    """What it will have once it is loaded, if that is known."""
    residence: Residence | None = None
