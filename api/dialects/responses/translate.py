"""From a Responses request to a job, and to the response as it is before its first event."""

from dataclasses import dataclass

from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.request.constraints import ANY_OBJECT, Constraint, DeclaredSchema
from api.dialects.common.request.content import without_billing_line
from api.dialects.common.request.fields import as_effort
from api.dialects.common.request.media import Media
from api.dialects.common.request.origin import Origin
from api.dialects.common.request.tools import CallForm, Toolbox, described
from api.dialects.common.request.unsupported import UNSUPPORTED
from api.dialects.responses.conversation import to_messages
from api.dialects.responses.history import NO_COMPACTION, gather_input
from api.dialects.responses.items import with_ids
from api.dialects.responses.render import CALL_FORMS, ResponsesRenderer
from api.dialects.responses.request import ResponsesRequest
from api.dialects.responses.store import ResponseStore
from api.dialects.responses.tools import declare_tools, tool_policy
from api.http.errors import refuse
from api.http.json import Json
from api.http.resources import off_event_loop
from api.relay.client import Relay
from shared.errors import RelayError
from shared.protocol.events import Usage
from shared.protocol.job import Chat, Job, Message

PARAMS = {"messages": "input", "response_format": "text.format"}

_UNSUPPORTED = {**UNSUPPORTED, "conversation": (), "prompt": (), "moderation": (), "response_format": ()}
_HISTORY_IS_GONE = ("previous_response_not_found", "item_not_found")


@dataclass(frozen=True)
class Draft:
    job: Job
    response: Json
    items: list[Json]
    schemas: list[DeclaredSchema]
    media: Media


async def translate(request: ResponsesRequest, origin: Origin, store: ResponseStore) -> PreparedRequest:
    draft = await draft_response(request, origin, store)
    renderer = ResponsesRenderer(draft.response)

    async def save() -> None:
        await store.save(renderer.response, draft.items)

    params = PARAMS | {"grammar": _constraint(request).param}
    return PreparedRequest(
        draft.job,
        renderer,
        request.prompt_cache_key,
        params,
        save if request.store else None,
        draft.schemas,
        draft.media,
    )


async def translate_line(request: ResponsesRequest, origin: Origin, relay: Relay) -> PreparedRequest:
    """A batch's line is translated again when its job has ended. By then its earlier turns may be gone."""
    try:
        return await translate(request, origin, ResponseStore(relay, origin.tenant))
    except RelayError as error:
        events = await relay.background.events(origin.job_id) if error.code in _HISTORY_IS_GONE else []
        if not (events and isinstance(events[-1], Usage)):
            raise
    # The answer is rendered but not stored, as a stored response must hold its whole conversation.
    toolbox = Toolbox(origin.ignored)
    declare_tools(request, [item.model_dump(exclude_unset=True) for item in request.input], toolbox)
    job = origin.job(request.model, Chat(kind="chat", messages=[]), request.sampling(None, None))
    return PreparedRequest(job, ResponsesRenderer(_response(request, job, toolbox) | {"store": False}))


async def draft_response(request: ResponsesRequest, origin: Origin, store: ResponseStore) -> Draft:
    if request.background and not request.store:
        raise refuse("background", "needs store to be true")
    media = origin.media(request.model)
    if request.store:
        media.keep_s += store.ttl_s
    gathered = await gather_input(request, store, media)
    items = await off_event_loop(lambda: with_ids(gathered, origin.job_id))
    wants_logprobs = request.top_logprobs or "message.output_text.logprobs" in request.include
    sampling = request.sampling(request.max_output_tokens, request.top_logprobs if wants_logprobs else None)
    toolbox = Toolbox(origin.ignored)
    job = origin.job(
        request.model,
        await off_event_loop(lambda: to_chat(request, items, toolbox, media)),
        sampling,
        request.retention,
        given=request.model_fields_set,
    )
    return Draft(job, _response(request, job, toolbox), items, toolbox.schemas(_constraint(request)), media)


def to_chat(request: ResponsesRequest, items: list[Json], toolbox: Toolbox, media: Media) -> Chat:
    """Fills the toolbox, which is empty before."""
    request.check_extras(_UNSUPPORTED)
    if request.context_management:
        raise refuse("context_management", NO_COMPACTION, "unsupported_parameter")
    loads = declare_tools(request, items, toolbox)
    policy, constraint = tool_policy(request.tool_choice, toolbox), _constraint(request)
    instructions = without_billing_line(request.instructions or "")
    messages = [Message(role="system", content=instructions)] if instructions else []
    messages += to_messages(items, toolbox, loads, media)
    if not messages:
        raise refuse("input", "is required")
    return Chat(
        kind="chat",
        messages=messages,
        tools=toolbox.tools,
        tool_choice=policy.mode,
        allowed_tools=policy.allowed,
        parallel_calls=request.parallel_tool_calls and not policy.is_single_call,
        answer_schema=constraint.schema,
        answer_grammar=constraint.grammar,
        reasoning_effort=as_effort(request.reasoning.effort),
        reasoning_budget=request.thinking_token_budget,
        template_kwargs=request.chat_template_kwargs,
    )


def _constraint(request: ResponsesRequest) -> Constraint:
    form = request.text.format
    schemas = {"json_schema": described(form.schema_, form.description), "json_object": ANY_OBJECT}
    return request.constraint(Constraint("text.format.schema", schemas.get(form.type)))


def _response(request: ResponsesRequest, job: Job, toolbox: Toolbox) -> Json:
    choice, form = request.tool_choice, request.text.format
    is_plain_choice = choice.type in ("auto", "none", "required")
    mode = {"mode": choice.mode} if choice.tools else {}
    format_fields = None if form.type == "json_schema" else {"type"}
    echoed = {"model", "instructions", "previous_response_id", "store", "background", "max_output_tokens"}
    echoed |= {"temperature", "top_p", "top_logprobs", "parallel_tool_calls", "reasoning"}
    forms = {name: form for name, form in toolbox.forms.items() if form != CallForm("function", name)}
    return {
        "id": f"resp_{job.id}",
        "object": "response",
        "created_at": job.created,
        "status": "queued" if request.background else "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        **request.model_dump(include=echoed | {"metadata", "prompt_cache_key"}),
        # Only the worker knows the model's own settings.
        **({"temperature": None, "top_p": None} if request.uses_model_defaults else {}),
        "tools": [tool.echoed() for tool in request.tools if not tool.is_foreign],
        "tool_choice": choice.type if is_plain_choice else choice.model_dump(exclude_unset=True) | mode,
        "text": {"format": form.model_dump(include=format_fields, by_alias=True)},
        "truncation": "disabled",
        **({CALL_FORMS: forms} if forms else {}),
    }
