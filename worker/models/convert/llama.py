"""The Llama architecture: its settings and its tensors, as llama.cpp names them."""

from pathlib import Path
from typing import Annotated, Any, Literal

from gguf import GGUFWriter
from pydantic import BaseModel, Field

from worker.models.convert import bpe
from worker.models.convert.output import Layout, Slot
from worker.models.convert.settings import Config, Count, Positive, Unsupported, parse, read_json


class _Rope(BaseModel, extra="forbid"):
    rope_type: Literal["default"] = "default"
    rope_theta: Positive | None = None


class _Config(Config):
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    max_position_embeddings: Count = 2048
    rms_norm_eps: Positive = 1e-6
    rope_theta: Positive = 10_000
    rope_parameters: _Rope = _Rope()  # Where transformers 5 keeps theta and the scaling.
    rope_scaling: _Rope = _Rope()
    tie_word_embeddings: bool = False
    hidden_act: Literal["silu"] = "silu"
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    rope_interleaved: Literal[False] = False
    partial_rotary_factor: Annotated[float, Field(ge=1, le=1)] = 1

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads


def describe(folder: Path, values: dict[str, Any], prefix: str = "model.") -> tuple[GGUFWriter, Layout]:
    """`prefix` begins the names of its tensors, but for the head's."""
    config = parse(_Config, values, "config.json")
    if (
        config.head_size % 2
        or not 0 < config.head_size <= 4096
        or config.num_attention_heads % config.kv_heads
    ):
        raise Unsupported("the sizes of the attention heads in config.json do not fit together")
    writer = GGUFWriter(None, "llama")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(
        config.rope_parameters.rope_theta or config.rope_scaling.rope_theta or config.rope_theta
    )
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    bpe.add_tokenizer(writer, folder, values, config.vocab_size)
    _add_sampling(writer, read_json(folder / "generation_config.json", optional=True))
    return writer, _layout(config, prefix)


def _add_sampling(writer: GGUFWriter, config: dict[str, Any]) -> None:
    for name, key in {"temperature": "temp", "top_p": "top_p", "min_p": "min_p"}.items():
        if isinstance(value := config.get(name), int | float) and 0 <= value < 2**31:
            writer.add_float32(f"general.sampling.{key}", value)
    if isinstance(top_k := config.get("top_k"), int) and -1 <= top_k < 2**31:
        writer.add_int32("general.sampling.top_k", top_k)


def _layout(config: _Config, prefix: str) -> Layout:
    embedding = (config.vocab_size, config.hidden_size)
    slots = [Slot("token_embd.weight", f"{prefix}embed_tokens.weight", embedding)]
    for layer in range(config.num_hidden_layers):
        slots += _layer(config, layer, prefix)
    slots.append(Slot("output_norm.weight", f"{prefix}norm.weight", (config.hidden_size,)))
    if not config.tie_word_embeddings:
        slots.append(Slot("output.weight", "lm_head.weight", embedding))
    return Layout(slots, unused=("rotary_emb.inv_freq", "lm_head.weight"))


def _layer(config: _Config, layer: int, prefix: str) -> list[Slot]:
    def slot(name: str, source: str, *shape: int, row_order: tuple[int, ...] = (0,)) -> Slot:
        return Slot(f"blk.{layer}.{name}.weight", f"{prefix}layers.{layer}.{source}.weight", shape, row_order)

    width, inner, half = config.hidden_size, config.intermediate_size, config.head_size // 2
    queries, keys = config.num_attention_heads * config.head_size, config.kv_heads * config.head_size
    # transformers rotates a head's first half against its second; llama.cpp rotates neighbours.
    interleaved = tuple(row for pair in range(half) for row in (pair, half + pair))
    return [
        slot("attn_norm", "input_layernorm", width),
        slot("attn_q", "self_attn.q_proj", queries, width, row_order=interleaved),
        slot("attn_k", "self_attn.k_proj", keys, width, row_order=interleaved),
        slot("attn_v", "self_attn.v_proj", keys, width),
        slot("attn_output", "self_attn.o_proj", width, queries),
        slot("ffn_norm", "post_attention_layernorm", width),
        slot("ffn_gate", "mlp.gate_proj", inner, width),
        slot("ffn_up", "mlp.up_proj", inner, width),
        slot("ffn_down", "mlp.down_proj", width, inner),
    ]
