"""The shape of a Responses request."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from api.dialects.common.request.content import ContentPart, ImageUrl, url_of
from api.dialects.common.request.fields import (
    MAX_MESSAGES,
    MAX_TOOLS,
    Effort,
    GrammarText,
    Integer,
    ModelName,
    ThinkingBudget,
    TokenLimit,
    ToolName,
)
from api.dialects.common.request.media import PictureSource
from api.dialects.common.request.sampling import SamplingFields
from api.http.request_model import Fields, Tagged, text_as_part
from shared.protocol.job import JsonObject

Id = Annotated[str, Field(max_length=512)]

_CIPHERTEXT_PREFIX = "gAAAA"


class Part(ContentPart):
    NEEDS = {
        "input_text": ("text",),
        "output_text": ("text",),
        "text": ("text",),
        "reasoning_text": ("text",),
        "summary_text": ("text",),
        "refusal": ("refusal",),
        "encrypted_content": ("encrypted_content",),
        "input_image": (),
    }

    text: str = ""
    refusal: str = ""
    encrypted_content: str = ""
    image_url: ImageUrl | str = Field("", description="A data URL.")
    file_id: str = ""

    @property
    def picture(self) -> PictureSource | None:
        return PictureSource(url_of(self.image_url), self.file_id) if self.type == "input_image" else None

    @property
    def is_foreign(self) -> bool:
        """Only OpenAI encrypts. With any other server, Codex puts an agent's plain words in this field."""
        return super().is_foreign or self.encrypted_content.startswith(_CIPHERTEXT_PREFIX)


Parts = Annotated[
    list[Part],
    Field(fail_fast=True),
    BeforeValidator(text_as_part("input_text"), json_schema_input_type=str | list[Part]),
]


class InputFormat(Tagged):
    NEEDS = {"text": (), "grammar": ("syntax", "definition")}

    syntax: Literal["lark", "regex"] = "lark"
    definition: GrammarText = ""


class ResponsesTool(Tagged):
    """Any other type is a hosted tool."""

    NEEDS = {"function": ("name",), "custom": ("name",), "namespace": ("name", "tools"), "tool_search": ()}
    IS_OPEN = True

    name: ToolName = ""
    description: str = ""
    parameters: JsonObject = {}
    strict: bool = False
    defer_loading: bool = False
    format: InputFormat = InputFormat(type="text")
    tools: list["ResponsesTool"] = Field([], max_length=MAX_TOOLS)
    execution: Literal["server", "client"] = "server"

    @model_validator(mode="after")
    def _holds_only_callables(self) -> "ResponsesTool":
        if any(tool.type in ("namespace", "tool_search") for tool in self.tools):
            raise ValueError("a namespace holds only functions and custom tools")
        return self

    def echoed(self) -> JsonObject:
        always = {"description", "parameters", "strict"} if self.type == "function" else set()
        fields = self.model_dump(exclude_unset=True) | self.model_dump(include=always)
        return fields | ({"tools": [tool.echoed() for tool in self.tools]} if self.tools else {})


class Item(Tagged):
    NEEDS = {
        "message": ("role", "content"),
        "function_call": ("call_id", "name"),
        "function_call_output": ("output",),
        "custom_tool_call": ("call_id", "name"),
        "custom_tool_call_output": ("call_id", "output"),
        "tool_search_call": (),
        "tool_search_output": (),
        "additional_tools": ("tools",),
        "agent_message": ("author", "content"),
        "reasoning": (),
        "item_reference": ("id",),
    }
    IS_OPEN = True

    type: str = "message"
    id: Id = ""
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: Parts = []
    summary: Parts = []
    call_id: Id = ""
    name: str = ""
    namespace: str = ""
    arguments: str | JsonObject = ""
    input: str = ""
    execution: Literal["server", "client"] = "client"
    tools: list[ResponsesTool] = Field([], max_length=MAX_TOOLS)
    output: Parts = []
    author: str = ""

    @model_validator(mode="after")
    def _names_its_source(self) -> "Item":
        if self.type == "function_call_output" and self.model_fields_set.isdisjoint({"call_id", "name"}):
            raise ValueError("the type function_call_output needs the field call_id or name")
        return self

    @model_validator(mode="before")
    @classmethod
    def _bare_reference(cls, item: Any) -> Any:
        is_bare = isinstance(item, dict) and item.get("id") and not (item.get("type") or item.get("role"))
        return {**item, "type": "item_reference"} if is_bare else item


def _as_items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class NamedTool(Tagged):
    NEEDS = {"function": ("name",), "custom": ("name",), "namespace": ("name",), "tool_search": ()}
    IS_OPEN = True

    name: str = ""
    namespace: str = ""


class ToolChoice(Tagged):
    NEEDS = {
        "auto": (),
        "none": (),
        "required": (),
        "function": ("name",),
        "custom": ("name",),
        "tool_search": (),
        "allowed_tools": ("tools",),
    }

    name: str = ""
    namespace: str = ""
    mode: Literal["auto", "required"] = "auto"
    tools: list[NamedTool] = Field([], min_length=1, max_length=MAX_TOOLS)


Choice = Annotated[
    ToolChoice,
    BeforeValidator(
        lambda choice: {"type": choice} if isinstance(choice, str) else choice,
        json_schema_input_type=Literal["auto", "none", "required"] | ToolChoice,
    ),
]


class Format(Tagged):
    NEEDS = {"text": (), "json_object": (), "json_schema": ("schema_",)}

    name: str = "response"
    description: str = ""
    schema_: JsonObject = Field({}, alias="schema")
    strict: bool = False


class Text(Fields):
    format: Format = Format(type="text")


class Reasoning(Fields):
    effort: Effort | None = None
    summary: Literal["auto", "concise", "detailed"] | None = None


_EXAMPLE: JsonObject = {"model": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "input": "Hello"}


class ResponsesRequest(SamplingFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    model: ModelName = ""
    input: Annotated[
        list[Item],
        Field(max_length=MAX_MESSAGES, fail_fast=True),
        BeforeValidator(_as_items, json_schema_input_type=str | list[Item]),
    ] = []
    instructions: str | None = None
    previous_response_id: Id | None = None
    stream: bool = False
    store: bool = True
    background: bool = False
    max_output_tokens: TokenLimit | None = None
    n: Integer = Field(1, ge=1, le=1)
    text: Text = Text()
    tools: list[ResponsesTool] = Field([], max_length=MAX_TOOLS)
    tool_choice: Choice = ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    reasoning: Reasoning = Reasoning()
    thinking_token_budget: ThinkingBudget = None
    chat_template_kwargs: JsonObject = {}
    include: list[str] = Field([], max_length=64)
    top_logprobs: Integer = Field(0, ge=0, le=20)
    metadata: dict[str, str] = Field({}, max_length=256)
    prompt_cache_key: str | None = None
    context_management: list[JsonObject] = Field([], description="Refused: there is no compaction.")
