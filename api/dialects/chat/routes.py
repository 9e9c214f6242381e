from fastapi import APIRouter, Request, Response

from api.dialects.chat.request import ChatRequest
from api.dialects.chat.translate import translate
from api.dialects.common.dialect import BatchEndpoint, Dialect
from api.dialects.common.request.origin import origin_of
from api.http.body import read_body
from api.http.openapi import json_body

router = APIRouter(tags=["Chat"])
DIALECT = Dialect(
    router,
    batch=BatchEndpoint(
        "/v1/chat/completions", ChatRequest, lambda body, origin, relay: translate(body, origin)
    ),
)


@router.post("/v1/chat/completions", openapi_extra=json_body(ChatRequest))
async def create_chat_completion(request: Request) -> Response:
    """Answer a conversation, as one JSON body or, with `stream`, as server-sent events."""
    body = await read_body(request, ChatRequest)
    return DIALECT.reply(request, await translate(body, origin_of(request)), stream=body.stream)
