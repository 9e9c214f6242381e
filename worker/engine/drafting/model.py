"""Guesses by a small model with the same vocabulary (`--draft-model`).

It reads only the end of a sequence, so that starting costs little however long the prompt is. What lies
further back is for the lookups to find. It keeps nothing from one request to the next.
"""

from bisect import bisect
from dataclasses import dataclass, field

import numpy as np

from worker.engine.backend import Backend, Chunk, Logits
from worker.engine.drafting.costs import StepCosts
from worker.engine.drafting.guess import Draft, Guess, HitRate
from worker.engine.drafting.policy import Drafts, Step
from worker.engine.kv.lookup import common_prefix
from worker.engine.sequence import Sequence

SEQUENCES = 4
"""How many it drafts for at once."""
CONTEXT = 2048
_HEAD_TOKENS = 4  # Models lean on a text's first tokens, such as a BOS.
_TAIL_TOKENS = 512
_MOST_GUESSES = 15
_DRAFT_CELLS = 32  # With the tokens that a grammar forces.
_STEP_BACKLOG = 16
# What a first guess, and each further one, must promise. Starting also means reading up, now and later.
_GAIN_TO_START, _GAIN_TO_GO_ON = 1.1, 1.01
# Reading up may take this share of the time that an answer has run, so a short one never pays much for it.
_CATCH_UP_SHARE = 0.2
# Hopeful, since a model that is never tried is never found to be right.
_PRIOR = 0.85
_CONFIDENCES = (0.3, 0.5, 0.7, 0.9)
_PRIORS = (0.25, 0.45, 0.6, 0.8, 0.96)
"""How often a guess is right, by the probability that the model gave it."""
# While it is not asked, each token fades this much of a try, so that it gets another chance in time.
_FADING = 0.5
_NEGLIGIBLE_LOGIT = 8


@dataclass(eq=False)
class _Reading:
    """How far the draft model has followed one sequence, and how well it has guessed."""

    overall: HitRate = field(default_factory=lambda: HitRate(_PRIOR))
    by_confidence: list[HitRate] = field(default_factory=lambda: [HitRate(prior) for prior in _PRIORS])
    seq_id: int | None = None
    read: int = 0
    """How many of the sequence's tokens it has read or passed over."""
    length: int = 0
    """How many cells those take."""
    ahead: list[int] = field(default_factory=list)
    """The guessed tokens that have cells after those."""
    unjudged: list[tuple[int, int, HitRate]] = field(default_factory=list)
    """The position, token and kind of each guess of the last draft."""
    judged_at: int = 0


class DraftModel:
    def __init__(self, backend: Backend, costs: StepCosts, vocabulary_size: int) -> None:
        """The backend needs two ids for each sequence if it is recurrent."""
        self._backend = backend
        self._capacity = backend.capacity
        self.costs = costs
        self._vocabulary_size = vocabulary_size
        self._readings: dict[Sequence, _Reading] = {}

    def forget(self, sequence: Sequence) -> None:
        if reading := self._readings.pop(sequence, None):
            self._release(reading)

    def chance(self, sequence: Sequence) -> float:
        """That its next guess would be right, by all that the sequence has shown so far."""
        reading = self._readings.get(sequence) or self._readings.setdefault(sequence, _Reading())
        tokens = sequence.tokens
        if reading.judged_at and not reading.unjudged:
            reading.overall.fade(_FADING * (len(tokens) - reading.judged_at))
        for position, token, rate in reading.unjudged:
            if position >= len(tokens):
                break
            rate.count(is_hit := tokens[position] == token)
            reading.overall.count(is_hit)
            if not is_hit:
                break
        reading.unjudged, reading.judged_at = [], len(tokens)
        return reading.overall.chance

    def extend(self, step: Step, wanted: dict[int, tuple[Sequence, Draft]], others: Drafts) -> float:
        """Add to the drafts of `wanted` while another guess promises to pay. Returns the modelled seconds.

        `others` are the drafts that the step has without this model.
        """
        wanted = {index: each for index, each in wanted.items() if self._may_catch_up(each[0], step)}
        wanted = dict(list(wanted.items())[:SEQUENCES])
        if not wanted or not self._pays_to_go_on(step, wanted, others, 0.0):
            return 0.0
        self._assign_ids([sequence for sequence, _ in wanted.values()])
        chunks = {index: self._catch_up(sequence) for index, (sequence, _) in wanted.items()}
        spent_s = 0.0
        while chunks:
            rows = self._decode(list(chunks.values()))
            spent_s += self._seconds(list(chunks.values()))
            pairs = zip(chunks, rows, strict=True)
            guessed = {index: self._guess(*wanted[index], logits) for index, logits in pairs}
            going = {index: wanted[index] for index, tokens in guessed.items() if tokens}
            drafts = others | {index: draft.guesses for index, (_, draft) in wanted.items() if draft.guesses}
            if not going or not self._pays_to_go_on(step, going, drafts, spent_s):
                break
            chunks = {index: self._step_ahead(going[index][0], guessed[index]) for index in going}
        for sequence, _ in wanted.values():
            self._drop_fork(self._readings[sequence])
        return spent_s

    def _may_catch_up(self, sequence: Sequence, step: Step) -> bool:
        if sequence.tokens[-1] >= self._vocabulary_size:
            return False
        reading = self._readings[sequence]
        backlog = len(sequence.tokens) - (0 if reading.seq_id is None else reading.read)
        if backlog <= _STEP_BACKLOG:
            return True
        answered = len(sequence.tokens) - sequence.prompt_length
        affordable_s = _CATCH_UP_SHARE * min(answered, sequence.room) * step.seconds
        return self.costs.seconds(min(backlog, _TAIL_TOKENS)) <= affordable_s

    def _pays_to_go_on(
        self, step: Step, going: dict[int, tuple[Sequence, Draft]], drafts: Drafts, spent_s: float
    ) -> bool:
        """Whether some number of further guesses, at the usual hit rate, beats the drafts as they are."""
        to_beat = step.choose(drafts, spent_s).speedup * (_GAIN_TO_GO_ON if spent_s else _GAIN_TO_START)
        cells = sum(self._readings[sequence].length for sequence, _ in going.values())
        round_s = self.costs.seconds(len(going), cells)
        hoped = drafts | {index: list(draft.guesses) for index, (_, draft) in going.items()}
        for rounds in range(1, _MOST_GUESSES + 1):
            has_grown = False
            for index, (sequence, draft) in going.items():
                chance = draft.chance * self._readings[sequence].overall.chance ** rounds
                if chance > step.least_chance and rounds <= min(
                    draft.room, _MOST_GUESSES - len(draft.guesses)
                ):
                    hoped[index].append(Guess([0], chance))
                    has_grown = True
            if not has_grown:
                break
            if step.choose(hoped, spent_s + rounds * round_s).speedup > to_beat:
                return True
        return False

    def _assign_ids(self, sequences: list[Sequence]) -> None:
        """Where there are too few, those that are not wanted now give theirs up."""
        for sequence in sequences:
            reading = self._readings[sequence]
            if reading.seq_id is None:
                holders = {other: each for other, each in self._readings.items() if each.seq_id is not None}
                if len(holders) == SEQUENCES:
                    self._release(next(each for other, each in holders.items() if other not in sequences))
                reading.seq_id = min(set(range(SEQUENCES)) - {each.seq_id for each in holders.values()})

    def _catch_up(self, sequence: Sequence) -> Chunk:
        """Reads all but the last few of the tokens that are new to it, and returns the chunk of those."""
        reading, tokens = self._readings[sequence], sequence.tokens
        seq_id, backlog = reading.seq_id, len(tokens) - reading.read
        assert seq_id is not None
        fits = backlog <= _TAIL_TOKENS and reading.length + backlog + _DRAFT_CELLS <= self._capacity.context
        new = self._known(tokens[reading.read :]) if fits else []
        kept = common_prefix(reading.ahead, new[:-1])
        if new and (kept == len(reading.ahead) or self._rewind(seq_id, reading.length + kept)):
            position, new = reading.length + kept, new[kept:]
        else:
            self._backend.clear(seq_id)
            start = max(len(tokens) - min(_TAIL_TOKENS, self._capacity.context // 4), _HEAD_TOKENS)
            position, new = 0, self._known(tokens[:_HEAD_TOKENS] + tokens[start:])
        reading.read, reading.length, reading.ahead = len(tokens), position + len(new), []
        while len(new) > _STEP_BACKLOG:
            size = min(len(new) - 1, self._capacity.batch_tokens)
            self._decode([Chunk(seq_id, position, new[:size], 0)])
            position, new = position + size, new[size:]
        return Chunk(seq_id, position, new, 1)

    def _guess(self, sequence: Sequence, draft: Draft, logits: Logits) -> list[int]:
        """Adds the likeliest token that the grammar allows. Returns what to go on from, if anything."""
        reading, scores = self._readings[sequence], logits[: draft.vocabulary_size]
        if draft.grammar and (allowed := draft.grammar.allowed()) is not None:
            scores = np.where(allowed[: len(scores)], scores, -np.inf)
        token = int(scores.argmax())
        if not np.isfinite(peak := scores[token]):
            return []
        confidence = 1 / float(np.exp(scores[scores >= peak - _NEGLIGIBLE_LOGIT] - peak).sum())
        rate = reading.by_confidence[bisect(_CONFIDENCES, confidence)]
        reading.unjudged.append((reading.read + len(reading.ahead), token, rate))
        added = draft.add(token, rate.chance)
        is_readable = max(added, default=0) < self._vocabulary_size
        return added if is_readable and len(reading.ahead) + len(added) <= _DRAFT_CELLS else []

    def _step_ahead(self, sequence: Sequence, tokens: list[int]) -> Chunk:
        """A recurrent state cannot be rewound, so it guesses on a fork."""
        reading = self._readings[sequence]
        assert reading.seq_id is not None
        seq_id = reading.seq_id + SEQUENCES * self._capacity.recurrent
        if self._capacity.recurrent and not reading.ahead:
            self._backend.fork(reading.seq_id, seq_id, reading.length)
        chunk = Chunk(seq_id, reading.length + len(reading.ahead), tokens, 1)
        reading.ahead += tokens
        return chunk

    def _drop_fork(self, reading: _Reading) -> None:
        if self._capacity.recurrent and reading.ahead and reading.seq_id is not None:
            self._backend.clear(reading.seq_id + SEQUENCES)
            reading.ahead = []

    def _rewind(self, seq_id: int, length: int) -> bool:
        return self._backend.can_rewind(seq_id, length) and self._backend.rewind(seq_id, length)

    def _release(self, reading: _Reading) -> None:
        if reading.seq_id is not None:
            self._backend.clear(reading.seq_id)
        reading.seq_id, reading.read, reading.length, reading.ahead = None, 0, 0, []

    def _known(self, tokens: list[int]) -> list[int]:
        """Without the ids of pictures, and any that only the larger model has."""
        return [token for token in tokens if 0 <= token < self._vocabulary_size]

    def _decode(self, chunks: list[Chunk]) -> list[Logits]:
        rows = self._backend.decode(chunks)
        if rows is None:
            raise RuntimeError("the draft model's pool does not hold its sequences")
        return rows

    def _seconds(self, chunks: list[Chunk]) -> float:
        cells = sum(len(chunk.tokens) * chunk.position for chunk in chunks)
        return self.costs.seconds(sum(len(chunk.tokens) for chunk in chunks), cells)
