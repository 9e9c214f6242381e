"""The workers of a chaos run. They serve one name, and differ in weights, template, memory and context."""

from pathlib import Path

import gguf

from benchmarks.stand_ins import Size, write_stand_in
from tests.support.chat import SCRIPTED
from tests.support.needs import MODEL
from tests.support.vocabulary import CHATML
from worker.models import fetch

_TINY = Size(width=128, window_divisor=8)
_LARGE, _SMALL = 2048, 512


def variants(folder: Path, model: str | None, *, stand_ins: bool) -> list[list[dict]]:
    """The options of each worker, grouped by those that can share an answer.

    The pools and the RAM tiers are small, so that prompts reach the disk, which all workers share.
    """
    common = {"name": SCRIPTED, "slots": 8, "threads": 1, "context": _LARGE, "kv_tokens": 2 * _LARGE}
    common |= {"cache_dir": folder / "prompts", "cache_disk_mb": 200}
    if model:
        groups = [[{"model": model}, {"model": model}, {"model": model, "context": _SMALL}]]
        common |= {"cache_ram_mb": 50}
    elif stand_ins:
        window, recurrent = (_stand_in(folder, name) for name in ("gemma3", "qwen35"))
        groups = [[{"model": window}, {"model": window, "context": _SMALL}], [{"model": recurrent}] * 2]
        common |= {"cache_ram_mb": 20}
    else:
        template = folder / "other.jinja"
        template.write_text("Be brief. " + CHATML)
        first = [{"memory": "plain"}, {"memory": "window"}, {"memory": "recurrent", "context": _SMALL}]
        groups = [first, [{"memory": "recurrent", "digest": "other", "chat_template": template}]]
        common |= {"cache_ram_mb": 0.2, "step_s": 0.002}
    return [[common | worker for worker in group] for group in groups]


def _stand_in(folder: Path, architecture: str) -> Path:
    path = folder / f"{architecture}.gguf"
    write_stand_in(path, architecture, _TINY, gguf.GGUFReader(fetch(MODEL).path))
    return path
