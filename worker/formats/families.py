"""How each family of models writes a reply. One row drives grammar, parser and history fixes.

Fields named `*_pattern` are regular expressions that Python and llguidance both read. They widen the
literal field of the same name, which stays the form that is written into prompts.
"""

from dataclasses import dataclass, replace
from typing import Literal

from shared.errors import StartupError

NAME = "@NAME@"
SPACE = r"[ \t\n]{0,40}"


@dataclass(frozen=True)
class Tags:
    """Arguments as `key_open KEY key_close VALUE value_close`, with strings unquoted and unescaped."""

    key_open: str
    key_close: str
    value_close: str


@dataclass(frozen=True)
class Quotes:
    """Arguments as JSON with bare, sorted keys, and unescaped strings between two `quote` delimiters."""

    quote: str


@dataclass(frozen=True)
class Calls:
    """A reply's calls are `open CALL (between CALL)* close`, and a CALL is `head ARGUMENTS tail`."""

    trigger: str
    """The delimiter that ends free text."""
    head: str
    tail: str = ""
    open: str = ""
    between: str | None = ""
    """None where a turn holds one call."""
    close: str = ""
    arguments: Tags | Quotes | None = None
    """None is JSON."""
    open_pattern: str = ""
    head_pattern: str = ""
    tail_pattern: str = ""
    bare: bool = False
    """A head at the start of the answer opens a call without the trigger."""
    any_spacing: bool = False
    """The model was trained on JSON in several layouts, so none is forced on it."""
    may_be_empty: bool = False
    """`open close` is how the model says that it needs no tool."""


@dataclass(frozen=True)
class Thinking:
    open: str
    close: str
    key: str | None = "reasoning_content"
    """Where the template looks for earlier reasoning. None puts it into the content."""


@dataclass(frozen=True)
class Channels:
    """Every section of a reply, the answer too, begins with `start` and a header, and ends with `end`."""

    start: str
    end: str
    answer: str
    answer_pattern: str
    preamble: str
    """The header of text that announces a call."""


@dataclass(frozen=True)
class Family:
    name: str
    signs: tuple[str, ...]
    """A template that holds all of these belongs to the family. The first row that fits wins."""
    calls: Calls
    delimiters: tuple[str, ...]
    """The strings that frame calls and channels. `thinking` adds its own. Free text never holds one."""
    thinking: Thinking | None = None
    channels: Channels | None = None
    ends: tuple[str, ...] = ()
    """End tokens that a model file may fail to list."""
    tools_prompt: Literal["template", "plain", "smollm2"] = "template"
    """Who describes the tools and writes earlier calls: the template, or one of our prompts."""
    alternates: bool = False
    """The template wants user and assistant to take turns."""
    user_first: bool = False
    text_apart: bool = False
    """The template drops or misplaces text beside a call."""
    system_in_user: bool = False
    """The template keeps a system message only while a user's is the last."""
    short_ids: bool = False
    """The template takes only call ids of nine letters and digits."""
    sketches_tools: bool = False
    """The template shows only the simplest schemas in full."""
    repairs: tuple[tuple[str, str], ...] = ()
    """Replacements in the rendered prompt. Users' text is escaped, so they cannot match it."""


_THINK = Thinking("<think>", "</think>")
_TOOL_CALL = ("<tool_call>", "</tool_call>")
_HERMES = Calls(
    trigger="<tool_call>",
    head=f'<tool_call>\n{{"name": "{NAME}", "arguments": ',
    tail="}\n</tool_call>",
    between="\n",
)
_QWEN_XML = Calls(
    trigger="<tool_call>",
    head=f"<tool_call>\n<function={NAME}>\n",
    tail="</function>\n</tool_call>",
    between="\n",
    arguments=Tags("<parameter=", ">\n", "\n</parameter>\n"),
)
_JSON_HEAD = f'{{"name": "{NAME}", "arguments": '
_HARMONY_TYPE = r"( ?<\|constrain\|>json| json)?<\|message\|>"
_HARMONY_CHANNEL = r"<\|channel\|>(commentary|analysis)"
_GENERIC = Family("generic", (), _HERMES, _TOOL_CALL, tools_prompt="plain", alternates=True)

FAMILIES = (
    Family(
        "gpt-oss",
        signs=("<|channel|>", "<|message|>", "<|start|>"),
        calls=Calls(
            trigger="",
            head=f" to=functions.{NAME}<|channel|>commentary json<|message|>",
            head_pattern=rf"( to=functions\.{NAME}{_HARMONY_CHANNEL}|{_HARMONY_CHANNEL} to=functions\.{NAME})"
            + _HARMONY_TYPE,
            between=None,
            bare=True,
            any_spacing=True,
        ),
        delimiters=("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"),
        thinking=Thinking("<|channel|>analysis<|message|>", "<|end|>", key="thinking"),
        channels=Channels(
            start="<|start|>assistant",
            end="<|end|>",
            answer="<|channel|>final<|message|>",
            answer_pattern=r"<\|channel\|>final" + _HARMONY_TYPE,
            preamble="<|channel|>commentary<|message|>",
        ),
        ends=("<|return|>", "<|call|>"),
        text_apart=True,
        sketches_tools=True,
    ),
    Family(
        "llama-3.1",
        signs=("<|start_header_id|>", "ipython"),
        calls=Calls(
            trigger="<|python_tag|>",
            open_pattern=r"(<\|python_tag\|>)?",
            head=f'{{"name": "{NAME}", "parameters": ',
            head_pattern=rf'\{{{SPACE}("type": ?"function",{SPACE})?"name": ?"{NAME}",{SPACE}"parameters":',
            tail="}",
            tail_pattern=SPACE + r"\}",
            between=None,
            bare=True,
            any_spacing=True,
        ),
        delimiters=("<|python_tag|>",),
        ends=("<|eot_id|>", "<|eom_id|>"),
        user_first=True,
        text_apart=True,
    ),
    Family(
        "gemma-4",
        signs=("<|turn>", "<|tool_call>"),
        calls=Calls(
            trigger="<|tool_call>",
            head=f"<|tool_call>call:{NAME}",
            tail="<tool_call|>",
            arguments=Quotes('<|"|>'),
        ),
        delimiters=("<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>"),
        thinking=Thinking("<|channel>thought\n", "<channel|>"),
        ends=("<turn|>", "<|tool_response>"),
        text_apart=True,
        sketches_tools=True,
        repairs=(
            ("<turn|>\n<|tool_call>", "<|tool_call>"),
            ("<turn|>\n<|channel>", "<|channel>"),
            ("<tool_response|><|turn>", "<tool_response|><turn|>\n<|turn>"),
        ),
    ),
    replace(_GENERIC, name="gemma-3", signs=("<start_of_turn>",), ends=("<end_of_turn>",)),
    Family(
        "glm-4.5",
        signs=("<arg_key>", "<|observation|>"),
        calls=Calls(
            trigger="<tool_call>",
            head=f"<tool_call>{NAME}\n",
            tail="</tool_call>",
            between="\n",
            arguments=Tags("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n"),
        ),
        delimiters=(*_TOOL_CALL, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
        thinking=_THINK,
        ends=("<|user|>", "<|observation|>"),
    ),
    Family(
        "qwen3.5", ("<tool_call>", "<function=", "<think>"), _QWEN_XML, _TOOL_CALL, _THINK, user_first=True
    ),
    Family("qwen3-coder", ("<tool_call>", "<function="), _QWEN_XML, _TOOL_CALL),
    Family("qwen3", ("<tool_call>", "<tools>", "</think>"), _HERMES, _TOOL_CALL, _THINK),
    Family("qwen2.5", ("<tool_call>", "<tools>"), _HERMES, _TOOL_CALL),
    Family(
        "ministral-3",
        signs=("[TOOL_CALLS]", "[ARGS]"),
        calls=Calls(trigger="[TOOL_CALLS]", head=f"[TOOL_CALLS]{NAME}[ARGS]"),
        delimiters=("[TOOL_CALLS]", "[ARGS]"),
        thinking=Thinking("[THINK]", "[/THINK]", key=None),
        alternates=True,
        short_ids=True,
        repairs=(("[INST][/INST]", ""),),
    ),
    Family(
        "mistral-nemo",
        signs=("[TOOL_CALLS]", "[AVAILABLE_TOOLS]"),
        calls=Calls(
            trigger="[TOOL_CALLS]",
            open="[TOOL_CALLS][",
            head=_JSON_HEAD,
            tail="}",
            tail_pattern=r'(, "id": "[0-9A-Za-z]{9}")?\}',
            between=", ",
            close="]",
        ),
        delimiters=("[TOOL_CALLS]",),
        alternates=True,
        text_apart=True,
        system_in_user=True,
        short_ids=True,
        repairs=(("[INST][/INST]", ""), ("</s>[TOOL_CALLS]", "[TOOL_CALLS]")),
    ),
    Family(
        "deepseek-r1-distill",
        signs=("<｜tool▁calls▁begin｜>", "```json", "</think>"),
        calls=Calls(
            trigger="<｜tool▁calls▁begin｜>",
            open="<｜tool▁calls▁begin｜>",
            head=f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{NAME}\n```json\n",
            tail="\n```<｜tool▁call▁end｜>",
            between="\n",
            close="<｜tool▁calls▁end｜>",
        ),
        delimiters=tuple(
            f"<｜tool▁{part}｜>" for part in ("calls▁begin", "call▁begin", "sep", "call▁end", "calls▁end")
        ),
        thinking=_THINK,
        tools_prompt="plain",
    ),
    Family(
        "smollm2",
        signs=("named SmolLM, trained by Hugging Face<|im_end|>",),
        calls=Calls(
            trigger="<tool_call>",
            open="<tool_call>[",
            head=_JSON_HEAD,
            tail="}",
            between=", ",
            close="]</tool_call>",
            may_be_empty=True,
        ),
        delimiters=_TOOL_CALL,
        tools_prompt="smollm2",
    ),
    replace(_GENERIC, name="generic-thinking", signs=("think>",), thinking=_THINK),
    _GENERIC,
)


def find_family(template: str, name: str | None = None) -> Family:
    for family in FAMILIES:
        if family.name == name or (name is None and all(sign in template for sign in family.signs)):
            return family
    known = ", ".join(sorted(family.name for family in FAMILIES))
    raise StartupError(f"There is no model family {name!r}. The families are {known}.")
