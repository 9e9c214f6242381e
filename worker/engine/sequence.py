"""A job as the engine sees it: one sequence for each choice, each rebuilt from its tokens alone."""

import secrets
from collections import abc
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest

from shared.protocol.events import Delta, Event, Logprob, Scores, Usage
from shared.protocol.job import Priority, Retention, Sampling
from worker.engine.backend import Logits
from worker.engine.kv.marks import Boundaries
from worker.engine.pictures.tiles import Tiles, without_tiles
from worker.engine.reader import Reader
from worker.engine.sampling.candidates import Allowed
from worker.engine.sampling.sampler import Sampler, describe_token


@dataclass(eq=False)
class Generation:
    tenant: str
    prompts: list[list[int]]
    """Each has `sampling.n` choices."""
    sampling: Sampling
    context: int
    pieces: abc.Sequence[bytes]
    emit: Callable[[list[Event]], None]
    """Called from the engine's thread."""
    priority: Priority = Priority.INTERACTIVE
    retention: Retention = "disk"
    boundaries: Boundaries | None = None
    """Only a chat has them."""
    tiles: Tiles = field(default_factory=Tiles)
    prediction: list[int] = field(default_factory=list)
    sequences: list["Sequence"] = field(default_factory=list)
    opening: list[Event] = field(default_factory=list)
    """What is said before any token."""
    cached_tokens: dict[int, int] = field(default_factory=dict)
    """For each prompt, as its first choice found the cache."""

    @cached_property
    def namespace(self) -> str:
        """With whom it shares cached prompts: its key or, if it keeps nothing, its own choices."""
        return secrets.token_hex(8) if self.retention == "none" else self.tenant

    @property
    def finished(self) -> bool:
        return all(sequence.finished for sequence in self.sequences)

    @property
    def slots(self) -> int:
        return sum(not sequence.finished for sequence in self.sequences)

    def usage(self) -> Usage:
        return Usage(
            prompt_tokens=sum(map(len, self.prompts)),
            completion_tokens=sum(
                len(sequence.tokens) - sequence.prompt_length for sequence in self.sequences
            ),
            cached_tokens=sum(self.cached_tokens.values()),
            reasoning_tokens=sum(sequence.reader.reasoning_tokens for sequence in self.sequences),
        )

    def close(self) -> None:
        self.sequences = []


class Sequence:
    def __init__(
        self,
        generation: Generation,
        choice: int,
        reader: Reader,
        replay: list[Delta],
        scored: int | None = None,
    ) -> None:
        """If the prompt is to be scored, `scored` is how many of its tokens already have been."""
        sampling = generation.sampling
        self.generation = generation
        self.reader = reader
        self.prompt_index = choice // sampling.n
        self.tokens = list(generation.prompts[self.prompt_index])
        self.prompt_length = len(self.tokens)
        self.unscored = 0 if scored is None else self.prompt_length - 1 - scored
        """How many tokens at the end of the prompt still need a score."""
        self.finished = False
        self.failed_restores = 0
        max_tokens = generation.context if sampling.max_tokens is None else sampling.max_tokens
        self._max_length = min(generation.context, self.prompt_length + max_tokens)
        text = without_tiles(self.tokens) if generation.tiles else self.tokens
        self._sampler = Sampler(sampling, choice, text)
        self.forced_at: set[int] = set()
        """The positions of the tokens that the model had no say in."""
        self._allowed: Allowed | None = None
        self._masked_at = -1
        self._delta = Delta(choice)
        for delta in replay:
            for token, logprob in zip_longest(delta.tokens, delta.token_logprobs or []):
                if not self.finished:
                    self._accept(token, logprob)
        if replay:
            self._cut_if_no_room()
        self.replayed_to_end = self.finished
        self.take_delta()  # The client has had these from the last worker.
        self._cut_if_no_room()
        self._jump_forward()

    @property
    def room(self) -> int:
        """How many more tokens it may have."""
        return self._max_length - len(self.tokens)

    @property
    def reusable(self) -> int:
        """How many tokens may come from the cache. The others must be decoded for their logits."""
        return self.scores_from if self.unscored else len(self.tokens) - 1

    @property
    def boundaries(self) -> Boundaries:
        """A raw prompt has only its end, from which a retry starts."""
        return self.generation.boundaries or Boundaries(self.prompt_length - 1)

    @property
    def scores_from(self) -> int:
        """The position whose logits give the next score. From there on, the cache is of no use."""
        return self.prompt_length - 1 - self.unscored

    def score(self, rows: list[Logits]) -> Scores:
        """Takes the logits from `scores_from` on."""
        alternatives, pieces = self.generation.sampling.logprobs or 0, self.generation.pieces
        start = self.scores_from + 1
        pairs = zip(rows, self.tokens[start : start + len(rows)], strict=False)
        logprobs = [describe_token(logits, token, alternatives, pieces) for logits, token in pairs]
        self.unscored -= len(logprobs)
        self._cut_if_no_room()
        return Scores(self._delta.choice, logprobs)

    def next_mask(self) -> Allowed | None:
        """Which tokens may come next. It needs no logits, so it can be made while they are computed."""
        if self._masked_at != len(self.tokens):
            mask, self._masked_at = self.reader.allowed(), len(self.tokens)
            self._allowed = None if mask is None else Allowed.of(mask)
        return self._allowed

    def advance(self, logits: Logits) -> None:
        """Sample one token, and add those that the grammar then forces."""
        token = self._sampler.sample(logits, self.next_mask())
        logprob = None
        if (alternatives := self.generation.sampling.logprobs) is not None:
            logprob = describe_token(logits, token, alternatives, self.generation.pieces)
        self._accept(token, logprob)
        self._jump_forward()

    def take_delta(self) -> Delta:
        delta, self._delta = self._delta, Delta(self._delta.choice)
        return delta

    def _cut_if_no_room(self) -> None:
        """A limit of 0 tokens ends a choice that has accepted none."""
        if not self.finished and not self.unscored and len(self.tokens) >= self._max_length:
            self.reader.cut(self._delta)
            self.finished = True

    def _jump_forward(self) -> None:
        if self.generation.sampling.logprobs is not None:
            return  # A forced token has no logits to report.
        while not self.finished and (forced := self.reader.forced()):
            for token in forced:
                if not self.finished:
                    self.forced_at.add(len(self.tokens))
                    self._accept(token, None)

    def _accept(self, token: int, logprob: Logprob | None) -> None:
        """Sampled, forced and replayed tokens all pass through here, so none is treated differently."""
        self.tokens.append(token)
        self._delta.tokens.append(token)
        if logprob:
            self._delta.token_logprobs = [logprob]  # With logprobs, a delta has one token.
        self._sampler.accept(token)
        self.reader.accept(token, logprob, self._delta)
        if self._delta.finish is None and len(self.tokens) >= self._max_length:
            self.reader.cut(self._delta)
        self.finished = self._delta.finish is not None
