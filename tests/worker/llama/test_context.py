"""The engine on llama.cpp itself. Batches of another shape round differently, hence the tolerance."""

import math
import random

import pytest

from shared.protocol.events import Delta, Usage
from shared.settings import WorkerSettings
from tests.support.engine import Bench, job_of, tokens_of
from worker.engine.backend import Chunk
from worker.engine.drafting.drafter import Drafter
from worker.loading.load import load
from worker.models import fetch

TEXT = "The harbour town of Vell has a lighthouse, two bakeries and a ferry that leaves at nine. " * 4


@pytest.fixture(scope="module")
def bench(model_path):
    with load(fetch(str(model_path)), WorkerSettings(context=256, kv_tokens=256, slots=4)) as model:
        yield Bench(model)


def chances(events):
    """Of each token, in turn, for the three likeliest."""
    entries = [entry for event in events if isinstance(event, Delta) for entry in event.token_logprobs]
    return [{bytes(other.piece): math.exp(other.logprob) for other in entry.top} for entry in entries]


def alike(first, second):
    best = max(first, key=first.get)
    return second.get(best, 0) == pytest.approx(first[best], abs=0.05)


def question(text, tenant, **sampling):
    return job_of(
        TEXT + text, tenant=tenant, **{"logprobs": 3, "temperature": 0, "max_tokens": 4, **sampling}
    )


def test_warm_and_cold_runs_agree_also_after_eviction(bench):
    (cold,) = bench.run(question("When does the ferry leave?", "cold"))
    bench.run(question("What is sold there?", "warm"))
    (warm,) = bench.run(question("When does the ferry leave?", "warm"))
    bench.run(job_of("pebble " * 105, max_tokens=1))
    (evicted,) = bench.run(question("When does the ferry leave?", "warm"))
    assert [log[-1].cached_tokens > 80 for log in (cold, warm, evicted)] == [False, True, False]
    assert alike(chances(cold)[0], chances(warm)[0]) and alike(chances(cold)[0], chances(evicted)[0])


def test_preempted_and_taken_over_sequences_agree_with_an_undisturbed_one(bench, monkeypatch):
    # Drafts would let one answer end before the other has filled the pool.
    monkeypatch.setattr(Drafter, "propose", lambda *_: {})
    # The bias pins the tokens, so that every run is scored on the same text.
    options = {"logprobs": 3, "temperature": 0, "max_tokens": 80, "logit_bias": {260: 100}}
    jobs = [job_of(TEXT[:90], tenant=tenant, **options) for tenant in "abc"]
    (alone,) = bench.run(jobs[0])
    _, preempted = bench.run(*jobs[:2])
    (taken_over,) = bench.run(jobs[2], history=alone[:20])
    assert bench.engine.stats().preemptions_total > 0 and isinstance(preempted[-1], Usage)
    assert all(map(alike, chances(alone), chances(preempted)))
    assert all(map(alike, chances(alone)[20:], chances(taken_over)))


def test_a_repeated_request_does_the_very_same_arithmetic_in_a_fragmented_pool(bench):
    rng = random.Random(0)
    for turn in range(4):
        bench.run(*(job_of(f"{rng.random()}", max_tokens=rng.randint(1, 9)) for _ in range(4)))
        job = job_of(f"Invent name number {turn}.", logprobs=3, max_tokens=10, n=1 + 2 * turn)
        _, (second,), (third,) = (bench.run(job) for _ in range(3))
        assert (tokens_of(second), chances(second)) == (tokens_of(third), chances(third))


@pytest.mark.parametrize(
    "tokens", [[], [-1], [10**6], [1] * 257], ids=["empty", "negative", "unknown", "large"]
)
def test_a_bad_batch_never_reaches_llama_cpp(bench, tokens):
    with pytest.raises(ValueError):
        bench.model.backend.decode([Chunk(0, 0, tokens, 1)])
