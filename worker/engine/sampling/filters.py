"""The stages that narrow or reshape the candidates. To add one, write its function and list it in FILTERS."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shared.protocol.job import Sampling
from worker.engine.backend import Logits
from worker.engine.sampling.candidates import Candidates, best, locate

Uniform = Callable[[str], float]
"""This position's random number of the given name. A stage has no other source of chance, and no state."""

# Below this, dividing by the temperature overflows, and all but the best token are lost anyway.
GREEDY_BELOW = 1e-4
# Mostly the best token has at least 1/_PEAKED of the mass, and those within _LIKELY of it hold top_p.
_PEAKED = 20
_LIKELY = 1e-3
_STRIDE = 64


def _temperature(candidates: Candidates, sampling: Sampling, _: Uniform) -> Candidates:
    if sampling.temperature < GREEDY_BELOW:
        return candidates.only(best(candidates.scores, 1))
    return replace(candidates, temperature=sampling.temperature, _weights=None)


def _top_k(candidates: Candidates, sampling: Sampling, _: Uniform) -> Candidates:
    return candidates.only(best(candidates.scores, sampling.top_k))


def _top_p(candidates: Candidates, sampling: Sampling, _: Uniform) -> Candidates:
    """The fewest best tokens that hold top_p of the mass, and any that tie with the last."""
    weights = candidates.weights
    total, peak = float(weights.sum()), float(weights.max())
    wanted = sampling.top_p * total
    # In the usual order min_p is next, so nothing below it needs a look.
    floor = sampling.min_p if sampling.order is None else 0
    if floor or total < _PEAKED * peak:
        likely = candidates.only((weights >= (floor or _LIKELY) * peak).nonzero()[0])
        if (mass := float(likely.weights.sum())) >= wanted:
            return likely.at_least(_weight_after(likely.weights, mass - wanted))
        if floor:
            return likely
    return candidates.at_least(_weight_in_long_tail(weights, total - wanted))


def _weight_after(weights: Logits, mass: float) -> float:
    """The lowest weight that is left when the lowest ones are dropped, up to this mass."""
    ascending = np.sort(weights)
    return float(ascending[locate(ascending, mass / float(ascending.sum()))])


def _weight_in_long_tail(weights: Logits, mass: float) -> float:
    """As `_weight_after`. A sample suggests a narrow band. If the answer is in it, only that is sorted."""
    sample = np.sort(weights[::_STRIDE])
    guess = int((sample.cumsum() * _STRIDE).searchsorted(mass))
    margin = 2 * math.isqrt(len(sample))
    is_below = weights < (sample[guess - margin] if guess > margin else 0)
    is_within = weights <= (sample[guess + margin] if guess + margin < len(sample) else 1)
    band = weights[(is_within ^ is_below).nonzero()[0]]
    rest = mass - float((weights * is_below).sum())
    return _weight_after(band, rest) if 0 <= rest < band.sum() else _weight_after(weights, mass)


def _min_p(candidates: Candidates, sampling: Sampling, _: Uniform) -> Candidates:
    return candidates.at_least(sampling.min_p * float(candidates.weights.max()))


def _top_n_sigma(candidates: Candidates, sampling: Sampling, _: Uniform) -> Candidates:
    scores, peak = candidates.scores, candidates.peak
    deviation = float(scores[np.isfinite(scores)].std(dtype=np.float64))
    return candidates.only((scores >= peak - sampling.top_n_sigma * deviation).nonzero()[0])


def _typical(candidates: Candidates, sampling: Sampling, _: Uniform) -> Candidates:
    """The tokens whose surprise is nearest to the entropy, up to typical_p of the mass."""
    possible = candidates.only(candidates.weights.nonzero()[0])
    weights = possible.weights
    logs = np.log(weights)
    nearest = np.abs(logs - float(weights @ logs) / float(weights.sum())).argsort()
    return possible.only(np.sort(nearest[: locate(weights[nearest], sampling.typical_p) + 1]))


def _xtc(candidates: Candidates, sampling: Sampling, uniform: Uniform) -> Candidates:
    """Now and then, of the tokens above the threshold only the least likely stays."""
    if uniform("xtc") >= sampling.xtc_probability:
        return candidates
    weights = candidates.weights
    above = weights[(weights >= sampling.xtc_threshold * float(weights.sum())) & (weights > 0)]
    if len(above) < 2:
        return candidates
    # The weights are made anew: beside the best that has gone, those that stay may all be near 0.
    return replace(candidates, _weights=None).only((weights <= above.min()).nonzero()[0])


class Filter(NamedTuple):
    apply: Callable[[Candidates, Sampling, Uniform], Candidates]
    is_on: Callable[[Sampling], bool]


FILTERS = {
    "top_n_sigma": Filter(_top_n_sigma, lambda sampling: sampling.top_n_sigma > 0),
    "top_k": Filter(_top_k, lambda sampling: sampling.top_k > 0),
    "temperature": Filter(_temperature, lambda sampling: sampling.temperature != 1),
    "typ_p": Filter(_typical, lambda sampling: sampling.typical_p < 1),
    "top_p": Filter(_top_p, lambda sampling: sampling.top_p < 1),
    "min_p": Filter(_min_p, lambda sampling: sampling.min_p > 0),
    "xtc": Filter(_xtc, lambda sampling: sampling.xtc_probability > 0 and sampling.xtc_threshold <= 0.5),
}
"""By llama-server's names, in the order for a job that gives none."""
