"""Text to tokens and back. Only a worker has the vocabulary, so these are jobs too.

The routes take the fields of both vLLM and llama-server, and answer in a shape that fits both.
"""

from dataclasses import asdict

from fastapi import APIRouter, Request, Response
from pydantic import Field

from api.dialects.chat.request import ChatMessage, ChatRequest, ChatTool
from api.dialects.chat.translate import to_chat
from api.dialects.common.render.fold import usage_of
from api.dialects.common.render.openai_json import spelled
from api.dialects.common.reply import run_to_end
from api.dialects.common.request.fields import MAX_MESSAGES, MAX_TOOLS, ModelName, TokenId
from api.dialects.common.request.media import Media
from api.dialects.common.request.origin import origin_of
from api.dialects.common.request.tools import Toolbox
from api.http.body import body_chunks, read_body
from api.http.context import relay_of, visible_models
from api.http.errors import refuse
from api.http.ignored import ignored_of
from api.http.json import Json, json_response
from api.http.openapi import json_body
from api.http.request_model import Fields
from api.http.resources import off_event_loop
from api.relay.errors import unknown_model
from shared.protocol.events import Event, TokenizerInfo, Tokens
from shared.protocol.job import MAX_LISTED_TOKENS, Chat, Detokenize, JsonObject, Sampling, Task, Tokenize
from shared.redis.fleet import ModelStatus

router = APIRouter(tags=["Tokens"])


class TokenizeRequest(Fields):
    model: ModelName | None = Field(None, description="May be left out if only one is known.")
    prompt: str | None = None
    content: str | None = Field(None, description="llama-server's name for prompt.")
    messages: list[ChatMessage] | None = Field(None, min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    tools: list[ChatTool] = Field([], max_length=MAX_TOOLS)
    chat_template_kwargs: JsonObject = {}
    continue_final_message: bool = False
    add_generation_prompt: bool = True
    add_special_tokens: bool = Field(True, description="Goes with prompt.")
    add_special: bool = Field(False, description="Goes with content.")
    parse_special: bool = True
    return_token_strs: bool = False
    with_pieces: bool = False


class DetokenizeRequest(Fields):
    model: ModelName | None = Field(None, description="May be left out if only one is known.")
    tokens: list[TokenId] = Field(max_length=MAX_LISTED_TOKENS, fail_fast=True)


@router.post("/tokenize", openapi_extra=json_body(TokenizeRequest))
async def tokenize(request: Request) -> Response:
    """The tokens of a text, or of the prompt for a conversation."""
    body = await read_body(request, TokenizeRequest)
    media = origin_of(request).media(body.model or "")
    task = Tokenize(
        kind="tokenize",
        source=await off_event_loop(lambda: _source(body, media)),
        adds_bos=body.add_special_tokens if body.content is None else body.add_special,
        reads_markers=body.parse_special,
        reports="pieces" if body.with_pieces or body.return_token_strs else "ids",
    )
    model = await _model(request, body.model)
    tokens = _tokens(await _run(request, model.name, task, media))
    reply: Json = {"tokens": tokens.ids, "count": len(tokens.ids), "max_model_len": model.context}
    if body.return_token_strs:
        reply["token_strs"] = list(map(spelled, tokens.pieces))
    if body.with_pieces:
        reply["tokens"] = list(map(_with_piece, tokens.ids, tokens.pieces))
    return ignored_of(request.scope).named_in(json_response(reply))


@router.post("/detokenize", openapi_extra=json_body(DetokenizeRequest))
async def detokenize(request: Request) -> Response:
    """The text that tokens spell, special tokens included."""
    body = await read_body(request, DetokenizeRequest)
    model = await _model(request, body.model)
    tokens = _tokens(await _run(request, model.name, Detokenize(kind="detokenize", tokens=body.tokens)))
    text = b"".join(map(bytes, tokens.pieces)).decode(errors="replace")
    return json_response({"prompt": text, "content": text})


@router.get("/tokenizer_info")
async def describe_tokenizer(request: Request, model: str | None = None) -> Response:
    """The special tokens and the chat template, under the names of tokenizer_config.json, as on vLLM."""
    await anext(body_chunks(request))  # The empty body would otherwise pass for the client's leaving.
    status = await _model(request, model)
    events = await _run(request, status.name, Tokenize(kind="tokenize", source="", reports="tokenizer"))
    info = next(event for event in events if isinstance(event, TokenizerInfo))
    fields = {name: value for name, value in asdict(info).items() if name != "type"}
    return json_response({**fields, "pad_token": None, "model_max_length": status.context})


async def count_tokens(request: Request, model: str, chat: Chat, media: Media) -> int:
    return usage_of(await _run(request, model, Tokenize(kind="tokenize", source=chat), media)).prompt_tokens


def _source(body: TokenizeRequest, media: Media) -> Chat | str:
    if sum(source is not None for source in (body.prompt, body.content, body.messages)) != 1:
        raise refuse("prompt", "exactly one of prompt, content and messages is required")
    if body.messages is None:
        return body.prompt or body.content or ""
    shared = ("messages", "tools", "chat_template_kwargs", "continue_final_message", "add_generation_prompt")
    chat = ChatRequest.model_validate({"model": "", **{name: getattr(body, name) for name in shared}})
    return to_chat(chat, Toolbox(media.ignored), media)


async def _model(request: Request, name: str | None) -> ModelStatus:
    fleet = {model.name: model for model in await visible_models(request)}
    if name is None and len(fleet) != 1:
        raise refuse("model", f"is required, as {len(fleet)} models are known")
    name = next(iter(fleet)) if name is None else relay_of(request).catalog.resolve(name)
    if name not in fleet:
        raise unknown_model(name, list(fleet))
    return fleet[name]


async def _run(request: Request, model: str, task: Task, media: Media | None = None) -> list[Event]:
    return await run_to_end(request, origin_of(request).job(model, task, Sampling(seed=0)), media)


def _tokens(events: list[Event]) -> Tokens:
    return next(event for event in events if isinstance(event, Tokens))


def _with_piece(token: int, piece: list[int]) -> Json:
    try:
        return {"id": token, "piece": bytes(piece).decode()}
    except UnicodeDecodeError:
        return {"id": token, "piece": piece}
