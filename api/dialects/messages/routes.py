from fastapi import APIRouter, Request, Response

from api.dialects.common.fields import origin_of, relay_of
from api.dialects.common.reply import Reply, json_response
from api.dialects.messages.request import CountRequest, MessagesRequest
from api.dialects.messages.translate import order_message, to_chat
from api.dialects.tokenize import count_tokens
from api.http.body import documents, read_body

router = APIRouter(prefix="/v1/messages", tags=["Messages"])


@router.post("", openapi_extra=documents(MessagesRequest))
async def create_message(request: Request) -> Response:
    """Answer a conversation in Anthropic's shapes, errors included."""
    body = await read_body(request, MessagesRequest)
    return Reply(relay_of(request), await order_message(body, origin_of(request)), stream=body.stream)


@router.post("/count_tokens", openapi_extra=documents(CountRequest))
async def count_message_tokens(request: Request) -> Response:
    """How many tokens the prompt for this conversation has."""
    body = await read_body(request, CountRequest)
    return json_response({"input_tokens": await count_tokens(request, body.model, await to_chat(body))})
