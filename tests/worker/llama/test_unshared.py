"""Sliding-window and hybrid models, as tiny ones with random weights on llama.cpp itself."""

from contextlib import closing

import pytest

from shared.protocol.events import Delta
from shared.protocol.job import Message
from shared.settings import WorkerSettings
from tests.support.engine import Bench, job_of
from tests.support.scripted import VOCABULARY
from tests.support.tiny import write_model
from tests.support.vocabulary import CHATML
from worker.formats.chat import ChatFormat
from worker.llama.context import Context
from worker.llama.model import Model
from worker.serving.generation import GenerationModel


@pytest.fixture(params=["gemma3", "lfm2"])
def bench(request, tmp_path):
    write_model(tmp_path / "tiny.gguf", request.param)
    settings = WorkerSettings(slots=3, context=2048, kv_tokens=2048, threads=1)
    with closing(Model(tmp_path / "tiny.gguf", 0)) as model, closing(Context(model, settings)) as context:
        yield Bench(GenerationModel("tiny", "", context, VOCABULARY, ChatFormat(VOCABULARY, CHATML)))


def conversation(*turns, tenant="warm", **sampling):
    messages = [Message(role=("user", "assistant")[n % 2], content=turn) for n, turn in enumerate(turns)]
    sampling = {"max_tokens": 4, "logprobs": 0, "logit_bias": {ord("a"): 100}, **sampling}
    return job_of(chat={"messages": messages}, tenant=tenant, **sampling)


def scores(events):
    return [
        event.token_logprobs[0].logprob for event in events if isinstance(event, Delta) and not event.choice
    ]


LONG = "".join(f"{n} " for n in range(230))


def test_a_follow_up_goes_on_from_its_own_sequence(bench):
    (first,) = bench.run(conversation(LONG))
    (warm,) = bench.run(conversation(LONG, "aaaa", "And?"))
    (cold,) = bench.run(conversation(LONG, "aaaa", "And?", tenant="cold"))
    assert warm[-1].cached_tokens == first[-1].prompt_tokens + 3
    assert scores(warm) == pytest.approx(scores(cold), abs=0.02)


def test_a_sequence_that_cannot_be_wound_back_is_computed_anew(bench):
    bench.run(conversation(LONG + "." * 700))
    (warm,) = bench.run(conversation(LONG))
    (cold,) = bench.run(conversation(LONG, tenant="cold"))
    assert warm[-1].cached_tokens == 0
    assert scores(warm) == pytest.approx(scores(cold), abs=0.02)


def test_choices_and_preemption_work_without_sharing(bench):
    (alone,) = bench.run(conversation(LONG, tenant="cold", max_tokens=20))
    (crowded,) = bench.run(conversation(LONG, n=4, max_tokens=20))
    assert bench.engine.stats().preemptions_total > 0
    assert crowded[-1].completion_tokens == 80
    assert scores(crowded) == pytest.approx(scores(alone), abs=0.02)
