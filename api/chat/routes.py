from fastapi import APIRouter, Request, Response

from api.body import documents, read_body
from api.chat.dialect import ChatDialect
from api.chat.request import ChatRequest
from api.chat.translate import to_chat, to_sampling
from api.jobs import check_schemas, new_job, relay_of
from api.reply import Reply

router = APIRouter(tags=["Chat"])


@router.post("/v1/chat/completions", openapi_extra=documents(ChatRequest))
async def create_chat_completion(request: Request) -> Response:
    """Answer a conversation, as one JSON body or, with `stream`, as server-sent events."""
    body = await read_body(request, ChatRequest)
    job = new_job(request, body.model, to_chat(body), to_sampling(body))
    tool_param = "functions[{}].parameters" if body.functions else "tools[{}].function.parameters"
    await check_schemas(job.task, answer_param="response_format", tool_param=tool_param)
    dialect = ChatDialect(
        job, include_usage=body.stream_options.include_usage, old_functions=bool(body.functions)
    )
    return Reply(relay_of(request), job, dialect, stream=body.stream, cache_key=body.prompt_cache_key)
