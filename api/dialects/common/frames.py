"""Pieces of replies that several dialects word alike."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from shared.protocol.events import Logprob, Usage

Json = dict[str, Any]

DONE = b"data: [DONE]\n\n"


def json_pieces(body: object) -> Iterator[bytes]:
    """A body that is too large to write in one go comes as pieces of JSON already."""
    return body if isinstance(body, Iterator) else iter([to_json(body, inf_nan_mode="null")])


def data_frame(data: Json) -> bytes:
    return b"data: %b\n\n" % to_json(data)


def named_frame(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), to_json(event))


def listed_logprobs(entries: list[Logprob]) -> list[Json]:
    return [{**_logprob(entry), "top_logprobs": list(map(_logprob, entry.top))} for entry in entries]


def spelled(piece: list[int]) -> str:
    """A token may be part of a character. Two such tokens must still be told apart."""
    return bytes(piece).decode(errors="backslashreplace")


def _logprob(entry: Logprob) -> Json:
    return {"token": spelled(entry.piece), "logprob": entry.logprob, "bytes": entry.piece}


def completion_usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
