"""Warm runs against cold ones on llama.cpp itself, with tiny random models of each kind of memory."""

from contextlib import ExitStack, closing

import pytest

from benchmarks.stand_ins import ARCHITECTURES, Size, write_stand_in
from shared.protocol.events import Delta
from shared.settings import WorkerSettings
from tests.support.conversations import chat, store_in, text
from tests.support.engine import Bench, tokens_of
from tests.support.scripted import VOCABULARY
from tests.support.tiny import write_model
from tests.support.vocabulary import CHATML
from worker.formats.chat import ChatFormat
from worker.llama.context import Context
from worker.llama.model import Model
from worker.serving.generation import GenerationModel

SYSTEM = text(600, "system")
FORMAT = ChatFormat(VOCABULARY, CHATML)


@pytest.fixture(scope="module", params=[*ARCHITECTURES, "lfm2"])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.gguf"
    if request.param == "lfm2":
        write_model(path, "lfm2")
    else:
        write_stand_in(path, request.param, Size(64, layers=6, window_divisor=8), VOCABULARY.size)
    with closing(Model(path)) as model:
        yield model


@pytest.fixture
def start(model):
    """Starts a worker's engine on a context of its own."""
    with ExitStack() as stack:

        def start(store=None, **sizes):
            settings = WorkerSettings(
                **{"slots": 3, "context": 1280, "kv_tokens": 1280, "threads": 1} | sizes
            )
            context = stack.enter_context(closing(Context(model, settings)))
            return Bench(GenerationModel("tiny", "", context, VOCABULARY, FORMAT, store or store_in()))

        yield start


def ask(system, *turns, **options):
    """The bias pins the answer, so that every run is scored on the same text."""
    return chat(system, *turns, **{"max_tokens": 4, "logprobs": 0, "logit_bias": {ord("a"): 100}} | options)


def scores(events, choice=0):
    return [e.token_logprobs[0].logprob for e in events if isinstance(e, Delta) and e.choice == choice]


def agrees(bench, job, warm, choice=0):
    """Batches of another shape round differently, hence the tolerance."""
    (cold,) = bench.run(job.model_copy(update={"retention": "none"}))
    assert cold[-1].cached_tokens == 0
    return scores(warm, choice) == pytest.approx(scores(cold), abs=0.03)


def test_the_comparison_notices_another_history(start):
    bench = start()
    (other,) = bench.run(ask(SYSTEM[:300] + "x" * 300, "Go."))
    assert not agrees(bench, ask(SYSTEM, "Go."), other)


def test_a_follow_up_goes_on_from_its_own_sequence(start):
    bench, job = start(), ask(SYSTEM, "Go.", "aaaa", "And?")
    (first,) = bench.run(ask(SYSTEM, "Go."))
    (warm,) = bench.run(job)
    assert warm[-1].cached_tokens == first[-1].prompt_tokens + 3 and agrees(bench, job, warm)


@pytest.mark.parametrize("turns", [["Go."], ["Go.", "Changed.", "And?"], ["Another agent."]])
def test_a_retry_a_changed_answer_and_a_second_agent_after_the_windows_cells_were_reused(start, turns):
    bench, job = start(slots=2, context=2048, kv_tokens=2048), ask(SYSTEM, *turns)
    bench.run(ask(SYSTEM, "Go.", max_tokens=90))
    bench.run(ask("", text(1000, 0)))
    (warm,) = bench.run(job)
    assert warm[-1].cached_tokens >= len(SYSTEM) and agrees(bench, job, warm)


def test_a_burst_and_its_choices_share_one_prefill(start):
    bench, jobs = start(slots=4), [ask(SYSTEM, text(150, n), n=2) for n in range(2)]
    logs = bench.run(*jobs)
    assert bench.engine.stats().prefilled_tokens_total < len(SYSTEM) + 2 * 200
    assert all(
        agrees(bench, job, log, choice) for job, log in zip(jobs, logs, strict=True) for choice in (0, 1)
    )


def test_a_prompt_comes_back_from_ram_onto_a_prefix_that_stayed_in_the_pool(start):
    bench, job = start(), ask(SYSTEM, text(400, 0), "Changed.", "And?")
    for number in range(3):
        bench.run(ask(SYSTEM, text(400, number)))
    (warm,) = bench.run(job)
    assert 400 < bench.engine.stats().ram_hit_tokens_total < 600
    assert warm[-1].cached_tokens > 1000 and agrees(bench, job, warm)


def test_another_context_takes_over_from_the_disk(start, tmp_path):
    first, job = start(store_in(tmp_path, write_through=True)), ask(SYSTEM, "Go.", max_tokens=12)
    (whole,) = first.run(job)
    first.model.store.disk.flush(30)
    second = start(store_in(tmp_path, write_through=True), slots=1, kv_tokens=2048)
    (rest,) = second.run(job, history=whole[:6])
    assert second.engine.stats().disk_hit_tokens_total > len(SYSTEM)
    assert scores(rest) == pytest.approx(scores(whole)[6:], abs=0.03)


def test_a_preempted_sequence_comes_back_from_ram(start):
    bench, jobs = start(context=512, kv_tokens=512), [ask("", text(180, n), max_tokens=100) for n in range(2)]
    logs = bench.run(*jobs)
    stats = bench.engine.stats()
    assert stats.preemptions_total > 0 and stats.ram_hit_tokens_total > 200
    assert agrees(bench, jobs[1], logs[1])


def test_right_and_wrong_drafts_leave_the_state_as_it_should_be(start):
    bench, job = start(), ask(SYSTEM, "Go.", max_tokens=60)
    decode, chunks = bench.model.backend.decode, []
    bench.model.backend.decode = lambda batch, *rest: chunks.extend(batch) or decode(batch, *rest)
    predicted = job.model_copy(
        update={"task": job.task.model_copy(update={"prediction": "a" * 30 + "b" * 9})}
    )
    (drafted,) = bench.run(predicted)
    guesses = [chunk.tokens[-chunk.guesses :] for chunk in chunks if chunk.guesses]
    assert {ord("b") in tokens for tokens in guesses} == {True, False}
    assert tokens_of(drafted) == [ord("a")] * 60 and agrees(bench, job, drafted)
