"""Safetensors to a GGUF. What is not known to convert exactly is refused."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gguf import GGUFWriter

from shared.errors import StartupError
from worker.llama.quantize import quantize
from worker.models import cache
from worker.models.convert import bert, idefics3, llama, weights
from worker.models.convert.output import Layout, write
from worker.models.convert.settings import Unsupported, read_json

# An architecture is a module that fills in the GGUF's metadata and lays out its tensors.
_ARCHITECTURES = {
    "LlamaForCausalLM": llama.describe,
    "BertModel": bert.describe,
    "BertForSequenceClassification": bert.describe_cross_encoder,
    "Idefics3ForConditionalGeneration": idefics3.describe,
}
_PROJECTORS = {"Idefics3ForConditionalGeneration": idefics3.describe_projector}


def check(folder: Path, name: str) -> list[str]:
    """Check the settings and the tokenizer, which needs no weights, and list the weights' files."""
    with _refusing(name):
        _describe(folder)
        _describe_projector(folder)
        return weights.file_names(folder)


def to_gguf(folder: Path, target: Path, name: str, quant: str) -> None:
    with _refusing(name):
        writer, layout = _describe(folder)
        tensors = weights.index(folder)
        if projector := _describe_projector(folder):  # First, so that no model is ever there without it.
            projector_quant = "F16" if quant == "F16" else "Q8_0"
            with cache.replacing(cache.projector_beside(target)) as partial:
                write(*projector, tensors, partial, f"the projector of {name}", projector_quant)
        with cache.replacing(target) as partial:
            if quant in ("F16", "Q8_0"):
                write(writer, layout, tensors, partial, name, quant)
                return
            unrounded = partial.with_suffix(".f16")
            try:
                write(writer, layout, tensors, unrounded, name, "F16")
                cache.require_space(target.parent, unrounded.stat().st_size // 2, name)
                print(f"Quantizing {name} to {quant}", file=sys.stderr)
                quantize(unrounded, partial, quant)
            finally:
                unrounded.unlink(missing_ok=True)


def _describe(folder: Path) -> tuple[GGUFWriter, Layout]:
    config = read_json(folder / "config.json")
    found = config.get("architectures") or config.get("model_type")
    describe = next((describe for name, describe in _ARCHITECTURES.items() if found == [name]), None)
    if describe is None and config.get("model_type") == "bert":
        raise Unsupported(
            f"its architecture is {found}, whose head is for another task than embedding or reranking",
            advice="Use an embedding model, such as sentence-transformers/all-MiniLM-L6-v2",
        )
    if describe is None:
        raise Unsupported(f"its architecture is {found}, and only {', '.join(_ARCHITECTURES)} convert")
    if config.get("quantization_config") or config.get("quantization"):
        raise Unsupported("its weights are already quantized")
    if config.get("auto_map"):
        raise Unsupported("it brings code of its own (auto_map in config.json)")
    return describe(folder, config)


def _describe_projector(folder: Path) -> tuple[GGUFWriter, Layout] | None:
    """For a model that `_describe` has taken."""
    config = read_json(folder / "config.json")
    describe = _PROJECTORS.get(config["architectures"][0])
    return describe(folder, config) if describe else None


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        raise StartupError(f"Cannot convert {name}: {error}. {error.advice}.") from error
