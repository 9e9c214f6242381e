"""The pooling engine on the scripted model, with no queue around it."""

from queue import SimpleQueue
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.errors import RelayError
from shared.protocol.events import Failure, Started, Usage
from shared.protocol.job import Priority
from tests.support.chat import until
from tests.support.embedder import EmbeddingBench, framed, scripted_embedder, vector_of, vectors_of
from worker.pooling import engine
from worker.pooling.outputs import unit_vectors
from worker.pooling.work import Pooling


def bench_of(**options):
    model = scripted_embedder(**options)
    model.backend.batches = []
    return EmbeddingBench(model), model.backend.batches


def is_right(log, texts):
    return isinstance(log[-1], Usage) and np.allclose(vectors_of(log), list(map(vector_of, texts)), atol=1e-6)


@settings(max_examples=60)
@given(
    jobs=st.lists(
        st.tuples(st.lists(st.text("ab", min_size=1, max_size=60), min_size=1, max_size=6), st.booleans()),
        min_size=1,
        max_size=5,
    ),
    steps_between=st.integers(0, 3),
    can_split=st.booleans(),
)
def test_any_mix_of_jobs_gets_its_own_vectors_in_order(jobs, steps_between, can_split):
    bench, _ = bench_of(batch_tokens=12, batch_inputs=3, can_split=can_split)
    logs = []
    for texts, bulk in jobs:
        logs.append(bench.add(texts, priority=Priority(bulk)))
        bench.step(steps_between)
    bench.finish()
    assert all(is_right(log, texts) for log, (texts, _) in zip(logs, jobs, strict=True))
    assert bench._engine.stats().prefilled_tokens_total == sum(log[-1].prompt_tokens for log in logs)


def test_jobs_share_batches_and_a_short_one_passes_a_long_one():
    bench, batches = bench_of(batch_inputs=4)
    long = bench.add(["a"] * 2048)
    bench.step()
    short = bench.add(["b"])
    bench.step()
    assert batches[-1] == list(map(framed, "aaab"))
    assert is_right(short, ["b"]) and len(vectors_of(long)) == 7


def test_a_long_input_is_not_starved_by_short_ones_that_always_fit():
    bench, _ = bench_of(batch_tokens=16)
    bench.add(["a"] * 100)
    long = bench.add(["b" * 100])
    bench.step(2)
    assert is_right(long, ["b" * 100])


def test_bulk_jobs_stand_still_while_another_runs():
    bench, batches = bench_of(batch_inputs=4)
    bulk = bench.add(["a"] * 8, priority=Priority.BATCH)
    bench.step()
    bench.add(["b"] * 5)
    bench.finish()
    assert batches == [list(map(framed, letters)) for letters in ("aaaa", "bbbb", "b", "aaaa")]
    assert is_right(bulk, ["a"] * 8)


def test_bulk_steps_shrink_to_a_quarter_of_a_second(monkeypatch):
    bench, batches = bench_of(batch_inputs=64)
    clock = SimpleNamespace(monotonic=lambda: sum(len(t) for batch in batches for t in batch) / 256)
    monkeypatch.setattr(engine, "time", clock)
    bench.add(["ab"] * 100, priority=Priority.BATCH)
    bench.step(3)
    bench.add(["ab"] * 100)
    bench.step()
    assert [sum(map(len, batch)) for batch in batches] == [32, 64, 64, 256]


def test_short_inputs_pass_between_the_parts_of_a_long_one_and_bulk_gives_up_its_place():
    bench, _ = bench_of(batch_tokens=16, can_split=True)
    bulk = bench.add(["a" * 100], priority=Priority.BATCH)
    bench.step(2)
    long, short = bench.add(["b" * 100]), bench.add(["c"])
    bench.step(2)
    assert is_right(short, ["c"]) and not vectors_of(long)
    bench.step(6)
    assert is_right(long, ["b" * 100]) and not vectors_of(bulk)
    bench.finish()
    assert is_right(bulk, ["a" * 100])


def test_an_input_that_overflows_fails_its_own_job_and_no_other():
    bench, _ = bench_of()
    failed, neighbour = bench.add(["a", "overflow", "b"]), bench.add(["c"])
    bench.finish()
    assert isinstance(failed[-1], Failure) and failed[-1].param == "input[1]"
    assert is_right(neighbour, ["c"])


def test_a_takeover_embeds_only_what_is_not_logged():
    (first, _), (second, batches) = bench_of(batch_inputs=2), bench_of()
    history = first.add(list("abcde"))
    first.step()
    log = second.add(list("abcde"), history=history)
    second.finish()
    assert batches == [list(map(framed, "cde"))]
    assert is_right(history + log, "abcde") and log[-1].prompt_tokens == 15


def test_another_model_file_takes_over_only_before_the_first_vector():
    (first, _), (other, _) = bench_of(batch_inputs=1), bench_of(digest="other")
    history = first.add(["a", "b"])
    assert isinstance(other.add(["a", "b"], history=history)[0], Started)
    first.step()
    with pytest.raises(RelayError, match="another model file"):
        other.add(["a", "b"], history=history)


@pytest.fixture
def replicas():
    """A running engine, whose first replica holds its batch until it is let go."""
    backend = scripted_embedder(replicas=2, context=64, batch_tokens=3).backend
    let_go, events, slow = Event(), SimpleQueue(), backend.replicas[0].embed
    backend.batches, backend.replicas[1].batches = [], []
    backend.replicas[0].embed = lambda inputs: let_go.wait(30) and slow(inputs)
    running = engine.PoolingEngine(backend)
    thread = running.start(events.put)

    def submit(texts):
        running.submit(job := Pooling(list(map(framed, texts)), unit_vectors, events.put))
        return job

    def log():
        found = []
        while not found or not isinstance(found[-1], Usage):
            found += events.get(timeout=30)
        return found

    yield SimpleNamespace(engine=running, backend=backend, let_go=let_go.set, submit=submit, log=log)
    let_go.set()
    running.stop()
    thread.join()
    assert events.empty()


async def test_vectors_keep_their_order_when_one_replica_overtakes_another(replicas):
    replicas.submit("abcd")
    await until(lambda: len(replicas.backend.replicas[1].batches) == 3)
    assert replicas.engine.busy_since is not None  # Or the watchdog would miss a replica that hangs.
    replicas.let_go()
    assert is_right(replicas.log(), "abcd") and not replicas.backend.batches


def test_a_lone_batch_and_an_input_too_long_for_a_replica_get_all_the_cores(replicas):
    replicas.let_go()
    for texts in (["a"], ["b", "c" * 40]):
        replicas.submit(texts)
        assert is_right(replicas.log(), texts)
    assert replicas.backend.batches == [[framed("a")], [framed("c" * 40)]]


async def test_a_job_that_is_cancelled_while_a_replica_has_its_batch_says_no_more(replicas):
    job = replicas.submit("ab")
    await until(lambda: replicas.backend.replicas[1].batches)
    replicas.engine.abort(job)
    replicas.let_go()
    replicas.submit(["c" * 40])
    assert is_right(replicas.log(), ["c" * 40])
