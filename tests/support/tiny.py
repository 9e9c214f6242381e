"""Tiny models with random weights, for what only other architectures make llama.cpp do."""

import gguf
import numpy as np

from tests.support.scripted import VOCABULARY

WIDTH = 64
NORM, SQUARE = (WIDTH,), (WIDTH, WIDTH)
COMMON = {"attn_norm": NORM, "ffn_norm": NORM, "ffn_gate": SQUARE, "ffn_up": SQUARE, "ffn_down": SQUARE}
ATTENTION = {f"attn_{name}": SQUARE for name in ("q", "k", "v", "output")} | {
    "attn_q_norm": NORM,
    "attn_k_norm": NORM,
}
CONVOLUTION = {
    "shortconv.conv": (WIDTH, 3),
    "shortconv.in_proj": (3 * WIDTH, WIDTH),
    "shortconv.out_proj": SQUARE,
}
GEMMA = "output_norm", [ATTENTION | {"post_attention_norm": NORM, "post_ffw_norm": NORM}] * 6
ARCHITECTURES = {
    "gemma3": GEMMA,
    "gemma-embedding": GEMMA,
    "qwen3": ("output_norm", [ATTENTION] * 2),
    "lfm2": ("token_embd_norm", [CONVOLUTION, ATTENTION]),
}


def write_model(path, architecture, *, pooling=None, causal=None, labels=(), tokenizer=None):
    """With `labels` it has a classifier. `tokenizer` adds one to the writer."""
    last_norm, layers = ARCHITECTURES[architecture]
    writer, rng = gguf.GGUFWriter(path, architecture), np.random.default_rng(0)
    if tokenizer:
        tokenizer(writer)
    else:
        writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY.size)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(len(layers))
    writer.add_head_count(1)
    writer.add_head_count_kv([int("attn_q" in layer) for layer in layers])
    writer.add_layer_norm_rms_eps(1e-5)
    if architecture.startswith("gemma"):
        writer.add_sliding_window(32)
    if architecture == "lfm2":
        writer.add_shortconv_l_cache(3)
    if pooling:
        writer.add_pooling_type(gguf.PoolingType[pooling.upper()])
    if causal is not None:
        writer.add_causal_attention(causal)
    shapes = {"token_embd": (VOCABULARY.size, WIDTH), last_norm: NORM}
    shapes |= {
        f"blk.{n}.{name}": shape for n, layer in enumerate(layers) for name, shape in (COMMON | layer).items()
    }
    if labels:
        writer.add_classifier_output_labels(labels)
        shapes["cls.output"] = (len(labels), WIDTH)
    for name, shape in shapes.items():
        weights = np.ones(shape) if shape == NORM else rng.normal(size=shape) / np.sqrt(shape[-1])
        writer.add_tensor(f"{name}.weight", weights.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
