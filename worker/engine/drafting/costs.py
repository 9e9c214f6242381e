"""What a step of a model costs, by the tokens in it."""

import math
import time
from collections.abc import Callable

import numpy as np

from worker.engine.backend import Backend, Chunk

# CPU kernels work on four tokens at a time, and read the weights again for those that are left over. So a
# step of five tokens can cost more than one of eight.
_TILE = 4
_SIZES = (2, 3, 4, 5, 6, 7, 8, 16)
_LARGE_SIZES = (32, 64)
_ROUNDS = 3
_PATIENCE_S = 1.0  # A request may be waiting for the model to load.
_TABLE_SIZE = 512
_SIZES_AHEAD = 32  # How much larger a step may be, when its cheapest further token is looked for.


class StepCosts:
    def __init__(self, measured: dict[int, float], doubling_depth: float = math.inf) -> None:
        """`measured` has the seconds of two or more sizes, from 1 up, on an empty context.

        At `doubling_depth` tokens into a sequence, attention costs a token as much as the weights do.
        """
        known = _plausible(measured)
        sizes = [size for size in known if size < _TILE or size % _TILE == 0]
        last = sizes[-1]
        self._token_s = max((known[last] - known[size]) / (last - size) for size in (1, sizes[-2]))
        self._cell_s = self._token_s / doubling_depth
        seconds = [*(known[size] for size in sizes), known[last] + self._token_s * _TABLE_SIZE]
        self._table: list[float] = np.interp(
            range(_TABLE_SIZE), [*sizes, last + _TABLE_SIZE], seconds
        ).tolist()
        for size in known.keys() & range(_TILE + 1, 2 * _TILE):
            leftover_s = max(known[size] - self._table[size], 0)
            self._table[size::_TILE] = [each + leftover_s for each in self._table[size::_TILE]]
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
            more = range(1, _SIZES_AHEAD)
            self._cheapest[size] = min((self.seconds(size + count) / base - 1) / count for count in more)
        return self._cheapest[size]


def _plausible(measured: dict[int, float]) -> dict[int, float]:
    """Sorted, and without the worst of the noise: no token is free, and no step dearer than its tiles."""
    known: dict[int, float] = {}
    for size, seconds in sorted(measured.items()):
        parts = [part for part in known if part % _TILE == 0 and size - part in known]
        in_two = [known[part] + known[size - part] for part in parts]
        known[size] = max(min([seconds, *in_two]), measured[1] * (1 + (size - 1) / 200))
    return known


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


def measure_steps(step: Callable[[int], float], largest: int, *, on_gpu: bool = False) -> dict[int, float]:
    """The best of a few rounds for each size. A slow model gets fewer: its steps outlast most noise."""
    if on_gpu:  # Vulkan and Metal compile a kernel when a size first needs it, which can take seconds.
        for size in (*_SIZES, *_LARGE_SIZES):
            if size <= largest:
                step(size)
    best: dict[int, float] = {}
    spent_s = 0.0

    def run(*sizes: int) -> None:
        nonlocal spent_s
        for size in sizes:
            if size <= largest:
                seconds = step(size)
                best[size] = min(seconds, best.get(size, seconds))
                spent_s += seconds

    # Too high a figure for one token would make every guess look cheap, so that size is timed most. It comes
    # thrice in a row, since CUDA records a graph at the second step of a shape and replays it from the third.
    for rounds in range(1, _ROUNDS + 1):
        run(1, 1, 1, *_SIZES, 1)
        if best.get(_SIZES[-1], math.inf) < 3 * best[1]:  # A GPU, which the larger sizes have yet to fill.
            run(*_LARGE_SIZES)
        if spent_s + spent_s / rounds > _PATIENCE_S:
            break
    return best
