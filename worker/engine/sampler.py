"""From logits to a token. Each draw depends on seed, choice and position alone, so any worker repeats it."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shared.errors import RelayError
from shared.events import Logprob
from shared.job import Sampling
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
        greedy = sampling.temperature < _GREEDY_BELOW
        tokens, scores = _candidates(self._adjusted(logits), allowed, 1 if greedy else sampling.top_k)
        if not (len(scores) and np.isfinite(peak := scores.max())):
            raise RelayError(500, "The model gave no usable score to any allowed token.", code="model_error")
        index = 0
        if len(scores) > 1:
            weights = _weights(scores, peak, sampling.temperature)
            if sampling.top_p < 1 or sampling.min_p:
                kept = _likeliest(weights, sampling.top_p, sampling.min_p)
                index = int(kept[_draw(weights[kept], self._uniform())])
            else:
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
    """The best `top_k` allowed tokens in the order of their ids, and their scores. None is every token.

    A pass over a whole vocabulary costs as much as all other work on a token, so each case takes few.
    """
    if top_k == 1:
        best = scores.argmax(keepdims=True)
        if allowed is None or allowed[best]:
            return best, scores[best]
    tokens = None
    if allowed is not None and np.count_nonzero(allowed) < len(allowed) // 8:
        tokens = np.flatnonzero(allowed)
        scores = scores[tokens]
    elif allowed is not None:
        scores = scores.copy()
        scores[np.flatnonzero(~allowed)] = -np.inf
    if 0 < top_k < len(scores):
        top = _top(scores, top_k)
        return top if tokens is None else tokens[top], scores[top]
    return tokens, scores


def _top(scores: Logits, count: int) -> NDArray[np.intp]:
    """The indexes of the highest scores, ascending. Only those that reach enough blocks' peaks are sorted."""
    peaks = np.maximum.reduceat(scores, np.arange(0, len(scores), _BLOCK))
    floor = np.partition(peaks, -count)[-count] if count <= len(peaks) else -np.inf
    near = np.flatnonzero(scores >= floor)
    return np.sort(near[np.argsort(-scores[near], kind="stable")[:count]])


def _weights(scores: Logits, peak: float, temperature: float) -> Logits:
    """Probabilities, scaled so that the best token has 1."""
    weights: Logits = scores - peak
    weights *= 1 / temperature
    return np.exp(weights, out=weights)


def _likeliest(weights: Logits, top_p: float, min_p: float) -> NDArray[np.intp]:
    total = float(weights.sum())
    # All the tokens below this floor together weigh less than what top_p leaves out: skip sorting them.
    floor = (1 - top_p) * total / len(weights)
    kept = np.flatnonzero(weights >= min(max(floor, min_p), 1))
    if top_p < 1:
        kept = kept[np.argsort(-weights[kept], kind="stable")]
        kept = np.sort(kept[: np.searchsorted(np.cumsum(weights[kept]), top_p * total) + 1])
    return kept


def _draw(weights: Logits, uniform: float) -> int:
    """Invert the distribution: first find the block, since a running sum over all tokens is slow."""
    if len(weights) <= _BLOCK:
        return _locate(weights, uniform)[0]
    block, rest = _locate(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)), uniform)
    return block * _BLOCK + _locate(weights[block * _BLOCK : (block + 1) * _BLOCK], rest)[0]


def _locate(weights: Logits, fraction: float) -> tuple[int, float]:
    """Which weight lies at this fraction of their sum, and at what fraction of itself. Never one of 0."""
    sums = np.cumsum(weights, dtype=np.float64)
    target = min(fraction, 1 - 1e-12) * sums[-1]
    index = int(np.searchsorted(sums, target, side="right"))
    return index, max(1 - (sums[index] - target) / float(weights[index]), 0.0)


def describe_token(logits: Logits, token: int, alternatives: int, pieces: Sequence[bytes]) -> Logprob:
    """The model's own log probabilities, before temperature, penalties and grammar."""
    peak = logits.max()
    normaliser = float(peak + np.log(np.exp(logits - peak).sum()))

    def describe(token: int) -> Logprob:
        return Logprob(list(pieces[token]), max(float(logits[token]) - normaliser, _LEAST_LOGPROB))

    chosen = describe(token)
    if alternatives:
        top = _top(logits, alternatives)
        chosen.top = [describe(int(other)) for other in top[np.argsort(-logits[top], kind="stable")]]
    return chosen
