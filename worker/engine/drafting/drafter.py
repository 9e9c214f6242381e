"""Adds drafts to a batch: it asks the sources what they would guess, and the policy how much of that pays."""

from collections import Counter
from dataclasses import dataclass, field

from worker.engine.backend import Chunk
from worker.engine.drafting.costs import TYPICAL_COSTS, StepCosts
from worker.engine.drafting.guess import Draft, Source
from worker.engine.drafting.history import History
from worker.engine.drafting.lookup import Lookup, as_text
from worker.engine.drafting.model import DraftModel
from worker.engine.drafting.policy import Step
from worker.engine.kv.lookup import common_prefix
from worker.engine.sequence import Sequence

_LONGEST_DRAFT = 47
_LOOKUPS: tuple[Source, ...] = ("prediction", "prompt", "answer", "history")


class _Follower:
    """One sequence's answer so far, and its place in each text."""

    def __init__(self, sequence: Sequence, history: str) -> None:
        generation = sequence.generation
        prompt = generation.prompts[sequence.prompt_index]
        self._answer = Lookup("answer", "")
        self._forced: set[int] = set()
        lookups = [
            Lookup("prediction", as_text(generation.prediction)),
            Lookup("prompt", as_text(prompt)),
            self._answer,
            Lookup("history", history),
        ]
        self._lookups = [each for each in lookups if each.text or each is self._answer]

    def best(self, sequence: Sequence) -> Lookup:
        """The likeliest to be right about the next token."""
        for position in range(sequence.prompt_length + len(self._answer.text), len(sequence.tokens)):
            token, is_forced = chr(sequence.tokens[position]), position in sequence.forced_at
            if is_forced:
                self._forced.add(len(self._answer.text))
            self._answer.text += token
            for lookup in self._lookups:
                lookup.observe(token, is_forced=is_forced)
        for lookup in self._lookups:
            lookup.seek(self._answer.text, self._forced)
        return max(self._lookups, key=lambda lookup: lookup.chance)


@dataclass
class Drafter:
    vocabulary_size: int
    end_tokens: frozenset[int] = frozenset()
    costs: StepCosts = TYPICAL_COSTS
    model: DraftModel | None = None
    guessed_tokens: Counter[str] = field(init=False)
    """By source. No key is ever added, so other threads may copy it."""
    hit_tokens: Counter[str] = field(init=False)

    def __post_init__(self) -> None:
        sources = dict.fromkeys((*_LOOKUPS, "model") if self.model else _LOOKUPS, 0)
        self.guessed_tokens, self.hit_tokens = Counter(sources), Counter(sources)
        self._history = History()
        self._followers: dict[Sequence, _Follower] = {}
        self._sources: dict[Sequence, Source] = {}

    def propose(self, step: Step, candidates: dict[int, tuple[Sequence, int]]) -> dict[int, list[int]]:
        """Takes each sequence that may be drafted for, and how many tokens, by the index of its chunk."""
        drafts: dict[int, Draft] = {}
        for_model: dict[int, tuple[Sequence, Draft]] = {}
        least_chance = step.least_chance
        for index, (sequence, room) in candidates.items():
            lookup = self._follower(sequence).best(sequence)
            if lookup.chance > least_chance:
                drafts[index] = self._begin(lookup.source, sequence, room)
                lookup.extend(drafts[index], least_chance)
            if self.model and self.model.chance(sequence) > max(
                _first_chance(drafts.get(index)), least_chance
            ):
                for_model[index] = sequence, self._begin("model", sequence, room)
        spent_s = 0.0
        if self.model and for_model:
            spent_s = self.model.extend(step, for_model, {i: draft.guesses for i, draft in drafts.items()})
            drafts |= {index: draft for index, (_, draft) in for_model.items() if draft.guesses}
        if not drafts:
            return {}
        chosen = step.choose({index: draft.guesses for index, draft in drafts.items()}, spent_s).drafts
        self._sources = {candidates[index][0]: drafts[index].source for index in chosen}
        return {
            index: [token for guess in draft for token in guess.tokens] for index, draft in chosen.items()
        }

    def record(self, sequence: Sequence, chunk: Chunk) -> None:
        """After a chunk has been decoded and sampled from."""
        if chunk.guesses:
            source, end = self._sources.pop(sequence), chunk.position + len(chunk.tokens)
            made = sequence.tokens[end - chunk.guesses : end]
            self.guessed_tokens[source] += chunk.guesses
            self.hit_tokens[source] += common_prefix(chunk.tokens[-chunk.guesses :], made)
        if sequence.finished:
            self._history.add(sequence)

    def forget(self, sequence: Sequence) -> None:
        self._followers.pop(sequence, None)
        self._sources.pop(sequence, None)
        if self.model:
            self.model.forget(sequence)

    def _follower(self, sequence: Sequence) -> _Follower:
        if sequence not in self._followers:
            self._followers[sequence] = _Follower(sequence, self._history.text_for(sequence))
        return self._followers[sequence]

    def _begin(self, source: Source, sequence: Sequence, room: int) -> Draft:
        room = min(room, _LONGEST_DRAFT)
        return Draft(source, room, self.vocabulary_size, self.end_tokens, sequence.reader.lookahead(), [])


def _first_chance(draft: Draft | None) -> float:
    return draft.guesses[0].chance if draft and draft.guesses else 0.0
