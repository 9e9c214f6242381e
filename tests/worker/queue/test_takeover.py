import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from api.dialects.common.render.fold import fold
from shared.errors import RelayError
from shared.protocol.events import Delta, Started, Usage
from shared.protocol.job import Tool
from tests.support.chat import LONG_SCHEMA
from tests.support.engine import Bench, job_of, tokens_of
from tests.support.scripted import scripted_model
from worker.serving.prepare import prepare

TOOLS = [Tool(name="tell", parameters=LONG_SCHEMA), Tool(name="tally", parameters={"type": "object"})]
CHATS = [
    {},
    {"answer_schema": LONG_SCHEMA},
    {"tools": TOOLS},
    {"tools": TOOLS, "tool_choice": "required"},
    {"tools": TOOLS, "tool_choice": "required", "parallel_calls": False},
]
JOBS = st.builds(
    job_of,
    st.sampled_from(
        ["Hello", "say 🦩é <tool ab abc 鱻", 'say <tool_call>\n{"name": "tally", "arguments": {}}']
    ),
    chat=st.sampled_from(CHATS),
    seed=st.integers(0, 99),
    n=st.integers(1, 3),
    max_tokens=st.sampled_from([9, 250]),
    stop=st.sampled_from([[], ["abc", "q "]]),
    logprobs=st.sampled_from([None, 1]),
    frequency_penalty=st.sampled_from([0, 0.3]),
    repetition_penalty=st.sampled_from([1, 1.1]),
)


def summary(events):
    assert isinstance(events[-1], Usage), events[-1]
    answer = fold(events)
    return answer.choices, answer.usage.completion_tokens, answer.usage.prompt_tokens


@settings(max_examples=150)
@given(JOBS, st.data())
def test_an_answer_cut_after_any_event_ends_as_the_uncut_one(job, data):
    (uncut,) = Bench(scripted_model()).run(job)
    logged = uncut[: data.draw(st.integers(0, len(uncut) - 1))]
    (rest,) = Bench(scripted_model(slots=2)).run(job, history=logged)
    assert summary(logged + rest) == summary(uncut)


@pytest.mark.slow
@pytest.mark.parametrize("chat", CHATS)
def test_an_answer_cut_at_any_token_goes_on_with_the_same_tokens(chat):
    """Also inside a run of forced tokens, where no event ends."""
    job = job_of(chat=chat, max_tokens=70, presence_penalty=0.5)
    bench = Bench(scripted_model())
    tokens = tokens_of(*bench.run(job))
    for cut in range(len(tokens)):
        assert tokens[:cut] + tokens_of(*bench.run(job, history=[Delta(0, tokens[:cut])])) == tokens


@pytest.mark.parametrize("other", [{"digest": "other"}, {"template": "{{ messages[0].content }}"}])
def test_another_model_may_start_a_job_but_not_resume_it(other):
    job = job_of()
    started = Started("w", prepare(scripted_model(), job, [], print)[1], 1)
    assert prepare(scripted_model(**other), job, [started], print)[1] != started.fingerprint
    with pytest.raises(RelayError, match="another model file or chat template"):
        prepare(scripted_model(**other), job, [started, Delta(0, [97])], print)


def test_a_smaller_context_does_not_pass_for_the_end():
    with pytest.raises(RelayError, match="another context limit"):
        prepare(scripted_model(context=32), job_of(), [Delta(0, [97] * 20)], print)


def test_a_larger_context_ends_all_choices_where_the_smaller_one_ended_the_first():
    job = job_of(n=2, ignore_eos=True)
    (uncut,) = Bench(scripted_model(context=40, slots=1)).run(job)
    first_end = next(n for n, event in enumerate(uncut) if isinstance(event, Delta) and event.finish)
    logged = uncut[: first_end + 3]
    (rest,) = Bench(scripted_model()).run(job, history=logged)
    assert summary(logged + rest) == summary(uncut)
