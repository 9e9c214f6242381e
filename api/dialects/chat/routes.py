from fastapi import APIRouter, Request, Response

from api.dialects.chat.request import ChatRequest
from api.dialects.chat.translate import order_chat
from api.dialects.common.fields import origin_of, relay_of
from api.dialects.common.reply import Reply
from api.http.body import documents, read_body

router = APIRouter(tags=["Chat"])


@router.post("/v1/chat/completions", openapi_extra=documents(ChatRequest))
async def create_chat_completion(request: Request) -> Response:
    """Answer a conversation, as one JSON body or, with `stream`, as server-sent events."""
    body = await read_body(request, ChatRequest)
    return Reply(relay_of(request), await order_chat(body, origin_of(request)), stream=body.stream)
