"""The routes that add a model from the hub, and remove it."""

import contextlib
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator

from fastapi import APIRouter, Request, Response

from api.dialects.ollama.render import error_body, line, ndjson_response
from api.dialects.ollama.request import ModelRequest, PullRequest
from api.http.body import read_body
from api.http.context import context_of, may_manage_models, relay_of
from api.http.errors import as_relay_error, refuse
from api.http.json import Json, json_response
from api.http.openapi import json_body
from api.relay.orders import give_order
from shared.errors import RelayError
from shared.protocol.names import HUB_NAME, untagged
from shared.protocol.orders import Progress

router = APIRouter()


@router.post("/api/pull", openapi_extra=json_body(PullRequest))
async def ollama_pull(request: Request) -> Response:
    """Fetch a Hugging Face repo on every worker that has --allow-pull, and offer it."""
    _check_right(request)
    body = await read_body(request, PullRequest)
    statuses = _statuses(request, _hub_name(body))
    if body.stream:
        return ndjson_response(_lines(request, await anext(statuses), statuses))
    async for status in statuses:
        last = status
    return json_response(last)


@router.delete("/api/delete", openapi_extra=json_body(ModelRequest))
async def ollama_delete(request: Request) -> Response:
    """Remove a pulled model on every worker that has --allow-pull, as `llamarelay rm` does."""
    _check_right(request)
    relay, model = relay_of(request), _hub_name(await read_body(request, ModelRequest))
    async for _ in give_order(relay, "delete", model):
        pass
    await relay.catalog.refresh(relay.scripts)
    return Response()


def _check_right(request: Request) -> None:
    if not relay_of(request).settings.allow_pull:
        raise RelayError(403, "Pulling and deleting are off. Start the server with --allow-pull.")
    if not may_manage_models(request):
        raise RelayError(403, "Pulling and deleting need a key with the admin right.")


def _hub_name(body: ModelRequest) -> str:
    name = untagged(body.model)
    if not HUB_NAME.fullmatch(name):
        raise refuse("model", "should be a Hugging Face repo, such as Qwen/Qwen3-4B-GGUF:Q4_K_M")
    return name


async def _statuses(request: Request, model: str) -> AsyncGenerator[Json]:
    relay = relay_of(request)
    async with contextlib.aclosing(give_order(relay, "pull", model)) as reports:
        async for progress in reports:
            yield _status(progress)
    await relay.catalog.refresh(relay.scripts)
    yield {"status": "success"}


def _status(progress: Progress) -> Json:
    if not progress.total:
        return {"status": "pulling manifest"}
    # Clients draw one bar for each digest.
    digest = hashlib.sha256(progress.version.encode()).hexdigest()
    sizes = {"total": progress.total, "completed": progress.completed}
    return {"status": f"pulling {digest[:12]}", "digest": f"sha256:{digest}", **sizes}


async def _lines(request: Request, first: Json, rest: AsyncGenerator[Json]) -> AsyncIterator[bytes]:
    async with contextlib.aclosing(rest):
        yield line(first)
        try:
            async for status in rest:
                yield line(status)
        except Exception as error:
            failure = context_of(request.scope).error = as_relay_error(error)
            yield line(error_body(failure))
