"""The shape of a Messages request."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from api.dialects.common.request.content import ContentPart
from api.dialects.common.request.fields import (
    MAX_MESSAGES,
    MAX_TOOLS,
    CountOrAll,
    Integer,
    ModelName,
    Stops,
    TokenCount,
    ToolName,
)
from api.dialects.common.request.media import PictureSource
from api.dialects.common.request.sampling import SamplingFields
from api.http.request_model import Fields, Tagged, text_as_part
from shared.protocol.job import JsonObject


class TextBlock(Tagged):
    NEEDS = {"text": ("text",)}

    text: str = ""


Texts = Annotated[
    list[TextBlock],
    Field(fail_fast=True),
    BeforeValidator(text_as_part("text"), json_schema_input_type=str | list[TextBlock]),
]


class ClientTool(Tagged):
    """Any other type is a hosted tool."""

    NEEDS = {"custom": ("name", "input_schema")}
    IS_OPEN = True

    type: str = "custom"
    name: ToolName = ""
    description: str = ""
    input_schema: JsonObject = {}
    strict: bool = False
    defer_loading: bool = False


class AddedTool(Tagged):
    NEEDS = {"tool_reference": ("name",), "tool_definition": ("definition",)}
    IS_OPEN = True

    name: str = ""
    definition: ClientTool | None = None


class Source(Tagged):
    """Of a document, which is read only if it is text, or of a picture."""

    NEEDS = {"text": ("data",), "content": ("content",), "base64": (), "url": (), "file": ()}
    IS_OPEN = True

    data: str = ""
    url: str = ""
    file_id: str = ""
    content: "Blocks" = []


class Block(ContentPart):
    NEEDS = {
        "text": ("text",),
        "image": (),
        "document": ("source",),
        "search_result": ("content",),
        "thinking": ("thinking",),
        "redacted_thinking": (),
        "tool_use": ("id", "name"),
        "tool_result": ("tool_use_id",),
        "tool_reference": ("tool_name",),
        "tool_addition": ("tool",),
        "tool_removal": ("tool",),
        "compaction": (),
    }

    text: str = ""
    source: Source | str = ""
    title: str = ""
    context: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: JsonObject = {}
    tool_use_id: str = ""
    content: "Blocks" = []
    is_error: bool = False
    status: Literal["running", "completed", "failed"] = "completed"
    tool_name: str = ""
    tool: AddedTool | None = None

    @property
    def picture(self) -> PictureSource | None:
        if self.type != "image":
            return None
        if isinstance(self.source, str):
            return PictureSource(self.source)
        return PictureSource(self.source.data or self.source.url, self.source.file_id)


Blocks = Annotated[
    list[Block],
    Field(max_length=MAX_MESSAGES, fail_fast=True),
    BeforeValidator(text_as_part("text"), json_schema_input_type=str | list[Block]),
]

_ROLE_OF_BLOCK = {"thinking": "assistant", "tool_use": "assistant", "tool_result": "user"}


class Turn(Fields):
    role: Literal["user", "assistant", "system"]
    content: Blocks

    @model_validator(mode="after")
    def _blocks_suit_the_role(self) -> "Turn":
        for block in self.content:
            if (role := _ROLE_OF_BLOCK.get(block.type, self.role)) != self.role:
                raise ValueError(f"a {block.type} block needs the role {role}")
        return self


class ToolChoice(Tagged):
    NEEDS = {"auto": (), "any": (), "none": (), "tool": ("name",)}

    name: str = ""
    disable_parallel_tool_use: bool = False


class Thinking(Tagged):
    NEEDS = {"disabled": (), "enabled": ("budget_tokens",), "adaptive": (), "between_tools": ()}

    budget_tokens: TokenCount | None = None
    display: str = "summarized"


class Format(Tagged):
    NEEDS = {"json_schema": ("schema_",)}

    schema_: JsonObject = Field({}, alias="schema")


class OutputConfig(Fields):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    format: Format | None = None


class Thread(Fields):
    type: str


class CountRequest(SamplingFields):
    model: ModelName = ""
    messages: list[Turn] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    system: Texts = []
    tools: list[ClientTool] = Field([], max_length=MAX_TOOLS)
    tool_choice: ToolChoice = ToolChoice(type="auto")
    thinking: Thinking = Thinking(type="disabled")
    output_config: OutputConfig = OutputConfig()
    output_format: Format | None = Field(None, description="The older place of output_config.format.")
    chat_template_kwargs: JsonObject = {}
    thread: Thread | None = Field(None, description="No thread is kept, so none can be continued.")


_EXAMPLE: JsonObject = {
    "model": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "max_tokens": 256,
    "messages": [{"role": "user", "content": "Hello"}],
}


class MessagesRequest(CountRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    max_tokens: CountOrAll
    stream: bool = False
    stop: Stops = Field([], alias="stop_sequences")
    n: Integer = Field(1, ge=1, le=1)
