"""The stages that change scores by what has been written. Their only state is the tokens so far."""

from array import array
from collections import Counter
from typing import Protocol

import numpy as np

from shared.protocol.job import Dry, Sampling
from worker.engine.backend import Logits

# A repeat is followed back this far past the allowed length. With the usual base, the penalty is then 1e15.
_MOST_EXCESS = 64
_GREATEST_PENALTY = 1e30


class Penalty(Protocol):
    def accept(self, token: int) -> None: ...

    def apply(self, scores: Logits) -> None:
        """Changes the scores in place."""


def penalties_of(sampling: Sampling, prompt: list[int]) -> list[Penalty]:
    penalties: list[Penalty] = []
    if sampling.repetition_penalty != 1:
        penalties.append(_Repetition(sampling, prompt))
    if sampling.presence_penalty or sampling.frequency_penalty:
        penalties.append(_Frequency(sampling, []))
    if sampling.logit_bias:
        penalties.append(_Bias(sampling.logit_bias))
    if sampling.dry:
        penalties.append(_DontRepeatYourself(sampling.dry, prompt))
    return penalties


class _Counting:
    """Counts the tokens in the penalties' window."""

    def __init__(self, sampling: Sampling, tokens: list[int]) -> None:
        self._sampling = sampling
        self._window = sampling.penalty_window
        self._tokens = tokens[-self._window :] if self._window else list(tokens)
        self._counts = Counter(self._tokens)

    def accept(self, token: int) -> None:
        self._tokens.append(token)
        self._counts[token] += 1
        if 0 < self._window < len(self._tokens):
            oldest = self._tokens[-self._window - 1]
            self._counts[oldest] -= 1
            if not self._counts[oldest]:
                del self._counts[oldest]


class _Repetition(_Counting):
    def apply(self, scores: Logits) -> None:
        seen, penalty = np.fromiter(self._counts, int), self._sampling.repetition_penalty
        scores[seen] = np.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)


class _Frequency(_Counting):
    def apply(self, scores: Logits) -> None:
        seen, counts = np.fromiter(self._counts, int), np.fromiter(self._counts.values(), np.float32)
        scores[seen] -= self._sampling.presence_penalty + self._sampling.frequency_penalty * counts


class _Bias:
    def __init__(self, bias: dict[int, float]) -> None:
        self._tokens, self._amounts = np.fromiter(bias, int), np.fromiter(bias.values(), np.float32)

    def accept(self, token: int) -> None:
        pass

    def apply(self, scores: Logits) -> None:
        scores[self._tokens] += self._amounts


class _DontRepeatYourself:
    """DRY: a token that would lengthen a repeat loses more, the longer the repeat already is."""

    def __init__(self, dry: Dry, prompt: list[int]) -> None:
        self._dry = dry
        self._breakers = {tuple(tokens) for tokens in dry.breaker_tokens}
        self._breaker_lengths = {len(tokens) for tokens in self._breakers}
        self._longest = dry.allowed_length + _MOST_EXCESS
        self._tokens = array("i", prompt[: -self._longest])
        self._unbroken = 0
        """How many tokens have come since the last breaker."""
        for token in prompt[-self._longest :]:
            self.accept(token)

    def accept(self, token: int) -> None:
        self._tokens.append(token)
        is_broken = any(tuple(self._tokens[-length:]) in self._breakers for length in self._breaker_lengths)
        self._unbroken = 0 if is_broken else self._unbroken + 1

    def apply(self, scores: Logits) -> None:
        dry = self._dry
        for token, length in self._repeats().items():
            if (token,) not in self._breakers:
                penalty = dry.multiplier * dry.base ** (length - dry.allowed_length)
                scores[token] -= min(penalty, _GREATEST_PENALTY)

    def _repeats(self) -> dict[int, int]:
        """For each token that once followed the last tokens, how many of them it followed at most."""
        if self._unbroken < self._dry.allowed_length:
            return {}
        tokens = np.array(self._tokens[-self._dry.window :])
        followers = np.arange(len(tokens))
        lengths = np.zeros(len(tokens), int)
        for length in range(1, min(self._unbroken, self._longest, len(tokens)) + 1):
            followers = followers[followers >= length]
            followers = followers[tokens[followers - length] == tokens[-length]]
            if not len(followers):
                break
            lengths[followers] = length
        found = (lengths >= self._dry.allowed_length).nonzero()[0]
        found = found[lengths[found].argsort()]  # The longest comes last, and so wins.
        return dict(zip(tokens[found].tolist(), lengths[found].tolist(), strict=True))
