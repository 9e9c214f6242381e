"""From logits to a token, through a chain: penalties, the grammar's mask, filters, and a draw.

Each random number depends on seed, choice and position alone, so any worker repeats it.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from shared.protocol.events import Logprob
from shared.protocol.job import Sampling
from worker.engine.backend import Logits
from worker.engine.sampling import shortlist
from worker.engine.sampling.candidates import Allowed, allowed_best, best
from worker.engine.sampling.filters import FILTERS, GREEDY_BELOW
from worker.engine.sampling.penalties import penalties_of

_LEAST_LOGPROB = -9999.0  # What OpenAI reports for a token that cannot occur; JSON has no infinity.
_KEEP_THE_BEST = {"top_n_sigma", "top_k", "top_p", "min_p"}


class Sampler:
    def __init__(self, sampling: Sampling, choice: int, prompt: list[int]) -> None:
        self._sampling = sampling
        self._key = f"{sampling.seed}/{choice}/"
        self._position = 0
        self._penalties = penalties_of(sampling, prompt)
        self._top_k, self._filters = _chain(sampling)
        self._has_shortlist = shortlist.suits(self._top_k, self._filters)

    def accept(self, token: int) -> None:
        self._position += 1
        for penalty in self._penalties:
            penalty.accept(token)

    def sample(self, logits: Logits, allowed: Allowed | None) -> int:
        scores = logits.copy() if self._penalties else logits
        for penalty in self._penalties:
            penalty.apply(scores)
        candidates = allowed_best(scores, allowed, self._top_k)
        if self._has_shortlist and candidates.tokens is not None:
            index = shortlist.draw(candidates.scores.tolist(), self._filters, self._sampling, self._uniform())
            return int(candidates.tokens[index])
        for name in self._filters:
            if len(candidates.scores) > 1:
                candidates = FILTERS[name].apply(candidates.without_gaps(), self._sampling, self._uniform)
        return candidates.draw(self._uniform())

    def _uniform(self, name: str = "") -> float:
        digest = hashlib.blake2b(f"{self._key}{self._position}{name}".encode(), digest_size=6).digest()
        return int.from_bytes(digest) / 2**48


def _chain(sampling: Sampling) -> tuple[int, list[str]]:
    """The filters that are on. A top_k at their head is split off, as it is quicker along with the mask."""
    order = FILTERS if sampling.order is None else sampling.order
    names = [name for name in order if FILTERS[name].is_on(sampling)]
    is_greedy = sampling.temperature < GREEDY_BELOW and "temperature" in names
    if is_greedy and _KEEP_THE_BEST.issuperset(names[: names.index("temperature")]):
        return 1, []
    return (sampling.top_k, names[1:]) if names[:1] == ["top_k"] else (0, names)


def describe_token(logits: Logits, token: int, alternatives: int, pieces: Sequence[bytes]) -> Logprob:
    """The model's own log probabilities, before temperature, penalties and grammar."""
    peak = logits.max()
    normaliser = float(peak + np.log(np.exp(logits - peak).sum()))

    def describe(token: int) -> Logprob:
        return Logprob(list(pieces[token]), max(float(logits[token]) - normaliser, _LEAST_LOGPROB))

    chosen = describe(token)
    if alternatives:
        chosen.top = [describe(int(other)) for other in best(logits, alternatives)]
    return chosen
