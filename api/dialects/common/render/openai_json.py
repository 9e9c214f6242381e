"""Log probabilities and usage, as several of OpenAI's APIs render them."""

from api.http.json import Json
from shared.protocol.events import Logprob, Usage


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
