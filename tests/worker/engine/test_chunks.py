"""The sizes that a prompt is cut into."""

import pytest

from tests.support.conversations import chat, store_in, text
from tests.support.stepper import Stepper


def test_a_long_prompt_ends_in_no_tiny_chunk():
    stepper = Stepper()
    (log,) = stepper.run(chat("", text(500, 0), max_tokens=1))
    sizes = [len(chunk.tokens) for (chunk,) in stepper.batches]
    assert 512 < sum(sizes) == log[-1].prompt_tokens < 512 + 64
    assert sizes == [256, sum(sizes) - 320, 64]


@pytest.mark.parametrize(("memory", "chunks"), [("window", 1), ("recurrent", 3)])
def test_only_a_recurrent_model_splits_a_chunk_for_its_checkpoints(memory, chunks):
    stepper = Stepper(memory=memory, store=store_in())
    stepper.run(chat(text(100, 0), text(80, 1), max_tokens=1))
    assert len(stepper.batches) == chunks
    stepper.run(chat("", "Meanwhile the window's old cells are reused."))
    (log,) = stepper.run(chat(text(100, 0), "Go."))
    assert log[-1].cached_tokens > 100


def test_a_recurrent_model_fills_the_group_with_what_is_left_after_the_streams_micro_batch():
    stepper = Stepper(110, memory="opaque")
    stepper.add(chat("", "Hi", max_tokens=50))
    stepper.step()
    stepper.add(chat("", text(1000, 0)))
    stepper.step()
    assert [len(chunk.tokens) for chunk in stepper.batches[-1]] == [1, 1 + 64]


@pytest.mark.parametrize(("tokens_per_s", "size"), [(70, 36), (110, 64), (180, 64), (220, 128)])
def test_beside_a_stream_a_prompt_fills_attentions_groups_of_rows(tokens_per_s, size):
    stepper = Stepper(tokens_per_s)
    stepper.engine._scheduler.drafter.propose = lambda *_: {}
    stepper.add(chat("", "Hi", max_tokens=50))
    stepper.step()
    stepper.add(chat("", text(1000, 0)))
    stepper.step(3)
    assert [sum(len(chunk.tokens) for chunk in batch) for batch in stepper.batches[1:]] == [size] * 3
