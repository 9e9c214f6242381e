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
        scores = self._adjusted(logits)
        # Masking a whole vocabulary is slow, and the best token nearly always passes.
        best = int(scores.argmax())
        if allowed is not None and not allowed[best]:
            best = int(np.where(allowed, scores, -np.inf).argmax())
        if not np.isfinite(scores[best]) or (allowed is not None and not allowed[best]):
            raise RelayError(500, "The model gave no usable score to any allowed token.", code="model_error")
        if self._sampling.temperature < _GREEDY_BELOW or self._sampling.top_k == 1:
            return best
        weights = _weights(scores, best, self._sampling.temperature)
        if allowed is not None:
            weights *= allowed
        if (tokens := _likeliest(weights, self._sampling)) is not None:
            return int(tokens[_draw(weights[tokens], self._uniform())])
        return _draw(weights, self._uniform())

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


def _weights(scores: Logits, best: int, temperature: float) -> Logits:
    """Probabilities, scaled so that the best allowed token has 1."""
    weights: Logits = scores - scores[best]
    weights *= 1 / temperature
    # Above 0 are only tokens that will be masked. Far below, denormal floats would slow every pass.
    np.clip(weights, -80, 0, out=weights)
    return np.exp(weights, out=weights)


def _likeliest(weights: Logits, sampling: Sampling) -> NDArray[np.intp] | None:
    """The tokens that top_k, then top_p, then min_p leave, or None if none of them is set."""
    if not (sampling.top_k or sampling.top_p < 1 or sampling.min_p):
        return None
    total = float(weights.sum())
    if 0 < sampling.top_k < len(weights):
        tokens = np.argpartition(weights, -sampling.top_k)[-sampling.top_k :]
        total = float(weights[tokens].sum())
    else:
        # All the tokens below this floor together weigh less than what top_p leaves out: skip sorting them.
        floor = (1 - sampling.top_p) * total / len(weights)
        tokens = np.flatnonzero(weights >= min(max(floor, sampling.min_p), 1))
    if sampling.top_p < 1:
        tokens = tokens[np.argsort(-weights[tokens], kind="stable")]
        tokens = tokens[: np.searchsorted(np.cumsum(weights[tokens]), sampling.top_p * total) + 1]
    return np.sort(tokens[weights[tokens] >= sampling.min_p])


def _draw(weights: Logits, uniform: float) -> int:
    """Invert the distribution: first find the block, since a running sum over all tokens is slow."""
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
        top = np.argpartition(logits, -alternatives)[-alternatives:]
        chosen.top = [describe(int(other)) for other in top[np.argsort(-logits[top], kind="stable")]]
    return chosen
