import gc
import itertools
import weakref

import pytest

from shared.errors import RelayError
from shared.limits.budget import Budget, OverBudget, checkpoint
from shared.protocol.events import Delta
from tests.worker.formats.driving import make_job, own_format
from worker.serving.metered import BURST_S, PER_TOKEN_S, metered


def write(monkeypatch, schema, text, cpu_s_per_token=None):
    if cpu_s_per_token:
        clock = itertools.count(step=cpu_s_per_token / 4)  # A token's two calls read it twice more each.
        monkeypatch.setattr("time.thread_time", lambda: next(clock))
    (reader,) = metered([own_format("generic").prepare(make_job(answer_schema=schema)).reader(0)])
    for byte in text.encode():
        assert reader.allowed()[byte]
        reader.accept(byte, None, Delta(0))
    for token in reader.forced():
        reader.accept(token, None, Delta(0))


def test_masks_may_take_a_little_time_for_each_token_but_not_much(monkeypatch):
    text = '"' + "a" * 200
    write(monkeypatch, {"type": "string"}, text, PER_TOKEN_S * 0.8)
    with pytest.raises(RelayError, match="25 ms of CPU a token") as refusal:
        write(monkeypatch, {"type": "string"}, text, PER_TOKEN_S * 2)
    assert refusal.value.status == 400


def test_a_final_check_that_backtracks_is_stopped(monkeypatch):
    monkeypatch.setattr("worker.serving.metered.BURST_S", 0.05)
    slow = {"type": "string", "pattern": r"^([a-z]|[a-y]|[a-x][a-z])+\d$"}
    schema = {"anyOf": [slow, {"type": "string", "maxLength": 99}]}
    with pytest.raises(RelayError, match="over the limit"):
        write(monkeypatch, schema, f'"{"a" * 60}"')


def test_a_full_garbage_collection_is_not_charged_to_the_request_that_sets_it_off(monkeypatch):
    class Cycle:
        def __init__(self):
            self.itself = self

    spent = [0]
    monkeypatch.setattr("time.thread_time", lambda: sum(spent))
    with Budget(BURST_S).charged():
        garbage = Cycle()
        weakref.finalize(garbage, spent.append, 5 * BURST_S)
        del garbage
        gc.collect()
        assert sum(spent) > BURST_S
        checkpoint()
        spent.append(2 * BURST_S)
        with pytest.raises(OverBudget):
            checkpoint()
