"""What a step of a model costs, by the tokens in it."""

import math
import time
from collections.abc import Callable, Iterable

import numpy as np

from worker.engine.backend import Backend, Chunk

# Kernels work in tiles, so a size can cost more than the next one up. Small sizes need a figure each.
_NEEDED_SIZES = (1, 2, 3, 4, 8, 16)
_FURTHER_SIZES = (5, 6, 7, 12, 32, 64)
_ROUNDS = 3
_PATIENCE_S = 4.0
_TABLE_SIZE = 512
_LONGEST_DRAFT = 32


class StepCosts:
    def __init__(self, measured: dict[int, float], doubling_depth: float = math.inf) -> None:
        """`measured` has the seconds of two or more sizes, from 1 up, on an empty context.

        At `doubling_depth` tokens into a sequence, attention costs a token as much as the weights do.
        """
        sizes = sorted(measured)
        # Noise can make a larger step look cheaper than a step of one token, and a wild guess look free.
        seconds = [max(measured[size], measured[1] * (1 + (size - 1) / 200)) for size in sizes]
        self._token_s = (seconds[-1] - seconds[0]) / (sizes[-1] - 1)
        self._cell_s = self._token_s / doubling_depth
        beyond = seconds[-1] + self._token_s * _TABLE_SIZE
        table = np.interp(range(_TABLE_SIZE), [*sizes, sizes[-1] + _TABLE_SIZE], [*seconds, beyond])
        self._table: list[float] = table.tolist()
        self._cheapest: dict[int, float] = {}

    @property
    def summary(self) -> str:
        """Milliseconds by size, for the log."""
        return ",".join(f"{size}:{1000 * self.seconds(size):.1f}" for size in (1, 2, 4, 8, 16))

    def seconds(self, size: int, cells: int = 0) -> float:
        """`cells` is how many earlier tokens each token attends to, summed over the step."""
        tabled = min(size, _TABLE_SIZE - 1)
        return self._table[tabled] + (size - tabled) * self._token_s + self.attention_seconds(cells)

    def attention_seconds(self, cells: int) -> float:
        return cells * self._cell_s

    def cheapest_guess(self, size: int) -> float:
        """The least that one more token adds to a step of this size, as a share of that step."""
        if size not in self._cheapest:
            base = self.seconds(size)
            more = range(1, _LONGEST_DRAFT)
            self._cheapest[size] = min((self.seconds(size + count) / base - 1) / count for count in more)
        return self._cheapest[size]


TYPICAL_COSTS = StepCosts({1: 0.1, 4: 0.25, 16: 0.6})
"""For a model that has not been measured: those of a slow CPU, on which only good guesses pay."""


def time_step(backend: Backend, size: int, vocabulary_size: int) -> float:
    """The backend must be empty."""
    tokens = [(size + index) * 7919 % vocabulary_size for index in range(size)]  # To reach unlike experts.
    began = time.perf_counter()
    backend.decode([Chunk(0, 0, tokens, min(size, backend.capacity.batch_outputs))])
    seconds = time.perf_counter() - began
    backend.clear(0)
    return seconds


def measure_steps(step: Callable[[int], float], largest: int) -> dict[int, float]:
    """The best of a few rounds for each size. A slow model gets fewer rounds and sizes."""
    best: dict[int, float] = {}
    spent_s = 0.0

    def run(sizes: Iterable[int]) -> None:
        nonlocal spent_s
        for size in sizes:
            if size <= largest and (spent_s < _PATIENCE_S or (size in _NEEDED_SIZES and size not in best)):
                seconds = step(size)
                best[size] = min(seconds, best.get(size, seconds))
                spent_s += seconds

    # Plain steps follow each other and reuse one graph, while a draft changes the shape. So 1 comes twice.
    for _ in range(_ROUNDS):
        run((1, *_NEEDED_SIZES))
    if spent_s < _PATIENCE_S / 4:
        for _ in range(_ROUNDS):
            run(_FURTHER_SIZES)
    return best
