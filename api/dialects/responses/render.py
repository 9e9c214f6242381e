"""From a job's events to a response's events. A plain reply is the state after the last event.

The events and their numbers follow from the job's log alone, so all pods stream a response alike.
"""

from collections.abc import Iterator

from pydantic_core import from_json

from api.dialects.common.render.blocks import Block, BlockChange, Blocks
from api.dialects.common.render.frames import named_frame
from api.dialects.common.render.openai_json import listed_logprobs
from api.dialects.common.request.tools import CallForm
from api.dialects.responses.items import item_id
from api.http.errors import error_body
from api.http.json import Json
from shared.errors import RelayError
from shared.protocol.events import Delta, Event, Failure, Started, Usage

CANCELLED = "cancelled"
CALL_FORMS = "llamarelay_call_forms"
"""A field that is stored and never sent: by the model's name for it, each tool that is no plain function."""

_ITEM_TYPES = {"reasoning": "reasoning", "text": "message"}
_CALL_TYPES = {"function": "function_call", "custom": "custom_tool_call", "tool_search": "tool_search_call"}
# Errors of the streaming pod, not of the job. A background job goes on after them.
_POD_ERRORS = ("shutting_down", "redis_unavailable")


class ResponsesRenderer:
    def __init__(self, response: Json, starting_after: int = -1) -> None:
        """`response` is as it was before its first event."""
        self._response = dict(response)
        self._forms = {name: CallForm(*form) for name, form in self._response.pop(CALL_FORMS, {}).items()}
        self._job_id = response["id"].removeprefix("resp_")
        self._as_summary = response["reasoning"]["summary"] is not None
        self._starting_after = starting_after
        self._blocks = Blocks({name for name, form in self._forms.items() if form.kind == "custom"})
        self._number = -1

    @property
    def response(self) -> Json:
        return self._response | {"output": list(map(self._item, self._blocks.all))}

    def body(self, events: list[Event]) -> Json:
        for _ in self._events(events):
            pass  # Only the state that the events build is needed.
        return self.response

    def frames(self, events: list[Event]) -> bytes:
        return b"".join(map(self._frame, self._events(events)))

    def keep_alive(self) -> bytes:
        """A real event where that is harmless, as LangChain does not count comments as signs of life."""
        if self._response["background"] or self._blocks.all:
            return b": keep-alive\n\n"
        return self._frame(self._lifecycle("in_progress"))

    def failure(self, error: RelayError) -> bytes:
        # The published event is flat, but the SDKs raise only for a nested error.
        detail = error_body(error)
        event = {**detail["error"], **detail, "type": "error"}
        if self._response["background"] and error.code in _POD_ERRORS:
            return named_frame(event | {"sequence_number": max(self._number, self._starting_after)})
        self._starting_after = min(self._starting_after, self._number)
        self._fail(error)
        frames = self._frame(event)
        if error.code != CANCELLED:
            frames += self._frame(self._lifecycle("failed"))
        return frames

    def _frame(self, event: Json) -> bytes:
        self._number += 1
        event["sequence_number"] = self._number
        return named_frame(event) if self._number > self._starting_after else b""

    def _events(self, events: list[Event]) -> Iterator[Json]:
        if self._number < 0:
            yield self._lifecycle("created")
            yield self._lifecycle(self._response["status"])
        for event in events:
            match event:
                case Delta():
                    for change in self._blocks.read(event):
                        yield from self._change_events(change)
                    if event.finish == "length":
                        self._response["incomplete_details"] = {"reason": "max_output_tokens"}
                case Started() if self._response["status"] == "queued":
                    self._response["status"] = "in_progress"
                    yield self._lifecycle("in_progress")
                case Usage():
                    status = "incomplete" if self._response["incomplete_details"] else "completed"
                    self._response |= {"status": status, "usage": _usage(event)}
                    yield self._lifecycle(status)
                case Failure():
                    self._fail(event.error())

    def _lifecycle(self, name: str) -> Json:
        return {"type": f"response.{name}", "response": self.response}

    def _fail(self, error: RelayError) -> None:
        self._blocks.close(is_whole=False)
        if error.code == CANCELLED:
            self._response["status"] = "cancelled"
        else:
            code = "invalid_prompt" if error.status < 500 else "server_error"
            self._response |= {"status": "failed", "error": {"code": code, "message": error.message}}

    def _change_events(self, change: BlockChange) -> Iterator[Json]:
        block = change.block
        if change.action == "open":
            item = self._item(block, is_empty=True)
            yield {"type": "response.output_item.added", "output_index": block.index, "item": item}
        place = {"item_id": self._id(block), "output_index": block.index}
        for name, fields in self._inside(change):
            yield {"type": f"response.{name}", **place, **fields}
        if change.action == "close":
            yield {
                "type": "response.output_item.done",
                "output_index": block.index,
                "item": self._item(block),
            }

    def _inside(self, change: BlockChange) -> Iterator[tuple[str, Json]]:
        """The events between an item's `added` and its `done`."""
        block = change.block
        if block.kind == "call":
            yield from self._inside_call(change)
            return
        part, text, index = "content_part", "output_text", {"content_index": 0}
        if block.kind == "reasoning" and self._as_summary:
            part, text, index = "reasoning_summary_part", "reasoning_summary_text", {"summary_index": 0}
        elif block.kind == "reasoning":
            text = "reasoning_text"
        if change.action == "open":
            yield f"{part}.added", {**index, "part": self._part(block)}
            return
        logprobs = change.logprobs if change.action == "grow" else block.logprobs
        scores = {"logprobs": listed_logprobs(logprobs)} if block.kind == "text" else {}
        if change.action == "grow":
            yield f"{text}.delta", {**index, "delta": change.text, **scores}
        else:
            yield f"{text}.done", {**index, "text": block.text, **scores}
            yield f"{part}.done", {**index, "part": self._part(block)}

    def _inside_call(self, change: BlockChange) -> Iterator[tuple[str, Json]]:
        """A tool search has no such events."""
        block, form = change.block, self._form(change.block)
        match form.kind, change.action:
            case "function", "grow":
                yield "function_call_arguments.delta", {"delta": change.text}
            case "function", "close":
                yield "function_call_arguments.done", {"name": form.name, "arguments": block.text}
            case "custom", "grow":
                yield "custom_tool_call_input.delta", {"delta": change.text}
            case "custom", "close":
                yield "custom_tool_call_input.done", {"input": block.text}

    def _form(self, block: Block) -> CallForm:
        return self._forms.get(block.name) or CallForm("function", block.name)

    def _type(self, block: Block) -> str:
        return _CALL_TYPES[self._form(block).kind] if block.kind == "call" else _ITEM_TYPES[block.kind]

    def _call(self, block: Block) -> Json:
        form = self._form(block)
        if form.kind == "tool_search":
            arguments = from_json(block.text or "{}", allow_partial=block.status != "completed")
            return {"execution": "client", "arguments": arguments}
        namespace = {"namespace": form.namespace} if form.namespace else {}
        return {"name": form.name, **namespace, "input" if form.kind == "custom" else "arguments": block.text}

    def _id(self, block: Block) -> str:
        return item_id(self._type(block), self._job_id, block.index)

    def _item(self, block: Block, *, is_empty: bool = False) -> Json:
        item = {"id": self._id(block), "type": self._type(block), "status": block.status}
        if block.kind == "call":
            return {**item, "call_id": block.call_id, **self._call(block)}
        parts = [] if is_empty else [self._part(block)]
        if block.kind == "text":
            return {**item, "role": "assistant", "content": parts}
        if self._as_summary:
            return {**item, "content": [], "summary": parts}
        return {**item, "content": parts, "summary": []}

    def _part(self, block: Block) -> Json:
        if block.kind == "reasoning":
            return {"type": "summary_text" if self._as_summary else "reasoning_text", "text": block.text}
        logprobs = listed_logprobs(block.logprobs)
        return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": logprobs}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
