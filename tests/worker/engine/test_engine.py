from shared.protocol.events import Failure, Usage
from tests.support.chat import LONG_SCHEMA
from tests.support.engine import Bench, job_of, tokens_of
from tests.support.scripted import scripted_model
from tests.support.stepper import FAST, Stepper, each_memory
from worker.formats.output.reader import ChatReader

SYSTEM = "A long and common beginning. " * 30


def bench(**options):
    bench = Bench(scripted_model(**options))
    bench.batches = bench.model.backend.batches = []
    return bench


def decoded(bench):
    return sum(len(chunk.tokens) for batch in bench.batches for chunk in batch)


def short(content, **options):
    return job_of(content, **{"max_tokens": 8, "ignore_eos": True, **options})


def test_running_sequences_share_each_step():
    b = bench(slots=4)
    b.run(*(short(letter * 5, max_tokens=30) for letter in "abcd"))
    assert max(map(len, b.batches)) == 4
    assert len(b.batches) < 35


@each_memory
def test_a_burst_decodes_its_common_prefix_once(memory):
    b = bench(slots=8, memory=memory)
    logs = b.run(*(short(SYSTEM + str(n)) for n in range(8)))
    assert decoded(b) < len(SYSTEM) + 8 * 30
    assert [log[-1].cached_tokens >= len(SYSTEM) for log in logs] == [False] + [True] * 7


@each_memory
def test_choices_share_their_prompt_and_run_in_waves(memory):
    b = bench(slots=2, memory=memory)
    (log,) = b.run(short(SYSTEM, n=5))
    assert decoded(b) < len(SYSTEM) + 100
    assert log[-1].completion_tokens == 40


def test_tenants_share_nothing():
    b = bench()
    logs = b.run(short(SYSTEM, tenant="a"), short(SYSTEM, tenant="b")) + b.run(short(SYSTEM, tenant="c"))
    assert [log[-1].cached_tokens for log in logs] == [0, 0, 0]


def test_forced_tokens_cost_no_steps_and_change_no_answer():
    schema = {**LONG_SCHEMA, "properties": {**LONG_SCHEMA["properties"], "tale": {"const": "x" * 100}}}
    jumping, walking = bench(memory="opaque"), bench(memory="opaque")  # Such a model never drafts.
    (jumped,) = jumping.run(job_of(chat={"answer_schema": schema}))
    (walked,) = walking.run(job_of(chat={"answer_schema": schema}, logprobs=0))
    assert tokens_of(jumped) == tokens_of(walked)
    assert len(jumping.batches) < 12 and len(walking.batches) > 120


def test_a_long_prompt_is_cut_small_beside_a_stream_but_not_alone(monkeypatch):
    monkeypatch.setattr("worker.engine.scheduler._PAUSE_S", 0)
    b = bench()
    b.run(short("x" * 1000))
    assert [len(batch[0].tokens) for batch in b.batches[:3]] == [256] * 3
    b.batches.clear()
    b.run(short("Hi", max_tokens=100), short("y" * 1000))
    assert all(len(batch) == 2 and len(batch[1].tokens) == 32 for batch in b.batches[2:20])


def test_a_short_prompt_passes_a_long_one():
    b = bench()
    b.run(short("x" * 3000), short("y" * 2000), short("Who is first?", max_tokens=1))
    assert [chunk.outputs for chunk in b.batches[0]] == [0, 1, 0]


def test_a_fault_in_one_job_spares_the_others(monkeypatch):
    def describe_token(*_):
        raise ZeroDivisionError("the prompt was: secret")

    monkeypatch.setattr("worker.engine.sequence.describe_token", describe_token)
    broken, sound = bench().run(short("a", logprobs=0, n=2), short("b"))
    assert broken == [Failure(500, "The worker failed with ZeroDivisionError.", code="internal_error")]
    assert isinstance(sound[-1], Usage)


def test_masks_are_made_while_the_model_computes(monkeypatch):
    stepper, made, made_in_decode = Stepper(), [], []
    allowed, decode = ChatReader.allowed, stepper.model.backend.decode

    def watched_decode(*arguments):
        before = len(made)
        rows = decode(*arguments)
        made_in_decode.extend(made[before:])
        return rows

    monkeypatch.setattr(ChatReader, "allowed", lambda reader: made.append(reader) or allowed(reader))
    stepper.model.backend.decode = watched_decode
    stepper.run(short("a"), short("b"))
    assert len(made) == len(made_in_decode) == 16


def test_a_fault_in_a_mask_spares_the_others(monkeypatch):
    stepper = Stepper()
    broken, sound = stepper.add(short("a", n=2)), stepper.add(short("b"))
    for sequence in stepper.generations[0].sequences:
        monkeypatch.setattr(sequence.reader, "allowed", lambda: 1 / 0)
    stepper.run()
    assert broken == [Failure(500, "The worker failed with ZeroDivisionError.", code="internal_error")]
    assert isinstance(sound[-1], Usage)


def test_a_full_pool_preempts_and_nobody_fails():
    jobs = [short(letter * 20, max_tokens=150) for letter in "abcd"]
    tight = bench(context=256, kv_tokens=256)
    assert list(map(tokens_of, tight.run(*jobs))) == list(map(tokens_of, bench().run(*jobs)))
    assert tight.engine.stats().preemptions_total > 0


def test_a_key_with_more_than_its_share_gives_slots_back_and_goes_on_unharmed():
    stepper, greedy = Stepper(FAST, slots=4), short("a", n=4, max_tokens=60, tenant="greedy")
    first = stepper.add(greedy)
    stepper.step(10)
    second = stepper.add(short("b", n=4, max_tokens=20, tenant="other"))
    stepper.step(5)
    assert [bool(tokens_of(second, choice)) for choice in range(4)] == [True, True, False, False]
    stepper.step(200)
    (alone,) = bench().run(greedy)
    assert [tokens_of(first, n) for n in range(4)] == [tokens_of(alone, n) for n in range(4)]
    assert isinstance(second[-1], Usage)
