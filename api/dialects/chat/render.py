"""From a job's events to Chat Completions chunks, or from their fold to one completion."""

from api.dialects.common.render.fold import Choice, fold
from api.dialects.common.render.frames import DONE, data_frame
from api.dialects.common.render.openai_json import completion_usage, listed_logprobs
from api.dialects.common.render.timings import TimedRenderer
from api.dialects.common.request.custom_tools import InputReader
from api.http.errors import error_body
from api.http.json import Json
from shared.errors import RelayError
from shared.protocol.events import Delta, Event, Finish, Logprob, Started, Usage
from shared.protocol.job import Job


class ChatRenderer(TimedRenderer):
    def __init__(self, job: Job, custom_tools: set[str], *, include_usage: bool, old_functions: bool) -> None:
        self._head = {"id": f"chatcmpl-{job.id}", "created": job.created, "model": job.model}
        self._has_logprobs = job.sampling.logprobs is not None
        self._include_usage = include_usage
        self._old_functions = old_functions
        self._custom_tools = custom_tools
        self._inputs: dict[tuple[int, int], InputReader] = {}
        """For the custom calls of a stream, by choice and call."""
        self._unopened = set(range(job.sampling.n))
        self._unfinished = set(range(job.sampling.n))

    def body(self, events: list[Event]) -> Json:
        answer = fold(events)
        choices = [
            {"index": index, "message": self._message(choice), **self._ending(choice.logprobs, choice.finish)}
            for index, choice in enumerate(answer.choices)
        ]
        return {
            **self._head,
            "object": "chat.completion",
            "choices": choices,
            "usage": completion_usage(answer.usage),
            **self._timings(answer.usage),
        }

    def frames(self, events: list[Event]) -> bytes:
        frames = []
        usage = events[-1] if events and isinstance(events[-1], Usage) else None
        timings = self._timings(usage) if usage else {}
        for event in events:
            if isinstance(event, Delta):
                frames += self._delta_frames(event, {} if self._include_usage else timings)
            elif isinstance(event, Started):
                # Clients skip a comment. With no blank line after it, it cannot pass for an empty event.
                frames.append(b": worker %b\n" % event.worker.encode())
            elif isinstance(event, Usage):
                if self._include_usage:
                    frames.append(self._chunk([], usage=completion_usage(event), **timings))
                frames.append(DONE)
        return b"".join(frames)

    def keep_alive(self) -> bytes:
        """A real chunk: LangChain does not count comments as signs of life."""
        index = min(self._unfinished)
        return self._opening(index) or self._choice_chunk(index, {})

    def failure(self, error: RelayError) -> bytes:
        return data_frame(error_body(error))

    def _message(self, choice: Choice) -> Json:
        content = choice.text or (None if choice.calls else "")
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        if choice.reasoning:
            message["reasoning_content"] = choice.reasoning
        calls = [
            _custom_call(call.id, call.name, InputReader().read(call.arguments))
            if call.name in self._custom_tools
            else _call(call.id, call.name, call.arguments)
            for call in choice.calls
        ]
        return message | self._calls(calls)

    def _delta_frames(self, event: Delta, timings: Json) -> list[bytes]:
        """The timings go on the last chunk of the last choice to end."""
        delta: Json = {}
        if event.reasoning:
            delta["reasoning_content"] = event.reasoning
        if event.text:
            delta["content"] = event.text
        delta |= self._calls(self._call_deltas(event))
        frames = [self._opening(event.choice)]
        if delta or event.logprobs:
            frames.append(self._choice_chunk(event.choice, delta, event.logprobs))
        if event.finish:
            self._unfinished.remove(event.choice)
            last = {"index": event.choice, "delta": {}, **self._ending(None, event.finish)}
            frames.append(self._chunk([last], **({} if self._unfinished else timings)))
        return frames

    def _call_deltas(self, event: Delta) -> list[Json]:
        """One entry for each call: clients do not merge two with the same index inside one chunk."""
        calls: dict[int, Json] = {}
        for piece in event.calls:
            call = calls.setdefault(piece.index, {"index": piece.index})
            if piece.id and piece.name in self._custom_tools:
                self._inputs[event.choice, piece.index] = InputReader()
                call |= _custom_call(piece.id, piece.name, "")
            elif piece.id and piece.name:
                call |= _call(piece.id, piece.name, "")
            if reader := self._inputs.get((event.choice, piece.index)):
                call.setdefault("custom", {"input": ""})["input"] += reader.read(piece.arguments)
            else:
                call.setdefault("function", {"arguments": ""})["arguments"] += piece.arguments
        return list(calls.values())

    def _calls(self, calls: list[Json]) -> Json:
        if not calls:
            return {}
        return {"function_call": calls[0]["function"]} if self._old_functions else {"tool_calls": calls}

    def _ending(self, logprobs: list[Logprob] | None, finish: Finish | None) -> Json:
        listed = None
        if self._has_logprobs and logprobs is not None:
            listed = {"content": listed_logprobs(logprobs), "refusal": None}
        is_old_call = finish == "tool_calls" and self._old_functions
        return {"logprobs": listed, "finish_reason": "function_call" if is_old_call else finish}

    def _choice_chunk(self, index: int, delta: Json, logprobs: list[Logprob] | None = None) -> bytes:
        return self._chunk([{"index": index, "delta": delta, **self._ending(logprobs, None)}])

    def _opening(self, index: int) -> bytes:
        """The role, once, in a chunk of its own: the Python SDK counts a first chunk's logprobs twice."""
        if index not in self._unopened:
            return b""
        self._unopened.remove(index)
        return self._choice_chunk(index, {"role": "assistant", "content": ""})

    def _chunk(self, choices: list[Json], **fields: Json) -> bytes:
        chunk: Json = {**self._head, "object": "chat.completion.chunk", "choices": choices}
        if self._include_usage:
            chunk["usage"] = None
        return data_frame(chunk | fields)


def _call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _custom_call(call_id: str, name: str, text: str) -> Json:
    return {"id": call_id, "type": "custom", "custom": {"name": name, "input": text}}
