"""From a Chat Completions request to a job."""

from typing import Literal

from api.dialects.chat.render import ChatRenderer
from api.dialects.chat.request import ChatMessage, ChatRequest, JsonSchemaFormat, MessageCall, ResponseFormat
from api.dialects.common.origin import Origin
from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.tools import ToolPolicy, check_schemas, described, to_tools, tool_policy
from api.dialects.common.unsupported import UNSUPPORTED
from api.http.errors import refuse
from shared.protocol.job import Chat, JsonObject, Message, Sampling, Tool, ToolCall

_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


async def translate(request: ChatRequest, origin: Origin) -> PreparedRequest:
    chat = to_chat(request)
    job = origin.job(request.model, chat, to_sampling(request), request.retention)
    tool_param = "functions[{}].parameters" if request.functions else "tools[{}].function.parameters"
    await check_schemas(chat, answer_param="response_format", tool_param=tool_param)
    renderer = ChatRenderer(
        job, include_usage=request.stream_options.include_usage, old_functions=bool(request.functions)
    )
    return PreparedRequest(job, renderer, request.prompt_cache_key)


def to_sampling(request: ChatRequest) -> Sampling:
    max_tokens = request.max_completion_tokens or request.max_tokens
    if request.top_logprobs and not request.logprobs:
        raise refuse("top_logprobs", "needs logprobs to be true")
    return request.sampling(max_tokens, request.top_logprobs if request.logprobs else None)


def to_chat(request: ChatRequest) -> Chat:
    implied = {"add_generation_prompt": (True, False)} if request.continue_final_message else {}
    request.check_extras({**UNSUPPORTED, **implied})
    tools = _tools(request)
    policy = _tool_policy(request, tools)
    if request.continue_final_message and request.messages[-1].role != "assistant":
        raise refuse("continue_final_message", "needs the last message to be an assistant's")
    return Chat(
        kind="chat",
        messages=_messages(request.messages),
        tools=tools,
        tool_choice=policy.mode,
        allowed_tools=policy.allowed,
        parallel_calls=request.parallel_tool_calls and not policy.is_single_call and not request.functions,
        answer_schema=_answer_schema(request.response_format),
        reasoning_effort="xhigh" if request.reasoning_effort == "max" else request.reasoning_effort,
        reasoning_budget=request.thinking_token_budget,
        template_kwargs=request.chat_template_kwargs,
        continue_final=request.continue_final_message,
        prediction="".join(part.text for part in request.prediction.content),
    )


def _messages(messages: list[ChatMessage]) -> list[Message]:
    """Every call gets an id, and every result the id of its call, which the old `functions` form lacks."""
    result: list[Message] = []
    unanswered: dict[str, str] = {}
    for index, message in enumerate(messages):
        old_form = [MessageCall(function=message.function_call)] if message.function_call else []
        calls = [
            ToolCall(
                id=call.id or f"call_{index}_{n}", name=call.function.name, arguments=call.function.arguments
            )
            for n, call in enumerate(message.tool_calls or old_form)
        ]
        role, call_id = _ROLES[message.role], None
        if role == "assistant":
            unanswered = {call.id: call.name for call in calls}
        elif role == "tool":
            named = (call for call, name in unanswered.items() if name == message.name)
            call_id = message.tool_call_id or next(named, None) or next(iter(unanswered), None)
            unanswered.pop(call_id or "", None)
        content = "\n".join(part.text or part.refusal for part in message.content) or message.refusal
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


def _tools(request: ChatRequest) -> list[Tool]:
    if request.functions and request.tools:
        raise refuse("functions", "cannot be sent together with tools")
    if request.functions:
        return to_tools(request.functions, "functions")
    return to_tools([tool.function for tool in request.tools])


def _tool_policy(request: ChatRequest, tools: list[Tool]) -> ToolPolicy:
    choice = request.tool_choice or request.function_call
    if choice is None:
        return ToolPolicy("auto")
    subset = choice.allowed_tools
    return tool_policy(
        choice.type,
        tools,
        name=choice.function.name if choice.function else "",
        allowed=[tool.function.name for tool in subset.tools] if subset else [],
        allowed_mode=subset.mode if subset else "auto",
        param="tool_choice" if request.tool_choice else "function_call",
    )


def _answer_schema(form: ResponseFormat | None) -> JsonObject | None:
    if form is None or form.type == "text":
        return None
    inner = form.json_schema or JsonSchemaFormat()
    schema = form.schema_ if inner.schema_ is None else inner.schema_
    return described({"type": "object"} if schema is None else schema, inner.description)
