from hypothesis import given, settings
from hypothesis import strategies as st

from api.dialects.common.fold import fold
from tests.support.chat import LONG_SCHEMA
from tests.support.engine import Bench, job_of
from tests.support.scripted import scripted_model
from worker.engine.draft import Drafter

TEXT = "The quick brown fox jumps over the lazy dog, and then over five boxing wizards who jump quickly."


def run(job, **options):
    model = scripted_model(**options)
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


def test_the_opening_that_a_schema_forces_is_not_held_against_a_draft(monkeypatch):
    chat, verdicts = {"answer_schema": LONG_SCHEMA}, []
    plain, _ = run(job_of(chat=chat, max_tokens=30), memory="opaque")
    monkeypatch.setattr(Drafter, "learn", lambda _, all_were_right: verdicts.append(all_were_right))
    run(job_of(chat=chat | {"prediction": plain.choices[0].text}, max_tokens=30))
    assert verdicts and all(verdicts)


@settings(max_examples=60)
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


def test_the_longest_match_wins_and_only_whole_tokens_match():
    assert Drafter([], [1, 2, 3, 4, 0, 1, 2, 3, 5, 6]).propose([0, 1, 2, 3]) == [5, 6]
    assert Drafter([], [256, 256, 256, 256, 9]).propose([1, 1, 1]) == []
