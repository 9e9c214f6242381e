"""What a worker says about a job: started, deltas, vectors or scores, then exactly one of usage or error.

A stream shows these as they come and a whole reply is their fold, so the two cannot disagree.
Readers ignore fields that they do not know.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from shared.errors import RelayError

Finish = Literal["stop", "length", "tool_calls"]


@dataclass(slots=True)
class Started:
    """The prompt was accepted. A worker that takes the job over says so again."""

    worker: str
    fingerprint: str
    """Names the weights and the prompt's tokens. A worker that gets another must not resume."""
    prompt_tokens: int
    type: Literal["started"] = "started"


@dataclass(slots=True)
class Logprob:
    piece: list[int]
    """The token's bytes, which need not be whole characters."""
    logprob: float
    top: list["Logprob"] = field(default_factory=list)


@dataclass(slots=True)
class CallDelta:
    """A piece of a tool call. Its first piece, and no other, has the id and the name."""

    index: int
    arguments: str = ""
    id: str | None = None
    name: str | None = None


@dataclass(slots=True)
class Delta:
    """What one choice gained in one step. Reasoning comes before text, and text before calls."""

    choice: int
    tokens: list[int] = field(default_factory=list)
    """Every token of the step, also those whose text is still held back: a takeover replays them."""
    token_logprobs: list[Logprob] | None = None
    """One for each of `tokens`, if asked for. They too are for the replay; clients get `logprobs`."""
    reasoning: str = ""
    text: str = ""
    calls: list[CallDelta] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    """The pieces of these logprobs spell `text`."""
    finish: Finish | None = None
    stop: str | None = None
    """The stop string that ended the choice, if one did."""
    type: Literal["delta"] = "delta"


@dataclass(slots=True)
class Tokens:
    """How the model reads a prompt. Only for a job that asks, and before any delta."""

    prompt: int
    ids: list[int]
    pieces: list[list[int]] = field(default_factory=list)
    type: Literal["tokens"] = "tokens"


@dataclass(slots=True)
class TokenizerInfo:
    """Only for a job that asks."""

    add_bos_token: bool
    vocab_size: int
    bos_token: str | None = None
    eos_token: str | None = None
    chat_template: str | None = None
    type: Literal["tokenizer"] = "tokenizer"


@dataclass(slots=True)
class Scores:
    """The logprobs of a choice's next prompt tokens. The first token has none, as nothing comes before it."""

    choice: int
    logprobs: list[Logprob]
    type: Literal["scores"] = "scores"


@dataclass(slots=True)
class Vectors:
    """The embeddings of a job's next inputs."""

    first: int
    """The index of the first one's input."""
    base64: list[str]
    """Each is little-endian float32, which is also how clients ask for it."""
    type: Literal["vectors"] = "vectors"


@dataclass(slots=True)
class Relevance:
    """The scores of a job's next documents, each from 0 to 1."""

    first: int
    scores: list[float]
    type: Literal["relevance"] = "relevance"


@dataclass(slots=True)
class Usage:
    """The job succeeded. Nothing else says so."""

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    type: Literal["usage"] = "usage"


@dataclass(slots=True)
class Failure:
    status: int
    message: str
    param: str | None = None
    code: str | None = None
    type: Literal["error"] = "error"

    @classmethod
    def of(cls, error: RelayError) -> "Failure":
        return cls(error.status, error.message, error.param, error.code)

    def error(self) -> RelayError:
        return RelayError(self.status, self.message, param=self.param, code=self.code)


Event = Started | Tokens | TokenizerInfo | Scores | Delta | Vectors | Relevance | Usage | Failure

_EVENTS: TypeAdapter[list[Event]] = TypeAdapter(list[Annotated[Event, Field(discriminator="type")]])


def encode_events(events: list[Event]) -> bytes:
    return _EVENTS.dump_json(events, exclude_none=True)


def decode_events(data: bytes) -> list[Event]:
    return _EVENTS.validate_json(data)
