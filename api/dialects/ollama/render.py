"""From a job's events to Ollama's replies. A stream has one JSON object a line."""

import json
import time
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime

from pydantic_core import to_json
from starlette.responses import Response, StreamingResponse

from api.dialects.common.render.fold import Call, fold, usage_of
from api.dialects.common.render.timings import TimedRenderer
from api.dialects.common.render.vectors import floats_of, vectors_in
from api.http.json import Json, pieces_with_list
from shared.errors import RelayError
from shared.protocol.events import Delta, Event, Finish, Logprob, Usage

_VECTORS_PER_PIECE = 16


def ndjson_response(lines: AsyncIterator[bytes]) -> Response:
    return StreamingResponse(lines, media_type="application/x-ndjson", headers={"x-accel-buffering": "no"})


def line(data: Json) -> bytes:
    return to_json(data, inf_nan_mode="null") + b"\n"


def error_body(error: RelayError) -> Json:
    return {"error": error.message}


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


class AnswerRenderer(TimedRenderer):
    """For /api/chat and /api/generate, which differ only in where the text stands."""

    def __init__(self, model: str, *, is_chat: bool) -> None:
        self._model = model
        self._is_chat = is_chat
        self._call_deltas: list[Event] = []
        """A call is sent whole, so its pieces wait for the end."""

    def body(self, events: list[Event]) -> Json:
        folded = fold(events)
        (choice,) = folded.choices
        calls = _whole_calls(choice.calls, choice.finish)
        reply = self._reply(choice.text, choice.reasoning, choice.logprobs, calls)
        return reply | self._ending(choice.finish, folded.usage)

    def frames(self, events: list[Event]) -> bytes:
        replies = []
        for event in events:
            if isinstance(event, Delta):
                if event.text or event.reasoning or event.logprobs:
                    replies.append(self._reply(event.text, event.reasoning, event.logprobs))
                if event.calls or event.finish:
                    self._call_deltas.append(event)
            elif isinstance(event, Usage):
                (choice,) = fold([*self._call_deltas, event]).choices
                if calls := _whole_calls(choice.calls, choice.finish):
                    replies.append(self._reply(calls=calls))
                replies.append(self._reply() | self._ending(choice.finish, event))
        return b"".join(map(line, replies))

    def keep_alive(self) -> bytes:
        return line(self._reply())

    def failure(self, error: RelayError) -> bytes:
        return line(error_body(error))

    def without_answer(self, reason: str) -> Json:
        """The reply to a request that only loads or unloads the model."""
        return self._reply() | {"done": True, "done_reason": reason}

    def _reply(
        self,
        text: str = "",
        reasoning: str = "",
        logprobs: list[Logprob] | None = None,
        calls: list[Json] | None = None,
    ) -> Json:
        extras = {name: value for name, value in (("thinking", reasoning), ("tool_calls", calls)) if value}
        reply: Json = {"model": self._model, "created_at": timestamp(time.time())}
        if self._is_chat:
            reply["message"] = {"role": "assistant", "content": text, **extras}
        else:
            reply |= {"response": text, **extras}
        if logprobs:
            reply["logprobs"] = list(map(_logprob, logprobs))
        return reply | {"done": False}

    def _ending(self, finish: Finish, usage: Usage) -> Json:
        submitted, started, first_token, now = _moments(self)
        return {
            "done": True,
            "done_reason": "length" if finish == "length" else "stop",
            "total_duration": _ns(now - submitted),
            "load_duration": _ns(started - submitted),
            "prompt_eval_count": usage.prompt_tokens,
            "prompt_eval_cached_count": usage.cached_tokens,
            "prompt_eval_duration": _ns(first_token - started),
            "eval_count": usage.completion_tokens,
            "eval_duration": _ns(now - first_token),
        }


class EmbedRenderer(TimedRenderer):
    def __init__(self, model: str, count: int, is_old_route: bool) -> None:
        self._model = model
        self._count = count
        self._is_old_route = is_old_route

    def body(self, events: list[Event]) -> Json | Iterator[bytes]:
        tokens, vectors = usage_of(events).prompt_tokens, vectors_in(events, self._count)
        if self._is_old_route:
            return {"embedding": floats_of(vectors[0])}
        submitted, started, _, now = _moments(self)
        durations = {"total_duration": _ns(now - submitted), "load_duration": _ns(started - submitted)}
        head = {"model": self._model, **durations, "prompt_eval_count": tokens}
        return pieces_with_list(
            head, "embeddings", vectors, _VECTORS_PER_PIECE, lambda _, each: floats_of(each)
        )


def _moments(renderer: TimedRenderer) -> tuple[float, float, float, float]:
    """When the job was queued, when a worker started it, when its first token came, and now."""
    now, timings = time.monotonic(), renderer.timings
    if timings is None:
        return now, now, now, now
    return timings.submitted, timings.submitted + timings.wait_s, timings.first_token or now, now


def _ns(seconds: float) -> int:
    """Never 0, as clients divide by it."""
    return max(round(seconds * 1e9), 1)


def _whole_calls(calls: list[Call], finish: Finish) -> list[Json]:
    """Arguments are an object here, so a call that the token limit cut off cannot be shown."""
    rendered: list[Json] = []
    for index, call in enumerate(calls):
        try:
            arguments = json.loads(call.arguments)
        except ValueError:
            if finish == "tool_calls":
                raise RelayError(500, f"The model's arguments for {call.name} are not JSON.") from None
            break
        rendered.append(
            {"id": call.id, "function": {"index": index, "name": call.name, "arguments": arguments}}
        )
    return rendered


def _logprob(entry: Logprob) -> Json:
    top = {"top_logprobs": list(map(_logprob, entry.top))} if entry.top else {}
    token = bytes(entry.piece).decode(errors="replace")
    return {"token": token, "logprob": entry.logprob, "bytes": entry.piece, **top}
