"""Embedding models of other builds than BERT's, as tiny ones with random weights on llama.cpp itself."""

import random
from contextlib import ExitStack, closing

import numpy as np
import pytest

from shared.errors import StartupError
from shared.settings import WorkerSettings
from tests.support.embedder import VOCABULARY, EmbeddingBench, vectors_of
from tests.support.tiny import write_model
from worker.llama.embedder import Embedder
from worker.llama.model import Model
from worker.loading.load import load
from worker.models import fetch
from worker.serving.embedding import EmbeddingModel

CONTEXT = 600
CAUSAL = [("qwen3", "last"), ("qwen3", "mean"), ("qwen3", "cls"), ("gemma3", "mean"), ("lfm2", "last")]


@pytest.fixture
def embedder_of(tmp_path):
    with ExitStack() as stack:

        def embedder_of(architecture, pooling, causal=None):
            write_model(tmp_path / "tiny.gguf", architecture, pooling=pooling, causal=causal)
            model = stack.enter_context(closing(Model(tmp_path / "tiny.gguf")))
            return stack.enter_context(closing(Embedder(model, WorkerSettings(context=CONTEXT, threads=1))))

        yield embedder_of


def tokens(*lengths):
    rng = random.Random(0)
    return [rng.choices(range(256), k=length) for length in lengths]


@pytest.mark.parametrize(
    ("architecture", "pooling", "causal"),
    [*((*pair, None) for pair in CAUSAL), ("gemma-embedding", "mean", None), ("qwen3", "mean", False)],
)
def test_inputs_in_company_get_the_vectors_that_they_get_alone(embedder_of, architecture, pooling, causal):
    embedder = embedder_of(architecture, pooling, causal)
    assert embedder.capacity.can_split == (causal is None and architecture != "gemma-embedding")
    bench = EmbeddingBench(EmbeddingModel("tiny", "", embedder, VOCABULARY, [], []))
    inputs = tokens(CONTEXT, 1, 40, 300, *[1] * 70, 7, 100)
    logs = [bench.add(inputs[:2]), bench.add(inputs[2:4]), bench.add(inputs[4:])]
    bench.finish()
    together = np.array([vector for log in logs for vector in vectors_of(log)])
    alone = np.concatenate([bench.run([one]) for one in inputs])
    assert (together * alone).sum(axis=1).min() > 0.999
    assert together[0] @ together[2] < 0.99


@pytest.mark.parametrize(("architecture", "pooling"), CAUSAL)
def test_an_input_read_in_parts_gets_the_vector_of_the_whole(embedder_of, architecture, pooling):
    embedder = embedder_of(architecture, pooling)
    (text,) = tokens(110)
    for start in range(0, len(text), 50):
        in_parts = embedder.embed_part(text[start : start + 50], start)
    assert in_parts == pytest.approx(embedder.embed([text])[0], abs=0.02)


@pytest.mark.parametrize(
    "inputs",
    [[], [[]], [[1], []], [[-1]], [[258]], [[1] * (CONTEXT + 1)], [[1] * 400] * 2, [[1]] * 256],
    ids=["none", "empty", "one empty", "negative", "unknown", "long", "large", "many"],
)
def test_a_bad_batch_never_reaches_llama_cpp(embedder_of, inputs):
    with pytest.raises(ValueError):
        embedder_of("gemma-embedding", "mean").embed(inputs)


@pytest.mark.parametrize(
    ("traits", "cause"), [({"pooling": "rank"}, "no classifier"), ({"causal": False}, "names no pooling")]
)
def test_a_model_that_makes_no_embeddings_is_refused_at_the_start(tmp_path, traits, cause):
    write_model(tmp_path / "tiny.gguf", "qwen3", **traits)
    with pytest.raises(StartupError, match=cause), load(fetch(str(tmp_path / "tiny.gguf")), WorkerSettings()):
        pass
