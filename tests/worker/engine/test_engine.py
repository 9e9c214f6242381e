import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.protocol.events import Failure, Usage
from tests.support.chat import LONG_SCHEMA
from tests.support.engine import Bench, job_of, tokens_of
from tests.support.scripted import scripted_model

SYSTEM = "A long and common beginning. " * 30


def bench(**options):
    bench = Bench(scripted_model(**options))
    bench.batches = bench.model.backend.batches = []
    return bench


def decoded(bench):
    return sum(len(chunk.tokens) for batch in bench.batches for chunk in batch)


def short(content, **options):
    return job_of(content, **{"max_tokens": 8, "ignore_eos": True, **options})


def test_running_sequences_share_each_step():
    b = bench(slots=4)
    b.run(*(short(letter * 5, max_tokens=30) for letter in "abcd"))
    assert max(map(len, b.batches)) == 4
    assert len(b.batches) < 35


def test_a_burst_decodes_its_common_prefix_once():
    b = bench(slots=8)
    logs = b.run(*(short(SYSTEM + str(n)) for n in range(8)))
    assert decoded(b) < len(SYSTEM) + 8 * 30
    assert [log[-1].cached_tokens >= len(SYSTEM) for log in logs] == [False] + [True] * 7


def test_choices_share_their_prompt_and_run_in_waves():
    b = bench(slots=2)
    (log,) = b.run(short(SYSTEM, n=5))
    assert decoded(b) < len(SYSTEM) + 100
    assert log[-1].completion_tokens == 40


def test_tenants_share_nothing():
    b = bench()
    logs = b.run(short(SYSTEM, tenant="a"), short(SYSTEM, tenant="b")) + b.run(short(SYSTEM, tenant="c"))
    assert [log[-1].cached_tokens for log in logs] == [0, 0, 0]


def test_forced_tokens_cost_no_steps_and_change_no_answer():
    schema = {**LONG_SCHEMA, "properties": {**LONG_SCHEMA["properties"], "tale": {"const": "x" * 100}}}
    jumping, walking = bench(can_share=False), bench(can_share=False)  # Such a model never drafts.
    (jumped,) = jumping.run(job_of(chat={"answer_schema": schema}))
    (walked,) = walking.run(job_of(chat={"answer_schema": schema}, logprobs=0))
    assert tokens_of(jumped) == tokens_of(walked)
    assert len(jumping.batches) < 12 and len(walking.batches) > 120


def test_a_long_prompt_is_cut_small_beside_a_stream_but_not_alone(monkeypatch):
    monkeypatch.setattr("worker.engine.scheduler._PAUSE_S", 0)
    b = bench()
    b.run(short("x" * 1000))
    assert [len(batch[0].tokens) for batch in b.batches[:3]] == [256] * 3
    b.batches.clear()
    b.run(short("Hi", max_tokens=100), short("y" * 1000))
    assert all(len(batch) == 2 and len(batch[1].tokens) == 32 for batch in b.batches[2:20])


def test_a_short_prompt_passes_a_long_one():
    b = bench()
    b.run(short("x" * 3000), short("y" * 2000), short("Who is first?", max_tokens=1))
    assert [chunk.outputs for chunk in b.batches[0]] == [0, 1, 0]


def test_a_fault_in_one_job_spares_the_others(monkeypatch):
    def describe_token(*_):
        raise ZeroDivisionError("the prompt was: secret")

    monkeypatch.setattr("worker.engine.sequence.describe_token", describe_token)
    broken, sound = bench().run(short("a", logprobs=0, n=2), short("b"))
    assert broken == [Failure(500, "The worker failed with ZeroDivisionError.", code="internal_error")]
    assert isinstance(sound[-1], Usage)


def test_a_full_pool_preempts_and_nobody_fails():
    jobs = [short(letter * 20, max_tokens=150) for letter in "abcd"]
    tight = bench(context=256, kv_tokens=256)
    assert list(map(tokens_of, tight.run(*jobs))) == list(map(tokens_of, bench().run(*jobs)))
    assert tight.engine.stats().preemptions_total > 0


@pytest.mark.parametrize("can_share", [True, False])
@settings(max_examples=40)
@given(
    slots=st.integers(1, 4),
    spare_lanes=st.integers(0, 2),
    kv_tokens=st.integers(160, 500),
    bursts=st.lists(
        st.lists(
            st.tuples(st.integers(0, 3), st.text("ab", max_size=3), st.integers(1, 3)), min_size=1, max_size=4
        ),
        min_size=1,
        max_size=4,
    ),
)
def test_the_cache_never_changes_an_answer(can_share, slots, spare_lanes, kv_tokens, bursts):
    warm = bench(
        slots=slots, lanes=slots + spare_lanes, context=160, kv_tokens=kv_tokens, can_share=can_share
    )
    for burst in bursts:
        jobs = [short("common beginning " * size + tail, n=n, max_tokens=40) for size, tail, n in burst]
        for job, log in zip(jobs, warm.run(*jobs), strict=True):
            (cold,) = bench(context=160).run(job)
            assert [tokens_of(log, n) for n in range(3)] == [tokens_of(cold, n) for n in range(3)]
