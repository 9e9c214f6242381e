"""From a Chat Completions request to a job's task and sampling."""

from typing import Literal

from api.chat.request import REFUSED, ChatMessage, ChatRequest, Function, MessageCall, ResponseFormat
from shared.errors import RelayError
from shared.job import Chat, JsonObject, Message, Sampling, Tool, ToolCall

_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


def to_sampling(request: ChatRequest) -> Sampling:
    max_tokens = request.max_completion_tokens or request.max_tokens
    if max_tokens is not None and request.min_tokens > max_tokens:
        raise _refuse("min_tokens", f"must not be above the token limit of {max_tokens}")
    if request.top_logprobs and not request.logprobs:
        raise _refuse("top_logprobs", "needs logprobs to be true")
    return request.sampling(max_tokens, request.top_logprobs if request.logprobs else None)


def to_chat(request: ChatRequest) -> Chat:
    _check_extras(request)
    tools = _tools(request)
    mode, allowed, is_named = _choice(request, {tool.name for tool in tools})
    if request.continue_final_message and request.messages[-1].role != "assistant":
        raise _refuse("continue_final_message", "needs the last message to be an assistant's")
    return Chat(
        kind="chat",
        messages=_messages(request.messages),
        tools=tools,
        tool_choice=mode,
        allowed_tools=allowed,
        parallel_calls=request.parallel_tool_calls and not is_named and not request.functions,
        answer_schema=_answer_schema(request.response_format),
        reasoning_effort=request.reasoning_effort,
        reasoning_budget=request.thinking_token_budget,
        template_kwargs=request.chat_template_kwargs,
        continue_final=request.continue_final_message,
    )


def _check_extras(request: ChatRequest) -> None:
    for name, value in (request.model_extra or {}).items():
        is_implied = name == "add_generation_prompt" and request.continue_final_message
        if name in REFUSED and value not in REFUSED[name] and not is_implied:
            raise RelayError(
                400, f"{name}: not supported by this server.", param=name, code="unsupported_parameter"
            )


def _messages(messages: list[ChatMessage]) -> list[Message]:
    """Every call gets an id, and every result the id of its call, which the old `functions` form lacks."""
    result: list[Message] = []
    unanswered: list[ToolCall] = []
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
            unanswered = list(calls)
        elif role == "tool":
            call_id = message.tool_call_id or next((call.id for call in unanswered), None)
            unanswered = [call for call in unanswered if call.id != call_id]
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
        raise _refuse("functions", "cannot be sent together with tools")
    functions: list[Function] = request.functions or [tool.function for tool in request.tools]
    names = [function.name for function in functions]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise _refuse("functions" if request.functions else "tools", f"the name {repeated!r} is used twice")
    return [
        Tool(
            name=function.name,
            description=function.description,
            parameters=function.parameters or {"type": "object", "properties": {}},
            strict=function.strict,
        )
        for function in functions
    ]


def _choice(
    request: ChatRequest, declared: set[str]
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
    if not declared:
        raise _refuse(param, "asks for a call, but no tools are declared")
    if unknown := [name for name in names or [] if name not in declared]:
        raise _refuse(param, f"names {unknown[0][:128]!r}, which is not among the tools")
    return mode, names, choice.type == "function"


def _answer_schema(form: ResponseFormat | None) -> JsonObject | None:
    if form is None or form.type == "text":
        return None
    if form.json_schema is None:
        return {"type": "object"} if form.schema_ is None else form.schema_
    description = {"description": form.json_schema.description} if form.json_schema.description else {}
    return description | form.json_schema.schema_


def _refuse(param: str, reason: str) -> RelayError:
    return RelayError(400, f"{param}: {reason}.", param=param)
