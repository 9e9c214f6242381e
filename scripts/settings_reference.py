"""Writes docs/settings.md from shared/settings.py. `make settings` runs it, and a test compares the two."""

from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings

from cli.options import flag, variable
from shared.settings import (
    ApiSettings,
    BatchSettings,
    ClientSettings,
    DeviceSettings,
    HardwareSettings,
    LibrarySettings,
    LogSettings,
    PullSettings,
    RedisSettings,
    ServerChoice,
    ServeSettings,
    Settings,
    StatusSettings,
    WorkerSettings,
)

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"

_HEAD = f"""<!-- Generated from shared/settings.py by `make settings`. -->
# Settings

Every setting is an option and a variable, and the option wins. An empty variable counts as unset.
A repeatable option's variable holds its items separated by commas. `serve` takes those of `api` and `worker`,
and `doctor` those of `worker`.

The `MODEL` argument of `serve`, `worker`, `doctor` and `pull` can come from `{variable("model")}`.
Its forms and the `HF_*` variables are in [models.md](models.md), and the `OTEL_*` variables in
[monitoring.md](monitoring.md#traces).
"""
_SECTIONS: dict[str, type[BaseSettings]] = {
    "`api`, `worker`, `status` and `keys`": RedisSettings,
    "`api` and `worker`": Settings,
    "`api`, `worker` and `device`": LogSettings,
    "`api`": ApiSettings,
    "`worker`": WorkerSettings,
    "a [library](library.md)": LibrarySettings,
    "`api` and a library": PullSettings,
    "`worker` and `device`": HardwareSettings,
    "`serve`": ServeSettings,
    "`device`": DeviceSettings,
    "`batch`": BatchSettings,
    "`chat` and `batch`": ClientSettings,
    "`status` and `keys`": ServerChoice,
    "`status`": StatusSettings,
}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def render() -> str:
    lines = [_HEAD]
    for title, settings in _SECTIONS.items():
        lines += [f"## For {title}\n", "| Option and variable | Default | Meaning |", "|---|---|---|"]
        lines += [_row(name, settings.model_fields[name]) for name in settings.__annotations__]
        lines.append("")
    return "\n".join(lines)


def _row(name: str, field: FieldInfo) -> str:
    meaning, _, worded_default = (field.description or "").partition(" Default: ")
    default = worded_default.rstrip(".") if field.default in (None, []) else f"`{field.default}`"
    meaning = f"{meaning} {_allowed(field)}".strip().replace("*", r"\*").replace("|", r"\|")
    return f"| `{flag(name)}`<br>`{variable(name)}` | {default or 'none'} | {meaning} |"


def _allowed(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return f"One of {', '.join(f'`{value}`' for value in get_args(field.annotation))}."
    bounds = [
        f"{words} {getattr(rule, kind)}"
        for rule in field.metadata
        for kind, words in _BOUNDS.items()
        if hasattr(rule, kind)
    ]
    return f"{', '.join(bounds).capitalize()}." if bounds else ""


if __name__ == "__main__":
    PAGE.write_text(render())
