"""From a Responses request to a job, and to the response as it is before its first event."""

from dataclasses import dataclass

from api.dialects.common.origin import Origin
from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.tools import check_schemas, described, to_tools, tool_policy
from api.dialects.common.unsupported import UNSUPPORTED
from api.dialects.responses.history import gather_input
from api.dialects.responses.items import to_messages, with_ids
from api.dialects.responses.render import ResponsesRenderer
from api.dialects.responses.request import Format, ResponsesRequest
from api.dialects.responses.store import ResponseStore
from api.http.errors import refuse
from api.http.json import Json
from shared.protocol.job import Chat, Job, JsonObject, Message

_PARAMS = {"messages": "input", "response_format": "text.format"}

_UNSUPPORTED = {
    **UNSUPPORTED,
    "conversation": (),
    "prompt": (),
    "context_management": ([],),
    "moderation": (),
    "response_format": (),
}


@dataclass(frozen=True)
class Draft:
    job: Job
    response: Json
    items: list[Json]


async def translate(request: ResponsesRequest, origin: Origin, store: ResponseStore) -> PreparedRequest:
    draft = await draft_response(request, origin, store)
    renderer = ResponsesRenderer(draft.response)

    async def save() -> None:
        await store.save(renderer.response, draft.items)

    return PreparedRequest(
        draft.job, renderer, request.prompt_cache_key, _PARAMS, save if request.store else None
    )


async def draft_response(request: ResponsesRequest, origin: Origin, store: ResponseStore) -> Draft:
    if request.background and not request.store:
        raise refuse("background", "needs store to be true")
    items = with_ids(await gather_input(request, store), origin.job_id)
    wants_logprobs = request.top_logprobs or "message.output_text.logprobs" in request.include
    sampling = request.sampling(request.max_output_tokens, request.top_logprobs if wants_logprobs else None)
    job = origin.job(request.model, await to_chat(request, items), sampling, request.retention)
    return Draft(job, _response(request, job), items)


async def to_chat(request: ResponsesRequest, items: list[Json]) -> Chat:
    request.check_extras(_UNSUPPORTED)
    instructions = [Message(role="system", content=request.instructions)] if request.instructions else []
    if not items and not instructions:
        raise refuse("input", "is required")
    tools, effort = to_tools(list(request.tools)), request.reasoning.effort
    choice = request.tool_choice
    allowed = [tool.name for tool in choice.tools]
    policy = tool_policy(choice.type, tools, name=choice.name, allowed=allowed, allowed_mode=choice.mode)
    chat = Chat(
        kind="chat",
        messages=instructions + to_messages(items),
        tools=tools,
        tool_choice=policy.mode,
        allowed_tools=policy.allowed,
        parallel_calls=request.parallel_tool_calls and not policy.is_single_call,
        answer_schema=_answer_schema(request.text.format),
        reasoning_effort="xhigh" if effort == "max" else effort,
        reasoning_budget=request.thinking_token_budget,
        template_kwargs=request.chat_template_kwargs,
    )
    await check_schemas(chat, answer_param="text.format.schema", tool_param="tools[{}].parameters")
    return chat


def _answer_schema(form: Format) -> JsonObject | None:
    if form.type != "json_schema":
        return {"type": "object"} if form.type == "json_object" else None
    return described(form.schema_, form.description)


def _response(request: ResponsesRequest, job: Job) -> Json:
    choice, form = request.tool_choice, request.text.format
    choice_fields = {"function": {"type", "name"}, "allowed_tools": {"type", "mode", "tools"}}.get(
        choice.type
    )
    format_fields = None if form.type == "json_schema" else {"type"}
    echoed = {"model", "instructions", "previous_response_id", "store", "background", "max_output_tokens"}
    echoed |= {"temperature", "top_p", "top_logprobs", "tools", "parallel_tool_calls", "reasoning"}
    return {
        "id": f"resp_{job.id}",
        "object": "response",
        "created_at": job.created,
        "status": "queued" if request.background else "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        **request.model_dump(include=echoed | {"metadata", "prompt_cache_key"}),
        "tool_choice": choice.model_dump(include=choice_fields) if choice_fields else choice.type,
        "text": {"format": form.model_dump(include=format_fields, by_alias=True)},
        "truncation": "disabled",
    }
