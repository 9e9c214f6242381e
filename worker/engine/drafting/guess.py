"""A guess, the odds that it is right, and the rules that it must keep."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from worker.engine.reader import Lookahead

Source = Literal["prediction", "prompt", "answer", "history", "model"]

_PRIOR_WEIGHT = 4.0
_MEMORY = 0.98


class Guess(NamedTuple):
    tokens: list[int]
    """One token, and those that the grammar forces after it."""
    chance: float
    """That this guess and all before it in the draft are right."""


@dataclass(slots=True)
class HitRate:
    """How often guesses of one kind have lately been right, starting from what is usual for the kind."""

    prior: float
    hits: float = 0.0
    tries: float = 0.0

    @property
    def chance(self) -> float:
        return (self.hits + _PRIOR_WEIGHT * self.prior) / (self.tries + _PRIOR_WEIGHT)

    def count(self, is_hit: bool) -> None:
        self.fade(1)
        self.hits += is_hit
        self.tries += 1

    def fade(self, tries: float) -> None:
        kept = _MEMORY**tries
        self.hits *= kept
        self.tries *= kept


@dataclass(slots=True)
class Draft:
    """Guesses at one sequence's next tokens, as they are gathered."""

    source: Source
    room: int
    """How many more tokens it may take."""
    vocabulary_size: int
    end_tokens: frozenset[int]
    grammar: Lookahead | None
    guesses: list[Guess]

    @property
    def chance(self) -> float:
        return self.guesses[-1].chance if self.guesses else 1.0

    def add(self, token: int, chance: float) -> list[int]:
        """Returns the tokens that were added. With none, the draft is closed."""
        tokens = [token] if 0 <= token < self.vocabulary_size else []  # A picture's ids lie outside.
        if tokens and self.grammar:
            tokens = self.grammar.follow(token)
        # An end token needs no logits after it, so there is nothing to win by guessing it.
        if not 0 < len(tokens) <= self.room or not self.end_tokens.isdisjoint(tokens):
            self.room = 0
            return []
        self.room -= len(tokens)
        self.guesses.append(Guess(tokens, self.chance * chance))
        return tokens
