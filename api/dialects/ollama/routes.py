from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request, Response
from starlette.types import Scope

from api.dialects.common.dialect import Dialect
from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.reply import run_to_end
from api.dialects.common.request.origin import origin_of
from api.dialects.ollama import models, pull
from api.dialects.ollama.render import AnswerRenderer, error_body, ndjson_response
from api.dialects.ollama.request import (
    EmbedRequest,
    GenerateRequest,
    OldEmbedRequest,
    OllamaChatRequest,
    RunRequest,
)
from api.dialects.ollama.translate import translate_chat, translate_embed, translate_generate
from api.http.body import read_body
from api.http.context import may_manage_models, relay_of, visible_models
from api.http.errors import ErrorShape
from api.http.ignored import ignored_of
from api.http.json import json_response
from api.http.openapi import json_body
from api.relay.errors import unknown_model
from shared.errors import RelayError
from shared.protocol.job import Sampling, Tokenize
from shared.redis.catalog import keep_alive

_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
_FAILURE = {"description": "An error", "content": {"application/json": {"schema": _ERROR}}}


def _speaks_ollama(scope: Scope) -> bool:
    """Not for /api/chat/completions and the like, which come from other clients with a wrong base URL."""
    path: str = scope["path"]
    return path.rpartition("/")[0] in ("/api", "/api/blobs")


router = APIRouter(tags=["Ollama"], responses={"4XX": _FAILURE, "5XX": _FAILURE})
router.include_router(models.router)
router.include_router(pull.router)
DIALECT = Dialect(
    router,
    framing=ndjson_response,
    errors=ErrorShape(_speaks_ollama, lambda error, _: error_body(error)),
)


@router.post("/api/chat", openapi_extra=json_body(OllamaChatRequest))
async def ollama_chat(request: Request) -> Response:
    """Answer a conversation, as lines of JSON unless `stream` is false. With no messages, load the model."""
    body = await read_body(request, OllamaChatRequest)
    if not body.messages:
        return await _load(request, body, AnswerRenderer(body.model, is_chat=True).without_answer)
    return _reply(request, body, await translate_chat(body, origin_of(request)), stream=body.stream)


@router.post("/api/generate", openapi_extra=json_body(GenerateRequest))
async def ollama_generate(request: Request) -> Response:
    """Answer a prompt, as lines of JSON unless `stream` is false. With no prompt, load the model."""
    body = await read_body(request, GenerateRequest)
    if not (body.prompt or body.suffix or body.images):
        return await _load(request, body, AnswerRenderer(body.model, is_chat=False).without_answer)
    return _reply(request, body, await translate_generate(body, origin_of(request)), stream=body.stream)


@router.post("/api/embed", openapi_extra=json_body(EmbedRequest))
async def ollama_embed(request: Request) -> Response:
    """One unit vector for each input."""
    body = await read_body(request, EmbedRequest)
    if not body.input:
        return await _load(request, body, lambda _: {"model": body.model, "embeddings": []})
    return _reply(request, body, translate_embed(body, origin_of(request), is_old_route=False), stream=False)


@router.post("/api/embeddings", openapi_extra=json_body(OldEmbedRequest))
async def ollama_embeddings(request: Request) -> Response:
    """The older form of /api/embed, for one text."""
    body = await read_body(request, OldEmbedRequest)
    if not body.prompt:
        return await _load(request, body, lambda _: {"embedding": []})
    newer = EmbedRequest(model=body.model, input=[body.prompt])
    return _reply(request, body, translate_embed(newer, origin_of(request), is_old_route=True), stream=False)


def _reply(request: Request, body: RunRequest, prepared: PreparedRequest, *, stream: bool) -> Response:
    if (seconds := _keep_alive_of(request, body)) is not None:
        # Noted after the answer, or a keep_alive of 0 would unload the model just before its job.
        note = partial(keep_alive, relay_of(request).scripts, prepared.job.model, seconds)
        prepared = replace(prepared, save=note)
    return DIALECT.reply(request, prepared, stream=stream)


async def _load(request: Request, body: RunRequest, render: Callable[[str], object]) -> Response:
    """Serve a request with no input. Any job loads its model, so this sends the cheapest one."""
    known = [model.name for model in await visible_models(request)]
    job = origin_of(request).job(body.model, Tokenize(kind="tokenize", source=""), Sampling(seed=0))
    if job.model not in known:
        raise unknown_model(body.model, known)
    seconds, unloads = _keep_alive_of(request, body), body.keep_alive == 0
    if unloads and seconds is None:
        raise RelayError(403, "Unloading a model needs a key with the admin right.", param="keep_alive")
    if not unloads:
        await run_to_end(request, job)
    if seconds is not None:
        await keep_alive(relay_of(request).scripts, job.model, seconds)
    return ignored_of(request.scope).named_in(json_response(render("unload" if unloads else "load")))


def _keep_alive_of(request: Request, body: RunRequest) -> float | None:
    """keep_alive affects all keys, so only an admin's counts. Others' is ignored: clients always send it."""
    if body.keep_alive is not None and not may_manage_models(request):
        ignored_of(request.scope).add("keep_alive")
        return None
    return body.keep_alive
