from fastapi import APIRouter, Request, Response

from api.body import documents, read_body
from api.chat.request import ChatRequest
from api.chat.translate import order_chat
from api.jobs import origin_of, relay_of
from api.reply import Reply

router = APIRouter(tags=["Chat"])


@router.post("/v1/chat/completions", openapi_extra=documents(ChatRequest))
async def create_chat_completion(request: Request) -> Response:
    """Answer a conversation, as one JSON body or, with `stream`, as server-sent events."""
    body = await read_body(request, ChatRequest)
    return Reply(relay_of(request), await order_chat(body, origin_of(request)), stream=body.stream)
