"""The shapes of Ollama's requests."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from api.dialects.common.request.constraints import ANY_OBJECT
from api.dialects.common.request.fields import (
    MAX_INPUTS,
    MAX_MESSAGES,
    MAX_TOOLS,
    CountOrAll,
    Integer,
    ModelName,
    as_effort,
)
from api.dialects.common.request.media import MAX_PICTURES
from api.dialects.common.request.sampling import SamplingFields
from api.dialects.common.request.tools import Function
from api.http.request_model import Fields
from shared.protocol.job import JsonObject, ReasoningEffort

_UNITS_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_SPAN = re.compile(rf"({_NUMBER})({'|'.join(_UNITS_S)})")


def _seconds(duration: Any) -> Any:
    """Go's notation, such as 1h30m."""
    if not isinstance(duration, str):
        return duration
    sign, spans = -1 if duration.startswith("-") else 1, duration.removeprefix("-").removeprefix("+")
    if 0 < len(spans) <= 64:
        if re.fullmatch(_NUMBER, spans):
            return sign * float(spans)
        if not _SPAN.sub("", spans):
            return sign * sum(float(number) * _UNITS_S[unit] for number, unit in _SPAN.findall(spans))
    raise ValueError('should be a number of seconds, or a duration such as "10m" or "1h30m"')


def _schema(form: Any) -> Any:
    if isinstance(form, dict):
        return form
    if form not in ("", "json"):
        raise ValueError('should be "json" or a JSON Schema')
    return ANY_OBJECT if form else None


class Options(SamplingFields):
    temperature: float = Field(1, ge=0, le=100)
    repeat_last_n: CountOrAll = 64


class ModelRequest(Fields):
    model: ModelName = ""
    name: ModelName = Field(
        "", description="The older name of `model`. Ollama's command sends both, one empty."
    )

    @model_validator(mode="after")
    def _take_name(self) -> Self:
        self.model = self.model or self.name
        return self


class PullRequest(ModelRequest):
    stream: bool = True


class RunRequest(ModelRequest):
    keep_alive: Annotated[float | None, BeforeValidator(_seconds, json_schema_input_type=float | str)] = (
        Field(
            None,
            description="How long a model that was loaded on demand stays when idle. Below 0 is for ever.",
        )
    )


class AnswerRequest(RunRequest):
    stream: bool = True
    format: Annotated[
        JsonObject | None, BeforeValidator(_schema, json_schema_input_type=JsonObject | str)
    ] = None
    options: Options = Options()
    think: Annotated[
        ReasoningEffort | None,
        BeforeValidator(as_effort, json_schema_input_type=bool | str),
    ] = None
    logprobs: bool = False
    top_logprobs: Integer = Field(0, ge=0, le=20)


class CalledFunction(Fields):
    name: str
    arguments: JsonObject | str = {}


class Call(Fields):
    id: str = ""
    function: CalledFunction


class ChatMessage(Fields):
    role: Annotated[
        Literal["system", "user", "assistant", "tool"],
        BeforeValidator(lambda role: role.lower() if isinstance(role, str) else role),
    ]
    content: str = ""
    thinking: str = ""
    images: list[str] = Field([], max_length=MAX_PICTURES, fail_fast=True)
    tool_calls: list[Call] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_name: str = ""
    tool_call_id: str = ""


class FunctionTool(Fields):
    function: Function


class OllamaChatRequest(AnswerRequest):
    messages: list[ChatMessage] = Field([], max_length=MAX_MESSAGES, fail_fast=True)
    tools: list[FunctionTool] = Field([], max_length=MAX_TOOLS, fail_fast=True)


class GenerateRequest(AnswerRequest):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    raw: bool = False
    template: str = ""
    context: list[Any] = []
    images: list[str] = Field([], max_length=MAX_PICTURES, fail_fast=True)


class EmbedRequest(RunRequest):
    input: Annotated[
        list[Annotated[str, Field(min_length=1)]],
        Field(max_length=MAX_INPUTS, fail_fast=True),
        BeforeValidator(
            lambda text: ([text] if text else []) if isinstance(text, str) else text,
            json_schema_input_type=str | list[str],
        ),
    ] = []
    truncate: bool = True
    dimensions: Integer = Field(0, ge=0, lt=2**31)


class OldEmbedRequest(RunRequest):
    prompt: str = ""
