"""One llama.cpp context, as the embedding engine's backend."""

import ctypes
import math
from typing import Any

import llama_cpp
import numpy as np

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.embedding.backend import Capacity, Pooled
from worker.engine.backend import Chunk
from worker.llama.batch import Batch
from worker.llama.model import Model
from worker.llama.resources import usable_cores
from worker.llama.sizing import plan_embedding

_PARTS_SEQ_ID = 0
# More replicas would have fewer threads each, so a query would wait longer for a batch to end.
_MAX_REPLICAS = 4
# A longer input keeps all threads busy by itself, and would need its memory once for each replica.
_REPLICA_CONTEXT = 512


class Embedder:
    def __init__(self, model: Model, settings: WorkerSettings, *, is_replica: bool = False) -> None:
        self._model = model
        self.threads = settings.threads or usable_cores()
        self.width: int = llama_cpp.llama_model_n_embd_out(model.pointer)
        self._pointer, self.capacity = _allocate(model, settings, self.threads)
        self._memory = llama_cpp.llama_get_memory(self._pointer)
        self._vocabulary_size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model.pointer))
        self._batch = Batch(_largest_batch(self.capacity))
        self._so_far: Pooled = np.zeros(self.width, np.float32)
        has_replicas = not (is_replica or model.on_gpu or self._memory)
        self.replicas = _replicas(model, self.capacity, self.threads) if has_replicas else []

    def close(self) -> None:
        for replica in self.replicas:
            replica.close()
        llama_cpp.llama_free(self._pointer)

    def embed(self, inputs: list[list[int]]) -> Pooled:
        if len(inputs) > self.capacity.batch_inputs:
            raise ValueError("the batch has more inputs than the context has sequences")
        chunks = [
            Chunk(seq_id, 0, tokens, len(tokens)) for seq_id, tokens in enumerate(inputs, _PARTS_SEQ_ID + 1)
        ]
        rows = self._run(chunks)
        if self._memory:
            for chunk in chunks:
                llama_cpp.llama_memory_seq_rm(self._memory, chunk.seq_id, -1, -1)
        return rows

    def embed_part(self, tokens: list[int], position: int) -> Pooled:
        if position == 0:
            llama_cpp.llama_memory_seq_rm(self._memory, _PARTS_SEQ_ID, -1, -1)
        # llama.cpp pools only what one batch holds.
        row: Pooled = self._run([Chunk(_PARTS_SEQ_ID, position, tokens, len(tokens))])[0]
        if position == 0 or self._model.pooling == "last":
            self._so_far = row
        elif self._model.pooling == "mean":
            self._so_far = self._so_far + (row - self._so_far) * (len(tokens) / (position + len(tokens)))
        return self._so_far

    def _run(self, chunks: list[Chunk]) -> Pooled:
        # A position past an encoder's table aborts the process.
        if not all(
            chunk.tokens and chunk.position + len(chunk.tokens) <= self.capacity.context for chunk in chunks
        ):
            raise ValueError("an input is empty or longer than the context")
        self._batch.fill(chunks, self._vocabulary_size)
        run = llama_cpp.llama_decode if self._memory else llama_cpp.llama_encode
        if status := run(self._pointer, self._batch.struct):
            raise RuntimeError(f"llama.cpp returned {status} for a batch: {self._model.take_error()}")
        rows = np.empty((len(chunks), self.width), np.float32)
        for row, chunk in zip(rows, chunks, strict=True):
            pooled = llama_cpp.llama_get_embeddings_seq(self._pointer, chunk.seq_id)
            ctypes.memmove(row.ctypes.data, pooled, row.nbytes)
        return rows


def _replicas(model: Model, capacity: Capacity, threads: int) -> list[Embedder]:
    count, context = min(threads, _MAX_REPLICAS), min(capacity.context, _REPLICA_CONTEXT)
    shares = [(threads + index) // count for index in range(count)] if count > 1 else []
    return [
        Embedder(model, WorkerSettings.model_construct(threads=share, context=context), is_replica=True)
        for share in shares
    ]


def _allocate(model: Model, settings: WorkerSettings, threads: int) -> tuple[Any, Capacity]:
    def attempt(*, can_split: bool) -> tuple[Any, Capacity]:
        capacity = plan_embedding(settings, model.shape, can_split=can_split)
        if pointer := llama_cpp.llama_init_from_model(model.pointer, _params(capacity, threads)):
            return pointer, capacity
        raise StartupError(
            f"llama.cpp cannot hold {capacity.context} tokens ({model.take_error()}): lower --context"
        )

    pointer, capacity = attempt(can_split=model.is_causal)
    # It may be an encoder whose file does not say so.
    if capacity.can_split and not llama_cpp.llama_get_memory(pointer):
        llama_cpp.llama_free(pointer)
        return attempt(can_split=False)
    return pointer, capacity


def _largest_batch(capacity: Capacity) -> int:
    return capacity.batch_tokens if capacity.can_split else max(capacity.batch_tokens, capacity.context)


def _params(capacity: Capacity, threads: int) -> llama_cpp.llama_context_params:
    params = llama_cpp.llama_context_default_params()
    params.embeddings = True
    params.n_seq_max = sequences = capacity.batch_inputs + 1
    # Pooling does not span micro-batches. And mean pooling aborts unless the sequences divide their size.
    params.n_batch = params.n_ubatch = math.ceil(_largest_batch(capacity) / sequences) * sequences
    params.n_ctx = capacity.context + params.n_batch  # An input that is partway, and a batch beside it.
    params.n_threads = params.n_threads_batch = threads
    params.kv_unified = True
    params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO
    params.no_perf = True
    return params
