"""From Ollama's requests to jobs."""

from dataclasses import replace

from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.request.constraints import Constraint
from api.dialects.common.request.content import newest_user_turn
from api.dialects.common.request.media import Media, PictureSource
from api.dialects.common.request.origin import Origin
from api.dialects.common.request.tools import Toolbox, as_json_text, function_tool
from api.dialects.ollama.render import AnswerRenderer, EmbedRenderer
from api.dialects.ollama.request import (
    AnswerRequest,
    Call,
    ChatMessage,
    EmbedRequest,
    GenerateRequest,
    OllamaChatRequest,
)
from api.http.errors import refuse
from api.http.resources import off_event_loop
from shared.protocol.job import MODEL_SETTINGS, Chat, Complete, Embed, Message, Sampling, ToolCall, Truncation

# Ollama loads a model anew for these. Here they are the operator's to set.
_LOAD_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "num_thread", "main_gpu", "use_mmap", "use_mlock")


async def translate_chat(request: OllamaChatRequest, origin: Origin) -> PreparedRequest:
    toolbox, media = Toolbox(origin.ignored), origin.media(request.model)
    for index, tool in enumerate(request.tools):
        function = tool.function
        declared = function_tool(function.name, function.description, function.parameters, strict=False)
        toolbox.add(declared, f"tools[{index}].function.parameters")
    constraint = _constraint(request)
    messages = await off_event_loop(lambda: _messages(request.messages, media))
    last = messages[-1]
    chat = _chat(request, messages, constraint).model_copy(
        update={
            "tools": toolbox.tools,
            "continue_final": last.role == "assistant" and bool(last.content) and not last.calls,
        }
    )
    return replace(_prepared(request, chat, origin, toolbox), media=media)


async def translate_generate(request: GenerateRequest, origin: Origin) -> PreparedRequest:
    if request.images and (request.raw or request.suffix):
        raise refuse("images", "cannot be combined with raw or suffix")
    if request.template:
        raise refuse("template", "not supported. Send the finished prompt with raw", "unsupported_parameter")
    if request.context:
        raise refuse("context", "not supported. Send the history to /api/chat", "unsupported_parameter")
    if request.raw and request.system:
        raise refuse("system", "cannot be combined with raw")
    constraint = _constraint(request)
    if request.raw or request.suffix:
        task = Complete(
            kind="complete",
            prompts=[request.prompt],
            suffix=request.suffix or None,
            answer_schema=constraint.schema,
            answer_grammar=constraint.grammar,
        )
        return _prepared(request, task, origin, Toolbox(origin.ignored))
    system = [Message(role="system", content=request.system)] if request.system else []
    media = origin.media(request.model)
    content = await off_event_loop(lambda: _after_images(request.prompt, request.images, media, "images"))
    chat = _chat(request, [*system, *media.placed([Message(role="user", content=content)])], constraint)
    return replace(_prepared(request, chat, origin, Toolbox(origin.ignored)), media=media)


def translate_embed(request: EmbedRequest, origin: Origin, *, is_old_route: bool) -> PreparedRequest:
    task = Embed(
        kind="embed",
        inputs=[*request.input],
        dimensions=request.dimensions or None,
        truncation=Truncation() if request.truncate else None,
    )
    job = origin.job(request.model, task, Sampling(seed=0))
    return PreparedRequest(job, EmbedRenderer(request.model or job.model, len(task.inputs), is_old_route))


def _constraint(request: AnswerRequest) -> Constraint:
    return request.options.constraint(Constraint("format", request.format))


def _chat(request: AnswerRequest, messages: list[Message], constraint: Constraint) -> Chat:
    return Chat(
        kind="chat",
        messages=messages,
        answer_schema=constraint.schema,
        answer_grammar=constraint.grammar,
        reasoning_effort=request.think,
    )


def _prepared(
    request: AnswerRequest, task: Chat | Complete, origin: Origin, toolbox: Toolbox
) -> PreparedRequest:
    constraint = _constraint(request)
    options, is_chat = request.options, isinstance(request, OllamaChatRequest)
    job = origin.job(
        request.model, task, _sampling(request), options.retention, given=options.model_fields_set
    )
    for name in _LOAD_OPTIONS:
        if name in (options.model_extra or {}):
            origin.ignored.add(name)
    params = constraint.params | {"reasoning_effort": "think"}
    params["messages"] = "messages" if is_chat else "prompt"
    renderer = AnswerRenderer(request.model or job.model, is_chat=is_chat)
    return PreparedRequest(job, renderer, params=params, schemas=toolbox.schemas(constraint))


def _sampling(request: AnswerRequest) -> Sampling:
    options = request.options
    options.check_extras(inside="options.")
    if options.n != 1:
        raise refuse("options.n", "must be 1, as a reply has room for one answer")
    if options.n_predict == 0:  # No limit, to Ollama.
        options = options.model_copy(update={"n_predict": -1})
    sampling = options.sampling(None, request.top_logprobs if request.logprobs else None)
    # In Ollama an option replaces one of the model's own settings, and the others stay.
    overrides = sorted(options.model_fields_set & set(MODEL_SETTINGS))
    return sampling.model_copy(update={"uses_model_defaults": True, "overrides": overrides})


def _messages(messages: list[ChatMessage], media: Media) -> list[Message]:
    """A call may lack an id. Its result then answers the first open call of its tool."""
    result: list[Message] = []
    unanswered: dict[str, str] = {}
    newest = newest_user_turn([message.role for message in messages])
    for index, message in enumerate(messages):
        calls = [_call(call, f"call_{index}_{n}") for n, call in enumerate(message.tool_calls)]
        call_id = None
        if message.role == "assistant":
            unanswered = {call.id: call.name for call in calls}
        elif message.role == "tool":
            named = (call for call, name in unanswered.items() if name == message.tool_name)
            is_known = message.tool_call_id in unanswered
            call_id = message.tool_call_id if is_known else next(named, next(iter(unanswered), None))
            unanswered.pop(call_id or "", None)
        refused_as = f"messages[{index}].images" if index == newest else None
        result.append(
            Message(
                role=message.role,
                content=_after_images(message.content, message.images, media, refused_as),
                reasoning=message.thinking,
                calls=calls,
                call_id=call_id,
                name=message.tool_name or None,
            )
        )
    return media.placed(result)


def _after_images(text: str, images: list[str], media: Media, refused_as: str | None) -> str:
    if images and refused_as and not media.sees:
        raise refuse(refused_as, "this model cannot see pictures")
    parts = [
        media.text_for("image", PictureSource(image), refused_as and f"{refused_as}[{index}]")
        for index, image in enumerate(images)
    ]
    return "\n".join([*parts, text])


def _call(call: Call, default_id: str) -> ToolCall:
    text = as_json_text(call.function.arguments)
    return ToolCall(id=call.id or default_id, name=call.function.name, arguments=text)
