"""From a job's events to pieces of choices. A stream sends each as a chunk, and a whole reply joins them."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from api.dialects.common.render.fold import usage_of
from api.dialects.common.render.frames import DONE, data_frame
from api.dialects.common.render.openai_json import completion_usage, spelled
from api.dialects.common.render.timings import TimedRenderer
from api.http.errors import error_body
from api.http.json import Json
from shared.errors import RelayError
from shared.protocol.events import Delta, Event, Logprob, Scores, Tokens, Usage
from shared.protocol.job import Complete, Job

_COLUMNS = ("tokens", "token_logprobs", "top_logprobs", "text_offset")


@dataclass
class _Choice:
    scores: list[Logprob] = field(default_factory=list)
    has_begun: bool = False
    offset: int = 0
    """In characters, as OpenAI counts: from the start of the prompt's text."""
    decoder: codecs.IncrementalDecoder = field(
        default_factory=lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )


class CompletionsRenderer(TimedRenderer):
    def __init__(self, job: Job, task: Complete, *, include_usage: bool) -> None:
        self._head = {
            "id": f"cmpl-{job.id}",
            "object": "text_completion",
            "created": job.created,
            "model": job.model,
        }
        self._task = task
        self._n = job.sampling.n
        self._has_logprobs = job.sampling.logprobs is not None
        self._include_usage = include_usage
        self._pieces: dict[int, list[list[int]]] = {}
        self._unfinished = {index: _Choice() for index in range(job.choices)}

    def body(self, events: list[Event]) -> Json:
        usage = usage_of(events)
        chunks: list[list[Json]] = [[] for _ in self._unfinished]
        for chunk in self._chunks(events):
            chunks[chunk["index"]].append(chunk)
        choices = list(map(self._join, chunks))
        return {**self._head, "choices": choices, "usage": completion_usage(usage), **self._timings(usage)}

    def frames(self, events: list[Event]) -> bytes:
        chunks: list[Json] = [{**self._head, "choices": [chunk]} for chunk in self._chunks(events)]
        if not (events and isinstance(usage := events[-1], Usage)):
            return b"".join(map(data_frame, chunks))
        if self._include_usage:
            chunks.append({**self._head, "choices": [], "usage": completion_usage(usage)})
        if chunks:
            chunks[-1] |= self._timings(usage)
        return b"".join(map(data_frame, chunks)) + DONE

    def keep_alive(self) -> bytes:
        empty = [
            {"index": index, "text": "", "logprobs": None, "finish_reason": None}
            for index in self._unfinished
        ]
        return data_frame({**self._head, "choices": empty[:1]})

    def failure(self, error: RelayError) -> bytes:
        return data_frame(error_body(error))

    def _chunks(self, events: list[Event]) -> Iterator[Json]:
        for event in events:
            match event:
                case Tokens():
                    self._pieces[event.prompt] = event.pieces
                case Scores():
                    self._unfinished[event.choice].scores += event.logprobs
                case Delta():
                    yield from self._delta(event)

    def _delta(self, delta: Delta) -> Iterator[Json]:
        index, choice = delta.choice, self._unfinished[delta.choice]
        if not choice.has_begun:
            choice.has_begun = True
            prompt = self._task.prompts[index // self._n]
            if self._task.echo:
                yield self._echo(index, choice, prompt)
            elif isinstance(prompt, str):
                choice.offset = len(prompt)
        # Every token is listed, also an end token: harnesses find a prompt's scores by dropping the last one.
        scores = delta.token_logprobs or []
        if delta.text or scores or delta.finish:
            logprobs = self._logprobs(choice, [score.piece for score in scores], scores)
            yield {"index": index, "text": delta.text, "logprobs": logprobs, "finish_reason": delta.finish}
        if delta.finish:
            del self._unfinished[index]

    def _echo(self, index: int, choice: _Choice, prompt: str | list[int]) -> Json:
        pieces = self._pieces[index // self._n]
        spelling = b"".join(map(bytes, pieces)).decode(errors="replace")
        text = prompt if isinstance(prompt, str) else spelling
        # A BOS or a space that the tokenizer added is not in the text.
        choice.offset = len(text) - len(spelling)
        logprobs = self._logprobs(choice, pieces, [None, *choice.scores])
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": None}

    def _logprobs(
        self, choice: _Choice, pieces: list[list[int]], scores: Sequence[Logprob | None]
    ) -> Json | None:
        if not self._has_logprobs:
            return None
        columns: Json = {name: [] for name in _COLUMNS}
        for piece, score in zip(pieces, scores, strict=True):
            top = {spelled(other.piece): other.logprob for other in [*score.top, score]} if score else None
            row = spelled(piece), score.logprob if score else None, top, max(choice.offset, 0)
            for name, value in zip(_COLUMNS, row, strict=True):
                columns[name].append(value)
            choice.offset += len(choice.decoder.decode(bytes(piece)))
        return columns

    def _join(self, chunks: list[Json]) -> Json:
        if not chunks or not chunks[-1]["finish_reason"]:
            raise ValueError("a choice has no end")
        joined = chunks[-1] | {"text": "".join(chunk["text"] for chunk in chunks)}
        if self._has_logprobs:
            joined["logprobs"] = {
                name: [v for chunk in chunks for v in chunk["logprobs"][name]] for name in _COLUMNS
            }
        return joined
