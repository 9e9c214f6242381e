import math
import random
from collections import Counter
from itertools import permutations

import numpy as np
import pytest

from shared.errors import RelayError
from shared.protocol.job import Dry, Sampling
from worker.engine.sampling.candidates import Allowed, Candidates, allowed_best
from worker.engine.sampling.filters import FILTERS
from worker.engine.sampling.penalties import penalties_of
from worker.engine.sampling.sampler import Sampler, describe_token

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


@pytest.mark.slow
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
        ({"top_n_sigma": 0.25}, {3: 0.5, 700: 0.25}),
        ({"typical_p": 0.2}, {700: 1}),
        ({"typical_p": 0.5}, {3: 0.5, 700: 0.25}),
        ({"xtc_probability": 1, "xtc_threshold": 0.12}, {256: 0.15, 999: 0.1}),
        ({"xtc_probability": 1, "xtc_threshold": 0.3}, CHANCES),
        ({"xtc_probability": 0.5, "xtc_threshold": 0.2}, {3: 0.25, 700: 0.375, 256: 0.225, 999: 0.15}),
        (
            {"xtc_probability": 1, "xtc_threshold": 0.2, "temperature": 0, "order": ["xtc", "temperature"]},
            {700: 1},
        ),
        ({"temperature": 0.5, "top_p": 0.7}, {3: 1}),
        ({"temperature": 0.5, "top_p": 0.7, "order": ["top_p", "temperature"]}, {3: 0.25, 700: 0.0625}),
        ({"top_k": 1, "order": []}, CHANCES),
        ({"logit_bias": {3: -100, 999: math.log(4)}}, {700: 0.25, 256: 0.15, 999: 0.4}),
    ],
)
def test_draws_follow_the_asked_distribution(sampling, weights):
    assert frequencies(**sampling) == scaled(weights)


@pytest.mark.parametrize("sampling", [{}, {"top_k": 50}, {"top_p": 0.99}])
def test_only_allowed_tokens_are_drawn(sampling):
    allowed = Allowed.of(np.isin(np.arange(1000), [256, 999]))
    assert frequencies(allowed, **sampling) == scaled({256: 0.15, 999: 0.1})


@pytest.mark.parametrize(
    ("sampling", "prompt", "expected"),
    [
        ({}, [0], [0, 0, 0, 0]),
        ({"presence_penalty": 1.5}, [0], [0, 1, 0, 0]),
        ({"frequency_penalty": 0.6}, [0], [0, 0, 1, 0]),
        ({"repetition_penalty": 2}, [0], [1, 0, 0, 0]),
        ({"repetition_penalty": 2, "penalty_window": 1}, [0], [1, 0, 1, 0]),
    ],
)
def test_penalties(sampling, prompt, expected):
    sampler, tokens = Sampler(Sampling(seed=0, temperature=0, **sampling), 0, prompt), []
    for _ in expected:
        tokens.append(sampler.sample(np.array([4, 3, 0], np.float32), None))
        sampler.accept(tokens[-1])
    assert tokens == expected


def dry_by_definition(tokens, dry, size):
    breakers, tokens = {token for (token,) in dry.breaker_tokens}, tokens[-dry.window :]
    lengths = np.zeros(size)
    for end, token in enumerate(tokens):
        n = 0
        while n < end and tokens[end - n - 1] == tokens[-n - 1] and tokens[-n - 1] not in breakers:
            n += 1
        lengths[token] = max(lengths[token], 0 if token in breakers else n)
    return np.where(
        lengths >= dry.allowed_length, dry.multiplier * dry.base ** (lengths - dry.allowed_length), 0
    )


@pytest.mark.parametrize("window", [0, 16])
def test_dry_follows_its_definition_however_the_tokens_came(window):
    rng = np.random.default_rng(0)
    dry = Dry(multiplier=0.8, window=window, breaker_tokens=[[3]])
    tokens = rng.choice(4, 200, p=[0.5, 0.3, 0.15, 0.05]).tolist()
    sampling = Sampling(seed=0, dry=dry)
    (running,) = penalties_of(sampling, [])
    for end, token in enumerate(tokens, 1):
        running.accept(token)
        for penalty in (running, *penalties_of(sampling, tokens[:end])):
            penalty.apply(scores := np.zeros(4, np.float32))
            assert -scores == pytest.approx(dry_by_definition(tokens[:end], dry, 4))


@pytest.mark.parametrize("spread", [0.3, 2, 6])
@pytest.mark.parametrize("top_p", [0, 0.1, 0.95, 0.999])
def test_top_p_keeps_what_a_full_sort_keeps(spread, top_p):
    logits = np.random.default_rng(1).normal(0, spread, 150_000).astype(np.float32)
    order = np.argsort(-logits)
    mass = np.exp(logits[order].astype(np.float64)).cumsum()
    expected = order[: mass.searchsorted(top_p * mass[-1]) + 1]
    kept = (
        FILTERS["top_p"].apply(Candidates(logits), Sampling(seed=0, top_p=top_p), None).without_gaps().tokens
    )
    assert len(set(kept) ^ set(expected)) <= len(expected) // 10_000  # float32 rounds the total.


@pytest.mark.parametrize("order", list(permutations(["temperature", "top_p", "min_p"])))
def test_the_shortlist_draws_what_the_filters_draw(order):
    rng = random.Random(0)
    for seed in range(200):
        logits = np.random.default_rng(seed).normal(0, 2, 300).round(1).astype(np.float32)  # With ties.
        allowed = rng.choice([None, Allowed.of(logits < 3), Allowed.of(logits < -3)])
        sampling = Sampling(
            seed=seed,
            order=["top_k", *order],
            top_k=rng.choice([2, 40, 128]),
            temperature=rng.choice([0.3, 1, 1.7]),
            top_p=rng.choice([0, 0.49, 0.95, 1]),
            min_p=rng.choice([0, 0.05, 1]),
        )
        short, full = Sampler(sampling, 0, []), Sampler(sampling, 0, [])
        assert short._has_shortlist
        full._has_shortlist = False
        assert short.sample(logits, allowed) == full.sample(logits, allowed)


@pytest.mark.parametrize("top_k", [0, 1, 40])
@pytest.mark.parametrize(
    ("logits", "allowed"), [([np.nan, 1], None), ([1, 2], Allowed.of(np.array([False, False])))]
)
def test_no_token_is_made_up(logits, allowed, top_k):
    with pytest.raises(RelayError):
        Sampler(Sampling(seed=0, top_k=top_k), 0, []).sample(np.array(logits, np.float32), allowed)


def test_logprobs_are_the_models_own():
    described = describe_token(LOGITS + 7, 256, 2, [b"%d" % token for token in range(1000)])
    listed = [(bytes(entry.piece), math.exp(entry.logprob)) for entry in (described, *described.top)]
    assert listed == [
        (b"256", pytest.approx(0.15)),
        (b"3", pytest.approx(0.5)),
        (b"700", pytest.approx(0.25)),
    ]


@pytest.mark.parametrize("size", [100, 5003, 151_936])
@pytest.mark.parametrize("allowed_share", [None, 0.01, 0.3, 0.98])
@pytest.mark.parametrize("top_k", [1, 2, 40, 2000])
def test_top_k_is_what_a_full_sort_gives(size, allowed_share, top_k):
    rng = np.random.default_rng(size)
    scores = rng.permutation(size).astype(np.float32)
    scores[-1] = size  # The last few tokens lie outside the blocks that the search goes by.
    allowed = None if allowed_share is None else rng.random(size) < allowed_share
    expected = [t for t in np.argsort(-scores).tolist() if allowed is None or allowed[t]][:top_k]
    found = allowed_best(scores, None if allowed is None else Allowed.of(allowed), top_k)
    tokens = np.arange(size) if found.tokens is None else found.tokens
    assert sorted(tokens[np.isfinite(found.scores)].tolist()) == sorted(expected)
