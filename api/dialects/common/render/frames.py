"""Server-sent events, the framing of OpenAI's and Anthropic's streams."""

import math
from collections.abc import AsyncIterator

from pydantic_core import to_json
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from api.http.json import Json

DONE = b"data: [DONE]\n\n"


def data_frame(data: Json) -> bytes:
    return b"data: %b\n\n" % to_json(data)


def named_frame(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), to_json(event))


def sse_response(frames: AsyncIterator[bytes]) -> Response:
    # sse-starlette would end the stream cleanly on a signal, and clients take that for success.
    return EventSourceResponse(frames, ping=0, shutdown_grace_period=math.inf)
