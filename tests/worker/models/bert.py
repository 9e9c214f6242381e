"""A tiny BERT with seeded weights, laid out as sentence-transformers saves one."""

import json
import math

import numpy as np
from safetensors.numpy import save_file

# The special tokens are not where BERT has them, which is where llama.cpp looks by default.
SPECIAL = ["[SEP]", "[UNK]", "[CLS]", "[PAD]"]
LETTERS = "abcehlotyzABCHÉé"
PIECES = [*SPECIAL, *LETTERS, *(f"##{c}" for c in LETTERS), *"#[],中", "hello", "##llo", "##", "##\u2581"]
CONFIG = {
    "architectures": ["BertModel"],
    "model_type": "bert",
    "vocab_size": 48,
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 32,
    "layer_norm_eps": 0.1,  # So large that a lost one shows.
}
NORMALIZER = {
    "type": "BertNormalizer",
    "clean_text": True,
    "handle_chinese_chars": True,
    "strip_accents": None,
    "lowercase": True,
}
FRAME = [
    {"SpecialToken": {"id": "[CLS]", "type_id": 0}},
    {"Sequence": {"id": "A", "type_id": 0}},
    {"SpecialToken": {"id": "[SEP]", "type_id": 0}},
]
_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [
        {"id": id, "content": text, "special": True, **_FLAGS} for id, text in enumerate(SPECIAL)
    ],
    "normalizer": NORMALIZER,
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {
        "type": "TemplateProcessing",
        "single": FRAME,
        "pair": [
            *FRAME,
            {"Sequence": {"id": "B", "type_id": 1}},
            {"SpecialToken": {"id": "[SEP]", "type_id": 1}},
        ],
        "special_tokens": {t: {"id": t, "ids": [PIECES.index(t)], "tokens": [t]} for t in ("[CLS]", "[SEP]")},
    },
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {text: id for id, text in enumerate(PIECES)},
    },
}
MODULES = [
    {"path": "", "type": "sentence_transformers.models.Transformer"},
    {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    {"path": "2_Normalize", "type": "sentence_transformers.models.Normalize"},
]
POOLING = "1_Pooling/config.json"
FILES = {
    "config.json": CONFIG,
    "tokenizer.json": TOKENIZER,
    "modules.json": MODULES,
    POOLING: {
        "word_embedding_dimension": 64,
        "pooling_mode_cls_token": False,
        "pooling_mode_mean_tokens": True,
    },
    "sentence_bert_config.json": {"max_seq_length": 16, "do_lower_case": False},
}


def bert_weights():
    rng = np.random.default_rng(0)
    layer = {f"attention.self.{name}": (64, 64) for name in ("query", "key", "value")} | {
        "attention.output.dense": (64, 64),
        "attention.output.LayerNorm": (64,),
        "intermediate.dense": (80, 64),
        "output.dense": (64, 80),
        "output.LayerNorm": (64,),
    }
    biased = {f"encoder.layer.{index}.{name}": shape for index in range(2) for name, shape in layer.items()}
    biased |= {"embeddings.LayerNorm": (64,), "pooler.dense": (64, 64)}
    weights = {f"{name}.weight": rng.normal(len(shape) == 1, 0.2, shape) for name, shape in biased.items()}
    weights |= {f"{name}.bias": rng.normal(0, 0.2, shape[0]) for name, shape in biased.items()}
    for name, rows in {"word": 48, "position": 32, "token_type": 2}.items():
        weights[f"embeddings.{name}_embeddings.weight"] = rng.normal(0, 0.2, (rows, 64))
    weights = {name: value.astype(np.float32) for name, value in weights.items()}
    return weights | {"embeddings.position_ids": np.arange(32)[None]}


def forward(tokens, segments=0):
    """BERT as transformers defines it, on the weights as transformers stores them."""
    w = {name: value.astype(np.float64) for name, value in bert_weights().items()}

    def dense(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1)
        return x * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    def heads(x, name):
        return dense(x, name).reshape(len(tokens), 4, 16).transpose(1, 0, 2)

    rows = {"word": tokens, "position": range(len(tokens)), "token_type": segments}
    x = norm(sum(w[f"embeddings.{name}_embeddings.weight"][row] for name, row in rows.items()), "embeddings")
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        query, key, value = (heads(x, f"{layer}.attention.self.{name}") for name in ("query", "key", "value"))
        scores = np.exp(query @ key.transpose(0, 2, 1) / 4)
        mixed = (scores / scores.sum(-1, keepdims=True) @ value).transpose(1, 0, 2).reshape(-1, 64)
        x = norm(x + dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        h = dense(x, f"{layer}.intermediate.dense")
        h *= (1 + np.vectorize(math.erf)(h / math.sqrt(2))) / 2
        x = norm(x + dense(h, f"{layer}.output.dense"), f"{layer}.output")
    return x


def write_bert(folder, changes=None):
    """A change to a file is merged into it if both are objects. None leaves the file out."""
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    for file, value in (FILES | (changes or {})).items():
        if value is not None:
            merged = FILES.get(file, {}) | value if isinstance(value, dict) else value
            (folder / file).write_text(json.dumps(merged))
    save_file(bert_weights(), folder / "model.safetensors")
    return folder
