"""The shape of a Chat Completions request."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, model_validator

from api.dialects.common.request.content import ContentPart, ImageUrl, url_of
from api.dialects.common.request.custom_tools import InputGrammar
from api.dialects.common.request.fields import (
    MAX_MESSAGES,
    MAX_TOOLS,
    Effort,
    Integer,
    ModelName,
    StreamOptions,
    ThinkingBudget,
    TokenLimit,
    ToolName,
)
from api.dialects.common.request.media import PictureSource
from api.dialects.common.request.response_format import ResponseFormat
from api.dialects.common.request.sampling import SamplingFields
from api.dialects.common.request.tools import Function, as_json_text
from api.http.request_model import Fields, Tagged
from shared.protocol.job import JsonObject


class FilePart(Fields):
    file_id: str = ""
    file_data: str = ""


class Part(ContentPart):
    NEEDS = {
        "text": ("text",),
        "input_text": ("text",),
        "output_text": ("text",),
        "refusal": ("refusal",),
        "image_url": (),
        "file": (),
    }

    text: str = ""
    refusal: str = ""
    image_url: ImageUrl | str = ""
    file: FilePart = FilePart()

    @property
    def picture(self) -> PictureSource | None:
        if self.type == "image_url":
            return PictureSource(url_of(self.image_url))
        if self.type == "file" and (self.file.file_id or self.file.file_data.startswith("data:image/")):
            return PictureSource(self.file.file_data, self.file.file_id)
        return None

    @property
    def is_media(self) -> bool:
        return super().is_media or self.type == "file"


def _as_parts(content: Any) -> Any:
    if not isinstance(content, str | list):
        raise ValueError("should be a string or a list of parts")
    parts = content if isinstance(content, list) else [content]
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


Content = Annotated[
    list[Part], Field(fail_fast=True), BeforeValidator(_as_parts, json_schema_input_type=str | list[Part])
]


class FunctionCall(Fields):
    name: str
    arguments: Annotated[str, BeforeValidator(as_json_text)] = ""


class CustomCall(Fields):
    name: str
    input: str = ""


class MessageCall(Fields):
    id: str = ""
    function: FunctionCall | None = None
    custom: CustomCall | None = None

    @model_validator(mode="after")
    def _has_its_call(self) -> "MessageCall":
        if not (self.function or self.custom):
            raise ValueError("a call needs the field function or custom")
        return self


class ChatMessage(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content = []
    name: str | None = None
    refusal: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[MessageCall] = Field([], max_length=MAX_TOOLS)
    function_call: FunctionCall | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _has_content(self) -> "ChatMessage":
        if self.role in ("system", "developer", "user") and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs content")
        if self.role != "assistant" and (self.tool_calls or self.function_call):
            raise ValueError("only an assistant message can hold calls")
        return self


class CustomFormat(Tagged):
    NEEDS = {"text": (), "grammar": ("grammar",)}

    grammar: InputGrammar | None = None


class Custom(Fields):
    name: ToolName
    description: str = ""
    format: CustomFormat = CustomFormat(type="text")


class ChatTool(Tagged):
    NEEDS = {"function": ("function",), "custom": ("custom",)}
    IS_OPEN = True

    type: str = "function"
    function: Function | None = None
    custom: Custom | None = None

    @model_validator(mode="before")
    @classmethod
    def _gather_function(cls, tool: Any) -> Any:
        """Some clients put the name, or all of the function's fields, beside `function`."""
        if not isinstance(tool, dict) or not isinstance(inner := tool.get("function") or {}, dict):
            return tool
        if tool.get("type") not in (None, "function"):
            return {name: value for name, value in tool.items() if name != "function"}
        return {
            **tool,
            "function": tool | {name: value for name, value in inner.items() if value is not None},
        }


class Named(Fields):
    name: str


class NamedTool(Tagged):
    NEEDS = {"function": ("function",), "custom": ("custom",)}
    IS_OPEN = True

    type: str = "function"
    function: Named | None = None
    custom: Named | None = None


class AllowedTools(Fields):
    mode: Literal["auto", "required"]
    tools: list[NamedTool] = Field(min_length=1, max_length=MAX_TOOLS)


class ToolChoice(Tagged):
    NEEDS = {
        "auto": (),
        "none": (),
        "required": (),
        "function": ("function",),
        "custom": ("custom",),
        "allowed_tools": ("allowed_tools",),
    }

    function: Named | None = None
    custom: Named | None = None
    allowed_tools: AllowedTools | None = None


def _as_choice(choice: Any) -> Any:
    if isinstance(choice, dict) and choice.get("name") is not None and choice.get("function") is None:
        return {"type": "function", "function": choice}
    return {"type": choice} if isinstance(choice, str) else choice


Choice = Annotated[
    ToolChoice,
    BeforeValidator(
        _as_choice, json_schema_input_type=Literal["auto", "none", "required"] | ToolChoice | Named
    ),
]


class Prediction(Fields):
    content: Content = []


class Reasoning(Fields):
    """OpenRouter's and Ollama's form."""

    effort: Effort | None = None
    enabled: bool | None = None


_EXAMPLE: JsonObject = {
    "model": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "messages": [{"role": "user", "content": "Hello"}],
}


class ChatRequest(SamplingFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    model: ModelName = ""
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_completion_tokens: TokenLimit | None = None
    max_tokens: TokenLimit | None = None
    logprobs: bool = False
    top_logprobs: Integer = Field(0, ge=0, le=20)
    response_format: ResponseFormat | None = None
    tools: list[ChatTool] = Field([], max_length=MAX_TOOLS)
    tool_choice: Choice | None = None
    parallel_tool_calls: bool = True
    functions: list[Function] = Field([], max_length=MAX_TOOLS)
    function_call: Choice | None = None
    reasoning_effort: Effort | None = None
    reasoning: Reasoning = Reasoning()
    think: Literal[True, False, Effort] | None = Field(
        None, validation_alias=AliasChoices("think", "enable_thinking")
    )
    thinking_token_budget: ThinkingBudget = None
    chat_template_kwargs: JsonObject = {}
    continue_final_message: bool = False
    prompt_cache_key: str | None = None
    prediction: Prediction = Prediction()
