"""The description of a dialect: all that the app and the batches need to know of it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response

from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.render.frames import sse_response
from api.dialects.common.reply import Framing, Reply
from api.dialects.common.request.origin import Origin
from api.http.context import relay_of
from api.http.errors import ErrorShape
from api.http.request_model import Fields
from api.relay.client import Relay
from shared.protocol.offer import ModelKind


@dataclass(frozen=True)
class BatchEndpoint:
    url: str
    request: type[Fields]
    translate: Callable[[Any, Origin, Relay], Awaitable[PreparedRequest]]
    """Takes an instance of `request`."""
    kind: ModelKind = "chat"


@dataclass(frozen=True)
class Dialect:
    router: APIRouter
    framing: Framing = sse_response
    errors: ErrorShape | None = None
    """None for OpenAI's shape."""
    batch: BatchEndpoint | None = None
    """None if the lines of a batch cannot use this dialect."""

    def reply(self, request: Request, prepared: PreparedRequest, *, stream: bool) -> Response:
        return Reply(relay_of(request), prepared, self.framing, stream=stream)
