"""From a Chat Completions request to a job."""

from typing import Literal

from api.dialects.chat.render import ChatRenderer
from api.dialects.chat.request import (
    ChatMessage,
    ChatRequest,
    MessageCall,
    NamedTool,
    ToolChoice,
)
from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.request.content import newest_user_turn, own_words, system_text
from api.dialects.common.request.custom_tools import as_arguments, custom_tool
from api.dialects.common.request.fields import as_effort
from api.dialects.common.request.media import Media
from api.dialects.common.request.origin import Origin
from api.dialects.common.request.response_format import format_constraint
from api.dialects.common.request.tools import Function, Toolbox, ToolPolicy, function_tool
from api.dialects.common.request.unsupported import UNSUPPORTED
from api.http.errors import refuse
from api.http.resources import off_event_loop
from shared.protocol.job import Chat, Message, ReasoningEffort, Sampling, Tool, ToolCall

_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


async def translate(request: ChatRequest, origin: Origin) -> PreparedRequest:
    toolbox, media = Toolbox(origin.ignored), origin.media(request.model)
    job = origin.job(
        request.model,
        await off_event_loop(lambda: to_chat(request, toolbox, media)),
        to_sampling(request),
        request.retention,
        given=request.model_fields_set,
    )
    constraint = request.constraint(format_constraint(request.response_format))
    renderer = ChatRenderer(
        job,
        {name for name, form in toolbox.forms.items() if form.kind == "custom"},
        include_usage=request.stream_options.include_usage,
        old_functions=bool(request.functions),
    )
    return PreparedRequest(
        job,
        renderer,
        request.prompt_cache_key,
        constraint.params,
        schemas=toolbox.schemas(constraint),
        media=media,
    )


def to_sampling(request: ChatRequest) -> Sampling:
    max_tokens = request.max_completion_tokens or request.max_tokens
    if request.top_logprobs and not request.logprobs:
        raise refuse("top_logprobs", "needs logprobs to be true")
    return request.sampling(max_tokens, request.top_logprobs if request.logprobs else None)


def to_chat(request: ChatRequest, toolbox: Toolbox, media: Media) -> Chat:
    """Fills the toolbox, which is empty before."""
    implied = {"add_generation_prompt": (True, False)} if request.continue_final_message else {}
    request.check_extras({**UNSUPPORTED, **implied})
    _declare_tools(request, toolbox)
    policy = _tool_policy(request, toolbox)
    constraint = request.constraint(format_constraint(request.response_format))
    if request.continue_final_message and request.messages[-1].role != "assistant":
        raise refuse("continue_final_message", "needs the last message to be an assistant's")
    return Chat(
        kind="chat",
        messages=media.placed(_messages(request.messages, media)),
        tools=toolbox.tools,
        tool_choice=policy.mode,
        allowed_tools=policy.allowed,
        parallel_calls=request.parallel_tool_calls and not policy.is_single_call and not request.functions,
        answer_schema=constraint.schema,
        answer_grammar=constraint.grammar,
        reasoning_effort=_effort(request),
        reasoning_budget=request.thinking_token_budget,
        template_kwargs=request.chat_template_kwargs,
        continue_final=request.continue_final_message,
        prediction="".join(part.text for part in request.prediction.content),
    )


def _effort(request: ChatRequest) -> ReasoningEffort | None:
    given = (request.reasoning_effort, request.reasoning.effort, request.reasoning.enabled, request.think)
    return as_effort(next((value for value in given if value is not None), None))


def _messages(messages: list[ChatMessage], media: Media) -> list[Message]:
    """Every call gets an id, and every result the id of its call, which the old `functions` form lacks."""
    result: list[Message] = []
    unanswered: dict[str, str] = {}
    newest = newest_user_turn([_ROLES[message.role] for message in messages])
    for index, message in enumerate(messages):
        old_form = [MessageCall(function=message.function_call)] if message.function_call else []
        calls = [_call(call, f"call_{index}_{n}") for n, call in enumerate(message.tool_calls or old_form)]
        role, call_id = _ROLES[message.role], None
        if role == "assistant":
            unanswered = {call.id: call.name for call in calls}
        elif role == "tool":
            named = (call for call, name in unanswered.items() if name == message.name)
            call_id = message.tool_call_id or next(named, None) or next(iter(unanswered), None)
            unanswered.pop(call_id or "", None)
        content = _content(message, media, f"messages[{index}]" if index == newest else None)
        reasoning = message.reasoning_content or message.reasoning
        result.append(
            Message(
                role=role,
                content=content,
                reasoning=reasoning,
                calls=calls,
                call_id=call_id,
                name=message.name,
            )
        )
    return result


def _content(message: ChatMessage, media: Media, refused_as: str | None) -> str:
    parts = own_words(message.content, media.ignored) if message.role == "assistant" else message.content
    texts = [
        media.text_for(part.type, part.picture, refused_as and f"{refused_as}.content[{index}]")
        if part.is_media
        else part.text or part.refusal
        for index, part in enumerate(parts)
    ]
    return system_text(texts) if _ROLES[message.role] == "system" else "\n".join(texts) or message.refusal


def _call(call: MessageCall, default_id: str) -> ToolCall:
    name = arguments = ""
    if call.custom:
        name, arguments = call.custom.name, as_arguments(call.custom.input)
    elif call.function:
        name, arguments = call.function.name, call.function.arguments
    return ToolCall(id=call.id or default_id, name=name, arguments=arguments)


def _declare_tools(request: ChatRequest, toolbox: Toolbox) -> None:
    if request.functions and request.tools:
        raise refuse("functions", "cannot be sent together with tools")
    for index, function in enumerate(request.functions):
        toolbox.add(_tool(function), f"functions[{index}].parameters")
    for index, tool in enumerate(request.tools):
        if tool.function:
            toolbox.add(_tool(tool.function), f"tools[{index}].function.parameters")
        elif custom := tool.custom:
            declared = custom_tool(custom.name, custom.description, custom.format.grammar)
            toolbox.add(declared, f"tools[{index}].custom", kind="custom")
        else:
            toolbox.leave_out(tool.type, f"tools[{index}]")


def _tool(function: Function) -> Tool:
    return function_tool(function.name, function.description, function.parameters, strict=function.strict)


def _tool_policy(request: ChatRequest, toolbox: Toolbox) -> ToolPolicy:
    choice = request.tool_choice or request.function_call or ToolChoice(type="auto")
    subset = choice.allowed_tools
    return toolbox.policy(
        choice.type,
        name=_name(choice),
        allowed=[_name(tool) for tool in subset.tools if not tool.is_foreign] if subset else [],
        allowed_mode=subset.mode if subset else "auto",
        param="tool_choice" if request.tool_choice else "function_call",
    )


def _name(choice: ToolChoice | NamedTool) -> str:
    named = choice.function or choice.custom
    return named.name if named else ""
