"""Reads a JSON body, however it is labelled, within stated limits."""

import codecs
import math
import re
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request

from api.http.errors import invalid_request
from api.http.ignored import Ignored, ignored_of
from api.http.resources import SMALL_BYTES, current_account
from shared.errors import RelayError

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 100
MAX_VALUES = 300_000

_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")


async def read_body(request: Request, model: type[M]) -> M:
    data = await _read_bytes(request)
    ignored = ignored_of(request.scope)
    return await in_thread_if_large(len(data), lambda: validate(load_json(data, "The body", ignored), model))


async def in_thread_if_large(size: int, work: Callable[[], T]) -> T:
    """Work on a large body leaves the event loop, so that other streams go on meanwhile."""
    return await current_account().parse(work) if size > SMALL_BYTES else work()


async def _read_bytes(request: Request) -> bytes:
    too_large = RelayError(413, f"The body is larger than {MAX_BODY_BYTES >> 20} MiB.", code="body_too_large")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    data = bytearray()
    async for chunk in body_chunks(request):
        data += chunk
        if len(data) > MAX_BODY_BYTES:
            raise too_large
    return bytes(data)


async def body_chunks(request: Request) -> AsyncIterator[bytes]:
    try:
        async for chunk in request.stream():
            yield chunk
    except ClientDisconnect:
        raise RelayError(400, "The connection closed before the body was complete.") from None


def load_json(data: bytes, subject: str, ignored: Ignored | None = None) -> Any:
    """An error's message begins with `subject`."""
    try:
        return _load_json(data, ignored or Ignored())
    except ValueError as error:
        raise RelayError(400, f"{subject} {error}.", code="invalid_json") from None


def _load_json(data: bytes, ignored: Ignored) -> Any:
    if _count_marks(data) > MAX_VALUES and _count_values(data) > MAX_VALUES:
        raise ValueError(f"has more than {MAX_VALUES} JSON values")
    try:
        value = from_json(data.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        if (mended := without_lone_surrogates(data)) != data:
            ignored.add("lone_surrogate")
            return _load_json(mended, ignored)
        is_too_deep = "recursion limit" in str(error)
        raise ValueError(_TOO_DEEP if is_too_deep else f"is not valid JSON in UTF-8: {error}") from None
    _check_values(value)
    return value


def without_lone_surrogates(data: bytes) -> bytes:
    """A JavaScript client that shortens a text may cut an emoji in two. The half becomes U+FFFD."""
    mended = bytearray(data)
    for half in _LONE_SURROGATE.finditer(data.replace(b"\\\\", b"__")):
        mended[half.start() : half.end()] = rb"\ufffd"
    return bytes(mended)


def validate(value: Any, model: type[M]) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise invalid_request(error.errors(include_input=False, include_url=False)) from None


def _count_values(data: bytes) -> int:
    """An estimate without parsing, as parsing holds the GIL and takes memory for each value."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if (strings := unescaped.count(b'"') // 2) > 2 * MAX_VALUES:
        return strings
    return _count_marks(b"".join(unescaped.split(b'"')[::2]))


def _count_marks(data: bytes) -> int:
    """Outside strings, one of these comes before each value."""
    return sum(map(data.count, (b",", b"[", b"{")))


def _check_values(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict | list):
                below += item.values() if isinstance(item, dict) else item
            elif isinstance(item, float) and not math.isfinite(item):
                raise ValueError("has a number that is too large")
        if not below:
            return
        level = below
    raise ValueError(_TOO_DEEP)
