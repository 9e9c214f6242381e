"""What sentence-transformers does to a text before the model, and to the tokens' vectors after it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gguf import PoolingType
from pydantic import BaseModel

from worker.models.convert.settings import Unsupported, parse, read_json, read_value

_POOLING_FILE = "1_Pooling/config.json"
_POOLINGS = {
    "mean": PoolingType.MEAN,
    "mean_tokens": PoolingType.MEAN,
    "cls": PoolingType.CLS,
    "cls_token": PoolingType.CLS,
}


@dataclass(frozen=True)
class Pipeline:
    pooling: PoolingType
    lowercases: bool  # Before the tokenizer sees the text.


class _Module(BaseModel):
    type: str
    path: str = ""

    @property
    def name(self) -> str:
        """The class name, without sentence-transformers' module path, which varies by version."""
        return self.type.rpartition(".")[2] if self.type.startswith("sentence_transformers.") else self.type


class _Modules(BaseModel):
    modules: list[_Module]


class _Pooling(BaseModel, extra="allow"):
    """Older versions write a flag for each mode, such as pooling_mode_mean_tokens."""

    pooling_mode: str | list[str] = []
    include_prompt: Literal[True] = True

    @property
    def modes(self) -> list[str]:
        named = [self.pooling_mode] if isinstance(self.pooling_mode, str) else self.pooling_mode
        flags = [
            key for key, on in (self.model_extra or {}).items() if on and key.startswith("pooling_mode_")
        ]
        return named or [flag.removeprefix("pooling_mode_") for flag in flags]


class _Text(BaseModel):
    do_lower_case: bool = False


class _Prompts(BaseModel):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None


def read(folder: Path) -> Pipeline:
    _check_modules(folder)
    file = "config_sentence_transformers.json"
    prompts = parse(_Prompts, read_json(folder / file, optional=True), file)
    if prompts.default_prompt_name and prompts.prompts.get(prompts.default_prompt_name):
        raise Unsupported(f"it puts a prompt before every text (default_prompt_name in {file})")
    file = "sentence_bert_config.json"
    text = parse(_Text, read_json(folder / file, optional=True), file)
    return Pipeline(_pooling(folder), text.do_lower_case)


def _check_modules(folder: Path) -> None:
    if not (folder / "modules.json").exists():
        raise Unsupported(
            "it has no modules.json to say how its vectors are pooled",
            advice="Use a model that sentence-transformers has saved",
        )
    modules = parse(_Modules, {"modules": read_value(folder / "modules.json")}, "modules.json").modules
    names = [module.name for module in modules]
    # Vectors are served normalised, with or without a Normalize module.
    if names not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise Unsupported(f"its modules are {names}, and only Transformer, Pooling and Normalize convert")
    if (paths := [module.path for module in modules[:2]]) != ["", "1_Pooling"]:
        raise Unsupported(f"its modules lie in {paths}, not in its own folder and 1_Pooling")


def _pooling(folder: Path) -> PoolingType:
    if not (folder / _POOLING_FILE).exists():
        raise Unsupported(f"it has no {_POOLING_FILE}")
    modes = parse(_Pooling, read_json(folder / _POOLING_FILE), _POOLING_FILE).modes
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        raise Unsupported(f"it pools by {modes}, and only the mean or the CLS token alone converts")
    return _POOLINGS[modes[0]]
