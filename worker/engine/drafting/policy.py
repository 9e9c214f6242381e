"""How far to guess: as far as it raises the expected number of sampled tokens a second.

Sequences that share a step all wait for each other's guesses. So what counts is the geometric mean of their
speeds, which no draft can raise by making one stream fast at a greater cost to the others.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from worker.engine.backend import Chunk
from worker.engine.drafting.costs import StepCosts
from worker.engine.drafting.guess import Guess

# Costs and chances are estimates, so a draft must promise to be this much faster than none.
_LEAST_SPEEDUP = 1.04

Drafts = dict[int, list[Guess]]
"""By the index of the chunk that each would follow."""


@dataclass(frozen=True)
class Choice:
    speedup: float
    drafts: Drafts


class Step:
    """A batch before any guess has been added to it."""

    def __init__(self, chunks: list[Chunk], room: int, costs: StepCosts, *, is_recurrent: bool) -> None:
        self.room = room
        """How many guessed tokens it can take."""
        self._lengths = [len(chunk.tokens) for chunk in chunks]
        self._positions = [chunk.position for chunk in chunks]
        self._size = sum(self._lengths)
        self._cells = sum(len(chunk.tokens) * chunk.position for chunk in chunks)
        self._costs = costs
        self._is_recurrent = is_recurrent
        self._undrafted_s = self._seconds_with(0, 0, 0)
        self.seconds = costs.seconds(len(chunks), sum(self._positions))
        """For one token each. Prompts and forced tokens cost the same with or without drafts."""

    @property
    def least_chance(self) -> float:
        """A guess that is no likelier than this cannot pay, which spares most steps any further work."""
        return max(self._costs.cheapest_guess(self._size) * len(self._lengths), 0.05)

    def choose(self, drafts: Drafts, spent_s: float = 0.0) -> Choice:
        """The best beginning of each draft. `spent_s` is what it took to make them."""
        # A recurrent model has one spare state to go back to, so only one of its sequences can be drafted.
        groups = [{index: draft} for index, draft in drafts.items()] if self._is_recurrent else [drafts]
        plain = self.seconds / (self.seconds + spent_s)
        best, bar = Choice(plain, {}), plain * _LEAST_SPEEDUP
        for group in groups:
            for speedup, counts in self._candidates(group, spent_s):
                if speedup > bar:
                    bar = speedup
                    best = Choice(speedup, {index: group[index][:count] for index, count in counts.items()})
        return best

    def _candidates(self, drafts: Drafts, spent_s: float) -> Iterator[tuple[float, dict[int, int]]]:
        """Takes one guess after another, always the one that adds most for its size."""
        settled = dict.fromkeys(drafts, 1.0)
        counts: dict[int, int] = {}
        added = cells = 0
        log_gain = forced = 0.0
        queue = [(-draft[0].chance, index) for index, draft in drafts.items() if draft]
        heapq.heapify(queue)
        while queue:
            _, index = heapq.heappop(queue)
            draft, count = drafts[index], counts.get(index, 0)
            tokens, chance = draft[count]
            if added + len(tokens) > self.room:
                continue
            counts[index] = count + 1
            added += len(tokens)
            cells += len(tokens) * self._positions[index]
            log_gain += math.log1p(chance / settled[index])
            settled[index] += chance
            forced += chance * (len(tokens) - 1)  # After a right guess, these were due anyway.
            extra_s = (self._seconds_with(index, added, cells) - self._undrafted_s) * (1 - forced / added)
            if self._is_recurrent:  # After a wrong guess, the next step computes the right ones again.
                again = round(self._lengths[index] + settled[index] + forced - 1)
                redone = self._seconds_with(index, again, again * self._positions[index])
                extra_s += (1 - chance) * (redone - self._undrafted_s)
            slowdown = 1 + (spent_s + extra_s) / self.seconds
            yield math.exp(log_gain / len(self._lengths)) / slowdown, counts
            if count + 1 < len(draft):
                heapq.heappush(queue, (-draft[count + 1].chance / settled[index], index))

    def _seconds_with(self, index: int, added: int, cells: int) -> float:
        """With more tokens, which attend to so many cells. On a recurrent model, all are one chunk's."""
        if not self._is_recurrent or len(self._lengths) == 1:
            return self._costs.seconds(self._size + added, self._cells + cells)
        # llama.cpp runs a recurrent model in passes that each take equally many tokens of every sequence.
        lengths = Counter(length + added * (each == index) for each, length in enumerate(self._lengths))
        seconds, done, left = self._costs.attention_seconds(self._cells + cells), 0, len(self._lengths)
        for length, count in sorted(lengths.items()):
            seconds += self._costs.seconds((length - done) * left)
            done, left = length, left - count
        return seconds
