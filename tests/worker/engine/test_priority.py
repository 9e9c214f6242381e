"""Batch lines get only what others leave, and their answers are none the worse for it."""

import pytest

from shared.protocol.events import Usage
from shared.protocol.job import Priority
from tests.support.engine import Bench, job_of, tokens_of
from tests.support.scripted import scripted_model
from tests.support.stepper import FAST, SLOW, Stepper


def job(content, tokens, **sampling):
    return job_of(content, max_tokens=tokens, ignore_eos=True, **sampling)


def undisturbed(job):
    return tokens_of(Bench(scripted_model()).run(job)[0])


@pytest.mark.parametrize(
    "options", [{}, {"memory": "opaque", "seq_ids": 2}, {"kv_tokens": 300, "context": 300}]
)
def test_a_request_takes_a_slot_at_once_and_the_batch_line_goes_on_after_it(options):
    stepper, lines, request = (
        Stepper(SLOW, slots=2, **options),
        [job(c, 100) for c in "ab"],
        job("c" * 150, 20),
    )
    logs = [stepper.add(line, priority=Priority.BATCH) for line in lines]
    stepper.step(60)
    before, log = [len(log) for log in logs], stepper.add(request)
    stepper.step(20)
    assert tokens_of(log) == undisturbed(request)
    assert [len(log) for log in logs] == before and not stepper.engine.kv_full
    stepper.step(200)
    assert list(map(tokens_of, logs)) == list(map(undisturbed, lines))


def test_a_batch_line_that_gave_way_is_not_prefilled_again():
    stepper = Stepper(SLOW, slots=1)
    stepper.add(job("a" * 100, 50), priority=Priority.BATCH)
    stepper.step(10)
    stepper.add(job("b", 1))
    stepper.step(2)
    assert [len(chunk.tokens) for chunk in stepper.batches[-1]] == [1]


def test_on_a_fast_machine_batch_lines_ride_along_with_a_stream():
    stepper = Stepper(FAST, slots=3)
    for content, is_line in zip("abc", (True, True, False), strict=True):
        stepper.add(job(content, 50), priority=Priority(is_line))
    stepper.step(10)
    assert len(stepper.batches[-1]) == 3


@pytest.mark.parametrize(("tokens_per_s", "size"), [(SLOW, 32), (400, 100), (FAST, 256)])
def test_a_batch_prompt_is_cut_into_short_steps_even_when_it_is_alone(tokens_per_s, size):
    stepper = Stepper(tokens_per_s)
    stepper.add(job("a" * 1000, 1), priority=Priority.BATCH)
    stepper.step()
    assert [len(chunk.tokens) for chunk in stepper.batches[0]] == [size]


def test_a_request_does_not_wait_for_a_batch_line_to_decode_their_common_prefix():
    stepper = Stepper(SLOW)
    stepper.add(job("a" * 200 + "b", 5), priority=Priority.BATCH)
    stepper.step()
    log = stepper.add(job("a" * 200 + "c", 5))
    stepper.step()
    assert tokens_of(log)


def test_a_request_passes_batch_lines_that_wait_for_a_slot():
    stepper = Stepper(SLOW, slots=1)
    stepper.add(job("a", 50, n=3), priority=Priority.BATCH)
    stepper.step(2)
    log = stepper.add(job("b", 5))
    stepper.step()
    assert tokens_of(log)


def test_in_a_full_pool_a_batch_line_gives_way_to_an_older_and_a_younger_request():
    stepper = Stepper(FAST, slots=3, kv_tokens=300, context=300)
    jobs = [job(letter * 20, 80) for letter in "abc"]
    logs = []
    for each, is_line in zip(jobs, (False, True, False), strict=True):
        logs.append(stepper.add(each, priority=Priority(is_line)))
        stepper.step()
    stepper.step(80)
    assert [isinstance(log[-1], Usage) for log in logs] == [True, False, True]
    assert stepper.engine.stats().preemptions_total == 1
    stepper.step(100)
    assert list(map(tokens_of, logs)) == list(map(undisturbed, jobs))


def test_a_conversation_stays_cached_through_many_batch_lines():
    stepper, conversations = Stepper(FAST, slots=1, seq_ids=4), [job(letter * 200, 5) for letter in "xyz"]
    for conversation in conversations:
        stepper.add(conversation)
    stepper.step(50)
    lines = [job(f"A common beginning, and {number}", 5) for number in range(20)]
    logs = [stepper.add(line, priority=Priority.BATCH) for line in lines]
    stepper.step(200)
    assert list(map(tokens_of, logs)) == list(map(undisturbed, lines))
    again = stepper.add(conversations[-1])
    stepper.step(10)
    assert again[-1].cached_tokens > 200
