from fastapi import APIRouter, Request, Response

from api.dialects.common.dialect import Dialect
from api.dialects.common.request.origin import origin_of
from api.dialects.common.request.tools import Toolbox
from api.dialects.messages.errors import ANTHROPIC_ERRORS
from api.dialects.messages.request import CountRequest, MessagesRequest
from api.dialects.messages.translate import to_chat, translate
from api.dialects.tokenize import count_tokens
from api.http.body import read_body
from api.http.json import json_response
from api.http.openapi import json_body
from api.http.resources import off_event_loop

router = APIRouter(prefix="/v1/messages", tags=["Messages"])
DIALECT = Dialect(router, errors=ANTHROPIC_ERRORS)


@router.post("", openapi_extra=json_body(MessagesRequest))
async def create_message(request: Request) -> Response:
    """Answer a conversation in Anthropic's shapes, errors included."""
    body = await read_body(request, MessagesRequest)
    return DIALECT.reply(request, await translate(body, origin_of(request)), stream=body.stream)


@router.post("/count_tokens", openapi_extra=json_body(CountRequest))
async def count_message_tokens(request: Request) -> Response:
    """How many tokens the prompt for this conversation has."""
    body = await read_body(request, CountRequest)
    media = origin_of(request).media(body.model)
    chat = await off_event_loop(lambda: to_chat(body, Toolbox(media.ignored), media))
    count = await count_tokens(request, body.model, chat, media)
    return media.ignored.named_in(json_response({"input_tokens": count}))
