from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from api.dialects.completions.render import CompletionsRenderer
from shared.errors import RelayError
from shared.protocol.events import Scores, Started
from shared.protocol.job import Complete
from tests.support.engine import Bench, job_of
from tests.support.scripted import scripted_model
from tests.support.vocabulary import byte_vocabulary
from worker.engine.backend import Chunk
from worker.formats.raw import raw_prompt
from worker.serving.prepare import prepare

TEXT = "the quick brown fox jumps over the lazy dog, é 🦩 and then some"


def completion(*prompts, echo=True, **sampling):
    task = Complete(kind="complete", prompts=list(prompts), echo=echo)
    return job_of(**{"min_tokens": 0, **sampling}).model_copy(update={"task": task})


def reply_to(job, events):
    reply = CompletionsRenderer(job, job.task, include_usage=False).body(events)
    return reply["choices"], reply["usage"]["total_tokens"]


def scores_one_by_one(tokens):
    backend, scores = scripted_model().backend, []
    for position, (token, following) in enumerate(pairwise(tokens)):
        (logits,) = backend.decode([Chunk(0, position, [token], 1)])
        scores.append(float(logits[following] - np.log(np.exp(logits.astype(float)).sum())))
    return scores


@pytest.mark.parametrize(
    "backend", [{}, {"memory": "recurrent", "slots": 2, "rows": 0}, {"slots": 1, "rows": 200}]
)
def test_a_prompt_is_scored_alike_in_any_batches_and_though_it_is_cached(backend):
    bench, job = Bench(scripted_model(**backend)), completion(TEXT, TEXT[:30], "a", max_tokens=0, logprobs=0)
    bench.run(completion(TEXT, echo=False, max_tokens=1))
    choices, total = reply_to(job, bench.run(job, job_of(max_tokens=30))[0])
    assert total == len(TEXT.encode()) + 31
    for choice, prompt in zip(choices, job.task.prompts, strict=True):
        first, *rest = choice["logprobs"]["token_logprobs"]
        assert first is None and rest == pytest.approx(scores_one_by_one(list(prompt.encode())), abs=1e-4)
        assert (choice["text"], choice["finish_reason"]) == (prompt, "length")


def test_scoring_goes_on_after_preemption():
    """The first answer grows until the second prompt, which is scored a token a step, has to give way."""
    job = completion("a", "b" + TEXT, max_tokens=60, ignore_eos=True, logprobs=1)
    small_pool = Bench(scripted_model(context=80, kv_tokens=100, rows=0))
    assert reply_to(job, *small_pool.run(job)) == reply_to(job, *Bench(scripted_model(context=80)).run(job))
    assert small_pool.engine.stats().preemptions_total > 0


JOBS = st.builds(
    lambda prompts, **fields: completion(*prompts, **fields),
    st.lists(st.sampled_from([TEXT, "a", [97, 256, 98]]), min_size=1, max_size=3),
    echo=st.booleans(),
    seed=st.integers(0, 99),
    n=st.integers(1, 2),
    max_tokens=st.sampled_from([0, 1, 30]),
    min_tokens=st.just(0),
    stop=st.sampled_from([[], ["ab", "q"]]),
    logprobs=st.sampled_from([None, 1]),
)


@settings(max_examples=100)
@given(JOBS, st.data())
def test_a_completion_cut_after_any_event_ends_as_the_uncut_one(job, data):
    (uncut,) = Bench(scripted_model()).run(job)
    logged = uncut[: data.draw(st.integers(0, len(uncut) - 1))]
    (rest,) = Bench(scripted_model(slots=2)).run(job, history=logged)
    assert reply_to(job, logged + rest) == reply_to(job, uncut)


def test_another_model_does_not_go_on_scoring():
    job = completion(TEXT, max_tokens=0, logprobs=0)
    with pytest.raises(RelayError, match="another model file"):
        prepare(scripted_model(), job, [Started("w", "other", 1), Scores(0, [])], print)


def test_a_text_gets_one_bos_and_its_special_tokens_but_tokens_get_nothing():
    vocabulary = byte_vocabulary(["<s>", "<x>"], bos="<s>")
    prompts = ["a<x>", "<s>a", "", [97]]
    assert [raw_prompt(prompt, None, vocabulary) for prompt in prompts] == [
        [256, 97, 257],
        [256, 97],
        [256],
        [97],
    ]


def test_a_gap_is_framed_by_special_tokens_that_the_file_cannot_forge():
    vocabulary = byte_vocabulary(["<p>", "<s>", "<m>"])
    vocabulary.infill = (256, 257, 258)
    assert raw_prompt("a<s>", "<m>b", vocabulary) == [256, *b"a<s>", 257, *b"<m>b", 258]
