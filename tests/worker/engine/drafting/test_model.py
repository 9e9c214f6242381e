import pytest

from tests.support.chat import LONG_SCHEMA
from tests.support.conversations import text
from tests.support.drafting import GPU, Q4, Q8, SMALL, SMALL_ON_GPU, Drafting, Understudy
from tests.support.engine import job_of, tokens_of
from tests.support.stepper import each_memory
from worker.engine.drafting.model import SEQUENCES


def babble(content="Hello", **options):
    return job_of(content, **{"max_tokens": 150, "temperature": 0, "min_tokens": 150, **options})


def speedup(job, costs, *draft):
    plain, drafting = Drafting(costs).without_drafts(), Drafting(costs, *draft)
    assert tokens_of(*plain.run(job)) == tokens_of(*drafting.run(job))
    return plain.seconds / drafting.seconds


@pytest.mark.slow
@each_memory
@pytest.mark.parametrize("own_memory", ["plain", "window", "recurrent"])
def test_any_memory_drafts_for_any_other(memory, own_memory):
    jobs = [babble(f"Tale {number}", max_tokens=60, min_tokens=60) for number in range(SEQUENCES + 2)]
    understudy = Understudy(0.9, memory=own_memory)
    stepper = Drafting(GPU, understudy, memory=memory, slots=6)
    for together in (jobs[:1], jobs):
        expected = Drafting(memory="opaque", slots=6).run(*together)
        assert list(map(tokens_of, stepper.run(*together))) == list(map(tokens_of, expected))
    assert stepper.hits["model"] > 30
    assert not any(understudy.cells.values())


def test_one_step_of_the_draft_model_serves_several_sequences():
    understudy = Understudy()
    stepper = Drafting(GPU, understudy, rows=60)
    stepper.run(*(babble(f"Tale {number}") for number in range(3)))
    assert len(stepper.batches) < 25 and len(understudy.batches) < 200


@pytest.mark.parametrize(
    ("costs", "own_costs", "right", "least"),
    [
        (Q8, SMALL, 0.89, 1.3),
        (Q8, SMALL, 0.6, 0.97),
        (Q8, SMALL, 0, 0.95),
        (Q4, SMALL, 0.89, 0.97),
        (Q4, SMALL, 0.6, 0.97),
        (GPU, SMALL_ON_GPU, 0.89, 2.5),
        (GPU, SMALL_ON_GPU, 0.6, 1.4),
        (GPU, SMALL_ON_GPU, 0, 0.93),
        (GPU, GPU, 1, 0.99),
    ],
)
def test_it_guesses_as_far_as_that_pays(costs, own_costs, right, least):
    assert speedup(babble(max_tokens=300, min_tokens=300), costs, Understudy(right), own_costs) > least


def test_a_short_answer_does_not_pay_for_reading_a_long_prompt():
    understudy = Understudy()
    Drafting(Q8, understudy, SMALL).run(babble(text(1500, 0), max_tokens=16, min_tokens=16))
    assert not understudy.batches


@pytest.mark.parametrize("memory", ["plain", "recurrent"])
def test_an_answer_may_outgrow_the_draft_models_context(memory):
    understudy, job = (
        Understudy(context=128, memory=memory),
        babble(text(600, 0), max_tokens=400, min_tokens=400),
    )
    stepper = Drafting(GPU, understudy)
    assert tokens_of(*stepper.run(job)) == tokens_of(*Drafting(memory="opaque").run(job))
    assert sum(chunk.position == 0 for batch in understudy.batches for chunk in batch) > 2


def test_it_never_reads_an_id_that_is_no_token():
    understudy = Understudy()
    stepper = Drafting(GPU, understudy)
    stepper.add(babble())
    stepper.step()
    stepper.generations[0].sequences[0].tokens[2:8] = [10**6, 2**31 - 1, 5000, -3, -(2**31), 5000]
    stepper.run()
    assert understudy.batches


def test_its_guesses_keep_to_the_grammar_and_include_what_that_forces():
    job = job_of(chat={"answer_schema": LONG_SCHEMA}, temperature=0)
    stepper = Drafting(GPU, Understudy(), rows=60)
    assert tokens_of(*stepper.run(job)) == tokens_of(*Drafting(memory="opaque").run(job))
    assert stepper.hits["model"] == stepper.guessed["model"] > 100
    assert any(b"mood" in bytes(chunk.tokens[1:]) for (chunk,) in stepper.batches if chunk.guesses)


@each_memory
def test_a_repeated_request_gets_the_very_same_drafts(memory):
    understudy, runs = Understudy(0.7, memory=memory), []
    stepper = Drafting(GPU, understudy)
    for _ in range(3):
        stepper.run(babble())
        runs.append([[chunk.tokens for chunk in batch] for batch in stepper.batches + understudy.batches])
        stepper.batches.clear()
        understudy.batches.clear()
    assert runs[1] == runs[2] and stepper.hits["model"] > 100


def test_a_cancelled_request_leaves_nothing_behind():
    understudy = Understudy()
    stepper = Drafting(GPU, understudy)
    stepper.add(babble())
    stepper.step(4)
    assert any(understudy.cells.values())
    stepper.engine._remove(stepper.generations[0])
    assert not any(understudy.cells.values())
