"""The usual filters and the draw on the few tokens that top_k leaves, where numpy's calls cost too much.

It gives what `filters.py` gives, and a test holds it to that.
"""

import math
from bisect import bisect_left
from itertools import accumulate

from shared.protocol.job import Sampling
from worker.engine.sampling.candidates import locate_among_few, no_usable_score
from worker.engine.sampling.filters import GREEDY_BELOW

_LONGEST = 128
_FILTERS = {"temperature", "top_p", "min_p"}


def suits(top_k: int, filters: list[str]) -> bool:
    return 0 < top_k <= _LONGEST and _FILTERS.issuperset(filters)


def draw(scores: list[float], filters: list[str], sampling: Sampling, uniform: float) -> int:
    """Takes scores from the highest down, and returns the index of the drawn one."""
    if not scores or not math.isfinite(scores[0]):
        raise no_usable_score()
    weights = [] if filters[:1] == ["temperature"] else _weights(scores, 1)
    for name in filters:
        if name == "temperature":
            if sampling.temperature < GREEDY_BELOW:
                return 0
            weights = _weights(scores[: len(weights)] if weights else scores, sampling.temperature)
            continue
        least = sampling.min_p if name == "min_p" else _last_within(weights, sampling.top_p)
        weights = [weight for weight in weights if weight >= least]
    return locate_among_few(weights, uniform)[0]


def _weights(scores: list[float], temperature: float) -> list[float]:
    peak = scores[0]
    return [math.exp((score - peak) / temperature) for score in scores]


def _last_within(weights: list[float], top_p: float) -> float:
    """The lowest of the fewest best weights that hold top_p of the mass."""
    sums = list(accumulate(weights))
    return weights[bisect_left(sums, top_p * sums[-1])]
