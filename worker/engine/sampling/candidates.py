"""The tokens that may still be drawn, and the searches among them.

The model's weights sweep the CPU's caches in each step, so every call into numpy here costs tens of
microseconds. Each case takes as few as it can, and none sorts or sums up a whole vocabulary token by token.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shared.errors import RelayError
from worker.engine.backend import Logits

Indexes = NDArray[np.intp]

_BLOCK = 256
_LEAST_WIDTH = 64


@dataclass(slots=True)
class Candidates:
    scores: Logits
    tokens: Indexes | None = None
    """None stands for every token, in the order of their ids."""
    temperature: float = 1.0
    _weights: Logits | None = None
    _has_gaps: bool = False

    @property
    def peak(self) -> float:
        if not (len(self.scores) and math.isfinite(peak := float(self.scores[self.scores.argmax()]))):
            raise no_usable_score()
        return peak

    @property
    def weights(self) -> Logits:
        """In proportion to the probabilities, and at most 1."""
        if self._weights is None:
            weights = self.scores - self.peak
            if self.temperature != 1:
                weights *= 1 / self.temperature
            self._weights = np.exp(weights, out=weights)
        return self._weights

    def only(self, indexes: Indexes) -> "Candidates":
        tokens = indexes if self.tokens is None else self.tokens[indexes]
        weights = None if self._weights is None else self._weights[indexes]
        return Candidates(self.scores[indexes], tokens, self.temperature, weights)

    def at_least(self, weight: float) -> "Candidates":
        """Only zeroes the other weights. That is enough for a draw, but a filter needs `without_gaps`."""
        return Candidates(
            self.scores, self.tokens, self.temperature, self.weights * (self.weights >= weight), True
        )

    def without_gaps(self) -> "Candidates":
        return self.only((self.weights > 0).nonzero()[0]) if self._has_gaps else self

    def draw(self, uniform: float) -> int:
        index = locate(self.weights, uniform)
        return index if self.tokens is None else int(self.tokens[index])


def no_usable_score() -> RelayError:
    return RelayError(500, "The model gave no usable score to any allowed token.", code="model_error")


class Allowed(NamedTuple):
    """A grammar's mask, and what can be worked out from it before the logits are there."""

    mask: NDArray[np.bool_]
    few: Indexes | None
    """The allowed tokens, if they are few."""

    @classmethod
    def of(cls, mask: NDArray[np.bool_]) -> "Allowed":
        return cls(mask, mask.nonzero()[0] if np.count_nonzero(mask) < len(mask) // 8 else None)


def allowed_best(scores: Logits, allowed: Allowed | None, top_k: int) -> Candidates:
    """The best `top_k` allowed tokens from the highest down, or with 0 all of them."""
    if allowed is None:
        candidates = Candidates(scores)
    elif allowed.few is not None:
        candidates = Candidates(scores[allowed.few], allowed.few)
    else:
        if top_k:  # In free text, the mask spares most of the best.
            tokens = _contenders(scores, 2 * top_k - 1)
            if len(tokens := tokens[allowed.mask[tokens]]) >= top_k:
                return Candidates(scores).only(_ranked(tokens, scores, top_k))
        candidates = Candidates(scores.copy())
        candidates.scores[(~allowed.mask).nonzero()] = -np.inf
    return candidates.only(best(candidates.scores, top_k)) if top_k and len(candidates.scores) else candidates


def best(scores: Logits, count: int) -> Indexes:
    """The indexes of the `count` highest scores, from the highest down."""
    return _ranked(_contenders(scores, count), scores, count)


def _contenders(scores: Logits, count: int) -> Indexes:
    """The indexes of the `count` highest scores and of few others, found without sorting them all."""
    if count == 1:
        return np.array([scores.argmax()])
    blocks = 2 * count
    if (width := len(scores) // blocks) < _LEAST_WIDTH:
        return (scores >= _nth_highest(scores, count)).nonzero()[0]
    # At least `count` scores reach the `count`th highest peak. numpy's argmax is thrice as fast as its max.
    starts = np.arange(0, blocks * width, width)
    peaks = scores[starts + scores[: blocks * width].reshape(blocks, width).argmax(axis=1)]
    return (scores >= _nth_highest(peaks, count)).nonzero()[0]


def _nth_highest(scores: Logits, count: int) -> float:
    if math.isnan(scores[scores.argmax()]):  # A comparison with the result would pass over it.
        raise no_usable_score()
    return float(np.partition(scores, -count)[-count]) if count <= len(scores) else -math.inf


def _ranked(indexes: Indexes, scores: Logits, count: int) -> Indexes:
    return indexes[(-scores[indexes]).argsort()[:count]] if len(indexes) > 1 else indexes


def locate(weights: Logits, fraction: float) -> int:
    """Which weight lies at this fraction of their sum. Never one of 0. The block is found first."""
    if len(weights) <= _BLOCK:
        return locate_among_few(weights.tolist(), fraction)[0]
    sums = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))
    block, rest = locate_among_few(sums.tolist(), fraction)
    start = block * _BLOCK
    return start + locate_among_few(weights[start : start + _BLOCK].tolist(), rest)[0]


def locate_among_few(weights: list[float], fraction: float) -> tuple[int, float]:
    """Also returns at what fraction of itself the weight was hit."""
    sums = [0.0, *accumulate(weights)]
    target = min(fraction, 1 - 1e-12) * sums[-1]
    end = bisect_right(sums, target)
    return end - 1, (target - sums[end - 1]) / (sums[end] - sums[end - 1])
