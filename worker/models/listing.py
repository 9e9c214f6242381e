"""Choose a model's files, by their names alone, from a folder or a repo."""

import os
import re
from pathlib import Path, PurePosixPath

from shared.errors import StartupError
from worker import gguf_file

SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "model.safetensors.index.json",
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
# What safetensors convert to. The smaller quants are of no use without an importance matrix.
CONVERSIONS = (
    *("F16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_1", "Q5_0", "Q4_K_M", "Q4_K_S", "Q4_1", "Q4_0"),
    *("IQ4_NL", "IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K"),
)
# Q4_K_M is the usual trade of size for quality. After it: its neighbours, then larger before smaller.
_PREFERRED = (
    *("Q4_K_M", "Q4_K", "Q4_K_S", "Q4_K_XL", "MXFP4", "MXFP4_MOE", "IQ4_XS", "Q4_0", "Q4"),
    *("Q5_K_M", "Q5_K_S", "Q5_0", "Q6_K", "Q8_0", "F16", "FP16", "BF16", "F32"),
    *("Q3_K_M", "IQ3_M", "Q2_K", "IQ2_M"),
)
_PREFERRED_PROJECTORS = ("F16", "FP16", "Q8_0", "BF16", "F32")
_QUANT = re.compile(
    r"(?<![A-Z0-9])(?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|BF16|FP?16|FP?32|(?:MX|NV)FP4(?:_MOE)?)(?![A-Z0-9])"
)
# Vision projectors, importance matrices and draft heads are GGUF files too, but no models.
_COMPANION = re.compile(r"mmproj|(^|[._-])imatrix(_\w+)?\.gguf$|^(mtp|eagle3|dflash|dspark)-", re.IGNORECASE)


def is_gguf(file: str) -> bool:
    return file.lower().endswith(".gguf")


def conversion_quant(quant: str | None) -> str:
    return (quant or "Q8_0").upper()


def walk(folder: Path) -> list[str]:
    """A folder's files and those one level down, where repos keep the parts of a split quant."""
    paths = [*folder.iterdir(), *folder.glob("*/*")]
    files = (path.relative_to(folder).as_posix() for path in paths if os.path.isfile(path))
    return sorted(file for file in files if not file.startswith(".") and "/." not in file)


def choose(files: list[str], quant: str | None, place: str) -> list[str]:
    """All the parts of one GGUF, or else the settings and weights of a safetensors model."""
    ggufs = [file for file in files if is_gguf(file) and not _COMPANION.search(PurePosixPath(file).name)]
    if ggufs:
        first = _pick(sorted({gguf_file.part_names(file)[0] for file in ggufs}), quant, place)
        parts = gguf_file.part_names(first)
        if missing := [part for part in parts if part not in files]:
            raise StartupError(f"{place} lacks {missing[0]}, one of the model's {len(parts)} parts.")
        return parts
    weights = [file for file in files if file.endswith(".safetensors") and "/" not in file]
    if not weights:
        raise StartupError(f"{place} holds neither a GGUF model nor safetensors weights.")
    if conversion_quant(quant) not in CONVERSIONS:
        raise StartupError(
            f"{place} has no {quant}: it holds safetensors, which convert to {', '.join(CONVERSIONS)}."
        )
    return [file for file in SETTINGS_FILES if file in files] + weights


def with_projector(chosen: list[str], files: list[str]) -> list[str]:
    """All that is downloaded for the chosen files of one model."""
    projector = projector_for(chosen[0], files) if is_gguf(chosen[0]) else None
    return [*chosen, projector] if projector else chosen


def projector_for(model: str, files: list[str]) -> str | None:
    """The vision projector of one GGUF among these files. Where the names leave a doubt, it has none."""
    ggufs = [file for file in files if is_gguf(file)]
    found = [file for file in ggufs if "mmproj" in PurePosixPath(file).name.lower()]
    folder = PurePosixPath(model).parent
    if beside := [file for file in found if PurePosixPath(file).parent == folder]:
        found = beside
        ggufs = [file for file in ggufs if PurePosixPath(file).parent == folder or folder.name == ""]
    else:
        found = [file for file in found if "/" not in file]
    models = {_family(file) for file in ggufs if not _COMPANION.search(PurePosixPath(file).name)}
    if len(models) > 1 or len(set(map(_family, found))) > 1:
        named = [file for file in found if _family(file).replace("MMPROJ", "") == _family(model)]
        found = named or (found if len(models) == 1 else [])
    ranks = {quant: rank for rank, quant in enumerate(_PREFERRED_PROJECTORS)}
    return min(found, key=lambda file: (ranks.get(_quant(file), len(ranks)), file), default=None)


def quants_in(file: str) -> list[str]:
    """The quants by which this file may have been asked for."""
    found = _QUANT.findall(file.upper())
    return [*found, *(quant.removeprefix("UD-") for quant in found)]


def _pick(models: list[str], quant: str | None, place: str) -> str:
    matches = _named(models, quant) if quant else _default(models)
    if len(matches) == 1:
        return matches[0]
    if quant and not matches:
        raise StartupError(f"{place} has no {quant}. It has: {_labels(models)}.")
    raise StartupError(f"{place} holds several models. Add a colon and one of: {_labels(matches or models)}.")


def _named(models: list[str], wanted: str) -> list[str]:
    """Match by path, name or quant, and last by quant without Unsloth's prefix for dynamic quants."""
    wanted = wanted.upper()
    for spellings in (
        lambda model: (model, PurePosixPath(model).name, gguf_file.stem(model)),
        lambda model: (_quant(model),),
        lambda model: (_quant(model).removeprefix("UD-"),),
    ):
        if matches := [model for model in models if wanted in map(str.upper, spellings(model))]:
            return _without_split_copies(matches)
    return []


def _default(models: list[str]) -> list[str]:
    if len({_family(model) for model in models}) > 1:
        return models
    for quant in _PREFERRED:
        if matches := _named(models, quant):
            return matches
    return _without_split_copies(models)


def _without_split_copies(models: list[str]) -> list[str]:
    """Some repos offer one model both whole and in parts."""
    whole = [model for model in models if len(gguf_file.part_names(model)) == 1]
    stems = {gguf_file.stem(model) for model in whole}
    return [model for model in models if model in whole or gguf_file.stem(model) not in stems]


def _quant(model: str) -> str:
    found = _QUANT.findall(gguf_file.stem(model).upper()) or _QUANT.findall(model.upper())
    return str(found[-1]) if found else ""


def _family(model: str) -> str:
    """What is left of a name without its quant: the same for all quants of one model."""
    return re.sub(r"[\W_]", "", _QUANT.sub("", gguf_file.stem(model).upper()))


def _labels(models: list[str]) -> str:
    """The shortest text that picks each model."""
    models = _without_split_copies(models)
    return ", ".join(
        next(
            label
            for label in (_quant(m), gguf_file.stem(m), m)
            if label == m or (label and _named(models, label) == [m])
        )
        for m in models
    )
