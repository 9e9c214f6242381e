"""What version 1 put into Redis. These literals stay as they are for as long as it must be read."""

import json

import pytest

from shared.errors import RelayError
from shared.protocol.envelope import read_envelope, write_envelope
from shared.protocol.events import (
    CallDelta,
    Delta,
    Failure,
    Logprob,
    Scores,
    Started,
    Tokens,
    Usage,
    decode_events,
)
from shared.protocol.job import Message
from shared.redis.event_log import BEFORE_FIRST, Entry

JOB = (
    b'{"t":null,"f":"generate","a":[{"version":1,"id":"ab","request_id":"r","model":"m","tenant":"t",'
    b'"created":1700000000,"task":{"kind":"chat","messages":[{"role":"user","content":"Hi"}]},'
    b'"sampling":{"seed":7,"logit_bias":{"5":1.5}}}],"k":{},"et":1700000000000}'
)
EVENTS = (
    b'[{"worker":"w","fingerprint":"f","prompt_tokens":3,"type":"started"},'
    b'{"choice":0,"tokens":[1],"reasoning":"r","text":"t","calls":[{"index":0,"arguments":"{","id":"c","name":"n"}],'
    b'"logprobs":[{"piece":[116],"logprob":-0.5,"top":[]}],"finish":"stop","stop":"s","type":"delta"},'
    b'{"prompt_tokens":3,"completion_tokens":1,"cached_tokens":2,"reasoning_tokens":1,"type":"usage"},'
    b'{"status":400,"message":"m","param":"p","code":"c","type":"error","from_a_later_release":1}]'
)


def opened(data):
    return read_envelope(data)["a"][0].parse()


def test_a_version_1_job_opens_with_the_defaults_that_it_left_out():
    job = opened(JOB)
    assert write_envelope(job) == JOB
    assert job.task.messages == [Message(role="user", content="Hi", reasoning="", calls=[])]
    assert (job.task.tool_choice, job.task.parallel_calls, job.task.continue_final) == ("auto", True, False)
    assert job.sampling.model_dump(exclude_none=True) == {
        "seed": 7,
        "temperature": 1,
        "top_p": 1,
        "top_k": 0,
        "min_p": 0,
        "uses_model_defaults": False,
        "typical_p": 1,
        "top_n_sigma": 0,
        "xtc_probability": 0,
        "xtc_threshold": 0.1,
        "penalty_window": 0,
        "overrides": [],
        "n": 1,
        "logit_bias": {5: 1.5},
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "repetition_penalty": 1,
        "min_tokens": 1,
        "ignore_eos": False,
        "stop": [],
    }


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        (b'"version":1', b'"version":2', "job format 2"),
        (b'"seed":7', b'"seed":7,"magic":1', "sampling.magic"),
    ],
)
def test_a_newer_job_is_refused_and_not_guessed_at(old, new, named):
    with pytest.raises(RelayError, match=named):
        opened(JOB.replace(old, new))


def test_version_1_events():
    assert decode_events(EVENTS) == [
        Started("w", "f", 3),
        Delta(0, [1], None, "r", "t", [CallDelta(0, "{", "c", "n")], [Logprob([116], -0.5)], "stop", "s"),
        Usage(3, 1, 2, 1),
        Failure(400, "m", "p", "c"),
    ]


@pytest.mark.parametrize(
    ("task", "defaults"),
    [
        (
            b'{"kind":"complete","prompts":["a",[1]]}',
            {"suffix": None, "echo": False, "answer_schema": None, "answer_grammar": None},
        ),
        (b'{"kind":"tokenize","source":"a"}', {"adds_bos": False, "reads_markers": True, "reports": "count"}),
        (b'{"kind":"detokenize","tokens":[1]}', {}),
    ],
)
def test_version_1_tasks_other_than_chat(task, defaults):
    data = JOB.replace(b'{"kind":"chat","messages":[{"role":"user","content":"Hi"}]}', task)
    assert write_envelope(opened(data)) == data
    assert opened(data).task.model_dump() == json.loads(task) | defaults


def test_version_1_events_about_a_prompt():
    data = (
        b'[{"prompt":0,"ids":[5],"pieces":[[116]],"type":"tokens"},'
        b'{"choice":1,"logprobs":[{"piece":[116],"logprob":-0.5,"top":[]}],"type":"scores"}]'
    )
    assert decode_events(data) == [Tokens(0, [5], [[116]]), Scores(1, [Logprob([116], -0.5)])]


def test_version_1_entries():
    assert BEFORE_FIRST.precedes(Entry.decode(b"1 223132457 []"))


def test_a_job_that_asks_for_the_models_defaults_is_still_one_of_version_1():
    job = opened(JOB)
    job = job.model_copy(update={"sampling": job.sampling.model_copy(update={"uses_model_defaults": True})})
    data = write_envelope(job)
    assert json.loads(data)["a"] == json.loads(JOB)["a"] and opened(data) == job
