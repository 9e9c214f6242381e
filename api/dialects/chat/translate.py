"""From a Chat Completions request to a job."""

from typing import Literal

from api.dialects.chat.render import ChatDialect
from api.dialects.chat.request import ChatMessage, ChatRequest, JsonSchemaFormat, MessageCall, ResponseFormat
from api.dialects.common.fields import UNSUPPORTED, Origin, refuse
from api.dialects.common.reply import Order
from api.dialects.common.tools import check_callable, check_schemas, described, to_tools
from shared.protocol.job import Chat, JsonObject, Message, Sampling, Tool, ToolCall

_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


async def order_chat(request: ChatRequest, origin: Origin) -> Order:
    chat = to_chat(request)
    job = origin.job(request.model, chat, to_sampling(request))
    tool_param = "functions[{}].parameters" if request.functions else "tools[{}].function.parameters"
    await check_schemas(chat, answer_param="response_format", tool_param=tool_param)
    dialect = ChatDialect(
        job, include_usage=request.stream_options.include_usage, old_functions=bool(request.functions)
    )
    return Order(job, dialect, request.prompt_cache_key)


def to_sampling(request: ChatRequest) -> Sampling:
    max_tokens = request.max_completion_tokens or request.max_tokens
    if request.top_logprobs and not request.logprobs:
        raise refuse("top_logprobs", "needs logprobs to be true")
    return request.sampling(max_tokens, request.top_logprobs if request.logprobs else None)


def to_chat(request: ChatRequest) -> Chat:
    implied = {"add_generation_prompt": (True, False)} if request.continue_final_message else {}
    request.check_extras({**UNSUPPORTED, **implied})
    tools = _tools(request)
    mode, allowed, is_named = _choice(request, tools)
    if request.continue_final_message and request.messages[-1].role != "assistant":
        raise refuse("continue_final_message", "needs the last message to be an assistant's")
    return Chat(
        kind="chat",
        messages=_messages(request.messages),
        tools=tools,
        tool_choice=mode,
        allowed_tools=allowed,
        parallel_calls=request.parallel_tool_calls and not is_named and not request.functions,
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


def _choice(
    request: ChatRequest, tools: list[Tool]
) -> tuple[Literal["auto", "none", "required"], list[str] | None, bool]:
    """The mode, the tools that it is limited to, and whether it names exactly one call."""
    param = "tool_choice" if request.tool_choice else "function_call"
    choice = request.tool_choice or request.function_call
    if choice is None or choice.type == "auto":
        return "auto", None, False
    if choice.type == "none":
        return "none", None, False
    mode: Literal["auto", "required"] = "required"
    names = None
    if choice.type == "function" and choice.function:
        names = [choice.function.name]
    elif choice.type == "allowed_tools" and choice.allowed_tools:
        mode = choice.allowed_tools.mode
        names = [tool.function.name for tool in choice.allowed_tools.tools]
    check_callable(names, tools, param)
    return mode, names, choice.type == "function"


def _answer_schema(form: ResponseFormat | None) -> JsonObject | None:
    if form is None or form.type == "text":
        return None
    inner = form.json_schema or JsonSchemaFormat()
    schema = form.schema_ if inner.schema_ is None else inner.schema_
    return described({"type": "object"} if schema is None else schema, inner.description)
