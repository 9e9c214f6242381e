"""Loads a model's projector."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker import gguf_file
from worker.llama import ggml
from worker.llama.context import Context
from worker.llama.model import Model
from worker.plan.capacity import generation_sizes
from worker.plan.facts import Device
from worker.serving.sight import LARGE, Sight


@contextmanager
def open_sight(
    path: Path, model: Model, context: Context, device: Device | None, settings: WorkerSettings
) -> Iterator[Sight]:
    try:  # Imported late, so that a llama.cpp without mtmd still serves text.
        from worker.llama.projector import Projector
    except FileNotFoundError:
        raise StartupError(
            f"{ggml.lacks('mtmd, which encodes pictures', '-DLLAVA_BUILD=ON')}. Or give --mmproj none"
        ) from None
    digest = gguf_file.digest(path, is_projector=True)
    threads, max_tokens = context.threads, settings.image_tokens
    micro_batch = generation_sizes(context.capacity, settings.kv_type).micro_batch
    projector = Projector(path, model, device, threads, max_tokens)
    if any(not tile.is_causal and tile.length > micro_batch for tile in projector.cut(LARGE).tiles):
        # Such a model may also enlarge a small picture, so only mtmd's own limit makes it fit.
        projector.close()
        max_tokens = micro_batch
        projector = Projector(path, model, device, threads, max_tokens)
    with closing(projector):
        yield Sight(projector, digest, max_tokens, micro_batch)
