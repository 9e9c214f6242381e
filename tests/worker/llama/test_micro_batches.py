"""A GPU's batches, which llama.cpp cuts into micro-batches, on a sliding-window model."""

import random
from contextlib import closing

import numpy as np

from benchmarks.stand_ins import Size, write_stand_in
from shared.settings import WorkerSettings
from tests.support.conversations import chat, store_in, text
from tests.support.engine import Bench
from tests.support.scripted import VOCABULARY
from tests.worker.llama.test_memory import FORMAT, scores
from worker.llama.context import Context
from worker.llama.model import Model
from worker.plan.capacity import generation_capacity
from worker.serving.generation import GenerationModel


def test_long_prompts_in_one_step_keep_their_windows(tmp_path):
    write_stand_in(tmp_path / "tiny.gguf", "gemma3", Size(64, layers=6, window_divisor=8), VOCABULARY.size)
    options = {"max_tokens": 4, "logprobs": 0, "logit_bias": {ord("a"): 100}}
    rng = random.Random(1)
    bursts = [
        [chat(text(100, 0), text(rng.randrange(300, 700), rng.random()), **options) for _ in range(3)]
        for _ in range(3)
    ]
    with closing(Model(tmp_path / "tiny.gguf")) as model:
        capacity = generation_capacity(model.facts, context=2048, kv_tokens=2048, slots=3, batch_tokens=2048)
        with closing(Context(model, WorkerSettings(threads=1), capacity)) as context:
            bench = Bench(GenerationModel("tiny", "", context, VOCABULARY, FORMAT, store_in()))
            together = [log for jobs in bursts for log in bench.run(*jobs)]
            jobs = [job for jobs in bursts for job in jobs]
            alone = [bench.run(job.model_copy(update={"retention": "none"}))[0] for job in jobs]
    assert np.allclose(list(map(scores, together)), list(map(scores, alone)), atol=0.01)
