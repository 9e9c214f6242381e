"""The families that have names.

A row with `signs` knows more than its template can tell: other forms that the model writes, or faults
to repair. A row without is only for `--family`, since its templates are derived like any other.
"""

from dataclasses import replace

from shared.errors import StartupError
from worker.formats.families import NAME, SPACE, Calls, Channels, Family, Quotes, Tags, Thinking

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
_HARMONY_TYPE = r"( ?<\|constrain\|> ?json| json)?<\|message\|>"
_HARMONY_CHANNEL = r"<\|channel\|>(commentary|analysis)"
GENERIC = Family("generic", (), _HERMES, _TOOL_CALL, tools_prompt="plain", alternates=True)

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
            answer="<|channel|>final<|message|>",
            answer_pattern=r"<\|channel\|>final" + _HARMONY_TYPE,
            preamble="<|channel|>commentary<|message|>",
            end="<|end|>",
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
    replace(GENERIC, name="gemma-3", signs=("<start_of_turn>",), ends=("<end_of_turn>",)),
    Family(
        "glm-4.5",
        signs=(),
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
    Family("qwen3.5", (), _QWEN_XML, _TOOL_CALL, _THINK, user_first=True),
    Family("qwen3-coder", (), _QWEN_XML, _TOOL_CALL),
    Family("qwen3", (), _HERMES, _TOOL_CALL, _THINK),
    Family("qwen2.5", (), _HERMES, _TOOL_CALL),
    Family(
        "ministral-3",
        signs=("[TOOL_CALLS]", "[ARGS]"),
        calls=Calls(trigger="[TOOL_CALLS]", head=f"[TOOL_CALLS]{NAME}[ARGS]"),
        delimiters=("[TOOL_CALLS]", "[ARGS]"),
        thinking=Thinking("[THINK]", "[/THINK]", key=None),
        alternates=True,
        ids="short",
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
        ids="short",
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
    replace(GENERIC, name="generic-thinking", thinking=_THINK),
    GENERIC,
)


def named_family(name: str) -> Family:
    for family in FAMILIES:
        if family.name == name:
            return family
    known = ", ".join(sorted(family.name for family in FAMILIES))
    raise StartupError(f"There is no model family {name!r}. The families are {known}.")
