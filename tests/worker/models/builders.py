"""Tiny model files with seeded weights."""

import json

import numpy as np
from gguf import GGUFWriter
from gguf.vocab import bytes_to_unicode
from safetensors.numpy import save_file

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 288,
    "hidden_size": 64,
    "intermediate_size": 80,  # No multiple of 32, so that one tensor cannot be Q8_0.
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rope_theta": 100,
    "rope_scaling": None,
}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
TOKENIZER = {
    "normalizer": None,
    "pre_tokenizer": BYTE_LEVEL,
    "added_tokens": [{"id": 257, "content": "<end>", "special": True}],
    "model": {
        "type": "BPE",
        "vocab": {text: id for id, text in enumerate([*bytes_to_unicode().values(), "ab"])},
        "merges": [["a", "b"]],
    },
}


def write_gguf(path, *, seed=0, parts=1, arch="llama"):
    """With several parts, the writer adds -00001-of-0000N to the name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = GGUFWriter(path, arch, split_max_tensors=6 // parts if parts > 1 else 0)
    writer.add_token_list(["a", "b"])
    for index in range(6):
        # The seed changes one tensor in the middle and nothing else, as a small fine-tune would.
        rng = np.random.default_rng([index, seed if index == 3 else 0])
        writer.add_tensor(f"t{index}", rng.random((64, 64), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def llama_weights(seed=0):
    rng = np.random.default_rng(seed)
    layer = {
        "input_layernorm": (64,),
        "self_attn.q_proj": (64, 64),
        "self_attn.k_proj": (32, 64),
        "self_attn.v_proj": (32, 64),
        "self_attn.o_proj": (64, 64),
        "post_attention_layernorm": (64,),
        "mlp.gate_proj": (80, 64),
        "mlp.up_proj": (80, 64),
        "mlp.down_proj": (64, 80),
    }
    shapes = {"model.embed_tokens": (288, 64), "model.norm": (64,), "lm_head": (288, 64)}
    shapes |= {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    return {
        f"{name}.weight": rng.normal(len(shape) == 1, 0.2, shape).astype(np.float16)
        for name, shape in shapes.items()
    }


def write_checkpoint(folder, *, config=None, tokenizer=None, weights=None, shards=1):
    folder.mkdir(parents=True, exist_ok=True)
    weights = weights or llama_weights()
    files = {
        "config.json": CONFIG | (config or {}),
        "tokenizer.json": TOKENIZER | (tokenizer or {}),
        "tokenizer_config.json": {"eos_token": "<end>", "chat_template": "{{ messages }} é"},
    }
    homes = {
        name: f"model-{index % shards}.safetensors" if shards > 1 else "model.safetensors"
        for index, name in enumerate(weights)
    }
    if shards > 1:
        files["model.safetensors.index.json"] = {"weight_map": homes}
    for file, value in files.items():
        (folder / file).write_text(json.dumps(value, ensure_ascii=False), "utf-8")
    for file in set(homes.values()):
        save_file({name: weights[name] for name in weights if homes[name] == file}, folder / file)
    return folder
