"""An embedding model that needs no weights: `stack.worker(embeds=True)` or `cluster.worker(embeds=True)`.

Its vector is a function of all the tokens of an input, which are its bytes between CLS and SEP. The text
"overflow" makes every vector of its batch NaN.
"""

import struct
import time
import zlib
from base64 import b64decode

import numpy as np

from shared.protocol.events import Started, Vectors
from shared.protocol.job import Embed, Priority
from tests.support.engine import job_of
from tests.support.vocabulary import byte_vocabulary
from worker.pooling.backend import Capacity
from worker.pooling.engine import PoolingEngine
from worker.serving.embedding import EmbeddingModel
from worker.serving.prepare import prepare

EMBEDDER = "test/embedder"
EMBEDDINGS = "/v1/embeddings"
WIDTH = 16
VOCABULARY = byte_vocabulary(["[CLS]", "[SEP]"])
CLS, SEP = 256, 257


class ScriptedEmbedder:
    def __init__(
        self,
        *,
        slots=4,
        context=512,
        batch_tokens=256,
        batch_inputs=16,
        can_split=False,
        width=WIDTH,
        step_s=0.0,
        replicas=0,
    ):
        self.capacity = Capacity(slots, context, batch_tokens, batch_inputs, can_split)
        self.width = width
        self.step_s = step_s
        self.batches = None  # Set it to a list to record them. A part is a batch of one.
        self._partway = []
        sizes = {"context": context // 2, "batch_tokens": batch_tokens, "batch_inputs": batch_inputs}
        self.replicas = [ScriptedEmbedder(**sizes, width=width, step_s=step_s) for _ in range(replicas)]

    def embed(self, inputs):
        capacity = self.capacity
        alone = len(inputs) == 1 and not capacity.can_split
        assert alone or sum(map(len, inputs)) <= capacity.batch_tokens
        assert max(map(len, inputs)) <= capacity.context
        assert 0 < len(inputs) <= capacity.batch_inputs
        self._step(inputs)
        rows = np.stack([_pooled(tokens, self.width) for tokens in inputs])
        return rows * np.nan if framed("overflow") in inputs else rows

    def embed_part(self, tokens, position):
        assert self.capacity.can_split and len(tokens) <= self.capacity.batch_tokens
        assert position in (0, len(self._partway)) and position + len(tokens) <= self.capacity.context
        self._step([tokens])
        self._partway[position:] = tokens
        return _pooled(self._partway, self.width)

    def _step(self, inputs):
        assert all(tokens and min(tokens) >= 0 and max(tokens) < VOCABULARY.size for tokens in inputs)
        if self.batches is not None:
            self.batches.append(inputs)
        if self.step_s:
            time.sleep(self.step_s)


def _pooled(tokens, width):
    seed = zlib.crc32(np.array(tokens, np.int32).tobytes())
    return np.random.default_rng(seed).normal(size=width).astype(np.float32)


def framed(text):
    return [CLS, *text.encode(), SEP]


def vector_of(source, dimensions=None, width=WIDTH):
    """What the API should return for a text or for token ids, give or take rounding."""
    row = _pooled(framed(source) if isinstance(source, str) else source, width)[:dimensions]
    return row / np.linalg.norm(row)


def _floats(embedding):
    if isinstance(embedding, list):
        return embedding
    return [value for (value,) in struct.iter_unpack("<f", b64decode(embedding, validate=True))]


def scripted_embedder(*, name=EMBEDDER, digest="scripted", **backend):
    return EmbeddingModel(name, digest, ScriptedEmbedder(**backend), VOCABULARY, [CLS], [SEP])


def embed(source, **fields):
    return {"model": EMBEDDER, "input": source, **fields}


def vectors_in(reply):
    """Of either encoding."""
    assert [item["index"] for item in reply["data"]] == list(range(len(reply["data"])))
    return np.array([_floats(item["embedding"]) for item in reply["data"]])


def vectors_of(events):
    return [_floats(vector) for event in events if isinstance(event, Vectors) for vector in event.base64]


class EmbeddingBench:
    """Steps an engine by hand, in the test's own thread."""

    def __init__(self, model):
        self.model = model
        self._engine = PoolingEngine(model.backend)

    def add(self, inputs, **options):
        return self.add_task(Embed(kind="embed", inputs=inputs), **options)

    def add_task(self, task, *, priority=Priority.INTERACTIVE, history=()):
        """Returns the job's log, which grows with each step."""
        log, job = [], job_of().model_copy(update={"task": task})
        work, fingerprint, _ = prepare(self.model, job, list(history), log.extend)
        log.append(Started("w", fingerprint, work.usage().prompt_tokens))
        work.priority = priority
        self._engine._add(work)
        return log

    def step(self, count=1):
        for _ in range(count):
            if not self._engine._is_idle():
                self._engine._step()

    def finish(self):
        while not self._engine._is_idle():
            self._engine._step()

    def run(self, inputs):
        log = self.add(inputs)
        self.finish()
        return np.array(vectors_of(log))
