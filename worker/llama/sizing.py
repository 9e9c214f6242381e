"""How large a context and KV pool to ask for."""

from dataclasses import dataclass

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker.embedding import backend as embedding
from worker.engine.backend import Capacity

_MAX_DEFAULT_CONTEXT = 32768
_LEAST_DEFAULT_CONTEXT = 2048
_MAX_SEQ_IDS = 255  # llama.cpp's limit, less the scratch sequence.
_CACHED_SEQUENCES = 80
_DRAFT_ROWS = 16
# Beyond one context, the pool is only a cache and headroom. llama.cpp fills all of it at the start.
_SPARE_TOKENS_PER_SLOT = 1024
_SPARE_BYTES = 2 << 30
_MAX_DEFAULT_INPUT = 8192  # OpenAI's limit. An encoder's memory grows with its square.


@dataclass(frozen=True)
class Shape:
    trained_context: int
    kv_bytes_per_token: int
    on_gpu: bool
    window: int = 0
    recurrent: bool = False
    can_fork: bool = True

    @property
    def has_local_state(self) -> bool:
        return self.recurrent or self.window > 0


def plan_capacity(settings: WorkerSettings, shape: Shape, kv_budget_bytes: int) -> Capacity:
    if settings.context and settings.context > shape.trained_context:
        raise StartupError(
            f"--context {settings.context} is more than the {shape.trained_context} tokens of this model"
        )
    affordable = max(kv_budget_bytes // shape.kv_bytes_per_token, _LEAST_DEFAULT_CONTEXT)
    context = settings.context or min(
        shape.trained_context, _MAX_DEFAULT_CONTEXT, settings.kv_tokens or affordable // 256 * 256
    )
    spare = min(settings.slots * _SPARE_TOKENS_PER_SLOT, _SPARE_BYTES // shape.kv_bytes_per_token, affordable)
    kv_tokens = settings.kv_tokens or max(context, spare // 256 * 256)
    if kv_tokens < context:
        raise StartupError(f"--kv-tokens {kv_tokens} must hold one --context of {context} tokens")
    # Every sequence has a recurrent state or a window of its own to pay for.
    cached = 0 if shape.has_local_state or not shape.can_fork else _CACHED_SEQUENCES
    seq_ids = min(settings.slots + cached, _MAX_SEQ_IDS)
    return Capacity(
        slots=min(settings.slots, seq_ids),
        context=context,
        kv_tokens=kv_tokens,
        seq_ids=seq_ids,
        # A CPU is no faster on more, and a step cannot be interrupted.
        batch_tokens=2048 if shape.on_gpu else 256,
        batch_outputs=min(max(seq_ids, settings.slots + _DRAFT_ROWS), 256),
        window=shape.window,
        recurrent=shape.recurrent,
        can_fork=shape.can_fork,
    )


def plan_embedding(settings: WorkerSettings, shape: Shape, *, can_split: bool) -> embedding.Capacity:
    """Here --context is only a ceiling, as `serve` may have it for the sake of a chat model."""
    # A CPU is at full speed from about 64 tokens, and attention across a packed batch is quadratic.
    batch_tokens = 2048 if shape.on_gpu else 256 if can_split else 64
    return embedding.Capacity(
        slots=settings.slots,
        context=min(settings.context or _MAX_DEFAULT_INPUT, shape.trained_context),
        batch_tokens=batch_tokens,
        # Every sequence has a recurrent state or a window of its own to pay for.
        batch_inputs=min(batch_tokens // 4, _MAX_SEQ_IDS)
        if not (shape.has_local_state and can_split)
        else 16,
        can_split=can_split,
    )
