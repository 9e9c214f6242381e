import math
from collections import Counter

import numpy as np
import pytest

from shared.errors import RelayError
from shared.protocol.job import Sampling
from worker.engine.sampler import Sampler, describe_token

# Spread over several blocks of a vocabulary whose other tokens are all but impossible.
CHANCES = {3: 0.5, 700: 0.25, 256: 0.15, 999: 0.1}
LOGITS = np.full(1000, -60, np.float32)
LOGITS[list(CHANCES)] = np.log(list(CHANCES.values()))


def frequencies(allowed=None, **sampling):
    sampler, counts = Sampler(Sampling(seed=5, **sampling), 0, []), Counter()
    for _ in range(4000):
        counts[sampler.sample(LOGITS, allowed)] += 1 / 4000
        sampler.accept(0)
    return counts


def scaled(weights):
    return pytest.approx(
        {token: weight / sum(weights.values()) for token, weight in weights.items()}, abs=0.025
    )


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0}, {3: 1}),
        ({"temperature": 1e-30}, {3: 1}),
        ({"temperature": 0.5}, {token: chance**2 for token, chance in CHANCES.items()}),
        ({"top_k": 2}, {3: 0.5, 700: 0.25}),
        ({"top_k": 10**6}, CHANCES),
        ({"top_p": 0.8}, {3: 0.5, 700: 0.25, 256: 0.15}),
        ({"top_p": 0}, {3: 1}),
        ({"top_k": 2, "top_p": 0.6}, {3: 1}),
        ({"min_p": 0.4}, {3: 0.5, 700: 0.25}),
        ({"min_p": 1}, {3: 1}),
        ({"logit_bias": {3: -100, 999: math.log(4)}}, {700: 0.25, 256: 0.15, 999: 0.4}),
    ],
)
def test_draws_follow_the_asked_distribution(sampling, weights):
    assert frequencies(**sampling) == scaled(weights)


@pytest.mark.parametrize("sampling", [{}, {"top_k": 50}, {"top_p": 0.99}])
def test_only_allowed_tokens_are_drawn(sampling):
    allowed = np.isin(np.arange(1000), [256, 999])
    assert frequencies(allowed, **sampling) == scaled({256: 0.15, 999: 0.1})


@pytest.mark.parametrize(
    ("sampling", "prompt", "expected"),
    [
        ({}, [0], [0, 0, 0, 0]),
        ({"presence_penalty": 1.5}, [0], [0, 1, 0, 0]),
        ({"frequency_penalty": 0.6}, [0], [0, 0, 1, 0]),
        ({"repetition_penalty": 2}, [0], [1, 0, 0, 0]),
    ],
)
def test_penalties(sampling, prompt, expected):
    sampler, tokens = Sampler(Sampling(seed=0, temperature=0, **sampling), 0, prompt), []
    for _ in expected:
        tokens.append(sampler.sample(np.array([4, 3, 0], np.float32), None))
        sampler.accept(tokens[-1])
    assert tokens == expected


@pytest.mark.parametrize(("logits", "allowed"), [([np.nan, 1], None), ([1, 2], np.array([False, False]))])
def test_no_token_is_made_up(logits, allowed):
    with pytest.raises(RelayError):
        Sampler(Sampling(seed=0), 0, []).sample(np.array(logits, np.float32), allowed)


def test_logprobs_are_the_models_own():
    described = describe_token(LOGITS + 7, 256, 2, [b"%d" % token for token in range(1000)])
    listed = [(bytes(entry.piece), math.exp(entry.logprob)) for entry in (described, *described.top)]
    assert listed == [
        (b"256", pytest.approx(0.15)),
        (b"3", pytest.approx(0.5)),
        (b"700", pytest.approx(0.25)),
    ]
