"""`llamarelay list` and `llamarelay rm`."""

import json
from datetime import UTC, datetime
from typing import Any

from rich.filesize import decimal

from cli.tables import print_table
from shared.errors import StartupError
from worker import gguf_file
from worker.models import cache
from worker.models.card import quant_of, size_of
from worker.models.pulled import Pulled, list_pulled, remove


def list_models(*, as_json: bool) -> None:
    models = list(map(_describe, list_pulled()))
    if as_json:
        print(json.dumps({"models": models}, indent=2))
    elif not models:
        print("No models yet. `llamarelay pull REPO` fetches one.")
    else:
        rows = [
            [each["name"], each["quant"], decimal(each["size"]), _local(each["last_used"])] for each in models
        ]
        print_table("NAME QUANT", "SIZE USED", rows)


def remove_models(names: list[str]) -> None:
    for name in names:
        removal = remove(name)
        print(f"Removed {name}, which freed {decimal(removal.freed_bytes)}.")
        if removal.kept_bytes:
            print(
                f"{decimal(removal.kept_bytes)} from its repo stay, as another tool may have fetched them. "
                f"`hf cache rm model/{name.partition(':')[0]}` removes the whole repo."
            )


def _describe(model: Pulled) -> dict[str, Any]:
    try:
        gguf_file.digest(model.path)
        quant, size = quant_of(gguf_file.contents(model.path)[0]), size_of(model.path)
    except StartupError:
        quant, size = "damaged", model.path.stat().st_size
    used = cache.last_use(model.path)
    last_used = used and datetime.fromtimestamp(used, UTC).isoformat(timespec="seconds")
    return {"name": model.name, "quant": quant, "size": size, "last_used": last_used, "path": str(model.path)}


def _local(moment: str | None) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}" if moment else "-"
