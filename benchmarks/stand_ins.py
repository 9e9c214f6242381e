"""Small models of today's architectures, with random weights.

python -m benchmarks.stand_ins MODEL FOLDER    # borrows MODEL's tokenizer and template

They talk nonsense, but llama.cpp gives them the same kinds of memory as the real ones, so caching, sharing
and batching behave alike. They are right for speed and for warm-against-cold checks, and for nothing else.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from worker.models import fetch

_HEAD = 64

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Size:
    width: int = 512
    layers: int = 12
    window_divisor: int = 1

    @property
    def heads(self) -> int:
        return self.width // _HEAD

    @property
    def kv_heads(self) -> int:
        return max(self.heads // 4, 1)


def _attention(size: Size) -> Shapes:
    square, narrow = (size.width, size.width), (size.kv_heads * _HEAD, size.width)
    return {
        "attn_q.weight": square,
        "attn_output.weight": square,
        "attn_k.weight": narrow,
        "attn_v.weight": narrow,
    }


def _dense(size: Size) -> Shapes:
    up = (3 * size.width, size.width)
    return {"ffn_gate.weight": up, "ffn_up.weight": up, "ffn_down.weight": up[::-1]}


def _norms(width: int, *names: str) -> Shapes:
    return {f"{name}_norm.weight": (width,) for name in names}


def _llama(writer: gguf.GGUFWriter, size: Size) -> list[Shapes]:
    return [_attention(size) | _dense(size) | _norms(size.width, "attn", "ffn")]


def _gemma3(writer: gguf.GGUFWriter, size: Size) -> list[Shapes]:
    """Five layers in six see only a window of 512 tokens."""
    writer.add_sliding_window(512 // size.window_divisor)
    norms = _norms(size.width, "attn", "post_attention", "ffn", "post_ffw") | _norms(
        _HEAD, "attn_q", "attn_k"
    )
    return [_attention(size) | _dense(size) | norms]


def _gpt_oss(writer: gguf.GGUFWriter, size: Size) -> list[Shapes]:
    """Experts, attention sinks, and a window of 128 tokens in every other layer."""
    experts, width = 8, size.width
    writer.add_sliding_window(128 // size.window_divisor)
    writer.add_expert_count(experts)
    writer.add_expert_used_count(2)
    writer.add_expert_feed_forward_length(width)
    layer = _attention(size) | _norms(width, "attn", "post_attention")
    layer |= {"attn_sinks.weight": (size.heads,), "attn_output.bias": (width,)}
    layer |= {"ffn_gate_inp.weight": (experts, width), "ffn_gate_inp.bias": (experts,)}
    for name in ("gate", "up", "down"):
        layer |= {
            f"ffn_{name}_exps.weight": (experts, width, width),
            f"ffn_{name}_exps.bias": (experts, width),
        }
    return [layer]


def _qwen35(writer: gguf.GGUFWriter, size: Size) -> list[Shapes]:
    """Three layers in four keep a recurrent state."""
    width, heads = size.width, size.heads
    writer.add_rope_dimension_count(_HEAD // 4)
    writer.add_rope_dimension_sections([3, 3, 2, 0])
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_inner_size(width)
    writer.add_ssm_state_size(_HEAD)
    writer.add_ssm_time_step_rank(heads)
    writer.add_ssm_group_count(heads)
    common = _dense(size) | _norms(width, "attn", "post_attention")
    attention = (
        common | _attention(size) | _norms(_HEAD, "attn_q", "attn_k") | {"attn_q.weight": (2 * width, width)}
    )
    recurrent = common | _norms(_HEAD, "ssm")
    recurrent |= {"attn_qkv.weight": (3 * width, width), "attn_gate.weight": (width, width)}
    recurrent |= {"ssm_conv1d.weight": (3 * width, 4), "ssm_dt.bias": (heads,), "ssm_a": (heads,)}
    recurrent |= {"ssm_beta.weight": (heads, width), "ssm_alpha.weight": (heads, width)}
    recurrent |= {"ssm_out.weight": (width, width)}
    return [recurrent, recurrent, recurrent, attention]


def _mamba(writer: gguf.GGUFWriter, size: Size) -> list[Shapes]:
    """A recurrent state, and no attention at all."""
    width, inner, state, rank = size.width, 2 * size.width, 16, 8
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(rank)
    layer = _norms(width, "attn") | {"ssm_in.weight": (2 * inner, width), "ssm_out.weight": (width, inner)}
    layer |= {
        "ssm_conv1d.weight": (inner, 4),
        "ssm_conv1d.bias": (inner,),
        "ssm_x.weight": (rank + 2 * state, inner),
    }
    layer |= {
        "ssm_dt.weight": (inner, rank),
        "ssm_dt.bias": (inner,),
        "ssm_a": (inner, state),
        "ssm_d": (inner,),
    }
    return [layer]


ARCHITECTURES = {"llama": _llama, "gemma3": _gemma3, "gpt-oss": _gpt_oss, "qwen35": _qwen35, "mamba": _mamba}
BENCHMARKED = ("gemma3", "gpt-oss", "qwen35")


def write_stand_in(path: Path, architecture: str, size: Size, tokenizer: gguf.GGUFReader | int) -> None:
    """`tokenizer` is a model to take it from, or else just the size of the vocabulary."""
    writer, rng = gguf.GGUFWriter(path, architecture), np.random.default_rng(0)
    speakable = _add_tokenizer(writer, tokenizer)
    writer.add_context_length(32768)
    writer.add_embedding_length(size.width)
    writer.add_feed_forward_length(3 * size.width)
    writer.add_block_count(size.layers)
    writer.add_head_count(size.heads)
    writer.add_head_count_kv(size.kv_heads)
    writer.add_key_length(_HEAD)
    writer.add_value_length(_HEAD)
    writer.add_layer_norm_rms_eps(1e-5)
    table = (len(speakable), size.width)
    shapes = {"token_embd.weight": table, "output.weight": table} | _norms(size.width, "output")
    pattern = ARCHITECTURES[architecture](writer, size)
    for number in range(size.layers):
        shapes |= {f"blk.{number}.{name}": shape for name, shape in pattern[number % len(pattern)].items()}
    for name, shape in shapes.items():
        tensor = _weights(name, shape, rng)
        if name == "output.weight":
            tensor *= 4 * speakable[:, None]
        if len(shape) > 1 and min(shape[-2:]) >= _HEAD and size == Size():
            quant = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(tensor, quant), raw_dtype=quant)
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: gguf.GGUFReader | int) -> np.ndarray:
    """Returns which tokens the model may favour: whole ASCII words, so that its answers are valid text."""
    if isinstance(tokenizer, int):
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(tokenizer)
        return np.ones(tokenizer, bool)
    for key, field in tokenizer.fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), field.types[0], *field.types[1:])
    tokens = tokenizer.fields["tokenizer.ggml.tokens"].contents()
    return np.array([token[0] == "Ġ" and token[1:].isascii() and token[1:].isalpha() for token in tokens])


def _weights(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    if name.endswith("norm.weight"):
        return np.ones(shape, np.float32)
    if name.endswith("ssm_a"):
        return np.full(shape, -0.02, np.float32)  # A slow decay, so that a wrong state shows in the logits.
    return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(shape[-1]))


if __name__ == "__main__":
    donor, folder = gguf.GGUFReader(fetch(sys.argv[1]).path), Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for name in BENCHMARKED:
        write_stand_in(folder / f"{name}.gguf", name, Size(), donor)
        print(folder / f"{name}.gguf")
