"""A job as the engine sees it: one sequence for each choice, each rebuilt from its tokens alone."""

from collections import abc
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import zip_longest

from shared.events import Delta, Event, Logprob, Usage
from shared.job import Sampling
from worker.engine.backend import Logits
from worker.engine.reader import Reader
from worker.engine.sampler import Sampler, describe_token


@dataclass(eq=False)
class Generation:
    tenant: str
    prompt: list[int]
    sampling: Sampling
    max_length: int
    """Of prompt and answer together."""
    pieces: abc.Sequence[bytes]
    emit: Callable[[list[Event]], None]
    """Called from the engine's thread."""
    sequences: list["Sequence"] = field(default_factory=list)
    cached_tokens: int | None = None

    @property
    def finished(self) -> bool:
        return all(sequence.finished for sequence in self.sequences)

    def usage(self) -> Usage:
        return Usage(
            prompt_tokens=len(self.prompt),
            completion_tokens=sum(len(sequence.tokens) - len(self.prompt) for sequence in self.sequences),
            cached_tokens=self.cached_tokens or 0,
            reasoning_tokens=sum(sequence.reader.reasoning_tokens for sequence in self.sequences),
        )


class Sequence:
    def __init__(self, generation: Generation, choice: int, reader: Reader, replay: list[Delta]) -> None:
        self.generation = generation
        self.reader = reader
        self.tokens = list(generation.prompt)
        self.finished = False
        self._sampler = Sampler(generation.sampling, choice, generation.prompt)
        self._delta = Delta(choice)
        for delta in replay:
            for token, logprob in zip_longest(delta.tokens, delta.token_logprobs or []):
                if not self.finished:
                    self._accept(token, logprob)
        self.replayed_to_end = self.finished
        self.take_delta()  # The client has had these from the last worker.
        self._jump_forward()

    def advance(self, logits: Logits) -> None:
        """Sample one token, and add those that the grammar then forces."""
        token = self._sampler.sample(logits, self.reader.allowed())
        logprob = None
        if (alternatives := self.generation.sampling.logprobs) is not None:
            logprob = describe_token(logits, token, alternatives, self.generation.pieces)
        self._accept(token, logprob)
        self._jump_forward()

    def take_delta(self) -> Delta:
        delta, self._delta = self._delta, Delta(self._delta.choice)
        return delta

    def _jump_forward(self) -> None:
        if self.generation.sampling.logprobs is not None:
            return  # A forced token has no logits to report.
        while not self.finished and (forced := self.reader.forced()):
            for token in forced:
                if not self.finished:
                    self._accept(token, None)

    def _accept(self, token: int, logprob: Logprob | None) -> None:
        """Sampled, forced and replayed tokens all pass through here, so none is treated differently."""
        self.tokens.append(token)
        self._delta.tokens.append(token)
        if logprob:
            self._delta.token_logprobs = [logprob]  # With logprobs, a step has one token.
        self._sampler.accept(token)
        self.reader.accept(token, logprob, self._delta)
        if self._delta.finish is None and len(self.tokens) >= self.generation.max_length:
            self.reader.cut(self._delta)
        self.finished = self._delta.finish is not None
