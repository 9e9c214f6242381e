"""JSON responses, which are sent in pieces if they are large."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar

from pydantic_core import to_json
from starlette.responses import Response, StreamingResponse

Json = dict[str, Any]
T = TypeVar("T")


def json_pieces(body: object) -> Iterator[bytes]:
    """A body that is too large to write in one go comes as pieces of JSON already."""
    return body if isinstance(body, Iterator) else iter([to_json(body, inf_nan_mode="null")])


def pieces_with_list(
    head: Json, name: str, items: list[T], per_piece: int, render: Callable[[int, T], object]
) -> Iterator[bytes]:
    """The JSON of `head` and then a long list. `render` gets each item and its index as its piece is due."""
    opening = b"%b,%b:[" % (to_json(head)[:-1], to_json(name))
    for first in range(0, len(items), per_piece):
        end = first + per_piece
        rendered = [render(index, item) for index, item in enumerate(items[first:end], first)]
        before = b"," if first else opening
        after = b"]}" if end >= len(items) else b""
        yield before + to_json(rendered)[1:-1] + after


def json_response(body: object) -> Response:
    pieces = json_pieces(body)
    first, second = next(pieces), next(pieces, None)
    if second is None:
        return Response(first, media_type="application/json")
    return StreamingResponse(_yielding_between(chain([first, second], pieces)), media_type="application/json")


async def _yielding_between(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    """Millions of floats written in one go would hold up the pod's other streams, even from a thread."""
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)
