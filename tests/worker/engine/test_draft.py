from hypothesis import given, settings
from hypothesis import strategies as st

from api.dialects.common.fold import fold
from tests.support.chat import LONG_SCHEMA
from tests.support.engine import Bench, job_of
from tests.support.scripted import scripted_model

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
