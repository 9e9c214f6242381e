"""From a Messages request to a job."""

import json
from itertools import groupby

from api.dialects.common.content import without_billing_line
from api.dialects.common.origin import Origin
from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.tools import Function, check_schemas, to_tools, tool_policy
from api.dialects.common.unsupported import UNSUPPORTED
from api.dialects.messages.render import MessagesRenderer
from api.dialects.messages.request import Block, CountRequest, MessagesRequest, TextBlock
from api.http.errors import refuse
from shared.protocol.job import Chat, Message, ReasoningEffort, ToolCall

_UNSUPPORTED = {**UNSUPPORTED, "container": (), "mcp_servers": ([],)}
_OPENAI_CHOICES = {"auto": "auto", "none": "none", "any": "required", "tool": "function"}


async def translate(request: MessagesRequest, origin: Origin) -> PreparedRequest:
    job = origin.job(
        request.model, await to_chat(request), request.sampling(request.max_tokens, None), request.retention
    )
    return PreparedRequest(job, MessagesRenderer(job, shows_thinking=request.thinking.display != "omitted"))


async def to_chat(request: CountRequest) -> Chat:
    request.check_extras(_UNSUPPORTED)
    choice, form = request.tool_choice, request.output_config.format or request.output_format
    tools = to_tools(
        [
            Function(name=t.name, description=t.description, parameters=t.input_schema, strict=t.strict)
            for t in request.tools
        ]
    )
    policy = tool_policy(_OPENAI_CHOICES[choice.type], tools, name=choice.name)
    messages = _messages(request)
    chat = Chat(
        kind="chat",
        messages=messages,
        tools=tools,
        tool_choice=policy.mode,
        allowed_tools=policy.allowed,
        parallel_calls=not choice.disable_parallel_tool_use and not policy.is_single_call,
        answer_schema=form.schema_ if form else None,
        reasoning_effort=_effort(request),
        reasoning_budget=request.thinking.budget_tokens if request.thinking.type == "enabled" else None,
        template_kwargs=request.chat_template_kwargs,
        continue_final=messages[-1].role == "assistant",
    )
    if chat.continue_final and messages[-1].calls:
        raise refuse("messages", "the last tool_use has no tool_result after it")
    await check_schemas(chat, answer_param="output_config.format.schema", tool_param="tools[{}].input_schema")
    return chat


def _effort(request: CountRequest) -> ReasoningEffort | None:
    """Thinking is off unless it is asked for: Anthropic's clients expect text in the first block."""
    if request.thinking.type == "disabled":
        return "none"
    effort = request.output_config.effort or ("medium" if request.thinking.type == "adaptive" else None)
    return "xhigh" if effort == "max" else effort


def _messages(request: CountRequest) -> list[Message]:
    system = "\n".join(filter(None, (without_billing_line(block.text) for block in request.system)))
    messages = [Message(role="system", content=system)] if system else []
    for role, turns in groupby(request.messages, key=lambda turn: turn.role):
        blocks = [block for turn in turns for block in turn.content]
        results = [_result(block) for block in blocks if block.type == "tool_result"]
        said = Message(
            role=role,
            content=_text([block for block in blocks if block.type == "text"]),
            reasoning="\n\n".join(block.thinking for block in blocks if block.thinking),
            calls=[_call(block) for block in blocks if block.type == "tool_use"],
        )
        messages += results
        if said.content or not results:
            messages.append(said)
    return messages


def _call(block: Block) -> ToolCall:
    return ToolCall(id=block.id, name=block.name, arguments=json.dumps(block.input, ensure_ascii=False))


def _result(block: Block) -> Message:
    # Chat templates have no flag for a tool that failed.
    lead = "Error: " if block.is_error else ""
    return Message(role="tool", content=lead + _text(block.content), call_id=block.tool_use_id)


def _text(blocks: list[TextBlock] | list[Block]) -> str:
    return "\n".join(block.text for block in blocks)
