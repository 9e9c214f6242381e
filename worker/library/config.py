"""Reads the config file. Each mistake is one line that names its key."""

import difflib
import json
import math
import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from shared.errors import StartupError
from shared.protocol.names import HUB_NAME, untagged
from shared.protocol.offer import Defaults
from shared.settings import Settings, WorkerSettings
from worker.formats.detect.known import FAMILIES
from worker.models.projector import NO_PROJECTOR

Table = dict[str, Any]
M = TypeVar("M", bound=BaseModel)

_OF_THE_PROCESS = {*Settings.model_fields, "health_file", "name", "alias"} - {"log_level", "log_format"}
_OPTIONS = [name for name in WorkerSettings.model_fields if name not in _OF_THE_PROCESS]
_PATHS = ("chat_template", "cache_dir")
_OLLAMAS_KEYS = {
    "from": "source",
    "keep_alive": "idle_unload",
    "num_ctx": "context",
    "num_gpu": "gpu_layers",
    "num_parallel": "slots",
    "num_predict": "max_tokens",
    "num_thread": "threads",
    "repeat_penalty": "repetition_penalty",
    "think": "reasoning_effort",
}
_USABLE_NAME = re.compile(r"\S[^\x00-\x1f]{0,511}(?<!\s)")


class _Preset(BaseModel, strict=True):
    system: str = ""
    defaults: Defaults = Defaults()


class _Model(_Preset):
    source: str = Field(min_length=1)
    aliases: Annotated[list[str], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)] = []


class Limits(BaseModel, strict=True, allow_inf_nan=False):
    max_loaded: int | None = Field(None, ge=1)
    idle_unload: float = 300
    """Below 0 is never."""


class _Top(_Preset, Limits):
    offer_pulled: bool | None = None
    models: dict[str, Table] = {}


@dataclass(frozen=True)
class ModelConfig:
    name: str
    source: str
    settings: WorkerSettings
    own_options: frozenset[str] = frozenset()
    """The options that were set for this model, and not for all."""
    aliases: list[str] = field(default_factory=list)
    system: str = ""
    defaults: Defaults = field(default_factory=Defaults)


@dataclass(frozen=True)
class Config:
    limits: Limits
    models: dict[str, ModelConfig]
    common: ModelConfig
    """For a model that has no table."""
    offer_pulled: bool


def parse_config(data: bytes, path: Path, given: WorkerSettings) -> Config:
    """An option comes from the model's table, or else from `given`, or else from the top of the file."""
    try:
        return _config(tomllib.loads(data.decode("utf-8-sig")), path.absolute().parent, given)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise StartupError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8") from None
    except (tomllib.TOMLDecodeError, StartupError) as error:
        raise StartupError(f"{path}: {error}") from None


def _config(table: Table, folder: Path, given: WorkerSettings) -> Config:
    top, options = _split(table, _Top, "", folder)
    _validated(WorkerSettings, options, "")
    options |= given.model_dump(
        include=set(WorkerSettings.model_fields) - {"health_file"}, exclude_unset=True
    )
    settings = _validated(WorkerSettings, options, "")
    common = ModelConfig("", "", settings, system=top.system, defaults=top.defaults)
    models = {name: _model(name, each, folder, common) for name, each in top.models.items()}
    _check_aliases(models)
    limits = Limits(max_loaded=top.max_loaded, idle_unload=top.idle_unload)
    return Config(limits, models, common, not models if top.offer_pulled is None else top.offer_pulled)


def _model(name: str, table: Table, folder: Path, common: ModelConfig) -> ModelConfig:
    where = f"models.{_quoted(name)}."
    if not _USABLE_NAME.fullmatch(name):
        raise StartupError(
            f"{where[:-1]}: a name has 1 to 512 characters on one line, and no space at its ends"
        )
    if nested := [key for key, value in table.items() if isinstance(value, dict) and "source" in value]:
        raise StartupError(
            f'{where}{nested[0]}: a name with a dot needs quotes: [models."{name}.{nested[0]}"]'
        )
    own, options = _split({"source": name, **table} if "/" in name else table, _Model, where, folder)
    shared = common.settings.model_dump(exclude_unset=True)
    return ModelConfig(
        name=name,
        source=_source(own.source, folder, f"{where}source"),
        settings=_validated(WorkerSettings, shared | options, where),
        own_options=frozenset(options),
        aliases=own.aliases,
        system=own.system if "system" in own.model_fields_set else common.system,
        defaults=common.defaults.model_copy(update=own.defaults.model_dump(exclude_unset=True)),
    )


def _split(table: Table, kind: type[M], where: str, folder: Path) -> tuple[M, Table]:
    """A table's own keys, and its worker options."""
    table = _known(table, [*kind.model_fields, *_OPTIONS], where)
    options = {key: table.pop(key) for key in _OPTIONS if key in table}
    for key, value in options.items():
        if isinstance(value, bool) and WorkerSettings.model_fields[key].annotation is not bool:
            raise StartupError(f"{where}{key}: should not be true or false")
        if isinstance(value, float) and not math.isfinite(value):
            raise StartupError(f"{where}{key}: should be a finite number")
        if key in _PATHS and isinstance(value, str):
            options[key] = folder / os.path.expanduser(value)
        if key == "draft_model" and isinstance(value, str):
            options[key] = _source(value, folder, f"{where}{key}")
        if key == "mmproj" and isinstance(value, str) and value != NO_PROJECTOR:
            options[key] = str(folder / os.path.expanduser(value))
        if key == "family" and value not in (names := [family.name for family in FAMILIES]):
            raise StartupError(f"{where}family: should be one of {', '.join(names)}")
    if "defaults" in table:
        if not isinstance(table["defaults"], dict):
            raise StartupError(f"{where}defaults: should be a table, such as {{ temperature = 0.6 }}")
        defaults = _known(table["defaults"], Defaults.model_fields, f"{where}defaults.")
        table["defaults"] = _validated(Defaults, defaults, f"{where}defaults.", strict=True)
    return _validated(kind, table, where), options


def _known(table: Table, keys: Iterable[str], where: str) -> Table:
    """Keys may be spelled with dashes, as on the command line."""
    result: Table = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        if key in result:
            raise StartupError(f"{where}{written}: is set twice")
        if key not in keys:
            raise StartupError(f"{where}{_quoted(written)}: {_why_unknown(key, keys, where)}")
        result[key] = value
    return result


def _why_unknown(key: str, keys: Iterable[str], where: str) -> str:
    if ours := _OLLAMAS_KEYS.get(key.lower()):
        return f"is called {ours} here" + ("" if ours in keys else f", and {_why_unknown(ours, keys, where)}")
    if where.endswith("defaults.") and key in (*_OPTIONS, *_Model.model_fields):
        return "belongs beside defaults, not in it, and above any [defaults] table"
    if where and key in _Top.model_fields:
        return "belongs at the top of the file, above the first [table]"
    if key in _Model.model_fields:
        return "belongs in a model's table, under [models.NAME]"
    if key in Defaults.model_fields:
        return f"belongs in defaults, as in defaults = {{ {key} = ... }}"
    if key in _OF_THE_PROCESS - {"name", "alias"}:
        return "is for the command line or a variable, as it cannot change while the worker runs"
    close = difflib.get_close_matches(key.lower(), keys, 1)
    return f"no such key. Did you mean {close[0]}?" if close else f"no such key. These are: {', '.join(keys)}"


def _validated(kind: type[M], values: Table, where: str, *, strict: bool = False) -> M:
    try:
        return kind.model_validate(values, strict=True) if strict else kind(**values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"] if isinstance(part, str))
        raise StartupError(f"{where}{key}: {first['msg'].removeprefix('Value error, ')}") from None


def _source(source: str, folder: Path, where: str) -> str:
    """A path counts from the file's folder. One that cannot be taken for anything else need not exist yet."""
    path = folder / os.path.expanduser(source)
    is_path = source.startswith((".", "~", "/")) or source.partition(":")[0].lower().endswith(".gguf")
    if is_path or os.path.exists(path) or os.path.isdir(str(path).rpartition(":")[0]):
        return str(path)
    if not HUB_NAME.fullmatch(untagged(source).partition(":")[0]):
        raise StartupError(
            f"{where}: {source!r} is no file or folder in {folder}, "
            "nor a Hugging Face repo such as Qwen/Qwen3-4B-GGUF:Q4_K_M"
        )
    return source


def _check_aliases(models: dict[str, ModelConfig]) -> None:
    """Two models may share a wildcard, since one may chat and the other embed."""
    taken = {name: name for name in models}
    for model in models.values():
        for alias in model.aliases:
            where = f"models.{_quoted(model.name)}.aliases"
            if not _USABLE_NAME.fullmatch(alias) or "," in alias:
                raise StartupError(f'{where}: {alias!r} is not one name. Write a list: ["one", "two"]')
            if "*" not in alias and taken.setdefault(alias, model.name) != model.name:
                raise StartupError(f"{where}: {alias!r} already stands for the model {taken[alias]!r}")


def _quoted(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key)
