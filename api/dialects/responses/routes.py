import asyncio
import contextlib
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from redis.exceptions import RedisError
from starlette.background import BackgroundTask

from api.dialects.common.admission.pictures import admit_pictures
from api.dialects.common.admission.schemas import admit_schemas
from api.dialects.common.dialect import BatchEndpoint, Dialect
from api.dialects.common.reply import BackgroundReply
from api.dialects.common.request.origin import origin_of
from api.dialects.common.request.tools import Toolbox
from api.dialects.responses.history import NO_COMPACTION, WHY_MISSING, gather_input
from api.dialects.responses.render import ResponsesRenderer
from api.dialects.responses.request import ResponsesRequest
from api.dialects.responses.store import ResponseStore, job_id_of
from api.dialects.responses.translate import PARAMS, draft_response, to_chat, translate, translate_line
from api.dialects.tokenize import count_tokens
from api.http.body import read_body
from api.http.context import context_of, relay_of
from api.http.errors import error_response, refuse
from api.http.json import Json, json_response
from api.http.openapi import json_body
from api.http.pagination import first_page
from api.http.resources import off_event_loop
from shared.errors import RelayError

router = APIRouter(prefix="/v1/responses", tags=["Responses"])
DIALECT = Dialect(router, batch=BatchEndpoint("/v1/responses", ResponsesRequest, translate_line))


@router.post("", openapi_extra=json_body(ResponsesRequest))
async def create_response(request: Request) -> Response:
    """Answer an input, as one JSON body, as server-sent events, or in the background."""
    body = await read_body(request, ResponsesRequest)
    relay, origin, store = relay_of(request), origin_of(request), _store(request)
    if not body.background:
        return DIALECT.reply(request, await translate(body, origin, store), stream=body.stream)
    draft = await draft_response(body, origin, store)
    await admit_schemas(relay, draft.job, draft.schemas)
    job = await admit_pictures(relay, draft.job, draft.media)
    # In this order, a request that is refused pushes no older response out of the store.
    await relay.submit_background(job, body.prompt_cache_key, relay.settings.response_ttl)
    try:
        await store.save(draft.response, draft.items)
    except Exception as error:
        failure = error_response(request.scope, error)
        failure.background = BackgroundTask(_cancel_unsaved, request, draft.job.id)
        return failure
    renderer = ResponsesRenderer(draft.response)
    if body.stream:
        return BackgroundReply(relay, draft.job.id, draft.job.model, renderer, DIALECT.framing, PARAMS)
    return origin.ignored.named_in(json_response(renderer.response))


@router.post("/compact", include_in_schema=False)
async def compact_response() -> Response:
    raise RelayError(400, f"/v1/responses/compact: {NO_COMPACTION}.", code="unsupported_parameter")


@router.post("/input_tokens", openapi_extra=json_body(ResponsesRequest))
async def count_input_tokens(request: Request) -> Response:
    """How many tokens the prompt for this request has."""
    body = await read_body(request, ResponsesRequest)
    media = origin_of(request).media(body.model)
    items = await gather_input(body, _store(request), media)
    chat = await off_event_loop(lambda: to_chat(body, items, Toolbox(media.ignored), media))
    count = await count_tokens(request, body.model, chat, media)
    return media.ignored.named_in(json_response({"object": "response.input_tokens", "input_tokens": count}))


@router.get("/{response_id}")
async def retrieve_response(
    request: Request, response_id: str, stream: bool = False, starting_after: int = -1
) -> Response:
    """A stored response as it stands or, with `stream`, the events of a background one."""
    store, job_id = _store(request), _job_id(response_id)
    if not stream:
        return json_response(_found(await store.response(job_id)))
    response = _found(await store.as_stored(job_id))
    if not response["background"]:
        raise refuse("stream", "only a response that was created with background can be streamed again")
    return BackgroundReply(
        relay_of(request),
        job_id,
        response["model"],
        ResponsesRenderer(response, starting_after),
        DIALECT.framing,
        PARAMS,
    )


@router.post("/{response_id}/cancel")
async def cancel_response(request: Request, response_id: str) -> Response:
    """Stop a background response. One that has ended stays as it is."""
    store, job_id = _store(request), _job_id(response_id)
    if not _found(await store.as_stored(job_id))["background"]:
        raise RelayError(400, "Only a response that was created with background can be cancelled.")
    await store.cancel(job_id)
    return json_response(_found(await store.response(job_id)))


@router.delete("/{response_id}")
async def delete_response(request: Request, response_id: str) -> Response:
    """Forget a response, and stop it if it is still running."""
    store, job_id = _store(request), _job_id(response_id)
    if _found(await store.as_stored(job_id))["background"]:
        await store.cancel(job_id)
    await store.delete(job_id)
    return json_response({"id": response_id, "object": "response", "deleted": True})


@router.get("/{response_id}/input_items")
async def list_input_items(
    request: Request,
    response_id: str,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    order: Literal["asc", "desc"] = "desc",
    after: str | None = None,
) -> Response:
    """The items that a response answered, with those of earlier turns."""
    items = await _store(request).input_items(_job_id(response_id))
    if items is None:
        raise _not_found()
    items = items if order == "asc" else items[::-1]
    ids = [item["id"] for item in items]
    if after and after not in ids:
        raise refuse("after", "is not among this response's input items")
    start = ids.index(after) + 1 if after else 0
    return json_response(first_page(items[start:], limit, no_id=None))


async def _cancel_unsaved(request: Request, job_id: str) -> None:
    """No client has this job's id, so the pod stops it, as soon as Redis lets it."""
    while not request.app.state.shutdown.overdue.is_set():
        with contextlib.suppress(RedisError):
            await _store(request).cancel(job_id)
            return
        await asyncio.sleep(relay_of(request).scripts.timers.watchdog_s)


def _store(request: Request) -> ResponseStore:
    return ResponseStore(relay_of(request), context_of(request.scope).tenant)


def _job_id(response_id: str) -> str:
    if job_id := job_id_of(response_id):
        return job_id
    raise _not_found()


def _found(response: Json | None) -> Json:
    if response is None:
        raise _not_found()
    return response


def _not_found() -> RelayError:
    return RelayError(404, f"No response has this id. {WHY_MISSING}.", code="response_not_found")
