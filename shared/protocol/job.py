"""The one job type that every dialect translates to.

A job holds all that decides its answer, so any worker can rebuild a sequence from the job and its
token ids. It is stored without its default values, which makes the defaults part of the format.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from shared.pictures import PictureFile

FORMAT_VERSION = 1
MAX_LISTED_TOKENS = 262_144
"""The most that one job turns from text into a list of tokens, or back."""

JsonObject = dict[str, Any]
Retention = Literal["none", "memory", "disk"]
"""How far down the tiers of the prompt cache a request may go. With "none" it also reuses nothing."""
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh"]

MODEL_SETTINGS = ("temperature", "top_p", "top_k", "min_p")
"""The sampling settings for which a model has defaults of its own."""


class Priority(IntEnum):
    """A job gets only the slots and the time that jobs of a lower number leave. Each has its own queue."""

    INTERACTIVE = 0
    """A client is waiting."""
    BATCH = 1


class Stored(BaseModel):
    # A worker must refuse a field that a newer pod set, not answer as if it were absent.
    model_config = ConfigDict(extra="forbid", frozen=True)


class ToolCall(Stored):
    id: str
    name: str
    arguments: str
    """As the client sent them: usually a JSON object, but a call that was cut off is not."""


class Picture(Stored):
    at: int
    """How many characters of its message's content come before it."""
    digest: str
    """Its name among its tenant's pictures in Redis."""


class Message(Stored):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = []
    call_id: str | None = None
    """The call that a tool message answers."""
    name: str | None = None
    """The speaker's name or, on a tool message, the tool's."""
    loads_tools: list[str] = []
    """The deferred tools that become known here."""
    pictures: list[Picture] = []

    def with_text_for(self, texts: Mapping[str, str]) -> "Message":
        """The pictures whose digests are in `texts` give way to those texts."""
        if not self.pictures:
            return self
        content, kept, start = "", [], 0
        for picture in self.pictures:
            content += self.content[start : picture.at] + texts.get(picture.digest, "")
            start = picture.at
            if picture.digest not in texts:
                kept.append(Picture(at=len(content), digest=picture.digest))
        return self.model_copy(update={"content": content + self.content[start:], "pictures": kept})


class Grammar(Stored):
    syntax: Literal["lark", "gbnf", "regex"]
    source: str


CUSTOM_TOOL_PARAMETERS: JsonObject = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}


class Tool(Stored):
    name: str
    description: str = ""
    parameters: JsonObject
    strict: bool = False
    input_grammar: Grammar | None = None
    """For a custom tool, whose one parameter is the string `input`: what that text must match."""
    deferred: bool = False
    """A deferred tool is shown, and can be called, only once a message has loaded it."""


class Chat(Stored):
    kind: Literal["chat"]
    messages: list[Message]
    tools: list[Tool] = []
    tool_choice: Literal["auto", "none", "required"] = "auto"
    allowed_tools: list[str] | None = None
    """The tools that may be called, if not all. A named choice is one name, required and not parallel."""
    parallel_calls: bool = True
    answer_schema: JsonObject | None = None
    answer_grammar: Grammar | None = None
    reasoning_effort: ReasoningEffort | None = None
    reasoning_budget: int | None = None
    """The most tokens to think for."""
    template_kwargs: JsonObject = {}
    continue_final: bool = False
    """Go on from the last message, an assistant's, instead of opening a new turn."""
    prediction: str = ""
    """Text that the answer is likely to repeat. It can only make the answer come sooner."""
    picture_files: dict[str, PictureFile] = Field({}, repr=False)
    """By digest. The worker fills them in, so that a job stays small."""

    @property
    def digests(self) -> list[str]:
        """Of its pictures, each once."""
        return list(dict.fromkeys(each.digest for message in self.messages for each in message.pictures))


class Complete(Stored):
    """Go on from raw prompts. Each gets `n` choices, numbered through in the order of the prompts."""

    kind: Literal["complete"]
    prompts: list[str | list[int]]
    """Special tokens in a text are parsed, since the client has applied the template itself."""
    suffix: str | None = None
    """What follows the gap to be filled."""
    echo: bool = False
    """Report the prompts' tokens and, if logprobs are asked for, score them."""
    answer_schema: JsonObject | None = None
    answer_grammar: Grammar | None = None


class Tokenize(Stored):
    kind: Literal["tokenize"]
    source: Chat | str
    adds_bos: bool = False
    """Begin a text as the model begins a prompt. A chat always does."""
    reads_markers: bool = True
    reports: Literal["count", "ids", "pieces", "tokenizer"] = "count"
    """With "tokenizer", the special tokens and the template instead of the source's tokens."""


class Detokenize(Stored):
    kind: Literal["detokenize"]
    tokens: list[int]


class Truncation(Stored):
    tokens: int | None = None
    """The most that an input keeps, if that is less than the context."""
    keeps_end: bool = False


class Embed(Stored):
    """One unit vector for each input. The job's `sampling` plays no part."""

    kind: Literal["embed"]
    inputs: list[str | list[int]]
    dimensions: int | None = None
    """How many of each vector's first values to keep, if not all."""
    truncation: Truncation | None = None
    """Without it, an input that is too long is refused."""


class Rerank(Stored):
    """One score for each document. The job's `sampling` plays no part."""

    kind: Literal["rerank"]
    query: str
    documents: list[str]
    truncation: Truncation | None = None
    """Bounds a whole pair, but cuts only the document. With None, a pair that is too long is refused."""
    document_tokens: int | None = None
    """With `truncation`, the most that a document keeps."""


Task = Annotated[Chat | Complete | Tokenize | Detokenize | Embed | Rerank, Field(discriminator="kind")]


class Dry(Stored):
    """A token that lengthens a repeat of n tokens loses multiplier * base ** (n - allowed_length)."""

    multiplier: float
    base: float = 1.75
    allowed_length: int = 2
    window: int = 0
    """How many of the last tokens are searched, or 0 for all."""
    breakers: list[str] = []
    """No repeat reaches back past one of these."""
    breaker_tokens: list[list[int]] = []
    """The worker fills them in, as only it has the vocabulary."""


class Sampling(Stored):
    seed: int
    uses_model_defaults: bool = False
    """The worker replaces temperature, top_p, top_k and min_p with the model's own."""
    overrides: list[str] = []
    """The ones among those four settings for which the job's own value holds."""
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    typical_p: float = 1.0
    top_n_sigma: float = 0.0
    xtc_probability: float = 0.0
    xtc_threshold: float = 0.1
    order: list[str] | None = None
    """The filters that run, by llama-server's names, if not all in the usual order."""
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    penalty_window: int = 0
    """How many of the last tokens these three penalties count, or 0 for all."""
    dry: Dry | None = None
    logit_bias: dict[int, float] = {}
    max_tokens: int | None = None
    min_tokens: int = 1
    ignore_eos: bool = False
    stop: list[str] = []
    n: int = 1
    logprobs: int | None = None
    """How many alternatives to list beside each token's log probability. None reports nothing."""


class Job(Stored):
    version: int
    id: str
    request_id: str
    """Ties together the log lines of pod and worker. A client may choose it, so it is never a key."""
    trace: str | None = None
    """A W3C traceparent, if the pod is tracing."""
    model: str
    tenant: str
    """Stands for the API key. Caches are shared, and queues are fair, by tenant."""
    created: int
    task: Task
    sampling: Sampling
    retention: Retention = "disk"

    @property
    def choices(self) -> int:
        """How many sequences it generates."""
        if isinstance(self.task, Complete):
            return self.sampling.n * len(self.task.prompts)
        return self.sampling.n if isinstance(self.task, Chat) else 0

    @property
    def slots(self) -> int:
        """How many of a worker's slots it takes. Tokenizing needs no model, and so takes none."""
        return 0 if isinstance(self.task, Tokenize | Detokenize) else max(self.choices, 1)

    @property
    def kept_for(self) -> str | None:
        """The tenant for whom a worker may cache what it makes of the prompt, if any."""
        return None if self.retention == "none" else self.tenant

    @property
    def chat_with_pictures(self) -> Chat | None:
        """The chat that it answers or counts, if that has any pictures."""
        chat = self.task.source if isinstance(self.task, Tokenize) else self.task
        return chat if isinstance(chat, Chat) and chat.digests else None

    def with_chat(self, chat: Chat) -> "Job":
        task = self.task.model_copy(update={"source": chat}) if isinstance(self.task, Tokenize) else chat
        return self.model_copy(update={"task": task})

    @property
    def chat(self) -> Chat:
        if not isinstance(self.task, Chat):
            raise TypeError(f"a job of kind {self.task.kind} is not a chat")
        return self.task
