"""The one job type that every dialect translates to.

A job holds all that decides its answer, so any worker can rebuild a sequence from the job and its
token ids. It is stored without its default values, which makes the defaults part of the format.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 1

JsonObject = dict[str, Any]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh"]


class Stored(BaseModel):
    # A worker must refuse a field that a newer pod set, not answer as if it were absent.
    model_config = ConfigDict(extra="forbid", frozen=True)


class ToolCall(Stored):
    id: str
    name: str
    arguments: str
    """As the client sent them: usually a JSON object, but a call that was cut off is not."""


class Message(Stored):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = []
    call_id: str | None = None
    """The call that a tool message answers."""
    name: str | None = None
    """The speaker's name or, on a tool message, the tool's."""


class Tool(Stored):
    name: str
    description: str = ""
    parameters: JsonObject
    strict: bool = False


class Chat(Stored):
    kind: Literal["chat"]
    messages: list[Message]
    tools: list[Tool] = []
    tool_choice: Literal["auto", "none", "required"] = "auto"
    allowed_tools: list[str] | None = None
    """The tools that may be called, if not all. A named choice is one name, required and not parallel."""
    parallel_calls: bool = True
    answer_schema: JsonObject | None = None
    reasoning_effort: ReasoningEffort | None = None
    reasoning_budget: int | None = None
    """The most tokens to think for."""
    template_kwargs: JsonObject = {}
    continue_final: bool = False
    """Go on from the last message, an assistant's, instead of opening a new turn."""


class Sampling(Stored):
    seed: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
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
    task: Chat
    sampling: Sampling
