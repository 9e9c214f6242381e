"""From logits to a token. Each draw depends on seed, choice and position alone, so any worker repeats it."""

import hashlib
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from shared.errors import RelayError
from shared.protocol.events import Logprob
from shared.protocol.job import Sampling
from worker.engine.backend import Logits

# Below this, dividing by the temperature overflows, and all but the best token are lost anyway.
_GREEDY_BELOW = 1e-4
_BLOCK = 256
_LEAST_LOGPROB = -9999.0  # What OpenAI reports for a token that cannot occur; JSON has no infinity.


class Sampler:
    def __init__(self, sampling: Sampling, choice: int, prompt: list[int]) -> None:
        self._sampling = sampling
        self._key = f"{sampling.seed}/{choice}/"
        self._position = 0
        self._counts: Counter[int] = Counter()
        self._seen = set(prompt) if sampling.repetition_penalty != 1 else None

    def accept(self, token: int) -> None:
        self._position += 1
        self._counts[token] += 1
        if self._seen is not None:
            self._seen.add(token)

    def sample(self, logits: Logits, allowed: NDArray[np.bool_] | None) -> int:
        sampling = self._sampling
        top_k = 1 if sampling.temperature < _GREEDY_BELOW else sampling.top_k
        tokens, scores = _candidates(self._adjusted(logits), allowed, top_k)
        if not (len(scores) and math.isfinite(peak := float(scores[scores.argmax()]))):
            raise RelayError(500, "The model gave no usable score to any allowed token.", code="model_error")
        index = 0
        if len(scores) > 1:
            weights = np.exp((scores - peak) * (1 / sampling.temperature))
            if sampling.top_p < 1 or sampling.min_p:
                weights *= weights >= _least_kept(weights, sampling.top_p, sampling.min_p)
            index = _draw(weights, self._uniform())
        return index if tokens is None else int(tokens[index])

    def _adjusted(self, logits: Logits) -> Logits:
        sampling = self._sampling
        counts_matter = self._counts and (sampling.presence_penalty or sampling.frequency_penalty)
        if not (self._seen or counts_matter or sampling.logit_bias):
            return logits
        scores = logits.copy()
        if self._seen:
            seen, penalty = np.fromiter(self._seen, int), sampling.repetition_penalty
            scores[seen] = np.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
        if counts_matter:
            counts = np.fromiter(self._counts.values(), np.float32)
            scores[list(self._counts)] -= sampling.presence_penalty + sampling.frequency_penalty * counts
        if sampling.logit_bias:
            scores[list(sampling.logit_bias)] += np.fromiter(sampling.logit_bias.values(), np.float32)
        return scores

    def _uniform(self) -> float:
        digest = hashlib.blake2b(f"{self._key}{self._position}".encode(), digest_size=6).digest()
        return int.from_bytes(digest) / 2**48


def _candidates(
    scores: Logits, allowed: NDArray[np.bool_] | None, top_k: int
) -> tuple[NDArray[np.intp] | None, Logits]:
    """The best `top_k` allowed tokens and their scores. None stands for every token.

    The model's weights sweep the CPU's caches in each step, so every call into numpy here costs tens of
    microseconds. Each case takes as few as it can.
    """
    if top_k:
        tokens = _contenders(scores, top_k)
        if allowed is not None:
            tokens = tokens[allowed[tokens]]
        if len(tokens) >= top_k:  # The mask has spared enough of the best, as it does in free text.
            tokens = _best(tokens, scores, top_k)
            return tokens, scores[tokens]
    if allowed is None:
        return None, scores
    if top_k or np.count_nonzero(allowed) < len(allowed) // 8:
        tokens = allowed.nonzero()[0]
        if 0 < top_k < len(tokens):
            tokens = _best(tokens[_contenders(scores[tokens], top_k)], scores, top_k)
        return tokens, scores[tokens]
    scores = scores.copy()
    scores[(~allowed).nonzero()] = -np.inf
    return None, scores


def _contenders(scores: Logits, count: int) -> NDArray[np.intp]:
    """The indexes of the `count` highest scores and of few others, found without sorting them all."""
    if count == 1:
        return np.array([scores.argmax()])
    peaks = np.maximum.reduceat(scores, np.arange(0, len(scores), _BLOCK))
    peaks.sort()
    return (scores >= (peaks[-count] if count <= len(peaks) else -np.inf)).nonzero()[0]


def _best(tokens: NDArray[np.intp], scores: Logits, count: int) -> NDArray[np.intp]:
    return tokens[(-scores[tokens]).argsort()[:count]] if len(tokens) > 1 else tokens


def _least_kept(weights: Logits, top_p: float, min_p: float) -> float:
    """The lowest weight that both top_p and min_p keep, where the best token's is 1."""
    if top_p == 1:
        return min_p
    total = float(weights.sum())
    # All the tokens below this floor together weigh less than what top_p leaves out: skip sorting them.
    floor = min(max((1 - top_p) * total / len(weights), min_p), 1)
    likely = weights[weights >= floor]
    likely.sort()
    descending = likely[::-1]
    last = int(descending.cumsum().searchsorted(top_p * total))
    return float(descending[min(last, len(likely) - 1)])


def _draw(weights: Logits, uniform: float) -> int:
    """Invert the distribution: first find the block, since a running sum over all tokens is slow."""
    if len(weights) <= _BLOCK:
        return _locate(weights, uniform)[0]
    block, rest = _locate(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)), uniform)
    return block * _BLOCK + _locate(weights[block * _BLOCK : (block + 1) * _BLOCK], rest)[0]


def _locate(weights: Logits, fraction: float) -> tuple[int, float]:
    """Which weight lies at this fraction of their sum, and at what fraction of itself. Never one of 0."""
    sums = [0.0, *accumulate(weights.tolist())]
    target = min(fraction, 1 - 1e-12) * sums[-1]
    end = bisect_right(sums, target)
    return end - 1, (target - sums[end - 1]) / (sums[end] - sums[end - 1])


def describe_token(logits: Logits, token: int, alternatives: int, pieces: Sequence[bytes]) -> Logprob:
    """The model's own log probabilities, before temperature, penalties and grammar."""
    peak = logits.max()
    normaliser = float(peak + np.log(np.exp(logits - peak).sum()))

    def describe(token: int) -> Logprob:
        return Logprob(list(pieces[token]), max(float(logits[token]) - normaliser, _LEAST_LOGPROB))

    chosen = describe(token)
    if alternatives:
        top = _best(_contenders(logits, alternatives), logits, alternatives)
        chosen.top = [describe(int(other)) for other in top]
    return chosen
