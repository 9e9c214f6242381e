import json
import random
import string
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from api.dialects.common.render.fold import fold
from shared.protocol.job import Priority
from tests.support.chat import LONG_SCHEMA
from tests.support.conversations import text
from tests.support.drafting import GPU, Q4, Q8, Drafting
from tests.support.engine import Bench, job_of, tokens_of
from tests.support.scripted import END, scripted_model
from tests.support.stepper import each_memory
from worker.engine.drafting.guess import Draft
from worker.engine.drafting.lookup import Lookup, as_text

TEXT = "The quick brown fox jumps over the lazy dog, and then over five boxing wizards who jump quickly."
LETTERS = string.ascii_letters + string.digits


def run(job, **options):
    model = replace(scripted_model(**options), costs=GPU)
    model.backend.batches = []
    (events,) = Bench(model).run(job)
    return fold(events), len(model.backend.batches)


def test_a_quote_from_the_prompt_takes_few_steps():
    answer, steps = run(job_of(f"say {TEXT}"))
    assert answer.choices[0].text == TEXT
    assert steps < len(TEXT) / 4


def test_a_right_prediction_takes_few_steps():
    plain, slow = run(job_of(max_tokens=100, ignore_eos=True))
    predicted, fast = run(job_of(chat={"prediction": plain.choices[0].text}, max_tokens=100, ignore_eos=True))
    assert (predicted, slow) == (plain, 100)
    assert fast < 20


@settings(max_examples=30)
@given(
    st.sampled_from([{}, {"answer_schema": LONG_SCHEMA}]),
    st.sampled_from([None, 1]),
    st.integers(1, 200),
    st.data(),
)
def test_no_prediction_changes_an_answer(chat, logprobs, max_tokens, data):
    sampling = {"logprobs": logprobs, "max_tokens": max_tokens, "frequency_penalty": 0.2, "stop": ["ab"]}
    plain, _ = run(job_of(chat=chat, **sampling), memory="opaque")  # Such a model never drafts.
    prediction = list(plain.choices[0].text)
    for position in data.draw(st.lists(st.integers(0, len(prediction)), max_size=4)):
        prediction[position : position + 1] = data.draw(st.text("xy", max_size=2))
    assert run(job_of(chat=chat | {"prediction": "".join(prediction)}, **sampling))[0] == plain


def reciting(stepper, answer):
    """From now on the model gives this answer to any prompt, so that no prompt has to hold it."""
    decode = type(stepper.model.backend).decode

    def recite(chunks, meanwhile):
        rows, cells = decode(stepper.model.backend, chunks, meanwhile), stepper.model.backend.cells
        said = [cells[chunk.seq_id][i].said for chunk in chunks for i in range(-chunk.outputs, 0)]
        rows = [row.copy() for row in rows]
        for row, count in zip(rows, said, strict=True):
            row[ord(answer[count]) if count < len(answer) else END] = 200
        return rows

    stepper.model.backend.decode = recite
    return stepper


def steps_of(stepper, job, **options):
    stepper.batches.clear()
    stepper.run(job, **options)
    return [[(chunk.tokens, chunk.guesses) for chunk in batch] for batch in stepper.batches]


@each_memory
def test_an_answer_that_repeats_itself_is_its_own_source(memory):
    stepper = reciting(Drafting(Q8, memory=memory), text(20, 0).strip() * 10)
    assert len(steps_of(stepper, job_of("say it"))) < 60
    assert stepper.hits["answer"] > 140


def test_a_key_is_served_from_its_own_earlier_answers_only():
    stepper = reciting(Drafting(Q8), TEXT)
    assert len(steps_of(stepper, job_of("say 1", tenant="a"))) > 80
    assert len(steps_of(stepper, job_of("say 2", tenant="b"))) > 80
    assert stepper.guessed["history"] == 0
    assert len(steps_of(stepper, job_of("say 3", tenant="a"))) < 25
    assert stepper.hits["history"] > 70


@pytest.mark.parametrize("retentions", [("none", "disk"), ("disk", "none"), ("none", "none")])
def test_a_request_that_keeps_nothing_neither_leaves_an_answer_nor_reads_one(retentions):
    stepper = reciting(Drafting(), TEXT)
    for number, retention in enumerate(retentions):
        stepper.run(job_of(f"say {number}", retention=retention))
    assert stepper.guessed["history"] == 0


def test_old_answers_are_forgotten():
    stepper = reciting(Drafting(), TEXT.upper())
    stepper.run(job_of("say 1"))
    reciting(stepper, "no").run(*(job_of(f"say no {number}") for number in range(24)))
    reciting(stepper, TEXT.upper()).run(job_of("say 2"))
    assert stepper.hits["history"] == 0


@each_memory
def test_a_repeated_request_gets_the_very_same_batches(memory):
    stepper = reciting(Drafting(memory=memory), TEXT + " The lazy dog jumps quickly over the wizards.")
    stepper.run(job_of("say something else"))
    _, second, third, fourth = (steps_of(stepper, job_of("say " + TEXT[20:70])) for _ in range(4))
    assert second == third == fourth and stepper.hits["history"] > 0
    fresh = reciting(Drafting(memory=memory), TEXT)
    fresh.run(job_of("say it"))
    fresh.run(job_of("say it"))
    assert fresh.guessed["history"] == 0


@pytest.mark.parametrize("earlier", [0, 24])
def test_no_answer_in_between_changes_the_drafts_of_a_repeated_request(earlier):
    stepper = reciting(Drafting(), TEXT[:40])
    for number in range(earlier):  # The history is then full, and the oldest answer the best source.
        stepper.run(job_of(f"say {number}"))
        reciting(stepper, "no")
    reciting(stepper, TEXT)
    first = steps_of(stepper, job_of("say it"))
    stepper.run(job_of("say the same"))
    assert steps_of(stepper, job_of("say it"))[1:] == first[1:]


def test_a_copy_goes_on_right_after_an_edit():
    lookup, answer = Lookup("prompt", "0123456789 old;next one; next two"), ""
    for token in "0123456789 NEW;":
        answer += token
        lookup.observe(token, is_forced=False)
        lookup.seek(answer, set())
    assert "".join(map(chr, guesses_of(lookup))).startswith("next one")


def guesses_of(lookup, room=8):
    draft = Draft(lookup.source, room, 300, frozenset({END}), None, [])
    lookup.extend(draft, 0)
    return [token for guess in draft.guesses for token in guess.tokens]


@pytest.mark.parametrize("stop", [300, 70_000, 2**31 - 1, -5, -(2**31), END])
def test_a_draft_ends_before_an_id_that_is_no_token_and_before_an_end_token(stop):
    lookup = Lookup("prompt", as_text([1, 2, 3, 4, stop, 5, 6]))
    lookup.seek(as_text([1, 2]), set())
    assert guesses_of(lookup) == [3, 4]


def test_the_longest_match_wins_and_of_equal_ones_the_last():
    lookup = Lookup("prompt", as_text([0, 1, 2, 7, 0, 1, 2, 8, 9, 1, 2, 6, 0xD800]))
    lookup.seek(as_text([0, 1, 2]), set())
    assert guesses_of(lookup, 2) == [8, 9]


@pytest.mark.parametrize("memory", ["plain", "window"])
def test_all_of_a_shared_step_are_drafted_for(memory):
    stepper, quotes = Drafting(memory=memory, rows=60), [text(150, seed).strip() for seed in range(4)]
    logs = stepper.run(*(job_of(f"say {quote}") for quote in quotes))
    assert [bytes(tokens_of(log)[:-1]).decode() for log in logs] == quotes
    assert any(all(chunk.guesses for chunk in batch) and len(batch) == 4 for batch in stepper.batches)
    assert len(stepper.batches) < 30


def test_a_recurrent_model_drafts_in_a_shared_step_while_that_is_worth_a_second_pass():
    stepper, quotes = Drafting(memory="recurrent"), [text(150, seed).strip() for seed in range(2)]
    logs = stepper.run(*(job_of(f"say {quote}") for quote in quotes))
    assert [bytes(tokens_of(log)[:-1]).decode() for log in logs] == quotes
    assert any(len(batch) == 2 and batch[0].guesses + batch[1].guesses for batch in stepper.batches)
    assert len(stepper.batches) < 60


def test_one_stream_is_not_hurried_at_a_greater_cost_to_the_others():
    jobs = [job_of(f"say {TEXT}"), *(job_of(f"{n}", max_tokens=120, ignore_eos=True) for n in range(3))]
    slow, fast = Drafting(Q4), Drafting(GPU)
    slow.run(*jobs)
    fast.run(*jobs)
    assert max(chunk.guesses for batch in slow.batches for chunk in batch) <= 4
    assert fast.hits["prompt"] > 70


def test_a_batch_line_gets_no_draft_beside_a_stream():
    stepper = Drafting()
    stepper.add(job_of(max_tokens=200, ignore_eos=True))
    line = stepper.add(job_of(f"say {TEXT}"), priority=Priority.BATCH)
    stepper.step(50)
    assert 45 < len(tokens_of(line)) <= 50


@pytest.mark.slow
@pytest.mark.parametrize("costs", [Q8, Q4, GPU], ids=["Q8", "Q4", "GPU"])
@pytest.mark.parametrize("memory", ["plain", "recurrent"])
@pytest.mark.parametrize("run", [2, 3, 5, 9, 17, 60])
def test_drafts_do_not_lose_however_often_a_copy_breaks_off(costs, memory, run):
    rng, source = random.Random(run), "".join(random.Random(0).choices(LETTERS, k=400))
    answer = "".join(rng.choice(LETTERS) if rng.random() < 1 / run else letter for letter in source)
    seconds = []
    for stepper in (Drafting(costs, memory=memory).without_drafts(), Drafting(costs, memory=memory)):
        reciting(stepper, answer).add(job_of(f"say {source}"))
        stepper.step(4)
        stepper.batches.clear()
        stepper.run()
        seconds.append(stepper.seconds)
    assert seconds[0] / seconds[1] > (1.3 if run == 60 else 0.98)


def test_every_draft_keeps_to_the_grammar():
    schema = {"type": "object", "properties": {"a": {"type": "integer"}, "name": {"type": "string"}}}
    schema |= {"required": ["a", "name"], "additionalProperties": False}
    answer = json.dumps({"a": 1234567890123, "name": "abcdefghijklm"})
    job = job_of(f"say {answer}", chat={"answer_schema": schema, "prediction": '{"a": 1234567 is no number'})
    stepper = Drafting()
    (log,) = stepper.run(job)
    drafts = [bytes(chunk.tokens[-chunk.guesses :]) for (chunk,) in stepper.batches if chunk.guesses]
    assert bytes(tokens_of(log)[:-1]).decode() == answer
    assert stepper.hits["prediction"] > 3 and not any(b"is" in draft for draft in drafts)


def test_the_metrics_count_guesses_and_hits():
    stepper = reciting(Drafting(), LETTERS[:30] + "!" + LETTERS[50:])
    stepper.run(job_of("say it", chat={"prediction": LETTERS[:45]}))
    checked = sum(chunk.guesses for (chunk,) in stepper.batches)
    assert sum(stepper.guessed.values()) == checked > stepper.hits["prediction"] > 20
    assert sum(stepper.hits.values()) == len(LETTERS[:30] + "!" + LETTERS[50:]) + 1 - len(stepper.batches)
