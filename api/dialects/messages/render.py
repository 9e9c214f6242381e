"""From a job's events to a message's events. A plain reply is the state after the last event."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from pydantic_core import from_json

from api.dialects.common.render.blocks import Block, BlockChange, Blocks
from api.dialects.common.render.frames import named_frame
from api.dialects.messages.errors import anthropic_error_body
from api.http.json import Json
from shared.errors import RelayError
from shared.protocol.events import Delta, Event, Started, Usage
from shared.protocol.job import Job

_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


class MessagesRenderer:
    def __init__(self, job: Job, *, shows_thinking: bool, shows_answer: bool = True) -> None:
        self._max_tokens = job.sampling.max_tokens
        self._shows_thinking = shows_thinking
        self._shows_answer = shows_answer
        self._blocks = Blocks()
        self._last = Delta(0)
        self._message: Json = {
            "id": f"msg_{job.id}",
            "type": "message",
            "role": "assistant",
            "model": job.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
        }

    def body(self, events: list[Event]) -> Json:
        for _ in self._events(events):
            pass  # Only the state that the events build is needed.
        return self._message | {"content": list(map(self._content, self._blocks.all))}

    def frames(self, events: list[Event]) -> bytes:
        return b"".join(map(named_frame, self._events(events)))

    def keep_alive(self) -> bytes:
        return named_frame({"type": "ping"})

    def failure(self, error: RelayError) -> bytes:
        return named_frame(anthropic_error_body(error))

    def _events(self, events: list[Event]) -> Iterator[Json]:
        for event in events:
            match event:
                case Delta() if self._shows_answer:
                    self._last = event
                    for change in self._blocks.read(event):
                        yield from self._change_events(change)
                case Started() if "usage" not in self._message:
                    self._message["usage"] = _usage(Usage(event.prompt_tokens, 0))
                    yield {"type": "message_start", "message": self._message}
                case Usage():
                    ending = {"stop_reason": self._stop_reason(event), "stop_sequence": self._last.stop}
                    usage = (
                        event
                        if self._shows_answer
                        else replace(event, completion_tokens=0, reasoning_tokens=0)
                    )
                    self._message |= {**ending, "usage": _usage(usage)}
                    yield {"type": "message_delta", "delta": ending, "usage": self._message["usage"]}
                    yield {"type": "message_stop"}

    def _change_events(self, change: BlockChange) -> Iterator[Json]:
        block = change.block

        def delta(kind: str, field: str, text: str) -> Json:
            return {"type": "content_block_delta", "index": block.index, "delta": {"type": kind, field: text}}

        if change.action == "open":
            yield {"type": "content_block_start", "index": block.index, "content_block": self._content(block)}
        elif change.action == "close":
            if block.kind == "reasoning":
                yield delta("signature_delta", "signature", _signature(block))
            yield {"type": "content_block_stop", "index": block.index}
        elif block.kind != "reasoning" or self._shows_thinking:
            yield delta(*_DELTAS[block.kind], change.text)

    def _content(self, block: Block) -> Json:
        if block.kind == "text":
            return {"type": "text", "text": block.text}
        if block.kind == "reasoning":
            thinking = block.text if self._shows_thinking else ""
            return {"type": "thinking", "thinking": thinking, "signature": _signature(block)}
        # Of a call that was cut off, this keeps what Anthropic's SDK keeps of its stream.
        arguments = from_json(block.text or "{}", allow_partial=block.status == "incomplete")
        return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}

    def _stop_reason(self, usage: Usage) -> str:
        if not self._shows_answer:
            return "max_tokens"
        if self._last.finish == "length":
            return (
                "max_tokens"
                if usage.completion_tokens == self._max_tokens
                else "model_context_window_exceeded"
            )
        if self._last.finish == "tool_calls":
            return "tool_use"
        return "end_turn" if self._last.stop is None else "stop_sequence"


def _signature(block: Block) -> str:
    """A stand-in: some clients do not send back a thinking block that has no signature."""
    return hashlib.sha256(block.text.encode()).hexdigest() if block.pieces else ""


def _usage(usage: Usage) -> Json:
    """Unlike OpenAI's, `input_tokens` leaves out cached tokens."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
