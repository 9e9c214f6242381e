"""A chat's prompt, and the phase in which the model's reply starts."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from shared.errors import RelayError
from shared.protocol.job import Chat, JsonObject, Message, Tool
from worker.formats.families import Family
from worker.formats.prompt import instructions
from worker.formats.prompt.deferred import with_loaded_tools
from worker.formats.prompt.history import Escape, escape_json, shape_history
from worker.formats.prompt.pictures import Pictures, encode_marked, with_marks
from worker.formats.prompt.template import Template, TemplateFailed
from worker.formats.reply_format import Phase
from worker.formats.vocabulary import Vocabulary

_RESERVED = frozenset(
    {"messages", "tools", "custom_tools", "builtin_tools", "add_generation_prompt"}
    | {"bos_token", "eos_token", "raise_exception", "strftime_now"}
)
_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high"}
_SKETCHED_KEYWORDS = frozenset({"type", "description", "title", "default", "enum"})
_SKETCHED_TYPES = ("string", "integer", "number", "boolean")
_NAMES_GEMMA_DROPS = frozenset({"description", "type", "properties", "required", "nullable"})


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    phase: Phase
    may_think: bool
    spaced: bool
    """The prompt ends in whitespace, so the reply needs no leading whitespace."""


def build_prompt(
    chat: Chat,
    created: int,
    family: Family,
    template: Template,
    vocabulary: Vocabulary,
    pictures: Pictures,
    kept_for: str | None,
) -> Prompt:
    text = render_chat(with_marks(chat, pictures), created, family, template, vocabulary.escape)
    final = chat.messages[-1] if chat.continue_final else None
    options = _options(chat, family, vocabulary.escape)
    text, phase, may_think = settle_thinking(text, family, wanted=options.get("enable_thinking") is not False)
    if final and (final.content or (final.reasoning and family.thinking)):
        text, phase = _continue(text, phase, final, family, vocabulary.escape)
    tokens = vocabulary.with_one_bos(encode_marked(text, chat, pictures, vocabulary, kept_for))
    return Prompt(tokens, phase, may_think and phase is Phase.GAP, text[-1:].isspace())


def render_chat(chat: Chat, created: int, family: Family, template: Template, escape: Escape) -> str:
    """The chat up to its generation prompt, without a message that is to be continued."""
    # A model that sees tools and is barred from calling them writes the call out in prose.
    offered = [] if chat.tool_choice == "none" else chat.tools
    at_top = [tool for tool in offered if not tool.deferred]
    messages = chat.messages[:-1] if chat.continue_final else chat.messages
    messages = with_loaded_tools(messages, offered, partial(_describe_loaded, family, is_first=not at_top))

    def render(*, barest: bool) -> str:
        tools, notes = _tools_and_notes(chat, at_top, family, escape, barest=barest)
        history = shape_history(messages, notes, family, template, escape)
        return template.render(history, tools, _options(chat, family, escape), created)

    try:
        text = render(barest=False)
    except TemplateFailed:
        # Templates that walk a schema crash on shapes that their authors did not think of.
        if not at_top or family.tools_prompt != "template":
            raise
        text = render(barest=True)
    for old, new in family.repairs:
        text = text.replace(old, new)
    return text


def _options(chat: Chat, family: Family, escape: Escape) -> JsonObject:
    if taken := sorted(_RESERVED & chat.template_kwargs.keys()):
        raise RelayError(400, f"chat_template_kwargs cannot set {taken[0]!r}.", param="chat_template_kwargs")
    options: JsonObject = escape_json(chat.template_kwargs, escape)
    if effort := chat.reasoning_effort:
        options.setdefault("enable_thinking", True)
        if (level := _EFFORTS.get(effort, effort)) in family.efforts:
            options["reasoning_effort"] = level
    if chat.reasoning_effort == "none" or chat.reasoning_budget == 0:
        options["enable_thinking"] = False
    elif chat.reasoning_budget:
        options.setdefault("enable_thinking", True)
    return options


def _tools_and_notes(
    chat: Chat, shown: list[Tool], family: Family, escape: Escape, *, barest: bool
) -> tuple[list[JsonObject], list[str]]:
    """The template's `tools`, and what the system message must add."""
    native = family.tools_prompt == "template"
    sketched = native and family.sketches_tools
    tools = [escape_json(_declare(tool, sketched=sketched, barest=barest), escape) for tool in shown]
    notes = [instructions.describe_tools(family, tools)] if tools and not native else []
    if chat.answer_schema is not None and chat.tool_choice != "required":
        notes.append(escape(instructions.describe_answer(chat.answer_schema, beside_tools=bool(tools))))
    return tools if native else [], notes


def _describe_loaded(family: Family, tools: list[Tool], *, is_first: bool) -> str:
    """`is_first` says that the top of the prompt has no tools, and so does not say how to call one."""
    declared = [_declare(tool, sketched=False) for tool in tools]
    if is_first:
        return instructions.describe_tools(family, declared)
    return instructions.describe_more_tools(declared)


def _declare(tool: Tool, *, sketched: bool, barest: bool = False) -> JsonObject:
    description, parameters = tool.description, tool.parameters
    if tool.input_grammar:
        description = f"{description}\n{instructions.describe_input(tool.input_grammar)}".lstrip()
    if barest or (sketched and not _is_simple(parameters)):
        description += (
            f" Its arguments fit this JSON schema: {instructions.dump(instructions.brief(parameters))}"
        )
        parameters = _outline({} if barest else parameters)
    function = {"name": tool.name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def _is_simple(parameters: JsonObject) -> bool:
    properties = parameters.get("properties", {})
    return (
        isinstance(properties, dict)
        and not parameters.keys() & {"$ref", "anyOf", "oneOf", "allOf"}
        and not properties.keys() & _NAMES_GEMMA_DROPS
        and all(map(_is_simple_property, properties.values()))
    )


def _is_simple_property(schema: Any) -> bool:
    if not isinstance(schema, dict) or not isinstance(schema.get("description", ""), str):
        return False
    if schema.get("type") == "array":
        is_plain = schema.keys() <= {"type", "description", "title", "items"}
        return is_plain and _is_simple_property(schema.get("items"))
    if not schema.keys() <= _SKETCHED_KEYWORDS or schema.get("type") not in _SKETCHED_TYPES:
        return False
    if "enum" in schema:
        return schema["type"] == "string" and isinstance(schema.get("default", ""), str)
    return True


def _outline(parameters: JsonObject) -> JsonObject:
    """Names and types only: the description holds the full schema, on which the template may crash."""
    properties, required = parameters.get("properties"), parameters.get("required")
    outlined = {
        name: {"type": part["type"]} if isinstance(part, dict) and isinstance(part.get("type"), str) else {}
        for name, part in (properties.items() if isinstance(properties, dict) else ())
    }
    return {
        "type": "object",
        "properties": outlined,
        "required": required if isinstance(required, list) else [],
    }


def settle_thinking(text: str, family: Family, *, wanted: bool) -> tuple[str, Phase, bool]:
    """Find whether the template opened the reasoning, and close it if the request turned thinking off.

    Returns the prompt, the phase in which the reply starts, and whether the model may still start to think.
    """
    thinking, channels = family.thinking, family.channels
    if channels and text.endswith(channels.answer):
        return text.removesuffix(channels.answer), Phase.GAP, False  # Calls must still be able to come.
    if thinking is None:
        return text, Phase.GAP, False
    tail = text[-200:].rstrip()
    if not tail.endswith(thinking.open.rstrip()):
        return text, Phase.GAP, wanted and not tail.endswith(thinking.close)
    if wanted:
        return text, Phase.REASONING, False
    closed = thinking.close + channels.start if channels else f"\n{thinking.close}\n\n"
    return text + closed, Phase.GAP, False


def _continue(text: str, phase: Phase, final: Message, family: Family, escape: Escape) -> tuple[str, Phase]:
    thinking, channels = family.thinking, family.channels
    if thinking and final.reasoning:
        text += ("" if phase is Phase.REASONING else thinking.open) + escape(final.reasoning)
        phase = Phase.REASONING
    if thinking and phase is Phase.REASONING:
        if not final.content:
            return text, phase
        text += thinking.close + (channels.start if channels else "\n\n")
    return text + (channels.answer if channels else "") + escape(final.content), Phase.TEXT
