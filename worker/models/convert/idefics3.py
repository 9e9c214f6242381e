"""Idefics3, the architecture of SmolVLM: a Llama, and as its projector a SigLIP encoder with one matrix."""

from pathlib import Path
from typing import Annotated, Any, Literal

from gguf import GGUFWriter
from pydantic import BaseModel, Field

from worker.models.convert import llama
from worker.models.convert.output import Layout, Slot, with_bias
from worker.models.convert.settings import Count, Positive, Unsupported, parse, read_json

_TEXT, _VISION, _CONNECTOR = "model.text_model.", "model.vision_model.", "model.connector."
_Colour = tuple[float, float, float]


class _Text(BaseModel, extra="allow"):
    model_type: Literal["llama"] = "llama"
    qk_layer_norms: Literal[False] = False
    use_resampler: Literal[False] = False
    hidden_size: Count


class _Vision(BaseModel):
    hidden_size: Count = 1152
    intermediate_size: Count = 3072
    num_hidden_layers: Annotated[int, Field(gt=0, le=512)] = 12
    num_attention_heads: Count = 16
    image_size: Count = 224
    patch_size: Count = 32
    layer_norm_eps: Positive = 1e-6
    num_channels: Literal[3] = 3
    hidden_act: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"


class _Config(BaseModel):
    text_config: _Text
    vision_config: _Vision
    scale_factor: Count = 2
    tie_word_embeddings: bool = False


class _Edge(BaseModel):
    longest_edge: Count


class _Preprocessor(BaseModel):
    image_mean: _Colour
    image_std: _Colour
    size: _Edge
    do_image_splitting: Literal[True] = True
    do_normalize: Literal[True] = True
    do_rescale: Literal[True] = True


def describe(folder: Path, values: dict[str, Any]) -> tuple[GGUFWriter, Layout]:
    config = parse(_Config, values, "config.json")
    text = values["text_config"] | {"tie_word_embeddings": config.tie_word_embeddings}
    writer, layout = llama.describe(folder, text, prefix=_TEXT)
    return writer, Layout(layout.slots, layout.unused, elsewhere=(_VISION, _CONNECTOR))


def describe_projector(folder: Path, values: dict[str, Any]) -> tuple[GGUFWriter, Layout]:
    config, file = parse(_Config, values, "config.json"), "preprocessor_config.json"
    vision, preprocessor = config.vision_config, parse(_Preprocessor, read_json(folder / file), file)
    if vision.image_size % (vision.patch_size * config.scale_factor) or (
        vision.hidden_size % vision.num_attention_heads
    ):
        raise Unsupported("the sizes of the vision encoder in config.json do not fit together")
    writer = GGUFWriter(None, "clip")
    writer.add_type("mmproj")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_projection_dim(config.text_config.hidden_size)
    writer.add_vision_projector_scale_factor(config.scale_factor)
    writer.add_vision_image_size(vision.image_size)
    writer.add_vision_patch_size(vision.patch_size)
    writer.add_vision_embedding_length(vision.hidden_size)
    writer.add_vision_feed_forward_length(vision.intermediate_size)
    writer.add_vision_block_count(vision.num_hidden_layers)
    writer.add_vision_head_count(vision.num_attention_heads)
    writer.add_vision_attention_layernorm_eps(vision.layer_norm_eps)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(list(preprocessor.image_mean))
    writer.add_vision_image_std(list(preprocessor.image_std))
    writer.add_vision_preproc_image_size(preprocessor.size.longest_edge)
    return writer, Layout(_slots(config), unused=(), elsewhere=(_TEXT, "lm_head."))


def _slots(config: _Config) -> list[Slot]:
    def vision_slots(name: str, source: str, *shape: int, exact: bool = False) -> list[Slot]:
        return with_bias(f"v.{name}", _VISION + source, *shape, exact=exact)

    vision = config.vision_config
    width, inner, patch = vision.hidden_size, vision.intermediate_size, vision.patch_size
    positions = ((vision.image_size // patch) ** 2, width)
    slots = vision_slots("patch_embd", "embeddings.patch_embedding", width, 3, patch, patch, exact=True)
    slots.append(
        Slot(
            "v.position_embd.weight", f"{_VISION}embeddings.position_embedding.weight", positions, exact=True
        )
    )
    for layer in range(vision.num_hidden_layers):
        block, source = f"blk.{layer}", f"encoder.layers.{layer}"
        for name in ("q", "k", "v", "out"):
            slots += vision_slots(f"{block}.attn_{name}", f"{source}.self_attn.{name}_proj", width, width)
        slots += vision_slots(f"{block}.ln1", f"{source}.layer_norm1", width)
        slots += vision_slots(f"{block}.ln2", f"{source}.layer_norm2", width)
        slots += vision_slots(f"{block}.ffn_up", f"{source}.mlp.fc1", inner, width)
        slots += vision_slots(f"{block}.ffn_down", f"{source}.mlp.fc2", width, inner)
    slots += vision_slots("post_ln", "post_layernorm", width)
    projection = (config.text_config.hidden_size, width * config.scale_factor**2)
    return [*slots, Slot("mm.model.fc.weight", f"{_CONNECTOR}modality_projection.proj.weight", projection)]
