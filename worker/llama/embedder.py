"""One llama.cpp context, as the pooling engine's backend."""

import ctypes
from typing import Any

import llama_cpp
import numpy as np

from shared.settings import WorkerSettings
from worker.engine.backend import Chunk
from worker.llama import log
from worker.llama.batch import Batch
from worker.llama.model import Model, OutOfMemory, failure
from worker.llama.resources import usable_cores
from worker.llama.segments import segments_of
from worker.plan.capacity import embedding_capacity, embedding_sizes, largest_batch
from worker.pooling.backend import Capacity, Pooled

_PARTS_SEQ_ID = 0
# More replicas would have fewer threads each, so a query would wait longer for a batch to end.
_MAX_REPLICAS = 4
# A longer input keeps all threads busy by itself, and would need its memory once for each replica.
_REPLICA_CONTEXT = 512


class Embedder:
    def __init__(self, model: Model, settings: WorkerSettings, *, is_replica: bool = False) -> None:
        self._model = model
        self.threads = settings.threads or usable_cores()
        self.width = _width(model)
        self._pointer, self.capacity = _allocate(model, settings, self.threads)
        self._memory = llama_cpp.llama_get_memory(self._pointer)
        self._vocabulary_size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model.pointer))
        self._batch = Batch(largest_batch(self.capacity))
        self._segments = segments_of(model)
        self._so_far: Pooled = np.zeros(self.width, np.float32)
        has_replicas = not (is_replica or model.on_gpu or self._memory)
        self.replicas = _replicas(model, self.capacity, self.threads) if has_replicas else []

    def close(self) -> None:
        for replica in self.replicas:
            replica.close()
        llama_cpp.llama_free(self._pointer)

    def warm_up(self) -> None:
        """A GPU takes scratch memory only when it needs it. On a CPU the longest input could take long."""
        longest = largest_batch(self.capacity) if self._model.on_gpu else self.capacity.batch_tokens
        count = min(longest, self.capacity.context)
        try:
            self.embed([[0] * count])
        except RuntimeError as error:
            raise OutOfMemory(f"llama.cpp cannot embed {count} tokens: {error}") from None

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
        if position == 0 or self._model.facts.pooling in ("last", "rank"):
            self._so_far = row
        elif self._model.facts.pooling == "mean":
            self._so_far = self._so_far + (row - self._so_far) * (len(tokens) / (position + len(tokens)))
        return self._so_far

    def _run(self, chunks: list[Chunk]) -> Pooled:
        # A position past an encoder's table aborts the process.
        if not all(
            chunk.tokens and chunk.position + len(chunk.tokens) <= self.capacity.context for chunk in chunks
        ):
            raise ValueError("an input is empty or longer than the context")
        self._batch.fill(chunks, self._vocabulary_size)
        if self._segments:
            input_rows = self._segments.rows([chunk.tokens for chunk in chunks])
            self._batch.struct.token = None
            self._batch.struct.embd = input_rows.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        run = llama_cpp.llama_decode if self._memory else llama_cpp.llama_encode
        with log.transcript() as said:
            if status := run(self._pointer, self._batch.struct):
                raise RuntimeError(f"llama.cpp returned {status} for a batch: {said.cause}")
        rows = np.empty((len(chunks), self.width), np.float32)
        for row, chunk in zip(rows, chunks, strict=True):
            pooled = llama_cpp.llama_get_embeddings_seq(self._pointer, chunk.seq_id)
            ctypes.memmove(row.ctypes.data, pooled, row.nbytes)
        return rows


def _width(model: Model) -> int:
    if model.facts.pooling == "rank":
        return llama_cpp.llama_model_n_cls_out(model.pointer)
    return llama_cpp.llama_model_n_embd_out(model.pointer)


def _replicas(model: Model, capacity: Capacity, threads: int) -> list[Embedder]:
    count, context = min(threads, _MAX_REPLICAS), min(capacity.context, _REPLICA_CONTEXT)
    shares = [(threads + index) // count for index in range(count)] if count > 1 else []
    return [
        Embedder(model, WorkerSettings.model_construct(threads=share, context=context), is_replica=True)
        for share in shares
    ]


def _allocate(model: Model, settings: WorkerSettings, threads: int) -> tuple[Any, Capacity]:
    def attempt(*, can_split: bool) -> tuple[Any, Capacity]:
        capacity = embedding_capacity(model.facts, settings, on_gpu=model.on_gpu, can_split=can_split)
        with log.transcript() as said:
            if pointer := llama_cpp.llama_init_from_model(model.pointer, _params(model, capacity, threads)):
                return pointer, capacity
            raise failure(f"llama.cpp cannot hold {capacity.context} tokens", said)

    pointer, capacity = attempt(can_split=model.facts.is_causal)
    # It may be an encoder whose file does not say so.
    if capacity.can_split and not llama_cpp.llama_get_memory(pointer):
        llama_cpp.llama_free(pointer)
        return attempt(can_split=False)
    return pointer, capacity


def _params(model: Model, capacity: Capacity, threads: int) -> llama_cpp.llama_context_params:
    params = llama_cpp.llama_context_default_params()
    params.embeddings = True
    if model.facts.pooling == "rank":  # Most cross-encoders' files do not say so.
        params.pooling_type = llama_cpp.LLAMA_POOLING_TYPE_RANK
    sizes = embedding_sizes(capacity)
    params.n_seq_max = sizes.sequences
    params.n_batch = params.n_ubatch = sizes.micro_batch
    params.n_ctx = sizes.cells
    params.n_threads = params.n_threads_batch = threads
    params.kv_unified = True
    params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO
    params.no_perf = True
    return params
