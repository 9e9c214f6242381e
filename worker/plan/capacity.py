"""What follows from a context, a pool and slots: sequence ids, batch sizes and llama.cpp's parameters."""

import math
from collections.abc import Sequence
from dataclasses import replace

from shared.settings import WorkerSettings
from worker.engine.backend import Capacity
from worker.plan.costs import Sizes
from worker.plan.facts import Device, Facts
from worker.pooling import backend as embedding

_MAX_SEQ_IDS = 255  # llama.cpp's limit, less the scratch sequence.
_CACHED_SEQUENCES = 80
_DRAFT_ROWS = 16
_MAX_MICRO_BATCH = 512
_MAX_DEFAULT_INPUT = 8192  # OpenAI's limit. An encoder's memory grows with its square.


def batch_tokens_on(devices: Sequence[Device]) -> int:
    if not devices:
        return 256  # A CPU is no faster on more, and a step cannot be interrupted.
    # A lent device may be a CPU too, and it cannot show that it is alive while it computes.
    return _MAX_MICRO_BATCH if any(device.endpoint for device in devices) else 2048


def generation_capacity(
    facts: Facts, *, context: int, kv_tokens: int, slots: int, batch_tokens: int
) -> Capacity:
    # Every sequence has a recurrent state or a window of its own to pay for.
    cached = 0 if facts.has_local_state or not facts.can_fork else _CACHED_SEQUENCES
    seq_ids = min(slots + cached, _MAX_SEQ_IDS)
    capacity = Capacity(
        slots=min(slots, seq_ids),
        context=context,
        kv_tokens=kv_tokens,
        seq_ids=seq_ids,
        batch_tokens=batch_tokens,
        batch_outputs=min(max(seq_ids, slots + _DRAFT_ROWS), 256),
        recurrent=facts.is_recurrent,
        can_fork=facts.can_fork,
    )
    return with_window(capacity, facts.window)


def with_window(capacity: Capacity, window: int) -> Capacity:
    # llama.cpp rehearses all micro-batches of a batch first, and a later one can then free cells of a window
    # that an earlier one still needs. The answer would be silently wrong.
    batch_tokens = min(capacity.batch_tokens, _MAX_MICRO_BATCH) if window else capacity.batch_tokens
    return replace(capacity, window=window, batch_tokens=batch_tokens)


def generation_sizes(capacity: Capacity, kv_type: str) -> Sizes:
    sequences = capacity.seq_ids + 1  # And the scratch sequence.
    return Sizes(
        cells=max(capacity.kv_tokens, capacity.batch_tokens),  # llama.cpp cuts a batch to the pool's size.
        sequences=sequences,
        micro_batch=min(capacity.batch_tokens, _MAX_MICRO_BATCH),
        outputs=max(capacity.batch_outputs, sequences),
        kv_type=kv_type,
    )


def embedding_capacity(
    facts: Facts, settings: WorkerSettings, *, on_gpu: bool, can_split: bool
) -> embedding.Capacity:
    """Here --context is only a ceiling, as `serve` may have it for the sake of a chat model."""
    # A CPU is at full speed from about 64 tokens, and attention across a packed batch is quadratic.
    batch_tokens = 2048 if on_gpu else 256 if can_split else 64
    pays_by_the_sequence = facts.has_local_state and can_split
    return embedding.Capacity(
        slots=settings.slots,
        context=min(settings.context or _MAX_DEFAULT_INPUT, facts.trained_context),
        batch_tokens=batch_tokens,
        batch_inputs=16 if pays_by_the_sequence else min(batch_tokens // 4, _MAX_SEQ_IDS),
        can_split=can_split,
    )


def largest_batch(capacity: embedding.Capacity) -> int:
    return capacity.batch_tokens if capacity.can_split else max(capacity.batch_tokens, capacity.context)


def embedding_sizes(capacity: embedding.Capacity) -> Sizes:
    sequences = capacity.batch_inputs + 1
    # Pooling does not span micro-batches. And mean pooling aborts unless the sequences divide their size.
    batch = math.ceil(largest_batch(capacity) / sequences) * sequences
    if not capacity.can_split:  # An encoder attends within its batch, and makes no logits.
        return Sizes(cells=batch, sequences=sequences, micro_batch=batch, outputs=0)
    # An input that is partway, and a batch beside it.
    return Sizes(cells=capacity.context + batch, sequences=sequences, micro_batch=batch, outputs=batch)
